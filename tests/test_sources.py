"""Which files a path, pattern, archive or pipe yields."""

import io
import os
import threading
import warnings
import zipfile

import numpy as np
import pytest
from data_files import read_dataset, write_png_directory
from PIL import Image
from reference import generate_images

import plmrf
from plmrf.data.opening import open_dataset


@pytest.fixture
def images(rng, working_directory):
    images = generate_images(rng, 12, 9, 10)
    write_png_directory(working_directory / "masks/train", images)
    return images


@pytest.mark.parametrize("data", ["masks", "masks/**", "masks/**/*", "masks/*/*", ["masks", "./masks/train/3.png"]])
def test_each_image_is_read_once_and_metadata_is_skipped(images, working_directory, data):
    (working_directory / "masks/train/labels.csv").write_text("0,1\n1,0\n")
    (working_directory / "masks/latest").symlink_to("train")
    (working_directory / "masks/train/parent").symlink_to("..")
    os.mkfifo("masks/train/pipe.png")
    if "*" in data:
        # glob follows symbolic links without a limit.
        os.unlink("masks/train/parent")
    batch, record = read_dataset(data)
    np.testing.assert_array_equal(batch.pixels, images)
    assert record["skipped_files"] == 1


def test_zip_members_with_equal_names_are_distinct(images):
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile("a.zip", "w") as archive:
        for index in range(len(images)):
            archive.write(f"masks/train/{index}.png", "mask.png")
    np.testing.assert_array_equal(plmrf.load_images("*.zip"), images)


@pytest.mark.parametrize("extension", ["csv", "npy", "raw"])
def test_plot_beside_the_data_is_refused(images, working_directory, extension):
    (working_directory / "run").mkdir()
    {"csv": np.savetxt, "npy": np.save, "raw": lambda path, x: x.tofile(path)}[extension](
        f"run/a.{extension}", images[0]
    )
    Image.fromarray(images[1]).save("run/plot.png")
    with pytest.raises(plmrf.InputError, match=rf"ambiguous(?=.*plot.png)(?=.*a.{extension})"):
        plmrf.load_images("run")


def test_missing_slices_are_refused(images):
    os.unlink("masks/train/7.png")
    with pytest.raises(plmrf.InputError, match=r"missing between .*6.png and .*8.png"):
        plmrf.load_images("masks", volume=True)
    np.testing.assert_array_equal(plmrf.load_images("masks/train/[024].png", volume=True)[0], images[:5:2])


@pytest.mark.parametrize("save", [np.save, np.savez, lambda file, x: np.savetxt(file, x, "%d", ",")])
def test_pipe_can_be_scanned_twice(images, working_directory, save):
    save(buffer := io.BytesIO(), images[0])
    os.mkfifo("pipe")
    writer = threading.Thread(target=(working_directory / "pipe").write_bytes, args=[buffer.getvalue()])
    writer.start()
    dataset = open_dataset("pipe", {}, jobs=1)
    writer.join()
    for _ in range(2):
        np.testing.assert_array_equal(dataset.scan(list)[0].pixels, images[:1])


def test_natural_python_values_are_accepted(images):
    for data in (images.tolist(), list(images), iter(images), [Image.fromarray(image) for image in images]):
        np.testing.assert_array_equal(plmrf.load_images(data), images)
    batch, _ = read_dataset(np.ma.masked_array(images, is_hidden := images[::-1] > 0))
    np.testing.assert_array_equal(batch.unobserved, is_hidden)
    with pytest.raises(plmrf.InputError, match="must be a path"):
        plmrf.load_images(None)
