"""Boundary contraction: the row-to-row messages of a four-neighbour lattice as matrix product states (MPS).

A message is ψ(s) = Π_c M_c[(s_c, a_c), (s_c+1, a_c+1)], summed over auxiliary indices a of dimension `bond`.
The spin is part of each index, and each of its values is truncated separately, so a phase that is
improbable under the rows above keeps its relative accuracy. A dummy column at each end takes only index 0.
"""

import math
from typing import NamedTuple

import numpy as np

from plmrf.core.arrays import Floats, divide_up
from plmrf.core.parallel import check_cancelled
from plmrf.core.progress import track_progress
lazy from plmrf.kernels import factorisations

SPINS = np.array([-1.0, 1.0])
_PRODUCTS = np.outer(SPINS, SPINS)
_MIN_RELATIVE_SINGULAR_VALUE = 1e-14
_MAX_JACOBI_SIZE = 24  # For larger matrices LAPACK is faster.
TINY = 1e-290


class Grid(NamedTuple):
    """The bias, and the couplings to the right and below (0 where there is no pair), each (..., *shape)."""

    bias: Floats
    horizontal: Floats
    vertical: Floats

    def flip_vertically(self) -> Grid:
        return Grid(
            self.bias[..., ::-1, :], self.horizontal[..., ::-1, :], np.roll(self.vertical[..., ::-1, :], -1, axis=-2)
        )

    def transpose(self) -> Grid:
        return Grid(self.bias.T, self.vertical.T, self.horizontal.T)


def contract_grids(grids: Grid, tilts: Floats, bond: int, kept_count: int) -> tuple[Floats, Floats]:
    """Contract a stack of grids from the top.

    Return each grid's log Z, and the messages (kept_count, row_count, column_count + 1, 2·bond, 2·bond)
    of the first `kept_count`. A message is multiplied by exp(tilt·s) before each truncation and divided
    by it afterwards, so that the truncation preserves the states that the rows below favour.
    """
    grid_count, row_count, column_count = grids.bias.shape
    matrices = np.empty((kept_count, row_count, column_count + 1, 2 * bond, 2 * bond))
    message = np.broadcast_to(
        build_unit_message(column_count, bond), (grid_count, column_count + 1, 2 * bond, 2 * bond)
    )
    log_z = np.zeros(grid_count)
    with track_progress(f"contracting at bond {bond}", "rows", row_count) as advance:
        for row in range(row_count):
            # With half of the row's own terms, the square of a message approximates the row's marginal.
            bias, horizontal = grids.bias[:, row] / 2, grids.horizontal[:, row] / 2
            from_above, log_above = compute_pair_weights(grids.vertical[:, row - 1])
            before, log_before = _compute_row_weights(bias + tilts[:, row], horizontal)
            after, log_after = _compute_row_weights(bias - tilts[:, row], horizontal)
            # joined[t, t', (s, a), (s', a')], where t is this row's spin and s the previous row's.
            weights = before[..., None] * np.repeat(from_above, bond, axis=-1)[:, :, None]
            joined = message[:, :, None, None] * weights[..., None, :]
            truncated = _truncate_bonds(joined, bond) * after[..., None, None]
            message = truncated.swapaxes(3, 4).reshape(message.shape)
            scale = compute_max_abs(message, (2, 3))
            message /= scale
            log_z += np.log(scale).sum(axis=(1, 2, 3)) + log_above + log_before + log_after
            matrices[:, row] = message[:kept_count]
            advance()
            check_cancelled()
    # The first row's spins were summed against a unit message, once for each of its two values.
    return log_z + _compute_log_sum(message) - column_count * np.log(2), matrices


def build_unit_message(column_count: int, bond: int) -> Floats:
    """Return the message ψ(s) = 1."""
    message = np.zeros((column_count + 1, 2 * bond, 2 * bond))
    message[:, ::bond, ::bond] = 1
    message[0, bond] = message[-1, :, bond] = 0
    return message


def compute_pair_weights(couplings: Floats) -> tuple[Floats, Floats]:
    """Return exp(J·s·t), scaled to at most 1, for each column and the right-hand dummy, and the log of the scale."""
    log_weights = _pad_columns(couplings, 0, 1)[..., None, None] * _PRODUCTS
    return np.exp(log_weights - np.abs(log_weights)), np.abs(couplings).sum(axis=-1)


def _compute_row_weights(bias: Floats, horizontal: Floats) -> tuple[Floats, Floats]:
    """Return exp(J·t·t' + h·t'), scaled to at most 1, for each link of a row, and the log of the scale."""
    log_weights = (
        _pad_columns(horizontal, 1, 0)[..., None, None] * _PRODUCTS + _pad_columns(bias, 0, 1)[..., None, None] * SPINS
    )
    maximum = log_weights.max(axis=(2, 3), keepdims=True)
    weights = np.exp(log_weights - maximum)
    weights[:, 0, 1] = weights[:, -1, :, 1] = 0
    return weights, maximum.sum(axis=(1, 2, 3))


def _truncate_bonds(joined: Floats, bond: int) -> Floats:
    """Reduce every index to dimension `bond`, with projectors from the SVD of its left and right QR factors."""
    grid_count, link_count, _, _, size, _ = joined.shape
    # One QR sweep from each end: steps[side, grid, link, to, from].
    padded_size = divide_up(size, factorisations.WIDTH) * factorisations.WIDTH
    steps = np.zeros((2, *joined.shape[:-1], padded_size))
    steps[0, ..., :size], steps[1, ..., :size] = joined.swapaxes(2, 3), joined[:, ::-1].swapaxes(4, 5)
    factors = np.zeros((2, grid_count, link_count, 2, size, padded_size))
    factors[:, :, 0, 0, 0, 0] = 1
    factorisations.sweep_qr(steps.reshape(-1, *steps.shape[2:]), factors.reshape(-1, *factors.shape[2:]))
    left, right = factors[0, :, 1:, ..., :size], factors[1, :, :0:-1, ..., :size]
    left, right = left / compute_max_abs(left, (3, 4)), right / compute_max_abs(right, (3, 4))
    values, left_vectors, rotated_right = _decompose_product(left, right, bond)
    is_significant = values > np.maximum(_MIN_RELATIVE_SINGULAR_VALUE * values[..., :1, :], TINY)
    scale = is_significant / np.sqrt(np.maximum(values, TINY))
    left_projectors, right_projectors = np.zeros((2, grid_count, link_count, 2, bond, size))
    right_projectors[:, 0, 0, 0, 0] = left_projectors[:, -1, 0, 0, 0] = 1
    right_projectors[:, 1:] = scale * left_vectors @ left
    left_projectors[:, :-1] = scale * rotated_right
    return right_projectors[:, :, :, None] @ joined @ left_projectors.swapaxes(3, 4)[:, :, None]


def _decompose_product(left: Floats, right: Floats, rank: int) -> tuple[Floats, Floats, Floats]:
    """With left · rightᵀ = U·Σ·Vᵀ, return the first `rank` rows of Σ (as a column), of Uᵀ and of Vᵀ · right."""
    size, count, width = left.shape[-1], math.prod(left.shape[:-2]), factorisations.WIDTH
    product = right @ left.mT
    if size > _MAX_JACOBI_SIZE:
        right_vectors, values, left_vectors = np.linalg.svd(product)
        return values[..., :rank, None], left_vectors[..., :rank, :], right_vectors[..., :rank].mT @ right
    scale = compute_max_abs(product, (-2, -1))
    matrices = np.zeros((divide_up(count, width) * width, size, 2 * size))
    matrices[:count] = np.concatenate([product / scale, right], axis=-1).reshape(count, size, -1)
    groups = np.ascontiguousarray(np.moveaxis(matrices.reshape(-1, width, size, 2 * size), 1, -1))
    factorisations.orthogonalise_rows(groups)
    norms = np.sqrt(np.einsum("gijl,gijl->gli", *[groups[:, :, :size]] * 2)).reshape(-1, size)[:count]
    order, indices = np.argsort(-norms)[:, :rank], np.arange(count)[:, None]
    rows = groups[indices // width, order, :, indices % width].reshape(*left.shape[:-2], rank, -1)
    values = norms[indices, order].reshape(*left.shape[:-2], rank, 1)
    return values * scale, rows[..., :size] / np.maximum(values, TINY), rows[..., size:]


def _compute_log_sum(message: Floats) -> Floats:
    vector, total = message[:, 0, :1], np.zeros(len(message))
    for matrix in message.swapaxes(0, 1)[1:]:
        scale = compute_max_abs(vector, (1, 2))
        vector, total = vector / scale @ matrix, total + np.log(scale).ravel()
    with np.errstate(divide="ignore", invalid="ignore"):
        return total + np.log(vector[:, 0, 0])


def compute_max_abs(values: Floats, axes: tuple[int, ...]) -> Floats:
    return np.abs(values).max(axis=axes, keepdims=True, initial=TINY)


def _pad_columns(values: Floats, before: int, after: int) -> Floats:
    padded = np.zeros((*values.shape[:-1], before + values.shape[-1] + after))
    padded[..., before : before + values.shape[-1]] = values
    return padded
