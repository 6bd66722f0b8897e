"""TIFF: scientific stacks by their stored values, and other files as displayed. `geotiff.py` reads maps."""

import copy
import math
import os
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from plmrf.core.arrays import Array, split_range
from plmrf.core.errors import emit_warning
from plmrf.core.limits import BATCH_PIXELS
from plmrf.core.parallel import map_ordered
from plmrf.io.formats.colour import ORIENTATION_TAG, apply_exif_orientation, build_band_reader, build_frame_reader
from plmrf.io.formats.tiff_pages import check_page, decode_pages, open_tiff
from plmrf.io.formats.tiff_series import CHANNEL_STACK_MESSAGE, GDAL_NO_DATA_TAG, read_series
from plmrf.io.reader import NO_DATA_BYTE, ArrayReader, OutputImages, ReadRequest, UnreadableError, convert_to_grey
from plmrf.io.source import Source
lazy from plmrf.io.formats import geotiff, pillow

_FAX_COMPRESSIONS = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_JPEG_COMPRESSIONS = (COMPRESSION.OJPEG, COMPRESSION.JPEG)
_GEOREFERENCE_TAGS = (33922, 34264, 34735)  # ModelTiepoint, ModelTransformation, GeoKeyDirectory
_MAX_CLASSIC_TIFF_BYTES = 2**31


def count_pixels(source: Source) -> int:
    if source.archive:
        return source.stored_size
    with source.open_path() as path, open_tiff(path) as tiff:
        return len(tiff.pages) * tiff.pages.first.size


def read_tiff(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    with source.open_path() as path, open_tiff(path) as tiff:
        first_page = tiff.pages.first
        is_scientific = tiff.is_imagej or tiff.is_ome or tiff.is_shaped
        needs_rendering = first_page.compression in _FAX_COMPRESSIONS or first_page.photometric == PHOTOMETRIC.SEPARATED
        if _is_map(tiff):
            readers = geotiff.read_raster(path, "GTiff", request)
        elif tiff.is_ome and len(set(re.findall(r'FileName="([^"]*)"', first_page.description))) > 1:
            readers = _read_ome_part(tiff, request)
        elif is_scientific and not needs_rendering:
            _warn_if_displayed_differently(first_page)
            readers = read_series(tiff, request)
        else:
            readers = _read_displayed_pages(path, tiff, request)
        is_lossy = first_page.compression in _JPEG_COMPRESSIONS
        yield from (copy.replace(reader, is_lossy=is_lossy) for reader in readers)


def write_tiff(file: IO[bytes], images: OutputImages) -> None:
    values, reference = images.values, images.spatial_reference
    is_binary = values.dtype == np.uint8
    pages = (convert_to_grey(page) if is_binary else page for page in values.reshape(-1, *values.shape[-2:]))
    no_data = (NO_DATA_BYTE if is_binary else math.nan) if images.has_no_data else None
    if reference and reference.is_map:
        geotiff.write_geotiff(file, images, pages, no_data)
        return
    tifffile.imwrite(
        tifffile.FileHandle(file, "wb", name="output.tif"),
        pages,
        shape=values.shape,
        dtype=values.dtype,
        photometric="minisblack",
        bigtiff=values.nbytes > _MAX_CLASSIC_TIFF_BYTES,
        extratags=[] if no_data is None else [(GDAL_NO_DATA_TAG, "s", 0, str(no_data), False)],
    )


def _is_map(tiff: Any) -> bool:
    tags = tiff.pages.first.tags
    if any(code in tags for code in _GEOREFERENCE_TAGS):
        return True
    return not tiff.is_shaped and (GDAL_NO_DATA_TAG in tags or (len(tiff.pages) > 1 and tiff.pages[1].is_mask))


def _read_ome_part(tiff: Any, request: ReadRequest) -> Iterator[ArrayReader]:
    """Yield only this file's planes: each file of a multi-file OME-TIFF lists the planes of all files."""
    if request.is_volume and re.search(r'Size[CT]="(?!1")', tiff.pages.first.description):
        raise UnreadableError("is part of a set with several channels or time points. Save one volume as one file.")
    for page in tiff.pages:
        yield build_frame_reader(decode_pages([page])[0], request)


def _read_displayed_pages(path: str, tiff: Any, request: ReadRequest) -> Iterator[ArrayReader]:
    pages = [page for page in tiff.pages if not (page.is_reduced or page.is_mask)]
    if any(page.photometric == PHOTOMETRIC.MINISWHITE for page in pages):
        emit_warning("A TIFF stores white as 0. It is read as displayed, with white as 1; --invert swaps that.")
    if not any(map(_needs_pillow, pages)):
        groups = [pages[indices] for indices in split_range(len(pages), BATCH_PIXELS // max(1, pages[0].size))]
        for group, arrays in zip(groups, map_ordered(decode_pages, groups, request.jobs)):
            yield from (_build_page_reader(page, values, request) for page, values in zip(group, arrays))
        return
    with open(path, "rb") as file:
        image = pillow.open_image(file)
        for page in pages:
            if _needs_pillow(page):
                check_page(page, os.path.getsize(path))
                yield pillow.read_frame(image, page.index, request)
            else:
                yield _build_page_reader(page, decode_pages([page])[0], request)


def _needs_pillow(page: Any) -> bool:
    """tifffile misreads some fax streams and applies no colour model. Pillow mishandles wide samples and bands."""
    is_inverted_grey = page.photometric == PHOTOMETRIC.MINISWHITE and page.axes == "YX" and page.bitspersample in (1, 8)
    if page.photometric == PHOTOMETRIC.MINISBLACK or is_inverted_grey or page.imagedepth > 1:
        return page.compression in _FAX_COMPRESSIONS
    return page.photometric > PHOTOMETRIC.RGB or bool(np.max(page.bitspersample) <= 8)


def _build_page_reader(page: Any, values: Array, request: ReadRequest) -> ArrayReader:
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        max_value = 2**page.bitspersample - 1 if values.dtype.kind == "u" else 1
        values = max_value - values if values.dtype.kind in "uf" else ~values
    if values.dtype == bool:
        values = values * np.uint8(255)
    if page.axes == "ZYX":
        return ArrayReader.from_array(values, has_stated_axes=True)
    if "Z" in page.axes:
        raise UnreadableError(CHANNEL_STACK_MESSAGE)
    values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    values = apply_exif_orientation(values, page.tags.valueof(ORIENTATION_TAG, 1))
    if values.ndim == 3 and page.photometric != PHOTOMETRIC.RGB and page.extrasamples not in ((1,), (2,)):
        return build_band_reader(values)
    return build_frame_reader(values, request)


def _warn_if_displayed_differently(page: Any) -> None:
    is_reversed = page.photometric == PHOTOMETRIC.PALETTE and page.colormap[:, 0].sum() > page.colormap[:, -1].sum()
    if is_reversed or page.photometric == PHOTOMETRIC.MINISWHITE:
        emit_warning("A TIFF displays its higher values darker. It is read by its stored values; --invert swaps that.")
    if page.tags.valueof(ORIENTATION_TAG, 1) != 1:
        emit_warning("A TIFF is displayed rotated or mirrored. It is read as stored.")
