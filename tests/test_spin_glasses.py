"""On frustrated models with exact answers, a chain method is either right or reports a failure."""

import numpy as np
import pytest
from reference import make_field

from plmrf.core.context import RunContext
from plmrf.inference import selection
from plmrf.inference.exact.elimination import eliminate_sites
from plmrf.inference.mcmc.annealing import estimate_log_partition
from plmrf.inference.mcmc.sampling import create_random_states, sample_by_sweeps
from plmrf.inference.results import SampleRequest

CHAIN_SAMPLERS = (selection.sample_by_gibbs, selection.sample_by_nonlocal_moves, selection.sample_by_tempering)
SAMPLE_COUNT = 256


def make_spin_glass(seed, side, magnitude):
    rng = np.random.default_rng(seed)
    return make_field(
        (side, side), h=rng.normal(0, 0.1, (side, side)), J=magnitude * rng.choice([-1.0, 1.0], (2, side, side))
    )


def compute_largest_z_score(exact, images):
    probabilities = (1 + exact.compute_marginals()[0]) / 2
    return (
        np.abs(images.mean(axis=0) - probabilities)
        / np.sqrt((probabilities * (1 - probabilities) + 0.01) / len(images))
    ).max()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("side", "magnitude", "must_converge"), [(7, 1.2, True), (10, 1.5, True), (9, 2.5, False), (12, 2.5, False)]
)
def test_chains_are_right_or_fail(seed, side, magnitude, must_converge):
    field, context = make_spin_glass(seed, side, magnitude), RunContext(seed=seed, budget=1 if must_converge else 0.125)
    exact = eliminate_sites(field, keep_tables=True)
    samples = selection.draw_samples(field, SampleRequest(count=SAMPLE_COUNT), context, CHAIN_SAMPLERS)
    assert not (samples.failures and must_converge)
    assert samples.failures or compute_largest_z_score(exact, samples.values) < 5
    log_partition = estimate_log_partition(field, samples, 0.1, context)
    assert log_partition.failures or abs(log_partition.value - exact.log_partition.value) < 4.5 * log_partition.error


def test_unchecked_sweeps_are_wrong_on_a_spin_glass(context):
    field = make_spin_glass(0, 12, 2.5)
    samples = sample_by_sweeps(1000, create_random_states, field, SampleRequest(count=SAMPLE_COUNT), context)
    assert compute_largest_z_score(eliminate_sites(field, keep_tables=True), samples.values) > 5
