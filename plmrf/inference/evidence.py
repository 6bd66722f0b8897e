"""The marginal likelihood of evidence under each of several fields, which gives a mixture's posterior weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, normalise_log_weights, split_range
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.inference.mcmc.annealing import compute_log_weights, fit_base_bias
from plmrf.inference.mcmc.path import GeometricPath
from plmrf.inference.mcmc.sampling import create_random_states, sample_by_sweeps
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK
from plmrf.inference.results import SampleRequest
from plmrf.inference.selection import compute_log_partition, estimate_exact_cost
from plmrf.mrf.field import RandomField

_MAX_EXACT_COST = 2.0**28
_BASE_SWEEP_COUNT, _SITES_PER_CALL = 64, 2**18
_FIRST_STEP_COUNT, _MAX_STEP_COUNT = 6, 4096
# A log value with this error gives a posterior probability an error of at most 0.05.
_TOLERATED_ERROR, _NEGLIGIBLE_LOG_SHARE = 0.2, -5.0


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class LogEvidence:
    values: Floats  # (image_count, component_count): the log prior plus the log Z of the conditioned field
    errors: Floats
    failures: tuple[Diagnostic, ...] = ()


def estimate_log_evidence(
    fields: Sequence[RandomField], log_priors: Floats, log_odds: Floats, context: RunContext
) -> LogEvidence:
    """Each of `fields` has one field, or one for each image of `log_odds`.

    Annealing runs grow fourfold in length, but only where a component could still matter to an image.
    """
    values, stds = np.zeros((2, len(log_odds), len(fields)))
    if values.size * estimate_exact_cost(fields[0].take_fields([0])) <= _MAX_EXACT_COST:
        return _solve_exactly(fields, log_priors, log_odds, context)
    base_biases = [*context.map_tasks(_estimate_base_bias, fields)]
    is_active, step_count = np.ones(values.shape, bool), _FIRST_STEP_COUNT

    def anneal_component(component: int, task_context: RunContext) -> None:
        active = np.flatnonzero(is_active[:, component])
        for part in split_range(len(active), _SITES_PER_CALL // log_odds[0].size):
            images = active[part]
            log_weights = _anneal_forward(
                fields[component].take_fields(images),
                base_biases[component],
                log_odds[images],
                step_count,
                task_context,
            )
            values[images, component] = normalise_log_weights(log_weights)[1] - np.log(CHAINS_PER_BLOCK)
            stds[images, component] = log_weights.std(axis=1, ddof=1)

    while is_active.any() and step_count <= max(_FIRST_STEP_COUNT, _MAX_STEP_COUNT * context.budget):
        list(context.map_tasks(anneal_component, range(len(fields))))
        # Log weights are about normal. Their own mean has heavy tails, so its sample variance would be too small.
        errors, log_joint = np.sqrt(np.expm1(np.minimum(stds**2, 50)) / CHAINS_PER_BLOCK), values + log_priors
        could_matter = log_joint + 2 * stds - log_joint.max(axis=1, keepdims=True) > _NEGLIGIBLE_LOG_SHARE
        is_active, step_count = could_matter & (errors > _TOLERATED_ERROR), 4 * step_count
    largest_error = errors[could_matter].max()
    failures = list_failures(Diagnostic("the error of a component's log evidence", largest_error, _TOLERATED_ERROR))
    return LogEvidence(values=log_joint, errors=np.minimum(errors, 2 * stds), failures=failures)


def _solve_exactly(
    fields: Sequence[RandomField], log_priors: Floats, log_odds: Floats, context: RunContext
) -> LogEvidence:
    results = [
        result
        for image in range(len(log_odds))
        for field in fields
        if (result := compute_log_partition(field.take_fields([image]).add_evidence(log_odds[[image]]), context))
    ]
    values, errors = np.reshape([(result.value, result.error) for result in results], (len(log_odds), -1, 2)).T.mT
    return LogEvidence(
        values=values + log_priors, errors=errors, failures=(*(*result.failures for result in results),)[:1]
    )


def _estimate_base_bias(field: RandomField, context: RunContext) -> Floats:
    """The base only shortens the path, so its samples need no check."""
    single = field.take_fields([0])
    samples = sample_by_sweeps(
        _BASE_SWEEP_COUNT, create_random_states, single, SampleRequest(count=4 * CHAINS_PER_BLOCK), context
    )
    return fit_base_bias(single, samples.values)


def _anneal_forward(
    field: RandomField, base_bias: Floats, log_odds: Floats, step_count: int, context: RunContext
) -> Floats:
    """Return (image_count, CHAINS_PER_BLOCK) log weights, the mean of whose exponentials is the conditioned Z."""
    target, log_constants = field.add_evidence(log_odds), np.zeros(len(log_odds))
    base_bias = base_bias + target.bias - field.bias
    if target.clamped is not None and target.lattice.is_pairwise:
        log_constants = target.compute_log_potential(target.clamped)
        target, box = target.eliminate_clamped_sites().crop_to_mask()
        base_bias = base_bias[box]
    path = GeometricPath(target, base_bias)
    images = path.sample_base(len(log_odds) * CHAINS_PER_BLOCK, context)
    log_weights = compute_log_weights(path, images, np.linspace(0, 1, step_count + 1), context)
    log_constants += target.compute_independent_log_partitions(base_bias)
    return log_weights.reshape(len(log_odds), -1) + log_constants[:, None]
