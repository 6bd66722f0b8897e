"""Independent reference values: plain loops, enumeration and closed forms. None of the product's arithmetic is used."""

import itertools
import math

import numpy as np
from scipy import ndimage, optimize, special

from plmrf.mrf.field import RandomField
from plmrf.mrf.lattice import Lattice

FOUR = ((0, 1), (1, 0))
EIGHT = ((0, 1), (1, 0), (1, -1), (1, 1))
TWELVE = (*EIGHT, (0, 2), (2, 0))
SIX = ((0, 0, 1), (0, 1, 0), (1, 0, 0))
# The products of 3 and 4 pixels in a 2×2 square, as the offsets of the other members from the first.
SQUARE_PRODUCTS = (
    ((0, 1), (1, 0)),
    ((0, 1), (1, 1)),
    ((1, 0), (1, 1)),
    ((1, -1), (1, 0)),
    ((0, 1), (1, 0), (1, 1)),
)
CRITICAL_COUPLING = np.log(1 + np.sqrt(2)) / 2


def build_cliques(offsets, ndim=2):
    """An entry of `offsets` is a pair's offset, or a tuple of offsets."""
    return tuple(((0,) * ndim, *(entry if isinstance(entry[0], tuple) else [entry])) for entry in offsets)


def list_cliques(shape, offsets, is_periodic=False):
    """Yield (index in `offsets`, member sites) for every clique that exists."""
    for index, clique in enumerate(build_cliques(offsets, len(shape))):
        for anchor in itertools.product(*map(range, shape)):
            sites = [tuple(np.add(anchor, offset).tolist()) for offset in clique]
            if is_periodic or all(0 <= coordinate < side for site in sites for coordinate, side in zip(site, shape)):
                yield index, [tuple(np.mod(site, shape).tolist()) for site in sites]


def make_field(shape, offsets=FOUR, h=0.1, J=0.3, is_periodic=False, mask=None, clamped=None):
    h, J = np.asarray(h, float), np.asarray(J, float)
    J = np.broadcast_to(J, len(offsets)).reshape(-1, *(1,) * len(shape)) if J.ndim < 2 else J
    return RandomField(
        lattice=Lattice(shape, build_cliques(offsets, len(shape)), is_periodic),
        bias=h.reshape((1,) * (len(shape) + 1 - h.ndim) + h.shape),
        couplings=J[None],
        mask=None if mask is None else mask.reshape(-1, *shape),
        clamped=None if clamped is None else clamped.reshape(-1, *shape).astype(np.int8),
    )


def make_random_field(
    rng, shape, offsets=FOUR, is_periodic=False, is_per_site=False, is_masked=False, is_clamped=False, scale=0.5
):
    site_shape = shape if is_per_site else ()
    mask = rng.random(shape) < 0.8 if is_masked else None
    h, J = rng.normal(0, scale / 2, site_shape), rng.normal(0.2 * scale, scale, (len(offsets), *site_shape))
    is_known = (np.arange(math.prod(shape)).reshape(shape) % 4 == 1) & (True if mask is None else mask)
    return make_field(
        shape, offsets, h, J, is_periodic, mask, rng.choice([-1, 1], shape) * is_known if is_clamped else None
    )


def enumerate_spins(shape, is_free=None):
    is_free = np.ones(shape, bool) if is_free is None else is_free.reshape(shape)
    count = int(is_free.sum())
    spins = np.zeros((2**count, *shape))
    spins[:, is_free] = 2 * (np.arange(2**count)[:, None] >> np.arange(count) & 1) - 1
    return spins


def get_free_sites(field):
    is_free = np.ones(field.lattice.shape, bool) if field.mask is None else field.mask[0]
    return is_free if field.clamped is None else is_free & (field.clamped[0] == 0)


def compute_terms(spins, offsets, is_periodic=False):
    """Return (image_count, 1 + len(offsets), *shape): each spin, and each clique's product at its anchor."""
    terms = np.zeros((len(spins), 1 + len(offsets), *spins.shape[1:]))
    terms[:, 0] = spins
    for index, sites in list_cliques(spins.shape[1:], offsets, is_periodic):
        terms[:, 1 + index, *sites[0]] = math.prod(spins[:, *site] for site in sites)
    return terms


def compute_field_terms(field, spins):
    return compute_terms(spins, [clique[1:] for clique in field.lattice.cliques], field.lattice.is_periodic)


def compute_log_potentials(field, spins):
    terms = compute_field_terms(field, spins)
    return sum(
        values.reshape(len(spins), -1).sum(axis=1)
        for values in (terms[:, 0] * field.bias, terms[:, 1:] * field.couplings)
    )


def enumerate_field(field):
    """Return every image as spins, its probability, and log Z."""
    spins = enumerate_spins(field.lattice.shape, get_free_sites(field)) + (
        0 if field.clamped is None else field.clamped
    )
    log_potentials = compute_log_potentials(field, spins)
    return spins, special.softmax(log_potentials), special.logsumexp(log_potentials)


def compute_chi_squared_z_score(probabilities, pixels):
    """Pearson's χ² of (image_count, free site count) pixels against enumerated probabilities, as a z-score."""
    counts = np.bincount(pixels @ 2 ** np.arange(pixels.shape[1]), minlength=len(probabilities))
    expected = probabilities * len(pixels)
    is_rare = expected < 10
    counts, expected = (np.append(values[~is_rare], values[is_rare].sum()) for values in (counts, expected))
    return (((counts - expected) ** 2 / np.maximum(expected, 1)).sum() - len(counts)) / np.sqrt(2 * len(counts))


def compute_histogram_z_score(field, images):
    return compute_chi_squared_z_score(enumerate_field(field)[1], images[:, get_free_sites(field)])


def compute_local_fields(spins, h, J, offsets, is_periodic=False):
    """`h` and each entry of `J` broadcast against an image."""
    local_fields = h + np.zeros(spins.shape)
    for index, sites in list_cliques(spins.shape[1:], offsets, is_periodic):
        coupling = J[index][sites[0]] if np.ndim(J[index]) else J[index]
        for site in sites:
            local_fields[:, *site] += coupling * math.prod(spins[:, *other] for other in sites if other != site)
    return local_fields


def compute_log_pseudolikelihoods(spins, h, J, offsets, is_periodic=False, is_scored=True):
    terms = -np.logaddexp(0, -2 * spins * compute_local_fields(spins, h, J, offsets, is_periodic))
    return (terms * (spins != 0) * is_scored).reshape(len(spins), -1).sum(axis=1)


def compute_features(spins, offsets, is_periodic=False, covariates=()):
    """Return (image_count, feature_count): Σ s, each clique's Σ product, and each Σ s·covariate."""
    terms = [*compute_terms(spins, offsets, is_periodic).swapaxes(0, 1), *(spins * values for values in covariates)]
    return np.array([term.reshape(len(spins), -1).sum(axis=1) for term in terms]).T


def maximise_likelihood(all_features, data_features, ridge=0.0):
    """Return the maximum-likelihood θ, from the features of every possible image and of the data."""

    def compute_loss(theta):
        log_potentials, count, totals = all_features @ theta, len(data_features), data_features.sum(axis=0)
        value = count * special.logsumexp(log_potentials) - totals @ theta + ridge / 2 * theta @ theta
        return value, count * special.softmax(log_potentials) @ all_features - totals + ridge * theta

    return optimize.minimize(
        compute_loss, np.zeros(all_features.shape[1]), jac=True, method="BFGS", options={"gtol": 1e-8}
    ).x


def compute_strip_log_z(h, horizontal, vertical):
    """A transfer matrix over whole rows, in log space."""
    rows = enumerate_spins((h.shape[1],))
    message = np.zeros(len(rows))
    for row in range(len(h)):
        if row:
            message = special.logsumexp(message[:, None] + (rows * vertical[row - 1]) @ rows.T, axis=0)
        message = message + rows @ h[row] + (rows[:, :-1] * rows[:, 1:]) @ horizontal[row, :-1]
    return special.logsumexp(message)


def compute_kaufman_log_z(side, J):
    """The zero-field square torus: B. Kaufman, Phys. Rev. 76 (1949) 1232."""
    k = np.arange(2 * side)
    gamma = np.arccosh(np.cosh(2 * J) / np.tanh(2 * J) - np.cos(np.pi * k / side))
    gamma[0] = 2 * J + np.log(np.tanh(J))
    terms = [np.prod(2 * function(side * gamma[parity::2] / 2)) for parity in (0, 1) for function in (np.cosh, np.sinh)]
    return np.log(sum(terms) / 2) + side**2 / 2 * np.log(2 * np.sinh(2 * J))


def generate_images(rng, *shape):
    """Correlated binary images that no part of the product made."""
    noise = rng.normal(size=shape)
    return (noise + 0.6 * np.roll(noise, 1, -1) + 0.4 * np.roll(noise, 1, -2) > 0.2).astype(np.uint8)


def draw_labelled_images(rng, count=60):
    """Two classes that differ in which half is denser."""
    labels = np.arange(count) % 2
    probabilities = np.where((np.arange(6) < 3) == labels[:, None, None], 0.85, 0.15)
    return (rng.random((count, 6, 6)) < probabilities).astype(np.uint8), labels


def generate_blobs(rng, *shape):
    return (ndimage.gaussian_filter(rng.normal(size=shape), 3) > 0.01).astype(np.uint8)
