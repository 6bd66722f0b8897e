"""Convergence diagnostics for many short chains from dispersed initial states, compared at two times.

Every test is applied to each field separately, so that an average over fields cannot hide a slow one.
A false alarm only lengthens the run.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Array, Floats, Integers, Mask, Pixels
from plmrf.core.diagnostics import Diagnostic
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, ChainState, generate_random_images
from plmrf.inference.mcmc.statistics import count_lane_bits, pack_words, sum_terms, sum_weighted_terms
from plmrf.mrf.cliques import list_term_names
from plmrf.mrf.field import RandomField

INITIAL_STATE_COUNT = 4
_ALL_ZERO_LANES, _ALL_ONE_LANES = np.uint32(0x11111111), np.uint32(0x22222222)

# Limits in standard errors. For one statistic, the false-alarm rates are about 1%, 0.1% and 2%.
_F_RATIO_Z_SCORE, _DRIFT_Z_SCORE, _AUTOCORRELATION_Z_SCORE = 4.0, 3.5, 2.0
# The correlation with a chain's own past that is tolerated at half the run, and the cap on it plus its noise.
_TOLERATED_AUTOCORRELATION, _MAX_AUTOCORRELATION = 0.15, 0.6
# Added to 2·log(site count), this bounds the largest per-site χ² with a false-alarm rate below 0.1%.
_SITE_CHI_SQUARED_MARGIN = 12
# A site is frozen while the two groups differ by this share of their chains. That much bias then remains.
_FROZEN_SHARE = 1 / 3
_RUN_LENGTH_PER_RELEASE_TIME = 3


def create_dispersed_states(field: RandomField, chain_count: int, rng: np.random.Generator) -> Pixels:
    """Chains cycle through four initial states: all 0, all 1, random, and the sign of the bias."""
    images = generate_random_images(chain_count, field.lattice.shape, rng)
    images[0::INITIAL_STATE_COUNT], images[1::INITIAL_STATE_COUNT] = 0, 1
    if not field.has_uniform_bias:
        chains = np.arange(3, chain_count, INITIAL_STATE_COUNT)
        images[chains] = (field.bias > 0)[chains * len(field.bias) // chain_count]
    return images


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Snapshot:
    """The chains at one time."""

    names: list[str]
    statistics: Floats  # (field_count, replica_count, len(names))
    words: Array  # uint32 (field_count, block_count, site_count), one bit per chain

    def take_fields(self, index: Mask) -> Snapshot:
        return Snapshot(names=self.names, statistics=self.statistics[index], words=self.words[index])


def take_snapshot(state: ChainState, field: RandomField) -> Snapshot:
    sums = sum_terms(state)
    # A global flip hides the initial state from the mean spin, but not from its absolute value.
    names = ["the mean spin", *(f"the moment of {name}" for name in list_term_names(field.lattice.cliques)[1:])]
    names, columns = [*names, "|mean spin|"], [sums, np.abs(sums[:, 0])]
    if not field.has_uniform_bias:
        names, columns = [*names, "Σ h·s"], [*columns, sum_weighted_terms(state, "bias", field.bias)]
    statistics = np.column_stack(columns).astype(float).reshape(field.field_count, -1, len(names))
    words = pack_words(state).reshape(field.field_count, -1, field.lattice.site_count)
    return Snapshot(names=names, statistics=statistics, words=words)


class FrozenSiteMonitor:
    """Tracks the sites at which the all-0 and the all-1 chains have differed in one direction at every update.

    A small frozen region does not show in an image's moments, and one snapshot cannot distinguish it from chance.
    """

    def __init__(self, field: RandomField) -> None:
        self.is_active = np.full(field.field_count, not field.is_uniform)
        self.release_times = np.zeros(field.field_count, int)
        self._directions = np.zeros((field.field_count, field.lattice.site_count), np.int8)

    def update_sites(self, state: ChainState, step_count: int) -> None:
        active = np.flatnonzero(self.is_active)
        words = pack_words(state).reshape(len(self.is_active), -1, state.lattice.site_count)[active]
        zero_group, one_group = _count_ones_by_initial_state(words)
        differences = one_group - zero_group
        directions = self._directions[active] if self.release_times.any() else np.sign(differences).astype(np.int8)
        group_size = words.shape[1] * CHAINS_PER_BLOCK // INITIAL_STATE_COUNT
        directions *= directions * differences >= max(2, int(_FROZEN_SHARE * group_size))
        self._directions[active], self.is_active[active] = directions, directions.any(axis=1)
        self.release_times[active] = step_count

    def keep_fields(self, index: Mask) -> None:
        self.is_active, self.release_times = self.is_active[index], self.release_times[index]
        self._directions = self._directions[index]

    def diagnose_fields(self, step_count: int) -> list[Diagnostic]:
        name = "the share of the run in which some pixels depended on the initial state"
        return [Diagnostic(name, time / step_count, 1 / _RUN_LENGTH_PER_RELEASE_TIME) for time in self.release_times]


def diagnose_convergence(before: Snapshot, after: Snapshot, failures: list[Diagnostic | None]) -> None:
    """For each field that has no failure yet, record the first test which shows that it was not mixing at `before`."""
    for run_tests in (_test_statistics, _test_sites, _test_pooled_statistics):
        is_passing = np.array([failure is None for failure in failures])
        if not is_passing.any():
            return
        indices = np.flatnonzero(is_passing)
        for name, values, limits in run_tests(before.take_fields(is_passing), after.take_fields(is_passing)):
            values, limits = np.broadcast_arrays(values, limits, indices)[:2]
            for row in np.flatnonzero(values > limits):
                failures[indices[row]] = failures[indices[row]] or Diagnostic(name, values[row], limits[row])


type _TestResults = Iterator[tuple[str, Floats, Floats | float]]


def _test_statistics(before: Snapshot, after: Snapshot) -> _TestResults:
    """Each field is its own group."""
    return _test_groups(before.names, before.statistics[:, None], after.statistics[:, None])


def _test_pooled_statistics(before: Snapshot, after: Snapshot) -> _TestResults:
    """All fields together reveal a common bias that is too small to show in any one of them."""
    if len(before.statistics) > 1:
        yield from _test_groups(before.names, before.statistics[None], after.statistics[None])


def _test_groups(names: list[str], before: Floats, after: Floats) -> _TestResults:
    """`before` and `after` are (group_count, field_count, replica_count, statistic_count)."""
    _, field_count, replica_count, _ = before.shape
    f_ratio_error = np.sqrt(2 / (INITIAL_STATE_COUNT - 1) + 2 / (replica_count - INITIAL_STATE_COUNT))
    autocorrelation_limit = _TOLERATED_AUTOCORRELATION + _AUTOCORRELATION_Z_SCORE / np.sqrt(field_count * replica_count)
    tests = (
        (
            "the F ratio between initial states of",
            np.maximum(_compute_f_ratio(before), _compute_f_ratio(after)),
            1 + _F_RATIO_Z_SCORE * f_ratio_error / field_count**0.25,
        ),
        ("the drift z-score of", _compute_drift_z_score(before, after), _DRIFT_Z_SCORE),
        (
            "the autocorrelation of",
            _compute_autocorrelation(before, after),
            min(autocorrelation_limit, _MAX_AUTOCORRELATION),
        ),
    )
    for prefix, values, limit in tests:
        for index in np.flatnonzero((values > limit).any(axis=0)):
            yield f"{prefix} {names[index]}", values[:, index], limit


def _compute_f_ratio(statistics: Floats) -> Floats:
    """One-way ANOVA with the initial state as the factor."""
    grouped = statistics.reshape(*statistics.shape[:2], -1, INITIAL_STATE_COUNT, statistics.shape[3])
    between = grouped.mean(axis=2).var(axis=2, ddof=1).mean(axis=1) * grouped.shape[2]
    return between / (grouped.var(axis=2, ddof=1).mean(axis=(1, 2)) + 1e-9)


def _compute_drift_z_score(before: Floats, after: Floats) -> Floats:
    change = (after - before).reshape(len(before), -1, before.shape[3])
    return np.abs(change.mean(axis=1)) / (change.std(axis=1) / np.sqrt(change.shape[1]) + 1e-6)


def _compute_autocorrelation(before: Floats, after: Floats) -> Floats:
    before, after = (values - values.mean(axis=2, keepdims=True) for values in (before, after))
    return (before * after).mean(axis=(1, 2)) / ((before**2 + after**2).mean(axis=(1, 2)) / 2 + 1e-9)


def _test_sites(before: Snapshot, after: Snapshot) -> _TestResults:
    """Moments cannot distinguish frozen patterns, so the pixels are tested too."""
    yield _test_overlap("the autocorrelation of the pixels", before.words, after.words)
    # A global flip decorrelates the pixels of a frozen pattern, but not its edges.
    edges = [words[..., 1:] ^ words[..., :-1] for words in (before.words, after.words)]
    yield _test_overlap("the autocorrelation of the edges between pixels", *edges)
    zero_group, one_group = (counts.astype(np.float32) for counts in _count_ones_by_initial_state(before.words))
    total, chain_count = zero_group + one_group, 2 * before.statistics.shape[1] // INITIAL_STATE_COUNT
    chi_squared = (one_group - zero_group) ** 2 / (total * (1 - total / chain_count) + 1e-3)
    limit = 2 * np.log(total.shape[1]) + _SITE_CHI_SQUARED_MARGIN
    yield "the largest χ² of a pixel between initial states", chi_squared.max(axis=1), limit


def _test_overlap(name: str, before: Array, after: Array) -> tuple[str, Floats, Floats]:
    """Compare the Hamming distances from each chain's past to its own present, and to the next lane's present."""
    own_distances, other_distances = (
        count_lane_bits(before ^ words).reshape(len(before), -1)
        for words in (after, after >> 1 | after << CHAINS_PER_BLOCK - 1)
    )
    excess, scale = other_distances - own_distances, other_distances.mean(axis=1) + 1e-9
    noise = _AUTOCORRELATION_Z_SCORE * np.sqrt((excess.var(axis=1, ddof=1) + 1) / excess.shape[1])
    return name, excess.mean(axis=1) / scale, _TOLERATED_AUTOCORRELATION + noise / scale


def _count_ones_by_initial_state(words: Array) -> list[Integers]:
    """Return two arrays (field_count, site_count): the ones among the all-0 chains, and among the all-1 chains."""
    return [np.bitwise_count(words & lanes).sum(axis=1, dtype=np.int16) for lanes in (_ALL_ZERO_LANES, _ALL_ONE_LANES)]
