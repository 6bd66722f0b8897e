"""A summary of the values in a dataset, from which its binarisation is decided."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Array, Integers, Mask, divide_up
from plmrf.core.statistics import GOLDEN_RATIO
from plmrf.data.raw_batch import RawBatch

MAX_LABEL_COUNT = 16
BYTE_THRESHOLD = 127
# The encodings in which plmrf and most programs write binary images.
_STANDARD_LEVELS = ({0, 1, 255}, {-1, 1})
# An image with at most this many pixels is too small to show whether its values are labels or grey levels.
_MAX_TINY_IMAGE_PIXELS = 64
_PROBE_VALUE_COUNT = 4099
_MAX_STORED_LEVEL_COUNT = 256
# Instance labels are flat inside objects and jump at their edges. Grey levels are noisy, or change gradually.
_MIN_FLAT_SHARE = 0.2
_MIN_JUMP_SHARE = 0.25
_MAX_GRADUAL_STEP = 4
_MIN_ONE_SHARE = 0.75
_MAX_PROBE_ROW_COUNT = 64
_ROWS_PER_PROBE_ROW = 6


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class TwoLevels:
    low: float
    high: float
    is_high: Mask


class ValueSummary:
    """The observed values of the batches so far."""

    def __init__(self, get_image_name: Callable[[Integers], str]) -> None:
        self._get_image_name = get_image_name
        self.low, self.high = math.inf, -math.inf
        self.levels: set[float] = set()  # all distinct values, unless `is_grey`
        self.is_grey = False
        self.mixes_1_and_255 = False  # within one image, where they are different labels
        self.has_zero_no_data = False
        self.table_width = 0  # of the narrowest table with more than two levels
        self.lossy_high = -math.inf
        self.lossy_image_name = ""  # of the first image in the batch that holds `lossy_high`
        self.nan_count = 0
        self.first_nan_position = ""
        self.dark_binary_image: tuple[str, float] | None = None  # its name, and its higher level, from 1 to 127
        self.file_maxima: dict[int, float] = {}  # tracked as far as is needed to find files of 0 and 1
        self._texture_counts = Counter[str]()

    @property
    def is_binary(self) -> bool:
        has_two_scales = self.levels == {0, 1, 255} and not self.mixes_1_and_255
        return not self.is_grey and (len(self.levels) <= 2 or has_two_scales)

    @property
    def has_standard_levels(self) -> bool:
        return self.is_binary and any(self.levels <= levels for levels in _STANDARD_LEVELS)

    @property
    def has_instance_labels(self) -> bool:
        """Whether the values that a threshold of 127 would discard look like numbered objects."""
        counts = self._texture_counts
        is_flat = counts["dark"] - counts["edge"] > _MIN_FLAT_SHARE * counts["dark"]
        return is_flat and counts["jump"] > _MIN_JUMP_SHARE * counts["edge"]

    @property
    def is_mostly_binary(self) -> bool:
        """Whether nearly all values that a threshold of 127 would discard are exactly 1."""
        return self._texture_counts["one"] > _MIN_ONE_SHARE * self._texture_counts["dark"]

    def is_on_one_side(self, threshold: float) -> bool:
        """Return whether the values differ, but `threshold` maps all of them to the same pixel value."""
        return self.low < self.high and not self.low <= threshold < self.high

    def describe_range(self) -> str:
        return f"values from {self.low:g} to {self.high:g}"

    def add_batch(self, batch: RawBatch) -> TwoLevels | None:
        """Record a batch. If it has two levels and no gaps, return them, which saves binarisation a pass."""
        self.has_zero_no_data |= batch.provenance.has_zero_no_data
        values = batch.select_observed_values()
        if not values.size:
            return None
        high = float(values.max())
        if math.isnan(high):
            self._add_nan_values(batch)
            return None
        # Once 0 has occurred, it bounds unsigned values without a pass.
        low = 0.0 if self.low == 0 and values.dtype.kind == "u" else float(values.min())
        self.low, self.high = min(self.low, low), max(self.high, high)
        if batch.provenance.is_lossy:
            self.is_grey = True
            if high > self.lossy_high:
                self.lossy_high = high
                self.lossy_image_name = self._get_image_name(batch.ids[0])
        is_high = None if self.is_grey and not batch.provenance.is_table else _find_higher_level(values, low, high)
        if is_high is None:
            self._add_many_levels(batch, values)
            return None
        self.levels |= {low, high}
        self.mixes_1_and_255 |= (low, high) == (1, 255) and _mixes_1_and_255(batch.fill_missing_values())
        is_single_file = batch.ids[0, 0] == batch.ids[-1, 0]
        may_add_dark_image = 1 <= high <= BYTE_THRESHOLD and not self.dark_binary_image
        if is_single_file and not may_add_dark_image:
            self._add_file_maximum(int(batch.ids[0, 0]), high)
        elif high <= BYTE_THRESHOLD:
            self._add_image_maxima(batch)
        return TwoLevels(low=low, high=high, is_high=is_high) if values is batch.values else None

    def _add_many_levels(self, batch: RawBatch, values: Array) -> None:
        images = batch.fill_missing_values()
        if not self.is_grey:
            levels = _find_levels(values)
            self.levels |= levels
            self.mixes_1_and_255 |= {1, 255} <= levels and _mixes_1_and_255(images)
            # Many labels in all, but few in each image, are still labels.
            self.is_grey = len(self.levels) > MAX_LABEL_COUNT and (
                images[0].size <= _MAX_TINY_IMAGE_PIXELS
                or any(len(_find_levels(image)) > MAX_LABEL_COUNT for image in images)
            )
        if batch.provenance.is_table:
            self.table_width = min(self.table_width or batch.shape[-1], batch.shape[-1])
        if not batch.provenance.is_lossy:
            self._add_image_maxima(batch)
            if self.low >= 0 and 1 < self.high <= 255:
                self._texture_counts.update(_count_texture(images))

    def _add_file_maximum(self, file_index: int, maximum: float) -> None:
        self.file_maxima[file_index] = max(maximum, self.file_maxima.get(file_index, maximum))

    def _add_image_maxima(self, batch: RawBatch) -> None:
        """Record each file's maximum, and the first two-level image that a threshold of 127 would map to 0."""
        file_indices = batch.ids[:, 0]
        images = batch.fill_missing_values()
        maxima = images.reshape(len(images), -1).max(axis=1)
        starts = np.flatnonzero(np.diff(file_indices, prepend=-1))
        for file_index, maximum in zip(file_indices[starts].tolist(), np.maximum.reduceat(maxima, starts).tolist()):
            self._add_file_maximum(file_index, maximum)
        if self.dark_binary_image:
            return
        for index in np.flatnonzero((maxima >= 1) & (maxima <= BYTE_THRESHOLD)):
            image = images[index]
            if _find_higher_level(image, float(image.min()), float(maxima[index])) is not None:
                self.dark_binary_image = (self._get_image_name(batch.ids[index]), float(maxima[index]))
                return

    def _add_nan_values(self, batch: RawBatch) -> None:
        is_nan = np.isnan(batch.fill_missing_values())
        self.nan_count += int(is_nan.sum())
        index = np.unravel_index(is_nan.argmax(), is_nan.shape)
        position = f"{self._get_image_name(batch.ids[index[0]])} at row {index[-2]}, column {index[-1]}"
        self.first_nan_position = self.first_nan_position or f"{position} (counted from 0)"


def _find_higher_level(values: Array, low: float, high: float) -> Mask | None:
    """Return where `values` equal `high` if all others equal `low`, and otherwise None."""
    is_integer = values.dtype.kind in "iu"
    if values.dtype == np.uint8 and (low, high) == (0, 1):
        return values.view(bool)
    is_high = values == (int(high) if is_integer else high)
    if low == high or (is_integer and high - low == 1):
        return is_high
    above_low = values if is_integer and low == 0 else values != (int(low) if is_integer else low)
    return is_high if np.count_nonzero(above_low) == np.count_nonzero(is_high) else None


def _find_levels(values: Array) -> set[float]:
    """Return the distinct values, or enough of them to rule out labels."""
    levels = np.unique(values.flat[:: max(1, values.size // _PROBE_VALUE_COUNT)])
    if len(levels) <= MAX_LABEL_COUNT:
        levels = np.unique(values)
    return set(levels[:_MAX_STORED_LEVEL_COUNT].tolist())


def _mixes_1_and_255(images: Array) -> bool:
    rows = images.reshape(len(images), -1)
    return bool(np.any((rows == 1).any(axis=1) & (rows == 255).any(axis=1)))


def _count_texture(images: Array) -> dict[str, int]:
    """On a sample of rows, count the dark pixels, and those of them that are 1, at an edge, or at a jump."""
    height = images.shape[-2] - 1
    # Multiples of the golden ratio cannot coincide with a regular grid of objects, as a fixed stride could.
    positions = np.arange(min(_MAX_PROBE_ROW_COUNT, divide_up(height, _ROWS_PER_PROBE_ROW))) * GOLDEN_RATIO + 0.5
    indices = (positions % 1 * height).astype(int)
    rows = images[..., indices, :]
    centre, right, below = rows[..., :-1], rows[..., 1:], images[..., indices + 1, :-1]
    is_dark = (
        (centre > rows.min(axis=(-2, -1), keepdims=True, initial=BYTE_THRESHOLD))
        & (centre >= 1)
        & (centre <= BYTE_THRESHOLD)
    )
    dark_values = centre[is_dark].astype(np.float32)
    steps = np.maximum(np.abs(right[is_dark] - dark_values), np.abs(below[is_dark] - dark_values))
    conditions = {"one": dark_values == 1, "edge": steps > 0, "jump": steps > _MAX_GRADUAL_STEP}
    return {"dark": steps.size} | {name: int(np.count_nonzero(is_met)) for name, is_met in conditions.items()}
