"""Refusals of data that a binarisation rule could misread. Each names the cause and the option to specify."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from plmrf.core.errors import InputError
from plmrf.core.formatting import format_list
from plmrf.data.decoding import Decoder
from plmrf.data.raw_batch import RawBatch, match_values
from plmrf.data.rule import BinarisationRule, TrainingRule
from plmrf.data.values import MAX_LABEL_COUNT, ValueSummary

# A JPEG whose maximum is below this was a mask of 0 and 1.
_MIN_JPEG_MAXIMUM = 16
# A table with at most this many columns may list coordinates and a value: x, y, z, value.
_MAX_POINT_LIST_WIDTH = 4
_LABEL_ROUNDING_TOLERANCE = 1e-4
# Data whose range is this many times that of the training data is on another scale.
_MAX_RANGE_RATIO = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleChecker:
    decoder: Decoder
    values: ValueSummary
    rule: BinarisationRule
    training: TrainingRule | None
    has_foreground: bool  # some pixel has a value of --foreground
    read_labels: Callable[[], Iterator[RawBatch]]

    def check_rule(self) -> None:
        values, config, title = self.values, self.decoder.config, self.decoder.title
        if values.nan_count:
            raise InputError(
                f"{title} has {values.nan_count:,} NaN or empty values, the first in {values.first_nan_position}. "
                "Specify --ignore nan to treat those pixels as unobserved."
            )
        if values.low > values.high:
            raise InputError(f"{title} has no observed pixels. Check --mask, --ignore and its no-data value.")
        if values.lossy_image_name:
            self._check_lossy_values()
        if self.training and not config.has_explicit_rule:
            self._check_training_ignore(self.training)
            self._check_training_rule(self.training)
        if config.foreground:
            self._check_foreground()
        elif self.rule.kind == "two levels":
            self._check_two_levels()
        elif not self.rule.foreground:
            self._check_threshold()

    def _check_lossy_values(self) -> None:
        values, config = self.values, self.decoder.config
        if self.rule.foreground or (config.role == "data" and np.isfinite(config.ignore).any()):
            raise InputError(
                f"{values.lossy_image_name} is a JPEG or another lossy image, which does not preserve labels. "
                "Specify --threshold instead of --foreground and --ignore, or save the masks as PNG."
            )
        if values.lossy_high < _MIN_JPEG_MAXIMUM and config.threshold is None:
            raise InputError(
                f"{values.lossy_image_name} is a JPEG whose maximum is {values.lossy_high:g}: a 0/1 mask that lossy "
                "compression has damaged. Save the masks again as PNG."
            )

    def _check_training_ignore(self, training: TrainingRule) -> None:
        levels = np.array(list(self.values.levels), float)
        if (is_ignored := match_values(levels, training.ignored_values)).any():
            value = f"{levels[is_ignored][0]:g}"
            raise InputError(
                f"{self.decoder.title} holds the value {value}, and {training.model_name} was fitted with "
                f"--ignore {value}. Specify that option, or the --foreground or --threshold of these files."
            )

    def _check_training_rule(self, training: TrainingRule) -> None:
        """Refuse data that the rule of the training data and the default rule could both describe, or neither."""
        values, rule = self.values, self.rule
        if values.has_standard_levels:
            # Such files are either like the training data, or already binary.
            levels = np.array(list(values.levels), float)
            is_ambiguous = not np.array_equal(rule.binarise_values(levels), levels > 0)
        elif rule is not training.rule:
            is_ambiguous = False
        elif rule.foreground:
            is_ambiguous = not training.contains_range(values)
        else:
            max_range = _MAX_RANGE_RATIO * (training.high - training.low)
            is_rescaled = values.is_grey and values.high - values.low > max_range
            is_ambiguous = is_rescaled or (values.is_binary and values.is_on_one_side(rule.threshold))
        if is_ambiguous:
            raise InputError(
                f"{self.decoder.title} holds {values.describe_range()}, and {training.model_name} was fitted to "
                f"values from {training.low:g} to {training.high:g} with {training.option}. Specify that option for "
                "files like its training data, or else the --foreground or --threshold of these files."
            )

    def _check_foreground(self) -> None:
        levels = np.array(list(self.values.levels), float)
        # Rescaling turns the label 1 into 0.99999998, which float32 cannot distinguish from 1 but float64 can.
        is_near = np.isclose(levels[:, None], self.rule.foreground, rtol=_LABEL_ROUNDING_TOLERANCE, atol=0).any(axis=1)
        near_levels = levels[is_near & (levels % 1 != 0)]
        is_exact = np.isin(near_levels, [*self.rule.foreground, *np.array(self.rule.foreground, np.float32)])
        is_missing = not self.has_foreground and len(levels) > 1
        is_inexact = not self.values.is_grey and not is_exact.all()
        if is_missing or is_inexact:
            raise InputError(
                f"{self.decoder.title} lacks a value of --foreground. It holds {self._describe_labels()}. "
                "Specify those values exactly, or use --threshold."
            )

    def _check_two_levels(self) -> None:
        values = self.values
        if values.has_zero_no_data and values.low == values.high and self.decoder.config.role == "data":
            raise InputError(
                f"{self.decoder.title} declares 0 as no-data, so its only value is {values.high:g}. If 0 is valid, "
                "remove the declaration, for example with `gdal_edit -unsetnodata`. Otherwise specify --foreground."
            )

    def _check_threshold(self) -> None:
        values, title, threshold = self.values, self.decoder.title, self.rule.threshold
        if self.rule.kind == "grey":
            self._check_default_threshold()
        binary_files = [index for index, maximum in values.file_maxima.items() if maximum == 1]
        # If the only levels are 1 and 255, a file of 1s is background, not a mask on another scale.
        may_have_binary_scale = values.is_grey or (values.levels <= {0, 1, 255} and values.levels != {1, 255})
        if binary_files and threshold >= 1 and may_have_binary_scale:
            raise InputError(
                f"{self.decoder.sources[binary_files[0]].name} holds values up to 1, and threshold={threshold:g} "
                "maps every pixel to 0. Save all files on one scale, or specify another --threshold."
            )
        if self.decoder.config.threshold is None and values.is_on_one_side(threshold):
            raise InputError(
                f"{title} holds {values.describe_range()}, all on one side of {threshold:g}. Specify --threshold."
            )
        if self.rule.kind == "grey" and values.dark_binary_image and threshold >= 1:
            name, maximum = values.dark_binary_image
            raise InputError(
                f"{name} is binary with values up to {maximum:g}, and threshold={threshold:g}, the default for the "
                "grey images beside it, maps every pixel to 0. Save all images on one scale, or specify --threshold."
            )

    def _check_default_threshold(self) -> None:
        values, title = self.values, self.decoder.title
        value_range = values.describe_range()
        is_point_list = 0 < values.table_width <= _MAX_POINT_LIST_WIDTH
        if values.is_grey and (is_point_list or (values.table_width and values.high > 1)):
            raise InputError(
                f"{title} is a table with {value_range}. If a header row or a column holds ids or coordinates, remove "
                "it (--columns); pivot rows of x, y, value to a grid. If it is one grey image, specify --threshold."
            )
        if not values.is_grey:
            raise InputError(
                f"{title} holds several labels: {self._describe_labels()}. Specify those that are 1 with "
                "--foreground (and those that are unobserved with --ignore), or specify --threshold."
            )
        if values.low < 0 or values.high > 255:
            raise InputError(
                f"{title} holds {value_range}. Specify --threshold; for instance labels on a background of 0, use 0."
            )
        if values.is_mostly_binary:
            raise InputError(
                f"{title} holds mostly 0 and 1, among {value_range}. Exclude any ids or coordinates with --select or "
                "--columns, or specify --threshold."
            )
        if values.has_instance_labels:
            raise InputError(
                f"{title} holds {value_range} that look like instance labels. Specify --threshold 0 to make every "
                "object 1, or --threshold 127 if they are grey levels."
            )

    def _describe_labels(self) -> str:
        if self.values.is_grey:
            return self.values.describe_range()
        counts: Counter[float] = Counter()
        for batch in self.read_labels():
            levels, level_counts = np.unique(batch.select_observed_values(), return_counts=True)
            # The shortest text that identifies a value in its own dtype.
            counts.update({float(str(level)): count for level, count in zip(levels, level_counts.tolist())})
        descriptions = [f"{str(level).removesuffix('.0')} ({counts[level]:,} pixels)" for level in sorted(counts)]
        return format_list(descriptions, 2 * MAX_LABEL_COUNT)
