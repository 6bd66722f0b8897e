"""The most probable image of a submodular field, as a minimum cut (Greig, Porteous and Seheult, 1989)."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from plmrf.core.arrays import Pixels
from plmrf.mrf.cliques import get_pair_offsets
from plmrf.mrf.field import RandomField

# SciPy's capacities are int32 and overflow silently. A residual capacity is the sum of two.
_MAX_CAPACITY = 2**29


def find_map_by_graph_cut(single: RandomField) -> Pixels:
    """`single` is one pairwise field with no negative coupling. Coefficients are rounded to about nine digits."""
    field, lattice = single.eliminate_clamped_sites(), single.lattice
    is_free, site_count = field.compute_free_mask()[0], lattice.site_count
    sites = np.where(is_free, np.arange(site_count).reshape(lattice.shape), -1)
    neighbours = np.reshape(
        [lattice.shift_array(sites, offset, -1) for offset in get_pair_offsets(lattice.cliques)], (-1, *lattice.shape)
    )
    is_edge = (neighbours >= 0) & is_free
    first, second, couplings = (
        np.broadcast_to(values, is_edge.shape)[is_edge] for values in (sites, neighbours, field.couplings[0])
    )
    # A bias beyond the sum of a site's couplings decides it, so clipping changes nothing and keeps the precision.
    bounds = np.bincount(np.append(first, second), np.tile(couplings, 2), site_count) + 1
    bias = (field.bias[0] * is_free).ravel().clip(-bounds, bounds)
    source, sink, indices = site_count, site_count + 1, np.arange(site_count)
    tails = np.concatenate([first, second, np.where(bias > 0, source, indices)])
    heads = np.concatenate([second, first, np.where(bias > 0, indices, sink)])
    capacities = np.rint(np.concatenate([couplings, couplings, np.abs(bias)]) * (_MAX_CAPACITY / bounds.max()))
    graph = sparse.csr_array(
        (capacities.astype(np.int32), (tails.astype(np.int32), heads.astype(np.int32))), (site_count + 2,) * 2
    )
    residual = graph - csgraph.maximum_flow(graph, source, sink).flow
    residual.eliminate_zeros()
    image = np.zeros(site_count + 2, np.uint8)
    image[csgraph.breadth_first_order(residual, source, return_predecessors=False)] = 1
    return single.apply_constraints(image[:site_count].reshape(1, *lattice.shape)).astype(np.uint8)[0]
