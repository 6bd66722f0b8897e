"""The estimators by `--method`, for images with edges and for windows. Each is imported only when it is used."""

from collections.abc import Callable
from functools import partial

from plmrf.core.options import Method
from plmrf.estimation.base import Estimator
from plmrf.estimation.pseudolikelihood import fit_pseudolikelihood
from plmrf.mrf.structure import Structure
lazy from plmrf.estimation.composite import fit_composite_likelihood
lazy from plmrf.estimation.contrastive_divergence import fit_contrastive_divergence
lazy from plmrf.estimation.ipf import fit_by_proportional_fitting
lazy from plmrf.estimation.likelihood import fit_likelihood
lazy from plmrf.estimation.probability_flow import fit_probability_flow
lazy from plmrf.estimation.short_run import fit_short_run
lazy from plmrf.estimation.stationary import fit_stationary_likelihood

ESTIMATORS: frozendict[Method, Callable[[], Estimator]] = frozendict(
    {
        Method.PSEUDOLIKELIHOOD: lambda: fit_pseudolikelihood,
        Method.LIKELIHOOD: lambda: fit_likelihood,
        Method.COMPOSITE: lambda: fit_composite_likelihood,
        Method.PROBABILITY_FLOW: lambda: fit_probability_flow,
        Method.CONTRASTIVE_DIVERGENCE: lambda: fit_contrastive_divergence,
        Method.STOCHASTIC_LIKELIHOOD: lambda: partial(fit_likelihood, is_exact=False),
        Method.IPF: lambda: fit_by_proportional_fitting,
    }
)
WINDOW_ESTIMATORS: frozendict[Method, Callable[[], Estimator]] = frozendict(
    {
        Method.PSEUDOLIKELIHOOD: lambda: fit_pseudolikelihood,
        Method.LIKELIHOOD: lambda: fit_stationary_likelihood,
        Method.PROBABILITY_FLOW: lambda: fit_probability_flow,
        Method.STOCHASTIC_LIKELIHOOD: lambda: fit_stationary_likelihood,
        Method.SHORT_RUN: lambda: fit_short_run,
    }
)


def get_estimators(structure: Structure) -> frozendict[Method, Callable[[], Estimator]]:
    return WINDOW_ESTIMATORS if structure.is_stationary else ESTIMATORS
