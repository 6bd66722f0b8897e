"""Progress reporting: a bar on a terminal, or an occasional line in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, Protocol

lazy from tqdm import tqdm

LOG_INTERVAL_SECONDS = 15.0

progress_style: ContextVar[Literal["bar", "log"] | None] = ContextVar("progress_style", default=None)


class ProgressCallback(Protocol):
    def __call__(self, step_count: int = 1, status: str = "") -> None: ...


def ignore_progress(step_count: int = 1, status: str = "") -> None:
    """A `ProgressCallback` that reports nothing."""


_outer_callback: ContextVar[ProgressCallback | None] = ContextVar("outer_callback", default=None)


@contextmanager
def track_progress(title: str, unit: str, total: int | None = None) -> Iterator[ProgressCallback]:
    """Yield a callback that records completed steps. An inner task only keeps the outermost display up to date."""
    style, outer_callback = progress_style.get(), _outer_callback.get()
    if style is None:
        yield ignore_progress
    elif outer_callback:
        yield lambda step_count=1, status="": outer_callback(0)
    else:
        open_display = _open_bar if style == "bar" else _open_log
        with open_display(title, unit, total) as callback, _outer_callback.set(callback):
            yield callback


@contextmanager
def _open_bar(title: str, unit: str, total: int | None) -> Iterator[ProgressCallback]:
    def update_bar(step_count: int = 1, status: str = "") -> None:
        bar.set_postfix_str(status or bar.postfix or "", refresh=False)
        bar.update(step_count)

    with tqdm(desc=title, unit=f" {unit}", total=total, delay=1, leave=False, miniters=0) as bar:
        yield update_bar


@contextmanager
def _open_log(title: str, unit: str, total: int | None) -> Iterator[ProgressCallback]:
    start_time = last_line_time = time.monotonic()
    completed_count, last_status = 0, ""

    def update_log(step_count: int = 1, status: str = "") -> None:
        nonlocal last_line_time, completed_count, last_status
        completed_count, last_status = completed_count + step_count, status or last_status
        if time.monotonic() - last_line_time >= LOG_INTERVAL_SECONDS:
            last_line_time = time.monotonic()
            count = f"{completed_count:,}" if total is None else f"{completed_count:,} of {total:,}"
            line = f"{title}: {count} {unit} in {last_line_time - start_time:.0f} s"
            print(f"{line}; {last_status}" if last_status else line, file=sys.stderr, flush=True)

    yield update_log
