"""Files with no header and one byte per pixel."""

import copy
import math
import os
from collections.abc import Iterator

import numpy as np

from plmrf.core.formatting import format_shape
from plmrf.io.reader import ArrayReader, ReadRequest, UnreadableError, stream_array
from plmrf.io.source import Source

_PROBE_VALUE_COUNT = 2**16


def read_raw(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    if (shape := request.shape) is None:
        raise UnreadableError("is not in a supported format. If it holds raw bytes, specify --shape.")
    with source.open_path() as path, open(path, "rb") as file:
        size = os.path.getsize(path)
        if not size or size % math.prod(shape) or (len(shape) == 3 and size != math.prod(shape)):
            raise UnreadableError(
                f"has {size:,} bytes, which does not match --shape {format_shape(shape)} at one byte per pixel. "
                "Correct --shape, or save wider values as TIFF or .npy."
            )
        stack_shape = (size // math.prod(shape[-2:]), *shape[-2:])
        if len(shape) == 2 and (width := _find_possible_width(path, stack_shape[0])):
            raise UnreadableError(
                f"may hold {8 * width}-bit values, or {stack_shape[0]:,} images at one byte per pixel. Confirm the "
                f"latter with --shape {format_shape(stack_shape)}, or save wider values as TIFF or .npy."
            )
        yield copy.replace(stream_array(file, stack_shape, np.dtype(np.uint8)), has_stated_axes=True)


def _find_possible_width(path: str, image_count: int) -> int | None:
    """Return a value width above one byte that the size allows, unless the content is binary only as single bytes."""
    for width in (2, 4, 8):
        if image_count % width == 0:
            words = np.memmap(path, f"u{width}", "r")
            distinct_words = np.unique(words[:: len(words) // _PROBE_VALUE_COUNT | 1])
            byte_count = len(np.unique(distinct_words.view(np.uint8)))
            if byte_count > 2 or (byte_count == 2 and len(distinct_words) <= 2):
                return width
    return None
