"""Text files of numbers: one lattice, a sequence of frames, or one image per row."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np

from plmrf.core.arrays import Array
from plmrf.io.formats.label_text import parse_labels
from plmrf.io.formats.table import Table, parse_number, parse_table, split_cells
from plmrf.io.reader import ArrayReader, ReadRequest, UnreadableError
from plmrf.io.source import Source

_SHORT_DECIMAL = re.compile(r"\d(\.\d{1,8})?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")
# Fewer consecutive values could be labels, and narrower tables are usually metadata.
_MIN_INDEX_LENGTH = 5
_MIN_LATTICE_SIDE = 8


def read_text(source: Source, request: ReadRequest) -> Iterator[ArrayReader]:
    table = parse_table(source.read_bytes(), expects_gaps=request.expects_gaps)
    label_columns = {name: column for name in request.label_names if (column := _find_column(table, name)) is not None}
    columns = [
        column for column in table.columns[request.columns or slice(None)] if column not in label_columns.values()
    ]
    if not columns:
        raise UnreadableError(f"has {len(table.columns)} columns, and none is selected. Correct --columns.")
    values = _parse_values(table, columns)
    if not request.is_covariate and request.columns is None:
        _check_index_column(values)
    labels = {name: parse_labels(_get_cells(table, column)) for name, column in label_columns.items()}
    frames = _split_frames(table, values, request)
    yield ArrayReader.from_array(frames, labels=labels, is_text=True, has_stated_axes=frames.ndim == 3)


def is_lattice(source: Source) -> bool:
    """Return whether `source` is a table of numbers that is large enough to be an image."""
    try:
        table = parse_table(source.read_bytes())
        return min(_parse_values(table, table.columns).shape) >= _MIN_LATTICE_SIDE
    except Exception:
        return False


def _find_column(table: Table, name: str) -> int | None:
    """Return the cell index of the column with this name, or with this number counted from 0."""
    names = [cell.lower() for cell in table.header]
    if name.lower() in names:
        return names.index(name.lower())
    with suppress(ValueError, IndexError):
        return table.columns[int(name)]
    return None


def _get_cells(table: Table, column: int) -> list[str]:
    return [split_cells(line, table.separator)[column] for line in table.lines]


def _parse_values(table: Table, columns: Sequence[int]) -> Array:
    if list(columns) == list(table.columns) and (values := _parse_fixed_width(table)) is not None:
        return values
    _check_row_lengths(table)
    for dtype in (np.uint8, np.float64):
        with suppress(ValueError, OverflowError):
            return np.loadtxt(table.lines, dtype, None, table.separator, usecols=columns, ndmin=2, quotechar='"')
    rows = [split_cells(line, table.separator) for line in table.lines]
    comma_cells = [row[column] for row in rows for column in columns if "," in row[column]]
    if comma_cells and table.separator != ";" and all(map(_THOUSANDS.fullmatch, comma_cells)):
        raise UnreadableError(
            f"has {comma_cells[0]!r}, whose comma may mark thousands or decimals. Save it without thousands "
            "separators, and with decimal points."
        )
    return np.array([_parse_row(row, columns, number) for row, number in zip(rows, table.line_numbers)])


def _parse_fixed_width(table: Table) -> Array | None:
    """The fast path: if every cell is like 1 or 0.25 and has the same length, the digits are at fixed offsets."""
    separator = table.separator or " "
    first_cell = table.lines[0].partition(separator)[0]
    stride = len(first_cell) + 1
    line_length = stride * len(table.columns) - 1
    if not _SHORT_DECIMAL.fullmatch(first_cell):
        return None
    if any(len(line) != line_length or not line.isascii() for line in table.lines):
        return None
    content = (separator.join(table.lines) + separator).encode()
    *characters, separators = np.frombuffer(content, np.uint8).reshape(-1, stride).T
    if len(first_cell) > 1 and (characters.pop(1) != ord(".")).any():
        return None
    digits = [character - np.uint8(ord("0")) for character in characters]
    if (separators != ord(separator)).any() or max(digit.max() for digit in digits) > 9:
        return None
    integers = reduce(lambda total, digit: total * np.uint32(10) + digit, digits).reshape(len(table.lines), -1)
    return integers / 10 ** (len(digits) - 1) if len(digits) > 1 else integers


def _check_row_lengths(table: Table) -> None:
    separator, width = table.separator, table.columns.stop
    for line, number in zip(table.lines, table.line_numbers):
        if separator and line.count(separator) == width - 1 and '"' not in line:
            continue
        cells = split_cells(line, separator)
        if len(cells) < width or any(cells[width:]):
            raise UnreadableError(
                f"has {len(cells)} values on line {number}, but {width} on line {table.line_numbers[0]}. "
                "Give all rows the same length, with a separator between values."
            )


def _parse_row(cells: list[str], columns: Sequence[int], line_number: int) -> list[float]:
    values = []
    for column in columns:
        if (value := parse_number(cells[column])) is None:
            raise UnreadableError(
                f"has {cells[column][:20]!r} on line {line_number}, column {column + 1}, where a number is "
                "expected. Correct it, or exclude that column with --columns."
            )
        values.append(value)
    return values


def _check_index_column(values: Array) -> None:
    """Refuse a first column of row numbers or evenly spaced coordinates, which any threshold would turn into pixels."""
    steps = np.diff(values[:, 0].astype(float))
    if len(values) >= _MIN_INDEX_LENGTH and values.shape[1] > 1 and steps[0] and np.allclose(steps, steps[0]):
        raise UnreadableError(
            f"has a first column that runs from {values[0, 0]:g} to {values[-1, 0]:g} like an index or a coordinate. "
            "Exclude it with --columns 1:, or confirm that it holds pixels with --columns 0:."
        )


def _split_frames(table: Table, values: Array, request: ReadRequest) -> Array:
    """Split a sequence of frames by --shape. Equal blocks between blank or comment lines require that option."""
    row_count, column_count = values.shape
    block_ends = np.flatnonzero(np.diff(table.line_numbers) > 1) + 1
    block_lengths = np.diff([0, *block_ends, row_count]).tolist()
    # The last of several frames may be incomplete.
    complete_lengths = set(block_lengths[:-1] if len(block_lengths) > 2 else block_lengths)
    frame_height = block_lengths[0] if len(block_lengths) > 1 and len(complete_lengths) == 1 else 1
    if request.shape is None and frame_height == 1:
        return values
    if request.shape is not None:
        height, width = request.shape[-2:]
        if width != column_count or height in (1, row_count) or row_count % height:
            return values
        if frame_height in (1, height):
            return values.reshape(-1, height, width)
    raise UnreadableError(
        f"has {len(block_lengths)} blocks of {frame_height} rows between blank or comment lines. Specify --shape "
        f"{frame_height}x{column_count} if they are frames, or --shape {row_count}x{column_count} for one lattice."
    )
