"""A distribution on one lattice: all that inference sees of a model."""

import copy
from dataclasses import dataclass
from functools import reduce

import numpy as np

from plmrf.core.arrays import (
    Array,
    Floats,
    ImageIndex,
    Index,
    Mask,
    Pixels,
    Spins,
    convert_to_spins,
    log_sigmoid,
    sum_per_image,
    take_images,
)
from plmrf.mrf.cliques import list_neighbours
from plmrf.mrf.lattice import Lattice


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class RandomField:
    """One or more fields on a lattice: log p(s) = Σ bias·s + Σ coupling·(product of s over a clique) − log Z.

    Each array starts with a field axis, which has length 1 if all fields share the array. The lattice axes of
    `bias` and `couplings` have length 1 if all sites share the value. A coupling belongs to its clique's anchor.
    """

    lattice: Lattice
    bias: Floats  # (field_count, *shape)
    couplings: Floats  # (field_count, clique_count, *shape)
    mask: Mask | None = None  # False: the site is absent. Its spin is 0, so its cliques vanish.
    clamped: Spins | None = None  # −1 or +1: the site is fixed at that spin. 0 elsewhere, and at absent sites.
    # A stiff quadratic penalty holds the share of ones here. Only Gibbs sweeps apply it, so other methods decline.
    density: float | None = None

    @property
    def field_count(self) -> int:
        return max(len(array) for array in (self.bias, self.couplings, self.mask, self.clamped) if array is not None)

    @property
    def has_uniform_bias(self) -> bool:
        return self.bias.size == len(self.bias)

    @property
    def has_uniform_couplings(self) -> bool:
        return all(side == 1 for side in self.couplings.shape[2:])

    @property
    def is_uniform(self) -> bool:
        """Whether all sites of a field have the same parameters, and are free."""
        return self.has_uniform_bias and self.has_uniform_couplings and self.mask is None and self.clamped is None

    def compute_free_mask(self) -> Mask:
        """Return (field_count or 1, *shape): the sites that are neither absent nor clamped."""
        is_present = np.ones((1, *self.lattice.shape), bool) if self.mask is None else self.mask
        return is_present if self.clamped is None else is_present & (self.clamped == 0)

    def take_fields(self, index: ImageIndex) -> RandomField:
        return copy.replace(
            self,
            bias=take_images(self.bias, index),
            couplings=take_images(self.couplings, index),
            mask=take_images(self.mask, index),
            clamped=take_images(self.clamped, index),
        )

    def repeat_for_chains(self, chain_count: int) -> RandomField:
        """Return one field per chain, where each field has an equal run of chains."""
        if self.field_count in (1, chain_count):
            return self
        return self.take_fields(np.arange(chain_count) * self.field_count // chain_count)

    def convert_to_spins(self, images: Pixels) -> Spins:
        """Return the spins of `images` (one per field, or any number for one field), with fixed sites applied."""
        spins = convert_to_spins(images, self.mask)
        return spins if self.clamped is None else np.where(self.clamped, self.clamped, spins)

    def apply_constraints(self, values: Array) -> Array:
        """Set pixels or probabilities to 0 at absent sites, and to the known value at clamped sites."""
        values = values if self.mask is None else values * self.mask
        return values if self.clamped is None else np.where(self.clamped, self.clamped > 0, values)

    def compute_local_field(self, spins: Array) -> Floats:
        """Return the derivative of the log potential by each spin, so that P(+1 | rest) = sigmoid(2·local field)."""
        lattice, local_field = self.lattice, self.bias + np.zeros(spins.shape)
        for clique, coupling in zip(lattice.cliques, self.couplings.swapaxes(0, 1)):
            neighbours = [list_neighbours(clique, member) for member in range(len(clique))]
            products = [lattice.multiply_neighbours(spins, offsets) for offsets in neighbours]
            if self.has_uniform_couplings:
                local_field += coupling * reduce(np.add, products)
                continue
            anchor_couplings = [coupling, *(lattice.shift_array(coupling, offsets[0]) for offsets in neighbours[1:])]
            for anchor_coupling, product in zip(anchor_couplings, products):
                local_field += anchor_coupling * product
        return local_field

    def compute_log_potential(self, spins: Spins, rows: slice = slice(None)) -> Floats:
        """Return log p + log Z of each image, or the part of it that is anchored in `rows` of the first axis."""
        total = np.zeros(len(spins))
        for coefficient, term in zip((self.bias, *self.couplings.swapaxes(0, 1)), self.lattice.iterate_terms(spins)):
            if coefficient.size == len(coefficient):
                total += coefficient.ravel() * sum_per_image(term[:, rows])
            else:
                total += np.einsum(
                    "ns,ns->n", *(array[:, rows].reshape(len(array), -1) for array in (term, coefficient))
                )
        return total

    def compute_independent_log_partitions(self, bias: Floats) -> Floats:
        """Return the log Z of each field with `bias` in place of its own, and with no couplings."""
        terms = (bias - log_sigmoid(2 * bias)) * self.compute_free_mask()
        terms = terms if self.clamped is None else terms + bias * self.clamped
        return terms.reshape(len(terms), -1).sum(axis=1)

    def clamp_sites(self, spins: Spins) -> RandomField:
        """Fix the present sites at which `spins` is not 0."""
        spins = spins if self.mask is None else spins * self.mask
        return copy.replace(self, clamped=spins if self.clamped is None else np.where(spins, spins, self.clamped))

    def add_evidence(self, log_odds: Floats) -> RandomField:
        """Multiply by a likelihood ratio for each pixel being 1. Infinite `log_odds` clamp a site."""
        is_certain = np.isinf(log_odds)
        field = self.clamp_sites(np.sign(log_odds).astype(np.int8) * is_certain) if is_certain.any() else self
        return copy.replace(field, bias=self.bias + np.where(is_certain, 0, log_odds) / 2)

    def eliminate_clamped_sites(self) -> RandomField:
        """Return the pairwise field of the free sites, with each clamped neighbour moved into the bias.

        Its log Z is lower than this field's by the log potential of `clamped`.
        """
        if self.clamped is None:
            return self
        assert self.lattice.is_pairwise
        clamped = np.broadcast_to(self.clamped, (self.field_count, *self.lattice.shape))
        return copy.replace(self, bias=self.compute_local_field(clamped), mask=self.compute_free_mask(), clamped=None)

    def crop_to_mask(self) -> tuple[RandomField, Index]:
        """Return the field on the bounding box of the present sites, and that box. A torus is not cropped."""
        lattice, mask = self.lattice, self.mask
        if mask is None or lattice.is_periodic or not mask.any():
            return self, (...,)
        axes = set(range(mask.ndim))
        used_indices = [np.flatnonzero(mask.any(axis=tuple(axes - {axis}))) for axis in range(1, mask.ndim)]
        box: Index = (..., *(slice(indices[0], indices[-1] + 1) for indices in used_indices))

        def crop_array(array: Array) -> Array:
            return array[box] if array.shape[-lattice.ndim :] == lattice.shape else array

        return copy.replace(
            self,
            lattice=copy.replace(lattice, shape=crop_array(mask).shape[1:]),
            bias=crop_array(self.bias),
            couplings=crop_array(self.couplings),
            mask=crop_array(mask),
            clamped=None if self.clamped is None else crop_array(self.clamped),
        ), box
