"""`fit`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from plmrf.api.fit_options import FitOptions, FitPlan
from plmrf.api.options import ModelSource
from plmrf.api.planning import plan_fit
from plmrf.api.records import build_data_record, build_fit_record
from plmrf.api.remedies import explain_fit_errors, suggest_remedy
from plmrf.api.training import build_problem, run_plan
from plmrf.core.arrays import Json
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic
from plmrf.core.errors import FitInterrupted, InputError, NotConvergedError, OptionError, emit_warning
from plmrf.core.formatting import format_list, format_offset
from plmrf.core.limits import DEFAULT_SEED
from plmrf.core.options import Parameters
from plmrf.core.progress import track_progress
from plmrf.core.validation import open_context
from plmrf.data.config import ReadingOptions
from plmrf.data.dataset import Dataset
from plmrf.data.opening import LabelData, open_dataset
from plmrf.estimation.base import FitProblem, FitResult, Iterate, TrainingData
from plmrf.io.sources import Data
from plmrf.models.document import Document
from plmrf.models.model import Model
from plmrf.mrf.cliques import get_pair_offsets
from plmrf.mrf.parameterisation import Parameterisation
lazy from plmrf.api.likelihood_selection import select_by_likelihood
lazy from plmrf.api.texture_selection import select_by_morphology
lazy from plmrf.data.store import ImageStore, store_images


def fit(  # noqa: PLR0913
    data: Data,
    *,
    parameters: str | None = None,
    neighbours: int | None = None,
    radius: float | None = None,
    offsets: Sequence[Sequence[int]] | None = None,
    long_offsets: Sequence[int] | None = None,
    boundary: str | None = None,
    field: bool | None = None,
    ridge: float | Sequence[float] | None = None,
    method: str | None = None,
    components: int | None = None,
    cliques: str | None = None,
    dimensions: int | None = None,
    block: str | Sequence[int] | None = None,
    cd_steps: int | None = None,
    by: LabelData | None = None,
    auto: bool = False,
    validation: Data | None = None,
    init: ModelSource | None = None,
    mask: Data | None = None,
    covariates: Mapping[str, Data] | None = None,
    seed: int = DEFAULT_SEED,
    budget: float = 1,
    jobs: int | None = None,
    **reading: Unpack[ReadingOptions],
) -> Model:
    """Fit a model to arrays or files. The keywords are the options of `plmrf fit`.

    Raises InputError for data that cannot be fitted, and NotConvergedError if the optimum was not reached.
    That error, and a KeyboardInterrupt during the iterations, have the model so far as their `result`.
    """
    options = FitOptions(
        parameters=parameters,
        neighbours=neighbours,
        radius=radius,
        offsets=offsets,
        long_offsets=long_offsets,
        boundary=boundary,
        field=field,
        ridge=ridge,
        method=method,
        components=components,
        auto=auto,
        cliques=cliques,
        dimensions=dimensions,
        block=block,
        cd_steps=cd_steps,
        init=init,
    )
    with open_context(seed, jobs, budget) as context:
        dataset, held_out = open_fit_datasets(
            data, validation, reading, context, mask=mask, covariates=covariates, labels=by
        )
        return fit_dataset(dataset, options, context, held_out)


def open_fit_datasets(
    data: Data, validation: Data | None, reading: ReadingOptions, context: RunContext, **rasters: Any
) -> tuple[Dataset, Dataset | None]:
    """The validation data is read like the training data, but whole and without labels."""
    dataset = open_dataset(data, reading, **rasters, jobs=context.jobs, digest=True)
    if validation is None:
        return dataset, None
    reading = reading | {"select": (slice(None), *dataset.config.select[1:])} if dataset.config.select else reading
    return dataset, open_dataset(
        validation, reading, mask=rasters["mask"], covariates=rasters["covariates"], jobs=context.jobs
    )


def fit_dataset(
    dataset: Dataset,
    options: FitOptions,
    context: RunContext,
    validation: Dataset | None = None,
    observe_iterate: Callable[[FitProblem, Iterate], None] = lambda problem, iterate: None,
) -> Model:
    plan, records, iterates = plan_fit(options, dataset), dict[str, Json](), list[Iterate]()
    if validation and not options.needs_selection:
        raise OptionError("--validation needs --auto, or several values of --ridge.")
    selection_failures = tuple[Diagnostic, ...]()
    with explain_fit_errors(dataset, plan.method):
        source = store_images(dataset) if plan.is_mixture or options.needs_selection else dataset
        if options.needs_selection:
            assert isinstance(source, ImageStore)
            select = select_by_morphology if plan.structure.is_stationary else select_by_likelihood
            selection = select(dataset, source, validation, options, context)
            plan, records["selection"] = plan_fit(selection.options, dataset), selection.record
            selection_failures = selection.failures
        problem = build_problem(plan, source, context)
        _check_training_data(dataset, problem.data, plan, problem.parameterisation)
        with track_progress("fitting", "iterations") as advance:

            def report_iterate(iterate: Iterate) -> None:
                iterates[:] = [iterate]
                observe_iterate(problem, iterate)
                advance(status=Diagnostic("", iterate.residual, iterate.tolerance).status)

            try:
                result = run_plan(plan, copy.replace(problem, report_iterate=report_iterate), context)
            except KeyboardInterrupt:
                if not iterates:
                    raise
                failure = Diagnostic("the residual at the interrupt", iterates[0].residual, iterates[0].tolerance)
                result = FitResult(theta=iterates[0].theta, components=iterates[0].components, failures=(failure,))
                raise FitInterrupted(_build_model(dataset, plan, problem, result, records)) from None
    result = copy.replace(result, failures=result.failures + selection_failures)
    model = _build_model(dataset, plan, problem, result, records)
    if result.failures:
        remedy = suggest_remedy(plan, options)
        raise NotConvergedError(f"The fit did not converge: {model.fit['problem']}. Try {remedy}.", model)
    return model


def _check_training_data(
    dataset: Dataset, data: TrainingData, plan: FitPlan, parameterisation: Parameterisation
) -> None:
    counts, summary = data.totals.counts, dataset.summary
    offsets = get_pair_offsets(plan.structure.cliques)
    if unpaired := [format_offset(offset) for offset, count in zip(offsets, counts[1:]) if not count.any()]:
        if plan.requires_all_offsets:
            raise InputError(
                f"The offset {format_list(unpaired)} joins no pair of pixels in {dataset.title}. Remove it."
            )
        exception = ", unless it is tied to another" if plan.structure.parameters is Parameters.ISOTROPIC else ""
        emit_warning(
            f"The offset {format_list(unpaired)} joins no pair of pixels in these images, so its J is 0{exception}."
        )
    if plan.initial_model and plan.initial_model.site_shape and summary.shape:
        plan.initial_model.build_lattice(summary.shape, dataset.title)
    if not parameterisation.parameter_count:
        raise InputError("This model has no parameter to fit. Remove --no-field, or specify some neighbours.")
    if summary.one_count in (0, summary.pixel_count) and not plan.ridge:
        raise InputError(
            f"Every pixel of {dataset.title} is {min(summary.one_count, 1)}, so the objective has no finite maximum. "
            "Check how the data is read, or specify --ridge, such as --ridge 1."
        )


def _build_model(dataset: Dataset, plan: FitPlan, problem: FitProblem, result: FitResult, records: Json) -> Model:
    return Model(
        Document(
            distribution=problem.build_distribution(result.components or [result]),
            data=build_data_record(dataset, problem.data.totals),
            fit=build_fit_record(plan, problem.parameterisation, result) | records,
        )
    )
