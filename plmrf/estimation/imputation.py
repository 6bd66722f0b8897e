"""Stochastic EM for unobserved pixels: sample them, refit, and average the iterates."""

import copy
from collections.abc import Iterator

import numpy as np

from plmrf.core.arrays import Floats
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.core.errors import check_limit
from plmrf.core.limits import MAX_IMPUTED_PIXELS
from plmrf.data.batch import Batch, BatchList, group_by_shape, join_slabs
from plmrf.estimation.base import Estimator, FitProblem, FitResult, Iterate, Ridge, ignore_iterate
from plmrf.estimation.sandwich import StandardErrors
from plmrf.estimation.stochastic_em import run_until_stationary
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, create_state
from plmrf.inference.mcmc.transitions import GibbsSweeps
from plmrf.mrf.theta import Domain

_SWEEPS_PER_ITERATION = 8
_MIN_ITERATIONS, _DRIFT_TOLERANCE = 64, 0.002
_MIN_IMPUTED_PIXELS = 2**16  # Small data is imputed several times per iteration, to reduce the noise and its bias.


def fit_by_imputation(estimator: Estimator, problem: FitProblem, context: RunContext) -> FitResult:
    """Each M-step applies `estimator` to completed images."""
    data, parameterisation = problem.data, problem.parameterisation
    pixel_count = data.source.size_hint[1]
    check_limit("the pixel count of data whose unobserved pixels must be imputed", pixel_count, MAX_IMPUTED_PIXELS)
    copy_count = int(np.clip(_MIN_IMPUTED_PIXELS // pixel_count, 1, CHAINS_PER_BLOCK))
    batches = data.source.scan(lambda batches: group_by_shape(join_slabs(batches)))
    batches = [batch.take_images(np.arange(len(batch.pixels)).repeat(copy_count)) for batch in batches]
    theta = problem.initial_theta
    if theta is None:
        weak_penalty = Ridge(np.maximum(problem.penalty.strength, 1), problem.penalty.centre)
        initial_problem = FitProblem(
            data=data.drop_unobserved_pixels(), parameterisation=parameterisation, penalty=weak_penalty
        )
        theta = estimator(initial_problem, context).theta
    domains = [_build_domain(problem, batch) for batch in batches]
    states = [
        create_state(parameterisation.expand_parameters(theta).build_field(domain), batch.pixels, context)
        for batch, domain in zip(batches, domains)
    ]
    penalty, history = Ridge(problem.penalty.strength * copy_count, problem.penalty.centre), [theta]

    def iterate_thetas() -> Iterator[Floats]:
        while True:
            for state, domain in zip(states, domains):
                field = parameterisation.expand_parameters(history[-1]).build_field(domain)
                GibbsSweeps(_SWEEPS_PER_ITERATION).update_state(state, field)
            completed = [
                copy.replace(batch, pixels=state.get_images(), unobserved=None) for batch, state in zip(batches, states)
            ]
            step = copy.replace(
                problem,
                data=copy.replace(data, source=BatchList(completed)),
                penalty=penalty,
                initial_theta=history[-1],
                is_partial=True,
                report_iterate=ignore_iterate,
            )
            history.append(estimator(step, context).theta)
            yield history[-1][: parameterisation.term_indices.max() + 1]

    def report_drift(drift: Diagnostic) -> None:
        problem.report_iterate(Iterate(theta=history[-1], residual=drift.value, tolerance=drift.limit))

    count, drift = run_until_stationary(iterate_thetas(), _MIN_ITERATIONS, _DRIFT_TOLERANCE, context, report_drift)
    errors = StandardErrors(values=None, description="unobserved pixels were imputed")
    return FitResult(theta=np.mean(history[-count:], axis=0), standard_errors=errors, failures=list_failures(drift))


def _build_domain(problem: FitProblem, batch: Batch) -> Domain:
    lattice = problem.data.structure.build_lattice(batch.shape)
    return Domain(lattice=lattice, mask=batch.mask, covariates=batch.covariates, clamped=batch.compute_spins())
