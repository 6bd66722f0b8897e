"""A finite mixture of Markov random fields as a `Distribution`. A model per label is a mixture with labels."""

import copy
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plmrf.core.arrays import Array, Floats, Integers, normalise_log_weights
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic
from plmrf.counts.chunks import Chunk
from plmrf.data.batch import Batch, BatchSource
from plmrf.inference.evidence import estimate_log_evidence
from plmrf.inference.mcmc.state import create_state
from plmrf.inference.mcmc.statistics import sum_flip_odds
from plmrf.inference.results import SampleRequest, SampleResult
from plmrf.inference.selection import draw_samples
from plmrf.models.base import Component, FieldSampler, ImageScores
from plmrf.models.markov import compute_conditional_scores
from plmrf.models.partitions import NO_PARTITION, PartitionCache
from plmrf.models.posterior import build_domain, build_fields, compute_log_joint, compute_log_priors, get_log_weights
from plmrf.mrf.structure import Structure
from plmrf.mrf.theta import Domain

_NEGLIGIBLE_MEAN_WEIGHT = 2e-3  # relative to the largest weight


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Mixture:
    """p(s) = Σ weight · p(s | component). Even a conditional probability needs every component's log Z."""

    structure: Structure
    components: tuple[Component, ...]
    short_run: ClassVar[None] = None
    has_edges: ClassVar[bool] = True

    @property
    def sampler(self) -> FieldSampler:
        return draw_samples

    def embed_images(self, source: BatchSource) -> BatchSource:
        return source

    def score_images(self, chunk: Chunk, partitions: PartitionCache, context: RunContext) -> ImageScores:
        batch, is_complete = chunk.batch, chunk.compute_complete_mask()
        joint = compute_log_joint(self, batch, partitions, context)
        posteriors, log_likelihoods = normalise_log_weights(joint.values)
        spins = batch.compute_spins() if is_complete is None else batch.compute_spins() * is_complete
        scores = compute_conditional_scores(spins, self._compute_margins(batch, posteriors, context) * np.abs(spins))
        row_count, log_pseudolikelihood, error_count = (
            values.reshape(len(spins), -1).sum(axis=1, dtype=float) for values in scores
        )
        return ImageScores(
            row_count=row_count,
            log_pseudolikelihood=log_pseudolikelihood,
            error_count=error_count,
            log_potential=log_likelihoods,
            log_potential_error=(posteriors * joint.errors).sum(axis=1),
            partition_index=np.full(len(spins), NO_PARTITION),
            clamped_index=np.full(len(spins), NO_PARTITION),
        )

    def compute_local_field(self, batch: Batch, partitions: PartitionCache, context: RunContext) -> Floats:
        joint = compute_log_joint(self, batch, partitions, context, is_precise=False)
        return self._compute_margins(batch, normalise_log_weights(joint.values)[0], context) * batch.compute_spins()

    def draw_samples(
        self,
        domain: Domain,
        log_odds: Floats | None,
        request: SampleRequest,
        sampler: FieldSampler,
        partitions: PartitionCache,
    ) -> SampleResult:
        """Draw a component for each sample from its posterior, then the image from that component."""
        fields, context = build_fields(self, domain), partitions.context
        log_weights, failures = np.tile(get_log_weights(self), (domain.field_count, 1)), tuple[Diagnostic, ...]()
        if log_odds is not None:
            evidence = estimate_log_evidence(
                fields, compute_log_priors(self, domain, partitions).values, log_odds, context
            )
            log_weights, failures = evidence.values, evidence.failures
        weights = normalise_log_weights(log_weights)[0]
        if request.is_mean:
            weights *= (
                weights > _NEGLIGIBLE_MEAN_WEIGHT * weights.max(axis=1, keepdims=True) if log_odds is not None else 1
            )
            counts, weights = request.count * (weights > 0), weights / weights.sum(axis=1, keepdims=True)
        else:
            counts = context.rng.multinomial(request.count, weights)

        def sample_component(component: int, task_context: RunContext) -> SampleResult:
            images = np.flatnonzero(counts[:, component])
            field = fields[component].take_fields(images)
            field = field if log_odds is None else field.add_evidence(log_odds[images])
            return sampler(field, copy.replace(request, count=int(counts[:, component].max())), task_context)

        components = np.flatnonzero(counts.any(axis=0)).tolist()
        results = dict(zip(components, context.map_tasks(sample_component, components)))
        values = {
            component: result.values.reshape(np.count_nonzero(counts[:, component]), -1, *domain.lattice.shape)
            for component, result in results.items()
        }
        failed = [result for result in results.values() if result.failures]
        return SampleResult(
            values=_average_means(values, weights) if request.is_mean else _shuffle_samples(values, counts, context),
            method_descriptions=tuple(
                dict.fromkeys(result.method_descriptions[0] for result in failed or results.values())
            ),
            failures=failures or (failed[0].failures if failed else ()),
            is_checked=all(result.is_checked for result in results.values()),
        )

    def _compute_margins(self, batch: Batch, posteriors: Floats, context: RunContext) -> Floats:
        """Return half the log odds of each pixel's own value, given the rest of its image."""
        fields = build_fields(self, build_domain(self, batch))
        state = create_state(copy.replace(fields[0], mask=batch.observed), batch.pixels, context)
        return np.log(sum_flip_odds(state, fields, posteriors)) / -2


def _average_means(means: dict[int, Floats], weights: Floats) -> Floats:
    total = np.zeros((len(weights), *next(iter(means.values())).shape[2:]))
    for component, values in means.items():
        images = np.flatnonzero(weights[:, component])
        total[images] += (values[:, 0].T * weights[images, component]).T
    return total.astype(np.float32).clip(0, 1)


def _shuffle_samples(samples: dict[int, Array], counts: Integers, context: RunContext) -> Array:
    """Return `counts[image, component]` of each component's samples for each image, in random order."""
    assignments = np.tile(np.arange(counts.shape[1]), len(counts)).repeat(counts.ravel()).reshape(len(counts), -1)
    assignments = context.rng.permuted(assignments, axis=1)
    result = np.empty((*assignments.shape, *next(iter(samples.values())).shape[2:]), np.uint8)
    for component, values in samples.items():
        used_counts = counts[counts[:, component] > 0, component]
        result[assignments == component] = values[np.arange(values.shape[1]) < used_counts[:, None]]
    return result.reshape(-1, *result.shape[2:])
