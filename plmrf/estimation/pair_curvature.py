"""The likelihood's curvature for per-site parameters, approximated one pair of sites at a time."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from plmrf.core.arrays import Floats, Integers, convert_to_spins, sum_by_index
from plmrf.core.errors import UnboundedOptimumError
from plmrf.core.optimise import LinearMap, Preconditioner
from plmrf.counts.moments import ShapeGroup, SufficientStatistics, sum_features
from plmrf.estimation.base import FitProblem, FitResult
from plmrf.estimation.block_sparse import BlockSparseObjective
from plmrf.estimation.curvature import Curvature, Measurement, ValueAndGradient
from plmrf.inference.mcmc.state import ChainState
from plmrf.inference.mcmc.statistics import sum_terms_by_site, sum_weighted_terms
from plmrf.mrf.cliques import get_pair_offsets
from plmrf.mrf.parameterisation import FIXED

_MAX_FINITE_COEFFICIENT = 8.0  # Without a ridge, a larger one shows an optimum at infinity.
_LEARNING_RATE, _MOMENTUM_RATE, _POWER_RATE, _MAX_DIRECTION = 0.08, 0.2, 0.02, 3.0
_CONVERGED_CHANGE, _CONVERGED_Z_SCORE = 0.05, 0.7
_MIN_PSEUDOCOUNT = 0.5


@dataclass(kw_only=True, eq=False)
class PairCurvature(Curvature):
    momentum: Floats
    gradient_power: Floats

    @cached_property
    def _pair_indices(self) -> tuple[Integers, Integers]:
        """The parameter of each pair, and the (2, pair_count) parameters of the biases of its two sites."""
        parameterisation, lattice = self.problem.parameterisation, self.statistics.groups[0].domain.lattice
        offsets, biases = get_pair_offsets(lattice.cliques), parameterisation.term_indices[0]
        pairs = parameterisation.term_indices[1 : 1 + len(offsets)]
        second_biases = np.reshape([lattice.shift_array(biases, offset, FIXED) for offset in offsets], pairs.shape)
        is_free = (pairs != FIXED) & (biases != FIXED)
        return pairs[is_free], np.array([np.broadcast_to(biases, pairs.shape)[is_free], second_biases[is_free]], int)

    def list_initial_thetas(self) -> list[Floats]:
        centre = self.problem.penalty.centre
        return [np.asarray(centre) if np.ndim(centre) else self.fit_independent_sites()]

    def build_preconditioner(self, evaluate: ValueAndGradient, theta: Floats) -> Preconditioner:
        return self._invert_covariance

    def complete_exact_fit(
        self, result: FitResult, evaluate: ValueAndGradient, expected_features: Sequence[Floats]
    ) -> FitResult:
        return self._check_bounded(result)

    def measure_features(self, group: ShapeGroup, state: ChainState) -> Measurement:
        parameterisation, weights = self.problem.parameterisation, group.weights
        replica_count = state.chain_count // len(weights)
        if (weights == weights[0]).all():
            covariates = [
                sum_weighted_terms(state, f"covariate {name}", values).sum()
                for name, values in group.domain.covariates.items()
            ]
            features = parameterisation.reduce_moments(sum_terms_by_site(state), covariates) / state.chain_count
        else:
            fields = np.arange(len(weights)).repeat(replica_count)
            domain = group.domain.take_fields(fields)
            spins = convert_to_spins(state.get_images(), domain.mask)
            features = sum_features(parameterisation, domain, spins, weights[fields]) / weights[fields].sum()
        return Measurement(group=group, features=features[None, None], replica_count=replica_count)

    def compute_step(self, theta: Floats, gradient: Floats, measurements: Sequence[Measurement], rate: float) -> Floats:
        """Adam (Kingma and Ba, 2015) on centred features (Montavon and Müller, 2012)."""
        centred = self._centring[0] @ gradient
        if not self.gradient_power.any():
            self.gradient_power += centred**2 + self.statistics.image_weight**2 / measurements[0].replica_count / 4
        self.momentum += _MOMENTUM_RATE * (centred - self.momentum)
        # The scale depends on past gradients only, so that its noise does not bias the step.
        direction = self.momentum / np.sqrt(self.gradient_power + self._power_floor)
        self.gradient_power += _POWER_RATE * (centred**2 - self.gradient_power)
        return self._centring[1] @ (_LEARNING_RATE * rate * direction.clip(-_MAX_DIRECTION, _MAX_DIRECTION))

    @cached_property
    def _power_floor(self) -> Floats | float:
        """It keeps the step of a rarely varying feature within the curvature of the penalty."""
        return (_LEARNING_RATE * np.maximum(self.problem.penalty.strength, 1)) ** 2

    @cached_property
    def _centring(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The matrix that removes the two spins' first-order terms from each pair's gradient, and its transpose."""
        statistics, (pairs, ends) = self.statistics, self._pair_indices
        means = statistics.observed_totals / (statistics.observed_counts + _MIN_PSEUDOCOUNT)
        slopes = sparse.coo_array((means[ends[::-1]].ravel(), (np.tile(pairs, 2), ends.ravel())), (len(means),) * 2)
        matrix = sparse.eye_array(len(means)) - slopes
        return matrix.tocsr(), matrix.T.tocsr()

    def measure_change(self, change: Floats) -> float:
        """A parameter that the data hardly determines may change by a share of its posterior standard deviation."""
        statistics = self.statistics
        means = statistics.observed_totals / (statistics.observed_counts + _MIN_PSEUDOCOUNT)
        precisions = statistics.image_weight * self._compute_variances(means) + self.problem.penalty.strength
        return math.sqrt(np.mean(change**2 * np.minimum(_CONVERGED_CHANGE**-2, precisions / _CONVERGED_Z_SCORE**2)))

    def estimate_variances(self, measurements: Sequence[Measurement]) -> Floats:
        return self._compute_variances(measurements[0].features[0, 0])

    def complete_stochastic_fit(
        self, result: FitResult, averages: Sequence[Measurement], fresh: Sequence[Measurement]
    ) -> FitResult:
        return self._check_bounded(result)

    def _compute_variances(self, means: Floats) -> Floats:
        """A term is ±1. A covariate's feature is treated as a sum of independent sites."""
        variances, domain = 1 - means**2, self.statistics.groups[0].domain
        for index, values in zip(self.problem.parameterisation.covariate_indices, domain.covariates.values()):
            variances[index] = np.mean(values**2) * domain.lattice.site_count
        return variances

    def _invert_covariance(self, theta: Floats, gradient: Floats) -> LinearMap:
        """Regress each pair's product on its two spins, and scale every feature. That is exact for a single pair.

        The moments lie halfway between the model's and the data's, so that the step is moderate at a site
        that is rarely 1 under only one of them.
        """
        statistics, penalty, (pairs, ends) = self.statistics, self.problem.penalty, self._pair_indices
        # The ridge acts like a few images of noise.
        pseudocounts = np.broadcast_to(np.maximum(penalty.strength, _MIN_PSEUDOCOUNT), theta.shape)
        model_shift = (penalty.compute_gradient(theta) + gradient) / 2
        means = ((statistics.observed_totals - model_shift) / (statistics.observed_counts + pseudocounts)).clip(-1, 1)
        variances, end_means, products = self._compute_variances(means), means[ends], means[pairs]
        end_covariance, pair_covariances = (
            products - end_means[0] * end_means[1],
            end_means[::-1] - end_means * products,
        )
        end_variances = 1 - end_means**2
        determinant = np.maximum(
            end_variances.prod(axis=0) - end_covariance**2, (pseudocounts[pairs] / statistics.image_weight) ** 2
        )
        slopes = (
            (pair_covariances * end_variances[::-1] - pair_covariances[::-1] * end_covariance) / determinant
        ).clip(-1, 1)
        variances[pairs] -= (slopes * pair_covariances).sum(axis=0)
        scales = 1 / np.maximum(variances * statistics.image_weight, pseudocounts)

        def apply_inverse(vector: Floats) -> Floats:
            step = vector.copy()
            step[pairs] -= (slopes * vector[ends]).sum(axis=0)
            step *= scales
            return step - sum_by_index(ends, slopes * step[pairs], len(step))

        return apply_inverse

    def _check_bounded(self, result: FitResult) -> FitResult:
        coefficients = self.problem.parameterisation.expand_parameters(result.theta).coefficients
        if self.problem.penalty.is_zero and np.abs(coefficients).max() > _MAX_FINITE_COEFFICIENT:
            raise UnboundedOptimumError
        return result

    def check_pair_states(self) -> None:
        """No finite θ reproduces a pair that never takes one of its four states."""
        (pairs, ends), totals, counts = (
            self._pair_indices,
            self.statistics.observed_totals,
            self.statistics.observed_counts,
        )
        (first, second), products = totals[ends], totals[pairs]
        rarest = np.minimum(
            counts[pairs] + products - np.abs(first + second), counts[pairs] - products - np.abs(first - second)
        )
        if len(missing := pairs[(rarest == 0) & (counts[ends] == counts[pairs]).all(axis=0)]):
            raise UnboundedOptimumError(*map(self.problem.parameterisation.get_parameter_name, missing[:6]))


def create_pair_curvature(problem: FitProblem, statistics: SufficientStatistics) -> PairCurvature:
    if problem.parameterisation.covariate_names:
        BlockSparseObjective(copy.replace(problem, data=problem.data.drop_unobserved_pixels())).check_identifiable()
    curvature = PairCurvature(
        problem=problem,
        statistics=statistics,
        moment_tolerance=1e-3,
        gain_tolerance=1e-3,
        value_noise=5e-4,
        max_gradient_cost=2**30,
        sweeps_per_step=8,
        # The chains' noise need not be far below that of the data.
        max_chain_count=int(np.clip(statistics.image_weight / 16, 64, 1024)),
        max_fresh_count=int(np.clip(statistics.image_weight / 2, 256, 2048)),
        allows_probes=len(statistics.groups) == statistics.groups[0].domain.field_count == 1,
        momentum=np.zeros(problem.parameterisation.parameter_count),
        gradient_power=np.zeros(problem.parameterisation.parameter_count),
    )
    if problem.penalty.is_zero:
        curvature.check_pair_states()
    return curvature
