"""Sums by cell, a run of images × a spatial block, so that the sandwich estimator can choose its groups afterwards."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Array, Integers, Shape, divide_up
from plmrf.counts.chunks import Chunk

GROUP_COUNT = 64
_MAX_CELL_COUNT = 2 * GROUP_COUNT**2
_SMALL_CHUNK_PIXELS = 2**17  # Such data gets four times the blocks, so that groups of any count are compact.
_MIN_BLOCK_SIDE_IN_HALOS = 4


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class BlockSums:
    origins: Integers  # (cell_count, 1 + ndim): the first image and site of each cell
    values: Array  # (cell_count, width)
    extent: Shape  # the image count, then the longest side along each axis

    def assign_groups(self, grid: Sequence[int]) -> Integers:
        """Return each cell's group when each axis is divided into `grid` equal parts."""
        return np.ravel_multi_index(tuple((self.origins * grid // self.extent % grid).T), grid)

    def merge_cells(self) -> BlockSums:
        """Return at most GROUP_COUNT runs × about GROUP_COUNT blocks."""
        groups = self.assign_groups((GROUP_COUNT, *compute_block_grid(self.extent[1:], GROUP_COUNT)))
        order = np.argsort(groups, stable=True)
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
        ranks = np.arange(len(order)) - starts.repeat(np.diff(starts, append=len(order)))
        values, targets = (
            self.values[order[starts]].astype(np.promote_types(self.values.dtype, np.uint64)),
            (ranks == 0).cumsum() - 1,
        )
        # Much faster than np.add.reduceat along the first axis.
        for rank in range(1, ranks.max() + 1):
            values[targets[ranks == rank]] += self.values[order[ranks == rank]]
        return BlockSums(origins=np.minimum.reduceat(self.origins[order], starts), values=values, extent=self.extent)


@dataclass(frozen=True, slots=True, eq=False)
class CellGrid:
    """The cells of a chunk. `starts` has the first index of each cell along each axis of `chunk.shape`."""

    chunk: Chunk
    starts: Sequence[Integers]

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.starts))

    def compute_axis_indices(self, part: Chunk) -> list[Integers]:
        """Return one array per axis of `part`, a part of the chunk, whose broadcast sum is each pixel's cell."""
        indices = []
        for axis, (side, offset) in enumerate(zip(part.shape, np.subtract(part.origin, self.chunk.origin))):
            cells = np.searchsorted(self.starts[axis], offset + np.arange(side), "right") - 1
            indices.append(
                (cells * math.prod(self.shape[axis + 1 :])).reshape(-1, *(1,) * (len(self.starts) - 1 - axis))
            )
        return indices

    def list_segments(self) -> Integers:
        """Return (stop, cell) for each run of the flattened core that lies in one cell and one line."""
        *line_indices, _ = self.compute_axis_indices(self.chunk)
        cells, width = sum(line_indices, np.arange(self.shape[-1])), self.chunk.shape[-1]
        stops = np.add.outer(np.arange(0, math.prod(self.chunk.shape), width), np.append(self.starts[-1][1:], width))
        return np.stack([stops.ravel(), cells.ravel()], axis=1)

    def build_sums(self, values: Array) -> BlockSums:
        origins = np.stack(np.meshgrid(*self.starts, indexing="ij"), axis=-1).reshape(-1, len(self.starts))
        extent = (self.chunk.batch.first_index + self.chunk.shape[0], *self.chunk.whole_shape)
        return BlockSums(origins=origins + self.chunk.origin, values=values.reshape(len(origins), -1), extent=extent)


def plan_cells(chunk: Chunk, expected_image_count: int, width: int) -> CellGrid:
    """Return cells that are fine enough for every grouping, where each cell stores `width` numbers."""
    image_count, pixel_count, first_index = chunk.shape[0], math.prod(chunk.shape), chunk.batch.first_index
    run_length = divide_up(max(expected_image_count, first_index + image_count), GROUP_COUNT)
    block_count: float = 4 * GROUP_COUNT if pixel_count <= _SMALL_CHUNK_PIXELS and run_length == 1 else GROUP_COUNT
    if first_index >= GROUP_COUNT and run_length > image_count:
        block_count = np.clip(chunk.lattice.site_count * image_count / (4 * width), 1, GROUP_COUNT)
    shape = chunk.whole_shape
    if chunk.batch.slab_start is not None and (chunk.first_row or pixel_count > _SMALL_CHUNK_PIXELS):
        shape = (max(shape[0], min(shape[1:])), *shape[1:])  # The final depth is not known yet.
    max_counts = [
        side // (_MIN_BLOCK_SIDE_IN_HALOS * max(1, halo)) for side, halo in zip(shape, chunk.lattice.halo_widths)
    ]
    starts = [np.arange(0, image_count, run_length)]
    for count, side, origin, length in zip(
        compute_block_grid(shape, block_count, max_counts), shape, chunk.origin[1:], chunk.shape[1:]
    ):
        cuts = np.array([divide_up(index * side, count) - origin for index in range(1, count)], int)
        starts.append(np.append(0, cuts[(cuts > 0) & (cuts < length)]))
    return CellGrid(chunk, starts)


def compute_block_grid(shape: Shape, block_count: float, max_counts: Sequence[int] | None = None) -> Shape:
    """Return the number of parts along each axis, at most `max_counts`, for about `block_count` compact blocks."""
    grid, max_counts = [1] * len(shape), max_counts or shape
    axes = sorted(range(len(shape)), key=max_counts.__getitem__)
    for position, axis in enumerate(axes):
        block_side = (math.prod(shape[other] for other in axes[position:]) / block_count) ** (
            1 / (len(axes) - position)
        )
        grid[axis] = max(1, min(round(shape[axis] / block_side), max_counts[axis]))
        block_count /= grid[axis]
    return tuple(grid)


def concatenate_sums(parts: Iterable[BlockSums]) -> BlockSums:
    """Return all cells, merged into larger ones whenever there are too many."""
    buffer: list[BlockSums] = []
    cell_count = 0
    for part in parts:
        buffer.append(part)
        cell_count += len(part.origins)
        if cell_count > _MAX_CELL_COUNT:
            buffer = [_stack_sums(buffer).merge_cells()]
            cell_count = len(buffer[0].origins)
    return _stack_sums(buffer)


def _stack_sums(parts: list[BlockSums]) -> BlockSums:
    return BlockSums(
        origins=np.concatenate([part.origins for part in parts]),
        values=np.concatenate([part.values for part in parts]),
        extent=tuple(map(max, zip(*(part.extent for part in parts)))),
    )
