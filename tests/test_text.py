"""Text tables, as programs and people write them."""

import numpy as np
import pytest
from data_files import read_dataset
from reference import generate_images

import plmrf
from plmrf.data.opening import open_dataset

LATTICE = np.array([[0, 1, 1, 0], [1, 1, 0, 0], [0, 0, 1, 1]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.CSV"


@pytest.mark.parametrize(
    "text",
    [
        "0,1,1,0\n1,1,0,0\n0,0,1,1",
        "\ufeff0;1;1;0\r\n1;1;0;0\r\n;;;\r\n0;0;1;1\r\n\r\n",
        "0\t1\t1\t0\t\n1\t1\t0\t0\t\n0\t0\t1\t1\t\n",
        "  0  1  1  0\n\n  1  1  0  0\n  0  0  1  1\n",
        "Survey of plot 7, 2019\n\na,b,c,d\n0, 1, 1, 0\n1, 1, 0, 0\n0, 0, 1, 1\n",
        "Plot 7;;;\n0,0;1,0;1,0;0,0\n1,0;1,0;0,0;0,0\n0,0;0,0;1,0;1,0\n",
        ",0,1,2,3\n0,0,1,1,0\n1,1,1,0,0\n2,0,0,1,1\n",
        '"V1" "V2" "V3" "V4"\n"1" 0 1 1 0\n"2" 1 1 0 0\n"3" 0 0 1 1\n',
        '"FALSE","TRUE","true","False"\n"TRUE","TRUE","FALSE","FALSE"\n"FALSE","FALSE","TRUE","TRUE"\n',
        "# spins\n-1 +1 1 -1\n1 1 -1 -1\n-1 -1 1 1\n",
        "0_0,0_1,0_2,0_3\n0,1,1,0\n1,1,0,0\n0,0,1,1",
        "digit\n0110\n1100\n0011\n",
        "ncols 4\nnrows 3\nxllcorner 0\nyllcorner 0\ncellsize 5\n0 1 1 0\n1 1 0 0\n0 0 1 1\n",
    ],
)
def test_table_variants_give_the_same_lattice(path, text):
    path.write_bytes(text.encode())
    np.testing.assert_array_equal(plmrf.load_images(path), LATTICE[None])


@pytest.mark.parametrize("first_cell", ["#1", '"x;y"'])
def test_text_in_an_unused_column_does_not_affect_parsing(path, first_cell):
    path.write_text(f"name,a,b,c,d\n{first_cell},0,1,1,0\nx,1,1,0,0\n{first_cell},0,0,1,1\n")
    np.testing.assert_array_equal(plmrf.load_images(path, shape="2x2", columns="1:"), LATTICE.reshape(3, 2, 2))


@pytest.mark.parametrize(
    ("content", "finding"),
    [
        (b"0,1,1\n1,0\n0,0,1\n", "2 values on line 2"),
        (b"0,1,1\n1,x,0\n0,0,1\n", "'x' on line 2, column 2"),
        (b"0,x,1\n1,1,0\n0,0,1\n", "'x' on line 1"),
        (b'987,"1,522"\n"2,004",650\n', "'1,522', whose comma"),
        (b"0,1,1\n#REF!,1,0\n0,0,1\n", "'#REF!' on line 2"),
        (b"0,1,1\n1,,0\n0,0,1\n", "1 NaN or empty.*row 1, column 1"),
        ("0,1\n1,0\n".encode("utf-16"), "UTF-8"),
        (b"ncols 2\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 5\n0 1\n1 0\n1 1\n", "6 values"),
        (b"ncols 2\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 5\n0 1\n1 x\n", "damaged"),
    ],
)
def test_invalid_table_is_refused_with_its_position(path, content, finding):
    path.write_bytes(content)
    with pytest.raises(plmrf.InputError, match=f"a.CSV.*{finding}"):
        plmrf.load_images(path)


def test_ids_and_coordinates_are_not_pixels(path, rng):
    image = generate_images(rng, 200, 40)
    np.savetxt(path, np.column_stack([np.arange(200), image]), "%d", ",")
    with pytest.raises(plmrf.InputError, match="--columns 1:"):
        plmrf.load_images(path, threshold=0.5)
    np.testing.assert_array_equal(plmrf.load_images(path, columns="1:")[0], image)
    points = np.column_stack([*np.indices(image.shape).reshape(2, -1), image.ravel()])
    for table in (np.vstack([5 * np.arange(40), image]), np.c_[image, np.arange(200)], points, points / [200, 40, 1]):
        np.savetxt(path, table, "%g", ",")
        with pytest.raises(plmrf.InputError, match="ids or coordinates"):
            plmrf.load_images(path)


@pytest.mark.parametrize("separator", ["\n", "# sweep\n"])
def test_frames_require_a_shape(path, rng, separator):
    images = generate_images(rng, 3, 4, 5)
    path.write_text(separator.join("".join(f"{' '.join(map(str, row))}\n" for row in image) for image in images))
    for shape in (None, "6x5"):
        with pytest.raises(plmrf.InputError, match=r"3 blocks of 4 rows.*--shape 4x5.*--shape 12x5"):
            plmrf.load_images(path, shape=shape)
    np.testing.assert_array_equal(plmrf.load_images(path, shape="4x5"), images)
    np.testing.assert_array_equal(plmrf.load_images(path, shape="12x5")[0], np.vstack(images))


def test_empty_rows_and_columns_are_kept_among_missing_values(working_directory):
    (working_directory / "a.csv").write_text(",,,\n1,,1,\n,,,\n0,1,1,\n")
    (working_directory / "x.csv").write_text(",,,\n0.7,,0.2,\n,,,\n0.4,0.1,0.3,\n")
    assert plmrf.load_images("a.csv", ignore="nan").tolist() == [[[0] * 4, [1, 0, 1, 0], [0] * 4, [0, 1, 1, 0]]]
    assert read_dataset(np.eye(4), mask="a.csv", covariates={"x": "x.csv"})[1]["pixels"] == 4


@pytest.mark.parametrize("number_format", ["%.0f", "%.1f", "%.8f", "%.12f", "%g"])
def test_decimals_are_read_as_numpy_reads_them(path, rng, number_format):
    np.savetxt(path, 9 * rng.random((5, 7)), number_format, ",")
    (batch,) = open_dataset(path, {}, jobs=1).read_values()
    np.testing.assert_array_equal(batch.values[0], np.loadtxt(path, delimiter=","))


@pytest.mark.parametrize("separator", [",", " ", ""])
def test_corrupted_table_gives_a_result_or_a_named_error(path, rng, separator):
    image = generate_images(rng, 12, 12)
    content, refusal_count = "\n".join(separator.join(map(str, row)) for row in image).encode(), 0
    for trial in range(300):
        # A damaged first line is indistinguishable from a title.
        offset = int(rng.integers(content.index(b"\n") + 1, len(content)))
        replacement = bytes([rng.choice([*b'09-e,;"[\n x\0\xff'])]) + content[offset + 1 :]
        path.write_bytes(content[:offset] + (replacement if trial % 3 else b""))
        try:
            pixels = plmrf.load_images(path)[0]
            # Text that is cut at the end of a line is a smaller table.
            assert np.count_nonzero(pixels != image[: len(pixels)]) <= 1
        except plmrf.InputError as error:
            assert path.name in str(error)
            assert "damaged" not in str(error)
            refusal_count += 1
    assert refusal_count > 150
