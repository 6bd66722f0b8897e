"""Learn grid Markov random fields from binary images, and generate, classify and restore images with them."""

lazy from plmrf.api.classify import Classification, classify
lazy from plmrf.api.denoise import Restoration, denoise
lazy from plmrf.api.evaluate import evaluate
lazy from plmrf.api.fit import fit
lazy from plmrf.api.loading import load_images
lazy from plmrf.api.sample import sample
lazy from plmrf.core.errors import InputError, NotConvergedError, Notice, OptionError, PlmrfError
lazy from plmrf.evaluation.result import Evaluation
lazy from plmrf.models.model import Model

__version__ = "0.2.0"

__all__ = [
    "Classification",
    "Evaluation",
    "InputError",
    "Model",
    "NotConvergedError",
    "Notice",
    "OptionError",
    "PlmrfError",
    "Restoration",
    "classify",
    "denoise",
    "evaluate",
    "fit",
    "load_images",
    "sample",
]
