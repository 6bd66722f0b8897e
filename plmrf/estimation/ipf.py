"""Iterative proportional fitting (IPF; Deming and Stephan, 1940): match one set of marginals at a time."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from plmrf.core.arrays import Floats, Integers
from plmrf.core.context import RunContext
from plmrf.core.errors import UnsupportedModelError
from plmrf.core.optimise import Point
from plmrf.estimation.base import FitProblem, FitResult
from plmrf.estimation.curvature import Curvature, ValueAndGradient
from plmrf.estimation.exact_likelihood import is_exact_affordable, maximise_exactly
from plmrf.estimation.likelihood import create_curvature
from plmrf.mrf.parameterisation import FIXED, Parameterisation

_MAX_CYCLE_COUNT, _MAX_SECANT_STEPS, _SLOPE_REDUCTION = 500, 8, 0.1
_MAX_MEAN = 1 - 1e-9


def fit_by_proportional_fitting(problem: FitProblem, context: RunContext) -> FitResult:
    curvature = create_curvature(problem)
    if not is_exact_affordable(curvature):
        raise UnsupportedModelError(
            "a model without exact marginals, which need four neighbours or one narrow side, and few fields"
        )
    return maximise_exactly(
        curvature, context, partial(_iterate_cycles, curvature), round(_MAX_CYCLE_COUNT * context.budget) + 1
    )


def _iterate_cycles(curvature: Curvature, evaluate: ValueAndGradient, theta: Floats) -> Iterator[Point]:
    """The update atanh(target mean) − atanh(model mean) is exact for one ±1 feature. For a set, it is scaled."""
    statistics, (value, gradient) = curvature.statistics, evaluate(theta)
    counts = statistics.observed_counts + np.maximum(curvature.problem.penalty.strength, 1e-9)
    subsets, step = _list_subsets(curvature.problem.parameterisation), np.zeros(len(theta))
    while True:
        yield Point(position=theta, value=value, gradient=gradient, step=step)
        start = theta
        for subset in subsets:
            targets = statistics.observed_totals - curvature.problem.penalty.compute_gradient(theta)
            target_means, model_means = (
                (totals / counts)[subset].clip(-_MAX_MEAN, _MAX_MEAN) for totals in (targets, targets - gradient)
            )
            direction = np.bincount(
                subset, (np.arctanh(target_means) - np.arctanh(model_means)).clip(-1, 1), len(theta)
            )
            theta, value, gradient = _search_line(evaluate, theta, value, gradient, direction)
        step = theta - start


def _list_subsets(parameterisation: Parameterisation) -> list[Integers]:
    """Return each tied parameter alone, or the parameters of one term on one colour of a checkerboard."""
    parities = np.indices(parameterisation.term_indices.shape[1:]).sum(axis=0) % 2
    subsets = {
        tuple(indices[(parities == parity) & (indices != FIXED)].tolist())
        for indices in map(np.asarray, parameterisation.term_indices)
        for parity in (0, 1)
    }
    return [*map(np.array, sorted(subsets - {()})), *parameterisation.covariate_indices[:, None]]


def _search_line(
    evaluate: ValueAndGradient, theta: Floats, value: float, gradient: Floats, direction: Floats
) -> tuple[Floats, float, Floats]:
    """Find the root of the directional derivative, by regula falsi."""
    initial_slope = float(gradient @ direction)
    (low, low_slope), (high, high_slope), length = (0.0, initial_slope), (np.inf, 0.0), 1.0
    position = theta
    for _ in range(_MAX_SECANT_STEPS if initial_slope > 0 else 0):
        value, gradient = evaluate(position := theta + length * direction)
        if abs(slope := float(gradient @ direction)) <= _SLOPE_REDUCTION * initial_slope:
            break
        if slope > 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        length = 2 * length if np.isinf(high) else low + (high - low) * low_slope / (low_slope - high_slope)
    return position, value, gradient
