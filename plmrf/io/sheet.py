"""Contact sheets: many images in one image, for viewing."""

import math

import numpy as np

from plmrf.core.arrays import Array, divide_up
from plmrf.core.errors import InputError
from plmrf.core.limits import MAX_SHEET_PIXELS
from plmrf.io.reader import convert_to_grey

_TARGET_SIDE = 1000
_GUTTER_LEVEL = 128
_MIN_GUTTER_WIDTH = 2


def check_sheet_size(pixel_count: int) -> None:
    if pixel_count > MAX_SHEET_PIXELS:
        raise InputError(
            f"{pixel_count:,} pixels exceed the limit of {MAX_SHEET_PIXELS:,} for a contact sheet. "
            "Write a .npy file or a directory."
        )


def build_contact_sheet(images: Array, column_count: int | None = None, scale: int | None = None) -> Array:
    """Return `images` as one 8-bit grid with grey gutters, enlarged by `scale`. Volumes appear as slices."""
    images = images.reshape(-1, *images.shape[-2:])
    image_count, height, width = images.shape
    column_count = column_count or min(image_count, math.ceil(math.sqrt(image_count * (height + 1) / (width + 1))))
    row_count = divide_up(image_count, column_count)
    scale = scale or max(1, _TARGET_SIDE // max(column_count * width, row_count * height))
    gutter = max(_MIN_GUTTER_WIDTH, scale)
    row_stride, column_stride = height * scale + gutter, width * scale + gutter
    sheet = np.full((row_count * row_stride + gutter, column_count * column_stride + gutter), _GUTTER_LEVEL, np.uint8)
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        top = gutter + row * row_stride
        left = gutter + column * column_stride
        enlarged = convert_to_grey(image).repeat(scale, axis=0).repeat(scale, axis=1)
        sheet[top : top + height * scale, left : left + width * scale] = enlarged
    return sheet
