"""Masks, covariates, no-data and georeferences."""

import netCDF4
import numpy as np
import pytest
import rasterio
import tifffile
from data_files import TRANSFORM, read_dataset, set_batch_pixels, write_geotiff
from PIL import Image
from reference import generate_images

import plmrf


@pytest.fixture
def image(rng, working_directory):
    return generate_images(rng, 32, 40)


@pytest.fixture
def is_valid(rng):
    return rng.random((32, 40)) < 0.8


@pytest.mark.parametrize("batch_pixels", [1, 600, 10**6])
def test_rasters_follow_the_images(rng, monkeypatch, batch_pixels):
    set_batch_pixels(monkeypatch, batch_pixels)
    images, masks, covariate = generate_images(rng, 9, 16, 18), rng.random((9, 16, 18)) < 0.9, rng.normal(size=(16, 18))
    rasters = {"mask": masks, "covariates": {"x": covariate}}
    batch, _ = read_dataset(images, **rasters, where=np.arange(9) % 2 == 0, select="1:,:,2:", tile="8x16")
    for actual, stack in ((batch.pixels, images & masks), (batch.mask, masks), (batch.covariates["x"], covariate)):
        np.testing.assert_array_equal(actual, np.broadcast_to(stack, images.shape)[2::2, :, 2:].reshape(-1, 8, 16))
    volume, _ = read_dataset(images, **rasters, volume=True)
    np.testing.assert_array_equal(volume.mask[0], masks)


def test_mask_that_excludes_nothing_is_dropped(image):
    batch, record = read_dataset(image, mask=np.ones_like(image), ignore=255)
    assert (batch.mask, batch.unobserved, record["masked"], "unobserved" in record) == (None, None, True, False)


def test_directories_of_masks_pair_by_name(working_directory, rng):
    images, masks = generate_images(rng, 3, 12, 12), rng.random((4, 12, 12)) < 0.8
    for directory, names, stack, extension in (("images", "bcd", images, "png"), ("masks", "abcd", masks, "bmp")):
        (working_directory / directory).mkdir()
        for name, values in zip(names, stack):
            Image.fromarray(values).save(f"{directory}/{name}.{extension}")
    np.testing.assert_array_equal(read_dataset("images/*.png", mask="masks")[0].mask, masks[1:])
    (working_directory / "masks/c.bmp").unlink()
    with pytest.raises(plmrf.InputError, match=r"c\.png"):
        read_dataset("images", mask="masks")


@pytest.mark.parametrize(
    ("raster", "finding"),
    [
        (np.ones((5, 6)), "is 5x6, but"),
        (np.ones((2, 6, 6)), "fewer images"),
        (np.ones((4, 6, 6)), "more images"),
        (np.full((6, 6), np.nan), "NaN"),
        (np.where(np.eye(6, k=-3), -9999, 1), "row 3, column 0.*--ignore -9999"),
    ],
)
def test_unusable_covariate_is_refused(rng, raster, finding):
    with pytest.raises(plmrf.InputError, match=finding):
        read_dataset(generate_images(rng, 3, 6, 6), covariates={"x": raster})


@pytest.mark.parametrize(("dtype", "no_data"), [("uint8", 255), ("float32", np.nan), ("float32", np.finfo("f4").min)])
def test_no_data_is_unobserved(image, is_valid, dtype, no_data):
    write_geotiff("a.tif", np.where(is_valid, image, no_data).astype(dtype), nodata=no_data)
    with rasterio.open("a.tif", "r+") as dataset:
        dataset.build_overviews([5, 8])
    batch, record = read_dataset("a.tif")
    np.testing.assert_array_equal(batch.pixels, [image & is_valid])
    np.testing.assert_array_equal(batch.unobserved, [~is_valid])
    assert (batch.mask, record["pixels"], record["unobserved"]) == (None, is_valid.sum(), (~is_valid).sum())


def test_mask_band_is_absent_and_alpha_is_unobserved(image, is_valid):
    batch, _ = read_dataset(write_geotiff("a.tif", image, mask_band=is_valid))
    np.testing.assert_array_equal(batch.mask, [is_valid])
    assert batch.unobserved is None
    with pytest.warns(plmrf.Notice, match="Band 2 .* alpha"):
        batch, _ = read_dataset(write_geotiff("b.tif", np.stack([image, is_valid * np.uint8(255)]), alpha="yes"))
    np.testing.assert_array_equal(batch.unobserved, [~is_valid])


def test_no_data_of_zero_is_diagnosed_except_in_a_mask(image):
    write_geotiff("a.tif", image, nodata=0)
    with pytest.raises(plmrf.InputError, match="declares 0 as no-data"):
        read_dataset("a.tif")
    np.testing.assert_array_equal(read_dataset(image, mask="a.tif")[0].mask[0], image)


def test_covariate_no_data_is_unobserved_and_filled_with_the_mean(image, is_valid, rng):
    altitude = rng.normal(900, 100, image.shape)
    stored = np.where(is_valid, altitude, -9999)
    for covariate, options in ((write_geotiff("x.tif", stored, nodata=-9999), {}), (stored, {"ignore": -9999})):
        batch, _ = read_dataset(image, covariates={"x": covariate}, **options)
        np.testing.assert_array_equal(batch.unobserved, [~is_valid])
        np.testing.assert_allclose(batch.covariates["x"][0], np.where(is_valid, altitude, altitude[is_valid].mean()))


@pytest.mark.parametrize("name", ["bands.tif", "rgb.tif", "rgb.png"])
def test_covariate_band_must_be_selected(image, rng, name):
    bands = rng.integers(0, 256, (3, *image.shape), np.uint8)
    write_geotiff("bands.tif", bands)
    write_geotiff("rgb.tif", bands, photometric="rgb")
    Image.fromarray(np.dstack(bands)).save("rgb.png")
    np.testing.assert_array_equal(read_dataset(image, covariates={"x": f"{name}:2"})[0].covariates["x"], bands[1:2])
    for covariate, finding in ((name, "3 bands.*FILE:BAND"), (f"{name}:4", "3 images or bands")):
        with pytest.raises(plmrf.InputError, match=finding):
            read_dataset(np.stack([image] * 3), covariates={"x": covariate})


@pytest.mark.parametrize(
    "options",
    [
        {"transform": TRANSFORM @ rasterio.Affine.translation(0.5, 0)},
        {"transform": TRANSFORM @ rasterio.Affine.scale(1.01)},
        {"crs": "EPSG:32633"},
    ],
)
def test_misaligned_raster_is_refused(image, options):
    write_geotiff("a.tif", image)
    write_geotiff("x.tif", image, **options)
    for data, rasters in (("a.tif", {"mask": "x.tif"}), (image, {"mask": "a.tif", "covariates": {"x": "x.tif"}})):
        with pytest.raises(plmrf.InputError, match=r"x.tif is not aligned"):
            read_dataset(data, **rasters)


@pytest.mark.parametrize("row_step", [1, -1])
def test_netcdf_coordinates_are_checked_against_a_geotiff(image, rng, row_step):
    rain = rng.random(image.shape)
    with netCDF4.Dataset("x.nc", "w") as dataset:
        for name, centres in (("y", (4_999_985 - 30 * np.arange(32))[::row_step]), ("x", 500_015 + 30 * np.arange(40))):
            dataset.createDimension(name, len(centres))
            dataset.createVariable(name, "f8", name)[:] = centres
        for name, values in (("rain", rain), ("wind", -rain)):
            dataset.createVariable(name, "f8", ("y", "x"))[:] = values
    write_geotiff("a.tif", image)
    if row_step == 1:
        np.testing.assert_array_equal(read_dataset("a.tif", covariates={"x": "x.nc:rain"})[0].covariates["x"][0], rain)
    else:
        with pytest.raises(plmrf.InputError, match="not aligned"):
            read_dataset("a.tif", covariates={"x": "x.nc:rain"})


def test_netcdf_coordinates_are_read_from_the_group_of_their_dimension(image):
    with netCDF4.Dataset("x.nc", "w") as dataset:
        group = dataset.createGroup("grid")
        for name, centres in (("y", 4_999_985 - 30 * np.arange(32)), ("x", 500_015 + 30 * np.arange(40))):
            for parent, offset in ((dataset, 300), (group, 0)):
                parent.createDimension(name, len(centres))
                parent.createVariable(name, "f8", name)[:] = centres + offset
        group.createVariable("latitude", "f8", ("y", "x"))[:] = 45
        group.createVariable("land", "u1", ("y", "x"))[:] = image
        group["land"].coordinates = "latitude"
    np.testing.assert_array_equal(read_dataset(write_geotiff("a.tif", image), mask="x.nc")[0].mask[0], image)


@pytest.mark.parametrize(
    ("dtype", "tag_value"), [("uint8", "255.0"), ("int16", "32767"), ("float32", "-3.4028234663852886e+38")]
)
def test_no_data_tag_of_a_tiff_stack_is_unobserved(image, is_valid, dtype, tag_value):
    values = np.where(is_valid, image, float(tag_value)).astype(dtype)
    tifffile.imwrite("a.tif", values, extratags=[(42113, "s", 0, tag_value)])
    np.testing.assert_array_equal(read_dataset("a.tif")[0].unobserved, [~is_valid])
