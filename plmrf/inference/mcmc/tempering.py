"""Parallel tempering (replica exchange), with the non-reversible even–odd schedule of Okabe et al. (2001)."""

import copy
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Integers, Mask, Pixels
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic
from plmrf.inference.mcmc.path import GeometricPath, build_ladder, resample_ladder
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, ChainState, create_state
from plmrf.inference.mcmc.statistics import compute_log_potential
from plmrf.inference.mcmc.transitions import GibbsSweeps, GlobalFlip
from plmrf.mrf.field import RandomField
lazy from plmrf.kernels import layout

MAX_TEMPERATURE_COUNT = 96
_SWEEPS_PER_STEP = 4
# Chains can agree with each other in a metastable basin. Only images that descend from the hottest level can
# correct that, so every image must on average have made this many descents.
_MIN_DESCENTS_PER_IMAGE = 4


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ParallelTempering:
    """Each replica has one chain per temperature. `levels` holds them all, the coldest temperature first."""

    field: RandomField
    betas: Floats
    level_fields: RandomField
    levels: ChainState
    state: ChainState  # a view of the coldest level
    is_descending: Mask  # (level_count, replica_count): the image last touched the hottest level, not the coldest
    descent_counts: Integers  # (replica_count,)

    def advance_chains(self, step_count: int) -> None:
        for _ in range(step_count):
            GibbsSweeps(_SWEEPS_PER_STEP).update_state(self.levels, self.level_fields)
            potentials = compute_log_potential(self.levels, self.field).reshape(len(self.betas), -1)
            # Even pairs, then odd pairs, so that an image keeps its direction along the ladder.
            for parity in (0, 1):
                self._exchange_replicas(np.arange(parity, len(self.betas) - 1, 2), potentials)
            self.descent_counts[:] += self.is_descending[0]
            self.is_descending[0], self.is_descending[-1] = False, True
            GlobalFlip().update_state(self.state, self.field)

    def diagnose_mixing(self) -> Diagnostic | None:
        shortfall = _MIN_DESCENTS_PER_IMAGE * len(self.betas) / max(self.descent_counts.mean(), 1e-3)
        diagnostic = Diagnostic("the ratio of required to completed round trips", shortfall, 1)
        return diagnostic if diagnostic.is_failed else None

    def _exchange_replicas(self, colder: Integers, potentials: Floats) -> None:
        hotter, block_count = colder + 1, self.state.block_count
        log_ratios = (self.betas[colder] - self.betas[hotter])[:, None] * (potentials[hotter] - potentials[colder])
        is_swapped = -self.levels.context.rng.standard_exponential(log_ratios.shape) < log_ratios
        for values in (potentials, self.is_descending):
            first, second = values[colder], values[hotter]
            values[colder], values[hotter] = np.where(is_swapped, second, first), np.where(is_swapped, first, second)
        blocks = (colder[:, None] * block_count + np.arange(block_count)).ravel()
        layout.swap_chains(
            self.levels.spins, blocks, block_count, is_swapped.view(np.int8).reshape(-1, CHAINS_PER_BLOCK)
        )


def create_tempering(field: RandomField, images: Pixels, context: RunContext) -> ParallelTempering:
    """`field` is a single field, and `len(images)` is a multiple of CHAINS_PER_BLOCK."""
    path = GeometricPath(field, np.zeros((1,) * field.bias.ndim))
    ladder = build_ladder(path, context)[1:]
    betas = resample_ladder(ladder, min(len(ladder), MAX_TEMPERATURE_COUNT))[::-1]
    level_fields = path.build_field(betas)
    levels = create_state(level_fields, np.concatenate([images] * len(betas)), context)
    return ParallelTempering(
        field=field,
        betas=betas,
        level_fields=level_fields,
        levels=levels,
        state=copy.replace(
            levels, chain_count=len(images), spins=levels.spins[: len(images) // CHAINS_PER_BLOCK], _cache={}
        ),
        is_descending=np.zeros((len(betas), len(images)), bool),
        descent_counts=np.zeros(len(images), int),
    )
