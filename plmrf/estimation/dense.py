"""The pseudolikelihood of tied parameters, whose Hessian is a small dense matrix."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from plmrf.core.arrays import Floats
from plmrf.core.errors import CollinearCovariatesError, NotIdentifiableError, UnboundedOptimumError
from plmrf.core.optimise import Point
from plmrf.counts.design_matrix import TiedDesignMatrix
from plmrf.counts.rows import LogisticTerms
from plmrf.estimation.base import FitProblem
from plmrf.estimation.conditional import STEP_TOLERANCE, is_diverging, name_largest_entries, run_newton
from plmrf.estimation.sandwich import StandardErrors, estimate_sandwich_errors

_SAMPLE_STEP_TOLERANCE, _STREAMED_STEP_TOLERANCE = 1e-2, 2e-4  # The latter saves a pass over large data.
_MIN_RELATIVE_EIGENVALUE = 1e-11


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class DenseModel:
    value: float
    gradient: Floats
    information: Floats  # the negated Hessian
    terms: LogisticTerms

    def solve_step(self) -> Floats:
        return np.linalg.lstsq(self.information, self.gradient, rcond=1e-15)[0]


@dataclass(frozen=True)
class DenseObjective:
    """Its variables are the coefficients of the standardised covariates: θ = `basis` @ position."""

    problem: FitProblem

    @property
    def design_matrix(self) -> TiedDesignMatrix:
        return cast(TiedDesignMatrix, self.problem.data.design_matrix)

    @cached_property
    def matrix(self) -> Floats:
        return self.problem.parameterisation.build_matrix()

    @cached_property
    def basis(self) -> Floats:
        indices, design = self.problem.parameterisation.covariate_indices, self.design_matrix
        basis = np.eye(self.matrix.shape[1])
        basis[0, indices] -= design.centres / design.scales
        basis[indices, indices] = 1 / design.scales
        return basis

    @cached_property
    def step_tolerance(self) -> float:
        return STEP_TOLERANCE if self._sample_at_zero is None else _STREAMED_STEP_TOLERANCE

    @cached_property
    def _sample_at_zero(self) -> LogisticTerms | None:
        return self.design_matrix.evaluate_sample(np.zeros((1, len(self.matrix))), self.problem.loss)

    def _iterate_terms_at_zero(self) -> Iterator[LogisticTerms]:
        """The full pass is needed only if the sample is rank-deficient."""
        if self._sample_at_zero is not None:
            yield self._sample_at_zero
        yield self.design_matrix.evaluate_terms(np.zeros((1, len(self.matrix))), self.problem.loss)

    def check_identifiable(self) -> None:
        """A ridge resolves collinear couplings, but collinear covariates are an error with any penalty."""
        parameterisation = self.problem.parameterisation
        checked = np.arange(parameterisation.parameter_count)
        if not self.problem.penalty.is_zero:
            checked = np.setdiff1d(
                checked if parameterisation.covariate_names else [], parameterisation.term_indices[1:]
            )
        if not len(checked):
            return
        matrix = self.matrix[:, checked]
        for terms in self._iterate_terms_at_zero():
            eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ terms.hessians[0] @ matrix)
            if eigenvalues[0] > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]:
                return
        direction = np.bincount(checked, eigenvectors[:, 0], parameterisation.parameter_count)
        loadings = zip(parameterisation.covariate_names, direction[parameterisation.covariate_indices])
        if names := [name for name, loading in loadings if abs(loading) > 0.01]:
            raise CollinearCovariatesError(*names)
        raise NotIdentifiableError(*name_largest_entries(self.problem, direction))

    def find_initial_position(self) -> Floats:
        """A fit to a sample of the rows leaves only two or three passes over them all."""

        def expand_sample(position: Floats) -> DenseModel:
            terms = self.design_matrix.evaluate_sample((self.matrix @ position)[None], self.problem.loss)
            assert terms is not None
            return self._build_model(position, terms)

        def check_bounded(point: Point) -> None:
            if is_diverging(point):
                raise UnboundedOptimumError

        if self.problem.initial_theta is not None:
            return np.linalg.solve(self.basis, self.problem.initial_theta)
        position = np.zeros(len(self.basis))
        if self._sample_at_zero is not None:
            with suppress(UnboundedOptimumError):
                point, _ = run_newton(expand_sample, position, _SAMPLE_STEP_TOLERANCE, check_bounded)
                return point.position + point.step
        return position

    def expand_objective(self, position: Floats) -> DenseModel:
        return self._build_model(
            position, self.design_matrix.evaluate_terms((self.matrix @ position)[None], self.problem.loss)
        )

    def convert_to_theta(self, position: Floats) -> Floats:
        return self.basis @ position

    def compute_standard_errors(self, point: Point, model: DenseModel) -> StandardErrors:
        cells = self.design_matrix.compute_block_scores(model.terms, self.matrix @ point.position, self.problem.loss)
        sizes, scores = cells.values[:, 0], cells.values[:, 1:] @ self.matrix
        # Under a ridge, the scores do not sum to 0.
        scores -= np.outer(sizes / sizes.sum(), scores.sum(axis=0))
        influences = scores @ (self.basis @ np.linalg.pinv(model.information, 1e-15, hermitian=True)).T
        return estimate_sandwich_errors(copy.replace(cells, values=np.column_stack([sizes, influences])))

    def _build_model(self, position: Floats, terms: LogisticTerms) -> DenseModel:
        # The penalty applies to θ, so it stays in the covariates' raw units.
        penalty, theta, basis, matrix = self.problem.penalty, self.basis @ position, self.basis, self.matrix
        return DenseModel(
            value=terms.value - penalty.compute_value(theta),
            gradient=terms.scores[0, 0, 1:] @ matrix - penalty.compute_gradient(theta) @ basis,
            information=matrix.T @ terms.hessians[0] @ matrix + (basis.T * penalty.strength) @ basis,
            terms=terms,
        )
