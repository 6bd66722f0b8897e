"""Stationary models, restrained densities, known points and the morphological statistics."""

import copy
from pathlib import Path

import numpy as np
import pytest
from reference import EIGHT, SIX, compute_chi_squared_z_score, enumerate_field, make_field
from scipy import ndimage, special

import plmrf
from plmrf.evaluation.statistics import compute_statistics
from plmrf.inference.mcmc.bands import plan_bands, run_gibbs_sweeps
from plmrf.inference.mcmc.transitions import compute_stiffness
from plmrf.inference.results import SampleRequest
from plmrf.inference.selection import draw_samples
from plmrf.mrf.lattice import Lattice

COUPLING = 0.35
STATIONARY = plmrf.Model({"theta": {"h": 0, "J": [COUPLING] * 2}, "boundary": "stationary"})


def compute_onsager_correlation(J):
    """The nearest-neighbour correlation of the infinite square lattice: L. Onsager, Phys. Rev. 65 (1944) 117."""
    modulus = 2 * np.sinh(2 * J) / np.cosh(2 * J) ** 2
    return (1 + 2 / np.pi * (2 * np.tanh(2 * J) ** 2 - 1) * special.ellipk(modulus**2)) / (2 * np.tanh(2 * J))


@pytest.mark.parametrize(("shape", "count"), [((6, 40), 256), ((300, 300), 16)])
def test_stationary_samples_have_the_bulk_correlation_at_their_edges(shape, count):
    def compute_z_score(model):
        spins = 2.0 * plmrf.sample(model, count, shape=shape) - 1
        products = (spins[:, [0, -1], 1:] * spins[:, [0, -1], :-1]).reshape(2 * count, -1).mean(axis=1)
        assert abs(np.mean(spins[:, :, 0] * spins[:, :, -1])) < 0.15
        return abs(products.mean() - compute_onsager_correlation(COUPLING)) / products.std() * np.sqrt(len(products))

    assert compute_z_score(STATIONARY) < 4 < compute_z_score(plmrf.Model({"theta": {"h": 0, "J": [COUPLING] * 2}}))


@pytest.mark.parametrize("method", ["likelihood", "pseudolikelihood"])
def test_stationary_fit_of_small_windows_has_no_edge_bias(method):
    windows = plmrf.sample(STATIONARY, 16, shape=(128, 128)).reshape(16, 16, 8, 16, 8).swapaxes(2, 3).reshape(-1, 8, 8)
    model = plmrf.fit(windows, boundary="stationary", parameters="isotropic", method=method)
    # The standard error of the pseudolikelihood is 0.0017.
    assert (
        abs(model.theta.J[0] - COUPLING) < 0.007 < abs(plmrf.fit(windows, parameters="isotropic").theta.J[0] - COUPLING)
    )
    result = plmrf.evaluate(model, windows, checks=True)
    assert (result["log_likelihood"], result["pixels"], result["checks"]["passes"]) == (None, windows.size, True)
    with pytest.raises(plmrf.InputError, match="no likelihood"):
        model.log_prob(windows)


def test_slices_recover_a_three_dimensional_model():
    true_model = plmrf.Model({"offsets": SIX, "theta": {"h": 0.02, "J": [0.15] * 3}, "boundary": "stationary"})
    slices = plmrf.sample(true_model, 8, shape=(48, 48, 48))[:, ::4].reshape(-1, 48, 48)
    model = plmrf.fit(slices, dimensions=3)
    assert (model.fit["method"], "short_run" in model.to_dict()) == ("likelihood", False)
    assert model.theta.flatten_coefficients() == pytest.approx(true_model.theta.flatten_coefficients(), abs=0.005)
    result = plmrf.evaluate(plmrf.Model(model.to_dict()), slices[::4, :20, :20], checks=True)
    assert (result["images"], result["log_pseudolikelihood"], result["checks"]["passes"]) == (24, None, True)
    assert not plmrf.evaluate(model, slices[::4, :20, :20].repeat(2, axis=1), checks=True)["checks"]["passes"]
    with pytest.raises(plmrf.InputError, match="single image"):
        plmrf.denoise(slices[0], model=model)
    assert plmrf.sample(plmrf.Model(model.to_dict()), 1, shape=(5, 6, 7)).shape == (1, 5, 6, 7)


def test_restrained_samples_follow_the_penalised_distribution(context):
    field = make_field((3, 4), EIGHT, h=0.3, J=[0.3, 0.2, -0.1, 0.1])
    spins, probabilities, _ = enumerate_field(field)
    field = copy.replace(field, density=0.25)
    weights = probabilities * np.exp(-compute_stiffness(field) / 2 * (spins.sum(axis=(1, 2)) + 0.5 * 12) ** 2)
    pixels = draw_samples(field, SampleRequest(count=20_000), context).values.reshape(-1, 12)
    assert (
        compute_chi_squared_z_score(weights / weights.sum(), pixels)
        < 4
        < compute_chi_squared_z_score(probabilities, pixels)
    )


def test_bands_share_one_restraint(context):
    """With independent pixels and no bias, the sum of spins is normal: the restraint adds to its precision 1 / N."""
    field = copy.replace(make_field((200, 170), h=0, J=0), density=0.5)
    assert plan_bands(field.lattice).last_height < plan_bands(field.lattice).height
    images = [np.zeros((1, 200, 170), np.uint8)]
    for _ in range(220):
        images.append(run_gibbs_sweeps(field, images[-1], 2, context))
    sums = 2 * np.sum(images[20:], axis=(1, 2, 3), dtype=int) - field.lattice.site_count
    variance = 1 / (compute_stiffness(field) + 1 / field.lattice.site_count)
    assert np.abs(np.mean(images[1:4], axis=(0, 1, 3)) - 0.5).max() < 4.5 * 0.5 / np.sqrt(170)  # No row stands out.
    assert abs(np.mean(sums**2) / variance - 1) < 4 * np.sqrt(2 / len(sums))


@pytest.mark.parametrize("shape", [(48, 48), (300, 300)])
def test_each_sample_has_the_requested_density(shape):
    assert plmrf.sample(STATIONARY, 2, shape=shape, density=0.2).mean(axis=(1, 2)) == pytest.approx(
        [0.2] * 2, abs=0.005
    )


@pytest.mark.parametrize(
    "text",
    [
        "2,5,1\n7,0,0\n",
        "\ufeffWells\r\nRow;Column;Value\r\n\r\n2;5;1\r\n7;0;0",
        "well,row,column,value\nNorth 1,2,5,1\nSouth,7,0,0",
        "x\ty\tfacies\n5\t2\t1.0\n0\t7\t0\n5 2 1",
    ],
)
def test_points_are_clamped(run_cli, write_model_file, text):
    Path("wells.csv").write_text(text, "utf-8")
    run_cli(f"sample {write_model_file()} --shape 8x6 --points wells.csv -o out.npy")
    samples = np.load("out.npy")
    assert np.argwhere(samples.all(axis=0)).tolist() == [[2, 5]]
    assert np.argwhere(~samples.any(axis=0)).tolist() == [[7, 0]]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("2,5,1\n2,5,0", "both 0 and 1"),
        ("8,0,1", "outside 8x6"),
        ("-1,0,1", "outside"),
        ("1,1,2", "0 or 1"),
        ("1,1", "row, column and value"),
        ("n/a,1,1\n2,2,1", "line 1"),
        ("1,1,1\n2,2", "line 2"),
    ],
)
def test_invalid_points_are_refused(run_cli, write_model_file, text, expected_message):
    Path("wells.csv").write_text(text)
    assert (
        expected_message
        in run_cli(f"sample {write_model_file()} --shape 8x6 --points wells.csv -o out.npy", status=1).stderr
    )


def test_a_density_that_the_known_pixels_exclude_fails():
    options = {"given": np.ones((1, 40, 40)), "known": np.indices((40, 40))[0] < 20, "count": 2}
    assert plmrf.sample(STATIONARY, density=0.7, **options).mean() == pytest.approx(0.7, abs=0.01)
    with pytest.raises(plmrf.NotConvergedError, match=r"density of 0\.5"):
        plmrf.sample(STATIONARY, density=0.2, **options)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_term_that_fits_in_no_window_takes_the_moment_of_a_tied_one(dimensions):
    model = plmrf.Model({"offsets": SIX[:3], "theta": {"h": 0, "J": [0.12] * 3}, "boundary": "stationary"})
    model = STATIONARY if dimensions == 2 else model
    rows = plmrf.sample(model, 4, shape=(32,) * (dimensions - 1) + (256,)).reshape(-1, 1, 256)
    fitted = plmrf.fit(rows, boundary="stationary", parameters="isotropic", dimensions=dimensions, method="likelihood")
    assert pytest.approx(model.theta.J, abs=0.015) == fitted.theta.J
    with pytest.raises(plmrf.InputError, match="whole neighbourhood"):
        plmrf.fit(rows, boundary="stationary", method="pseudolikelihood", ridge=1)


def test_morphology_of_a_bar():
    spins = -np.ones((1, 4, 4, 5), np.int8)
    spins[0, 1, 1] = 1
    statistics = compute_statistics(Lattice((4, 4, 5), ()), spins)
    assert statistics["percolation"].values.tolist() == [[0, 0, 1]]
    assert statistics["chord_lengths_of_ones"].values.tolist() == [[10, 0, 1]]
    assert statistics["surface_density"].values[0, 0] == pytest.approx(2 * 10 / 60)


def test_a_mixture_of_uniform_phases_does_not_fit_large_features(rng):
    """Without a field, cold tori that are each nearly all 0 or all 1 have the moments of smooth blobs."""
    blobs = (ndimage.gaussian_filter(rng.normal(size=(8, 128, 128)), (0, 3, 3)) > 0).astype(np.uint8)
    options = {"boundary": "stationary", "parameters": "isotropic", "field": False}
    with pytest.raises(plmrf.NotConvergedError, match="variance of the density"):
        plmrf.fit(blobs, **options, method="likelihood", budget=0.125)
    assert plmrf.fit(blobs, **options).fit["method"] == "short-run"
    cold = plmrf.Model({"theta": {"h": 0, "J": [0.5] * 2}, "boundary": "stationary"})
    assert plmrf.fit(plmrf.sample(cold, 32, shape=(64, 64)), **options).theta.J[0] == pytest.approx(0.5, abs=0.01)
