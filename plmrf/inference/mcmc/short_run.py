"""Short-run MCMC (Nijkamp, Hill, Zhu and Wu, 2019): a fixed number of Gibbs sweeps from a latent field.

A smooth texture with large features needs 10⁵ sweeps or more to reach equilibrium. A short run is a distribution in
its own right, and θ is fitted to it.
"""

import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
lazy from scipy import fft

from plmrf.core.arrays import Floats, Index, Pixels
from plmrf.core.context import RunContext
from plmrf.core.formatting import format_count
from plmrf.inference.mcmc.sampling import sample_by_sweeps
from plmrf.inference.results import SampleRequest, SampleResult
from plmrf.mrf.field import RandomField
from plmrf.mrf.latent import LatentField

# The latent field is conditioned on a random subset of the evidence. The sweeps apply all of it.
_MAX_POINT_COUNT, _CANDIDATE_COUNT = 2048, 32
_NUGGET = 0.01  # keeps the kriging system of adjacent points well conditioned
_MAX_LOG_ODDS = 30.0


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ShortRun:
    latent: LatentField
    sweep_count: int

    def describe_method(self) -> str:
        return f"runs of {format_count(self.sweep_count, 'Gibbs sweep')} from Gaussian {self.latent.pattern}"


def sample_short_runs(
    run: ShortRun, prior_bias: float, field: RandomField, request: SampleRequest, context: RunContext
) -> SampleResult:
    """Where the bias of `field` differs from `prior_bias`, the difference is evidence."""
    draw_images = partial(draw_initial_images, run.latent, prior_bias)
    result = sample_by_sweeps(run.sweep_count, draw_images, field, request, context)
    return copy.replace(result, method_descriptions=(run.describe_method(),))


def draw_initial_images(
    latent: LatentField, prior_bias: float, field: RandomField, chain_count: int, rng: np.random.Generator
) -> Pixels:
    """Each field has an equal run of the chains."""
    images, shape, is_restrained = [], field.lattice.shape, field.density is not None
    for index in range(field.field_count):
        single = field.take_fields([index])
        values = latent.draw_values(chain_count // field.field_count, shape, rng, has_exact_spectrum=is_restrained)
        thresholds = np.full(values.shape[1], latent.threshold)
        if field.density is not None:
            scores = latent.pattern.compute_scores(values).reshape(len(thresholds), -1)
            thresholds = np.quantile(scores, 1 - field.density, axis=1)
        log_odds = 2 * (single.bias - prior_bias) + (0 if single.clamped is None else _MAX_LOG_ODDS * single.clamped)
        if log_odds.any():
            values += _compute_conditioning(latent, values, thresholds, np.broadcast_to(log_odds[0], shape), rng)
        images.append((thresholds < latent.pattern.compute_scores(values).T).T)
    return np.ascontiguousarray(np.concatenate(images)).view(np.uint8)


def _compute_conditioning(
    latent: LatentField, values: Floats, thresholds: Floats, log_odds: Floats, rng: np.random.Generator
) -> Floats:
    """Return the kriged residuals that move `values` to targets which agree with the evidence."""
    shape, spectrum = log_odds.shape, latent.compute_spectrum(log_odds.shape)
    sites = rng.permutation(np.flatnonzero(log_odds))[:_MAX_POINT_COUNT]
    points: Index = np.unravel_index(sites, shape)
    covariance = fft.irfftn(spectrum.astype(float), shape)[*(np.subtract.outer(indices, indices) for indices in points)]
    covariance += _NUGGET * np.eye(len(sites))
    residuals = _draw_targets(latent, covariance, thresholds, log_odds[points], rng) - values[..., *points]
    residuals -= np.sqrt(_NUGGET) * rng.standard_normal(residuals.shape)
    sources = np.zeros_like(values)
    sources[..., *points] = np.linalg.solve(covariance, residuals.reshape(-1, len(sites)).T).T.reshape(residuals.shape)
    return fft.irfftn(fft.rfftn(sources, shape) * spectrum, shape)


def _draw_targets(
    latent: LatentField, covariance: Floats, thresholds: Floats, log_odds: Floats, rng: np.random.Generator
) -> Floats:
    """Sequential Gaussian simulation, in which each point's value is resampled from candidates by its evidence."""
    factor, chains = np.linalg.cholesky(covariance), np.arange(len(thresholds))
    innovations = np.zeros((latent.pattern.field_count, len(chains), len(factor)))
    for point, row in enumerate(factor):
        candidates = rng.standard_normal((*innovations.shape[:2], _CANDIDATE_COUNT))
        values = (innovations @ row)[..., None] + row[point] * candidates
        margins = (latent.pattern.compute_scores(values) - thresholds[:, None]) * np.sign(log_odds[point])
        # Where no candidate agrees with certain evidence, the nearest one is taken.
        log_weights = np.where(margins > 0, 0, -abs(log_odds[point]))
        log_weights += (abs(log_odds[point]) >= _MAX_LOG_ODDS / 2) * _MAX_LOG_ODDS * margins.clip(max=0) / row[point]
        choices = (log_weights + rng.gumbel(size=margins.shape)).argmax(axis=1)
        innovations[..., point] = candidates[:, chains, choices]
    return innovations @ factor.T
