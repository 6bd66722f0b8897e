"""Probability maps: telling them from binary images, and converting their stored values."""

import numpy as np

from plmrf.core.arrays import Floats
from plmrf.core.errors import InputError
from plmrf.data.dataset import Dataset
from plmrf.data.raw_batch import RawBatch
from plmrf.data.values import ValueSummary

_BINARY_LEVELS = ({0, 1}, {0, 255}, {0, 65535}, {-1, 1}, {0, 1, 255})
_SCALED_DTYPES = (np.uint8, np.uint16)


def is_probability_map(dataset: Dataset) -> bool:
    """Decide, for the whole dataset, whether it holds probabilities. Refuse integers whose scale is unclear."""
    if dataset.config.has_explicit_rule:
        return False
    values = ValueSummary(dataset.get_image_name)
    has_gaps = False
    maxima: dict[int, float] = {}  # by the full scale of the dtype, which is 1 unless it is in _SCALED_DTYPES
    for batch in dataset.read_values():
        values.add_batch(batch)
        has_gaps |= batch.unobserved is not None
        full_scale = _get_full_scale(batch)
        maxima[full_scale] = float(batch.select_observed_values().max(initial=maxima.get(full_scale, 0)))
    # Binarisation reports NaN values and data with no observed pixel.
    if values.nan_count or (not values.is_grey and any(values.levels <= levels for levels in _BINARY_LEVELS)):
        return False
    has_unscaled_values = 1 in maxima
    exceeds_unit_interval = any(level < 0 or level > 1 for level in values.levels)
    if values.is_binary and exceeds_unit_interval and (has_gaps or has_unscaled_values):
        return False
    for full_scale, maximum in maxima.items():
        if full_scale > 1 and 2 * maximum < full_scale:
            if values.is_binary:
                return False
            raise InputError(
                f"{dataset.title} holds integers up to {maximum:g}, which may be labels, percentages or faint "
                f"probabilities out of {full_scale}. Save probabilities as floats from 0 to 1, or specify --foreground."
            )
    return True


def convert_to_probabilities(dataset: Dataset, batch: RawBatch) -> Floats:
    """Return float64 probabilities, with 0.5 where a pixel has no value."""
    probabilities = batch.values.astype(float)
    if (full_scale := _get_full_scale(batch)) > 1:
        # A stored level represents the middle of its interval, so that none is certain.
        probabilities = (probabilities + 0.5) / (full_scale + 1)
    if (observed := batch.observed) is not None:
        probabilities = np.where(observed, probabilities, 0.5)
    low, high = probabilities.min(), probabilities.max()
    if not 0 <= low <= high <= 1:
        raise InputError(
            f"{dataset.get_image_name(batch.ids[0])} holds values from {low:g} to {high:g}, which are not "
            "probabilities. Scale them to 0..1, or specify --noise or --known for a binary image."
        )
    return 1 - probabilities if dataset.config.invert else probabilities


def _get_full_scale(batch: RawBatch) -> int:
    return int(np.iinfo(batch.values.dtype).max) if batch.values.dtype in _SCALED_DTYPES else 1
