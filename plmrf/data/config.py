"""The options that specify how to read data."""

import math
import operator
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, TypedDict

import numpy as np

from plmrf.core.arrays import Array, Json, Shape
from plmrf.core.errors import OptionError
from plmrf.core.options import Boundary


class ReadingOptions(TypedDict, total=False):
    """Keywords named after the command-line options. Each also accepts that option's text."""

    variable: str | None
    columns: str | slice | None
    shape: str | Sequence[int] | None
    transpose: bool | None
    volume: bool
    where: str | Array | Sequence[bool] | None
    select: str | int | slice | tuple[int | slice, ...] | None
    tile: str | Sequence[int] | None
    ignore: str | float | Sequence[str | float] | None
    threshold: float | None
    foreground: str | float | Sequence[str | float] | None
    invert: bool | None


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainingRecord:
    """What reading needs to know about the model that the data is for."""

    name: str
    record: Json  # the model's `data` record; empty if it has none
    ndim: int
    shape: Shape | None = None  # the shape that a per-pixel model fixes

    def get_option(self, key: str) -> Any:
        return (self.record.get("reading") or {}).get(key)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class LabelSource:
    name: str  # a label file, an array or column of the data, or "directory"
    values: Array | None = None  # the labels, if they were passed as an array


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelFilter:
    source: LabelSource
    values: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadConfig:
    """The validated `ReadingOptions`, followed by the context in which they apply."""

    variable: str | None = None
    columns: slice | None = None
    shape: Shape | None = None
    transpose: bool = False
    volume: bool = False
    where: LabelFilter | None = None
    select: tuple[slice, ...] = ()
    tile: Shape | None = None
    ignore: tuple[float, ...] = ()
    threshold: float | None = None
    foreground: tuple[float, ...] = ()
    invert: bool = False

    labels: LabelSource | None = None
    training: TrainingRecord | None = None
    role: Literal["data", "mask", "covariate"] = "data"
    band: int | None = None  # counted from 1
    expects_gaps: bool = False  # empty text cells are missing values, even entire rows of them
    separates_volumes: bool = False  # a file whose format states that it is a volume is not stacked onto others

    @property
    def label_sources(self) -> list[LabelSource]:
        return [source for source in (self.where and self.where.source, self.labels) if source]

    @property
    def has_explicit_rule(self) -> bool:
        """Whether --foreground or --threshold specifies the binarisation."""
        return bool(self.foreground) or self.threshold is not None

    @classmethod
    def parse(cls, options: ReadingOptions, training: TrainingRecord | None = None) -> Self:
        if unknown_keys := options.keys() - _PARSERS.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown_keys)!r}")
        values = {key: _PARSERS[key](value, f"--{key}") for key, value in options.items() if value is not None}
        if training:
            _check_orientation_flags(training, values)
            values["volume"] = values.get("volume") or training.ndim == 3
        config = cls(**values, training=training, expects_gaps=any(map(math.isnan, values.get("ignore", ()))))
        if config.threshold is not None and config.foreground:
            raise OptionError("--threshold and --foreground both specify which pixels are 1. Remove one of them.")
        if not np.isfinite(config.foreground).all():
            raise OptionError(f"--foreground must be finite, got {options['foreground']!r}.")
        if config.tile and len(config.tile) != (3 if config.volume else 2):
            raise OptionError(f"--tile must be RxC, or DxRxC with --volume, got {options['tile']!r}.")
        if config.select and (config.select[0].step or 1) < 0:
            raise OptionError("--select cannot reverse the images. Their order does not change θ.")
        return config

    def check_boundary(self, boundary: Boundary) -> None:
        """A part of a torus is not a torus, because its opposite edges are not neighbours."""
        lattice_slices = self.select if self.volume else self.select[1:]
        if boundary is Boundary.PERIODIC and (self.tile or any(part != slice(None) for part in lattice_slices)):
            raise OptionError(
                f"A part that {'--tile' if self.tile else '--select'} cuts from a torus is not periodic. Use the whole "
                "images or a free boundary. If each part is a torus, write the parts with `plmrf convert` first."
            )

    def build_record(self) -> Json:
        """Return the options that differ from their defaults, for the model file."""
        defaults = {field.name: field.default for field in fields(self)}
        return {key: _convert_to_json(getattr(self, key)) for key in _PARSERS if getattr(self, key) != defaults[key]}


def parse_shape(value: str | Sequence[int], option_name: str) -> Shape:
    try:
        sides = map(int, re.split("[x×,]", value.lower())) if isinstance(value, str) else map(operator.index, value)
        shape = tuple(sides)
    except TypeError, ValueError:
        shape = ()
    if len(shape) not in (2, 3) or min(shape) < 1:
        raise OptionError(f"{option_name} must be positive sizes such as 28x28 or 64x64x64, got {value!r}.")
    return shape


def parse_label_source(value: Any, option_name: str) -> LabelSource:
    if isinstance(value, str | os.PathLike):
        return LabelSource(name=os.fspath(value))
    labels = np.asarray(value)
    labels = labels.astype(str) if labels.dtype.hasobject else labels
    if not labels.ndim or labels.size != max(labels.shape):
        raise OptionError(f"{option_name} must have one value per image, got an array of shape {labels.shape}.")
    return LabelSource(name=f"the {option_name.lstrip('-')} array", values=labels.ravel())


def _check_orientation_flags(training: TrainingRecord, values: dict[str, Any]) -> None:
    """Inversion and transposition depend on the files, so they are neither inherited nor assumed to be off."""
    for flag in ("invert", "transpose"):
        if training.get_option(flag) and flag not in values:
            raise OptionError(
                f"{training.name} was fitted with --{flag}. Specify --{flag} for files like its training data, "
                f"or --no-{flag} for files that plmrf wrote."
            )


def _parse_slice(value: Any) -> slice:
    if isinstance(value, str):
        bounds = [int(bound) if bound.strip() else None for bound in value.split(":")]
        value = slice(*bounds) if len(bounds) > 1 or bounds[0] is None else bounds[0]
    if not isinstance(value, slice):
        index = operator.index(value)
        return slice(index, None if index == -1 else index + 1)
    value.indices(0)  # Raises for a bound that is not an integer, and for a step of 0.
    return slice(*(bound if bound is None else int(bound) for bound in (value.start, value.stop, value.step)))


def _parse_slices(value: Any, option_name: str) -> tuple[slice, ...]:
    if isinstance(value, str):
        parts: Sequence[Any] = value.strip("[] ").split(",")
    else:
        parts = value if isinstance(value, tuple) else [value]
    try:
        return tuple(map(_parse_slice, parts))
    except TypeError, ValueError:
        raise OptionError(f"{option_name} must be NumPy slices such as 100:200 or ::10,0:64, got {value!r}.") from None


def _parse_columns(value: Any, option_name: str) -> slice:
    if len(slices := _parse_slices(value, option_name)) != 1:
        raise OptionError(f"{option_name} must be one range such as 1:785, got {value!r}.")
    return slices[0]


def _parse_numbers(value: Any, option_name: str) -> tuple[float, ...]:
    try:
        items = np.ravel(sorted(value) if isinstance(value, set | frozenset) else value).tolist()
        return tuple(
            float(number) for item in items for number in (item.split(",") if isinstance(item, str) else [item])
        )
    except TypeError, ValueError:
        raise OptionError(f"{option_name} must be numbers such as 255, 1,2 or nan, got {value!r}.") from None


def _parse_threshold(value: Any, option_name: str) -> float:
    if len(numbers := _parse_numbers(value, option_name)) != 1 or not math.isfinite(numbers[0]):
        raise OptionError(f"{option_name} must be one finite number, got {value!r}.")
    return numbers[0]


def _parse_where(value: Any, option_name: str) -> LabelFilter:
    if isinstance(value, str):
        name, _, labels = value.rpartition("=")
        if name and labels:
            return LabelFilter(source=LabelSource(name=name), values=tuple(map(str.strip, labels.split(","))))
    elif np.asarray(value).dtype == bool:
        return LabelFilter(source=parse_label_source(value, option_name), values=("1",))
    raise OptionError(f"{option_name} must be SOURCE=VALUE, such as labels.npy=3, or a boolean array, got {value!r}.")


def _parse_flag(value: Any, option_name: str) -> bool:
    if not np.isscalar(value) or value not in (False, True):
        raise OptionError(f"{option_name} must be True or False, got {value!r}.")
    return bool(value)


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, LabelFilter):
        return f"{os.path.basename(value.source.name)}={','.join(value.values)}"
    if isinstance(value, slice):
        return ":".join("" if bound is None else str(bound) for bound in (value.start, value.stop, value.step))
    if isinstance(value, tuple):
        return [_convert_to_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "variable": lambda value, option_name: str(value),
    "columns": _parse_columns,
    "shape": parse_shape,
    "transpose": _parse_flag,
    "volume": _parse_flag,
    "where": _parse_where,
    "select": _parse_slices,
    "tile": parse_shape,
    "ignore": _parse_numbers,
    "threshold": _parse_threshold,
    "foreground": _parse_numbers,
    "invert": _parse_flag,
}
