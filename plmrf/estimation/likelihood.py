"""Maximum likelihood: by exact marginals where they are affordable, and by stochastic approximation otherwise."""

import numpy as np

from plmrf.core.context import RunContext
from plmrf.core.errors import UnboundedOptimumError
from plmrf.core.options import Boundary
from plmrf.counts.moments import SufficientStatistics, accumulate_statistics
from plmrf.estimation.base import FitProblem, FitResult
from plmrf.estimation.curvature import Curvature
from plmrf.estimation.dense_curvature import create_dense_curvature
from plmrf.estimation.exact_likelihood import is_exact_affordable, maximise_exactly
from plmrf.estimation.stochastic_approximation import maximise_stochastically
from plmrf.mrf.parameterisation import TiedParameterisation
lazy from plmrf.estimation.pair_curvature import create_pair_curvature


def fit_likelihood(problem: FitProblem, context: RunContext, *, is_exact: bool | None = None) -> FitResult:
    """`is_exact` forces one of the two methods."""
    return maximise_likelihood(create_curvature(problem), context, is_exact=is_exact)


def maximise_likelihood(curvature: Curvature, context: RunContext, *, is_exact: bool | None = None) -> FitResult:
    is_exact = not curvature.problem.is_partial and is_exact_affordable(curvature) if is_exact is None else is_exact
    return maximise_exactly(curvature, context) if is_exact else maximise_stochastically(curvature, context)


def create_curvature(problem: FitProblem) -> Curvature:
    data, is_tied = problem.data, isinstance(problem.parameterisation, TiedParameterisation)
    is_periodic = data.structure.boundary is Boundary.PERIODIC
    statistics = accumulate_statistics(
        data.source, problem.parameterisation, is_periodic=is_periodic, has_run_totals=is_tied
    )
    if problem.penalty.is_zero:
        _check_moments_attainable(problem, statistics)
    return (create_dense_curvature if is_tied else create_pair_curvature)(problem, statistics)


def _check_moments_attainable(problem: FitProblem, statistics: SufficientStatistics) -> None:
    """No finite θ reproduces a term that never varies."""
    counts = statistics.observed_counts
    if len(constant := np.flatnonzero((np.abs(statistics.observed_totals) >= counts * (1 - 1e-12)) & (counts > 0))):
        raise UnboundedOptimumError(*map(problem.parameterisation.get_parameter_name, constant[:6]))
