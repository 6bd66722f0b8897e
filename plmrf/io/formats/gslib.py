"""GSLIB and SGeMS grids: the size, the variable count and the names, then one cell per line with x fastest."""

import io
import math
import re
from collections.abc import Iterator

import numpy as np

from plmrf.core.formatting import format_shape
from plmrf.io.reader import ArrayReader, ReadRequest, UnreadableError, select_variable
from plmrf.io.source import Source

# "nx ny nz" at the start of the title, or SGeMS's "name (nx x ny x nz)"
_TITLE_SIZE = re.compile(r"^\s*(\d+)\s+(\d+)\s+(\d+)\b|\((\d+)x(\d+)x(\d+)\)")
_SGEMS_NO_DATA = -9966699


def read_gslib(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    file = io.StringIO(source.read_bytes().decode("utf-8-sig", errors="replace"), newline=None)
    title = file.readline()
    variable_count, *size = map(int, file.readline().split()[:4])
    if len(size) < 3 and (match := _TITLE_SIZE.search(title)):
        size = [int(side) for side in match.groups() if side]
    if (shape := tuple(size[::-1]) if len(size) == 3 else request.shape) is None:
        raise UnreadableError("is a GSLIB file that does not state its grid size. Specify --shape as NZxNYxNX.")
    names = [line.strip() for _, line in zip(range(variable_count), file)]
    values = np.array(file.read().split(), float)
    if values.size != math.prod(shape) * variable_count:
        raise UnreadableError(
            f"has {values.size:,} values, but {variable_count} per cell of a {format_shape(shape)} grid are "
            f"{math.prod(shape) * variable_count:,}. Download or save the file again."
        )
    column = names.index(select_variable(dict.fromkeys(names, shape), request))
    grid = np.ma.masked_equal(values[column::variable_count].reshape(-1, *shape[-2:]), _SGEMS_NO_DATA)
    yield ArrayReader.from_array(grid, has_stated_axes=True, is_volume=len(grid) > 1)
