"""The likelihood of a stationary field: a torus of fixed size must match the data's mean of each term."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
lazy from scipy.interpolate import PchipInterpolator

from plmrf.core.arrays import Floats, Pixels, Shape, divide_up, sum_per_image
from plmrf.core.context import RunContext
from plmrf.core.errors import InsufficientDataError
from plmrf.core.options import Boundary, Parameters
from plmrf.counts.chunks import add_unobserved_margin
from plmrf.counts.design_matrix import TermTotals
from plmrf.counts.moments import ShapeGroup, SufficientStatistics
from plmrf.counts.squares import compute_square_moment, count_squares
from plmrf.data.batch import Batch, BatchList, BatchSource, join_slabs
from plmrf.estimation.base import FitProblem, FitResult, TrainingData
from plmrf.estimation.dense_curvature import DenseCurvature, create_dense_curvature
from plmrf.estimation.latent import create_latent_problem
from plmrf.estimation.stochastic_approximation import maximise_stochastically
from plmrf.models.stationary import build_reference_torus
from plmrf.mrf.cliques import Cliques, build_pairs, compute_squared_distances, get_pair_offsets, list_square_cliques
from plmrf.mrf.lattice import Lattice
from plmrf.mrf.theta import Domain

_EXAMPLE_PIXELS = 2**20
_MAX_PHASE_VARIANCE_SHARE = 0.5  # of one pixel's variance
_MAX_STEP_COUNT = 2**12  # The step from the fresh samples sets the final precision, so longer rounds gain nothing.
_FRESH_COUNT = 128  # The chains of the convergence test supply up to this many, with no further sweeps.


@dataclass(frozen=True, kw_only=True, eq=False)
class WindowData(TrainingData):
    """Windows on a stationary field."""

    allows_imputation: ClassVar[bool] = False  # What lies beyond a window has no end.

    @property
    def counted_source(self) -> BatchSource:
        return add_unobserved_margin(self.source, self.structure.cliques)

    @cached_property
    def moments(self) -> Floats:
        """The mean of each term."""
        moments, cliques, ndim = self.totals.means, self.structure.cliques, self.structure.ndim
        if len(get_pair_offsets(cliques)) < len(cliques):
            histogram = self.source.scan(lambda batches: count_squares(join_slabs(batches), ndim))
            for term, clique in enumerate((cliques[0][:1], *cliques)):
                if (moment := compute_square_moment(histogram, clique)) is not None:
                    moments[term] = moment
        if self.structure.parameters is not Parameters.ISOTROPIC:
            return moments
        # A term that fits in no image has the moment of those that are congruent to it.
        keys, counts = [(), *map(compute_squared_distances, cliques)], self.totals.counts
        weights = np.array([[first == second for second in keys] for first in keys]) * counts
        return weights @ moments / weights.sum(axis=1).clip(1)

    def draw_examples(self, torus: Lattice, rng: np.random.Generator) -> Pixels:
        """Return images like the data's on `torus`."""
        tiles = self.sample_tiles(torus.site_count, _EXAMPLE_PIXELS)
        return np.concatenate([_reflect_to_shape(batch.pixels, torus.shape) for batch in tiles])


@dataclass(frozen=True, kw_only=True, eq=False)
class SliceData(WindowData):
    """2-D slices of an isotropic 3-D field. A pair that fits in no plane has its moment interpolated by distance."""

    @cached_property
    def planar_data(self) -> WindowData:
        structure = copy.replace(self.structure, cliques=_list_planar_cliques(self.structure.cliques))
        return WindowData(source=self.source, structure=structure, jobs=self.jobs)

    @cached_property
    def totals(self) -> TermTotals:
        counts = np.isfinite(self._extended_moments) * self.planar_data.totals.counts[0]
        return TermTotals(sums=counts * self.moments, counts=counts, row_count=int(counts[0]))

    @cached_property
    def moments(self) -> Floats:
        return np.nan_to_num(self._extended_moments)

    @cached_property
    def _extended_moments(self) -> Floats:
        """NaN for a term that is larger than the slices."""
        planar = self.planar_data
        keys = [(), *map(compute_squared_distances, planar.structure.cliques)]
        means = {key: moment for key, moment, count in zip(keys, planar.moments, planar.totals.counts) if count}
        pair_keys = sorted(key for key in means if len(key) == 2)
        if not pair_keys:
            raise InsufficientDataError("has no pair of adjacent pixels. Specify larger slices")
        distances = np.sqrt([0, *(key[0] for key in pair_keys)])
        interpolate = PchipInterpolator(distances, [1, *(means[key] for key in pair_keys)], extrapolate=False)
        return np.array(
            [
                means.get(key, interpolate(math.sqrt(key[0])) if len(key) == 2 else np.nan)
                for key in ((), *map(compute_squared_distances, self.structure.cliques))
            ]
        )

    def draw_examples(self, torus: Lattice, rng: np.random.Generator) -> Pixels:
        latent = create_latent_problem(self, rng).fit_field()
        return latent.draw_images(divide_up(_EXAMPLE_PIXELS, torus.site_count), torus.shape, rng)


def fit_stationary_likelihood(problem: FitProblem, context: RunContext) -> FitResult:
    return maximise_stochastically(_create_curvature(problem, context.rng), context)


def _create_curvature(problem: FitProblem, rng: np.random.Generator) -> DenseCurvature:
    data, parameterisation = problem.data, problem.parameterisation
    assert isinstance(data, WindowData)
    torus, totals = build_reference_torus(data.structure.cliques, data.structure.ndim), data.totals
    weight, moments, examples = totals.counts[0] / torus.site_count, data.moments, data.draw_examples(torus, rng)
    group = ShapeGroup(
        domain=Domain(lattice=torus),
        examples=examples,
        runs=np.zeros(1, int),
        fields=np.zeros(1, int),
        entry_weights=np.array([weight]),
    )
    feature_totals = parameterisation.reduce_moments(moments * totals.counts[0])
    statistics = SufficientStatistics(
        groups=[group],
        totals=feature_totals,
        observed_totals=feature_totals,
        observed_counts=parameterisation.reduce_moments(np.full(len(moments), float(totals.counts[0]))),
        run_weights=np.array([weight]),
        run_totals=None,
    )
    # The examples give the first θ and the lower bound on the curvature.
    source = BatchList([Batch(pixels=examples, ids=np.zeros((len(examples), 3), int))])
    example_data = TrainingData(
        source=source, structure=copy.replace(data.structure, boundary=Boundary.FREE), jobs=data.jobs
    )
    curvature = create_dense_curvature(copy.replace(problem, data=example_data), statistics)
    floor = curvature.floor * weight / len(examples)
    # Tori that are each wholly in one phase can have the data's moments together, but no large sample has them.
    densities = sum_per_image(examples) / torus.site_count
    max_density_variance = max(_MAX_PHASE_VARIANCE_SHARE * examples.var(), 2 * densities.var()) + 1 / torus.site_count
    return copy.replace(
        curvature,
        problem=problem,
        floor=floor,
        covariance=floor.copy(),
        max_fresh_count=_FRESH_COUNT,
        max_step_count=_MAX_STEP_COUNT,
        pilot_shape=torus.shape,
        has_drifting_chains=True,
        max_density_variance=float(max_density_variance),
    )


def _list_planar_cliques(cliques: Cliques) -> Cliques:
    """Return the 2-D pairs at each distance of `cliques`, or at the nearest distances around it, and their squares."""
    needed = {compute_squared_distances(clique)[0] for clique in cliques if len(clique) == 2}
    extent = math.isqrt(max(needed)) + 1
    offsets = {
        (row, column): row**2 + column**2
        for row in range(extent + 1)
        for column in range(-extent, extent + 1)
        if (row, column) > (0, 0)
    }
    squares = np.unique(list(offsets.values()))
    used = {*(squares[squares <= square][-1], squares[squares >= square][0]) for square in needed}
    pairs = build_pairs([offset for offset, square in offsets.items() if square in used], 2)
    return pairs + (list_square_cliques(2) if any(len(clique) > 2 for clique in cliques) else ())


def _reflect_to_shape(images: Pixels, shape: Shape) -> Pixels:
    images = images[:, *map(slice, shape)]
    return np.pad(images, [(0, 0), *((0, side - length) for side, length in zip(shape, images.shape[1:]))], "symmetric")
