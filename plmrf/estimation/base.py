"""The interface of every estimator: `(FitProblem, RunContext) -> FitResult`."""

from __future__ import annotations  # A dataclass would otherwise evaluate them, and import their modules.

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from plmrf.core.arrays import Floats, Shape
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic
from plmrf.core.errors import UnsupportedModelError
from plmrf.core.options import Boundary, Method, Parameters
from plmrf.counts.design_matrix import ChunkSource, DesignMatrix, TermTotals
from plmrf.counts.patterns import is_tabulable
from plmrf.counts.rows import Loss, evaluate_loss
from plmrf.counts.tied import build_histogram, build_streamed_matrix
from plmrf.data.batch import Batch, BatchSource, MappedSource, join_slabs
from plmrf.estimation.sandwich import StandardErrors
from plmrf.models.base import Component, Distribution, OptionalShortRun
from plmrf.models.document import create_distribution
from plmrf.mrf.parameterisation import Parameterisation, create_parameterisation
from plmrf.mrf.structure import Structure
lazy from plmrf.counts.per_site import build_site_matrix
lazy from plmrf.data.store import store_images
lazy from plmrf.data.tiles import sample_tiles
lazy from plmrf.inference.results import LogPartition


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingData:
    """Images with the structure to fit. The first pass is cached, so that several fits can share it."""

    source: BatchSource
    structure: Structure
    jobs: int = 1
    is_weighted: bool = False
    allows_imputation: ClassVar[bool] = True

    @property
    def counted_source(self) -> BatchSource:
        """The images from which the design matrix is built."""
        return self.source

    @cached_property
    def design_matrix(self) -> DesignMatrix:
        structure = self.structure
        chunks = ChunkSource(
            self.counted_source, structure.cliques, self.jobs, is_periodic=structure.boundary is Boundary.PERIODIC
        )
        if structure.parameters is Parameters.PER_PIXEL:
            return build_site_matrix(chunks)
        if is_tabulable(structure.cliques) and not (structure.covariate_names or self.is_weighted):
            return build_histogram(chunks)
        return build_streamed_matrix(chunks, is_centred=structure.has_bias)

    @cached_property
    def totals(self) -> TermTotals:
        return self.design_matrix.totals

    def sample_tiles(self, max_site_count: int, pixel_count: int) -> list[Batch]:
        """Return evenly spaced tiles, with about `pixel_count` pixels in all."""
        stride = self.source.size_hint[1] // pixel_count
        return self.source.scan(lambda batches: sample_tiles(join_slabs(batches), max_site_count, stride))

    def check_fully_observed(self) -> None:
        if self.has_unobserved_pixels:
            raise UnsupportedModelError("unobserved pixels")

    @property
    def has_unobserved_pixels(self) -> bool:
        """Whether unobserved pixels cost the pseudolikelihood any rows."""
        return self.totals.row_count < self.totals.counts[0].sum()

    def build_parameterisation(self) -> Parameterisation:
        """A term that the data never observes is not estimated."""
        structure, is_free = self.structure, self.totals.counts > 0
        is_free[0] &= structure.has_bias
        return create_parameterisation(structure.parameters, structure.cliques, is_free, structure.covariate_names)

    def round_weights(self) -> TrainingData:
        """Resample the images systematically, which allows a pattern histogram. It serves only as a starting point."""
        if not self.is_weighted:
            return self

        def resample_batches(batches: Iterator[Batch]) -> Iterator[Batch]:
            total = 0.5
            for batch in batches:
                assert batch.weights is not None
                totals = np.cumsum([total, *batch.weights])
                total = totals[-1]
                if len(indices := np.flatnonzero(np.diff(np.floor(totals)))):
                    yield copy.replace(batch.take_images(indices), weights=None)

        return copy.replace(self, source=store_images(MappedSource(self.source, resample_batches)), is_weighted=False)

    def drop_unobserved_pixels(self) -> TrainingData:
        """Treat unobserved pixels as absent. That biases θ, so it serves only as a starting point."""
        if not self.has_unobserved_pixels:
            return self
        source = MappedSource(
            self.source,
            lambda batches: (copy.replace(batch, mask=batch.observed, unobserved=None) for batch in batches),
        )
        return copy.replace(self, source=source)


@dataclass(frozen=True, slots=True, eq=False)
class Ridge:
    """The penalty Σ strength / 2 · (θ − centre)²."""

    strength: Floats | float
    centre: Floats | float = 0.0

    @property
    def is_zero(self) -> bool:
        return not np.any(self.strength)

    def compute_value(self, theta: Floats) -> float:
        return float(self.compute_gradient(theta) @ (theta - self.centre)) / 2

    def compute_gradient(self, theta: Floats) -> Floats:
        return self.strength * (theta - self.centre)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Iterate:
    theta: Floats
    residual: float  # The fit ends when this is below `tolerance`, and its final checks pass.
    tolerance: float
    objective: float | None = None
    components: tuple[FitResult, ...] = ()


def ignore_iterate(iterate: Iterate) -> None:
    """The default of `FitProblem.report_iterate`."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class FitProblem:
    data: TrainingData
    parameterisation: Parameterisation
    penalty: Ridge
    initial_theta: Floats | None = None
    loss: Loss = evaluate_loss  # of one pixel, for the conditional estimators
    block_shape: Shape = ()  # for the composite likelihood
    sweep_count: int = 1  # for contrastive divergence
    is_partial: bool = False  # A search needs only an improved θ, so the estimator may stop early and skip its checks.
    report_iterate: Callable[[Iterate], None] = ignore_iterate

    def build_distribution(self, results: Sequence[FitResult]) -> Distribution:
        """Return the distribution with one component for each of `results`."""
        expand = self.parameterisation.expand_parameters
        components = tuple(
            Component(
                theta=expand(result.theta),
                standard_errors=None
                if (errors := result.standard_errors) is None or errors.values is None
                else expand(errors.values),
                weight=result.weight,
                label=result.label,
            )
            for result in results
        )
        return create_distribution(self.data.structure, components, results[0].short_run)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class MomentMatch:
    """How closely a likelihood fit reproduces the data's moments, less the penalty's gradient."""

    residuals: Floats
    tolerance: float
    sample_count: int | None = None  # None: the moments are exact. Otherwise `tolerance` is in standard deviations.


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class FitResult:
    theta: Floats
    objective: float | None = None  # without the penalty
    standard_errors: StandardErrors | None = None
    moment_match: MomentMatch | None = None
    failures: tuple[Diagnostic, ...] = ()
    log_partitions: Mapping[str, LogPartition] = frozendict()  # by the digest of the field
    short_run: OptionalShortRun = None
    method: Method | None = None  # if the estimator chose one
    # A mixture has a result for each component, with its weight and label. Its `theta` joins theirs.
    components: tuple[FitResult, ...] = ()
    weight: float = 1.0
    label: str | None = None


type Estimator = Callable[[FitProblem, RunContext], FitResult]
