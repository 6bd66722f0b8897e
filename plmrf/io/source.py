"""One input: a file, a member of a zip archive, a copy of a pipe, or an array."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any
lazy import gzip
lazy import shutil
lazy import tempfile
lazy import weakref
lazy import zipfile

from plmrf.core.arrays import Array
from plmrf.core.errors import InputError, PlmrfError, describe_extra_installation
from plmrf.io.reader import MAX_DEFLATE_RATIO, UnreadableError

_HEADER_BYTES = 512
FORMATS_EXTRA_REMEDY = describe_extra_installation("formats")
_MAX_CAUSE_LENGTH = 200
_GZIP_SIGNATURE = b"\x1f\x8b\x08"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Source:
    name: str  # for messages; the path, if the source is a file
    relative_name: str  # within the directory or archive that was specified
    archive: zipfile.ZipFile | None = None
    member: zipfile.ZipInfo | None = None
    pipe_copy: TemporaryCopy | None = None
    array: Array | None = None

    @property
    def path(self) -> str:
        """The file on disk that holds the content."""
        if self.archive:
            return str(self.archive.filename)
        return self.pipe_copy.path if self.pipe_copy else self.name

    @property
    def stem(self) -> str:
        return os.path.splitext(re.sub(r"(?i)\.gz$", "", self.relative_name))[0]

    @property
    def stored_size(self) -> int:
        return self.member.file_size if self.member else os.path.getsize(self.path)

    def get_max_size(self, file: IO[bytes]) -> int:
        """Return an upper bound on the bytes in `file`, which `open` returned."""
        # Testing for a plain file first avoids the import of gzip.
        is_stored = isinstance(file, io.BufferedReader) or not isinstance(file, gzip.GzipFile)
        return self.stored_size * (1 if is_stored else MAX_DEFLATE_RATIO)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield the content, decompressed if it is gzip data. Browsers add and remove .gz, so the name is unused."""
        with ExitStack() as stack:
            file: Any
            if self.archive and self.member:
                file = stack.enter_context(self.archive.open(self.member))
            else:
                file = stack.enter_context(open(self.path, "rb"))
            if file.peek(len(_GZIP_SIGNATURE)).startswith(_GZIP_SIGNATURE):
                file = stack.enter_context(gzip.GzipFile(fileobj=file))
            yield file

    def read_bytes(self) -> bytes:
        if self.archive and self.member:
            content = self.archive.read(self.member)
        else:
            with io.FileIO(self.path) as file:
                content = file.readall()
        return gzip.decompress(content) if content.startswith(_GZIP_SIGNATURE) else content

    def read_header(self) -> bytes:
        with self.open() as file:
            return file.read(_HEADER_BYTES)

    @contextmanager
    def open_path(self) -> Iterator[str]:
        """Yield the absolute path of an uncompressed file with the content, for libraries that seek or need a path."""
        with self.open() as file:
            if isinstance(file, io.BufferedReader):
                yield os.path.abspath(self.path)
                return
            temporary_copy = TemporaryCopy(file)
            try:
                yield temporary_copy.path
            finally:
                temporary_copy.delete()

    def explain_failure(self, error: Exception) -> PlmrfError:
        """Convert an exception from reading this source to an error with its name, the cause and the remedy."""
        if isinstance(error, PlmrfError):
            return error
        if isinstance(error, ImportError):
            finding = f"is in a format that needs an optional library ({error}). {FORMATS_EXTRA_REMEDY}"
        elif isinstance(error, PermissionError | FileNotFoundError):
            finding = f"cannot be opened: {error.strerror}. Check the file."
        elif isinstance(error, MemoryError):
            finding = "does not fit in memory. Split it, or save it as a .npy stack."
        elif isinstance(error, UnreadableError):
            finding = self._describe_failed_download() or str(error)
        else:
            cause = str(error).strip().rpartition("\n")[2][:_MAX_CAUSE_LENGTH] or type(error).__name__
            finding = self._describe_failed_download() or (
                f"is damaged or truncated ({cause}). Download or save the file again."
            )
        return InputError(f"{self.name} {finding}")

    def _describe_failed_download(self) -> str | None:
        if self.array is not None:
            return None
        try:
            header = self.read_header().lstrip(b"\xef\xbb\xbf \t\r\n").lower()
        except Exception:
            return None
        if header.startswith((b"<!doctype html", b"<html", b"<?xml", b"<head")):
            return "is an HTML page, not data. Download the file again."
        if header.startswith(b"version https://git-lfs"):
            return "is a Git LFS pointer, not data. Run `git lfs pull`."
        return None if header else "is empty. Download or save the file again."


class TemporaryCopy:
    """A temporary file with the rest of a stream. It is deleted by `delete`, on garbage collection, or at exit."""

    def __init__(self, file: IO[bytes]) -> None:
        descriptor, self.path = tempfile.mkstemp(prefix="plmrf-")
        self.delete = weakref.finalize(self, os.unlink, self.path)
        with open(descriptor, "wb") as destination:
            shutil.copyfileobj(file, destination)
