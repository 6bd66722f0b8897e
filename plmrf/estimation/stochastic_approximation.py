"""Stochastic maximum likelihood (Younes, 1988): persistent chains find θ, and fresh equilibrium samples verify it."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from plmrf.core.arrays import Floats, Pixels, sum_per_image
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.counts.moments import ShapeGroup
from plmrf.estimation.base import FitResult, Iterate, MomentMatch
from plmrf.estimation.curvature import Curvature, GradientEstimator, Measurement, sum_expected_features
from plmrf.estimation.metastability import add_probe_chains
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, ChainState, create_state
from plmrf.inference.mcmc.transitions import NONLOCAL_MOVES, GibbsSweeps, apply_transitions, select_applicable
from plmrf.inference.results import SampleRequest
from plmrf.inference.selection import QUICK_SAMPLERS, SAMPLERS, Sampler, draw_samples

_CHAIN_PIXELS, _FRESH_PIXELS = 2**18, 2**20
_MAX_TWO_BLOCK_SITES = 2**14
FIRST_STEP_COUNT, _MAX_UPDATES_PER_ROUND = 128, 2**33
_COLD_PARTIAL_STEP_COUNT, _WARM_PARTIAL_STEP_COUNT = 160, 80
_STEPS_PER_NONLOCAL_MOVE = 16
_MAX_RATE, _RATE_TIMES_SWEEP_COUNT = 0.25, 96
_FINAL_ROUND_COUNT = 2
_MAX_VERIFIED_CHANGE = 30  # After a larger one, fresh samples would take minutes to confirm a failure.
_MIN_TOLERANCE = 0.1  # in standard deviations of one image's features
_UNSEEN_VARIANCE = 8  # A feature that never varied in n samples may still have a variance of this over n.


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class AveragedIterate:
    """The Polyak–Ruppert average of θ over the second half of a round, and each chain's average features."""

    theta: Floats
    measurements: list[Measurement]


def maximise_stochastically(curvature: Curvature, context: RunContext) -> FitResult:
    """Run rounds of doubling length and halving rate. Whenever θ has stopped moving, test it on fresh samples."""
    problem, groups = curvature.problem, curvature.statistics.groups
    theta = curvature.list_initial_thetas()[0] if problem.initial_theta is None else problem.initial_theta
    states = [
        _create_chains(
            curvature,
            group,
            theta,
            _select_images(group.examples, count_chains(curvature, group)),
            context,
        )
        for group in groups
    ]
    if problem.is_partial:
        step_count = _COLD_PARTIAL_STEP_COUNT if problem.initial_theta is None else _WARM_PARTIAL_STEP_COUNT
        return FitResult(
            theta=run_round(curvature, partial(_advance_chains, curvature, states), theta, step_count, 1)[1].theta
        )
    updates_per_step = curvature.sweeps_per_step * sum(state.chain_count * state.lattice.site_count for state in states)
    max_step_count = context.budget * min(
        curvature.max_step_count, max(4 * FIRST_STEP_COUNT, _MAX_UPDATES_PER_ROUND / updates_per_step)
    )
    step_count, previous_theta, change, final_round_count = FIRST_STEP_COUNT, theta, math.inf, 0
    has_mixing_failed = False
    while True:
        estimate_gradient: GradientEstimator = partial(_advance_chains, curvature, states)
        if curvature.allows_probes and has_mixing_failed:
            estimate_gradient = add_probe_chains(estimate_gradient, curvature, theta, context)
        theta, average = run_round(curvature, estimate_gradient, theta, step_count, change)
        change, is_final = curvature.measure_change(average.theta - previous_theta), 2 * step_count > max_step_count
        drift = Diagnostic("the last change of θ, relative to its tolerance,", change, _MAX_VERIFIED_CHANGE)
        if is_final and drift.is_failed:
            return FitResult(theta=average.theta, failures=(drift,))
        if is_final or change <= 1:
            # Another round with probes costs less than the slow samplers.
            samplers = QUICK_SAMPLERS if curvature.allows_probes and not is_final else SAMPLERS
            result, fresh_images = _verify_moments(curvature, average, samplers, context)
            has_mixing_failed |= not fresh_images
            final_round_count += is_final
            if not result.failures or final_round_count == _FINAL_ROUND_COUNT or (is_final and not fresh_images):
                return result
            # Fresh samples may have reached phases that the persistent chains never visit.
            theta = average.theta
            states = [
                _create_chains(curvature, group, theta, _select_images(images, state.chain_count), context)
                for group, state, images in zip(groups, states, fresh_images)
            ] or states
        step_count, previous_theta = step_count if is_final else 2 * step_count, average.theta


def _advance_chains(
    curvature: Curvature, states: list[ChainState], theta: Floats, step: int
) -> tuple[Floats, list[Measurement]]:
    coefficients, measurements = curvature.problem.parameterisation.expand_parameters(theta), []
    for group, state in zip(curvature.statistics.groups, states):
        field = coefficients.build_field(group.domain)
        moves = () if step % _STEPS_PER_NONLOCAL_MOVE else select_applicable(NONLOCAL_MOVES, field)
        apply_transitions((*moves, GibbsSweeps(curvature.sweeps_per_step)), state, field)
        measurements.append(curvature.measure_features(group, state))
    return curvature.compute_gradient(theta, sum_expected_features(measurements)), measurements


def run_round(
    curvature: Curvature, estimate_gradient: GradientEstimator, theta: Floats, step_count: int, change: float
) -> tuple[Floats, AveragedIterate]:
    """Take Robbins–Monro steps at a constant rate. `change` is the last round's, for the progress display."""
    rate = min(_MAX_RATE, _RATE_TIMES_SWEEP_COUNT / (step_count * curvature.sweeps_per_step))
    theta_sum, feature_sums = np.zeros(len(theta)), [np.zeros(())] * len(curvature.statistics.groups)
    initial_theta, is_first_round, averaged_count = theta, math.isinf(change), step_count - step_count // 2
    for step in range(step_count):
        gradient, measurements = estimate_gradient(theta, step)
        theta = theta + curvature.compute_step(theta, gradient, measurements, rate)
        if step >= step_count - averaged_count:
            theta_sum += theta
            feature_sums = [total + measurement.features for total, measurement in zip(feature_sums, measurements)]
        if is_first_round and step % _STEPS_PER_NONLOCAL_MOVE == 0:
            change = curvature.measure_change(theta - initial_theta)
        curvature.problem.report_iterate(Iterate(theta=theta, residual=change, tolerance=1))
    averages = [
        copy.replace(measurement, features=total / averaged_count)
        for measurement, total in zip(measurements, feature_sums)
    ]
    return theta, AveragedIterate(theta=theta_sum / averaged_count, measurements=averages)


def _verify_moments(
    curvature: Curvature, average: AveragedIterate, samplers: Sequence[Sampler], context: RunContext
) -> tuple[FitResult, list[Pixels]]:
    """Compare the data's moments with those of fresh samples. Return the samples too, if they reached equilibrium."""
    statistics, theta = curvature.statistics, average.theta
    coefficients = curvature.problem.parameterisation.expand_parameters(theta)
    fresh, images, failures = [], [], []
    for group in statistics.groups:
        field = coefficients.build_field(group.domain)
        sample_count = count_chains(curvature, group, is_fresh=True) // group.domain.field_count
        samples = draw_samples(
            field, SampleRequest(count=sample_count, pilot_shape=curvature.pilot_shape), context, samplers
        )
        fresh.append(curvature.measure_features(group, create_state(field, samples.values, context)))
        images.append(samples.values)
        failures += [copy.replace(failure, name=f"in fresh samples, {failure.name}") for failure in samples.failures]
    gradient = curvature.compute_gradient(theta, sum_expected_features(fresh))
    effective_count = statistics.image_weight**2 / sum(
        (measurement.group.weights**2).sum() / measurement.replica_count for measurement in fresh
    )
    # The penalty adds to the curvature, so it reduces the error in θ that a residual implies.
    penalty_variances = curvature.problem.penalty.strength / statistics.image_weight
    deviations = np.sqrt(curvature.estimate_variances(fresh) + penalty_variances + _UNSEEN_VARIANCE / effective_count)
    # The largest of n standard normal variates is about √(2·log 2n).
    tolerance = max(_MIN_TOLERANCE, (1 + math.sqrt(2 * math.log(2 * len(theta)))) / math.sqrt(effective_count))
    largest = np.abs(gradient / (statistics.image_weight * deviations)).max()
    density_variance = float(np.var(sum_per_image(images[0]) / images[0][0].size))
    result = FitResult(
        theta=theta,
        moment_match=MomentMatch(
            residuals=curvature.compute_residuals(gradient), tolerance=tolerance, sample_count=sum(map(len, images))
        ),
        failures=tuple(failures[:1])
        or list_failures(
            Diagnostic("the largest moment residual of fresh samples, in standard deviations,", largest, tolerance),
            Diagnostic(
                "the variance of the density between fresh samples", density_variance, curvature.max_density_variance
            ),
        ),
    )
    return curvature.complete_stochastic_fit(result, average.measurements, fresh), [] if failures else images


def count_chains(curvature: Curvature, group: ShapeGroup, *, is_fresh: bool = False) -> int:
    """Return a multiple of the group's field count, with whole blocks for each field where there are enough."""
    pixel_count, max_count = (
        (_FRESH_PIXELS, curvature.max_fresh_count) if is_fresh else (_CHAIN_PIXELS, curvature.max_chain_count)
    )
    site_count, field_count = group.domain.lattice.site_count, group.domain.field_count
    share = np.abs(group.weights).sum() / curvature.statistics.image_weight
    min_count = CHAINS_PER_BLOCK * (2 if site_count <= _MAX_TWO_BLOCK_SITES else 1)
    replica_count = max(2, int(np.clip(pixel_count * share / site_count, min_count, max_count)) // field_count)
    return field_count * (replica_count - replica_count % CHAINS_PER_BLOCK or replica_count)


def _select_images(images: Pixels, count: int) -> Pixels:
    return images[np.arange(count) * len(images) // count]


def _create_chains(
    curvature: Curvature, group: ShapeGroup, theta: Floats, images: Pixels, context: RunContext
) -> ChainState:
    return create_state(
        curvature.problem.parameterisation.expand_parameters(theta).build_field(group.domain), images, context
    )
