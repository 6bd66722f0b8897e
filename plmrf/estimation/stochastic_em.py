"""The loop of stochastic EM (Celeux and Diebolt, 1985), whose iterates form a Markov chain around the estimate."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from plmrf.core.arrays import Floats
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic

_MAX_ITERATIONS = 2048
_DRIFT_NAME, _DRIFT_PER_NOISE = "the drift of the parameters under stochastic EM", 0.5


def run_until_stationary(
    iterates: Iterator[Floats],
    min_count: int,
    tolerance: float,
    context: RunContext,
    report: Callable[[Diagnostic], None],
) -> tuple[int, Diagnostic]:
    """Consume `iterates` until they stop drifting. Return how many of the last ones to average, and the test."""
    history, drift, next_test = list[Floats](), Diagnostic(_DRIFT_NAME, math.inf, tolerance), min_count
    while drift.is_failed and len(history) < max(min_count, _MAX_ITERATIONS * context.budget):
        history.append(next(iterates))
        if len(history) == next_test:
            drift, next_test = _diagnose_drift(np.array(history), tolerance), next_test * 3 // 2
        report(drift)
    return len(history) // 2, drift


def _diagnose_drift(history: Floats, tolerance: float) -> Diagnostic:
    """Compare the means of the last two quarters of the iterates, in root mean square over the parameters."""
    third, fourth = np.array_split(history[len(history) // 2 :], 2)
    # Successive differences measure the noise of one iterate without being inflated by a trend.
    noise = math.sqrt(np.mean(np.diff(fourth, axis=0) ** 2) / 2)
    drift = math.sqrt(np.mean((fourth.mean(axis=0) - third.mean(axis=0)) ** 2))
    return Diagnostic(_DRIFT_NAME, drift, tolerance + _DRIFT_PER_NOISE * noise)
