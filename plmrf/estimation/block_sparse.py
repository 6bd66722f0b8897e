"""The pseudolikelihood of per-site parameters, whose Hessian is a sum of one small block per site."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from plmrf.core.arrays import Floats, Integers, invert_positive, sum_by_index
from plmrf.core.errors import CollinearCovariatesError
from plmrf.core.optimise import Point, solve_conjugate_gradients
from plmrf.counts.design_matrix import SiteDesignMatrix
from plmrf.counts.site_terms import SiteTerms
from plmrf.estimation.base import FitProblem
from plmrf.estimation.conditional import STEP_TOLERANCE
from plmrf.mrf.cliques import negate_offset
from plmrf.mrf.parameterisation import FIXED

_MIN_RELATIVE_EIGENVALUE = 1e-12


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class BlockSparseModel:
    value: float
    gradient: Floats
    terms: SiteTerms
    indices: Integers  # (width, site_count): the parameter of each row of each block
    ridge: Floats  # the penalty's strength for each parameter

    def solve_step(self) -> Floats:
        """Eliminate each site's bias, and solve the Schur complement by Jacobi-preconditioned conjugate gradients."""
        count, terms = len(self.gradient), self.terms
        bias_indices, other_indices = self.indices[0], self.indices[1:]
        # Index FIXED reads the appended 0.
        bias_gradient = np.append(self.gradient, 0)[bias_indices]
        bias_inverse = invert_positive(terms.diagonals[0] + np.append(self.ridge, 0)[bias_indices]) * (
            bias_indices != FIXED
        )
        schur_factor, cross_terms = terms.first_rows[1:] * bias_inverse, terms.first_rows[1:]
        target = self.gradient - sum_by_index(other_indices, schur_factor * bias_gradient, count)
        target[bias_indices[bias_indices != FIXED]] = 0
        diagonal = terms.diagonals[1:] - cross_terms * schur_factor
        scale = invert_positive(sum_by_index(other_indices, diagonal, count) + self.ridge)

        def multiply_complement(vector: Floats) -> Floats:
            values = np.append(vector, 0)[self.indices]
            values[0] = 0
            products = terms.multiply_blocks(values)
            return sum_by_index(other_indices, products[1:] - schur_factor * products[0], count) + self.ridge * vector

        # Early steps are inexact anyway, so they are solved to a loose tolerance.
        tolerance = float(np.clip(np.abs(target * scale).max(initial=0), 1e-3, 0.05)) if self.ridge.any() else 1e-6
        step = np.append(solve_conjugate_gradients(multiply_complement, target, scale.__mul__, tolerance), 0)
        step[bias_indices] = bias_inverse * bias_gradient - (schur_factor * step[other_indices]).sum(axis=0)
        return step[:-1]


@dataclass(frozen=True)
class BlockSparseObjective:
    problem: FitProblem
    step_tolerance = STEP_TOLERANCE

    @cached_property
    def indices(self) -> Integers:
        """(width, site_count): the parameter of each column of each site's rows."""
        parameterisation = self.problem.parameterisation
        bias_indices, *clique_indices = parameterisation.term_indices
        lattice = self.problem.data.structure.build_lattice(bias_indices.shape)
        couplings = [
            lattice.shift_array(indices, negate_offset(member), FIXED)
            for clique, indices in zip(lattice.cliques, clique_indices)
            for member in clique
        ]
        covariates = [np.full(lattice.shape, index) for index in parameterisation.covariate_indices]
        return np.reshape([bias_indices, *couplings, *covariates], (-1, lattice.site_count))

    def check_identifiable(self) -> None:
        """Each site has its own bias, so only a covariate's variation between images is informative."""
        parameterisation = self.problem.parameterisation
        if not (count := len(parameterisation.covariate_names)):
            return
        blocks = self.problem.data.design_matrix.evaluate_terms(
            np.zeros(self.indices.shape[::-1]), self.problem.loss
        ).hessians
        gram, sums = blocks[:, -count:, -count:].sum(axis=0), blocks[:, 0, -count:]
        scale = np.sqrt(invert_positive(np.diag(gram)))
        if parameterisation.has_bias:
            gram -= sums.T * invert_positive(blocks[:, 0, 0]) @ sums
        eigenvalues, eigenvectors = np.linalg.eigh(gram * np.outer(scale, scale))
        if eigenvalues[0] < _MIN_RELATIVE_EIGENVALUE:
            loadings = zip(parameterisation.covariate_names, eigenvectors[:, 0])
            raise CollinearCovariatesError(*(name for name, loading in loadings if abs(loading) > 0.01))

    def find_initial_position(self) -> Floats:
        initial_theta = self.problem.initial_theta
        return np.zeros(self.problem.parameterisation.parameter_count) if initial_theta is None else initial_theta

    def expand_objective(self, position: Floats) -> BlockSparseModel:
        penalty = self.problem.penalty
        design_matrix = cast(SiteDesignMatrix, self.problem.data.design_matrix)
        terms = design_matrix.evaluate_sites(np.append(position, 0)[self.indices.T], self.problem.loss)
        return BlockSparseModel(
            value=terms.value - penalty.compute_value(position),
            gradient=sum_by_index(self.indices, terms.scores, len(position)) - penalty.compute_gradient(position),
            terms=terms,
            indices=self.indices,
            ridge=np.broadcast_to(penalty.strength, position.shape),
        )

    def convert_to_theta(self, position: Floats) -> Floats:
        return position

    def compute_standard_errors(self, point: Point, model: BlockSparseModel) -> None:
        return None
