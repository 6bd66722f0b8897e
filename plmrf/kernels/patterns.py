"""The histogram of four-neighbour patterns, with one byte counter per pattern and column."""

import numpy as np
from numpy import uint8, uint32

from plmrf.kernels.compiler import compile_inline, compile_kernel
from plmrf.kernels.simd import LANE_COUNT, broadcast, load, select, store

_PATTERN_COUNT = 18  # the pixel, and the ones among its horizontal and its vertical neighbours
_TILE_COLUMNS = 544  # not a power of 2, so that the counters of two patterns never alias in the store buffer
_MAX_COUNTER = 255


@compile_inline
def _load_pixels(pixels, index, scratch):
    """Load from any `index`, with 0 beyond the ends of `pixels`."""
    if 0 <= index <= len(pixels) - LANE_COUNT:
        return load(pixels, (index,))
    for lane in range(LANE_COUNT):
        scratch[lane] = pixels[index + lane] if 0 <= index + lane < len(pixels) else 0
    return load(scratch, (0,))


@compile_inline
def _count_line(pixels, start, strides, columns, width, is_periodic, lanes, scratch, counters):
    """Count `columns` of the line at `start`. `strides` lead to the adjacent lines, or are 0 if there is none."""
    for column in range(columns[0], columns[1], LANE_COUNT):
        index, zeros = start + column, broadcast(uint8(0))
        left, right = _load_pixels(pixels, index - 1, scratch), _load_pixels(pixels, index + 1, scratch)
        if column == 0:
            left = select(lanes != 0, left, pixels[start + width - 1] if is_periodic else uint8(0))
        if width - column <= LANE_COUNT:
            right = select(lanes != width - 1 - column, right, pixels[start] if is_periodic else uint8(0))
        vertical = _load_pixels(pixels, index + strides[0], scratch) if strides[0] else zeros
        vertical += _load_pixels(pixels, index + strides[1], scratch) if strides[1] else zeros
        half = vertical + vertical + vertical + left + right
        pattern = half + half + _load_pixels(pixels, index, scratch)
        for value in range(_PATTERN_COUNT):
            position = (value * _TILE_COLUMNS + column - columns[0],)
            store(counters, position, load(counters, position) - select(pattern == value, broadcast(uint8(255)), 0))


@compile_inline
def _flush_counters(counters, columns, column_segments, vertical_count, counts):
    """Move the counters to `counts` (column_cell_count, code_count), under the codes of `counts.patterns`."""
    for start, stop, cell, horizontal_count in column_segments:
        start, stop = max(start, columns[0]) - columns[0], min(stop, columns[1]) - columns[0]
        for pattern in range(_PATTERN_COUNT if start < stop else 0):
            total = uint32(0)
            for counter in counters[pattern * _TILE_COLUMNS + start : pattern * _TILE_COLUMNS + stop]:
                total = uint32(total + counter)
            if total:
                horizontal, vertical = pattern // 2 % 3 * 2 - horizontal_count, pattern // 6 * 2 - vertical_count
                counts[cell, pattern % 2 * 2 + 3 * (horizontal + 2) + 15 * (vertical + 2)] += total
    counters[:] = 0


@compile_kernel
def count_nearest_patterns(images, run_bounds, row_segments, column_segments, is_periodic, counts):
    """Add to `counts`, uint32 (run_count, row_cell_count, column_cell_count, code_count).

    A segment is (start, stop, cell, neighbour count): rows or columns of one cell with equally many neighbours.
    """
    (_, height, width), pixels = images.shape, images.reshape(-1)
    counters, scratch = np.zeros(_PATTERN_COUNT * _TILE_COLUMNS, uint8), np.empty(LANE_COUNT, uint8)
    lanes = load(np.arange(LANE_COUNT).astype(uint8), (0,))
    wrap_stride = (height - 1) * width if is_periodic else 0
    for run in range(len(run_bounds) - 1):
        for first_row, stop_row, cell, vertical_count in row_segments:
            for first_column in range(0, width, _TILE_COLUMNS):
                columns, line_count = (first_column, min(first_column + _TILE_COLUMNS, width)), 0
                for image in range(run_bounds[run], run_bounds[run + 1]):
                    for row in range(first_row, stop_row):
                        strides = -width if row else wrap_stride, width if row < height - 1 else -wrap_stride
                        start = (image * height + row) * width
                        _count_line(pixels, start, strides, columns, width, is_periodic, lanes, scratch, counters)
                        line_count += 1
                        if line_count % _MAX_COUNTER == 0:
                            _flush_counters(counters, columns, column_segments, vertical_count, counts[run, cell])
                _flush_counters(counters, columns, column_segments, vertical_count, counts[run, cell])
