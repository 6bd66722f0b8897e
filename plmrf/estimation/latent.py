"""The latent field of a short run: its correlation is fitted to the data's, and its pattern to the Euler number."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy import linalg, optimize

from plmrf.core.arrays import Floats, Integers, Pixels, Spins, convert_to_spins
from plmrf.core.options import Parameters
from plmrf.estimation.base import TrainingData
from plmrf.mrf.cliques import Cliques, build_pairs, list_long_offsets
from plmrf.mrf.latent import LatentField, Pattern
from plmrf.mrf.lattice import Lattice

_TILE_SITES, _SAMPLE_PIXELS = 2**18, 2**22
_LAGS = (1, 2, 3, 4, 6, 8, 11, 16, 22, 31, 45, 63)
_MIN_PAIRED_SHARE = 0.25  # of the pixels, for a lag to be used
# A wider kernel needs a larger torus, so it is used only if it reduces the error in the correlation by _MIN_GAIN.
_MAX_WIDTHS, _MIN_GAIN = frozendict({2: (4, 8, 16, 32, 64), 3: (4, 8, 11.3, 16)}), 0.004
_OCTAVE_COUNT, _MAX_LOG_ANISOTROPY = 2, 1.5
_ANGLES = np.linspace(0, 1, 17) ** 2 * np.pi / 2  # the arccosines of the tabulated Gaussian correlations
_TABLE_VALUE_COUNT = 2**19
_EULER_SPACINGS, _EULER_SHAPE = (1, 2, 4), (768, 768)
_EULER_FLOOR = 0.07  # An error below this times the squared surface density is noise.
_MIN_PATTERN_GAIN = 2  # by which cells or walls must reduce the Euler number's error, since blobs are cheaper


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class LatentProblem:
    """A variogram here is the share of unequal pairs at each lag, relative to that of independent pixels."""

    pattern: Pattern
    threshold: float
    table: Floats  # the variogram at each of _ANGLES
    lags: Integers  # (lag_count, data_ndim). Data with fewer axes than `ndim` holds slices.
    variogram: Floats
    ndim: int
    is_isotropic: bool

    def fit_field(self) -> LatentField:
        results = [self._fit_kernels(max_width) for max_width in _MAX_WIDTHS[self.ndim]]
        min_error = min(error for error, _ in results)
        latent = next(latent for error, latent in results if error <= min_error + _MIN_GAIN)
        # A narrow kernel of a small weight still roughens every edge.
        is_used = latent.weights > 1e-4 * np.minimum(latent.widths**2 + 0.01, 10)
        weights = latent.weights[is_used]
        return copy.replace(latent, widths=latent.widths[is_used], weights=weights / weights.sum())

    def compensate_sweeps(self, before: Pixels, after: Pixels) -> LatentProblem:
        """Return the problem whose solution has the data's variogram after sweeps that turn `before` into `after`."""
        shape = before.shape[-self.lags.shape[1] :]
        first, second = (
            _measure_variogram([convert_to_spins(images.reshape(-1, *shape))], self.lags)[0]
            for images in (before, after)
        )
        is_unwrapped = 2 * np.abs(self.lags).max(axis=1) <= min(shape)
        return copy.replace(self, variogram=(self.variogram - is_unwrapped * (second - first)).clip(0))

    def _fit_kernels(self, max_width: float) -> tuple[float, LatentField]:
        """Return the weighted error and the field of a least-squares fit."""
        # Sweeps add fine detail more easily than they remove it, so a coarse field gets none.
        widths = max_width / 2 ** np.arange(_OCTAVE_COUNT, -0.1, -0.5)
        widths = widths if max_width > _MAX_WIDTHS[self.ndim][0] else np.append(0, widths)
        lags = np.pad(self.lags, [(0, 0), (self.ndim - self.lags.shape[1], 0)])

        def build_latent(parameters: Floats) -> LatentField:
            weights, logarithm = parameters[: len(widths)], np.zeros((self.ndim, self.ndim))
            if not self.is_isotropic:
                logarithm[np.triu_indices(self.ndim)] = parameters[len(widths) :]
            anisotropy = linalg.expm(logarithm + logarithm.T)
            return LatentField(
                pattern=self.pattern,
                threshold=self.threshold,
                widths=widths,
                weights=weights / weights.sum(),
                anisotropy=anisotropy / np.linalg.eigvalsh(anisotropy)[-1],
            )

        def compute_residuals(parameters: Floats) -> Floats:
            angles = np.arccos(build_latent(parameters).compute_correlations(lags).clip(0, 1))
            residuals = (np.interp(angles, _ANGLES, self.table) - self.variogram) / np.sqrt(self.variogram + 0.01)
            return np.append(residuals, parameters[: len(widths)].sum() - 1)

        counts = len(widths), 0 if self.is_isotropic else self.ndim * (self.ndim + 1) // 2
        initial = np.append((widths + 0.01) / widths.sum(), np.zeros(counts[1]))
        bounds = np.repeat([[0, -_MAX_LOG_ANISOTROPY], [1, _MAX_LOG_ANISOTROPY]], counts, axis=1)
        solution = optimize.least_squares(compute_residuals, initial, bounds=bounds, max_nfev=40)
        return float(np.sqrt(np.mean(solution.fun**2))), build_latent(solution.x)


def create_latent_problem(data: TrainingData, rng: np.random.Generator) -> LatentProblem:
    """Return the problem for the pattern that comes nearest to the data's Euler number."""
    tiles = [batch.compute_spins() for batch in data.sample_tiles(_TILE_SITES, _SAMPLE_PIXELS)]
    lags = np.array(list_long_offsets(_LAGS, tiles[0].ndim - 1))
    (variogram, counts), expected = _measure_variogram(tiles, lags), _measure_euler_numbers(tiles)
    is_used, density = counts >= max(1, _MIN_PAIRED_SHARE * counts.max()), (1 + data.totals.means[0]) / 2

    def create_problem(pattern: Pattern) -> LatentProblem:
        threshold, table = _tabulate_variogram(pattern, density, rng)
        return LatentProblem(
            pattern=pattern,
            threshold=threshold,
            table=table,
            lags=lags[is_used],
            variogram=variogram[is_used],
            ndim=data.structure.ndim,
            is_isotropic=data.structure.parameters is Parameters.ISOTROPIC,
        )

    def measure_error(problem: LatentProblem) -> float:
        latent = problem.fit_field()
        plane = copy.replace(latent, anisotropy=np.linalg.inv(np.linalg.inv(latent.anisotropy)[-2:, -2:]))
        spins = convert_to_spins(plane.draw_images(1, _EULER_SHAPE, rng))
        error = np.abs(_measure_euler_numbers([spins]) - expected).sum() + _EULER_FLOOR * variogram[0] ** 2
        return float(error * (1 if latent.pattern is Pattern.BLOBS else _MIN_PATTERN_GAIN))

    return min(map(create_problem, Pattern), key=measure_error)


def _tabulate_variogram(pattern: Pattern, density: float, rng: np.random.Generator) -> tuple[float, Floats]:
    """Return the threshold that gives `density`, and the variogram at each of _ANGLES, by Monte Carlo."""
    first, second = rng.standard_normal((2, pattern.field_count, _TABLE_VALUE_COUNT // pattern.field_count), np.float32)
    threshold = float(np.quantile(pattern.compute_scores(first), 1 - density))
    weights = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32).T
    pixels = np.array([pattern.compute_scores(cosine * first + sine * second) > threshold for cosine, sine in weights])
    shares = (pixels != pixels[0]).mean(axis=1) + 1e-9 * _ANGLES
    return threshold, shares / shares[-1]


def _measure_variogram(tiles: Sequence[Spins], lags: Integers) -> tuple[Floats, Integers]:
    """Return the variogram and the pair count at each lag."""
    sums, counts = _sum_terms(tiles, build_pairs(lags.tolist(), lags.shape[1]))
    means = sums / counts.clip(1)
    return (1 - means[1:]) / max(1 - means[0] ** 2, 1e-9), counts[1:]


def _measure_euler_numbers(tiles: Sequence[Spins]) -> Floats:
    """Return the Euler number per pixel, in the plane of the last two axes, of the pixels at each spacing."""
    planes, numbers = [spins.reshape(-1, *spins.shape[-2:]) for spins in tiles], []
    for step in _EULER_SPACINGS:
        square = ((0, 0), (0, step), (step, 0), (step, step))
        sums, counts = _sum_terms(planes, (square[:2], square[::2], square), min_spin=0)
        numbers.append(sums / counts.clip(1) @ [1, -1, -1, 1] / step**2 * counts.all())
    return np.array(numbers)


def _sum_terms(tiles: Sequence[Spins], cliques: Cliques, min_spin: int = -1) -> Integers:
    """Return each term's sum, of the spins clipped at `min_spin`, and the count of its observed instances."""
    totals = np.zeros((2, 1 + len(cliques)), int)
    for spins in tiles:
        lattice = Lattice(spins.shape[1:], cliques)
        totals += [lattice.sum_terms(values).sum(axis=0) for values in (spins.clip(min_spin), np.abs(spins))]
    return totals
