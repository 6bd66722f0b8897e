"""A model and its fit as text."""

import numpy as np

from plmrf.core.arrays import Json
from plmrf.core.formatting import format_table
from plmrf.core.options import Method, Parameters
from plmrf.models.base import Component
from plmrf.models.model import Model
from plmrf.mrf.cliques import compute_squared_distances, list_term_names

_OBJECTIVES = frozendict(
    {
        Method.PSEUDOLIKELIHOOD: "log pseudolikelihood",
        Method.COMPOSITE: "log composite likelihood",
        Method.PROBABILITY_FLOW: "negated flow",
    }
)
_MAX_PRINTED_COMPONENTS, _MAX_PRINTED_PARAMETERS = 20, 5


def tabulate_parameters(component: Component) -> list[tuple[str, str]]:
    """Return a name and a text for each term and covariate: its value and error, or the range of its map."""
    theta, errors = component.theta, component.standard_errors
    names = [*list_term_names(theta.cliques), *theta.covariates]
    if theta.site_shape:
        # A coefficient of exactly 0 marks a term that does not exist, unless the whole map is 0.
        maps = [values[values != 0] if values.any() else values for values in theta.coefficients]
        texts = [f"{values.min():.3g} to {values.max():.3g}" for values in maps]
        return list(zip(names, [*texts, *(f"{value:.5g}" for value in theta.covariates.values())]))
    error_values = np.zeros(len(names)) if errors is None else errors.flatten_coefficients()
    texts = [
        f"{value:.5g} ± {error:.2g}" if error else f"{value:.5g}"
        for value, error in zip(theta.flatten_coefficients(), error_values)
    ]
    return list(zip(names, texts))


def _merge_tied_terms(model: Model) -> list[tuple[str, str]]:
    """Return the table of a single field, in which each parameter appears once, under its first term."""
    rows, cliques = tabulate_parameters(model.components[0]), model.distribution.structure.cliques
    if model.parameters != Parameters.ISOTROPIC:
        return rows
    keys = [(), *map(compute_squared_distances, cliques), *model.theta.covariates]
    return [row for index, row in enumerate(rows) if keys.index(keys[index]) == index]


def tabulate_components(model: Model) -> list[list[str]]:
    """Return a header, and a row for each component with its weight and its first few parameters."""
    total_weight, rows = sum(component.weight for component in model.components), []
    for index, component in enumerate(model.components):
        cells = {"label": component.label} if component.label is not None else {"component": str(index)}
        cells |= {"weight": f"{component.weight / total_weight:.3f}"}
        rows.append(cells | dict(tabulate_parameters(component)[:_MAX_PRINTED_PARAMETERS]))
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def describe_hidden_model(model: Model) -> str:
    assert model.noise is not None
    lines = [f"noise: {model.noise.describe_parameters()}"]
    if len(model.components) == 1 and not model.site_shape:
        lines.append(f"prior: {', '.join(map(' '.join, _merge_tied_terms(model)))}")
    return "\n".join(lines)


def describe_selection(record: Json) -> str:
    """Return the candidates' scores."""
    rows = [
        [candidate["options"], candidate.get("problem") or f"{candidate['score']:.6g} ± {candidate['error']:.2g}"]
        for candidate in record["candidates"]
    ]
    return format_table([["candidate", f"{record['criterion']}, {record['held_out']}"], *rows])


def describe_fit(model: Model) -> str:
    """Return a few lines on what was fitted, the estimates, and the source of their standard errors."""
    record = model.fit
    line = f"fitted {model.parameter_count:,} {model.parameters} parameters by {record['method']}"
    is_mixture = len(model.components) > 1
    if is_mixture:
        line += f", in {len(model.components)} components" + (
            f" for {len(model.labels)} labels" if model.labels else ""
        )
    line += f", ridge {record['ridge']:g}" if record["ridge"] else ""
    if record["objective"] is not None:
        name = (
            "log likelihood" if is_mixture or Method(record["method"]).is_likelihood else _OBJECTIVES[record["method"]]
        )
        line += f"; {name} {record['objective'] / model.data['images']:.6g} per image"
    if "moment_gap" in record:
        line += f"; largest moment residual {record['moment_gap']:.2g}, by {record['moments_by']}"
    if is_mixture:
        rows = tabulate_components(model)
        remainder = [f"and {len(rows) - 1 - _MAX_PRINTED_COMPONENTS} more"] * (len(rows) > 1 + _MAX_PRINTED_COMPONENTS)
        return "\n".join([line, format_table(rows[: 1 + _MAX_PRINTED_COMPONENTS]), *remainder])
    if run := model.distribution.short_run:
        line += f"\nsamples are {run.describe_method()}, not an equilibrium"
    lines = [line, *(f"  {name:<12} {text}" for name, text in _merge_tied_terms(model))]
    if errors := record["standard_errors"]:
        source = f"standard errors from {errors.get('count', 'the')} {errors.get('groups')}"
        lines.append(f"no standard errors: {errors['reason']}" if "reason" in errors else source)
    return "\n".join(lines)
