"""Text for shapes, counts, lists and JSON."""

import json
from collections.abc import Sequence
from typing import Any


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def format_offset(offset: Sequence[int]) -> str:
    return f"({','.join(map(str, offset))})"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[str], max_count: int = 5) -> str:
    remainder = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + remainder


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align the first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def format_json(value: Any, indent: str = "") -> str:
    """Return indented JSON with each innermost list on one line, so that a map keeps its rows."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {format_json(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and _is_multiline_item(value[0]):
        return "[\n" + ",\n".join(inner + format_json(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)


def _is_multiline_item(item: Any) -> bool:
    """Offsets and ranges are short enough to share a line."""
    return isinstance(item, dict) or (
        isinstance(item, list) and (len(item) > 3 or any(isinstance(part, list) for part in item))
    )
