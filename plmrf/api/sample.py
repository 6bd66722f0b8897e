"""`sample`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np

from plmrf.api.options import ModelSource, load_model
from plmrf.api.sampling_plan import SampleOptions, SamplingPlan, SamplingTask, plan_sampling
from plmrf.core.arrays import Array, Pixels, split_range, sum_per_image, take_images
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import describe_failures
from plmrf.core.errors import InputError, NotConvergedError, OptionError, emit_warning, explain_size_limits
from plmrf.core.formatting import format_shape
from plmrf.core.limits import (
    DEFAULT_SEED,
)
from plmrf.core.progress import track_progress
from plmrf.core.validation import open_context
from plmrf.data.config import ReadingOptions
from plmrf.data.evidence import open_sampling_inputs, read_initial_images
from plmrf.data.points import PointData
from plmrf.evaluation.checks import find_moment_mismatch
from plmrf.inference.mcmc.sampling import InitialImages, create_random_states, sample_by_sweeps
from plmrf.inference.results import SampleResult
from plmrf.io.sources import Data
from plmrf.io.write import ImageStack, build_mixed_shapes_error
from plmrf.models.base import FieldSampler
from plmrf.models.model import Model
from plmrf.models.partitions import PartitionCache
from plmrf.mrf.cliques import list_term_names
from plmrf.mrf.theta import Domain

_SITES_PER_GROUP = 2**22
# A relative error, plus five standard deviations of the restraint: in pixels if it is at its stiffest, else over √N.
_DENSITY_TOLERANCE, _DENSITY_TOLERANCE_PIXELS, _DENSITY_NOISE = 0.05, 5, 0.15
_NAMED_STARTS: frozendict[str, InitialImages] = frozendict(
    random=create_random_states, zeros=np.zeros(1, np.uint8), ones=np.ones(1, np.uint8)
)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Samples:
    stacks: list[ImageStack]
    description: str
    failure_message: str | None


def sample(  # noqa: PLR0913
    model: ModelSource,
    count: int | None = None,
    *,
    sweeps: int | None = None,
    start: str | Data | None = None,
    given: Data | None = None,
    known: Data | None = None,
    noise: float | None = None,
    mean: bool = False,
    label: object = None,
    density: float | None = None,
    points: PointData | None = None,
    mask: Data | None = None,
    covariates: Mapping[str, Data] | None = None,
    seed: int = DEFAULT_SEED,
    budget: float = 1,
    jobs: int | None = None,
    **reading: Unpack[ReadingOptions],
) -> Array:
    """Return independent samples (count, *shape) of uint8 0/1, or with `mean` float32 probabilities.

    The keywords are the options of `plmrf sample`; `shape` defaults to the training shape. Raises
    NotConvergedError, whose `result` holds the images so far, if equilibrium was not reached.
    """
    model, options = (
        load_model(model, label=label),
        SampleOptions(count=count, sweeps=sweeps, start=start, mean=mean, density=density, points=points),
    )
    model.check_covariate_names(covariates or {})
    with open_context(seed, jobs, budget) as context:
        inputs = open_sampling_inputs(
            reading,
            given=given,
            known=known,
            noise=noise,
            mask=mask,
            covariates=covariates,
            jobs=context.jobs,
            training=model.training_record,
        )
        plan = plan_sampling(model, inputs, options)
        if len(shapes := list(dict.fromkeys(task.source.shape for task in plan.tasks))) > 1:
            raise build_mixed_shapes_error(
                "Images in one array", *(("one", shape) for shape in shapes[:2]), remedy="Pass them separately"
            )
        samples = run_sampling(plan, context)
    images = (
        samples.stacks[0].values
        if len(samples.stacks) == 1
        else np.concatenate([stack.values for stack in samples.stacks])
    )
    if samples.failure_message:
        raise NotConvergedError(samples.failure_message, images)
    return images


def run_sampling(plan: SamplingPlan, context: RunContext) -> Samples:
    create_sampler, stacks, results, first_field = _prepare_samplers(plan, context), [], [], 0
    partitions = PartitionCache(plan.model.log_partitions, context, is_required=True)
    with (
        explain_size_limits("The request", "Specify a smaller --shape, or --sweeps"),
        track_progress("sampling", "fields", sum(task.field_count for task in plan.tasks)) as advance,
    ):
        for task in plan.tasks:
            for part in split_range(task.field_count, _SITES_PER_GROUP // task.domain.lattice.site_count):
                domain, probabilities = task.domain.take_fields(part), take_images(task.source.probabilities, part)
                with np.errstate(divide="ignore"):
                    log_odds = None if probabilities is None else np.log(probabilities) - np.log1p(-probabilities)
                fields = range(first_field + part.start, first_field + part.stop)
                results.append(
                    plan.model.distribution.draw_samples(
                        domain, log_odds, plan.request, create_sampler(fields), partitions
                    )
                )
                stacks.append(_build_stack(task, part, results[-1].values))
                advance(len(fields))
            first_field += task.field_count
    samples = _summarise_results(plan, stacks, results)
    if (
        first_field == 1
        and log_odds is None
        and plan.request.density is None
        and not (plan.request.is_mean or plan.options.sweeps is not None or samples.failure_message)
    ):
        _warn_about_moments(plan.model, domain, stacks[0].values)
    return samples


def _prepare_samplers(plan: SamplingPlan, context: RunContext) -> Callable[[range], FieldSampler]:
    """Return a function from a range of fields to their sampler."""
    start, sweep_count, count = plan.options.start, plan.options.sweeps, plan.request.count
    if sweep_count is None:
        return lambda fields: plan.model.distribution.sampler
    if start is None or (isinstance(start, str) and start in _NAMED_STARTS):
        return lambda fields: partial(sample_by_sweeps, sweep_count, _NAMED_STARTS[start or "random"])
    images, title = read_initial_images(start, plan.model.ndim, context.jobs)
    field_count = sum(task.field_count for task in plan.tasks)
    if len(images) not in (1, field_count, field_count * count) or any(
        task.source.shape != images.shape[1:] for task in plan.tasks
    ):
        expected = format_shape((field_count * count, *plan.tasks[0].source.shape))
        raise InputError(
            f"{title} holds {format_shape(images.shape)}, but the chains are {expected}. "
            "Specify one initial image for all, or one each."
        )
    if not plan.model.distribution.has_edges:
        raise OptionError("A stationary model is drawn beyond the image, so --start must be random, zeros or ones.")
    if len(images) > 1 and len(plan.model.components) > 1:
        raise OptionError(f"A mixture takes one --start image for all chains, but {title} holds {len(images)}.")
    share = len(images) // field_count
    return lambda fields: partial(
        sample_by_sweeps, sweep_count, take_images(images, slice(fields.start * share, fields.stop * share))
    )


def _build_stack(task: SamplingTask, part: slice, values: Array) -> ImageStack:
    count, mask, get_field_names = (
        len(values) // (part.stop - part.start),
        take_images(task.source.mask, part),
        task.source.get_names,
    )

    def get_names() -> list[str]:
        names = get_field_names()[part] if get_field_names else []
        return names if count == 1 else [f"{name}_{index:03d}" for name in names for index in range(count)]

    mask = mask if mask is None or len(mask) == 1 else mask.repeat(count, axis=0)
    return ImageStack(values=values, get_names=get_names if get_field_names else None, mask=mask)


def _summarise_results(plan: SamplingPlan, stacks: list[ImageStack], results: list[SampleResult]) -> Samples:
    failed = [result for result in results if result.failures]
    first, *others = dict.fromkeys(
        description for result in failed or results for description in result.method_descriptions
    )
    verdict = (
        "not at equilibrium"
        if failed
        else "at equilibrium"
        if all(result.is_checked for result in results)
        else "equilibrium was not checked"
        if plan.options.sweeps is not None
        else "as in the fit, not at equilibrium"
    )
    message = None
    if failed:
        message = (
            f"The samples did not reach equilibrium: after {first}, {describe_failures(failed[0].failures)}. "
            "Try a larger --budget, a smaller --shape, or a model with weaker couplings (--method likelihood or a "
            "larger --ridge)."
        )
    elif plan.request.density is not None and plan.options.sweeps is None:
        message = _describe_density_miss(plan.request.density, stacks)
    remainder = f" (and {len(others)} other settings)" if others else ""
    return Samples(stacks=stacks, description=f"{first}{remainder}: {verdict}", failure_message=message)


def _describe_density_miss(density: float, stacks: list[ImageStack]) -> str | None:
    """Known pixels, or a field that pulls harder than the restraint, can keep a sample from its density."""
    for stack in stacks:
        site_counts = stack.values[0].size if stack.mask is None else sum_per_image(stack.mask).clip(1)
        densities = sum_per_image(stack.values) / site_counts
        tolerances = _DENSITY_TOLERANCE * min(density, 1 - density) + _DENSITY_TOLERANCE_PIXELS / site_counts
        if len(
            misses := densities[
                np.abs(densities - density)
                > tolerances + _DENSITY_NOISE * math.sqrt(4 * density * (1 - density)) / np.sqrt(site_counts)
            ]
        ):
            return (
                f"A sample has a density of {misses[0]:.3g}, not {density:g}. Specify a --density nearer to that of "
                "the model and of the known pixels, or a larger --shape."
            )
    return None


def _warn_about_moments(model: Model, domain: Domain, images: Pixels) -> None:
    if mismatch := find_moment_mismatch(model, domain, images):
        term, moment = mismatch
        quantity = f"positive products for {list_term_names(domain.lattice.cliques)[term]}" if term else "ones"
        remedy = "`plmrf fit --auto` selects a model that is more like the data."
        if model.is_fitted_by_likelihood and domain.lattice.shape != model.shape:
            remedy = "It matches them on lattices like those of its training data."
        emit_warning(
            f"These samples have {(1 + moment) / 2:.1%} {quantity}, and the training data had "
            f"{(1 + model.data['moments'][term]) / 2:.1%}. The cause is the model, not the sampler. {remedy}"
        )
