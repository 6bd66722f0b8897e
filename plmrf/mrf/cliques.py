"""Clique shapes: the sets of relative positions whose spin product is a feature."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations, product

from plmrf.core.arrays import Shape
from plmrf.core.formatting import format_offset
from plmrf.core.limits import MAX_OFFSET_COUNT, MAX_OFFSET_LENGTH

type Offset = tuple[int, ...]
# The members' offsets from the first member, the anchor. A pair is ((0, 0), (0, 1)).
type Clique = tuple[Offset, ...]
# Pairs precede cliques of higher order.
type Cliques = tuple[Clique, ...]


class InvalidOffsetError(ValueError):
    """An offset is malformed, repeated or beyond a limit. The message is a clause without a remedy."""


def list_offsets(radius: float, ndim: int) -> list[Offset]:
    """Return every forward offset no longer than `radius`, ordered by length and then lexicographically."""
    # Clipped, so that a huge radius exceeds MAX_OFFSET_COUNT instead of exhausting memory.
    extent = int(min(radius, math.isqrt(MAX_OFFSET_COUNT)))
    candidates = product(range(-extent, extent + 1), repeat=ndim)
    offsets = [offset for offset in candidates if offset > (0,) * ndim and math.hypot(*offset) <= radius + 1e-9]
    return sorted(offsets, key=lambda offset: (sum(step * step for step in offset), offset))


def list_long_offsets(lengths: Iterable[int], ndim: int) -> list[Offset]:
    """Return the offsets of `lengths` steps along each axis, and along each diagonal between two axes."""
    return [tuple(length * step for step in direction) for length in lengths for direction in list_offsets(1.5, ndim)]


def build_pairs(offsets: Iterable[Sequence[int]], ndim: int) -> Cliques:
    """Return a pair clique for each offset, in order, with its first non-zero entry made positive."""
    pairs: list[Clique] = []
    for offset in offsets:
        subject = f"the offset {format_offset(offset)}"
        if len(offset) != ndim:
            raise InvalidOffsetError(f"{subject} needs {ndim} entries in a {ndim}-D lattice")
        if not any(offset):
            raise InvalidOffsetError(f"{subject} joins a pixel to itself")
        if max(map(abs, offset)) > MAX_OFFSET_LENGTH:
            raise InvalidOffsetError(f"{subject} is longer than the limit of {MAX_OFFSET_LENGTH} pixels")
        pair = ((0,) * ndim, max(tuple(map(int, offset)), negate_offset(offset)))
        if pair in pairs:
            raise InvalidOffsetError(f"{subject} repeats or mirrors another, and each pair counts once")
        pairs.append(pair)
        if len(pairs) > MAX_OFFSET_COUNT:
            raise InvalidOffsetError(
                f"the limit is {MAX_OFFSET_COUNT} offsets, which is a radius of 10 in an image and 4 in a volume"
            )
    return tuple(pairs)


def list_square_cliques(ndim: int) -> Cliques:
    """Return the cliques of 3 and of 4 sites in a 2×2 square, in each plane of two axes."""
    cliques: list[Clique] = []
    for order, axes in product((3, 4), combinations(range(ndim), 2)):
        corners = [
            offset for offset in product((0, 1), repeat=ndim) if sum(offset) == sum(offset[axis] for axis in axes)
        ]
        cliques += [*combinations(corners, order)]
    return tuple(((0,) * ndim, *list_neighbours(members, 0)) for members in cliques)


def negate_offset(offset: Sequence[int]) -> Offset:
    return tuple(-int(step) for step in offset)


def get_pair_offsets(cliques: Cliques) -> tuple[Offset, ...]:
    return tuple(clique[1] for clique in cliques if len(clique) == 2)


def list_neighbours(clique: Clique, member: int) -> tuple[Offset, ...]:
    """Return the offsets of the other members from `clique[member]`. Unless `member` is 0, the anchor is first."""
    origin = clique[member]
    return tuple(tuple(a - b for a, b in zip(offset, origin)) for offset in clique if offset != origin)


def compute_halo_widths(cliques: Cliques, ndim: int) -> Shape:
    """Return the largest distance between two members of a clique along each of the first `ndim` axes."""
    extents = [[max(steps) - min(steps) for steps in zip(*clique)] for clique in cliques]
    return tuple(max((extent[axis] for extent in extents), default=0) for axis in range(ndim))


def compute_squared_distances(clique: Clique) -> tuple[int, ...]:
    """Return the sorted squared distances between members, which are equal for congruent cliques."""
    offsets = [*list_neighbours(clique, member) for member in range(len(clique))]
    return tuple(sorted(sum(step * step for step in offset) for offset in offsets))


def list_term_names(cliques: Cliques) -> list[str]:
    """Return "h", then a name such as "J(0,1)" for each pair and "K(0,1)(1,0)" for each larger clique."""
    return ["h", *("JK"[len(clique) > 2] + "".join(map(format_offset, clique[1:])) for clique in cliques)]
