"""Image files, read with Pillow as they are displayed."""

import copy
import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from plmrf.core.arrays import Array, divide_up
from plmrf.core.errors import emit_warning
from plmrf.io.formats.colour import ORIENTATION_TAG, apply_exif_orientation, build_frame_reader
from plmrf.io.formats.palette import needs_palette_indices, read_palette_frame, restore_palette
from plmrf.io.formats.png import decode_png, get_max_pixel_count
from plmrf.io.reader import ArrayReader, ReadRequest, UnreadableError, check_declared_size, check_pixel_count
from plmrf.io.source import Source

_FORMATS = ("PNG", "BMP", "GIF", "PPM", "JPEG", "TIFF", "WEBP")
_ARRAY_MODES = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16B", "I;16L")
_PNG_BIT_DEPTH_OFFSET = 24
# Pillow has these settings only as globals. `check_pixel_count` replaces its pixel limit, which large scans exceed.
_SETTINGS = (
    (Image, "MAX_IMAGE_PIXELS", None),
    (PngImagePlugin, "MAX_TEXT_CHUNK", PngImagePlugin.MAX_TEXT_MEMORY),
)
_settings_lock = threading.RLock()


def read_image(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    content = source.read_bytes()
    with open_image(io.BytesIO(content)) as image:
        check_pixel_count(image.size[::-1])
        if image.format != "WEBP":
            check_declared_size(image.size[::-1], image.width * image.height, get_max_pixel_count(content))
        if image.format == "PNG":
            yield from _read_png(image, content, request)
        elif image.format == "PPM":
            yield _read_netpbm(image, content, request)
        elif image.format in ("JPEG", "MPO"):
            yield copy.replace(read_frame(image, 0, request), is_lossy=True)
        else:
            if image.format == "GIF" and not content.rstrip(b"\0\r\n").endswith(b"\0;"):
                raise EOFError("the GIF trailer is missing")
            is_lossy = image.format == "WEBP" and b"VP8L" not in content
            yield from (copy.replace(frame, is_lossy=is_lossy) for frame in _read_frames(image, request))


def open_image(file: IO[bytes]) -> Any:
    try:
        with _override_settings():
            return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        raise UnreadableError("is damaged, or is not an image. Download or save the file again.") from None


def read_frame(image: Any, index: int, request: ReadRequest, palette: list[int] | None = None) -> ArrayReader:
    """Read one frame. If Pillow returns it as colours, `palette` converts it back to indices."""
    with _override_settings():
        image.seek(index)
        check_pixel_count(image.size[::-1])
        image.load()
        orientation = image.getexif().get(ORIENTATION_TAG, 1)
        if palette and image.mode != "P":
            image = restore_palette(image, palette)
    if image.mode == "P":
        return read_palette_frame(image, orientation, request)
    if image.mode not in _ARRAY_MODES:
        image = image.convert("L" if image.mode == "1" else "RGBA")
    return build_frame_reader(apply_exif_orientation(np.asarray(image), orientation), request)


@contextmanager
def _override_settings() -> Iterator[None]:
    """Apply `_SETTINGS` for one call to Pillow, and restore the caller's values."""
    with _settings_lock:
        original_values = [getattr(module, name) for module, name, _ in _SETTINGS]
        try:
            for module, name, value in _SETTINGS:
                setattr(module, name, value)
            yield
        finally:
            for (module, name, _), value in zip(_SETTINGS, original_values):
                setattr(module, name, value)


def _read_frames(image: Any, request: ReadRequest) -> Iterator[ArrayReader]:
    with _override_settings():
        frame_count = getattr(image, "n_frames", 1)
        # Pillow converts the frames of a GIF to RGB from the second on.
        has_labels = image.format == "GIF" and image.mode == "P" and needs_palette_indices(request)
        palette = image.getpalette() if has_labels else None
    # An animated PNG may start with an image that is displayed only where animation is unsupported.
    for index in range(int(image.info.get("default_image", 0)), frame_count):
        yield read_frame(image, index, request, palette)


def _read_png(image: Any, content: bytes, request: ReadRequest) -> Iterator[ArrayReader]:
    # Pillow's decoder ignores checksums, and fills missing scanlines with 0. `verify` and libpng detect both.
    with _override_settings():
        open_image(io.BytesIO(content)).verify()
    pixels = decode_png(content)
    if content[_PNG_BIT_DEPTH_OFFSET] < 16 or image.mode not in ("RGB", "RGBA"):
        yield from _read_frames(image, request)
    elif image.n_frames > 1:
        raise UnreadableError("is an animated PNG with 16-bit colour, which is not supported. Save it as TIFF.")
    else:
        # Pillow would keep only the high byte.
        with _override_settings():
            orientation = image.getexif().get(ORIENTATION_TAG, 1)
        yield build_frame_reader(apply_exif_orientation(pixels, orientation), request)


def _read_netpbm(image: Any, content: bytes, request: ReadRequest) -> ArrayReader:
    _, _, data_offset, arguments = image.tile[0]
    if image.mode in ("1", "F"):
        max_value = 0
    else:
        max_value = arguments[-1] if isinstance(arguments, tuple) else 65535 if image.mode == "I" else 255
    if image.mode == "RGB" and max_value > 255:
        raise UnreadableError("is a PPM file with 16-bit colour, which is not supported. Save it as PNG or TIFF.")
    if _has_second_image(image, content, data_offset):
        raise UnreadableError("holds more than one image. Split it with `pamsplit`, or save it as TIFF.")
    if image.mode == "1":
        emit_warning("PBM files store black as 1. They are read as displayed, with white as 1; --invert swaps that.")
    if not max_value:
        return read_frame(image, 0, request)
    dtype = np.min_scalar_type(max_value)
    pixels: Array = np.asarray(image).astype(dtype)
    if request.needs_stored_values:
        # Pillow scales 0..max_value up to the range of the dtype, which is reversible.
        pixels = np.rint(pixels * (max_value / np.iinfo(dtype).max)).astype(dtype)
    return build_frame_reader(pixels, request)


def _has_second_image(image: Any, content: bytes, data_offset: int) -> bool:
    if content.startswith((b"P1", b"P2", b"P3")):
        return b"P" in re.sub(rb"#.*", b"", content[data_offset:])
    bits_per_pixel = {"1": 1, "I": 16, "RGB": 24, "F": 32}.get(image.mode, 8)
    end_offset = data_offset + image.height * divide_up(image.width * bits_per_pixel, 8)
    return content[end_offset:].lstrip().startswith(b"P")
