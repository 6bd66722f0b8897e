"""One harness for every transition and exact sampler: its histogram against enumeration."""

import copy

import numba
import numpy as np
import pytest
from reference import (
    EIGHT,
    FOUR,
    SIX,
    SQUARE_PRODUCTS,
    TWELVE,
    compute_field_terms,
    compute_histogram_z_score,
    compute_log_potentials,
    enumerate_field,
    make_field,
    make_random_field,
)
from scipy import special

from plmrf.core.context import RunContext
from plmrf.inference.exact.contraction import contract_field
from plmrf.inference.exact.elimination import eliminate_sites
from plmrf.inference.mcmc import bands, statistics
from plmrf.inference.mcmc.state import create_state, generate_random_images
from plmrf.inference.mcmc.tempering import create_tempering
from plmrf.inference.mcmc.transitions import GibbsSweeps, GlobalFlip, SwendsenWang
from plmrf.mrf.cliques import build_pairs, list_neighbours, list_offsets, list_square_cliques
from plmrf.mrf.field import RandomField
from plmrf.mrf.lattice import Lattice

SAMPLE_COUNT = 32_000
PAIRWISE_FIELDS = {
    "four": {"shape": (3, 3)},
    "strip": {"shape": (1, 8)},
    "odd torus": {"shape": (3, 3), "is_periodic": True},
    "eight": {"shape": (3, 3), "offsets": EIGHT},
    "eight on a torus": {"shape": (3, 3), "offsets": EIGHT, "is_periodic": True, "scale": 0.25},
    "twelve": {"shape": (3, 3), "offsets": TWELVE},
    "twelve per site": {"shape": (3, 3), "offsets": TWELVE, "is_per_site": True},
    "per site": {"shape": (3, 3), "is_per_site": True},
    "masked": {"shape": (3, 4), "is_masked": True},
    "volume": {"shape": (2, 2, 2), "offsets": SIX},
}
FIELDS = PAIRWISE_FIELDS | {
    "products": {"shape": (3, 3), "offsets": FOUR + SQUARE_PRODUCTS, "scale": 0.25},
    "products per site": {"shape": (3, 4), "offsets": FOUR + SQUARE_PRODUCTS, "is_per_site": True, "is_masked": True},
    "products on a torus": {"shape": (3, 3), "offsets": SQUARE_PRODUCTS, "is_periodic": True, "is_per_site": True},
}


def create_field(case, is_clamped):
    return make_random_field(np.random.default_rng(5), **{"scale": 0.35} | FIELDS[case], is_clamped=is_clamped)


def create_blank_images(field):
    return np.zeros((SAMPLE_COUNT, *field.lattice.shape), np.uint8)


def draw_by_enumeration(field, context):
    spins, probabilities, _ = enumerate_field(field)
    return (spins[context.rng.choice(len(spins), SAMPLE_COUNT, p=probabilities)] > 0).astype(np.uint8)


def apply_transition(transition, field, images, context, count=1, reverse=False):
    state = create_state(field, images, context)
    for _ in range(count):
        transition.update_state(state, field, reverse=reverse)
    return state.get_images()


def run_tempering(field, context):
    ensemble = create_tempering(field, create_blank_images(field), context)
    ensemble.advance_chains(12)
    return ensemble.state.get_images()


SAMPLERS = {
    "Gibbs": lambda field, context: apply_transition(GibbsSweeps(150), field, create_blank_images(field), context),
    "general Gibbs, reversed": lambda field, context: apply_transition(
        GibbsSweeps(150, allows_tables=False), field, create_blank_images(field), context, reverse=True
    ),
    "global flip": lambda field, context: apply_transition(
        GlobalFlip(), field, draw_by_enumeration(field, context), context
    ),
    "tempering": run_tempering,
    "elimination": lambda field, context: eliminate_sites(field, keep_tables=True).draw_samples(SAMPLE_COUNT, context)[
        0
    ],
}


@pytest.mark.parametrize("is_clamped", [False, True])
@pytest.mark.parametrize("case", FIELDS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_sampler_matches_enumeration(context, sampler, case, is_clamped):
    field = create_field(case, is_clamped)
    images = SAMPLERS[sampler](field, context)
    assert compute_histogram_z_score(field, images) < 4.5
    assert np.array_equal(images, field.apply_constraints(images))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("case", PAIRWISE_FIELDS)
def test_swendsen_wang_matches_enumeration(context, case, has_bias):
    field = create_field(case, is_clamped=has_bias).eliminate_clamped_sites()
    field = field if has_bias else copy.replace(field, bias=np.zeros((1,) * (1 + field.lattice.ndim)))
    assert (
        compute_histogram_z_score(
            field, apply_transition(SwendsenWang(), field, create_blank_images(field), context, 25)
        )
        < 4.5
    )


def test_swendsen_wang_declines_products_and_clamped_sites():
    assert SwendsenWang().is_applicable(make_field((3, 3)))
    assert not SwendsenWang().is_applicable(make_field((3, 3), FOUR + SQUARE_PRODUCTS))
    assert not SwendsenWang().is_applicable(make_field((3, 3), clamped=np.eye(3)))


@pytest.mark.parametrize("is_clamped", [False, True])
@pytest.mark.parametrize("case", ["four", "strip", "per site", "masked"])
def test_contraction_samples_match_enumeration(context, case, is_clamped):
    field = create_field(case, is_clamped)
    images, failures = contract_field(field, 0.1, 1e9, context).draw_samples(SAMPLE_COUNT, context)
    assert not failures
    assert compute_histogram_z_score(field, images) < 4.5


def test_harness_rejects_incorrect_samplers(context):
    field = create_field("per site", is_clamped=False)
    images = create_blank_images(field)
    unbiased = apply_transition(SwendsenWang(), copy.replace(field, bias=0 * field.bias), images, context, 25)
    assert compute_histogram_z_score(field, unbiased) > 10
    for _ in range(25):  # Neighbours must not be updated simultaneously.
        probabilities = special.expit(2 * field.compute_local_field(field.convert_to_spins(images)))
        images = (context.rng.random(images.shape) < probabilities).astype(np.uint8)
    assert compute_histogram_z_score(field, images) > 10


@pytest.mark.parametrize("allows_tables", [False, True])
@pytest.mark.parametrize("h", [-5.5, -3.9, -2.0, 0.0, 0.7, 3.3, 5.5, 300])
def test_gibbs_kernels_resolve_small_probabilities(context, allows_tables, h):
    field, images = make_field((64, 64), h=h, J=0), np.zeros((4096, 64, 64), np.uint8)
    images = apply_transition(GibbsSweeps(1, allows_tables=allows_tables), field, images, context)
    probability = special.expit(2 * h)
    error = np.sqrt(probability * (1 - probability) / images.size)
    assert abs(images.mean() - probability) <= 4.5 * error < 1 / 1024


@pytest.mark.parametrize("replica_count", [1, 5, 32, 64])
@pytest.mark.parametrize("case", FIELDS)
def test_chain_statistics_match_plain_loops(rng, context, case, replica_count):
    fields = [make_random_field(rng, **FIELDS[case] | {"is_masked": True}) for _ in range(3)]
    arrays = {
        name: np.concatenate([getattr(field, name) for field in fields]) for name in ("bias", "couplings", "mask")
    }
    field = copy.replace(fields[0], **arrays)
    images = generate_random_images(3 * replica_count, field.lattice.shape, rng)
    state, by_chain = create_state(field, images, context), field.repeat_for_chains(len(images))
    spins = by_chain.convert_to_spins(images)
    terms = compute_field_terms(field, spins)
    assert np.array_equal(state.get_images(), spins > 0)
    assert np.array_equal(statistics.sum_terms(state), terms.reshape(*terms.shape[:2], -1).sum(axis=2))
    assert np.array_equal(statistics.sum_terms_by_site(state), terms.sum(axis=0))
    assert np.allclose(
        statistics.compute_log_potential(state, field), compute_log_potentials(by_chain, spins), atol=1e-5
    )
    assert np.allclose(by_chain.compute_log_potential(spins), compute_log_potentials(by_chain, spins))
    means = statistics.sum_conditional_means(state, field, np.ones(len(images))).sum(axis=0)
    assert np.allclose(means, special.expit(2 * by_chain.compute_local_field(spins)).sum(axis=0), rtol=1e-5)


def compute_conditional_z_score(field, images):
    """At equilibrium, s − E[s | rest] is uncorrelated with the rest. Return the worst z-score of a row or column."""
    spins = field.convert_to_spins(images)
    means, z_scores = np.tanh(field.compute_local_field(spins)) * (spins != 0), []
    for offset in {*list_neighbours(clique, member) for clique in field.lattice.cliques for member in (0, 1)}:
        neighbours = field.lattice.shift_array(spins, offset)
        scores, variances = (spins - means) * neighbours, (1 - means**2) * (spins * neighbours) ** 2
        for axis in range(1, spins.ndim):
            others = tuple(other for other in range(spins.ndim) if other != axis)
            z_scores.append(np.abs(scores.sum(axis=others) / np.sqrt(2 * variances.sum(axis=others) + 1)).max())
    return max(z_scores)


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (301, 150)},
        {"shape": (257, 129), "is_periodic": True},
        {"shape": (200, 170), "offsets": EIGHT, "is_periodic": True},
        {"shape": (70, 500), "offsets": TWELVE, "is_masked": True},
        {"shape": (190, 180), "is_per_site": True},
        {"shape": (45, 34, 25), "offsets": SIX},
        {"shape": (1100, 40), "is_periodic": True},
    ],
)
def test_bands_have_no_seams(context, options, monkeypatch):
    monkeypatch.setattr(bands, "_MIN_SITES_PER_BAND", 1)
    field = make_random_field(np.random.default_rng(1), **options, scale=0.2)
    field = copy.replace(field, couplings=field.couplings * 0.3 + 0.7 / len(field.lattice.cliques))

    def compute_z_score():
        images = [bands.run_gibbs_sweeps(field, np.zeros((1, *field.lattice.shape), np.uint8), 60, context)]
        for _ in range(40):
            images.append(bands.run_gibbs_sweeps(field, images[-1], 4, context))
        return compute_conditional_z_score(field, np.concatenate(images))

    assert compute_z_score() < 4.5
    monkeypatch.setattr(bands, "_exchange_halos", lambda rows, *arguments, **options: rows[:, 0].fill(0))
    assert compute_z_score() > 4.5


@pytest.mark.parametrize(("ndim", "radius"), [(2, 1.5), (2, 10), (3, 3)])
def test_equal_couplings_are_summed_as_bytes_without_overflow(rng, context, ndim, radius):
    cliques = build_pairs(list_offsets(radius, ndim), ndim) + list_square_cliques(ndim)
    couplings = np.where(np.arange(len(cliques)) == 2, 0.03, 0.002).reshape(1, -1, *(1,) * ndim)
    field = RandomField(lattice=Lattice((24,) * ndim, cliques), bias=np.zeros((1,) * (1 + ndim)), couplings=couplings)
    images = (rng.random((2, *field.lattice.shape)).T < [0.5, 0.99]).T.astype(np.uint8)
    means = statistics.sum_conditional_means(create_state(field, images, context), field, np.ones(2))
    expected = special.expit(2 * field.compute_local_field(field.convert_to_spins(images))).sum(axis=0)
    assert means[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", [(1, 40001), (9, 63), (300, 301), (3, 20000, 2)])
@pytest.mark.parametrize("count", [1, 3, 65])
def test_zero_sweeps_return_the_initial_images(rng, context, shape, count):
    images = generate_random_images(count, shape, rng)
    assert np.array_equal(
        bands.run_gibbs_sweeps(make_field(shape, FOUR if len(shape) == 2 else SIX), images, 0, context), images
    )


@pytest.mark.parametrize(("side", "replica_count"), [(9, 64), (9, 5), (300, 2)])
def test_each_run_of_chains_follows_its_field(rng, context, side, replica_count):
    expected = rng.integers(0, 2, (3, side, side), np.uint8)
    images = np.zeros((3 * replica_count, side, side), np.uint8)
    images = bands.run_gibbs_sweeps(make_field((side, side), h=40.0 * expected - 20), images, 1, context)
    assert np.array_equal(images, expected.repeat(replica_count, axis=0))


@pytest.mark.parametrize("offsets", [FOUR, EIGHT])
def test_each_lane_may_have_its_own_field(rng, offsets):
    fields = make_field((3, 3), offsets, rng.normal(0, 0.4, (2, 3, 3)), 0.2, mask=rng.random((2, 3, 3)) < 0.8)
    interleaved = fields.take_fields(np.arange(SAMPLE_COUNT) % 2)
    images = apply_transition(GibbsSweeps(60), interleaved, create_blank_images(fields), RunContext(jobs=2))
    assert compute_histogram_z_score(fields.take_fields([0]), images[::2]) < 4.5
    assert compute_histogram_z_score(fields.take_fields([1]), images[1::2]) < 4.5
    assert compute_histogram_z_score(fields.take_fields([0]), images[1::2]) > 10


def test_other_numba_functions_still_compile():
    namespace = {}
    exec("def add_one(value): return value + 1", namespace)
    assert statistics.statistics.sum_products  # The kernels' compilation listener is now registered.
    assert numba.njit(namespace["add_one"])(1) == 2
