"""Batches: the form in which the rest of the package receives images."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from plmrf.core.arrays import Array, Floats, Integers, Mask, Pixels, Shape, Spins, convert_to_spins, take_images


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Batch:
    """Binary images of one shape. Each raster has an image axis of length 1 or `len(pixels)`."""

    pixels: Pixels  # (image_count, *shape), C-contiguous; 0 where a pixel is absent or unobserved
    ids: Integers  # (image_count, 3): the indices of each image's file, frame and tile (or −1)
    mask: Mask | None = None  # False: the pixel is absent, so its cliques do not exist
    unobserved: Mask | None = None  # True: the pixel is present, and its value is unknown
    covariates: Mapping[str, Floats] = frozendict()  # finite float64
    labels: Array | None = None  # (image_count,)
    weights: Floats | None = None  # (image_count,); None means 1
    first_index: int = 0  # of the first image in the dataset
    slab_start: int | None = None  # for one slab of a volume: the index of its first slice

    @property
    def shape(self) -> Shape:
        return self.pixels.shape[1:]

    @property
    def observed(self) -> Mask | None:
        """True where a pixel has a value; None if every pixel has one."""
        if self.unobserved is None:
            return self.mask
        return ~self.unobserved if self.mask is None else self.mask & ~self.unobserved

    @property
    def is_incomplete(self) -> Mask:
        """Whether each image has an unobserved pixel."""
        flags = False if self.unobserved is None else self.unobserved.reshape(len(self.unobserved), -1).any(axis=1)
        return np.broadcast_to(flags, len(self.pixels))

    def compute_spins(self) -> Spins:
        """Return the spins, with 0 where a pixel is absent or unobserved."""
        return convert_to_spins(self.pixels, self.observed)

    def map_arrays(self, function: Callable[[Array], Array]) -> Batch:
        """Apply `function` to the pixels and to every raster."""
        return copy.replace(
            self,
            pixels=function(self.pixels),
            mask=None if self.mask is None else function(self.mask),
            unobserved=None if self.unobserved is None else function(self.unobserved),
            covariates={name: function(values) for name, values in self.covariates.items()},
        )

    def convert_to_volumes(self) -> Batch:
        """Return each image as a volume of depth 1."""
        return self.map_arrays(lambda stack: stack[:, None])

    def take_images(self, index: slice | Integers) -> Batch:
        """Return the images at `index`, which must select at least one."""
        start = (index.start or 0) if isinstance(index, slice) else index[0]
        return copy.replace(
            self.map_arrays(lambda stack: take_images(stack, index)),
            pixels=self.pixels[index],
            ids=self.ids[index],
            labels=None if self.labels is None else self.labels[index],
            weights=None if self.weights is None else self.weights[index],
            first_index=self.first_index + int(start),
        )


class BatchSource(Protocol):
    """Images that can be read any number of times."""

    @property
    def size_hint(self) -> tuple[int, int]:
        """The image count, or 0 if it is unknown before a pass, and an estimate of the total pixel count."""

    def scan[Result](self, consume: Callable[[Iterator[Batch]], Result]) -> Result:
        """Return `consume(batches)`. The first scan calls `consume` again if a late file changes the binarisation."""


@dataclass(frozen=True, slots=True)
class BatchList:
    """A `BatchSource` in memory."""

    batches: Sequence[Batch]

    @property
    def size_hint(self) -> tuple[int, int]:
        return sum(len(batch.pixels) for batch in self.batches), sum(batch.pixels.size for batch in self.batches)

    def scan[Result](self, consume: Callable[[Iterator[Batch]], Result]) -> Result:
        return consume(iter(self.batches))


@dataclass(frozen=True, slots=True)
class MappedSource:
    """A `BatchSource` that applies `function` to the batches of another."""

    source: BatchSource
    function: Callable[[Iterator[Batch]], Iterator[Batch]]

    @property
    def size_hint(self) -> tuple[int, int]:
        return self.source.size_hint

    def scan[Result](self, consume: Callable[[Iterator[Batch]], Result]) -> Result:
        return self.source.scan(lambda batches: consume(self.function(batches)))


def concatenate_batches(batches: Sequence[Batch], axis: int = 0) -> Batch:
    """Join batches of one shape or, with `axis=1`, the slabs of one volume. A raster common to all is kept once."""

    def concatenate_rasters(rasters: Sequence[Array | None], *, default: bool = False) -> Array:
        filled = [
            np.full((1, *batch.shape), default) if raster is None else raster for raster, batch in zip(rasters, batches)
        ]
        if axis == 0 and all((raster == filled[0][0]).all() for raster in filled):
            return filled[0][:1]
        expanded = [np.broadcast_to(raster, batch.pixels.shape) for raster, batch in zip(filled, batches)]
        return np.concatenate(expanded, axis)

    changes: dict[str, Any] = {
        "pixels": np.concatenate([batch.pixels for batch in batches], axis),
        "covariates": {
            name: concatenate_rasters([batch.covariates[name] for batch in batches]) for name in batches[0].covariates
        },
    }
    for name, default in (("mask", True), ("unobserved", False)):
        rasters = [getattr(batch, name) for batch in batches]
        if any(raster is not None for raster in rasters):
            changes[name] = concatenate_rasters(rasters, default=default)
    for name in ("ids", "labels", "weights"):
        if axis == 0 and getattr(batches[0], name) is not None:
            changes[name] = np.concatenate([getattr(batch, name) for batch in batches])
    return copy.replace(batches[0], **changes)


def join_slabs(batches: Iterable[Batch], check_shape: Callable[[Shape], None] = lambda shape: None) -> Iterator[Batch]:
    """Yield batches of whole lattices. `check_shape` receives each lattice's shape as far as it has been read."""
    slabs = []
    for batch in batches:
        check_shape(((batch.slab_start or 0) + batch.shape[0], *batch.shape[1:]))
        if batch.slab_start is None:
            yield batch
        else:
            slabs.append(batch)
    if slabs:
        yield copy.replace(concatenate_batches(slabs, axis=1), slab_start=None)


def group_by_shape(batches: Iterable[Batch]) -> list[Batch]:
    """Return one batch for each image shape."""
    groups: dict[Shape, list[Batch]] = {}
    for batch in batches:
        groups.setdefault(batch.shape, []).append(batch)
    return [concatenate_batches(group) for group in groups.values()]
