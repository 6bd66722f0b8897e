"""An empirical Bayes prior for the per-site parameters of several components, so that each can learn from few images.

Each coupling shrinks toward its offset's mean over all sites and components. Each bias shrinks weakly toward the
value that gives its site the component's mean, in the mean-field approximation.
"""

import copy
from collections.abc import Sequence

import numpy as np

from plmrf.core.arrays import Floats
from plmrf.data.store import ImageStore
from plmrf.estimation.base import FitProblem, Ridge
from plmrf.mrf.field import RandomField
from plmrf.mrf.lattice import Lattice
from plmrf.mrf.theta import Theta

_MAX_BIAS_STRENGTH = 0.5
_MIN_BACKGROUND_MEAN, _MIN_BACKGROUND_BIAS = 0.9, 0.5
_MAX_INITIAL_STRENGTH = 3.0  # The first fit shrinks toward 0, which would bias the mean that the later ones use.


def build_priors(
    problem: FitProblem, images: ImageStore, responsibilities: Floats, thetas: Sequence[Floats] | None
) -> list[Ridge]:
    parameterisation = problem.parameterisation
    lattice = problem.data.structure.build_lattice(parameterisation.term_indices.shape[1:])
    means, coupling_means = _compute_means(images, responsibilities), np.zeros(len(lattice.cliques))
    if thetas is not None:
        # A coupling counts by the data's information on it, which is 0 where a site is constant.
        information = np.array([*lattice.iterate_terms(1 - means**2)])[1:].swapaxes(0, 1)
        information = (information.T * responsibilities.sum(axis=0)).T
        couplings = np.array([parameterisation.expand_parameters(theta).coefficients[1:] for theta in thetas])
        axes = (0, *range(2, couplings.ndim))
        coupling_means = (information * couplings).sum(axis=axes) / (information.sum(axis=axes) + 1e-300)
    shared_couplings = coupling_means.reshape(1, -1, *(1,) * lattice.ndim)
    centres = [_build_centre(lattice, component_means[None], shared_couplings) for component_means in means]
    strength = min(float(np.max(problem.penalty.strength)), _MAX_INITIAL_STRENGTH if thetas is None else np.inf)
    strengths = np.full(parameterisation.parameter_count, strength)
    bias_indices = np.append(parameterisation.term_indices[0], parameterisation.covariate_indices)
    strengths[bias_indices[bias_indices >= 0]] = min(strength, _MAX_BIAS_STRENGTH)
    return [
        Ridge(strengths, parameterisation.project_theta(Theta(cliques=lattice.cliques, coefficients=centre)))
        for centre in centres
    ]


def _build_centre(lattice: Lattice, means: Floats, couplings: Floats) -> Floats:
    """Return (term_count, *shape): the coefficients toward which a component with these mean spins shrinks."""
    field = RandomField(lattice=lattice, bias=np.zeros(means.shape), couplings=couplings)
    # In a noisy background, the shared couplings alone would explain the mean, and its negative would be stable too.
    excess, pull = np.abs(np.arctanh(means)) - _MIN_BACKGROUND_BIAS, field.compute_local_field(means) * np.sign(means)
    factors = np.where(np.abs(means) > _MIN_BACKGROUND_MEAN, excess / np.maximum(pull, np.abs(excess) + 1e-9), 1)
    terms = zip(lattice.cliques, list(lattice.iterate_terms(factors))[1:])
    geometric_means = np.reshape([product ** (1 / len(clique)) for clique, product in terms], (1, -1, *lattice.shape))
    field = copy.replace(field, couplings=couplings * geometric_means)
    return np.concatenate([np.arctanh(means) - field.compute_local_field(means), field.couplings[0]])


def _compute_means(images: ImageStore, responsibilities: Floats) -> Floats:
    """Return each component's mean spins, with one pseudo-image of the overall mean."""
    sums, counts = np.zeros((2, responsibilities.shape[1], *images.shapes[0]))
    for batch in images:
        weights, spins = responsibilities[batch.first_index :][: len(batch.ids)].T, batch.compute_spins()
        sums += np.tensordot(weights, spins.astype(np.float32), 1)
        counts += np.tensordot(weights, np.abs(spins, dtype=np.float32), 1)
    return (sums + sums.sum(axis=0) / (counts.sum(axis=0) + 1)) / (counts + 1) * (1 - 1e-6)
