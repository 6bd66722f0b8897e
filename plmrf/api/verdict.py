"""The `checks` record of an evaluation: the verdict in words, its advice, and the statistics behind it."""

from plmrf.core.arrays import Json
from plmrf.core.diagnostics import describe_failures
from plmrf.core.formatting import format_list
from plmrf.evaluation.checks import CheckResult, Envelope
from plmrf.evaluation.result import Evaluation
from plmrf.models.model import Model

_LEAST_LIKELY_COUNT = 10


def build_check_record(checks: CheckResult, evaluation: Evaluation) -> Json:
    score = "log_likelihood" if evaluation["log_likelihood"] else "log_pseudolikelihood"
    least_likely = evaluation.find_extreme_images(f"{score}_per_pixel", _LEAST_LIKELY_COUNT)
    verdict, advice = _describe_verdict(checks, evaluation.model)
    if checks.checked_share < 1:
        verdict += f" Only the commonest sizes were checked, which hold {checks.checked_share:.0%} of the pixels."
    samples = checks.samples
    return {
        "passes": checks.is_passing,
        "verdict": verdict,
        "advice": advice,
        "data_images": len(checks.data_spins),
        "shape": list(checks.data_spins.shape[1:]),
        "sampler": {
            "method": samples.method_descriptions[0],
            "samples": len(samples.values),
            "equilibrium": samples.is_checked and not samples.failures,
        },
        "statistics": {name: _build_envelope_record(envelope) for name, envelope in checks.envelopes.items()},
        "calibration": checks.calibration,
        "least_likely": [{"source": name, "score": score, "per_pixel": value} for name, value in least_likely],
    }


def _build_envelope_record(envelope: Envelope) -> Json:
    return {
        "title": envelope.title,
        "labels": envelope.labels,
        "data": envelope.data_means.tolist(),
        "model": envelope.model_means.tolist(),
        "low": (envelope.model_means - envelope.half_widths).tolist(),
        "high": (envelope.model_means + envelope.half_widths).tolist(),
        "difference": (envelope.model_means - envelope.data_means).tolist(),
        "z_score": envelope.z_scores.tolist(),
        "inside": envelope.is_inside,
    }


def _describe_verdict(checks: CheckResult, model: Model) -> tuple[str, str]:
    failed_titles = format_list([envelope.title for envelope in checks.envelopes.values() if not envelope.is_inside], 6)
    if checks.samples.failures:
        return (
            f"No verdict: the samples did not reach equilibrium, because {describe_failures(checks.samples.failures)}.",
            "Check smaller images with --tile, or fit with --auto, which gives weaker couplings.",
        )
    if not failed_titles:
        return (
            "The model fits: its samples match the data in every statistic checked.",
            "Confirm it on held-out images, or try a simpler model and compare with --baseline.",
        )
    advice = "Fit with --auto, which selects a model by held-out likelihood and matches the data's moments."
    if not model.distribution.has_edges:
        advice = "Fit with --auto --boundary stationary, which selects a model by these statistics."
    if checks.envelopes["moments"].is_inside:
        return (
            f"The model fits in part. Its samples match the mean and the pair moments, but differ in: {failed_titles}.",
            advice,
        )
    if model.is_fitted_by_likelihood:
        advice = "These images differ from the training data. Check how they are read, or fit the model to them."
    return f"The model does not fit. Its samples differ from the data in: {failed_titles}.", advice
