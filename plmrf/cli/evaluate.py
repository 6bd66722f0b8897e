"""plmrf evaluate"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from plmrf.cli.help import GroupedCommand
from plmrf.cli.options import (
    OUTPUT_PATH,
    add_common_options,
    add_label_option,
    add_raster_options,
    add_reading_options,
    add_seed_option,
    check_outputs,
    pop_reading_options,
    print_status,
)
from plmrf.core.errors import NotConvergedError, OptionError
from plmrf.core.formatting import format_json, format_table
lazy from plmrf.api.evaluate import EvaluateOptions, evaluate_dataset, open_scored_dataset
lazy from plmrf.api.options import load_model
lazy from plmrf.core.validation import open_context
lazy from plmrf.data.summary import describe_record
lazy from plmrf.evaluation.requirements import InvalidRequirementError, parse_requirement
lazy from plmrf.evaluation.result import Evaluation
lazy from plmrf.evaluation.table import build_difference_table, build_score_table
lazy from plmrf.io.atomic import get_unconverged_path
lazy from plmrf.models.model import Model
lazy from plmrf.report.page import check_report_extra, write_report

_REQUIREMENT_FAILED_STATUS = 4
_MAX_PRINTED_PARTITIONS = 3


@click.command("evaluate", cls=GroupedCommand, short_help="Score a model on images.")
@click.argument("model_path", metavar="MODEL")
@click.argument("data", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
@click.option(
    "--likelihood/--no-likelihood", default=None, help="Compute the log-likelihood; by default, where it is cheap."
)
@click.option("--per-image", type=OUTPUT_PATH, metavar="FILE.csv", help="Write each image's scores.")
@click.option("--report", type=OUTPUT_PATH, metavar="FILE.html", help="Write a page that shows whether the model fits.")
@click.option("--checks", is_flag=True, help="Run the report's checks without writing the page.")
@click.option("--baseline", metavar="MODEL", help="Compare with another model on the same images.")
@click.option(
    "--require",
    metavar="'KEY>=X'",
    multiple=True,
    help="Exit with 4 unless a key of the JSON meets this bound (or <=).",
)
@add_label_option
@add_raster_options
@add_reading_options()
@add_seed_option
@add_common_options
def command(model_path: str, data: tuple[str, ...], per_image: str | None, report: str | None, **options: Any) -> None:
    """Score MODEL on the images in DATA.

    \b
    Examples:
      plmrf evaluate model.json test/ --report report.html
      plmrf evaluate model.json test.npy --baseline simpler.json --json
      plmrf evaluate model.json masks/ --require 'share_of_ones.min>=0.05'
    """
    with _explain_requirement_errors():
        requirements = list(map(parse_requirement, options["require"]))
    if report:
        check_report_extra()
    model, baseline = (
        load_model(model_path, label=options["label"]),
        options["baseline"] and Model.load(options["baseline"]),
    )
    settings = EvaluateOptions(
        likelihood=options["likelihood"],
        baseline=baseline,
        checks=options["checks"] or bool(report),
        requirements=requirements,
    )
    failure = None
    with open_context(options["seed"], options["jobs"]) as context:
        rasters = {name: options[name] for name in ("mask", "covariates")}
        dataset = open_scored_dataset(data, pop_reading_options(options), model, context, **rasters)
        inputs = [model_path, options["baseline"] or model_path, *dataset.paths]
        check_outputs({"--report": report, "--per-image": per_image}, inputs)
        try:
            evaluation = evaluate_dataset(model, dataset, settings, context)
        except NotConvergedError as error:
            if error.result is None:
                raise
            evaluation, failure = error.result, error
            per_image, report = (path and get_unconverged_path(path) for path in (per_image, report))
    print_status(describe_record(evaluation["data"]))
    if settings.is_likelihood_required is None and model.distribution.has_edges and not evaluation["log_likelihood"]:
        print_status("note: The log-likelihood takes more work here. --likelihood computes it, within the size limits.")
    if not (evaluation["log_pseudolikelihood"] or settings.needs_checks):
        print_status("note: No pixel has its whole neighbourhood observed. --checks compares the images with samples.")
    with _explain_requirement_errors():
        violations = [
            violation for requirement in requirements if (violation := requirement.describe_violation(evaluation))
        ]
    if per_image:
        evaluation.save_per_image(per_image)
    if report:
        write_report(evaluation, report, context)
    # A table or a page on stdout takes the place of the summary there.
    click.echo(
        format_json(evaluation.summary) if options["as_json"] else _format_text(evaluation),
        err="-" in (per_image, report),
    )
    if failure:
        raise failure
    if violations:
        click.echo("\n".join(f"failed: {violation}" for violation in violations), err=True)
        click.get_current_context().exit(_REQUIREMENT_FAILED_STATUS)


@contextmanager
def _explain_requirement_errors() -> Iterator[None]:
    try:
        yield
    except InvalidRequirementError as error:
        raise OptionError(f"--require: {error}") from None


def _format_text(evaluation: Evaluation) -> str:
    lines = [format_table(build_score_table(evaluation.summary))]
    for entry in evaluation["log_z"][:_MAX_PRINTED_PARTITIONS]:
        lines.append(f"log Z = {entry['value']:.10g} ± {entry['error']:.2g}, by {entry['method']}")
    if checks := evaluation["checks"]:
        lines += ["", format_table(build_difference_table(checks)), "", checks["verdict"], checks["advice"]]
    return "\n".join(lines)
