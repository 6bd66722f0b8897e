"""A test for tables of flattened images. It only ever causes a refusal, never a different reading."""

import math

import numpy as np

from plmrf.core.arrays import Array, Floats, Integers

_PROBE_VALUE_COUNT = 2**16
_MIN_WIDTH = 16
_MAX_PROBE_WIDTH = 2**20
# Lags reach this multiple of the side of a square image.
_MAX_LAG_FACTOR = 4
_MAX_PLAUSIBLE_ASPECT_RATIO = 4
_MIN_CORRELATION = 0.05
# A correlation is significant above this many standard errors of independent pixels, and this many coincidences
# of the rarer value. The latter bounds the Poisson tail, which dominates in sparse lattices.
_MIN_Z_SCORE = 5
_MIN_COINCIDENCE_COUNT = 12


def find_flattened_width(table: Array) -> int:
    """Return the lag at which the autocorrelation along rows rises again, as it does at the image width, or 0."""
    row_count, width = table.shape
    if width < _MIN_WIDTH or row_count < 2 or table.dtype.kind not in "biuf":
        return 0
    rows = np.arange(0, row_count - 1, max(1, row_count * width // _PROBE_VALUE_COUNT))
    with np.errstate(over="ignore"):
        pairs = table[[rows, rows + 1], :_MAX_PROBE_WIDTH].astype(np.float32)
        pairs = np.nan_to_num(pairs, posinf=0, neginf=0)
        is_high = pairs > pairs.mean(dtype=float)
    upper, lower = is_high - is_high.mean(dtype=np.float32)
    if not (variance := float(np.mean(upper**2))):
        return 0
    lags = np.arange(min(upper.shape[1] // 2, _MAX_LAG_FACTOR * math.isqrt(width)) + 1)
    correlations = np.abs(_compute_row_autocovariance(upper, lags)) / variance
    margin = max(
        _MIN_CORRELATION, _MIN_Z_SCORE / math.sqrt(upper.size), _MIN_COINCIDENCE_COUNT / (variance * upper.size)
    )
    has_risen = correlations - np.minimum.accumulate(correlations) > margin
    exceeds_row_correlation = correlations > abs(np.mean(upper * lower)) / variance + margin
    # Successive frames of a simulation correlate too, so a sharp peak at a plausible width also counts.
    ratio = _MAX_PLAUSIBLE_ASPECT_RATIO
    is_plausible = (width % np.maximum(lags, 1) == 0) & (ratio * lags**2 >= width) & (lags**2 <= ratio * width)
    is_peak = correlations > np.maximum(np.roll(correlations, 2), np.roll(correlations, -2)) + 2 * margin
    is_candidate = has_risen & (exceeds_row_correlation | (is_plausible & is_peak))
    return int(np.argmax(np.where(is_candidate, correlations, 0)))


def _compute_row_autocovariance(centred_rows: Floats, lags: Integers) -> Floats:
    """Return the mean over rows, by the Wiener–Khinchin theorem. Padding prevents the lags from wrapping around."""
    length = centred_rows.shape[1]
    padded_length = 1 << (length + len(lags)).bit_length()
    spectrum = np.abs(np.fft.rfft(centred_rows, padded_length)) ** 2
    return np.fft.irfft(spectrum.mean(axis=0))[lags] / (length - lags)
