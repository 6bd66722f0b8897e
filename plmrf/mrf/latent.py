"""Thresholded Gaussian fields, from which the short runs of a texture model start."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
lazy from scipy import fft

from plmrf.core.arrays import Array, Floats, Index, Pixels, Shape

_NEGLIGIBLE_AMPLITUDE = 1e-6  # relative to the largest. A smooth field needs random numbers for few frequencies.
_CELL_FIELD_COUNT = 4  # enough for three walls to meet in a plane, and four in a volume


class Pattern(StrEnum):
    """What the ones are. A cell is where one of several Gaussian fields clearly exceeds the others."""

    BLOBS = "blobs"
    CELLS = "cells"
    WALLS = "walls"

    @property
    def field_count(self) -> int:
        return 1 if self is Pattern.BLOBS else _CELL_FIELD_COUNT

    def compute_scores(self, values: Floats) -> Floats:
        """(field_count, ...) → (...): the quantity that is compared with the threshold."""
        if self is Pattern.BLOBS:
            return values[0]
        largest, second = np.maximum(*values[:2]), np.minimum(*values[:2])
        for others in values[2:]:
            largest, second = np.maximum(largest, others), np.maximum(second, np.minimum(largest, others))
        return largest - second if self is Pattern.CELLS else second - largest


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class LatentField:
    """Independent Gaussian fields with the correlation Σ weight · exp(−rᵀ·anisotropy⁻¹·r / 2·width²) at lag r.

    A pixel is 1 where the pattern's score exceeds `threshold`. The weights sum to 1, and a width of 0 is white noise.
    """

    pattern: Pattern
    threshold: float
    widths: Floats
    weights: Floats
    anisotropy: Floats  # (ndim, ndim), positive definite, with a largest eigenvalue of 1

    @property
    def correlation_range(self) -> int:
        """The distance beyond which the correlation is below 10⁻⁵."""
        return math.ceil(5 * self.widths.max())

    def compute_correlations(self, lags: Array) -> Floats:
        """`lags` is (..., ndim)."""
        squared_lengths = np.vecdot(lags @ np.linalg.inv(self.anisotropy), lags)
        terms = zip(np.maximum(self.widths, 1e-3), self.weights)
        return np.asarray(sum(weight * np.exp(squared_lengths / (-2 * width**2)) for width, weight in terms))

    def compute_spectrum(self, shape: Shape) -> Floats:
        """Return the eigenvalues of the correlation matrix on a torus, in the layout of `rfftn`."""
        axes = [*map(fft.fftfreq, shape[:-1]), fft.rfftfreq(shape[-1])]
        frequencies = np.ix_(*(2 * np.pi * values.astype(np.float32) for values in axes))
        squares = sum(
            np.float32(entry) * frequencies[row] * frequencies[column]
            for (row, column), entry in np.ndenumerate(self.anisotropy)
        )
        multiplicities, spectrum = np.where(axes[-1] % 0.5 == 0, 1, 2), np.zeros_like(squares)
        for width, weight in zip(self.widths.tolist(), self.weights):
            term = np.exp(squares * (width**2 / -2))
            total = term.sum(axis=tuple(range(len(shape) - 1)), dtype=float) @ multiplicities
            spectrum += term * np.float32(weight * math.prod(shape) / total)
        return spectrum

    def draw_values(
        self, image_count: int, shape: Shape, rng: np.random.Generator, *, has_exact_spectrum: bool = False
    ) -> Floats:
        """Return float32 (field_count, image_count, *shape): the Gaussian fields on a torus.

        With `has_exact_spectrum`, only the phases are random, so each image has the correlation, not only their mean.
        """
        amplitudes = np.sqrt(self.compute_spectrum(shape) * (math.prod(shape) / 2))
        is_used = amplitudes > _NEGLIGIBLE_AMPLITUDE * amplitudes.max()
        # A real image's transform is Hermitian where the last frequency is its own negative.
        planes = [0, shape[-1] // 2][: 2 - shape[-1] % 2]
        mirror: Index = np.ix_(*(-np.arange(side) for side in shape[:-1]), planes)
        values = np.empty((self.pattern.field_count, image_count, *shape), np.float32)
        for images in values:
            noise = np.zeros((image_count, *amplitudes.shape), np.complex64)
            noise[:, is_used] = rng.standard_normal((image_count, 2 * is_used.sum()), np.float32).view(np.complex64)
            noise[..., planes] = (noise[..., planes] + noise[:, *mirror].conj()) / math.sqrt(2)
            noise *= amplitudes * math.sqrt(2) / (np.abs(noise) + 1e-6) if has_exact_spectrum else amplitudes
            images[:] = fft.irfftn(noise, shape, overwrite_x=True)
        return values

    def draw_images(self, image_count: int, shape: Shape, rng: np.random.Generator) -> Pixels:
        return self.threshold_values(self.draw_values(image_count, shape, rng))

    def threshold_values(self, values: Floats) -> Pixels:
        return (self.pattern.compute_scores(values) > self.threshold).view(np.uint8)
