"""The options of `sample`, and the fields to which they lead."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from plmrf.core.errors import InputError, OptionError, check_limit, emit_warning, explain_size_limits
from plmrf.core.formatting import format_shape
from plmrf.core.limits import (
    DEFAULT_SAMPLE_COUNT,
    DEFAULT_SAMPLES_PER_MEAN,
    MAX_SAMPLE_PIXELS,
    MAX_SAMPLE_SITES,
)
from plmrf.core.validation import validate_integer, validate_number
from plmrf.data.evidence import SamplingInput, SamplingInputReader
from plmrf.data.points import PointData, apply_points
from plmrf.inference.results import SampleRequest
from plmrf.io.sources import Data
from plmrf.models.model import Model
from plmrf.mrf.theta import Domain


@dataclass(frozen=True, slots=True, kw_only=True)
class SampleOptions:
    count: int | None = None
    sweeps: int | None = None
    start: str | Data | None = None
    mean: bool = False
    density: float | None = None
    points: PointData | None = None

    def __post_init__(self) -> None:
        if self.count is not None:
            validate_integer("--count", self.count, 1)
        if self.density is not None:
            if validate_number("--density", self.density, 0, 1) in (0, 1):
                raise OptionError(f"--density must be above 0 and below 1, got {self.density:g}.")
            if self.mean:
                raise OptionError("--density and --mean cannot be combined. Draw samples, and average them.")
        if self.sweeps is not None:
            validate_integer("--sweeps", self.sweeps, 0)
        elif self.start is not None:
            raise OptionError(
                "--start needs --sweeps, because a sample at equilibrium does not depend on its initial state."
            )


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SamplingTask:
    """Fields of one shape."""

    source: SamplingInput
    domain: Domain

    @property
    def field_count(self) -> int:
        return self.domain.field_count if self.source.probabilities is None else len(self.source.probabilities)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SamplingPlan:
    model: Model
    options: SampleOptions
    tasks: list[SamplingTask]
    request: SampleRequest

    @property
    def output_pixel_count(self) -> int:
        site_count = sum(task.field_count * task.domain.lattice.site_count for task in self.tasks)
        return site_count if self.request.is_mean else site_count * self.request.count


def plan_sampling(model: Model, inputs: SamplingInputReader, options: SampleOptions) -> SamplingPlan:
    """Read the inputs and check every size, before any sampling."""
    sources, subject = inputs.read_inputs(), "the given image, mask or covariate"
    if not sources:
        if not (shape := inputs.shape or model.shape):
            example = format_shape((64,) * model.ndim)
            raise InputError(f"{model.name} does not record an image size. Specify --shape, such as --shape {example}.")
        sources, subject = (
            [SamplingInput(shape=shape, mask=None, covariates={}, probabilities=None, get_names=None)],
            "--shape",
        )
    is_one_each = sources[0].probabilities is not None
    if options.density is not None and len(model.components) > 1:
        raise OptionError(f"--density needs one field, but {model.name} is a mixture. Specify --label, or remove it.")
    tasks = [
        SamplingTask(
            source=source,
            domain=Domain(
                lattice=model.build_lattice(source.shape, subject), mask=source.mask, covariates=source.covariates
            ),
        )
        for source in sources
    ]
    if model.data.get("masked") and sources[0].mask is None:
        emit_warning("The model was fitted inside a mask, but whole images are drawn here. Specify --mask to match.")
    is_one_each |= sum(task.field_count for task in tasks) > 1
    count = options.count or (DEFAULT_SAMPLES_PER_MEAN if options.mean else 1 if is_one_each else DEFAULT_SAMPLE_COUNT)
    plan = SamplingPlan(
        model=model,
        options=options,
        tasks=tasks,
        request=SampleRequest(count=count, is_mean=options.mean, density=options.density),
    )
    site_count = max(math.prod(source.shape) for source in sources)
    with explain_size_limits(
        "The request", "Specify a smaller --shape, or draw fewer images at a time with different seeds"
    ):
        check_limit("the pixel count of one sample", site_count, MAX_SAMPLE_SITES)
        check_limit(
            "the pixel count of all samples", max(count * site_count, plan.output_pixel_count), MAX_SAMPLE_PIXELS
        )
    return (
        plan
        if options.points is None
        else copy.replace(plan, tasks=[_add_points(task, options.points) for task in tasks])
    )


def _add_points(task: SamplingTask, points: PointData) -> SamplingTask:
    source = task.source
    probabilities = (
        np.full((task.field_count, *source.shape), 0.5) if source.probabilities is None else source.probabilities
    )
    return copy.replace(task, source=copy.replace(source, probabilities=apply_points(points, probabilities)))
