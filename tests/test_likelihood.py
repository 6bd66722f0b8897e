"""Maximum likelihood against enumeration, by both methods."""

import numpy as np
import pytest
from reference import EIGHT, FOUR, compute_features, enumerate_spins, generate_images, list_cliques, maximise_likelihood
from scipy import special

import plmrf
from plmrf.core.options import Parameters
from plmrf.data.batch import Batch, BatchList
from plmrf.estimation import likelihood
from plmrf.estimation.base import FitProblem, Ridge, TrainingData
from plmrf.estimation.metastability import add_probe_chains
from plmrf.inference import selection
from plmrf.inference.exact.elimination import eliminate_sites
from plmrf.inference.mcmc.state import create_state
from plmrf.mrf.cliques import build_pairs
from plmrf.mrf.structure import Structure
from plmrf.mrf.theta import Theta


@pytest.fixture(params=["exact", "stochastic"])
def tolerance(request, monkeypatch):
    """Force one method, and return its tolerance in standard errors of the estimate."""
    monkeypatch.setattr(likelihood, "is_exact_affordable", lambda curvature: request.param == "exact")
    return {"exact": 1e-3, "stochastic": 0.5}[request.param]


@pytest.mark.parametrize(
    ("offsets", "boundary", "has_rasters", "ridge"),
    [(FOUR, "free", False, 0), (EIGHT, "periodic", False, 5), (FOUR, "free", True, 0)],
)
def test_shared_optimum_equals_enumeration(rng, tolerance, offsets, boundary, has_rasters, ridge):
    images = generate_images(rng, 25, 3, 4)
    mask = np.arange(12).reshape(3, 4) != 5 if has_rasters else None
    covariates = {"x": 900 + 50 * rng.normal(size=(3, 4))} if has_rasters else {}
    options = {"offsets": offsets, "boundary": boundary, "mask": mask, "covariates": covariates, "ridge": ridge}
    model = plmrf.fit(images, method="likelihood", **options)
    spins = (2.0 * images - 1) * (1 if mask is None else mask)
    all_features, data = (
        compute_features(x, offsets, boundary == "periodic", covariates.values())
        for x in (enumerate_spins((3, 4), mask), spins)
    )
    expected = maximise_likelihood(all_features, data, ridge)
    information = 25 * np.cov(
        all_features.T, aweights=special.softmax(all_features @ expected), ddof=0
    ) + ridge * np.eye(len(expected))
    errors = np.sqrt(np.diag(np.linalg.inv(information)))
    assert np.all(np.abs(model.theta.flatten_coefficients() - expected) < tolerance * errors)
    # The variation between 25 images can raise an error above the Fisher information's, but not lower it.
    ratios = model.standard_errors.flatten_coefficients() / errors
    assert ratios.min() == pytest.approx(1, abs=0.2 * tolerance + 1e-3)
    assert ratios.max() < 1 + 4 / np.sqrt(2 * 24)
    assert np.any(np.abs(plmrf.fit(images, **options).theta.flatten_coefficients() - expected) > 1e-2 * errors)


def test_per_pixel_optimum_equals_enumeration(rng, tolerance):
    images = generate_images(rng, 200, 3, 3)
    model = plmrf.fit(images, method="likelihood", parameters="per-pixel")
    pairs = list(list_cliques((3, 3), FOUR))

    def compute_site_features(spins):
        return np.column_stack([spins.reshape(-1, 9), *(spins[:, *a] * spins[:, *b] for _, (a, b) in pairs)])

    expected = maximise_likelihood(
        compute_site_features(enumerate_spins((3, 3))), compute_site_features(2.0 * images - 1), 1
    )
    actual = [*model.theta.h.ravel(), *(model.theta.J[index][site] for index, (site, _) in pairs)]
    assert np.abs(actual - expected).max() < max(0.02, tolerance) / np.sqrt(200)


def test_gradient_vanishes_with_mixed_sizes_and_masks(rng, tolerance):
    images = [generate_images(rng, 20, 3, 3), generate_images(rng, 10, 2, 5)]
    masks = [rng.random(item.shape) < 0.85 for item in images]
    model = plmrf.fit(images, mask=masks, method="likelihood")
    gradient, variance = 0, 0
    for image, mask in zip([*images[0], *images[1]], [*masks[0], *masks[1]]):
        all_features = compute_features(enumerate_spins(image.shape, mask), FOUR)
        weights = special.softmax(all_features @ model.theta.flatten_coefficients())
        gradient += compute_features((2.0 * image[None] - 1) * mask, FOUR)[0] - weights @ all_features
        variance += weights @ all_features**2 - (weights @ all_features) ** 2
    assert np.all(np.abs(gradient) < tolerance * np.sqrt(variance))


def test_contraction_and_elimination_reach_the_same_optimum(rng, monkeypatch):
    images = generate_images(rng, 5, 9, 10)
    by_elimination = plmrf.fit(images, method="likelihood")
    monkeypatch.setattr(selection, "estimate_elimination_cost", lambda field: np.inf)
    assert np.allclose(
        plmrf.fit(images, method="likelihood").theta.flatten_coefficients(),
        by_elimination.theta.flatten_coefficients(),
        atol=1e-5,
    )
    assert by_elimination.fit["log_likelihood"] == pytest.approx(
        plmrf.evaluate(by_elimination, images)["log_likelihood"]["total"]
    )


def test_fit_recovers_theta_from_samples():
    expected = np.array([0.03, 0.3, 0.15, -0.1, 0.1])
    source = plmrf.Model({"theta": {"h": expected[0], "J": expected[1:].tolist()}, "offsets": EIGHT})
    model = plmrf.fit(plmrf.sample(source, 40, shape="24x24"), neighbours=8, method="likelihood")
    assert "fresh samples" in model.fit["moments_by"]
    assert np.all(
        np.abs(model.theta.flatten_coefficients() - expected) < 4 * model.standard_errors.flatten_coefficients()
    )
    assert np.any(
        np.abs(model.theta.flatten_coefficients() - expected[::-1]) > 4 * model.standard_errors.flatten_coefficients()
    )


def test_unconverged_fit_exits_with_3_and_keeps_the_old_model(run_cli, working_directory, rng):
    """Diagonal bands can only be matched by a glassy model."""
    row, column = np.indices((30, 30))
    np.save("bands.npy", [((row + column + shift) // 5 % 2) ^ (rng.random((30, 30)) < 0.002) for shift in range(10)])
    (working_directory / "model.json").write_text("old")
    result = run_cli("fit bands.npy --radius 2 --ridge 0.01 --method likelihood --budget 0.02 -o model.json", status=3)
    assert "The largest moment residuals" in result.stderr
    assert (working_directory / "model.json").read_text() == "old"
    assert plmrf.Model.load("model.unconverged.json").fit["converged"] is False


def test_unattainable_moments_require_a_ridge(tolerance):
    constant = np.arange(6).repeat(16).reshape(6, 4, 4) % 2
    with pytest.raises(plmrf.InputError, match=r"no finite maximum.*--ridge"):
        plmrf.fit(constant, method="likelihood")


def test_smooth_masks_have_a_finite_optimum():
    masks = np.zeros((2, 8, 8), np.uint8)
    masks[:, 2:6, 2:7] = 1
    assert np.abs(plmrf.fit(masks, method="likelihood").theta.flatten_coefficients()).max() < 2


@pytest.mark.parametrize(("J", "is_metastable"), [(0.1, False), (2.0, True)])
def test_probes_change_the_gradient_only_if_a_state_is_metastable(context, J, is_metastable):
    images = np.ones((64, 8, 8), np.uint8)
    structure = Structure(cliques=build_pairs([(0, 1), (1, 0)], 2), parameters=Parameters.PER_PIXEL)
    data = TrainingData(source=BatchList([Batch(pixels=images, ids=np.zeros((64, 3), int))]), structure=structure)
    curvature = likelihood.create_curvature(
        FitProblem(data=data, parameterisation=data.build_parameterisation(), penalty=Ridge(1))
    )
    parameterisation, group = curvature.problem.parameterisation, curvature.statistics.groups[0]
    theta = parameterisation.project_theta(Theta(cliques=structure.cliques, coefficients=np.array([0.2, J, J])))
    field = parameterisation.expand_parameters(theta).build_field(group.domain)

    def estimate_zero_gradient(theta, step):
        samples = eliminate_sites(field, keep_tables=True).draw_samples(64, context)[0]
        return 0 * theta, [curvature.measure_features(group, create_state(field, samples, context))]

    estimate_gradient = add_probe_chains(estimate_zero_gradient, curvature, theta, context)
    bias_gradients = np.array([estimate_gradient(theta, step)[0][:64].mean() for step in range(48)])
    bias_gradients = bias_gradients[bias_gradients != 0]
    assert (bias_gradients.mean() > 4 * bias_gradients.std() / np.sqrt(len(bias_gradients))) == is_metastable
    assert bias_gradients.mean() > -4 * bias_gradients.std() / np.sqrt(len(bias_gradients))
