"""Labels in text: a column of a table, or a file with one label per line."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from plmrf.core.arrays import Array
from plmrf.io.formats.table import decode_lines, find_separator, is_blank, parse_number, split_cells
from plmrf.io.reader import UnreadableError

_MAX_TITLE_LINE_COUNT = 5


def parse_labels(cells: list[str]) -> Array:
    """Return integers or floats if every cell is a number and no two different cells become equal; else strings."""
    distinct_cells = {cell.removesuffix(".0") for cell in set(cells)}
    if all(re.fullmatch(r"[-+.\deE]+", cell) for cell in distinct_cells):
        has_only_digits = all(cell.isdecimal() for cell in cells)
        # An id that overflows int64 stays text, since a float would round it.
        for dtype in (np.int64,) if has_only_digits else (np.int64, np.float64):
            with suppress(ValueError, OverflowError):
                numbers = np.array(cells).astype(dtype)
                if len(np.unique(numbers)) == len(distinct_cells):
                    return numbers
    return np.array(cells)


def parse_label_file(content: bytes, count_images: Callable[[], int]) -> Array:
    """Return the labels of a file with one column or one row, without its title and header lines."""
    lines = [line for line in decode_lines(content) if not is_blank(line) and not line.lstrip().startswith("# ")]
    if not lines:
        raise UnreadableError("holds no labels. Check the file.")
    separator = find_separator(lines)
    if len(lines) == 1:
        return parse_labels([cell for cell in split_cells(lines[0], separator) if cell])
    # Labels may contain spaces, so whitespace does not separate columns.
    rows = [split_cells(line, separator or "\t") for line in lines]
    has_row_names = not rows[0][0] and len(rows[0]) == 2
    rows = [row[1:] for row in rows] if has_row_names else rows
    if any(any(row[1:]) for row in rows[_MAX_TITLE_LINE_COUNT:] or rows[-1:]):
        raise UnreadableError("has several columns. Save one column, with one label per image.")
    cells = [row[0] if row else "" for row in rows]
    # A header looks like a label, so only a surplus over the image count identifies it.
    counts = Counter(cells)
    is_title = [counts[cell] == 1 and parse_number(cell) is None for cell in cells[:_MAX_TITLE_LINE_COUNT]]
    if has_row_names:
        cells = cells[1:]
    elif is_title[0] and 0 < (surplus := len(cells) - count_images()) <= len(is_title) and all(is_title[:surplus]):
        cells = cells[surplus:]
    return parse_labels(cells)
