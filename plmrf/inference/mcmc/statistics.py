"""Statistics of the current state of each chain."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from plmrf.core.arrays import Array, Floats, Integers
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, ChainState
from plmrf.mrf.field import RandomField
lazy from plmrf.kernels import gibbs, statistics

_MIN_NORMAL_WEIGHT = 1e-18  # A smaller weight is negligible, and its subnormal products would be slow.


def sum_terms(state: ChainState) -> Integers:
    """Return (chain_count, term_count): each chain's sum of spins, then of each clique's products."""
    term_count = 1 + len(state.lattice.cliques)
    sums = np.zeros((state.block_count, term_count, CHAINS_PER_BLOCK), np.int32)
    work = term_count * state.lattice.site_count // 2
    state.map_blocks(lambda blocks: statistics.sum_products(state.spins, state.stencil, blocks, sums), work)
    return sums.swapaxes(1, 2).reshape(-1, term_count)[: state.chain_count]


def sum_terms_by_site(state: ChainState) -> Integers:
    """Return (term_count, *shape): each term's sum over the chains."""
    sums = np.zeros((1 + len(state.lattice.cliques), state.lattice.site_count), np.int32)
    statistics.sum_products_by_site(state.spins, state.stencil, state.chain_count, sums)
    return sums.reshape(-1, *state.lattice.shape)


def sum_weighted_terms(state: ChainState, name: str, weights: Floats, first_term: int = 0) -> Floats:
    """Return each chain's Σ weight · term, for weights shaped like a bias or, from `first_term` 1, like couplings."""
    packed, sums = state.pack_parameters(name, weights), np.zeros((state.block_count, CHAINS_PER_BLOCK))
    state.map_blocks(
        lambda blocks: statistics.sum_weighted_products(state.spins, state.stencil, packed, first_term, blocks, sums),
        packed.shape[1] * state.lattice.site_count,
    )
    return sums.reshape(-1)[: state.chain_count]


def compute_log_potential(state: ChainState, field: RandomField) -> Floats:
    """Return each chain's log p + log Z."""
    if not field.has_uniform_couplings:
        return sum_weighted_terms(state, "bias", field.bias) + sum_weighted_terms(
            state, "couplings", field.couplings, 1
        )

    def repeat_for_chains(values: Floats) -> Floats:
        return values.reshape(len(values), -1).repeat(state.chain_count // len(values), axis=0)

    sums = sum_terms(state)
    potential = np.vecdot(sums[:, 1:], repeat_for_chains(field.couplings))
    if field.has_uniform_bias:
        return potential + sums[:, 0] * repeat_for_chains(field.bias)[:, 0]
    return potential + sum_weighted_terms(state, "bias", field.bias)


def sum_conditional_means(state: ChainState, field: RandomField, weights: Floats) -> Floats:
    """Return (block_count, *shape): Σ over a block's chains of weight · P(1 | neighbours), for Rao–Blackwellisation."""
    sums = np.zeros((state.block_count, state.lattice.site_count), np.float32)
    arguments, lane_weights = state.pack_field(field), state.pad_to_blocks(weights, np.float32)
    state.map_blocks(
        lambda blocks: gibbs.sum_conditional_means(state.spins, *arguments, blocks, lane_weights, sums),
        (2 + len(state.lattice.cliques)) * state.lattice.site_count,
    )
    return sums.reshape(-1, *state.lattice.shape)


def sum_flip_odds(state: ChainState, fields: Sequence[RandomField], weights: Floats) -> Floats:
    """Return (chain_count, *shape): Σ over `fields` of `weights[chain, field]` · P(site flipped) / P(chain's image)."""
    odds = np.zeros((state.block_count, state.lattice.site_count, CHAINS_PER_BLOCK), np.float32)
    for field, field_weights in zip(fields, weights.T):
        lane_weights = state.pad_to_blocks(field_weights * (field_weights > _MIN_NORMAL_WEIGHT), np.float32)
        add_odds = partial(
            gibbs.add_flip_odds, state.spins, *state.pack_field(field), lane_weights=lane_weights, odds=odds
        )
        state.map_blocks(add_odds, (2 + len(state.lattice.cliques)) * state.lattice.site_count)
    return odds.swapaxes(1, 2).reshape(-1, *state.lattice.shape)[: state.chain_count]


def pack_words(state: ChainState) -> Array:
    """Return uint32 (block_count, site_count), with one bit per chain that is set where its pixel is 1."""
    words = np.empty((state.block_count, state.lattice.site_count), np.uint32)
    statistics.pack_words(state.spins, words)
    return words


def count_lane_bits(words: Array) -> Integers:
    """Return (..., CHAINS_PER_BLOCK): the number of set bits in each lane of `words` (..., site_count)."""
    counts = np.zeros((*words.shape[:-1], CHAINS_PER_BLOCK), np.int32)
    statistics.count_lane_bits(
        words.reshape(counts.size // CHAINS_PER_BLOCK, words.shape[-1]), counts.reshape(-1, CHAINS_PER_BLOCK)
    )
    return counts
