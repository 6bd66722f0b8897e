"""log Z by annealed importance sampling (AIS; Neal, 2001) in both directions, joined by Bennett's acceptance ratio.

Forward AIS underestimates log Z and reverse AIS from equilibrium samples overestimates it, so neither hides a bias.
"""

import math

import numpy as np
lazy from scipy import optimize

from plmrf.core.arrays import Floats, Pixels, log_sigmoid, sigmoid
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.core.progress import track_progress
from plmrf.inference.mcmc.path import GeometricPath, build_ladder, resample_ladder
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, create_state
from plmrf.inference.mcmc.statistics import compute_log_potential
from plmrf.inference.mcmc.transitions import NONLOCAL_MOVES, GibbsSweeps, apply_transitions, select_applicable
from plmrf.inference.results import LogPartition, SampleResult
from plmrf.mrf.field import RandomField

TARGET_ERROR, _MAX_RELIABLE_ERROR = 0.04, 0.4
# Site updates in one direction: while the error is acceptable, and while it is not.
_USUAL_UPDATES, _MAX_UPDATES = 2**31, 2**36
_MIN_STEP_COUNT, _MAX_STEP_COUNT, _MAX_GROWTH = 32, 2**16, 8
_SWEEPS_PER_STEP, _STEPS_PER_NONLOCAL_MOVE = 2, 32
_CHAIN_PIXELS, _MIN_CHAIN_COUNT, _MAX_CHAIN_COUNT = 2**18, 64, 256
_BASE_SAMPLE_COUNT = 64
MIN_SAMPLE_COUNT = _BASE_SAMPLE_COUNT + _MIN_CHAIN_COUNT


def count_required_samples(field: RandomField) -> int:
    """Return how many equilibrium samples `estimate_log_partition` needs."""
    chain_count = _CHAIN_PIXELS // field.lattice.site_count // CHAINS_PER_BLOCK * CHAINS_PER_BLOCK
    return _BASE_SAMPLE_COUNT + min(max(chain_count, _MIN_CHAIN_COUNT), _MAX_CHAIN_COUNT)


def estimate_log_partition(
    field: RandomField, samples: SampleResult, target_error: float, context: RunContext
) -> LogPartition:
    """Lengthen the schedule until the standard error is below `target_error` or the budget is spent."""
    # The path must not depend on the samples from which its reversal starts.
    base_samples, final_images = np.split(samples.values, [_BASE_SAMPLE_COUNT])
    path = GeometricPath(field, fit_base_bias(field, base_samples))
    (base_log_z,) = field.compute_independent_log_partitions(path.base_bias)
    ladder = build_ladder(path, context)
    step_count = max(_MIN_STEP_COUNT, len(ladder) ** 2 // 4)
    while True:
        betas = resample_ladder(ladder, step_count + 1)
        initial_images = path.sample_base(len(final_images), context)
        forward = compute_log_weights(path, initial_images, betas, context)
        reverse = -compute_log_weights(path, final_images, betas[::-1], context)
        log_ratio, error = _solve_bennett(forward, reverse)
        max_updates = _USUAL_UPDATES if error <= _MAX_RELIABLE_ERROR else _MAX_UPDATES * context.budget
        max_step_count = min(_MAX_STEP_COUNT, max_updates / (_SWEEPS_PER_STEP * final_images.size))
        if error <= target_error or 2 * step_count > max_step_count or samples.failures:
            break
        # The variance is about inversely proportional to the step count.
        step_count = int(
            min(step_count * np.clip(1.3 * min(error / target_error, 10) ** 2, 2, _MAX_GROWTH), max_step_count)
        )
    failures = (
        *samples.failures,
        *list_failures(Diagnostic("the standard error of log Z", error, _MAX_RELIABLE_ERROR)),
    )
    return LogPartition(
        value=float(base_log_z + log_ratio),
        error=max(min(error, 1e300), abs(float(reverse.mean() - forward.mean())) / 2) if failures else error,
        method_description=f"annealed importance sampling, {len(forward)} chains and {step_count:,} steps each way",
        failures=failures,
    )


def fit_base_bias(field: RandomField, samples: Pixels) -> Floats:
    """Return independent sites with the samples' means, shrunk by two standard errors, which shortens the path."""
    spins = field.convert_to_spins(samples).astype(np.float32)
    if field.is_uniform:
        spins = spins.mean(axis=tuple(range(1, spins.ndim)), keepdims=True)
    means, errors = spins.mean(axis=0, keepdims=True), spins.std(axis=0) / math.sqrt(len(spins))
    return np.arctanh(np.sign(means) * np.clip(np.abs(means) - 2 * errors, 0, 1 - 1 / len(spins)), dtype=float)


def compute_log_weights(path: GeometricPath, images: Pixels, betas: Floats, context: RunContext) -> Floats:
    """Return each chain's log importance weight. Descending `betas` run the exact time reversal of ascending ones."""
    state, derivative = create_state(path.target, images, context), path.build_derivative()
    local_moves = (GibbsSweeps(_SWEEPS_PER_STEP),)
    all_moves = local_moves + select_applicable(NONLOCAL_MOVES, path.target)
    log_weights, is_reversed = np.zeros(len(images)), bool(betas[0] > betas[-1])
    with track_progress("annealing", "steps", len(betas) - 1) as advance:
        for step in range(1, len(betas)):
            log_weights += (betas[step] - betas[step - 1]) * compute_log_potential(state, derivative)
            forward_step = len(betas) - 1 - step if is_reversed else step
            transitions = local_moves if forward_step % _STEPS_PER_NONLOCAL_MOVE else all_moves
            apply_transitions(transitions, state, path.build_field(betas[step]), reverse=is_reversed)
            advance()
    return log_weights


def _solve_bennett(forward: Floats, reverse: Floats) -> tuple[float, float]:
    """Return the log ratio of the partition functions, and its standard error (Bennett, 1976)."""

    def compute_imbalance(log_ratio: float) -> float:
        return np.logaddexp.reduce(log_sigmoid(forward - log_ratio)) - np.logaddexp.reduce(
            log_sigmoid(log_ratio - reverse)
        )

    log_ratio = optimize.brentq(compute_imbalance, min(*forward, *reverse) - 1, max(*forward, *reverse) + 1)
    acceptances = sigmoid(forward - log_ratio), sigmoid(log_ratio - reverse)
    if acceptances[0].mean() < 1e-100:
        return log_ratio, math.inf
    variance = sum(values.var() / values.mean() ** 2 / len(values) for values in acceptances)
    # With few overlapping paths the sample variance is unreliable, but their count bounds it from below.
    overlap_variance = 1 / acceptances[0].sum() - 2 / len(forward)
    # The kernels evaluate local fields and per-site potentials in float32.
    return log_ratio, math.sqrt(max(variance, overlap_variance)) + 1e-7 * (1 + abs(log_ratio))
