"""Mixtures and models per label: their scores and samples against enumeration, and their fits."""

import copy
import csv
import json
from pathlib import Path

import numpy as np
import pytest
from reference import (
    EIGHT,
    compute_chi_squared_z_score,
    draw_labelled_images,
    enumerate_field,
    enumerate_spins,
    generate_images,
    make_field,
)
from scipy import special

import plmrf
from plmrf.inference import evidence
from plmrf.models import partitions

SHAPE, WEIGHTS = (3, 3), (0.2, 0.5, 0.3)
ALL_IMAGES = (enumerate_spins(SHAPE) > 0).astype(np.uint8)


@pytest.fixture(params=["shared", "per-pixel"])
def mixture(request, rng):
    """Return a model, and its joint probabilities of every image and component."""
    site_shape = SHAPE if request.param == "per-pixel" else ()
    thetas = [(rng.normal(0, 0.5, site_shape), rng.normal(0.1, 0.3, (4, *site_shape))) for _ in WEIGHTS]
    components = [
        {"weight": weight, "theta": {"h": np.asarray(h).tolist(), "J": J.tolist()}}
        for weight, (h, J) in zip(WEIGHTS, thetas)
    ]
    probabilities = [enumerate_field(make_field(SHAPE, EIGHT, h, J))[1] for h, J in thetas]
    return plmrf.Model({"offsets": EIGHT, "components": components}), np.transpose(probabilities) * WEIGHTS


@pytest.fixture(params=["exact", "annealed"])
def evidence_method(request, monkeypatch):
    if request.param == "annealed":
        monkeypatch.setattr(evidence, "_MAX_EXACT_COST", 0)
        monkeypatch.setattr(evidence, "_TOLERATED_ERROR", 0.02)


def test_probabilities_sum_to_one_and_match_enumeration(mixture):
    model, joint = mixture
    log_probabilities = model.log_prob(ALL_IMAGES)
    assert special.logsumexp(log_probabilities) == pytest.approx(0, abs=1e-9)
    assert log_probabilities == pytest.approx(np.log(joint.sum(axis=1)))
    assert plmrf.classify(model, ALL_IMAGES).probabilities == pytest.approx(joint / joint.sum(axis=1, keepdims=True))


def test_scores_match_enumeration(mixture):
    model, joint = mixture
    probabilities, scores = joint.sum(axis=1), plmrf.evaluate(model, ALL_IMAGES).per_image()
    flipped = probabilities[np.arange(512)[:, None] ^ 2 ** np.arange(9)]
    conditionals = probabilities[:, None] / (probabilities[:, None] + flipped)
    assert scores["log_likelihood"] == pytest.approx(np.log(probabilities))
    assert scores["log_pseudolikelihood"] == pytest.approx(np.log(conditionals).sum(axis=1), abs=1e-4)
    assert scores["error_rate"] == pytest.approx((conditionals < 0.5).mean(axis=1))


def test_samples_follow_the_probabilities(mixture):
    model, joint = mixture
    pixels = plmrf.sample(model, 20_000, shape=SHAPE).reshape(-1, 9)
    assert compute_chi_squared_z_score(joint.sum(axis=1), pixels) < 4
    assert compute_chi_squared_z_score(joint.sum(axis=1), pixels[:2000]) < 4
    assert compute_chi_squared_z_score((joint / WEIGHTS).mean(axis=1), pixels) > 4


@pytest.mark.parametrize("noise", [None, 0.2])
def test_conditional_samples_and_means_match_enumeration(mixture, evidence_method, noise):
    (model, joint), given, known = mixture, ALL_IMAGES[[7, 400]], np.arange(9).reshape(SHAPE) < 5
    options = {"given": given, "known": known, "noise": noise}
    means, samples = plmrf.sample(model, mean=True, **options), plmrf.sample(model, 4000, **options)
    for image, mean, draws in zip(given, means, samples.reshape(2, -1, *SHAPE)):
        likelihoods = np.where(image == ALL_IMAGES, 1 - (noise or 0), noise or 0)[:, known].prod(axis=1)
        expected = np.average(ALL_IMAGES, 0, joint.sum(axis=1) * likelihoods)
        assert mean == pytest.approx(expected, abs=0.02)
        assert draws.mean(axis=0) == pytest.approx(expected, abs=0.01 + 4 * 0.5 / np.sqrt(4000))


def test_unobserved_pixels_are_summed_over(mixture, evidence_method):
    model, joint = mixture
    images = np.ma.array(ALL_IMAGES[[5, 6]], mask=[np.arange(9).reshape(SHAPE) > 5, np.zeros(SHAPE)])
    assert model.log_prob(images) == pytest.approx(np.log([joint[5::64].sum(), joint[6].sum()]), abs=1e-4)


def test_likelihood_error_includes_each_log_partition():
    components = [{"theta": {"h": h, "J": [0.2, 0.2, 0.05, 0.05]}} for h in (-0.3, 0.3)]
    model = plmrf.Model({"offsets": EIGHT, "components": components})
    result = plmrf.evaluate(model, np.arange(2, dtype=np.uint8).repeat(24 * 24).reshape(2, 24, 24))
    errors = [entry["error"] for entry in result["log_z"]]
    assert len(errors) == 2
    assert result["log_likelihood"]["error_per_image"] == pytest.approx(np.mean(errors))
    assert min(errors) > 1e-3


@pytest.mark.parametrize("method", [None, "pseudolikelihood"])
def test_shared_mixture_recovers_its_components(method):
    components = [{"weight": weight, "theta": {"h": 0.05, "J": J}} for weight, J in ((0.3, [0.4, 0]), (0.7, [0, 0.3]))]
    images = plmrf.sample(plmrf.Model({"components": components}), 1000, shape=(10, 10))
    model = plmrf.fit(images, components=2, method=method)
    first, second = sorted(model.components, key=lambda component: component.weight)
    assert model.fit["method"] == (method or "likelihood")
    assert first.weight == pytest.approx(0.3, abs=4 * np.sqrt(0.21 / 1000))
    assert [*first.theta.J, *second.theta.J] == pytest.approx([0.4, 0, 0, 0.3], abs=4 / np.sqrt(300 * 90 * 0.8))
    assert model.fit["objective"] == pytest.approx(model.log_prob(images).sum(), rel=1e-6)


def test_per_pixel_mixture_finds_the_classes_and_stores_log_partitions(rng, run_cli, monkeypatch):
    images, labels = draw_labelled_images(rng, 200)
    np.save("images.npy", images)
    run_cli("fit images.npy --parameters per-pixel --components 2 -o model.json")
    run_cli("evaluate model.json images.npy --report report.html")
    assert "weight and mean image" in Path("report.html").read_text()
    monkeypatch.setattr(partitions, "compute_log_partition", None)
    model = plmrf.Model.load("model.json")
    assert abs(np.corrcoef(plmrf.classify(model, images).probabilities[:, 0], labels)[0, 1]) > 0.99
    content = model.to_dict()
    assert content["version"] == 2
    assert plmrf.Model(content).to_dict() == content
    edited = copy.deepcopy(content)
    edited["components"][0]["theta"]["h"][0][0] += 1
    with pytest.raises(TypeError, match="not callable"):
        plmrf.Model(edited).log_prob(images)
    with pytest.raises(AttributeError, match="2 components"):
        _ = model.theta


def test_log_prob_computes_log_partition_once(rng, monkeypatch):
    model, images = plmrf.Model({"theta": {"h": 0.1, "J": [0.3, 0.2]}}), generate_images(rng, 3, 5, 5)
    expected = plmrf.evaluate(plmrf.Model(model.to_dict()), images).per_image()["log_likelihood"]
    assert model.log_prob(images) == pytest.approx(expected)
    monkeypatch.setattr(partitions, "compute_log_partition", None)
    assert model.log_prob(images[1]) == pytest.approx(expected[1:2])


@pytest.mark.parametrize("jobs", [1, 3])
def test_fit_by_label_equals_separate_fits(rng, run_cli, jobs):
    images, labels = generate_images(rng, 90, 12, 12), np.tile([10, -0.5, 2], 30)
    np.savez("data.npz", x=images, y=labels)
    run_cli(f"fit data.npz --variable x --by y --table table.csv --jobs {jobs} -o model.json")
    rows = list(csv.DictReader(Path("table.csv").read_text().splitlines()))
    assert [(row["label"], row["parameter"]) for row in rows[::4]] == [("-0.5", "h"), ("2", "J(0,1)"), ("10", "J(1,0)")]
    for label, row in zip((-0.5, 2, 10), rows[1::3]):
        separate = plmrf.fit(images[labels == label])
        assert float(row["estimate"]) == pytest.approx(separate.theta.J[0])
        assert float(row["standard_error"]) == pytest.approx(separate.standard_errors.J[0])
    run_cli("sample model.json --label 10.0 -n 2 -o out.npy")
    assert "Its labels are -0.5, 2, 10" in run_cli("sample model.json --label 3 -o out.npy", status=1).stderr


def test_classify_reports_predictions_and_confusion(rng, run_cli):
    images, labels = draw_labelled_images(rng)
    np.savez("data.npz", x=images, y=np.array(["=left", "right"])[labels], z=np.array(["right", "other"])[labels])
    run_cli("fit data.npz --variable x --by y --parameters per-pixel -o model.json")
    summary = json.loads(run_cli("classify model.json data.npz --variable x --labels y --json -o out.csv").stdout)
    assert (summary["accuracy"], summary["labels"], summary["confusion"]) == (1, ["=left", "right"], [[30, 0], [0, 30]])
    first = next(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert (first["label"], float(first["p(=left)"])) == ("'=left", pytest.approx(1))
    summary = json.loads(run_cli("classify model.json data.npz --variable x --labels z --json").stdout)
    assert summary["confusion"] == [[0, 0, 0], [30, 0, 0], [0, 30, 0]]
    run_cli("sample model.json --label right --mean -o mean.npy")
    assert np.load("mean.npy")[0, :, :3].mean() > 0.75


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"components": 40}, "too few images: 60"),
        ({"components": 5000}, "from 1 to 1,024"),
        ({"by": [0] * 59 + [1], "parameters": "per-pixel"}, "too few images with the label 1"),
        ({"by": [0.5] * 59 + [np.nan]}, "the label 'nan'"),
        ({"components": 3}, "components empty"),
        ({"components": 2, "boundary": "stationary"}, "stationary"),
    ],
)
def test_unsupported_mixtures_are_refused(rng, options, expected_message):
    with pytest.raises(plmrf.PlmrfError, match=expected_message):
        plmrf.fit(np.tile(generate_images(rng, 2, 6, 6), (30, 1, 1)), **options)


def test_init_continues_a_mixture(rng):
    images, _ = draw_labelled_images(rng)
    model = plmrf.fit(images, parameters="per-pixel", components=2)
    continued = plmrf.fit(images, init=model, seed=1)
    assert continued.components[0].theta.h == pytest.approx(model.components[0].theta.h, abs=0.2)
    assert continued.fit["ridge"] == model.fit["ridge"]
