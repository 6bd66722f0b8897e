"""The terms of a per-site pseudolikelihood, whose Hessian has one small block per site."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Spins, split_range
from plmrf.core.parallel import run_parallel
from plmrf.counts.rows import LogisticTerms, Loss
lazy from plmrf.kernels import conditional

_FEATURES_PER_CALL = 2**23


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SiteTerms:
    """Each array is (width, site_count). The blocks are those of the negated Hessian."""

    value: float
    scores: Floats
    first_rows: Floats
    diagonals: Floats
    multiply_blocks: Callable[[Floats], Floats]


def convert_to_site_terms(terms: LogisticTerms) -> SiteTerms:
    blocks = terms.hessians.T
    return SiteTerms(
        value=terms.value,
        scores=terms.scores[:, 0, 1:].T,
        first_rows=blocks[0],
        diagonals=np.einsum("ffs->fs", blocks),
        multiply_blocks=lambda values: np.einsum("fgs,gs->fs", blocks, values),
    )


def evaluate_stored_rows(features: Spins, weights: Floats, coefficients: Floats, loss: Loss, jobs: int) -> SiteTerms:
    """The blocks stay factored as `features` (site_count, width, image_count) and each row's curvature."""
    site_count, width, image_count = features.shape
    parts = split_range(site_count, _FEATURES_PER_CALL // (width * image_count))

    def multiply_rows(values: Floats) -> Floats:
        products, values = np.zeros((site_count, image_count)), np.ascontiguousarray(values)
        run_parallel(lambda part: conditional.multiply_rows(features[part], values[part], products[part]), parts, jobs)
        return products

    def sum_rows(row_weights: Floats, transform: Callable[[Spins], Spins] = np.asarray) -> Floats:
        sums = np.empty((site_count, width))
        run_parallel(
            lambda part: conditional.sum_rows(transform(features[part]), row_weights[part], sums[part]), parts, jobs
        )
        return sums.T

    row_weights = np.abs(features[:, 0]) * weights
    values, slopes, curvatures = (terms * row_weights for terms in loss(multiply_rows(coefficients)))
    return SiteTerms(
        value=float(values.sum()),
        scores=sum_rows(slopes),
        first_rows=sum_rows(curvatures * features[:, 0]),
        diagonals=sum_rows(curvatures, np.abs),
        multiply_blocks=lambda vectors: sum_rows(curvatures * multiply_rows(vectors.T)),
    )
