"""A greedy search over the options of `fit`, by any score."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from plmrf.api.fit_options import FitOptions, FitPlan
from plmrf.api.planning import plan_fit
from plmrf.core.arrays import Floats, Json
from plmrf.core.diagnostics import Diagnostic, UnreliableResultError
from plmrf.core.errors import (
    InsufficientDataError,
    NotConvergedError,
    NotIdentifiableError,
    SizeLimitError,
    UnboundedOptimumError,
)
from plmrf.core.statistics import compute_student_factor
from plmrf.data.dataset import Dataset

_PROBLEMS: frozendict[type[Exception], str] = frozendict(
    {
        UnboundedOptimumError: "no finite optimum",
        NotIdentifiableError: "not identifiable",
        InsufficientDataError: "too few images",
        SizeLimitError: "too large",
        UnreliableResultError: "did not converge",
    }
)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Score:
    value: float  # Higher is better.
    error: float  # from Monte Carlo
    image_values: Floats | None = None  # if `value` is their mean
    failures: tuple[Diagnostic, ...] = ()  # They disqualify the candidate as a result, not as a step of the search.

    @property
    def total_error(self) -> float:
        return math.hypot(self.error, 0 if self.image_values is None else _compute_standard_error(self.image_values))

    def is_better(self, other: Score) -> bool:
        """A candidate must beat the incumbent by one standard error of their paired difference."""
        if bool(self.failures) != bool(other.failures):
            return not self.failures
        error = math.hypot(self.error, other.error)
        if self.image_values is not None and other.image_values is not None:
            error = math.hypot(error, _compute_standard_error(self.image_values - other.image_values))
        return self.value - other.value > error


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Candidate:
    options: FitOptions
    score: Score | None = None
    problem: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Selection:
    options: FitOptions
    record: Json
    failures: tuple[Diagnostic, ...]


@dataclass(kw_only=True, eq=False)
class Search:
    dataset: Dataset
    score_plan: Callable[[FitPlan], Score]
    advance: Callable[..., None]
    estimate_cost: Callable[[FitPlan], float] = lambda plan: 0
    remaining_cost: float = math.inf
    candidates: dict[str, Candidate] = field(default_factory=dict)
    best: Candidate = field(init=False)

    def try_options(self, options: FitOptions) -> bool:
        """Score `options` if the budget allows, and return whether they are the new incumbent."""
        plan = plan_fit(options, self.dataset)
        name, cost = _format_options(options, plan), self.estimate_cost(plan)
        if name in self.candidates or (self.candidates and cost > self.remaining_cost):
            return False
        self.remaining_cost -= cost
        self.advance(status=name)
        try:
            candidate = Candidate(options=options, score=self.score_plan(plan))
        except tuple(_PROBLEMS) as error:
            candidate = Candidate(options=options, problem=_PROBLEMS[type(error)])
        score = candidate.score
        if not self.candidates or (score and (not self.best.score or score.is_better(self.best.score))):
            self.best = candidate
        self.candidates[name] = candidate
        return self.best is candidate

    def climb_option(self, name: str, values: Iterable[Any], max_miss_count: int = 1) -> None:
        """Try `values` of one option on the incumbent, until `max_miss_count` in a row bring no gain."""
        miss_count = 0
        for value in values:
            miss_count = 0 if self.try_options(copy.replace(self.best.options, **{name: value})) else miss_count + 1
            if miss_count == max_miss_count:
                return

    def try_ridges(self, options: FitOptions) -> None:
        """Score every ridge of `options`. None is simpler than another, so the highest score wins by any margin."""
        for ridge in options.ridges:
            self.try_options(copy.replace(options, ridge=ridge))
        self.best = max(
            self.candidates.values(), key=lambda candidate: candidate.score.value if candidate.score else -math.inf
        )

    def build_selection(self, criterion: str, held_out: str) -> Selection:
        options, score = self.best.options, self.best.score
        if not score:
            causes = ", ".join(sorted({str(candidate.problem) for candidate in self.candidates.values()}))
            raise NotConvergedError(
                f"No candidate could be scored on {self.dataset.title}: {causes}. Try a larger --ridge."
            )
        record = {
            "criterion": criterion,
            "held_out": held_out,
            "candidates": [_build_candidate_record(name, candidate) for name, candidate in self.candidates.items()],
            "options": _format_options(options, plan_fit(options, self.dataset)),
        }
        return Selection(options=options, record=record, failures=score.failures)


def _format_options(options: FitOptions, plan: FitPlan) -> str:
    """Return the command-line options that a search may vary."""
    values = {
        "parameters": plan.structure.parameters,
        "radius": options.radius and f"{options.radius:g}",
        "long-offsets": ",".join(map(str, options.long_offsets or ())),
        "cliques": options.cliques,
        "components": str(plan.components_per_label) if plan.components_per_label > 1 else None,
        "ridge": f"{plan.ridge:g}",
        "method": None if plan.prefers_equilibrium else plan.method,
    }
    return " ".join(f"--{name} {value}" for name, value in values.items() if value)


def _compute_standard_error(values: Floats) -> float:
    """Of the mean, with Student's factor. A single value is no evidence, so its error is its own size."""
    if len(values) == 1:
        return abs(float(values[0]))
    return float(values.std(ddof=1)) / math.sqrt(len(values)) * compute_student_factor(len(values) - 1)


def _build_candidate_record(name: str, candidate: Candidate) -> Json:
    if not candidate.score:
        return {"options": name, "problem": candidate.problem}
    return {"options": name, "score": candidate.score.value, "error": candidate.score.total_error}
