"""Rows of a design matrix, and the logistic terms that are summed over them.

A row holds s·(1, neighbour products, covariates), so its dot product with the coefficients is the margin,
s times the local field. Its log conditional probability is log sigmoid(2·margin). A row of zeros adds nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Integers, Spins, split_range
from plmrf.counts.blocks import BlockSums
lazy from plmrf.kernels import conditional

type Loss = Callable[[Floats], tuple[Floats, Floats, Floats]]

_VALUES_PER_TILE = 2**16
_MAX_KERNEL_WIDTH = 64  # For wider rows, BLAS computes the Hessian faster.


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Rows:
    """A group's rows share their coefficients. There is one group, or one per site."""

    features: Spins  # (group_count, feature_count, row_count); the first feature is s
    covariates: Floats  # (group_count, covariate_count, row_count), not yet multiplied by s
    weights: Floats | None = None  # (row_count,)
    segments: Integers | None = None  # (stop row, cell) for each run of rows; None is a single cell


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class LogisticTerms:
    value: float
    scores: Floats  # (group_count, cell_count, 1 + width): the rows' total weight, then the gradient
    hessians: Floats  # (group_count, width, width), negated
    block_scores: BlockSums | None = None  # `scores` by cell, if they were computed in the same pass


def evaluate_loss(margins: Floats) -> tuple[Floats, Floats, Floats]:
    """Return log sigmoid(2·margins), its derivative, and its negated second derivative."""
    # Only an excessive trial step reaches the clip, and the line search then rejects it.
    odds_against = np.exp(np.minimum(-2 * margins, 700))
    total_odds = 1 + odds_against
    twice_probability = 2 / total_odds
    slopes = odds_against * twice_probability
    return -np.log(total_odds), slopes, slopes * twice_probability


def evaluate_flow_loss(margins: Floats) -> tuple[Floats, Floats, Floats]:
    """The same for −exp(−margins), the negated probability flow."""
    flows = np.exp(np.minimum(-margins, 300))
    return -flows, flows, flows


def accumulate_terms(rows: Rows, coefficients: Floats, loss: Loss, *, allows_kernel: bool) -> LogisticTerms:
    """Sum over `rows` under `coefficients` (group_count, width)."""
    (group_count, width), row_count = coefficients.shape, rows.features.shape[2]
    segments = np.array([[row_count, 0]]) if rows.segments is None else rows.segments
    scores, hessians = (
        np.zeros((group_count, segments[:, 1].max() + 1, 1 + width)),
        np.zeros((group_count, width, width)),
    )
    if allows_kernel and loss is evaluate_loss and rows.weights is None and width <= _MAX_KERNEL_WIDTH:
        features, covariates, coefficients = map(np.ascontiguousarray, (rows.features, rows.covariates, coefficients))
        value = conditional.accumulate_logistic_terms(features, covariates, coefficients, segments, scores, hessians)
        return LogisticTerms(value=value, scores=scores, hessians=hessians + np.tril(hessians, -1).mT)
    value = 0.0
    for part in split_range(row_count, max(256, _VALUES_PER_TILE // width)):
        first, last = np.searchsorted(segments[:, 0], [part.start, part.stop - 1], "right")
        starts = np.append(0, segments[first:last, 0] - part.start)
        for groups in split_range(group_count, _VALUES_PER_TILE // (width * (part.stop - part.start))):
            features = rows.features[groups, :, part]
            tile = np.concatenate([features, features[:, :1] * rows.covariates[groups, :, part]], axis=1, dtype=float)
            weights = np.abs(tile[:, :1]) * (1 if rows.weights is None else rows.weights[part])
            values, slopes, curvatures = loss(coefficients[groups, None] @ tile)
            value += float(np.vdot(values, weights))
            sums = [np.add.reduceat(terms, starts, axis=2) for terms in (weights, tile * (slopes * weights))]
            np.add.at(
                scores[groups].swapaxes(0, 1),
                segments[first : last + 1, 1],
                np.moveaxis(np.concatenate(sums, axis=1), 2, 0),
            )
            tile *= np.sqrt(curvatures * weights)
            hessians[groups] += tile @ tile.mT
    return LogisticTerms(value=value, scores=scores, hessians=hessians)


def accumulate_pattern_terms(features: Floats, counts: Floats, coefficients: Floats, loss: Loss) -> LogisticTerms:
    """Sum over a histogram: `features` (width, pattern_count), with `counts` (group_count, pattern_count)."""
    (group_count, width), value = coefficients.shape, 0.0
    outer_products = (features[:, None] * features).reshape(width**2, -1)
    scores, hessians = np.empty((group_count, 1 + width)), np.empty((width**2, group_count))
    for groups in split_range(group_count, _VALUES_PER_TILE // 2 // max(1, features.shape[1])):
        values, slopes, curvatures = loss(coefficients[groups] @ features)
        value += float(np.vdot(values, counts[groups]))
        scores[groups, 0], scores[groups, 1:] = counts[groups].sum(axis=1), (slopes * counts[groups]) @ features.T
        hessians[:, groups] = outer_products @ (curvatures * counts[groups]).T
    return LogisticTerms(value=value, scores=scores[:, None], hessians=hessians.reshape(width, width, -1).T)
