"""From an array as it is stored to a stack of lattices."""

import copy
import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from plmrf.core.arrays import Array, Shape
from plmrf.core.formatting import format_shape
from plmrf.core.limits import BATCH_PIXELS
from plmrf.data.config import ReadConfig
from plmrf.data.flattened import find_flattened_width
from plmrf.io.reader import ArrayReader, UnreadableError, check_pixel_count

# The packed counters hold this many images per word.
_IMAGES_PER_WORD = 64
# An array of (rows, columns, 3 or 4) with both sides above this is more likely a colour image than a stack.
_MAX_THIN_STACK_SIDE = 16


def read_lattices(reader: ArrayReader, config: ReadConfig) -> Iterator[Array]:
    """Yield blocks (n, rows, columns), or (n, depth, rows, columns) from an array of several volumes."""
    reader = select_columns(reader, config)
    shape = get_lattice_shape(reader, config)
    check_pixel_count(shape)
    entry_size, lattice_size = math.prod(reader.shape[1:]), math.prod(shape)
    entries_per_lattice = lattice_size // math.gcd(entry_size, lattice_size)
    step = entries_per_lattice * _get_batch_length(entry_size * entries_per_lattice)
    blocks = _read_unless_flattened(reader) if is_table(reader, config) else reader.read(step)
    for block in blocks:
        if block.dtype.kind not in "biuf":
            raise UnreadableError("holds text, not numbers. Check the file, or specify --variable.")
        block = block.reshape(-1, *shape).astype(block.dtype.newbyteorder("="), copy=False)
        if block.dtype == bool:
            # Pillow's boolean arrays hold the byte 255, which a view would keep.
            block = block.view(np.uint8) if np.asarray(block).view(np.uint8).max() <= 1 else block.astype(np.uint8)
        yield block.swapaxes(-1, -2) if config.transpose else block


def is_table(reader: ArrayReader, config: ReadConfig) -> bool:
    """Return whether the array is 2-D, and neither its format nor an option confirms that it is one image."""
    is_confirmed = reader.has_stated_axes or config.role != "data" or _get_requested_shape(reader, config)
    return len(reader.shape) == 2 and not is_confirmed


def select_columns(reader: ArrayReader, config: ReadConfig) -> ArrayReader:
    if (columns := config.columns) is None or reader.is_text:
        return reader
    if len(reader.shape) != 2 or not (width := len(range(reader.shape[1])[columns])):
        raise UnreadableError(f"has shape {format_shape(reader.shape)}, which --columns does not match. Correct it.")
    return copy.replace(
        reader,
        shape=(reader.shape[0], width),
        read=lambda step: (block[:, columns] for block in reader.read(step)),
        array=None,
    )


def get_lattice_shape(reader: ArrayReader, config: ReadConfig) -> Shape:
    """Return the stored shape of one image or, for an array of several volumes, of one volume."""
    if not reader.shape or not math.prod(reader.shape):
        raise UnreadableError("holds no pixels. Check the file.")
    _check_bands(reader, config)
    requested_shape = _get_requested_shape(reader, config)
    shape = _remove_channel_axis(reader, requested_shape, is_volume=config.volume)
    if requested_shape and requested_shape[-2:] != shape[-2:]:
        unflattened_shape = _get_unflattened_shape(shape, requested_shape, is_volume=config.volume)
        if unflattened_shape and not reader.has_stated_axes:
            return unflattened_shape
        # A mask or covariate is checked against the data instead.
        if config.role == "data":
            hint = " If some columns hold labels, specify --columns." if len(shape) == 2 else ""
            raise UnreadableError(
                f"has shape {format_shape(shape)}, which does not match --shape {format_shape(requested_shape)}. "
                f"Correct it.{hint}"
            )
    is_like_colour = len(shape) == 3 and shape[-1] in (3, 4) and min(shape[:2]) > _MAX_THIN_STACK_SIDE
    if is_like_colour and not (reader.has_stated_axes or requested_shape):
        raise UnreadableError(
            f"has shape {format_shape(shape)}, like one colour image. Save one channel, or confirm that it is a "
            f"stack with --shape {format_shape(shape[1:])}."
        )
    if len(shape) in (2, 3):
        return shape[-2:]
    if len(shape) == 4 and config.volume:
        return shape[1:]
    remedy = "Specify --shape." if len(shape) == 1 else "Save one channel, or specify --volume if it holds volumes."
    raise UnreadableError(f"has shape {format_shape(shape)}, which is not an image or a stack of images. {remedy}")


def _get_requested_shape(reader: ArrayReader, config: ReadConfig) -> Shape | None:
    """Return --shape, or the shape that the model fixes if the last axes of the array have it."""
    model_shape = config.training and config.training.shape
    return config.shape or (model_shape if model_shape and reader.shape[-len(model_shape) :] == model_shape else None)


def _check_bands(reader: ArrayReader, config: ReadConfig) -> None:
    if not reader.has_bands or config.band:
        return
    finding = f"has {reader.shape[0]} bands or channels"
    if config.role == "covariate":
        raise UnreadableError(f"{finding}. Select one band with --covariate NAME=FILE:BAND, counted from 1.")
    if config.volume and config.shape != reader.shape:
        raise UnreadableError(
            f"{finding}, which are not the slices of a volume. If they are mislabelled slices, confirm that with "
            f"--shape {format_shape(reader.shape)}."
        )


def _remove_channel_axis(reader: ArrayReader, requested_shape: Shape | None, *, is_volume: bool) -> Shape:
    """Return the shape without a channel axis of length 1, first or last."""
    shape = reader.shape
    may_end_with_channel = shape[-1] == 1 and not reader.has_stated_axes and requested_shape != shape[1:]
    if may_end_with_channel and (len(shape) > 3 or (len(shape) == 3 and shape[1] > 1)):
        shape = shape[:-1]
    if len(shape) == (5 if is_volume else 4) and shape[1] == 1:
        return (shape[0], *shape[2:])
    return shape


def _get_unflattened_shape(shape: Shape, requested_shape: Shape, *, is_volume: bool) -> Shape | None:
    """Return the lattice shape if each row of a table, or one whole vector, is a flattened `requested_shape`."""
    if len(shape) > 2:
        return None
    row_length = math.prod(shape[1:])
    if is_volume and len(requested_shape) == 3 and row_length == math.prod(requested_shape):
        return requested_shape
    is_vector = 1 in (row_length, shape[0]) and math.prod(shape) == math.prod(requested_shape)
    return requested_shape[-2:] if is_vector or row_length == math.prod(requested_shape[-2:]) else None


def _get_batch_length(pixel_count: int) -> int:
    length = max(1, BATCH_PIXELS // pixel_count)
    return length - length % _IMAGES_PER_WORD if length > _IMAGES_PER_WORD else length


def _read_unless_flattened(reader: ArrayReader) -> Iterator[Array]:
    """Yield a 2-D array as one block, unless its first rows look like flattened images."""
    row_count, width = reader.shape
    blocks = reader.read(max(2, BATCH_PIXELS // width))
    first_block = next(blocks)
    if image_width := find_flattened_width(np.asarray(first_block)):
        raise UnreadableError(
            f"looks like a table of {row_count:,} flattened images. Specify their size, such as --shape "
            f"{width // image_width}x{image_width} (and --columns if it has labels), or confirm one lattice with "
            f"--shape {row_count}x{width}."
        )
    if reader.array is not None:
        yield reader.array
    elif type(first_block) is not np.ndarray:
        yield np.ma.concatenate([first_block, *blocks])
    else:
        # Filling one array needs half the memory of concatenating the blocks.
        array = np.empty(reader.shape, first_block.dtype)
        filled_count = 0
        for block in chain([first_block], blocks):
            array[filled_count : filled_count + len(block)] = block
            filled_count += len(block)
        yield array
