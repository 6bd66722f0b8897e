"""Newton's method on a sum of conditional log probabilities, for either form of its Hessian."""

from collections.abc import Callable
from itertools import islice
from typing import Any, Protocol

import numpy as np

from plmrf.core.arrays import Floats
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.core.errors import UnboundedOptimumError
from plmrf.core.optimise import Point, QuadraticModel, iterate_newton
from plmrf.estimation.base import FitProblem, FitResult, Iterate
from plmrf.estimation.sandwich import StandardErrors

# A shorter step is taken without another evaluation, and leaves an error near its square.
STEP_TOLERANCE, _PARTIAL_STEP_TOLERANCE = 1e-5, 0.03
_MAX_ITERATIONS = 200
# A step longer than the second that gains less than the first leads to infinity.
_NEGLIGIBLE_GAIN, _DIVERGING_STEP = 1e-7, 0.01


class Objective(Protocol):
    """The penalised objective as a function of a position, which is θ in well-scaled variables."""

    @property
    def step_tolerance(self) -> float: ...

    def check_identifiable(self) -> None: ...

    def find_initial_position(self) -> Floats: ...

    def expand_objective(self, position: Floats) -> QuadraticModel: ...

    def convert_to_theta(self, position: Floats) -> Floats: ...

    def compute_standard_errors(self, point: Point, model: Any) -> StandardErrors | None: ...


def maximise_objective(objective: Objective, problem: FitProblem) -> tuple[FitResult, Any]:
    """Return the fit, and the last quadratic model."""

    def report_point(point: Point) -> None:
        theta = objective.convert_to_theta(point.position)
        value = point.value + problem.penalty.compute_value(theta)
        problem.report_iterate(
            Iterate(theta=theta, residual=point.step_length, tolerance=objective.step_tolerance, objective=value)
        )
        if problem.penalty.is_zero and is_diverging(point):
            raise UnboundedOptimumError(*name_largest_entries(problem, point.step))

    tolerance = _PARTIAL_STEP_TOLERANCE if problem.is_partial else objective.step_tolerance
    point, model = run_newton(objective.expand_objective, objective.find_initial_position(), tolerance, report_point)
    failures = list_failures(Diagnostic("the last Newton step", point.step_length, tolerance))
    position, value = (
        (point.position, point.value) if failures else (point.position + point.step, point.value + point.gain)
    )
    theta = objective.convert_to_theta(position)
    errors = None if problem.is_partial else objective.compute_standard_errors(point, model)
    return FitResult(
        theta=theta, objective=value + problem.penalty.compute_value(theta), standard_errors=errors, failures=failures
    ), model


def run_newton[Model: QuadraticModel](
    expand_objective: Callable[[Floats], Model],
    position: Floats,
    tolerance: float,
    inspect_point: Callable[[Point], None],
) -> tuple[Point, Model]:
    for point, model in islice(iterate_newton(expand_objective, position), _MAX_ITERATIONS):  # noqa: B007
        inspect_point(point)
        if point.step_length <= tolerance:
            break
    return point, model


def is_diverging(point: Point) -> bool:
    return point.gain < _NEGLIGIBLE_GAIN and point.step_length > _DIVERGING_STEP


def name_largest_entries(problem: FitProblem, direction: Floats) -> list[str]:
    """Return the names of the parameters that dominate `direction`."""
    indices = np.flatnonzero(np.abs(direction) > 0.1 * np.abs(direction).max())
    return [problem.parameterisation.get_parameter_name(index) for index in indices[:6]]
