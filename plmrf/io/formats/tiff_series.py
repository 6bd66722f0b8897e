"""TIFF files whose ImageJ, OME or tifffile metadata states the axes."""

import copy
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC

from plmrf.core.arrays import Array, Shape, split_range
from plmrf.core.parallel import map_ordered
from plmrf.io.formats.colour import build_band_reader, build_frame_reader
from plmrf.io.formats.tiff_pages import capture_tifffile_errors, decode_pages
from plmrf.io.reader import ArrayReader, ReadRequest, UnreadableError, check_declared_size, read_block

GDAL_NO_DATA_TAG = 42113
CHANNEL_STACK_MESSAGE = "has several channels in each slice. Save one channel as its own file."
# ImageJ displays at most this many channels. tifffile labels any stack as channels unless it is given axes.
_MAX_IMAGEJ_CHANNEL_COUNT = 7


def read_series(tiff: Any, request: ReadRequest) -> Iterator[ArrayReader]:
    with capture_tifffile_errors():
        all_series = list(tiff.series)
    if all_series[0].kind == "generic" and (tiff.is_imagej or tiff.is_shaped):
        raise ValueError("its pages do not match its metadata")
    for series in all_series:
        page = series.keyframe
        if page.is_reduced or page.is_mask:
            continue
        if page.axes.endswith("S"):
            yield from _read_interleaved(series, request)
        else:
            yield _read_planar(series, request)


def _read_planar(series: Any, request: ReadRequest) -> ArrayReader:
    if series.kind == "shaped" and series.shape[-1] == 1:
        # The last axis is a channel or a single column, as in a .npy file.
        return ArrayReader(shape=series.shape, read=partial(_read_blocks, series, series.shape, request.jobs))
    stack_axes = {axis: size for axis, size in enumerate(series.shape) if size > 1 and series.axes[axis] not in "YX"}
    axis_names = "".join(series.axes[axis] for axis in stack_axes)
    # tifffile stores an unlabelled stack of 3 or 4 images as colour planes.
    has_channels = "C" in axis_names or ("S" in axis_names and series.kind != "shaped")
    if has_channels and len(stack_axes) > 1:
        raise UnreadableError(CHANNEL_STACK_MESSAGE)
    frame_shape = series.keyframe.shape[-2:]
    frame_count = series.size // math.prod(frame_shape)
    shape = (*stack_axes.values(), *frame_shape) if len(stack_axes) == 2 else (frame_count, *frame_shape)
    if len(stack_axes) > 2:
        raise UnreadableError(f"has the axes {series.axes}. Save one stack or volume per file.")
    reader = ArrayReader(shape=shape, read=partial(_read_blocks, series, shape, request.jobs), has_stated_axes=True)
    is_mislabelled = series.kind == "imagej" and frame_count > _MAX_IMAGEJ_CHANNEL_COUNT
    return copy.replace(reader, has_bands=has_channels and not is_mislabelled)


def _read_interleaved(series: Any, request: ReadRequest) -> Iterator[ArrayReader]:
    page = series.keyframe
    frame_shape = page.shape[-3:]
    frame_count = series.size // math.prod(frame_shape)
    is_colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) or page.extrasamples in ((1,), (2,))
    stack_ndim = sum(size > 1 and axis not in "YXS" for axis, size in zip(series.axes, series.shape))
    if stack_ndim > 1 or (frame_count > 1 and not is_colour):
        raise UnreadableError(CHANNEL_STACK_MESSAGE)
    for block in _read_blocks(series, (frame_count, *frame_shape), request.jobs, 1):
        for frame in block:
            if is_colour:
                yield build_frame_reader(frame, request)
            else:
                yield build_band_reader(frame)


def _read_blocks(series: Any, shape: Shape, jobs: int, step: int) -> Iterator[Array]:
    is_contiguous = series.dataoffset is not None
    blocks = _stream_blocks(series, shape, step) if is_contiguous else _decode_blocks(series, shape, jobs, step)
    if (tag_value := series.keyframe.tags.valueof(GDAL_NO_DATA_TAG)) is None:
        return blocks
    # `TiffPage.nodata` is 0 for a value that tifffile rejects, such as "255.0" or the minimum of float32.
    no_data = float(tag_value.replace(",", "."))
    return (np.ma.masked_array(block, np.isnan(block) if math.isnan(no_data) else block == no_data) for block in blocks)


def _stream_blocks(series: Any, shape: Shape, step: int) -> Iterator[Array]:
    """Read uncompressed, contiguous data. ImageJ stores stacks above 4 GB so, with only one page header."""
    file = series.parent.filehandle
    check_declared_size(series.shape, series.dataoffset + series.nbytes, file.size)
    dtype = series.dtype.newbyteorder(series.parent.byteorder)
    file.seek(series.dataoffset)
    for rows in split_range(shape[0], step):
        yield read_block(file, (rows.stop - rows.start, *shape[1:]), dtype)


def _decode_blocks(series: Any, shape: Shape, jobs: int, step: int) -> Iterator[Array]:
    with capture_tifffile_errors():
        pages = list(series)
    check_declared_size(shape, math.prod(shape), len(pages) * series.keyframe.size)
    groups = [pages[indices] for indices in split_range(len(pages), step * len(pages) // shape[0])]

    def decode_group(group: list[Any]) -> Array:
        arrays = decode_pages(group, jobs if len(groups) == 1 else 1)
        return (arrays[0] if len(arrays) == 1 else np.stack(arrays)).reshape(-1, *shape[1:])

    return map_ordered(decode_group, groups, jobs)
