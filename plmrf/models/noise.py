"""Observation models of a hidden Markov random field: how a stored value arises from a pixel's class."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from plmrf.core.arrays import Array, Floats, Json
from plmrf.models.validation import check_keys, parse_numbers, require_condition

_MIN_RELATIVE_DEVIATION = 1e-3  # of the contrast. A class of one value would have an unbounded likelihood.


@dataclass(frozen=True, slots=True, kw_only=True)
class FlipNoise:
    """A pixel of class c is stored as 1 − c with probability `rates[c]`."""

    kind: ClassVar[str] = "flip"
    rates: tuple[float, float]

    @classmethod
    def estimate_noise(cls, values: Array, posteriors: Floats) -> Self:
        """`posteriors` is the probability that each of `values` has class 1."""
        weights = np.array([1 - posteriors, posteriors], float)
        first, second = ((weights * [values, 1 - values]).sum(axis=1) + 0.5) / (weights.sum(axis=1) + 1)
        return cls(rates=(float(first), float(second)))

    @property
    def is_valid(self) -> bool:
        return min(self.rates) >= 0 and sum(self.rates) < 1

    def compute_log_odds(self, values: Array) -> Floats:
        rates = np.array(self.rates)
        with np.errstate(divide="ignore"):
            return (np.log([rates[1], 1 - rates[1]]) - np.log([1 - rates[0], rates[0]]))[values]

    def flatten_parameters(self) -> Floats:
        """Return the parameters, on a scale comparable to θ's."""
        return np.array(self.rates)

    def describe_parameters(self) -> str:
        return f"flip rate {self.rates[0]:.2%} of zeros and {self.rates[1]:.2%} of ones"


@dataclass(frozen=True, slots=True, kw_only=True)
class GaussianNoise:
    """A pixel of class c is stored as a normal variate with `means[c]` and `deviations[c]`."""

    kind: ClassVar[str] = "gaussian"
    means: tuple[float, float]
    deviations: tuple[float, float]

    @classmethod
    def estimate_noise(cls, values: Array, posteriors: Floats) -> Self:
        weights = np.array([1 - posteriors, posteriors], float) + 1e-12
        weights /= weights.sum(axis=1, keepdims=True)
        means = weights @ values
        deviations = np.sqrt(np.vecdot(weights, (values - means[:, None]) ** 2))
        deviations = np.maximum(deviations, _MIN_RELATIVE_DEVIATION * abs(means[1] - means[0]))
        return cls(means=(float(means[0]), float(means[1])), deviations=(float(deviations[0]), float(deviations[1])))

    @property
    def is_valid(self) -> bool:
        return min(self.deviations) > 0 and self.means[0] != self.means[1]

    def compute_log_odds(self, values: Array) -> Floats:
        """Values are clipped at the extremum of the quadratic, so that the wider class does not win both tails."""
        contrast = self.means[1] - self.means[0]
        positions, (first, second) = (
            (values - np.float64(self.means[0])) / contrast,
            (contrast / np.array(self.deviations)) ** 2,
        )
        if first != second:
            extremum = second / (second - first)
            positions = np.maximum(positions, extremum) if first > second else np.minimum(positions, extremum)
        return (first * positions**2 - second * (positions - 1) ** 2 + np.log(second / first)) / 2

    def flatten_parameters(self) -> Floats:
        return np.array(self.deviations) / abs(self.means[1] - self.means[0])

    def describe_parameters(self) -> str:
        classes = (f"class {c} is {self.means[c]:.5g} ± {self.deviations[c]:.3g}" for c in (0, 1))
        return f"Gaussian, {' and '.join(classes)}"


type Noise = FlipNoise | GaussianNoise

_KINDS = frozendict(flip=(FlipNoise, ("rates",)), gaussian=(GaussianNoise, ("means", "deviations")))


def build_noise_content(noise: Noise) -> Json:
    return {"kind": noise.kind} | {key: list(values) for key, values in asdict(noise).items()}


def parse_noise(content: Any) -> Noise:
    require_condition(
        isinstance(content, dict) and content.get("kind") in list(_KINDS), '"noise.kind" must be "flip" or "gaussian"'
    )
    noise_type, keys = _KINDS[content["kind"]]
    check_keys(content, ("kind", *keys), "noise.")
    values = {key: parse_numbers(content.get(key), f"noise.{key}", np.inf) for key in keys}
    require_condition(
        all(pair.shape == (2,) for pair in values.values()), '"noise" needs two numbers per key, one per class'
    )
    noise = noise_type(**{key: tuple(pair.tolist()) for key, pair in values.items()})
    require_condition(noise.is_valid, '"noise" has a value out of range')
    return noise
