"""Contrastive divergence (CD-k; Hinton, 2002): the θ at which k Gibbs sweeps keep the data's moments."""

import copy
import math

import numpy as np

from plmrf.core.arrays import Floats
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.core.errors import UnsupportedModelError, check_limit
from plmrf.core.limits import MAX_LIKELIHOOD_FIELD_SITES
from plmrf.estimation.base import FitProblem, FitResult
from plmrf.estimation.curvature import Measurement, sum_expected_features
from plmrf.estimation.likelihood import create_curvature
from plmrf.estimation.sandwich import StandardErrors
from plmrf.estimation.stochastic_approximation import FIRST_STEP_COUNT, count_chains, run_round
from plmrf.inference.mcmc.state import create_state
from plmrf.inference.mcmc.transitions import GibbsSweeps


def fit_contrastive_divergence(problem: FitProblem, context: RunContext) -> FitResult:
    problem.data.check_fully_observed()
    if problem.data.is_weighted:
        raise UnsupportedModelError("a mixture")
    # Up to this limit, the statistics keep every image as an example.
    check_limit(
        "the pixel count under contrastive divergence", problem.data.source.size_hint[1], MAX_LIKELIHOOD_FIELD_SITES
    )
    curvature = create_curvature(problem)

    def estimate_gradient(theta: Floats, step: int) -> tuple[Floats, list[Measurement]]:
        coefficients, changes = problem.parameterisation.expand_parameters(theta), []
        for group in curvature.statistics.groups:
            chain_count, image_count = count_chains(curvature, group), len(group.examples)
            # A systematic sample keeps each image with its own field.
            offset = context.rng.integers(image_count) if group.domain.field_count == 1 else 0
            images = group.examples[(np.arange(chain_count) * image_count + offset) // chain_count]
            state = create_state(field := coefficients.build_field(group.domain), images, context)
            before = curvature.measure_features(group, state)
            GibbsSweeps(problem.sweep_count).update_state(state, field)
            changes.append(
                copy.replace(before, features=curvature.measure_features(group, state).features - before.features)
            )
        gradient = -sum_expected_features(changes) - problem.penalty.compute_gradient(theta)
        # The gradient's derivative is about half the covariance of the changes.
        return gradient, [copy.replace(change, features=change.features / math.sqrt(2)) for change in changes]

    theta = previous_theta = (
        curvature.list_initial_thetas()[0] if problem.initial_theta is None else problem.initial_theta
    )
    step_count, change = FIRST_STEP_COUNT, math.inf
    while change > 1 and step_count <= max(FIRST_STEP_COUNT, curvature.max_step_count * context.budget):
        theta, average = run_round(curvature, estimate_gradient, theta, step_count, change)
        change = max(curvature.measure_change(average.theta - previous_theta), 2.0 * (step_count == FIRST_STEP_COUNT))
        step_count, previous_theta = 2 * step_count, average.theta
    return FitResult(
        theta=previous_theta,
        standard_errors=StandardErrors(values=None, description="contrastive divergence maximises no objective"),
        failures=list_failures(Diagnostic("the last change of θ, relative to its tolerance,", change, 1)),
    )
