"""Design matrices for tied parameters: a pattern histogram for a few offsets, and streamed rows otherwise."""

import copy
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from plmrf.core.arrays import Floats, Integers, Spins
from plmrf.core.dispatch import should_use_kernel
from plmrf.core.parallel import map_ordered
from plmrf.counts.blocks import BlockSums, concatenate_sums, plan_cells
from plmrf.counts.chunks import Chunk
from plmrf.counts.design_matrix import ChunkSource, TermTotals
from plmrf.counts.patterns import count_codes, count_patterns, decode_features
from plmrf.counts.rows import LogisticTerms, Loss, Rows, accumulate_pattern_terms, accumulate_terms

HISTOGRAM_CHUNK_PIXELS, STREAMED_CHUNK_PIXELS = 2**22, 2**18
SAMPLE_ROW_COUNT = 2**16
# What the kernels save per pixel, and per pixel and column over a whole fit.
_COUNT_SAVING_SECONDS, _PASS_SAVING_SECONDS = 2.5e-9, 1.5e-8


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class PatternHistogram:
    totals: TermTotals
    features: Floats  # (term_count, pattern_count), of the patterns that occur
    counts: Floats  # (1, pattern_count)
    cell_counts: BlockSums  # of every code
    codes: Integers  # of the patterns that occur
    centres = scales = np.zeros(0)

    def evaluate_terms(self, coefficients: Floats, loss: Loss) -> LogisticTerms:
        return accumulate_pattern_terms(self.features, self.counts, coefficients, loss)

    def evaluate_sample(self, coefficients: Floats, loss: Loss) -> None:
        return None

    def compute_block_scores(self, terms: LogisticTerms, coefficients: Floats, loss: Loss) -> BlockSums:
        scores = np.vstack([np.ones(len(self.codes)), self.features * loss(coefficients @ self.features)[1]])
        counts = self.cell_counts.values.take(self.codes, axis=1)
        return copy.replace(self.cell_counts, values=counts.astype(float) @ scores.T)


def build_histogram(source: ChunkSource) -> PatternHistogram:
    features, code_count = decode_features(len(source.cliques)).astype(float), count_codes(len(source.cliques))
    image_count, pixel_count = source.source.size_hint
    allows_kernel = should_use_kernel(pixel_count * _COUNT_SAVING_SECONDS / source.jobs)
    orders = np.array([1, *map(len, source.cliques)])

    def count_chunk(chunk: Chunk) -> tuple[BlockSums, Integers, Integers]:
        grid = plan_cells(chunk, image_count, code_count)
        counts = observed_counts = count_patterns(grid, allows_kernel=allows_kernel)
        if chunk.batch.unobserved is not None:
            observed_counts = count_patterns(grid, allows_kernel=False, is_complete_only=False)
        return (
            grid.build_sums(counts),
            observed_counts.reshape(-1, code_count).sum(axis=0),
            chunk.count_terms_in_total(),
        )

    def count_chunks(chunks: Iterator[Chunk]) -> PatternHistogram:
        observed_counts, term_counts = np.zeros(code_count), np.zeros(len(orders), int)

        def iterate_sums() -> Iterator[BlockSums]:
            parts = (*chunk.split_images(HISTOGRAM_CHUNK_PIXELS) for chunk in chunks)
            for sums, chunk_observed_counts, chunk_term_counts in map_ordered(count_chunk, parts, source.jobs):
                observed_counts[:] += chunk_observed_counts
                term_counts[:] += chunk_term_counts
                yield sums

        cell_counts = concatenate_sums(iterate_sums())
        counts = cell_counts.values.sum(axis=0, dtype=float)
        codes = np.flatnonzero(counts * features[0])
        totals = TermTotals(
            sums=features @ observed_counts / orders, counts=term_counts, row_count=int(counts[codes].sum())
        )
        return PatternHistogram(
            totals=totals, features=features[:, codes], counts=counts[None, codes], cell_counts=cell_counts, codes=codes
        )

    return source.scan(count_chunks)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class StreamedDesignMatrix:
    source: ChunkSource
    totals: TermTotals
    sample: Rows
    centres: Floats
    scales: Floats
    allows_kernel: bool

    def evaluate_terms(self, coefficients: Floats, loss: Loss) -> LogisticTerms:
        image_count = self.source.source.size_hint[0]

        def evaluate_chunk(chunk: Chunk) -> LogisticTerms:
            grid = plan_cells(chunk, image_count, 16)
            rows = copy.replace(_build_rows(chunk)[0], segments=grid.list_segments())
            terms = self._accumulate_rows(rows, coefficients, loss)
            return copy.replace(terms, block_scores=grid.build_sums(terms.scores))

        def evaluate_chunks(chunks: Iterator[Chunk]) -> LogisticTerms:
            values, hessians = [], np.zeros((1, *coefficients.shape[1:] * 2))

            def iterate_scores() -> Iterator[BlockSums]:
                for terms in map_ordered(evaluate_chunk, _split_chunks(chunks), self.source.jobs):
                    assert terms.block_scores is not None
                    values.append(terms.value)
                    hessians[:] += terms.hessians
                    yield terms.block_scores

            block_scores = concatenate_sums(iterate_scores())
            scores = block_scores.values.sum(axis=0)[None, None]
            return LogisticTerms(value=math.fsum(values), scores=scores, hessians=hessians, block_scores=block_scores)

        return self.source.scan(evaluate_chunks)

    def evaluate_sample(self, coefficients: Floats, loss: Loss) -> LogisticTerms | None:
        factor = self.totals.row_count / max(1, self.sample.features.shape[2])
        if factor <= 1:
            return None
        terms = self._accumulate_rows(self.sample, coefficients, loss)
        return LogisticTerms(value=terms.value * factor, scores=terms.scores * factor, hessians=terms.hessians * factor)

    def compute_block_scores(self, terms: LogisticTerms, coefficients: Floats, loss: Loss) -> BlockSums:
        assert terms.block_scores is not None
        return terms.block_scores

    def _accumulate_rows(self, rows: Rows, coefficients: Floats, loss: Loss) -> LogisticTerms:
        covariates = rows.covariates - self.centres[:, None]
        covariates *= 1 / self.scales[:, None]
        return accumulate_terms(
            copy.replace(rows, covariates=covariates), coefficients, loss, allows_kernel=self.allows_kernel
        )


def build_streamed_matrix(source: ChunkSource, *, is_centred: bool) -> StreamedDesignMatrix:
    """Covariates may be centred only if the model has a bias, which absorbs the shift."""
    totals, sample = source.scan(lambda chunks: _summarise_rows(chunks, source.jobs), keep=True)
    values = sample.covariates[0] if sample.covariates.shape[2] else np.zeros((sample.covariates.shape[1], 1))
    centres = values.mean(axis=1) if is_centred else np.zeros(len(values))
    std = np.sqrt(((values - centres[:, None]) ** 2).mean(axis=1))
    scales = np.where(std > 1e-12 * np.abs(centres), std, np.maximum(1, np.abs(centres)))
    saving_seconds = totals.counts[0] * (2 + len(totals.counts) + len(values)) * _PASS_SAVING_SECONDS / source.jobs
    return StreamedDesignMatrix(
        source=source,
        totals=totals,
        sample=sample,
        centres=centres,
        scales=scales,
        allows_kernel=should_use_kernel(saving_seconds),
    )


def _split_chunks(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    return (*chunk.split_images(STREAMED_CHUNK_PIXELS) for chunk in chunks)


def _build_rows(chunk: Chunk) -> tuple[Rows, Spins]:
    """Return the chunk's rows, and the same features before the incomplete rows were cleared."""
    batch, spins = chunk.batch, chunk.batch.compute_spins()
    features = np.empty((1 + len(chunk.lattice.cliques), *chunk.shape), np.int8)
    features[0] = spins[:, chunk.core]
    for feature, products in zip(features[1:], chunk.iterate_neighbour_products(spins)):
        np.multiply(features[0], reduce(np.add, products), out=feature)
    is_complete = chunk.compute_complete_mask()
    covariates = np.empty((len(batch.covariates), *chunk.shape))
    for target, values in zip(covariates, batch.covariates.values()):
        target[:] = values[:, chunk.core]
    row_count = features[0].size
    return Rows(
        features=(features if is_complete is None else features * is_complete).reshape(1, -1, row_count),
        covariates=covariates.reshape(1, len(covariates), row_count),
        weights=None if batch.weights is None else batch.weights.repeat(row_count // len(batch.weights)),
    ), features


def _summarise_rows(chunks: Iterator[Chunk], jobs: int) -> tuple[TermTotals, Rows]:
    """Return the totals, and an evenly spaced sample of the rows."""

    def summarise_chunk(chunk: Chunk) -> tuple[TermTotals, Rows]:
        rows, features = _build_rows(chunk)
        orders = [1, *map(len, chunk.lattice.cliques)]
        sums = features.reshape(len(features), -1).sum(axis=1, dtype=np.int32) / orders
        return TermTotals(
            sums=sums, counts=chunk.count_terms_in_total(), row_count=int(np.count_nonzero(rows.features[0, 0]))
        ), rows

    all_totals, samples, stride, row_count = [], list[Floats](), 1, 0
    for totals, rows in map_ordered(summarise_chunk, _split_chunks(chunks), jobs):
        all_totals.append(totals)
        row_count += totals.row_count
        while row_count > 2 * SAMPLE_ROW_COUNT * stride:
            samples, stride = [sample[:, ::3] for sample in samples], stride * 3
        # A stride that is not a power of 2 or 3 rarely divides the image width.
        indices = np.arange(0, rows.features.shape[2], stride + 2 if stride > 1 else 1)
        indices = indices[rows.features[0, 0, indices] != 0]
        weights = np.ones(len(indices)) if rows.weights is None else rows.weights[indices]
        samples.append(np.vstack([rows.features[0][:, indices], rows.covariates[0][:, indices], weights]))
    total = reduce(operator.add, all_totals)
    features, covariates, (weights,) = np.split(np.hstack(samples), [len(total.sums), -1])
    sample = Rows(
        features=features[None].astype(np.int8),
        covariates=covariates[None],
        weights=None if (weights == 1).all() else weights,
    )
    return total, sample
