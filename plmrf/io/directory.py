"""Output directories, with one PNG file per image. No file that existed before is ever deleted."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from plmrf.core.arrays import Array
from plmrf.core.errors import InputError
from plmrf.io.atomic import FilePath, check_writable, copy_permissions, get_temporary_path, report_write_errors
from plmrf.io.formats.png import is_written_by_plmrf, write_png
from plmrf.io.reader import convert_to_grey


def check_output_directory(path: FilePath, inputs: Iterable[FilePath]) -> None:
    """Refuse a directory that cannot be written, or that holds anything but images from an earlier run."""
    directory = Path(path).resolve()
    check_writable(path, directory if directory.is_dir() else directory.parent)
    if not directory.is_dir():
        return
    if any(os.path.exists(source) and Path(source).resolve().is_relative_to(directory) for source in inputs):
        raise InputError(f"{path} holds some of the inputs. Specify another output.")
    for name in _list_files(directory):
        if not is_written_by_plmrf(directory / name):
            raise InputError(f"{path} holds {name}, which plmrf did not write. Specify a new or empty directory.")


def write_directory(path: FilePath, images: Iterable[tuple[str, Array]]) -> None:
    """Write each (name, 2-D image) to a staging directory, and move the files to `path` when all are complete."""
    directory = Path(path).resolve()
    staging_directory = get_temporary_path(directory if directory.is_dir() else directory.parent)
    names: list[str] = []
    with report_write_errors(path):
        try:
            staging_directory.mkdir()
            for name, image in images:
                names.append(name)
                (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
                with (staging_directory / name).open("xb") as file:
                    copy_permissions(directory / name, staging_directory / name)
                    write_png(file, convert_to_grey(image))
            if directory.exists():
                _check_existing_files(path, directory, names)
                _move_files(staging_directory, directory, names)
            else:
                staging_directory.rename(directory)
        finally:
            _remove_staged_files(staging_directory, names)


def claim_unique_stem(name: str, used_stems: set[str]) -> str:
    """Return an unused relative path for the image `name`, even for an archive member named ../x."""
    parts = [part.lstrip(".").replace(":", "_") for part in PurePosixPath(name.replace("\\", "/")).parts]
    stem = base = "/".join(part for part in parts if part.strip("/")) or "image"
    while stem.lower() in used_stems:
        stem = f"{base}_{len(used_stems)}" if stem == base else f"{stem}_"
    used_stems.add(stem.lower())
    return stem


def _list_files(directory: Path) -> Iterator[str]:
    """Yield the relative paths of the visible files and symbolic links under `directory`."""
    for parent, subdirectories, names in directory.walk():
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        visible_names = (name for name in names if not name.startswith(".") and name != "Thumbs.db")
        yield from ((parent / name).relative_to(directory).as_posix() for name in visible_names)


def _check_existing_files(path: FilePath, directory: Path, names: list[str]) -> None:
    """Refuse to replace a foreign file, or to leave images of an earlier run among the new ones."""
    new_names = set(names)
    for name in _list_files(directory):
        is_replaced = name in new_names
        if is_replaced != is_written_by_plmrf(directory / name):
            raise InputError(
                f"{path} holds {name} from another run, and plmrf never deletes it. "
                "Remove the earlier files, or specify a new directory."
            )


def _move_files(staging_directory: Path, directory: Path, names: list[str]) -> None:
    def move_remaining_files() -> None:
        for name in names:
            if (staging_directory / name).exists():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / name).replace(directory / name)

    try:
        move_remaining_files()
    except KeyboardInterrupt:
        # Stopping now would leave a mixture of two runs.
        move_remaining_files()
        raise KeyboardInterrupt(f"Interrupted after {directory} was written completely.") from None


def _remove_staged_files(staging_directory: Path, names: list[str]) -> None:
    if not staging_directory.exists():
        return
    for name in names:
        with suppress(OSError):
            (staging_directory / name).unlink()
    for subdirectory in sorted({Path(), *{*Path(name).parents for name in names}}, reverse=True):
        with suppress(OSError):
            (staging_directory / subdirectory).rmdir()
