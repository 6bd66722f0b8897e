"""Burn-in: a pilot ensemble runs until the diagnostics pass, and so measures the mixing time of each field."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Integers, Mask, Pixels, split_range
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic
from plmrf.core.progress import track_progress
from plmrf.inference.mcmc.diagnostics import (
    FrozenSiteMonitor,
    Snapshot,
    create_dispersed_states,
    diagnose_convergence,
    take_snapshot,
)
from plmrf.inference.mcmc.ensemble import Ensemble
from plmrf.mrf.field import RandomField

# On a large lattice a method stops after this many site updates, but never before _MIN_STEP_LIMIT steps.
_MAX_UPDATES, _MIN_STEP_LIMIT = 2**37, 128
_MAX_STEPS_PER_REPORT = 16
_MONITOR_UPDATES_PER_RUN = 12
_SNAPSHOT_COUNT = 3  # Snapshots are a factor of √2 apart, so the oldest of three is from half the run.


@dataclass(frozen=True, slots=True, kw_only=True)
class ChainMethod:
    name: str
    unit: str
    create_ensemble: Callable[[RandomField, Pixels, RunContext], Ensemble]
    max_step_count: int
    sweeps_per_step: float  # the cost of one step
    # No information crosses a large window during the run, so a window of a uniform field mixes as the whole does.
    is_local: bool = False
    # The images are not the whole state, so the ensemble cannot be rebuilt from them. It takes one field at a time.
    has_auxiliary_state: bool = False


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class BurnIn:
    """The fields whose pilot runs ended at the same step."""

    field_indices: Integers
    ensemble: Ensemble
    step_count: int
    mixing_time: int  # the step at which the chains no longer depended on their initial states
    failure: Diagnostic | None


def run_burn_in(field: RandomField, replica_count: int, method: ChainMethod, context: RunContext) -> Iterator[BurnIn]:
    """Yield fields as they converge, and last those that exhaust the budget."""
    indices, monitor = np.arange(field.field_count), FrozenSiteMonitor(field)
    ensemble = method.create_ensemble(
        field, create_dispersed_states(field, len(indices) * replica_count, context.rng), context
    )
    updates_per_step = replica_count * field.lattice.site_count * method.sweeps_per_step
    step_limit = context.budget * min(method.max_step_count, max(_MIN_STEP_LIMIT, _MAX_UPDATES / updates_per_step))
    times, snapshots = [0], deque[Snapshot](maxlen=_SNAPSHOT_COUNT)

    def build_subensemble(is_kept: Mask) -> Ensemble:
        if is_kept.all():
            return ensemble
        images = ensemble.state.get_images().reshape(len(is_kept), -1, *field.lattice.shape)[is_kept]
        return method.create_ensemble(field.take_fields(is_kept), images.reshape(-1, *field.lattice.shape), context)

    with track_progress(method.name, f"{method.unit}s") as advance:
        while len(indices):
            times.append(round(2 ** ((len(times) + 1) / 2) + 0.1))
            for step_count in _advance_monitored(ensemble, monitor, *times[-2:]):
                advance(step_count)
            snapshots.append(take_snapshot(ensemble.state, field))
            if len(snapshots) < _SNAPSHOT_COUNT:
                continue
            failures = [
                test if test.is_failed else ensemble.diagnose_mixing() for test in monitor.diagnose_fields(times[-1])
            ]
            diagnose_convergence(snapshots[0], snapshots[-1], failures)
            is_converged = np.array([failure is None for failure in failures])
            is_running = ~is_converged & (times[-1] < step_limit)
            for is_finished in filter(np.any, (is_converged, ~is_converged & ~is_running)):
                yield BurnIn(
                    field_indices=indices[is_finished],
                    ensemble=build_subensemble(is_finished),
                    step_count=times[-1],
                    mixing_time=times[-_SNAPSHOT_COUNT],
                    failure=failures[is_finished.argmax()],
                )
            if is_running.any() and not is_running.all():
                ensemble, field = build_subensemble(is_running), field.take_fields(is_running)
                snapshots = deque((snapshot.take_fields(is_running) for snapshot in snapshots), _SNAPSHOT_COUNT)
                monitor.keep_fields(is_running)
            indices = indices[is_running]


def _advance_monitored(ensemble: Ensemble, monitor: FrozenSiteMonitor, start: int, stop: int) -> Iterator[int]:
    """Advance from step `start` to step `stop`, and yield the length of each part."""
    is_monitored = monitor.is_active.any()
    part_length = (
        min(_MAX_STEPS_PER_REPORT, stop // _MONITOR_UPDATES_PER_RUN) if is_monitored else _MAX_STEPS_PER_REPORT
    )
    for part in split_range(stop - start, part_length):
        ensemble.advance_chains(part.stop - part.start)
        if monitor.is_active.any():
            monitor.update_sites(ensemble.state, start + part.stop)
        yield part.stop - part.start
