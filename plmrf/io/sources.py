"""From the paths and arrays that a user specifies to the list of sources to read."""

import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
lazy import glob
lazy import zipfile

import numpy as np

from plmrf.core.arrays import Array
from plmrf.core.errors import InputError, emit_warning
from plmrf.core.formatting import format_list
from plmrf.io.atomic import STANDARD_STREAM
from plmrf.io.families import check_families, select_data_family
from plmrf.io.registry import NPZ, get_format_by_name
from plmrf.io.source import Source, TemporaryCopy

type DataItem = str | os.PathLike[str] | Array
type Data = DataItem | Sequence[DataItem]

_NUMBER = re.compile(r"\d+")
_PADDED_DIGIT_COUNT = 24
_SIDECAR_NAMES = frozenset({"thumbs.db", "desktop.ini", "__macosx"})


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceListing:
    sources: list[Source]
    title: str
    skipped_count: int = 0


def find_sources(data: Data, array_name: str = "array") -> SourceListing:
    """Return the sources of each item of `data`: items in the order given, and files in natural order."""
    items = _split_items(data, array_name)
    listings = []
    for index, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            listings.append(_expand_path(os.fspath(item)))
        else:
            name = f"{array_name} {index}" if len(items) > 1 else f"the {array_name}"
            source = Source(name=name, relative_name=name, array=_convert_to_array(item, name))
            listings.append(SourceListing(sources=[source], title=name))
    title = format_list([listing.title for listing in listings], 2)
    sources = [*listing.sources for listing in listings]
    if len(listings) > 1:
        sources = _remove_duplicates(sources)
        check_families(title, sources)
    skipped_count = sum(listing.skipped_count for listing in listings)
    return SourceListing(sources=sources, title=title, skipped_count=skipped_count)


def _split_items(data: object, array_name: str) -> list[object]:
    if isinstance(data, str | os.PathLike) or hasattr(data, "__array__") or hasattr(data, "__array_interface__"):
        return [data]
    try:
        items = list(data)  # type: ignore[call-overload]
    except TypeError:
        raise InputError(f"The {array_name} must be a path, an array or a list of them, got {data!r}.") from None
    if not items:
        raise InputError("No data was specified. Specify files, directories or arrays.")
    is_nested_list = isinstance(items[0], list | tuple | int | float | np.number | np.bool_)
    is_list_of_rows = all(isinstance(item, np.ndarray) and item.ndim == 1 for item in items)
    return [items] if is_nested_list or is_list_of_rows else items


def _convert_to_array(item: object, name: str) -> Array:
    # Testing the attribute first avoids the import of numpy.ma.
    if hasattr(item, "mask") and isinstance(item, np.ma.MaskedArray):
        return item
    try:
        return np.asarray(item.toarray() if hasattr(item, "toarray") else item)
    except ValueError as error:
        raise InputError(f"{name} is not rectangular. Pass images of different sizes as a list of arrays.") from error


def _expand_path(path: str) -> SourceListing:
    source = Source(name=path, relative_name=os.path.basename(path))
    try:
        if path == STANDARD_STREAM:
            source = Source(name="stdin", relative_name="stdin", pipe_copy=TemporaryCopy(sys.stdin.buffer))
        elif os.path.isdir(path):
            return _select_data_files(path, _list_directory(path))
        elif not os.path.exists(path):
            return _expand_pattern(path)
        elif not os.path.isfile(path):
            with open(path, "rb") as pipe:
                source = Source(name=path, relative_name=source.relative_name, pipe_copy=TemporaryCopy(pipe))
        if _is_zip_archive(source):
            return _select_data_files(source.name, _list_archive(source))
    except Exception as error:
        raise source.explain_failure(error) from error
    return SourceListing(sources=[source], title=source.name)


def _is_zip_archive(source: Source) -> bool:
    if source.pipe_copy is None:
        return source.name.lower().endswith(".zip")
    return (header := source.read_header()).startswith(b"PK\3\4") and not NPZ.matches_header(header)


def _expand_pattern(pattern: str) -> SourceListing:
    paths = [path for path in glob.glob(pattern, recursive=True) if not _is_hidden(os.path.basename(path))]
    if not paths:
        raise InputError(f"{pattern} does not exist. Check the path.")
    # Keyed by name, since `**` matches a directory as well as the files in it.
    files: dict[str, Source] = {}
    for path in sorted(paths, key=_get_natural_key):
        if os.path.isdir(path):
            sources = _list_directory(path)
        else:
            sources = [Source(name=path, relative_name=os.path.basename(path))] if os.path.isfile(path) else []
        files |= {source.name: source for source in sources if source.name not in files}
    sources = _remove_duplicates(list(files.values()))
    if not files or any(map(get_format_by_name, files)):
        return _select_data_files(pattern, sources)
    # Zip archives, or files whose format only their content shows.
    return SourceListing(sources=[*_expand_path(source.name).sources for source in sources], title=pattern)


def _list_directory(path: str) -> list[Source]:
    return list(_walk_directory(path, "", {os.path.realpath(path)}))


def _walk_directory(root: str, prefix: str, visited: set[str]) -> Iterator[Source]:
    """Yield the files under `root`. Each directory is visited once, whichever symbolic links lead to it."""
    with os.scandir(os.path.join(root, prefix)) as scanner:
        entries = sorted(scanner, key=lambda entry: (entry.is_symlink(), entry.name))
    for entry in entries:
        if _is_hidden(entry.name):
            continue
        if entry.is_dir():
            if (real_path := os.path.realpath(entry.path)) not in visited:
                visited.add(real_path)
                yield from _walk_directory(root, f"{prefix}{entry.name}/", visited)
        elif entry.is_file() or not os.path.exists(entry.path):
            # Reading a pipe could block forever. A broken link is kept, so that reading reports it.
            yield Source(name=entry.path, relative_name=prefix + entry.name)


def _list_archive(source: Source) -> list[Source]:
    # The archive stays open until the last source that refers to it is collected.
    archive = zipfile.ZipFile(source.path)
    return [
        Source(
            name=f"{source.name}/{member.filename}",
            relative_name=member.filename,
            archive=archive,
            member=member,
            pipe_copy=source.pipe_copy,
        )
        for member in archive.infolist()
        if not member.is_dir() and not any(map(_is_hidden, member.filename.split("/")))
    ]


def _select_data_files(title: str, sources: list[Source]) -> SourceListing:
    selected = select_data_family(title, sorted(sources, key=lambda source: _get_natural_key(source.name)))
    return SourceListing(sources=selected, title=title, skipped_count=len(sources) - len(selected))


def _remove_duplicates(sources: list[Source]) -> list[Source]:
    """Keep the first source at each path. Links to one file are distinct: data stores link identical images."""
    resolve_directory = functools.cache(os.path.realpath)
    unique_sources: dict[object, Source] = {}
    for source in sources:
        directory, name = os.path.split(source.name)
        key = (resolve_directory(directory), name, source.member and source.member.header_offset)
        if unique_sources.setdefault(key, source) is not source:
            emit_warning("Some files are specified more than once. Each is read once.")
    return list(unique_sources.values())


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _SIDECAR_NAMES


def _get_natural_key(name: str) -> tuple[str, str]:
    return _NUMBER.sub(lambda number: number[0].zfill(_PADDED_DIGIT_COUNT), name.lower()), name
