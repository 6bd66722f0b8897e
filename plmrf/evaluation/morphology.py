"""The distance between the morphology of a stationary model and that of windows of data."""

import math
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Pixels, Shape, convert_to_spins, take_images
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures, raise_for_failures
from plmrf.data.batch import Batch
from plmrf.evaluation.statistics import compute_statistics
from plmrf.inference.results import SampleRequest
from plmrf.models.base import Distribution
from plmrf.models.partitions import PartitionCache
from plmrf.mrf.lattice import Lattice
from plmrf.mrf.theta import Domain

WINDOW_SITES = frozendict({2: 64**2, 3: 32**3})
# Samples are larger than a window, since a phase that is rare in a small torus can fill a large one.
_SAMPLE_COUNT, _WINDOWS_PER_SIDE, _SLICE_COUNT, _SLICE_SPACING = 32, frozendict({2: 6, 3: 2}), 16, 4
_MAX_DIFFERENCE = 1  # An entry that no model can match must not outweigh all the others.
_MIN_DATA_COUNT = 16  # of windows whose spread is used
# These statistics must be within _TOLERANCE standard deviations plus _Z_SCORE standard errors.
_REQUIRED_NAMES, _TOLERANCE, _Z_SCORE = ("moments", "correlation", "surface", "euler"), 0.25, 3


@dataclass(frozen=True, slots=True, kw_only=True)
class MorphologyMatch:
    distance: float  # the root mean square difference over the statistics, in standard deviations of a window
    error: float
    failures: tuple[Diagnostic, ...]


def compare_morphology(distribution: Distribution, windows: Batch, context: RunContext) -> MorphologyMatch:
    """Windows with fewer axes than the model are compared with slices of its samples."""
    pixels, lattice = _draw_windows(distribution, windows.shape, context), Lattice(windows.shape, ())
    observed = take_images(windows.observed, np.arange(len(pixels)) % len(windows.pixels))
    data, samples = (
        compute_statistics(lattice, spins) for spins in (windows.compute_spins(), convert_to_spins(pixels, observed))
    )
    squares, errors, diagnostics = [], [], []
    for name, statistic in data.items():
        values, deviations = samples[name].values, samples[name].values.std(axis=0)
        if len(statistic.values) >= _MIN_DATA_COUNT:  # A sample with another phase would widen its own tolerance.
            deviations = np.minimum(deviations, statistic.values.std(axis=0))
        deviations = np.hypot(deviations, statistic.resolution / 4)
        differences = np.abs(values.mean(axis=0) - statistic.values.mean(axis=0)) / deviations
        sample_means = values.reshape(_SAMPLE_COUNT, -1, values.shape[1]).mean(axis=1)
        errors.append(min(1, np.mean(sample_means.std(axis=0) / deviations)) / math.sqrt(_SAMPLE_COUNT))
        squares.append(np.mean(np.minimum(differences, _MAX_DIFFERENCE) ** 2))
        if name.startswith(_REQUIRED_NAMES):
            limit = _TOLERANCE + _Z_SCORE * math.hypot(errors[-1], 1 / math.sqrt(len(statistic.values)))
            title = "density" if name == "moments" else statistic.title
            diagnostics.append(
                Diagnostic(f"the error of the {title}, in standard deviations,", differences.max(), limit)
            )
    return MorphologyMatch(
        distance=math.sqrt(np.mean(squares)),
        error=float(np.mean(errors)) / math.sqrt(len(errors)),
        failures=list_failures(*diagnostics),
    )


def _draw_windows(distribution: Distribution, shape: Shape, context: RunContext) -> Pixels:
    """Return equally many successive windows from each of _SAMPLE_COUNT samples."""
    ndim, is_sliced = len(shape), len(shape) < distribution.structure.ndim
    count = 1 if is_sliced else _WINDOWS_PER_SIDE[ndim]
    sample_shape = (_SLICE_COUNT * _SLICE_SPACING,) * is_sliced + tuple(count * side for side in shape)
    samples = distribution.draw_samples(
        Domain(lattice=distribution.structure.build_lattice(sample_shape)),
        None,
        SampleRequest(count=_SAMPLE_COUNT),
        distribution.sampler,
        PartitionCache({}, context, is_required=False),
    )
    raise_for_failures("The samples", samples.failures, "")
    images = samples.values[:, ::_SLICE_SPACING] if is_sliced else samples.values
    grid = images.reshape(-1, *(*(count, side) for side in shape))
    return grid.transpose(0, *range(1, 2 * ndim, 2), *range(2, 2 * ndim + 1, 2)).reshape(-1, *shape)
