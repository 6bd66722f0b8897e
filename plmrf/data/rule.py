"""Binarisation rules, and the choice of one rule for a whole dataset."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from plmrf.core.arrays import Array, Json, Mask
from plmrf.core.errors import InputError
from plmrf.data.config import ReadConfig, TrainingRecord
from plmrf.data.raw_batch import match_values
from plmrf.data.values import BYTE_THRESHOLD, ValueSummary

type _RuleKind = Literal["foreground", "threshold", "two levels", "grey"]

# The range of a model's training data is stored with six significant digits.
_RANGE_TOLERANCE = 1e-5


@dataclass(frozen=True, slots=True, kw_only=True)
class BinarisationRule:
    """Values in `foreground` are 1 or, if it is empty, values above `threshold`."""

    kind: _RuleKind = field(compare=False)
    threshold: float = 0.0
    foreground: tuple[float, ...] = ()

    def binarise_values(self, values: Array) -> Mask:
        if self.foreground:
            return match_values(values, self.foreground)
        # An integer threshold avoids converting integer values to floats.
        with np.errstate(over="ignore"):
            return values > (math.floor(self.threshold) if values.dtype.kind in "iu" else self.threshold)

    def build_record(self, values: ValueSummary) -> Json:
        parameters = {"foreground": list(self.foreground)} if self.foreground else {"threshold": self.threshold}
        # The range is text, since it may be infinite.
        return {"rule": self.kind, "range": [f"{values.low:g}", f"{values.high:g}"], **parameters}


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainingRule:
    """How a model's training data was binarised."""

    model_name: str
    rule: BinarisationRule
    low: float
    high: float
    ignored_values: tuple[float, ...]

    @property
    def option(self) -> str:
        if self.rule.foreground:
            return f"--foreground {','.join(f'{value:g}' for value in self.rule.foreground)}"
        return f"--threshold {self.rule.threshold:g}"

    def contains_range(self, values: ValueSummary) -> bool:
        low = self.low - _RANGE_TOLERANCE * abs(self.low)
        high = self.high + _RANGE_TOLERANCE * abs(self.high)
        return not (values.low < low or values.high > high)


def parse_training_rule(training: TrainingRecord | None) -> TrainingRule | None:
    if training is None:
        return None
    try:
        record = training.record.get("binarisation") or {}
        foreground = tuple(map(float, record.get("foreground") or training.get_option("foreground") or ()))
        threshold = record.get("threshold", training.get_option("threshold"))
        if not foreground and threshold is None:
            return None
        low, high = map(float, record.get("range", ("-inf", "inf")))
        # A default threshold is inherited only by data with two levels.
        is_default = record.get("rule") in ("two levels", "grey")
        threshold_kind: _RuleKind = "two levels" if is_default else "threshold"
        rule = BinarisationRule(
            kind="foreground" if foreground else threshold_kind, threshold=float(threshold or 0), foreground=foreground
        )
        ignored_values = tuple(map(float, training.get_option("ignore") or ()))
        if not math.isfinite(rule.threshold):
            raise ValueError(f"the threshold is {rule.threshold}")
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"{training.name} has an invalid data.binarisation ({error}). Correct or remove it."
        ) from error
    return TrainingRule(model_name=training.name, rule=rule, low=low, high=high, ignored_values=ignored_values)


def select_rule(values: ValueSummary, config: ReadConfig, training: TrainingRule | None) -> BinarisationRule:
    """Return the rule for the values so far, whether or not they will pass the final checks."""
    if config.foreground:
        return BinarisationRule(kind="foreground", foreground=config.foreground)
    if config.threshold is not None:
        return BinarisationRule(kind="threshold", threshold=config.threshold)
    if training and _inherits_rule(values, training):
        return training.rule
    if not values.is_binary:
        return BinarisationRule(kind="grey", threshold=0.5 if values.high <= 1 else float(BYTE_THRESHOLD))
    # Any threshold between two levels would do, and 0 is the least likely to change as more levels appear.
    if values.low <= 0 < values.high or values.low >= values.high:
        return BinarisationRule(kind="two levels")
    return BinarisationRule(kind="two levels", threshold=values.low if values.low > -math.inf else 2 * values.high - 1)


def _inherits_rule(values: ValueSummary, training: TrainingRule) -> bool:
    if values.has_standard_levels:
        # A threshold cannot swap two levels, so the higher of two standard levels is 1.
        return training.contains_range(values) and (bool(training.rule.foreground) or len(values.levels) == 1)
    return training.rule.kind != "two levels" or values.is_binary
