"""A model's coefficients, and the domain on which they define a field."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, ImageIndex, Mask, Shape, Spins, take_images
from plmrf.mrf.cliques import Cliques, get_pair_offsets
from plmrf.mrf.field import RandomField
from plmrf.mrf.lattice import Lattice


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Domain:
    """A lattice with its rasters, each of which has one entry per field or one for all."""

    lattice: Lattice
    mask: Mask | None = None
    covariates: Mapping[str, Floats] = frozendict()
    clamped: Spins | None = None

    @property
    def field_count(self) -> int:
        rasters = (self.mask, self.clamped, *self.covariates.values())
        return max((len(raster) for raster in rasters if raster is not None), default=1)

    def take_fields(self, index: ImageIndex) -> Domain:
        covariates = {name: take_images(values, index) for name, values in self.covariates.items()}
        mask, clamped = take_images(self.mask, index), take_images(self.clamped, index)
        return copy.replace(self, mask=mask, covariates=covariates, clamped=clamped)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Theta:
    """The coefficient of each term, as a number or as a map over the sites, and of each covariate."""

    cliques: Cliques
    coefficients: Floats  # (term_count, *site_shape)
    covariates: Mapping[str, float] = frozendict()

    @property
    def site_shape(self) -> Shape:
        """The shape of the maps, or () if all sites share the coefficients."""
        return self.coefficients.shape[1:]

    @property
    def h(self) -> Floats:
        return self.coefficients[0, ...]

    @property
    def J(self) -> Floats:
        """The coupling of each pair offset."""
        return self.coefficients[1 : 1 + len(get_pair_offsets(self.cliques))]

    @property
    def K(self) -> Floats:
        """The coupling of each clique of more than two sites."""
        return self.coefficients[1 + len(self.J) :]

    def flatten_coefficients(self) -> Floats:
        return np.concatenate([self.coefficients.ravel(), list(self.covariates.values())])

    def build_field(self, domain: Domain) -> RandomField:
        coefficients = self.coefficients.reshape(1, -1, *(self.site_shape or (1,) * domain.lattice.ndim))
        bias = sum((value * domain.covariates[name] for name, value in self.covariates.items()), coefficients[:, 0])
        return RandomField(
            lattice=domain.lattice, bias=bias, couplings=coefficients[:, 1:], mask=domain.mask, clamped=domain.clamped
        )
