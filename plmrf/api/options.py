"""The options that concern a model, which several functions share."""

import os

from plmrf.core.errors import OptionError
from plmrf.models.model import Model

type ModelSource = Model | str | os.PathLike[str]


def load_model(source: ModelSource, option: str = "model", label: object = None) -> Model:
    if not isinstance(source, Model | str | os.PathLike):
        raise OptionError(f"{option} must be a Model or the path of a model file, got {type(source).__name__}.")
    model = source if isinstance(source, Model) else Model.load(source)
    return model if label is None else model.select_label(label)
