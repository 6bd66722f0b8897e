"""Statistics of single images, by which data and samples are compared."""

import copy
from dataclasses import dataclass

import numpy as np
lazy from scipy import ndimage

from plmrf.core.arrays import Array, Integers, Mask, Spins, sum_per_image
from plmrf.mrf.cliques import build_pairs, list_offsets, list_term_names
from plmrf.mrf.lattice import Lattice

_MAX_LAG = 16
_AXIS_NAMES = ("depth", "columns", "rows")


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Statistic:
    title: str
    labels: list[str]
    values: Array  # (image_count, len(labels))
    resolution: float  # about the smallest change in an image's value


def compute_statistics(lattice: Lattice, spins: Spins) -> dict[str, Statistic]:
    """`spins` are 0 where there is no value. A shared model is fitted to "moments", and to none of the others."""
    resolution, names = 8 / lattice.site_count, ["mean", *(name[1:] for name in list_term_names(lattice.cliques)[1:])]
    statistics = {
        "moments": Statistic(
            title="mean spin and pair moments",
            labels=names,
            values=lattice.compute_moments(spins),
            resolution=resolution,
        )
    }
    for axis, name in enumerate(_AXIS_NAMES[-lattice.ndim :]):
        if lags := range(1, min(_MAX_LAG, (lattice.shape[axis] - 1) // 2) + 1):
            pairs = build_pairs(np.outer(lags, np.arange(lattice.ndim) == axis).tolist(), lattice.ndim)
            statistics[f"correlation_along_{name}"] = Statistic(
                title=f"two-point correlation along {name}",
                labels=list(map(str, lags)),
                values=copy.replace(lattice, cliques=pairs).compute_moments(spins)[:, 1:],
                resolution=resolution,
            )
    cluster_counts, is_spanning = _measure_clusters(spins > 0)
    histograms = {
        "cluster sizes": cluster_counts,
        "chord lengths of ones": _count_chords(spins > 0),
        "chord lengths of zeros": _count_chords(spins < 0),
    }
    for title, counts in histograms.items():
        labels = [str(2**power) for power in range(counts.shape[1])]
        statistics[title.replace(" ", "_")] = Statistic(title=title, labels=labels, values=counts, resolution=1.5)
    nearest = copy.replace(lattice, cliques=build_pairs(list_offsets(1, lattice.ndim), lattice.ndim))
    surfaces = (1 - nearest.compute_moments(spins)[:, 1:]).sum(axis=1, keepdims=True) / 2
    statistics["surface_density"] = Statistic(
        title="surface density", labels=["faces per pixel"], values=surfaces, resolution=resolution
    )
    labels = [f"along {name}" for name in _AXIS_NAMES[-lattice.ndim :]]
    statistics["percolation"] = Statistic(title="percolation of ones", labels=labels, values=is_spanning, resolution=2)
    euler_numbers = compute_euler_numbers(spins > 0)[:, None]
    statistics["euler_number"] = Statistic(
        title="Euler number", labels=["Euler number"], values=euler_numbers, resolution=1
    )
    return statistics


def compute_euler_numbers(ones: Mask) -> Integers:
    """Return pixels − edges + squares − cubes: face-connected clusters, less holes, plus cavities."""
    cells = [(1, ones)]
    for axis in range(1, ones.ndim):
        before, after = ((slice(None),) * axis + (part,) for part in (slice(None, -1), slice(1, None)))
        cells += [(-sign, is_filled[before] & is_filled[after]) for sign, is_filled in cells]
    return np.sum([sign * sum_per_image(is_filled) for sign, is_filled in cells if is_filled.size], axis=0)


def _measure_clusters(ones: Mask) -> tuple[Integers, Integers]:
    """Return each image's clusters of ones with 1, 2–3, 4–7, … pixels, and whether one spans each axis."""
    counts, is_spanning = (
        np.zeros((len(ones), ones[0].size.bit_length()), int),
        np.zeros((len(ones), ones.ndim - 1), int),
    )
    for index, image in enumerate(ones):
        labels = ndimage.label(image)[0]
        counts[index] = np.bincount(np.log2(np.bincount(labels.ravel())[1:]).astype(int), minlength=counts.shape[1])
        is_spanning[index] = [
            np.intersect1d(labels.take(0, axis), labels.take(-1, axis)).any() for axis in range(image.ndim)
        ]
    return counts, is_spanning


def _count_chords(is_inside: Mask) -> Integers:
    """Return each image's runs of 1, 2–3, 4–7, … pixels, along all axes."""
    counts = np.zeros((len(is_inside), max(is_inside.shape[1:]).bit_length()), int)
    for axis in range(1, is_inside.ndim):
        edges = np.diff(np.moveaxis(is_inside, axis, -1), prepend=False, append=False)
        starts, stops = np.flatnonzero(edges).reshape(-1, 2).T
        np.add.at(counts, (starts // edges[0].size, np.log2(stops - starts).astype(int)), 1)
    return counts
