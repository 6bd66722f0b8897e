"""Sums of clique products over the sites of each chain, and over the chains at each site.

Term 0 is the spin itself, and term 1 + k is the product over clique k. A clique belongs to its anchor site.
"""

from numpy import float32, float64, int8, int32

from plmrf.kernels.compiler import compile_inline, compile_kernel
from plmrf.kernels.layout import load_parameter, load_site, multiply_neighbours, select_row
from plmrf.kernels.simd import (
    broadcast,
    convert,
    count_true,
    load,
    multiply_spins,
    pack_bits,
    select,
    store,
    unpack_bits,
)

_SITES_PER_PARTIAL_SUM = 127  # No int8 sum overflows, and a float32 sum loses little precision.


@compile_inline
def _compute_product(chains, stencil, site, term):
    product = load_site(chains, site)
    if term:
        first_slot, slot_count = stencil.first_slots[term - 1], stencil.orders[term - 1] - 1
        product = multiply_spins(product, multiply_neighbours(chains, stencil, site, first_slot, slot_count))
    return product


@compile_kernel
def sum_products(spins, stencil, blocks, sums):
    """Add each chain's sum of each term to `sums`, int32 (block_count, term_count, LANE_COUNT)."""
    site_count = spins.shape[1] - 1
    for block in range(*blocks):
        chains = spins[block]
        for start in range(0, site_count, _SITES_PER_PARTIAL_SUM):
            for term in range(sums.shape[1]):
                partial_sum = broadcast(int8(0))
                for site in range(start, min(start + _SITES_PER_PARTIAL_SUM, site_count)):
                    partial_sum += _compute_product(chains, stencil, site, term)
                store(sums, (block, term), load(sums, (block, term)) + convert(partial_sum, int32))


@compile_kernel
def sum_weighted_products(spins, stencil, weights, first_term, blocks, sums):
    """Add each chain's Σ weight · product to `sums`, float64 (block_count, LANE_COUNT).

    `weights` is laid out for `load_parameter`, and its terms start at `first_term`.
    """
    site_count = spins.shape[1] - 1
    for block in range(*blocks):
        chains = spins[block]
        row = select_row(weights, spins, block)
        for start in range(0, site_count, _SITES_PER_PARTIAL_SUM):
            for term in range(weights.shape[1]):
                partial_sum = broadcast(float32(0))
                for site in range(start, min(start + _SITES_PER_PARTIAL_SUM, site_count)):
                    product = _compute_product(chains, stencil, site, first_term + term)
                    partial_sum += convert(product, float32) * load_parameter(row, term, site)
                store(sums, (block,), load(sums, (block,)) + convert(partial_sum, float64))


@compile_kernel
def sum_products_by_site(spins, stencil, chain_count, sums):
    """Add each term's sum over the first `chain_count` chains to `sums`, int32 (term_count, site_count)."""
    is_used = spins[0, 0].copy()
    for block in range(len(spins)):
        chains = spins[block]
        for lane in range(len(is_used)):
            is_used[lane] = block * len(is_used) + lane < chain_count
        is_counted = load(is_used, (0,)) != 0
        for term in range(len(sums)):
            for site in range(sums.shape[1]):
                product = _compute_product(chains, stencil, site, term)
                sums[term, site] += count_true(is_counted & (product > 0)) - count_true(is_counted & (product < 0))


@compile_kernel
def pack_words(spins, words):
    """Set bit i of `words[block, site]`, uint32, if lane i holds +1."""
    for block in range(len(words)):
        chains = spins[block]
        for site in range(words.shape[1]):
            words[block, site] = pack_bits(load_site(chains, site) > 0)


@compile_kernel
def count_lane_bits(words, counts):
    """Add the number of set bits in each lane of `words` to `counts`, int32 (block_count, LANE_COUNT)."""
    for block in range(len(words)):
        for start in range(0, words.shape[1], _SITES_PER_PARTIAL_SUM):
            partial_sum = broadcast(int8(0))
            for word in words[block, start : start + _SITES_PER_PARTIAL_SUM]:
                partial_sum += select(unpack_bits(word), broadcast(int8(1)), 0)
            store(counts, (block,), load(counts, (block,)) + convert(partial_sum, int32))
