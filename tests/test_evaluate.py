import csv
import json
import re

import numpy as np
import pytest
from PIL import Image
from reference import (
    EIGHT,
    FOUR,
    compute_local_fields,
    compute_log_potentials,
    enumerate_field,
    generate_images,
    make_field,
)
from scipy import stats

import plmrf
from plmrf.evaluation.statistics import compute_euler_numbers
from plmrf.report import page


def test_likelihood_of_each_image_uses_its_own_field(rng):
    model = plmrf.Model({"theta": {"h": 0.1, "J": [0.4, -0.2], "covariates": {"x": 0.5}}})
    images, masks, x = (
        generate_images(rng, 4, 3, 4),
        (rng.random((2, 3, 4)) < 0.8)[[0, 0, 1, 0]],
        rng.normal(size=(3, 4)),
    )
    result = plmrf.evaluate(model, images, mask=masks, covariates={"x": x})
    fields = [make_field((3, 4), FOUR, 0.1 + 0.5 * x, [0.4, -0.2], mask=mask) for mask in masks]
    expected = [
        compute_log_potentials(field, (2.0 * image - 1) * field.mask)[0] - enumerate_field(field)[2]
        for field, image in zip(fields, images)
    ]
    assert np.allclose(result.per_image()["log_likelihood"], expected)
    assert result["log_likelihood"]["min"] == pytest.approx(min(expected))
    assert [item["image_ranges"] for item in result["log_z"]] == [[[0, 2], [3, 4]], [[2, 3]]]
    assert result["independent"] is None


@pytest.mark.parametrize("parameters", ["shared", "per-pixel"])
def test_independent_model_comes_from_the_training_data(rng, parameters):
    train, test = generate_images(rng, 30, 6, 7), generate_images(rng, 9, 6, 7)
    axes = 0 if parameters == "per-pixel" else None
    probability = (train.sum(axis=axes) + 0.5) / (np.ones_like(train).sum(axis=axes) + 1)
    result = plmrf.evaluate(plmrf.fit(train, parameters=parameters), test)["independent"]
    assert result["log_likelihood"]["total"] == pytest.approx(
        np.log(np.where(test, probability, 1 - probability)).sum()
    )


def test_error_rate_counts_mispredicted_pixels(rng):
    spins = 2.0 * generate_images(rng, 5, 9, 9) - 1
    local_fields = compute_local_fields(spins, 0.05, [0.4, 0.3], FOUR)
    result = plmrf.evaluate(plmrf.Model({"theta": {"h": 0.05, "J": [0.4, 0.3]}}), spins)
    assert result["error_rate"]["mean"] == pytest.approx((spins * local_fields < 0).mean())


def test_expensive_likelihood_is_null_unless_requested(run_cli, write_model_file, rng):
    np.save("a.npy", generate_images(rng, 1, 300, 300))
    result = run_cli(f"evaluate {write_model_file(boundary='periodic')} a.npy --json")
    assert json.loads(result.stdout)["log_likelihood"] is None
    assert "--likelihood" in result.stderr
    assert "--tile" in run_cli("evaluate model.json a.npy --likelihood", status=1).stderr


def test_baseline_gives_paired_differences(rng):
    images = generate_images(rng, 40, 8, 8)
    full, independent = plmrf.fit(images), plmrf.fit(images, neighbours=0)
    compared = plmrf.evaluate(full, images, baseline=independent)["baseline"]
    scores = [plmrf.evaluate(model, images).per_image()["log_likelihood"] for model in (full, independent)]
    difference = compared["difference"]["log_likelihood"]
    assert difference["per_image"] == pytest.approx(np.mean(scores[0] - scores[1]))
    assert difference["standard_error"] == pytest.approx(
        stats.sem(scores[0] - scores[1]) * stats.t.ppf(0.975, 39) / 1.96, rel=1e-3
    )
    assert compared["aic"] == pytest.approx({"model": 6 - 2 * scores[0].sum(), "baseline": 2 - 2 * scores[1].sum()})


def test_failed_requirement_names_the_images_after_the_results(run_cli, working_directory, write_model_file, rng):
    (working_directory / "masks").mkdir()
    for name, image in zip(("good", "blank"), (generate_images(rng, 9, 9), np.zeros((9, 9), np.uint8))):
        Image.fromarray(image * 255).save(f"masks/{name}.png")
    line = f"evaluate {write_model_file()} masks --json --require log_likelihood.per_pixel<=0 --require"
    result = run_cli(line, "share_of_ones.min >= 0.05", status=4)
    assert json.loads(result.stdout)["images"] == 2
    assert "blank.png" in result.stderr
    assert "good.png" not in result.stderr
    run_cli(line, "share_of_ones.max>=0.05")
    assert "min" in run_cli(line, "share_of_ones.least>=0", status=2).stderr
    run_cli(line, "independent.error_rate<=1", status=4)


def test_evaluate_inherits_the_threshold_and_requires_the_invert_flag(run_cli, rng):
    np.save("grey.npy", grey := rng.integers(0, 100, (9, 12, 12)))
    run_cli("fit grey.npy --threshold 25 --invert -o model.json")
    assert "--no-invert" in run_cli("evaluate model.json grey.npy", status=2).stderr
    scored = json.loads(run_cli("evaluate model.json grey.npy --invert --json").stdout)
    assert scored["share_of_ones"]["mean"] == pytest.approx((grey <= 25).mean())
    assert "negative" in run_cli("evaluate model.json grey.npy --no-invert").stderr
    run_cli("sample model.json -o samples.npy")
    scored = json.loads(run_cli("evaluate model.json samples.npy --no-invert --json").stdout)
    assert scored["share_of_ones"]["mean"] == pytest.approx(np.load("samples.npy").mean())


def test_file_names_stay_text(run_cli, write_model_file, rng):
    names = ["=SUM(1,2)&x.npy", "@a.npy"]
    for name in names:
        np.save(name, generate_images(rng, 1, 9, 9))
    run_cli(f"evaluate {write_model_file()} --per-image scores.csv --report page.html", *names)
    with open("scores.csv", encoding="utf-8", newline="") as table, open("page.html", encoding="utf-8") as html:
        assert [row["source"] for row in csv.DictReader(table)] == [f"'{name}" for name in names]
        text = html.read()
    assert "=SUM(1,2)&amp;x.npy" in text
    assert "&x" not in text
    assert all(source == "data" for source in re.findall(r'src="(\w+)', text))


@pytest.mark.parametrize("count", [1, 40])
def test_checks_accept_own_samples_and_reject_others(count):
    model = plmrf.Model({"theta": {"h": -0.02, "J": [0.35, 0.3]}})
    other = plmrf.Model({"theta": {"h": -0.02, "J": [0.2, 0.1, 0.3, -0.2]}, "offsets": EIGHT})
    for source, passes in ((model, True), (other, False)):
        images = plmrf.sample(source, count, shape="48x48", seed=9)
        assert plmrf.evaluate(model, images, checks=True, likelihood=False)["checks"]["passes"] is passes


@pytest.mark.parametrize(
    "options", ["--volume", "--radius 2 --mask mask.npy", "--parameters per-pixel", "--neighbours 0"]
)
def test_report_supports_every_model(run_cli, working_directory, rng, options):
    np.save("a.npy", generate_images(rng, 12, 10, 10))
    np.save("mask.npy", rng.random((12, 10, 10)) < 0.9)
    run_cli(f"fit a.npy {options} -o model.json")
    result = run_cli("evaluate model.json a.npy --json --report page.html" + " --mask mask.npy" * ("mask" in options))
    assert json.loads(result.stdout)["checks"]["verdict"] in (working_directory / "page.html").read_text(
        encoding="utf-8"
    )


def test_report_without_its_extra_fails_before_any_work(run_cli, monkeypatch):
    monkeypatch.setattr(page, "find_spec", lambda name: None)
    assert "[report]" in run_cli("evaluate missing.json missing.npy --report page.html", status=1).stderr


def test_euler_numbers_of_a_ring_and_a_shell():
    ring, shell = np.ones((1, 3, 3), bool), np.ones((1, 3, 3, 3), bool)
    assert compute_euler_numbers(ring) == compute_euler_numbers(shell) == 1
    ring[0, 1, 1] = shell[0, 1, 1, 1] = False
    assert (compute_euler_numbers(ring), compute_euler_numbers(shell)) == (0, 2)


def test_heterogeneous_data_does_not_widen_the_envelope(rng):
    model = plmrf.Model({"theta": {"h": 0, "J": [0.2, 0.2]}})
    heterogeneous = np.repeat([0, 1], 3)[:, None, None] * np.ones((20, 20), int)
    heterogeneous[::3] = rng.integers(0, 2, (2, 20, 20))
    assert not plmrf.evaluate(model, heterogeneous, checks=True, likelihood=False)["checks"]["passes"]


def test_wholly_ignored_image_fails_a_bound_on_the_share_of_ones(run_cli, write_model_file, rng):
    np.save("masks.npy", np.concatenate([generate_images(rng, 2, 8, 8), np.full((1, 8, 8), 255)]))
    result = run_cli(
        f"evaluate {write_model_file()} masks.npy --ignore 255 --require share_of_ones.min>=0.01", status=4
    )
    assert "masks.npy[2]" in result.stderr


def create_partly_blank_data(case, model):
    if case == "alternate images":
        return plmrf.sample(model, 512, shape="16x16") * (np.arange(512, dtype=np.uint8) % 2)[:, None, None]
    if case == "image borders":
        return np.pad(plmrf.sample(model, 3, shape="240x240"), ((0, 0), (180, 180), (180, 180)))
    return [plmrf.sample(model, 60, shape="16x16"), np.zeros((20, 12, 12), np.uint8)]


@pytest.mark.parametrize("case", ["alternate images", "image borders", "a second size"])
def test_checks_reject_partly_blank_data(case):
    model = plmrf.Model({"theta": {"h": 0, "J": [0.2, 0.2]}})
    assert not plmrf.evaluate(model, create_partly_blank_data(case, model), checks=True, likelihood=False)["checks"][
        "passes"
    ]


def test_checks_accept_large_own_samples_by_windows():
    model = plmrf.Model({"theta": {"h": 0, "J": [0.2, 0.2]}})
    checks = plmrf.evaluate(model, plmrf.sample(model, 2, shape="600x700"), checks=True, likelihood=False)["checks"]
    assert checks["passes"]
    assert checks["data_images"] > 16


def test_baseline_interval_covers_with_two_images(rng):
    """With J = 0, the expected difference per pixel is 0.2·tanh(0.2) − log cosh(0.2)."""
    model, baseline = (plmrf.Model({"theta": {"h": h, "J": []}, "offsets": []}) for h in (0.2, 0))
    replicates = rng.random((200, 2, 30, 30)) < (1 + np.tanh(0.2)) / 2
    results = [
        plmrf.evaluate(model, images, baseline=baseline)["baseline"]["difference"]["log_likelihood"]
        for images in replicates
    ]
    z_scores = np.array(
        [
            abs(result["per_image"] - 900 * (0.2 * np.tanh(0.2) - np.log(np.cosh(0.2)))) / result["standard_error"]
            for result in results
        ]
    )
    min_coverage = 0.95 - 4 * np.sqrt(0.95 * 0.05 / len(results))
    assert np.mean(z_scores < 1.96) > min_coverage > np.mean(z_scores * stats.t.ppf(0.975, 1) / 1.96 < 1.96)


def test_evaluation_is_a_mapping_and_accepts_a_model_path(write_model_file, rng):
    evaluation = plmrf.evaluate(write_model_file(), generate_images(rng, 3, 5, 5))
    assert "images" in evaluation
    assert dict(evaluation) == evaluation.summary
