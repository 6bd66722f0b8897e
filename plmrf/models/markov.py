"""A single Markov random field as a `Distribution`."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from plmrf.core.arrays import Floats, Integers, Spins, log_sigmoid
from plmrf.core.context import RunContext
from plmrf.core.parallel import map_ordered
from plmrf.counts.chunks import Chunk
from plmrf.counts.patterns import decode_features, encode_patterns, is_tabulable
from plmrf.data.batch import Batch, BatchSource
from plmrf.models.base import Component, FieldSampler, ImageScores, OptionalShortRun
from plmrf.mrf.structure import Structure
from plmrf.mrf.theta import Domain, Theta
lazy from plmrf.inference.mcmc.short_run import sample_short_runs
lazy from plmrf.inference.results import SampleRequest, SampleResult
lazy from plmrf.inference.selection import draw_samples
lazy from plmrf.models.partitions import NO_PARTITION, PartitionCache

_PIXELS_PER_PART = 2**18


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class MarkovField:
    structure: Structure
    components: tuple[Component]
    short_run: OptionalShortRun = None
    has_edges: ClassVar[bool] = True

    @property
    def theta(self) -> Theta:
        return self.components[0].theta

    @property
    def sampler(self) -> FieldSampler:
        return partial(sample_short_runs, self.short_run, float(self.theta.h)) if self.short_run else draw_samples

    def embed_images(self, source: BatchSource) -> BatchSource:
        return source

    def score_images(self, chunk: Chunk, partitions: PartitionCache, context: RunContext) -> ImageScores:
        partition_index, clamped_index = self._register_fields(chunk, partitions)
        is_uniform = not (self.theta.site_shape or self.theta.covariates) and chunk.batch.unobserved is None
        score_part = self._score_patterns if is_uniform and is_tabulable(self.theta.cliques) else self._score_sites
        sums = np.zeros((chunk.shape[0], 4))
        for part, part_sums in map_ordered(
            lambda part: (part, score_part(part)), chunk.split_images(_PIXELS_PER_PART), context.jobs
        ):
            sums[part.batch.first_index - chunk.batch.first_index :][: len(part_sums)] += part_sums
        return ImageScores(
            row_count=sums[:, 0],
            log_pseudolikelihood=sums[:, 1],
            error_count=sums[:, 2],
            log_potential=np.where(clamped_index == NO_PARTITION, sums[:, 3], 0),
            partition_index=partition_index,
            clamped_index=clamped_index,
        )

    def compute_local_field(self, batch: Batch, partitions: PartitionCache, context: RunContext) -> Floats:
        domain = Domain(lattice=self.structure.build_lattice(batch.shape), covariates=batch.covariates)
        return self.theta.build_field(domain).compute_local_field(batch.compute_spins())

    def draw_samples(
        self,
        domain: Domain,
        log_odds: Floats | None,
        request: SampleRequest,
        sampler: FieldSampler,
        partitions: PartitionCache,
    ) -> SampleResult:
        field = copy.replace(self.theta.build_field(domain), density=request.density)
        return sampler(field if log_odds is None else field.add_evidence(log_odds), request, partitions.context)

    def _register_fields(self, chunk: Chunk, partitions: PartitionCache) -> tuple[Integers, Integers]:
        """The likelihood of an image with unobserved pixels sums over them, which is the log Z of a clamped field."""
        batch, image_count = chunk.batch, chunk.shape[0]
        partition_index, clamped_index = np.full((2, image_count), NO_PARTITION)
        if partitions.is_enabled:
            field = self.theta.build_field(Domain(lattice=chunk.lattice, mask=batch.mask, covariates=batch.covariates))
            partition_index[:] = partitions.register_fields(
                field, range(batch.first_index, batch.first_index + image_count)
            )
            if batch.unobserved is not None and len(incomplete := np.flatnonzero(batch.is_incomplete)):
                clamped = field.take_fields(incomplete).clamp_sites(batch.compute_spins()[incomplete])
                clamped_index[incomplete] = partitions.register_fields(clamped)
        return partition_index, clamped_index

    def _score_patterns(self, part: Chunk) -> Floats:
        """The fast path: each image's histogram of patterns, times a table of their scores."""
        features, spins, coefficients = (
            decode_features(len(self.theta.cliques)),
            part.batch.compute_spins(),
            self.theta.coefficients,
        )
        margins = coefficients @ features
        # Each pair appears in the margins of both its sites.
        table = np.column_stack(
            [*compute_conditional_scores(features[0], margins), (margins + coefficients[0] * features[0]) / 2]
        )
        codes = encode_patterns(spins[:, part.core], part.compute_neighbour_sums(spins)).reshape(len(spins), -1)
        if 8 * codes.shape[1] < len(table):
            return table[codes].sum(axis=1)
        indices = codes + len(table) * np.arange(len(codes))[:, None]
        return np.bincount(indices.ravel(), minlength=len(codes) * len(table)).reshape(len(codes), -1) @ table

    def _score_sites(self, part: Chunk) -> Floats:
        theta, batch = self.theta, part.batch
        if theta.site_shape:
            rows = part.first_row - part.core.start + np.arange(batch.shape[0])
            theta = copy.replace(theta, coefficients=theta.coefficients.take(rows, axis=1, mode="wrap"))
        field, spins = (
            theta.build_field(Domain(lattice=part.lattice, covariates=batch.covariates)),
            batch.compute_spins(),
        )
        is_complete = part.compute_complete_mask()
        scored_spins = spins[:, part.core] if is_complete is None else spins[:, part.core] * is_complete
        scores = compute_conditional_scores(scored_spins, scored_spins * field.compute_local_field(spins)[:, part.core])
        sums = [values.reshape(len(spins), -1).sum(axis=1, dtype=float) for values in scores]
        return np.column_stack([*sums, field.compute_log_potential(spins, part.core)])


def compute_conditional_scores(spins: Spins, margins: Floats) -> tuple[Spins, Floats, Floats]:
    """Return whether each pixel is scored, its log conditional probability, and whether it is predicted wrongly."""
    is_scored = np.abs(spins)
    return is_scored, is_scored * log_sigmoid(2 * margins), (is_scored - np.sign(margins)) / 2
