"""What the likelihood's optimisers need to know about its Hessian, which is the covariance of the features."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Shape
from plmrf.core.optimise import Preconditioner
from plmrf.counts.moments import ShapeGroup, SufficientStatistics
from plmrf.estimation.base import FitProblem, FitResult
from plmrf.inference.mcmc.state import ChainState

type ValueAndGradient = Callable[[Floats], tuple[float, Floats]]
type GradientEstimator = Callable[[Floats, int], tuple[Floats, list[Measurement]]]  # from θ and the step's index


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Measurement:
    """The features of one shape group's chains."""

    group: ShapeGroup
    features: Floats  # (field_count, replica_count, parameter_count), or their weighted mean (1, 1, parameter_count)
    replica_count: int


@dataclass(kw_only=True, eq=False)
class Curvature(ABC):
    """The optimisers are written once, against these methods."""

    problem: FitProblem
    statistics: SufficientStatistics
    # For exact moments: the largest moment residual, and the gain and the noise of one image's log-likelihood.
    moment_tolerance: float
    gain_tolerance: float
    value_noise: float
    max_gradient_cost: float
    # For stochastic approximation:
    sweeps_per_step: int
    max_chain_count: int
    max_fresh_count: int
    max_step_count: int = 2**13  # of one round
    pilot_shape: Shape | None = None  # for the fresh samples
    max_density_variance: float = math.inf  # between them
    allows_probes: bool = False  # There are enough parameters to destabilise one state at little cost in likelihood.

    def compute_gradient(self, theta: Floats, expected_totals: Floats) -> Floats:
        return self.statistics.totals - expected_totals - self.problem.penalty.compute_gradient(theta)

    def compute_residuals(self, gradient: Floats) -> Floats:
        """Return the gradient as differences between the data's moments and the model's."""
        return gradient / np.maximum(self.statistics.observed_counts, 1e-300)

    def fit_independent_sites(self) -> Floats:
        statistics, parameterisation = self.statistics, self.problem.parameterisation
        theta = np.zeros(parameterisation.parameter_count)
        indices = parameterisation.term_indices[:1][parameterisation.term_indices[:1] >= 0]
        pseudocounts = 4 * np.broadcast_to(np.maximum(self.problem.penalty.strength, 1), theta.shape)
        theta[indices] = np.arctanh((statistics.observed_totals / (statistics.observed_counts + pseudocounts))[indices])
        return theta

    @abstractmethod
    def list_initial_thetas(self) -> list[Floats]:
        """Return the candidates for the first iterate. Stochastic approximation takes the first."""

    @abstractmethod
    def build_preconditioner(self, evaluate: ValueAndGradient, theta: Floats) -> Preconditioner: ...

    @abstractmethod
    def complete_exact_fit(
        self, result: FitResult, evaluate: ValueAndGradient, expected_features: Sequence[Floats]
    ) -> FitResult:
        """Check that the optimum is finite, and add standard errors. There is one array of features per group."""

    @abstractmethod
    def measure_features(self, group: ShapeGroup, state: ChainState) -> Measurement: ...

    @abstractmethod
    def compute_step(self, theta: Floats, gradient: Floats, measurements: Sequence[Measurement], rate: float) -> Floats:
        """Return one preconditioned step of stochastic approximation, and update the running curvature."""

    @abstractmethod
    def measure_change(self, change: Floats) -> float:
        """Return the size of a change in θ, as a multiple of the size at which the iterates have converged."""

    @abstractmethod
    def estimate_variances(self, measurements: Sequence[Measurement]) -> Floats:
        """Return the variance of each feature of one image."""

    @abstractmethod
    def complete_stochastic_fit(
        self, result: FitResult, averages: Sequence[Measurement], fresh: Sequence[Measurement]
    ) -> FitResult:
        """As `complete_exact_fit`, from the time averages of the persistent chains and from fresh samples."""


def sum_expected_features(measurements: Sequence[Measurement]) -> Floats:
    """Return Σ weight · E[features] over the fields."""
    totals = []
    for measurement in measurements:
        means, weights = measurement.features.mean(axis=1), measurement.group.weights
        totals.append(weights @ means if len(means) == len(weights) else weights.sum() * means[0])
    return np.sum(totals, axis=0)
