"""No-data and ignored pixels exist with an unknown value. Masked pixels do not exist."""

import numpy as np
import pytest
from reference import (
    FOUR,
    compute_features,
    compute_log_pseudolikelihoods,
    enumerate_field,
    enumerate_spins,
    generate_images,
    make_field,
)
from scipy import ndimage, optimize, special

import plmrf
from plmrf.estimation import likelihood

NO_DATA = 255
TRUE_MODEL = plmrf.Model({"theta": {"h": 0.0, "J": [0.3, 0.3]}})


def hide_pixels(images, rng, share):
    return np.where(rng.random(images.shape) < share, NO_DATA, images).astype(np.uint8)


@pytest.mark.parametrize("method", ["pseudolikelihood", "likelihood"])
def test_unobserved_pixels_do_not_bias_theta(rng, method):
    images = hide_pixels(plmrf.sample(TRUE_MODEL, 40, shape="64x64"), rng, 0.3)
    model = plmrf.fit(images, ignore=NO_DATA, parameters="isotropic", method=method)
    assert abs(model.theta.J[0] - 0.3) < 4 * model.standard_errors.J[0] < 0.025
    masked = plmrf.fit(images == 1, mask=images != NO_DATA, parameters="isotropic")
    assert masked.theta.J[0] - 0.3 > 4 * masked.standard_errors.J[0]
    assert model.data["pixels"] == masked.data["pixels"]
    assert model.data["moments"] == pytest.approx(masked.data["moments"])


def test_imputation_recovers_theta_when_few_rows_are_complete(rng):
    images = hide_pixels(plmrf.sample(TRUE_MODEL, 20, shape="64x64"), rng, 0.4)
    model = plmrf.fit(images, ignore=NO_DATA, parameters="isotropic", radius=2)
    assert "imputed" in model.fit["standard_errors"]["reason"]
    # Over 10 seeds, the standard deviation of each J is below 0.007.
    assert np.abs(model.theta.J - [0.3, 0.3, 0, 0, 0, 0]).max() < 0.028
    assert plmrf.fit(images == 1, mask=images != NO_DATA, parameters="isotropic", radius=2).theta.J[2] > 0.028


def test_per_pixel_fit_ignores_pixels_that_are_never_observed(rng):
    images = generate_images(rng, 300, 5, 6)
    images[:, :, 4:] = NO_DATA
    model, cropped = (plmrf.fit(data, ignore=NO_DATA, parameters="per-pixel") for data in (images, images[:, :, :4]))
    assert np.allclose(model.theta.coefficients[..., :4], cropped.theta.coefficients, atol=1e-4)
    assert model.fit["free_parameters"] == cropped.fit["free_parameters"]


@pytest.mark.parametrize("is_exact", [True, False])
def test_likelihood_marginalises_unobserved_pixels(rng, is_exact, monkeypatch):
    monkeypatch.setattr(likelihood, "is_exact_affordable", lambda curvature: is_exact)
    images, spins = hide_pixels(generate_images(rng, 25, 3, 4), rng, 0.25), enumerate_spins((3, 4))
    features = compute_features(spins, FOUR)
    is_consistent = np.array([((spins > 0) == image)[:, image != NO_DATA].all(axis=1) for image in images])

    def compute_loss(theta):
        return -np.log(is_consistent @ special.softmax(features @ theta)).sum()

    optimum = optimize.minimize(compute_loss, np.zeros(3), method="BFGS")
    model = plmrf.fit(images, ignore=NO_DATA, method="likelihood")
    assert np.all(
        np.abs(model.theta.flatten_coefficients() - optimum.x)
        < (0.01 if is_exact else 0.5) * model.standard_errors.flatten_coefficients()
    )
    assert model.fit["objective"] == (pytest.approx(-optimum.fun) if is_exact else None)


def test_evaluate_marginalises_unobserved_pixels(rng):
    model = plmrf.Model({"theta": {"h": 0.1, "J": [0.4, -0.2]}})
    images, (spins, probabilities, _) = (
        generate_images(rng, 5, 3, 4),
        enumerate_field(make_field((3, 4), h=0.1, J=[0.4, -0.2])),
    )
    images[1:] = hide_pixels(images[1:], rng, 0.2)
    scores = plmrf.evaluate(model, images, ignore=NO_DATA).per_image()
    expected = [probabilities[((spins > 0) == image)[:, image != NO_DATA].all(axis=1)].sum() for image in images]
    assert np.allclose(scores["log_likelihood"], np.log(expected))
    is_complete = ~ndimage.binary_dilation(images == NO_DATA, axes=(1, 2))
    expected = compute_log_pseudolikelihoods(2.0 * (images == 1) - 1, 0.1, [0.4, -0.2], FOUR, is_scored=is_complete)
    assert np.allclose(scores["log_pseudolikelihood"], expected)


def test_pseudolikelihood_is_null_without_a_complete_neighbourhood(run_cli, write_model_file, rng):
    np.save("a.npy", np.where(np.indices((2, 6, 6)).sum(axis=0) % 2, NO_DATA, generate_images(rng, 2, 6, 6)))
    run_cli(f"evaluate {write_model_file()} a.npy --ignore 255 --baseline model.json --report page.html")
    evaluation = plmrf.evaluate("model.json", "a.npy", ignore=NO_DATA)
    assert (evaluation["log_pseudolikelihood"], evaluation["error_rate"]) == (None, None)
    assert evaluation["log_likelihood"]["total"] < 0


def test_checks_hide_the_same_pixels_in_the_samples(rng):
    images = hide_pixels(plmrf.sample(TRUE_MODEL, 60, shape="24x24", seed=3), rng, 0.3)
    assert plmrf.evaluate(TRUE_MODEL, images, ignore=NO_DATA, checks=True, likelihood=False)["checks"]["passes"]
    assert not plmrf.evaluate(TRUE_MODEL, images == 1, mask=images != NO_DATA, checks=True, likelihood=False)["checks"][
        "passes"
    ]
