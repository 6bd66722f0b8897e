"""What inference is asked for, and what it returns."""

from dataclasses import dataclass
from typing import Protocol

from plmrf.core.arrays import Array, Floats, Integers, Pixels, Shape
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic


@dataclass(frozen=True, slots=True, kw_only=True)
class SampleRequest:
    count: int  # samples per field
    is_mean: bool = False  # Return each pixel's probability of being 1 instead of the samples.
    density: float | None = None  # the share of ones to which the samples are restrained
    pilot_shape: Shape | None = None  # A lattice of this shape mixes like any larger one.


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Cohort:
    """The output of one method for some of the fields."""

    field_indices: Integers
    values: Array  # uint8 samples (field_count, count, *shape), or float32 means (field_count, 1, *shape)
    method_description: str
    failures: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SampleResult:
    values: Array  # as in `Cohort`, for every field, with the first two axes merged
    method_descriptions: tuple[str, ...]  # distinct, the most frequent first
    failures: tuple[Diagnostic, ...] = ()
    is_checked: bool = True  # False after a fixed number of sweeps, which need not reach equilibrium


@dataclass(frozen=True, slots=True, kw_only=True)
class LogPartition:
    value: float
    error: float
    method_description: str
    failures: tuple[Diagnostic, ...] = ()


class ExactSolution(Protocol):
    """The stored messages of an exact method on one field."""

    @property
    def log_partition(self) -> LogPartition: ...

    def compute_marginals(self) -> Floats:
        """Return (term_count, *shape): the mean of each term, with 0 where it does not exist."""

    def draw_samples(self, sample_count: int, context: RunContext) -> tuple[Pixels, tuple[Diagnostic, ...]]:
        """Return independent images, and the failed tests of their distribution."""
