"""The `data` and `fit` records of a model file. Their keys and stored values are part of the file format."""

from itertools import islice

import numpy as np

from plmrf.api.fit_options import FitPlan
from plmrf.core.arrays import Json
from plmrf.core.diagnostics import describe_failures
from plmrf.core.formatting import format_list
from plmrf.core.limits import MAX_COMPONENT_COUNT
from plmrf.core.options import Method
from plmrf.counts.design_matrix import TermTotals
from plmrf.data.dataset import Dataset
from plmrf.estimation.base import FitResult, MomentMatch
from plmrf.estimation.sandwich import StandardErrors
from plmrf.mrf.parameterisation import Parameterisation


def build_data_record(dataset: Dataset, totals: TermTotals) -> Json:
    sums, counts = (values.reshape(len(values), -1).sum(axis=1) for values in (totals.sums, totals.counts))
    # The Krichevsky–Trofimov estimate, (ones + ½) / (n + 1), is never 0 or 1.
    independent = ((totals.sums[0] + totals.counts[0]) / 2 + 0.5) / (totals.counts[0] + 1)
    return dataset.summary.build_record() | {
        "moments": (sums / np.maximum(counts, 1)).tolist(),
        "independent": independent.tolist(),
    }


def build_fit_record(plan: FitPlan, parameterisation: Parameterisation, result: FitResult) -> Json:
    objective = None if result.objective is None else float(result.objective)
    record: Json = {
        "method": (result.method or plan.method).value,
        "converged": not result.failures,
        "objective": objective,
    }
    if match := result.moment_match:
        record |= _build_moment_record(match) | {"log_likelihood": objective if plan.method.is_likelihood else None}
    if result.failures:
        record["problem"] = describe_failures(result.failures)
        if match:
            indices = np.argsort(-np.abs(match.residuals))[:4].tolist()
            residuals = [
                f"{parameterisation.get_parameter_name(index)} {match.residuals[index]:+.3g}" for index in indices
            ]
            record["problem"] += f". The largest moment residuals are {format_list(residuals)}"
    log_partitions = {
        digest: {"value": float(entry.value), "error": float(entry.error), "method": entry.method_description}
        for digest, entry in islice(result.log_partitions.items(), MAX_COMPONENT_COUNT)
    }
    return record | {
        **({"block": list(plan.block_shape)} if plan.method is Method.COMPOSITE else {}),
        **({"cd_steps": plan.sweep_count} if plan.method is Method.CONTRASTIVE_DIVERGENCE else {}),
        **({"dimensions": 3} if plan.is_from_slices else {}),
        "ridge": plan.ridge,
        "field": plan.structure.has_bias,
        "free_parameters": max(1, len(result.components)) * (parameterisation.parameter_count + 1) - 1,
        "standard_errors": result.standard_errors and _build_error_record(result.standard_errors),
        **({"log_z": log_partitions} if log_partitions else {}),
    }


def _build_moment_record(match: MomentMatch) -> Json:
    record = {"moment_gap": float(np.abs(match.residuals).max())}
    if match.sample_count is None:
        return record | {"moments_by": "exact marginals", "tolerance": match.tolerance}
    return record | {"moments_by": f"{match.sample_count} fresh samples", "tolerance_in_deviations": match.tolerance}


def _build_error_record(errors: StandardErrors) -> Json:
    if errors.values is None:
        return {"reason": errors.description}
    grid = {"count": errors.group_count, "runs": errors.grid[0], "blocks": list(errors.grid[1:])} if errors.grid else {}
    return {"groups": errors.description, **grid}
