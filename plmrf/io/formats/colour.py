"""From colour, alpha and orientation to one displayed value per pixel."""

from collections.abc import Mapping

import numpy as np

from plmrf.core.arrays import Array
from plmrf.io.reader import ArrayReader, ReadRequest

ORIENTATION_TAG = 274
_LUMA_THOUSANDTHS = np.array([299, 587, 114], np.int32)


def apply_exif_orientation(values: Array, orientation: int) -> Array:
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def is_grey(colours: Array) -> bool:
    """Return whether all channels on the last axis are equal."""
    return all(np.array_equal(colours[..., 0], colours[..., index]) for index in range(1, colours.shape[-1]))


def compute_brightness(colours: Array) -> Array:
    """Reduce a last axis of 1 or 3 channels. Luma is not rounded, so that different colours stay different."""
    return colours[..., 0] if is_grey(colours) else colours @ _LUMA_THOUSANDTHS / 1000


def build_band_reader(pixels: Array) -> ArrayReader:
    """Return a reader with one band per channel of `pixels`, which is (rows, columns, channels)."""
    return ArrayReader.from_array(np.moveaxis(pixels, -1, 0), has_stated_axes=True, has_bands=True)


def build_frame_reader(pixels: Array, request: ReadRequest) -> ArrayReader:
    """Return a reader of one displayed frame: (rows, columns), or with grey, grey-alpha, RGB or RGBA channels last."""
    conventions: Mapping[str, str] = {}
    if pixels.ndim == 3:
        colours = pixels[..., : 3 if pixels.shape[-1] >= 3 else 1]
        if request.is_covariate and not is_grey(colours):
            return build_band_reader(pixels)
        brightness = compute_brightness(colours)
        if pixels.shape[-1] in (1, 3):
            pixels = brightness
        elif request.is_covariate:
            pixels = np.ma.masked_array(brightness, pixels[..., -1] == 0)
        else:
            pixels, conventions = _apply_alpha(brightness, pixels[..., -1])
    return ArrayReader.from_array(pixels[None], has_stated_axes=True, conventions=conventions)


def _apply_alpha(brightness: Array, alpha: Array) -> tuple[Array, Mapping[str, str]]:
    """Return alpha if one colour is visible, and otherwise the brightness, with 0 where it is transparent."""
    if alpha.min() == alpha.max() != 0:
        # A uniform dark image is blank among opaque masks, but full among masks that are stored in alpha.
        is_ambiguous = brightness.min() == brightness.max() != alpha.max()
        return brightness, {"the mask": "colour, since it is entirely opaque"} if is_ambiguous else {}
    visible = brightness[alpha > 0]
    if not visible.size or visible.min() == visible.max():
        return alpha, {"the mask": "the alpha channel"}
    return brightness * (alpha > 0), {}
