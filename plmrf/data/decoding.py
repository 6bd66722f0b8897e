"""Decode a list of sources, in order, into batches of lattices with their stored values."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from plmrf.core.arrays import Integers
from plmrf.core.errors import InputError
from plmrf.core.parallel import map_ordered
from plmrf.core.progress import track_progress
from plmrf.data.config import ReadConfig
from plmrf.data.layout import get_lattice_shape, select_columns
from plmrf.data.parts import Part, build_request, gather_parts, read_parts
from plmrf.data.raw_batch import RawBatch, match_values
from plmrf.io.registry import get_format_by_name, identify_format, open_readers
from plmrf.io.sources import Data, SourceListing, find_sources

# Files with this many pixels are decoded entirely on a worker thread. Smaller ones would only contend for the GIL.
_THREADED_PIXEL_COUNTS = range(2**16, 2**26)


class Decoder:
    """Reads its sources any number of times, with a few batches in memory."""

    def __init__(self, listing: SourceListing, config: ReadConfig, jobs: int) -> None:
        self.listing = listing
        self.sources = listing.sources
        self.title = listing.title
        self.config = config
        self.jobs = jobs
        self._request = build_request(config, jobs)
        self._stack_indices: set[int] = set()  # of the files that hold several images

    def read_batches(self) -> Iterator[RawBatch]:
        for batch in gather_parts(self._read_parts()):
            yield batch.add_unobserved(match_values(batch.values, self.config.ignore)) if self.config.ignore else batch

    def count_images(self) -> int:
        return self.size_hint[0] or sum(len(part.values) for part in self._read_parts())

    @cached_property
    def size_hint(self) -> tuple[int, int]:
        """The image count, or 0 if only decoding shows it, and an estimate of the pixel count."""
        source, source_count = self.sources[0], len(self.sources)
        # Any failure is reported when the source is read.
        with suppress(Exception):
            file_format = None if source.array is not None else identify_format(source)
            if file_format and file_format.get_pixel_counter:
                return 0, source_count * file_format.get_pixel_counter()(source)
            if file_format and not file_format.is_streamed:
                return 0, source_count * source.stored_size
            for reader in open_readers(source, self._request):
                reader = select_columns(reader, self.config)
                pixel_count = math.prod(reader.shape)
                image_count = pixel_count // math.prod(get_lattice_shape(reader, self.config))
                is_count_known = source_count == 1 and not self.config.band
                return (image_count if is_count_known else 0), source_count * pixel_count
        return 0, 0

    def get_image_name(self, ids: Integers) -> str:
        """Return an image's file, then [frame] if the file is a stack, then #tile."""
        file_index, frame, tile = ids[:3].tolist()
        has_frame = file_index in self._stack_indices and frame >= 0 and not self.config.volume
        frame_suffix = f"[{frame}]" if has_frame else ""
        tile_suffix = f"#{tile}" if tile >= 0 else ""
        return self.sources[file_index].name + frame_suffix + tile_suffix

    def get_output_names(self, ids: Integers) -> list[str]:
        """Return names, without extensions, for files made from these images."""
        return [
            self.sources[file_index].stem
            + (f"_{frame:05d}" if file_index in self._stack_indices else "")
            + (f"_tile{tile:04d}" if tile >= 0 else "")
            for file_index, frame, tile in ids[:, :3].tolist()
        ]

    def _read_parts(self) -> Iterator[Part]:
        file_count = len(self.sources)
        first_format = get_format_by_name(self.sources[0].name)
        is_threaded = bool(
            self.jobs > 1
            and file_count > 1
            and first_format
            and first_format.get_pixel_counter
            and self.size_hint[1] // file_count in _THREADED_PIXEL_COUNTS
        )
        indices = range(file_count)
        files = map_ordered(self._prefetch_file, indices, self.jobs) if is_threaded else map(self._read_file, indices)
        first_uses: dict[str, tuple[str, str]] = {}
        unit, total = ("files", file_count) if file_count > 1 else ("images", None)
        with track_progress("reading", unit, total) as report_progress:
            for parts in files:
                for part in parts:
                    if part.conventions:
                        _check_conventions(part.conventions, self.sources[part.file_index].name, first_uses)
                    if part.first_frame or len(part.values) > 1:
                        self._stack_indices.add(part.file_index)
                    yield part
                    report_progress(len(part.values) if total is None else 0)
                report_progress(0 if total is None else 1)

    def _prefetch_file(self, file_index: int) -> Iterable[Part]:
        source, parts = self.sources[file_index], self._read_file(file_index)
        file_format = get_format_by_name(source.name)
        if not file_format or not file_format.get_pixel_counter:
            return parts
        try:
            is_too_large = file_format.get_pixel_counter()(source) >= _THREADED_PIXEL_COUNTS.stop
        except Exception:
            # Reading the parts reports the failure, with the file's name.
            return parts
        return parts if is_too_large else list(parts)

    def _read_file(self, file_index: int) -> Iterator[Part]:
        return read_parts(self.sources[file_index], file_index, self.config, self._request)


def open_images(data: Data, config: ReadConfig, jobs: int, array_name: str = "array") -> Decoder:
    listing = find_sources(data, array_name)
    return Decoder(listing, copy.replace(config, separates_volumes=config.volume and len(listing.sources) > 1), jobs)


def _check_conventions(conventions: Mapping[str, str], name: str, first_uses: dict[str, tuple[str, str]]) -> None:
    """Refuse an encoding that differs from the (file name, encoding) that `first_uses` holds for its subject."""
    for subject, encoding in conventions.items():
        first_name, first_encoding = first_uses.setdefault(subject, (name, encoding))
        if encoding != first_encoding:
            raise InputError(
                f"{first_name} stores {subject} as {first_encoding}, but {name} stores it as {encoding}. "
                "Save all images in the same way."
            )
