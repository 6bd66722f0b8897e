"""`load_images`."""

from typing import Unpack

import numpy as np

from plmrf.core.arrays import Pixels
from plmrf.core.validation import validate_jobs
from plmrf.data.batch import join_slabs
from plmrf.data.config import ReadingOptions
from plmrf.data.opening import open_dataset
from plmrf.io.sources import Data


def load_images(data: Data, *, jobs: int | None = None, **reading: Unpack[ReadingOptions]) -> Pixels:
    """Return the images as the other functions read them: (count, *shape) of 0/1, with 0 where a pixel has no value."""
    dataset = open_dataset(data, reading, jobs=validate_jobs(jobs))
    batches = dataset.scan(lambda batches: list(join_slabs(batches)))
    dataset.check_same_shape(batches, "Images in one array")
    return np.concatenate([batch.pixels for batch in batches])
