"""Checks on the JSON values of a model file."""

import json
from collections.abc import Collection
from enum import StrEnum
from typing import Any
lazy import difflib

import numpy as np

from plmrf.core.arrays import Floats, Json

MAX_COEFFICIENT = 1e6


class MalformedError(Exception):
    """The message is a clause that follows the document's name."""

    remedy = "Correct it, or fit the model again."


class UnsupportedVersionError(MalformedError):
    remedy = "Upgrade plmrf."


def parse_json(text: bytes) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"it is not valid JSON ({error})") from error


def require_condition(condition: object, finding: str) -> None:
    if not condition:
        raise MalformedError(finding)


def parse_numbers(value: Any, key: str, max_magnitude: float = MAX_COEFFICIENT) -> Floats:
    try:
        numbers = np.array(value)
    except ValueError:
        raise MalformedError(f'the rows of "{key}" differ in length') from None
    require_condition(numbers.dtype.kind in "iuf", f'"{key}" is missing or holds something other than numbers')
    require_condition(
        (np.abs(numbers) < max_magnitude).all(), f'"{key}" must be finite and below {max_magnitude:g} in magnitude'
    )
    return numbers.astype(float)


def parse_choice[Choice: StrEnum](value: Any, key: str, choices: type[Choice]) -> Choice:
    text = str(value).strip().lower()
    require_condition(text in choices, f'"{key}" must be one of {", ".join(choices)}, got {value!r}')
    return choices(text)


def check_keys(mapping: Json, known_keys: Collection[str], prefix: str = "") -> None:
    for key in map(str, mapping):
        if key not in known_keys:
            matches = [name for name in known_keys if name.lower() == key.lower()] or difflib.get_close_matches(
                key, known_keys
            )
            hint = f'did you mean "{matches[0]}"?' if matches else f"the keys are {', '.join(known_keys)}"
            raise MalformedError(f'"{prefix}{key}" is not a key of a model ({hint})')


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> Json:
    require_condition(len(dict(pairs)) == len(pairs), "an object in it repeats a key")
    return dict(pairs)
