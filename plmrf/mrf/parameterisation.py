"""Parameterisations: linear maps from the vector of free parameters to a `Theta`, with their transposes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmrf.core.arrays import Array, Floats, Integers, Mask, sum_by_index
from plmrf.core.formatting import format_offset
from plmrf.core.options import Parameters
from plmrf.mrf.cliques import Cliques, compute_squared_distances, list_term_names
from plmrf.mrf.theta import Theta

FIXED = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class Parameterisation(ABC):
    """The covariates' parameters come last, in the order of `covariate_names`."""

    cliques: Cliques
    term_indices: Integers  # (term_count, *site_shape): the parameter that sets each coefficient; FIXED for 0
    covariate_names: tuple[str, ...]

    @cached_property
    def covariate_indices(self) -> Integers:
        return self.term_indices.max() + 1 + np.arange(len(self.covariate_names))

    @cached_property
    def parameter_count(self) -> int:
        return int(self.term_indices.max()) + 1 + len(self.covariate_names)

    @cached_property
    def entry_indices(self) -> Integers:
        """The parameter of each entry of `Theta.flatten_coefficients`."""
        return np.concatenate([self.term_indices.ravel(), self.covariate_indices])

    @property
    def has_bias(self) -> bool:
        return bool((self.term_indices[0] != FIXED).any())

    def expand_parameters(self, theta: Floats) -> Theta:
        covariates = dict(zip(self.covariate_names, theta[self.covariate_indices].tolist()))
        return Theta(cliques=self.cliques, coefficients=np.append(theta, 0.0)[self.term_indices], covariates=covariates)

    def reduce_moments(self, term_sums: Array, covariate_sums: Sequence[float] = ()) -> Floats:
        """The transpose of `expand_parameters`: from sums (term_count, *shape) to one feature per parameter."""
        entries = np.concatenate([self.collapse_sites(term_sums).ravel(), covariate_sums])
        return sum_by_index(self.entry_indices, entries, self.parameter_count)

    def project_theta(self, source: Theta) -> Floats:
        """Return the parameters nearest to `source`. A term or covariate that it lacks counts as 0."""
        by_clique = dict(zip((None, *source.cliques), source.coefficients))
        coefficients = np.zeros(self.term_indices.shape)
        for term, clique in enumerate((None, *self.cliques)):
            coefficients[term] = by_clique.get(clique, 0.0)
        totals = self.reduce_moments(coefficients, [source.covariates.get(name, 0.0) for name in self.covariate_names])
        return totals / self.reduce_moments(np.ones_like(coefficients), [1.0] * len(self.covariate_names))

    def build_matrix(self) -> Floats:
        """Return `expand_parameters` as a dense matrix (entry_count, parameter_count), which suits few parameters."""
        return (self.entry_indices[:, None] == np.arange(self.parameter_count)).astype(float)

    @abstractmethod
    def collapse_sites(self, term_sums: Array) -> Array:
        """(term_count, *shape) → (term_count, *site_shape)."""

    def get_parameter_name(self, index: int) -> str:
        if index > self.term_indices.max():
            return self.covariate_names[index - self.parameter_count]
        term, *site = np.argwhere(self.term_indices == index)[0].tolist()
        return list_term_names(self.cliques)[term] + (f" at pixel {format_offset(site)}" if site else "")


class TiedParameterisation(Parameterisation):
    """All sites share their coefficients, so the parameters are few."""

    def collapse_sites(self, term_sums: Array) -> Array:
        return term_sums.reshape(len(term_sums), -1).sum(axis=1)


class PerSiteParameterisation(Parameterisation):
    """Each site and each clique has a parameter of its own."""

    def collapse_sites(self, term_sums: Array) -> Array:
        return term_sums


def create_parameterisation(
    kind: Parameters, cliques: Cliques, is_free: Mask, covariate_names: Sequence[str] = ()
) -> Parameterisation:
    """`is_free` (term_count, *site_shape) marks the coefficients to estimate. The rest are 0, unless tied to one."""
    if kind is Parameters.PER_PIXEL:
        indices = np.where(is_free, is_free.cumsum().reshape(is_free.shape) - 1, FIXED)
        return PerSiteParameterisation(cliques=cliques, term_indices=indices, covariate_names=tuple(covariate_names))
    keys = [None, *(map(compute_squared_distances, cliques) if kind is Parameters.ISOTROPIC else cliques)]
    free_keys = list(dict.fromkeys(key for key, is_estimated in zip(keys, is_free) if is_estimated))
    indices = np.array([free_keys.index(key) if key in free_keys else FIXED for key in keys])
    return TiedParameterisation(cliques=cliques, term_indices=indices, covariate_names=tuple(covariate_names))
