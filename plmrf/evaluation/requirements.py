"""Requirements: bounds on the values in an evaluation's summary."""

import math
import operator
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmrf.core.formatting import format_list
from plmrf.evaluation.result import Evaluation
from plmrf.evaluation.summary import SCORES

_COMPARISONS = frozendict({">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt})
_PER_IMAGE_SECTIONS = (*SCORES, "error_rate", "share_of_ones")
_SECTIONS = ("images", "pixels", *_PER_IMAGE_SECTIONS, "independent", "log_z", "baseline", "checks")
_PATTERN = re.compile(r"\s*([\w.]+)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_MAX_NAMED_IMAGES = 20


class InvalidRequirementError(ValueError):
    """A requirement is malformed, or its key does not name a number."""


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    comparison: str
    bound: float

    @property
    def section(self) -> str:
        return self.key.partition(".")[0]

    @property
    def needs_likelihood(self) -> bool:
        return self.section != "independent" and not {"log_likelihood", "log_z", "aic"}.isdisjoint(self.key.split("."))

    def describe_violation(self, evaluation: Evaluation) -> str | None:
        """Return the violation with the failing images, or None if the requirement holds. A null value violates it."""
        value, compare = self._get_value(evaluation.summary), _COMPARISONS[self.comparison]
        if value is not None and compare(value, self.bound):
            return None
        finding = f"{self.key} is {'null' if value is None else f'{value:.6g}'}, not {self.comparison} {self.bound:g}."
        if (
            value is None
            or self.section not in _PER_IMAGE_SECTIONS
            or self.key.endswith((".total", ".error_per_image"))
        ):
            return finding
        column = f"{self.section}_per_pixel" if self.key.endswith("per_pixel") else self.section
        extremes = evaluation.find_extreme_images(
            column, _MAX_NAMED_IMAGES, is_descending=self.comparison.startswith("<")
        )
        names = [f"{name} ({value:.4g})" for name, value in extremes if not compare(value, self.bound)]
        all_values = (columns[column] for columns in evaluation.table.iterate_columns())
        count = sum(np.count_nonzero(~compare(values, self.bound) & ~np.isnan(values)) for values in all_values)
        remainder = f" and {count - len(names):,} more" if count > len(names) else ""
        return f"{finding} Failing images: {', '.join(names)}{remainder}."

    def _get_value(self, summary: Any) -> float | None:
        value = summary
        for part in self.key.split("."):
            value = {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else value
            if value is None:
                return None
            if not isinstance(value, dict) or part not in value:
                choices = f" Choose from {format_list(list(value), 12)}." if isinstance(value, dict) else ""
                raise InvalidRequirementError(f"there is no key {self.key}.{choices}")
            value = value[part]
        if not isinstance(value, int | float | None):
            example = f", such as {self.key}.{next(iter(value))}" if isinstance(value, dict) else ""
            raise InvalidRequirementError(f"{self.key} is not a number. Specify one{example}.")
        return value


def parse_requirement(text: str) -> Requirement:
    match = _PATTERN.fullmatch(text)
    if not match or not math.isfinite(float(match[3])):
        raise InvalidRequirementError(f"expected 'KEY>=X' or 'KEY<=X', in quotes for the shell, got {text!r}.")
    requirement = Requirement(match[1], match[2], float(match[3]))
    if requirement.section not in _SECTIONS:
        raise InvalidRequirementError(f"there is no key {requirement.key}. Keys start with {', '.join(_SECTIONS)}.")
    return requirement
