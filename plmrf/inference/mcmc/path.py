"""A geometric path of fields from independent sites to a target, for annealing and tempering."""

import copy
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Pixels, sigmoid
from plmrf.core.context import RunContext
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, create_state, generate_random_images
from plmrf.inference.mcmc.statistics import compute_log_potential
from plmrf.inference.mcmc.transitions import NONLOCAL_MOVES, GibbsSweeps, apply_transitions, select_applicable
from plmrf.mrf.field import RandomField

_SWEEPS_PER_RUNG = 8
# Frozen defects inflate the measured standard deviation, so each rung raises β by at least this share.
_MIN_RELATIVE_STEP = 1 / 200


@dataclass(frozen=True, slots=True, eq=False)
class GeometricPath:
    """log p_β = (1 − β) · Σ base_bias·s + β · (log potential of `target`) − log Z_β."""

    target: RandomField
    base_bias: Floats

    def build_field(self, betas: Floats | float) -> RandomField:
        """Return one field for each inverse temperature, or every field of `target` at one inverse temperature."""
        target, betas = self.target, np.reshape(betas, (-1,) + (1,) * self.target.lattice.ndim)
        bias = self.base_bias + betas * (target.bias - self.base_bias)
        return copy.replace(target, bias=bias, couplings=betas[:, None] * target.couplings)

    def sample_base(self, chain_count: int, context: RunContext) -> Pixels:
        """Return exact samples at β = 0, with an equal run of them for each field."""
        shape = self.target.lattice.shape
        uniforms = context.rng.random((len(self.base_bias), chain_count // len(self.base_bias), *shape), np.float32)
        return (uniforms < sigmoid(2 * self.base_bias)[:, None]).view(np.uint8).reshape(-1, *shape)

    def build_derivative(self) -> RandomField:
        """Return the field whose log potential is the derivative of the path's by β."""
        return copy.replace(self.target, bias=self.target.bias - self.base_bias)


def build_ladder(path: GeometricPath, context: RunContext) -> Floats:
    """Return inverse temperatures from 0 to 1, one standard deviation of the path's derivative apart."""
    target, derivative, betas = path.target, path.build_derivative(), [0.0]
    state = create_state(target, generate_random_images(CHAINS_PER_BLOCK, target.lattice.shape, context.rng), context)
    transitions = select_applicable((*NONLOCAL_MOVES, GibbsSweeps(_SWEEPS_PER_RUNG)), target)
    while (beta := betas[-1]) < 1:
        apply_transitions(transitions, state, path.build_field(beta))
        std = compute_log_potential(state, derivative).std() + 1e-12
        # In a ground state the standard deviation is 0, so β at most doubles.
        betas.append(min(1.0, beta + float(np.clip(1 / std, _MIN_RELATIVE_STEP * beta, beta or np.inf))))
    return np.array(betas)


def resample_ladder(ladder: Floats, rung_count: int) -> Floats:
    """Return `rung_count` inverse temperatures with the relative spacing of `ladder`."""
    return np.interp(np.linspace(0, 1, rung_count), np.linspace(0, 1, len(ladder)), ladder)
