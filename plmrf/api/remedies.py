"""Turns the typed errors of the numerical layers into messages that name the data and the options to change."""

from collections.abc import Iterator
from contextlib import contextmanager

from plmrf.api.fit_options import FitOptions, FitPlan
from plmrf.core.errors import (
    CollinearCovariatesError,
    InputError,
    InsufficientDataError,
    MixedShapesError,
    NotIdentifiableError,
    UnboundedOptimumError,
    UnsupportedModelError,
    explain_size_limits,
)
from plmrf.core.formatting import format_list
from plmrf.core.options import Method
from plmrf.data.dataset import Dataset
from plmrf.io.write import build_mixed_shapes_error


def suggest_remedy(plan: FitPlan, options: FitOptions) -> str:
    """Return what to try after a fit that did not converge."""
    if plan.method in (Method.PSEUDOLIKELIHOOD, Method.PROBABILITY_FLOW):
        return "a larger --ridge"
    if plan.method is Method.SHORT_RUN:
        return (
            "fewer fixed options, or a larger --budget"
            if options.auto
            else "--auto, a smaller --radius or a larger --ridge"
        )
    if plan.structure.is_stationary:
        return "--method short-run, which needs no equilibrium, or a larger --budget"
    return "a larger --ridge, a larger --budget or smaller images (--tile)"


@contextmanager
def explain_fit_errors(dataset: Dataset, method: str = "") -> Iterator[None]:
    title = dataset.title
    try:
        with explain_size_limits(title, "Reduce the data with --tile or --select, or specify a smaller model"):
            yield
    except UnboundedOptimumError as error:
        names = f" ({format_list(error.args)} would diverge)" if error.args else ""
        raise InputError(
            f"The objective has no finite maximum on {title}{names}: some pixels are constant, or always follow their "
            "neighbours or covariates, as in perfectly smooth masks. Specify a --ridge above 0, such as --ridge 1."
        ) from None
    except NotIdentifiableError as error:
        raise InputError(
            f"{format_list(error.args)} is not identifiable from {title}: other values fit it equally well. "
            "Specify more varied data, fewer offsets, or --ridge."
        ) from None
    except CollinearCovariatesError as error:
        name, *others = error.args
        raise InputError(
            f"The covariate {name} is collinear with {format_list(others) or 'h'} on {title}. Remove one covariate. "
            "In a per-pixel model, a covariate must vary between images."
        ) from None
    except UnsupportedModelError as error:
        raise InputError(
            f"--method {method} cannot fit {title}: it does not support {error}. Use --method likelihood."
        ) from None
    except InsufficientDataError as error:
        raise InputError(f"{title} {error}.") from None
    except MixedShapesError as error:
        images = [(dataset.get_image_name(ids), shape) for ids, shape in error.args]
        raise build_mixed_shapes_error(
            "The images of a per-pixel fit", *images, remedy="Specify --parameters shared, or --tile"
        ) from None
