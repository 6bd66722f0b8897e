"""PNG: the fast path for plain files, and writing. `pillow.py` reads all other PNG files."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

lazy import imagecodecs
lazy from PIL import Image, PngImagePlugin

from plmrf.core.arrays import Array
from plmrf.core.limits import MAX_IMAGE_PIXELS
from plmrf.io.formats.colour import compute_brightness
from plmrf.io.reader import MAX_DEFLATE_RATIO, OutputImages
from plmrf.io.sheet import build_contact_sheet
from plmrf.io.source import Source

_SIGNATURE = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_FIRST_CHUNK_OFFSET = 33
_GREY, _RGB = 0, 2
_NEUTRAL_CHUNKS = frozenset({b"IDAT", b"pHYs", b"tIME", b"tEXt", b"bKGD", b"gAMA", b"cHRM", b"sRGB"})
_SOFTWARE_TAG = ("Software", "plmrf")


def count_pixels(source: Source) -> int:
    width, height = struct.unpack_from(">II", source.read_header(), len(_SIGNATURE))
    return width * height


def get_max_pixel_count(content: bytes) -> int:
    return 8 * MAX_DEFLATE_RATIO * len(content)


def decode_plain_png(content: bytes) -> Array | None:
    """Decode a still, upright, opaque PNG without Pillow's overhead. Return None for any other content."""
    if not content.startswith(_SIGNATURE) or len(content) < _FIRST_CHUNK_OFFSET:
        return None
    width, height, _, colour_type = struct.unpack_from(">IIBB", content, len(_SIGNATURE))
    if colour_type not in (_GREY, _RGB) or width * height > min(MAX_IMAGE_PIXELS, get_max_pixel_count(content)):
        return None
    for chunk_type, start, _ in _walk_chunks(content):
        # ImageMagick stores Exif, and so the orientation, as text.
        if chunk_type not in _NEUTRAL_CHUNKS or content.startswith(b"Raw profile", start + 8):
            return None
    pixels = imagecodecs.png_decode(content)
    return pixels if pixels.ndim == 2 else compute_brightness(pixels)


def decode_png(content: bytes) -> Array:
    """Decode the first frame of any PNG. Its colour profile is unused, and libpng would print warnings about it."""
    for chunk_type, start, stop in _walk_chunks(content):
        if chunk_type == b"iCCP":
            return imagecodecs.png_decode(content[:start] + content[stop:])
    return imagecodecs.png_decode(content)


def _walk_chunks(content: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type and byte range of each chunk between IHDR and IEND. A missing IEND yields an empty type."""
    start = _FIRST_CHUNK_OFFSET
    while (chunk_type := content[start + 4 : start + 8]) != b"IEND":
        stop = start + 12 + int.from_bytes(content[start : start + 4])
        yield chunk_type, start, stop
        if not chunk_type:
            return
        start = stop


def write_png(file: IO[bytes], grey: Array) -> None:
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(*_SOFTWARE_TAG)
    Image.fromarray(grey).save(file, "PNG", pnginfo=metadata, compress_level=3)


def write_contact_sheet(file: IO[bytes], images: OutputImages) -> None:
    write_png(file, build_contact_sheet(images.values))


def is_written_by_plmrf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return "\0".join(_SOFTWARE_TAG).encode() in file.read(64)
