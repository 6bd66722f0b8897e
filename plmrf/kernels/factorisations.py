"""QR and singular value decompositions of many small matrices, for which LAPACK's overhead exceeds its work."""

import math

import numpy as np

from plmrf.kernels.compiler import compile_inline, compile_kernel
from plmrf.kernels.simd import compute_square_root, load_four, select, store

WIDTH = 4  # of a vector of float64
_MAX_SWEEP_COUNT = 40
_ORTHOGONAL_COSINE, _NEGLIGIBLE_SQUARED_NORM = 1e-14, 1e-33
_TINY = 1e-290


@compile_inline
def _triangularise(matrix, reflector, size):
    """Replace `matrix` by R of its QR decomposition, by Householder reflections. Its columns are padded to WIDTH."""
    for pivot in range(size):
        # Scaling by the largest entry keeps the squares of a tiny column from underflowing.
        scale, squared_norm = 0.0, 0.0
        for row in range(pivot, len(matrix)):
            scale = max(scale, abs(matrix[row, pivot]))
        if scale < _TINY:
            continue
        inverse_scale = 1 / scale
        for row in range(pivot, len(matrix)):
            reflector[row] = matrix[row, pivot] * inverse_scale
            squared_norm += reflector[row] ** 2
        norm = math.copysign(math.sqrt(squared_norm), reflector[pivot])
        reflector[pivot] += norm
        factor = 1 / (norm * reflector[pivot])
        for column in range(pivot - pivot % WIDTH, size, WIDTH):
            projection = load_four(matrix, (pivot, column)) * reflector[pivot]
            for row in range(pivot + 1, len(matrix)):
                projection += load_four(matrix, (row, column)) * reflector[row]
            projection *= factor
            for row in range(pivot, len(matrix)):
                store(matrix, (row, column), load_four(matrix, (row, column)) - projection * reflector[row])


@compile_kernel
def sweep_qr(steps, factors):
    """Fill `factors[chain, node, to]` with R of the stack, over `from`, of factor · `steps[chain, node − 1, to, from]`.

    The factors of node 0 are given, and the others are 0. The last axis of both is padded to a multiple of WIDTH.
    Each node's two factors are scaled to a largest entry of 1.
    """
    size = factors.shape[3]
    stacked, reflector = np.empty((2 * size, factors.shape[4])), np.empty(2 * size)
    for chain in range(len(factors)):
        for node in range(1, factors.shape[1]):
            previous, current, largest = factors[chain, node - 1], factors[chain, node], _TINY
            for target in range(2):
                for source in range(2):
                    _multiply_triangle(
                        previous[source], steps[chain, node - 1, target, source], stacked[source * size :]
                    )
                _triangularise(stacked, reflector, size)
                for row in range(size):
                    for column in range(row, size):
                        current[target, row, column] = stacked[row, column]
                        largest = max(largest, abs(stacked[row, column]))
            current *= 1 / largest


@compile_inline
def _multiply_triangle(triangle, matrix, product):
    for row in range(len(triangle)):
        for column in range(0, matrix.shape[1], WIDTH):
            total = load_four(matrix, (row, column)) * triangle[row, row]
            for inner in range(row + 1, len(triangle)):
                total += load_four(matrix, (inner, column)) * triangle[row, inner]
            store(product, (row, column), total)


@compile_inline
def _rotate_rows(rows, first, second, flags):
    """Make the left halves of two rows orthogonal, and add 1 to `flags` in each lane that needed it."""
    left, right = load_four(rows, (first, 0)), load_four(rows, (second, 0))
    first_norm, second_norm, dot = left * left, right * right, left * right
    for column in range(1, len(rows)):
        left, right = load_four(rows, (first, column)), load_four(rows, (second, column))
        first_norm, second_norm, dot = first_norm + left * left, second_norm + right * right, dot + left * right
    is_needed = dot * dot > first_norm * second_norm * _ORTHOGONAL_COSINE**2
    is_needed &= (first_norm > _NEGLIGIBLE_SQUARED_NORM) & (second_norm > _NEGLIGIBLE_SQUARED_NORM)
    half_gap, ones = (second_norm - first_norm) * 0.5, dot * 0 + 1
    root = compute_square_root(half_gap * half_gap + dot * dot)
    tangent = select(is_needed, dot / select(half_gap < 0, half_gap - root, half_gap + root), 0.0)
    cosine = ones / compute_square_root(tangent * tangent + 1)
    sine = cosine * tangent
    for column in range(rows.shape[1]):
        left, right = load_four(rows, (first, column)), load_four(rows, (second, column))
        store(rows, (first, column), cosine * left - sine * right)
        store(rows, (second, column), sine * left + cosine * right)
    store(flags, (0,), load_four(flags, (0,)) + select(is_needed, ones, 0.0))


@compile_kernel
def orthogonalise_rows(groups):
    """One-sided Jacobi rotations (Hestenes, 1958) of `groups`, (group_count, size, 2·size, WIDTH).

    Each lane is a matrix [M | B], where M has a largest entry of 1. With M = U·Σ·Vᵀ it becomes [Σ·Vᵀ | Uᵀ·B], in
    any order of the rows.
    """
    flags, size = np.empty(WIDTH), groups.shape[1]
    for group in range(len(groups)):
        for _ in range(_MAX_SWEEP_COUNT):
            flags[:] = 0
            # In this order successive rotations are mostly independent, so the processor overlaps them.
            for total in range(1, 2 * size - 2):
                for first in range(max(0, total - size + 1), (total + 1) // 2):
                    _rotate_rows(groups[group], first, total - first, flags)
            if not flags.any():
                break
