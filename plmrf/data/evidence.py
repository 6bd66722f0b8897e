"""The files that `sample` reads: given images, masks, covariates and initial states."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np

from plmrf.core.arrays import Array, Floats, Mask, Pixels, Shape
from plmrf.core.errors import InputError, OptionError
from plmrf.core.formatting import format_shape
from plmrf.core.limits import MAX_SAMPLE_SITES
from plmrf.data.auxiliary import AuxiliaryRasters, open_raster, open_rasters
from plmrf.data.batch import Batch, concatenate_batches, join_slabs
from plmrf.data.config import ReadConfig, ReadingOptions, TrainingRecord
from plmrf.data.dataset import Dataset
from plmrf.data.decoding import Decoder, open_images
from plmrf.data.probabilities import convert_to_probabilities, is_probability_map
from plmrf.data.raw_batch import RawBatch
from plmrf.io.sources import Data
from plmrf.io.spatial import SpatialReference


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SamplingInput:
    """Lattices of one shape. Each raster has an image axis of length 1 or the image count."""

    shape: Shape
    mask: Mask | None
    covariates: Mapping[str, Floats]
    # (image_count, *shape): P(pixel = 1) from the evidence alone. 0 and 1 are known values; 0.5 is no evidence.
    probabilities: Floats | None = None
    get_names: Callable[[], list[str]] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplingInputReader:
    dataset: Dataset | None  # the given images or, without them, the longest mask or covariate
    has_given: bool = False
    has_known: bool = False
    noise: float | None = None
    shape: Shape | None = None  # --shape, if it is the size to draw

    @property
    def paths(self) -> list[str]:
        return self.dataset.paths if self.dataset else []

    @property
    def spatial_reference(self) -> SpatialReference | None:
        return self.dataset.spatial_reference if self.dataset else None

    def read_inputs(self) -> list[SamplingInput]:
        if self.dataset is None:
            return []
        if not self.has_given:
            return [self._read_rasters(self.dataset)]
        is_declared_binary = self.has_known or self.noise is not None
        if not is_declared_binary and is_probability_map(self.dataset):
            batches = _join_lattices(_convert_batches(self.dataset, partial(convert_to_probabilities, self.dataset)))
            return [_build_input(self.dataset, batch, batch.pixels.astype(float, copy=False)) for batch in batches]
        batches = self.dataset.scan(_join_lattices)
        if not is_declared_binary and not self.dataset.summary.unobserved_count:
            raise InputError(
                f"{self.dataset.title} is read as binary, not as a map of probabilities, and every pixel is known. "
                "Specify what is uncertain with --known or --noise."
            )
        noise = self.noise or 0.0
        return [_build_input(self.dataset, batch, np.where(batch.pixels, 1 - noise, noise)) for batch in batches]

    def _read_rasters(self, dataset: Dataset) -> SamplingInput:
        batches = _join_lattices(_convert_batches(dataset, lambda raw: np.zeros(raw.values.shape, np.uint8)))
        dataset.check_same_shape(batches, "The masks and covariates")
        batch = batches[0] if len(batches) == 1 else concatenate_batches(batches)
        if self.shape and dataset.config.volume and batch.shape == (1, *self.shape[1:]):
            # One 2-D raster applies to every slice.
            shape = self.shape
            _check_site_count(shape)
            batch = batch.map_arrays(lambda array: np.broadcast_to(array, (len(array), *shape)))
        if self.shape not in (None, batch.shape):
            raise InputError(
                f"{dataset.title} is {format_shape(batch.shape)}, but --shape is {format_shape(self.shape or ())}. "
                "Remove --shape."
            )
        return SamplingInput(shape=batch.shape, mask=batch.mask, covariates=batch.covariates)


def open_sampling_inputs(  # noqa: PLR0913
    reading: ReadingOptions,
    *,
    given: Data | None,
    known: Data | None,
    noise: float | None,
    mask: Data | None,
    covariates: Mapping[str, Data] | None,
    jobs: int,
    training: TrainingRecord,
) -> SamplingInputReader:
    if noise is not None and not (isinstance(noise, Real) and 0 <= noise <= 0.5):
        raise OptionError(f"--noise is the probability that a pixel was flipped, from 0 to 0.5, got {noise!r}.")
    if given is not None:
        decoder = open_images(given, ReadConfig.parse(reading, training), jobs, "given array")
        rasters = copy.replace(
            open_rasters(decoder.config, jobs, mask, covariates),
            known=None if known is None else open_raster(known, "known mask", "mask", decoder.config, jobs),
            masks_covariate_gaps=True,
        )
        return SamplingInputReader(
            dataset=Dataset(decoder, rasters), has_given=True, has_known=known is not None, noise=noise
        )
    config = ReadConfig.parse(reading)
    unusable_options = [key for key in config.build_record() if key != "shape"]
    unusable_options += [key for key, value in (("known", known), ("noise", noise)) if value is not None]
    if unusable_options:
        raise OptionError(f"--{unusable_options[0]} needs --given.")
    rasters = open_rasters(ReadConfig(volume=training.ndim == 3), jobs, mask, covariates)
    if not rasters.decoders:
        return SamplingInputReader(dataset=None, shape=config.shape)
    # The raster with the most images takes the role of the data, so that all rasters are paired with it.
    longest_raster = max(rasters.decoders, key=Decoder.count_images)
    dataset = Dataset(longest_raster, copy.replace(rasters, masks_covariate_gaps=True))
    return SamplingInputReader(dataset=dataset, shape=config.shape)


def read_initial_images(data: Data, ndim: int, jobs: int) -> tuple[Pixels, str]:
    """Return the binary images of `data`, with `ndim` axes each, and a name for them."""
    dataset = Dataset(open_images(data, ReadConfig(volume=ndim == 3, role="mask"), jobs, "start"), AuxiliaryRasters())
    batches = dataset.scan(_join_lattices)
    dataset.check_same_shape(batches, "The initial images")
    return np.concatenate([batch.pixels for batch in batches]), dataset.title


def _check_site_count(shape: Shape) -> None:
    if math.prod(shape) > MAX_SAMPLE_SITES:
        raise InputError(
            f"A lattice of {format_shape(shape)} exceeds the limit of {MAX_SAMPLE_SITES:,} pixels for sampling. "
            "Specify a smaller one with --shape, --select or --tile."
        )


def _join_lattices(batches: Iterable[Batch]) -> list[Batch]:
    return list(join_slabs(batches, _check_site_count))


def _convert_batches(dataset: Dataset, convert_values: Callable[[RawBatch], Array]) -> Iterator[Batch]:
    """Yield batches whose `pixels` are `convert_values` of the stored values, so that slabs can be joined."""
    for raw in dataset.read_values():
        yield raw.build_batch(convert_values(raw))


def _build_input(dataset: Dataset, batch: Batch, probabilities: Floats) -> SamplingInput:
    observed = batch.observed
    return SamplingInput(
        shape=batch.shape,
        mask=batch.mask,
        covariates=batch.covariates,
        probabilities=probabilities if observed is None else np.where(observed, probabilities, 0.5),
        get_names=partial(dataset.get_output_names, batch.ids),
    )
