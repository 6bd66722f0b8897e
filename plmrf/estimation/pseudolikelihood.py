"""Maximum pseudolikelihood (Besag, 1975), by Newton's method."""

from plmrf.core.context import RunContext
from plmrf.core.errors import InsufficientDataError
from plmrf.estimation.base import FitProblem, FitResult
from plmrf.estimation.conditional import Objective, maximise_objective
from plmrf.estimation.dense import DenseObjective
from plmrf.mrf.parameterisation import TiedParameterisation
lazy from plmrf.estimation.block_sparse import BlockSparseObjective
lazy from plmrf.estimation.imputation import fit_by_imputation

# With fewer complete rows than both of these, unobserved pixels are imputed instead of having their rows dropped.
_MIN_COMPLETE_SHARE, _MIN_ROWS_PER_PARAMETER = 0.1, 2000


def fit_pseudolikelihood(problem: FitProblem, context: RunContext) -> FitResult:
    totals, parameterisation = problem.data.totals, problem.parameterisation
    if not isinstance(parameterisation, TiedParameterisation):
        # A site beside a pixel that is never observed would have no row at all.
        needs_imputation = problem.data.has_unobserved_pixels
    else:
        min_row_count = _MIN_ROWS_PER_PARAMETER * parameterisation.parameter_count
        needs_imputation = totals.row_count < min(_MIN_COMPLETE_SHARE * totals.counts[0], min_row_count)
    if needs_imputation and problem.data.allows_imputation:
        return fit_by_imputation(fit_pseudolikelihood, problem, context)
    if not totals.row_count and problem.data.has_unobserved_pixels:
        raise InsufficientDataError(
            "has no pixel whose whole neighbourhood lies inside its image. Specify shorter offsets, or no --method"
        )
    objective = create_objective(problem)
    objective.check_identifiable()
    return maximise_objective(objective, problem)[0]


def create_objective(problem: FitProblem) -> Objective:
    return (
        DenseObjective(problem)
        if isinstance(problem.parameterisation, TiedParameterisation)
        else BlockSparseObjective(problem)
    )
