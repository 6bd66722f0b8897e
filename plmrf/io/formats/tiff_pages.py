"""Opening TIFF files and decoding their pages. tifffile tolerates damage, so it is detected here."""

import logging
import math
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import tifffile

from plmrf.core.arrays import Array
from plmrf.io.reader import UnreadableError, check_declared_size, check_pixel_count


@contextmanager
def open_tiff(path: str) -> Iterator[Any]:
    """Yield a `TiffFile` whose chain of pages is complete, and which several threads may read."""
    with ExitStack() as stack:
        with capture_tifffile_errors():
            tiff = stack.enter_context(tifffile.TiffFile(path, _multifile=False))
            _check_page_chain(tiff)
        tiff.filehandle.set_lock(lock=True)
        yield tiff


@contextmanager
def capture_tifffile_errors(*, from_any_thread: bool = False) -> Iterator[None]:
    """Raise the first error that tifffile logs in the block. Its warnings concern only metadata, and are dropped."""
    messages: list[str] = []
    thread_id = threading.get_ident()

    def capture_record(record: logging.LogRecord) -> bool:
        if threading.get_ident() != thread_id and not from_any_thread:
            return True
        if record.levelno >= logging.ERROR:
            messages.append(record.getMessage().rpartition("> ")[2])
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(capture_record)
    try:
        yield
    finally:
        logger.removeFilter(capture_record)
    if messages:
        raise ValueError(messages[0])


def decode_pages(pages: Sequence[Any], worker_count: int = 1) -> list[Array]:
    for page in pages:
        if page is None:
            raise UnreadableError("lacks some of the pages that it declares. Download or save the file again.")
        check_page(page, page.parent.filehandle.size)
    with capture_tifffile_errors(from_any_thread=worker_count > 1):
        return [page.asarray(maxworkers=worker_count) for page in pages]


def check_page(page: Any, file_size: int) -> None:
    """Refuse a page that is larger than the limit, or than the file can hold."""
    keyframe = page.keyframe
    check_pixel_count(page.shape)
    segment_ends = map(sum, zip(page.dataoffsets, page.databytecounts))
    check_declared_size(page.shape, max(segment_ends, default=math.inf), file_size)
    check_declared_size(page.shape, math.prod(keyframe.chunked), len(page.dataoffsets))
    if keyframe.compression == tifffile.COMPRESSION.NONE and isinstance(keyframe.bitspersample, int):
        check_declared_size(page.shape, keyframe.size * keyframe.bitspersample / 8, file_size)


def _check_page_chain(tiff: Any) -> None:
    """Require that the last page links to no other. This check works even if the caller has disabled logging."""
    if not len(tiff.pages):
        raise EOFError("no page can be read")
    layout, file = tiff.tiff, tiff.filehandle
    last_offset = tiff.pages[-1].offset
    if not last_offset:
        return  # ScanImage and LSM files have virtual pages.
    file.seek(last_offset)
    (tag_count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    file.seek(last_offset + layout.tagnosize + tag_count * layout.tagsize)
    if struct.unpack(layout.offsetformat, file.read(layout.offsetsize))[0]:
        raise EOFError(f"page {len(tiff.pages) + 1} is missing")
