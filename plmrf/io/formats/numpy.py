"""NumPy's .npy and .npz files, streamed."""

import copy
import math
from collections.abc import Iterator
from functools import partial
from typing import IO, Any
lazy import zipfile

import numpy as np

from plmrf.core.arrays import Array, Shape, split_range
from plmrf.core.limits import BATCH_PIXELS
from plmrf.io.reader import (
    ArrayReader,
    OutputImages,
    ReadRequest,
    UnreadableError,
    UnsupportedTypeError,
    check_declared_size,
    check_dtype,
    check_end_of_file,
    check_pixel_count,
    is_image_shape,
    read_block,
    select_variable,
    stream_array,
)
from plmrf.io.source import Source

_COLUMN_MAJOR_BYTES_PER_PASS = 2**26


def read_npy(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    with source.open() as file:
        yield _open_array(file, source.get_max_size(file))


def read_npz(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    with source.open_path() as path, zipfile.ZipFile(path) as archive:
        members = {item.filename[:-4]: item for item in archive.infolist() if item.filename.endswith(".npy")}
        if {"indices", "indptr", "format"} <= members.keys():
            raise UnreadableError("holds a SciPy sparse matrix. Save the result of its toarray() method.")

        def open_member(name: str) -> ArrayReader:
            return _open_array(archive.open(members[name]), members[name].file_size)

        shapes, type_errors = {}, {}
        for name in members:
            try:
                shapes[name] = open_member(name).shape
            except UnsupportedTypeError as error:
                type_errors[name] = error
        for name, type_error in type_errors.items():
            if name in (request.variable, *request.label_names) or not any(map(is_image_shape, shapes.values())):
                raise type_error
        labels = {name: open_member(name).read_all() for name in request.label_names if shapes.get(name)}
        yield copy.replace(open_member(select_variable(shapes, request)), labels=labels)


def write_npz(file: IO[bytes], images: OutputImages) -> None:
    np.savez_compressed(file, images=images.values)


def _open_array(file: IO[bytes], max_size: int) -> ArrayReader:
    npy: Any = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_column_major, dtype = read_header(file)
    check_dtype(dtype)
    check_declared_size(shape, file.tell() + math.prod(shape) * dtype.itemsize, max_size)
    if is_column_major and len(shape) > 1:
        return ArrayReader(shape=shape, read=partial(_read_column_major, file, shape, dtype))
    return stream_array(file, shape, dtype)


def _read_column_major(file: IO[bytes], shape: Shape, dtype: np.dtype[Any], step: int) -> Iterator[Array]:
    """Each image is spread over the entire file, so one pass gathers as many images as memory allows."""
    data_offset, image_count, pixel_count = file.tell(), shape[0], math.prod(shape[1:])
    for images in split_range(image_count, max(step, _COLUMN_MAJOR_BYTES_PER_PASS // (pixel_count * dtype.itemsize))):
        file.seek(data_offset)
        check_pixel_count((images.stop - images.start, *shape[1:]))
        gathered = np.empty((pixel_count, images.stop - images.start), dtype)
        for rows in split_range(pixel_count, BATCH_PIXELS // image_count):
            gathered[rows] = read_block(file, (rows.stop - rows.start, image_count), dtype)[:, images]
        check_end_of_file(file, shape)
        block = gathered.reshape(*shape[:0:-1], -1).T
        yield from (block[rows].copy() for rows in split_range(len(block), step))
