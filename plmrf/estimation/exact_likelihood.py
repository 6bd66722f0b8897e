"""Maximum likelihood by L-BFGS on exact marginals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from plmrf.core.arrays import Floats
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.core.optimise import Point, iterate_lbfgs
from plmrf.estimation.base import FitResult, Iterate, MomentMatch
from plmrf.estimation.curvature import Curvature, ValueAndGradient
from plmrf.inference.results import ExactSolution, LogPartition
from plmrf.inference.selection import MAX_COST, estimate_update_cost, solve_exactly, update_solution
from plmrf.models.partitions import compute_field_digest

type Optimiser = Callable[[ValueAndGradient, Floats], Iterator[Point]]

_MAX_ITERATIONS, _MAX_PRECISION_LEVELS = 150, 4
_MAX_FIELD_COUNT = 128  # Chains advance all fields in one call, so beyond this they are much faster.
_LOG_Z_TOLERANCE = 2e-3  # between the optimiser's log Z and the checked one


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class _Evaluation:
    value: float
    gradient: Floats
    expected_features: list[Floats]  # (field_count, parameter_count) for each group
    failures: tuple[Diagnostic, ...]
    log_partitions: dict[str, LogPartition]


@dataclass(eq=False)
class ExactObjective:
    """The penalised log-likelihood. Each field's last solution is the warm start of its next."""

    curvature: Curvature
    context: RunContext
    precision_level: int = 0
    solutions: dict[tuple[int, int], ExactSolution] = field(default_factory=dict)

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        evaluation = self.evaluate_theta(theta, is_checked=False)
        return evaluation.value, evaluation.gradient

    def evaluate_theta(self, theta: Floats, *, is_checked: bool) -> _Evaluation:
        problem, statistics = self.curvature.problem, self.curvature.statistics
        coefficients = problem.parameterisation.expand_parameters(theta)
        value = float(theta @ statistics.totals) - problem.penalty.compute_value(theta)
        expected_features, failures, log_partitions = [], list[Diagnostic](), {}
        for group_index, group in enumerate(statistics.groups):
            features = []
            for index, weight in enumerate(group.weights):
                domain, key = group.domain.take_fields([index]), (group_index, index)
                single = coefficients.build_field(domain)
                if is_checked:
                    solution = solve_exactly(single, _LOG_Z_TOLERANCE / 4, MAX_COST / 4, self.context)
                else:
                    solution = update_solution(
                        single, self.solutions.get(key), self.precision_level, group.examples, self.context
                    )
                assert solution is not None
                self.solutions[key], marginals = solution, solution.compute_marginals()
                value -= weight * solution.log_partition.value if np.isfinite(solution.log_partition.value) else np.inf
                if is_checked and len(group.weights) == 1 and single.clamped is None:
                    log_partitions[compute_field_digest(single)] = solution.log_partition
                failures += solution.log_partition.failures
                covariate_sums = [np.vdot(marginals[0], values) for values in domain.covariates.values()]
                features.append(problem.parameterisation.reduce_moments(marginals, covariate_sums))
            expected_features.append(np.array(features))
        totals = np.sum(
            [group.weights @ features for group, features in zip(statistics.groups, expected_features)], axis=0
        )
        gradient = self.curvature.compute_gradient(theta, totals)
        return _Evaluation(
            value=value,
            gradient=gradient,
            expected_features=expected_features,
            failures=tuple(failures[:1]),
            log_partitions=log_partitions,
        )


def is_exact_affordable(curvature: Curvature) -> bool:
    theta = curvature.problem.parameterisation.expand_parameters(curvature.fit_independent_sites())
    if sum(group.domain.field_count for group in curvature.statistics.groups) > _MAX_FIELD_COUNT:
        return False
    total_cost = 0.0
    for group in curvature.statistics.groups:
        for index in range(group.domain.field_count):
            total_cost += estimate_update_cost(theta.build_field(group.domain.take_fields([index])))
            if total_cost > curvature.max_gradient_cost:
                return False
    return True


def maximise_exactly(
    curvature: Curvature, context: RunContext, optimiser: Optimiser | None = None, max_iterations: int = _MAX_ITERATIONS
) -> FitResult:
    """Optimise on quick solutions, by default with L-BFGS. Verify convergence on independent, fully checked ones."""
    problem, image_weight, tolerance = curvature.problem, curvature.statistics.image_weight, curvature.moment_tolerance
    thetas = curvature.list_initial_thetas() if problem.initial_theta is None else [problem.initial_theta]
    candidates = [(ExactObjective(curvature, context), theta) for theta in thetas]
    objective, theta = max(candidates, key=lambda candidate: candidate[0](candidate[1])[0])
    if optimiser is None:
        preconditioner, noise = curvature.build_preconditioner(objective, theta), image_weight * curvature.value_noise
        optimiser = lambda evaluate, start: iterate_lbfgs(evaluate, start, preconditioner, noise)  # noqa: E731
    for objective.precision_level in range(_MAX_PRECISION_LEVELS):
        for point in islice(optimiser(objective, theta), max_iterations):
            theta, residual = point.position, float(np.abs(curvature.compute_residuals(point.gradient)).max())
            log_likelihood = point.value + problem.penalty.compute_value(theta)
            problem.report_iterate(
                Iterate(theta=theta, residual=residual, tolerance=tolerance, objective=log_likelihood)
            )
            if residual <= tolerance / 2 and point.gain <= curvature.gain_tolerance * image_weight:
                break
        checked = objective.evaluate_theta(theta, is_checked=True)
        residuals = curvature.compute_residuals(checked.gradient)
        failures = checked.failures or list_failures(
            Diagnostic("the largest moment residual", np.abs(residuals).max(), tolerance),
            Diagnostic(
                "the error of the optimiser's log Z", abs(checked.value - point.value) / image_weight, _LOG_Z_TOLERANCE
            ),
        )
        if not failures:
            break
    result = FitResult(
        theta=theta,
        objective=None if checked.failures else checked.value + problem.penalty.compute_value(theta),
        moment_match=MomentMatch(residuals=residuals, tolerance=tolerance),
        failures=failures,
        log_partitions={} if failures else checked.log_partitions,
    )
    return curvature.complete_exact_fit(result, objective, checked.expected_features)
