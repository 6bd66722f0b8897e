"""scikit-learn estimators. They need the `sklearn` extra."""

import math
from typing import Any, Self

import numpy as np

from plmrf.core.errors import describe_extra_installation

try:
    from joblib import effective_n_jobs  # type: ignore[import-untyped]
    from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ImportError(f"plmrf.sklearn needs scikit-learn. {describe_extra_installation('sklearn')}") from error

from plmrf.api.classify import classify
from plmrf.api.fit import fit
from plmrf.api.sample import sample
from plmrf.core.arrays import Array, Floats, Shape
from plmrf.core.errors import InputError, OptionError


class _BaseMRF(BaseEstimator):  # type: ignore[misc]
    """X is (image_count, rows, columns), or (image_count, pixel_count) with `shape`, which is square by default.

    The other parameters are the options of `plmrf fit`. The fitted `plmrf.Model` is `model_`.
    """

    def __init__(  # noqa: PLR0913
        self,
        *,
        shape: Shape | None = None,
        parameters: str = "per-pixel",
        radius: float = 1,
        components: int = 1,
        ridge: float | None = None,
        method: str = "likelihood",
        threshold: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.shape = shape
        self.parameters = parameters
        self.radius = radius
        self.components = components
        self.ridge = ridge
        self.method = method
        self.threshold = threshold
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    @property
    def _jobs(self) -> int:
        return effective_n_jobs(self.n_jobs)

    def _draw_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _fit_model(self, X: Array, labels: Array | None = None) -> Self:
        images = self._reshape_images(X)
        self.model_ = fit(
            images,
            shape=images.shape[1:],
            parameters=self.parameters,
            radius=self.radius,
            components=self.components,
            ridge=self.ridge,
            method=self.method,
            threshold=self.threshold,
            by=labels,
            seed=self._draw_seed(),
            jobs=self._jobs,
        )
        return self

    def _validate_images(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        return self._reshape_images(validate_data(self, X, reset=False, allow_nd=True))

    def _reshape_images(self, X: Array) -> Array:
        shape = self.shape or (X.shape[1:3] if X.ndim > 2 else (math.isqrt(X.shape[1]),) * 2)
        if math.prod(shape) != X[0].size:
            raise OptionError(
                f"X has {X[0].size} pixels per image, which does not match shape={self.shape}. Set shape."
            )
        return X.reshape(len(X), *shape)


class MRFDensity(DensityMixin, _BaseMRF):  # type: ignore[misc]
    """A Markov random field, or a mixture of them, as a density estimator."""

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._fit_model(validate_data(self, X, allow_nd=True))

    def score_samples(self, X: Any) -> Floats:
        """Return the log-likelihood of each image."""
        images = self._validate_images(X)
        return self.model_.log_prob(images, shape=images.shape[1:], jobs=self._jobs)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> Array:
        """Return (n_samples, rows, columns) of 0/1."""
        check_is_fitted(self, "model_")
        return sample(self.model_, n_samples, seed=self._draw_seed(), jobs=self._jobs)


class MRFClassifier(ClassifierMixin, _BaseMRF):  # type: ignore[misc]
    """A generative classifier with one field, or one mixture, per class."""

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, allow_nd=True)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class. Use MRFDensity, or add images of another class.")
        return self._fit_model(X, indices)

    def predict_proba(self, X: Any) -> Floats:
        images = self._validate_images(X)
        return classify(self.model_, images, shape=images.shape[1:], jobs=self._jobs).probabilities

    def predict(self, X: Any) -> Array:
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]
