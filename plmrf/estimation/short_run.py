"""Moment matching for short runs: the θ at which a few sweeps from a latent field give the data's moments."""

import copy
from dataclasses import dataclass, field

import numpy as np

from plmrf.core.arrays import Floats, Integers
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.estimation.base import FitProblem, FitResult, Iterate, MomentMatch
from plmrf.estimation.latent import LatentProblem, create_latent_problem
from plmrf.estimation.sandwich import StandardErrors
from plmrf.estimation.stationary import WindowData
from plmrf.inference.mcmc.bands import run_gibbs_sweeps
from plmrf.inference.mcmc.short_run import ShortRun
from plmrf.inference.mcmc.state import CHAINS_PER_BLOCK, create_state
from plmrf.inference.mcmc.statistics import sum_terms
from plmrf.inference.mcmc.transitions import GibbsSweeps
from plmrf.models.stationary import build_reference_torus
from plmrf.mrf.field import RandomField
from plmrf.mrf.lattice import Lattice
from plmrf.mrf.theta import Domain, Theta

_SWEEP_COUNT, _MIN_SWEEP_COUNT = 16, 4
_BLOCK_COUNT, _MIN_FRESH_BLOCK_COUNT, _FRESH_PIXELS = 2, 8, 2**23
_RAMP_STEP_COUNT, _FIRST_STEP_COUNT, _MAX_STEP_COUNT = 24, 32, 64
_RATE_TIMES_STEP_COUNT = 16
_RESPONSE_FACTOR, _TRIMMED_FRACTION = 0.8, 8  # times the covariance of the chains, without the furthest eighth
# A step changes no parameter, and no local field, by more than these.
_MAX_PARAMETER_CHANGE, _MAX_FIELD_CHANGE = 0.25, 0.75
# Per pixel. It slows the parameters of patterns that the data lacks, whose optimum is infinite. Longer cliques get
# more, so that where not all moments can be matched, those of the Euler number are.
_MIN_DAMPING, _MIN_LONG_DAMPING = 1e-5, 1e-2
# An outlier's squared distance is this multiple of the median. The floor on the variance hides single odd pixels.
_OUTLIER_RATIO, _OUTLIER_FLOOR = 20, 0.25
_MIN_TYPICAL_DISTANCE = 8  # With few parameters, one vanishing blob would otherwise be an outlier.
_TOLERANCE = 0.3  # in standard deviations of one torus's features. The fresh samples' standard error is 0.06.


@dataclass(kw_only=True, eq=False)
class _Optimiser:
    """All features are per pixel."""

    problem: FitProblem
    run: ShortRun
    context: RunContext
    targets: Floats  # the data's features
    response: Floats  # the running estimate of the final features' derivative by θ
    initial_means: list[Floats] = field(default_factory=list)  # of each step

    @property
    def torus(self) -> Lattice:
        structure = self.problem.data.structure
        return build_reference_torus(structure.cliques, structure.ndim, self.run)

    def refit_latent_field(self, theta: Floats, latent_problem: LatentProblem) -> None:
        """Sweeps change the correlation at lags that have no offset too, so the latent field anticipates that."""
        target = self._build_field(theta)
        before = self.run.latent.draw_images(_BLOCK_COUNT * CHAINS_PER_BLOCK, self.torus.shape, self.context.rng)
        after = run_gibbs_sweeps(target, before, self.run.sweep_count, self.context)
        self.run = copy.replace(self.run, latent=latent_problem.compensate_sweeps(before, after).fit_field())
        self.initial_means.clear()

    def take_step(self, theta: Floats, sweep_count: int, rate: float) -> Floats:
        initial, early, final = self._simulate_features(theta, sweep_count, _BLOCK_COUNT)
        self.initial_means.append(initial.mean(axis=0))
        # By the fluctuation–dissipation theorem, features respond to θ as far as they fluctuate during the run.
        # Outliers count only in the gradient, so the step away from their phase is a long one.
        changes = (final - early)[
            np.argsort(self._measure_distances(final - early))[: -len(final) // _TRIMMED_FRACTION]
        ]
        memory = min(len(self.initial_means), max(2.5, len(theta) / 8))
        self.response += (_RESPONSE_FACTOR * self.torus.site_count * np.cov(changes.T) - self.response) / memory
        # The initial features are a control variate, as far as the final ones follow them.
        slopes = ((initial - self.initial_means[-1]) * final).mean(axis=0) / (initial.var(axis=0) + 1e-12)
        correction = np.clip(slopes.mean(), 0, 1) * (self.initial_means[-1] - np.mean(self.initial_means, axis=0))
        gradient = self._compute_gradient(theta, final.mean(axis=0) - correction)
        theta = theta + self._solve_damped(rate * gradient)
        residual = _standardise_residual(gradient, final)
        self.problem.report_iterate(Iterate(theta=theta, residual=residual, tolerance=_TOLERANCE))
        return theta

    def verify_moments(self, theta: Floats) -> FitResult:
        block_count = max(_MIN_FRESH_BLOCK_COUNT, _FRESH_PIXELS // (CHAINS_PER_BLOCK * self.torus.site_count))
        _, early, final = self._simulate_features(theta, self.run.sweep_count, block_count)
        gradient = self._compute_gradient(theta, final.mean(axis=0))
        residuals = gradient / self.problem.parameterisation.build_matrix().sum(axis=0)
        distances = self._measure_distances(final - early)
        outlier_count = int(
            np.sum(distances > _OUTLIER_RATIO * max(np.median(distances), len(theta), _MIN_TYPICAL_DISTANCE))
        )
        residual_name = "the largest moment residual of fresh samples, in standard deviations,"
        return FitResult(
            theta=theta,
            short_run=self.run,
            standard_errors=StandardErrors(values=None, description="θ describes the short runs, not an equilibrium"),
            moment_match=MomentMatch(residuals=residuals, tolerance=_TOLERANCE, sample_count=len(final)),
            failures=list_failures(
                Diagnostic(
                    "the count of fresh samples with another phase",
                    outlier_count,
                    0,
                ),
                Diagnostic(residual_name, _standardise_residual(gradient, final), _TOLERANCE),
            ),
        )

    def _build_field(self, theta: Floats) -> RandomField:
        return self.problem.parameterisation.expand_parameters(theta).build_field(Domain(lattice=self.torus))

    def _simulate_features(self, theta: Floats, sweep_count: int, block_count: int) -> Floats:
        """Return (3, chain_count, parameter_count): the features at the start, at a quarter and at the end."""
        target, latent = self._build_field(theta), self.run.latent

        def simulate_block(block: int, context: RunContext) -> list[Integers]:
            values = latent.draw_values(CHAINS_PER_BLOCK // 2, self.torus.shape, context.rng)
            # Antithetic pairs cancel most of the variation in density.
            state = create_state(target, latent.threshold_values(np.concatenate([values, -values], axis=1)), context)
            sums = [sum_terms(state)]
            for count in (sweep_count // 4, sweep_count - sweep_count // 4):
                GibbsSweeps(count).update_state(state, target)
                sums.append(sum_terms(state))
            return sums

        sums = np.concatenate(list(self.context.map_tasks(simulate_block, range(block_count))), axis=1)
        return sums @ self.problem.parameterisation.build_matrix() / self.torus.site_count

    def _compute_gradient(self, theta: Floats, means: Floats) -> Floats:
        return self.targets - means - self.problem.penalty.compute_gradient(theta) / self.problem.data.totals.counts[0]

    def _measure_distances(self, changes: Floats) -> Floats:
        """Return squared Mahalanobis distances. One is large where a phase such as a checkerboard has nucleated."""
        centred, metric = (
            changes - np.median(changes, axis=0),
            self.response + _OUTLIER_FLOOR * np.eye(len(self.response)),
        )
        return self.torus.site_count * np.vecdot(centred, np.linalg.solve(metric, centred.T).T)

    def _solve_damped(self, gradient: Floats) -> Floats:
        """Return the Levenberg–Marquardt step with the least damping that keeps it within the limits."""
        problem = self.problem
        is_long = [False, *(np.ptp(clique, axis=0).max() > 1 for clique in problem.data.structure.cliques)]
        damping = np.where(problem.parameterisation.reduce_moments(np.array(is_long)), _MIN_LONG_DAMPING, _MIN_DAMPING)
        penalty, matrix = (
            problem.penalty.strength / problem.data.totals.counts[0],
            problem.parameterisation.build_matrix(),
        )
        while True:
            step = np.linalg.solve(self.response + (penalty + damping) * np.eye(len(gradient)), gradient)
            if np.abs(step).max() <= _MAX_PARAMETER_CHANGE and np.abs(matrix @ step).sum() <= _MAX_FIELD_CHANGE:
                return step
            damping *= 1.5


def fit_short_run(problem: FitProblem, context: RunContext) -> FitResult:
    """Run rounds of doubling length and halving rate, until fresh short runs have the data's moments."""
    data = problem.data
    assert isinstance(data, WindowData)
    latent_problem = create_latent_problem(data, context.rng)
    optimiser = _Optimiser(
        problem=problem,
        run=ShortRun(latent=latent_problem.fit_field(), sweep_count=_SWEEP_COUNT),
        context=context,
        targets=problem.parameterisation.reduce_moments(data.moments),
        response=np.zeros((problem.parameterisation.parameter_count,) * 2),
    )
    theta, step_count = (
        _guess_theta(problem, data.moments) if problem.initial_theta is None else problem.initial_theta,
        _FIRST_STEP_COUNT,
    )
    # A few sweeps cannot lose the texture, whatever θ is, so the runs lengthen as θ improves.
    for sweep_count in np.geomspace(_MIN_SWEEP_COUNT, 2 * _SWEEP_COUNT, _RAMP_STEP_COUNT).astype(int).tolist():
        theta = optimiser.take_step(theta, min(sweep_count, _SWEEP_COUNT), _RATE_TIMES_STEP_COUNT / step_count)
    optimiser.refit_latent_field(theta, latent_problem)
    while True:
        rate = _RATE_TIMES_STEP_COUNT / step_count
        iterates = [theta := optimiser.take_step(theta, _SWEEP_COUNT, rate) for _ in range(step_count)]
        result = optimiser.verify_moments(np.mean(iterates[step_count // 2 :], axis=0))
        step_count *= 2
        if not result.failures or step_count > _MAX_STEP_COUNT * context.budget:
            return result


def _guess_theta(problem: FitProblem, moments: Floats) -> Floats:
    """Couple only the nearest neighbours, a little more weakly than a chain with their correlation would."""
    cliques = problem.data.structure.cliques
    correlations = (moments[1:] - moments[0] ** 2) / max(1 - moments[0] ** 2, 1e-9)
    is_nearest = np.array([np.abs(clique).sum() == 1 for clique in cliques])
    couplings = is_nearest * np.arctanh(correlations.clip(-0.95, 0.95)) / len(cliques[0][0])
    return problem.parameterisation.project_theta(Theta(cliques=cliques, coefficients=np.append(0, 0.9 * couplings)))


def _standardise_residual(gradient: Floats, features: Floats) -> float:
    return float(np.max(np.abs(gradient) / (features.std(axis=0) + 1e-5)))
