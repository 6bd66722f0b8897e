"""plmrf fit"""

from functools import partial
from typing import Any
lazy import shlex

import click
from click.core import ParameterSource

from plmrf.cli.help import GroupedCommand
from plmrf.cli.options import (
    OUTPUT_PATH,
    add_budget_option,
    add_common_options,
    add_raster_options,
    add_reading_options,
    add_seed_option,
    check_outputs,
    pop_reading_options,
    print_status,
)
from plmrf.core.errors import FitInterrupted, NotConvergedError
from plmrf.core.options import Boundary, Method, Parameters
lazy from plmrf.api.fit import fit_dataset, open_fit_datasets
lazy from plmrf.api.fit_options import FitOptions
lazy from plmrf.api.trace import record_trace
lazy from plmrf.core.validation import open_context
lazy from plmrf.data.summary import describe_record
lazy from plmrf.io.atomic import check_output, get_unconverged_path
lazy from plmrf.models.model import Model
lazy from plmrf.models.summary import describe_fit, describe_selection


def _parse_offsets(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[list[int]]:
    try:
        return [[int(step) for step in value.strip("()").split(",")] for value in values]
    except ValueError:
        raise click.BadParameter("specify integers, such as 0,2 or 1,-1.") from None


def _parse_numbers(
    number_type: type, example: str, context: click.Context, option: click.Parameter, value: str | None
) -> list[float] | None:
    try:
        return None if value is None else [number_type(text) for text in value.split(",")]
    except ValueError:
        raise click.BadParameter(f"specify a number, or several such as {example}.") from None


@click.command("fit", cls=GroupedCommand, short_help="Fit a model to images.")
@click.argument("data", nargs=-1, required=True)
@click.option(
    "-o", "--output", type=OUTPUT_PATH, metavar="MODEL.json", default="-", help="The model file; stdout by default."
)
@click.option("--auto", is_flag=True, help="Select the model by held-out likelihood, or a texture by its morphology.")
@click.option(
    "--parameters",
    type=click.Choice([*map(str, Parameters)]),
    help="One J per offset (the default), one per distance, or an h and J for every pixel and pair.",
)
@click.option(
    "--neighbours", "--neighbors", type=int, metavar="N", help="0, 4 (the default) or 8; 0, 6 or 26 in a volume."
)
@click.option("--radius", type=float, metavar="R", help="Every offset no longer than R.")
@click.option(
    "--offset", "offsets", metavar="DR,DC", multiple=True, callback=_parse_offsets, help="One offset; repeat for more."
)
@click.option(
    "--long-offsets",
    metavar="L[,L...]",
    callback=partial(_parse_numbers, int, "4,8,16"),
    help="Add offsets of L steps along the axes and diagonals.",
)
@click.option(
    "--boundary",
    type=click.Choice([*map(str, Boundary)]),
    help="Free by default. Stationary treats the images as windows on a larger field.",
)
@click.option("--cliques", type=click.Choice(["2x2"]), help="Add the products of 3 and 4 pixels in each 2×2 square.")
@click.option("--dimensions", type=int, metavar="3", help="Fit an isotropic, stationary 3-D model to 2-D slices.")
@click.option("--no-field", "field", flag_value=False, default=None, help="Fix h at 0.")
@click.option(
    "--ridge",
    metavar="L[,L...]",
    callback=partial(_parse_numbers, float, "0.3,1,3"),
    help="Subtract L/2·|θ|². Of several, the best on held-out data is used.",
)
@click.option("--components", type=int, metavar="K", help="Fit a mixture of K fields.")
@click.option("--by", metavar="SOURCE", help="Fit one model per label of a file, array, column or 'directory'.")
@click.option("--validation", metavar="DATA", help="The held-out data of --auto or --ridge; by default part of DATA.")
@click.option("--table", type=OUTPUT_PATH, metavar="FILE.csv", help="Write the estimates and their standard errors.")
@click.option("--trace", type=OUTPUT_PATH, metavar="FILE.csv", help="Write one row per iteration.")
@click.option(
    "--method",
    type=click.Choice([*map(str, Method)]),
    metavar="METHOD",
    help=f"One of {', '.join(Method)}. The first is fast, and the usual default.",
)
@click.option("--block", metavar="RxC", help="The block of --method composite; 2x2 by default.")
@click.option("--cd-steps", type=int, metavar="K", help="The sweeps of --method contrastive-divergence; 1 by default.")
@click.option("--init", metavar="MODEL", help="Start from this model. Its options are the defaults.")
@add_raster_options
@add_reading_options()
@add_seed_option
@add_budget_option
@add_common_options
def command(data: tuple[str, ...], output: str, table: str | None, trace: str | None, **options: Any) -> None:
    """Fit a model to the images in DATA: files, directories, zip archives or patterns.

    \b
    Examples:
      plmrf fit masks/ -o model.json
      plmrf fit digits.npy --auto -o model.json
      plmrf fit classes/ --by directory --parameters per-pixel --radius 2 -o model.json
      plmrf fit scan.tif --volume --parameters isotropic -o model.json
    """
    with open_context(options.pop("seed"), options.pop("jobs"), options.pop("budget")) as context:
        rasters = {name: options.pop(name) for name in ("mask", "covariates")}
        dataset, validation = open_fit_datasets(
            data, options.pop("validation"), pop_reading_options(options), context, **rasters, labels=options.pop("by")
        )
        check_outputs(
            {"--output": output, "--table": table, "--trace": trace},
            dataset.paths + (validation.paths if validation else []),
        )
        try:
            with record_trace(trace) as observe_iterate:
                model = fit_dataset(dataset, FitOptions(**options), context, validation, observe_iterate)
        except NotConvergedError as error:
            if error.result is None:
                raise
            print_status(describe_record(error.result.data))
            raise NotConvergedError(f"{error} {_save_unconverged(error.result, output, dataset.paths)}") from None
        except FitInterrupted as interrupt:
            raise KeyboardInterrupt(
                f"Interrupted. {_save_unconverged(interrupt.result, output, dataset.paths)}"
            ) from None
    print_status(describe_record(model.data))
    if selection := model.fit.get("selection"):
        print_status(f"{describe_selection(selection)}\nselected: {_format_explicit_command(selection['options'])}")
    print_status(describe_fit(model))
    model.save(output)
    if table:
        model.save_table(table)


def _format_explicit_command(selected_options: str) -> str:
    """Return this command with `selected_options` in place of the options that they were selected from."""
    context, arguments = click.get_current_context(), ["plmrf", "fit"]
    for parameter in context.command.params:
        value, name = context.params.get(str(parameter.name)), parameter.opts[0]
        if context.get_parameter_source(str(parameter.name)) is not ParameterSource.COMMANDLINE or value is None:
            continue
        if isinstance(parameter, click.Argument):
            arguments += value
        elif name not in ("--auto", "--validation", *selected_options.split()):
            assert isinstance(parameter, click.Option)
            arguments += _format_option(parameter, value)
    return f"{shlex.join(arguments)} {selected_options}"


def _format_option(option: click.Option, value: Any) -> list[str]:
    if option.is_flag:
        return [option.secondary_opts[0] if option.secondary_opts and not value else option.opts[0]]
    values = (
        [f"{name}={path}" for name, path in value.items()]
        if isinstance(value, dict)
        else value
        if option.multiple
        else [value]
    )
    return [*(option.opts[0], ",".join(map(str, item)) if isinstance(item, list) else str(item)) for item in values]


def _save_unconverged(model: Model, output: str, inputs: list[str]) -> str:
    path = get_unconverged_path(output, "model.json")
    check_output(path, inputs)
    model.save(path)
    return f"The model so far is in {path}; --init {path} continues from it."
