"""A dataset: sources and the options for reading them, streamed as batches of binary images."""

import copy
import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from plmrf.core.arrays import Integers
from plmrf.core.errors import InputError, emit_warning
from plmrf.data import selection
from plmrf.data.auxiliary import AuxiliaryRasters, CovariateReader, MaskReader
from plmrf.data.batch import Batch
from plmrf.data.binarisation import Binariser, RuleChangedError
from plmrf.data.decoding import Decoder
from plmrf.data.labels import LabelReader, filter_by_label
from plmrf.data.raw_batch import RawBatch
from plmrf.data.summary import DatasetSummary, SummaryAccumulator
from plmrf.io.spatial import SpatialReference
from plmrf.io.write import build_mixed_shapes_error


class Dataset:
    """A `BatchSource` that holds only a few batches in memory."""

    def __init__(self, decoder: Decoder, rasters: AuxiliaryRasters, *, digest: bool = False) -> None:
        self.title = decoder.title
        self.config = decoder.config
        self.jobs = decoder.jobs
        self.covariate_names = tuple(rasters.covariates)
        self._decoder = decoder
        self._rasters = rasters
        # A digest identifies files. For the caller's own array it would only cost time.
        self._has_digest = digest and decoder.sources[0].array is None
        self._summary: DatasetSummary | None = None
        self._mask_readers = [
            MaskReader(raster, decoder, is_known=raster is rasters.known)
            for raster in filter(None, (rasters.mask, rasters.known))
        ]
        self._covariate_readers = [
            CovariateReader(name, raster, decoder, masks_gaps=rasters.masks_covariate_gaps)
            for name, raster in rasters.covariates.items()
        ]
        self._label_readers = [LabelReader(source, decoder) for source in self.config.label_sources]

    @property
    def summary(self) -> DatasetSummary:
        if self._summary is None:
            raise RuntimeError("Dataset.summary is available only after a complete scan.")
        return self._summary

    @property
    def paths(self) -> list[str]:
        """Every file that reading opens."""
        sources = [*decoder.sources for decoder in (self._decoder, *self._rasters.decoders)]
        label_paths = [source.name for source in self.config.label_sources if os.path.isfile(source.name)]
        return [*dict.fromkeys(source.path for source in sources if source.array is None), *label_paths]

    @property
    def size_hint(self) -> tuple[int, int]:
        if self._summary is not None:
            return self._summary.image_count, self._summary.pixel_count + self._summary.unobserved_count
        image_count, pixel_count = self._decoder.size_hint
        config = self.config
        if image_count and config.select and not config.where:
            pixel_count = math.ceil(pixel_count * len(range(image_count)[config.select[0]]) / image_count)
        if config.where or config.select or config.volume or config.tile:
            return 0, pixel_count
        return image_count, pixel_count

    @cached_property
    def spatial_reference(self) -> SpatialReference | None:
        """The position that all selected images share, from their files or else from their mask or covariates."""
        if self.config.tile:
            return None
        batches = self._read_selected()
        if (first_batch := next(batches, None)) is None or not (reference := first_batch.provenance.spatial_reference):
            return None
        is_single_file = [len(decoder.sources) == 1 for decoder in (self._decoder, *self._rasters.decoders)]
        if not reference.is_map and len(first_batch.shape) == 2 and (self.config.where or not any(is_single_file)):
            return None  # The images are not the evenly spaced slices of one volume.
        if all(is_single_file):
            return reference
        for batch in batches:
            other = batch.provenance.spatial_reference
            if other is None or not reference.is_aligned(other, batch.shape):
                emit_warning("The images are at different positions, so an output of them has no georeference.")
                return None
        return reference

    def get_image_name(self, ids_row: Integers) -> str:
        return self._decoder.get_image_name(ids_row)

    def get_output_names(self, ids: Integers) -> list[str]:
        return self._decoder.get_output_names(ids)

    def check_same_shape(self, batches: Sequence[Batch], subject: str) -> None:
        if other := next((batch for batch in batches if batch.shape != batches[0].shape), None):
            named_shapes = [(self.get_image_name(batch.ids[0]), batch.shape) for batch in (batches[0], other)]
            raise build_mixed_shapes_error(subject, *named_shapes, remedy="Read each size separately")

    def scan[Result](self, consume: Callable[[Iterator[Batch]], Result]) -> Result:
        """Return `consume(batches)`. The first scan calls `consume` again if a late file changes the binarisation."""
        try:
            return consume(self._read_batches())
        except RuleChangedError:
            return consume(self._read_batches())

    def read_values(self) -> Iterator[RawBatch]:
        """Yield the selected images before binarisation."""
        batches = self._read_selected()
        if self.config.volume:
            batches = selection.stack_slabs(batches, self._decoder)
        if self.config.tile:
            batches = selection.cut_tiles(batches, self.config.tile)
        is_empty = True
        for batch in batches:
            is_empty = False
            for reader in self._covariate_readers:
                reader.check_values(batch, batch.mask if self._rasters.masks_covariate_gaps else batch.observed)
            yield _restrict_unobserved_to_mask(batch)
        if is_empty:
            raise InputError(f"--select leaves nothing of {self.title}. Check it against the size of the data.")

    @cached_property
    def _binariser(self) -> Binariser:
        def read_labels() -> Iterator[RawBatch]:
            # Any --foreground makes palettes yield their indices.
            decoder = Decoder(self._decoder.listing, copy.replace(self.config, foreground=(0.0,)), self.jobs)
            return Dataset(decoder, self._rasters).read_values()

        return Binariser(self._decoder, self.read_values, read_labels)

    def _read_labelled(self) -> Iterator[RawBatch]:
        batches = self._decoder.read_batches()
        for mask_reader in self._mask_readers:
            batches = mask_reader.attach_raster(batches)
        for covariate_reader in self._covariate_readers:
            batches = covariate_reader.attach_raster(batches)
        for label_reader in self._label_readers:
            batches = label_reader.attach_labels(batches)
        return filter_by_label(batches, self.config.where) if self.config.where else batches

    def _read_selected(self) -> Iterator[RawBatch]:
        def count_images() -> int:
            if self.config.where:
                return sum(len(batch.values) for batch in self._read_labelled())
            return self._decoder.count_images()

        batches = self._read_labelled()
        return selection.select_slices(batches, self.config.select, count_images) if self.config.select else batches

    def _read_batches(self) -> Iterator[Batch]:
        accumulator = None if self._summary else SummaryAccumulator(has_digest=self._has_digest)
        binariser = self._binariser
        image_count = 0
        for raw, pixels in binariser.binarise_batches():
            labels = raw.labels[self.config.labels.name] if self.config.labels else None
            batch = raw.build_batch(pixels, labels=labels, first_index=image_count)
            if raw.slab_start is None:
                image_count += len(pixels)
            if accumulator:
                accumulator.add_batch(batch, is_masked=raw.mask is not None)
            yield batch
        if accumulator:
            rule_record = binariser.rule.build_record(binariser.values)
            skipped_count = self._decoder.listing.skipped_count
            self._summary = accumulator.build_summary(skipped_count, self.config.build_record(), rule_record)


def _restrict_unobserved_to_mask(batch: RawBatch) -> RawBatch:
    """An absent pixel is not also unobserved."""
    if batch.unobserved is None:
        return batch
    unobserved = batch.unobserved if batch.mask is None else batch.unobserved & batch.mask
    return copy.replace(batch, unobserved=unobserved if unobserved.any() else None)
