"""CSV output."""

import csv
import io
import re
from collections.abc import Iterable, Mapping

from plmrf.core.arrays import Array
from plmrf.io.atomic import FilePath, write_atomically


def write_table(path: FilePath, parts: Iterable[Mapping[str, Array]]) -> None:
    """Write the rows of each mapping of columns, after one header. NaN becomes an empty cell."""
    with write_atomically(path) as file:
        for index, columns in enumerate(parts):
            text = io.StringIO()
            writer = csv.writer(text)
            if index == 0:
                writer.writerow(map(_format_cell, columns))
            writer.writerows(zip(*(map(_format_cell, values.tolist()) for values in columns.values())))
            file.write(text.getvalue().encode(errors="replace"))


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        return _escape_csv_formula(value)
    is_nan = value != value
    return None if is_nan else value


def _escape_csv_formula(text: str) -> str:
    """A spreadsheet evaluates a cell that starts like a formula, unless a quote precedes it."""
    is_formula = text.lstrip(" ").startswith(tuple("=+-@\t\r\n")) and not re.fullmatch(r"-[0-9]+(\.[0-9]+)?", text)
    return f"'{text}" if is_formula else text
