"""The memory layout that all chain kernels share, and the kernels that convert to and from it.

`spins` is int8 (block_count, site_count + 1, LANE_COUNT), with one chain per lane. The last site is
always 0, and stands for every neighbour beyond a free boundary.
"""

from typing import NamedTuple

import numpy as np
from numpy import int8, uint8, uint32, uint64

from plmrf.kernels.compiler import compile_inline, compile_kernel
from plmrf.kernels.simd import LANE_COUNT, broadcast, load, multiply_spins, pack_bits, select, store, unpack_bits

FREE = 2  # In `constraints`: the site is not fixed. Any other value is its fixed spin.
_TILE_SITES = 2048


class Stencil(NamedTuple):
    """The neighbour of `site` in `slot` is `site + strides[site_rows[site] + slot]`, or the zero site.

    A clique of order n has n groups of n − 1 slots from `first_slots[clique]`. Group m lists the other
    members of the clique in which the site is member m. The first `pair_count` cliques are pairs.
    """

    site_rows: np.ndarray  # uint32 (site_count,)
    strides: np.ndarray  # int64
    orders: np.ndarray  # int64 (clique_count,)
    first_slots: np.ndarray  # int64 (clique_count + 1,)
    pair_count: int
    # int64: the bounds of the runs of cliques that have one order and one coupling. Single pairs precede them.
    run_bounds: np.ndarray


@compile_inline
def get_neighbour(stencil, site, slot):
    stride = stencil.strides[uint64(stencil.site_rows[uint64(site)]) + uint64(slot)]
    return min(uint64(site) + uint64(stride), uint64(len(stencil.site_rows)))


@compile_inline
def load_site(values, site):
    """Load the lanes of `site` from a block of `spins`."""
    return load(values, (0, uint64(site) * uint64(LANE_COUNT)))


@compile_inline
def store_site(values, site, vector):
    store(values, (0, uint64(site) * uint64(LANE_COUNT)), vector)


@compile_inline
def multiply_neighbours(chains, stencil, site, first_slot, slot_count):
    product = load_site(chains, get_neighbour(stencil, site, first_slot))
    for index in range(1, slot_count):
        neighbour = get_neighbour(stencil, site, uint64(first_slot) + uint64(index))
        product = multiply_spins(product, load_site(chains, neighbour))
    return product


@compile_kernel
def select_row(parameters, spins, block):
    """Return the row of `parameters` for `block`. Each row serves an equal run of blocks."""
    return parameters[block * len(parameters) // len(spins)]


@compile_inline
def load_parameter(row, term, site):
    """Load from a row (term_count, site_count or 1, LANE_COUNT or 1) of parameters, broadcasting axes of length 1."""
    site = min(uint64(site), uint64(row.shape[1] - 1))
    if row.shape[2] == 1:
        return broadcast(row[0, 0, uint64(term) * uint64(row.shape[1]) + site])
    return load(row, (term, site))


@compile_kernel
def pack_images(images, constraints, spins):
    """Transpose uint8 `images` (chain_count, site_count) into `spins`, and apply `constraints`."""
    words = np.empty(_TILE_SITES, uint32)
    for block in range(len(spins)):
        chains = spins[block]
        row = select_row(constraints, spins, block)
        for start in range(0, images.shape[1], _TILE_SITES):
            size = min(_TILE_SITES, images.shape[1] - start)
            words[:size] = 0
            for lane in range(min(LANE_COUNT, len(images) - block * LANE_COUNT)):
                pixels = images[block * LANE_COUNT + lane, start:]
                for index in range(size):
                    words[index] |= uint32(pixels[index]) << uint32(lane)
            for index in range(size):
                constraint = load_parameter(row, 0, start + index)
                spin = select(unpack_bits(words[index]), broadcast(int8(1)), -1)
                store_site(chains, start + index, select(constraint == FREE, spin, constraint))


@compile_kernel
def unpack_images(spins, images):
    """The inverse of `pack_images`. An absent site becomes 0."""
    words = np.empty(_TILE_SITES, uint32)
    for block in range(len(spins)):
        chains = spins[block]
        for start in range(0, images.shape[1], _TILE_SITES):
            size = min(_TILE_SITES, images.shape[1] - start)
            for index in range(size):
                words[index] = pack_bits(load_site(chains, start + index) > 0)
            for lane in range(min(LANE_COUNT, len(images) - block * LANE_COUNT)):
                pixels = images[block * LANE_COUNT + lane, start:]
                for index in range(size):
                    pixels[index] = uint8(words[index] >> uint32(lane)) & uint8(1)


@compile_kernel
def flip_chains(spins, constraints, is_flipped):
    """Negate the free spins of the chains where `is_flipped`, int8 (block_count, LANE_COUNT), is not 0."""
    for block in range(len(spins)):
        chains = spins[block]
        row, is_selected = select_row(constraints, spins, block), load(is_flipped, (block,)) != 0
        for site in range(spins.shape[1] - 1):
            spin = load_site(chains, site)
            is_free = load_parameter(row, 0, site) == FREE
            store_site(chains, site, select(is_selected & is_free, spin * -1, spin))


@compile_kernel
def swap_chains(spins, blocks, block_distance, is_swapped):
    """Exchange the chains of `blocks[i]` and `blocks[i] + block_distance` in the lanes where `is_swapped[i]`."""
    for index, block in enumerate(blocks):
        chains, other_chains = spins[block], spins[block + block_distance]
        is_selected = load(is_swapped, (index,)) != 0
        for site in range(spins.shape[1] - 1):
            first, second = load_site(chains, site), load_site(other_chains, site)
            store_site(chains, site, select(is_selected, second, first))
            store_site(other_chains, site, select(is_selected, first, second))
