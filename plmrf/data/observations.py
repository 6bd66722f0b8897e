"""Noisy images for `denoise`: binary pixels, or grey values as they are stored."""

from dataclasses import dataclass

import numpy as np

from plmrf.core.errors import check_limit
from plmrf.core.limits import MAX_DENOISED_PIXELS
from plmrf.data.batch import Batch, join_slabs
from plmrf.data.dataset import Dataset
from plmrf.data.values import ValueSummary


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Observations:
    batches: list[Batch]  # of whole lattices. If `is_grey`, their `pixels` are the stored values.
    is_grey: bool


def read_observations(dataset: Dataset) -> Observations:
    """Data is grey unless it has two levels, or an option says how to binarise it."""
    check_limit("the pixel count", dataset.size_hint[1], MAX_DENOISED_PIXELS)
    if not dataset.config.has_explicit_rule and (grey_batches := _read_grey_batches(dataset)):
        return Observations(batches=grey_batches, is_grey=True)
    return Observations(batches=dataset.scan(lambda batches: list(join_slabs(batches))), is_grey=False)


def _read_grey_batches(dataset: Dataset) -> list[Batch] | None:
    """Return None if the values are binary, or if some are not finite, which binarisation reports."""
    summary = ValueSummary(dataset.get_image_name)
    batches = []
    pixel_count = 0
    for raw in dataset.read_values():
        summary.add_batch(raw)
        pixel_count += raw.values.size
        check_limit("the pixel count", pixel_count, MAX_DENOISED_PIXELS)
        values = raw.fill_missing_values()
        batches.append(
            Batch(
                pixels=values.astype(np.float32) if values.dtype == np.float16 else values,
                ids=raw.ids,
                mask=raw.mask,
                unobserved=raw.unobserved,
                covariates=raw.covariates,
                slab_start=raw.slab_start,
            )
        )
    if summary.is_binary or summary.nan_count or not np.isfinite([summary.low, summary.high]).all():
        return None
    return list(join_slabs(batches))
