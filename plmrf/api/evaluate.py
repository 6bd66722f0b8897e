"""`evaluate`."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from plmrf.api.options import ModelSource, load_model
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import describe_failures
from plmrf.core.errors import NotConvergedError, OptionError, emit_warning, explain_size_limits
from plmrf.core.limits import DEFAULT_SEED
from plmrf.core.validation import open_context
from plmrf.data.config import ReadingOptions
from plmrf.data.dataset import Dataset
from plmrf.data.opening import open_dataset
from plmrf.evaluation.comparison import compare_models
from plmrf.evaluation.requirements import Requirement
from plmrf.evaluation.result import Evaluation
from plmrf.evaluation.scores import score_dataset
from plmrf.evaluation.summary import summarise_scores
from plmrf.io.sources import Data
from plmrf.models.model import Model
lazy from plmrf.api.verdict import build_check_record
lazy from plmrf.evaluation.checks import run_checks

_MIN_IMBALANCE = 0.1  # of the training data's share of ones from ½, for its negative to be recognisable


@dataclass(frozen=True, slots=True, kw_only=True)
class EvaluateOptions:
    """A requirement on the likelihood or on the checks turns them on."""

    likelihood: bool | None = None
    baseline: Model | None = None
    checks: bool = False
    requirements: Sequence[Requirement] = ()

    def __post_init__(self) -> None:
        if self.likelihood is False and any(requirement.needs_likelihood for requirement in self.requirements):
            raise OptionError("A --require on the likelihood conflicts with --no-likelihood. Remove one of them.")
        if not self.baseline and any(requirement.section == "baseline" for requirement in self.requirements):
            raise OptionError("A --require on the baseline needs --baseline MODEL.")

    @property
    def is_likelihood_required(self) -> bool | None:
        return any(requirement.needs_likelihood for requirement in self.requirements) or self.likelihood

    @property
    def needs_checks(self) -> bool:
        return self.checks or any(requirement.section == "checks" for requirement in self.requirements)


def evaluate(  # noqa: PLR0913
    model: ModelSource,
    data: Data,
    *,
    likelihood: bool | None = None,
    baseline: ModelSource | None = None,
    checks: bool = False,
    label: object = None,
    mask: Data | None = None,
    covariates: Mapping[str, Data] | None = None,
    seed: int = DEFAULT_SEED,
    jobs: int | None = None,
    **reading: Unpack[ReadingOptions],
) -> Evaluation:
    """Score a model on arrays or files. The keywords are the options of `plmrf evaluate`.

    By default the log-likelihood is included where it is cheap and reliable. Raises NotConvergedError,
    whose `result` is the evaluation, if `likelihood` or `checks` is requested and its diagnostics fail.
    """
    model, baseline = load_model(model, label=label), None if baseline is None else load_model(baseline, "baseline")
    options = EvaluateOptions(
        likelihood=None if likelihood is None else bool(likelihood), baseline=baseline, checks=checks
    )
    with open_context(seed, jobs) as context:
        dataset = open_scored_dataset(data, reading, model, context, mask=mask, covariates=covariates)
        return evaluate_dataset(model, dataset, options, context)


def open_scored_dataset(
    data: Data, reading: ReadingOptions, model: Model, context: RunContext, **rasters: Any
) -> Dataset:
    """The data of a model from slices is slices too, unless `reading` asks for a volume."""
    training = copy.replace(model.training_record, ndim=2) if model.is_from_slices else model.training_record
    return open_dataset(data, reading, **rasters, jobs=context.jobs, training=training)


def evaluate_dataset(model: Model, dataset: Dataset, options: EvaluateOptions, context: RunContext) -> Evaluation:
    models = [model, options.baseline] if options.baseline else [model]
    _check_models(models, dataset)
    with explain_size_limits(dataset.title, "Reduce the images with --tile or --select"):
        evaluations = [_score_model(scored, dataset, options, context) for scored in models]
        _warn_about_differences(evaluations)
        checks = run_checks(model, dataset, context) if options.needs_checks else None
    summary = evaluations[0].summary | {
        "baseline": compare_models(*evaluations) if options.baseline else None,
        "checks": checks and build_check_record(checks, evaluations[0]),
    }
    evaluation = copy.replace(evaluations[0], summary=summary, check_result=checks)
    if checks and checks.samples.failures:
        raise NotConvergedError(f"{evaluation['checks']['verdict']} {evaluation['checks']['advice']}", evaluation)
    for scored in evaluations if options.is_likelihood_required else ():
        failures = scored.table.partitions.list_failures()
        if failures or not scored["log_likelihood"]:
            cause = describe_failures(failures[:2]) or "every method broke down"
            raise NotConvergedError(
                f"log Z of {scored.model.name} is unreliable: {cause}. "
                "Try smaller images with --tile, or a model fitted with a larger --ridge.",
                evaluation,
            )
    return evaluation


def _check_models(models: list[Model], dataset: Dataset) -> None:
    """A covariate may belong to only one of the models."""
    used_names = {*model.distribution.structure.covariate_names for model in models}
    for model in models:
        model.check_dataset(dataset, used_names.difference(model.distribution.structure.covariate_names))


def _score_model(model: Model, dataset: Dataset, options: EvaluateOptions, context: RunContext) -> Evaluation:
    is_required = options.is_likelihood_required
    if is_required:
        model.check_has_likelihood()
    if is_required is None and len(model.components) > 1:
        is_required = True  # Every score of a mixture needs log Z, so the likelihood costs nothing more.
    table = score_dataset(model, dataset, context, is_likelihood_required=model.distribution.has_edges and is_required)
    summary = summarise_scores(table, has_independent_model=model.data.get("independent") is not None)
    summary |= {"data": dataset.summary.build_record()}
    return Evaluation(
        summary=summary, model=model, data_title=dataset.title, table=table, get_image_name=dataset.get_image_name
    )


def _warn_about_differences(evaluations: list[Evaluation]) -> None:
    (model, *baselines), evaluation = (scored.model for scored in evaluations), evaluations[0]
    training_share, share = model.data.get("ones", 0.5) or 0.0, evaluation["share_of_ones"]["mean"]
    if abs(training_share - 0.5) > _MIN_IMBALANCE and abs(1 - share - training_share) < abs(share - training_share) / 2:
        emit_warning(
            f"This data has {share:.0%} ones and the model's training data had {training_share:.0%}, so it may be "
            "the negative. If it is, specify --invert."
        )
    if model.data.get("masked") and not evaluation["data"]["masked"]:
        emit_warning("The model was fitted inside a mask, but every pixel is scored here. Specify --mask to match.")
    for baseline in baselines:
        readings = model.data.get("reading"), baseline.data.get("reading")
        for option in () if None in readings else ("invert", "transpose", "threshold", "foreground"):
            if len({str(reading.get(option)) for reading in readings if reading is not None}) > 1:
                emit_warning(
                    f"{baseline.name} was fitted with another --{option}, but is scored on the same images here."
                )
