"""NetCDF and HDF5 files, streamed with netCDF4."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import netCDF4
import numpy as np

from plmrf.core.arrays import Array, split_range
from plmrf.io.reader import ArrayReader, ReadRequest, check_dtype, select_variable
from plmrf.io.source import Source
from plmrf.io.spatial import ALIGNMENT_TOLERANCE, SpatialReference

_NO_DATA_ATTRIBUTES = frozenset({"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"})
_STACK_DIMENSIONS = frozenset({"time", "t", "z", "depth", "level", "lev", "band", "year"})
_X_DIMENSIONS = frozenset({"x", "lon", "longitude", "easting"})
_TEXT_DTYPES = (str, "S1")


def read_netcdf(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    with open_variables(source) as variables:
        # Coordinates and cell bounds may have two dimensions, but are not images.
        metadata_names = {
            *str(getattr(variable, key, "")).split()
            for variable in variables.values()
            for key in ("coordinates", "bounds")
        }
        shapes = {
            name: variable.shape
            for name, variable in variables.items()
            if request.variable or (variable.name not in metadata_names and variable.dtype not in _TEXT_DTYPES)
        }
        variable = variables[select_variable(shapes, request)]
        check_dtype(dtype := np.dtype(variable.dtype))
        labels = {name: _read_labels(variables[name]) for name in request.label_names if name in variables}
        # The default fill value of an unsigned type is its maximum, which masks use for their foreground.
        variable.set_auto_mask(dtype.kind != "u" or not _NO_DATA_ATTRIBUTES.isdisjoint(variable.ncattrs()))
        dimensions = variable.get_dims()
        stack_axis = 2 if len(dimensions) == 3 and dimensions[2].name.lower() in _STACK_DIMENSIONS else 0
        order = sorted(range(variable.ndim), key=lambda axis: axis != stack_axis)

        def read_blocks(step: int) -> Iterator[Array]:
            for indices in split_range(variable.shape[stack_axis], step):
                yield variable[*[slice(None)] * stack_axis, indices].transpose(order)

        reference = _build_reference([dimensions[axis] for axis in order[-2:]])
        yield ArrayReader(
            shape=tuple(variable.shape[axis] for axis in order),
            read=read_blocks,
            has_stated_axes=reference is not None,
            labels=labels,
            spatial_reference=reference,
        )


@contextmanager
def open_variables(source: Source) -> Iterator[dict[str, Any]]:
    """Yield the variables of all groups, by their paths."""
    with source.open_path() as path, open(path, "rb") as file:
        # From disk, the missing end of a truncated classic file would be read as zeros. From memory, it is an error.
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.read(3) == b"CDF" else None
        with netCDF4.Dataset(path, memory=memory) as dataset:
            yield dict(_walk_group(dataset, ""))


def _walk_group(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    yield from ((prefix + name, variable) for name, variable in group.variables.items())
    for name, child in group.groups.items():
        yield from _walk_group(child, f"{prefix}{name}/")


def _read_labels(variable: Any) -> Array:
    labels = np.asarray(variable[:])
    if labels.dtype == "S1" and labels.ndim == 2:
        return netCDF4.chartostring(labels)
    return labels.astype(str) if labels.dtype.hasobject else labels


def _build_reference(dimensions: list[Any]) -> SpatialReference | None:
    """Return the grid that evenly spaced coordinate variables of the row and column `dimensions` define."""
    axes = []
    for dimension in dimensions:
        coordinate = dimension.group().variables.get(dimension.name)
        if coordinate is None or coordinate.dtype in _TEXT_DTYPES or coordinate.ndim != 1 or coordinate.size < 2:
            return None
        centres = np.asarray(coordinate[:], float)
        spacing = (centres[-1] - centres[0]) / (len(centres) - 1)
        if not np.abs(np.diff(centres) - spacing).max() < ALIGNMENT_TOLERANCE * abs(spacing):
            return None
        axes.append((spacing, centres[0] - spacing / 2))
    if len(axes) < 2:
        return None
    is_transposed = dimensions[0].name.lower() in _X_DIMENSIONS
    (y_spacing, y_origin), (x_spacing, x_origin) = axes[::-1] if is_transposed else axes
    reference = SpatialReference.from_map_transform((x_spacing, 0, x_origin, 0, y_spacing, y_origin))
    return reference.transpose() if is_transposed else reference
