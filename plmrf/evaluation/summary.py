"""The JSON summary of a score table."""

from collections import defaultdict

import numpy as np

from plmrf.core.arrays import Json
from plmrf.evaluation.scores import ScoreTable

SCORES = ("log_pseudolikelihood", "log_likelihood")


def summarise_scores(table: ScoreTable, *, has_independent_model: bool) -> Json:
    totals: dict[str, float] = defaultdict(float)
    minima: dict[str, float] = {}
    maxima: dict[str, float] = {}
    image_count = 0
    for columns in table.iterate_columns():
        image_count += len(columns.pop("ids"))
        for name, values in columns.items():
            totals[name] += float(values.sum())
            minima[name] = float(np.fmin.reduce(values, initial=minima.get(name, np.inf)))
            maxima[name] = float(np.fmax.reduce(values, initial=maxima.get(name, -np.inf)))
    pixel_count, row_count = totals["pixel_count"], totals["row_count"]

    def summarise_total(name: str, count: float) -> Json:
        return {"total": totals[name], "per_image": totals[name] / image_count, "per_pixel": totals[name] / count}

    def summarise_range(name: str, suffix: str = "") -> Json:
        return {f"min{suffix}": minima[name + suffix], f"max{suffix}": maxima[name + suffix]}

    def summarise_score(name: str, count: float) -> Json:
        return summarise_total(name, count) | summarise_range(name) | summarise_range(name, "_per_pixel")

    log_likelihood = independent = None
    if table.partitions.is_enabled:
        log_likelihood = summarise_score("log_likelihood", pixel_count) | {
            "error_per_image": totals["log_likelihood_error"] / image_count
        }
    if has_independent_model:
        independent = {
            "log_likelihood": summarise_total("independent_log_likelihood", pixel_count),
            "error_rate": totals["independent_error_count"] / pixel_count,
        }
    return {
        "images": image_count,
        "pixels": int(pixel_count),
        "log_pseudolikelihood": summarise_score("log_pseudolikelihood", row_count) if row_count else None,
        "log_likelihood": log_likelihood,
        "error_rate": {"mean": totals["error_count"] / row_count, **summarise_range("error_rate")}
        if row_count
        else None,
        "share_of_ones": {"mean": totals["one_count"] / pixel_count, **summarise_range("share_of_ones")},
        "independent": independent,
        "log_z": [
            {
                "shape": list(entry.field.lattice.shape),
                "value": float(result.value),
                "error": float(result.error),
                "method": result.method_description,
                "sure": not result.failures,
                "images": entry.image_count,
                "image_ranges": entry.image_ranges,
            }
            for entry in table.partitions.entries
            if entry.image_count and (result := entry.log_partition)
        ],
    }
