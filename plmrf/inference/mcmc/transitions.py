"""MCMC transitions. A sampler is a tuple of them, and its time reversal is the reversed tuple of their reversals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np

from plmrf.core.arrays import Array, Floats, Integers, Mask, sigmoid, split_range, sum_per_image
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, MAX_WORK_PER_CALL, ChainState
from plmrf.inference.mcmc.statistics import compute_log_potential, sum_terms
from plmrf.mrf.cliques import get_pair_offsets
from plmrf.mrf.field import RandomField
lazy from plmrf.kernels import clusters, gibbs, layout, simd

_MAX_STIFFNESS, _RESTORING_FIELD = 0.25, 300  # The latter is the local field per unit of mean spin, at density ½.
_SHUFFLED_RUN_LENGTH = 8
_MAX_TABULATED_BIAS_COUNT = 64
# The two neighbour sums of each entry of a table. Entries beyond the 25th are never read.
_TABLE_PATTERNS = np.stack(np.divmod(np.arange(32), 5)) - 2.0
_PROBABILITY_DIGIT_SHIFTS = np.arange(40, -1, -8)[:, None]  # six base-256 digits
# If no ferromagnetic or striped state satisfies this share of Σ|J|, clusters span the lattice.
_MIN_SATISFIED_SHARE = 0.8


class Transition(Protocol):
    """An in-place update that leaves the field's distribution invariant."""

    def is_applicable(self, field: RandomField) -> bool: ...

    def update_state(self, state: ChainState, field: RandomField, *, reverse: bool = False) -> None: ...


def apply_transitions(
    transitions: Sequence[Transition], state: ChainState, field: RandomField, *, reverse: bool = False
) -> None:
    for transition in transitions[::-1] if reverse else transitions:
        transition.update_state(state, field, reverse=reverse)


def select_applicable(transitions: Sequence[Transition], field: RandomField) -> tuple[Transition, ...]:
    return tuple(transition for transition in transitions if transition.is_applicable(field))


class Restraint(NamedTuple):
    """The penalty stiffness / 2 · excess² on each chain. Sweeps update `excesses` in place."""

    stiffness: float
    excesses: Array  # float32 (block_count, CHAINS_PER_BLOCK): each chain's sum of spins, less its target


@dataclass(frozen=True, slots=True, eq=False)
class GibbsSweeps:
    """Systematic-scan Gibbs sampling (Geman and Geman, 1984) of `sites`, or of every site."""

    sweep_count: int
    sites: Integers | None = None
    allows_tables: bool = True
    restraint: Restraint | None = None  # in place of the field's own

    def is_applicable(self, field: RandomField) -> bool:
        return True

    def update_state(self, state: ChainState, field: RandomField, *, reverse: bool = False) -> None:
        sites = state.scan_order if self.sites is None else self.sites
        sites = sites[::-1].copy() if reverse else sites
        restraint = self.restraint or ()
        if field.density is not None and not restraint:
            excesses = sum_terms(state)[:, 0] - compute_target_sums(field.repeat_for_chains(state.chain_count))
            restraint = Restraint(compute_stiffness(field), state.pad_to_blocks(excesses, np.float32))
        sites = _shuffle_runs(sites, state.context.rng) if restraint else sites
        tables = (
            self.allows_tables
            and not restraint
            and state.memoise("tables", (field,), lambda: _build_tables(state, field))
        )
        stencil, parameters = (state.stencil, tables) if tables else state.pack_field(field)
        kernel = (
            gibbs.sweep_gibbs_restrained if restraint else gibbs.sweep_gibbs_tabulated if tables else gibbs.sweep_gibbs
        )
        sweep = partial(
            kernel,
            state.spins,
            state.generators,
            stencil,
            (*parameters, state.pack_constraints(field), *restraint),
        )
        work_per_site = 1 if tables else 2 + len(field.lattice.cliques)
        max_site_count = MAX_WORK_PER_CALL // work_per_site
        for sweeps in split_range(self.sweep_count, max_site_count // len(sites)):
            sweep_count = sweeps.stop - sweeps.start
            for part in split_range(len(sites), max_site_count):
                work = work_per_site * sweep_count * (part.stop - part.start)
                state.map_blocks(partial(sweep, sites=sites[part], sweep_count=sweep_count), work)


def _shuffle_runs(sites: Integers, rng: np.random.Generator) -> Integers:
    """Under a restraint, a flip is soon compensated. In a random order that happens far away, which mixes faster."""
    count = len(sites) // _SHUFFLED_RUN_LENGTH * _SHUFFLED_RUN_LENGTH
    runs = sites[:count].reshape(-1, _SHUFFLED_RUN_LENGTH)
    return np.append(runs[rng.permutation(len(runs))], sites[count:])


def compute_stiffness(field: RandomField) -> float:
    """Return the strength of the penalty on the density. A stiffer one would freeze single flips."""
    assert field.density is not None
    spin_variance = 4 * field.density * (1 - field.density)
    return min(_MAX_STIFFNESS, _RESTORING_FIELD / (spin_variance * field.lattice.site_count))


def compute_target_sums(field: RandomField) -> Floats:
    """Return the sum of spins at which each field has its density."""
    assert field.density is not None
    site_counts = np.array([field.lattice.site_count]) if field.mask is None else sum_per_image(field.mask)
    return (2 * field.density - 1) * site_counts


class GlobalFlip:
    """A heat-bath choice between each image and the negation of all its free spins."""

    def is_applicable(self, field: RandomField) -> bool:
        return True

    def update_state(self, state: ChainState, field: RandomField, *, reverse: bool = False) -> None:
        def flip_chains(is_flipped: Mask) -> None:
            layout.flip_chains(state.spins, state.pack_constraints(field), state.pad_to_blocks(is_flipped, np.int8))

        potential = compute_log_potential(state, field)
        flip_chains(np.ones(state.chain_count, bool))
        return_probability = sigmoid(potential - compute_log_potential(state, field))
        flip_chains(state.context.rng.random(state.chain_count) < return_probability)


class SwendsenWang:
    """The cluster move of Swendsen and Wang (1987).

    Satisfied pairs are bonded with probability 1 − exp(−2|J|), and each cluster gets a heat-bath flip under the bias.
    """

    def is_applicable(self, field: RandomField) -> bool:
        return field.lattice.is_pairwise and field.clamped is None and not is_frustrated(field)

    def update_state(self, state: ChainState, field: RandomField, *, reverse: bool = False) -> None:
        couplings = field.couplings
        bond_probabilities = state.memoise(
            "bonds", (couplings,), lambda: -np.expm1(-2 * np.abs(couplings)) * np.sign(couplings)
        )
        parameters = (
            state.pack_parameters("bias", field.bias),
            state.pack_parameters("packed bonds", bond_probabilities),
        )
        update = partial(clusters.apply_swendsen_wang, state.spins, state.generators, state.stencil, *parameters)
        work = (2 + len(field.lattice.cliques)) * field.lattice.site_count * 8
        state.map_blocks(lambda blocks: update(blocks, state.chain_count), work)


NONLOCAL_MOVES = (SwendsenWang(), GlobalFlip())


def is_frustrated(field: RandomField) -> bool:
    ndim = field.lattice.ndim
    totals = field.couplings.sum(axis=(0, *range(2, 2 + ndim)))
    offsets = np.reshape(get_pair_offsets(field.lattice.cliques), (-1, ndim))
    satisfied = max(totals @ (-1.0) ** (offsets @ parity) for parity in product((0, 1), repeat=ndim))
    return bool(satisfied < _MIN_SATISFIED_SHARE * np.abs(field.couplings).sum())


def _build_tables(state: ChainState, field: RandomField) -> tuple[Array, Integers] | None:
    """Return the `tables` and `table_indices` of the tabulated kernel, or None if it does not apply."""
    bias, field_count = field.bias, max(len(field.bias), len(field.couplings))
    if len(field.lattice.cliques) != 2 or not (field.lattice.is_pairwise and field.has_uniform_couplings):
        return None
    if not simd.HAS_AVX2 or (field_count > 1 and state.chain_count % (field_count * CHAINS_PER_BLOCK)):
        return None
    if field.has_uniform_bias:
        values, table_indices = bias.ravel(), np.arange(field_count, dtype=np.uint32)[:, None]
    else:
        sample = bias.flat[:: 1 + bias.size // 1021]
        if len(field.couplings) > 1 or len(np.unique(sample)) > _MAX_TABULATED_BIAS_COUNT:
            return None
        values = np.sort(np.unique(bias, sorted=False))
        if len(values) > _MAX_TABULATED_BIAS_COUNT:
            return None
        table_indices = np.searchsorted(values, bias.reshape(len(bias), -1)).astype(np.uint32)
    probabilities = sigmoid(2 * (values[:, None] + field.couplings.reshape(-1, 2) @ _TABLE_PATTERNS))
    fixed_point = np.minimum(probabilities * 2**48, 2**48 - 1).astype(np.int64)
    return (fixed_point[:, None] >> _PROBABILITY_DIGIT_SHIFTS).astype(np.uint8), table_indices
