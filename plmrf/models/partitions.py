"""The distinct fields that a model has on a dataset, and their log partition functions."""

import copy
import dataclasses
import hashlib
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Integers
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, raise_for_failures
from plmrf.core.errors import SizeLimitError, check_limit
from plmrf.core.limits import MAX_ANNEALING_SITES, MAX_CONTRACTION_SITES, MAX_PARTITION_CACHE_SITES
from plmrf.core.progress import track_progress
from plmrf.inference.exact.contraction import is_contractible
from plmrf.inference.results import LogPartition
from plmrf.inference.selection import (
    CHEAP_COST,
    MANY_FIELD_SOLVERS,
    MAX_COST,
    ROUGH_SOLVERS,
    SOLVERS,
    compute_log_partition,
    estimate_exact_cost,
    is_log_partition_feasible,
)
from plmrf.mrf.field import RandomField

NO_PARTITION = -1
_MAX_RANGE_COUNT = 100
_FEW_FIELD_COUNT = 5


def compute_field_digest(single: RandomField) -> str:
    """Identify one field by its lattice and all its arrays, so that an edited θ never gets a stale log Z."""
    digest = hashlib.sha256(repr((single.lattice.shape, single.lattice.cliques, single.lattice.is_periodic)).encode())
    for array in (single.bias, single.couplings, single.mask, single.clamped):
        digest.update(b"-" if array is None else repr(array.shape).encode() + (array + 0).tobytes())
    return f"sha256:{digest.hexdigest()}"


@dataclass(slots=True, kw_only=True, eq=False)
class PartitionEntry:
    field: RandomField
    digest: str
    log_partition: LogPartition | None
    image_count: int = 0
    image_ranges: list[list[int]] = dataclasses.field(default_factory=list)  # the first few, as [start, stop)

    def add_images(self, start: int, stop: int) -> None:
        self.image_count += stop - start
        if self.image_ranges and self.image_ranges[-1][1] == start:
            self.image_ranges[-1][1] = stop
        elif len(self.image_ranges) < _MAX_RANGE_COUNT:
            self.image_ranges.append([start, stop])


class PartitionCache:
    """Fields are registered during a pass over the data, and solved after it, when their total cost is known.

    `is_required` is True to insist on log Z, False to skip it, and None to compute it only if that is cheap.
    Reliable results are read from and added to `known`, by digest. `is_rough` selects quick, unchecked estimates.
    """

    def __init__(
        self,
        known: MutableMapping[str, LogPartition],
        context: RunContext,
        *,
        is_required: bool | None,
        is_rough: bool = False,
    ) -> None:
        self.entries: list[PartitionEntry] = []
        self.is_enabled, self.is_required = is_required is not False, bool(is_required)
        self._known, self.context, self._is_rough = known, context, is_rough
        self._indices: dict[str, int] = {}
        self._total_cost, self._site_count = 0.0, 0

    def register_fields(self, fields: RandomField, images: range | None = None) -> Integers:
        """Return the index of each field. `images` are the images that they score: all of them, or one each."""
        indices = np.full(fields.field_count, NO_PARTITION)
        for index in range(fields.field_count):
            if not self.is_enabled:
                break
            indices[index] = self._register_field(fields.take_fields([index]))
            if images and self.is_enabled:
                scored = images if fields.field_count == 1 else images[index : index + 1]
                self.entries[indices[index]].add_images(scored.start, scored.stop)
        return indices

    def check_feasible(self, single: RandomField) -> None:
        if self.is_required and not is_log_partition_feasible(single):
            limit = (
                MAX_CONTRACTION_SITES
                if is_contractible(copy.replace(single.lattice, shape=(1,) * single.lattice.ndim))
                else MAX_ANNEALING_SITES
            )
            raise SizeLimitError(
                "the pixel count of a lattice for this model's likelihood", single.lattice.site_count, limit
            )

    def disable_log_likelihood(self) -> None:
        self.is_enabled, self.entries = False, []

    def solve_fields(self) -> None:
        """Compute every missing log Z. Unless they are required, one unreliable result disables them all."""
        unsolved = [entry for entry in self.entries if entry.log_partition is None]
        if not unsolved:
            return
        max_cost = MAX_COST if self.is_required else 4 * CHEAP_COST
        solvers = (
            ROUGH_SOLVERS if self._is_rough else MANY_FIELD_SOLVERS if len(unsolved) > _FEW_FIELD_COUNT else SOLVERS
        )
        results = self.context.map_tasks(
            lambda entry, context: compute_log_partition(entry.field, context, max_cost, solvers), unsolved
        )
        with track_progress("computing log Z", "fields", len(unsolved)) as advance:
            for entry, result in zip(unsolved, results):
                if result is None or (result.failures and not self.is_required):
                    self.disable_log_likelihood()
                    return
                entry.log_partition = result
                if not result.failures and entry.field.clamped is None:
                    self._known[entry.digest] = result
                advance()

    def solve_immediately(self, fields: Sequence[RandomField], images: range | None = None) -> tuple[Floats, Floats]:
        """Return log Z and its error as (len(fields), field_count), for results that cannot do without them."""
        if not self.is_required:
            return PartitionCache(self._known, self.context, is_required=True).solve_immediately(fields)
        indices = np.array([self.register_fields(field, images) for field in fields])
        self.solve_fields()
        failures = self.list_failures() if self.is_enabled else [Diagnostic("the error of every method", np.inf, 0)]
        if not (self._is_rough and self.is_enabled):
            raise_for_failures("log Z", failures, "Try smaller images with --tile, or a fit with a larger --ridge")
        values, errors = np.array(
            [(result.value, result.error) for entry in self.entries if (result := entry.log_partition)]
        ).T
        return values[indices], errors[indices]

    def list_failures(self) -> list[Diagnostic]:
        return [*entry.log_partition.failures for entry in self.entries if entry.log_partition]

    def _register_field(self, single: RandomField) -> int:
        digest = compute_field_digest(single)
        if digest not in self._indices:
            self._indices[digest] = len(self.entries)
            self.entries.append(PartitionEntry(field=single, digest=digest, log_partition=self._known.get(digest)))
            self._site_count += single.lattice.site_count
            if digest not in self._known:
                self.check_feasible(single)
                self._total_cost += 0 if self.is_required else min(estimate_exact_cost(single), MAX_COST)
            if self.is_required:
                check_limit(
                    "the pixel count of the distinct fields for the likelihood",
                    self._site_count,
                    MAX_PARTITION_CACHE_SITES,
                )
            elif self._total_cost > CHEAP_COST or self._site_count > MAX_PARTITION_CACHE_SITES:
                self.disable_log_likelihood()
        return self._indices[digest]
