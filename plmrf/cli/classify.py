"""plmrf classify"""

from typing import Any

import click

from plmrf.cli.help import GroupedCommand
from plmrf.cli.options import (
    OUTPUT_PATH,
    add_common_options,
    add_raster_options,
    add_reading_options,
    add_seed_option,
    check_outputs,
    pop_reading_options,
    print_status,
)
from plmrf.core.formatting import format_json, format_table
lazy from plmrf.api.classify import classify_dataset
lazy from plmrf.core.validation import open_context
lazy from plmrf.data.opening import open_dataset
lazy from plmrf.data.summary import describe_record
lazy from plmrf.models.model import Model

_MAX_PRINTED_LABELS = 40


@click.command("classify", cls=GroupedCommand, short_help="Predict the label of each image.")
@click.argument("model_path", metavar="MODEL")
@click.argument("data", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=OUTPUT_PATH,
    metavar="FILE.csv",
    help="The predictions; stdout by default, unless --labels or --json is given.",
)
@click.option(
    "--labels", metavar="SOURCE", help="The true labels, as for --by. Prints the accuracy and the confusion matrix."
)
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one JSON object.")
@add_raster_options
@add_reading_options()
@add_seed_option
@add_common_options
def command(model_path: str, data: tuple[str, ...], output: str | None, *, as_json: bool, **options: Any) -> None:
    """Predict a label for each image in DATA, with a MODEL that was fitted with --by.

    \b
    Examples:
      plmrf classify model.json new/ -o predictions.csv
      plmrf classify model.json test/ --labels directory
    """
    model, output = Model.load(model_path), output or (None if as_json or options["labels"] else "-")
    with open_context(options.pop("seed"), options.pop("jobs")) as context:
        reading = pop_reading_options(options)
        dataset = open_dataset(data, reading, **options, jobs=context.jobs, training=model.training_record)
        check_outputs({"--output": output}, [model_path, *dataset.paths])
        classification = classify_dataset(model, dataset, context)
    print_status(describe_record(dataset.summary.build_record()))
    if output:
        classification.save(output)
    if as_json or options["labels"]:
        summary = classification.summary
        click.echo(format_json(summary) if as_json else _format_text(summary), err=output == "-")


def _format_text(summary: dict[str, Any]) -> str:
    labels, line = summary["labels"], f"accuracy {summary['accuracy']:.2%} on {summary['images']:,} images"
    if len(labels) > _MAX_PRINTED_LABELS:
        return f"{line}; --json has the confusion matrix"
    rows = [[label, *map(str, counts)] for label, counts in zip(labels, summary["confusion"])]
    return f"{line}\n{format_table([['true \\ predicted', *labels], *rows])}"
