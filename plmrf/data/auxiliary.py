"""Masks and covariates: rasters that accompany the images, one for all or one for each."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from plmrf.core.arrays import Mask
from plmrf.core.errors import InputError, OptionError
from plmrf.data.binarisation import Binariser
from plmrf.data.config import ReadConfig
from plmrf.data.decoding import Decoder
from plmrf.data.pairing import pair_batches, pair_by_name
from plmrf.data.raw_batch import RawBatch, intersect_masks
from plmrf.data.rule import BinarisationRule
from plmrf.io.sources import Data, find_sources

# What GIS programs write for a missing value, if the format cannot declare one.
_NO_DATA_SENTINELS = (-9999, -32768, -99999)
# The extremes of float32, ±3.4e38, are used in the same way.
_MAX_COVARIATE_MAGNITUDE = 1e38


def open_raster(
    data: Data, name: str, role: Literal["mask", "covariate"], data_config: ReadConfig, jobs: int
) -> Decoder:
    """Open a raster with the layout options of the data. `FILE:BAND` and `FILE:VARIABLE` select part of a file."""
    data, band, variable = _split_selector(data)
    config = ReadConfig(
        variable=variable,
        shape=data_config.shape,
        transpose=data_config.transpose,
        volume=data_config.volume,
        # An empty cell is outside a mask. An ignored label such as 255 may be a covariate's true value; −9999 is not.
        ignore=(np.nan,) if role == "mask" else tuple(value for value in data_config.ignore if value < -1),
        role=role,
        band=band,
        expects_gaps=data_config.expects_gaps,
        separates_volumes=data_config.separates_volumes,
    )
    return Decoder(find_sources(data, name), config, jobs)


def _split_selector(data: Data) -> tuple[Data, int | None, str | None]:
    """Return the data, its band and its variable. An existing path is never split, since it may contain a colon."""
    if not isinstance(data, str) or os.path.exists(data):
        return data, None, None
    path, _, selector = data.rpartition(":")
    if not os.path.exists(path):
        return data, None, None
    if not selector.isdecimal():
        return path, None, selector
    if int(selector) == 0:
        raise OptionError(f"Bands are counted from 1, got {path}:0.")
    return path, int(selector), None


@dataclass(frozen=True, slots=True, kw_only=True)
class AuxiliaryRasters:
    mask: Decoder | None = None
    known: Decoder | None = None  # 0 where a pixel is unobserved
    covariates: Mapping[str, Decoder] = frozendict()
    masks_covariate_gaps: bool = False  # a pixel without a covariate is absent, instead of unobserved

    @property
    def decoders(self) -> list[Decoder]:
        return [*filter(None, (self.mask, self.known)), *self.covariates.values()]


def open_rasters(
    config: ReadConfig, jobs: int, mask: Data | None, covariates: Mapping[str, Data] | None
) -> AuxiliaryRasters:
    if not isinstance(covariates, Mapping | None) or not all(
        isinstance(name, str) and name for name in covariates or ()
    ):
        raise OptionError("covariates must be a mapping from names to rasters, such as {'altitude': array}.")
    return AuxiliaryRasters(
        mask=None if mask is None else open_raster(mask, "mask", "mask", config, jobs),
        covariates={
            name: open_raster(data, name, "covariate", config, jobs) for name, data in (covariates or {}).items()
        },
    )


class MaskReader:
    """Makes the pixels outside a binary raster absent or, with `is_known`, unobserved."""

    def __init__(self, raster: Decoder, data: Decoder, *, is_known: bool = False) -> None:
        self._raster = pair_by_name(raster, data)
        self._data = data
        self._is_known = is_known

    def attach_raster(self, batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
        masks = (copy.replace(batch, values=self._binarise_mask(batch)) for batch in self._raster.read_batches())
        for batch, mask in pair_batches(batches, masks, self._raster.title, self._data):
            if self._is_known:
                yield batch.add_unobserved(~mask.values)
            else:
                yield copy.replace(batch, mask=intersect_masks(batch.mask, mask.values))

    @cached_property
    def _rule(self) -> BinarisationRule:
        return Binariser(self._raster, self._raster.read_batches).determine_rule()

    def _binarise_mask(self, batch: RawBatch) -> Mask:
        is_inside = self._rule.binarise_values(batch.values)
        return is_inside if (observed := batch.observed) is None else is_inside & observed


class CovariateReader:
    def __init__(self, name: str, raster: Decoder, data: Decoder, *, masks_gaps: bool) -> None:
        self._name = name
        self._raster = pair_by_name(raster, data)
        self._data = data
        self._masks_gaps = masks_gaps

    def attach_raster(self, batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
        covariates = map(self._fill_gaps, self._raster.read_batches())
        for batch, covariate in pair_batches(batches, covariates, self._raster.title, self._data):
            batch = copy.replace(
                batch,
                covariates={**batch.covariates, self._name: covariate.values},
                invalid_covariates={**batch.invalid_covariates, **covariate.invalid_covariates},
            )
            if (has_value := covariate.observed) is None:
                yield batch
            elif self._masks_gaps:
                yield copy.replace(batch, mask=intersect_masks(batch.mask, has_value))
            else:
                yield batch.add_unobserved(~has_value)

    def check_values(self, batch: RawBatch, needs_value: Mask | None) -> None:
        """Refuse an undeclared no-data value at a pixel in `needs_value`."""
        if (invalid_values := batch.invalid_covariates.get(self._name)) is None:
            return
        is_invalid = np.broadcast_to(invalid_values != 0, batch.values.shape)
        if needs_value is not None:
            is_invalid = is_invalid & needs_value
        if is_invalid.any():
            index = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
            value = np.broadcast_to(invalid_values, is_invalid.shape)[index]
            value_text = "NaN" if np.isnan(value) else f"{value:g}"
            remedy = f"--mask or --ignore {value_text}" if value in _NO_DATA_SENTINELS else "--mask"
            raise InputError(
                f"The covariate {self._name} ({self._raster.title}) is {value_text} inside the mask, first at row "
                f"{index[-2]}, column {index[-1]} of {self._data.get_image_name(batch.ids[index[0]])}. "
                f"Exclude those pixels with {remedy}."
            )

    def _fill_gaps(self, batch: RawBatch) -> RawBatch:
        """Replace each no-data value by the mean of the valid values of its image or volume."""
        values = batch.values.astype(np.float64, copy=False)
        if (
            batch.observed is None
            and values.min() > max(_NO_DATA_SENTINELS)
            and values.max() < _MAX_COVARIATE_MAGNITUDE
        ):
            return copy.replace(batch, values=values)
        is_valid = _find_valid_values(batch)
        is_undeclared = ~is_valid if batch.observed is None else ~is_valid & batch.observed
        # The slices of one volume share a mean.
        is_slice = self._raster.config.volume and len(batch.shape) == 2
        means = [
            self._overall_mean if is_slice or not valid.any() else image[valid].mean()
            for image, valid in zip(values, is_valid)
        ]
        return copy.replace(
            batch,
            values=np.where(is_valid, values, np.reshape(means, (-1, *[1] * len(batch.shape)))),
            invalid_covariates={self._name: np.where(is_undeclared, values, 0)} if is_undeclared.any() else {},
        )

    @cached_property
    def _overall_mean(self) -> float:
        total, count = 0.0, 0
        for batch in self._raster.read_batches():
            values = batch.values[_find_valid_values(batch)]
            total += values.sum(dtype=float)
            count += values.size
        return total / max(1, count)


def _find_valid_values(batch: RawBatch) -> Mask:
    values = batch.values.astype(np.float64, copy=False)
    is_valid = (np.abs(values) < _MAX_COVARIATE_MAGNITUDE) & ~np.isin(values, _NO_DATA_SENTINELS)
    return is_valid if batch.observed is None else is_valid & batch.observed
