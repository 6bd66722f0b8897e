"""Write images in the format that the output's name specifies."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO
lazy import gzip
lazy import tempfile
lazy from importlib.util import find_spec

import numpy as np

from plmrf.core.arrays import Array, Mask, Shape
from plmrf.core.errors import InputError, OptionError
from plmrf.core.formatting import format_shape
from plmrf.io.atomic import STANDARD_STREAM, FilePath, check_output, has_trailing_separator, is_stream, write_atomically
from plmrf.io.reader import NO_DATA_BYTE, OutputImages, convert_to_grey
from plmrf.io.registry import FILE_FORMATS, NPY, PNG, FileFormat, get_format_by_name, get_output_format
from plmrf.io.sheet import build_contact_sheet as build_contact_sheet
from plmrf.io.sheet import check_sheet_size
from plmrf.io.source import FORMATS_EXTRA_REMEDY
from plmrf.io.spatial import SpatialReference
lazy from plmrf.io.directory import check_output_directory, claim_unique_stem, write_directory
lazy from plmrf.io.formats.png import write_png

_NPY_HEADER_BYTES = 128
_MAX_SUFFIX_LENGTH = 5


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ImageStack:
    values: Array  # (image_count, *shape): uint8 0/1, or probabilities
    get_names: Callable[[], Sequence[str]] | None = None  # called only for a directory
    mask: Mask | None = None  # with an image axis of length 1 or image_count; False: no data
    continues_volume: bool = False  # `values` holds further slices of the previous stack's volume


def build_mixed_shapes_error(
    subject: str, *images: tuple[str, Shape], remedy: str = "Crop them with --select"
) -> InputError:
    """Return the error for `images`, each a name and a shape, that should have had the same shape."""
    shapes = " and ".join(f"{name} is {format_shape(shape)}" for name, shape in images)
    return InputError(f"{subject} must have one size, but {shapes}. {remedy}.")


def check_image_output(path: FilePath, inputs: Iterable[FilePath], pixel_count: int = 0) -> None:
    """Refuse, before any work, an output that cannot take `pixel_count` pixels or that would destroy other data."""
    file_format = _select_format(path)
    if file_format is None:
        check_output_directory(path, inputs)
        return
    check_output(path, inputs)
    if file_format is PNG:
        check_sheet_size(pixel_count)
    if file_format.optional_module and find_spec(file_format.optional_module) is None:
        raise InputError(f"Writing {path} needs the library {file_format.optional_module}. {FORMATS_EXTRA_REMEDY}")
    if os.fspath(path) == STANDARD_STREAM and (sys.stdout is None or sys.stdout.isatty()):
        raise OptionError("-o - writes a binary .npy stream. Redirect stdout to a file or a pipe.")


def write_images(
    path: FilePath,
    stacks: Iterable[ImageStack],
    spatial_reference: SpatialReference | None = None,
    *,
    keeps_single_image: bool = False,
) -> None:
    """With `keeps_single_image`, a .png of one image is that image, and not a contact sheet."""
    file_format = _select_format(path)
    if file_format is None:
        write_directory(path, _name_planes(stacks))
        return
    with write_atomically(path) as file:
        if file_format.get_writer is None:
            _write_npy(file, stacks, file_format)
            return
        # The other formats need the image count first, so the values pass through a temporary .npy file.
        with tempfile.TemporaryFile(dir=None if is_stream(path) else Path(path).resolve().parent) as temporary_file:
            shape, dtype, has_no_data = _write_npy(temporary_file, stacks, file_format)
            values = np.memmap(temporary_file, dtype, "r", _NPY_HEADER_BYTES, shape)
            images = OutputImages(values=values, has_no_data=has_no_data, spatial_reference=spatial_reference)
            if file_format is PNG and keeps_single_image and math.prod(shape[:-2]) == 1:
                write_png(file, convert_to_grey(values.reshape(shape[-2:])))
            elif os.fspath(path).lower().endswith(".gz"):
                with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as compressed_file:
                    file_format.get_writer()(compressed_file, images)  # type: ignore[arg-type]
            else:
                file_format.get_writer()(file, images)


def stores_spatial_reference(path: FilePath) -> bool:
    file_format = _select_format(path)
    return file_format is not None and file_format.stores_no_data


def _select_format(path: FilePath) -> FileFormat | None:
    """Return the format of the output file `path`, or None for a directory."""
    if not os.fspath(path):
        raise OptionError("The output path is empty. Specify a file or a directory.")
    if file_format := get_output_format(os.fspath(path)):
        return file_format
    if is_stream(path):
        return NPY
    suffix = Path(path).suffix
    has_extension = get_format_by_name(Path(path).name) or (suffix[1:].isalpha() and len(suffix) <= _MAX_SUFFIX_LENGTH)
    if Path(path).is_file() or (has_extension and not (has_trailing_separator(path) or os.path.isdir(path))):
        suffixes = ", ".join(sorted([*row.output_suffixes for row in FILE_FORMATS]))
        raise OptionError(f"{path}: the output must end in one of {suffixes}, or be a directory.")
    return None


def _fill_no_data(stack: ImageStack, *, stores_no_data: bool) -> Array:
    if stack.mask is None:
        return stack.values
    no_data_value = NO_DATA_BYTE if stack.values.dtype == np.uint8 else np.nan
    return np.where(stack.mask, stack.values, no_data_value if stores_no_data else 0)


def _write_npy(file: IO[bytes], stacks: Iterable[ImageStack], target: FileFormat) -> tuple[Shape, str, bool]:
    """Write a .npy file whose length is known only at the end. Return its shape, dtype, and whether it has no-data."""
    file.seek(_NPY_HEADER_BYTES)
    shape: list[int] = []
    has_no_data = False
    for stack in stacks:
        if not shape:
            shape, first_stack = list(stack.values.shape), stack
        elif stack.continues_volume:
            shape[1] += stack.values.shape[1]
        elif list(stack.values.shape[1:]) == shape[1:]:
            shape[0] += len(stack.values)
        else:
            named_shapes = [(_get_first_name(item), item.values.shape[1:]) for item in (first_stack, stack)]
            raise build_mixed_shapes_error("Images in one file", *named_shapes, remedy="Write a directory")
        if target is PNG:
            check_sheet_size(math.prod(shape))
        has_no_data |= target.stores_no_data and stack.mask is not None and not stack.mask.all()
        file.write(np.ascontiguousarray(_fill_no_data(stack, stores_no_data=target.stores_no_data)).data)
    file.seek(0)
    dtype = first_stack.values.dtype.str
    np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": tuple(shape)})
    assert file.tell() == _NPY_HEADER_BYTES
    file.flush()
    return tuple(shape), dtype, has_no_data


def _get_first_name(stack: ImageStack) -> str:
    return stack.get_names()[0] if stack.get_names else "one image"


def _name_planes(stacks: Iterable[ImageStack]) -> Iterator[tuple[str, Array]]:
    """Yield a file name and the values of each image, or of each slice of a volume."""
    used_stems: set[str] = set()
    for stack in stacks:
        names = stack.get_names() if stack.get_names else None
        for index, image in enumerate(_fill_no_data(stack, stores_no_data=False)):
            if not stack.continues_volume:
                stem = claim_unique_stem(names[index] if names else f"{len(used_stems):05d}", used_stems)
                slice_index = 0
            for plane in image.reshape(-1, *image.shape[-2:]):
                yield f"{stem}/{slice_index:05d}.png" if image.ndim == 3 else f"{stem}.png", plane
                slice_index += 1
