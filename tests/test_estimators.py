"""The other estimators, and higher-order cliques under every estimator, against direct optimisation."""

import csv
from pathlib import Path

import numpy as np
import pytest
from reference import (
    FOUR,
    SQUARE_PRODUCTS,
    compute_features,
    compute_local_fields,
    enumerate_field,
    enumerate_spins,
    generate_images,
    make_field,
    maximise_likelihood,
)
from scipy import optimize, special

import plmrf
from plmrf.core.options import Method
from plmrf.estimation import composite

OFFSETS = (*FOUR, *SQUARE_PRODUCTS)
TRUE_THETA = np.array([0.1, 0.3, 0.2, 0.15, -0.1, 0.05, -0.05, 0.2])

METHODS = [method for method in Method if method is not Method.SHORT_RUN]  # which needs a stationary boundary


@pytest.fixture(scope="module")
def images():
    """Exact samples of a 3×4 model with cliques."""
    spins, probabilities, _ = enumerate_field(make_field((3, 4), OFFSETS, TRUE_THETA[0], TRUE_THETA[1:]))
    return (np.random.default_rng(0).choice(spins, 2000, p=probabilities) > 0).astype(np.uint8)


def get_theta(theta):
    """Return the coefficients in the order of OFFSETS."""
    by_clique = dict(
        zip((clique[1:] if len(clique) > 2 else clique[1] for clique in theta.cliques), theta.coefficients[1:])
    )
    return np.array([theta.h, *(by_clique[entry] for entry in OFFSETS if entry in by_clique)])


def minimise(function, size):
    return optimize.minimize(function, np.zeros(size), method="BFGS", options={"gtol": 1e-7}).x


@pytest.mark.parametrize("method", METHODS)
def test_each_estimator_recovers_theta_with_cliques(images, method):
    model = plmrf.fit(images, cliques="2x2", method=method)
    errors = plmrf.fit(images, cliques="2x2", method="probability-flow").standard_errors
    assert (np.abs(get_theta(model.theta) - TRUE_THETA) < 4 * get_theta(errors)).all()
    assert not (np.abs(get_theta(model.theta) * (np.arange(8) < 3) - TRUE_THETA) < 4 * get_theta(errors)).all()
    if method is Method.CONTRASTIVE_DIVERGENCE:
        assert "no objective" in model.fit["standard_errors"]["reason"]
    else:
        assert get_theta(model.standard_errors) == pytest.approx(get_theta(errors), rel=0.6)
    assert plmrf.Model(model.to_dict()).to_dict() == model.to_dict()


@pytest.mark.parametrize(("method", "options"), [("likelihood", {}), ("ipf", {}), ("composite", {"block": "3x4"})])
def test_likelihood_optimum_is_reached(images, method, options):
    expected = maximise_likelihood(*(compute_features(s, OFFSETS) for s in (enumerate_spins((3, 4)), 2.0 * images - 1)))
    assert get_theta(plmrf.fit(images, cliques="2x2", method=method, **options).theta) == pytest.approx(
        expected, abs=1e-4
    )


def test_probability_flow_minimises_the_flow(images):
    spins = 2.0 * images[:200] - 1
    expected = minimise(lambda theta: np.exp(-spins * compute_local_fields(spins, theta[0], theta[1:], FOUR)).mean(), 3)
    assert get_theta(plmrf.fit(images[:200], method="probability-flow").theta) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("block", "boundary"), [((2, 2), "free"), ((1, 3), "periodic"), ((1, 1), "periodic")])
def test_composite_likelihood_equals_enumeration_over_blocks(images, monkeypatch, block, boundary):
    spins, block_features = 2.0 * images[:12] - 1, []
    for row, column in np.ndindex(-(-3 // block[0]), -(-4 // block[1])):
        is_inside = (np.indices((3, 4)).T // block == (row, column)).all(axis=2).T
        completions = np.where(is_inside, enumerate_spins((3, 4), is_inside), spins[:, None])
        block_features.append(
            compute_features(completions.reshape(-1, 3, 4), FOUR, boundary == "periodic").reshape(12, -1, 3)
        )
    totals = compute_features(spins, FOUR, boundary == "periodic").sum(axis=0)
    expected = minimise(
        lambda theta: sum(special.logsumexp(f @ theta, axis=1).sum() - totals @ theta for f in block_features), 3
    )
    options = {"method": "composite", "block": block, "boundary": boundary}
    assert get_theta(plmrf.fit(images[:12], **options).theta) == pytest.approx(expected, abs=1e-3)
    monkeypatch.setattr(composite, "fit_pseudolikelihood", composite.fit_blocks)
    assert get_theta(plmrf.fit(images[:12], **options).theta) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_each_estimator_fits_per_pixel_cliques(images, method):
    model = plmrf.fit(images, parameters="per-pixel", cliques="2x2", method=method)
    means = get_theta(model.theta).reshape(8, -1)
    assert means.sum(axis=1) / np.count_nonzero(means, axis=1) == pytest.approx(TRUE_THETA, abs=0.05)


def test_cliques_are_scored_sampled_and_tied(images):
    model = plmrf.fit(images, cliques="2x2", parameters="isotropic")
    theta = get_theta(model.theta)
    assert np.ptp(theta[3:7]) == 0
    spins, probabilities, _ = enumerate_field(make_field((3, 4), OFFSETS, theta[0], theta[1:]))
    assert model.log_prob(spins > 0) == pytest.approx(np.log(probabilities))
    assert plmrf.evaluate(model, spins > 0).per_image()["log_likelihood"] == pytest.approx(np.log(probabilities))
    features = compute_features(2.0 * plmrf.sample(model, 20_000) - 1, OFFSETS)
    errors = features.std(axis=0) / np.sqrt(len(features))
    assert (np.abs(features.mean(axis=0) - probabilities @ compute_features(spins, OFFSETS)) < 4 * errors).all()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"method": "ipf", "radius": 3}, "without exact marginals"),
        ({"method": "ipf", "boundary": "stationary"}, "cannot fit a stationary boundary"),
        ({"method": "contrastive-divergence", "ignore": 9}, "unobserved pixels"),
        ({"method": "composite", "ignore": 9}, "unobserved pixels"),
        ({"method": "composite", "block": "3"}, "2 positive sides"),
        ({"cd_steps": 3}, "needs --method contrastive-divergence"),
    ],
)
def test_estimators_decline_what_they_cannot_fit(rng, options, expected_message):
    data = generate_images(rng, 4, 40, 40)
    data[0, 0, 0] = options.get("ignore", 0)
    with pytest.raises(plmrf.PlmrfError, match=expected_message):
        plmrf.fit(data, **options)


def test_trace_has_a_row_per_iteration(images, run_cli):
    np.save("images.npy", images)
    run_cli("fit images.npy --method ipf --trace trace.csv -o model.json")
    rows = list(csv.DictReader(Path("trace.csv").read_text().splitlines()))
    assert len(rows) > 2
    assert (np.diff([float(row["objective"]) for row in rows]) > -1e-6).all()
    assert float(rows[-1]["J(0,1)"]) == plmrf.Model.load("model.json").theta.J[0]
