"""Pairing images with their masks and covariates: by file name or by position, and only on the same grid."""

import copy
import os
from collections.abc import Iterable, Iterator
from itertools import chain

from plmrf.core.errors import InputError
from plmrf.core.formatting import format_shape
from plmrf.data.decoding import Decoder
from plmrf.data.raw_batch import RawBatch, concatenate_raw_batches
from plmrf.io.sources import SourceListing


def pair_by_name(raster: Decoder, data: Decoder) -> Decoder:
    """Put several raster files in the order of the data files with the same names, whatever their extensions."""
    if any(len(decoder.sources) == 1 or decoder.sources[0].array is not None for decoder in (raster, data)):
        return raster
    for get_key in (str.lower, lambda stem: os.path.basename(stem).lower()):
        sources_by_key = {get_key(source.stem): source for source in raster.sources}
        unmatched_sources = [source for source in data.sources if get_key(source.stem) not in sources_by_key]
        if not unmatched_sources and len(sources_by_key) == len(raster.sources):
            sources = [sources_by_key[get_key(source.stem)] for source in data.sources]
            return Decoder(SourceListing(sources=sources, title=raster.title), raster.config, raster.jobs)
    raise InputError(
        f"{raster.title} does not have exactly one file named like {(unmatched_sources or data.sources)[0].name}. "
        "Provide one raster per image."
    )


def pair_batches(
    batches: Iterable[RawBatch], rasters: Iterator[RawBatch], title: str, data: Decoder
) -> Iterator[tuple[RawBatch, RawBatch]]:
    """Yield each batch with its rasters: the only one, or as many as it has images."""
    first_rasters = [next(rasters)]
    if len(first_rasters[0].values) == 1 and (second := next(rasters, None)):
        first_rasters.append(second)
    if len(first_rasters) == len(first_rasters[0].values) == 1:
        (shared_raster,) = first_rasters
        for batch in batches:
            yield _align_raster(batch, shared_raster, title, data.get_image_name(batch.ids[0])), shared_raster
    else:
        yield from _pair_by_position(batches, chain(first_rasters, rasters), title, data)


def _pair_by_position(
    batches: Iterable[RawBatch], rasters: Iterator[RawBatch], title: str, data: Decoder
) -> Iterator[tuple[RawBatch, RawBatch]]:
    remainder = None
    for batch in batches:
        parts, image_count = [], 0
        while missing_count := len(batch.values) - image_count:
            if (part := remainder or next(rasters, None)) is None:
                raise InputError(f"{title} has fewer images than the data. Provide one for all, or one for each.")
            remainder = part.take_images(slice(missing_count, None)) if len(part.values) > missing_count else None
            parts.append(part.take_images(slice(missing_count)))
            batch = _align_raster(batch, part, title, data.get_image_name(batch.ids[image_count]))
            image_count += len(parts[-1].values)
        yield batch, concatenate_raw_batches(parts)
    if remainder or next(rasters, None):
        raise InputError(f"{title} has more images than the data. Provide one for all, or one for each.")


def _align_raster(batch: RawBatch, raster: RawBatch, title: str, image_name: str) -> RawBatch:
    """Refuse a raster on another grid. Return the batch, with the raster's position if it has none."""
    if raster.shape != batch.shape:
        raise InputError(
            f"{title} is {format_shape(raster.shape)}, but {image_name} is {format_shape(batch.shape)}. "
            "Provide rasters of the data's shape."
        )
    reference, raster_reference = batch.provenance.spatial_reference, raster.provenance.spatial_reference
    if raster_reference is None:
        return batch
    if reference is None:
        return copy.replace(batch, provenance=copy.replace(batch.provenance, spatial_reference=raster_reference))
    if not reference.is_aligned(raster_reference, batch.shape):
        raise InputError(
            f"{title} is not aligned with {image_name} and its other rasters: its origin, pixel size, orientation or "
            "coordinate system differs. Resample it to the same grid, for example with gdalwarp."
        )
    return batch
