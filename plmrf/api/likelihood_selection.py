"""`fit --auto` and `--ridge A,B,C` for a model that has a likelihood: selection by that of held-out images."""

import copy
import math
from functools import partial

import numpy as np

from plmrf.api.fit_options import FitOptions, FitPlan
from plmrf.api.planning import plan_fit
from plmrf.api.search import Score, Search, Selection
from plmrf.api.training import build_problem, run_plan
from plmrf.core.arrays import normalise_log_weights
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import raise_for_failures
from plmrf.core.formatting import format_count, format_shape
from plmrf.core.options import Boundary, Parameters
from plmrf.core.progress import track_progress
from plmrf.data.batch import BatchList
from plmrf.data.dataset import Dataset
from plmrf.data.split import split_images
from plmrf.data.store import ImageStore, store_images
from plmrf.data.tiles import sample_tiles
from plmrf.models.partitions import PartitionCache
from plmrf.models.posterior import compute_log_joint

_MIN_WHOLE_IMAGE_COUNT, _MAX_WHOLE_SITES = 10, 2**14
_TILE_SITES, _MIN_TILE_COUNT, _MAX_TILED_PIXELS = 2**12, 25, 2**22
_RADII = frozendict({2: (1, 2, 3, 4), 3: (1, 1.5, 2)})
_COMPONENT_COUNTS, _MIN_IMAGES_PER_COMPONENT = (2, 4, 8, 16, 32, 64, 128, 256), 40
_RIDGE_FACTOR = 3
# A candidate costs its terms times its sites, plus a constant, for each component. This total is about two minutes.
_TOTAL_COST, _COMPONENT_COST = 2.2e6, 1e4


def select_by_likelihood(
    dataset: Dataset, images: ImageStore, validation: Dataset | None, options: FitOptions, context: RunContext
) -> Selection:
    plan = plan_fit(options, dataset)
    needs_whole_images = plan.structure.parameters is Parameters.PER_PIXEL or plan.components_per_label > 1
    is_few = validation is None and len(images) < _MIN_WHOLE_IMAGE_COUNT
    is_tiled = not needs_whole_images and (is_few or max(map(math.prod, images.shapes)) > _MAX_WHOLE_SITES)
    stores = [images] if validation is None else [images, store_images(validation)]
    if is_tiled:
        site_count = min(_TILE_SITES, images.size_hint[1] // (_MIN_TILE_COUNT if is_few else 1))
        stores = [
            store_images(BatchList(sample_tiles(store, site_count, store.size_hint[1] // _MAX_TILED_PIXELS)))
            for store in stores
        ]
    training, held_out = split_images(stores[0]) if validation is None else stores
    with track_progress("selecting", "candidates") as advance:
        search = Search(
            dataset=dataset,
            score_plan=partial(_score_plan, training, held_out, context, is_tiled=is_tiled, is_rough=options.auto),
            advance=advance,
            estimate_cost=partial(_estimate_cost, training),
            remaining_cost=_TOTAL_COST * context.budget if options.auto else math.inf,
        )
        if options.auto:
            _search_options(search, options, training, is_tiled=is_tiled)
        else:
            search.try_ridges(options)
    unit = f"{format_shape(held_out.shapes[0])} tile" if is_tiled else "image"
    held_out_count = format_count(len(held_out), "tile" if is_tiled else "image")
    return search.build_selection(f"log-likelihood per {unit}", f"{held_out_count} held out")


def _estimate_cost(training: ImageStore, plan: FitPlan) -> float:
    label_count = 1 if training.labels is None else len(np.unique(training.labels))
    term_count = max(map(math.prod, training.shapes)) * (1 + len(plan.structure.cliques))
    return label_count * plan.components_per_label * (_COMPONENT_COST + term_count)


def _score_plan(
    training: ImageStore, held_out: ImageStore, context: RunContext, plan: FitPlan, *, is_tiled: bool, is_rough: bool
) -> Score:
    if is_tiled:
        plan = copy.replace(plan, structure=copy.replace(plan.structure, boundary=Boundary.FREE))
    context = copy.replace(context, budget=1)  # Every candidate starts from the same seed.
    problem = copy.replace(build_problem(plan, training, context), is_partial=is_rough)
    result = run_plan(plan, problem, context)
    raise_for_failures("The fit", result.failures, "")
    distribution = problem.build_distribution(result.components or [result])
    partitions = PartitionCache(dict(result.log_partitions), context, is_required=True, is_rough=is_rough)
    scores, errors = [], []
    for batch in held_out:
        joint = compute_log_joint(distribution, batch, partitions, context, is_precise=False)
        posteriors, values = normalise_log_weights(joint.values)
        scores.append(values)
        errors.append(posteriors * joint.errors)
    raise_for_failures("log Z", partitions.list_failures(), "")
    values = np.concatenate(scores)
    return Score(
        value=float(values.mean()), error=math.hypot(*np.concatenate(errors).mean(axis=0)), image_values=values
    )


def _search_options(search: Search, given: FitOptions, training: ImageStore, *, is_tiled: bool) -> None:
    """Climb along each option that was not given."""
    ndim, min_side = len(training.shapes[0]), min(map(min, training.shapes))
    radii = [] if given.has_neighbourhood else [radius for radius in _RADII[ndim] if 2 * radius < min_side]
    search.try_options(copy.replace(given, radius=radii[0] if radii else given.radius, ridge=given.ridges[:1] or None))
    if given.parameters is None and given.init is None and ndim == 2 and len(training.shapes) == 1 and not is_tiled:
        search.climb_option("parameters", [Parameters.PER_PIXEL])
    if given.ridge is None and not search.best.score:
        search.climb_option("ridge", [1])
    search.climb_option("radius", radii[1:2])
    if given.components is None and given.init is None and not is_tiled:
        image_count = len(training) if training.labels is None else np.unique_counts(training.labels).counts.min()
        counts = [count for count in _COMPONENT_COUNTS if count * _MIN_IMAGES_PER_COMPONENT <= image_count]
        search.climb_option("components", counts[1::2] or counts)
    search.climb_option("radius", [radius for radius in radii if radius > (search.best.options.radius or 0)])
    if len(given.ridges) > 1:
        search.climb_option("ridge", given.ridges[1:], len(given.ridges))
    elif given.ridge is None and (ridge := plan_fit(search.best.options, search.dataset).ridge):
        for factor in (_RIDGE_FACTOR, 1 / _RIDGE_FACTOR):
            if plan_fit(search.best.options, search.dataset).ridge == ridge:
                search.climb_option("ridge", (float(f"{ridge * factor**power:.1g}") for power in range(1, 6)))
