"""A paired comparison of two models on the same images."""

import math

import numpy as np

from plmrf.core.arrays import Json
from plmrf.core.statistics import compute_student_factor
from plmrf.counts.blocks import GROUP_COUNT
from plmrf.evaluation.result import Evaluation
from plmrf.evaluation.summary import SCORES

_DEPENDENCE_RATIO = 1.5  # Runs of independent images exceed this variance ratio with a probability of about 1%.


def compare_models(model: Evaluation, baseline: Evaluation) -> Json:
    """Return the baseline's scores and the differences, model − baseline, so that a positive one favours the model."""
    evaluations = {"model": model, "baseline": baseline}
    counts = {role: evaluation.model.parameter_count for role, evaluation in evaluations.items()}
    # Different neighbourhoods leave out different pixels around unobserved ones, so their sums are not comparable.
    is_comparable = {"log_pseudolikelihood": _count_rows(model) == _count_rows(baseline), "log_likelihood": True}
    return {
        **{name: baseline[name] for name in SCORES},
        "error_rate": baseline["error_rate"] and baseline["error_rate"]["mean"],
        "difference": {
            name: _compute_difference(name, model, baseline)
            if model[name] and baseline[name] and is_comparable[name]
            else None
            for name in SCORES
        },
        "parameters": counts,
        "aic": {
            role: evaluation["log_likelihood"] and 2 * counts[role] - 2 * evaluation["log_likelihood"]["total"]
            for role, evaluation in evaluations.items()
        },
    }


def _count_rows(evaluation: Evaluation) -> float:
    return sum(columns["row_count"].sum() for columns in evaluation.table.iterate_columns())


def _compute_difference(name: str, model: Evaluation, baseline: Evaluation) -> Json:
    image_count, total = model["images"], model[name]["total"] - baseline[name]["total"]
    run_sums, sum_of_squares, first_index = np.zeros(GROUP_COUNT), 0.0, 0
    for first, second in zip(model.table.iterate_columns(), baseline.table.iterate_columns()):
        residuals = first[name] - second[name] - total / image_count
        run_sums += np.bincount(
            (first_index + np.arange(len(residuals))) * GROUP_COUNT // image_count, residuals, GROUP_COUNT
        )
        sum_of_squares, first_index = sum_of_squares + residuals @ residuals, first_index + len(residuals)
    error = None
    if image_count > 1:
        variance, degrees = sum_of_squares / (image_count - 1) / image_count, image_count - 1
        run_variance = run_sums @ run_sums / image_count**2 * GROUP_COUNT / (GROUP_COUNT - 1)
        if run_variance > _DEPENDENCE_RATIO * variance:
            variance, degrees = run_variance, GROUP_COUNT - 1
        log_z_error = sum(evaluation[name].get("error_per_image", 0) for evaluation in (model, baseline))
        error = math.hypot(math.sqrt(variance) * compute_student_factor(degrees), log_z_error)
    return {"total": total, "per_image": total / image_count, "standard_error": error}
