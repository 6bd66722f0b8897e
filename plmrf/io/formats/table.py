"""The structure of a text table as programs, spreadsheets and people write it: separator, header and data lines."""

import csv
import re
from dataclasses import dataclass

import numpy as np

from plmrf.io.reader import UnreadableError

_WORD_VALUES = {"true": 1.0, "false": 0.0} | dict.fromkeys(("", "na", "n/a", "#n/a", "null"), np.nan)
_CONTENT = re.compile(r"[^\s,;|\"]")
# A line that starts with a spreadsheet's error, such as #N/A or #REF!, is data.
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")
_QUOTED = re.compile(r'"[^"]*"')
_DECIMAL_COMMA_ROW = re.compile(r"\s*(-?\d+(,\d+)?\s+)+-?\d+(,\d+)?\s*")
# Short runs of other digits are more likely to be one column of numbers.
_DIGIT_ROW = re.compile(r"\s*([01]{2,}|\d{8,})\s*")
_NUMBER_LIST = re.compile(r"-?[\d.]+([,;|]-?[\d.]+)+")
_PROBE_LINE_COUNT = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class Table:
    lines: list[str]  # the data lines
    line_numbers: list[int]
    separator: str | None  # None: whitespace
    header: list[str]
    columns: range  # the cells of a line that hold data: not row names, nor padding


def decode_lines(content: bytes) -> list[str]:
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise UnreadableError("is not UTF-8 text. Save it again as UTF-8.")
    return text.splitlines()


def parse_table(content: bytes, *, expects_gaps: bool = False) -> Table:
    """Rows and last columns of empty cells are padding, unless empty cells represent missing values."""
    all_lines = decode_lines(content)
    line_numbers = [number for number, line in enumerate(all_lines, 1) if not is_blank(line)]
    comment_numbers = {number for number in line_numbers if _COMMENT.match(all_lines[number - 1])}
    lines = [all_lines[number - 1] for number in line_numbers if number not in comment_numbers]
    if not lines:
        raise UnreadableError("holds no numbers. Check the file.")
    separator = find_separator(lines)
    if separator is None and _has_digit_rows(lines):
        all_lines = [" ".join(line.strip()) if line.strip().isdecimal() else line for line in all_lines]
    comment_numbers = {number for number in comment_numbers if not _is_record(all_lines[number - 1], lines, separator)}
    line_numbers = [number for number in line_numbers if number not in comment_numbers]
    lines = [all_lines[number - 1] for number in line_numbers]

    rows = [split_cells(line, separator) for line in lines[:_PROBE_LINE_COUNT]]
    start = _find_first_data_row(rows)
    header, first_column = _find_header(rows[:start], rows[start:], separator)
    header_end = line_numbers[start - 1] if start else 0
    lines, line_numbers = lines[start:], line_numbers[start:]
    width = full_width = len(rows[start])
    while width > 1 and not any(header[width - 1 : width]) and _is_empty_from(lines, separator, width - 1):
        width -= 1
    empty_row_numbers = [
        number
        for number, line in enumerate(all_lines[header_end:], header_end + 1)
        if separator and separator in line and is_blank(line)
    ]
    if (empty_row_numbers or width < full_width) and (
        expects_gaps or not all(all(split_cells(line, separator)[first_column:width]) for line in lines)
    ):
        line_numbers, width = sorted(line_numbers + empty_row_numbers), full_width
        lines = [all_lines[number - 1] for number in line_numbers]
    columns = range(first_column, width)
    return Table(lines=lines, line_numbers=line_numbers, separator=separator, header=header, columns=columns)


def is_blank(line: str) -> bool:
    return not _CONTENT.search(line)


def find_separator(lines: list[str]) -> str | None:
    """Return the first separator that most lines contain. The comma is last, since it may be a decimal mark."""
    probe = lines[:_PROBE_LINE_COUNT]
    probe = [_QUOTED.sub("0", line) for line in probe[len(probe) // 2 :]]
    for separator in ";\t|,":
        if 2 * sum(separator in line for line in probe) > len(probe):
            is_decimal_mark = separator == "," and all(map(_DECIMAL_COMMA_ROW.fullmatch, probe))
            is_alignment = separator == "\t" and any(re.search(r"\d +\d", line) for line in probe)
            return None if is_decimal_mark or is_alignment else separator
    return None


def split_cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return [cell.strip('"') for cell in line.split()]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def parse_number(cell: str) -> float | None:
    try:
        # Python's float accepts 3_4, which is a name.
        return None if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return _WORD_VALUES.get(cell.lower())


def _has_digit_rows(lines: list[str]) -> bool:
    probe = lines[-_PROBE_LINE_COUNT:]
    return 2 * sum(bool(_DIGIT_ROW.fullmatch(line)) for line in probe) > len(probe)


def _is_record(line: str, data_lines: list[str], separator: str | None) -> bool:
    """Return whether a line that starts with # has the form of the data, as CSV has no comments."""
    if separator is None or line.lstrip().startswith("# "):
        return False
    return len(split_cells(line, separator)) == len(split_cells(data_lines[-1], separator))


def _find_first_data_row(rows: list[list[str]]) -> int:
    """Skip the title lines and the header, which precede the first row that has numbers where the last rows do."""
    number_counts = [sum(parse_number(cell) is not None for cell in row if cell) for row in rows]
    last_counts = sorted(number_counts[len(rows) // 2 :])
    median_count = last_counts[len(last_counts) // 2]
    if not median_count:
        raise UnreadableError("holds no table of numbers. Check the file.")
    start = 0
    while number_counts[start] <= median_count / 2 and _has_text(rows[start]):
        start += 1
    # pandas and spreadsheets number the columns that have no names.
    names = [cell for cell in rows[start] if cell]
    is_numbered = len(names) > 2 and any(names == [*map(str, range(base, base + len(names)))] for base in (0, 1))
    return start + 1 if is_numbered and start < len(rows) - 1 and rows[start + 1] != rows[start] else start


def _has_text(row: list[str]) -> bool:
    return any(parse_number(cell) is None and not _NUMBER_LIST.fullmatch(cell) for cell in row)


def _find_header(title_rows: list[list[str]], rows: list[list[str]], separator: str | None) -> tuple[list[str], int]:
    """Return the header, and the index of the first column after any row names."""
    # Titles are sparse, and a row of units follows the header, so the header is the first of the fullest rows.
    candidates = [row for row in title_rows if len(row) == len(title_rows[-1])]
    header = max(candidates, key=lambda row: sum(map(bool, row)), default=[])
    has_unique_first_cells = len({row[0] for row in rows}) == len(rows)
    if len(header) == len(rows[0]) - 1 and separator in (None, "\t") and has_unique_first_cells:
        header = ["", *header]
    return header, 1 if len(header) == len(rows[0]) and not header[0] and has_unique_first_cells else 0


def _is_empty_from(lines: list[str], separator: str | None, column: int) -> bool:
    return not any(any(split_cells(line, separator)[column:]) for line in lines)
