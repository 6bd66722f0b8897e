"""The error and the time of `denoise`, beside filters tuned on the true image and a plain Numba EM loop."""

from functools import partial

import numba
import numpy as np
from scipy import ndimage

import plmrf
from benchmarks.harness import format_duration, list_offsets, time_interleaved

OFFSETS, HALO = np.array(list_offsets(3, 2)), 3
_, DISTANCE_CLASSES = np.unique((OFFSETS**2).sum(axis=1), return_inverse=True)
TYING = np.eye(DISTANCE_CLASSES.max() + 1)[DISTANCE_CLASSES]


@numba.njit(fastmath=True)
def run_sweeps(spins, bias, couplings, sweep_count, means):
    for _ in range(sweep_count):
        for row in range(HALO, len(spins) - HALO):
            for column in range(HALO, spins.shape[1] - HALO):
                field = bias[row - HALO, column - HALO]
                for k in range(len(OFFSETS)):
                    down, across = OFFSETS[k]
                    field += couplings[k] * (spins[row + down, column + across] + spins[row - down, column - across])
                probability = 1 / (1 + np.exp(-2 * field))
                spins[row, column] = 1 if np.random.random() < probability else -1  # noqa: NPY002
                means[row - HALO, column - HALO] += probability - 0.5


def run_plain_em(noisy):
    """The same model: 24 rounds of one Newton step and 10 sweeps, then the mean of 400 sweeps."""
    spins = np.pad(np.where(ndimage.gaussian_filter(noisy.astype(float), 1.5) > 0.5, 1, -1).astype(np.int8), HALO)
    interior, theta, ridge = spins[HALO:-HALO, HALO:-HALO], np.zeros(1 + TYING.shape[1]), 1.5e-3 * noisy.size
    for iteration in range(24):
        sums = [
            (np.roll(spins, offset, (0, 1)) + np.roll(spins, -offset, (0, 1)))[HALO:-HALO, HALO:-HALO]
            for offset in OFFSETS
        ]
        design = np.vstack([np.ones(noisy.size), TYING.T @ np.reshape(sums, (len(OFFSETS), -1))])
        for _ in range(1 if iteration else 8):
            predicted = np.tanh(theta @ design)
            hessian = design * (1 - predicted**2) @ design.T + ridge * np.eye(len(theta))
            theta += np.linalg.solve(hessian, design @ (interior.ravel() - predicted) - ridge * theta)
        classes = noisy[interior < 0], noisy[interior > 0]
        if noisy.dtype == np.uint8:
            low, high = (np.log(np.where(noisy, values.mean(), 1 - values.mean())) for values in classes)
        else:
            low, high = (
                -(((noisy - values.mean()) / values.std()) ** 2) / 2 - np.log(values.std()) for values in classes
            )
        means = np.zeros(noisy.shape)
        run_sweeps(spins, theta[0] + (high - low) / 2, TYING @ theta[1:], 400 if iteration == 23 else 10, means)
    return means > 0


def tune_filter(function, noisy, image, settings):
    jobs = [partial(lambda setting: function(noisy.astype(float), setting) > 0.5, setting) for setting in settings]
    return min(jobs, key=lambda job: np.mean(job() != image))


def main():
    print("| image | Gaussian filter | median filter | plain Numba EM | plmrf |\n|---|--:|--:|--:|--:|")
    rng = np.random.default_rng(0)
    for side, is_grey in ((256, False), (256, True), (1024, False)):
        values = ndimage.gaussian_filter(rng.normal(size=(side, side)), 4)
        image = (values > 0.8 * values.std()).astype(np.uint8)
        noisy = image + 0.6 * rng.normal(size=image.shape) if is_grey else image ^ (rng.random(image.shape) < 0.15)
        times, results = time_interleaved(
            tune_filter(ndimage.gaussian_filter, noisy, image, np.arange(0.8, 3, 0.1)),
            tune_filter(ndimage.median_filter, noisy, image, (3, 5, 7)),
            partial(run_plain_em, noisy),
            lambda noisy=noisy: plmrf.denoise(noisy, jobs=1).images[0],
            round_count=2,
            timeout=8,
        )
        cells = [
            f"{np.mean(result != image):.2%} in {format_duration(seconds)}" for seconds, result in zip(times, results)
        ]
        print(f"| {side}×{side}, {'Gaussian 0.6' if is_grey else '15% flips'} | {' | '.join(cells)} |", flush=True)
