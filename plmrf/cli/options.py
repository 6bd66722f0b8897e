"""Options that several commands share."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, cast

import click

from plmrf.core.errors import OptionError
from plmrf.core.limits import DEFAULT_SEED, MAX_DEFAULT_JOBS
from plmrf.core.progress import progress_style
lazy from plmrf.data.config import ReadingOptions
lazy from plmrf.io.atomic import check_output

# A str keeps the trailing slash that marks a directory.
OUTPUT_PATH = click.Path(path_type=str, allow_dash=True, readable=False)

_READING_OPTIONS: dict[str, dict[str, Any]] = {
    "--variable": {"metavar": "NAME", "help": "The array to read from a .npz, .mat, HDF5 or NetCDF file."},
    "--columns": {"metavar": "A:B", "help": "The columns of a table that hold pixels, counted from 0."},
    "--shape": {"metavar": "RxC", "help": "The size of an image as stored, for tables and raw bytes."},
    "--transpose/--no-transpose": {"default": None, "help": "Swap rows and columns, as EMNIST and MATLAB need."},
    "--volume": {"is_flag": True, "help": "Read the stack as one 3-D lattice."},
    "--where": {"metavar": "SOURCE=V", "help": "Keep images labelled V by a file, array, column or 'directory'."},
    "--select": {"metavar": "SLICE", "help": "A NumPy slice over images, rows and columns, such as 1000::10."},
    "--tile": {"metavar": "RxC", "help": "Cut each image into tiles."},
    "--ignore": {"metavar": "V", "multiple": True, "help": "Treat pixels of this value (or nan) as unobserved."},
    "--threshold": {"metavar": "T", "type": float, "help": "Values above T are 1."},
    "--foreground": {"metavar": "V", "multiple": True, "help": "These labels are 1, and all others 0."},
    "--invert/--no-invert": {"default": None, "help": "Swap 0 and 1."},
}


class Decorator(Protocol):
    def __call__[Command: Callable[..., Any]](self, command: Command, /) -> Command: ...


def add_reading_options(without: Collection[str] = ()) -> Decorator:
    options = [click.option(name, **settings) for name, settings in _READING_OPTIONS.items() if name not in without]
    return _combine_decorators(*options)


def pop_reading_options(options: dict[str, Any]) -> ReadingOptions:
    """Remove the reading options from a command's keywords, and return them."""
    return cast("ReadingOptions", {key: options.pop(key) for key in ReadingOptions.__annotations__ if key in options})


def check_outputs(
    outputs: Mapping[str, str | None], inputs: Sequence[str], others: Mapping[str, str] = frozendict()
) -> None:
    """Check each output file that was specified, by its option's name. It must differ from `others` too."""
    options_by_path = {os.path.realpath(path): option for option, path in others.items()}
    for option, path in outputs.items():
        if path and (other := options_by_path.setdefault(os.path.realpath(path), option)) != option:
            raise OptionError(f"{other} and {option} name the same file. Specify two names.")
        if path:
            check_output(path, inputs)


def print_status(message: str) -> None:
    """Write `message` to stderr, unless -q was specified."""
    if not click.get_current_context().meta.get("quiet"):
        click.echo(message, err=True)


def _combine_decorators(*decorators: Any) -> Decorator:
    def apply_decorators[Command: Callable[..., Any]](command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def _parse_covariates(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    paths = {name.strip(): path for name, _, path in (value.partition("=") for value in values)}
    if len(paths) < len(values) or not all(paths) or not all(paths.values()):
        raise click.BadParameter("specify NAME=FILE or NAME=FILE:BAND, with a different name for each covariate.")
    return paths


def _set_quiet(context: click.Context, option: click.Parameter, value: object) -> None:
    context.meta["quiet"] = value
    if value:
        progress_style.set(None)


add_raster_options = _combine_decorators(
    click.option("--mask", metavar="FILE", help="1 where pixels exist: one image for all, or one for each."),
    click.option(
        "--covariate",
        "covariates",
        metavar="NAME=FILE[:BAND]",
        multiple=True,
        callback=_parse_covariates,
        help="A raster that adds β·value to h: one for all images, or one for each. Bands count from 1.",
    ),
)
add_image_output_option: Decorator = click.option(
    "-o",
    "--output",
    type=OUTPUT_PATH,
    metavar="OUT",
    required=True,
    help=".npy, .npz, .tif, .nii, .nii.gz, a .png sheet, a directory, or - for .npy on stdout.",
)
add_label_option: Decorator = click.option(
    "--label", metavar="V", help="Use this label's model, of one fitted with --by."
)
add_seed_option: Decorator = click.option(
    "--seed", type=click.IntRange(0), metavar="S", default=DEFAULT_SEED, help="The random seed; 0 by default."
)
add_budget_option: Decorator = click.option(
    "--budget", type=float, metavar="X", default=1.0, help="Let chains run X times as long before they fail."
)
add_common_options = _combine_decorators(
    click.option(
        "--jobs",
        type=int,
        metavar="N",
        help=f"Threads; by default one per core, up to {MAX_DEFAULT_JOBS}. Results do not depend on it.",
    ),
    click.option(
        "-q",
        "--quiet",
        is_flag=True,
        expose_value=False,
        callback=_set_quiet,
        help="Print no summary, notes or progress.",
    ),
)
