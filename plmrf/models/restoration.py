"""Decoding lattices of any size, in overlapping blocks."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from operator import itemgetter

import numpy as np

from plmrf.core.arrays import Array, Floats, Index, Integers, divide_up, split_range
from plmrf.core.context import RunContext
from plmrf.core.progress import ProgressCallback
from plmrf.data.batch import Batch
from plmrf.inference.results import SampleRequest, SampleResult
from plmrf.models.base import FieldSampler
from plmrf.models.model import Model
from plmrf.models.partitions import PartitionCache
from plmrf.models.posterior import build_domain, compute_log_priors

# The core's side, and the overlap, by dimension. Evidence keeps the posterior's correlation length to a few pixels.
_BLOCK_SIDES, _OVERLAPS = frozendict({2: 384, 3: 100}), frozendict({2: 16, 3: 8})
_PIXELS_PER_TASK = 2**18


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class _Block:
    images: slice
    core: Index  # in the lattice
    indices: tuple[Integers, ...]  # of the core and its overlap, along each axis
    inner: Index  # the core, in the block


def restore_batch(  # noqa: PLR0913
    model: Model,
    batch: Batch,
    compute_evidence: Callable[[Batch], Floats],
    decoder: FieldSampler,
    context: RunContext,
    advance: ProgressCallback,
    *,
    is_mean: bool,
    allows_blocks: bool,
) -> SampleResult:
    """Return float32 probabilities if `is_mean`, and else their threshold as uint8."""
    distribution, lattice = model.distribution, model.distribution.structure.build_lattice(batch.shape)
    is_local = allows_blocks and len(model.components) == 1 and not model.site_shape
    if len(model.components) > 1:  # Solve log Z once, before the threads need it.
        compute_log_priors(
            distribution,
            build_domain(distribution, batch),
            PartitionCache(model.log_partitions, context, is_required=True),
        )

    def decode_block(block: _Block, task_context: RunContext) -> SampleResult:
        part = batch.take_images(block.images).map_arrays(itemgetter((slice(None), *np.ix_(*block.indices))))
        domain = build_domain(distribution, part)
        if part.shape != batch.shape:
            domain = copy.replace(domain, lattice=copy.replace(domain.lattice, is_periodic=False))
        partitions = PartitionCache(model.log_partitions, task_context, is_required=True)
        return distribution.draw_samples(
            domain, compute_evidence(part), SampleRequest(count=1, is_mean=True), decoder, partitions
        )

    blocks = list(_iterate_blocks(batch, max(lattice.halo_widths), is_periodic=lattice.is_periodic, is_local=is_local))
    values: Array = np.empty(batch.pixels.shape, np.float32 if is_mean else np.uint8)
    reported = None
    for block, result in zip(blocks, context.map_tasks(decode_block, blocks)):
        means = result.values[:, *block.inner]
        values[block.images, *block.core] = means if is_mean else means > 0.5
        reported = result if reported is None or result.failures else reported
        advance(means.size)
    assert reported is not None
    return copy.replace(reported, values=values)


def _iterate_blocks(batch: Batch, halo_width: int, *, is_periodic: bool, is_local: bool) -> Iterator[_Block]:
    ndim, axes = len(batch.shape), []
    counts = [divide_up(side, _BLOCK_SIDES[ndim]) if is_local else 1 for side in batch.shape]
    overlap = max(_OVERLAPS[ndim], 4 * halo_width) if math.prod(counts) > 1 else 0
    for side, count in zip(batch.shape, counts):
        segments = []
        for start, stop in pairwise(side * index // count for index in range(count + 1)):
            low, high = (
                (start - overlap, stop + overlap)
                if is_periodic
                else (max(0, start - overlap), min(side, stop + overlap))
            )
            segments.append((slice(start, stop), np.arange(low, high) % side, slice(start - low, stop - low)))
        axes.append(segments)
    for images, segments in product(
        split_range(len(batch.ids), _PIXELS_PER_TASK // math.prod(batch.shape)), product(*axes)
    ):
        core, indices, inner = zip(*segments)
        yield _Block(images=images, core=core, indices=indices, inner=inner)
