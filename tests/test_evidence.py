"""The files that `sample` reads."""

import numpy as np
import pytest
from data_files import TRANSFORM, set_batch_pixels, write_geotiff
from reference import generate_images

import plmrf
from plmrf.data import evidence
from plmrf.data.config import TrainingRecord


def open_inputs(given=None, *, known=None, noise=None, mask=None, covariates=None, ndim=2, **reading):
    training = TrainingRecord(name="model", record={}, ndim=ndim)
    rasters = {"known": known, "mask": mask, "covariates": covariates}
    return evidence.open_sampling_inputs(reading, given=given, noise=noise, **rasters, jobs=1, training=training)


def read_probabilities(given, **options):
    return np.concatenate([item.probabilities for item in open_inputs(given, **options).read_inputs()])


@pytest.fixture
def images(rng, working_directory):
    return generate_images(rng, 2, 6, 7)


@pytest.fixture
def is_known(rng):
    return rng.random((6, 7)) < 0.7


def test_known_pixels_and_noise(images, is_known):
    np.testing.assert_array_equal(read_probabilities(images, known=is_known), np.where(is_known, images, 0.5))
    expected = np.where(is_known, np.where(images, 0.9, 0.1), 0.5)
    np.testing.assert_allclose(read_probabilities(images * 255, known=is_known, noise=0.1), expected)


@pytest.mark.parametrize("levels", [(0, 1), (1, 2), (0, 200)])
def test_binary_map_with_no_data_fixes_its_observed_pixels(images, is_known, levels):
    values = np.where(is_known, np.uint8(levels)[images], 255)
    for given, options in ((write_geotiff("a.tif", values, nodata=255), {}), (values, {"ignore": 255})):
        np.testing.assert_array_equal(read_probabilities(given, **options), np.where(is_known, images, 0.5))


def test_probability_map_keeps_its_values(rng, is_known):
    probabilities = rng.random((2, 6, 7))
    with_gaps, expected = np.where(is_known, probabilities, np.nan), np.where(is_known, probabilities, 0.5)
    np.testing.assert_array_equal(read_probabilities(with_gaps, ignore="nan"), expected)
    np.testing.assert_array_equal(read_probabilities(with_gaps, ignore="nan", invert=True), 1 - expected)
    thresholded = np.where(is_known, probabilities > 0.3, 0.5)
    np.testing.assert_array_equal(read_probabilities(with_gaps, ignore="nan", threshold=0.3), thresholded)


@pytest.mark.parametrize(("dtype", "level_count"), [(np.uint8, 2**8), (np.uint16, 2**16)])
def test_integer_maps_share_one_scale(rng, monkeypatch, dtype, level_count):
    set_batch_pixels(monkeypatch, 1)
    levels = np.stack([rng.integers(0, high, (6, 7), dtype) for high in (2, level_count)])
    np.testing.assert_array_equal(read_probabilities(levels), (levels + 0.5) / level_count)


@pytest.mark.parametrize(
    ("levels", "options", "finding"),
    [
        (np.uint8([0, 1]), {}, "--known or --noise"),
        (np.uint8([0, 255]), {}, "--known or --noise"),
        (np.uint8([1, 2]), {}, "--known or --noise"),
        (np.uint8([0, 1, 255]), {}, "--ignore"),
        (np.uint8(range(101)), {}, "percentages"),
        (np.uint8(range(256)), {"threshold": 10}, "--known or --noise"),
        (np.linspace(-3, 3, 50), {}, "not probabilities"),
        (np.array([0.2, 0.7, np.nan]), {}, "--ignore nan"),
    ],
)
def test_ambiguous_evidence_is_refused(rng, levels, options, finding):
    with pytest.raises(plmrf.InputError, match=finding):
        read_probabilities(rng.choice(levels, (1, 20, 20)), **options)


def test_rasters_alone_define_the_lattice(images, is_known, rng):
    altitude = write_geotiff("x.tif", np.where(is_known, rng.random((6, 7)), -9999), nodata=-9999)
    inputs = open_inputs(mask=images, covariates={"x": altitude})
    (item,) = inputs.read_inputs()
    np.testing.assert_array_equal(item.mask, images & is_known)
    assert (item.shape, item.probabilities, item.covariates["x"].shape) == ((6, 7), None, (1, 6, 7))
    assert (inputs.paths, inputs.spatial_reference.map_transform) == (["x.tif"], list(TRANSFORM[:6]))


def test_volumes_are_joined_from_slabs(images, is_known, monkeypatch):
    set_batch_pixels(monkeypatch, 1)
    np.testing.assert_array_equal(open_inputs(mask=images, ndim=3).read_inputs()[0].mask, [images])
    np.testing.assert_array_equal(
        open_inputs(mask=is_known, ndim=3, shape="4x6x7").read_inputs()[0].mask, [[is_known] * 4]
    )
    np.testing.assert_array_equal(read_probabilities(0.2 + images / 2, ndim=3), [0.2 + images / 2])
    np.testing.assert_array_equal(evidence.read_initial_images(images, 3, 1)[0], [images])


def test_options_are_validated(images, monkeypatch):
    assert (open_inputs(shape="3x4").shape, open_inputs(volume=False, ignore=()).read_inputs()) == ((3, 4), [])
    for options in ({"noise": 0.1}, {"known": images}, {"threshold": 0}, {"given": images, "noise": np.nan}):
        with pytest.raises(plmrf.OptionError, match=f"--{max(options)}"):
            open_inputs(**options)
    with pytest.raises(plmrf.InputError, match="--shape is 3x4"):
        open_inputs(mask=images, shape="3x4").read_inputs()
    monkeypatch.setattr(evidence, "MAX_SAMPLE_SITES", 41)
    with pytest.raises(plmrf.InputError, match="limit"):
        open_inputs(images, noise=0.1).read_inputs()
