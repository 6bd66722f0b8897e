"""The Swendsen–Wang cluster move, with a union-find forest per chain.

Bonds are drawn for a whole block at once, and stored as words with one bit per lane.
"""

import numpy as np
from numpy import float32, int8, uint8, uint32, uint64

from plmrf.kernels.compiler import compile_inline, compile_kernel
from plmrf.kernels.layout import get_neighbour, load_parameter, load_site, select_row, store_site
from plmrf.kernels.random import generate_bytes, generate_uniforms, load_generator, store_generator
from plmrf.kernels.simd import LANE_COUNT, broadcast, convert, pack_bits, select, store, unpack_bits


@compile_inline
def _draw_bonds(chains, stencil, bond_probabilities, generator, run_bonds, edges):
    """Store bonds from site − 1 to site in `run_bonds[site]`, and the others as rows (site, site, word) of `edges`."""
    edge_count = 0
    run_bonds[:] = 0
    for clique in range(stencil.pair_count):
        previous_word, previous_neighbour = uint32(0), uint64(0)
        for site in range(uint64(len(chains) - 1)):
            neighbour = get_neighbour(stencil, site, 2 * clique)
            product = convert(load_site(chains, site) * load_site(chains, neighbour), float32)
            generator, uniform = generate_uniforms(generator)
            word = pack_bits(uniform < product * load_parameter(bond_probabilities, clique, site))
            if neighbour == site + uint64(1):
                run_bonds[neighbour] |= word
                previous_word = uint32(0)
                continue
            # A bond is redundant if the parallel bond before it joins the same two runs.
            is_parallel = neighbour == previous_neighbour + uint64(1)
            redundant = previous_word & run_bonds[site] & run_bonds[neighbour] if is_parallel else uint32(0)
            edges[edge_count, 0], edges[edge_count, 1], edges[edge_count, 2] = site, neighbour, word & ~redundant
            edge_count += edges[edge_count, 2] != 0
            previous_word, previous_neighbour = word, neighbour
    return generator, edge_count


@compile_inline
def _build_forest(lane, run_bonds, edges, edge_count, selected_edges, parents):
    """Fill `parents` with a forest of the clusters of one lane, in which no parent follows its child."""
    run_start = uint32(0)
    for site in range(len(parents)):
        run_start = max(run_start, uint32(site) & uint32(((run_bonds[site] >> lane) & 1) - 1))
        parents[site] = run_start
    selected_count = uint64(0)
    for edge in range(edge_count):
        selected_edges[selected_count] = edge
        selected_count += uint64((edges[edge, 2] >> lane) & 1)
    for index in range(selected_count):
        edge = selected_edges[index]
        first_run, second_run = parents[edges[edge, 0]], parents[edges[edge, 1]]
        first, second = parents[parents[first_run]], parents[parents[second_run]]
        while (parents[first] ^ first) | (parents[second] ^ second):
            first, second = parents[parents[first]], parents[parents[second]]
        parents[first] = parents[second] = parents[first_run] = parents[second_run] = min(first, second)


@compile_inline
def _draw_biased_flips(chains, lane, bias, parents, generator, flips, potentials, uniforms):
    """Set each root's flip with the heat-bath probability that its cluster's Σ bias · spin gives."""
    potentials[:] = 0
    values, root_count = bias[0, :, min(lane, bias.shape[2] - 1)], 0
    for site in range(len(parents) - 1, -1, -1):
        potential = potentials[site] + values[min(site, len(values) - 1)] * chains[site, lane]
        if parents[site] != site:
            potentials[parents[site]] += potential
            continue
        if root_count % LANE_COUNT == 0:
            generator, vector = generate_uniforms(generator)
            store(uniforms, (0,), vector)
        flips[site] = uniforms[root_count % LANE_COUNT] * (1 + np.exp(2 * potential)) < 1
        root_count += 1
    return generator


@compile_kernel
def apply_swendsen_wang(spins, generators, stencil, bias, bond_probabilities, blocks, chain_count):
    """`bond_probabilities` is sign(J) · (1 − exp(−2|J|)). It and `bias` are laid out for `load_parameter`."""
    site_count, has_bias = spins.shape[1] - 1, bias.size > 1 or bias[0, 0, 0, 0] != 0
    run_bonds, flip_words, parents = (
        np.empty(site_count + 1, uint32),
        np.empty(site_count, uint32),
        np.empty(site_count, uint32),
    )
    edges = np.empty((stencil.pair_count * site_count + 1, 3), uint32)
    selected_edges, flips = np.empty(len(edges), uint32), np.empty(site_count + LANE_COUNT, uint8)
    potentials, uniforms = np.empty(site_count if has_bias else 0), np.empty(LANE_COUNT, float32)
    for block in range(*blocks):
        chains = spins[block]
        generator = load_generator(generators, block)
        generator, edge_count = _draw_bonds(
            chains, stencil, select_row(bond_probabilities, spins, block), generator, run_bonds, edges
        )
        flip_words[:] = 0
        for lane in range(min(LANE_COUNT, chain_count - block * LANE_COUNT)):
            _build_forest(lane, run_bonds, edges, edge_count, selected_edges, parents)
            if has_bias:
                generator = _draw_biased_flips(
                    chains, lane, select_row(bias, spins, block), parents, generator, flips, potentials, uniforms
                )
            else:
                for site in range(0, site_count, LANE_COUNT):
                    generator, random_bytes = generate_bytes(generator)
                    store(flips, (site,), random_bytes & 1)
            for site in range(site_count):
                flips[site] = flips[parents[site]]
            for site in range(site_count):
                flip_words[site] |= uint32(flips[site]) << uint32(lane)
        for site in range(site_count):
            sign = select(unpack_bits(flip_words[site]), broadcast(int8(-1)), 1)
            store_site(chains, site, load_site(chains, site) * sign)
        store_generator(generators, block, generator)
