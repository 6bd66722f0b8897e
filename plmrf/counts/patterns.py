"""Patterns of a spin and its neighbour sums, and their histograms, for a few pair offsets.

A pattern's code is (s + 1) + 3·Σ 5^k (sum_k + 2), where s is 0 at a pixel that is not counted.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from plmrf.core.arrays import Array, Integers, Pixels, Spins, split_range
from plmrf.counts.blocks import CellGrid
from plmrf.mrf.cliques import Cliques, build_pairs, list_neighbours, list_offsets
from plmrf.mrf.lattice import Lattice
lazy from plmrf.kernels import patterns as kernels

_MAX_TABULATED_OFFSETS = 4
_NEAREST_PAIRS = build_pairs(list_offsets(1, 2), 2)
_PIXELS_PER_BINCOUNT = 2**18
_WORDS_PER_POPCOUNT = 2**12
_WORD = np.dtype("<u8")


def is_tabulable(cliques: Cliques) -> bool:
    return len(cliques) <= _MAX_TABULATED_OFFSETS and all(len(clique) == 2 for clique in cliques)


def count_codes(offset_count: int) -> int:
    return 3 * 5**offset_count


def encode_patterns(spins: Spins, neighbour_sums: Sequence[Spins]) -> Integers:
    codes = np.add(
        spins, count_codes(len(neighbour_sums)) // 2, dtype=np.int8 if len(neighbour_sums) <= 2 else np.int16
    )
    for index, sums in enumerate(neighbour_sums):
        np.add(codes, sums * codes.dtype.type(count_codes(index)), out=codes)
    return codes


@cache
def decode_features(offset_count: int) -> Spins:
    """Return (1 + offset_count, code_count): s, then s·sum_k, for each code."""
    *sums, spins = np.unravel_index(np.arange(count_codes(offset_count)), (5,) * offset_count + (3,))
    return ((spins - 1) * np.array([np.ones_like(spins), *(values - 2 for values in sums[::-1])])).astype(np.int8)


def count_patterns(grid: CellGrid, *, allows_kernel: bool, is_complete_only: bool = True) -> Integers:
    """Return uint32 (*grid.shape, code_count). Sites with an unobserved neighbour are left out, by default."""
    chunk, code_count = grid.chunk, count_codes(len(grid.chunk.lattice.cliques))
    counts = np.zeros((*grid.shape, code_count), np.uint32)
    if allows_kernel and chunk.lattice.cliques == _NEAREST_PAIRS and chunk.batch.observed is None:
        pixels, run_bounds = (
            np.require(chunk.batch.pixels, requirements=["C", "W"]),
            np.append(grid.starts[0], chunk.shape[0]),
        )
        kernels.count_nearest_patterns(
            pixels, run_bounds, _list_segments(grid, 0), _list_segments(grid, 1), chunk.lattice.is_periodic, counts
        )
        return counts
    for part in chunk.split_images(_PIXELS_PER_BINCOUNT):
        spins, is_complete = part.batch.compute_spins(), part.compute_complete_mask() if is_complete_only else None
        counted_spins = spins[:, part.core] if is_complete is None else spins[:, part.core] * is_complete
        runs, *blocks = (indices * code_count for indices in grid.compute_axis_indices(part))
        indices = encode_patterns(counted_spins, part.compute_neighbour_sums(spins)) + sum(blocks)
        if runs[-1] > runs[0]:
            indices += runs - runs[0]
        histogram = np.bincount(indices.ravel())
        counts.reshape(-1)[runs.flat[0] :][: len(histogram)] += histogram.astype(np.uint32)
    return counts


def _list_segments(grid: CellGrid, axis: int) -> Integers:
    """Split the cells along a lattice axis further at the boundary, in the form that the kernel takes."""
    lattice, core = grid.chunk.lattice, grid.chunk.core if axis == 0 else slice(0, grid.chunk.shape[2])
    side, cell_starts = lattice.shape[axis], (grid.starts[1 + axis] + core.start).tolist()
    starts = sorted({*cell_starts, *(index for index in (1, side - 1) if core.start < index < core.stop)})
    cells = np.searchsorted(cell_starts, starts, "right") - 1
    neighbour_counts = [2 if lattice.is_periodic else (start > 0) + (start < side - 1) for start in starts]
    return np.column_stack([starts, [*starts[1:], core.stop], cells, neighbour_counts])


def count_patterns_by_site(pixels: Pixels, lattice: Lattice) -> Integers:
    """Return (2^(1 + slot_count), site_count), by population counts of words that hold one site of 64 images.

    Bit 0 of a pattern is the pixel, and bit 1 + slot its neighbour, which counts as 0 beyond a free boundary.
    """
    words = _pack_images(pixels.reshape(len(pixels), -1)).reshape(-1, *lattice.shape)
    offsets = [*list_neighbours(clique, member) for clique in lattice.cliques for member in (0, 1)]
    planes = [
        plane.reshape(len(words), -1) for plane in (words, *(lattice.shift_array(words, offset) for offset in offsets))
    ]
    counts = np.zeros((2 ** len(planes), lattice.site_count), np.int32)
    for images in split_range(len(words), _WORDS_PER_POPCOUNT // lattice.site_count):
        for sites in split_range(lattice.site_count, _WORDS_PER_POPCOUNT):
            conjunctions = _compute_conjunctions([plane[images, sites] for plane in planes])
            counts[1:, sites] += np.bitwise_count(conjunctions[1:]).sum(axis=1, dtype=np.uint16)
    counts[0] = len(pixels)
    # Inclusion–exclusion turns "at least these bits" into "exactly these bits".
    for bit in range(len(planes)):
        halves = counts.reshape(-1, 2, 2**bit * lattice.site_count)
        halves[:, 0] -= halves[:, 1]
    return counts


def _pack_images(pixels: Pixels) -> Array:
    """(image_count, site_count) → (⌈image_count / 64⌉, site_count) words, without forming the transpose."""
    image_count, site_count = pixels.shape
    if image_count % 64 or site_count % 8:
        pixels = np.pad(pixels, [(0, -image_count % 64), (0, -site_count % 8)])
    eights = np.ascontiguousarray(pixels).view(_WORD).reshape(-1, 8, pixels.shape[1] // 8)
    octets = (
        np.einsum("gbm,b->gm", eights, 1 << np.arange(8, dtype=_WORD)).view(np.uint8).reshape(-1, 8, pixels.shape[1])
    )
    words = np.empty((len(octets), site_count, 8), np.uint8)
    for byte in range(8):
        words[..., byte] = octets[:, byte, :site_count]
    return words.view(_WORD)[..., 0]


def _compute_conjunctions(planes: list[Array]) -> Array:
    """Return the AND of every subset of `planes`, indexed by the subset's bits."""
    conjunctions = np.empty((2 ** len(planes), *planes[0].shape), _WORD)
    conjunctions[0] = ~np.uint64(0)
    for bit, plane in enumerate(planes):
        np.bitwise_and(conjunctions[: 2**bit], plane, out=conjunctions[2**bit : 2 ** (bit + 1)])
    return conjunctions
