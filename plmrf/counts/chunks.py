"""Chunks: parts of a batch that suit the cache, each with the halo rows that its sums need."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from plmrf.core.arrays import Array, Integers, Mask, Shape, Spins, split_range
from plmrf.data.batch import Batch, BatchSource, MappedSource, concatenate_batches, join_slabs
from plmrf.mrf.cliques import Cliques, compute_halo_widths, list_neighbours
from plmrf.mrf.lattice import Lattice


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Chunk:
    """Only the `core` rows of the batch's first lattice axis are counted. The others serve as neighbours."""

    batch: Batch
    lattice: Lattice  # of the batch, with its halo
    core: slice
    first_row: int  # of the core, in the whole lattice
    whole_shape: Shape  # of the whole lattice, as far as it has been read

    @property
    def shape(self) -> Shape:
        """The image count, then the shape of the core."""
        return (len(self.batch.pixels), self.core.stop - self.core.start, *self.lattice.shape[1:])

    @property
    def origin(self) -> Shape:
        return (self.batch.first_index, self.first_row) + (0,) * (self.lattice.ndim - 1)

    def iterate_neighbour_products(self, values: Array) -> Iterator[list[Array]]:
        """For each clique and each role of a core site in it, yield the product of the other members' `values`."""
        widths = self.lattice.halo_widths
        padded = np.pad(values, [(0, 0), *zip(widths, widths)], "wrap" if self.lattice.is_periodic else "constant")
        starts = np.add(widths, (self.core.start,) + (0,) * (len(widths) - 1)).tolist()

        def view_shifted(offset: tuple[int, ...]) -> Array:
            return padded[
                :,
                *(
                    slice(start + step, start + step + side)
                    for start, step, side in zip(starts, offset, self.shape[1:])
                ),
            ]

        for clique in self.lattice.cliques:
            yield [
                reduce(np.multiply, map(view_shifted, list_neighbours(clique, member))) for member in range(len(clique))
            ]

    def compute_neighbour_sums(self, spins: Spins) -> list[Spins]:
        """Return each clique's contribution to the local field of the core, per unit of a shared coupling."""
        return [reduce(np.add, products) for products in self.iterate_neighbour_products(spins)]

    def compute_complete_mask(self) -> Mask | None:
        """Return the core sites that have no unobserved neighbour; None if no pixel is unobserved."""
        if self.batch.unobserved is None:
            return None
        is_known = ~self.batch.unobserved
        is_complete = is_known[:, self.core].copy()
        for clique in self.lattice.cliques:
            for offset in {*list_neighbours(clique, member) for member in range(len(clique))}:
                is_complete &= self.lattice.shift_array(is_known, offset, fill_value=True)[:, self.core]
        return is_complete

    def count_terms(self) -> Integers:
        """Return (term_count, *core shape): the number of images in which each term is observed."""
        observed = self.batch.observed
        term_mask = self.lattice.compute_term_mask(
            np.ones((1, *self.lattice.shape), bool) if observed is None else observed
        )
        return term_mask[:, :, self.core].sum(axis=1, dtype=np.int32) * (self.shape[0] // term_mask.shape[1])

    def count_terms_in_total(self) -> Integers:
        """Return the sum of `count_terms` over the sites, by arithmetic where every pixel is observed."""
        if (observed := self.batch.observed) is not None:
            counts = [np.count_nonzero(term[:, self.core]) for term in self.lattice.iterate_terms(observed)]
            return np.array(counts) * (self.shape[0] // len(observed))
        totals = np.full(1 + len(self.lattice.cliques), math.prod(self.shape))
        for term, clique in enumerate(() if self.lattice.is_periodic else self.lattice.cliques, 1):
            height, *sides = np.subtract(self.lattice.shape, compute_halo_widths((clique,), self.lattice.ndim)).tolist()
            row_count = min(self.core.stop, height) - self.core.start
            totals[term] = self.shape[0] * math.prod(max(0, side) for side in (row_count, *sides))
        return totals

    def split_images(self, max_pixel_count: int) -> Iterator[Chunk]:
        """Yield chunks of about `max_pixel_count`: runs of images, or bands of one image."""
        for images in split_range(self.shape[0], max_pixel_count // self.lattice.site_count):
            yield from copy.replace(self, batch=self.batch.take_images(images)).split_rows(max_pixel_count)

    def split_rows(self, max_pixel_count: int) -> Iterator[Chunk]:
        """Yield bands of about `max_pixel_count` across all the images."""
        if self.batch.pixels.size <= max_pixel_count:
            yield self
            return
        halo, height = self.lattice.halo_widths[0], self.lattice.shape[0]
        for band in split_range(self.shape[1], max(2 * halo, max_pixel_count * height // self.batch.pixels.size)):
            start, stop = self.core.start + band.start - halo, self.core.start + band.stop + halo
            wraps = self.lattice.is_periodic and (start < 0 or stop > height)
            batch = _take_rows(self.batch, np.arange(start, stop) % height if wraps else slice(max(0, start), stop))
            core_start = halo if wraps else halo + min(0, start)
            yield Chunk(
                batch=batch,
                lattice=copy.replace(self.lattice, shape=batch.shape),
                core=slice(core_start, core_start + band.stop - band.start),
                first_row=self.first_row + band.start,
                whole_shape=self.whole_shape,
            )


def iterate_chunks(batches: Iterable[Batch], cliques: Cliques, *, is_periodic: bool) -> Iterator[Chunk]:
    """Yield one chunk per batch. Their cores cover every pixel once."""
    for batch, core, first_row in _attach_halos(batches, compute_halo_widths(cliques, 1)[0], is_periodic=is_periodic):
        lattice = Lattice(batch.shape, cliques, is_periodic).check_boundary()
        whole_shape = (first_row + core.stop - core.start, *batch.shape[1:])
        yield Chunk(batch=batch, lattice=lattice, core=core, first_row=first_row, whole_shape=whole_shape)


def _attach_halos(batches: Iterable[Batch], halo: int, *, is_periodic: bool) -> Iterator[tuple[Batch, slice, int]]:
    """Yield each batch, its core and the core's first row. The slabs of a volume share slices with each other."""
    buffer = first_slices = None
    core_start = first_row = 0
    for batch in batches:
        if batch.slab_start is None:
            yield batch, slice(0, batch.shape[0]), 0
            continue
        if buffer is not None and buffer.shape[0] > 2 * halo:
            if first_slices is None:
                # The first slices of a torus are counted last, when their neighbours have been read.
                first_slices = _take_rows(buffer, slice(0, 2 * halo))
                core_start = first_row = halo if is_periodic else 0
            core_stop = buffer.shape[0] - halo
            yield buffer, slice(core_start, core_stop), first_row
            buffer, first_row = _take_rows(buffer, slice(core_stop - halo, None)), first_row + core_stop - core_start
            core_start = halo
        buffer = batch if buffer is None else concatenate_batches([buffer, batch], axis=1)
    if buffer is not None and is_periodic and first_slices is not None:
        yield concatenate_batches([buffer, first_slices], axis=1), slice(core_start, buffer.shape[0] + halo), first_row
    elif buffer is not None:
        yield buffer, slice(core_start, buffer.shape[0]), first_row


def _take_rows(batch: Batch, rows: slice | Integers) -> Batch:
    return batch.map_arrays(lambda array: array[:, rows])


def add_unobserved_margin(source: BatchSource, cliques: Cliques) -> BatchSource:
    """Treat each image as a window: what lies beyond its edges exists, and is unobserved."""

    def pad_batch(batch: Batch) -> Batch:
        batch = batch.convert_to_volumes() if cliques and len(batch.shape) < len(cliques[0][0]) else batch
        widths = [(0, 0), *((width, width) for width in compute_halo_widths(cliques, len(batch.shape)))]
        unobserved = np.zeros((1, *batch.shape), bool) if batch.unobserved is None else batch.unobserved
        return copy.replace(
            batch,
            pixels=np.pad(batch.pixels, widths),
            mask=None if batch.mask is None else np.pad(batch.mask, widths, constant_values=True),
            unobserved=np.pad(unobserved, widths, constant_values=True),
        )

    return MappedSource(source, lambda batches: map(pad_batch, join_slabs(batches)))
