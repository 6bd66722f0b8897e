"""From a plan to its estimator."""

import copy

from plmrf.api.fit_options import FitPlan
from plmrf.core.context import RunContext
from plmrf.data.batch import BatchSource
from plmrf.estimation.base import FitProblem, FitResult, Ridge, TrainingData
from plmrf.estimation.methods import get_estimators
lazy from plmrf.estimation.mixture import fit_mixture
lazy from plmrf.estimation.stationary import SliceData, WindowData
lazy from plmrf.estimation.texture import fit_texture


def build_problem(plan: FitPlan, source: BatchSource, context: RunContext) -> FitProblem:
    """This makes the first pass over `source`."""
    data_type = SliceData if plan.is_from_slices else WindowData if plan.structure.is_stationary else TrainingData
    data = data_type(source=source, structure=plan.structure, jobs=context.jobs)
    return FitProblem(
        data=data,
        parameterisation=data.build_parameterisation(),
        penalty=Ridge(plan.ridge),
        block_shape=plan.block_shape,
        sweep_count=plan.sweep_count,
    )


def run_plan(plan: FitPlan, problem: FitProblem, context: RunContext) -> FitResult:
    initial = [
        FitResult(theta=problem.parameterisation.project_theta(part.theta), weight=part.weight, label=part.label)
        for part in (plan.initial_model.components if plan.initial_model else ())
    ]
    if len(initial) == 1:
        problem = copy.replace(problem, initial_theta=initial.pop().theta)
    estimator = fit_texture if plan.prefers_equilibrium else get_estimators(plan.structure)[plan.method]()
    if plan.is_mixture:
        return fit_mixture(estimator, problem, plan.components_per_label, initial, context)
    return estimator(problem, context)
