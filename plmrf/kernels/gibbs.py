"""Gibbs (heat-bath) sweeps, and the conditional means that Rao–Blackwellisation averages.

`parameters` is a tuple of `bias`, `couplings` and `constraints`, each laid out for `load_parameter`.
Every kernel processes the blocks in the half-open range `blocks`, and the sites in the order of `sites`.
"""

import math

import numpy as np
from numpy import float32, int8, int32, uint64

from plmrf.kernels.compiler import compile_inline, compile_kernel
from plmrf.kernels.layout import (
    FREE,
    get_neighbour,
    load_parameter,
    load_site,
    multiply_neighbours,
    select_row,
    store_site,
)
from plmrf.kernels.random import generate_bytes, generate_thresholds, load_generator, store_generator
from plmrf.kernels.simd import LANE_COUNT, broadcast, convert, load, look_up, pack_bits, reinterpret, select, store

_SITES_PER_TILE = 32
_LOG2_ODDS_PER_FIELD = 2 / math.log(2)
_MAX_LOCAL_FIELD = 20.0  # Beyond it, the unlikely spin has a probability below the uniforms' resolution.
_ROUNDING_CONSTANT = 1.5 * 2**23  # Adding it leaves a float32's nearest integer in the low bits.


@compile_inline
def _sum_products(chains, stencil, site, start, stop):
    """Return the int8 sum, over the cliques from `start` to `stop` and their members, of the others' products."""
    total, order = broadcast(int8(0)), stencil.orders[uint64(start)]
    slot, last_slot = uint64(stencil.first_slots[uint64(start)]), uint64(stencil.first_slots[uint64(stop)])
    # Constant slot counts let LLVM unroll each loop.
    if order == 2:
        while slot < last_slot:
            total += multiply_neighbours(chains, stencil, site, slot, 1)
            total += multiply_neighbours(chains, stencil, site, slot + uint64(1), 1)
            slot += uint64(2)
    elif order == 3:
        while slot < last_slot:
            total += multiply_neighbours(chains, stencil, site, slot, 2)
            slot += uint64(2)
    else:
        while slot < last_slot:
            total += multiply_neighbours(chains, stencil, site, slot, 3)
            slot += uint64(3)
    return total


@compile_inline
def _compute_local_field(chains, stencil, bias, couplings, site):
    local_field = load_parameter(bias, 0, site)
    if couplings.shape[1] == 1 and couplings.shape[2] == 1:
        for clique in range(stencil.run_bounds[0]):
            forward, backward = get_neighbour(stencil, site, 2 * clique), get_neighbour(stencil, site, 2 * clique + 1)
            pair_sum = load_site(chains, forward) + load_site(chains, backward)
            local_field += convert(pair_sum, float32) * couplings[0, 0, uint64(clique)]
        for run in range(1, len(stencil.run_bounds)):
            start, stop = stencil.run_bounds[uint64(run - 1)], stencil.run_bounds[uint64(run)]
            total = _sum_products(chains, stencil, site, start, stop)
            local_field += convert(total, float32) * couplings[0, 0, uint64(start)]
        return local_field
    for clique in range(stencil.pair_count):
        forward, backward = get_neighbour(stencil, site, 2 * clique), get_neighbour(stencil, site, 2 * clique + 1)
        pair_field = convert(load_site(chains, forward), float32) * load_parameter(couplings, clique, site)
        local_field += pair_field + convert(load_site(chains, backward), float32) * load_parameter(
            couplings, clique, backward
        )
    for clique in range(stencil.pair_count, len(stencil.orders)):
        slot_count = stencil.orders[clique] - 1
        for member in range(slot_count + 1):
            first_slot = stencil.first_slots[clique] + member * slot_count
            anchor = get_neighbour(stencil, site, first_slot) if member else uint64(site)
            product = multiply_neighbours(chains, stencil, site, first_slot, slot_count)
            local_field += convert(product, float32) * load_parameter(couplings, clique, anchor)
    return local_field


@compile_inline
def _compute_odds(local_field):
    """Return exp(2·|local_field|), the odds of the likelier spin, to a relative error of 3·10⁻⁶."""
    magnitude = reinterpret(reinterpret(local_field, int32) & 0x7FFFFFFF, float32)
    magnitude = select(magnitude < _MAX_LOCAL_FIELD, magnitude, _MAX_LOCAL_FIELD)
    rounded = magnitude * _LOG2_ODDS_PER_FIELD + _ROUNDING_CONSTANT
    fraction = magnitude * _LOG2_ODDS_PER_FIELD - (rounded - _ROUNDING_CONSTANT)
    power = (((fraction * 9.582853e-3 + 5.590643e-2) * fraction + 0.24024099) * fraction + 0.69312419) * fraction + 1
    return reinterpret(reinterpret(power, int32) + (reinterpret(rounded, int32) << 23), float32)


@compile_kernel
def sweep_gibbs(spins, generators, stencil, parameters, blocks, sites, sweep_count):
    """The general kernel: any cliques, with shared or per-site parameters."""
    thresholds = np.empty((_SITES_PER_TILE, LANE_COUNT), float32)
    for block in range(*blocks):
        chains, generator = spins[block], load_generator(generators, block)
        bias, couplings = select_row(parameters[0], spins, block), select_row(parameters[1], spins, block)
        constraints = select_row(parameters[2], spins, block)
        for _ in range(sweep_count):
            for start in range(0, len(sites), _SITES_PER_TILE):
                size = min(_SITES_PER_TILE, len(sites) - start)
                # Two short loops keep their operands in registers, and overlap their iterations.
                for index in range(size):
                    generator, threshold = generate_thresholds(generator)
                    store_site(thresholds, index, threshold)
                for index in range(size):
                    site = sites[uint64(start + index)]
                    is_one = _compute_local_field(chains, stencil, bias, couplings, site) > load_site(thresholds, index)
                    constraint = load_parameter(constraints, 0, site)
                    store_site(
                        chains, site, select(constraint == FREE, select(is_one, broadcast(int8(1)), -1), constraint)
                    )
        store_generator(generators, block, generator)


@compile_kernel
def sweep_gibbs_restrained(spins, generators, stencil, parameters, blocks, sites, sweep_count):
    """Sample under the penalty stiffness / 2 · excess², where a chain's excess changes with its sum of spins.

    `parameters` ends with `stiffness` and `excesses`, float32 (block_count, LANE_COUNT), which are updated.
    """
    stiffness, excesses = parameters[3:]
    for block in range(*blocks):
        chains, generator, excess = spins[block], load_generator(generators, block), load(excesses, (block,))
        bias, couplings = select_row(parameters[0], spins, block), select_row(parameters[1], spins, block)
        constraints = select_row(parameters[2], spins, block)
        for _ in range(sweep_count):
            for site in sites:
                generator, threshold = generate_thresholds(generator)
                excess -= convert(load_site(chains, site), float32)
                is_one = _compute_local_field(chains, stencil, bias, couplings, site) - threshold > excess * stiffness
                constraint = load_parameter(constraints, 0, site)
                spin = select(constraint == FREE, select(is_one, broadcast(int8(1)), -1), constraint)
                store_site(chains, site, spin)
                excess += convert(spin, float32)
        store(excesses, (block,), excess)
        store_generator(generators, block, generator)


@compile_kernel
def sweep_gibbs_tabulated(spins, generators, stencil, parameters, blocks, sites, sweep_count):
    """The fast path for two pair offsets with shared couplings.

    `parameters` is `tables`, `table_indices` and `constraints`. `tables[t, d, 5·a + b + 12]` is base-256
    digit d of P(+1) for neighbour sums a and b. It is compared with a uniform variate digit by digit.
    """
    tables, table_indices, constraints = parameters
    for block in range(*blocks):
        chains = spins[block]
        row, constraint_row = select_row(table_indices, spins, block), select_row(constraints, spins, block)
        generator = load_generator(generators, block)
        for _ in range(sweep_count):
            for site in sites:
                table = row[min(uint64(site), uint64(len(row) - 1))]
                first = load_site(chains, get_neighbour(stencil, site, 0))
                first += load_site(chains, get_neighbour(stencil, site, 1))
                second = load_site(chains, get_neighbour(stencil, site, 2))
                second += load_site(chains, get_neighbour(stencil, site, 3))
                pattern = first * 5 + second + 12
                spin = broadcast(int8(-1))
                constraint = load_parameter(constraint_row, 0, site)
                is_undecided = constraint == FREE
                # Two digits per test make the exit branch predictable.
                for digit in range(0, tables.shape[1], 2):
                    high, low = (
                        look_up(load(tables, (table, digit)), pattern),
                        look_up(load(tables, (table, digit + 1)), pattern),
                    )
                    generator, random_high = generate_bytes(generator)
                    generator, random_low = generate_bytes(generator)
                    is_tied = random_high == high
                    is_below = (random_high < high) | (is_tied & (random_low < low))
                    spin = select(is_undecided & is_below, broadcast(int8(1)), spin)
                    is_undecided &= is_tied & (random_low == low)
                    if not pack_bits(is_undecided):
                        break
                store_site(chains, site, select(constraint == FREE, spin, constraint))
        store_generator(generators, block, generator)


@compile_kernel
def sum_conditional_means(spins, stencil, parameters, blocks, lane_weights, sums):
    """Add Σ over lanes of `lane_weights[block]` · P(+1 | neighbours) to `sums[block, site]`, for every site."""
    terms = lane_weights[0].copy()
    for block in range(*blocks):
        chains = spins[block]
        bias, couplings = select_row(parameters[0], spins, block), select_row(parameters[1], spins, block)
        weights = load(lane_weights, (block,))
        for site in range(sums.shape[1]):
            local_field = _compute_local_field(chains, stencil, bias, couplings, site)
            unlikely = weights / (_compute_odds(local_field) + 1)
            store(terms, (0,), select(local_field < 0, unlikely, weights - unlikely))
            total = float32(0)
            for lane in range(LANE_COUNT):
                total += terms[lane]
            sums[block, site] += total


@compile_kernel
def add_flip_odds(spins, stencil, parameters, blocks, lane_weights, odds):
    """Add `lane_weights[block]` · P(flipped) / P(current) to `odds`, float32 (block_count, site_count, LANE_COUNT)."""
    for block in range(*blocks):
        chains, weights, block_odds = spins[block], load(lane_weights, (block,)), odds[block]
        bias, couplings = select_row(parameters[0], spins, block), select_row(parameters[1], spins, block)
        for site in range(len(block_odds)):
            local_field = _compute_local_field(chains, stencil, bias, couplings, site)
            is_likelier, ratio = local_field * convert(load_site(chains, site), float32) > 0, _compute_odds(local_field)
            store_site(
                block_odds, site, load_site(block_odds, site) + select(is_likelier, weights / ratio, weights * ratio)
            )
