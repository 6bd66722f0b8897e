"""Boundary contraction with the diagnostics that make its result reliable.

A contraction can lose a phase and still appear converged in the bond dimension. Therefore its two directions must
agree, no competing tilt may find more mass, and it must weight the states of independent Gibbs chains correctly.
"""

import copy
import math
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Pixels, divide_up, log_sigmoid, split_range
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.core.limits import MAX_CONTRACTION_SITES
from plmrf.core.parallel import map_ordered
from plmrf.inference.exact.network import ContractionPlan, Network, build_network, complete_marginals
from plmrf.inference.mcmc.bands import run_gibbs_sweeps
from plmrf.inference.mcmc.diagnostics import create_dispersed_states
from plmrf.inference.results import LogPartition
from plmrf.mrf.field import RandomField
from plmrf.mrf.lattice import Lattice

BONDS = (3, 4, 6, 8, 12, 16, 24, 32)
_NEAREST_PAIRS = frozenset({((0, 0), (0, 1)), ((0, 0), (1, 0))})
_MAX_MESSAGE_ENTRIES = 2**27
_PROBE_CHAIN_COUNT, _PROBE_SWEEP_COUNT = 16, 32
_MAX_RELIABLE_ERROR, _MAX_RELIABLE_ERROR_PER_SITE = 5e-3, 2e-6
_MIN_ERROR_FOR_NEW_TILTS = 1e-5
# A probe shows lost mass if its log weight exceeds log Z by the first, and its phase is within the second of typical.
_MAX_PROBE_LOG_WEIGHT, _NEGLIGIBLE_LOG_MASS = 1.0, 5.0
_MAX_UNCORRECTED_MASS = 0.01
_STALE_TILT_GAP, _MAX_USABLE_GAP, _TILT_SAMPLE_COUNT = 5e-4, 0.05, 384
_PROPOSALS_PER_CHUNK, _PROPOSAL_PIXELS_PER_CHUNK = 2048, 2**27


def is_contractible(lattice: Lattice) -> bool:
    is_planar = lattice.ndim == 2 and not lattice.is_periodic and _NEAREST_PAIRS.issuperset(lattice.cliques)
    return is_planar and lattice.site_count <= MAX_CONTRACTION_SITES


def estimate_contraction_cost(lattice: Lattice, bond: int) -> float:
    """Return the cost of one plan, in the units of `estimate_elimination_cost`."""
    return lattice.site_count * (1000 + 220 * bond**2) if is_contractible(lattice) else math.inf


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Contraction:
    field: RandomField
    network: Network
    bond: int
    plans: list[ContractionPlan]  # downward, then upward unless the field is symmetric
    messages: Floats  # of each plan
    log_z: float
    error: float = math.inf
    failures: tuple[Diagnostic, ...] = ()

    @property
    def log_partition(self) -> LogPartition:
        description = f"boundary contraction at bond {self.bond}"
        return LogPartition(value=self.log_z, error=self.error, method_description=description, failures=self.failures)

    def compute_marginals(self) -> Floats:
        return complete_marginals(self.field, self.network.compute_marginals(self.messages[0], self.messages[-1]))

    def draw_samples(self, sample_count: int, context: RunContext) -> tuple[Pixels, tuple[Diagnostic, ...]]:
        """Rejection sampling against the exact density of the truncated messages."""
        max_chunk_size = max(1, min(_PROPOSALS_PER_CHUNK, _PROPOSAL_PIXELS_PER_CHUNK // self.field.lattice.site_count))

        def propose_chunk(task: tuple[slice, RunContext]) -> tuple[Pixels, Floats]:
            return self.network.propose_images(self.messages[0], task[0].stop - task[0].start, task[1].rng)

        accepted: list[Pixels] = []
        log_bound, uncorrected_mass = None, 0.0
        # The log weights vary by about the error of log Z, and rejection discards a few times that share.
        proposal_count = int(sample_count * (1.02 + 5 * min(self.error, 0.1))) + 16
        while proposal_count:
            parts = split_range(proposal_count, divide_up(proposal_count, divide_up(proposal_count, max_chunk_size)))
            for images, log_weights in map_ordered(
                propose_chunk, zip(parts, context.spawn_contexts(len(parts))), context.jobs
            ):
                log_bound = min(float(log_weights.max()), self.log_z + 0.5) if log_bound is None else log_bound
                probabilities = np.exp(np.clip(log_weights - log_bound, -3, 30))
                uncorrected_mass += float(np.maximum(probabilities - 1, 0).sum()) / (sample_count + 16)
                accepted.append(images[context.rng.random(len(images)) < probabilities])
            shortfall = sample_count - sum(map(len, accepted))
            proposal_count = 2 * shortfall + 16 if shortfall > 0 else 0
        diagnostic = Diagnostic("the mass that rejection could not correct", uncorrected_mass, _MAX_UNCORRECTED_MASS)
        return self.field.apply_constraints(np.concatenate(accepted)[:sample_count]), list_failures(diagnostic)


def contract_field(
    field: RandomField, tolerance: float, max_cost: float, context: RunContext, *, is_transposed: bool | None = None
) -> Contraction:
    """Increase the bond dimension until the error of log Z is below `tolerance`, or `max_cost` is reached."""
    network, lattice = build_network(field, is_transposed=is_transposed), field.lattice
    probes = create_dispersed_states(network.field, _PROBE_CHAIN_COUNT, context.rng)
    probes = run_gibbs_sweeps(network.field, probes, _PROBE_SWEEP_COUNT, context)
    reliable_error = max(_MAX_RELIABLE_ERROR, _MAX_RELIABLE_ERROR_PER_SITE * lattice.site_count)
    initial_plans = network.list_initial_plans()
    result, initial_values = _contract_initial_plans(field, network, initial_plans)
    for bond in BONDS[1:]:
        # A result that is already reliable gets a smaller budget than one that is not.
        is_affordable = 4 * estimate_contraction_cost(lattice, bond) <= max_cost / (
            16 if result.error <= reliable_error else 1
        )
        if bond > BONDS[1] and not (is_affordable and 8 * lattice.site_count * bond**2 <= _MAX_MESSAGE_ENTRIES):
            break
        plans = result.plans
        if len(initial_plans) > 1 and result.error > _MIN_ERROR_FOR_NEW_TILTS:
            sample_count = int(
                np.clip(2**25 // lattice.site_count, 32, 128 if network.field.has_uniform_bias else 1024)
            )
            typical_images, _ = network.propose_images(result.messages[0], sample_count, context.rng, probes)
            plans = network.learn_plans(result.messages[0], result.messages[-1], typical_images)
        # An initial plan keeps competing for as long as it finds more mass than the learned ones.
        is_competing = (initial_values > result.log_z + min(result.error, reliable_error) / 4) & np.isfinite(
            result.error
        )
        competitors = [plan for plan, competes in zip(initial_plans, is_competing) if competes]
        values, messages = network.contract_plans(plans + competitors, bond, len(plans))
        values, initial_values[is_competing] = np.split(values, [len(plans)])
        error = _estimate_error(values, result.log_z, float(initial_values.max()))
        result = copy.replace(result, bond=bond, plans=plans, messages=messages, log_z=float(values.max()), error=error)
        if error <= tolerance:
            result = copy.replace(result, failures=_check_importance_weights(result, probes, context))
            if not result.failures:
                return result
    if result.error <= tolerance:
        return result
    failures = list_failures(Diagnostic("the error of the contraction", result.error, reliable_error))
    return copy.replace(result, failures=failures or _check_importance_weights(result, probes, context))


def update_contraction(
    field: RandomField, previous: Contraction | None, bond: int, examples: Pixels, context: RunContext
) -> Contraction:
    """Contract with the tilts of a similar field, without diagnostics. `error` is the gap between the directions.

    If the tilts are stale, they are learned again from samples and from `examples`, images that the fit approaches.
    """
    network = build_network(field)
    plans = previous.plans if previous and len(previous.plans) == 2 else None
    plans = plans or [ContractionPlan(is_upward=flag, tilt=np.zeros(network.grid.bias.shape)) for flag in (False, True)]
    for _ in range(2):
        values, messages = network.contract_plans(plans, bond, 2)
        gap = float(np.ptp(values)) if np.isfinite(values).all() else math.inf
        if gap > _STALE_TILT_GAP:
            examples = examples[:: divide_up(len(examples), _TILT_SAMPLE_COUNT)]
            typical_images, _ = network.propose_images(messages[0], _TILT_SAMPLE_COUNT, context.rng, examples)
            plans = network.learn_plans(messages[0], messages[1], typical_images)
        if gap < _MAX_USABLE_GAP:
            break
    # Truncation tends to underestimate log Z, which inflates the likelihood, so an optimiser gets the larger value.
    log_z = float(values.max()) if math.isfinite(gap) else math.inf
    return Contraction(field=field, network=network, bond=bond, plans=plans, messages=messages, log_z=log_z, error=gap)


def _contract_initial_plans(
    field: RandomField, network: Network, plans: list[ContractionPlan]
) -> tuple[Contraction, Floats]:
    """Lost states lower log Z, so the plan with the highest value in each direction is kept."""
    bond = BONDS[0]
    fits_in_memory = 16 * len(plans) * field.lattice.site_count * bond**2 <= _MAX_MESSAGE_ENTRIES
    values, messages = network.contract_plans(plans, bond, len(plans) if fits_in_memory else 0)
    best_by_direction = {plans[index].is_upward: index for index in np.argsort(values)}
    indices = [best_by_direction[is_upward] for is_upward in sorted(best_by_direction)]
    plans = [plans[index] for index in indices]
    messages = messages[indices] if fits_in_memory else network.contract_plans(plans, bond, len(plans))[1]
    return Contraction(
        field=field, network=network, bond=bond, plans=plans, messages=messages, log_z=float(values.max())
    ), values


def _estimate_error(values: Floats, previous_log_z: float, competing_log_z: float) -> float:
    """Add the gap between directions, the change with the bond dimension, and a competing tilt's extra mass."""
    if not np.isfinite([*values, previous_log_z]).all():
        return math.inf
    log_z = float(values.max())
    return float(np.ptp(values) + abs(log_z - previous_log_z) + max(0.0, competing_log_z - log_z) + 1e-13 * abs(log_z))


def _check_importance_weights(result: Contraction, probes: Pixels, context: RunContext) -> tuple[Diagnostic, ...]:
    """If the messages are exact, every image's importance weight is Z. A probable state far above shows lost mass."""
    field = result.network.field
    images, log_weights = result.network.propose_images(result.messages[0], len(probes), context.rng, probes)
    sample_excess, probe_excess = np.split(log_weights - result.log_z, 2)
    spins = field.convert_to_spins(images)
    # The log potential plus the conditional entropy approximates the log mass of the phase that a state is in.
    entropies = -(log_sigmoid(2 * spins * field.compute_local_field(spins)) * np.abs(spins)).sum(axis=(1, 2))
    sample_mass, probe_mass = np.split(field.compute_log_potential(spins) + entropies, 2)
    relevant_excess = probe_excess[probe_mass > sample_mass.min() - _NEGLIGIBLE_LOG_MASS]
    max_bias = 3 * sample_excess.std() + 4 * result.error + 1e-6
    return list_failures(
        Diagnostic("the bias of the contraction's log importance weights", abs(np.median(sample_excess)), max_bias),
        Diagnostic(
            "the excess log importance weight of a Gibbs state", relevant_excess.max(initial=0), _MAX_PROBE_LOG_WEIGHT
        ),
    )
