"""Whole jobs of the Python API against version 0.1.0."""

from functools import partial

import numpy as np

import plmrf
from benchmarks.harness import (
    SAMPLE_DATA,
    assert_close,
    create_model,
    flatten_theta,
    generate_textures,
    list_offsets,
    print_header,
    print_row,
)
from benchmarks.versions import time_versions


def add_flips(images):
    return images ^ (np.random.default_rng(0).random(images.shape) < 0.1)


def create_mean_job(document, given):
    return partial(plmrf.sample, plmrf.Model(document), given=given, noise=0.1, mean=True, jobs=1)


def create_fit_job(images, options):
    return lambda: plmrf.fit(images, method="likelihood", jobs=1, **options).to_dict()


def create_log_partition_job(document, shape):
    images = generate_textures(2, *shape)
    return lambda: plmrf.evaluate(plmrf.Model(document), images, likelihood=True, jobs=1)["log_z"][0]


def create_sample_job(document, count, shape):
    return lambda: plmrf.sample(plmrf.Model(document), count, shape=shape, jobs=1).mean()


def compare_posterior_means(boots):
    boot_model = plmrf.fit(boots, parameters="per-pixel", method="likelihood")
    for job, model, images in (
        ("one 120×200 image", create_model(0, [0.7, 0.7]), generate_textures(1, 120, 200, width=4)),
        ("100 boots, per pixel", boot_model, plmrf.load_images(SAMPLE_DATA / "boots_test.npz")[:100]),
    ):
        times, means = time_versions(create_mean_job, model.to_dict(), add_flips(images))
        assert_close(job, np.abs(means[0] - means[1]).mean(), 0, 0.01)
        print_row(f"`sample --given --noise --mean`, {job}", "0.1.0", *times)


def compare_likelihood_fits(boots):
    textures = generate_textures(500, 48, 48)
    for job, images, options, tolerance in (
        ("500×48×48, radius 2", textures, {"radius": 2}, 0.05),
        ("500×48×48, radius 3", textures, {"radius": 3}, 0.05),
        (
            "2,000×20×20, per pixel, radius 2",
            generate_textures(2000, 20, 20, width=0.8),
            {"parameters": "per-pixel", "radius": 2},
            0.1,
        ),
        ("boots, per pixel, 4 neighbours", boots, {"parameters": "per-pixel"}, 0.05),
    ):
        times, documents = time_versions(create_fit_job, images, options)
        first, second = (flatten_theta(plmrf.Model(document).theta) for document in documents)
        assert_close(job, np.sqrt(np.mean((first - second) ** 2)), 0, tolerance)
        print_row(f"`fit --method likelihood`, {job}", "0.1.0", *times)


def compare_annealing():
    """The variance is inversely proportional to the time, so the release's time is scaled to equal error."""
    for job, model, shape in (
        (
            "32×32, radius 2",
            create_model(0.01, [0.25, 0.25, 0.05, 0.05, -0.04, -0.04], offsets=list_offsets(2, 2)),
            (32, 32),
        ),
        ("24×24 torus, J 0.44", create_model(0.01, [0.44, 0.44], boundary="periodic"), (24, 24)),
    ):
        times, (old, new) = time_versions(create_log_partition_job, model.to_dict(), shape)
        assert_close(job, new["value"], old["value"], 4 * np.hypot(old["error"], new["error"]))
        print_row(
            f"annealed log Z, {job}, to {new['error']:.2g}",
            "0.1.0 at equal error",
            times[0] * (old["error"] / new["error"]) ** 2,
            times[1],
        )


def compare_samples():
    for J, count, shape in ((0.2, 10_000, (28, 28)), (0.3, 16, (512, 512)), (0.6, 256, (64, 64))):
        times, means = time_versions(create_sample_job, create_model(0.02, [J, J]).to_dict(), count, shape)
        assert_close("sample", *means, 0.01)
        print_row(f"`sample`, J {J}, {count:,}×{shape[0]}×{shape[1]}", "0.1.0", *times)


def main():
    print_header()
    boots = plmrf.load_images(SAMPLE_DATA / "boots_train.npz")
    compare_samples()
    compare_annealing()
    compare_posterior_means(boots)
    compare_likelihood_fits(boots)
