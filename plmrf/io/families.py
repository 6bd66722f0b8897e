"""Which of the files in a directory, archive or pattern hold the data."""

from plmrf.core.errors import InputError
from plmrf.core.formatting import format_count
from plmrf.io.registry import Family, get_format_by_name
from plmrf.io.source import Source
lazy from plmrf.io.formats import text


def select_data_family(title: str, sources: list[Source]) -> list[Source]:
    """Return the sources of the one family that holds the data. Text and raw files beside it are usually metadata."""
    families = _group_by_family(sources)
    if not families:
        raise InputError(f"{title} holds no image or array files. Check the path.")
    candidates: dict[Family, list[Source]] = {
        family: files for family, files in families.items() if family not in ("raw", "text")
    }
    if not candidates:
        candidates = {"raw": families["raw"]} if "raw" in families else families
    file_count = sum(map(len, candidates.values()))
    # Images that do not outnumber the lattices beside them may be plots of those.
    if "image" in candidates and len(families.get("raw", ())) >= file_count:
        candidates["raw"] = families["raw"]
    if "text" not in candidates and len(families.get("text", ())) >= file_count:
        largest_file = max(families["text"], key=lambda source: source.stored_size)
        if text.is_lattice(largest_file):
            candidates["text"] = families["text"]
    if len(candidates) > 1:
        raise _build_mixed_families_error(title, candidates)
    (selected,) = candidates.values()
    return selected


def check_families(title: str, sources: list[Source]) -> None:
    """Refuse text among images. A shell expands `masks/*` to the images and the label table beside them."""
    families = _group_by_family(sources)
    if "text" in families and families.keys() & {"image", "TIFF"}:
        raise _build_mixed_families_error(title, families)


def _group_by_family(sources: list[Source]) -> dict[Family, list[Source]]:
    families: dict[Family, list[Source]] = {}
    for source in sources:
        if file_format := get_format_by_name(source.name):
            families.setdefault(file_format.family, []).append(source)
    return families


def _build_mixed_families_error(title: str, families: dict[Family, list[Source]]) -> InputError:
    kinds = [f"{format_count(len(files), f'{family} file')} ({files[0].name})" for family, files in families.items()]
    return InputError(
        f"It is ambiguous which files of {title} are the data: it has {' and '.join(kinds)}. "
        "Specify one kind with a pattern, such as 'DIRECTORY/*.EXTENSION'."
    )
