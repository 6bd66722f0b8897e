"""Opening a dataset from the options of a command."""

import copy
import os
from collections.abc import Mapping, Sequence

from plmrf.core.arrays import Array
from plmrf.data.auxiliary import open_rasters
from plmrf.data.config import ReadConfig, ReadingOptions, TrainingRecord, parse_label_source
from plmrf.data.dataset import Dataset
from plmrf.data.decoding import open_images
from plmrf.io.sources import Data

type LabelData = str | os.PathLike[str] | Array | Sequence[object]


def open_dataset(  # noqa: PLR0913
    data: Data,
    reading: ReadingOptions,
    *,
    mask: Data | None = None,
    covariates: Mapping[str, Data] | None = None,
    jobs: int,
    training: TrainingRecord | None = None,
    labels: LabelData | None = None,
    digest: bool = False,
) -> Dataset:
    """List the files of a dataset, without decoding them.

    With `training`, the data is binarised as that model's training data was. `labels` is a source as in --where, or
    an array, and fills `Batch.labels`. With `digest`, the summary includes a hash of the pixels.
    """
    config = ReadConfig.parse(reading, training)
    if labels is not None:
        config = copy.replace(config, labels=parse_label_source(labels, "labels"))
    decoder = open_images(data, config, jobs)
    return Dataset(decoder, open_rasters(decoder.config, jobs, mask, covariates), digest=digest)
