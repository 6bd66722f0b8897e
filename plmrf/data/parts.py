"""The images of one file, as parts, and the joining of parts into batches."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Array, Mask
from plmrf.core.limits import BATCH_PIXELS
from plmrf.data.config import ReadConfig
from plmrf.data.layout import is_table, read_lattices, select_columns
from plmrf.data.raw_batch import DEFAULT_PROVENANCE, Provenance, RawBatch, concatenate_arrays
from plmrf.io.reader import ArrayReader, ReadRequest, UnreadableError
from plmrf.io.registry import PNG, get_format_by_name, open_readers
from plmrf.io.source import Source
lazy from plmrf.io.formats import png


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Part:
    """Consecutive images of one file."""

    file_index: int
    first_frame: int
    values: Array
    provenance: Provenance = DEFAULT_PROVENANCE
    mask: Mask | None = None
    no_data: Mask | None = None
    labels: Mapping[str, Array] = frozendict()
    conventions: Mapping[str, str] = frozendict()


def build_request(config: ReadConfig, jobs: int) -> ReadRequest:
    # Without an explicit rule, the data is binarised by the rule of the model's training data.
    training = None if config.has_explicit_rule else config.training
    has_foreground = bool(config.foreground or (training and training.get_option("foreground")))
    has_threshold = config.threshold is not None or bool(training and training.get_option("threshold") is not None)
    ignored_values = config.ignore if config.role == "data" else ()
    return ReadRequest(
        variable=config.variable,
        columns=config.columns,
        shape=config.shape,
        label_names=tuple(source.name for source in config.label_sources),
        ignored_values=ignored_values,
        has_foreground=has_foreground,
        needs_stored_values=has_foreground or has_threshold or bool(ignored_values) or config.role == "covariate",
        is_volume=config.volume,
        is_covariate=config.role == "covariate",
        expects_gaps=config.expects_gaps,
        jobs=jobs,
    )


def read_parts(source: Source, file_index: int, config: ReadConfig, request: ReadRequest) -> Iterator[Part]:
    try:
        if (values := _decode_plain_png(source, config)) is not None:
            yield Part(file_index=file_index, first_frame=0, values=(values.T if config.transpose else values)[None])
            return
        frame_count = 0
        for reader in open_readers(source, request):
            for part in _read_array(reader, config, file_index, frame_count):
                frame_count += len(part.values)
                if not config.band:
                    yield part
                elif 0 <= (index := config.band - 1 - part.first_frame) < len(part.values):
                    no_data = None if part.no_data is None else part.no_data[index, None]
                    yield copy.replace(part, first_frame=0, values=part.values[index, None], no_data=no_data)
        if frame_count < (config.band or 1):
            raise UnreadableError(f"has {frame_count} images or bands, but number {config.band or 1} is required.")
    except Exception as error:
        raise source.explain_failure(error) from error


def _read_array(reader: ArrayReader, config: ReadConfig, file_index: int, first_frame: int) -> Iterator[Part]:
    reference, mask = reader.spatial_reference, reader.mask
    if reader.is_volume and config.separates_volumes:
        volume_reader = reader
        reader = copy.replace(reader, shape=(1, *reader.shape), read=lambda _: iter([volume_reader.read_all()]))
    if config.transpose:
        reference = reference and reference.transpose()
        mask = None if mask is None else mask.T
    image_count = 0
    for block in read_lattices(reader, config):
        values = np.asarray(block)
        # Testing the type first avoids the import of numpy.ma.
        is_masked = type(block) is not np.ndarray and np.ma.is_masked(block)
        no_data = np.ma.getmaskarray(block) if is_masked else None
        provenance = Provenance(
            is_lossy=reader.is_lossy,
            is_table=is_table(reader, config) and (reader.is_text or values.dtype != np.uint8),
            has_zero_no_data=no_data is not None and not values[no_data].any(),
            spatial_reference=reference,
        )
        images = slice(image_count, image_count + len(values))
        yield Part(
            file_index=file_index,
            first_frame=first_frame + image_count,
            values=values,
            provenance=provenance,
            mask=None if mask is None else mask[None],
            no_data=no_data,
            labels=_slice_labels(reader, config, images, values[0].size),
            conventions=reader.conventions,
        )
        image_count = images.stop


def _decode_plain_png(source: Source, config: ReadConfig) -> Array | None:
    """The fast path for directories of many small PNG files. Return None if it does not apply."""
    if config.shape or config.columns or config.band or config.role == "covariate":
        return None
    return png.decode_plain_png(source.read_bytes()) if get_format_by_name(source.name) is PNG else None


def _slice_labels(reader: ArrayReader, config: ReadConfig, images: slice, image_size: int) -> dict[str, Array]:
    image_count = math.prod(select_columns(reader, config).shape) // image_size
    for name, labels in reader.labels.items():
        if labels.size != image_count:
            raise UnreadableError(f"has {labels.size:,} labels in {name} for {image_count:,} images. Correct the name.")
    return {name: labels.ravel()[images] for name, labels in reader.labels.items()}


def gather_parts(parts: Iterable[Part]) -> Iterator[RawBatch]:
    """Join runs of small, similar parts, so that later steps work on few large arrays."""
    run: list[Part] = []
    run_key, pixel_count = None, 0
    for part in parts:
        key = (part.values.shape[1:], part.values.dtype, part.provenance, part.no_data is None, part.labels.keys())
        if run and (key != run_key or part.mask is not None or pixel_count + part.values.size > BATCH_PIXELS):
            yield _join_parts(run)
            run, pixel_count = [], 0
        run.append(part)
        run_key = key
        pixel_count += part.values.size
        # A large part is passed on at once, while it is still in the CPU cache.
        if part.mask is not None or 2 * part.values.size > BATCH_PIXELS:
            yield _join_parts(run)
            run, pixel_count = [], 0
    if run:
        yield _join_parts(run)


def _join_parts(parts: list[Part]) -> RawBatch:
    first = parts[0]
    lengths = np.array([len(part.values) for part in parts])
    ids = np.full((lengths.sum(), 3), -1)
    ids[:, 0] = np.repeat([part.file_index for part in parts], lengths)
    frame_offsets = np.array([part.first_frame for part in parts]) - (lengths.cumsum() - lengths)
    ids[:, 1] = np.arange(len(ids)) + np.repeat(frame_offsets, lengths)
    no_data = [part.no_data for part in parts if part.no_data is not None]
    return RawBatch(
        values=concatenate_arrays([part.values for part in parts]),
        ids=ids,
        provenance=first.provenance,
        mask=first.mask,
        unobserved=concatenate_arrays(no_data) if no_data else None,
        labels={name: concatenate_arrays([part.labels[name] for part in parts]) for name in first.labels},
    )
