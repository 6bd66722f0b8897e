"""A uniform random sample of a dataset's images, or of windows that tile the large ones."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from operator import itemgetter

import numpy as np

from plmrf.core.arrays import Floats, Shape, divide_up
from plmrf.counts.blocks import compute_block_grid
from plmrf.data.batch import Batch, concatenate_batches

MAX_EXAMPLE_COUNT, MAX_EXAMPLE_PIXELS = 256, 2**21
_MAX_WHOLE_SITES, _WINDOW_SITES = 2**18, 2**15


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Examples:
    batch: Batch
    keys: Floats  # A random key for each image. The sample is the images with the smallest keys.
    is_windowed: bool
    pixel_count: int  # of the data that the sample represents


def sample_examples(batches: Iterator[Batch], rng: np.random.Generator, *, allows_windows: bool) -> list[Examples]:
    """Return a reservoir sample for each shape, the shape with the most pixels first."""
    reservoirs: dict[tuple[Shape, bool], Examples] = {}
    for batch in batches:
        is_windowed = allows_windows and (math.prod(batch.shape) > _MAX_WHOLE_SITES or bool(batch.slab_start))
        for part in _iterate_windows(batch) if is_windowed else [batch]:
            keys, reservoir = rng.random(len(part.pixels)), reservoirs.get((part.shape, is_windowed))
            capacity = min(MAX_EXAMPLE_COUNT, max(1, MAX_EXAMPLE_PIXELS // math.prod(part.shape)))
            pixel_count = part.pixels.size + (reservoir.pixel_count if reservoir else 0)
            if reservoir and len(reservoir.keys) == capacity and keys.min() > reservoir.keys.max():
                reservoirs[part.shape, is_windowed] = copy.replace(reservoir, pixel_count=pixel_count)
                continue
            part, keys = _keep_smallest_keys(part, keys, capacity)
            if reservoir:
                part, keys = _keep_smallest_keys(
                    concatenate_batches([reservoir.batch, part]), np.append(reservoir.keys, keys), capacity
                )
            reservoirs[part.shape, is_windowed] = Examples(
                batch=part, keys=keys, is_windowed=is_windowed, pixel_count=pixel_count
            )
    return sorted(reservoirs.values(), key=lambda examples: -examples.pixel_count)


def _keep_smallest_keys(batch: Batch, keys: Floats, count: int) -> tuple[Batch, Floats]:
    indices = np.sort(np.argsort(keys)[:count])
    return batch.take_images(indices), keys[indices]


def _iterate_windows(batch: Batch) -> Iterator[Batch]:
    """Yield windows that cover the images. Their sides are multiples of 16, so that similar images share a shape."""
    grid = compute_block_grid(batch.shape, max(1, math.prod(batch.shape) / _WINDOW_SITES))
    sides = [min(side, 16 * divide_up(side, 16 * count)) for side, count in zip(batch.shape, grid)]
    starts = [
        np.linspace(0, side - length, round(side / length)).astype(int) for side, length in zip(batch.shape, sides)
    ]
    for corner in product(*starts):
        yield batch.map_arrays(
            itemgetter((slice(None), *(slice(start, start + length) for start, length in zip(corner, sides))))
        )
