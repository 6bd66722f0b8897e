"""The model file: its JSON layout, to and from a distribution with its records."""

from __future__ import annotations  # A dataclass would otherwise evaluate them, and import their modules.

from dataclasses import dataclass
from typing import Any

import numpy as np

from plmrf.core.arrays import Floats, Json, Shape
from plmrf.core.limits import MAX_COMPONENT_COUNT, MAX_OFFSET_COUNT, MAX_OFFSET_LENGTH
from plmrf.core.options import Boundary, Parameters
from plmrf.data.labels import format_label
from plmrf.models.base import Component, Distribution
from plmrf.models.markov import MarkovField
from plmrf.models.validation import (
    MalformedError,
    UnsupportedVersionError,
    check_keys,
    parse_choice,
    parse_numbers,
    require_condition,
)
from plmrf.mrf.cliques import (
    Cliques,
    InvalidOffsetError,
    build_pairs,
    compute_squared_distances,
    get_pair_offsets,
    list_offsets,
)
from plmrf.mrf.structure import Structure
from plmrf.mrf.theta import Theta
lazy from plmrf.inference.mcmc.short_run import ShortRun
lazy from plmrf.models.mixture import Mixture
lazy from plmrf.models.noise import Noise, build_noise_content, parse_noise
lazy from plmrf.models.short_run import build_short_run_content, parse_short_run
lazy from plmrf.models.stationary import StationaryField

FORMAT, LATEST_VERSION = "plmrf-model", 2
_KEYS = (
    "format",
    "version",
    "offsets",
    "boundary",
    "parameters",
    "theta",
    "standard_errors",
    "components",
    "cliques",
    "short_run",
    "noise",
    "data",
    "fit",
)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Document:
    distribution: Distribution
    data: Json
    fit: Json
    noise: Noise | None = None


def parse_document(content: Any) -> Document:
    require_condition(isinstance(content, dict), 'it must be a JSON object with a "theta"')
    require_condition(content.get("format", FORMAT) == FORMAT, f'"format" must be "{FORMAT}"')
    # The version is checked first, because a newer one may have unknown keys.
    version = content.get("version", LATEST_VERSION)
    require_condition(type(version) in (int, float) and version >= 1, '"version" must be a number of at least 1')
    if version > LATEST_VERSION:
        raise UnsupportedVersionError(f"it has version {version}, and this plmrf reads up to version {LATEST_VERSION}")
    check_keys(content, _KEYS)
    entries = _list_component_entries(content)
    structure = _parse_structure(content, entries[0].get("theta"))
    components = tuple(_parse_component(entry, structure) for entry in entries)
    layouts = {
        (part.theta.coefficients.shape, frozenset(part.theta.covariates), part.label is None) for part in components
    }
    require_condition(len(layouts) == 1, "all components must have the same shape and covariates, and a label or none")
    data, fit = content.get("data"), content.get("fit")
    require_condition(
        isinstance(fit, dict | None) and isinstance(data, dict | None), '"data" and "fit" must be objects'
    )
    _check_records(data or {}, fit or {}, components[0].theta)
    short_run = None
    if content.get("short_run") is not None:
        require_condition(
            structure.is_stationary and structure.cliques,
            '"short_run" needs offsets and the "boundary" stationary',
        )
        short_run = parse_short_run(content["short_run"], structure.ndim)
    return Document(
        distribution=create_distribution(structure, components, short_run),
        data=data or {},
        fit=fit or {},
        noise=None if content.get("noise") is None else parse_noise(content["noise"]),
    )


def create_distribution(
    structure: Structure, components: tuple[Component, ...], short_run: ShortRun | None = None
) -> Distribution:
    if len(components) != 1:
        return Mixture(structure=structure, components=components)
    if structure.is_stationary:
        return StationaryField(structure=structure, components=components, short_run=short_run)
    return MarkovField(structure=structure, components=components)


def build_content(document: Document) -> Json:
    """A model that version 1 can express is written as version 1."""
    structure, components = document.distribution.structure, document.distribution.components
    entries = [*map(_build_component, components)]
    is_single = len(components) == 1 and components[0].label is None
    if not is_single:
        entries = [
            ({} if component.label is None else {"label": component.label}) | {"weight": component.weight} | entry
            for component, entry in zip(components, entries)
        ]
    cliques = [[*map(list, clique[1:])] for clique in structure.cliques if len(clique) > 2]
    return {
        "format": FORMAT,
        "version": 2 if cliques or document.noise or not is_single or structure.is_stationary else 1,
        "offsets": [list(offset) for offset in get_pair_offsets(structure.cliques)],
        **({"cliques": cliques} if cliques else {}),
        "boundary": structure.boundary.value,
        "parameters": structure.parameters.value,
        **(entries[0] if is_single else {"components": entries}),
        **({"short_run": build_short_run_content(run)} if (run := document.distribution.short_run) else {}),
        **({"noise": build_noise_content(document.noise)} if document.noise else {}),
        "data": document.data or None,
        "fit": document.fit or None,
    }


def _list_component_entries(content: Json) -> list[Json]:
    if "components" not in content:
        return [content]
    entries = content["components"]
    require_condition("theta" not in content, 'it must have "theta" or "components", but not both')
    require_condition(
        isinstance(entries, list)
        and 0 < len(entries) <= MAX_COMPONENT_COUNT
        and all(isinstance(entry, dict) for entry in entries),
        f'"components" must be a list of 1 to {MAX_COMPONENT_COUNT} objects',
    )
    for entry in entries:
        check_keys(entry, ("label", "weight", "theta", "standard_errors"), "components.")
    return entries


def build_theta_content(theta: Theta) -> Json:
    covariates = {"covariates": dict(theta.covariates)} if theta.covariates else {}
    return {
        "h": theta.h.tolist(),
        "J": theta.J.tolist(),
        **({"K": theta.K.tolist()} if len(theta.K) else {}),
        **covariates,
    }


def _build_component(component: Component) -> Json:
    errors = component.standard_errors
    return {"theta": build_theta_content(component.theta), "standard_errors": errors and build_theta_content(errors)}


def _parse_structure(content: Json, theta_content: Any) -> Structure:
    coefficients, covariates = _parse_coefficients(theta_content, "theta")
    is_per_site = coefficients.ndim > 1
    default_parameters = Parameters.PER_PIXEL if is_per_site else Parameters.SHARED
    parameters = parse_choice(content.get("parameters", default_parameters), "parameters", Parameters)
    require_condition(
        (parameters is Parameters.PER_PIXEL) == is_per_site, f'θ does not have the shape of a "{parameters}" model'
    )
    pair_count = len(theta_content["J"])
    cliques = _parse_offsets(content.get("offsets"), pair_count) + _parse_cliques(
        content.get("cliques", []), len(coefficients) - 1 - pair_count
    )
    require_condition(
        len({len(clique[0]) for clique in cliques}) <= 1, '"offsets" and "cliques" must have one dimension'
    )
    require_condition(
        not is_per_site or all(len(clique[0]) == 2 for clique in cliques), "a per-pixel model needs offsets of length 2"
    )
    boundary = parse_choice(content.get("boundary", Boundary.FREE), "boundary", Boundary)
    require_condition(
        boundary is not Boundary.STATIONARY or not (is_per_site or covariates or "components" in content),
        "a stationary model cannot have per-pixel parameters, covariates or components",
    )
    return Structure(cliques=cliques, parameters=parameters, boundary=boundary, covariate_names=tuple(covariates))


def _parse_component(content: Json, structure: Structure) -> Component:
    coefficients, covariates = _parse_coefficients(content.get("theta"), "theta")
    require_condition(
        len(coefficients) == 1 + len(structure.cliques)
        and (coefficients.ndim > 1) == (structure.parameters is Parameters.PER_PIXEL),
        "all components must have the same shape",
    )
    if structure.parameters is Parameters.ISOTROPIC:
        classes = list(map(compute_squared_distances, structure.cliques))
        require_condition(
            len(set(zip(classes, coefficients[1:]))) == len(set(classes)),
            "isotropic J must be equal at equal distances",
        )
    if structure.parameters is Parameters.PER_PIXEL:
        coefficients = coefficients * structure.build_lattice(coefficients.shape[1:]).compute_term_mask()
    theta, errors = Theta(cliques=structure.cliques, coefficients=coefficients, covariates=covariates), None
    if content.get("standard_errors") is not None:
        coefficients, covariates = _parse_coefficients(content["standard_errors"], "standard_errors")
        errors = Theta(cliques=structure.cliques, coefficients=coefficients, covariates=covariates)
        require_condition(
            errors.flatten_coefficients().shape == theta.flatten_coefficients().shape,
            '"standard_errors" must match "theta"',
        )
    weight, label = parse_numbers(content.get("weight", 1), "weight", np.inf), content.get("label")
    require_condition(weight.ndim == 0 and weight > 0, '"weight" must be a positive number')
    require_condition(isinstance(label, str | int | float | None), '"label" must be a text or a number')
    return Component(
        theta=theta, standard_errors=errors, weight=float(weight), label=None if label is None else format_label(label)
    )


def _parse_coefficients(content: Any, key: str) -> tuple[Floats, dict[str, float]]:
    require_condition(isinstance(content, dict), f'it needs a "{key}" object with "h" and "J"')
    check_keys(content, ("h", "J", "K", "covariates"), f"{key}.")
    bias, couplings = (parse_numbers(content.get(name), f"{key}.{name}") for name in ("h", "J"))
    require_condition(bias.ndim in (0, 2) and bias.size, f'"{key}.h" must be one number, or a list of rows')
    require_condition(
        couplings.ndim in (1, 3), f'"{key}.J" must be a list with one entry per offset, such as [0.4, 0.4]'
    )
    # Either may be typed as plain numbers while the other is a map.
    shape = bias.shape or couplings.shape[1:]
    require_condition(couplings.shape[1:] in ((), shape), f'each map in "{key}.J" must have the shape of "{key}.h"')
    products = parse_numbers(content.get("K", []), f"{key}.K")
    require_condition(products.ndim and products.shape[1:] in ((), shape), f'"{key}.K" must have one entry per clique')
    coefficients = np.array([np.broadcast_to(values, shape) for values in (bias, *couplings, *products)])
    covariates = content.get("covariates") or {}
    require_condition(isinstance(covariates, dict), f'"{key}.covariates" must map names to numbers')
    values = parse_numbers(list(covariates.values()), f"{key}.covariates", np.inf)
    require_condition(values.ndim == 1, f'"{key}.covariates" must map names to numbers')
    return coefficients, dict(zip(covariates, values.tolist()))


def _parse_offsets(content: Any, count: int) -> Cliques:
    if content is None:
        require_condition(count == 2, f'"theta.J" has {count} entries, so it needs "offsets" to identify them')
        return build_pairs(list_offsets(1, 2), 2)
    steps = parse_numbers(content, "offsets")
    require_condition(steps.ndim > 0 and len(steps) == count, f'"offsets" must have {count} entries, as "theta.J" has')
    if not count:
        return ()
    require_condition(
        steps.ndim == 2 and steps.shape[1] in (2, 3) and not (steps % 1).any(),
        '"offsets" must be lists of 2 or 3 integers',
    )
    try:
        pairs = build_pairs(steps.astype(int).tolist(), steps.shape[1])
    except InvalidOffsetError as error:
        raise MalformedError(str(error)) from error
    require_condition(
        np.array_equal(get_pair_offsets(pairs), steps), "each offset's first non-zero entry must be positive"
    )
    return pairs


def _parse_cliques(content: Any, count: int) -> Cliques:
    """Each clique lists the offsets of its other members from the first, in ascending order."""
    require_condition(
        isinstance(content, list) and len(content) == count, f'"cliques" must have {count} entries, as "theta.K" has'
    )
    cliques = []
    for entry in content:
        steps = parse_numbers(entry, "cliques", MAX_OFFSET_LENGTH)
        is_valid = steps.ndim == 2 and len(steps) in (2, 3) and steps.shape[1] in (2, 3) and not (steps % 1).any()
        require_condition(is_valid, 'each of "cliques" must be 2 or 3 offsets, such as [[0, 1], [1, 0]]')
        cliques.append(((0,) * steps.shape[1], *map(tuple, steps.astype(int).tolist())))
        require_condition(
            list(cliques[-1]) == sorted(set(cliques[-1])), "the offsets of a clique must be forward and ascending"
        )
    require_condition(
        len(set(cliques)) == count <= MAX_OFFSET_COUNT, f'"cliques" must be distinct, and at most {MAX_OFFSET_COUNT}'
    )
    return tuple(cliques)


def _check_records(data: Json, fit: Json, theta: Theta) -> None:
    """The records are optional, but the values that later commands read from them must be valid."""
    for key in ("reading", "binarisation"):
        require_condition(isinstance(data.get(key, {}), dict), f'"data.{key}" must be an object')
    log_partitions = fit.get("log_z", {})
    require_condition(
        isinstance(log_partitions, dict) and all(isinstance(entry, dict) for entry in log_partitions.values()),
        '"fit.log_z" must map digests to objects',
    )
    checks: dict[str, tuple[Any, list[Shape], float, float]] = {
        "data.shape": (data.get("shape"), [(2,), (3,)], 1, np.inf),
        "data.ones": (data.get("ones"), [()], 0, 1),
        "data.moments": (data.get("moments"), [theta.coefficients.shape[:1]], -1, 1),
        "data.independent": (data.get("independent"), [(), theta.site_shape], 1e-300, 1 - 1e-16),
        "data.reading.threshold": (data.get("reading", {}).get("threshold"), [()], -np.inf, np.inf),
        "fit.free_parameters": (fit.get("free_parameters"), [()], 0, np.inf),
        "fit.ridge": (fit.get("ridge"), [()], 0, np.inf),
    }
    for entry in log_partitions.values():
        numbers = parse_numbers([entry.get("value"), entry.get("error")], "fit.log_z", np.inf)
        require_condition(numbers.ndim == 1 and numbers[1] >= 0, '"fit.log_z" has an invalid value or error')
    for key, (value, shapes, minimum, maximum) in checks.items():
        if value is not None:
            numbers = parse_numbers(value, key, np.inf)
            is_valid = numbers.shape in shapes and minimum <= numbers.min() and numbers.max() <= maximum
            require_condition(is_valid, f'"{key}" has an invalid shape or value')
