"""Block composite likelihood (Lindsay, 1988): the product of each block's likelihood given the rest of its image.

Blocks of one colour share no clique, so together they are one field whose other sites are clamped. The objective is
thus a likelihood over clamped fields, and the likelihood's optimisers maximise it.
"""

import copy
import math
from collections.abc import Iterator

import numpy as np

from plmrf.core.arrays import Integers, Shape, divide_up
from plmrf.core.context import RunContext
from plmrf.core.errors import UnsupportedModelError, check_limit
from plmrf.core.limits import MAX_LIKELIHOOD_FIELD_SITES
from plmrf.counts.moments import ShapeGroup
from plmrf.data.batch import Batch, join_slabs
from plmrf.estimation.base import FitProblem, FitResult
from plmrf.estimation.likelihood import create_curvature, fit_likelihood, maximise_likelihood
from plmrf.estimation.pseudolikelihood import fit_pseudolikelihood
from plmrf.estimation.sandwich import MIN_RUN_COUNT, StandardErrors
from plmrf.mrf.lattice import Lattice
from plmrf.mrf.theta import Domain


def fit_composite_likelihood(problem: FitProblem, context: RunContext) -> FitResult:
    """The two extreme block sizes are other estimators, which have faster solvers."""
    if math.prod(problem.block_shape) == 1:
        return fit_pseudolikelihood(problem, context)
    problem.data.check_fully_observed()
    shapes = problem.data.source.scan(lambda batches: {batch.shape for batch in join_slabs(batches)})
    if all(np.less_equal(shape, problem.block_shape).all() for shape in shapes):
        return fit_likelihood(problem, context)
    if len(shapes) > 1:
        raise UnsupportedModelError("images of several sizes")
    return fit_blocks(problem, context)


def fit_blocks(problem: FitProblem, context: RunContext, *, is_exact: bool | None = None) -> FitResult:
    """The general case, for images of one shape."""
    image_count, pixel_count = problem.data.source.size_hint
    quantity = "the pixel count of the images times the number of block colours"
    check_limit(quantity, pixel_count, MAX_LIKELIHOOD_FIELD_SITES)
    curvature = create_curvature(problem)
    statistics, lattice = curvature.statistics, curvature.statistics.groups[0].domain.lattice
    colours = _colour_blocks(lattice, problem.block_shape)
    colour_count, run_count = int(colours.max()) + 1, len(statistics.run_weights)
    check_limit(quantity, pixel_count * colour_count, MAX_LIKELIHOOD_FIELD_SITES)

    def iterate_groups(batches: Iterator[Batch]) -> Iterator[ShapeGroup]:
        for batch in join_slabs(batches):
            spins, indices = batch.compute_spins(), np.arange(len(batch.ids))
            for colour in range(colour_count):
                yield ShapeGroup(
                    domain=Domain(
                        lattice=lattice,
                        mask=batch.mask,
                        covariates=batch.covariates,
                        clamped=spins * (colours != colour),
                    ),
                    examples=batch.pixels,
                    runs=(batch.first_index + indices) * run_count // image_count,
                    fields=indices,
                    entry_weights=np.ones(len(indices)) if batch.weights is None else batch.weights,
                )

    statistics = copy.replace(
        statistics,
        groups=problem.data.source.scan(lambda batches: list(iterate_groups(batches))),
        totals=statistics.totals * colour_count,
        run_totals=None if statistics.run_totals is None else statistics.run_totals * colour_count,
    )
    result = maximise_likelihood(copy.replace(curvature, statistics=statistics), context, is_exact=is_exact)
    if result.standard_errors and run_count < MIN_RUN_COUNT:
        reason = f"a composite likelihood's curvature is not its variance, and a sandwich needs {MIN_RUN_COUNT} images"
        return copy.replace(result, standard_errors=StandardErrors(values=None, description=reason))
    return result


def _colour_blocks(lattice: Lattice, block_shape: Shape) -> Integers:
    """Return each site's colour, counted from 0."""
    colours = np.zeros((), int)
    for side, length, halo_width in zip(lattice.shape, block_shape, lattice.halo_widths):
        period, blocks = divide_up(halo_width, length) + 1, np.arange(side) // length
        # On a torus, an incomplete last cycle would meet the first, so its blocks get colours of their own.
        is_leftover = lattice.is_periodic & (blocks >= side // (period * length) * period)
        colours = np.add.outer(colours * 2 * period, blocks % period + period * is_leftover)
    return np.unique_inverse(colours).inverse_indices
