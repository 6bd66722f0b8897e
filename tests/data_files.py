"""Writers of input files, and readers of datasets, for the tests of the file and data layer."""

import struct

import numpy as np
import rasterio
from PIL import Image

from plmrf.data import layout, parts, selection
from plmrf.data.batch import concatenate_batches, join_slabs
from plmrf.data.opening import open_dataset

TRANSFORM = rasterio.Affine(30, 0, 500_000, 0, -30, 5_000_000)


def encode_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write_png_directory(directory, images):
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index}.png")
    return directory


def build_palette_image(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


def write_geotiff(path, values, mask_band=None, **options):
    bands = values.reshape(-1, *values.shape[-2:])
    profile = {"crs": "EPSG:32632", "transform": TRANSFORM, "photometric": "minisblack", **options}
    size = {"count": len(bands), "height": bands.shape[1], "width": bands.shape[2]}
    with rasterio.open(path, "w", "GTiff", dtype=bands.dtype, **size, **profile) as dataset:
        dataset.write(bands)
        if mask_band is not None:
            dataset.write_mask(mask_band)
    return path


def set_batch_pixels(monkeypatch, pixel_count):
    for module in (layout, parts, selection):
        monkeypatch.setattr(module, "BATCH_PIXELS", pixel_count)


def read_dataset(data, *, mask=None, covariates=None, training=None, labels=None, **reading):
    """Return all images as one batch, and the `data` record."""
    rasters = {"mask": mask, "covariates": covariates}
    dataset = open_dataset(data, reading, **rasters, jobs=1, training=training, labels=labels, digest=True)
    batch = concatenate_batches(dataset.scan(lambda batches: list(join_slabs(batches))))
    return batch, dataset.summary.build_record()
