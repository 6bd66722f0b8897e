"""Outputs: their forms, their georeferences, and that they never destroy other data."""

import errno
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import SimpleITK
from data_files import TRANSFORM, read_dataset, set_batch_pixels, write_geotiff
from PIL import Image
from reference import generate_images

import plmrf
from plmrf.io import directory
from plmrf.io.atomic import get_unconverged_path, write_text
from plmrf.io.formats import png
from plmrf.io.write import ImageStack, check_image_output, write_images

COMMAND = [sys.executable, "-m", "plmrf"]


@pytest.fixture
def images(working_directory, rng):
    np.save("data.npy", images := generate_images(rng, 12, 20, 24))
    return images


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("output", ["out.npy", "out.NPZ", "out.tif", "out.nii", "out.nii.gz", "out", "out.old/"])
@pytest.mark.parametrize("options", ["", "--volume"])
def test_output_is_replaced_and_read_back(run_cli, images, monkeypatch, output, options):
    set_batch_pixels(monkeypatch, 2000)
    run_cli(f"convert data.npy {options} -o {output}")
    run_cli(f"convert data.npy {options} --invert -o {output}")
    np.testing.assert_array_equal(plmrf.load_images(output, volume=bool(options)).squeeze(), 1 - images)
    assert sorted(os.listdir()) == ["data.npy", output.rstrip("/")]


def test_dash_is_stdout(run_cli, images):
    np.testing.assert_array_equal(np.load(io.BytesIO(run_cli("convert data.npy -o -").stdout_bytes)), images)
    assert os.listdir() == ["data.npy"]


def test_contact_sheet_is_enlarged(run_cli, images):
    run_cli("convert data.npy -o sheet.png")
    with Image.open("sheet.png") as image:
        sheet = np.asarray(image)
    scale = int(np.argmax(sheet[:, 30] != 128))
    assert scale > 4
    np.testing.assert_array_equal(sheet[scale::scale, scale::scale][:20, :24], 255 * images[0])
    with pytest.raises(plmrf.InputError, match="limit"):
        check_image_output("sheet.png", [], 2**28 + 1)


def test_mixed_sizes_need_a_directory_and_keep_their_names(run_cli, rng):
    Path("in/deep").mkdir(parents=True)
    Image.fromarray(generate_images(rng, 8, 8)).save("in/deep/small.bmp")
    Image.fromarray(generate_images(rng, 9, 9)).save("in/large.png")
    Path("in/notes.txt").write_text("two masks")
    assert "1 other file skipped" in run_cli("convert in -o out").stderr
    assert {path.as_posix() for path in Path("out").rglob("*.png")} == {"out/deep/small.png", "out/large.png"}
    assert "small is 8x8 and large is 9x9. Write a directory" in run_cli("convert in -o out.npy", status=1).stderr


def test_image_names_cannot_escape_the_directory(images):
    write_images("out", [ImageStack(values=images[:3], get_names=lambda: ["../x", "/x", "X"])])
    assert sorted(os.listdir("out")) == ["X_2.png", "x.png", "x_1.png"]


@pytest.mark.parametrize(
    ("arguments", "status", "finding"),
    [
        ("-o .", 1, "holds some of the inputs"),
        ("-o data.npy", 1, "one of the inputs"),
        ("-o missing/out.npy", 1, "cannot be written"),
        ("-o out.jpg", 2, "must end in"),
        ("--output=", 2, "is empty"),
        ("-o photos", 1, "photo.png, which plmrf did not write"),
        ("-o links", 1, "photos, which plmrf did not write"),
        ("-o results", 1, "from another run"),
        ("-o results/run1 --select :5", 1, "from another run"),
        ("-o new --select :5 --select :6", 2, "--select takes one value"),
        ("-o new --invert --no-invert", 2, "--invert/--no-invert takes one value"),
    ],
)
def test_refusal_changes_nothing(run_cli, images, arguments, status, finding):
    for name in ("photos", "links", "results"):
        os.mkdir(name)
    Image.fromarray(images[0]).save("photos/photo.png")
    Path("links/photos").symlink_to("../photos")
    run_cli("convert data.npy -o results/run1")
    expected = read_tree()
    assert finding in run_cli(f"convert data.npy {arguments}", status=status).stderr
    assert read_tree() == expected


@pytest.mark.parametrize("output", ["out.png", "out"])
@pytest.mark.parametrize(
    ("error", "status", "finding"),
    [
        (KeyboardInterrupt(), 130, "Interrupted"),
        (KeyboardInterrupt("The state is saved."), 130, "The state is saved."),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "No space"),
    ],
)
def test_failed_write_leaves_the_old_output(run_cli, images, monkeypatch, output, error, status, finding):
    run_cli(f"convert data.npy -o {output}")
    expected = read_tree()

    def write_partially(file, grey):
        file.write(b"partial")
        raise error

    for module in (png, directory):
        monkeypatch.setattr(module, "write_png", write_partially)
    assert finding in run_cli(f"convert data.npy --invert -o {output}", status=status).stderr
    assert read_tree() == expected


def test_file_created_during_the_run_survives(images):
    def generate_stacks():
        yield ImageStack(values=images[:1])
        Path("out/notes.txt").write_text("notes")

    os.mkdir("out")
    write_images("out", generate_stacks())
    assert sorted(os.listdir("out")) == ["00000.png", "notes.txt"]


def test_replacement_keeps_the_mode_and_symbolic_links(working_directory):
    Path("model.json").touch(mode=0o600)
    Path("link.json").symlink_to("model.json")
    write_text("link.json", "new")
    assert (Path("model.json").read_text(), Path("model.json").stat().st_mode & 0o777) == ("new", 0o600)


def test_open_descriptor_is_appended_to(working_directory):
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        write_text(f"/dev/fd/{log.fileno()}", "later\n")
    assert Path("log").read_text() == "earlier\nlater\n"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a/model.json", "a/model.unconverged.json"),
        ("a.nii.gz", "a.unconverged.nii.gz"),
        ("masks.old/", "masks.old.unconverged/"),
        ("-", "output.unconverged"),
    ],
)
def test_unconverged_path(path, expected):
    assert get_unconverged_path(path) == expected


def test_closed_stdout_and_closed_pipe_end_quietly(images):
    command = [*COMMAND, "convert", "data.npy", "-q", "-o"]
    result = subprocess.run([*command, "out.npy"], stderr=subprocess.PIPE, preexec_fn=lambda: os.close(1))
    assert (result.returncode, result.stderr, Path("out.npy").exists()) == (0, b"", True)
    with subprocess.Popen([*command, "-"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGTERM])
def test_signal_leaves_no_temporary_files(working_directory, rng, signal_number):
    np.save("data.npy", generate_images(rng, 50_000, 4, 4))
    with subprocess.Popen(
        [*COMMAND, "convert", "data.npy", "-o", "out"],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(Path().glob(".*/*.png")):
            time.sleep(0.005)
        process.send_signal(signal_number)
    assert (process.returncode, os.listdir()) == (130, ["data.npy"])


def test_converting_npy_imports_no_other_library(images):
    script = "import sys; from plmrf.cli.main import group; group(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", script, "convert", "data.npy", "-o", "out.npy"]
    modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "plmrf.io.formats.numpy" in modules
    assert not modules & {"PIL", "tifffile", "rasterio", "scipy", "nibabel", "numpy.ma", "plmrf.io.formats.png"}


@pytest.mark.parametrize(("select", "row", "column"), [(":", 0, 0), (":,3:,5:", 3, 5), (":,2::3,::-2", 2, 23)])
def test_geotiff_keeps_its_position_and_no_data(run_cli, images, select, row, column):
    write_geotiff("a.tif", np.where(images[1], images[0], 255), nodata=255)
    run_cli(f"convert a.tif --select {select} -o out.tif")
    expected, _ = read_dataset("a.tif", select=select)
    with rasterio.open("out.tif") as dataset:
        assert dataset.crs == "EPSG:32632"
        assert dataset.xy(0, 0) == TRANSFORM @ (column + 0.5, row + 0.5)
        np.testing.assert_array_equal(dataset.read_masks() == 0, expected.unobserved)
    np.testing.assert_array_equal(plmrf.load_images("out.tif"), expected.pixels)


def test_tiles_and_differently_placed_images_have_no_georeference(run_cli, images):
    write_geotiff("a.tif", images[0])
    write_geotiff("b.tif", images[1], transform=TRANSFORM @ rasterio.Affine.translation(24, 0))
    for arguments in ("a.tif b.tif", "a.tif --tile 10x12"):
        run_cli(f"convert {arguments} -o out.tif")
        assert plmrf.data.opening.open_dataset("out.tif", {}, jobs=1).spatial_reference is None


@pytest.mark.parametrize("output", ["out.tif", "out.nii"])
def test_absent_probabilities_are_no_data(images, output):
    write_images(output, [ImageStack(values=np.full((12, 20, 24), 0.25, np.float32), mask=images[:1] > 0)])
    batch, _ = read_dataset(output, threshold=0.1, ignore="nan" if output == "out.nii" else None)
    np.testing.assert_array_equal(batch.unobserved, images[:1] == 0)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd"])
def test_nifti_keeps_the_affine_through_select(run_cli, images, name):
    affine = np.array([[0, -2, 0, 10], [0.5, 0, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1]])
    nibabel.Nifti1Image(images.T, affine).to_filename("a.nii.gz")
    SimpleITK.WriteImage(SimpleITK.ReadImage("a.nii.gz"), "a.nrrd")
    run_cli(f"convert {name} --volume --select 2::3,4:,1::2 -o out.nii.gz")
    actual, expected = nibabel.load("out.nii.gz"), nibabel.load("a.nii.gz").slicer[1::2, 4:, 2::3]
    np.testing.assert_allclose(actual.affine, expected.affine, atol=1e-6)
    np.testing.assert_array_equal(actual.dataobj, expected.dataobj)
