"""Evenly spaced tiles, which represent data that is too large to use whole."""

import math
from collections.abc import Iterable
from itertools import product
from operator import itemgetter

import numpy as np

from plmrf.core.arrays import Shape
from plmrf.core.statistics import GOLDEN_RATIO
from plmrf.data.batch import Batch, group_by_shape

_MIN_TILE_SIDE = 6


def sample_tiles(batches: Iterable[Batch], max_site_count: int, stride: int) -> list[Batch]:
    """Cut tiles of at most `max_site_count` pixels, and return about every `stride`th, in reading order."""
    tiles, tile_count = [], 0
    for batch in batches:
        sides = _fit_tile_shape(batch.shape, max_site_count)
        corners = list(product(*(range(0, side - length + 1, length) for side, length in zip(batch.shape, sides))))
        indices = np.arange(len(batch.ids) * len(corners))
        # Multiples of the golden ratio cannot coincide with the rows of tiles, as a fixed stride could.
        phases = (tile_count + indices) * GOLDEN_RATIO % 1
        for index in indices[phases * stride < 1].tolist():
            image, corner = divmod(index, len(corners))
            window = (slice(None), *(slice(start, start + length) for start, length in zip(corners[corner], sides)))
            tiles.append(batch.take_images(slice(image, image + 1)).map_arrays(itemgetter(window)))
        tile_count += len(indices)
    return group_by_shape(tiles)


def _fit_tile_shape(shape: Shape, site_count: int) -> Shape:
    counts = [1] * len(shape)
    while math.prod(sides := [side // count for side, count in zip(shape, counts)]) > site_count:
        if max(sides) < 2 * _MIN_TILE_SIDE:
            break
        counts[sides.index(max(sides))] += 1
    return tuple(sides)
