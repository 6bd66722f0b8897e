"""Neighbour addressing and scan order for the kernels."""

import math

import numpy as np

from plmrf.core.arrays import Floats, Integers
from plmrf.mrf.cliques import list_neighbours
from plmrf.mrf.lattice import Lattice
lazy from plmrf.kernels.layout import Stencil

_OUTSIDE_STRIDE = 2**40  # exceeds every site count, so the kernels read the zero site
_MAX_PHASE_COUNT = 4
_MAX_RUN_LENGTH = 31  # Each clique adds at most 4 to an int8 sum.


def build_stencil(lattice: Lattice) -> Stencil:
    """Sites whose neighbours cross the same boundaries form a class, so the table does not grow with the lattice."""
    offsets = [*list_neighbours(clique, member) for clique in lattice.cliques for member in range(len(clique))]
    site_classes, strides = np.zeros((), np.uint32), np.zeros((1, len(offsets)), np.int64)
    for axis, (side, steps) in enumerate(zip(lattice.shape, np.reshape(offsets, (-1, lattice.ndim)).T.astype(int))):
        starts = np.unique([0, *(-steps[abs(steps) < side] % side)])
        lap_counts = (starts[:, None] + steps) // side
        axis_strides = (steps - lap_counts * side) * math.prod(lattice.shape[axis + 1 :])
        if not lattice.is_periodic:
            axis_strides[lap_counts != 0] = _OUTSIDE_STRIDE
        axis_classes = np.repeat(np.arange(len(starts), dtype=np.uint32), np.diff(starts, append=side))
        site_classes = np.add.outer(site_classes * np.uint32(len(starts)), axis_classes)
        strides = (strides[:, None] + axis_strides).reshape(len(strides) * len(starts), len(offsets))
    orders = np.array([len(clique) for clique in lattice.cliques], np.int64)
    pair_count = int((orders == 2).sum())
    return Stencil(
        site_classes.ravel() * np.uint32(len(offsets)),
        strides.ravel(),
        orders,
        np.append(0, np.cumsum(orders * (orders - 1))),
        pair_count,
        np.arange(pair_count, len(orders) + 1),
    )


def merge_equal_couplings(stencil: Stencil, couplings: Floats) -> Stencil:
    """Let the kernels sum successive cliques as bytes, where they share their coupling in every field."""
    if not couplings.size or math.prod(couplings.shape[2:]) > 1:
        return stencil
    is_last = np.append(np.diff(couplings.reshape(len(couplings), -1)).any(axis=0) | (np.diff(stencil.orders) != 0), 1)
    is_last[_MAX_RUN_LENGTH - 1 :: _MAX_RUN_LENGTH] = True
    single_count = np.append(is_last[: stencil.pair_count], 0).argmin()
    return stencil._replace(run_bounds=np.append(0, 1 + np.flatnonzero(is_last))[single_count:])


def build_scan_order(lattice: Lattice) -> Integers:
    """Return the sites line by line. Any order is a valid Gibbs scan; in this one, successive updates can overlap."""
    width, phase_count = lattice.shape[-1], min(lattice.halo_widths[-1] + 1, _MAX_PHASE_COUNT)
    columns = np.concatenate([np.arange(phase, width, phase_count, dtype=np.uint32) for phase in range(phase_count)])
    return np.add.outer(np.arange(0, lattice.site_count, width, dtype=np.uint32), columns).ravel()
