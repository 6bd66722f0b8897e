"""Georeferenced rasters, read and written with rasterio: GeoTIFF and ESRI ASCII grids."""

import copy
import math
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning

from plmrf.core.arrays import Array, split_range
from plmrf.core.errors import InputError, emit_warning
from plmrf.io.formats.colour import compute_brightness
from plmrf.io.reader import ArrayReader, OutputImages, ReadRequest, UnreadableError, check_dtype, check_pixel_count
from plmrf.io.source import Source
from plmrf.io.spatial import SpatialReference

_RGB = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
_MAX_BAND_COUNT = 2**16 - 1
# Overlapping `catch_warnings` blocks on several threads would restore the wrong filters.
_warnings_lock = threading.Lock()


def read_esri_ascii(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    with source.open_path() as path:
        for reader in read_raster(path, "AAIGrid", request):
            _check_esri_values(path, math.prod(reader.shape))
            yield reader


def read_raster(path: str, driver: str, request: ReadRequest) -> Iterator[ArrayReader]:
    """Yield each full-resolution page. `driver` is fixed, so that no file can make GDAL open other resources."""
    with _open_dataset(path, driver) as dataset:
        page_names = dataset.subdatasets
        if not page_names:
            yield _build_reader(dataset, request)
    for name in page_names:
        with _open_dataset(name, driver) as dataset:
            yield _build_reader(dataset, request)


def write_geotiff(file: IO[bytes], images: OutputImages, bands: Iterable[Array], no_data: float | None) -> None:
    reference, (*stack_shape, height, width) = images.spatial_reference, images.values.shape
    assert reference is not None
    if (band_count := math.prod(stack_shape)) > _MAX_BAND_COUNT:
        raise InputError(f"{band_count:,} images exceed GeoTIFF's limit of {_MAX_BAND_COUNT:,} bands. Write .npy.")
    profile = {
        "width": width,
        "height": height,
        "count": band_count,
        "dtype": images.values.dtype,
        "crs": reference.crs,
        "transform": rasterio.Affine(*reference.map_transform),
        "nodata": no_data,
    }
    options = {"photometric": "minisblack", "interleave": "band", "compress": "deflate", "bigtiff": "if_safer"}
    with rasterio.open(file, "w", driver="GTiff", **profile, **options) as dataset:
        for index, band in enumerate(bands, 1):
            dataset.write(band, index)


def _open_dataset(path: str, driver: str) -> Any:
    with _warnings_lock, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path, driver=driver)


def _build_reader(dataset: Any, request: ReadRequest) -> ArrayReader:
    check_pixel_count(dataset.shape)
    check_dtype(np.dtype(dataset.dtypes[0]))
    roles = dict(zip(dataset.indexes, dataset.colorinterp))
    bands = [band for band, role in roles.items() if role != ColorInterp.alpha]
    transparent = np.False_
    for band in roles.keys() - bands:
        if (transparent := dataset.read(band) == 0).any():
            emit_warning(f"Band {band} of a GeoTIFF is an alpha band. Pixels with alpha 0 are unobserved.")
    has_mask_band = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]

    def read_bands(step: int) -> Iterator[Array]:
        for indices in split_range(len(bands), step):
            values = dataset.read(bands[indices], masked=not has_mask_band)
            if has_mask_band and dataset.nodata is not None:
                # GDAL reports only the mask band if a file has both.
                values = np.ma.masked_where(np.isnan(values) | (values == dataset.nodata), values)
            yield np.ma.masked_array(values, mask=transparent)

    reader = ArrayReader(shape=(len(bands), *dataset.shape), read=read_bands, has_bands=len(bands) > 1)
    if [roles[band] for band in bands] == _RGB and not request.is_covariate:
        colours = np.ma.masked_array(reader.read_all())
        brightness = compute_brightness(np.moveaxis(colours.data, 0, -1))
        reader = ArrayReader.from_array(np.ma.masked_array(brightness, np.ma.getmaskarray(colours).all(axis=0))[None])
    crs = dataset.crs.to_wkt() if dataset.crs else None
    reference = None if dataset.transform.is_identity else SpatialReference.from_map_transform(dataset.transform, crs)
    mask = dataset.read_masks(1) > 0 if has_mask_band else None
    return copy.replace(reader, has_stated_axes=True, mask=mask, spatial_reference=reference)


def _check_esri_values(path: str, expected_count: int) -> None:
    """GDAL reads a word as 0 and ignores surplus values, so the cells are validated here."""
    value_count = 0
    with open(path, "rb") as file:
        for line in file:
            cells = line.replace(b",", b".").split()
            if value_count or not line.lstrip().lower().startswith((b"nc", b"nr", b"x", b"y", b"c", b"d", b"no")):
                value_count += np.array(cells, float).size
    if value_count != expected_count:
        raise UnreadableError(f"has {value_count:,} values, but its header declares {expected_count:,}. Correct it.")
