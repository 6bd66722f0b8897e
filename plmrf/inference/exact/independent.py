"""The closed form of a field that has no cliques."""

from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Pixels, sigmoid, split_range
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic
from plmrf.inference.results import LogPartition
from plmrf.mrf.field import RandomField

_PIXELS_PER_PART = 2**22


@dataclass(frozen=True, slots=True, eq=False)
class IndependentSites:
    field: RandomField

    @property
    def log_partition(self) -> LogPartition:
        (log_z,) = self.field.compute_independent_log_partitions(self.field.bias)
        return LogPartition(value=float(log_z), error=1e-13 * abs(log_z), method_description="closed form")

    def compute_marginals(self) -> Floats:
        means = np.tanh(self.field.bias) * self.field.compute_free_mask()
        return means if self.field.clamped is None else means + self.field.clamped

    def draw_samples(self, sample_count: int, context: RunContext) -> tuple[Pixels, tuple[Diagnostic, ...]]:
        images, probabilities = (
            np.empty((sample_count, *self.field.lattice.shape), np.uint8),
            sigmoid(2 * self.field.bias),
        )
        for part in split_range(sample_count, _PIXELS_PER_PART // self.field.lattice.site_count):
            images[part] = context.rng.random(images[part].shape) < probabilities
        return self.field.apply_constraints(images), ()
