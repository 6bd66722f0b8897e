"""Array type aliases and helpers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.float64 | Any]
type Integers = NDArray[np.int64 | Any]
type Mask = NDArray[np.bool_]
type Pixels = NDArray[np.uint8]  # 0 or 1
type Spins = NDArray[np.int8]  # -1 or +1; 0 where there is no value
type Shape = tuple[int, ...]
type Json = dict[str, Any]
type Index = tuple[Any, ...]
type ImageIndex = slice | Array | list[int]


def divide_up(numerator: int, denominator: int) -> int:
    """Return the ceiling of `numerator / denominator`."""
    return -(-numerator // denominator)


def split_range(length: int, max_size: int) -> list[slice]:
    """Return consecutive slices that cover `range(length)`, each with at most `max(1, max_size)` elements."""
    size = max(1, max_size)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def take_images[Stack: Array | None](stack: Stack, index: ImageIndex) -> Stack:
    """Index the image axis. An axis of length 1 applies to every image, so it is kept, as is None."""
    return stack if stack is None or len(stack) == 1 else stack[index]  # type: ignore[return-value]


def convert_to_spins(pixels: Pixels, mask: Mask | None = None) -> Spins:
    """Return 2·pixels − 1, with 0 outside `mask`."""
    spins = pixels.view(np.int8) + pixels.view(np.int8)
    spins -= 1
    return spins if mask is None else spins * mask.view(np.int8)


def sum_per_image(values: Array) -> Integers:
    """Sum values in {−1, 0, 1} over every axis but the first."""
    rows = values.reshape(len(values), -1)
    # The narrowest accumulator that cannot overflow is the fastest.
    return rows.sum(axis=1, dtype=np.min_scalar_type(-rows.shape[1] - 1)).astype(np.int64)


def log_sigmoid(values: Floats) -> Floats:
    """Return log(1 / (1 + exp(−values))) without overflow."""
    return np.minimum(values, 0) - np.log1p(np.exp(-np.abs(values)))


def sigmoid(values: Floats) -> Floats:
    """Return 1 / (1 + exp(−values)), with full relative precision in the lower tail."""
    return np.exp(log_sigmoid(values))


def normalise_log_weights(log_weights: Floats) -> tuple[Floats, Floats]:
    """Return the softmax along the last axis, and the log-sum-exp."""
    maxima = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(log_weights - maxima)
    totals = weights.sum(axis=-1, keepdims=True)
    return weights / totals, (maxima + np.log(totals))[..., 0]


def sum_by_index(indices: Integers, values: Array, length: int) -> Floats:
    """Return the sum of `values` for each index in `range(length)`. Values at index −1 are dropped."""
    return np.bincount(indices.ravel() + 1, values.ravel(), length + 1)[1:]


def invert_positive(values: Floats) -> Floats:
    """Return 1 / values, and 0 where a value is not positive."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
