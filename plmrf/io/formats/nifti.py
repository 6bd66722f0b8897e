"""NIfTI volumes, streamed with nibabel. The file's axes (x, y, z) become (column, row, slice)."""

import math
from collections.abc import Iterator
from typing import IO, Any

import nibabel
import numpy as np

from plmrf.core.arrays import Array, split_range
from plmrf.core.limits import BATCH_PIXELS
from plmrf.io.reader import (
    NO_DATA_BYTE,
    ArrayReader,
    OutputImages,
    ReadRequest,
    UnreadableError,
    check_declared_size,
    check_dtype,
)
from plmrf.io.source import Source
from plmrf.io.spatial import SpatialReference

_MAX_NIFTI1_SIDE = 2**15 - 1


def read_nifti(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    image_class: Any = nibabel.Nifti2Image if source.read_header()[4:7] == b"n+2" else nibabel.Nifti1Image
    with source.open() as file:
        image = image_class.from_stream(file)
        dtype, shape = image.get_data_dtype(), image.shape
        check_dtype(dtype)
        check_declared_size(shape, image.dataobj.offset + math.prod(shape) * dtype.itemsize, source.get_max_size(file))
        while len(shape) > 3 and shape[-1] == 1:
            shape = shape[:-1]
        if len(shape) > 4:
            raise UnreadableError("has several components per voxel. Save one component as its own file.")
        shape = (*shape, 1, 1)[: max(3, len(shape))]
        voxels = image.dataobj.reshape(shape)

        def read_blocks(step: int) -> Iterator[Array]:
            for indices in split_range(shape[-1], step):
                yield voxels[..., indices].T
            # gzip verifies its checksum at the end of the stream.
            while file.read(BATCH_PIXELS):
                pass

        space_code = int(image.header["sform_code"] or image.header["qform_code"])
        # `get_xyzt_units` raises KeyError for an undefined code, even of the unused time unit.
        unit = str(nibabel.nifti1.unit_codes.label.get(image.header["xyzt_units"] % 8, "unknown"))
        yield ArrayReader(
            shape=shape[::-1],
            read=read_blocks,
            has_stated_axes=True,
            is_volume=len(shape) == 3 and shape[2] > 1,
            spatial_reference=SpatialReference(affine=image.affine, is_map=False, space_code=space_code, unit=unit),
        )


def write_nifti(file: IO[bytes], images: OutputImages) -> None:
    """Write (x, y, z), or (x, y, z, image) for several volumes. No-data is NaN, so it needs a float type."""
    values, reference = images.values, images.spatial_reference
    if values.ndim == 4 and len(values) == 1:
        values = values[0]
    if images.has_no_data and values.dtype == np.uint8:
        values = np.where(values == NO_DATA_BYTE, np.float32(np.nan), values)
    image_class: Any = nibabel.Nifti1Image if max(values.shape) <= _MAX_NIFTI1_SIDE else nibabel.Nifti2Image
    if reference is None or reference.is_map:
        image = image_class(values.T, np.eye(4))
    else:
        image = image_class(values.T, reference.affine)
        image.set_sform(reference.affine, reference.space_code or "aligned")
        image.header.set_xyzt_units(reference.unit)
    image.to_stream(file)
