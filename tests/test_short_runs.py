"""Short runs: their latent fields, their fit, their samples, and selection by morphology."""

import json
from pathlib import Path

import numpy as np
import pytest
from reference import generate_blobs
from scipy import ndimage, spatial

import plmrf
from plmrf.counts.squares import compute_square_moment, count_squares
from plmrf.data.batch import Batch
from plmrf.estimation import short_run
from plmrf.mrf.latent import LatentField, Pattern

RUN = {"sweeps": 4, "pattern": "blobs", "threshold": 0, "widths": [4], "weights": [1], "anisotropy": [[1, 0], [0, 1]]}
MODEL = {"theta": {"h": 0, "J": [0.9, 0.9]}, "boundary": "stationary", "short_run": RUN}
OPTIONS = {"boundary": "stationary", "parameters": "isotropic", "radius": 2, "cliques": "2x2"}


def generate_balls(rng, count, side, ndim, radius):
    """A Boolean model that covers 40% of the space."""
    rate = -np.log(0.6) / (np.pi * radius**2 if ndim == 2 else 4 / 3 * np.pi * radius**3)
    is_centre = rng.random((count, *[side + 2 * radius] * ndim)) < rate
    images = [ndimage.distance_transform_edt(~centres) <= radius for centres in is_centre]
    return np.array(images)[:, *[slice(radius, -radius)] * ndim].astype(np.uint8)


def measure_windows(images):
    """Return each 32×32 window's density, Euler number, and pair products at lags 1, 4 and 8."""
    side = images.shape[-1] // 32
    windows = images.reshape(-1, side, 32, side, 32).swapaxes(2, 3).reshape(-1, 32, 32).astype(int)
    across, down = windows[:, :, 1:] * windows[:, :, :-1], windows[:, 1:] * windows[:, :-1]
    counts = [values.sum(axis=(1, 2)) for values in (windows, across, down, across[:, 1:] * across[:, :-1])]
    differences = [np.mean(windows[:, lag:] != windows[:, :-lag], axis=(1, 2)) for lag in (1, 4, 8)]
    return np.column_stack([counts[0], np.dot([1, -1, -1, 1], counts), *differences])


def compute_largest_difference(data, samples):
    """In standard deviations of one window of the data."""
    expected, actual = measure_windows(data), measure_windows(samples)
    return np.max(np.abs(actual.mean(axis=0) - expected.mean(axis=0)) / expected.std(axis=0))


@pytest.mark.parametrize("shape", [(40, 40), (33, 35), (12, 30, 31)])
@pytest.mark.parametrize("has_exact_spectrum", [False, True])
def test_latent_values_have_their_correlation(rng, shape, has_exact_spectrum):
    anisotropy = np.diag([0.3, 0.5, 1][-len(shape) :])
    anisotropy[-1, -2] = anisotropy[-2, -1] = 0.25
    latent = LatentField(
        pattern=Pattern.BLOBS,
        threshold=0,
        widths=np.array([0, 3.0]),
        weights=np.array([0.2, 0.8]),
        anisotropy=anisotropy,
    )
    (values,) = latent.draw_values(200, shape, rng, has_exact_spectrum=has_exact_spectrum)
    for lag in np.pad([[0, 0], [0, 1], [2, 2], [2, -2], [4, 0]], [(0, 0), (len(shape) - 2, 0)]):
        products = (values * np.roll(values, lag, range(1, values.ndim))).reshape(200, -1).mean(axis=1)
        expected = 0.2 * (not lag.any()) + 0.8 * np.exp(-lag @ np.linalg.solve(anisotropy, lag) / 18)
        assert latent.compute_correlations(lag) == pytest.approx(expected)
        assert abs(products.mean() - expected) < 4 * products.std() / np.sqrt(200) + 1e-3
        assert (products.std() < 1e-3) == has_exact_spectrum


def test_a_run_of_no_sweeps_has_sheppards_correlation():
    spins = 2.0 * plmrf.sample(plmrf.Model(MODEL | {"short_run": RUN | {"sweeps": 0}}), 400, shape=(9, 50)) - 1
    products, correlation = (spins[:, 0] * spins[:, 5]).mean(axis=1), np.exp(-25 / 32)
    z_scores = (products.mean() - np.array([2 / np.pi * np.arcsin(correlation), correlation])) / products.std() * 20
    assert abs(z_scores[0]) < 4 < abs(z_scores[1])


@pytest.mark.parametrize("shape", [(3, 9, 7), (2, 5, 6, 7)])
def test_square_moments_average_over_complete_squares(rng, shape):
    pixels, unobserved, ndim = rng.integers(0, 2, shape, np.uint8), rng.random(shape) < 0.05, len(shape) - 1
    batch = Batch(pixels=pixels * ~unobserved, ids=np.zeros((len(pixels), 3), int), unobserved=unobserved)
    squares = np.lib.stride_tricks.sliding_window_view(batch.compute_spins(), (2,) * ndim, tuple(range(1, 1 + ndim)))
    squares = squares.reshape(-1, 2 ** (ndim - 2), 2, 2)
    squares, histogram = squares[squares.all(axis=(1, 2, 3))], count_squares([batch], ndim)
    triple, long_pair = (
        tuple((0,) * (ndim - 2) + site for site in sites) for sites in ([(0, 0), (1, -1), (1, 0)], [(0, 0), (0, 2)])
    )
    assert compute_square_moment(histogram, triple[:1]) == pytest.approx(squares.mean())
    assert compute_square_moment(histogram, triple) == pytest.approx(
        np.mean(squares[..., 0, 1] * squares[..., 1, 0] * squares[..., 1, 1])
    )
    assert compute_square_moment(histogram, long_pair) is None


def test_large_samples_have_the_morphology_of_discs(rng):
    discs = generate_balls(rng, 12, 256, 2, 7)
    model = plmrf.Model(json.loads(plmrf.fit(discs, **OPTIONS, long_offsets=[4, 8]).to_json()))
    assert (model.fit["method"], model.standard_errors) == ("short-run", None)
    assert compute_largest_difference(discs, plmrf.sample(model, 4, shape=(512, 512))) < 0.25
    assert compute_largest_difference(discs, plmrf.sample(model, 4, shape=(512, 512), sweeps=16)) > 1
    assert plmrf.evaluate(model, discs[:1], checks=True)["checks"]["sampler"]["equilibrium"] is False


def test_membranes_start_from_cells(rng):
    pixels = np.indices((256, 256)).reshape(2, -1).T
    distances = [spatial.KDTree(rng.random((90, 2)) * 256).query(pixels, 2)[0] for _ in range(6)]
    cells = (np.diff(distances).reshape(6, 256, 256) > 3).astype(np.uint8)
    model = plmrf.fit(cells, **OPTIONS, method="short-run")
    assert model.to_dict()["short_run"]["pattern"] == "cells"
    assert np.mean(plmrf.sample(model, 4, shape=(256, 256))) == pytest.approx(cells.mean(), abs=0.015)


def test_layers_give_an_anisotropic_latent_field(rng):
    layers = (ndimage.gaussian_filter(rng.normal(size=(8, 256, 256)), (0, 1.5, 4.5)) > 0).astype(np.uint8)
    run = plmrf.fit(layers, **OPTIONS | {"parameters": "shared"}, method="short-run").to_dict()["short_run"]
    assert np.ravel(run["anisotropy"]) == pytest.approx([1 / 9, 0, 0, 1], abs=0.05)


def test_a_rare_checkerboard_phase_fails_the_fit(rng, monkeypatch):
    discs, sum_terms, calls = generate_balls(rng, 4, 128, 2, 4), short_run.sum_terms, []

    def add_checkerboard(state):
        """The last of the three measurements of a chain sees a patch, in one chain of each block."""
        calls.append(state)
        if sum(other is state for other in calls[-3:]) == 3:
            rows, columns = np.indices((20, 20)).reshape(2, -1)
            state.spins[0, rows * state.lattice.shape[1] + columns, 0] = (rows + columns) % 2 * 2 - 1
        return sum_terms(state)

    monkeypatch.setattr(short_run, "sum_terms", add_checkerboard)
    with pytest.raises(plmrf.NotConvergedError, match="another phase"):
        plmrf.fit(discs, **OPTIONS, method="short-run", jobs=1, budget=0.5)


@pytest.mark.parametrize("pattern", ["blobs", "cells"])
def test_points_lie_in_bodies_of_their_value(pattern):
    model = plmrf.Model(MODEL | {"short_run": RUN | {"pattern": pattern, "threshold": 0.6, "widths": [8]}})
    points = [(row, 10, row >= 20) for row in range(40)] + [(30, 40, True), (5, 40, False)]
    samples = plmrf.sample(model, 64, shape=(40, 50), points=np.array(points, int))
    assert all((samples[:, row, column] == value).all() for row, column, value in points)
    neighbours = samples[:, [30, 30, 5, 5], [12, 42, 12, 42]].mean(axis=0)
    assert neighbours[:2].min() > neighbours[2:].max() + 0.3


def test_a_restrained_volume_has_its_density():
    run = RUN | {"anisotropy": np.eye(3).tolist()}
    model = plmrf.Model(MODEL | {"offsets": np.eye(3).tolist(), "theta": {"h": 0, "J": [0.5] * 3}, "short_run": run})
    assert plmrf.sample(model, 1, shape=(40, 41, 42), density=0.15).mean() == pytest.approx(0.15, abs=0.003)


def test_selection_prints_a_command_that_repeats_its_model(run_cli, rng):
    np.save("blobs.npy", generate_blobs(rng, 128, 128))
    stderr = run_cli(
        "fit blobs.npy --auto --boundary stationary --radius 2 --long-offsets 4,8 --ridge 0 -o selected.json"
    ).stderr
    run_cli(stderr.split("selected: plmrf ")[1].splitlines()[0].replace("selected.json", "repeated.json"))
    selected, repeated = (json.loads(Path(f"{name}.json").read_text()) for name in ("selected", "repeated"))
    assert len(selected["fit"]["selection"]["candidates"]) == 2
    assert (selected["theta"], selected.get("short_run")) == (repeated["theta"], repeated.get("short_run"))


def test_selection_fails_if_no_candidate_has_the_morphology(rng):
    """Held-out windows of another texture can match no model of the training data."""
    small, large = (generate_balls(rng, 64, 32, 2, radius) for radius in (2, 6))
    with pytest.raises(plmrf.NotConvergedError, match="error of the") as error:
        plmrf.fit(small, **OPTIONS, ridge=0, method="short-run", auto=True, validation=large)
    assert error.value.result.fit["converged"] is False


def test_long_offsets_extend_the_neighbourhood(rng):
    model = plmrf.fit(rng.integers(0, 2, (2, 30, 30)), radius=2, long_offsets=[2, 5])
    assert model.offsets[6:] == ((2, -2), (2, 2), (0, 5), (5, 0), (5, -5), (5, 5))


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"pattern": "foam"}, "pattern"),
        ({"sweeps": 1.5}, "sweeps"),
        ({"weights": [0.5]}, "sum of 1"),
        ({"widths": [-1]}, "widths"),
        ({"anisotropy": [[1, 2], [2, 1]]}, "eigenvalues"),
        ({"width": 1}, "did you mean"),
    ],
)
def test_invalid_short_runs_are_refused(changes, expected_message):
    with pytest.raises(plmrf.InputError, match=expected_message):
        plmrf.Model(MODEL | {"short_run": RUN | changes})


def test_choices_in_a_model_file_ignore_letter_case():
    content = MODEL | {"boundary": "Stationary ", "parameters": "SHARED", "short_run": RUN | {"pattern": "Blobs"}}
    assert plmrf.Model(content).to_dict() == plmrf.Model(MODEL).to_dict()


def test_short_runs_need_a_stationary_boundary(rng):
    with pytest.raises(plmrf.InputError, match="stationary"):
        plmrf.Model(MODEL | {"boundary": "free"})
    with pytest.raises(plmrf.OptionError, match="cannot fit a free boundary"):
        plmrf.fit(rng.integers(0, 2, (2, 9, 9)), method="short-run")
