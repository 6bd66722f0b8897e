"""Layout, selection, labels and the summary of a dataset."""

import hashlib

import numpy as np
import pytest
from data_files import encode_idx, read_dataset, set_batch_pixels, write_png_directory
from reference import generate_images

import plmrf
from plmrf.data.config import TrainingRecord
from plmrf.data.labels import format_label
from plmrf.data.opening import open_dataset
from plmrf.data.points import apply_points


@pytest.fixture(params=[1, 10**6])
def batch_pixels(request, monkeypatch):
    set_batch_pixels(monkeypatch, request.param)


def test_flattened_images_are_not_read_as_one_lattice(rng):
    images = generate_images(rng, 300, 12, 12)
    for table in (images.reshape(300, -1), images[:10].repeat(30, axis=0).reshape(300, -1)):
        with pytest.raises(plmrf.InputError, match="--shape 12x12"):
            plmrf.load_images(table)
        assert plmrf.load_images(table, shape="300x144").shape == (1, 300, 144)


@pytest.mark.parametrize("shape", [(300, 144), (9, 400), (64, 64), (16, 16), (20, 100)])
def test_lattices_of_any_density_are_not_refused_as_tables(rng, shape):
    lattices = [rng.random(shape) < density for density in (0.002, 0.02, 0.1, 0.5, 0.98) for _ in range(20)]
    for lattice in (*lattices, generate_images(rng, *shape)):
        np.testing.assert_array_equal(plmrf.load_images(lattice)[0], lattice)


@pytest.mark.parametrize("column_count", [1, 3, 4])
def test_model_shape_resolves_a_thin_stack(rng, column_count):
    images = generate_images(rng, 32, 20, column_count)
    training = TrainingRecord(name="model", record={}, ndim=2, shape=images.shape[1:])
    np.testing.assert_array_equal(read_dataset(images, training=training)[0].pixels, images)


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("3::4", np.s_[3::4]),
        (":7,2:9,::2", np.s_[:7, 2:9, ::2]),
        ("-5:", np.s_[-5:]),
        ("4", 4),
        ("2:-3:3,-4:", np.s_[2:-3:3, -4:]),
        ("-1", -1),
    ],
)
def test_select_is_a_numpy_slice(rng, batch_pixels, text, index):
    images = generate_images(rng, 20, 10, 11)
    for select in (text, index):
        expected = images[index].reshape(-1, *images[index].shape[-2:])
        np.testing.assert_array_equal(plmrf.load_images(images, select=select), expected)


def test_tiles_are_in_row_major_order_and_the_remainder_is_reported(rng, batch_pixels):
    images = generate_images(rng, 2, 9, 13)
    with pytest.warns(plmrf.Notice, match="left 42 pixels"):
        tiles = plmrf.load_images(images, tile="4x6")
    np.testing.assert_array_equal(tiles, [x[r : r + 4, c : c + 6] for x in images for r in (0, 4) for c in (0, 6)])
    np.testing.assert_array_equal(plmrf.load_images(images, volume=True, tile="2x9x6")[1], images[:, :, 6:12])


def test_labels_come_from_a_file_an_array_a_column_or_directories(working_directory, rng, batch_pixels):
    images, labels = generate_images(rng, 12, 4, 5), np.arange(12) // 4
    np.savez("a.npz", x=images, y=labels)
    np.save("y.npy", labels)
    np.savetxt("y.txt", labels, header="class", comments="")
    header = ",".join(["Digit", *(f"p{index}" for index in range(20))])
    np.savetxt("a.csv", np.c_[labels, images.reshape(12, -1)], "%d", ",", header=header, comments="")
    for label in range(3):
        write_png_directory(working_directory / f"classes/{label}", images[labels == label])
    sources = [("a.npz", "y"), ("a.npz", "y.npy"), ("a.npz", "y.txt"), ("a.csv", "digit"), ("a.csv", "0")]
    for data, source in (*sources, ("classes", "directory")):
        batch, _ = read_dataset(data, where=f"{source}=0,2", labels=source, shape="4x5", select="3:", tile="2x5")
        np.testing.assert_array_equal(batch.pixels, images[[3, 8, 9, 10, 11]].reshape(-1, 2, 5))
        assert [format_label(label) for label in batch.labels] == ["0"] * 2 + ["2"] * 8
    batch, _ = read_dataset(images, where=labels > 0, labels=labels.astype(np.float32))
    assert (batch.labels.tolist(), batch.labels.dtype) == ([1] * 4 + [2] * 4, np.float32)
    with pytest.raises(plmrf.InputError, match="12 labels for 11 images"):
        plmrf.load_images(images[:11], where="y.npy=2")
    with pytest.raises(plmrf.InputError, match="holds 0, 1, 2"):
        plmrf.load_images(images, where="y.npy=7")


@pytest.mark.parametrize(
    ("labels", "value"),
    [
        (np.float32([2.3, 2.1, 2.2]), "2.3"),
        (1_700_000_000_000_000_001 + np.arange(3), "1700000000000000001"),
        (np.array(["1_12", "11_2", "112"]), "1_12"),
        (np.array(["1.1", "1.10", "1.2"]), "1.1"),
        (np.array([3, 4, 5]), "3.0"),
        (np.array([True, False, False]), "true"),
        (np.array([b"a", b"A", b"b"]), "a"),
    ],
)
def test_where_compares_labels_in_their_stored_dtype(working_directory, rng, labels, value):
    np.savez("a.npz", x=(images := generate_images(rng, 3, 4, 5)), y=labels)
    np.testing.assert_array_equal(plmrf.load_images("a.npz", where=f"y={value}"), images[:1])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("label\nboot\nsandal\nboot\n", "boot"),
        ("ankle boot\nsandal\nankle boot\n", "ankle boot"),
        ("Labels of 2019;\nlabel;\n1;\n\n2;\n1;\n", "1"),
        (",0\n0,7\n1,8\n2,7\n", "7"),
        ("1.1, 1.10, 1.1", "1.1"),
        ("3\n4\n3.0\n", "3"),
    ],
)
def test_label_file_variants(working_directory, rng, text, value):
    images = generate_images(rng, 3, 4, 5)
    (working_directory / "y.csv").write_text(text)
    np.testing.assert_array_equal(plmrf.load_images(images, where=f"y.csv={value}"), images[::2])


def test_labels_that_differ_in_case_are_refused(working_directory, rng):
    (working_directory / "y.txt").write_text("boot\nBoot\nsandal\n")
    images = generate_images(rng, 3, 4, 5)
    with pytest.raises(plmrf.InputError, match="boot,Boot"):
        plmrf.load_images(images, where="y.txt=boot")
    np.testing.assert_array_equal(plmrf.load_images(images, where="y.txt=boot,Boot"), images[:2])


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (2.5, 3)},
        {"tile": 4},
        {"select": "::0"},
        {"select": [1, 2]},
        {"threshold": "high"},
        {"threshold": np.nan},
        {"foreground": "1,nan"},
        {"ignore": object()},
        {"invert": "no"},
        {"where": [1, 2]},
        {"jobs": 1.5},
    ],
)
def test_invalid_option_is_named(options):
    with pytest.raises(plmrf.OptionError, match=f"--{min(options)} must"):
        plmrf.load_images(np.eye(4), **options)


@pytest.mark.parametrize("shape", [(5, 7), (4, 6)])
def test_record_counts_observed_pixels(working_directory, rng, batch_pixels, shape):
    labels, mask = rng.choice([1, 2, 9], (6, *shape)), rng.random(shape) < 0.8
    np.save("a.npy", labels)
    ones = (labels == 2) & mask
    assert read_dataset("a.npy", mask=mask, ignore=9, select=":6")[1] == {
        "images": 6,
        "shape": list(shape),
        "pixels": ((labels != 9) & mask).sum(),
        "unobserved": ((labels == 9) & mask).sum(),
        "ones": ones.sum() / ((labels != 9) & mask).sum(),
        "masked": True,
        "skipped_files": 0,
        "reading": {"select": [":6:"], "ignore": [9.0]},
        "binarisation": {"rule": "two levels", "range": ["1", "2"], "threshold": 1.0},
        "digest": f"sha256:{hashlib.sha256(np.packbits(ones.reshape(6, -1), axis=1)).hexdigest()}",
    }


def test_size_hint_comes_from_headers(working_directory, rng):
    images = generate_images(rng, 6, 4, 5)
    np.save("a.npy", images.reshape(6, -1))
    (working_directory / "a.idx").write_bytes(encode_idx(images))
    write_png_directory(working_directory / "masks", images)
    for data, reading, expected in [
        (images, {}, (6, 120)),
        ("a.npy", {"shape": "4x5"}, (6, 120)),
        ("a.idx", {}, (6, 120)),
        ("a.idx", {"select": "::2"}, (0, 60)),
        ("masks", {}, (0, 120)),
    ]:
        assert open_dataset(data, reading, jobs=1).size_hint == expected


@pytest.mark.parametrize("points", [[[0, 1, 1], [0, 1]], [["row", "column", "value"]], {(0, 1): 1}])
def test_points_that_are_not_a_numeric_table_are_refused(points):
    with pytest.raises(plmrf.InputError, match="rows of numbers"):
        apply_points(points, np.full((1, 3, 3), 0.5))
