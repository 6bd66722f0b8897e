"""Selecting part of the data with --select and --tile, and stacking slices into a volume."""

import copy
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise, repeat

import numpy as np

from plmrf.core.arrays import Array, Shape
from plmrf.core.errors import InputError, OptionError, emit_warning
from plmrf.core.formatting import format_shape
from plmrf.core.limits import BATCH_PIXELS
from plmrf.data.decoding import Decoder
from plmrf.data.raw_batch import RawBatch, concatenate_raw_batches
from plmrf.io.source import Source
from plmrf.io.write import build_mixed_shapes_error

_UNBOUNDED_LENGTH = 2**62


def select_slices(
    batches: Iterable[RawBatch], slices: tuple[slice, ...], count_images: Callable[[], int]
) -> Iterator[RawBatch]:
    """Slice the images and then each axis. `count_images` is called only for indices from the end."""
    images, window = slices[0], slices[1:]
    is_from_end = min(images.start or 0, images.stop or 0) < 0
    indices = range(count_images() if is_from_end else _UNBOUNDED_LENGTH)[images]
    offset = 0
    for batch in batches:
        if len(window) > len(batch.shape):
            raise OptionError(f"--select has {len(slices)} slices, but the data has {batch.values.ndim} axes.")
        start = indices.start - offset if indices.start >= offset else (indices.start - offset) % indices.step
        selected = batch.take_images(slice(start, max(0, indices.stop - offset), indices.step))
        offset += len(batch.values)
        selected = selected.map_arrays(lambda array: array[:, *window])
        if not selected.values.size:
            continue
        if reference := batch.provenance.spatial_reference:
            ranges = [range(side)[part] for side, part in zip(batch.shape, chain(window, repeat(slice(None))))]
            # The images of a stack of slices are the third axis of its grid.
            reference = reference.crop(ranges if len(ranges) == 3 else [indices, *ranges])
            selected = copy.replace(selected, provenance=copy.replace(batch.provenance, spatial_reference=reference))
        yield selected


def cut_tiles(batches: Iterable[RawBatch], tile_shape: Shape) -> Iterator[RawBatch]:
    pixel_count = used_count = 0
    for batch in batches:
        pixel_count += batch.values.size
        if tile_count := math.prod(side // tile_side for side, tile_side in zip(batch.shape, tile_shape)):
            ids = np.repeat(batch.ids, tile_count, axis=0)
            ids[:, 2] = np.arange(len(ids)) % tile_count
            tiles = batch.broadcast_rasters().map_arrays(partial(_cut_array, tile_shape=tile_shape))
            used_count += tiles.values.size
            labels = {name: values.repeat(tile_count) for name, values in batch.labels.items()}
            yield copy.replace(tiles, ids=ids, labels=labels, slab_start=None)
    if pixel_count and not used_count:
        raise InputError(f"No image is as large as a tile of {format_shape(tile_shape)}. Specify a smaller --tile.")
    if unused_count := pixel_count - used_count:
        emit_warning(f"--tile left {unused_count:,} pixels ({unused_count / pixel_count:.1%}) unused at the far edges.")


def stack_slabs(batches: Iterable[RawBatch], decoder: Decoder) -> Iterator[RawBatch]:
    """Stack slices into slabs (1, depth, rows, columns), each as deep as a tile or a batch. Volumes pass through."""
    pending: list[RawBatch] = []
    pending_count = slab_start = 0
    first_image = None
    for batch in batches:
        image = (decoder.get_image_name(batch.ids[0]), batch.shape)
        if first_image is None:
            first_image = image
            if len(batch.shape) == 2:
                _check_slice_numbers(decoder.sources)
        if batch.shape != first_image[1] and 2 in (len(batch.shape), len(first_image[1])):
            raise build_mixed_shapes_error("The slices of a volume", first_image, image)
        if len(batch.shape) == 3:
            yield batch
            continue
        pending.append(batch)
        pending_count += len(batch.values)
        tile = decoder.config.tile
        depth = tile[0] if tile else max(1, BATCH_PIXELS // math.prod(batch.shape))
        while pending_count >= depth:
            slices = concatenate_raw_batches(pending)
            yield _convert_to_slab(slices.take_images(slice(depth)), slab_start)
            pending_count -= depth
            slab_start += depth
            pending = [slices.take_images(slice(depth, None))] if pending_count else []
    if pending:
        yield _convert_to_slab(concatenate_raw_batches(pending), slab_start)


def _convert_to_slab(slices: RawBatch, slab_start: int) -> RawBatch:
    slab = slices.broadcast_rasters().map_arrays(lambda array: array[None])
    labels = {name: values[:1] for name, values in slices.labels.items()}
    return copy.replace(slab, ids=slices.ids[:1], labels=labels, slab_start=slab_start)


def _cut_array(array: Array, tile_shape: Shape) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(array, (1, *tile_shape))
    return windows[:, *(slice(None, None, side) for side in tile_shape)].reshape(-1, *tile_shape)


def _check_slice_numbers(sources: Sequence[Source]) -> None:
    """Refuse file names that differ in one number which is not evenly spaced, since that indicates missing slices."""
    if len({re.sub(r"\d+", "0", source.stem) for source in sources}) > 1:
        return
    fields = zip(*(map(int, re.findall(r"\d+", source.stem)) for source in sources))
    if len(varying_fields := [numbers for numbers in fields if len(set(numbers)) > 1]) != 1:
        return
    steps = [abs(second - first) for first, second in pairwise(varying_fields[0])]
    if (largest_step := max(steps)) != min(steps):
        index = steps.index(largest_step)
        raise InputError(
            f"Slices are missing between {sources[index].name} and {sources[index + 1].name}, so those are not "
            "adjacent in the volume. Add the missing files, or specify only consecutive ones."
        )
