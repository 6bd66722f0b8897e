"""The default estimator of a stationary field: the likelihood where chains mix quickly, and else short runs."""

import copy

import numpy as np

from plmrf.core.context import RunContext
from plmrf.core.options import Method
from plmrf.estimation.base import FitProblem, FitResult
from plmrf.estimation.short_run import fit_short_run
from plmrf.estimation.stationary import WindowData, fit_stationary_likelihood
from plmrf.inference.results import SampleRequest
from plmrf.inference.selection import draw_samples, sample_by_cluster_moves, sample_by_gibbs
from plmrf.models.stationary import build_reference_torus
from plmrf.mrf.theta import Domain

_SAMPLE_COUNT = 64
_MAX_RESIDUAL = 2  # in standard deviations of one torus's moments


def fit_texture(problem: FitProblem, context: RunContext) -> FitResult:
    result = fit_short_run(problem, context)
    if _is_near_equilibrium(problem, result, context):
        refined = fit_stationary_likelihood(copy.replace(problem, initial_theta=result.theta), context)
        if not refined.failures:
            return copy.replace(refined, method=Method.LIKELIHOOD)
    return result


def _is_near_equilibrium(problem: FitProblem, result: FitResult, context: RunContext) -> bool:
    """Whether the quick samplers converge at the short runs' θ, to about the data's moments."""
    assert isinstance(problem.data, WindowData)
    structure = problem.data.structure
    torus = build_reference_torus(structure.cliques, structure.ndim)
    field = problem.parameterisation.expand_parameters(result.theta).build_field(Domain(lattice=torus))
    samples = draw_samples(
        field, SampleRequest(count=_SAMPLE_COUNT), context, (sample_by_gibbs, sample_by_cluster_moves)
    )
    if samples.failures:
        return False
    moments = torus.compute_moments(field.convert_to_spins(samples.values))
    residuals = problem.parameterisation.reduce_moments(moments.mean(axis=0) - problem.data.moments)
    return bool(
        np.all(np.abs(residuals) <= _MAX_RESIDUAL * (moments @ problem.parameterisation.build_matrix()).std(axis=0))
    )
