"""NRRD and MetaImage volumes, read with SimpleITK."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import SimpleITK

from plmrf.core.arrays import Array, split_range
from plmrf.io.reader import ArrayReader, ReadRequest, UnreadableError, check_pixel_count
from plmrf.io.source import Source
from plmrf.io.spatial import SpatialReference

# Each read of a compressed file decompresses it from the start, so reads are much larger than a batch.
_PIXELS_PER_READ = 2**27
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

_simpleitk: Any = SimpleITK


def read_nrrd(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    # ITK cannot read part of an NRRD file.
    return _read_volume(source, "NrrdImageIO", can_stream=False)


def read_metaimage(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    return _read_volume(source, "MetaImageIO", can_stream=True)


def _read_volume(source: Source, image_io: str, *, can_stream: bool) -> Iterator[ArrayReader]:
    with source.open_path() as path:
        file_reader = _simpleitk.ImageFileReader()
        file_reader.SetImageIO(image_io)
        file_reader.SetFileName(path)
        file_reader.ReadImageInformation()
        if file_reader.GetNumberOfComponents() > 1:
            raise UnreadableError("has several channels per voxel. Save one channel as its own file.")
        size = file_reader.GetSize()
        shape = size[::-1] if len(size) > 2 else (1, *size[::-1])
        entries_per_read = max(1, _PIXELS_PER_READ // math.prod(shape[1:])) if can_stream else shape[0]
        check_pixel_count((min(entries_per_read, shape[0]), *shape[1:]))

        def read_blocks(step: int) -> Iterator[Array]:
            for entries in split_range(shape[0], entries_per_read):
                if entries_per_read < shape[0]:
                    file_reader.SetExtractIndex([*[0] * (len(size) - 1), entries.start])
                    file_reader.SetExtractSize([*size[:-1], entries.stop - entries.start])
                try:
                    values = _simpleitk.GetArrayFromImage(file_reader.Execute()).reshape(-1, *shape[1:])
                except RuntimeError as error:
                    raise EOFError("the voxel data that its header declares is missing or incomplete") from error
                yield from ArrayReader.from_array(values).read(step)

        yield ArrayReader(
            shape=shape,
            read=read_blocks,
            has_stated_axes=True,
            is_volume=len(size) == 3 and size[2] > 1,
            spatial_reference=_build_reference(file_reader),
        )


def _build_reference(file_reader: Any) -> SpatialReference:
    """Return the affine in NIfTI's RAS convention; ITK uses LPS."""
    file_ndim = file_reader.GetDimension()
    ndim = min(3, file_ndim)
    affine = np.eye(4)
    axes = np.reshape(file_reader.GetDirection(), (file_ndim, file_ndim)) * file_reader.GetSpacing()
    affine[:ndim, :ndim] = axes[:ndim, :ndim]
    affine[:ndim, 3] = file_reader.GetOrigin()[:ndim]
    return SpatialReference(affine=_LPS_TO_RAS @ affine, is_map=False)
