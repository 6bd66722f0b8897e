"""Marginals, samples and probabilities from the stored messages of a boundary contraction."""

import numpy as np

from plmrf.core.arrays import Floats, Mask
from plmrf.inference.exact.boundary import SPINS, TINY, Grid, build_unit_message, compute_max_abs, compute_pair_weights


def compute_marginals(grid: Grid, from_top: Floats, from_bottom: Floats) -> Grid:
    """Return the mean of each spin and pair, from the messages of `grid` and of its vertical flip."""
    row_count, column_count = grid.bias.shape
    bond = from_top.shape[-1] // 2
    above = from_top.swapaxes(0, 1)
    below = np.concatenate([from_bottom[-2::-1], build_unit_message(column_count, bond)[None]]).swapaxes(0, 1)
    vertical_weights = compute_pair_weights(grid.vertical)[0].swapaxes(0, 1).repeat(bond, axis=2).repeat(bond, axis=3)
    spin = SPINS.repeat(bond)[:, None]
    # right_environments[c]: the right environment of column c, for each pair of indices of the two messages.
    right_environments = np.zeros((column_count + 1, row_count, 2 * bond, 2 * bond))
    right_environments[-1, :, 0, 0] = 1
    for column in reversed(range(column_count)):
        right = (
            above[column + 1]
            @ (right_environments[column + 1] * vertical_weights[column + 1])
            @ below[column + 1].swapaxes(1, 2)
        )
        right_environments[column] = right / compute_max_abs(right, (1, 2))
    means = Grid(*np.zeros((3, row_count, column_count)))
    left = np.zeros((row_count, 2 * bond, 2 * bond))
    left[:, 0, 0] = 1
    for column in range(column_count):
        left, signed = (
            above[column].swapaxes(1, 2) @ np.stack([left, left * spin]) @ below[column] * vertical_weights[column]
        )
        joint = left * right_environments[column]
        total = joint.sum(axis=(1, 2)) + TINY
        means.bias[:, column] = (joint * spin).sum(axis=(1, 2)) / total
        means.vertical[:, column] = (joint * spin * spin.T).sum(axis=(1, 2)) / total
        means.horizontal[:, column - 1] = (signed * right_environments[column] * spin).sum(axis=(1, 2)) / total
        left = left / compute_max_abs(left, (1, 2))
    return means


def sample_backward(grid: Grid, messages: Floats, bits: Mask, sample_count: int, rng: np.random.Generator) -> Floats:
    """Overwrite the first `sample_count` images of `bits` (*shape, image_count) with samples, from the last row up.

    Return log q for every image, where q is exactly the distribution of the samples.
    """
    row_count, column_count, image_count = bits.shape
    size = messages.shape[-1]
    # A bound on the log of the factor by which one column scales a vector. It sets the rescaling period.
    max_log_growth = 2 * (np.abs(grid.bias).max() + np.abs(grid.horizontal).max() + 3 * np.abs(grid.vertical).max())
    period = 4 if max_log_growth < 50 else 1
    # Rounding only changes q, which rejection corrects. The other images serve diagnostics, which need float64.
    dtype = np.float32 if max_log_growth < 7 and sample_count == image_count else np.float64
    log_q, tiny = np.zeros(image_count), 1e9 * np.finfo(dtype).tiny
    right_environments, weights = (
        np.empty((column_count, 2, size // 2, image_count), dtype),
        np.empty((column_count, 2, image_count), dtype),
    )
    is_chosen = np.zeros((column_count, 2, image_count), bool)
    for row in reversed(range(row_count)):
        message, by_spin = (
            messages[row].astype(dtype),
            compute_pair_weights(grid.vertical[row])[0][:column_count].astype(dtype),
        )
        weights_from_below = (by_spin @ is_chosen.astype(dtype) if row + 1 < row_count else np.ones_like(weights))[
            :, :, None
        ]
        right = message[column_count, :, :1]
        for column in reversed(range(column_count)):
            np.multiply(right.reshape(2, size // 2, -1), weights_from_below[column], out=right_environments[column])
            right = message[column] @ right_environments[column].reshape(size, image_count)
            if column % period == 0:
                right *= 1 / np.abs(right).max(axis=0, initial=tiny)
        uniforms = rng.random((column_count, sample_count), dtype)
        # Odds of 0 or ∞ force the spins of the images that are not sampled.
        odds = np.hstack([uniforms / (1 - uniforms), np.where(bits[row, :, sample_count:], dtype(0), dtype(np.inf))])
        left = np.broadcast_to(message[0, :1].T, (size, image_count)).reshape(2, -1, image_count)
        with np.errstate(invalid="ignore"):
            for column, (weight, (is_zero, is_one)) in enumerate(zip(weights, is_chosen)):
                # Truncation can leave a tiny negative weight.
                np.abs(np.einsum("san,san->sn", left, right_environments[column], out=weight), out=weight)
                np.logical_not(np.less_equal(odds[column] * weight[0], weight[1], out=is_one), out=is_zero)
                selected = (left * (weights_from_below[column] * is_chosen[column, :, None])).reshape(size, image_count)
                if column % period == 0:
                    selected *= 1 / np.abs(selected).max(axis=0, initial=tiny)
                left = (message[column + 1].T @ selected).reshape(2, -1, image_count)
        bits[row] = is_chosen[:, 1]
        weights += tiny
        log_q += np.log((weights * is_chosen).sum(axis=1) / weights.sum(axis=1)).sum(axis=0)
    return log_q


def evaluate_messages(messages: Floats, bits: Mask) -> Floats:
    """Return (row_count, image_count): the log of each row's message at that row of `bits` (*shape, image_count)."""
    row_count, column_count, image_count = bits.shape
    size = messages.shape[-1]
    vector, total = (
        np.broadcast_to(messages[:, 0, 0, :, None], (row_count, size, image_count)),
        np.zeros((row_count, image_count)),
    )
    for column in range(column_count):
        is_chosen = np.stack([~bits[:, column], bits[:, column]], axis=1)[:, :, None]
        selected = (vector.reshape(row_count, 2, -1, image_count) * is_chosen).reshape(row_count, size, image_count)
        scale = compute_max_abs(selected, (1,))
        vector = messages[:, column + 1].swapaxes(1, 2) @ (selected / scale)
        total += np.log(scale[:, 0])
    return total + np.log(np.abs(vector[:, 0]) + TINY)
