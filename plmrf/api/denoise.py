"""`denoise`."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np

from plmrf.api.hidden_model import fit_hidden_model
from plmrf.api.options import ModelSource, load_model
from plmrf.core.arrays import Array
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import describe_failures
from plmrf.core.errors import InputError, NotConvergedError, OptionError, check_limit, explain_size_limits
from plmrf.core.limits import DEFAULT_SEED, MAX_GRAPH_CUT_SITES
from plmrf.core.options import Decoding
from plmrf.core.progress import track_progress
from plmrf.core.validation import open_context, validate_choice, validate_number
from plmrf.data.config import ReadingOptions
from plmrf.data.dataset import Dataset
from plmrf.data.observations import read_observations
from plmrf.data.opening import open_dataset
from plmrf.estimation.hidden import compute_evidence
from plmrf.inference.decoding import DECODERS
from plmrf.inference.results import SampleResult
from plmrf.io.sources import Data
from plmrf.io.write import ImageStack, build_mixed_shapes_error
from plmrf.models.model import Model
from plmrf.models.noise import FlipNoise
from plmrf.models.restoration import restore_batch


@dataclass(frozen=True, slots=True, kw_only=True)
class DenoiseOptions:
    model: Model | None = None
    noise: float | None = None
    method: str = Decoding.MARGINAL
    mean: bool = False

    def __post_init__(self) -> None:
        method = validate_choice("--method", self.method, Decoding)
        if self.noise is not None:
            validate_number("--noise", self.noise, 0)
        if self.mean and method in (Decoding.GRAPH_CUT, Decoding.ICM):
            raise OptionError(f"--method {method} gives no probabilities. Remove --mean, or use --method marginal.")
        if self.model and method is Decoding.GRAPH_CUT:
            _check_submodular(self.model)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Restoration:
    """`model` has the prior, and the noise as `model.noise`."""

    stacks: list[ImageStack]
    model: Model
    description: str

    @property
    def images(self) -> Array:
        """(image_count, *shape) of uint8 0/1, or float32 probabilities."""
        if len(shapes := list(dict.fromkeys(stack.values.shape[1:] for stack in self.stacks))) > 1:
            raise build_mixed_shapes_error(
                "Images in one array", *(("one", shape) for shape in shapes[:2]), remedy="Use `stacks`"
            )
        return (
            self.stacks[0].values if len(self.stacks) == 1 else np.concatenate([stack.values for stack in self.stacks])
        )


def denoise(  # noqa: PLR0913
    data: Data,
    *,
    model: ModelSource | None = None,
    noise: float | None = None,
    method: str = Decoding.MARGINAL,
    mean: bool = False,
    mask: Data | None = None,
    covariates: Mapping[str, Data] | None = None,
    seed: int = DEFAULT_SEED,
    budget: float = 1,
    jobs: int | None = None,
    **reading: Unpack[ReadingOptions],
) -> Restoration:
    """Restore noisy binary images, or segment grey ones. The keywords are the options of `plmrf denoise`.

    Raises InputError if the data shows no two classes, and NotConvergedError, whose `result` is the restoration,
    if EM or the posterior means did not converge.
    """
    options = DenoiseOptions(model=None if model is None else load_model(model), noise=noise, method=method, mean=mean)
    with open_context(seed, jobs, budget) as context:
        dataset = open_noisy_dataset(data, reading, options, context, mask=mask, covariates=covariates)
        return denoise_dataset(dataset, options, context)


def open_noisy_dataset(
    data: Data,
    reading: ReadingOptions,
    options: DenoiseOptions,
    context: RunContext,
    *,
    mask: Data | None,
    covariates: Mapping[str, Data] | None,
) -> Dataset:
    """A model's training rule is not applied, because it would binarise grey values."""
    reading = reading | {"volume": True} if options.model and options.model.ndim == 3 else reading
    dataset = open_dataset(data, reading, mask=mask, covariates=covariates, jobs=context.jobs)
    if options.model:
        options.model.check_dataset(dataset)
    return dataset


def denoise_dataset(dataset: Dataset, options: DenoiseOptions, context: RunContext) -> Restoration:
    method = Decoding(options.method)
    with explain_size_limits(dataset.title, "Restore a part at a time, with --select"):
        observations = read_observations(dataset)
        batches = observations.batches
        for batch in batches:
            if options.model:
                options.model.build_lattice(batch.shape, dataset.get_image_name(batch.ids[0]))
            if options.model and options.model.is_from_slices and batch.shape[0] == 1:
                raise InputError(
                    f"{options.model.name} is for volumes, but {dataset.title} is a single image. Use a 2-D model."
                )
            if method is Decoding.GRAPH_CUT:
                check_limit(
                    "the pixel count of one lattice for a graph cut", math.prod(batch.shape), MAX_GRAPH_CUT_SITES
                )
        model, failures = fit_hidden_model(dataset, observations, options.model, options.noise, method, context)
        assert model.noise is not None
        if method is Decoding.GRAPH_CUT:
            _check_submodular(model)
        with track_progress("restoring", "pixels", sum(batch.pixels.size for batch in batches)) as advance:
            restore = partial(
                restore_batch,
                model,
                compute_evidence=partial(compute_evidence, model.noise),
                decoder=DECODERS[method],
                context=context,
                advance=advance,
                is_mean=options.mean,
                allows_blocks=method is not Decoding.GRAPH_CUT,
            )
            results = [
                SampleResult(
                    values=batch.pixels.astype(np.float32) if options.mean else batch.pixels,
                    method_descriptions=("the input, unchanged",),
                )
                if model.noise == FlipNoise(rates=(0, 0)) and batch.unobserved is None
                else restore(batch=batch)
                for batch in batches
            ]
    stacks = [
        ImageStack(values=result.values, get_names=partial(dataset.get_output_names, batch.ids), mask=batch.mask)
        for batch, result in zip(batches, results)
    ]
    description = f"output: {results[0].method_descriptions[0]}"
    if not (observations.is_grey or options.mean):
        changed_count = sum(
            np.count_nonzero((result.values != batch.pixels) & (True if batch.observed is None else batch.observed))
            for batch, result in zip(batches, results)
        )
        description += f"; {changed_count / dataset.summary.pixel_count:.2%} of the pixels changed"
    restoration = Restoration(stacks=stacks, model=model, description=description)
    if failures := failures or max((result.failures for result in results), key=len):
        raise NotConvergedError(
            f"The restoration did not converge: {describe_failures(failures)}. "
            "Try --noise, --model or a larger --budget.",
            copy.replace(restoration, description=f"{description}: not converged"),
        )
    return restoration


def _check_submodular(model: Model) -> None:
    theta = model.components[0].theta
    if len(model.components) > 1 or len(theta.J) < len(theta.cliques) or (theta.J < 0).any():
        raise InputError(
            f"{model.name} is not submodular: a graph cut needs one component, only pairs, and no negative J. "
            "Use --method marginal."
        )
