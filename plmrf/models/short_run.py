"""The "short_run" record of a model file."""

from typing import Any

import numpy as np

from plmrf.core.arrays import Json
from plmrf.core.limits import MAX_LATENT_WIDTH, MAX_SHORT_RUN_SWEEPS
from plmrf.inference.mcmc.short_run import ShortRun
from plmrf.models.validation import check_keys, parse_choice, parse_numbers, require_condition
from plmrf.mrf.latent import LatentField, Pattern

_NUMBER_KEYS = ("sweeps", "threshold", "widths", "weights", "anisotropy")


def build_short_run_content(run: ShortRun) -> Json:
    latent = run.latent
    arrays = {key: getattr(latent, key).tolist() for key in ("widths", "weights", "anisotropy")}
    return {"sweeps": run.sweep_count, "pattern": latent.pattern.value, "threshold": latent.threshold} | arrays


def parse_short_run(content: Any, ndim: int) -> ShortRun:
    require_condition(isinstance(content, dict), '"short_run" must be an object')
    check_keys(content, ("pattern", *_NUMBER_KEYS), "short_run.")
    sweeps, threshold, widths, weights, anisotropy = (
        parse_numbers(content.get(key), f"short_run.{key}") for key in _NUMBER_KEYS
    )
    require_condition(
        sweeps.ndim == 0 and sweeps % 1 == 0 and 0 <= sweeps <= MAX_SHORT_RUN_SWEEPS,
        f'"short_run.sweeps" must be an integer from 0 to {MAX_SHORT_RUN_SWEEPS}',
    )
    require_condition(threshold.ndim == 0, '"short_run.threshold" must be one number')
    require_condition(
        widths.ndim == 1 and len(widths) and 0 <= widths.min() <= widths.max() <= MAX_LATENT_WIDTH,
        f'"short_run.widths" must be a list of numbers from 0 to {MAX_LATENT_WIDTH}',
    )
    require_condition(
        weights.shape == widths.shape and weights.min() >= 0 and abs(weights.sum() - 1) < 1e-6,
        '"short_run.weights" must have one entry per width, none negative, with a sum of 1',
    )
    is_symmetric = anisotropy.shape == (ndim, ndim) and np.allclose(anisotropy, anisotropy.T)
    require_condition(
        is_symmetric and (eigenvalues := np.linalg.eigvalsh(anisotropy))[0] > 0 and eigenvalues[-1] < 1 + 1e-6,
        f'"short_run.anisotropy" must be a symmetric {ndim}x{ndim} matrix with eigenvalues above 0 and at most 1',
    )
    latent = LatentField(
        pattern=parse_choice(content.get("pattern"), "short_run.pattern", Pattern),
        threshold=float(threshold),
        widths=widths,
        weights=weights,
        anisotropy=anisotropy,
    )
    return ShortRun(latent=latent, sweep_count=int(sweeps))
