"""log Z and marginals against enumeration, closed forms and outside values."""

import copy

import numpy as np
import pytest
from reference import (
    CRITICAL_COUPLING,
    EIGHT,
    FOUR,
    SIX,
    SQUARE_PRODUCTS,
    TWELVE,
    compute_field_terms,
    compute_kaufman_log_z,
    compute_strip_log_z,
    enumerate_field,
    make_field,
    make_random_field,
)

from plmrf.core.context import RunContext
from plmrf.inference.exact import contraction, network
from plmrf.inference.exact.elimination import eliminate_sites, estimate_elimination_cost
from plmrf.inference.selection import compute_log_partition, solve_by_annealing


def contract_field(field, tolerance=1e-8, **options):
    return contraction.contract_field(field, tolerance, 2.0**32, RunContext(), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (1, 1)},
        {"shape": (1, 9)},
        {"shape": (3, 4), "offsets": ()},
        {"shape": (3, 4), "offsets": EIGHT},
        {"shape": (4, 3), "offsets": TWELVE},
        {"shape": (3, 4), "offsets": EIGHT, "is_periodic": True},
        {"shape": (3, 4), "offsets": FOUR + SQUARE_PRODUCTS},
        {"shape": (4, 3), "offsets": SQUARE_PRODUCTS, "is_periodic": True},
        {"shape": (2, 3, 2), "offsets": SIX},
    ],
)
@pytest.mark.parametrize("is_per_site", [False, True])
@pytest.mark.parametrize("is_constrained", [False, True])
def test_log_z_and_marginals_equal_enumeration(rng, context, options, is_per_site, is_constrained):
    field = make_random_field(
        rng, **options, is_per_site=is_per_site, is_masked=is_constrained, is_clamped=is_constrained
    )
    spins, probabilities, log_z = enumerate_field(field)
    assert compute_log_partition(field, context).value == pytest.approx(log_z, abs=1e-10)
    expected = np.tensordot(probabilities, compute_field_terms(field, spins), 1)
    assert np.allclose(eliminate_sites(field, keep_tables=True).compute_marginals(), expected, atol=1e-10)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (1, 6), (6, 1), (1, 1)])
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("is_clamped", [False, True])
def test_contraction_equals_enumeration(rng, shape, is_masked, is_clamped):
    field = make_random_field(
        rng, shape, ((1, 0), (0, 1)), is_per_site=True, is_masked=is_masked, is_clamped=is_clamped
    )
    result, (spins, probabilities, log_z) = contract_field(field), enumerate_field(field)
    assert result.log_z == pytest.approx(log_z, abs=1e-7)
    assert np.allclose(
        result.compute_marginals(), np.tensordot(probabilities, compute_field_terms(field, spins), 1), atol=1e-6
    )


@pytest.mark.parametrize("is_periodic", [False, True])
@pytest.mark.parametrize("offsets", [FOUR, EIGHT])
def test_elimination_cost_counts_the_table_entries(rng, is_periodic, offsets):
    field = make_random_field(rng, (5, 9), offsets, is_periodic, is_masked=True)
    tables = eliminate_sites(field, keep_tables=True).tables
    assert estimate_elimination_cost(field) == sum(joined.size + 2**11 for _, joined, _ in tables)


def test_elimination_equals_kaufman():
    result = eliminate_sites(make_field((6, 6), h=0, J=0.5, is_periodic=True)).log_partition
    assert result.value == pytest.approx(compute_kaufman_log_z(6, 0.5))


@pytest.mark.parametrize("J", [0.3, CRITICAL_COUPLING, 0.8])
def test_annealing_error_covers_kaufman(context, J):
    result = compute_log_partition(
        make_field((10, 10), h=0, J=J, is_periodic=True), context, methods=[solve_by_annealing]
    )
    assert not result.failures
    assert abs(result.value - compute_kaufman_log_z(10, J)) < 4 * result.error < np.log(2)


@pytest.mark.parametrize("offsets", [EIGHT, FOUR + SQUARE_PRODUCTS])
def test_annealing_is_unbiased_and_its_error_is_calibrated(rng, offsets):
    field = make_random_field(rng, (7, 9), offsets, is_per_site=True, is_masked=True, is_clamped=True, scale=0.4)
    results = [compute_log_partition(field, RunContext(seed=seed), methods=[solve_by_annealing]) for seed in range(25)]
    z_scores = np.array(
        [(result.value - eliminate_sites(field).log_partition.value) / result.error for result in results]
    )
    assert abs(z_scores.mean()) < 4 / np.sqrt(len(results))
    assert abs(z_scores.std() - 1) < 4 / np.sqrt(2 * len(results))
    assert (
        abs(
            results[0].value - eliminate_sites(copy.replace(field, couplings=0.9 * field.couplings)).log_partition.value
        )
        > 4 * results[0].error
    )


def make_hard_field(seed, row_count=24, column_count=8):
    """Strong couplings, with a bias that opposes itself in bands of rows or columns, or at random."""
    rng, band_count = np.random.default_rng(seed), 1 + seed % 2
    bands = rng.normal(0, 0.5, (row_count // 6, band_count)).repeat(6, 0).repeat(column_count // band_count, 1)
    h = bands + rng.normal(0, seed % 3 * 0.5, (row_count, column_count))
    J = rng.uniform(0.5, 3) * rng.choice([1, 1, -1], (2, 1, 1)) + rng.normal(0, seed % 4 * 0.4, (2, *h.shape))
    return make_field(h.shape, h=h, J=J), compute_strip_log_z(h, *J)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("is_transposed", [False, True])
def test_contraction_error_covers_the_transfer_matrix(seed, is_transposed):
    field, expected = make_hard_field(seed)
    result = contract_field(field, 1e-3, is_transposed=is_transposed)
    assert not result.failures
    assert abs(result.log_z - expected) <= 4 * result.error + 1e-6


def test_gibbs_probes_detect_a_lost_phase(monkeypatch):
    h = np.zeros((20, 10))
    h[:4], h[-4:], h[8:12] = 0.8, 0.8, -2
    field, expected = make_field(h.shape, h=h, J=5.0), compute_strip_log_z(h, *np.full((2, *h.shape), 5.0))
    assert contract_field(field).log_z == pytest.approx(expected, abs=1e-6)
    monkeypatch.setattr(network, "INITIAL_TILTS", ((0.0, 0),))
    monkeypatch.setattr(contraction, "BONDS", (3, 4, 6))
    untilted = contract_field(field)
    assert abs(untilted.log_z - expected) > 1 > untilted.error
    assert untilted.failures


@pytest.mark.parametrize("J", [50, -50])
@pytest.mark.parametrize("shape", [(6, 7), (17, 18)])
def test_huge_couplings_do_not_overflow(context, J, shape):
    result = compute_log_partition(make_field(shape, h=0.01, J=J), context)
    bias_term = 0.01 * np.prod(shape) if J > 0 else 0
    assert not result.failures
    assert result.value == pytest.approx(
        50 * (2 * np.prod(shape) - sum(shape)) + np.log(2 * np.cosh(bias_term)), abs=1e-6
    )


def test_log_z_equals_giraf(context):
    """GiRaF 1.0.2 gives 379.872650449143."""
    result = compute_log_partition(make_field((20, 20), h=-0.27, J=[0.29, 0.35]), context)
    assert result.value == pytest.approx(379.872650449143, abs=1e-7)
