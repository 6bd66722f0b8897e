"""The public `Model`: a distribution with the records of its training data and its fit."""

import math
import os
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from plmrf.core.arrays import Floats, Json, Shape, normalise_log_weights
from plmrf.core.context import RunContext
from plmrf.core.errors import InputError, check_limit, explain_size_limits
from plmrf.core.formatting import format_json, format_list, format_shape
from plmrf.core.limits import DEFAULT_SEED, MAX_SAMPLE_SITES
from plmrf.core.options import Method
from plmrf.core.validation import open_context
from plmrf.data.batch import Batch, join_slabs
from plmrf.data.config import ReadingOptions, TrainingRecord
from plmrf.data.dataset import Dataset
from plmrf.data.labels import format_label
from plmrf.data.opening import open_dataset
from plmrf.io.atomic import write_text
from plmrf.io.sources import Data
from plmrf.models.base import Component
from plmrf.models.document import Document, build_content, build_theta_content, create_distribution, parse_document
from plmrf.models.validation import MalformedError, parse_json
from plmrf.mrf.cliques import Offset, get_pair_offsets
from plmrf.mrf.lattice import Lattice
from plmrf.mrf.parameterisation import create_parameterisation
from plmrf.mrf.theta import Theta
lazy from plmrf.inference.results import LogPartition
lazy from plmrf.io.tables import write_table
lazy from plmrf.models.estimates import iterate_estimate_columns
lazy from plmrf.models.partitions import PartitionCache
lazy from plmrf.models.posterior import compute_log_joint

_HEADER_BYTES = 256


class Model:
    """A binary Markov random field on a grid, a mixture of them, or one such model per label.

    `Model.load(path)` reads a model file, and `Model({"theta": {"h": 0, "J": [0.4, 0.4]}})` takes the
    same content as a dict.
    """

    def __init__(self, content: Mapping[str, Any] | Document, name: str = "the model") -> None:
        try:
            document = content if isinstance(content, Document) else parse_document(content)
        except MalformedError as error:
            raise _build_load_error(name, error) from error
        self.name, self.distribution, self.data, self.fit = name, document.distribution, document.data, document.fit
        self.noise = document.noise  # the observation model, if `denoise` saved one

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Model:
        name = os.fspath(path)
        try:
            with open(path, "rb") as file:
                # A data file that is passed by mistake may be huge, and its first bytes already rule out a model.
                header = file.read(_HEADER_BYTES)
                return cls(parse_json(header + file.read() if b"{" in header or not header.strip() else header), name)
        except OSError as error:
            raise InputError(f"{name} cannot be opened: {error.strerror}. Check the path.") from error
        except MalformedError as error:
            raise _build_load_error(name, error) from error

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(path, self.to_json())

    def to_dict(self) -> Json:
        return build_content(Document(distribution=self.distribution, data=self.data, fit=self.fit, noise=self.noise))

    def to_json(self) -> str:
        return format_json(self.to_dict()) + "\n"

    def __repr__(self) -> str:
        if len(self.components) > 1:
            return f"<plmrf.Model of {len(self.components)} {self.parameters} components>"
        return f"<plmrf.Model {self.parameters} {format_shape(self.site_shape) or build_theta_content(self.theta)}>"

    def save_table(self, path: str | os.PathLike[str]) -> None:
        """Write each estimate and its standard error as CSV."""
        write_table(path, iterate_estimate_columns(self.distribution))

    def select_label(self, label: object) -> Model:
        """Return the model of one label."""
        text = format_label(label)
        matches = [name for name in self.labels if name == text] or [
            name for name in self.labels if _are_equal_numbers(name, text)
        ]
        if not matches:
            remedy = f"Its labels are {format_list(self.labels, 12)}" if self.labels else "Fit it with --by"
            raise InputError(f"{self.name} has no label {text}. {remedy}.")
        components = tuple(component for component in self.components if component.label == matches[0])
        # These records describe all labels together.
        data = {key: value for key, value in self.data.items() if key not in ("moments", "independent", "ones")}
        fit = {key: value for key, value in self.fit.items() if key not in ("objective", "free_parameters")}
        distribution = create_distribution(self.distribution.structure, components)
        model = Model(Document(distribution=distribution, data=data, fit=fit, noise=self.noise), self.name)
        model.log_partitions = self.log_partitions
        return model

    def log_prob(
        self,
        images: Data,
        *,
        mask: Data | None = None,
        covariates: Mapping[str, Data] | None = None,
        jobs: int | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Floats:
        """Return the log-likelihood of each image, in nats. log Z is computed once for each lattice."""
        with open_context(DEFAULT_SEED, jobs) as context:
            dataset = open_dataset(
                images, reading, mask=mask, covariates=covariates, jobs=context.jobs, training=self.training_record
            )
            return np.concatenate(
                self.map_log_joint(dataset, lambda batch, values: normalise_log_weights(values)[1], context)
            )

    def map_log_joint[Result](
        self,
        dataset: Dataset,
        function: Callable[[Batch, Floats], Result],
        context: RunContext,
        *,
        is_precise: bool = True,
    ) -> list[Result]:
        """Return `function(batch, log p(image, component))` for each batch."""
        self.check_dataset(dataset)
        self.check_has_likelihood()
        partitions = PartitionCache(self.log_partitions, context, is_required=True)

        def score_batch(batch: Batch) -> Result:
            self.build_lattice(batch.shape, dataset.get_image_name(batch.ids[0]))
            return function(
                batch, compute_log_joint(self.distribution, batch, partitions, context, is_precise=is_precise).values
            )

        def check_shape(shape: Shape) -> None:
            check_limit("the pixel count of a lattice for the likelihood", math.prod(shape), MAX_SAMPLE_SITES)

        with explain_size_limits(dataset.title, "Reduce the images with --tile or --select"):
            return dataset.scan(lambda batches: [*map(score_batch, join_slabs(batches, check_shape))])

    @property
    def components(self) -> tuple[Component, ...]:
        """Each has `theta`, `standard_errors`, `weight` and `label`. A plain model has one."""
        return self.distribution.components

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(part.label for part in self.components if part.label is not None))

    @property
    def theta(self) -> Theta:
        return self._get_only_component().theta

    @property
    def standard_errors(self) -> Theta | None:
        return self._get_only_component().standard_errors

    @property
    def offsets(self) -> tuple[Offset, ...]:
        return get_pair_offsets(self.distribution.structure.cliques)

    @property
    def parameters(self) -> str:
        return self.distribution.structure.parameters.value

    @property
    def is_fitted_by_likelihood(self) -> bool:
        return any(self.fit.get("method") == method for method in Method if method.is_likelihood)

    def check_has_likelihood(self) -> None:
        if not self.distribution.has_edges:
            raise InputError(f"{self.name} is stationary, so an image has no likelihood under it. Use --checks.")

    @property
    def site_shape(self) -> Shape:
        """The image shape that a per-pixel model requires; () for any other."""
        return self.distribution.components[0].theta.site_shape

    @property
    def shape(self) -> Shape | None:
        """The shape of the training images, if they had only one."""
        shape, structure = self.site_shape or tuple(map(int, self.data.get("shape") or ())), self.distribution.structure
        return shape if shape and not (structure.cliques and structure.ndim != len(shape)) else None

    @property
    def is_from_slices(self) -> bool:
        return self.fit.get("dimensions") == 3 and not self.distribution.has_edges

    @property
    def ndim(self) -> int:
        cliques = self.distribution.structure.cliques
        return len(cliques[0][0] if cliques else self.shape or (0, 0))

    @property
    def parameter_count(self) -> int:
        structure, recorded_count = self.distribution.structure, self.fit.get("free_parameters")
        if self.site_shape and self.data.get("masked"):
            # Version 0.1 counted the parameters outside the mask too. They are exactly 0.
            return sum(
                int(np.count_nonzero(component.theta.flatten_coefficients()))
                for component in self.distribution.components
            )
        if recorded_count is not None:
            return int(recorded_count)
        is_free = (
            structure.build_lattice(self.site_shape).compute_term_mask()
            if self.site_shape
            else np.ones(1 + len(structure.cliques), bool)
        )
        parameterisation = create_parameterisation(
            structure.parameters, structure.cliques, is_free, structure.covariate_names
        )
        return len(self.components) * (parameterisation.parameter_count + 1) - 1

    @cached_property
    def log_partitions(self) -> dict[str, LogPartition]:
        """The reliable values of log Z that are known, by the digest of their field."""
        return {
            digest: LogPartition(
                value=entry["value"], error=entry["error"], method_description=str(entry.get("method"))
            )
            for digest, entry in self.fit.get("log_z", {}).items()
        }

    @property
    def training_record(self) -> TrainingRecord:
        return TrainingRecord(name=self.name, record=self.data, ndim=self.ndim, shape=self.site_shape or None)

    def check_covariate_names(self, names: Collection[str]) -> None:
        expected_names = self.distribution.structure.covariate_names
        if missing_names := [name for name in expected_names if name not in names]:
            options = " ".join(f"--covariate {name}=FILE" for name in missing_names)
            raise InputError(f"{self.name} has covariates. Specify {options}.")
        if unknown_names := [name for name in names if name not in expected_names]:
            raise InputError(f"{self.name} has no covariate named {format_list(unknown_names)}. Remove it.")

    def check_dataset(self, dataset: Dataset, unused_covariate_names: Collection[str] = ()) -> None:
        dataset.config.check_boundary(self.distribution.structure.boundary)
        self.check_covariate_names([name for name in dataset.covariate_names if name not in unused_covariate_names])

    def build_lattice(self, shape: Shape, subject: str) -> Lattice:
        """Return the model's lattice at `shape`, which is the shape of `subject`."""
        if len(shape) != self.ndim or self.site_shape not in ((), shape):
            expected = f"{format_shape(self.site_shape)} images" if self.site_shape else f"{self.ndim}-D lattices"
            raise InputError(
                f"{self.name} is for {expected}, but {subject} is {format_shape(shape)}. Use a model of that shape."
            )
        return self.distribution.structure.build_lattice(shape).check_boundary()

    def _get_only_component(self) -> Component:
        if len(self.components) > 1:
            raise AttributeError(
                f"{self.name} has {len(self.components)} components. Use `components` or `select_label`."
            )
        return self.components[0]


def _are_equal_numbers(first: str, second: str) -> bool:
    try:
        return float(first) == float(second)
    except ValueError:
        return False


def _build_load_error(name: str, error: MalformedError) -> InputError:
    return InputError(f"{name} is not a usable model: {error}. {error.remedy}")
