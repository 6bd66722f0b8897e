"""Tests of whether noisy images show two classes, and whether binary images show any noise."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from plmrf.core.arrays import Array, Floats
from plmrf.data.batch import Batch
from plmrf.estimation.hidden import blur_values, select_observed, threshold_blurred
from plmrf.models.noise import GaussianNoise
from plmrf.mrf.cliques import list_offsets
from plmrf.mrf.lattice import Lattice

_SIGNIFICANT_Z_SCORE = 4.0
_MAX_RESIDUAL_COVARIANCE_SHARE = 0.15  # Thresholding a Gaussian random field leaves about a third.
_MAX_VALLEY_RATIO = 0.7
_MAX_CLEAN_ISOLATED_RATE, _MIN_INTERIOR_COUNT = 1e-3, 100


def is_spatially_correlated(batches: Sequence[Batch], values: Sequence[Array]) -> bool:
    return _compute_neighbour_covariance(batches, values)[1] > _SIGNIFICANT_Z_SCORE


def is_bimodal(batches: Sequence[Batch]) -> bool:
    """Whether the histogram of the values, or of slightly blurred ones, has a valley between the class means."""
    for width in (0, 1):
        values = select_observed(batches, [blur_values(batch, width) for batch in batches])
        low, high = GaussianNoise.estimate_noise(
            values, select_observed(batches, threshold_blurred(batches, width))
        ).means
        counts = np.histogram(values, 5, (low - (high - low) / 8, high + (high - low) / 8))[0] / (1 + 12 * width**2)
        valley, peak = counts[1:-1].min(), min(counts[0], counts[-1])
        if _MAX_VALLEY_RATIO * peak - valley > _SIGNIFICANT_Z_SCORE * math.sqrt((peak + valley) / 2):
            return True
    return False


def explains_correlation(batches: Sequence[Batch], noise: GaussianNoise, posteriors: Sequence[Array]) -> bool:
    """Whether two levels and independent noise account for the covariance between neighbours."""
    values = [batch.pixels for batch in batches]
    residuals = [array - posterior * (noise.means[1] - noise.means[0]) for array, posterior in zip(values, posteriors)]
    covariance, z_score = _compute_neighbour_covariance(batches, residuals)
    return (
        z_score < _SIGNIFICANT_Z_SCORE
        or covariance < _MAX_RESIDUAL_COVARIANCE_SHARE * _compute_neighbour_covariance(batches, values)[0]
    )


def is_clean(batches: Sequence[Batch]) -> bool:
    """Among pixels whose neighbours all agree, the share that disagrees is an upper bound on a flip rate."""
    counts = np.zeros((2, 2))
    for batch in batches:
        footprint, spins = np.ones((1, *[3] * len(batch.shape)), np.int8), batch.compute_spins()
        sums = ndimage.correlate(spins, footprint, mode="constant") - spins
        for index, sign in enumerate((-1, 1)):
            centres = spins[sums == sign * (footprint.size - 1)]
            counts[index] += np.count_nonzero(centres == -sign), np.count_nonzero(centres)
    isolated_counts, interior_counts = counts.T
    is_rare = isolated_counts <= _MAX_CLEAN_ISOLATED_RATE * interior_counts + 1
    return bool(is_rare.all() and interior_counts.max() >= _MIN_INTERIOR_COUNT)


def _compute_neighbour_covariance(batches: Sequence[Batch], values: Sequence[Array]) -> tuple[float, float]:
    """Return the covariance of adjacent observed values, and its z-score under independence."""
    mean, products = select_observed(batches, values).mean(dtype=float), list[Floats]()
    for batch, array in zip(batches, values):
        centred, lattice = (array - mean) * (1 if batch.observed is None else batch.observed), Lattice(batch.shape, ())
        products += [
            (centred * lattice.shift_array(centred, offset)).ravel() for offset in list_offsets(1, lattice.ndim)
        ]
    joined = np.concatenate(products)
    return float(joined.mean()), float(joined.sum() / math.sqrt(joined @ joined + 1e-300))
