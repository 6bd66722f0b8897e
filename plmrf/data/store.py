"""Images in memory at one bit per pixel, for fits that read subsets of them many times."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmrf.core.arrays import Array, Floats, Integers, Shape
from plmrf.core.errors import check_limit
from plmrf.core.limits import MAX_STORED_PIXELS
from plmrf.data.batch import Batch, BatchSource, join_slabs
from plmrf.data.labels import format_labels


@dataclass(frozen=True, eq=False)
class ImageStore:
    """A `BatchSource`. The `pixels` of each stored batch are packed to (image_count, byte_count)."""

    parts: Sequence[tuple[Shape, Batch]]

    def __len__(self) -> int:
        return sum(len(batch.ids) for _, batch in self.parts)

    @property
    def shapes(self) -> list[Shape]:
        return list(dict.fromkeys(shape for shape, _ in self.parts))

    @property
    def size_hint(self) -> tuple[int, int]:
        return len(self), sum(len(batch.ids) * math.prod(shape) for shape, batch in self.parts)

    @cached_property
    def labels(self) -> Array | None:
        """The text of each image's label."""
        labels = [format_labels(batch.labels) for _, batch in self.parts if batch.labels is not None]
        return np.concatenate(labels) if labels else None

    def scan[Result](self, consume: Callable[[Iterator[Batch]], Result]) -> Result:
        return consume(iter(self))

    def __iter__(self) -> Iterator[Batch]:
        first_index = 0
        for shape, batch in self.parts:
            pixels = np.unpackbits(batch.pixels, axis=1, count=math.prod(shape)).reshape(-1, *shape)
            yield copy.replace(batch, pixels=pixels, first_index=first_index)
            first_index += len(pixels)

    def take_images(self, indices: Integers, weights: Floats | None = None) -> ImageStore:
        """Return the images at the ascending `indices`, with one of `weights` each."""
        parts, start = [], 0
        for shape, batch in self.parts:
            first, stop = np.searchsorted(indices, [start, start + len(batch.ids)])
            if first < stop:
                part = batch.take_images(indices[first:stop] - start)
                parts.append((shape, part if weights is None else copy.replace(part, weights=weights[first:stop])))
            start += len(batch.ids)
        return ImageStore(parts)


def store_images(source: BatchSource) -> ImageStore:
    def pack_batches(batches: Iterator[Batch]) -> ImageStore:
        parts, bit_count = [], 0
        for batch in join_slabs(batches):
            rasters = (batch.mask, batch.unobserved, *batch.covariates.values())
            # A raster is not packed, so it counts by its bits.
            bit_count += batch.pixels.size + sum(8 * raster.nbytes for raster in rasters if raster is not None)
            check_limit("the number of bits of the images and their rasters", bit_count, MAX_STORED_PIXELS)
            packed = np.packbits(batch.pixels.reshape(len(batch.ids), -1), axis=1)
            parts.append((batch.shape, copy.replace(batch, pixels=packed)))
        return ImageStore(parts)

    check_limit("the pixel count", source.size_hint[1], MAX_STORED_PIXELS)
    return source.scan(pack_batches)
