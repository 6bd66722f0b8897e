"""Posterior-predictive checks: statistics of the data against an envelope from equilibrium samples."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Json, Pixels, Spins, convert_to_spins, divide_up, sigmoid
from plmrf.core.context import RunContext
from plmrf.counts.chunks import iterate_chunks
from plmrf.data.batch import BatchList, BatchSource
from plmrf.evaluation.examples import MAX_EXAMPLE_COUNT, MAX_EXAMPLE_PIXELS, Examples, sample_examples
from plmrf.evaluation.statistics import Statistic, compute_statistics
from plmrf.inference.results import SampleRequest, SampleResult
from plmrf.inference.selection import draw_samples
from plmrf.models.base import Component
from plmrf.models.model import Model
from plmrf.models.partitions import PartitionCache
from plmrf.mrf.theta import Domain

# Wide enough that about a hundred statistics of a correct model all lie inside with a probability of 99%.
_ENVELOPE_Z_SCORE = 3.9
_MIN_SAMPLE_COUNT, _MAX_SHAPE_COUNT = 32, 8
_MARGIN_SHARE = 1 / 8
_CALIBRATION_BIN_COUNT = 10
_MIN_MOMENT_MISMATCH = 0.05


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Envelope:
    title: str
    labels: list[str]
    data_means: Floats
    model_means: Floats
    half_widths: Floats

    @property
    def is_inside(self) -> bool:
        return bool(np.all(np.abs(self.z_scores) <= _ENVELOPE_Z_SCORE))

    @property
    def z_scores(self) -> Floats:
        """The model's differences from the data, in the standard errors on which the envelope is based."""
        return _ENVELOPE_Z_SCORE * (self.model_means - self.data_means) / self.half_widths


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class CheckResult:
    envelopes: dict[str, Envelope]
    calibration: Json
    samples: SampleResult
    data_spins: Spins
    sample_spins: Spins
    domain: Domain
    checked_share: float = 1.0  # of the data's pixels, by the shapes that were checked

    @property
    def is_passing(self) -> bool:
        return not self.samples.failures and all(envelope.is_inside for envelope in self.envelopes.values())


def run_checks(model: Model, source: BatchSource, context: RunContext) -> CheckResult:
    """Check the commonest image shapes in turn. Return the first that fails, or else the commonest."""
    groups = source.scan(lambda batches: sample_examples(batches, context.rng, allows_windows=not model.site_shape))
    results = []
    for examples in groups[:_MAX_SHAPE_COUNT]:
        results.append(_check_examples(model, examples, context))
        if not results[-1].is_passing:
            return results[-1]
    pixel_counts = [examples.pixel_count for examples in groups]
    return copy.replace(results[0], checked_share=sum(pixel_counts[:_MAX_SHAPE_COUNT]) / sum(pixel_counts))


def _check_examples(model: Model, examples: Examples, context: RunContext) -> CheckResult:
    batch, distribution = examples.batch, model.distribution
    batch = batch.convert_to_volumes() if len(batch.shape) < model.ndim else batch
    lattice = distribution.structure.build_lattice(batch.shape)
    lattice = copy.replace(lattice, is_periodic=False) if examples.is_windowed else lattice
    domain = Domain(lattice=lattice, mask=batch.mask, covariates=batch.covariates)
    sample_count = int(np.clip(MAX_EXAMPLE_PIXELS // lattice.site_count, _MIN_SAMPLE_COUNT, 2 * MAX_EXAMPLE_COUNT))
    # Samples lose the same pixels as the data, so each pattern of observed pixels needs equally many.
    pattern_count = max(domain.field_count, 1 if batch.observed is None else len(batch.observed))
    sample_count = divide_up(sample_count, pattern_count) * pattern_count
    partitions = PartitionCache(model.log_partitions, context, is_required=True)
    request = SampleRequest(count=sample_count // domain.field_count)
    samples = distribution.draw_samples(domain, None, request, distribution.sampler, partitions)
    observed = None if batch.observed is None else batch.observed.repeat(sample_count // len(batch.observed), axis=0)
    # A window's edge is a boundary in the samples but not in the data, so both lose a margin.
    margins = [
        int(side * _MARGIN_SHARE) if examples.is_windowed and distribution.has_edges else 0 for side in batch.shape
    ]
    interior = (slice(None), *(slice(margin, -margin or None) for margin in margins))
    data_spins, sample_spins = batch.compute_spins()[interior], convert_to_spins(samples.values, observed)[interior]
    inner_lattice = copy.replace(lattice, shape=data_spins.shape[1:])
    data_statistics, sample_statistics = (
        compute_statistics(inner_lattice, values) for values in (data_spins, sample_spins)
    )
    embedded = distribution.embed_images(BatchList([copy.replace(batch, slab_start=None)])).scan(next)
    local_field, spins = distribution.compute_local_field(embedded, partitions, context), embedded.compute_spins()
    (chunk,) = iterate_chunks([embedded], lattice.cliques, is_periodic=lattice.is_periodic)
    is_complete = chunk.compute_complete_mask()
    return CheckResult(
        envelopes={
            name: _build_envelope(statistic, sample_statistics[name]) for name, statistic in data_statistics.items()
        },
        calibration=_compute_calibration(
            local_field[interior], (spins if is_complete is None else spins * is_complete)[interior]
        ),
        samples=samples,
        data_spins=data_spins,
        sample_spins=sample_spins,
        domain=domain,
    )


def compute_component_means(
    components: Sequence[Component], domain: Domain, context: RunContext
) -> list[Floats | None]:
    """Return each component's mean image on the first field of `domain`, or None where its sampler failed."""

    def compute_mean(component: Component, task_context: RunContext) -> Floats | None:
        field = component.theta.build_field(domain.take_fields([0]))
        result = draw_samples(field, SampleRequest(count=2 * _MIN_SAMPLE_COUNT, is_mean=True), task_context)
        return None if result.failures else result.values[0]

    return list(context.map_tasks(compute_mean, components))


def _build_envelope(data: Statistic, samples: Statistic) -> Envelope:
    """The spread comes from the samples, so that heterogeneous data cannot widen its own envelope."""
    image_count, sample_count, means = len(data.values), len(samples.values), data.values.mean(axis=0)
    standard_errors = samples.values.std(axis=0) * math.sqrt(1 / image_count + 1 / sample_count)
    half_widths = _ENVELOPE_Z_SCORE * (1 + 4 / sample_count) * standard_errors + 2 * data.resolution / min(
        image_count, sample_count
    )
    if image_count > max(sample_count // 8, _MIN_SAMPLE_COUNT // 2):
        # One of so many images may be in a rare state that no sample reached.
        half_widths += np.abs(data.values - means).max(axis=0) / image_count
    return Envelope(
        title=data.title,
        labels=data.labels,
        data_means=means,
        model_means=samples.values.mean(axis=0),
        half_widths=half_widths,
    )


def _compute_calibration(local_field: Floats, spins: Spins) -> Json:
    """Bin the pixels by their predicted probability of being 1, and compare it with their share of ones."""
    probabilities, ones = sigmoid(2 * local_field[spins != 0]), spins[spins != 0] > 0
    bins = np.minimum((probabilities * _CALIBRATION_BIN_COUNT).astype(int), _CALIBRATION_BIN_COUNT - 1)
    counts = np.bincount(bins)
    predicted, observed = (
        (np.bincount(bins, values)[counts > 0] / counts[counts > 0]).tolist() for values in (probabilities, ones)
    )
    return {"predicted": predicted, "observed": observed, "pixels": counts[counts > 0].tolist()}


def find_moment_mismatch(model: Model, domain: Domain, images: Pixels) -> tuple[int, float] | None:
    """Return a term whose mean in `images` is far from its mean in the training data, and the former mean."""
    if model.data.get("moments") is None:
        return None
    spins = convert_to_spins(images[: max(1, MAX_EXAMPLE_PIXELS // domain.lattice.site_count)], domain.mask)
    counts, moments = domain.lattice.sum_terms(np.abs(spins[:1]))[0], domain.lattice.compute_moments(spins)
    # The spread of a few samples is unknown, so only a gross difference counts then.
    noise = 4 * moments.std(axis=0) / math.sqrt(len(spins)) + 0.3 / len(spins) + 4 / np.sqrt(1 + counts * len(spins))
    expected = np.array(model.data["moments"])
    is_compared = (counts > 0) & (expected != 0)  # A term that fitted in no training image is recorded as 0.
    is_compared[0] = True
    excess = (np.abs(moments.mean(axis=0) - expected) - noise) * is_compared
    term = 0 if excess[0] >= _MIN_MOMENT_MISMATCH else int(excess.argmax())
    return (term, float(moments[:, term].mean())) if excess[term] >= _MIN_MOMENT_MISMATCH else None
