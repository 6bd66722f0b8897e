"""The idx format of MNIST."""

import math
import struct
from collections.abc import Iterator

import numpy as np

from plmrf.io.reader import ArrayReader, ReadRequest, UnreadableError, check_declared_size, stream_array
from plmrf.io.source import Source

_DTYPES = frozendict({8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"})


def read_idx(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    with source.open() as file:
        prefix, type_code, ndim = struct.unpack(">HBB", file.read(4))
        if prefix or type_code not in _DTYPES or not 1 <= ndim <= 4:
            raise UnreadableError("has no idx header. Download the file again, or correct its extension.")
        shape, dtype = struct.unpack(f">{ndim}I", file.read(4 * ndim)), np.dtype(_DTYPES[type_code])
        check_declared_size(shape, file.tell() + math.prod(shape) * dtype.itemsize, source.get_max_size(file))
        yield stream_array(file, shape, dtype)
