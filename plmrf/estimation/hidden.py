"""A hidden Markov random field from noisy images alone: its prior θ, its noise, or both."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from plmrf.core.arrays import Array, Floats, Pixels
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, list_failures
from plmrf.core.progress import track_progress
from plmrf.data.batch import Batch, BatchList
from plmrf.estimation.base import FitProblem, FitResult, Ridge, TrainingData
from plmrf.estimation.pseudolikelihood import fit_pseudolikelihood
from plmrf.estimation.stochastic_em import run_until_stationary
from plmrf.inference.decoding import estimate_marginals
from plmrf.inference.mcmc.bands import run_gibbs_sweeps
from plmrf.inference.results import SampleRequest
from plmrf.models.base import Distribution
from plmrf.models.noise import FlipNoise, GaussianNoise, Noise
from plmrf.models.partitions import PartitionCache
from plmrf.models.posterior import build_domain
from plmrf.mrf.structure import Structure

# Noise hides how smooth the classes are, so an unpenalised θ grows until the chains freeze.
_RIDGE_PER_PIXEL = 1.5e-3
_SWEEPS_PER_ITERATION, _MIN_ITERATIONS, _DRIFT_TOLERANCE = 10, 24, 0.002
_MAX_EXPECTATION_COUNT, _NOISE_TOLERANCE = 100, 1e-3
_INITIAL_BLUR = 1.5


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class HiddenFit:
    distribution: Distribution
    noise: Noise
    posteriors: list[Array]  # a posterior sample or mean of each batch
    failures: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class NoiseSpec:
    """What is known of the noise: all of it, or its kind and perhaps its `level`, a flip rate or a deviation."""

    is_grey: bool
    fixed: Noise | None = None
    level: float | None = None
    is_inverted: bool = False  # The darker grey class is 1.

    def initialise_classes(self, batches: Sequence[Batch]) -> list[Pixels]:
        is_inverted = self.is_inverted or (
            isinstance(self.fixed, GaussianNoise) and self.fixed.means[0] > self.fixed.means[1]
        )
        return [classes ^ is_inverted for classes in threshold_blurred(batches)]

    def estimate_noise(self, batches: Sequence[Batch], posteriors: Sequence[Array]) -> Noise:
        if self.fixed:
            return self.fixed
        values, weights = (
            select_observed(batches, arrays) for arrays in ([batch.pixels for batch in batches], posteriors)
        )
        if not self.is_grey:
            return FlipNoise.estimate_noise(values, weights)
        noise = GaussianNoise.estimate_noise(values, weights)
        return noise if self.level is None else copy.replace(noise, deviations=(self.level, self.level))


def select_observed(batches: Sequence[Batch], arrays: Sequence[Array]) -> Array:
    """Join the entries of `arrays`, one per batch, at the observed pixels."""
    return np.concatenate(
        [
            array.ravel() if batch.observed is None else array[np.broadcast_to(batch.observed, array.shape)]
            for batch, array in zip(batches, arrays)
        ]
    )


def compute_evidence(noise: Noise, batch: Batch) -> Floats:
    """Return each pixel's log likelihood ratio for class 1, which is 0 where there is no value."""
    log_odds = noise.compute_log_odds(batch.pixels)
    return log_odds if batch.observed is None else np.where(batch.observed, log_odds, 0)


def blur_values(batch: Batch, width: float) -> Floats:
    """A Gaussian filter that skips the pixels with no value."""
    widths, values = (0, *[width] * len(batch.shape)), batch.pixels.astype(float)
    if batch.observed is None:
        return ndimage.gaussian_filter(values, widths)
    weights = ndimage.gaussian_filter(batch.observed.astype(float), widths) + 1e-9
    return (ndimage.gaussian_filter(values * batch.observed, widths) + 1e-9 * values.mean()) / weights


def threshold_blurred(batches: Sequence[Batch], width: float = _INITIAL_BLUR) -> list[Pixels]:
    """Blur, and threshold by the iterative intermeans method (Ridler and Calvard, 1978)."""
    blurred = [blur_values(batch, width) for batch in batches]
    values = select_observed(batches, blurred)
    values = values[:: 1 + len(values) // 2**16]
    threshold = np.mean(np.quantile(values, [1e-3, 1 - 1e-3]))
    for _ in range(20):
        if 0 < np.count_nonzero(is_high := values > threshold) < len(values):
            threshold = (values[is_high].mean() + values[~is_high].mean()) / 2
    return [(array > threshold).view(np.uint8) for array in blurred]


def fit_hidden_field(batches: Sequence[Batch], structure: Structure, spec: NoiseSpec, context: RunContext) -> HiddenFit:
    """Stochastic EM: fit θ by pseudolikelihood, and the noise, to one posterior sample at a time."""
    samples, thetas, noises = spec.initialise_classes(batches), list[Floats](), list[Noise]()

    def build_problem() -> FitProblem:
        completed = [
            copy.replace(batch, pixels=sample if batch.mask is None else sample & batch.mask, unobserved=None)
            for batch, sample in zip(batches, samples)
        ]
        data = TrainingData(source=BatchList(completed), structure=structure, jobs=context.jobs)
        return FitProblem(
            data=data,
            parameterisation=data.build_parameterisation(),
            penalty=Ridge(max(1, _RIDGE_PER_PIXEL * data.totals.counts[0])),
            initial_theta=thetas[-1] if thetas else None,
            is_partial=True,
        )

    def iterate_estimates() -> Iterator[Floats]:
        while True:
            problem = build_problem()
            result = fit_pseudolikelihood(problem, context)
            thetas.append(result.theta)
            noises.append(spec.estimate_noise(batches, samples))
            distribution = problem.build_distribution([result])
            for index, batch in enumerate(batches):
                field = distribution.components[0].theta.build_field(build_domain(distribution, batch))
                field = field.add_evidence(compute_evidence(noises[-1], batch))
                samples[index] = run_gibbs_sweeps(field, samples[index], _SWEEPS_PER_ITERATION, context)
            # Noise hides the finest scale, so θ wanders along directions that hardly affect the posterior.
            totals = problem.data.totals
            yield np.append(totals.sums / np.maximum(totals.counts, 1), noises[-1].flatten_parameters())

    with track_progress("fitting", "iterations") as advance:
        count, drift = run_until_stationary(
            iterate_estimates(), _MIN_ITERATIONS, _DRIFT_TOLERANCE, context, lambda test: advance(status=test.status)
        )
    return HiddenFit(
        distribution=build_problem().build_distribution([FitResult(theta=np.mean(thetas[-count:], axis=0))]),
        noise=_average_noises(noises[-count:]),
        posteriors=list(samples),
        failures=list_failures(drift),
    )


def fit_noise(
    batches: Sequence[Batch], distribution: Distribution, spec: NoiseSpec, partitions: PartitionCache
) -> HiddenFit:
    """EM for the noise alone, on posterior means. It suits any prior, a mixture too."""
    posteriors: list[Array] = list(spec.initialise_classes(batches))
    noise, request = spec.estimate_noise(batches, posteriors), SampleRequest(count=1, is_mean=True)
    with track_progress("fitting the noise", "iterations") as advance:
        for _ in range(max(1, round(_MAX_EXPECTATION_COUNT * partitions.context.budget))):
            posteriors = [
                distribution.draw_samples(
                    build_domain(distribution, batch),
                    compute_evidence(noise, batch),
                    request,
                    estimate_marginals,
                    partitions,
                ).values
                for batch in batches
            ]
            previous, noise = noise, spec.estimate_noise(batches, posteriors)
            change = Diagnostic(
                "the last change of the noise under EM",
                np.abs(noise.flatten_parameters() - previous.flatten_parameters()).max(),
                _NOISE_TOLERANCE,
            )
            advance(status=change.status)
            if not change.is_failed:
                break
    return HiddenFit(distribution=distribution, noise=noise, posteriors=posteriors, failures=list_failures(change))


def _average_noises(noises: Sequence[Noise]) -> Noise:
    names = type(noises[0]).__slots__
    return type(noises[0])(
        **{name: tuple(np.mean([getattr(noise, name) for noise in noises], axis=0).tolist()) for name in names}
    )
