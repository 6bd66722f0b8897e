"""Validation of the values of options, and the run context that they define. Messages use the command-line names."""

import math
import numbers
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from functools import cache

lazy from threadpoolctl import ThreadpoolController

from plmrf.core.context import RunContext
from plmrf.core.errors import OptionError
from plmrf.core.limits import MAX_BUDGET, MAX_DEFAULT_JOBS, MAX_JOBS


def validate_jobs(jobs: int | None) -> int:
    """Return the number of threads: `jobs`, or by default one per available core, up to a limit."""
    if jobs is None:
        return min(os.process_cpu_count() or 1, MAX_DEFAULT_JOBS)
    if not isinstance(jobs, numbers.Integral) or not 1 <= jobs <= MAX_JOBS:
        raise OptionError(f"--jobs must be an integer from 1 to {MAX_JOBS}, got {jobs!r}.")
    return int(jobs)


def validate_integer(option: str, value: object, minimum: int, maximum: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not minimum <= int(value) <= maximum:
        constraint = f">= {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise OptionError(f"{option} must be an integer {constraint}, got {value!r}.")
    return int(value)


def validate_number(option: str, value: object, minimum: float, maximum: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not (minimum <= float(value) <= maximum and math.isfinite(value)):
        constraint = f">= {minimum:g}" if maximum == math.inf else f"from {minimum:g} to {maximum:g}"
        raise OptionError(f"{option} must be a finite number {constraint}, got {value!r}.")
    return float(value)


def validate_choice[Choice: StrEnum](option: str, value: object, choices: type[Choice]) -> Choice:
    if value not in list(choices):
        raise OptionError(f"{option} must be one of {', '.join(choices)}, got {value!r}.")
    return choices(str(value))


@contextmanager
def open_context(seed: int, jobs: int | None, budget: float = 1.0) -> Iterator[RunContext]:
    """BLAS runs on one thread meanwhile, which is faster for small matrices and makes its sums reproducible."""
    context = RunContext(
        seed=validate_integer("--seed", seed, 0),
        jobs=validate_jobs(jobs),
        budget=validate_number("--budget", budget, 1e-9, MAX_BUDGET),
    )
    with ExitStack() as stack:
        if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
            stack.enter_context(_get_threadpool_controller().limit(limits=1, user_api="blas"))
        yield context


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
