"""Minimum probability flow (Sohl-Dickstein, Battaglino and DeWeese, 2011), with single-pixel flips.

The flow out of a pixel is exp(−margin), so this is the pseudolikelihood's regression with an exponential loss.
"""

import copy

from plmrf.core.context import RunContext
from plmrf.counts.rows import evaluate_flow_loss
from plmrf.estimation.base import FitProblem, FitResult
from plmrf.estimation.pseudolikelihood import fit_pseudolikelihood


def fit_probability_flow(problem: FitProblem, context: RunContext) -> FitResult:
    return fit_pseudolikelihood(copy.replace(problem, loss=evaluate_flow_loss), context)
