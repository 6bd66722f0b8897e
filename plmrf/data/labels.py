"""One label per image: where labels come from, and how --where compares them."""

import copy
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
lazy import unicodedata

import numpy as np

from plmrf.core.arrays import Array, Mask
from plmrf.core.errors import InputError, emit_warning
from plmrf.core.formatting import format_list, format_shape
from plmrf.data.config import LabelFilter, LabelSource
from plmrf.data.decoding import Decoder
from plmrf.data.raw_batch import RawBatch
from plmrf.io.reader import ReadRequest, UnreadableError
from plmrf.io.registry import TEXT, identify_format, open_readers
from plmrf.io.sources import find_sources
lazy from plmrf.io.formats import label_text

_DIRECTORY_SOURCE = "directory"
# Case distinguishes short labels, such as the letters a and A or the genotypes Aa and AA.
_MAX_CASE_SENSITIVE_LENGTH = 2
_MAX_LISTED_LABEL_COUNT = 12


def format_label(value: Any) -> str:
    """Return the canonical text of a label: 3, 3.0 and "3" agree, and a float keeps the precision of its dtype."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, bool | np.bool_) or (isinstance(value, float | np.floating) and value.is_integer()):
        value = int(value)
    return str(value).strip()


def format_labels(values: Array) -> Array:
    distinct, indices = np.unique(values, return_inverse=True)
    return np.array([*map(format_label, distinct)])[indices]


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Return the distinct labels in numerical order, or in alphabetical order if any is not a number."""
    distinct = sorted(set(map(str, labels)))
    try:
        return sorted(distinct, key=float)
    except ValueError:
        return distinct


class LabelReader:
    """Adds the labels of one source to the batches whose file does not hold them."""

    def __init__(self, source: LabelSource, decoder: Decoder) -> None:
        self._name = source.name
        self._decoder = decoder
        self._labels = source.values

    def attach_labels(self, batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
        image_count = 0
        for batch in batches:
            images = slice(image_count, image_count + len(batch.values))
            image_count = images.stop
            if self._name in batch.labels:
                yield batch
            elif len(labels := self._get_labels(batch, images)) == len(batch.values):
                yield copy.replace(batch, labels={**batch.labels, self._name: labels})
        # Batches beyond the last label were skipped, so that the message has the full image count.
        if self._labels is not None and len(self._labels) != image_count:
            raise InputError(
                f"{self._name} has {len(self._labels):,} labels for {image_count:,} images. Specify matching labels."
            )

    def _get_labels(self, batch: RawBatch, images: slice) -> Array:
        if self._name == _DIRECTORY_SOURCE:
            sources = [self._decoder.sources[index] for index in batch.ids[:, 0]]
            if any(source.array is not None for source in sources):
                raise InputError("An array is in no directory. Specify its labels as an array or a file.")
            return np.array([os.path.basename(os.path.dirname(os.path.abspath(source.name))) for source in sources])
        if self._labels is None:
            self._labels = self._read_label_file()
        return self._labels[images]

    def _read_label_file(self) -> Array:
        if not os.path.exists(self._name) or os.path.isdir(self._name):
            raise InputError(f"{self._name} is not a label file, nor an array or column of the data. Check the name.")
        source = find_sources(self._name).sources[0]
        try:
            if identify_format(source) is TEXT:
                return label_text.parse_label_file(source.read_bytes(), self._decoder.count_images)
            labels = np.concatenate([reader.read_all() for reader in open_readers(source, ReadRequest())])
            if labels.size != max(labels.shape):
                raise UnreadableError(f"has shape {format_shape(labels.shape)}. Specify one label per image.")
        except Exception as error:
            raise source.explain_failure(error) from error
        return np.asarray(labels).ravel()


def filter_by_label(batches: Iterable[RawBatch], label_filter: LabelFilter) -> Iterator[RawBatch]:
    """Keep the images whose label is one of the filter's values."""
    name, requested = label_filter.source.name, label_filter.values
    listed_labels: set[str] = set()
    matched_values: set[str] = set()
    for batch in batches:
        labels, label_indices = np.unique(batch.labels[name], return_inverse=True)
        texts = np.array([format_label(label) for label in labels])
        matches = np.array([_match_label(labels, texts, value) for value in requested])
        matched_values.update(value for value, row in zip(requested, matches) if row.any())
        is_selected = matches.any(axis=0)
        _check_spelling(texts[~is_selected].tolist(), label_filter)
        if len(listed_labels) <= _MAX_LISTED_LABEL_COUNT:
            listed_labels.update(texts.tolist())
        if is_selected.any():
            yield batch.take_images(np.flatnonzero(is_selected[label_indices]))
    if unmatched_values := [value for value in requested if value not in matched_values]:
        contents = format_list(sorted(listed_labels, key=lambda text: (len(text), text)), _MAX_LISTED_LABEL_COUNT)
        message = f"No image has the label {', '.join(unmatched_values)}: {name} holds {contents}."
        if not matched_values:
            raise InputError(f"{message} Correct --where.")
        emit_warning(message)


def _match_label(labels: Array, texts: Array, value: str) -> Mask:
    """Compare strings exactly, and numbers in their stored dtype."""
    if labels.dtype.kind in "biuf":
        value = {"true": "1", "false": "0"}.get(value.lower(), value)
        for number_type in (int, labels.dtype.type if labels.dtype.kind == "f" else float):
            with suppress(ValueError), np.errstate(over="ignore"):
                return texts == format_label(number_type(value))
    return texts == value


def _check_spelling(unselected_labels: list[str], label_filter: LabelFilter) -> None:
    values = {
        _normalise_spelling(value): value for value in label_filter.values if len(value) > _MAX_CASE_SENSITIVE_LENGTH
    }
    for label in unselected_labels:
        if value := values.get(_normalise_spelling(label)):
            raise InputError(
                f"{label_filter.source.name} has the label {label}, which differs from {value} only in case or form. "
                f"Specify {value},{label} in --where to select both, or rename one."
            )


def _normalise_spelling(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")
