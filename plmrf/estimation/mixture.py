"""Expectation–maximisation (EM) for mixtures, and for one model or mixture per label.

The M-step is any estimator, applied to the images that a component is responsible for. Until the likelihood stops
rising it only improves θ (generalised EM), and log Z is rough. The last M-step and its log Z are fully checked.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmrf.core.arrays import Floats, Mask, normalise_log_weights
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, UnreliableResultError, list_failures
from plmrf.core.errors import InsufficientDataError, UnboundedOptimumError, check_limit
from plmrf.core.limits import MAX_COMPONENT_COUNT, MAX_MIXTURE_COEFFICIENTS, MAX_RESPONSIBILITIES
from plmrf.core.options import Parameters
from plmrf.core.progress import track_progress
from plmrf.data.labels import sort_labels
from plmrf.data.store import ImageStore
from plmrf.estimation.base import Estimator, FitProblem, FitResult, Iterate, ignore_iterate
from plmrf.estimation.clustering import cluster_moments, cluster_pixels
from plmrf.estimation.shrinkage import build_priors
from plmrf.inference.results import LogPartition
from plmrf.models.partitions import PartitionCache
from plmrf.models.posterior import compute_log_joint

_MIN_ROUND_COUNT, _MAX_ROUND_COUNT, _MAX_PARTIAL_ROUND_COUNT = 2, 100, 3
_NEGLIGIBLE_RESPONSIBILITY = 1e-3
# The gain in one image's log-likelihood at which EM stops. With per-site parameters, later gains are overfitting.
_GAIN_TOLERANCE, _RELATIVE_SITE_GAIN_TOLERANCE = 1e-3, 2e-3
_SITE_DECIMALS = 4  # Further digits are noise, and would triple the size of the model file.


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class _Expectation:
    responsibilities: Floats  # (image_count, component_count)
    log_likelihood: float  # of one image, on average
    error: float


@dataclass(frozen=True, eq=False)
class _MixtureFit:
    estimator: Estimator
    problem: FitProblem
    images: ImageStore
    components_per_label: int
    context: RunContext

    @cached_property
    def labels(self) -> list[str | None]:
        """The label of each component."""
        names = [None] if self.images.labels is None else sort_labels(np.unique(self.images.labels))
        return [name for name in names for _ in range(self.components_per_label)]

    @property
    def is_per_site(self) -> bool:
        return self.problem.data.structure.parameters is Parameters.PER_PIXEL

    @cached_property
    def is_eligible(self) -> Mask:
        """(image_count, component_count): whether the image has the component's label."""
        if self.images.labels is None:
            return np.ones((len(self.images), len(self.labels)), bool)
        return self.images.labels[:, None] == np.array(self.labels)

    def describe_component(self, index: int) -> str:
        return f"component {index}" if self.labels[index] is None else f"label {self.labels[index]}"

    def check_sizes(self) -> None:
        count, parameter_count = len(self.labels), self.problem.parameterisation.parameter_count
        if count > MAX_COMPONENT_COUNT:
            raise InsufficientDataError(
                f"needs {count:,} components over its labels, and the limit is {MAX_COMPONENT_COUNT:,}. "
                "Check --by, or specify fewer --components"
            )
        check_limit("the parameter count of all components", count * parameter_count, MAX_MIXTURE_COEFFICIENTS)
        check_limit("the image count times the component count", count * len(self.images), MAX_RESPONSIBILITIES)
        if blank_labels := {"", "nan"}.intersection(self.labels):
            raise InsufficientDataError(f"has images with the label {min(blank_labels)!r}. Label them, or remove them")
        min_count = 2 * self.components_per_label if self.is_per_site or self.components_per_label > 1 else 1
        for label, image_count in zip(self.labels, self.is_eligible.sum(axis=0)):
            if image_count < min_count:
                subject = "" if label is None else f" with the label {label}"
                raise InsufficientDataError(
                    f"has too few images{subject}: {image_count}, where this model needs {min_count}. "
                    "Specify more images, fewer --components or shared parameters"
                )

    def cluster_images(self) -> Floats:
        responsibilities, count = self.is_eligible.astype(np.float32), self.components_per_label
        for first in range(0, len(self.labels) if count > 1 else 0, count):
            indices = np.flatnonzero(self.is_eligible[:, first])
            images, structure = self.images.take_images(indices), self.problem.data.structure
            responsibilities[indices, first : first + count] = (
                cluster_pixels(images, count, self.context)
                if self.is_per_site
                else cluster_moments(images, structure, count, self.context)
            )
        return responsibilities

    def maximise_components(
        self, responsibilities: Floats, previous: Sequence[FitResult], *, is_partial: bool
    ) -> list[FitResult]:
        """The M-step."""
        problem, sizes = self.problem, responsibilities.sum(axis=0, dtype=float)
        if sizes.min() < 1:
            raise InsufficientDataError(
                f"leaves {np.sum(sizes < 1)} of {len(sizes)} components empty. Specify fewer --components"
            )
        thetas = [result.theta for result in previous] or None
        penalties = [problem.penalty] * len(sizes)
        if self.is_per_site and not problem.penalty.is_zero:
            penalties = build_priors(problem, self.images, responsibilities, thetas)

        def fit_component(component: int, context: RunContext) -> FitResult:
            weights, is_weighted = responsibilities[:, component].astype(float), self.components_per_label > 1
            indices = np.flatnonzero(weights > _NEGLIGIBLE_RESPONSIBILITY * weights.max())
            source = self.images.take_images(indices, weights[indices] if is_weighted else None)
            step = copy.replace(
                problem,
                data=copy.replace(problem.data, source=source, jobs=context.jobs, is_weighted=is_weighted),
                penalty=penalties[component],
                initial_theta=thetas[component] if thetas else problem.initial_theta,
                is_partial=is_partial,
                report_iterate=ignore_iterate,
            )
            try:
                result = self.estimator(step, context)
            except UnboundedOptimumError as error:
                subject = self.describe_component(component)
                raise UnboundedOptimumError(*(f"{name} of {subject}" for name in error.args or ["θ"])) from None
            return copy.replace(
                result,
                theta=result.theta.round(_SITE_DECIMALS) if self.is_per_site else result.theta,
                # The errors of one M-step ignore the uncertainty of the responsibilities.
                standard_errors=None if is_weighted else result.standard_errors,
                weight=float(sizes[component] / sizes.sum()),
                label=self.labels[component],
            )

        results = []
        with track_progress("fitting", "components", len(sizes)) as advance:
            for result in self.context.map_tasks(fit_component, range(len(sizes))):
                results.append(result)
                advance()
        return results

    def compute_expectation(
        self, results: Sequence[FitResult], known: dict[str, LogPartition] | None = None
    ) -> _Expectation:
        """The E-step. With `known`, log Z is checked and added to it."""
        distribution = self.problem.build_distribution(results)
        partitions = PartitionCache(
            {} if known is None else known, self.context, is_required=True, is_rough=known is None
        )
        responsibilities, total = np.empty(self.is_eligible.shape, np.float32), 0.0
        for batch in self.images:
            rows = slice(batch.first_index, batch.first_index + len(batch.ids))
            joint = compute_log_joint(distribution, batch, partitions, self.context, is_precise=False)
            responsibilities[rows], values = normalise_log_weights(
                np.where(self.is_eligible[rows], joint.values, -np.inf)
            )
            total += values.sum()
        errors = responsibilities.mean(axis=0) * joint.errors.mean(axis=0)
        return _Expectation(
            responsibilities=responsibilities, log_likelihood=total / len(self.images), error=math.hypot(*errors)
        )

    def iterate_rounds(self, results: list[FitResult]) -> tuple[list[FitResult], Floats, Diagnostic]:
        """Return the last iterate, its responsibilities, and the test of its convergence."""
        is_latent, previous_value = self.components_per_label > 1, -math.inf
        responsibilities = (
            self.compute_expectation(results).responsibilities if results and is_latent else self.cluster_images()
        )
        max_count = _MAX_PARTIAL_ROUND_COUNT if self.problem.is_partial else _MAX_ROUND_COUNT * self.context.budget
        gain, round_count = Diagnostic("the last gain of EM per image", 0, 0), 0
        # With known labels, rounds only estimate the centre of the prior.
        while (is_latent or self.is_per_site) and (
            round_count < _MIN_ROUND_COUNT or (gain.is_failed and round_count < max_count)
        ):
            results, round_count, objective = (
                self.maximise_components(responsibilities, results, is_partial=True),
                round_count + 1,
                None,
            )
            if is_latent:
                expectation = self.compute_expectation(results)
                responsibilities, value = expectation.responsibilities, expectation.log_likelihood
                tolerance = _GAIN_TOLERANCE + _RELATIVE_SITE_GAIN_TOLERANCE * abs(value) * self.is_per_site
                gain = Diagnostic(
                    gain.name, min(value - previous_value, abs(value)), tolerance + min(expectation.error, 1)
                )
                # The first round of a per-site fit has a weaker prior, so its likelihood is not comparable.
                previous_value = -math.inf if self.is_per_site and round_count == 1 else value
                objective = value * len(self.images)
            self.problem.report_iterate(
                Iterate(
                    theta=_join_thetas(results),
                    components=tuple(results),
                    residual=gain.value,
                    tolerance=gain.limit,
                    objective=objective,
                )
            )
        return results, responsibilities, gain


def fit_mixture(
    estimator: Estimator,
    problem: FitProblem,
    components_per_label: int,
    initial: Sequence[FitResult],
    context: RunContext,
) -> FitResult:
    """The source of `problem.data` must be an `ImageStore`. `initial` is empty, or has an entry for each component."""
    images = problem.data.source
    assert isinstance(images, ImageStore)
    fit = _MixtureFit(estimator, problem, images, components_per_label, context)
    fit.check_sizes()
    if initial and [result.label for result in initial] != fit.labels:
        raise InsufficientDataError(
            "does not have the labels and --components of the initial model. Check --by, or remove --init"
        )
    results, responsibilities, gain = fit.iterate_rounds(list(initial))
    if not (problem.is_partial and results):
        results = fit.maximise_components(responsibilities, results, is_partial=problem.is_partial)
    failures = [
        copy.replace(failure, name=f"for {fit.describe_component(index)}, {failure.name}")
        for index, result in enumerate(results)
        for failure in result.failures
    ]
    failures += () if problem.is_partial else list_failures(gain)
    objective, known = None, {digest: value for result in results for digest, value in result.log_partitions.items()}
    if (components_per_label > 1 or fit.is_per_site) and not (failures or problem.is_partial):
        try:
            objective = fit.compute_expectation(results, known := {}).log_likelihood * len(images)
        except UnreliableResultError as error:
            failures += error.failures
    return FitResult(
        theta=_join_thetas(results),
        components=tuple(results),
        objective=objective,
        log_partitions=known,
        failures=tuple(failures[:2]),
    )


def _join_thetas(results: Sequence[FitResult]) -> Floats:
    return np.concatenate([result.theta for result in results])
