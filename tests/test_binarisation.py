"""The rule that makes a dataset binary."""

import itertools
import json

import numpy as np
import pytest
from data_files import read_dataset, set_batch_pixels
from scipy import ndimage

import plmrf
from plmrf.data.config import TrainingRecord


@pytest.fixture(params=[1, 10**6])
def batch_pixels(request, monkeypatch):
    set_batch_pixels(monkeypatch, request.param)


def generate_stack(rng, levels):
    return rng.permutation(np.resize(np.array(levels), 400)).reshape(1, 20, 20)


@pytest.mark.parametrize(
    ("level_sets", "threshold"),
    [
        (([1], [2], [1, 2]), 1),
        (([-1], [1], [-1, 1]), 0),
        (([0, 1], [0, 255], [255]), 0),
        (([0], [0, 200], range(256)), 127),
        (([0.0, 0.3], [0.0, 1.0], np.linspace(0, 1, 50)), 0.5),
        ((np.linspace(0, 0.9, 50), range(256)), 127),
        (([-np.inf, 0], [0.0]), -1),
    ],
)
def test_rule_is_independent_of_order_and_batch_size(rng, batch_pixels, level_sets, threshold):
    for stacks in itertools.permutations([generate_stack(rng, levels) for levels in level_sets]):
        batch, record = read_dataset(list(stacks))
        np.testing.assert_array_equal(batch.pixels, np.concatenate(stacks) > threshold)
        assert json.loads(json.dumps(record, allow_nan=False))["binarisation"]["threshold"] == threshold


@pytest.mark.parametrize(
    ("level_sets", "finding"),
    [
        (([0, 1], [0, 2]), r"labels: 0 \(400 pixels\), 1 \(200 pixels\), 2 \(200 pixels\).*--foreground"),
        (([0, 1, 255], [0, 1]), "--foreground"),
        (([1, 255], [0]), "--foreground"),
        (([*range(10), 255], [*range(10, 20)]), "--foreground"),
        ((range(100), range(50)), "0 to 99, all on one side"),
        ((range(0, 4000, 10), [0, 5]), "0 to 3990.*--threshold"),
        ((range(256), [0, 1]), "array [01] holds values up to 1"),
        ((range(256), [0, 100], [0, 255]), "array [012] is binary with values up to 100"),
        (([0, 1, np.nan], [0, 1]), "133 NaN.*--ignore nan"),
    ],
)
def test_ambiguous_values_are_refused(rng, batch_pixels, level_sets, finding):
    for stacks in itertools.permutations([generate_stack(rng, levels) for levels in level_sets]):
        with pytest.raises(plmrf.InputError, match=finding):
            plmrf.load_images(list(stacks))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
@pytest.mark.parametrize("side", [4, 7, 8, 14])
def test_instance_labels_are_not_grey_levels(dtype, side):
    cells = np.arange(1, 256).reshape(15, 17).repeat(side, axis=0).repeat(side, axis=1)
    separated_cells = cells * (np.indices(cells.shape) % side > 0).all(axis=0)
    for labels in (cells, separated_cells):
        with pytest.raises(plmrf.InputError, match=r"instance labels.*--threshold 0"):
            plmrf.load_images(labels.astype(dtype)[None])
    np.testing.assert_array_equal(plmrf.load_images(separated_cells[None], threshold=0)[0], separated_cells > 0)


def test_ids_beside_binary_values_are_not_grey_levels(rng):
    table = np.column_stack([np.arange(200), rng.integers(0, 2, (200, 30))]).astype(np.uint8)
    with pytest.raises(plmrf.InputError, match="mostly 0 and 1"):
        plmrf.load_images(table)


@pytest.mark.parametrize("sigma", [0.5, 2, 8, 30])
def test_blurred_mask_is_grey(rng, sigma):
    mask = rng.integers(0, 2, (4, 4)).repeat(64, axis=0).repeat(64, axis=1) * 255.0
    grey = ndimage.gaussian_filter(ndimage.rotate(mask, 10, order=1), sigma).astype(np.uint8)[None]
    np.testing.assert_array_equal(plmrf.load_images(grey), grey > 127)


def test_foreground_is_compared_in_the_stored_precision(rng):
    labels = generate_stack(rng, [0, 1, 2])
    np.testing.assert_array_equal(plmrf.load_images(np.float32(labels * 0.1), foreground=0.1), labels == 1)
    for values in (labels * 0.99999998, np.where(labels == 1, 0.99999998, labels)):
        with pytest.raises(plmrf.InputError, match=r"0\.99999998"):
            plmrf.load_images(values, foreground=(1, 2))


@pytest.mark.parametrize(
    ("training_levels", "options", "levels", "expected"),
    [
        ([1, 2], {"foreground": 1}, [1, 2], [1]),
        ([1, 2], {"foreground": 1}, [2], []),
        ([1, 2], {"foreground": 2}, [0, 1], [1]),
        ([1, 2], {}, [2], [2]),
        ([1, 2], {}, [0, 255], [255]),
        ([0, 1, 2], {"foreground": 2}, [0, 1, 2], [2]),
        ([0, 1, 2], {"foreground": 1}, [0, 1], [1]),
        ([3, 7], {}, [3], []),
        (range(256), {}, [0, 200], [200]),
        (range(256), {"threshold": 200}, range(0, 250, 10), range(210, 250, 10)),
        (range(256), {"threshold": 200}, [0, 1], [1]),
        ([0, 1], {}, range(256), range(128, 256)),
        ([1, 2], {}, [1], "--threshold 1"),
        ([1, 2], {}, [2, 3], "--threshold 1"),
        ([0, 1, 2], {"foreground": 2}, [0, 1], "--foreground 2"),
        ([0, 1], {"foreground": 0}, [0, 1], "--foreground 0"),
        ([0, 1, 255], {"foreground": 1, "ignore": 255}, [0, 1, 255], "--ignore 255"),
        ([0, 1, 255], {"ignore": 255}, [0, 255], "--ignore 255"),
        (np.linspace(0, 1, 30), {"threshold": 0.3}, range(256), "--threshold 0.3"),
    ],
)
def test_training_rule_is_inherited_or_requested(rng, training_levels, options, levels, expected):
    _, record = read_dataset(generate_stack(rng, training_levels), **options)
    training, values = TrainingRecord(name="model", record=record, ndim=2), generate_stack(rng, levels)
    if isinstance(expected, str):
        with pytest.raises(plmrf.InputError, match=expected):
            read_dataset(values, training=training)
    else:
        np.testing.assert_array_equal(read_dataset(values, training=training)[0].pixels, np.isin(values, expected))


def test_inversion_must_be_stated_for_an_inverted_model():
    training = TrainingRecord(name="model", record=read_dataset(np.eye(4), invert=True)[1], ndim=2)
    with pytest.raises(plmrf.OptionError, match="--no-invert"):
        read_dataset(np.eye(4), training=training)
    np.testing.assert_array_equal(read_dataset(np.eye(4), training=training, invert=False)[0].pixels[0], np.eye(4))


def test_threshold_accepts_a_background_image_among_levels_1_and_255(rng, batch_pixels):
    stacks = [generate_stack(rng, [1]).astype(np.uint8), generate_stack(rng, [1, 255]).astype(np.uint8)]
    batch, _ = read_dataset(stacks, threshold=127)
    np.testing.assert_array_equal(batch.pixels, np.concatenate(stacks) == 255)
