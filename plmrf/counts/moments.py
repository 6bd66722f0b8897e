"""Weighted sufficient statistics: the data's features, its distinct fields, and images to start chains from.

The gradient of the log-likelihood is `totals` − Σ weight · E[features] over the fields. An image with unobserved
pixels adds nothing to `totals`. Its features are unknown, so it adds a clamped field with a negative weight instead.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Integers, Mask, Pixels, Shape, Spins
from plmrf.core.errors import check_limit
from plmrf.core.limits import MAX_LIKELIHOOD_FIELD_SITES, MAX_LIKELIHOOD_SITES
from plmrf.counts.blocks import GROUP_COUNT
from plmrf.data.batch import Batch, BatchSource, concatenate_batches, join_slabs
from plmrf.mrf.lattice import Lattice
from plmrf.mrf.parameterisation import Parameterisation
from plmrf.mrf.theta import Domain

_MAX_EXAMPLE_COUNT, _MAX_EXAMPLE_PIXELS = 4096, 2**23
_FIELD_SITES = "the pixel count of the images with a mask, covariate or unobserved pixels of their own"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ShapeGroup:
    """Images of one shape, which share one field or have one each."""

    domain: Domain
    examples: Pixels  # some of the images; all of them if each has its own field
    # One entry per image, or per run if the images share a field: its run, its field and its weight.
    runs: Integers
    fields: Integers
    entry_weights: Floats

    @property
    def weights(self) -> Floats:
        """The total weight of each field."""
        return np.bincount(self.fields, self.entry_weights)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SufficientStatistics:
    groups: list[ShapeGroup]
    totals: Floats  # of each feature, over the fully observed images
    observed_totals: Floats  # of each feature, over every observed term
    observed_counts: Floats  # the number of those terms, or Σ|covariate|
    run_weights: Floats  # (run_count,): the image weight in each run of successive images
    run_totals: Floats | None  # (run_count, parameter_count), if requested

    @property
    def image_weight(self) -> float:
        return float(self.run_weights.sum())


def sum_features(parameterisation: Parameterisation, domain: Domain, spins: Spins, weights: Floats) -> Floats:
    """Return Σ weight · features over the images."""
    if (weights == weights[0]).all():
        sums = [term.sum(axis=0, dtype=np.int32) * weights[0] for term in domain.lattice.iterate_terms(spins)]
    else:
        sums = [np.einsum("n,n...->...", weights, term) for term in domain.lattice.iterate_terms(spins)]
    return parameterisation.reduce_moments(
        np.array(sums), [float(weights @ values) for values in _sum_covariates(domain, spins)]
    )


def _sum_covariates(domain: Domain, spins: Spins) -> list[Floats]:
    rows = spins.reshape(len(spins), -1)
    return [np.einsum("ns,ns->n", rows, values.reshape(len(values), -1)) for values in domain.covariates.values()]


def accumulate_statistics(
    source: BatchSource, parameterisation: Parameterisation, *, is_periodic: bool, has_run_totals: bool
) -> SufficientStatistics:
    """`source` must have been scanned, so that its image count is known."""
    image_count = source.size_hint[0]

    def check_shape(shape: Shape) -> None:
        check_limit("the pixel count of one lattice under the likelihood", math.prod(shape), MAX_LIKELIHOOD_SITES)

    def accumulate_batches(batches: Iterator[Batch]) -> SufficientStatistics:
        run_count, first_index = min(image_count, GROUP_COUNT), 0
        run_totals = np.zeros((run_count if has_run_totals else 1, parameterisation.parameter_count))
        observed_totals, observed_counts = np.zeros((2, parameterisation.parameter_count))
        builders: dict[Shape, _GroupBuilder] = {}
        for batch in join_slabs(batches, check_shape):
            lattice = Lattice(batch.shape, parameterisation.cliques, is_periodic)
            batch = copy.replace(batch, weights=np.ones(len(batch.pixels)) if batch.weights is None else batch.weights)
            runs = (first_index + np.arange(len(batch.pixels))) * run_count // image_count
            first_index += len(runs)
            is_incomplete = batch.is_incomplete
            for run, is_excluded, part in _split_batch(batch, runs * has_run_totals, is_incomplete):
                totals = _sum_batch_features(parameterisation, lattice, part)
                observed_totals += totals
                run_totals[run] += 0 if is_excluded else totals
            observed_counts += _count_observed_terms(parameterisation, lattice, batch)
            builders.setdefault(batch.shape, _GroupBuilder(lattice, image_count)).add_batch(batch, runs, is_incomplete)
        groups = [*builder.build_groups() for builder in builders.values()]
        return SufficientStatistics(
            groups=groups,
            totals=run_totals.sum(axis=0),
            observed_totals=observed_totals,
            observed_counts=observed_counts,
            run_weights=sum(np.bincount(group.runs, group.entry_weights.clip(0), run_count) for group in groups)
            + np.zeros(run_count),
            run_totals=run_totals if has_run_totals else None,
        )

    return source.scan(accumulate_batches)


def _split_batch(batch: Batch, runs: Integers, is_incomplete: Mask) -> Iterator[tuple[int, bool, Batch]]:
    keys = 2 * runs + is_incomplete
    for key in np.unique(keys).tolist():
        yield key // 2, bool(key % 2), batch.take_images(np.flatnonzero(keys == key))


def _sum_batch_features(parameterisation: Parameterisation, lattice: Lattice, batch: Batch) -> Floats:
    assert batch.weights is not None
    return sum_features(
        parameterisation, Domain(lattice=lattice, covariates=batch.covariates), batch.compute_spins(), batch.weights
    )


def _count_observed_terms(parameterisation: Parameterisation, lattice: Lattice, batch: Batch) -> Floats:
    assert batch.weights is not None
    domain = Domain(lattice=lattice, covariates={name: np.abs(values) for name, values in batch.covariates.items()})
    observed = np.ones((1, *batch.shape), bool) if batch.observed is None else batch.observed
    field_count = max(len(observed), domain.field_count)
    indicators = np.broadcast_to(observed, (field_count, *batch.shape)).view(np.int8)
    return sum_features(parameterisation, domain, indicators, batch.weights.reshape(field_count, -1).sum(axis=1))


class _GroupBuilder:
    """Collects the images of one shape, in bounded memory."""

    def __init__(self, lattice: Lattice, image_count: int) -> None:
        self._lattice, self._pixel_count = lattice, image_count * lattice.site_count
        self._stride = max(1, image_count // _MAX_EXAMPLE_COUNT, self._pixel_count // _MAX_EXAMPLE_PIXELS)
        self._examples: list[Batch] = []
        self._incomplete: list[tuple[Batch, Integers]] = []
        self._runs: list[Integers] = []
        self._weights: list[Floats] = []

    def add_batch(self, batch: Batch, runs: Integers, is_incomplete: Mask) -> None:
        assert batch.weights is not None
        self._runs.append(runs)
        self._weights.append(batch.weights)
        if is_incomplete.any():
            self._incomplete.append((batch.take_images(np.flatnonzero(is_incomplete)), runs[is_incomplete]))
            check_limit(_FIELD_SITES, sum(part.pixels.size for part, _ in self._incomplete), MAX_LIKELIHOOD_FIELD_SITES)
        rasters = [raster for raster in (batch.mask, *batch.covariates.values()) if raster is not None]
        if not all((raster == raster[0]).all() for raster in rasters):
            check_limit(_FIELD_SITES, self._pixel_count, MAX_LIKELIHOOD_FIELD_SITES)
        # Another batch may have other rasters, so data that is small enough for one field per image is kept whole.
        stride = 1 if self._pixel_count <= MAX_LIKELIHOOD_FIELD_SITES else self._stride
        self._examples.append(copy.replace(batch, unobserved=None).take_images(np.arange(0, len(runs), stride)))

    def build_groups(self) -> list[ShapeGroup]:
        examples, runs, weights = (
            concatenate_batches(self._examples),
            np.concatenate(self._runs),
            np.concatenate(self._weights),
        )
        domain = Domain(lattice=self._lattice, mask=examples.mask, covariates=examples.covariates)
        fields = np.arange(len(runs))
        if domain.field_count > 1:
            check_limit(_FIELD_SITES, self._pixel_count, MAX_LIKELIHOOD_FIELD_SITES)
        else:
            weights = np.bincount(runs, weights)
            runs, fields = np.arange(len(weights)), np.zeros(len(weights), int)
        groups = [ShapeGroup(domain=domain, examples=examples.pixels, runs=runs, fields=fields, entry_weights=weights)]
        if self._incomplete:
            parts, runs_of_parts = zip(*self._incomplete)
            batch = concatenate_batches(parts)
            assert batch.weights is not None
            domain = Domain(
                lattice=self._lattice, mask=batch.mask, covariates=batch.covariates, clamped=batch.compute_spins()
            )
            groups.append(
                ShapeGroup(
                    domain=domain,
                    examples=batch.pixels,
                    runs=np.concatenate(runs_of_parts),
                    fields=np.arange(len(batch.pixels)),
                    entry_weights=-batch.weights,
                )
            )
        return groups
