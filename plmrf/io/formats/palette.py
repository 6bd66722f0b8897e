"""Palette images: read by colour or, when an option names labels, by index."""

import copy
from typing import Any

import numpy as np
from PIL import Image

from plmrf.core.arrays import Array
from plmrf.core.errors import emit_warning
from plmrf.io.formats.colour import apply_exif_orientation, build_frame_reader, compute_brightness, is_grey
from plmrf.io.reader import ArrayReader, ReadRequest, UnreadableError

# Colour quantisation moves black and white by up to this many levels.
_QUANTISATION_ERROR = 8


def needs_palette_indices(request: ReadRequest) -> bool:
    return request.has_foreground or bool(request.ignored_values) or request.is_covariate


def restore_palette(image: Any, palette: list[int]) -> Any:
    """Return an RGB frame as a palette image. Each of its colours must occur in `palette`."""
    weights = np.array([2**16, 2**8, 1])
    palette_codes, indices = np.unique(np.reshape(palette, (-1, 3)) @ weights, return_index=True)
    codes = np.asarray(image.convert("RGB")) @ weights
    if not np.isin(codes, palette_codes).all():
        raise UnreadableError("has frames with different palettes, so a label has no single index. Save it as TIFF.")
    frame = Image.fromarray(indices.astype(np.uint8)[np.searchsorted(palette_codes, codes)])
    frame.putpalette(palette)
    return frame


def read_palette_frame(image: Any, orientation: int, request: ReadRequest) -> ArrayReader:
    indices = apply_exif_orientation(np.asarray(image), orientation)
    used_indices = np.flatnonzero(image.histogram())
    sample_row = image.crop((0, 0, len(used_indices), 1))
    sample_row.putdata(used_indices.tolist())
    colours = np.asarray(sample_row.convert("RGBA"))[0]
    levels = compute_brightness(colours[:, :3])
    if needs_palette_indices(request) and not is_grey(np.reshape(image.getpalette(), (-1, 3))):
        if not (request.has_foreground or request.is_covariate):
            _check_index_order(levels[~np.isin(used_indices, request.ignored_values)])
        conventions = {
            f"the palette colour #{bytes(colour[:3]).hex()}": f"index {index}"
            for index, colour in zip(used_indices, colours)
        }
        return copy.replace(build_frame_reader(indices, request), conventions=conventions)
    if np.ptp(levels) == 0 and (np.ptp(colours[:, 3]) or not colours[0, 3]):
        levels = colours[:, 3]
    if len(levels) == 2:
        if levels[0] > levels[1]:
            emit_warning("A palette displays its higher index darker. It is read as displayed; --invert swaps that.")
        is_black_and_white = levels.min() <= _QUANTISATION_ERROR and levels.max() >= 255 - _QUANTISATION_ERROR
        if is_black_and_white and not request.needs_stored_values:
            levels = np.where(levels == levels.max(), np.uint8(255), np.uint8(0))
    lookup_table = np.zeros(256, levels.dtype)
    lookup_table[used_indices] = levels
    return build_frame_reader(lookup_table[indices], request)


def _check_index_order(levels: Array) -> None:
    """Refuse two labels whose order by index would be the negative of their order by brightness."""
    if len(levels) == 2 and levels[0] > levels[1]:
        raise UnreadableError(
            "has a palette whose higher index is darker, and --ignore reads it by index. "
            "Specify the index that is 1 with --foreground."
        )
