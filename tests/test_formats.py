"""Every format: random stacks are read back exactly, and damaged files are refused by name."""

import gzip
import io
import struct
import subprocess
import sys
import zipfile

import netCDF4
import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import SimpleITK
import tifffile
from data_files import build_palette_image, encode_idx, read_dataset, set_batch_pixels, write_geotiff
from PIL import Image
from reference import generate_images

import plmrf
from plmrf.data import decoding
from plmrf.io.formats import itk

ROTATED_EXIF = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0"


def write_each(extension, convert=lambda image: Image.fromarray(image * 255), **options):
    def write_directory(directory, images):
        for index, image in enumerate(images):
            convert(image).save(directory / f"slice{index}.{extension}", **options)
        (directory / "._slice0.png").write_bytes(b"sidecar")
        return directory

    return write_directory


def write_one(name, save):
    def write_file(directory, images):
        save(directory / name, images)
        return directory / name

    return write_file


def save_frames(path, images, **options):
    first, *others = (Image.fromarray(image.astype(bool)) for image in images)
    first.save(path, save_all=True, append_images=others, **options)


def save_zip(path, images):
    with zipfile.ZipFile(path, "w") as archive:
        for index, image in enumerate(images):
            tifffile.imwrite(buffer := io.BytesIO(), image)
            archive.writestr(f"deep/er/{index}.TIF", buffer.getvalue())
        archive.writestr("__MACOSX/._0.tif", "sidecar")


def save_netcdf(path, images, dimensions=("time", "y", "x"), file_format="NETCDF4", **options):
    with netCDF4.Dataset(path, "w", format=file_format) as dataset:
        for name, size in zip(dimensions, images.shape):
            dataset.createDimension(name, size)
        dataset.createVariable("mask", images.dtype, dimensions, **options)[:] = images


def save_mat73(path, matrix):
    """Write HDF5 after a MATLAB header of 512 bytes, with the axes reversed as MATLAB stores them."""
    save_netcdf(path, matrix.T)
    with netCDF4.Dataset(path, "a") as dataset:
        dataset["mask"].MATLAB_class = "uint8"
    path.write_bytes((b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM").ljust(512, b"\0") + path.read_bytes())


def save_itk(path, images, *options):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(images), path, *options)


def save_gslib(path, images):
    np.savetxt(path, images.ravel(), "%d", header="{} {} {}\n1\nfacies".format(*images.shape[::-1]), comments="")


def save_gzipped_npy(path, images):
    np.save(buffer := io.BytesIO(), images)
    path.write_bytes(gzip.compress(buffer.getvalue()))


def build_cells(items):
    cells = np.empty(len(items), object)
    cells[:] = list(items)
    return cells


def save_tiff(**options):
    return lambda path, images: tifffile.imwrite(path, images, **options)


WRITERS = {
    "png": write_each("png"),
    "png 0/1": write_each("PNG", Image.fromarray),
    "png 1-bit": write_each("png", lambda x: Image.fromarray(x.astype(bool))),
    "png 16-bit": write_each("png", lambda x: Image.fromarray(x.astype(np.uint16) * 700)),
    "png colours": write_each("png", lambda x: Image.fromarray(np.uint8([[0, 0, 255], [255, 0, 0]])[x])),
    "png palette": write_each("png", lambda x: build_palette_image(1 - x, [[200, 30, 30], [0, 0, 40]])),
    "png alpha": write_each("png", lambda x: Image.fromarray(np.dstack([0 * x] * 3 + [x * 255]))),
    "png rotated": write_each("png", lambda x: Image.fromarray(np.rot90(x) * 255), exif=ROTATED_EXIF),
    "png named tif": write_each("tif", format="PNG"),
    "bmp": write_each("bmp"),
    "pbm": write_each("pbm", lambda x: Image.fromarray(x.astype(bool))),
    "pgm": write_each("pgm"),
    "webp": write_each("webp", lossless=True),
    "tiff files": write_each("tif", compression="tiff_lzw"),
    "gif": write_one("a.gif", save_frames),
    "apng": write_one("a.png", save_frames),
    "fax": write_one("a.tif", lambda path, x: save_frames(path, x, compression="group4")),
    "tiff": write_one("a.tiff", save_tiff(photometric="minisblack")),
    "tiff pages": write_one("a.tif", save_tiff(photometric="minisblack", metadata=None, compression="zlib")),
    "tiff depth": write_one(
        "a.tif", save_tiff(photometric="minisblack", metadata=None, volumetric=True, tile=(1, 16, 16))
    ),
    "tiff channel": write_one("a.tif", lambda path, x: save_tiff(photometric="minisblack")(path, x[..., None])),
    "tiff bool": write_one("a.tif", lambda path, x: tifffile.imwrite(path, x.astype(bool))),
    "bigtiff": write_one(
        "a.tif", lambda path, x: save_tiff(bigtiff=True, byteorder=">", compression="zlib")(path, x * 1.0)
    ),
    "imagej": write_one("a.tif", save_tiff(imagej=True, truncate=True)),
    "ome": write_one("a.ome.tif", save_tiff(compression="lzw", metadata={"axes": "ZYX"})),
    "geotiff": write_one("a.tif", write_geotiff),
    "zip": write_one("all.ZIP", save_zip),
    "npy spins": write_one("a.npy", lambda path, x: np.save(path, 2 * x.astype(">i2") - 1)),
    "npy 1/2": write_one("a.npy", lambda path, x: np.save(path, x[..., None] + np.float16(1))),
    "npy fortran": write_one("a.npy", lambda path, x: np.save(path, np.asfortranarray(x.astype(bool)))),
    "npy gzipped": write_one("a.npy", save_gzipped_npy),
    "npz": write_one("a.npz", lambda path, x: np.savez_compressed(path, x=x, y=np.arange(5), note="text")),
    "idx": write_one("a-idx3-ubyte.gz", lambda path, x: path.write_bytes(gzip.compress(encode_idx(x * 255)))),
    "mat cells": write_one("a.mat", lambda path, x: scipy.io.savemat(path, {"x": build_cells(x)})),
    "mat struct": write_one("a.mat", lambda path, x: scipy.io.savemat(path, {"s": {"x": build_cells(x), "n": 1}})),
    "mat 4-D": write_one("a.mat", lambda path, x: scipy.io.savemat(path, {"x": x.transpose(1, 2, 0)[:, :, None]})),
    "netcdf": write_one("a.nc", lambda path, x: save_netcdf(path, x * 255, zlib=True)),
    "netcdf classic": write_one(
        "a.nc", lambda path, x: save_netcdf(path, x.astype("i2"), file_format="NETCDF3_CLASSIC")
    ),
    "netcdf time last": write_one("a.h5", lambda path, x: save_netcdf(path, x.transpose(1, 2, 0), ("y", "x", "time"))),
    "nifti": write_one("a.nii", lambda path, x: nibabel.Nifti2Image(x.T, np.eye(4)).to_filename(path)),
    "nifti gzipped": write_one("a.nii.gz", lambda path, x: nibabel.Nifti1Image(x.T, np.eye(4)).to_filename(path)),
    "nrrd": write_one("a.nrrd", save_itk),
    "metaimage": write_one("a.mha", save_itk),
    "metaimage compressed": write_one("a.mha", lambda path, x: save_itk(path, x, True)),
    "gslib": write_one("a.gslib", save_gslib),
}
WRITERS_NEEDING_SHAPE = {
    "raw": write_one("a.raw", lambda path, x: x.tofile(path)),
    "raw dat": write_one("a.dat", lambda path, x: x.tofile(path)),
    "csv": write_one("a.csv.gz", lambda path, x: np.savetxt(path, x.reshape(len(x), -1), "%d", ",")),
    "data": write_one("a.data", lambda path, x: np.savetxt(path, x.reshape(len(x), -1))),
    "text frames": write_one("a.txt", lambda path, x: np.savetxt(path, np.vstack(x), "%d", "")),
    "mat": write_one("a.mat", lambda path, x: scipy.io.savemat(path, {"x": x, "n": 5})),
    "mat images last": write_one("a.mat", lambda path, x: scipy.io.savemat(path, {"x": x.transpose(1, 2, 0)})),
    "mat 7.3": write_one("a.mat", lambda path, x: save_mat73(path, x.transpose(1, 2, 0))),
    "mat 7.3 images first": write_one("a.mat", save_mat73),
}


@pytest.mark.parametrize("name", WRITERS | WRITERS_NEEDING_SHAPE)
@pytest.mark.parametrize("seed", range(3))
def test_random_stack_is_read_back(tmp_path, monkeypatch, name, seed):
    rng = np.random.default_rng(seed)
    images = generate_images(rng, rng.integers(5, 13), *rng.integers(13, 50, 2))
    set_batch_pixels(monkeypatch, images[0].size * (1, 3, 100)[seed])
    monkeypatch.setattr(decoding, "_THREADED_PIXEL_COUNTS", range(1, 10**6))
    monkeypatch.setattr(itk, "_PIXELS_PER_READ", images[0].size * (2, 100, 4)[seed])
    path = (WRITERS | WRITERS_NEEDING_SHAPE)[name](tmp_path, images)
    shape = images.shape[1:] if name in WRITERS_NEEDING_SHAPE else None
    np.testing.assert_array_equal(plmrf.load_images(path, shape=shape, jobs=1 + seed), images)


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_is_refused_by_name(tmp_path, rng, name):
    path = WRITERS[name](tmp_path, generate_images(rng, 6, 40, 40))
    truncated_path = path if path.is_file() else max(path.iterdir())
    content = truncated_path.read_bytes()
    for fraction in (0.1, 0.4, 0.67, 0.8):
        truncated_path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(plmrf.InputError, match=truncated_path.name):
            plmrf.load_images(path)


@pytest.mark.parametrize("extension", ["png", "npy", "npz", "tif", "csv", "mat", "zip", "idx3-ubyte.gz", "nii", "nc"])
@pytest.mark.parametrize(
    ("content", "finding"),
    [
        (b"<!DOCTYPE html>\n<html>\n<body>Error 404</body>\n</html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (b"", "empty"),
    ],
)
def test_failed_download_is_identified(tmp_path, extension, content, finding):
    (tmp_path / f"a.{extension}").write_bytes(content)
    with pytest.raises(plmrf.InputError, match=f"a.{extension} is .*{finding}"):
        plmrf.load_images(tmp_path / f"a.{extension}")


@pytest.mark.parametrize("name", ["idx", "raw", "gslib", "npy fortran"])
def test_corrupted_file_gives_a_result_or_a_named_error(tmp_path, rng, name):
    images = generate_images(rng, 3, 6, 7)
    path = (WRITERS | WRITERS_NEEDING_SHAPE)[name](tmp_path, images)
    content, refusal_count = encode_idx(images) if name == "idx" else path.read_bytes(), 0
    for trial in range(150):
        offset = int(rng.integers(16 if trial % 2 else len(content)))
        path.write_bytes(content[:offset] + bytes([rng.choice([*b"09-e, \nx\0\xff"])]) + content[offset + 1 :])
        try:
            assert np.count_nonzero(plmrf.load_images(path, shape="3x6x7") != images) <= 1
        except plmrf.InputError as error:
            assert path.name in str(error)
            refusal_count += 1
    assert refusal_count > 30


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, {}], [{}, {}]]))
    with pytest.raises(plmrf.InputError, match="pickles are never loaded"):
        plmrf.load_images(tmp_path / "a.npy")


def test_oversized_header_is_refused(tmp_path):
    (tmp_path / "a.idx").write_bytes(struct.pack(">HBB3I", 0, 8, 3, 10**9, 50_000, 50_000) + bytes(99))
    (tmp_path / "a.pgm").write_bytes(b"P5 60000 60000 255 " + bytes(99))
    (tmp_path / "a.mha").write_text(
        "NDims = 2\nDimSize = 70000 70000\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    )
    for name, finding in (("a.idx", "more than it holds"), ("a.pgm", "more than it holds"), ("a.mha", "limit")):
        with pytest.raises(plmrf.InputError, match=finding):
            plmrf.load_images(tmp_path / name)


def test_several_arrays_require_variable(tmp_path, rng):
    np.savez(tmp_path / "a.npz", train=generate_images(rng, 3, 5, 5), test=(expected := generate_images(rng, 2, 5, 5)))
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("metadata.json", "{}")
    with pytest.raises(plmrf.InputError, match=r"train \(3x5x5\), test \(2x5x5\).*--variable"):
        plmrf.load_images(tmp_path / "a.npz")
    np.testing.assert_array_equal(plmrf.load_images(tmp_path / "a.npz", variable="test"), expected)


def test_checksum_of_gzipped_column_major_npy_is_verified(tmp_path, rng):
    np.save(buffer := io.BytesIO(), np.asfortranarray(generate_images(rng, 5, 12, 14)))
    content = bytearray(gzip.compress(buffer.getvalue(), compresslevel=0))
    content[-20] ^= 1
    (tmp_path / "a.npy.gz").write_bytes(content)
    with pytest.raises(plmrf.InputError, match="CRC"):
        plmrf.load_images(tmp_path / "a.npy.gz")


@pytest.mark.parametrize(("dtype", "high"), [("<u2", 255), ("<u2", 65535), (">u2", 1), ("<f4", 1), ("<i8", 1)])
def test_wide_raw_values_are_not_read_as_several_images(tmp_path, rng, dtype, high):
    (generate_images(rng, 24, 32).astype(int) * high).astype(dtype).tofile(tmp_path / "a.raw")
    with pytest.raises(plmrf.InputError, match="-bit values"):
        plmrf.load_images(tmp_path / "a.raw", shape="24x32")


def test_matlab_stack_requires_its_axis_order(tmp_path, rng):
    scipy.io.savemat(tmp_path / "a.mat", {"x": generate_images(rng, 24, 32, 40)})
    with pytest.raises(plmrf.InputError, match=r"--shape 24x32 .* --shape 32x40"):
        plmrf.load_images(tmp_path / "a.mat")


def test_matlab_cells_are_column_major_and_may_be_sparse(tmp_path, rng):
    images = generate_images(rng, 4, 6, 7)
    cells = build_cells([scipy.sparse.csc_array(image.astype(float)) for image in images]).reshape(2, 2).T
    scipy.io.savemat(tmp_path / "a.mat", {"x": cells, "y": [1, 1, 2, 2], "names": build_cells([*"abab"])})
    np.testing.assert_array_equal(plmrf.load_images(tmp_path / "a.mat", where="y=1"), images[:2])
    np.testing.assert_array_equal(plmrf.load_images(tmp_path / "a.mat", where="names=b"), images[1::2])


def test_matlab_struct_fields_are_listed_and_selected(tmp_path, rng):
    images = generate_images(rng, 3, 6, 7)
    scipy.io.savemat(tmp_path / "a.mat", {"truth": build_cells([{"inner": x, "outer": 1 - x} for x in images])})
    with pytest.raises(plmrf.InputError, match=r"truth.inner \(3x6x7\), truth.outer"):
        plmrf.load_images(tmp_path / "a.mat")
    np.testing.assert_array_equal(plmrf.load_images(tmp_path / "a.mat", variable="truth.outer"), 1 - images)


def test_netcdf_fill_value_is_unobserved(tmp_path, rng):
    images, is_missing = generate_images(rng, 2, 6, 7), rng.random((2, 6, 7)) < 0.2
    save_netcdf(tmp_path / "a.nc", np.where(is_missing, 9, images), fill_value=9)
    batch, _ = read_dataset(tmp_path / "a.nc")
    np.testing.assert_array_equal(batch.unobserved, is_missing)
    np.testing.assert_array_equal(batch.pixels, images & ~is_missing)


def test_volume_files_are_separate_volumes(tmp_path, rng):
    volumes = generate_images(rng, 2, 4, 5, 6)
    for index, volume in enumerate(volumes):
        nibabel.Nifti1Image(volume.T, np.eye(4)).to_filename(tmp_path / f"{index}.nii")
    np.testing.assert_array_equal(plmrf.load_images(tmp_path, volume=True), volumes)


def test_missing_extra_gives_the_install_command(tmp_path, rng):
    save_itk(tmp_path / "a.nrrd", generate_images(rng, 2, 5, 5))
    script = f"import sys, plmrf; sys.modules['SimpleITK'] = None; plmrf.load_images({str(tmp_path / 'a.nrrd')!r})"
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "pip install '.[formats]'" in stderr.splitlines()[-1]


@pytest.mark.parametrize(("dtype", "is_masked"), [("i2", True), ("i4", True), ("f4", True), ("u2", False)])
def test_netcdf_default_fill_value_is_unobserved_unless_unsigned(tmp_path, rng, dtype, is_masked):
    is_filled = rng.random((2, 6, 7)) < 0.2
    values = np.where(is_filled, netCDF4.default_fillvals[dtype], generate_images(rng, 2, 6, 7).astype(dtype))
    save_netcdf(tmp_path / "a.nc", values)
    batch, record = read_dataset(tmp_path / "a.nc", threshold=0.5)
    assert record.get("unobserved", 0) == is_masked * is_filled.sum()
    np.testing.assert_array_equal(batch.pixels, (values > 0) & ~(is_filled & is_masked))


def test_netcdf_coordinate_may_be_text(tmp_path, rng):
    images = generate_images(rng, 3, 4, 5)
    save_netcdf(tmp_path / "a.nc", images.reshape(3, -1), ("sample", "pixel"))
    with netCDF4.Dataset(tmp_path / "a.nc", "a") as dataset:
        dataset.createVariable("sample", str, "sample")[:] = np.array(["a", "b", "c"], object)
    np.testing.assert_array_equal(plmrf.load_images(tmp_path / "a.nc", shape="4x5"), images)


def test_character_matrix_holds_labels_without_padding(tmp_path, rng):
    images, labels = generate_images(rng, 3, 4, 5), np.array(["cat", "ox", "ox"])
    scipy.io.savemat(tmp_path / "a.mat", {"mask": images, "species": labels})
    save_netcdf(tmp_path / "a.nc", images)
    with netCDF4.Dataset(tmp_path / "a.nc", "a") as dataset:
        dataset.createDimension("length", 3)
        dataset.createVariable("species", "S1", ("time", "length"))[:] = labels.astype("S")[:, None].view("S1")
    for path in (tmp_path / "a.mat", tmp_path / "a.nc"):
        np.testing.assert_array_equal(plmrf.load_images(path, shape="4x5"), images)
        np.testing.assert_array_equal(plmrf.load_images(path, shape="4x5", where="species=ox"), images[1:])


def test_undefined_nifti_unit_is_ignored(tmp_path, rng):
    images = generate_images(rng, 3, 4, 5)
    volume = nibabel.Nifti1Image(images.T, np.eye(4))
    volume.header["xyzt_units"] = 63
    volume.to_filename(tmp_path / "a.nii")
    np.testing.assert_array_equal(plmrf.load_images(tmp_path / "a.nii"), images)
