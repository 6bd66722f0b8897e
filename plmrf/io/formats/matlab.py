"""MATLAB files: versions 4 to 7 with SciPy, and version 7.3, which is HDF5, with netCDF4."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.io import loadmat, matlab
from scipy.sparse import issparse

from plmrf.core.arrays import Array, Shape, split_range
from plmrf.core.formatting import format_shape
from plmrf.io.reader import ArrayReader, ReadRequest, UnreadableError, check_pixel_count, select_variable
from plmrf.io.source import Source
lazy from plmrf.io.formats import netcdf

_HDF5_MAJOR_VERSION = 2


def read_mat(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    with source.open_path() as path, open(path, "rb") as file:
        if matlab.matfile_version(file)[0] == _HDF5_MAJOR_VERSION:
            yield from _read_hdf5(source, request)
            return
        names = request.variable and [name.partition(".")[0] for name in (request.variable, *request.label_names)]
        with warnings.catch_warnings(action="ignore", category=matlab.MatReadWarning):
            variables = _list_variables(loadmat(file, variable_names=names, spmatrix=False))
            if names and request.variable not in variables:
                variables = _list_variables(loadmat(file, spmatrix=False))
    labels = {name: _convert_labels(variables[name]) for name in request.label_names if name in variables}
    shapes = {
        name: items[0].shape if len(items) == 1 else (len(items), *items[0].shape)
        for name, items in variables.items()
        if items[0].dtype.kind != "U"
    }
    items = variables[select_variable(shapes, request)]
    if len(items) == 1:
        yield copy.replace(_arrange_axes(_convert_to_dense(items[0]), request), labels=labels)
        return
    for name, values in labels.items():
        if len(values) != len(items):
            raise UnreadableError(f"has {len(values):,} labels in {name} for {len(items):,} cells. Correct the name.")
    for index, item in enumerate(items):
        cell_labels = {name: values[index : index + 1] for name, values in labels.items()}
        reader = _arrange_axes(_convert_to_dense(item), request)
        yield copy.replace(reader, labels=cell_labels, has_stated_axes=item.ndim == 2 or reader.has_stated_axes)


def _list_variables(contents: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the matrices under each name. Struct fields are named `struct.field`, and cells form a list."""
    variables: dict[str, list[Any]] = {}

    def add_value(name: str, value: Any) -> None:
        if isinstance(value, matlab.MatlabOpaque | matlab.MatlabFunction):
            return
        if issparse(value) or not value.dtype.hasobject:
            variables.setdefault(name, []).append(value)
            return
        # MATLAB's linear index is column-major.
        for element in value.ravel(order="F"):
            for field in value.dtype.names or [None]:
                if (child := element if field is None else element[field]) is not None:
                    add_value(name if field is None else f"{name}.{field}", child)

    for name, value in contents.items():
        if not name.startswith("__"):
            add_value(name, value)
    return variables


def _convert_to_dense(matrix: Any) -> Array:
    check_pixel_count(matrix.shape)
    return matrix.toarray() if issparse(matrix) else matrix


def _convert_labels(items: list[Any]) -> Array:
    labels = np.concatenate([_convert_to_dense(item).ravel(order="F") for item in items])
    # MATLAB pads the rows of a character matrix with spaces.
    return np.strings.rstrip(labels, " ") if labels.dtype.kind == "U" else labels


def _has_images_last(shape: Shape, request: ReadRequest) -> bool:
    """Return whether a stack is rows × columns × images, MATLAB's convention, which other programs do not follow."""
    if len(shape) in (3, 4) and shape[2] == 1:
        return True
    if len(shape) != 3 or shape[0] == 1:
        return False
    if request.shape in (shape[:2], (shape[2], *shape[:2])) and not (request.is_volume and request.shape == shape):
        return True
    if request.shape in (shape[1:], shape) or request.is_volume:
        return False
    raise UnreadableError(
        f"has an array of {format_shape(shape)}, and the axis of the images is ambiguous. Specify --shape "
        f"{format_shape(shape[:2])} if it is the last, as usual in MATLAB, or --shape {format_shape(shape[1:])}."
    )


def _arrange_axes(array: Array, request: ReadRequest) -> ArrayReader:
    if _has_images_last(array.shape, request):
        return ArrayReader.from_array(np.moveaxis(array.reshape(*array.shape[:2], -1), -1, 0), has_stated_axes=True)
    return ArrayReader.from_array(array)


def _read_hdf5(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    with netcdf.open_variables(source) as all_variables:
        if any(name.startswith("#refs#") for name in all_variables) and request.variable is None:
            raise UnreadableError(
                "is a MATLAB v7.3 file with cell arrays or objects, which are not supported. "
                "Specify a numeric array with --variable, or save the file with '-v7'."
            )
        variables = {
            name.replace("/", "."): variable
            for name, variable in all_variables.items()
            if not name.startswith("#") and getattr(variable, "MATLAB_class", "char") != "char"
        }
        for variable in variables.values():
            variable.set_auto_maskandscale(False)
        # HDF5 lists MATLAB's axes in reverse order.
        shapes = {name: variable.shape[::-1] for name, variable in variables.items()}
        name = select_variable(shapes, request)
        variable, shape = variables[name], shapes[name]
        labels = {name: variables[name][:].ravel() for name in request.label_names if name in variables}
        has_images_last = _has_images_last(shape, request)

        def read_blocks(step: int) -> Iterator[Array]:
            for indices in split_range(shape[-1 if has_images_last else 0], step):
                if has_images_last:
                    yield variable[indices].reshape(-1, shape[1], shape[0]).swapaxes(1, 2)
                else:
                    yield variable[..., indices].T

        stack_shape = (shape[-1], *shape[:2]) if has_images_last else shape
        yield ArrayReader(shape=stack_shape, read=read_blocks, has_stated_axes=has_images_last, labels=labels)
