"""Samples and posterior means by Markov chains: after a checked burn-in, or after a fixed number of sweeps."""

import copy
import math
from collections.abc import Callable, Iterator

import numpy as np

from plmrf.core.arrays import Array, Floats, Pixels, divide_up, split_range, take_images
from plmrf.core.context import RunContext
from plmrf.core.errors import check_limit
from plmrf.core.formatting import format_count, format_shape
from plmrf.core.limits import MAX_PILOT_SITES
from plmrf.core.progress import track_progress
from plmrf.inference.mcmc.bands import run_gibbs_sweeps
from plmrf.inference.mcmc.burn_in import BurnIn, ChainMethod, run_burn_in
from plmrf.inference.mcmc.diagnostics import create_dispersed_states
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, ChainState, create_state, generate_random_images
from plmrf.inference.mcmc.statistics import sum_conditional_means
from plmrf.inference.results import Cohort, SampleRequest, SampleResult
from plmrf.mrf.field import RandomField

# Images, each for an equal run of the chains, or a function that creates a number of them for a field.
type InitialImages = Pixels | Callable[[RandomField, int, np.random.Generator], Pixels]

_PIXELS_PER_CHUNK = 2**25
_PILOT_PIXELS, _MAX_REPLICA_COUNT = 2**20, 512
# Two blocks of replicas are used up to these sizes. A uniform field has no small region to overlook.
_MAX_TWO_BLOCK_SITES, _MAX_TWO_BLOCK_UNIFORM_SITES = 2**20, 2**17
_WINDOW_SITES, _MIN_WINDOW_SIDE = 2**20, 1024
# A mean needs no independent states, and the mixing time belongs to the slowest pixel, so its states are closer.
_MEAN_STATES_PER_MIXING_TIME = 4


def sample_by_chains(
    method: ChainMethod, field: RandomField, request: SampleRequest, context: RunContext
) -> Iterator[Cohort]:
    """Yield a cohort for every field, unless a window shows that the method would fail."""
    window = _select_window(field, request) if method.is_local else field
    check_limit("the pixel count for this model's convergence diagnostics", window.lattice.site_count, MAX_PILOT_SITES)
    replica_count, is_windowed = _count_replicas(window, request), window.lattice != field.lattice
    group_size = 1 if method.has_auxiliary_state else _PIXELS_PER_CHUNK // (replica_count * field.lattice.site_count)
    for group in split_range(field.field_count, group_size):
        for burn_in in run_burn_in(window.take_fields(group), replica_count, method, context):
            indices = group.start + burn_in.field_indices
            description = f"{method.name}, {format_count(burn_in.step_count, method.unit)}"
            if not burn_in.failure:
                description += f"; {replica_count} chains from dispersed initial states converged"
            if not is_windowed:
                values = _continue_chains(burn_in, method, field.take_fields(indices), request, context)
            elif burn_in.failure and not _uses_pilot_lattice(field, request):
                continue
            else:
                description += f" on a window of {format_shape(window.lattice.shape)}"
                sweep_count, start = _plan_large_run(burn_in, field, request, context)
                values = sample_by_sweeps(sweep_count, start, field.take_fields(indices), request, context).values
            failures = (burn_in.failure,) if burn_in.failure else ()
            values = values.reshape(len(indices), -1, *field.lattice.shape)
            yield Cohort(field_indices=indices, values=values, method_description=description, failures=failures)


def sample_by_sweeps(
    sweep_count: int, initial_images: InitialImages, field: RandomField, request: SampleRequest, context: RunContext
) -> SampleResult:
    """Run unchecked Gibbs sweeps from `initial_images`."""
    chain_count, shape = field.field_count * request.count, field.lattice.shape
    values = (
        np.zeros((field.field_count, *shape), np.float32)
        if request.is_mean
        else np.empty((chain_count, *shape), np.uint8)
    )
    with track_progress("sampling", "sweeps", chain_count * sweep_count) as advance:
        for part in split_range(chain_count, _count_chains_per_chunk(field)):
            chains = np.arange(part.start, part.stop)
            fields = field.take_fields(chains // request.count)
            if callable(initial_images):
                images = initial_images(fields, len(chains), context.rng)
            else:
                images = take_images(initial_images, chains * len(initial_images) // chain_count)
                images = np.broadcast_to(images, (len(chains), *shape))
            images = run_gibbs_sweeps(fields, images, sweep_count, context, advance)
            if not request.is_mean:
                values[part] = images
                continue
            for index in np.unique(chains // request.count):
                single = field.take_fields([index])
                state = create_state(single, images[chains // request.count == index], context)
                values[index] += _average_conditionals(state, single)[0] * (state.chain_count / request.count)
    values = field.apply_constraints(values.clip(0, 1)) if request.is_mean else values
    description = f"Gibbs, {format_count(sweep_count, 'sweep')}"
    return SampleResult(values=values, method_descriptions=(description,), is_checked=False)


def create_random_states(field: RandomField, chain_count: int, rng: np.random.Generator) -> Pixels:
    return generate_random_images(chain_count, field.lattice.shape, rng)


def _plan_large_run(
    burn_in: BurnIn, field: RandomField, request: SampleRequest, context: RunContext
) -> tuple[int, InitialImages]:
    """Return the sweep count and the initial images for a lattice that was checked on a smaller one."""
    if not _uses_pilot_lattice(field, request):
        return burn_in.step_count, create_dispersed_states
    # A bias that a small torus cannot detect is significant on a large one, so start from a mosaic of its samples.
    tiles, shape = burn_in.ensemble.state.get_images(), field.lattice.shape
    grid = [divide_up(side, length) for side, length in zip(shape, tiles.shape[1:])]
    mosaics = tiles[context.rng.integers(len(tiles), size=(request.count, *grid))]
    mosaics = mosaics.transpose(0, *(*(1 + axis, 1 + len(grid) + axis) for axis in range(len(grid))))
    mosaics = mosaics.reshape(request.count, *np.multiply(grid, tiles.shape[1:]))
    return 1 if burn_in.failure else burn_in.mixing_time, mosaics[:, *map(slice, shape)]


def _continue_chains(
    burn_in: BurnIn, method: ChainMethod, field: RandomField, request: SampleRequest, context: RunContext
) -> Array:
    ensemble, shape = burn_in.ensemble, field.lattice.shape
    replica_count = ensemble.state.chain_count // field.field_count
    round_count = divide_up(request.count, replica_count)
    if request.is_mean:
        means = _average_conditionals(ensemble.state, field)
        for round_index in range(1, 1 if burn_in.failure else round_count):
            ensemble.advance_chains(divide_up(burn_in.mixing_time, _MEAN_STATES_PER_MIXING_TIME))
            means += (_average_conditionals(ensemble.state, field) - means) / (round_index + 1)
        return field.apply_constraints(means.clip(0, 1))
    if round_count == 1 and field.field_count == 1:
        return ensemble.state.get_images(request.count)
    parents = ensemble.state.get_images().reshape(field.field_count, replica_count, *shape)
    if round_count == 1 or burn_in.failure:
        return parents[:, np.arange(request.count) % replica_count]
    samples = np.empty((field.field_count, request.count, *shape), np.uint8)
    chunk_size = replica_count if method.has_auxiliary_state else _count_chains_per_chunk(field) // field.field_count
    with track_progress("sampling", "images", len(samples) * request.count) as advance:
        for part in split_range(request.count, max(CHAINS_PER_BLOCK, chunk_size - chunk_size % CHAINS_PER_BLOCK)):
            size = part.stop - part.start
            if not method.has_auxiliary_state:
                # The parents are left out of the output, so any two samples are two mixing times apart.
                children = part.start + np.arange(divide_up(size, CHAINS_PER_BLOCK) * CHAINS_PER_BLOCK)
                ensemble = method.create_ensemble(
                    field, parents[:, children % replica_count].reshape(-1, *shape), context
                )
            ensemble.advance_chains(burn_in.mixing_time)
            samples[:, part] = ensemble.state.get_images().reshape(len(samples), -1, *shape)[:, :size]
            advance(len(samples) * size)
    return samples


def _average_conditionals(state: ChainState, field: RandomField) -> Floats:
    """The Rao–Blackwellised estimate of each field's means, for a state whose blocks each belong to one field."""
    weights = np.full(state.chain_count, field.field_count / state.chain_count)
    return sum_conditional_means(state, field, weights).reshape(field.field_count, -1, *field.lattice.shape).sum(axis=1)


def _count_chains_per_chunk(field: RandomField) -> int:
    count = max(1, _PIXELS_PER_CHUNK // field.lattice.site_count)
    return count - count % CHAINS_PER_BLOCK or count


def _count_replicas(field: RandomField, request: SampleRequest) -> int:
    """Return the pilot's chains per field. If few samples are requested, the pilot supplies them all."""
    site_count = field.lattice.site_count
    max_two_block_sites = _MAX_TWO_BLOCK_UNIFORM_SITES if field.is_uniform else _MAX_TWO_BLOCK_SITES
    min_count = CHAINS_PER_BLOCK * (2 if site_count <= max_two_block_sites else 1)
    count = min(_MAX_REPLICA_COUNT, request.count // 4, _PILOT_PIXELS // (site_count * field.field_count))
    if request.count <= 2 * min_count and request.count * site_count <= 2 * _PIXELS_PER_CHUNK and not request.is_mean:
        count = request.count
    return max(min_count, divide_up(count, CHAINS_PER_BLOCK) * CHAINS_PER_BLOCK)


def _uses_pilot_lattice(field: RandomField, request: SampleRequest) -> bool:
    return bool(
        request.pilot_shape
        and field.is_uniform
        and field.field_count == 1
        and field.lattice.site_count >= 4 * math.prod(request.pilot_shape)
    )


def _select_window(field: RandomField, request: SampleRequest) -> RandomField:
    """Return a uniform field on the pilot lattice, or with its longest side halved for as long as it stays large."""
    lattice = field.lattice
    if request.pilot_shape and _uses_pilot_lattice(field, request):
        return copy.replace(field, lattice=copy.replace(lattice, shape=request.pilot_shape))
    while field.is_uniform and lattice.site_count >= 2 * _WINDOW_SITES:
        axis = int(np.argmax(lattice.shape))
        side = lattice.shape[axis] // 2
        if side < _MIN_WINDOW_SIDE * max(1, lattice.halo_widths[axis]):
            break
        lattice = copy.replace(lattice, shape=(*lattice.shape[:axis], side, *lattice.shape[axis + 1 :]))
    return copy.replace(field, lattice=lattice)
