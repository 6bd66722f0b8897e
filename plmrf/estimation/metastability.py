"""A gradient term against metastable states, such as a blank image, that a per-site model has but its data lacks.

Such a state has a negligible probability, so the likelihood hardly depends on it. It still sets the mixing time of
every later sample and log Z.
"""

import numpy as np

from plmrf.core.arrays import Floats
from plmrf.core.context import RunContext
from plmrf.estimation.curvature import Curvature, GradientEstimator, Measurement, sum_expected_features
from plmrf.inference.mcmc.diagnostics import create_dispersed_states
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, create_state
from plmrf.inference.mcmc.transitions import GibbsSweeps

_PROBE_SWEEP_COUNT = 192  # The first half of these is burn-in.
_PROBE_WEIGHT = 0.02  # relative to the persistent chains


def add_probe_chains(
    estimate_gradient: GradientEstimator, curvature: Curvature, theta: Floats, context: RunContext
) -> GradientEstimator:
    """Give a small weight to chains that restart from dispersed states. If they all mix, the gradient is unbiased."""
    group, parameterisation = curvature.statistics.groups[0], curvature.problem.parameterisation
    period = _PROBE_SWEEP_COUNT // curvature.sweeps_per_step
    initial_field = parameterisation.expand_parameters(theta).build_field(group.domain)
    probes = create_state(initial_field, np.zeros((CHAINS_PER_BLOCK, *group.domain.lattice.shape), np.uint8), context)

    def estimate_with_probes(theta: Floats, step: int) -> tuple[Floats, list[Measurement]]:
        gradient, measurements = estimate_gradient(theta, step)
        field = parameterisation.expand_parameters(theta).build_field(group.domain)
        if step % period == 0:
            probes.set_images(field, create_dispersed_states(field, CHAINS_PER_BLOCK, context.rng))
        GibbsSweeps(curvature.sweeps_per_step).update_state(probes, field)
        if step % period >= period // 2:
            probed = sum_expected_features([curvature.measure_features(group, probes)])
            gradient = gradient + 2 * _PROBE_WEIGHT * (sum_expected_features(measurements[:1]) - probed)
        return gradient, measurements

    return estimate_with_probes
