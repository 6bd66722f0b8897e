"""A model's estimates as the columns of a table."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from plmrf.core.arrays import Array
from plmrf.core.formatting import format_offset
from plmrf.models.base import Distribution
from plmrf.mrf.cliques import list_term_names


def iterate_estimate_columns(distribution: Distribution) -> Iterator[dict[str, Array]]:
    """Yield the rows of each component. A mixture adds a `component` column, and a row for each weight."""
    structure, components = distribution.structure, distribution.components
    names, shape = list_term_names(structure.cliques), components[0].theta.site_shape
    is_listed = np.ones(len(names), bool)
    if shape:
        names = [f"{name} at pixel {format_offset(site)}" for name in names for site in np.ndindex(shape)]
        is_listed = structure.build_lattice(shape).compute_term_mask().ravel()
    is_mixture, indices = len({component.label for component in components}) < len(components), Counter[str | None]()
    for component in components:
        covariates, estimates = component.theta.covariates, component.theta.flatten_coefficients()
        errors = (
            estimates * np.nan
            if component.standard_errors is None
            else component.standard_errors.flatten_coefficients()
        )
        rows = np.flatnonzero(np.concatenate([is_listed, np.ones(len(covariates), bool), [is_mixture]]))
        yield {
            "label": np.full(len(rows), component.label or ""),
            **({"component": np.full(len(rows), indices[component.label])} if is_mixture else {}),
            "parameter": np.array([*names, *covariates, "weight"], object)[rows],
            "estimate": np.append(estimates, component.weight)[rows],
            "standard_error": np.append(errors, np.nan)[rows],
        }
        indices[component.label] += 1
