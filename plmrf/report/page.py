"""One self-contained HTML page that shows whether a model fits."""

import base64
import os
from importlib.resources import files
from importlib.util import find_spec

lazy import jinja2

from plmrf.core.context import RunContext
from plmrf.core.errors import InputError, describe_extra_installation
from plmrf.core.formatting import format_count, format_shape
from plmrf.data.summary import describe_record
from plmrf.evaluation.checks import compute_component_means
from plmrf.evaluation.result import Evaluation
from plmrf.evaluation.table import build_difference_table, build_score_table
from plmrf.io.atomic import write_text
from plmrf.models.model import Model
from plmrf.models.summary import tabulate_components, tabulate_parameters
from plmrf.mrf.theta import Domain
lazy from plmrf.report import figures

_MAX_MEAN_COUNT = 200


def check_report_extra() -> None:
    if missing := [name for name in ("matplotlib", "jinja2") if find_spec(name) is None]:
        raise InputError(f"The report needs {missing[0]}. {describe_extra_installation('report')}")


def write_report(evaluation: Evaluation, path: str | os.PathLike[str], context: RunContext) -> None:
    """`evaluation` must include the checks."""
    model, checks, result = evaluation.model, evaluation["checks"], evaluation.check_result
    assert result is not None
    envelopes = {
        name: (
            f"{record['title']}: {'inside' if record['inside'] else 'outside'} the envelope",
            figures.plot_envelope(name, record),
        )
        for name, record in checks["statistics"].items()
    }
    least_likely = checks["least_likely"]
    score_name = least_likely[0]["score"].replace("_", " ") if least_likely else "score"
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = environment.from_string(files(__package__).joinpath("page.html").read_text()).render(
        title=f"{os.path.basename(model.name)} on {os.path.basename(evaluation.data_title.rstrip('/'))}",
        checks=checks,
        data_description=describe_record(evaluation["data"]),
        sheets=zip(("data", "samples"), figures.render_sheets(result.data_spins, result.sample_spins)),
        difference_table=build_difference_table(checks),
        score_table=build_score_table(evaluation.summary),
        **_describe_parameters(model, result.domain, context),
        example_description=f"{format_count(checks['data_images'], 'image')} of {format_shape(checks['shape'])}",
        fitted_figures=[envelopes.pop("moments"), ("calibration", figures.plot_calibration(checks["calibration"]))],
        other_figures=envelopes.values(),
        least_likely_table=[
            ["image", f"{score_name} per pixel"],
            *([row["source"], f"{row['per_pixel']:.4f}"] for row in least_likely),
        ],
    )
    write_text(path, page.lstrip())


def _describe_parameters(model: Model, domain: Domain, context: RunContext) -> dict[str, object]:
    if len(model.components) == 1:
        table = [["", "range" if model.site_shape else "value"], *map(list, tabulate_parameters(model.components[0]))]
        return {
            "parameter_table": table,
            "parameter_figures": figures.plot_parameters(model.theta),
            "component_figures": [],
        }
    table, means = (
        tabulate_components(model),
        compute_component_means(model.components[:_MAX_MEAN_COUNT], domain, context),
    )
    component_figures = [
        (f"{name}: {weight}", figures.render_mean(mean))
        for (name, weight, *_), mean in zip(table[1:], means)
        if mean is not None
    ]
    return {"parameter_table": table, "parameter_figures": [], "component_figures": component_figures}
