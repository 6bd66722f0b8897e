"""The public `Evaluation`: totals over the images, with access to each image's scores."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmrf.core.arrays import Array, Integers, Json
from plmrf.evaluation.scores import ScoreTable
from plmrf.evaluation.summary import SCORES
from plmrf.io.tables import write_table
from plmrf.models.model import Model
lazy from plmrf.evaluation.checks import CheckResult


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation(Mapping[str, Any]):
    """A read-only mapping over `summary`, which is what `plmrf evaluate --json` prints."""

    summary: Json
    model: Model
    data_title: str
    table: ScoreTable
    get_image_name: Callable[[Integers], str]
    check_result: CheckResult | None = None

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.summary)

    def __len__(self) -> int:
        return len(self.summary)

    def __repr__(self) -> str:
        return f"<plmrf.Evaluation of {self['images']} images>"

    def per_image(self) -> dict[str, Array]:
        """Return the columns of the per-image CSV file, as arrays."""
        parts = list(self._iterate_public_columns())
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def save_per_image(self, path: str | os.PathLike[str]) -> None:
        write_table(path, self._iterate_public_columns())

    def find_extreme_images(self, column: str, count: int, *, is_descending: bool = False) -> list[tuple[str, float]]:
        """Return the names and values of the `count` images with the lowest or highest values in `column`."""
        ids, values = np.empty((0, 3), int), np.empty(0)
        for columns in self.table.iterate_columns():
            ids, values = np.concatenate([ids, columns["ids"]]), np.concatenate([values, columns[column]])
            order = np.argsort(-values if is_descending else values, stable=True)[:count]
            ids, values = ids[order], values[order]
        return [(self.get_image_name(row), float(value)) for row, value in zip(ids, values) if not np.isnan(value)]

    def _iterate_public_columns(self) -> Iterator[dict[str, Array]]:
        first_index = 0
        for columns in self.table.iterate_columns():
            count = len(columns["ids"])
            yield {
                "image": np.arange(first_index, first_index + count),
                "source": np.array([self.get_image_name(row) for row in columns["ids"]], object),
                "pixels": columns["pixel_count"].astype(int),
                **{
                    name: columns.get(name, np.full(count, np.nan)) for name in ("share_of_ones", "error_rate", *SCORES)
                },
            }
            first_index += count
