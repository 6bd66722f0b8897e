"""Each image's scores under a model, from one streaming pass."""

import dataclasses
import math
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from plmrf.core.arrays import Array, Floats, sum_per_image
from plmrf.core.context import RunContext
from plmrf.core.errors import check_limit
from plmrf.core.limits import BATCH_PIXELS
from plmrf.counts.chunks import Chunk, iterate_chunks
from plmrf.data.batch import Batch
from plmrf.data.dataset import Dataset
from plmrf.models.model import Model
from plmrf.models.partitions import PartitionCache

_INDICES = ("partition_index", "clamped_index")
_SUMS = (
    *("pixel_count", "one_count", "independent_log_likelihood", "independent_error_count"),
    *("row_count", "log_pseudolikelihood", "error_count", "log_potential", "log_potential_error"),
)
_RECORD = np.dtype([("ids", np.int64, 3), *((name, np.int32) for name in _INDICES), *((name, float) for name in _SUMS)])
_RECORDS_PER_READ, _MAX_MEMORY_BYTES = 2**15, 2**23


class ScoreTable:
    """One record per image, in a temporary file once there are many."""

    def __init__(self, partitions: PartitionCache) -> None:
        self.partitions = partitions
        self._file = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append_records(self, records: Array) -> None:
        self._file.write(records.tobytes())

    def iterate_columns(self) -> Iterator[dict[str, Array]]:
        """Yield the records with the derived scores. A rate is NaN for an image that has no pixel for it."""
        results = [entry.log_partition for entry in self.partitions.entries]
        log_z, log_z_errors = np.array([*((result.value, result.error) for result in results if result), (0, 0)]).T
        for position in range(0, self._file.seek(0, 2), _RECORDS_PER_READ * _RECORD.itemsize):
            self._file.seek(position)
            records = np.frombuffer(self._file.read(_RECORDS_PER_READ * _RECORD.itemsize), _RECORD)
            pixel_counts, row_counts = (
                np.where(records[name], records[name], np.nan) for name in ("pixel_count", "row_count")
            )
            columns = {name: records[name] for name in ("ids", *_SUMS)}
            columns["log_pseudolikelihood_per_pixel"] = records["log_pseudolikelihood"] / row_counts
            columns["error_rate"] = records["error_count"] / row_counts
            # An image without pixels must fail a lower bound on the share of ones.
            columns["share_of_ones"] = records["one_count"] / np.maximum(records["pixel_count"], 1)
            if self.partitions.is_enabled:
                numerator, denominator = records["clamped_index"], records["partition_index"]
                columns["log_likelihood"] = records["log_potential"] + log_z[numerator] - log_z[denominator]
                columns["log_likelihood_per_pixel"] = columns["log_likelihood"] / pixel_counts
                columns["log_likelihood_error"] = (
                    records["log_potential_error"] + log_z_errors[numerator] + log_z_errors[denominator]
                )
            yield columns


def score_dataset(
    model: Model, dataset: Dataset, context: RunContext, *, is_likelihood_required: bool | None
) -> ScoreTable:
    distribution = model.distribution

    def check_batches(batches: Iterator[Batch], partitions: PartitionCache) -> Iterator[Batch]:
        for batch in batches:
            if batch.slab_start is None or len(batch.shape) != model.ndim:
                model.build_lattice(batch.shape, dataset.get_image_name(batch.ids[0]))
            if batch.slab_start:
                if partitions.is_required:
                    size = (batch.slab_start + batch.shape[0]) * math.prod(batch.shape[1:])
                    check_limit("the pixel count of a volume for the likelihood", size, min(BATCH_PIXELS, size - 1))
                partitions.disable_log_likelihood()
            yield batch

    def score_batches(batches: Iterator[Batch]) -> ScoreTable:
        table = ScoreTable(PartitionCache(model.log_partitions, context, is_required=is_likelihood_required))
        records = np.zeros(0, _RECORD)
        is_periodic = distribution.structure.build_lattice(()).is_periodic
        for chunk in iterate_chunks(
            check_batches(batches, table.partitions), distribution.structure.cliques, is_periodic=is_periodic
        ):
            if not (chunk.batch.slab_start is not None and len(records)):  # The slabs of a volume share a record.
                table.append_records(records)
                records = np.zeros(chunk.shape[0], _RECORD)
                records["ids"] = chunk.batch.ids
            scores = distribution.score_images(chunk, table.partitions, context)
            for name, values in (dataclasses.asdict(scores) | _score_independent_pixels(model, chunk)).items():
                records[name] += values
        table.append_records(records)
        return table

    table = distribution.embed_images(dataset).scan(score_batches)
    table.partitions.solve_fields()
    return table


def _score_independent_pixels(model: Model, chunk: Chunk) -> dict[str, Floats]:
    """Count the pixels, and score them under the independent-pixel model of the training data."""
    probabilities, observed = np.array(model.data.get("independent") or 0.5), chunk.batch.observed
    ones = chunk.batch.pixels[:, chunk.core]
    observed = np.ones((1, *ones.shape[1:]), np.uint8) if observed is None else observed[:, chunk.core]
    one_counts, pixel_counts = sum_per_image(ones), sum_per_image(observed)

    def sum_scores(if_zero: Floats, if_one: Floats) -> Floats:
        if not probabilities.ndim:
            return pixel_counts * if_zero + one_counts * (if_one - if_zero)
        return np.einsum("nij,ij->n", observed, if_zero) + np.einsum("nij,ij->n", ones, if_one - if_zero)

    prediction = np.sign(probabilities - 0.5)
    return {
        "pixel_count": pixel_counts.astype(float),
        "one_count": one_counts.astype(float),
        "independent_log_likelihood": sum_scores(np.log1p(-probabilities), np.log(probabilities)),
        "independent_error_count": sum_scores((1 + prediction) / 2, (1 - prediction) / 2),
    }
