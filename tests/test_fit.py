"""The pseudolikelihood fit against a naive compute_objective, and its standard errors."""

import numpy as np
import pytest
from reference import EIGHT, FOUR, SIX, TWELVE, compute_log_pseudolikelihoods, generate_images

import plmrf
from plmrf.counts import design_matrix, tied


def build_naive_objective(model, spins, covariates, ridge):
    """As a function of every entry of θ."""

    def compute_objective(entries):
        h, J, beta = np.split(entries, np.cumsum([model.theta.h.size, model.theta.J.size]))
        h = h.reshape(model.theta.h.shape) + sum(b * c for b, c in zip(beta, covariates))
        total = compute_log_pseudolikelihoods(
            spins, h, J.reshape(model.theta.J.shape), model.offsets, model.to_dict()["boundary"] == "periodic"
        ).sum()
        return total - ridge / 2 * entries @ entries

    return compute_objective


def compute_largest_slope(compute_objective, point, rng):
    directions = rng.normal(size=(4, len(point))) * 1e-5
    return max(abs(compute_objective(point + item) - compute_objective(point - item)) / 2e-5 for item in directions)


@pytest.mark.parametrize("parameters", ["shared", "per-pixel"])
@pytest.mark.parametrize("offsets", [FOUR, EIGHT, TWELVE])
@pytest.mark.parametrize("boundary", ["free", "periodic"])
@pytest.mark.parametrize("extra", ["", "mask", "covariate", "mask covariate"])
def test_fit_maximises_the_naive_objective(rng, parameters, offsets, boundary, extra, data_backend):
    images = generate_images(rng, 20, 5, 7)
    mask = rng.random(images.shape) < 0.85 if "mask" in extra else None
    covariates = {"x": rng.normal(size=images.shape) + images} if "covariate" in extra else {}
    rasters = {"mask": mask, "covariates": covariates}
    model = plmrf.fit(images, parameters=parameters, offsets=offsets, boundary=boundary, ridge=0.5, **rasters)
    spins, theta = (2.0 * images - 1) * (1 if mask is None else mask), model.theta.flatten_coefficients()
    compute_objective = build_naive_objective(model, spins, covariates.values(), 0.5)
    assert compute_largest_slope(compute_objective, theta, rng) < 1e-4
    assert compute_largest_slope(compute_objective, theta * 1.01, rng) > 1e-2
    unpenalised = compute_objective(theta) + 0.25 * theta @ theta
    assert model.fit["objective"] == pytest.approx(unpenalised)
    scored = plmrf.evaluate(model, images, likelihood=False, **rasters)
    assert scored["log_pseudolikelihood"]["total"] == pytest.approx(unpenalised)


def test_volume_fit_maximises_the_naive_objective(rng):
    volume = generate_images(rng, 6, 5, 7)
    model = plmrf.fit(volume, volume=True)
    assert model.offsets == SIX
    assert (
        compute_largest_slope(
            build_naive_objective(model, 2.0 * volume[None] - 1, (), 0), model.theta.flatten_coefficients(), rng
        )
        < 1e-5
    )


def test_isotropic_couplings_are_tied_and_penalised_once(rng):
    images = generate_images(rng, 4, 9, 9)
    model = plmrf.fit(images, parameters="isotropic", neighbours=8, field=False, ridge=3)
    assert model.theta.h == 0
    free = model.theta.J[::2]
    assert np.array_equal(model.theta.J, free.repeat(2))

    def compute_objective(J):
        return compute_log_pseudolikelihoods(2.0 * images - 1, 0, J.repeat(2), model.offsets).sum() - 1.5 * J @ J

    assert compute_largest_slope(compute_objective, free, rng) < 1e-5


@pytest.mark.parametrize("parameters", ["shared", "per-pixel"])
@pytest.mark.parametrize("radius", [1, 2])
def test_recorded_moments_equal_the_data_moments(rng, parameters, radius):
    spins = 2.0 * generate_images(rng, 9, 6, 7) - 1
    expected = [spins.mean(), (spins[:, :, 1:] * spins[:, :, :-1]).mean(), (spins[:, 1:] * spins[:, :-1]).mean()]
    assert np.allclose(plmrf.fit(spins, parameters=parameters, radius=radius).data["moments"][:3], expected)


def test_fit_without_neighbours_equals_the_closed_form(rng):
    images = generate_images(rng, 3, 20, 20)
    assert plmrf.fit(images, neighbours=0).theta.h == pytest.approx(np.arctanh(2 * images.mean() - 1))


def test_mixed_sizes_share_one_objective(rng):
    images = [generate_images(rng, 1, *shape) for shape in ((9, 14), (1, 65), (20, 3))]
    model = plmrf.fit(images)
    parts = [build_naive_objective(model, 2.0 * item - 1, (), 0) for item in images]
    assert (
        compute_largest_slope(lambda theta: sum(part(theta) for part in parts), model.theta.flatten_coefficients(), rng)
        < 1e-5
    )
    assert model.shape is None


@pytest.mark.parametrize("parameters", ["shared", "per-pixel"])
def test_uncached_data_gives_the_same_fit(rng, parameters, monkeypatch):
    images = generate_images(rng, 30, 8, 8)
    cached = plmrf.fit(images, radius=2, parameters=parameters)
    monkeypatch.setattr(design_matrix, "CACHE_BYTES", 0)
    assert plmrf.fit(images, radius=2, parameters=parameters).to_json() == cached.to_json()


def test_subsampled_initialisation_reaches_the_same_optimum(rng, monkeypatch):
    images = generate_images(rng, 20, 40, 40)
    whole = plmrf.fit(images, radius=2)
    monkeypatch.setattr(tied, "SAMPLE_ROW_COUNT", 1000)
    assert np.allclose(
        plmrf.fit(images, radius=2).theta.flatten_coefficients(), whole.theta.flatten_coefficients(), atol=1e-7
    )


def test_covariate_units_do_not_change_the_fit(rng):
    images = generate_images(rng, 1, 40, 40)
    scaled = rng.normal(size=(40, 40)) + images[0]
    small, large = (plmrf.fit(images, covariates={"x": item}) for item in (scaled, 5e6 + 300 * scaled))
    assert large.theta.covariates["x"] * 300 == pytest.approx(small.theta.covariates["x"], rel=1e-6)
    assert large.standard_errors.covariates["x"] * 300 == pytest.approx(small.standard_errors.covariates["x"], rel=1e-4)


def test_fit_recovers_theta_from_samples():
    expected = np.array([-0.05, 0.35, 0.2])
    images = plmrf.sample(plmrf.Model({"theta": {"h": expected[0], "J": expected[1:].tolist()}}), 200, shape="32x32")
    model = plmrf.fit(images)
    assert model.fit["standard_errors"]["groups"] == "runs of images"
    assert np.all(
        np.abs(model.theta.flatten_coefficients() - expected) < 4 * model.standard_errors.flatten_coefficients()
    )
    assert np.any(
        np.abs(model.theta.flatten_coefficients() - expected[[0, 2, 1]])
        > 4 * model.standard_errors.flatten_coefficients()
    )


def test_standard_errors_match_the_spread_of_replicates():
    replicates = plmrf.sample(plmrf.Model({"theta": {"h": 0, "J": [0.2, 0.2]}}), 300, shape="64x64")
    models = [plmrf.fit(item[None], parameters="isotropic") for item in replicates]
    std = np.std([model.theta.J[0] for model in models])
    reported = np.mean([model.standard_errors.J[0] for model in models])
    assert abs(reported / std - 1) < 4 / np.sqrt(2 * len(models))
    assert abs(reported / np.sqrt(2) / std - 1) > 4 / np.sqrt(2 * len(models))


def test_shared_structure_does_not_widen_standard_errors(rng):
    def fit_framed_images():
        images = generate_images(rng, 300, 16, 16)
        images[:, :5] = 0
        return plmrf.fit(images)

    models = [fit_framed_images() for _ in range(60)]
    std = np.std([model.theta.flatten_coefficients() for model in models], axis=0)
    reported = np.mean([model.standard_errors.flatten_coefficients() for model in models], axis=0)
    assert np.all(np.abs(reported / std - 1) < 4 / np.sqrt(2 * 60))


def test_repeated_frames_do_not_shrink_standard_errors(rng):
    frame = generate_images(rng, 1, 64, 64)
    once, repeated = plmrf.fit(frame), plmrf.fit(frame.repeat(300, axis=0))
    assert np.allclose(
        repeated.standard_errors.flatten_coefficients(), once.standard_errors.flatten_coefficients(), rtol=0.3
    )


def test_small_data_gives_null_errors_with_a_reason(rng):
    model = plmrf.fit(generate_images(rng, 1, 9, 9))
    assert model.to_dict()["standard_errors"] is None
    assert "too few" in model.fit["standard_errors"]["reason"]


def create_smooth_masks():
    masks = np.zeros((3, 20, 20), np.uint8)
    masks[:, 5:15, 4:13] = 1
    return masks


@pytest.mark.parametrize("images", [np.zeros((3, 8, 8)), np.ones((3, 8, 8)), create_smooth_masks()])
@pytest.mark.parametrize("options", [{}, {"radius": 2}, {"parameters": "per-pixel"}])
def test_unbounded_optimum_is_refused_until_a_ridge_is_set(images, options):
    with pytest.raises(plmrf.InputError, match=r"no finite maximum.*--ridge"):
        plmrf.fit(images, ridge=0, **options)
    assert plmrf.fit(images, ridge=1, **options).fit["converged"]


def test_unidentifiable_parameter_is_named():
    stripes = np.tile([0, 0, 1, 1], (1, 8, 2))
    with pytest.raises(plmrf.InputError, match=r"J\(0,1\) is not identifiable"):
        plmrf.fit(stripes, boundary="periodic")


def test_collinear_covariates_are_named(rng):
    images, (a, b) = generate_images(rng, 2, 12, 12), rng.normal(size=(2, 12, 12))
    with pytest.raises(plmrf.InputError, match="first is collinear with second"):
        plmrf.fit(images, covariates={"first": a, "other": b, "second": 3 - 2 * a})
    with pytest.raises(plmrf.InputError, match="other is collinear with h"):
        plmrf.fit(images, covariates={"other": b}, parameters="per-pixel")


def test_unpaired_offset_is_zero_by_default_and_refused_if_listed(rng):
    single_rows = generate_images(rng, 30, 1, 40)
    with pytest.warns(plmrf.Notice, match=r"\(1,0\) joins no pair"):
        assert plmrf.fit(single_rows).theta.J[1] == 0
    with pytest.raises(plmrf.InputError, match="joins no pair"):
        plmrf.fit(single_rows, offsets=FOUR)


@pytest.mark.parametrize("offsets", [[(0, 0)], [(0, 1), (0, 1)], [(1, 1), (-1, -1)], [(0, 0, 1)], [0, 1], [(0.5, 1)]])
def test_invalid_offsets_are_refused(rng, offsets):
    with pytest.raises(plmrf.OptionError, match="offset"):
        plmrf.fit(generate_images(rng, 2, 9, 9), offsets=offsets)


def test_offsets_keep_their_order_and_point_forward(rng):
    images = generate_images(rng, 2, 19, 19)
    assert plmrf.fit(images, offsets=[(-1, 0), (0, 2)]).offsets == ((1, 0), (0, 2))
    assert plmrf.fit(images, radius=2).offsets == TWELVE


def test_per_pixel_parameters_outside_the_mask_are_not_counted(rng):
    model = plmrf.fit(generate_images(rng, 50, 8, 8), mask=np.pad(np.ones((4, 4), bool), 2), parameters="per-pixel")
    assert model.fit["free_parameters"] == model.parameter_count == 16 + 24


@pytest.mark.parametrize(
    ("method", "image_count"), [("pseudolikelihood", 4), ("pseudolikelihood", 24), ("likelihood", 4)]
)
def test_intervals_cover_with_few_heterogeneous_images(rng, method, image_count):
    """Each image has its own density, so the model is wrong. By symmetry, h is 0 in the population."""
    replicates = rng.random((100, image_count, 16, 16)) < rng.uniform(0.3, 0.7, (100, image_count, 1, 1))
    models = [plmrf.fit(images, neighbours=0, method=method) for images in replicates]
    estimates, errors = np.array(
        [(model.theta.h, model.standard_errors.h) for model in models if model.standard_errors]
    ).T
    max_miss_count = 5 + 4 * np.sqrt(100 * 0.95 * 0.05)  # A fit that reports no standard errors does not miss.
    assert np.sum(np.abs(estimates) > 1.96 * errors) < max_miss_count
    assert np.sum(np.abs(estimates) > 1.96 / np.sqrt(replicates[0].size)) > max_miss_count


@pytest.mark.parametrize("options", [{"tile": "8x8"}, {"select": ":,:8"}])
def test_part_of_a_torus_is_refused(rng, options):
    images = generate_images(rng, 4, 16, 16)
    with pytest.raises(plmrf.OptionError, match="torus is not periodic"):
        plmrf.fit(images, boundary="periodic", **options)
    with pytest.raises(plmrf.OptionError, match="torus is not periodic"):
        plmrf.evaluate(plmrf.fit(images, boundary="periodic", select="1:,:"), images, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"budget": -1},
        {"budget": np.nan},
        {"seed": -1},
        {"seed": 0.5},
        {"ridge": "1"},
        {"radius": 0},
        {"neighbours": 5},
        {"method": "ml"},
    ],
)
def test_python_options_are_validated(rng, options):
    with pytest.raises(plmrf.OptionError, match=f"--{next(iter(options))} must .* got"):
        plmrf.fit(generate_images(rng, 2, 9, 9), **options)
