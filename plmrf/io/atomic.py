"""Outputs that appear complete or not at all."""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO
lazy import shutil
lazy import tempfile

from plmrf.core.errors import InputError

type FilePath = str | os.PathLike[str]

STANDARD_STREAM = "-"
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
_STANDARD_DESCRIPTORS = frozendict({"/dev/stdout": 1, "/dev/stderr": 2})


def check_output(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Refuse, before any work, an output file that cannot be written or that is one of `inputs`."""
    if os.fspath(path) == STANDARD_STREAM:
        return
    if Path(path).is_dir() or has_trailing_separator(path):
        raise InputError(f"{path} is a directory. Specify a file name for the output.")
    if os.path.exists(path):
        if not os.access(path, os.W_OK):
            raise InputError(f"{path} is read-only. Specify another output.")
        if os.path.isfile(path) and any(os.path.exists(other) and os.path.samefile(path, other) for other in inputs):
            raise InputError(f"{path} is one of the inputs. Specify another output.")
    if not is_stream(path):
        check_writable(path, Path(path).resolve().parent)


def check_writable(path: FilePath, directory: Path) -> None:
    """Refuse the output `path` unless a file can be created in `directory`."""
    with report_write_errors(path):
        probe_path = get_temporary_path(directory)
        try:
            probe_path.touch(exist_ok=False)
        finally:
            probe_path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: FilePath) -> Iterator[IO[bytes]]:
    """Yield a seekable binary file whose content reaches `path` only if the block succeeds."""
    with report_write_errors(path):
        open_output = _append_to_stream if is_stream(path) else _replace_file
        with open_output(path) as file:
            yield file


def write_text(path: FilePath, text: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def get_unconverged_path(path: FilePath, stream_name: str = "output") -> str:
    """Return NAME.unconverged.EXT for NAME.EXT. A stream has no name, so `stream_name` replaces it."""
    name = stream_name if is_stream(path) else os.fspath(path)
    if os.path.isdir(name) or has_trailing_separator(name):
        # A suffix cannot be appended to "." or "..".
        directory = os.path.abspath(name) if Path(name).name in ("", "..") else Path(name)
        return f"{directory}.unconverged{os.sep}"
    compression_suffix = name[-3:] if name.lower().endswith(".gz") else ""
    stem, suffix = os.path.splitext(name.removesuffix(compression_suffix))
    return f"{stem}.unconverged{suffix}{compression_suffix}"


def is_stream(path: FilePath) -> bool:
    """Return whether `path` is stdout, an open descriptor, a device or a pipe. These are never replaced."""
    if os.fspath(path) == STANDARD_STREAM or _get_descriptor(path) is not None:
        return True
    return Path(path).is_char_device() or Path(path).is_fifo()


def has_trailing_separator(path: FilePath) -> bool:
    return os.fspath(path).endswith(("/", os.sep))


def get_temporary_path(directory: Path) -> Path:
    return directory / f".plmrf-{os.urandom(8).hex()}.partial"


def copy_permissions(existing_path: Path, new_path: Path) -> None:
    """Give `new_path` the mode of the file that it will replace, if there is one."""
    if existing_path.exists():
        new_path.chmod(stat.S_IMODE(existing_path.stat().st_mode))


@contextmanager
def report_write_errors(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}. "
            "Check that its directory exists, is writable and has free space."
        ) from error


@contextmanager
def _replace_file(path: FilePath) -> Iterator[IO[bytes]]:
    target_path = Path(path).resolve()
    temporary_path = get_temporary_path(target_path.parent)
    try:
        with temporary_path.open("x+b") as file:
            # The mode is set first, so that private content is never readable by others.
            copy_permissions(target_path, temporary_path)
            yield file
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _append_to_stream(path: FilePath) -> Iterator[IO[bytes]]:
    if os.fspath(path) == STANDARD_STREAM and sys.stdout is None:
        raise InputError("stdout is closed. Specify an output file with -o.")
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        with _open_stream(path) as stream:
            shutil.copyfileobj(spool, stream)
            stream.flush()


def _open_stream(path: FilePath) -> AbstractContextManager[IO[bytes]]:
    if os.fspath(path) == STANDARD_STREAM:
        return nullcontext(sys.stdout.buffer)
    if (descriptor := _get_descriptor(path)) is not None:
        # Writing to the inherited descriptor keeps the shell's offset and append mode.
        return open(descriptor, "wb", closefd=False)
    return open(path, "wb")


def _get_descriptor(path: FilePath) -> int | None:
    name = os.path.abspath(path)
    return int(match[1]) if (match := _DESCRIPTOR_PATH.fullmatch(name)) else _STANDARD_DESCRIPTORS.get(name)
