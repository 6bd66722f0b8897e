"""A stationary field as a `Distribution`. An image is a window on a torus that is larger than it."""

import copy
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plmrf.core.arrays import Array, Floats, Shape
from plmrf.counts.chunks import add_unobserved_margin
from plmrf.data.batch import BatchSource
from plmrf.inference.mcmc.short_run import ShortRun
from plmrf.inference.results import SampleRequest, SampleResult
from plmrf.models.base import FieldSampler
from plmrf.models.markov import MarkovField
from plmrf.mrf.cliques import Cliques, compute_halo_widths
from plmrf.mrf.lattice import Lattice
from plmrf.mrf.theta import Domain
lazy from plmrf.models.partitions import PartitionCache

# By dimension: the side of the torus on which a model is fitted, and the distance between a window's opposite edges.
_REFERENCE_SIDES, _MARGINS = frozendict({2: 64, 3: 32}), frozendict({2: 32, 3: 12})


def build_reference_torus(cliques: Cliques, ndim: int, run: ShortRun | None = None) -> Lattice:
    """An equilibrium has correlations far beyond its offsets. Those of a short run are its latent field's."""
    halo_width = max(compute_halo_widths(cliques, ndim))
    side = max(4 * halo_width, run.latent.correlation_range) if run else 8 * halo_width
    return Lattice((max(_REFERENCE_SIDES[ndim], side),) * ndim, cliques, is_periodic=True)


def pad_to_shape(values: Array, shape: Shape, fill_value: int = 0) -> Array:
    """Extend each image of `values` at the end of each axis."""
    return np.pad(
        values,
        [(0, 0), *((0, side - length) for side, length in zip(shape, values.shape[1:]))],
        constant_values=fill_value,
    )


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class StationaryField(MarkovField):
    has_edges: ClassVar[bool] = False

    def embed_images(self, source: BatchSource) -> BatchSource:
        return add_unobserved_margin(source, self.structure.cliques)

    def draw_samples(
        self,
        domain: Domain,
        log_odds: Floats | None,
        request: SampleRequest,
        sampler: FieldSampler,
        partitions: PartitionCache,
    ) -> SampleResult:
        window, run = domain.lattice, self.short_run
        reference = build_reference_torus(window.cliques, window.ndim, run)
        margin = max(
            _MARGINS[window.ndim], 2 * max(window.halo_widths) + 1, run.latent.correlation_range // 2 if run else 0
        )
        shape = tuple(max(side + margin, min_side) for side, min_side in zip(window.shape, reference.shape))
        torus = copy.replace(reference, shape=window.shape)
        # A density applies to the whole torus, so there the window is the torus.
        if request.density is None or torus.is_self_overlapping:
            torus = copy.replace(reference, shape=shape)
        result = MarkovField.draw_samples(
            self,
            Domain(lattice=torus, mask=None if domain.mask is None else pad_to_shape(domain.mask, torus.shape, 1)),
            None if log_odds is None else pad_to_shape(log_odds, torus.shape),
            copy.replace(request, pilot_shape=reference.shape),
            sampler,
            partitions,
        )
        return copy.replace(result, values=np.ascontiguousarray(result.values[:, *map(slice, window.shape)]))
