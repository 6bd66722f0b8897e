"""Colour, palettes, alpha, frames and channels in image and TIFF files."""

import logging
import os
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from data_files import build_palette_image, read_dataset
from PIL import Image, PngImagePlugin
from reference import generate_images

import plmrf

BLACK, RED, GREEN = [0, 0, 0], [255, 0, 0], [0, 128, 0]


@pytest.fixture
def images(rng, working_directory):
    return generate_images(rng, 5, 12, 14)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite", "rgb"])
def test_tiff_is_displayed_as_pillow_displays_8_bits(images, orientation, photometric):
    image = np.dstack([255 * images[0]] * 3) if photometric == "rgb" else 255 * images[0]
    options = {"photometric": photometric, "metadata": None, "extratags": [(274, "H", 1, orientation)]}
    for dtype in ("uint8", "uint16"):
        tifffile.imwrite(f"{dtype}.tif", image.astype(dtype), **options)
        with open("uint8.tif", "rb") as file:
            expected = np.asarray(Image.open(file).convert("L")) > 127
        np.testing.assert_array_equal(plmrf.load_images(f"{dtype}.tif")[0], expected)


def test_tiff_channels_are_not_slices(images):
    tifffile.imwrite("a.tif", images[:3], imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(plmrf.InputError, match=r"3 bands or channels.*--shape 3x12x14"):
        plmrf.load_images("a.tif", volume=True)
    np.testing.assert_array_equal(plmrf.load_images("a.tif", volume=True, shape="3x12x14")[0], images[:3])


def test_multi_file_ome_tiff_yields_each_plane_once(images):
    references = "".join(f'<TiffData FirstZ="{z}"><UUID FileName="{z}.ome.tif">{z}</UUID></TiffData>' for z in range(5))
    for index, image in enumerate(images):
        description = f'<?xml version="1.0"?><OME UUID="{index}"><Image><Pixels>{references}</Pixels></Image></OME>'
        tifffile.imwrite(f"{index}.ome.tif", image, description=description, metadata=None, ome=False)
    np.testing.assert_array_equal(plmrf.load_images("*.ome.tif"), images)


def test_truncated_tiff_is_refused_without_logging(images, caplog):
    tifffile.imwrite("a.tif", images, photometric="minisblack", compression="zlib", metadata=None)
    with tifffile.TiffFile("a.tif") as tiff:
        offset = tiff.pages[3].offset
    os.truncate("a.tif", offset)
    with caplog.at_level(logging.CRITICAL, "tifffile"), pytest.raises(plmrf.InputError, match="page 4 is missing"):
        plmrf.load_images("a.tif")


def test_16_bit_colour_keeps_its_low_byte_or_is_refused(images, working_directory):
    frames = np.repeat(images[..., None], 3, axis=-1).astype(np.uint16)
    (working_directory / "a.png").write_bytes(imagecodecs.png_encode(frames[0]))
    np.testing.assert_array_equal(plmrf.load_images("a.png"), images[:1])
    (working_directory / "a.apng").write_bytes(imagecodecs.apng_encode(frames))
    (working_directory / "a.ppm").write_bytes(b"P6 14 12 65535\n" + frames[0].astype(">u2").tobytes())
    for name in ("a.apng", "a.ppm"):
        with pytest.raises(plmrf.InputError, match="16-bit colour"):
            plmrf.load_images(name)


@pytest.mark.parametrize("extra_chunks", [[], [(b"prVt", b"private")]])
def test_png_with_missing_scanlines_is_refused(images, working_directory, extra_chunks):
    scanlines = zlib.compress(b"".join(b"\0" + row.tobytes() for row in images[0, :6]))
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", 14, 12, 8, 0, 0, 0, 0)),
        *extra_chunks,
        (b"IDAT", scanlines),
        (b"IEND", b""),
    ]
    encoded = [len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4) for name, data in chunks]
    (working_directory / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encoded))
    with pytest.raises(plmrf.InputError, match="damaged"):
        plmrf.load_images("a.png")


def test_invalid_colour_profile_is_ignored_silently(images, capfd, caplog):
    Image.fromarray(images[0]).save("a.png", icc_profile=bytes(200))
    np.testing.assert_array_equal(plmrf.load_images("a.png"), images[:1])
    assert (capfd.readouterr().err, caplog.text) == ("", "")


def test_pillow_limits_are_lifted_and_restored(images, monkeypatch):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Comment", "x" * 2_000_000, zip=True)
    Image.fromarray(images[0]).save("a.png", pnginfo=metadata)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 50)
    np.testing.assert_array_equal(plmrf.load_images("a.png"), images[:1])
    assert (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK) == (50, 2**20)


@pytest.mark.parametrize(("max_value", "threshold", "dtype"), [(3, 1, "u1"), (4095, 2000, ">u2"), (65535, 9, ">u2")])
def test_threshold_applies_to_stored_pgm_values(working_directory, rng, max_value, threshold, dtype):
    values = rng.integers(0, min(max_value + 1, 2 * threshold + 2), (1, 12, 14))
    content = f"P5 14 12 {max_value}\n".encode() + values.astype(dtype).tobytes()
    (working_directory / "a.pgm").write_bytes(content)
    np.testing.assert_array_equal(plmrf.load_images("a.pgm", threshold=threshold), values > threshold)
    (working_directory / "a.pgm").write_bytes(2 * content)
    with pytest.raises(plmrf.InputError, match="more than one image"):
        plmrf.load_images("a.pgm", threshold=threshold)


def test_transparent_colour_is_not_foreground(images):
    Image.fromarray(np.dstack([(images[0] | images[1]) * 255] * 3 + [images[0] * 255])).save("a.png")
    np.testing.assert_array_equal(plmrf.load_images("a.png"), images[:1])


def test_opaque_black_among_alpha_masks_is_refused(images):
    for name, alpha in (("a.png", images[0]), ("b.png", np.ones_like(images[0]))):
        Image.fromarray(np.dstack([0 * alpha] * 3 + [alpha * 255])).save(name)
    with pytest.raises(plmrf.InputError, match=r"a.png stores the mask as the alpha channel, but .*b.png"):
        plmrf.load_images(".")


def test_palette_labels_are_listed_and_selected_by_index(working_directory, rng):
    labels = rng.choice(np.uint8([0, 1, 2, 255]), (1, 30, 30))
    build_palette_image(labels[0], rng.integers(0, 256, 768)).save("a.png")
    with pytest.raises(plmrf.InputError, match=r"labels: 0 .*, 1 .*, 2 .*, 255 "):
        plmrf.load_images("a.png")
    batch, _ = read_dataset("a.png", foreground="1,2", ignore=255)
    np.testing.assert_array_equal(batch.pixels, np.isin(labels, (1, 2)))
    np.testing.assert_array_equal(batch.unobserved, labels == 255)


def test_palette_indices_apply_to_every_gif_frame(working_directory, rng):
    labels = rng.integers(0, 3, (3, 12, 14))
    first, *others = (build_palette_image(frame, [BLACK, RED, GREEN]) for frame in labels)
    first.save("a.gif", save_all=True, append_images=others, optimize=False)
    np.testing.assert_array_equal(plmrf.load_images("a.gif", foreground=1), labels == 1)


def test_reordered_palette_is_read_by_colour_or_refused(images):
    build_palette_image(images[0], [BLACK, RED]).save("a.png")
    build_palette_image(1 - images[1], [RED, BLACK]).save("b.png")
    np.testing.assert_array_equal(plmrf.load_images("."), images[:2])
    for options in ({"ignore": 255}, {"foreground": 1}):
        with pytest.raises(plmrf.InputError, match=r"palette"):
            plmrf.load_images(".", **options)


def test_quantised_black_and_white_mix_with_exact_ones(images):
    Image.fromarray(images[0] * 255).save("a.gif")
    build_palette_image(images[1], [[4, 2, 4], [252, 254, 252]]).save("b.gif", optimize=False)
    np.testing.assert_array_equal(plmrf.load_images("."), images[:2])


def test_jpeg_mask_is_thresholded_and_has_no_labels(images):
    mask = images[0].repeat(8, axis=0).repeat(8, axis=1)
    Image.fromarray(mask * 255).save("a.jpg")
    np.testing.assert_array_equal(plmrf.load_images("a.jpg")[0], mask)
    with pytest.raises(plmrf.InputError, match=r"JPEG.*--threshold"):
        plmrf.load_images("a.jpg", foreground=255)


def test_inverted_12_bit_tiff_keeps_its_range(images):
    options = {"photometric": "miniswhite", "bitspersample": 12, "metadata": None}
    tifffile.imwrite("a.tif", images[0] * np.uint16(4095), **options)
    np.testing.assert_array_equal(plmrf.load_images("a.tif", foreground=4095)[0], 1 - images[0])


def test_png_text_may_contain_a_chunk_type(images):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Comment", "saved without iCCP")
    build_palette_image(images[0], [BLACK, RED]).save("a.png", pnginfo=metadata)
    np.testing.assert_array_equal(plmrf.load_images("a.png"), images[:1])
