"""Variable elimination (the transfer-matrix method) in log space, for any cliques on a lattice with a narrow side.

Free sites join a table one at a time, and are summed out after their last clique. Fixed sites never enter it.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from plmrf.core.arrays import Floats, Integers, Mask, Pixels, split_range
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic
from plmrf.core.parallel import check_cancelled
from plmrf.inference.results import LogPartition
from plmrf.mrf.field import RandomField
from plmrf.mrf.lattice import Lattice

_SPINS = np.array([-1.0, 1.0])
_COST_PER_SITE = 2**11  # the interpreter's overhead, in table entries of about 10 ns
_MAX_TABLE_WIDTH, _MAX_FREE_SITES = 24, 2**21
_FIXED = -1


@dataclass(frozen=True, slots=True, kw_only=True)
class _Step:
    """The last of `live_sites`, the table's axes, joins the table. `finished_sites` are then summed out."""

    live_sites: list[int]
    # For each term that the new site completes: its flat index in (term_count, *shape), and its other free sites.
    terms: list[tuple[int, list[int]]]
    finished_sites: list[int]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class EliminationResult:
    field: RandomField
    log_partition: LogPartition
    # Each step with its table before and after the summation; empty unless `keep_tables` was set.
    tables: list[tuple[_Step, Floats, Floats]]

    def compute_marginals(self) -> Floats:
        marginals, belief = _multiply_fixed_spins(self.field), np.ones(())
        for step, joined, summed in self.tables[::-1]:
            axes = tuple(map(step.live_sites.index, step.finished_sites))
            joint = np.exp(joined - np.expand_dims(summed, axes)) * np.expand_dims(belief, axes)
            signed, belief = joint[..., 1] - joint[..., 0], joint[..., 1] + joint[..., 0]
            for index, sites in step.terms:
                marginals.flat[index] *= (signed * _multiply_spins(step.live_sites[:-1], sites)).sum()
        return marginals

    def draw_samples(self, sample_count: int, context: RunContext) -> tuple[Pixels, tuple[Diagnostic, ...]]:
        """Backward sampling, with the Gumbel-max trick for each group of finished sites."""
        pixels = np.zeros((len(self.tables) + 1, sample_count), np.uint8)
        for step, joined, _ in self.tables[::-1]:
            finished = step.finished_sites
            given = [site for site in step.live_sites if site not in finished]
            table = joined.transpose([step.live_sites.index(site) for site in given + finished]).reshape(
                2 ** len(given), -1
            )
            for part in split_range(sample_count if finished else 0, 2**22 // table.shape[1]):
                log_weights = table[2 ** np.arange(len(given))[::-1] @ pixels[given, part]]
                choices = np.argmax(log_weights + context.rng.gumbel(size=log_weights.shape), axis=1)
                pixels[finished, part] = choices >> np.arange(len(finished))[::-1, None] & 1
        ranks = _rank_free_sites(self.field.lattice, self.field.compute_free_mask()[0])
        return self.field.apply_constraints(np.ascontiguousarray(pixels.T)[:, ranks]), ()


def eliminate_sites(field: RandomField, *, keep_tables: bool = False) -> EliminationResult:
    """Return log Z of one field. Marginals and samples need `keep_tables`."""
    coefficients = _multiply_fixed_spins(field)
    coefficients[0] *= field.bias[0]
    coefficients[1:] *= field.couplings[0]
    tables: list[tuple[_Step, Floats, Floats]] = []
    table, constants, log_z = np.zeros(()), coefficients.copy(), 0.0
    for step in _list_steps(field):
        check_cancelled()
        local_field = np.zeros(())
        for index, sites in step.terms:
            local_field = local_field + coefficients.flat[index] * _multiply_spins(step.live_sites[:-1], sites)
            constants.flat[index] = 0
        joined = table = np.stack([table - local_field, table + local_field], axis=-1)
        for site in step.finished_sites[::-1]:
            first, second = np.moveaxis(table, step.live_sites.index(site), 0)
            # Several times as fast as np.logaddexp, which has no SIMD loop.
            table = np.maximum(first, second) + np.log1p(np.exp(-np.abs(first - second)))
        if keep_tables:
            tables.append((step, joined, table))
        log_z += (maximum := float(table.max()))
        table = table - maximum
    log_z += float(constants.sum())
    log_partition = LogPartition(value=log_z, error=1e-13 * abs(log_z), method_description="exact transfer")
    return EliminationResult(field=field, log_partition=log_partition, tables=tables)


def estimate_elimination_cost(field: RandomField) -> float:
    """Return the cost for one field, in table entries; infinite if the table would be too wide."""
    if field.mask is None and field.clamped is None:
        return _estimate_lattice_cost(field.lattice)
    return _estimate_cost(field.lattice, field.compute_free_mask()[0])


@lru_cache(16)
def _estimate_lattice_cost(lattice: Lattice) -> float:
    return np.inf if lattice.site_count > _MAX_FREE_SITES else _estimate_cost(lattice, np.ones(lattice.shape, bool))


def _estimate_cost(lattice: Lattice, is_free: Mask) -> float:
    if (free_count := np.count_nonzero(is_free)) > _MAX_FREE_SITES:
        return np.inf
    last_uses = np.arange(free_count)
    for _, members in _list_term_members(lattice, is_free):
        _update_last_uses(last_uses, members)
        widths = np.arange(1, free_count + 1) - np.bincount(last_uses + 1, minlength=free_count + 1).cumsum()[:-1]
        if widths.max(initial=0) > _MAX_TABLE_WIDTH:
            return np.inf
    return float((2.0**widths + _COST_PER_SITE).sum())


def _rank_free_sites(lattice: Lattice, is_free: Mask) -> Integers:
    """Number the free sites in elimination order, with the longest axis slowest, so the table spans the short ones."""
    axes = np.argsort([-side / (width or 1e-9) for side, width in zip(lattice.shape, lattice.halo_widths)], stable=True)
    ordered = is_free.transpose(axes)
    return np.where(ordered, ordered.cumsum(dtype=np.int32).reshape(ordered.shape) - 1, _FIXED).transpose(
        np.argsort(axes)
    )


def _list_term_members(lattice: Lattice, is_free: Mask) -> Iterator[tuple[Integers, Integers]]:
    """For each term, yield the flat indices of its instances with a free site, and their ranks (order, instances)."""
    ranks, outside = _rank_free_sites(lattice, is_free), _FIXED - 1
    for term, clique in enumerate((((0,) * lattice.ndim,), *lattice.cliques)):
        members = np.array([lattice.shift_array(ranks, offset, outside).ravel() for offset in clique])
        anchors = np.flatnonzero((members.min(axis=0) > outside) & (members.max(axis=0) > _FIXED))
        yield term * lattice.site_count + anchors, members[:, anchors]


def _update_last_uses(last_uses: Integers, members: Integers) -> None:
    completion_times = members.max(axis=0)
    for ranks in members:
        is_free = ranks > _FIXED
        last_uses[ranks[is_free]] = np.maximum(last_uses[ranks[is_free]], completion_times[is_free])


def _list_steps(field: RandomField) -> Iterator[_Step]:
    is_free = field.compute_free_mask()[0]
    last_uses = np.arange(np.count_nonzero(is_free))
    terms: list[list[tuple[int, list[int]]]] = [[] for _ in last_uses]
    for indices, members in _list_term_members(field.lattice, is_free):
        _update_last_uses(last_uses, members)
        for index, (*others, last) in zip(indices.tolist(), np.sort(members.T).tolist()):
            terms[last].append((index, [site for site in others if site > _FIXED]))
    live_sites: list[int] = []
    last_use_list = last_uses.tolist()
    for site, site_terms in enumerate(terms):
        live_sites = [*live_sites, site]
        finished_sites = [other for other in live_sites if last_use_list[other] == site]
        yield _Step(live_sites=live_sites, terms=site_terms, finished_sites=finished_sites)
        live_sites = [other for other in live_sites if other not in finished_sites]


def _multiply_fixed_spins(field: RandomField) -> Floats:
    """Return (term_count, *shape): the product of each term's fixed spins, which is 0 if one is absent."""
    spins = field.convert_to_spins(np.ones((1, *field.lattice.shape), np.uint8))[0]
    return np.array(list(field.lattice.iterate_terms(spins)), float)


def _multiply_spins(axes: list[int], sites: list[int]) -> Floats | float:
    """Return the product of the spins of `sites`, broadcastable to a table whose axes are the sites `axes`."""
    return reduce(operator.mul, (_SPINS.reshape(2, *(1,) * (len(axes) - 1 - axes.index(site))) for site in sites), 1.0)
