"""Threads for work that releases the GIL: kernels, codecs and large NumPy operations."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice
lazy from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
lazy from threading import Event

_cancellations: ContextVar[tuple[Event, ...]] = ContextVar("cancellations", default=())  # of this thread's tasks


def map_ordered[Item, Result](function: Callable[[Item], Result], items: Iterable[Item], jobs: int) -> Iterator[Result]:
    """Yield `function(item)` in order, on `jobs` threads, with at most `2 * jobs` items in memory."""
    check_cancelled()
    items = iter(items)
    first_items = list(islice(items, 2 if jobs > 1 else 0))
    if len(first_items) < 2:
        yield from map(function, chain(first_items, items))
        return
    cancellation = Event()
    executor = ThreadPoolExecutor(
        jobs, initializer=_cancellations.set, initargs=((*_cancellations.get(), cancellation),)
    )
    try:
        yield from executor.map(function, chain(first_items, items), buffersize=2 * jobs)
    finally:
        cancellation.set()
        executor.shutdown(cancel_futures=True)


def check_cancelled() -> None:
    """End a task of `map_ordered` whose result is no longer awaited, after an interrupt or another task's error."""
    if any(cancellation.is_set() for cancellation in _cancellations.get()):
        raise CancelledError


def run_parallel[Item](function: Callable[[Item], object], items: Sequence[Item], jobs: int) -> None:
    """Call `function` on every item, on this thread and `jobs − 1` persistent ones. It suits many short calls."""
    check_cancelled()
    remaining = iter(items)

    def consume_items() -> None:
        for item in remaining:
            function(item)

    if jobs == 1 or len(items) < 2:
        consume_items()
        return
    futures = [_get_executor(jobs - 1, os.getpid()).submit(consume_items) for _ in range(min(jobs, len(items)) - 1)]
    try:
        consume_items()
    finally:
        # After an interrupt, the other threads finish only their current item.
        deque(remaining, maxlen=0)
        wait(futures)
    for future in futures:
        future.result()


@cache
def _get_executor(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """`process_id` is part of the key because a forked process has none of its parent's threads."""
    return ThreadPoolExecutor(thread_count)
