"""Initial responsibilities for EM, from a cheaper mixture."""

from operator import itemgetter

import numpy as np
lazy from scipy.cluster import vq

from plmrf.core.arrays import Floats, normalise_log_weights
from plmrf.core.context import RunContext
from plmrf.core.parallel import map_ordered
from plmrf.data.batch import Batch
from plmrf.data.store import ImageStore
from plmrf.mrf.structure import Structure

_ITERATION_COUNT, _RESTART_COUNT = 24, 4
# A component that holds two modes mixes very slowly, so it is worth avoiding a local optimum.
_MAX_PIXEL_RESTART_COUNT, _RESTART_WORK = 8, 2**27
_SEED_SHARE = 0.3  # of one image in a component's first mean
_MIN_RELATIVE_SIZE = 0.1  # A component below this share of the mean size is moved, during the first half of the run.


def cluster_pixels(images: ImageStore, component_count: int, context: RunContext) -> Floats:
    """Fit a mixture of independent pixels (a Bernoulli mixture), with as many restarts as are cheap."""
    restart_count = np.clip(_RESTART_WORK // (images.size_hint[1] * component_count), 1, _MAX_PIXEL_RESTART_COUNT)
    results = [_run_bernoulli_em(images, component_count, context) for _ in range(restart_count)]
    return max(results, key=itemgetter(1))[0]


def _run_bernoulli_em(images: ImageStore, component_count: int, context: RunContext) -> tuple[Floats, float]:
    """Return the responsibilities, and the log-likelihood up to a constant."""

    def flatten_spins(batch: Batch) -> Floats:
        return batch.compute_spins().reshape(len(batch.ids), -1).astype(np.float32)

    def assign_batch(batch: Batch) -> tuple[Floats, Floats, float]:
        spins = flatten_spins(batch)
        weights, values = normalise_log_weights(spins @ np.arctanh(means).T + np.log1p(-(means**2)).sum(axis=1) / 2)
        weights[weights < 1e-6] = 0  # Subnormal numbers would slow the product.
        return weights, weights.T @ spins, float(values.sum())

    def draw_images(probabilities: Floats, count: int) -> Floats:
        indices = context.rng.choice(len(images), count, replace=False, p=probabilities / probabilities.sum())
        return np.concatenate([*map(flatten_spins, images.take_images(np.sort(indices)))])

    overall_mean = sum(flatten_spins(batch).sum(axis=0) for batch in images) / np.float32(len(images) + 1)
    means = overall_mean + _SEED_SHARE * (draw_images(np.ones(len(images)), component_count) - overall_mean)
    for iteration in range(_ITERATION_COUNT):
        parts, sums, log_likelihoods = zip(*map_ordered(assign_batch, images, context.jobs))
        sizes = (responsibilities := np.concatenate(parts)).sum(axis=0)
        means = ((np.sum(sums, axis=0) + overall_mean) / (sizes[:, None] + 1)).clip(-0.998, 0.998)
        is_small = sizes < max(2, _MIN_RELATIVE_SIZE * sizes.mean())
        if is_small.any() and iteration < _ITERATION_COUNT // 2:
            for component, parent in zip(np.flatnonzero(is_small), np.argsort(-sizes)):
                (image,) = draw_images(responsibilities[:, parent].astype(float) + 1e-12, 1)
                means[component] = means[parent] + _SEED_SHARE / 4 * (image - means[parent])
    return responsibilities, sum(log_likelihoods)


def cluster_moments(images: ImageStore, structure: Structure, component_count: int, context: RunContext) -> Floats:
    """Run k-means on each image's standardised moments."""
    moments = np.concatenate(
        [structure.build_lattice(batch.shape).compute_moments(batch.compute_spins()) for batch in images]
    )
    if not structure.has_bias:  # Such a field is symmetric under a global flip.
        moments[:, 0] = np.abs(moments[:, 0])
    moments = (moments - moments.mean(axis=0)) / (moments.std(axis=0) + 1e-12)
    centres, _ = vq.kmeans(moments, component_count, _RESTART_COUNT, rng=context.rng)
    return np.eye(component_count, dtype=np.float32)[vq.vq(moments, centres)[0]]
