"""Timing, test images and table rows. It uses only the public API, so it also runs against version 0.1.0."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

import plmrf

PLMRF = str(Path(sys.executable).with_name("plmrf"))
SAMPLE_DATA = Path(__file__).parent.parent / "sample_data"
CRITICAL_COUPLING = float(np.log(1 + np.sqrt(2)) / 2)


def time_interleaved(*jobs, round_count=5, timeout=4.0):
    """Return each job's minimum time and its result. A job is not repeated once it has used `timeout` seconds."""
    times, results, totals = [np.inf] * len(jobs), [None] * len(jobs), [0.0] * len(jobs)
    for _ in range(round_count):
        for index, job in enumerate(jobs):
            if totals[index] < timeout:
                start = time.perf_counter()
                results[index] = job()
                elapsed = time.perf_counter() - start
                times[index], totals[index] = min(times[index], elapsed), totals[index] + elapsed
    return times, results


def print_header():
    print("| job | baseline | its time | plmrf | ratio |\n|---|---|--:|--:|--:|")


def print_row(job, baseline, baseline_seconds, seconds):
    ratio = baseline_seconds / seconds
    ratio_text = f"{ratio:.0f}" if ratio >= 20 else f"{ratio:.1f}" if ratio >= 2.5 else f"{ratio:.2f}"
    print(
        f"| {job} | {baseline} | {format_duration(baseline_seconds)} | {format_duration(seconds)} | {ratio_text}× |",
        flush=True,
    )


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def format_shape(shape):
    return "×".join(f"{side:,}" for side in shape)


def assert_close(job, actual, expected, tolerance):
    difference = np.max(np.abs(np.subtract(actual, expected)))
    if not difference <= tolerance:
        raise SystemExit(f"{job}: the results differ by {difference:.3g}, above the tolerance {tolerance:.3g}")


def create_model(h, J, **keys):
    return plmrf.Model({"theta": {"h": np.asarray(h).tolist(), "J": np.asarray(J).tolist()}, **keys})


def list_offsets(radius, ndim):
    grid = np.indices((2 * int(radius) + 1,) * ndim).reshape(ndim, -1).T - int(radius)
    offsets = [offset for offset in grid.tolist() if offset > [0] * ndim and np.dot(offset, offset) <= radius**2]
    return sorted(offsets, key=lambda offset: np.dot(offset, offset))


def flatten_theta(theta):
    return np.concatenate([np.ravel(theta.h), np.ravel(theta.J), list(theta.covariates.values())])


def generate_ising_images(count, *shape):
    return plmrf.sample(create_model(-0.03, [0.4, 0.35]), count, shape=shape, sweeps=12)


def generate_textures(count, *shape, width=1.2, noise_share=0.05):
    """Return thresholded Gaussian random fields."""
    noise = np.random.default_rng(0).normal(size=(count, *shape))
    return (ndimage.gaussian_filter(noise, (0, *[width] * len(shape))) + noise_share * noise > 0.12 / width).astype(
        np.uint8
    )


def run_process(*arguments, **options):
    return subprocess.run([*map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True, **options).stdout
