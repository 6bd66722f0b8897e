"""The entry points of inference, with their method tables and every cost threshold.

Costs are in entries of an elimination table, each about 10 ns.
"""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from plmrf.core.arrays import Array, Pixels
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic
from plmrf.core.limits import MAX_ANNEALING_SITES
from plmrf.core.progress import track_progress
from plmrf.inference.exact.contraction import (
    BONDS,
    Contraction,
    contract_field,
    estimate_contraction_cost,
    update_contraction,
)
from plmrf.inference.exact.elimination import eliminate_sites, estimate_elimination_cost
from plmrf.inference.exact.independent import IndependentSites
from plmrf.inference.mcmc import annealing
from plmrf.inference.mcmc.burn_in import ChainMethod
from plmrf.inference.mcmc.ensemble import create_ensemble
from plmrf.inference.mcmc.sampling import sample_by_chains
from plmrf.inference.mcmc.tempering import MAX_TEMPERATURE_COUNT, create_tempering
from plmrf.inference.mcmc.transitions import NONLOCAL_MOVES, GibbsSweeps, SwendsenWang, is_frustrated
from plmrf.inference.results import Cohort, ExactSolution, LogPartition, SampleRequest, SampleResult
from plmrf.mrf.field import RandomField

MAX_COST = 2.0**34  # minutes: work that the user requested
CHEAP_COST = 2.0**28  # seconds: work that is done by default
_EXACT_MEAN_COST = 2.0**25  # below it, exact means are worth more than the time that chains would save
_TRIVIAL_COST = 2.0**21  # less than the start-up of any chain method
_MAX_STORED_COST = 2.0**26  # of an elimination that keeps its tables
_ROUGH_EXACT_COST, _ROUGH_ERROR = 2.0**25, 0.2
_TYPICAL_BOND, _TYPICAL_PLAN_COUNT = 6, 3
_MAX_TEMPERING_SITES = MAX_TEMPERATURE_COUNT**2 // 4  # beyond it, adjacent temperatures rarely swap
_MIN_LONG_RUN_SITES, _LONG_RUN_UPDATES_PER_CHAIN = 2**8, 2**28  # Tempering is cheap on a smaller lattice.
_SAMPLE_TOLERANCE, _MEAN_TOLERANCE = 0.1, 1e-3  # of log Z
_LOG_Z_TOLERANCE_PER_SITE, _DEFAULT_LOG_Z_TOLERANCE_PER_SITE = 1e-9, 1e-6

# A sampler yields cohorts for the fields to which it applies.
type Sampler = Callable[[RandomField, SampleRequest, RunContext], Iterator[Cohort]]
# A solver returns None if it does not apply, or costs more than its last argument.
type Solver = Callable[[RandomField, RunContext, float], LogPartition | None]


def estimate_exact_cost(field: RandomField) -> float:
    """Return the typical cost of `solve_exactly` for one field; infinite if no exact method applies."""
    if not field.lattice.cliques:
        return field.lattice.site_count
    return min(
        estimate_elimination_cost(field), _TYPICAL_PLAN_COUNT * estimate_contraction_cost(field.lattice, _TYPICAL_BOND)
    )


def solve_exactly(
    field: RandomField, tolerance: float, max_cost: float, context: RunContext, *, keep_tables: bool = True
) -> ExactSolution | None:
    """Use the cheaper exact method, and elimination if a contraction is unreliable. The result may have failures."""
    if not field.lattice.cliques:
        return IndependentSites(field)
    elimination_cost, result = estimate_elimination_cost(field), None
    if elimination_cost > _TYPICAL_PLAN_COUNT * estimate_contraction_cost(field.lattice, _TYPICAL_BOND):
        result = contract_field(field, tolerance, max_cost, context)
        if not result.failures:
            return result
    is_affordable = elimination_cost <= (_MAX_STORED_COST if keep_tables else max_cost / 4)
    return eliminate_sites(field, keep_tables=keep_tables) if is_affordable else result


def estimate_update_cost(field: RandomField) -> float:
    """Return the cost of `update_solution` and its marginals."""
    if not field.lattice.cliques:
        return field.lattice.site_count
    return min(3 * estimate_elimination_cost(field), 2 * estimate_contraction_cost(field.lattice, BONDS[1]))


def update_solution(
    field: RandomField, previous: ExactSolution | None, precision_level: int, examples: Pixels, context: RunContext
) -> ExactSolution:
    """Solve quickly and without diagnostics, warm-started from a similar field. An optimiser calls this."""
    if not field.lattice.cliques:
        return IndependentSites(field)
    if 3 * estimate_elimination_cost(field) <= 2 * estimate_contraction_cost(field.lattice, BONDS[1]):
        return eliminate_sites(field, keep_tables=True)
    contraction = previous if isinstance(previous, Contraction) else None
    return update_contraction(field, contraction, BONDS[1 + precision_level], examples, context)


def sample_exactly(
    field: RandomField, request: SampleRequest, context: RunContext, max_total_cost: float = math.inf
) -> Iterator[Cohort]:
    if field.field_count * estimate_exact_cost(field.take_fields([0])) > max_total_cost:
        return
    tolerance = _MEAN_TOLERANCE if request.is_mean else _SAMPLE_TOLERANCE
    with track_progress("solving exactly", "images", field.field_count) as advance:
        for index in range(field.field_count):
            single = field.take_fields([index])
            solution = solve_exactly(single, tolerance, MAX_COST * context.budget, context)
            if solution and not solution.log_partition.failures:
                values: Array
                failures: tuple[Diagnostic, ...]
                if request.is_mean:
                    means = np.clip((1 + solution.compute_marginals()[:1]) / 2, 0, 1)
                    values, failures, kind = single.apply_constraints(means).astype(np.float32), (), "marginals"
                else:
                    (values, failures), kind = solution.draw_samples(request.count, context), "direct draws"
                description = f"{kind} by {solution.log_partition.method_description}"
                yield Cohort(
                    field_indices=np.array([index]),
                    values=values[None],
                    method_description=description,
                    failures=failures,
                )
            advance()


def sample_if_trivial(field: RandomField, request: SampleRequest, context: RunContext) -> Iterator[Cohort]:
    """An exact method comes first if it costs less than starting chains."""
    is_small = request.is_mean or request.count * field.lattice.site_count * field.field_count <= _TRIVIAL_COST
    return sample_exactly(field, request, context, (_EXACT_MEAN_COST if request.is_mean else _TRIVIAL_COST) * is_small)


GIBBS = ChainMethod(
    name="Gibbs",
    unit="sweep",
    create_ensemble=partial(create_ensemble, (GibbsSweeps(1),)),
    max_step_count=256,
    sweeps_per_step=1,
    is_local=True,
)
CLUSTER_MOVES = ChainMethod(
    name="Gibbs with Swendsen–Wang moves",
    unit="step",
    create_ensemble=partial(create_ensemble, (*NONLOCAL_MOVES, GibbsSweeps(8))),
    max_step_count=512,
    sweeps_per_step=24,
)
GLOBAL_FLIPS = copy.replace(CLUSTER_MOVES, name="Gibbs with global flips", max_step_count=4096, sweeps_per_step=10)
TEMPERING = ChainMethod(
    name="parallel tempering",
    unit="step",
    create_ensemble=create_tempering,
    max_step_count=8192,
    sweeps_per_step=MAX_TEMPERATURE_COUNT,
    has_auxiliary_state=True,
)


def sample_by_gibbs(field: RandomField, request: SampleRequest, context: RunContext) -> Iterator[Cohort]:
    # Evidence pins most pixels, so further sweeps cost less than the next method. On a uniform field they do not.
    method = GIBBS if field.is_uniform else copy.replace(GIBBS, max_step_count=1024)
    return sample_by_chains(method, field, request, context)


def sample_by_cluster_moves(field: RandomField, request: SampleRequest, context: RunContext) -> Iterator[Cohort]:
    if SwendsenWang().is_applicable(field):
        yield from sample_by_chains(CLUSTER_MOVES, field, request, context)


def sample_by_nonlocal_moves(field: RandomField, request: SampleRequest, context: RunContext) -> Iterator[Cohort]:
    if SwendsenWang().is_applicable(field):
        yield from sample_by_cluster_moves(field, request, context)
    elif field.has_uniform_couplings or not is_frustrated(field):
        yield from sample_by_chains(GLOBAL_FLIPS, field, request, context)
    else:
        # In a spin glass, flips would hide the symptom of a failure while the chains stay in a metastable basin.
        yield from sample_by_chains(copy.replace(GIBBS, max_step_count=2**14), field, request, context)


def sample_exactly_if_cheaper(field: RandomField, request: SampleRequest, context: RunContext) -> Iterator[Cohort]:
    """Cluster moves are faster under a uniform bias, and worth a try where a contraction takes long."""
    if not (SwendsenWang().is_applicable(field) and (field.has_uniform_bias or field.lattice.site_count > 2**14)):
        yield from sample_exactly(field, request, context, MAX_COST / 2)


def sample_by_long_runs(field: RandomField, request: SampleRequest, context: RunContext) -> Iterator[Cohort]:
    """A blank image can be metastable under a per-pixel model. Nucleation then costs far less than tempering."""
    site_count = field.lattice.site_count
    if not field.has_uniform_couplings and _MIN_LONG_RUN_SITES <= site_count <= _MAX_TEMPERING_SITES:
        method = copy.replace(GIBBS, max_step_count=_LONG_RUN_UPDATES_PER_CHAIN // site_count)
        yield from sample_by_chains(method, field, request, context)


def sample_by_tempering(field: RandomField, request: SampleRequest, context: RunContext) -> Iterator[Cohort]:
    if field.lattice.site_count <= _MAX_TEMPERING_SITES:
        yield from sample_by_chains(TEMPERING, field, request, context)


QUICK_SAMPLERS: tuple[Sampler, ...] = (
    sample_if_trivial,
    sample_by_gibbs,
    sample_exactly_if_cheaper,
    sample_by_nonlocal_moves,
    sample_exactly,
)
SAMPLERS: tuple[Sampler, ...] = (*QUICK_SAMPLERS, sample_by_long_runs, sample_by_tempering)


def draw_samples(
    field: RandomField, request: SampleRequest, context: RunContext, methods: Sequence[Sampler] = SAMPLERS
) -> SampleResult:
    """Return independent samples or means. Each field uses the first of `methods` whose diagnostics pass for it."""
    is_restrained = field.density is not None
    if is_restrained or (request.pilot_shape and not SwendsenWang().is_applicable(field)):
        # A texture is far from symmetric, so global flips are no help. Its density may take 10⁴ sweeps to relax.
        methods = (partial(sample_by_chains, copy.replace(GIBBS, max_step_count=2**16)),)
    free_field, box = (
        field.eliminate_clamped_sites() if field.lattice.is_pairwise and not is_restrained else field
    ).crop_to_mask()
    shape = (field.field_count, 1 if request.is_mean else request.count, *field.lattice.shape)
    values = np.zeros(shape, np.float32 if request.is_mean else np.uint8)
    pending, cohorts = np.arange(field.field_count), dict[int, Cohort]()
    for method in methods:
        for cohort in method(free_field.take_fields(pending), request, context):
            indices = pending[cohort.field_indices]
            if cohort.values.shape == shape:
                values = cohort.values
            else:
                values[box][indices] = cohort.values
            cohorts |= dict.fromkeys(indices.tolist(), copy.replace(cohort, values=values[:0]))
        pending = np.array([index for index in pending.tolist() if index not in cohorts or cohorts[index].failures])
        if not len(pending):
            break
    if field.clamped is not None:
        values = np.where(field.clamped[:, None], field.clamped[:, None] > 0, values)
    reported = [cohorts[index] for index in pending.tolist()] or list(cohorts.values())
    descriptions = Counter(cohort.method_description for cohort in reported)
    return SampleResult(
        values=values.reshape(-1, *field.lattice.shape),
        method_descriptions=tuple(description for description, _ in descriptions.most_common()),
        failures=reported[0].failures,
    )


def solve_independent_sites(field: RandomField, context: RunContext, max_cost: float) -> LogPartition | None:
    return None if field.couplings.any() else IndependentSites(field).log_partition


def solve_by_summation(field: RandomField, context: RunContext, max_cost: float) -> LogPartition | None:
    tolerance_per_site = _LOG_Z_TOLERANCE_PER_SITE if max_cost >= MAX_COST else _DEFAULT_LOG_Z_TOLERANCE_PER_SITE
    solution = solve_exactly(field, tolerance_per_site * field.lattice.site_count, max_cost, context, keep_tables=False)
    return solution.log_partition if solution and math.isfinite(solution.log_partition.error) else None


def solve_by_annealing(
    field: RandomField, context: RunContext, max_cost: float, target_error: float = annealing.TARGET_ERROR
) -> LogPartition | None:
    if max_cost < MAX_COST or field.lattice.site_count > MAX_ANNEALING_SITES:
        return None
    samples = draw_samples(field, SampleRequest(count=annealing.count_required_samples(field)), context)
    return annealing.estimate_log_partition(field, samples, target_error, context)


def solve_roughly(field: RandomField, context: RunContext, max_cost: float) -> LogPartition | None:
    """A quick estimate for the iterates of a search. It tries no expensive sampler, so it may have failures."""
    if estimate_exact_cost(field) <= _ROUGH_EXACT_COST or field.lattice.site_count > MAX_ANNEALING_SITES:
        return solve_by_summation(field, context, CHEAP_COST)
    samplers = sample_by_gibbs, sample_by_nonlocal_moves
    samples = draw_samples(field, SampleRequest(count=annealing.MIN_SAMPLE_COUNT), context, samplers)
    return annealing.estimate_log_partition(field, samples, _ROUGH_ERROR, context)


ROUGH_SOLVERS: tuple[Solver, ...] = (solve_independent_sites, solve_roughly)
SOLVERS: tuple[Solver, ...] = (solve_independent_sites, solve_by_summation, solve_by_annealing)
# The errors of many fields are independent, so they average out of a score.
MANY_FIELD_SOLVERS: tuple[Solver, ...] = (*SOLVERS[:-1], partial(solve_by_annealing, target_error=0.1))


def compute_log_partition(
    field: RandomField, context: RunContext, max_cost: float = MAX_COST, methods: Sequence[Solver] = SOLVERS
) -> LogPartition | None:
    """Return the first reliable log Z of one field, else the most precise one, or None if no method applies."""
    results = []
    for method in methods:
        if result := method(field, context, max_cost):
            if not result.failures:
                return result
            results.append(result)
    return min(results, key=lambda result: result.error, default=None)


def is_log_partition_feasible(field: RandomField) -> bool:
    lattice = field.lattice
    is_contractible = math.isfinite(estimate_contraction_cost(lattice, BONDS[0]))
    return is_contractible or lattice.site_count <= MAX_ANNEALING_SITES or estimate_exact_cost(field) <= MAX_COST / 4
