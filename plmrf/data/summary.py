"""What a dataset held: the `data` record of a model file, and its one-line description."""

from dataclasses import dataclass
lazy import hashlib

import numpy as np

from plmrf.core.arrays import Json, Mask, Shape
from plmrf.core.formatting import format_count, format_shape
from plmrf.data.batch import Batch


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetSummary:
    image_count: int
    shape: Shape | None  # None if the shapes are mixed
    pixel_count: int  # observed pixels
    one_count: int
    unobserved_count: int
    is_masked: bool  # a mask applied, even if it excluded nothing
    skipped_file_count: int
    reading: Json
    binarisation: Json
    digest: str | None

    def build_record(self) -> Json:
        return {
            "images": self.image_count,
            "shape": self.shape and list(self.shape),
            "pixels": self.pixel_count,
            **({"unobserved": self.unobserved_count} if self.unobserved_count else {}),
            "ones": self.one_count / self.pixel_count,
            "masked": self.is_masked,
            "skipped_files": self.skipped_file_count,
            "reading": dict(self.reading),
            "binarisation": dict(self.binarisation),
            "digest": self.digest,
        }


class SummaryAccumulator:
    def __init__(self, *, has_digest: bool) -> None:
        self._image_count = self._present_count = self._one_count = self._unobserved_count = 0
        self._shapes: set[Shape] = set()
        self._is_masked = False
        self._digest = hashlib.sha256() if has_digest else None

    def add_batch(self, batch: Batch, *, is_masked: bool) -> None:
        pixels = batch.pixels
        self._image_count = batch.first_index + len(pixels)
        if batch.slab_start is None:
            self._shapes.add(batch.shape)
        else:
            self._shapes = {(batch.slab_start + batch.shape[0], *batch.shape[1:])}
        self._is_masked |= is_masked
        self._one_count += int(np.count_nonzero(pixels))
        if batch.mask is None:
            self._present_count += pixels.size
        else:
            self._present_count += _count_true_pixels(batch.mask, len(pixels))
        if batch.unobserved is not None:
            self._unobserved_count += _count_true_pixels(batch.unobserved, len(pixels))
        if self._digest:
            # Each image or slice is padded to whole bytes, so that the digest does not depend on the batch size.
            plane_size = batch.shape[-2] * batch.shape[-1]
            planes = pixels.reshape(-1, plane_size) if plane_size % 8 else pixels.reshape(1, -1)
            self._digest.update(np.packbits(planes, axis=1).data)

    def build_summary(self, skipped_file_count: int, reading: Json, binarisation: Json) -> DatasetSummary:
        return DatasetSummary(
            image_count=self._image_count,
            shape=next(iter(self._shapes)) if len(self._shapes) == 1 else None,
            pixel_count=self._present_count - self._unobserved_count,
            one_count=self._one_count,
            unobserved_count=self._unobserved_count,
            is_masked=self._is_masked,
            skipped_file_count=skipped_file_count,
            reading=reading,
            binarisation=binarisation,
            digest=None if self._digest is None else f"sha256:{self._digest.hexdigest()}",
        )


def _count_true_pixels(raster: Mask, image_count: int) -> int:
    """A raster with an image axis of length 1 counts once for each image."""
    return int(np.count_nonzero(raster)) * (image_count // len(raster))


def describe_record(record: Json) -> str:
    """Return one line on what was read, how it was binarised, and the share of ones."""
    shape, binarisation, reading = record["shape"], record["binarisation"], record["reading"]
    images = format_count(record["images"], "volume" if reading.get("volume") else "image")
    images += f" of {format_shape(shape) if shape else 'mixed sizes'}"
    if record["skipped_files"]:
        images += f" ({format_count(record['skipped_files'], 'other file')} skipped)"
    low, high = binarisation["range"]
    if "foreground" in binarisation:
        rule = f"{', '.join(f'{value:g}' for value in binarisation['foreground'])} taken as 1"
    elif binarisation["rule"] == "two levels":
        rule = f"the higher of {low} and {high} is 1" if low != high else f"every value is {low}"
    else:
        rule = f"values {low} to {high}, 1 above {binarisation['threshold']:g}"
    if reading.get("invert"):
        rule += ", then inverted"
    ones = f"{record['ones']:.1%} ones"
    if record.get("unobserved"):
        ones += f" of {record['pixels']:,} pixels observed, with {record['unobserved']:,} unobserved"
    elif record["masked"]:
        ones += f" of {record['pixels']:,} pixels present"
    return f"read {images}; {rule}; {ones}"
