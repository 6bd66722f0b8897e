"""`fit --auto` and `--ridge A,B,C` for a stationary model: selection by the morphology of its samples."""

import copy

from plmrf.api.fit_options import FitOptions, FitPlan
from plmrf.api.search import Score, Search, Selection
from plmrf.api.training import build_problem, run_plan
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import raise_for_failures
from plmrf.core.formatting import format_count, format_shape
from plmrf.core.options import Parameters
from plmrf.core.progress import track_progress
from plmrf.data.batch import Batch
from plmrf.data.dataset import Dataset
from plmrf.data.store import ImageStore, store_images
from plmrf.data.tiles import sample_tiles
from plmrf.evaluation.morphology import WINDOW_SITES, compare_morphology

_WINDOW_PIXELS = 2**22
_RADII, _LONG_OFFSETS = (1.5, 2, 3), frozendict({2: (4, 8, 16), 3: (4, 8)})
_RIDGE_PER_PIXEL = 3e-4


def select_by_morphology(
    dataset: Dataset, images: ImageStore, validation: Dataset | None, options: FitOptions, context: RunContext
) -> Selection:
    """So few parameters cannot overfit, so nothing is held out unless `validation` is given."""
    store = images if validation is None else store_images(validation)
    tiles = sample_tiles(store, WINDOW_SITES[len(store.shapes[0])], store.size_hint[1] // _WINDOW_PIXELS)
    windows = max(tiles, key=lambda batch: batch.pixels.size)

    def score_plan(plan: FitPlan) -> Score:
        # Every candidate starts from the seed of the final fit, which therefore repeats the best one.
        fit_context = copy.replace(context)
        problem = build_problem(plan, images, fit_context)
        result = run_plan(plan, problem, fit_context)
        raise_for_failures("The fit", result.failures, "")
        match = compare_morphology(problem.build_distribution([result]), windows, copy.replace(context))
        return Score(value=-match.distance, error=match.error, failures=match.failures if options.auto else ())

    with track_progress("selecting", "candidates") as advance:
        search = Search(dataset=dataset, score_plan=score_plan, advance=advance)
        if options.auto:
            _search_options(search, options, windows, images.size_hint[1])
        else:
            search.try_ridges(options)
    description = f"{format_count(len(windows.pixels), 'window')} of {format_shape(windows.shape)}"
    return search.build_selection("negated distance in morphology", description + (" held out" if validation else ""))


def _search_options(search: Search, given: FitOptions, windows: Batch, pixel_count: int) -> None:
    """Climb along each option that was not given."""
    ndim, max_length = given.dimensions or len(windows.shape), min(windows.shape) / 2
    radii = [] if given.has_neighbourhood else [radius for radius in _RADII if radius < max_length]
    first = copy.replace(given, radius=radii[0] if radii else given.radius, ridge=given.ridges[:1] or None)
    if given.init is None:
        first = copy.replace(first, parameters=given.parameters or Parameters.ISOTROPIC, cliques="2x2")
    search.try_options(first)
    if given.parameters is None and given.init is None and ndim == len(windows.shape):
        search.climb_option("parameters", [Parameters.SHARED])
    search.climb_option("radius", radii[1:], max_miss_count=2)
    if not (given.has_neighbourhood or given.long_offsets):
        lengths = [length for length in _LONG_OFFSETS[ndim] if length < max_length]
        search.climb_option("long_offsets", [lengths[:count] for count in range(1, len(lengths) + 1)], max_miss_count=2)
    ridges = given.ridges[1:] if given.ridges else [float(f"{_RIDGE_PER_PIXEL * pixel_count:.1g}")]
    search.climb_option("ridge", ridges, len(ridges))
