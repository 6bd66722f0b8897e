"""The sandwich estimator (Huber–White, cluster-robust) of standard errors, with groups chosen from the data.

Its input is each cell's size and its influence on each parameter: inverse information · score.
The thresholds stand behind the coverage table in docs/fitting.md, so run `make coverage` after a change.
"""

import copy
import math
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Shape
from plmrf.core.statistics import compute_student_factor
from plmrf.counts.blocks import GROUP_COUNT, BlockSums, compute_block_grid

MIN_RUN_COUNT = 30
_MIN_GROUP_COUNT = 12
_TINY = 1e-200
# Variance ratios that chance rarely produces: between two groupings, and between a grouping and a quarter of it.
_SIGNIFICANT_RATIO, _GROWING_RATIO, _UNBOUNDED_RATIO = 1.25, 1.7, 3.3
# Runs are dependent if their serial correlation exceeds the first with a z-score above the second (p ≈ 0.0002).
_MAX_SERIAL_CORRELATION, _DEPENDENCE_Z_SCORE = 0.1, 3.5
_CORRECTION_Z_SCORE = 2.0  # Above it, a weaker serial correlation inflates the variance.
_OVERDISPERSION_Z_SCORE = 3.0


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class StandardErrors:
    values: Floats | None
    description: str  # of the groups, or of the reason that there are no values
    group_count: int | None = None
    grid: Shape | None = None  # the number of runs, then of blocks along each axis


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class _Grouping:
    grid: Shape
    effective_count: float
    variances: Floats

    def exceeds_variance(self, other: _Grouping, ratio: float) -> bool:
        """Compare the geometric means of the variances."""
        return bool(np.mean(np.log((self.variances + _TINY) / (other.variances + _TINY))) > np.log(ratio))


def estimate_sandwich_errors(influences: BlockSums) -> StandardErrors:
    grouping = _group_independent_runs(influences) or _select_conservative_grouping(influences)
    if isinstance(grouping, StandardErrors):
        return grouping
    run_count, *block_counts = grouping.grid
    errors = np.sqrt(grouping.variances) * compute_student_factor(grouping.effective_count - 1)
    return StandardErrors(
        values=correct_overdispersion(errors, influences, grouping.grid),
        description="runs of images" if max(block_counts) == 1 else "spatial blocks",
        group_count=round(grouping.effective_count),
        grid=(min(run_count, influences.extent[0]), *block_counts),
    )


def correct_overdispersion(errors: Floats, influences: BlockSums, grid: Shape | None = None) -> Floats:
    """Replace `errors` where a few images differ from each other significantly more than chance allows.

    Chance is measured between the blocks of `grid` within each image. With no `grid`, `errors` are model-based:
    they measure chance, and the variation between the images raises them even where it does not refute them.
    """
    image_grid = (influences.extent[0],) + (1,) * (len(influences.extent) - 1)
    whole_images = _compute_grouping(influences, image_grid)
    if not 2 <= influences.extent[0] < MIN_RUN_COUNT or (degrees := whole_images.effective_count - 1) < 0.9:
        return errors
    image_errors, chance_variances = np.sqrt(whole_images.variances), errors**2
    if grid is None:
        errors = np.maximum(errors, image_errors)
    elif (block_count := math.prod(grid[1:])) > 1:
        images = influences.assign_groups(image_grid)
        totals = np.column_stack([np.bincount(images, column)[images] for column in influences.values.T])
        centred = influences.values - totals * influences.values[:, :1] / np.maximum(totals[:, :1], _TINY)
        centred[:, 0] = influences.values[:, 0]
        within_images = _compute_grouping(copy.replace(influences, values=centred), (*image_grid[:1], *grid[1:]))
        chance_variances = np.minimum(chance_variances, within_images.variances * block_count / (block_count - 1))
    is_overdispersed = whole_images.variances > chance_variances * (
        1 + _OVERDISPERSION_Z_SCORE * math.sqrt(2 / degrees)
    )
    if not is_overdispersed.any():
        return errors
    return np.where(is_overdispersed, np.maximum(errors, image_errors * compute_student_factor(degrees)), errors)


def _group_independent_runs(cells: BlockSums) -> _Grouping | None:
    """Return runs of whole images, if there are enough and they are serially uncorrelated.

    Spatial blocks would be wrong here, because structure that all images share, such as a margin, is not random.
    """
    blocks = compute_block_grid(cells.extent[1:], GROUP_COUNT, _count_cell_origins(cells)[1:])
    groups, group_count = cells.assign_groups((GROUP_COUNT, *blocks)), GROUP_COUNT * math.prod(blocks)
    table = np.array([np.bincount(groups, column, group_count).reshape(GROUP_COUNT, -1) for column in cells.values.T])
    sizes, *influences = table[:, table[0].any(axis=1)]
    runs = _compute_grouping(cells, (GROUP_COUNT,) + (1,) * len(blocks))
    if len(sizes) < MIN_RUN_COUNT or runs.effective_count < _MIN_GROUP_COUNT:
        return None
    if _compute_grouping(cells, (1, *blocks)).exceeds_variance(runs, cells.extent[0]):
        return None  # The images share more than they differ, as frames of a static scene do.
    block_totals = np.sum(influences, axis=1, keepdims=True)
    correlations, z_scores = _compute_serial_correlation(
        influences - block_totals * sizes / np.maximum(sizes.sum(axis=0), 1)
    )
    if np.any((correlations > _MAX_SERIAL_CORRELATION) & (z_scores > _DEPENDENCE_Z_SCORE)):
        return None
    correlations, z_scores = _compute_serial_correlation(np.sum(influences, axis=2, keepdims=True))
    # h follows the slowest mode of a Markov chain, so its correlation is always corrected for.
    is_corrected = (z_scores > _CORRECTION_Z_SCORE) | (np.arange(len(z_scores)) == 0)
    inflation = 1 + 2 * np.where(is_corrected, np.maximum(0, correlations + 1 / len(sizes)), 0)
    return copy.replace(runs, variances=runs.variances * inflation)


def _compute_serial_correlation(values: Floats) -> tuple[Floats, Floats]:
    """Return the lag-1 correlation along the runs of centred (parameters, runs, blocks) values, and its z-score."""
    products = values[:, 1:] * values[:, :-1]
    total, variance, product_variance = (terms.sum(axis=(1, 2)) + _TINY for terms in (products, values**2, products**2))
    return total / variance, total / np.sqrt(product_variance)


def _select_conservative_grouping(cells: BlockSums) -> _Grouping | StandardErrors:
    """Dependence between groups hides variance, so the grouping with significantly the most is chosen."""
    grouping = _select_grouping(cells, GROUP_COUNT)
    if grouping.effective_count < _MIN_GROUP_COUNT:
        return StandardErrors(values=None, description="the data are too few to form independent groups")
    coarse, max_ratio = _select_grouping(cells, GROUP_COUNT // 4), _UNBOUNDED_RATIO * _GROWING_RATIO**2
    if coarse.effective_count >= _MIN_GROUP_COUNT and coarse.exceeds_variance(grouping, _GROWING_RATIO):
        grouping, max_ratio = coarse, _UNBOUNDED_RATIO
    if _select_grouping(cells, GROUP_COUNT // 16).exceeds_variance(grouping, max_ratio):
        return StandardErrors(
            values=None, description="the data are correlated over too long a range to form independent groups"
        )
    return grouping


def _select_grouping(cells: BlockSums, group_count: int) -> _Grouping:
    """Among groupings of about `group_count`, return the one with the most runs unless another has more variance."""
    origin_counts, min_count = _count_cell_origins(cells), min(_MIN_GROUP_COUNT, group_count * 3 // 4)
    candidates = []
    for run_count in dict.fromkeys(min(origin_counts[0], max(1, group_count // 4**power)) for power in range(4)):
        block_count = 1 if run_count >= MIN_RUN_COUNT else group_count / run_count
        candidates.append(
            _compute_grouping(cells, (run_count, *compute_block_grid(cells.extent[1:], block_count, origin_counts[1:])))
        )
    best = candidates[0]
    for candidate in candidates[1:]:
        is_better = best.effective_count < min_count or candidate.exceeds_variance(best, _SIGNIFICANT_RATIO)
        best = candidate if is_better and candidate.effective_count >= min_count else best
    return best


def _count_cell_origins(cells: BlockSums) -> list[int]:
    return [int(np.count_nonzero(np.bincount(origins))) for origins in cells.origins.T]


def _compute_grouping(cells: BlockSums, grid: Shape) -> _Grouping:
    groups = cells.assign_groups(grid)
    sizes, *sums = (np.bincount(groups, column) for column in cells.values.T)
    count = float(sizes.sum() ** 2 / (sizes @ sizes))
    # The influences sum to 0 at the optimum, which costs one degree of freedom.
    variances = np.square(sums).reshape(len(sums), -1).sum(axis=1) * count / max(count - 1, 1)
    return _Grouping(grid=grid, effective_count=count, variances=variances)
