"""Known pixels, given as rows of coordinates and a value."""

import os
import re
from pathlib import Path

import numpy as np

from plmrf.core.arrays import Array, Floats, Shape
from plmrf.core.errors import InputError
from plmrf.core.formatting import format_offset, format_shape

type PointData = str | os.PathLike[str] | Array

_DELIMITER = re.compile(r"[,;|\t]")
_AXES = ("depth", "row", "column")
_AXES_BY_HEADER = frozendict(z="depth", slice="depth", y="row", x="column", col="column") | dict(zip(_AXES, _AXES))


def apply_points(source: PointData, probabilities: Floats) -> Floats:
    """Return `probabilities` (image_count, *shape) with 0 or 1 at each point."""
    shape = probabilities.shape[1:]
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        table = _read_table(name, len(shape))
    else:
        name = "points"
        try:
            table = np.asarray(source, float)
        except TypeError, ValueError:
            raise InputError("points must be a path, or rows of numbers with equal lengths. Correct it.") from None
    _check_table(name, table, shape)
    coordinates, values = table[:, :-1].astype(int), table[:, -1]
    index = (slice(None), *coordinates.T)
    result = probabilities.copy()
    result[index] = values
    is_overwritten = result[index] != values
    contradicts_known_pixel = probabilities[index] == 1 - values
    if len(conflicts := np.flatnonzero((is_overwritten | contradicts_known_pixel).any(axis=0))):
        raise InputError(
            f"{name}: the point {format_offset(coordinates[conflicts[0]].tolist())} is both 0 and 1, in two rows or "
            "against a known pixel. Remove one of them."
        )
    return result


def _check_table(name: str, table: Floats, shape: Shape) -> None:
    if table.ndim != 2 or table.shape[1] != len(shape) + 1:
        raise InputError(f"{name} must have rows of {', '.join(_AXES[-len(shape) :])} and value. Check its columns.")
    if not np.isfinite(table).all() or (table % 1).any() or not np.isin(table[:, -1], (0, 1)).all():
        raise InputError(f"{name} must have integer pixel coordinates, and values of 0 or 1. Convert them.")
    coordinates = table[:, :-1]
    is_outside = ((coordinates < 0) | (coordinates >= shape)).any(axis=1)
    if len(outside := coordinates[is_outside]):
        raise InputError(
            f"{name}: the point {format_offset([*map(int, outside[0])])} lies outside {format_shape(shape)}. "
            "Coordinates count from 0. Correct it, or specify a larger --shape."
        )


def _read_table(path: str, ndim: int) -> Floats:
    """Leading text is a title or a header. A header's names give the order of the columns."""
    try:
        lines = Path(path).read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None
    rows = {number: cells for number, line in enumerate(lines, 1) if any(cells := _split_cells(line))}
    start = next((number for number, cells in rows.items() if sum(map(_is_number, cells)) >= 2), len(lines) + 1)
    header = next((rows[number] for number in reversed(rows) if number < start), [])
    columns = _find_columns(path, header, ndim)
    table = []
    for number, cells in rows.items():
        if number >= start:
            values = [cells[column] for column in columns if column < len(cells)] if columns else [*filter(None, cells)]
            if len(values) != ndim + 1 or not all(map(_is_number, values)):
                raise InputError(f"{path}: line {number} must have a {', '.join(_AXES[-ndim:])} and value. Correct it.")
            table.append(values)
    return np.array(table, float)


def _find_columns(path: str, header: list[str], ndim: int) -> list[int]:
    """Return the columns of the coordinates and the value, or none if `header` names no axis."""
    axis_columns = {_AXES_BY_HEADER[name]: column for column, name in enumerate(header) if name in _AXES_BY_HEADER}
    if not axis_columns:
        return []
    if "value" in header:
        value_columns = [header.index("value")]
    else:
        value_columns = [column for column, name in enumerate(header) if name and name not in _AXES_BY_HEADER]
    axes = _AXES[-ndim:]
    if set(axis_columns) != set(axes) or len(value_columns) != 1:
        raise InputError(f"{path} must have the columns {', '.join(axes)} and value. Correct its header.")
    return [axis_columns[axis] for axis in axes] + value_columns


def _split_cells(line: str) -> list[str]:
    cells = _DELIMITER.split(line) if _DELIMITER.search(line) else line.split()
    return [cell.strip().strip("\"'").strip().lower() for cell in cells]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9]+\.?[0-9]*(e[-+]?[0-9]+)?", cell))
