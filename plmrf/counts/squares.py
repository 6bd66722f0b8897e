"""Moments from the histogram of 2×2 squares, or of 2×2×2 cubes in a volume.

The Euler number is a small difference between such moments. If each came from its own set of sites, the edges of the
images would add noise of the same size, and could give moments that no field has.
"""

from collections.abc import Iterable
from itertools import product

import numpy as np

from plmrf.core.arrays import Integers, split_range
from plmrf.data.batch import Batch
from plmrf.mrf.cliques import Clique

_CODES_PER_PART = 2**16


def count_squares(batches: Iterable[Batch], ndim: int) -> Integers:
    """Return the histogram of fully observed squares. Bit i of a code is the pixel at the square's ith corner."""
    histogram = np.zeros(2**2**ndim, int)
    for batch in batches:
        codes, is_complete = batch.pixels, batch.observed
        for axis in range(ndim, 0, -1):
            before, after = ((slice(None),) * axis + (part,) for part in (slice(None, -1), slice(1, None)))
            codes = codes[before] | codes[after] << 2 ** (ndim - axis)
            is_complete = None if is_complete is None else is_complete[before] & is_complete[after]
        codes = codes.ravel() if is_complete is None else codes[np.broadcast_to(is_complete, codes.shape)]
        for part in split_range(len(codes), _CODES_PER_PART):
            histogram += np.bincount(codes[part], minlength=len(histogram))
    return histogram


def compute_square_moment(histogram: Integers, clique: Clique) -> float | None:
    """Return the mean product of `clique` over its placements in a square, or None if there is none."""
    corners = list(product((0, 1), repeat=len(clique[0])))
    placements = [[tuple(np.add(corner, offset).tolist()) for offset in clique] for corner in corners]
    members = [[*map(corners.index, sites)] for sites in placements if set(sites) <= set(corners)]
    if not (members and histogram.any()):
        return None
    spins = 2 * (np.arange(len(histogram))[:, None] >> np.arange(len(corners)) & 1) - 1
    return float(histogram @ spins[:, members].prod(axis=2).mean(axis=1) / histogram.sum())
