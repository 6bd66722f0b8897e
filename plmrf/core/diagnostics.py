"""The result of a convergence test."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from plmrf.core.errors import NotConvergedError


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """A test passes if `value` is at most `limit`. NaN fails."""

    name: str
    value: float
    limit: float

    @property
    def is_failed(self) -> bool:
        return not self.value <= self.limit

    @property
    def status(self) -> str:
        """A short text for a progress display."""
        return f"residual {self.value:.2g}, tolerance {self.limit:.2g}" if math.isfinite(self.value) else ""


def list_failures(*diagnostics: Diagnostic) -> tuple[Diagnostic, ...]:
    return tuple(diagnostic for diagnostic in diagnostics if diagnostic.is_failed)


def describe_failures(failures: Iterable[Diagnostic]) -> str:
    return "; ".join(f"{failure.name} is {failure.value:.3g} (limit {failure.limit:.3g})" for failure in failures)


class UnreliableResultError(NotConvergedError):
    """A failure that leaves no partial result."""

    def __init__(self, subject: str, failures: Sequence[Diagnostic], remedy: str) -> None:
        super().__init__(f"{subject} is unreliable: {describe_failures(failures[:2])}. {remedy}.")
        self.failures = failures


def raise_for_failures(subject: str, failures: Sequence[Diagnostic], remedy: str) -> None:
    if failures:
        raise UnreliableResultError(subject, failures, remedy)
