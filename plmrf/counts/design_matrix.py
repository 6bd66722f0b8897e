"""The design matrix of the pseudolikelihood: its interface, and the chunks from which it is built.

A pixel has a row only if it and all its neighbours are observed, which keeps the estimator consistent.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from plmrf.core.arrays import Array, Floats
from plmrf.counts.blocks import BlockSums
from plmrf.counts.chunks import Chunk, iterate_chunks
from plmrf.counts.rows import LogisticTerms, Loss
from plmrf.data.batch import Batch, BatchSource
from plmrf.mrf.cliques import Cliques
lazy from plmrf.counts.site_terms import SiteTerms

CACHE_BYTES = 2**27


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class TermTotals:
    sums: Array  # (term_count, *site_shape): the unweighted sum of each observed term
    counts: Array  # (term_count, *site_shape): how often each term is observed
    row_count: int

    @property
    def means(self) -> Floats:
        """0 for a term that is never observed."""
        return self.sums / self.counts.clip(1)

    def __add__(self, other: TermTotals) -> TermTotals:
        sums, counts = self.sums + other.sums, self.counts + other.counts
        return TermTotals(sums=sums, counts=counts, row_count=self.row_count + other.row_count)


class DesignMatrix(Protocol):
    @property
    def totals(self) -> TermTotals: ...

    def evaluate_terms(self, coefficients: Floats, loss: Loss) -> LogisticTerms:
        """Sum over all rows under `coefficients` (group_count, width)."""


class TiedDesignMatrix(DesignMatrix, Protocol):
    """Its covariate columns are standardised: (value − centre) / scale."""

    @property
    def centres(self) -> Floats: ...

    @property
    def scales(self) -> Floats: ...

    def evaluate_sample(self, coefficients: Floats, loss: Loss) -> LogisticTerms | None:
        """Estimate `evaluate_terms` from a subsample, or return None if a full pass is as cheap."""

    def compute_block_scores(self, terms: LogisticTerms, coefficients: Floats, loss: Loss) -> BlockSums:
        """Return each cell's row count and gradient, where `terms` is `evaluate_terms(coefficients)`."""


class SiteDesignMatrix(DesignMatrix, Protocol):
    """Each site is a group."""

    def evaluate_sites(self, coefficients: Floats, loss: Loss) -> SiteTerms: ...


class ChunkSource:
    """A source as chunks. They stay in memory if they fit and `keep` is set, and are otherwise read again."""

    def __init__(self, source: BatchSource, cliques: Cliques, jobs: int, *, is_periodic: bool) -> None:
        self.source, self.cliques, self.jobs, self.is_periodic = source, cliques, jobs, is_periodic
        self._cache: list[Chunk] | None = None

    def scan[Result](self, consume: Callable[[Iterator[Chunk]], Result], *, keep: bool = False) -> Result:
        if self._cache is not None:
            return consume(iter(self._cache))
        return self.source.scan(lambda batches: consume(self._read_chunks(batches, CACHE_BYTES if keep else 0)))

    def _read_chunks(self, batches: Iterator[Batch], free_bytes: int) -> Iterator[Chunk]:
        chunks: list[Chunk] = []
        for chunk in iterate_chunks(batches, self.cliques, is_periodic=self.is_periodic):
            batch = chunk.batch
            arrays = (batch.pixels, batch.ids, batch.mask, batch.unobserved, *batch.covariates.values())
            free_bytes -= sum(array.nbytes for array in arrays if array is not None)
            chunks = [*chunks, chunk] if free_bytes > 0 else []
            yield chunk
        self._cache = chunks or None
