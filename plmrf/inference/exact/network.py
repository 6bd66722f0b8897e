"""A four-neighbour field as a tensor network, and the tilts under which it is contracted.

A truncation preserves what is large in the tilted message. The ideal tilt is √(message from below /
message from above), which makes the tilted message the square root of the row's marginal. Tilts are
first estimated from the bias, and then learned from an earlier contraction.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Array, Floats, Pixels
from plmrf.inference.exact import messages
from plmrf.inference.exact.boundary import Grid, contract_grids
from plmrf.mrf.cliques import get_pair_offsets
from plmrf.mrf.field import RandomField

# A strength, and the number of columns over which the bias below is averaged (0 for all).
INITIAL_TILTS = ((0.0, 0), (0.25, 0), (0.5, 0), (0.3, 5))


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ContractionPlan:
    is_upward: bool
    tilt: Floats


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Network:
    field: RandomField  # without clamped sites
    grid: Grid
    is_transposed: bool
    log_z_offset: float  # accounts for clamped sites, and for absent ones, which the grid sums over

    def list_initial_plans(self) -> list[ContractionPlan]:
        """Return each initial tilt in both directions, without the duplicates that symmetry causes."""
        plans: dict[bytes, ContractionPlan] = {}
        for strength, window_width in INITIAL_TILTS:
            for is_upward in (False, True):
                grid = self.grid.flip_vertically() if is_upward else self.grid
                tilt = _estimate_tilt(grid, strength, window_width)
                key = (np.array([*grid, tilt]).round(12) + 0.0).tobytes()
                plans.setdefault(key, ContractionPlan(is_upward=is_upward, tilt=tilt))
        return list(plans.values())

    def learn_plans(self, from_top: Floats, from_bottom: Floats, images: Pixels) -> list[ContractionPlan]:
        """Return a downward and an upward plan, by ridge regression of the ideal tilt on typical `images`."""
        bits = np.ascontiguousarray(self._view_by_row(images), bool)
        ideal = (messages.evaluate_messages(from_bottom[::-1], bits) - messages.evaluate_messages(from_top, bits)) / 2
        tilt = np.empty(bits.shape[:2])
        for row, (row_bits, targets) in enumerate(zip(bits, ideal)):
            spins = 2 * (row_bits - row_bits.mean(axis=1, keepdims=True))
            tilt[row] = np.linalg.solve(spins @ spins.T + np.eye(len(spins)), spins @ targets)
        return [ContractionPlan(is_upward=False, tilt=tilt), ContractionPlan(is_upward=True, tilt=-tilt[::-1])]

    def contract_plans(self, plans: Sequence[ContractionPlan], bond: int, kept_count: int) -> tuple[Floats, Floats]:
        """Return log Z under each plan (−∞ after a numerical breakdown), and the messages of the first `kept_count`."""
        grids = [self.grid.flip_vertically() if plan.is_upward else self.grid for plan in plans]
        tilts = np.array([plan.tilt for plan in plans])
        log_z, kept_messages = contract_grids(Grid(*map(np.array, zip(*grids))), tilts, bond, kept_count)
        return np.where(np.isfinite(log_z), log_z + self.log_z_offset, -np.inf), kept_messages

    def compute_marginals(self, from_top: Floats, from_bottom: Floats) -> Floats:
        """Return (term_count, *shape), with 0 for the terms that have a fixed site."""
        means, lattice = messages.compute_marginals(self.grid, from_top, from_bottom), self.field.lattice
        means = means.transpose() if self.is_transposed else means
        pairs = [
            means.horizontal if offset == (0, 1) else means.vertical for offset in get_pair_offsets(lattice.cliques)
        ]
        return np.array([means.bias, *pairs]) * lattice.compute_term_mask(self.field.compute_free_mask()[0])

    def propose_images(
        self, from_top: Floats, sample_count: int, rng: np.random.Generator, extra_images: Pixels | None = None
    ) -> tuple[Pixels, Floats]:
        """Return samples followed by `extra_images`, and the log importance weight of each, which estimates log Z."""
        images = np.zeros((sample_count, *self.field.lattice.shape), np.uint8)
        images = images if extra_images is None else np.concatenate([images, extra_images])
        bits = np.ascontiguousarray(self._view_by_row(images), bool)
        log_q = messages.sample_backward(self.grid, from_top, bits, sample_count, rng)
        self._view_by_row(images)[:] = bits
        log_potentials = self.field.compute_log_potential(self.field.convert_to_spins(images))
        return self.field.apply_constraints(images), log_potentials - log_q + self.log_z_offset

    def _view_by_row(self, images: Array) -> Array:
        return images.transpose((2, 1, 0) if self.is_transposed else (1, 2, 0))


def build_network(field: RandomField, *, is_transposed: bool | None = None) -> Network:
    """Return the network of one field. By default its rows run along the shorter side."""
    lattice, free_field = field.lattice, field.eliminate_clamped_sites()
    is_transposed = lattice.shape[1] > lattice.shape[0] if is_transposed is None else is_transposed
    term_mask = lattice.compute_term_mask(field.compute_free_mask()[0])
    couplings, zeros = (
        dict(zip(get_pair_offsets(lattice.cliques), field.couplings[0] * term_mask[1:])),
        np.zeros(lattice.shape),
    )
    grid = Grid(free_field.bias[0] * term_mask[0], couplings.get((0, 1), zeros), couplings.get((1, 0), zeros))
    log_z_offset = -np.count_nonzero(~term_mask[0]) * np.log(2)
    log_z_offset += 0 if field.clamped is None else field.compute_log_potential(field.clamped)[0]
    grid = grid.transpose() if is_transposed else grid
    return Network(field=free_field, grid=grid, is_transposed=is_transposed, log_z_offset=log_z_offset)


def complete_marginals(field: RandomField, free_marginals: Floats) -> Floats:
    """Add the terms with a clamped site to the marginals of a pairwise field's free sites."""
    if field.clamped is None:
        return free_marginals
    means, lattice = free_marginals[0] + field.clamped[0], field.lattice
    is_free = lattice.compute_term_mask(field.compute_free_mask()[0])
    return np.where(is_free, free_marginals, list(lattice.iterate_terms(means)))


def _estimate_tilt(grid: Grid, strength: float, window_width: int) -> Floats:
    row, column = np.indices(grid.bias.shape)
    # Antiferromagnetic phases alternate, and so must a tilt toward one of them.
    signs = (-1.0) ** (row * (grid.vertical.sum() < 0) + column * (grid.horizontal.sum() < 0))
    bias = grid.bias * signs
    bias_below = bias.sum(axis=0) - bias.cumsum(axis=0)
    if window_width:
        padded = np.pad(bias_below, [(0, 0), (window_width // 2,) * 2], "edge")
        bias_below = np.lib.stride_tricks.sliding_window_view(padded, window_width, axis=1).mean(axis=2)
    else:
        bias_below = bias_below.mean(axis=1, keepdims=True)
    # The couplings to the next row bound the effect of the rows below.
    limit = 2 * np.abs(grid.vertical).max(axis=1, keepdims=True)
    return signs * strength * np.clip(bias_below, -limit, limit)
