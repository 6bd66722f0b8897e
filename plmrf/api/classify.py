"""`classify`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from plmrf.api.options import ModelSource, load_model
from plmrf.core.arrays import Array, Floats, Json, normalise_log_weights
from plmrf.core.context import RunContext
from plmrf.core.errors import InputError, emit_warning
from plmrf.core.formatting import format_list
from plmrf.core.limits import DEFAULT_SEED
from plmrf.core.validation import open_context
from plmrf.data.batch import Batch
from plmrf.data.config import ReadingOptions
from plmrf.data.dataset import Dataset
from plmrf.data.labels import format_labels, sort_labels
from plmrf.data.opening import LabelData, open_dataset
from plmrf.io.sources import Data
from plmrf.io.tables import write_table
from plmrf.models.model import Model


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Classification:
    labels: list[str]  # the model's labels, or its components' indices if it has none
    probabilities: Floats  # (image_count, len(labels))
    sources: list[str]
    true_labels: Array | None = None

    @property
    def predicted(self) -> Array:
        return np.array(self.labels)[self.probabilities.argmax(axis=1)]

    @property
    def summary(self) -> Json:
        """What `plmrf classify --json` prints. `confusion[i][j]` counts the images of label i predicted as j."""
        true_labels = [] if self.true_labels is None else self.true_labels.tolist()
        labels = [*self.labels, *sort_labels(set(true_labels).difference(self.labels))]
        predicted, indices = self.probabilities.argmax(axis=1), {label: index for index, label in enumerate(labels)}
        confusion = np.zeros((len(labels), len(labels)), int)
        np.add.at(confusion, (np.array([indices[label] for label in true_labels] or [0]), predicted), 1)
        return {
            "images": len(predicted),
            "labels": labels,
            "predicted": confusion.sum(axis=0).tolist(),
            "accuracy": float(confusion.trace() / len(predicted)) if true_labels else None,
            "confusion": confusion.tolist() if true_labels else None,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        columns = {"source": np.array(self.sources, object), "label": self.predicted}
        columns |= {} if self.true_labels is None else {"true_label": self.true_labels}
        write_table(
            path, [columns | {f"p({label})": values for label, values in zip(self.labels, self.probabilities.T)}]
        )


def classify(  # noqa: PLR0913
    model: ModelSource,
    data: Data,
    *,
    labels: LabelData | None = None,
    mask: Data | None = None,
    covariates: Mapping[str, Data] | None = None,
    seed: int = DEFAULT_SEED,
    jobs: int | None = None,
    **reading: Unpack[ReadingOptions],
) -> Classification:
    """Return each image's posterior probability of each label. The keywords are the options of `plmrf classify`."""
    model = load_model(model)
    with open_context(seed, jobs) as context:
        dataset = open_dataset(
            data,
            reading,
            mask=mask,
            covariates=covariates,
            labels=labels,
            jobs=context.jobs,
            training=model.training_record,
        )
        return classify_dataset(model, dataset, context)


def classify_dataset(model: Model, dataset: Dataset, context: RunContext) -> Classification:
    component_labels = [str(index) if part.label is None else part.label for index, part in enumerate(model.components)]
    if len(labels := list(dict.fromkeys(component_labels))) < 2:
        raise InputError(f"{model.name} has only one class. Fit a model with --by or --components.")
    membership = np.array(component_labels)[:, None] == labels

    def classify_batch(batch: Batch, log_joint: Floats) -> tuple[Floats, Array, Array]:
        true_labels = np.zeros(0, str) if batch.labels is None else format_labels(batch.labels)
        return normalise_log_weights(log_joint)[0] @ membership, batch.ids, true_labels

    parts = model.map_log_joint(dataset, classify_batch, context, is_precise=False)
    probabilities, ids, true_labels = map(np.concatenate, zip(*parts))
    if unknown_labels := sort_labels(set(true_labels.tolist()).difference(labels)):
        emit_warning(f"{model.name} has no label {format_list(unknown_labels)}, so those images count as errors.")
    return Classification(
        labels=labels,
        probabilities=probabilities,
        sources=[*map(dataset.get_image_name, ids)],
        true_labels=true_labels if len(true_labels) else None,
    )
