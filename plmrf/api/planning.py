"""From the options of `fit` to a plan: their validation, and their defaults."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plmrf.api.fit_options import FitOptions, FitPlan
from plmrf.api.options import load_model
from plmrf.core.arrays import Shape
from plmrf.core.errors import InputError, OptionError
from plmrf.core.formatting import format_list
from plmrf.core.limits import MAX_COMPONENT_COUNT
from plmrf.core.options import Boundary, Method, Parameters
from plmrf.core.validation import validate_choice, validate_integer, validate_number
from plmrf.data.dataset import Dataset
from plmrf.estimation.methods import get_estimators
from plmrf.models.model import Model
from plmrf.mrf.cliques import (
    Cliques,
    InvalidOffsetError,
    Offset,
    build_pairs,
    get_pair_offsets,
    list_long_offsets,
    list_offsets,
    list_square_cliques,
    list_term_names,
)
from plmrf.mrf.structure import Structure

# In a mixture, the ridge grows with the cliques, so that the prior variance of a local field stays the same.
_SITE_RIDGE, _LABEL_RIDGE_PER_CLIQUE, _COMPONENT_RIDGE_PER_CLIQUE = 1, 5, 8


def plan_fit(options: FitOptions, dataset: Dataset) -> FitPlan:
    initial_model = None if options.init is None else load_model(options.init, "--init")
    record, data_ndim = initial_model.fit if initial_model else {}, 3 if dataset.config.volume else 2
    ndim = validate_integer(
        "--dimensions", _get_first(options.dimensions, record.get("dimensions"), data_ndim), data_ndim, 3
    )
    structure = _build_structure(options, dataset, initial_model, ndim, is_from_slices=ndim > data_ndim)
    initial_count = len(initial_model.components) // max(1, len(initial_model.labels)) if initial_model else 1
    component_count = validate_integer(
        "--components", _get_first(options.components, initial_count), 1, MAX_COMPONENT_COUNT
    )
    is_mixture, is_per_site = (
        component_count > 1 or dataset.config.labels is not None,
        structure.parameters is Parameters.PER_PIXEL,
    )
    _check_structure(structure, dataset, is_mixture=is_mixture)
    if initial_model:
        _check_initial_model(initial_model, structure, ndim, is_mixture=is_mixture)
    is_like_initial = (
        initial_model
        and initial_model.parameters == structure.parameters
        and is_mixture == (len(initial_model.components) > 1)
    )
    ridge_per_clique = _COMPONENT_RIDGE_PER_CLIQUE if component_count > 1 else _LABEL_RIDGE_PER_CLIQUE
    default_ridge = is_per_site * max(_SITE_RIDGE, is_mixture * ridge_per_clique * len(structure.cliques))
    ridges = options.ridges or [_get_first(record.get("ridge") if is_like_initial else None, default_ridge)]
    # Components are compared by their likelihoods, and textures by their samples. The pseudolikelihood suits neither.
    default_method = Method.PSEUDOLIKELIHOOD
    if structure.is_stationary:
        default_method = Method.SHORT_RUN
    elif options.auto or component_count > 1 or (is_mixture and is_per_site):
        default_method = Method.LIKELIHOOD
    requested_method = options.method
    if requested_method is None and record.get("method") in list(get_estimators(structure)):
        requested_method = record["method"] if is_like_initial or default_method is Method.PSEUDOLIKELIHOOD else None
    method = validate_choice("--method", _get_first(requested_method, default_method), Method)
    _check_method_options(options, method, structure, is_from_slices=ndim > data_ndim)
    return FitPlan(
        structure=structure,
        method=method,
        ridge=[validate_number("--ridge", ridge, 0) for ridge in ridges][0],  # noqa: RUF015
        components_per_label=component_count,
        block_shape=_parse_block(_get_first(options.block, record.get("block"), (2,) * ndim), ndim),
        sweep_count=validate_integer("--cd-steps", _get_first(options.cd_steps, record.get("cd_steps"), 1), 1, 10**6),
        is_from_slices=ndim > data_ndim,
        prefers_equilibrium=method is Method.SHORT_RUN and requested_method is None,
        is_mixture=is_mixture,
        initial_model=initial_model,
        requires_all_offsets=options.has_offsets,
    )


def _build_structure(
    options: FitOptions, dataset: Dataset, initial_model: Model | None, ndim: int, *, is_from_slices: bool
) -> Structure:
    base = Structure(cliques=build_pairs(list_offsets(1, ndim), ndim))
    if initial_model:
        base = initial_model.distribution.structure
    elif is_from_slices:
        base = copy.replace(base, parameters=Parameters.ISOTROPIC, boundary=Boundary.STATIONARY)
    if options.cliques not in (None, "2x2"):
        raise OptionError(f"--cliques must be 2x2, got {options.cliques!r}.")
    pairs = _build_pairs(options, ndim, get_pair_offsets(base.cliques))
    larger_cliques = [clique for clique in base.cliques if len(clique) > 2] + list(
        list_square_cliques(ndim) if options.cliques else ()
    )
    structure = Structure(
        cliques=pairs + tuple(dict.fromkeys(larger_cliques)),
        parameters=validate_choice("--parameters", _get_first(options.parameters, base.parameters), Parameters),
        boundary=validate_choice("--boundary", _get_first(options.boundary, base.boundary), Boundary),
        has_bias=bool(_get_first(options.field, initial_model and initial_model.fit.get("field"), True)),  # noqa: FBT003
        covariate_names=dataset.covariate_names,
    )
    if is_from_slices and (structure.parameters, structure.boundary) != (Parameters.ISOTROPIC, Boundary.STATIONARY):
        raise OptionError(
            "Slices determine only an isotropic, stationary 3-D model. Remove --parameters and --boundary."
        )
    return structure


def _check_structure(structure: Structure, dataset: Dataset, *, is_mixture: bool) -> None:
    is_per_site = structure.parameters is Parameters.PER_PIXEL
    if is_per_site and dataset.config.volume:
        raise OptionError("A volume cannot be fitted per pixel. Specify --parameters shared or isotropic.")
    if structure.is_stationary:
        if is_per_site or structure.covariate_names or is_mixture:
            raise OptionError(
                "A stationary field is the same everywhere and has no likelihood, so it takes no per-pixel parameters, "
                "--covariate, --components or --by. Remove them, or use --boundary free."
            )
        if not get_pair_offsets(structure.cliques):
            raise OptionError("A stationary field needs neighbours. Specify some, or use --boundary free.")
    dataset.config.check_boundary(structure.boundary)


def _check_method_options(options: FitOptions, method: Method, structure: Structure, *, is_from_slices: bool) -> None:
    for name, value, owner in (
        ("--block", options.block, Method.COMPOSITE),
        ("--cd-steps", options.cd_steps, Method.CONTRASTIVE_DIVERGENCE),
    ):
        if value is not None and method is not owner:
            raise OptionError(f"{name} needs --method {owner}.")
    if method not in get_estimators(structure):
        methods = format_list([*map(str, get_estimators(structure))], len(Method))
        raise OptionError(f"--method {method} cannot fit a {structure.boundary} boundary. Its methods are {methods}.")
    if is_from_slices and method not in (Method.LIKELIHOOD, Method.STOCHASTIC_LIKELIHOOD, Method.SHORT_RUN):
        raise OptionError("Slices give only moments, so --dimensions 3 needs --method short-run or likelihood.")


def _parse_block(value: Any, ndim: int) -> Shape:
    sides = value.lower().split("x") if isinstance(value, str) else np.ravel(value).tolist()
    if len(sides) != ndim or not all(str(side).isdecimal() and int(side) for side in sides):
        raise OptionError(f"--block must be {ndim} positive sides, such as {'x'.join('3' * ndim)}, got {value!r}.")
    return tuple(map(int, sides))


def _get_first(*values: object) -> Any:
    return next(value for value in values if value is not None)


def _build_pairs(options: FitOptions, ndim: int, default_offsets: Sequence[Offset]) -> Cliques:
    offsets = options.offsets if options.has_offsets else None
    if sum(value is not None for value in (options.neighbours, options.radius, offsets)) > 1:
        raise OptionError("--neighbours, --radius and --offset each set the neighbourhood. Specify only one of them.")
    if options.neighbours is not None:
        radii = {0: 0, 2 * ndim: 1, 3**ndim - 1: math.sqrt(ndim)}
        if validate_integer("--neighbours", options.neighbours, 0) not in radii:
            raise OptionError(
                f"--neighbours must be 0, {2 * ndim} or {3**ndim - 1} in a {ndim}-D lattice, got {options.neighbours}."
            )
        offsets = list_offsets(radii[options.neighbours], ndim)
    elif options.radius is not None:
        offsets = list_offsets(validate_number("--radius", options.radius, 1), ndim)
    elif offsets is not None:
        if not all(hasattr(offset, "__len__") for offset in offsets):
            raise OptionError(f"offsets must be a list of offsets, such as [(0, 1), (1, 0)], got {offsets!r}.")
        offsets = [
            [validate_integer("Each entry of --offset", step, -(2**31)) for step in offset] for offset in offsets
        ]
    lengths = [
        validate_integer("Each of --long-offsets", length, 1)
        for length in np.ravel(_get_first(options.long_offsets, ()))
    ]
    try:
        pairs = get_pair_offsets(build_pairs(default_offsets if offsets is None else offsets, ndim))
        return build_pairs(dict.fromkeys([*pairs, *list_long_offsets(lengths, ndim)]), ndim)
    except InvalidOffsetError as error:
        raise OptionError(f"The neighbourhood is invalid: {error}. Correct --offset or --radius.") from None


def _check_initial_model(model: Model, structure: Structure, ndim: int, *, is_mixture: bool) -> None:
    """The fit may add terms to the initial model, but must keep all that it has."""
    base = model.distribution.structure
    if model.ndim != ndim:
        raise InputError(
            f"{model.name} is for {model.ndim}-D lattices, but the data is {ndim}-D. Check --volume and --init."
        )
    names = [
        name for name, clique in zip(list_term_names(base.cliques)[1:], base.cliques) if clique not in structure.cliques
    ]
    names += [f"the covariate {name}" for name in base.covariate_names if name not in structure.covariate_names]
    if model.site_shape and structure.parameters is not Parameters.PER_PIXEL:
        names.append("per-pixel parameters")
    if len(model.components) > 1 and not is_mixture:
        names.append("several components or labels")
    if names:
        raise InputError(f"{model.name} has {format_list(names)}, which this fit lacks. Add them, or remove --init.")
