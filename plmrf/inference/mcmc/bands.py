"""A fixed number of Gibbs sweeps. A few large images are cut into bands, which fill the lanes of the kernels."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from plmrf.core.arrays import Array, Pixels, Shape, Spins, divide_up, split_range
from plmrf.core.context import RunContext
from plmrf.core.progress import ProgressCallback, ignore_progress
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, ChainState, create_state
from plmrf.inference.mcmc.transitions import GibbsSweeps, Restraint, compute_stiffness, compute_target_sums
from plmrf.mrf.field import RandomField
from plmrf.mrf.lattice import Lattice

_MIN_BANDED_SITES = 2**15
_MIN_SITES_PER_BAND = 2**16  # of the bands beyond one block's, which exist to occupy more threads
_MAX_BAND_COUNT = 4 * CHAINS_PER_BLOCK
_UPDATES_PER_REPORT = 2**30
_MAX_DENSITY_ERROR = 0.01


@dataclass(frozen=True, slots=True, kw_only=True)
class BandLayout:
    """Bands of `height` rows along `axis`, each with `halo_width` rows of its neighbours on both sides."""

    axis: int
    row_count: int
    height: int
    halo_width: int

    @property
    def band_count(self) -> int:
        return divide_up(self.row_count, self.height)

    @property
    def last_height(self) -> int:
        return self.row_count - (self.band_count - 1) * self.height


def run_gibbs_sweeps(
    field: RandomField,
    images: Pixels,
    sweep_count: int,
    context: RunContext,
    advance: ProgressCallback = ignore_progress,
) -> Pixels:
    """Return `images` after `sweep_count` sweeps. `advance` receives the number of single-image sweeps."""
    bands = plan_bands(field.lattice)
    if bands and len(images) < min(bands.band_count, CHAINS_PER_BLOCK) * 3 // 4:
        field, results = field.repeat_for_chains(len(images)), images.copy()

        def sweep_image(index: int, task_context: RunContext) -> None:
            for _ in _iterate_band_sweeps(field.take_fields([index]), results[index], bands, sweep_count, task_context):
                advance()

        list(context.map_tasks(sweep_image, range(len(images))))
        return results
    state = create_state(field, images, context)
    for sweeps in split_range(sweep_count, _UPDATES_PER_REPORT // images.size):
        GibbsSweeps(sweeps.stop - sweeps.start).update_state(state, field)
        advance(len(images) * (sweeps.stop - sweeps.start))
    return state.get_images()


def plan_bands(lattice: Lattice) -> BandLayout | None:
    """Return the layout with the most bands, of which none is thinner than its two halos."""
    if lattice.site_count < _MIN_BANDED_SITES:
        return None
    halo_widths = [max(1, width) for width in lattice.halo_widths]
    capacities = [side // (2 * width) for side, width in zip(lattice.shape, halo_widths)]
    axis = int(np.argmax(np.minimum(capacities, 2 * CHAINS_PER_BLOCK)))
    band_count = min(_MAX_BAND_COUNT, lattice.site_count // _MIN_SITES_PER_BAND, capacities[axis] // 8)
    band_count = max(CHAINS_PER_BLOCK, band_count - band_count % CHAINS_PER_BLOCK)
    row_count, min_height = lattice.shape[axis], 2 * halo_widths[axis]
    for height in range(max(min_height, divide_up(row_count, band_count)), row_count):
        bands = BandLayout(axis=axis, row_count=row_count, height=height, halo_width=halo_widths[axis])
        if bands.last_height >= min_height:
            return bands
    return None


def _iterate_band_sweeps(
    field: RandomField, image: Pixels, bands: BandLayout, sweep_count: int, context: RunContext
) -> Iterator[None]:
    """Update `image` in place, and yield after each sweep."""
    if field.density is not None and sweep_count:
        _approach_density(image, field, context.rng)
    band_field = _cut_field(field, bands)
    state = create_state(band_field, _cut_array(image[None], bands, image.ndim), context)
    shape, halo = band_field.lattice.shape, bands.halo_width
    rows = state.spins[:, :-1].reshape(state.block_count, shape[0], -1, copy=False)
    # The first rows of a band neighbour the last rows of the band before it, so they are updated in separate phases.
    # A restraint shuffles the sites of a phase, so the last band's surplus rows then need one too.
    last_height = bands.height if field.density is None else bands.last_height
    cuts = np.unique([halo, 2 * halo, halo + last_height, halo + bands.height]) * math.prod(shape[1:])
    for _ in range(sweep_count):
        for start, stop in pairwise(cuts):
            _exchange_halos(rows, bands, is_periodic=field.lattice.is_periodic)
            restraint = None if field.density is None else _divide_restraint(field, state, rows, bands)
            GibbsSweeps(1, state.scan_order[start:stop], restraint=restraint).update_state(state, band_field)
        yield
    image = np.moveaxis(image, bands.axis, 0)
    for start, band in zip(range(0, bands.row_count, bands.height), state.get_images()):
        image[start : start + bands.height] = band[halo:-halo][: bands.row_count - start]


def _approach_density(image: Pixels, field: RandomField, rng: np.random.Generator) -> None:
    """Flip random pixels if the density is far off. The rows of the first phase would otherwise absorb the excess."""
    assert field.density is not None
    density = image.mean(where=True if field.mask is None else field.mask[0])
    if abs(density - field.density) > _MAX_DENSITY_ERROR:
        value = density < field.density
        image[rng.random(image.shape, np.float32) < (field.density - density) / (value - density)] = value


def _divide_restraint(field: RandomField, state: ChainState, rows: Spins, bands: BandLayout) -> Restraint:
    """Draw a target for each band, given which the bands are independent.

    Under n times the stiffness, n targets with a fixed sum integrate to the restraint on the whole image.
    """
    halo, band_count = bands.halo_width, bands.band_count
    block, lane = divmod(band_count - 1, CHAINS_PER_BLOCK)
    row_sums = rows[:, halo:-halo].sum(axis=1, dtype=np.min_scalar_type(-1 - bands.height))
    total = row_sums.reshape(state.block_count, -1, CHAINS_PER_BLOCK).sum(axis=1).ravel()[:band_count].sum()
    total -= rows[block, halo + bands.last_height : -halo, lane::CHAINS_PER_BLOCK].sum()
    stiffness = band_count * compute_stiffness(field)
    noise = state.context.rng.standard_normal(band_count) / math.sqrt(stiffness)
    excesses = (total - compute_target_sums(field)) / band_count + noise - noise.mean()
    return Restraint(stiffness, state.pad_to_blocks(excesses, np.float32))


def _exchange_halos(rows: Spins, bands: BandLayout, *, is_periodic: bool) -> None:
    """Copy each band's edge rows into its neighbours' halos. `rows` is (block_count, padded height, sites · lanes)."""
    halo, height, lanes = bands.halo_width, bands.height, CHAINS_PER_BLOCK
    top_halo, first_rows = rows[:, :halo], rows[:, halo : 2 * halo]
    last_rows, bottom_halo = rows[:, height : height + halo], rows[:, height + halo :]
    top_halo[..., 1:], bottom_halo[..., :-1] = last_rows[..., :-1], first_rows[..., 1:]
    top_halo[1:, :, ::lanes] = last_rows[:-1, :, lanes - 1 :: lanes]
    bottom_halo[:-1, :, lanes - 1 :: lanes] = first_rows[1:, :, ::lanes]
    # The last band may be shorter. Its surplus rows are swept too, but only after every row that reads them.
    block, lane = divmod(bands.band_count - 1, lanes)
    final_rows = rows[block, bands.last_height :, lane::lanes]
    top_halo[0, :, ::lanes] = final_rows[:halo] if is_periodic else 0
    final_rows[halo : 2 * halo] = first_rows[0, :, ::lanes] if is_periodic else 0


def _cut_array(values: Array, bands: BandLayout, ndim: int) -> Array:
    """(1, ..., *shape) → (band_count, ..., padded height, *other sides). Rows beyond the ends wrap."""
    first_axis = values.ndim - ndim
    values = np.moveaxis(values, first_axis + bands.axis, first_axis)
    if values.shape[first_axis] == 1:
        return values
    padded_rows = np.arange(-bands.halo_width, bands.height + bands.halo_width)
    rows = np.arange(0, bands.row_count, bands.height)[:, None] + padded_rows
    return np.moveaxis(values[0].take(rows, first_axis - 1, mode="wrap"), first_axis - 1, 0)


def _cut_field(field: RandomField, bands: BandLayout) -> RandomField:
    def move_axis(entries: Shape) -> Shape:
        return (entries[bands.axis], *entries[: bands.axis], *entries[bands.axis + 1 :])

    lattice = field.lattice
    shape = (bands.height + 2 * bands.halo_width, *move_axis(lattice.shape)[1:])
    cliques = tuple(tuple(map(move_axis, clique)) for clique in lattice.cliques)
    return copy.replace(
        field,
        lattice=Lattice(shape, cliques, lattice.is_periodic),
        bias=_cut_array(field.bias, bands, lattice.ndim),
        couplings=_cut_array(field.couplings, bands, lattice.ndim),
        mask=None if field.mask is None else _cut_array(field.mask, bands, lattice.ndim),
        clamped=None if field.clamped is None else _cut_array(field.clamped, bands, lattice.ndim),
    )
