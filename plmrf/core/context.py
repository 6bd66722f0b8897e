"""The settings of one run, passed as a single argument through the numerical code."""

from __future__ import annotations  # A dataclass would otherwise evaluate them, and import their modules.

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmrf.core.limits import DEFAULT_SEED
from plmrf.core.parallel import map_ordered


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """Random streams belong to chunks of work, and budgets count work, so `jobs` never changes a result."""

    seed: int | np.random.SeedSequence = DEFAULT_SEED
    jobs: int = 1
    budget: float = 1.0  # scales the work that a method may spend before it fails

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(self.seed))

    def spawn_contexts(self, count: int) -> list[RunContext]:
        """Return contexts with independent streams for `count` tasks that run in parallel."""
        seeds = np.random.SeedSequence(self.rng.integers(2**63, size=2).tolist()).spawn(count)
        return [copy.replace(self, seed=seed, jobs=max(1, self.jobs // count)) for seed in seeds]

    def map_tasks[Item, Result](
        self, function: Callable[[Item, RunContext], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield `function(item, context)` in order, computed in parallel with an independent stream each."""
        tasks = zip(items, self.spawn_contexts(len(items)))
        return map_ordered(lambda task: function(*task), tasks, self.jobs)
