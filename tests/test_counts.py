"""Each fast path against the general one, and the general one against plain loops."""

import numpy as np
import pytest
from reference import (
    EIGHT,
    FOUR,
    SIX,
    SQUARE_PRODUCTS,
    TWELVE,
    build_cliques,
    compute_features,
    compute_local_fields,
    generate_images,
)

import plmrf
from plmrf.core.options import Boundary
from plmrf.counts import per_site, tied
from plmrf.counts.blocks import plan_cells
from plmrf.counts.chunks import iterate_chunks
from plmrf.counts.patterns import count_patterns
from plmrf.counts.rows import Rows, accumulate_terms, evaluate_loss
from plmrf.data import selection
from plmrf.data.batch import Batch, BatchList
from plmrf.estimation.base import TrainingData
from plmrf.mrf.structure import Structure

SHAPES = [(2100, 5, 7), (4200, 3, 3), (60, 40, 31), (60, 40, 32), (60, 40, 33), (1, 700, 333), (3, 9, 6001)]


def create_batch(images, **rasters):
    return Batch(pixels=images, ids=np.zeros((len(images), 3), int), **rasters)


@pytest.mark.parametrize(
    ("shape", "is_periodic"),
    [
        *((shape, flag) for shape in SHAPES for flag in (False, True)),
        ((2100, 1, 9), False),
        ((2100, 2, 1), False),
        ((1, 1, 1), False),
    ],
)
def test_compiled_histogram_equals_numpy(rng, shape, is_periodic):
    (chunk,) = iterate_chunks(
        [create_batch(generate_images(rng, *shape))], build_cliques(FOUR), is_periodic=is_periodic
    )
    for part in chunk.split_images(100_000):
        grid = plan_cells(part, 0, 75)
        counts = count_patterns(grid, allows_kernel=True)
        assert np.array_equal(counts, count_patterns(grid, allows_kernel=False))
        assert counts.sum() == np.prod(part.shape)


def test_byte_counters_do_not_overflow():
    (chunk,) = iterate_chunks([create_batch(np.ones((1, 9000, 40), np.uint8))], build_cliques(FOUR), is_periodic=True)
    assert count_patterns(plan_cells(chunk, 10**6, 75), allows_kernel=True)[..., -1].sum() == 360_000


@pytest.mark.parametrize(("group_count", "feature_count", "covariate_count"), [(1, 1, 0), (1, 15, 2), (7, 6, 1)])
def test_compiled_logistic_terms_equal_numpy(rng, group_count, feature_count, covariate_count):
    spins = rng.integers(-1, 2, (group_count, 1, 1000))
    features = np.concatenate([spins, spins * rng.integers(-2, 3, (group_count, feature_count - 1, 1000))], axis=1)
    segments = np.array([[3, 1], [256, 0], [700, 2], [1000, 1]])
    rows = Rows(
        features=features.astype(np.int8),
        covariates=rng.normal(size=(group_count, covariate_count, 1000)),
        segments=segments,
    )
    coefficients = rng.normal(0, 2, (group_count, feature_count + covariate_count))
    compiled, general = (
        accumulate_terms(rows, coefficients, evaluate_loss, allows_kernel=flag) for flag in (True, False)
    )
    for name in ("value", "scores", "hessians"):
        assert np.allclose(getattr(compiled, name), getattr(general, name), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("offsets", [(), FOUR, EIGHT, TWELVE, FOUR + SQUARE_PRODUCTS])
@pytest.mark.parametrize("boundary", [Boundary.FREE, Boundary.PERIODIC])
@pytest.mark.parametrize("is_masked", [False, True])
def test_design_matrix_equals_plain_loops(rng, offsets, boundary, is_masked, monkeypatch):
    for name in ("HISTOGRAM_CHUNK_PIXELS", "STREAMED_CHUNK_PIXELS"):
        monkeypatch.setattr(tied, name, 40)
    images, is_periodic = generate_images(rng, 3, 19, 7), boundary is Boundary.PERIODIC
    mask = rng.random(images.shape) < 0.8 if is_masked else None
    spins = (2.0 * images - 1) * (1 if mask is None else mask)
    sums = [compute_local_fields(spins, 0, unit, offsets, is_periodic) for unit in np.eye(len(offsets))]
    features = (spins * np.array([np.ones_like(spins), *sums])).reshape(-1, spins.size)
    source = BatchList([create_batch((spins > 0).view(np.uint8), mask=mask)])
    matrix = TrainingData(
        source=source, structure=Structure(cliques=build_cliques(offsets), boundary=boundary)
    ).design_matrix
    assert np.allclose(
        matrix.evaluate_terms(np.zeros((1, len(features))), evaluate_loss).hessians[0], features @ features.T
    )
    assert np.allclose(matrix.totals.sums, compute_features(spins, offsets, is_periodic).sum(axis=0))
    assert np.array_equal(matrix.totals.counts, compute_features(np.abs(spins), offsets, is_periodic).sum(axis=0))


@pytest.mark.parametrize("boundary", ["free", "periodic"])
@pytest.mark.parametrize("slab_depth", [1, 2, 5])
@pytest.mark.parametrize("offsets", [SIX, (*SIX, (2, 0, 1))])
def test_volume_in_slabs_equals_whole_volume(rng, boundary, slab_depth, offsets, monkeypatch):
    volume, mask = generate_images(rng, 13, 6, 7), rng.random((13, 6, 7)) < 0.9
    volume[4, 2, 2] = 9
    options = {"volume": True, "boundary": boundary, "offsets": offsets, "mask": mask, "ignore": 9}
    whole = plmrf.fit(volume, **options)
    monkeypatch.setattr(selection, "BATCH_PIXELS", 42 * slab_depth)
    in_slabs = plmrf.fit(volume, **options)
    assert np.allclose(in_slabs.theta.flatten_coefficients(), whole.theta.flatten_coefficients(), atol=1e-12)
    assert in_slabs.data == whole.data
    evaluation = plmrf.evaluate(whole, volume, mask=mask, ignore=9)
    assert evaluation["images"] == 1
    assert evaluation["log_pseudolikelihood"]["total"] == pytest.approx(whole.fit["objective"])


@pytest.mark.parametrize("method", ["pseudolikelihood", "probability-flow"])
def test_factored_site_hessians_give_the_same_fit(rng, monkeypatch, method):
    images, mask = generate_images(rng, 30, 7, 9), rng.random((30, 7, 9)) < 0.9
    options = {"parameters": "per-pixel", "radius": 2, "cliques": "2x2", "mask": mask, "method": method}
    expected = plmrf.fit(images, **options)
    monkeypatch.setattr(per_site, "_MIN_FACTORED_ENTRIES", 0)
    monkeypatch.setattr(per_site, "convert_to_site_terms", None)
    model = plmrf.fit(images, **options)
    assert model.theta.coefficients == pytest.approx(expected.theta.coefficients, abs=1e-7)
    assert model.fit["objective"] == pytest.approx(expected.fit["objective"])
