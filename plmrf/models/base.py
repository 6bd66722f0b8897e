"""What `evaluate` and `sample` need from any kind of model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from plmrf.core.arrays import Floats, Integers
from plmrf.core.context import RunContext
from plmrf.counts.chunks import Chunk
from plmrf.data.batch import Batch, BatchSource
from plmrf.mrf.field import RandomField
from plmrf.mrf.structure import Structure
from plmrf.mrf.theta import Domain, Theta
lazy from plmrf.inference.mcmc.short_run import ShortRun
lazy from plmrf.inference.results import SampleRequest, SampleResult
lazy from plmrf.models.partitions import PartitionCache

type FieldSampler = Callable[[RandomField, SampleRequest, RunContext], SampleResult]
# A dataclass evaluates its annotations, but not this alias, so the samplers are imported only when they are used.
type OptionalShortRun = ShortRun | None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Component:
    theta: Theta
    standard_errors: Theta | None = None
    weight: float = 1.0
    label: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ImageScores:
    """One value per image. A pixel with an unobserved neighbour has no row, so it has no conditional score.

    The log-likelihood is `log_potential` + log Z[`clamped_index`] − log Z[`partition_index`], where the indices
    refer to a `PartitionCache`, and −1 stands for a log Z of 0.
    """

    row_count: Floats
    log_pseudolikelihood: Floats
    error_count: Floats  # of the pixels that their neighbours predict wrongly; a tie counts as half
    log_potential: Floats
    log_potential_error: Floats | float = 0.0
    partition_index: Integers
    clamped_index: Integers


class Distribution(Protocol):
    @property
    def structure(self) -> Structure: ...

    @property
    def components(self) -> tuple[Component, ...]: ...

    @property
    def has_edges(self) -> bool:
        """Whether the field ends where an image does. If it continues, an image has no likelihood."""

    @property
    def short_run(self) -> ShortRun | None:
        """The runs to which θ was fitted; None if it describes an equilibrium."""

    @property
    def sampler(self) -> FieldSampler:
        """The sampler that defines the distribution's samples."""

    def embed_images(self, source: BatchSource) -> BatchSource:
        """Return the images with the unobserved sites around them that their cliques reach."""

    def score_images(self, chunk: Chunk, partitions: PartitionCache, context: RunContext) -> ImageScores: ...

    def compute_local_field(self, batch: Batch, partitions: PartitionCache, context: RunContext) -> Floats:
        """Return half the log odds of each pixel being 1, given the rest of its image."""

    def draw_samples(
        self,
        domain: Domain,
        log_odds: Floats | None,
        request: SampleRequest,
        sampler: FieldSampler,
        partitions: PartitionCache,
    ) -> SampleResult:
        """Sample each field of `domain`, or each image of the evidence `log_odds`."""
