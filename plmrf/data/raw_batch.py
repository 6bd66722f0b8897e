"""Batches of images before binarisation."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Array, Integers, Mask, Shape, take_images
from plmrf.data.batch import Batch
from plmrf.io.spatial import SpatialReference


@dataclass(frozen=True, slots=True, kw_only=True)
class Provenance:
    """What the files state about the values of a batch."""

    is_lossy: bool = False
    is_table: bool = False  # a 2-D array of numbers that nothing confirms to be an image
    has_zero_no_data: bool = False
    spatial_reference: SpatialReference | None = None


DEFAULT_PROVENANCE = Provenance()


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class RawBatch:
    """Images of one shape, in their stored dtype. Each raster has an image axis of length 1 or `len(values)`."""

    values: Array  # (image_count, *shape)
    ids: Integers  # (image_count, 3): the indices of each image's file, frame and tile (or −1)
    provenance: Provenance = DEFAULT_PROVENANCE
    mask: Mask | None = None  # False: absent
    unobserved: Mask | None = None  # True: present, with an unknown value
    covariates: Mapping[str, Array] = frozendict()  # finite float64
    # Where a covariate held an undeclared no-data value, such as NaN or −9999: that value. Elsewhere 0.
    invalid_covariates: Mapping[str, Array] = frozendict()
    labels: Mapping[str, Array] = frozendict()  # by the name of their source; each (image_count,)
    slab_start: int | None = None  # for one slab of a volume: the index of its first slice

    @property
    def shape(self) -> Shape:
        return self.values.shape[1:]

    @property
    def observed(self) -> Mask | None:
        """True where a pixel has a value; None if every pixel has one."""
        return intersect_masks(self.mask, None if self.unobserved is None else ~self.unobserved)

    def select_observed_values(self) -> Array:
        observed = self.observed
        return self.values if observed is None else self.values[np.broadcast_to(observed, self.values.shape)]

    def fill_missing_values(self) -> Array:
        """Return the values, with 0 where a pixel is absent or unobserved."""
        observed = self.observed
        return self.values if observed is None else np.where(observed, self.values, 0)

    def build_batch(self, pixels: Array, *, labels: Array | None = None, first_index: int = 0) -> Batch:
        """Return a batch of `pixels` with these rasters. A mask that excludes nothing becomes None."""
        return Batch(
            pixels=pixels,
            ids=self.ids,
            mask=None if self.mask is None or self.mask.all() else np.ascontiguousarray(self.mask),
            unobserved=None if self.unobserved is None else np.ascontiguousarray(self.unobserved),
            covariates={name: np.ascontiguousarray(values) for name, values in self.covariates.items()},
            labels=labels,
            first_index=first_index,
            slab_start=self.slab_start,
        )

    def add_unobserved(self, unobserved: Mask) -> RawBatch:
        if not unobserved.any():
            return self
        return copy.replace(self, unobserved=unobserved if self.unobserved is None else self.unobserved | unobserved)

    def map_arrays(self, function: Callable[[Array], Array]) -> RawBatch:
        """Apply `function` to the values and to every raster."""
        return copy.replace(
            self,
            values=function(self.values),
            mask=None if self.mask is None else function(self.mask),
            unobserved=None if self.unobserved is None else function(self.unobserved),
            covariates={name: function(raster) for name, raster in self.covariates.items()},
            invalid_covariates={name: function(raster) for name, raster in self.invalid_covariates.items()},
        )

    def take_images(self, index: slice | Array) -> RawBatch:
        return copy.replace(
            self.map_arrays(lambda stack: take_images(stack, index)),
            values=self.values[index],
            ids=self.ids[index],
            labels={name: labels[index] for name, labels in self.labels.items()},
        )

    def broadcast_rasters(self) -> RawBatch:
        return self.map_arrays(lambda raster: np.broadcast_to(raster, self.values.shape))


def intersect_masks(first: Mask | None, second: Mask | None) -> Mask | None:
    """Return the intersection of two masks, where None is all True."""
    if first is None:
        return second
    return first if second is None else first & second


def match_values(values: Array, targets: Iterable[float]) -> Mask:
    """Return where `values` equal any of `targets`, compared in the precision of `values`. NaN matches NaN."""
    matches = np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        for target in targets:
            if np.isnan(target):
                matches |= np.isnan(values)
            else:
                # An integer target avoids converting integer values to floats.
                matches |= values == (int(target) if values.dtype.kind in "iu" and target.is_integer() else target)
    return matches


def concatenate_arrays(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def concatenate_raw_batches(batches: Sequence[RawBatch]) -> RawBatch:
    """Join batches of one shape along the image axis."""
    if len(batches) == 1:
        return batches[0]

    def join_rasters(rasters: list[Array | None], default: object) -> Array:
        filled = [np.asarray(default) if raster is None else raster for raster in rasters]
        return np.concatenate([np.broadcast_to(raster, batch.values.shape) for raster, batch in zip(filled, batches)])

    def join_masks(masks: list[Mask | None], *, default: bool) -> Mask | None:
        return None if all(mask is None for mask in masks) else join_rasters(masks, default)

    first = batches[0]
    return RawBatch(
        values=np.concatenate([batch.values for batch in batches]),
        ids=np.concatenate([batch.ids for batch in batches]),
        provenance=copy.replace(first.provenance, is_lossy=any(batch.provenance.is_lossy for batch in batches)),
        mask=join_masks([batch.mask for batch in batches], default=True),
        unobserved=join_masks([batch.unobserved for batch in batches], default=False),
        covariates={name: join_rasters([batch.covariates[name] for batch in batches], 0) for name in first.covariates},
        invalid_covariates={
            name: join_rasters([batch.invalid_covariates.get(name) for batch in batches], 0)
            for name in sorted({*batch.invalid_covariates for batch in batches})
        },
        labels={name: np.concatenate([batch.labels[name] for batch in batches]) for name in first.labels},
    )
