"""The pseudolikelihood fit, with its standard errors, against NumPy code and scikit-learn."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from sklearn.linear_model import LogisticRegression

import plmrf
from benchmarks.harness import (
    PLMRF,
    assert_close,
    flatten_theta,
    format_shape,
    generate_ising_images,
    list_offsets,
    print_header,
    print_row,
    run_process,
    time_interleaved,
)

SHAPES = [(240_000, 28, 28), (2000, 256, 256), (1, 8192, 8192), (30_000, 51, 77), (120, 1001, 999)]


def compute_pattern_codes(images, centre, right, left, down, up, base=0):
    """Σ weight·pixel, as uint8, from slices that the cache holds."""
    code = images * np.uint8(centre) + base
    horizontal = images * np.uint8(right)
    code[:, :, :-1] += horizontal[:, :, 1:]
    code[:, :, 1:] += (horizontal if left == right else images * np.uint8(left))[:, :, :-1]
    vertical = images * np.uint8(down)
    code[:, :-1] += vertical[:, 1:]
    code[:, 1:] += (vertical if up == down else images * np.uint8(up))[:, :-1]
    return code


def fit_shared_with_numpy(images):
    count, rows, columns = images.shape
    # A missing neighbour counts as half a 1.
    base = np.zeros((rows, columns), np.uint8)
    base[:, [0, -1]] += 2
    base[[0, -1]] += 10
    counts, step, band = np.zeros(50), max(1, 2**17 // (rows * columns)), max(2, 2**17 // columns)
    for first in range(0, count, step):
        for top in range(0, rows, band):
            window = slice(max(0, top - 1), top + band + 1)
            code = compute_pattern_codes(images[first : first + step, window], 1, 4, 4, 20, 20, base[window])
            counts += np.bincount(code[:, top - window.start :][:, :band].ravel(), minlength=50)
    down, horizontal, centre = np.indices((5, 5, 2)).reshape(3, -1)
    features, theta = (2 * centre - 1) * np.array([np.ones(50), horizontal - 2, down - 2]), np.zeros(3)
    while True:
        slope = 1 - np.tanh(theta @ features)
        step = np.linalg.solve(features * counts * slope * (2 - slope) @ features.T, features @ (counts * slope))
        theta += step
        if np.abs(step).max() < 1e-7:
            return theta


def fit_per_pixel_with_numpy(images):
    count, rows, columns = images.shape
    sites, step = rows * columns, max(16, 2**18 // (rows * columns))
    site_origins, counts = 32 * np.arange(sites), np.zeros(32 * sites)
    for first in range(0, count, step):
        code = compute_pattern_codes(images[first : first + step], 1, 2, 4, 8, 16).reshape(-1, sites)
        counts += np.bincount((code + site_origins).ravel(), minlength=32 * sites)
    counts = counts.reshape(sites, 32)
    # Each site's h, right and down are adjacent, which keeps the matrix banded. The last slot is a dummy.
    bias_indices, size = 3 * np.arange(sites).reshape(rows, columns), 3 * sites
    index = np.array(
        [bias_indices, bias_indices + 1, bias_indices - 2, bias_indices + 2, bias_indices + 2 - 3 * columns]
    )
    index[1, :, -1] = index[2, :, 0] = index[3, -1] = index[4, 0] = size
    index = index.reshape(5, -1).T
    spins = 2.0 * (np.arange(32) >> np.arange(5)[:, None] & 1) - 1
    features = spins[0] * np.vstack([np.ones(32), spins[1:]])
    outer = (features[:, None] * features).reshape(25, 32).T
    entries, theta = (index.repeat(5, axis=1).ravel(), np.tile(index, 5).ravel()), np.zeros(size + 1)
    while True:
        slope = 1 - np.tanh(theta[index] @ features)
        gradient = np.bincount(index.ravel(), (counts * slope @ features.T).ravel()) - theta
        hessian = sparse.csc_array(((counts * slope * (2 - slope) @ outer).ravel(), entries))[:size, :size]
        factors = splu(
            hessian + sparse.eye_array(size, format="csc"), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}
        )
        step = factors.solve(gradient[:size])
        theta[:size] += step
        if np.abs(step).max() < 1e-5:
            return theta[:size].reshape(rows, columns, 3).transpose(2, 0, 1).ravel()


def fit_with_scikit_learn(images, offsets, covariates=()):
    spins, halo = images.astype(np.int8) * 2 - 1, int(np.abs(offsets).max())
    padded = np.pad(spins, [(0, 0)] + [(halo, halo)] * (images.ndim - 1))

    def shift_spins(offset, sign):
        return padded[:, *(slice(halo + sign * d, halo + sign * d + side) for d, side in zip(offset, images.shape[1:]))]

    columns = [shift_spins(offset, 1) + shift_spins(offset, -1) for offset in offsets] + list(covariates)
    design = np.stack([np.broadcast_to(values, images.shape).ravel() for values in columns], axis=1, dtype=float)
    fitted = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-8).fit(design, images.ravel())
    return np.append(fitted.intercept_, fitted.coef_) / 2


def compare_with_scikit_learn(job, images, offsets, subset, covariates=None, **options):
    """scikit-learn gets a subset, and its time is scaled up by the pixels."""
    rasters, part = covariates or {}, images[:subset]
    small = {name: values[:subset] for name, values in rasters.items()}
    fit_with_plmrf = partial(plmrf.fit, offsets=offsets, jobs=1, **options)
    lattices = part[None] if options.get("volume") else part
    times, results = time_interleaved(
        lambda: fit_with_scikit_learn(lattices, offsets, small.values()),
        lambda: fit_with_plmrf(images, covariates=rasters),
        round_count=3,
    )
    assert_close(job, flatten_theta(fit_with_plmrf(part, covariates=small).theta), results[0], 1e-5)
    print_row(f"{job}, {format_shape(images.shape)}", "scikit-learn", times[0] * images.size / part.size, times[1])


def compare_shared_fits(path):
    """Both sides read the file, in a warm process."""
    for shape in SHAPES:
        np.save(path, generate_ising_images(*shape))
        jobs = [partial(plmrf.fit, path, jobs=job_count) for job_count in (1, 2)]
        times, results = time_interleaved(lambda: fit_shared_with_numpy(np.load(path)), *jobs, round_count=7)
        assert_close("shared", flatten_theta(results[1].theta), results[0], 1e-8)
        print_row(f"shared, {format_shape(shape)}", "codes, bincount, Newton", *times[:2])
        print_row(f"shared, {format_shape(shape)}, `--jobs 2`", "`--jobs 1`", *times[1:])


def main():
    print_header()
    with tempfile.TemporaryDirectory() as directory:
        compare_shared_fits(Path(directory, "images.npy"))
    for shape in ((60_000, 28, 28), (1000, 128, 128)):
        images = generate_ising_images(*shape)
        times, results = time_interleaved(
            partial(fit_per_pixel_with_numpy, images), partial(plmrf.fit, images, parameters="per-pixel", jobs=1)
        )
        assert_close("per pixel", flatten_theta(results[1].theta), results[0], 1e-6)
        print_row(f"per pixel, {format_shape(shape)}", "bincount, sparse Newton", *times)
    images = generate_ising_images(500, 256, 256)
    compare_with_scikit_learn("shared", images, list_offsets(1, 2), 30)
    compare_with_scikit_learn("8 neighbours", images, list_offsets(1.5, 2), 30)
    compare_with_scikit_learn("volume", images, list_offsets(1, 3), 30, volume=True)
    compare_with_scikit_learn("radius 3", images[:100], list_offsets(3, 2), 30)
    altitude = np.random.default_rng(0).normal(size=(100, 256, 256)) + 0.3 * images[:100]
    compare_with_scikit_learn("a covariate", images[:100], list_offsets(1, 2), 30, {"altitude": altitude})
    with tempfile.TemporaryDirectory() as directory:
        np.save(small := Path(directory, "small.npy"), generate_ising_images(1, 64, 64))
        times, _ = time_interleaved(
            partial(run_process, sys.executable, "-c", "import numpy"),
            partial(run_process, PLMRF, "fit", small, "-q"),
            round_count=20,
        )
        print_row("one 64×64 image, whole process", "`import numpy`", *times)
