"""Restoration: the decoders against enumeration, and the hidden model against known noise."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from reference import EIGHT, enumerate_field, generate_blobs, make_field, make_random_field
from scipy import ndimage, stats

import plmrf
from plmrf.inference import decoding
from plmrf.inference.exact.graph_cut import find_map_by_graph_cut
from plmrf.inference.results import SampleRequest
from plmrf.models import restoration
from plmrf.models.noise import GaussianNoise

ISING = plmrf.Model({"theta": {"h": 0, "J": [0.4, 0.4]}})
REQUEST = SampleRequest(count=1, is_mean=True)


def add_flips(rng, images, rates=(0.15, 0.15)):
    return images ^ (rng.random(images.shape) < np.take(rates, images))


@pytest.mark.parametrize("seed", range(12))
def test_graph_cut_equals_enumeration(seed):
    rng = np.random.default_rng(seed)
    scale = [1, 1e4, 1e-4][seed % 3]
    base = make_random_field(rng, (3, 5), EIGHT, seed % 2 == 0, is_masked=seed % 4 == 1, is_clamped=seed % 4 == 3)
    h, J = scale * rng.normal(0, 1, (3, 5)), scale * rng.exponential(0.2, (4, 3, 5))
    field = make_field((3, 5), EIGHT, h, J, base.lattice.is_periodic, base.mask, base.clamped)
    spins, probabilities, _ = enumerate_field(field)
    assert np.array_equal(find_map_by_graph_cut(field), spins[probabilities.argmax()] > 0)


def test_decoders_match_their_definitions(rng, context):
    field = make_field((3, 4), EIGHT, rng.normal(0, 0.7, (3, 4)), [0.3, 0.2, -0.1, 0.1])
    spins, probabilities, _ = enumerate_field(field)
    fields = field.add_evidence(np.zeros((50, 3, 4)))
    means = decoding.estimate_marginals(fields, REQUEST, context).values
    assert (
        np.abs(means.mean(axis=0) - np.tensordot(probabilities, spins > 0, 1)).max() < 4.5 * means.std(axis=0).max() / 7
    )
    modes = 2 * decoding.iterate_conditional_modes(field, REQUEST, context).values - 1
    assert (modes * field.compute_local_field(modes) > 0).all()
    magnetisations = 2 * decoding.solve_mean_field(field, REQUEST, context).values - 1
    assert magnetisations == pytest.approx(np.tanh(field.compute_local_field(magnetisations)), abs=1e-3)


def test_gaussian_evidence_is_the_likelihood_ratio_and_monotone():
    noise, values = GaussianNoise(means=(10, 20), deviations=(2, 5)), np.linspace(9, 30, 8)
    expected = stats.norm.logpdf(values, 20, 5) - stats.norm.logpdf(values, 10, 2)
    assert noise.compute_log_odds(values) == pytest.approx(expected)
    assert (np.diff(noise.compute_log_odds(np.linspace(-100, 100, 50))) >= 0).all()


@pytest.mark.parametrize("is_grey", [False, True])
def test_noise_is_estimated_and_a_tuned_filter_is_beaten(rng, is_grey):
    image = generate_blobs(rng, 160, 160)
    noisy = 3000 + 500 * (image + 0.6 * rng.normal(size=image.shape)) if is_grey else add_flips(rng, image, (0.1, 0.2))
    result = plmrf.denoise(noisy)
    if is_grey:
        assert result.model.noise.means == pytest.approx((3000, 3500), abs=20)
        assert result.model.noise.deviations == pytest.approx((300, 300), abs=12)
    else:
        assert result.model.noise.rates == pytest.approx((0.1, 0.2), abs=0.025)
    filtered = [
        ndimage.gaussian_filter(noisy.astype(float), width) > (3250 if is_grey else 0.5) for width in (1, 1.3, 1.6)
    ]
    assert np.mean(result.images != image) < min(np.mean(candidate != image) for candidate in filtered)


def test_posterior_means_are_calibrated(rng):
    images = plmrf.sample(ISING, 200, shape=(24, 24))
    noisy = add_flips(rng, images)

    def compute_largest_z_score(noise):
        means = plmrf.denoise(noisy, model=ISING, noise=noise, mean=True).images
        residuals = np.array(
            [((images - means) * (np.floor(means * 5) == index)).sum(axis=(1, 2)) for index in range(5)]
        )
        return np.abs(residuals.mean(axis=1) / (residuals.std(axis=1) + 1e-9) * np.sqrt(200)).max()

    assert compute_largest_z_score(0.15) < 4 < compute_largest_z_score(0.08)
    assert plmrf.denoise(noisy, model=ISING).model.noise.rates == pytest.approx((0.15, 0.15), abs=0.015)


@pytest.mark.parametrize("shape", [(90, 70), (40, 30, 30)])
@pytest.mark.parametrize("boundary", ["free", "periodic"])
def test_blocks_leave_no_seams(rng, monkeypatch, shape, boundary):
    ndim = len(shape)
    model = plmrf.Model({"offsets": np.eye(ndim).tolist(), "theta": {"h": 0, "J": [0.3] * ndim}, "boundary": boundary})
    options = {"model": model, "noise": 0.15, "mean": True, "method": "mean-field"}
    whole = plmrf.denoise(noisy := add_flips(rng, generate_blobs(rng, *shape)), **options).images
    monkeypatch.setattr(restoration, "_BLOCK_SIDES", {ndim: 20})
    assert np.abs(plmrf.denoise(noisy, **options).images - whole).max() < 0.05
    monkeypatch.setattr(restoration, "_iterate_blocks", lambda *a, f=restoration._iterate_blocks, **k: f(a[0], 0, **k))
    monkeypatch.setattr(restoration, "_OVERLAPS", {ndim: 0})
    assert np.abs(plmrf.denoise(noisy, **options).images - whole).max() > 0.2


@pytest.mark.parametrize("kind", ["blobs", "ising"])
def test_clean_input_is_unchanged(rng, kind):
    image = generate_blobs(rng, 96, 96) if kind == "blobs" else plmrf.sample(ISING, 1, shape=(96, 96))[0]
    assert np.array_equal(plmrf.denoise(image).images[0], image)


@pytest.mark.parametrize("kind", ["bits", "normal", "uniform", "smooth", "ramp"])
def test_input_without_two_classes_is_refused(rng, kind):
    noise = rng.normal(size=(96, 96))
    inputs = {"bits": noise > 0.5, "normal": noise, "uniform": rng.random((96, 96))}
    inputs |= {"smooth": ndimage.gaussian_filter(noise, 2), "ramp": np.arange(96) + noise}
    with pytest.raises(plmrf.InputError, match="no evidence of two classes"):
        plmrf.denoise(inputs[kind])


def test_command_keeps_the_size_and_saves_a_reusable_model(rng, run_cli):
    image = generate_blobs(rng, 70, 90)
    Image.fromarray((100 + 40 * image + rng.normal(0, 15, image.shape)).astype(np.uint8)).save("noisy.png")
    assert "class 1 is 1" in run_cli("denoise noisy.png -o clean.png --save-model model.json").stderr
    assert np.mean(np.asarray(Image.open("clean.png")) != 255 * image) < 0.02
    assert json.loads(Path("model.json").read_text())["noise"]["kind"] == "gaussian"
    run_cli("denoise noisy.png --model model.json --method icm -o icm.npy")
    run_cli("denoise noisy.png --method graph-cut --invert -o cut.npy")
    assert np.mean(np.load("icm.npy") != image) < 0.05 > np.mean(np.load("cut.npy") == image)
    assert (
        "not submodular" in run_cli("denoise noisy.png --model model.json --method graph-cut -o x.npy", status=1).stderr
    )


def test_masks_and_unobserved_pixels_are_respected(rng):
    image, mask = generate_blobs(rng, 80, 80), np.indices((80, 80))[1] < 60
    is_hidden = rng.random(image.shape) < 0.2
    restored = plmrf.denoise(np.where(is_hidden, 9, add_flips(rng, image, (0.1, 0.1))), ignore=9, mask=mask).images[0]
    assert not restored[~mask].any()
    assert np.mean((restored != image)[mask & is_hidden]) < 0.1


def test_mixture_is_a_prior(rng):
    patterns = rng.integers(0, 2, (3, 6, 6), np.uint8)
    model = plmrf.Model({"components": [{"theta": {"h": (6.0 * p - 3).tolist(), "J": [0, 0]}} for p in patterns]})
    images = patterns[np.arange(30) % 3]
    assert np.array_equal(plmrf.denoise(add_flips(rng, images, (0.1, 0.1)), model=model).images, images)


def test_unconverged_run_writes_no_confident_output(rng, run_cli, monkeypatch):
    monkeypatch.setattr(decoding, "_MAX_INITIAL_STATE_BIAS", -1)
    np.save("noisy.npy", add_flips(rng, generate_blobs(rng, 48, 48)))
    run_cli("denoise noisy.npy -o clean.npy --save-model model.json --budget 0.01", status=3)
    assert {path.name for path in Path().iterdir()} == {"noisy.npy", "clean.unconverged.npy"}
