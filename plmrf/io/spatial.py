"""The position of a raster in the world."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from rasterio.crs import CRS

from plmrf.core.arrays import Floats, Shape

# Two grids are aligned if corresponding pixel centres are closer than this many pixels.
ALIGNMENT_TOLERANCE = 0.05


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SpatialReference:
    """A 4×4 affine map from (column, row, slice, 1) to world coordinates."""

    affine: Floats
    is_map: bool  # True: 2-D, and integer indices are pixel corners (GDAL). False: they are voxel centres (NIfTI).
    crs: str | None = None  # WKT
    space_code: int = 1  # NIfTI's sform_code
    unit: str = "unknown"  # NIfTI's spatial unit

    @classmethod
    def from_map_transform(cls, coefficients: Sequence[float], crs: str | None = None) -> Self:
        """Build a reference from the coefficients (a, b, c, d, e, f) of x = a·column + b·row + c, and so on."""
        affine = np.eye(4)
        affine[:2, [0, 1, 3]] = np.reshape(coefficients[:6], (2, 3))
        return cls(affine=affine, is_map=True, crs=crs)

    @property
    def map_transform(self) -> list[float]:
        return self.affine[:2, [0, 1, 3]].ravel().tolist()

    def transpose(self) -> SpatialReference:
        return copy.replace(self, affine=self.affine[:, [1, 0, 2, 3]])

    def crop(self, ranges: Sequence[range]) -> SpatialReference:
        """Return the reference of the pixels at `ranges`, one per array axis. Pixel centres keep their positions."""
        index_map = np.eye(4)
        for axis, indices in enumerate(reversed(ranges[-2:] if self.is_map else ranges)):
            index_map[axis, axis] = indices.step
            index_map[axis, 3] = indices.start + ((1 - indices.step) / 2 if self.is_map else 0)
        return copy.replace(self, affine=self.affine @ index_map)

    def is_aligned(self, other: SpatialReference, shape: Shape) -> bool:
        """Return whether the pixels of an image of `shape` are at the same positions under both references."""
        if self.is_map != other.is_map:
            return False
        if self.crs and other.crs and self.crs != other.crs and CRS.from_wkt(self.crs) != CRS.from_wkt(other.crs):
            return False
        # The depth of a stack of slices is unknown, so its longest side represents it.
        extent = (shape[-1], shape[-2], shape[-3] if len(shape) > 2 else max(shape), 1)
        corners = np.vstack([np.indices((2, 2, 2)).reshape(3, -1), np.ones(8)]) * np.reshape(extent, (4, 1))
        distance = np.linalg.norm((self.affine - other.affine) @ corners, axis=0).max()
        return bool(distance <= ALIGNMENT_TOLERANCE * np.linalg.norm(self.affine[:, :2], axis=0).min())
