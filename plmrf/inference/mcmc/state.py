"""The state of many Markov chains, in the kernels' layout. Transitions and statistics use it in place."""

import dataclasses
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmrf.core.arrays import Array, Floats, Integers, Pixels, Shape, Spins, divide_up, split_range
from plmrf.core.context import RunContext
from plmrf.core.parallel import run_parallel
from plmrf.inference.mcmc.stencil import build_scan_order, build_stencil, merge_equal_couplings
from plmrf.mrf.field import RandomField
from plmrf.mrf.lattice import Lattice
lazy from plmrf.kernels import layout

type _Stencil = layout.Stencil  # The dataclass would evaluate the name itself, and so import Numba.

CHAINS_PER_BLOCK = 32  # the kernels' LANE_COUNT
# Work is counted in terms evaluated for one block. A call this long lets an interrupt through within about 0.1 s.
MAX_WORK_PER_CALL = 2**23
_MIN_PARALLEL_WORK = 2**15


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ChainState:
    """Each field that is applied to the state has an equal run of its chains."""

    lattice: Lattice
    chain_count: int
    spins: Spins  # see `kernels.layout`
    generators: Array  # one random stream per block, so results do not depend on the thread count
    stencil: _Stencil
    scan_order: Integers
    context: RunContext
    _cache: dict[str, tuple[tuple[object, ...], Any]] = dataclasses.field(default_factory=dict)

    @property
    def block_count(self) -> int:
        return len(self.spins)

    def set_images(self, field: RandomField, images: Pixels) -> None:
        """Replace every chain's image, and apply the mask and clamped sites of `field`."""
        rows = np.require(images.reshape(self.chain_count, -1), np.uint8, ["C", "W"])
        layout.pack_images(rows, self.pack_constraints(field), self.spins)

    def get_images(self, chain_count: int | None = None) -> Pixels:
        """Return the images of the first `chain_count` chains, or of all, with 0 at absent sites."""
        images = np.empty((chain_count or self.chain_count, self.lattice.site_count), np.uint8)
        layout.unpack_images(self.spins[: divide_up(len(images), CHAINS_PER_BLOCK)], images)
        return images.reshape(-1, *self.lattice.shape)

    def map_blocks(self, function: Callable[[tuple[int, int]], object], work_per_block: int) -> None:
        """Call `function((start, stop))` for ranges that cover the blocks, in parallel if there is enough work."""
        jobs = self.context.jobs if work_per_block * self.block_count >= _MIN_PARALLEL_WORK else 1
        blocks_per_call = min(MAX_WORK_PER_CALL // max(1, work_per_block), divide_up(self.block_count, jobs))
        run_parallel(
            function, [(part.start, part.stop) for part in split_range(self.block_count, blocks_per_call)], jobs
        )

    def memoise[Value](self, name: str, sources: tuple[object, ...], compute: Callable[[], Value]) -> Value:
        """Return `compute()`, or its last value under `name` if `sources` are the same objects as they were then."""
        if name not in self._cache or not all(map(operator.is_, sources, self._cache[name][0])):
            self._cache[name] = sources, compute()
        return self._cache[name][1]

    def pack_parameters(self, name: str, values: Floats) -> Floats:
        """Return (field_count, [term_count,] *shape) `values` as float32, in the layout of `load_parameter`."""
        return self.memoise(name, (values,), lambda: self.arrange_by_block(values.astype(np.float32)))

    def pack_field(self, field: RandomField) -> tuple[layout.Stencil, tuple[Floats, Floats]]:
        """Return the `stencil` and the `parameters` from which the kernels compute local fields."""
        couplings = field.couplings
        stencil = self.memoise("stencil", (couplings,), lambda: merge_equal_couplings(self.stencil, couplings))
        return stencil, (self.pack_parameters("bias", field.bias), self.pack_parameters("couplings", couplings))

    def pack_constraints(self, field: RandomField) -> Spins:
        def compute_constraints() -> Spins:
            constraints = np.full((1,) * (self.lattice.ndim + 1), layout.FREE, np.int8)
            constraints = constraints if field.mask is None else constraints * field.mask
            clamped = field.clamped
            return self.arrange_by_block(constraints if clamped is None else np.where(clamped, clamped, constraints))

        return self.memoise("constraints", (field.mask, field.clamped), compute_constraints)

    def arrange_by_block(self, values: Array) -> Array:
        """Lanes get values of their own only where the chains of one block belong to different fields."""
        term_count = math.prod(values.shape[1 : -self.lattice.ndim])
        values = values.reshape(len(values), term_count, math.prod(values.shape[-self.lattice.ndim :]))
        if len(values) == 1 or self.chain_count % (len(values) * CHAINS_PER_BLOCK) == 0:
            return np.ascontiguousarray(values[..., None])
        chains = np.arange(self.block_count * CHAINS_PER_BLOCK).reshape(-1, CHAINS_PER_BLOCK)
        by_lane = values[np.minimum(chains, self.chain_count - 1) * len(values) // self.chain_count]
        return np.ascontiguousarray(np.moveaxis(by_lane, 1, -1))

    def pad_to_blocks(self, values: Array, dtype: type) -> Array:
        """Return one value per chain as (block_count, CHAINS_PER_BLOCK), with 0 in unused lanes."""
        padded: Array = np.zeros((self.block_count, CHAINS_PER_BLOCK), dtype)
        padded.reshape(-1)[: self.chain_count] = values
        return padded


def create_state(field: RandomField, images: Pixels, context: RunContext) -> ChainState:
    """Return one chain for each of `images`."""
    lattice, block_count = field.lattice, divide_up(len(images), CHAINS_PER_BLOCK)
    state = ChainState(
        lattice=lattice,
        chain_count=len(images),
        spins=np.zeros((block_count, lattice.site_count + 1, CHAINS_PER_BLOCK), np.int8),
        generators=context.rng.bit_generator.random_raw((block_count, 4, 4)),
        stencil=build_stencil(lattice),
        scan_order=build_scan_order(lattice),
        context=context,
    )
    state.set_images(field, images)
    return state


def generate_random_images(image_count: int, shape: Shape, rng: np.random.Generator) -> Pixels:
    pixel_count = image_count * math.prod(shape)
    random_bytes = rng.bit_generator.random_raw(divide_up(pixel_count, 64)).view(np.uint8)
    return np.unpackbits(random_bytes, count=pixel_count).reshape(image_count, *shape)
