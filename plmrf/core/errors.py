"""Exceptions and warnings. A public error's message states the finding and the remedy."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))


class PlmrfError(Exception):
    """The base class of every error that plmrf raises deliberately."""

    exit_status = 1


class InputError(PlmrfError, ValueError):
    """The data, a model or an output path is invalid."""


class OptionError(PlmrfError, ValueError):
    """An option is malformed, or conflicts with another."""

    exit_status = 2


class NotConvergedError(PlmrfError):
    """A result failed its convergence diagnostics. `result` holds it for inspection."""

    exit_status = 3

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class FitInterrupted(KeyboardInterrupt):
    """An interrupt during a fit. `result` holds the model of the last iterate."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


class Notice(UserWarning):
    """Information about a result that is still correct."""


def emit_warning(message: str) -> None:
    """Issue a `Notice`, attributed to the first caller outside the package."""
    warnings.warn(message, Notice, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


# The numerical layers raise the errors below. `api.remedies` adds the name of the data and the options to change.


class SizeLimitError(Exception):
    def __init__(self, quantity: str, value: int, limit: int) -> None:
        super().__init__(f"{quantity} is {value:,}, and the limit is {limit:,}")


class UnboundedOptimumError(Exception):
    """The objective has no finite maximum. `args` are the names of the diverging parameters, if known."""


class NotIdentifiableError(Exception):
    """The objective is constant along a combination of the parameters named by `args`."""


class CollinearCovariatesError(Exception):
    """The covariates named by `args` are collinear with each other or with the bias."""


class MixedShapesError(Exception):
    """A computation needs one image shape. `args` are two pairs of an image's ids and its shape."""


class UnsupportedModelError(Exception):
    """An estimator declines the feature that the message names."""


class InsufficientDataError(Exception):
    """The data cannot support the model. The message is a clause that follows the data's name."""


def describe_extra_installation(extra: str) -> str:
    return f"Run `pip install '.[{extra}]'` in a clone of plmrf, or `pip install 'plmrf[{extra}] @ git+URL'`."


def check_limit(quantity: str, value: int, limit: int) -> None:
    if value > limit:
        raise SizeLimitError(quantity, value, limit)


@contextmanager
def explain_size_limits(subject: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except SizeLimitError as error:
        raise InputError(f"{subject} is too large: {error}. {remedy}.") from None
