"""One pass of the pseudolikelihood: its value, scores and Hessian over rows of int8 features."""

import math

import numpy as np
from numpy import float64, int32, int64

from plmrf.kernels.compiler import compile_inline, compile_kernel

_ROWS_PER_TILE = 256  # A product of this many factors below 2 cannot overflow, and a tile fits the L1 cache.
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(11, -1, -1))


@compile_inline
def _compute_exp(value):
    """Return exp(value) for value ≤ 0, to a relative error of 10⁻¹⁴. Unlike the C library's, it vectorises."""
    value = value if value > -700.0 else -700.0
    exponent = np.rint(value * (1 / math.log(2)))
    remainder, result = value - exponent * math.log(2), 0.0
    for coefficient in _TAYLOR_COEFFICIENTS:
        result = result * remainder + coefficient
    return result * int64((int64(int32(exponent)) + 1023) << 52).view(float64)


@compile_inline
def _evaluate_logistic(margins, spins, slopes, curvatures):
    """Return Σ log sigmoid(2·margin) over the rows whose spin is not 0, and store its derivatives."""
    total, product = 0.0, 1.0
    for row in range(len(margins)):
        margin = margins[row]
        odds = _compute_exp(-2 * abs(margin))
        likelier = 1 / (1 + odds)
        total += margin - abs(margin)
        product *= 1 + odds * abs(spins[row])
        slopes[row] = 2 * likelier * (odds if margin > 0 else 1.0)
        curvatures[row] = 4 * odds * likelier * likelier
    return total - math.log(product)


@compile_inline
def _accumulate_hessian(tile, curvatures, size, hessian):
    """Add the lower triangle of Σ curvature · x·xᵀ, four columns at a time. `tile` has three spare rows."""
    for first in range(len(hessian)):
        for second in range(0, first + 1, 4):
            left, a, b, c, d = tile[first], tile[second], tile[second + 1], tile[second + 2], tile[second + 3]
            sum_a = sum_b = sum_c = sum_d = 0.0
            for row in range(size):
                weighted = left[row] * curvatures[row]
                sum_a, sum_b = sum_a + weighted * a[row], sum_b + weighted * b[row]
                sum_c, sum_d = sum_c + weighted * c[row], sum_d + weighted * d[row]
            for offset, total in enumerate((sum_a, sum_b, sum_c, sum_d)):
                if second + offset <= first:
                    hessian[first, second + offset] += total


@compile_kernel
def accumulate_logistic_terms(features, covariates, coefficients, segments, scores, hessians):
    """Return the log pseudolikelihood, and add to `scores` and to the lower triangles of `hessians`.

    `features` is (group_count, feature_count, row_count), and starts with the spin; `covariates` is laid out alike,
    and not yet multiplied by the spin. Each group has its own `coefficients`. A segment is (stop row, cell), and
    `scores[group, cell]` is the cell's row count and then its gradient.
    """
    group_count, feature_count, row_count = features.shape
    width, value = coefficients.shape[1], 0.0
    tile = np.zeros((width + 3, _ROWS_PER_TILE))
    margins, slopes, curvatures = np.empty(_ROWS_PER_TILE), np.empty(_ROWS_PER_TILE), np.empty(_ROWS_PER_TILE)
    for group in range(group_count):
        segment = 0
        for start in range(0, row_count, _ROWS_PER_TILE):
            size, spins = min(_ROWS_PER_TILE, row_count - start), tile[0]
            margins[:] = 0
            for column in range(width):
                target, coefficient = tile[column], coefficients[group, column]
                if column < feature_count:
                    source = features[group, column, start:]
                    for row in range(size):
                        target[row] = source[row]
                else:
                    values = covariates[group, column - feature_count, start:]
                    for row in range(size):
                        target[row] = spins[row] * values[row]
                for row in range(size):
                    margins[row] += coefficient * target[row]
            value += _evaluate_logistic(margins[:size], spins, slopes, curvatures)
            _accumulate_hessian(tile, curvatures, size, hessians[group])
            first = 0
            while first < size:
                stop, cell = min(segments[segment, 0] - start, size), segments[segment, 1]
                scores[group, cell, 0] += _compute_dot(spins[first:stop], spins[first:stop])
                for column in range(width):
                    scores[group, cell, 1 + column] += _compute_dot(tile[column, first:stop], slopes[first:stop])
                first, segment = stop, segment + (segments[segment, 0] == start + stop)
    return value


@compile_inline
def _compute_dot(first, second):
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@compile_kernel
def multiply_rows(features, coefficients, products):
    """Add each row's dot product with its group's `coefficients` to `products` (group_count, row_count)."""
    for group in range(len(features)):
        for column in range(features.shape[1]):
            source, target, coefficient = features[group, column], products[group], coefficients[group, column]
            for row in range(len(source)):
                target[row] += coefficient * source[row]


@compile_kernel
def sum_rows(features, weights, sums):
    """The transpose of `multiply_rows`: set `sums` (group_count, width) to each group's weighted sum of rows."""
    for group in range(len(features)):
        for column in range(features.shape[1]):
            sums[group, column] = _compute_dot(features[group, column], weights[group])
