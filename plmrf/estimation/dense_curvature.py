"""The likelihood's curvature for tied parameters: the full covariance of the features, in standardised variables."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats
from plmrf.core.errors import UnboundedOptimumError
from plmrf.core.optimise import Preconditioner
from plmrf.counts.blocks import BlockSums
from plmrf.counts.moments import ShapeGroup, SufficientStatistics
from plmrf.estimation.base import FitProblem, FitResult, Ridge
from plmrf.estimation.conditional import maximise_objective
from plmrf.estimation.curvature import Curvature, Measurement, ValueAndGradient, sum_expected_features
from plmrf.estimation.dense import DenseObjective
from plmrf.estimation.sandwich import MIN_RUN_COUNT, StandardErrors, correct_overdispersion, estimate_sandwich_errors
from plmrf.inference.mcmc.state import ChainState
from plmrf.inference.mcmc.statistics import sum_terms, sum_weighted_terms

_MIN_INFORMATION = 0.02  # A smaller eigenvalue shows an optimum at infinity.
_FINITE_DIFFERENCE_STEP = 1e-5
_COVARIANCE_UPDATE_RATE = 0.05
# The share of the clamped fields' covariance that a step accounts for. All of it could make the estimate indefinite.
_MISSING_INFORMATION_SHARE = 0.8
# In standard deviations of one image's features, for up to _TRUST_REGION_SITES. A larger image has further to go.
_TRUST_RADIUS, _TRUST_REGION_SITES = 0.15, 4096
_LEAD_STEP_COUNT, _LEAD_RATE = 30, 0.05
_MIN_SQUARED_CHANGE, _MAX_SQUARED_CHANGE = 0.002, 0.01  # per parameter and image


@dataclass(kw_only=True, eq=False)
class DenseCurvature(Curvature):
    basis: Floats  # θ = basis @ position
    matrix: Floats  # from parameters to the entries of a Theta
    pseudolikelihood_theta: Floats
    floor: Floats  # a lower bound on the covariance
    covariance: Floats  # the running estimate
    lead: Floats  # the part of θ that decays
    has_drifting_chains: bool = False  # They drift together for a whole round, which their spread does not show.

    def list_initial_thetas(self) -> list[Floats]:
        # The pseudolikelihood is the better start where the model is nearly right, and far too ordered elsewhere.
        return [self.pseudolikelihood_theta, self.fit_independent_sites()]

    def build_preconditioner(self, evaluate: ValueAndGradient, theta: Floats) -> Preconditioner:
        eigenvalues, eigenvectors = np.linalg.eigh(self._differentiate_gradient(evaluate, theta))
        # With unobserved pixels the likelihood need not be concave.
        factor = self.basis @ eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), 1e-15 * eigenvalues[-1]))
        return lambda position, gradient: (factor @ factor.T).dot

    def complete_exact_fit(
        self, result: FitResult, evaluate: ValueAndGradient, expected_features: Sequence[Floats]
    ) -> FitResult:
        return self._add_standard_errors(
            result, self._differentiate_gradient(evaluate, result.theta), expected_features
        )

    def measure_features(self, group: ShapeGroup, state: ChainState) -> Measurement:
        covariates = [
            sum_weighted_terms(state, f"covariate {name}", values) for name, values in group.domain.covariates.items()
        ]
        features = np.column_stack([sum_terms(state), *covariates]) @ self.matrix
        features = features.reshape(group.domain.field_count, -1, features.shape[1])
        return Measurement(group=group, features=features, replica_count=features.shape[1])

    def compute_step(self, theta: Floats, gradient: Floats, measurements: Sequence[Measurement], rate: float) -> Floats:
        """A damped Newton step, limited to a trust region in the metric of the covariance."""
        scales = [np.maximum(weights, _MISSING_INFORMATION_SHARE * weights) for weights in _list_weights(measurements)]
        self.covariance += _COVARIANCE_UPDATE_RATE * (
            self._sum_covariances(measurements, scales) + self.floor - self.covariance
        )
        direction = self.basis @ np.linalg.solve(self.covariance, gradient @ self.basis)
        length = math.sqrt(abs(gradient @ direction) / self.statistics.image_weight) + 1e-300
        radius = _TRUST_RADIUS * math.sqrt(max(1.0, self._mean_site_count / _TRUST_REGION_SITES))
        step = direction * min(rate, radius / length)
        # Slow chains lag behind θ, so plain steps overshoot and oscillate. A temporary lead damps that.
        lead_change = _LEAD_STEP_COUNT * _LEAD_RATE * step - _LEAD_RATE * self.lead
        self.lead += lead_change
        return step + lead_change

    def measure_change(self, change: Floats) -> float:
        position, image_weight = np.linalg.solve(self.basis, change), self.statistics.image_weight
        tolerance = np.clip(1 / image_weight, _MIN_SQUARED_CHANGE, _MAX_SQUARED_CHANGE) * len(change) * image_weight
        return math.sqrt(abs(position @ self.covariance @ position) / tolerance)

    def estimate_variances(self, measurements: Sequence[Measurement]) -> Floats:
        variances = [
            weights.clip(0) @ measurement.features.var(axis=1, ddof=1)
            for measurement, weights in zip(measurements, _list_weights(measurements))
        ]
        return np.sum(variances, axis=0) / self.statistics.image_weight

    def complete_stochastic_fit(
        self, result: FitResult, averages: Sequence[Measurement], fresh: Sequence[Measurement]
    ) -> FitResult:
        """Apply one Newton step from the fresh samples' gradient, which is more precise where chains mix slowly.

        The step is scaled by C @ pinv(C + V), where C and V are the error covariances of the two estimates.
        """
        penalty_information = (self.basis.T * self.problem.penalty.strength) @ self.basis
        information = self._sum_covariances(fresh, _list_weights(fresh)) + penalty_information
        # The chains are independent, so the spread of their time averages shows the error however slowly they mix.
        chain_error, fresh_error = (
            self._sum_covariances(
                estimate, [measurement.group.weights**2 / measurement.replica_count for measurement in estimate]
            )
            for estimate in (averages, fresh)
        )
        response = self.basis @ np.linalg.pinv(information)
        gain_matrix = response @ chain_error @ np.linalg.pinv(chain_error + fresh_error)
        if self.has_drifting_chains:
            gain_matrix = response
        step = gain_matrix @ (self.compute_gradient(result.theta, sum_expected_features(fresh)) @ self.basis)
        result = result if result.failures else copy.replace(result, theta=result.theta + step)
        expected_features = [measurement.features.mean(axis=1) for measurement in averages]
        return self._add_standard_errors(
            result, information, expected_features, np.diag(gain_matrix @ fresh_error @ response.T)
        )

    @property
    def _mean_site_count(self) -> float:
        groups = self.statistics.groups
        return (
            sum(group.entry_weights.clip(0).sum() * group.domain.lattice.site_count for group in groups)
            / self.statistics.image_weight
        )

    def _sum_covariances(self, measurements: Sequence[Measurement], scales: Sequence[Floats]) -> Floats:
        """Return Σ scale · (covariance of the standardised features) over the fields."""
        total = np.zeros_like(self.floor)
        for measurement, field_scales in zip(measurements, scales):
            centred = (measurement.features - measurement.features.mean(axis=1, keepdims=True)) @ self.basis
            scaled = centred * (field_scales / (measurement.replica_count - 1))[:, None, None]
            total += scaled.reshape(-1, len(total)).T @ centred.reshape(-1, len(total))
        return total

    def _differentiate_gradient(self, evaluate: ValueAndGradient, theta: Floats) -> Floats:
        """Return the observed information in the standardised variables, by forward differences."""
        gradient, step = evaluate(theta)[1], _FINITE_DIFFERENCE_STEP
        information = np.array(
            [(gradient - evaluate(theta + step * column)[1]) @ self.basis / step for column in self.basis.T]
        )
        return (information + information.T) / 2

    def _add_standard_errors(
        self,
        result: FitResult,
        information: Floats,
        expected_features: Sequence[Floats],
        monte_carlo_variances: Floats | float = 0.0,
    ) -> FitResult:
        """Use the sandwich estimator where there are enough runs of images, since it holds for a wrong model too."""
        if self.problem.penalty.is_zero and np.linalg.eigvalsh(information)[0] < _MIN_INFORMATION:
            raise UnboundedOptimumError
        if result.failures:
            return result
        inverse, statistics = self.basis @ np.linalg.solve(information, self.basis.T), self.statistics
        if statistics.run_totals is None:
            reason = "a stationary fit pools the moments of all windows, so their variance is unknown"
            return copy.replace(result, standard_errors=StandardErrors(values=None, description=reason))
        scores, run_count = statistics.run_totals.copy(), len(statistics.run_totals)
        for group, features in zip(statistics.groups, expected_features):
            np.subtract.at(scores, group.runs, group.entry_weights[:, None] * features[group.fields])
        scores -= np.outer(statistics.run_weights / statistics.image_weight, scores.sum(axis=0))
        origins = np.column_stack([np.arange(run_count), np.zeros(run_count, int)])
        influences = BlockSums(
            origins=origins, values=np.column_stack([statistics.run_weights, scores @ inverse]), extent=(run_count, 1)
        )
        if run_count >= MIN_RUN_COUNT:
            errors = estimate_sandwich_errors(influences)
        else:
            values = correct_overdispersion(np.sqrt(np.abs(np.diag(inverse))), influences)
            errors = StandardErrors(values=values, description="inverse Fisher information")
        if errors.values is not None:
            errors = copy.replace(errors, values=np.sqrt(errors.values**2 + monte_carlo_variances))
        return copy.replace(result, standard_errors=errors)


def create_dense_curvature(problem: FitProblem, statistics: SufficientStatistics) -> DenseCurvature:
    # The ridge keeps this preliminary fit finite even where only the likelihood has a finite optimum.
    penalty = Ridge(np.maximum(problem.penalty.strength, 1.0), problem.penalty.centre)
    preliminary = FitProblem(
        data=problem.data.round_weights().drop_unobserved_pixels(),
        parameterisation=problem.parameterisation,
        penalty=penalty,
    )
    objective = DenseObjective(preliminary)
    objective.check_identifiable()
    result, model = maximise_objective(objective, preliminary)
    # Resampling one colour class of sites already varies the features by its share of the conditional information.
    floor = model.information / max(2, len(problem.parameterisation.cliques))
    return DenseCurvature(
        problem=problem,
        statistics=statistics,
        moment_tolerance=1e-6,
        gain_tolerance=1e-8 / statistics.image_weight,
        value_noise=1e-5,
        max_gradient_cost=2**28,
        sweeps_per_step=2,
        max_chain_count=1024,
        max_fresh_count=2048,
        basis=objective.basis,
        matrix=objective.matrix,
        pseudolikelihood_theta=result.theta,
        floor=floor,
        covariance=floor.copy(),
        lead=np.zeros(len(floor)),
    )


def _list_weights(measurements: Sequence[Measurement]) -> list[Floats]:
    return [measurement.group.weights for measurement in measurements]
