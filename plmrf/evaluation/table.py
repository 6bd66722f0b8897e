"""An evaluation's scores as a table of text."""

from plmrf.core.arrays import Json
from plmrf.evaluation.summary import SCORES

_UNKNOWN = "-"


def build_score_table(summary: Json) -> list[list[str]]:
    """Return the rows, the header first. Scores are in nats, and higher is better."""
    independent, baseline = summary["independent"], summary["baseline"]
    columns = {"model": _build_column(summary, summary["error_rate"] and summary["error_rate"]["mean"])}
    if independent:
        # Independent pixels have no neighbours, so their two scores are equal.
        columns["independent pixels"] = _build_column(
            dict.fromkeys(SCORES, independent["log_likelihood"]), independent["error_rate"]
        )
    if baseline:
        columns["baseline"] = _build_column(baseline, baseline["error_rate"])
        columns["model - baseline"] = {
            _format_label(score, "per_image"): _format_difference(difference)
            for score, difference in baseline["difference"].items()
            if difference
        }
        for role in ("model", "baseline"):
            columns[role]["parameters"] = f"{baseline['parameters'][role]:,}"
            columns[role]["AIC"] = _UNKNOWN if baseline["aic"][role] is None else f"{baseline['aic'][role]:.1f}"
    return [
        ["", *columns],
        *([label, *(cells.get(label, "") for cells in columns.values())] for label in columns["model"]),
    ]


def build_difference_table(checks: Json) -> list[list[str]]:
    """Return the most significant entry of each statistic, with the size of its difference beside its z-score."""
    rows = [["statistic", "data", "model", "difference", "z-score"]]
    for record in checks["statistics"].values():
        index = max(range(len(record["labels"])), key=lambda index: abs(record["z_score"][index]))
        data, model, difference, z_score = (record[key][index] for key in ("data", "model", "difference", "z_score"))
        title = record["title"] + (f": {record['labels'][index]}" if len(record["labels"]) > 1 else "")
        relative = f" ({difference / abs(data):+.0%})" if abs(difference) < 10 * abs(data) else ""
        rows.append([title, f"{data:.4g}", f"{model:.4g}", f"{difference:+.3g}{relative}", f"{z_score:+.1f}"])
    return rows


def _build_column(scores: Json, error_rate: float | None) -> dict[str, str]:
    cells = {
        _format_label(score, unit): f"{scores[score][unit]:.{digit_count}f}" if scores[score] else _UNKNOWN
        for score in SCORES
        for unit, digit_count in (("total", 2), ("per_image", 3), ("per_pixel", 5))
    }
    return cells | {"pixels predicted wrongly": _UNKNOWN if error_rate is None else f"{error_rate:.2%}"}


def _format_difference(difference: Json) -> str:
    error = "" if difference["standard_error"] is None else f" ± {difference['standard_error']:.2g}"
    return f"{difference['per_image']:+.6g}{error}"


def _format_label(score: str, unit: str) -> str:
    return f"{score}, {unit}".replace("_", " ")
