"""`sample --sweeps` against the release and a scalar Numba loop. Only the loop's set-up is not timed."""

from functools import partial

import numpy as np

import plmrf
from benchmarks.harness import (
    assert_close,
    create_model,
    format_shape,
    list_offsets,
    print_header,
    print_row,
    time_interleaved,
)
from benchmarks.scalar_gibbs import ScalarGibbs
from benchmarks.versions import time_versions

UPDATE_COUNT = 2**29
# name, image count, shape, radius, and whether the parameters are per pixel
CASES = (
    ("4 neighbours", 16_000, (28, 28), 1, False),
    ("4 neighbours", 1, (4096, 4096), 1, False),
    ("8 neighbours", 256, (128, 128), 1.5, False),
    ("8 neighbours", 1, (2048, 2048), 1.5, False),
    ("28 neighbours", 256, (64, 64), 3, False),
    ("28 neighbours", 1, (1024, 1024), 3, False),
    ("per pixel", 4096, (28, 28), 1, True),
    ("per pixel", 1, (1024, 1024), 1, True),
    ("volumes", 128, (32, 32, 32), 1, False),
    ("volume", 1, (256, 128, 128), 1, False),
)


def create_parameters(shape, offsets, is_per_pixel):
    if not is_per_pixel:
        return 0.02, np.full(len(offsets), 0.6 / len(offsets))
    rng = np.random.default_rng(0)
    h, J = rng.normal(0, 0.2, shape), rng.normal(0.3, 0.1, (2, *shape))
    J[0, :, -1] = J[1, -1] = 0
    return h, J


def create_sweep_job(count, shape, offsets, is_per_pixel, sweep_count):
    model = create_model(*create_parameters(shape, offsets, is_per_pixel), offsets=offsets)
    return partial(plmrf.sample, model, count, shape=shape, sweeps=sweep_count, jobs=1)


def compute_agreement(images):
    return np.mean(images[..., 1:] == images[..., :-1])


def main():
    print_header()
    for name, count, shape, radius, is_per_pixel in CASES:
        offsets = list_offsets(radius, len(shape))
        sweep_count = UPDATE_COUNT // (count * int(np.prod(shape)) * (4 if radius > 2 else 1))
        job = f"{name}, {format_shape((count, *shape))}, {sweep_count} sweeps"
        times, images = time_versions(create_sweep_job, count, shape, offsets, is_per_pixel, sweep_count)
        sampler = ScalarGibbs(count, shape, offsets, *create_parameters(shape, offsets, is_per_pixel))
        sampler.run_sweeps(0)
        (loop_seconds,), (spins,) = time_interleaved(partial(sampler.run_sweeps, sweep_count), timeout=2)
        assert_close(job, [*map(compute_agreement, images)], compute_agreement(spins), 0.01)
        print_row(job, "0.1.0", *times)
        print_row(job, "scalar Numba loop", loop_seconds, times[1])
