"""The interface between format adapters and the rest of the package, and the checks that adapters share."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, Self

import numpy as np

from plmrf.core.arrays import Array, Mask, Shape, split_range
from plmrf.core.formatting import format_list, format_shape
from plmrf.core.limits import MAX_IMAGE_PIXELS
from plmrf.io.spatial import SpatialReference

MAX_DEFLATE_RATIO = 1032
NO_DATA_BYTE = 128
_MAX_LISTED_ARRAY_COUNT = 20


class UnreadableError(Exception):
    """An adapter's refusal. Its message continues a sentence that starts with the file's name."""


class UnsupportedTypeError(UnreadableError):
    """An array holds neither real numbers nor text."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadRequest:
    """What an adapter needs to know of the reading options."""

    variable: str | None = None
    columns: slice | None = None
    shape: Shape | None = None
    label_names: tuple[str, ...] = ()  # arrays or columns to return as labels, if the file has them
    ignored_values: tuple[float, ...] = ()
    has_foreground: bool = False  # --foreground names palette indices
    needs_stored_values: bool = False  # an option names values, so they must not be rescaled for display
    is_volume: bool = False
    is_covariate: bool = False  # channels are separate quantities, not a colour
    expects_gaps: bool = False  # empty text cells are missing values, even entire rows of them
    jobs: int = 1


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ArrayReader:
    """One array of a file. `read(step)` yields it in blocks of about `step` entries of the first axis.

    A block is a masked array where the file declares no-data.
    """

    shape: Shape
    read: Callable[[int], Iterator[Array]]
    array: Array | None = None  # the entire array, if it is in memory
    has_stated_axes: bool = False  # the format states that the last two axes are rows and columns
    has_bands: bool = False  # the first axis holds bands or channels
    is_volume: bool = False  # the format states that the array is one 3-D volume
    is_lossy: bool = False
    is_text: bool = False  # `ReadRequest.columns` is already applied
    mask: Mask | None = None  # (rows, columns); False where the file's mask band excludes a pixel
    labels: Mapping[str, Array] = frozendict()
    spatial_reference: SpatialReference | None = None
    # Choices of encoding that must agree between the files of a dataset, such as the index of a palette colour.
    conventions: Mapping[str, str] = frozendict()

    @classmethod
    def from_array(cls, array: Array, **fields: Any) -> Self:
        check_dtype(array.dtype)
        return cls(
            shape=array.shape,
            read=lambda step: (array[rows] for rows in split_range(len(array), step)),
            array=array,
            **fields,
        )

    def read_all(self) -> Array:
        if self.array is not None:
            return self.array
        check_pixel_count(self.shape)
        (array,) = self.read(self.shape[0])
        return array


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class OutputImages:
    """What a format's writer receives."""

    values: Array  # (image_count, *shape): uint8 0/1, or probabilities
    has_no_data: bool = False  # some values are NO_DATA_BYTE or NaN
    spatial_reference: SpatialReference | None = None


def convert_to_grey(values: Array) -> Array:
    """Scale 0/1 pixels or probabilities to uint8 0..255. NO_DATA_BYTE is unchanged, as 128·255 mod 256 is 128."""
    return values * np.uint8(255) if values.dtype == np.uint8 else np.rint(values * 255).astype(np.uint8)


def check_dtype(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise UnsupportedTypeError("holds Python objects, and pickles are never loaded. Save a numeric array.")
    if dtype.kind not in "biufUS":
        raise UnsupportedTypeError(f"holds values of type {dtype}. Save real numbers.")


def check_pixel_count(shape: Shape) -> None:
    if math.prod(shape) > MAX_IMAGE_PIXELS:
        raise UnreadableError(
            f"declares an image of {format_shape(shape)} pixels, and the limit is {MAX_IMAGE_PIXELS:,}. Split the file."
        )


def check_declared_size(shape: Shape, required_size: float, available_size: float) -> None:
    if required_size > available_size:
        raise UnreadableError(
            f"is truncated or damaged: it declares {format_shape(shape)} values, more than it holds. "
            "Download or save the file again."
        )


def read_block(file: Any, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Read the next `shape` values of a binary stream."""
    check_pixel_count(shape)
    block = np.empty(shape, dtype)
    check_declared_size(shape, block.nbytes, file.readinto(block.reshape(-1).view(np.uint8)))
    return block


def check_end_of_file(file: IO[bytes], shape: Shape) -> None:
    """Refuse trailing data. Reading to the end also makes gzip and zip verify their checksums."""
    if file.read(1):
        raise UnreadableError(
            f"holds more than the {format_shape(shape)} values that its header declares. Save it again as one array."
        )


def stream_array(file: IO[bytes], shape: Shape, dtype: np.dtype[Any]) -> ArrayReader:
    """Return a reader of the C-ordered values that fill the rest of `file`."""

    def read_blocks(step: int) -> Iterator[Array]:
        for rows in split_range(shape[0], step):
            block = read_block(file, (rows.stop - rows.start, *shape[1:]), dtype)
            if rows.stop == shape[0]:
                check_end_of_file(file, shape)
            yield block

    return ArrayReader(shape=shape, read=read_blocks)


def is_image_shape(shape: Shape) -> bool:
    return sum(side > 1 for side in shape) > 1


def select_variable(shapes: Mapping[str, Shape], request: ReadRequest) -> str:
    """Return the name of the requested array or, by default, of the only one that is not a scalar or vector."""
    if request.variable is not None and (name := request.variable.removeprefix("/")) in shapes:
        return name
    names = [name for name in shapes if is_image_shape(shapes[name]) and name not in request.label_names] or [*shapes]
    if request.variable is None and len(names) == 1:
        return names[0]
    descriptions = [f"{name} ({format_shape(shapes[name])})" for name in names]
    contents = format_list(descriptions, _MAX_LISTED_ARRAY_COUNT) or "no numeric array"
    finding = f"has no array named {request.variable}" if request.variable else "does not hold exactly one image array"
    raise UnreadableError(f"{finding}. It holds {contents}. Specify --variable NAME, or FILE:NAME for a raster.")
