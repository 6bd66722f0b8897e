"""Design matrices for per-site parameters. Each site is a group, with one feature per role in each clique."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from plmrf.core.arrays import Floats, Integers, Spins
from plmrf.core.dispatch import should_use_kernel
from plmrf.core.errors import MixedShapesError, check_limit
from plmrf.core.limits import MAX_HESSIAN_ENTRIES
from plmrf.core.parallel import map_ordered
from plmrf.counts.chunks import Chunk
from plmrf.counts.design_matrix import ChunkSource, SiteDesignMatrix, TermTotals
from plmrf.counts.patterns import count_patterns_by_site, is_tabulable
from plmrf.counts.rows import LogisticTerms, Loss, Rows, accumulate_pattern_terms, accumulate_terms
from plmrf.counts.site_terms import SiteTerms, convert_to_site_terms, evaluate_stored_rows

_MAX_TABULATED_OFFSETS = 2
_FEATURES_PER_CHUNK = 2**23
# With few images, the rows as bytes are smaller than the Hessian, and as quick to multiply by.
_MAX_FACTORED_IMAGES_PER_COLUMN, _MIN_FACTORED_ENTRIES = 6, 2**22
_PASS_SAVING_SECONDS = 3e-8  # per pixel and column, over a whole fit


class _NotTabulableError(Exception):
    """A batch has a mask, unobserved pixels, covariates or weights."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SiteHistogram:
    totals: TermTotals
    features: Floats  # (width, pattern_count)
    counts: Floats  # (site_count, pattern_count)

    def evaluate_terms(self, coefficients: Floats, loss: Loss) -> LogisticTerms:
        return accumulate_pattern_terms(self.features, self.counts, coefficients, loss)

    def evaluate_sites(self, coefficients: Floats, loss: Loss) -> SiteTerms:
        return convert_to_site_terms(self.evaluate_terms(coefficients, loss))


@dataclass(frozen=True, kw_only=True, eq=False)
class StreamedSiteMatrix:
    source: ChunkSource
    totals: TermTotals

    def evaluate_terms(self, coefficients: Floats, loss: Loss) -> LogisticTerms:
        site_count, width = coefficients.shape
        allows_kernel = should_use_kernel(self.totals.row_count * width * _PASS_SAVING_SECONDS / self.source.jobs)

        def evaluate_band(band: Chunk) -> tuple[slice, LogisticTerms]:
            first_site = band.first_row * math.prod(band.shape[2:])
            sites = slice(first_site, first_site + math.prod(band.shape[1:]))
            return sites, accumulate_terms(_build_rows(band), coefficients[sites], loss, allows_kernel=allows_kernel)

        def evaluate_chunks(chunks: Iterator[Chunk]) -> LogisticTerms:
            value, scores, hessians = 0.0, np.zeros((site_count, 1, 1 + width)), np.zeros((site_count, width, width))
            bands = (*chunk.split_rows(_FEATURES_PER_CHUNK // width) for chunk in chunks)
            for sites, terms in map_ordered(evaluate_band, bands, self.source.jobs):
                value += terms.value
                scores[sites] += terms.scores
                hessians[sites] += terms.hessians
            return LogisticTerms(value=value, scores=scores, hessians=hessians)

        return self.source.scan(evaluate_chunks)

    def evaluate_sites(self, coefficients: Floats, loss: Loss) -> SiteTerms:
        site_count, width = coefficients.shape
        image_count = self.source.source.size_hint[0]
        is_large = site_count * width**2 >= _MIN_FACTORED_ENTRIES
        if is_large and image_count <= _MAX_FACTORED_IMAGES_PER_COLUMN * width and self._stored_rows:
            return evaluate_stored_rows(*self._stored_rows, coefficients, loss, self.source.jobs)
        return convert_to_site_terms(self.evaluate_terms(coefficients, loss))

    @cached_property
    def _stored_rows(self) -> tuple[Spins, Floats] | None:
        """The features and the weights of all images; None if there are covariates, which are not bytes."""

        def collect_rows(chunks: Iterator[Chunk]) -> tuple[Spins, Floats] | None:
            features, weights = [], []
            for chunk in chunks:
                if chunk.batch.covariates:
                    return None
                features.append(_build_rows(chunk).features)
                weights.append(np.ones(chunk.shape[0]) if chunk.batch.weights is None else chunk.batch.weights)
            return features[0] if len(features) == 1 else np.concatenate(features, axis=2), np.concatenate(weights)

        return self.source.scan(collect_rows)


def build_site_matrix(source: ChunkSource) -> SiteDesignMatrix:
    if is_tabulable(source.cliques) and len(source.cliques) <= _MAX_TABULATED_OFFSETS:
        try:
            return source.scan(lambda chunks: _build_histogram(_check_shapes(chunks), source.jobs))
        except _NotTabulableError:
            pass
    totals = source.scan(
        lambda chunks: reduce(operator.add, map_ordered(_sum_terms, _check_shapes(chunks), source.jobs)), keep=True
    )
    return StreamedSiteMatrix(source=source, totals=totals)


def _check_shapes(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    first_image = None
    for chunk in chunks:
        image = (chunk.batch.ids[0], chunk.batch.shape)
        first_image = first_image or image
        if image[1] != first_image[1]:
            raise MixedShapesError(first_image, image)
        width = 1 + sum(map(len, chunk.lattice.cliques)) + len(chunk.batch.covariates)
        check_limit(
            "the pixel count of a per-pixel model with these offsets",
            chunk.lattice.site_count,
            MAX_HESSIAN_ENTRIES // width**2,
        )
        yield chunk


def _sum_terms(chunk: Chunk) -> TermTotals:
    spins, is_complete = chunk.batch.compute_spins(), chunk.compute_complete_mask()
    sums = [term.sum(axis=0, dtype=np.min_scalar_type(-len(spins) - 1)) for term in chunk.lattice.iterate_terms(spins)]
    row_count = np.count_nonzero(spins if is_complete is None else spins * is_complete)
    return TermTotals(sums=np.array(sums, int), counts=chunk.count_terms(), row_count=int(row_count))


def _build_histogram(chunks: Iterator[Chunk], jobs: int) -> SiteHistogram:
    def count_chunk(chunk: Chunk) -> tuple[Integers, Integers]:
        batch = chunk.batch
        if batch.observed is not None or batch.covariates or batch.weights is not None:
            raise _NotTabulableError
        return count_patterns_by_site(batch.pixels, chunk.lattice), chunk.count_terms()

    results = map_ordered(count_chunk, chunks, jobs)
    counts, term_counts = reduce(lambda first, second: (first[0] + second[0], first[1] + second[1]), results)
    width = 2 * len(term_counts) - 1
    spins, *neighbours = 2.0 * np.indices((2,) * width).reshape(width, -1)[::-1] - 1
    # A neighbour beyond the boundary is counted as a 0 pixel, but its coefficient is fixed at 0.
    features = np.array([spins, *(spins * neighbour for neighbour in neighbours)])
    site_counts = np.ascontiguousarray(counts.T, float)
    sums = (features[[0, *range(1, width, 2)]] @ site_counts.T).reshape(term_counts.shape) * (term_counts > 0)
    totals = TermTotals(sums=sums, counts=term_counts, row_count=int(term_counts[0].sum()))
    return SiteHistogram(totals=totals, features=features, counts=site_counts)


def _build_rows(chunk: Chunk) -> Rows:
    batch, (image_count, *shape) = chunk.batch, chunk.shape
    # In Fortran order the images are the contiguous axis, as they are in the result.
    spins, is_complete = np.asfortranarray(batch.compute_spins()), chunk.compute_complete_mask()
    products = (*products for products in chunk.iterate_neighbour_products(spins))
    features = np.empty((*shape, 1 + sum(map(len, chunk.lattice.cliques)), image_count), np.int8)
    own_spins, *targets = np.moveaxis(features, (-2, -1), (0, 1))
    own_spins[:] = spins[:, chunk.core] if is_complete is None else spins[:, chunk.core] * is_complete
    for target, product in zip(targets, products):
        np.multiply(own_spins, product, out=target)
    covariates = np.empty((*shape, len(batch.covariates), image_count))
    for target, values in zip(np.moveaxis(covariates, (-2, -1), (0, 1)), batch.covariates.values()):
        target[:] = values[:, chunk.core]
    site_count = math.prod(shape)
    return Rows(
        features=features.reshape(site_count, -1, image_count),
        covariates=covariates.reshape(site_count, len(batch.covariates), image_count),
        weights=batch.weights,
    )
