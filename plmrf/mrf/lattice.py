"""A grid with its cliques and its boundary, in any number of dimensions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from plmrf.core.arrays import Array, Floats, Index, Integers, Mask, Shape, Spins, sum_per_image
from plmrf.core.errors import InputError
from plmrf.core.formatting import format_shape
from plmrf.mrf.cliques import Clique, Cliques, Offset, compute_halo_widths, negate_offset


@dataclass(frozen=True, slots=True)
class Lattice:
    """Methods act on an array's last `ndim` axes. Term 0 is the spin, and term 1 + k the product over clique k."""

    shape: Shape
    cliques: Cliques
    is_periodic: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def site_count(self) -> int:
        return math.prod(self.shape)

    @property
    def halo_widths(self) -> Shape:
        return compute_halo_widths(self.cliques, self.ndim)

    @property
    def is_pairwise(self) -> bool:
        return all(len(clique) == 2 for clique in self.cliques)

    @property
    def is_self_overlapping(self) -> bool:
        """Whether a torus is so small that two cliques could join the same sites."""
        return self.is_periodic and any(side <= 2 * width for side, width in zip(self.shape, self.halo_widths))

    def check_boundary(self) -> Lattice:
        if self.is_self_overlapping:
            raise InputError(
                f"A periodic side must exceed twice the longest offset along it, and {format_shape(self.shape)} "
                "does not. Use a free boundary, shorter offsets or a larger lattice."
            )
        return self

    def shift_array(self, values: Array, offset: Offset, fill_value: int = 0) -> Array:
        """Return the value at site + `offset` for each site, or `fill_value` beyond a free boundary."""
        if self.is_periodic:
            return np.roll(values, negate_offset(offset), range(-self.ndim, 0))
        shifted = np.full_like(values, fill_value)
        shifted[self._get_valid_slices(offset)] = values[self._get_valid_slices(negate_offset(offset))]
        return shifted

    def multiply_neighbours(self, values: Array, offsets: Clique) -> Array:
        """Return the product of the values at site + offset, over `offsets`."""
        return reduce(np.multiply, (self.shift_array(values, offset) if any(offset) else values for offset in offsets))

    def iterate_terms(self, values: Array) -> Iterator[Array]:
        """Yield each term of `values` at its anchor site."""
        yield values
        for clique in self.cliques:
            yield self.multiply_neighbours(values, clique)

    def compute_term_mask(self, mask: Mask | None = None) -> Mask:
        """Return (term_count, ..., *shape): whether every member of a term exists."""
        return np.array(list(self.iterate_terms(np.ones(self.shape, bool) if mask is None else mask)))

    def sum_terms(self, spins: Spins) -> Integers:
        """Return (image_count, term_count): each image's sum of each term."""
        return np.stack([sum_per_image(term) for term in self.iterate_terms(spins)], axis=1)

    def compute_moments(self, spins: Spins) -> Floats:
        """Return (image_count, term_count): the mean of each term over its observed instances."""
        return self.sum_terms(spins) / np.maximum(1, self.sum_terms(np.abs(spins)))

    def _get_valid_slices(self, offset: Offset) -> Index:
        """Return the sites whose neighbour at `offset` lies inside a free boundary."""
        return ..., *(
            slice(max(0, -step), max(0, -step, side - max(0, step))) for side, step in zip(self.shape, offset)
        )
