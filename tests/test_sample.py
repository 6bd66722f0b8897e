"""Equilibrium by default, and sampling given evidence."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from reference import EIGHT, FOUR, compute_histogram_z_score, enumerate_field, generate_images, make_field

import plmrf
from plmrf.core.context import RunContext
from plmrf.core.errors import SizeLimitError
from plmrf.inference.exact.elimination import eliminate_sites
from plmrf.inference.mcmc import sampling
from plmrf.inference.results import SampleRequest
from plmrf.inference.selection import (
    GIBBS,
    SAMPLERS,
    draw_samples,
    sample_by_gibbs,
    sample_by_nonlocal_moves,
    sample_by_tempering,
)

SAMPLE_DATA = Path(__file__).parent.parent / "sample_data"
CHAIN_SAMPLERS = (sample_by_gibbs, sample_by_nonlocal_moves, sample_by_tempering)
OPPOSED_BIAS = np.where(np.arange(14)[:, None] < 4, 0.3, -0.125) * np.ones(7)
ORDERED_FIELDS = {
    "two phases": make_field((12, 12), h=-0.004, J=0.7),
    "stripes": make_field((9, 11), h=0.05, J=[-0.9, 0.8]),
    "opposed": make_field((14, 7), h=OPPOSED_BIAS, J=1.1),
    "opposed with diagonals": make_field((14, 7), EIGHT, h=OPPOSED_BIAS, J=0.45),
    "frustrated": make_field((8, 8), EIGHT, h=0.05, J=[0.9, 0.9, -0.25, -0.25]),
}


def compute_largest_z_score(field, images):
    sums = field.lattice.sum_terms(field.convert_to_spins(images))
    expected = eliminate_sites(field, keep_tables=True).compute_marginals().sum(axis=(1, 2))
    return np.max(np.abs(sums.mean(axis=0) - expected) / (sums.std(axis=0) + 1) * np.sqrt(len(images)))


@pytest.mark.parametrize("case", ORDERED_FIELDS)
@pytest.mark.parametrize("methods", [SAMPLERS, CHAIN_SAMPLERS], ids=["all", "chains"])
def test_ordered_fields_reach_equilibrium(context, case, methods):
    field, request = ORDERED_FIELDS[case], SampleRequest(count=600)
    samples = draw_samples(field, request, context, methods)
    assert not samples.failures
    assert compute_largest_z_score(field, samples.values) < 4.5
    assert (
        compute_largest_z_score(
            field, sampling.sample_by_sweeps(3, sampling.create_random_states, field, request, context).values
        )
        > 4.5
    )


def test_weak_couplings_need_only_gibbs(context):
    field = make_field((12, 30), h=0.05, J=[0.3, -0.2])
    samples = draw_samples(field, SampleRequest(count=3000), context)
    assert samples.method_descriptions[0].startswith("Gibbs, ")
    assert compute_largest_z_score(field, samples.values) < 4.5


def test_large_uniform_field_is_diagnosed_on_a_window(context, monkeypatch):
    monkeypatch.setattr(sampling, "_WINDOW_SITES", 1024)
    monkeypatch.setattr(sampling, "MAX_PILOT_SITES", 4096)
    samples = draw_samples(make_field((1, 200_000), h=0, J=[0.8, 0]), SampleRequest(count=1), context)
    assert "window" in samples.method_descriptions[0]
    # In a chain without a bias, the pair products are independent with mean tanh J.
    assert abs(2 * np.mean(np.diff(samples.values) == 0) - 1 - np.tanh(0.8)) < 4 / np.sqrt(200_000)
    with pytest.raises(SizeLimitError, match="limit is 4,096"):
        draw_samples(make_field((2, 200_000), h=0, J=3), SampleRequest(count=1), context, CHAIN_SAMPLERS)


@pytest.mark.parametrize("J", [0.33, 0.44])
def test_samples_with_a_common_parent_are_uncorrelated(context, J):
    field = make_field((16, 16), h=0, J=J, is_periodic=True)
    samples = draw_samples(field, SampleRequest(count=8192), context)
    replica_count = int(samples.method_descriptions[0].partition("; ")[2].split()[0])
    sums = field.lattice.sum_terms(field.convert_to_spins(samples.values))
    assert replica_count < 8192
    for values in (sums[:, 0], np.abs(sums[:, 0]), sums[:, 1]):
        assert abs(np.corrcoef(values[replica_count:], values[:-replica_count])[0, 1]) < 4 / np.sqrt(8192)


@pytest.mark.parametrize("side", [200, 1100])
def test_one_frozen_pair_in_a_large_image_is_detected(context, side):
    mask = np.indices((side, side)).sum(axis=0) % 2 == 0
    mask[0, 1], mask[1, 1], mask[0, 2] = True, False, False
    field, methods = (
        make_field((side, side), h=0.5, J=9, mask=mask),
        [partial(sampling.sample_by_chains, copy.replace(GIBBS, max_step_count=32))],
    )
    assert "some pixels" in draw_samples(field, SampleRequest(count=1), context, methods).failures[0].name
    weak_field = make_field((side, side), h=0.005, J=0.09, mask=mask)
    assert not draw_samples(weak_field, SampleRequest(count=1), context, [sample_by_gibbs]).failures


@pytest.mark.parametrize("seed", range(3))
def test_one_slow_field_among_many_is_detected(seed):
    clamped = np.tile(np.indices((3, 3)).sum(axis=0) % -2, (128, 1, 1))
    clamped[0] = [[0, -1, 0], [0, 0, -1], [0, 0, 1]]
    field = make_field((3, 3), h=0.2, J=[3, -3], clamped=clamped)
    spins, probabilities, _ = enumerate_field(field.take_fields([0]))
    samples = draw_samples(field, SampleRequest(count=1024), RunContext(seed=seed), CHAIN_SAMPLERS)
    assert not samples.failures
    assert np.abs(samples.values[:1024].mean(axis=0) - np.tensordot(probabilities, spins > 0, 1)).max() < 4.5 * 0.5 / 32


def test_single_sample_of_an_ordered_model_is_at_equilibrium():
    model = plmrf.Model({"theta": {"h": 0.03, "J": [1.2, 1.2]}})
    assert all(plmrf.sample(model, 1, shape="40x40", seed=seed).mean() > 0.98 for seed in range(5))


def test_exhausted_budget_writes_unconverged_images_and_exits_with_3(run_cli, working_directory, write_model_file):
    model = write_model_file(h=0, J=[3, 3, -1.2, -1.2], offsets=EIGHT)
    result = run_cli(f"sample {model} --shape 40x40 -n 4 --budget 0.01 -o out.npy", status=3)
    assert "--budget" in result.stderr
    assert not (working_directory / "out.npy").exists()
    assert np.load("out.unconverged.npy").shape == (4, 40, 40)


def test_fixed_sweeps_are_exact_and_reported_as_unchecked(run_cli, write_model_file, rng):
    np.save("start.npy", start := generate_images(rng, 3, 8, 9))
    result = run_cli(f"sample {write_model_file()} --shape 8x9 -n 3 --sweeps 0 --start start.npy -o out.npy")
    assert "equilibrium was not checked" in result.stderr
    assert np.array_equal(np.load("out.npy"), start)
    run_cli(f"sample {write_model_file(J=[9, 9])} --shape 8x9 --sweeps 5 --start ones -o out.npy")
    assert np.load("out.npy").all()


def test_sample_warns_on_moment_mismatch():
    model = plmrf.fit(SAMPLE_DATA / "boots_test.npz")
    with pytest.warns(plmrf.Notice, match="the model, not the sampler.*--auto"):
        plmrf.sample(model)


def compute_posterior_means(field, likelihood_of_one):
    spins, prior, _ = enumerate_field(field)
    weights = prior * np.where(spins > 0, likelihood_of_one, 1 - likelihood_of_one).prod(axis=(1, 2))
    return np.tensordot(weights / weights.sum(), spins > 0, 1)


@pytest.mark.parametrize("evidence", ["known", "noise", "known noise", "probabilities"])
@pytest.mark.parametrize("offsets", [FOUR, EIGHT])
def test_conditional_samples_and_means_equal_enumeration(rng, evidence, offsets):
    J = [0.4, -0.3, 0.2, 0.1][: len(offsets)]
    model, field = plmrf.Model({"theta": {"h": 0.1, "J": J}, "offsets": offsets}), make_field((3, 4), offsets, 0.1, J)
    given = rng.random((2, 3, 4)) if evidence == "probabilities" else rng.integers(0, 2, (2, 3, 4))
    known, noise = rng.random((2, 3, 4)) < 0.5 if "known" in evidence else None, 0.2 * ("noise" in evidence)
    likelihood = np.where(True if known is None else known, np.abs(given - noise), 0.5)
    expected = np.array([compute_posterior_means(field, item) for item in likelihood])
    options = {"given": given, "known": known, "noise": noise or None}
    assert np.allclose(plmrf.sample(model, mean=True, **options), expected, atol=1e-6)
    error = 4.5 * np.sqrt(expected * (1 - expected) / 4000 + 1e-12)
    sample_means = plmrf.sample(model, 4000, **options).reshape(2, 4000, 3, 4).mean(axis=1)
    assert np.all(np.abs(sample_means - expected) <= error)
    assert np.any(np.abs(sample_means - expected[::-1]) > error)
    assert np.all(np.abs(plmrf.sample(model, 4000, mean=True, sweeps=40, **options) - expected) <= error)


def test_samples_follow_masks_and_covariates(rng):
    model = plmrf.Model({"theta": {"h": 0, "J": [0.1, 0.1], "covariates": {"x": 9}}})
    x, mask = rng.choice([-1.0, 1.0], (3, 6, 7)), rng.random((6, 7)) < 0.7
    assert np.array_equal(plmrf.sample(model, covariates={"x": x}, mask=mask), (x > 0) & mask)
    with pytest.raises(plmrf.InputError, match="--covariate x=FILE"):
        plmrf.sample(model, shape="6x7")


def test_sampled_volumes_are_read_back_as_volumes(run_cli, write_model_file):
    model = write_model_file(J=[0.1, 0.2, 0.15], offsets=[[0, 0, 1], [0, 1, 0], [1, 0, 0]])
    for output in ("out.npy", "out.tif"):
        run_cli(f"sample {model} --shape 5x6x7 -n 3 -o {output}")
        assert plmrf.evaluate(plmrf.Model.load(model), output)["images"] == 3
    assert np.array_equal(np.load("out.npy"), plmrf.load_images("out.tif", volume=True))


def test_restoration_beats_a_median_filter(rng):
    from scipy.ndimage import median_filter

    model = plmrf.fit(SAMPLE_DATA / "boots_train.npz", parameters="per-pixel")
    clean = plmrf.load_images(SAMPLE_DATA / "boots_test.npz", select=":12")
    noisy = clean ^ (rng.random(clean.shape) < 0.2)
    restored = plmrf.sample(model, given=noisy, noise=0.2, mean=True) > 0.5
    assert (restored != clean).mean() < (median_filter(noisy, (1, 3, 3)) != clean).mean()


def test_cropping_to_the_mask_preserves_the_distribution(rng, context):
    mask = np.zeros((6, 7), bool)
    mask[1:4, 3:6] = True
    field = make_field((6, 7), h=rng.normal(0, 0.4, (6, 7)), J=rng.normal(0, 0.5, (2, 6, 7)), mask=mask)
    images = draw_samples(field, SampleRequest(count=20_000), context, CHAIN_SAMPLERS).values
    assert not images[:, ~mask].any()
    assert (
        abs(compute_histogram_z_score(field, images))
        < 4.5
        < compute_histogram_z_score(copy.replace(field, bias=1.3 * field.bias, couplings=1.3 * field.couplings), images)
    )
