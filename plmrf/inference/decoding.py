"""Point estimates of an image from its posterior field. Each returns one image of probabilities per field."""

import copy
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from plmrf.core.arrays import Floats, Pixels, split_range
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.core.formatting import format_count
from plmrf.core.options import Decoding
from plmrf.inference.mcmc.bands import run_gibbs_sweeps
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, create_state
from plmrf.inference.mcmc.statistics import sum_conditional_means, sum_terms
from plmrf.inference.mcmc.transitions import GibbsSweeps
from plmrf.inference.results import SampleRequest, SampleResult
from plmrf.mrf.field import RandomField
lazy from plmrf.inference.exact.graph_cut import find_map_by_graph_cut

_SITES_PER_CALL = 2**19
_FIRST_SWEEP_COUNT, _MAX_SWEEP_COUNT, _STATES_PER_MEAN = 24, 4096, 4
_MAX_INITIAL_STATE_BIAS, _BIAS_Z_SCORE = 0.005, 3.0  # as a share of the pixels
_INITIAL_BLUR, _INITIAL_MARGIN = 1.5, 0.25
_MAX_ITERATIONS = 1000
_ZERO_TEMPERATURE_FACTOR = 1e6
_MEAN_FIELD_DAMPING, _MEAN_FIELD_TOLERANCE = 0.5, 1e-5


def estimate_marginals(field: RandomField, request: SampleRequest, context: RunContext) -> SampleResult:
    """Rao–Blackwellised posterior means, whose threshold is the maximum posterior marginal (MPM) estimate.

    The run grows until, in each image, chains that start with too few and too many ones agree in their share. That
    bounds the mean bias of a pixel, which is what restoration needs, and not the largest, as `draw_samples` does.
    """
    parts = split_range(field.field_count, _SITES_PER_CALL // field.lattice.site_count)
    results = [_estimate_marginals_jointly(field.take_fields(part), context) for part in parts]
    means, sweep_counts, failures = zip(*results)
    description = f"posterior means of {CHAINS_PER_BLOCK} chains, {format_count(max(sweep_counts), 'sweep')}"
    return SampleResult(
        values=np.concatenate(means), method_descriptions=(description,), failures=max(failures, key=len)
    )


def _estimate_marginals_jointly(field: RandomField, context: RunContext) -> tuple[Floats, int, tuple[Diagnostic, ...]]:
    state, sweep_count = create_state(field, _create_initial_images(field), context), _FIRST_SWEEP_COUNT
    GibbsSweeps(sweep_count).update_state(state, field)
    while True:
        shares = sum_terms(state)[:, 0].reshape(field.field_count, -1, 2) / (2 * field.lattice.site_count)
        differences = shares[..., 1] - shares[..., 0]
        # The two groups err in opposite directions, so the mean of all chains errs by less than half their distance.
        bias = (differences.mean(axis=1) - _BIAS_Z_SCORE * shares.std(axis=1, ddof=1).mean(axis=1) / 8**0.5).max() / 2
        failures = list_failures(
            Diagnostic("the bias of the share of ones from the initial state", bias, _MAX_INITIAL_STATE_BIAS)
        )
        if not failures or sweep_count >= _MAX_SWEEP_COUNT * context.budget:
            break
        GibbsSweeps(sweep_count // 2).update_state(state, field)
        sweep_count += sweep_count // 2
    weights = np.full(state.chain_count, 1 / (CHAINS_PER_BLOCK * _STATES_PER_MEAN))
    means = np.zeros((field.field_count, *field.lattice.shape), np.float32)
    for _ in range(_STATES_PER_MEAN):
        GibbsSweeps(sweep_count // (2 * _STATES_PER_MEAN)).update_state(state, field)
        means += sum_conditional_means(state, field, weights)
    return field.apply_constraints(means.clip(0, 1)), sweep_count * 3 // 2, failures


def _create_initial_images(field: RandomField) -> Pixels:
    """Even chains start with too few ones and odd chains with too many, by thresholds on the blurred bias."""
    shape = field.lattice.shape
    bias = np.broadcast_to(field.bias, (field.field_count, *shape))
    blurred = ndimage.gaussian_filter(bias, (0, *[_INITIAL_BLUR] * len(shape)), output=np.float32)
    margins = _INITIAL_MARGIN * np.abs(blurred).mean(axis=tuple(range(1, blurred.ndim)), keepdims=True)
    pairs = np.stack([blurred > margins, blurred >= -margins], axis=1).view(np.uint8)
    return pairs[:, np.arange(CHAINS_PER_BLOCK) % 2].reshape(-1, *shape)


def iterate_conditional_modes(field: RandomField, request: SampleRequest, context: RunContext) -> SampleResult:
    """Iterated conditional modes (ICM; Besag, 1986): Gibbs sweeps at zero temperature, from the evidence alone."""
    cold_field = copy.replace(
        field, bias=field.bias * _ZERO_TEMPERATURE_FACTOR, couplings=field.couplings * _ZERO_TEMPERATURE_FACTOR
    )
    images = field.apply_constraints(np.broadcast_to(field.bias > 0, (field.field_count, *field.lattice.shape))).astype(
        np.uint8
    )
    potentials = np.full(1, -np.inf)
    # A tie may flip forever, so the run ends when no potential rises.
    while ((new_potentials := field.compute_log_potential(field.convert_to_spins(images))) > potentials + 1e-6).any():
        images, potentials = run_gibbs_sweeps(cold_field, images, 2, context), new_potentials
    return SampleResult(values=images.astype(np.float32), method_descriptions=("iterated conditional modes",))


def solve_mean_field(field: RandomField, request: SampleRequest, context: RunContext) -> SampleResult:
    """Damped fixed-point iteration of the naive mean-field equations, m = tanh(local field of m)."""
    is_free, shape = field.compute_free_mask(), (field.field_count, *field.lattice.shape)
    means = np.zeros(shape, np.float32) + (0 if field.clamped is None else field.clamped)
    for _ in range(max(1, round(_MAX_ITERATIONS * context.budget))):
        residuals = (np.tanh(field.compute_local_field(means), dtype=np.float32) - means) * is_free
        means += _MEAN_FIELD_DAMPING * residuals
        diagnostic = Diagnostic(
            "the mean residual of the mean-field equations", np.abs(residuals).mean(), _MEAN_FIELD_TOLERANCE
        )
        if not diagnostic.is_failed:
            break
    return SampleResult(
        values=field.apply_constraints((1 + means) / 2),
        method_descriptions=("mean field",),
        failures=list_failures(diagnostic),
    )


def cut_graph(field: RandomField, request: SampleRequest, context: RunContext) -> SampleResult:
    images = [find_map_by_graph_cut(field.take_fields([index])) for index in range(field.field_count)]
    return SampleResult(values=np.array(images, np.float32), method_descriptions=("the exact MAP, by graph cut",))


DECODERS: frozendict[Decoding, Callable[[RandomField, SampleRequest, RunContext], SampleResult]] = frozendict(
    {
        Decoding.MARGINAL: estimate_marginals,
        Decoding.GRAPH_CUT: cut_graph,
        Decoding.ICM: iterate_conditional_modes,
        Decoding.MEAN_FIELD: solve_mean_field,
    }
)
