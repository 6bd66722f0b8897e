"""A held-out split that keeps correlated neighbours on one side."""

import numpy as np

from plmrf.core.arrays import Integers, divide_up
from plmrf.core.errors import InsufficientDataError
from plmrf.data.store import ImageStore

_HELD_OUT_SHARE = 0.2
_MAX_SEGMENT_COUNT = 10
_MIN_SEGMENT_LENGTH = 5
_MIN_CORRELATION_LENGTHS_PER_SEGMENT = 10
_MAX_MARGIN_SHARE = 0.25  # of a segment's training images, at each end
_MAX_FRAME_CORRELATION = 0.3
_PROBE_PIXELS = 2**22


def split_images(images: ImageStore) -> tuple[ImageStore, ImageStore]:
    """Hold out the last fifth of each of several segments of each label, so that sorted data is covered too.

    Training images within the frames' correlation length of a held-out one are dropped.
    """
    labels = np.zeros(len(images)) if images.labels is None else images.labels
    training, held_out = list[Integers](), list[Integers]()
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        correlation_length = _measure_correlation_length(images.take_images(indices))
        min_length = max(_MIN_SEGMENT_LENGTH, _MIN_CORRELATION_LENGTHS_PER_SEGMENT * correlation_length)
        segment_count = int(np.clip(len(indices) // min_length, 1, _MAX_SEGMENT_COUNT))
        for index, segment in enumerate(np.array_split(indices, segment_count)):
            stop = max(1, int(len(segment) * (1 - _HELD_OUT_SHARE)))
            margin = min(correlation_length, int(stop * _MAX_MARGIN_SHARE))
            start = margin if index else 0
            training.append(segment[start : stop - margin])
            held_out.append(segment[stop:])
    if not sum(map(len, held_out)):
        raise InsufficientDataError("is too small to hold part of it out. Specify --validation, or a single model")
    return images.take_images(np.sort(np.concatenate(training))), images.take_images(np.sort(np.concatenate(held_out)))


def _measure_correlation_length(images: ImageStore) -> int:
    """Return the lag, a power of 2, at which the images are uncorrelated, or 0 if successive images already are."""
    if len(images.shapes) > 1:
        return 0
    # An odd stride does not repeat the same columns of an image whose width is a power of 2.
    stride = divide_up(images.size_hint[1], _PROBE_PIXELS) | 1
    spins = np.concatenate([batch.compute_spins().reshape(len(batch.ids), -1)[:, ::stride] for batch in images])
    centred = spins - spins.mean(axis=0, dtype=np.float32)
    max_covariance = _MAX_FRAME_CORRELATION * np.mean(centred**2)
    lag = 1
    while lag < len(spins) and np.mean(centred[lag:] * centred[:-lag]) > max_covariance:
        lag *= 2
    return lag if lag > 1 else 0
