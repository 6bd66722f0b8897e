"""The morphology and the time of texture models, beside a thresholded Gaussian field with the data's correlation.

`python -m benchmarks.textures PATH...` measures the 2-D images at each path in place of the generated ones.
"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy import fft, ndimage, spatial, special

import plmrf
from benchmarks.harness import format_duration

OPTIONS = {"boundary": "stationary", "parameters": "isotropic", "radius": 3, "cliques": "2x2"}
WINDOW_SIDE, MAX_LAG = 64, 48


def generate_discs(rng):
    images, (rows, columns) = np.zeros((16, 512, 512), np.uint8), np.ogrid[:512, :512]
    for image in images:
        for row, column, radius in rng.uniform([-30, -30, 10], [542, 542, 30], (rng.poisson(110), 3)):
            image[np.hypot(rows - row, columns - column) < radius] = 1
    return images


def generate_foam(rng):
    """The cells of Voronoi tessellations."""
    pixels = np.indices((512, 512)).reshape(2, -1).T
    distances = [spatial.KDTree(rng.uniform(-40, 552, (300, 2))).query(pixels, 2)[0] for _ in range(8)]
    return (np.diff(distances).reshape(8, 512, 512) > 4).astype(np.uint8)


def generate_rock_slices(rng):
    """The pores between overlapping spheres."""
    return (ndimage.distance_transform_edt(rng.random((280, 280, 280)) > 7e-4)[12:-12:16, 12:-12, 12:-12] > 8).astype(
        np.uint8
    )


def draw_gaussian_field(images, count, shape, rng):
    """Invert the effect of thresholding on the radial correlation, and filter white noise to that correlation."""
    density, lags = images.mean(), np.arange(1, min(MAX_LAG, images.shape[-1] * 3 // 4))
    shares = [np.mean([np.mean(x[:, lag:] != x[:, :-lag]) for x in (images, images.mT)]) for lag in lags]
    angles = np.linspace(0, 3, 3000)
    correlations = np.cos(np.interp(shares, 4 * special.owens_t(special.ndtri(density), np.tan(angles / 2)), angles))
    distances = np.sqrt(sum(np.ix_(*((fft.fftfreq(side) * side) ** 2 for side in shape))))
    spectrum = fft.rfftn(np.interp(distances, [0, *lags, 2 * lags[-1]], [1, *correlations, 0])).real.clip(0)
    # The measured correlation is noisy, and its spectrum's floor would roughen every edge, so the baseline gets the
    # low-pass cutoff that best matches the data's surface.
    frequencies = np.sqrt(sum(np.ix_(*(fft.fftfreq(side) ** 2 for side in shape))))[..., : shape[-1] // 2 + 1]
    transform = fft.rfftn(rng.standard_normal((count, *shape), np.float32), shape)

    def threshold_field(cutoff, part=slice(None)):
        values = fft.irfftn(transform[part] * np.sqrt(spectrum * (frequencies < cutoff), dtype=np.float32), shape)
        return values > np.quantile(values.ravel()[::7], 1 - density)

    def measure_error(cutoff):
        sample = threshold_field(cutoff, slice(4))
        return abs(np.mean(sample[..., 1:] != sample[..., :-1]) - shares[0])

    return threshold_field(min(np.geomspace(0.03, 1, 8), key=measure_error)).astype(np.uint8)


def cut_windows(images):
    """A volume gives its slices along all three axes."""
    if images.ndim == 4:
        images = np.concatenate([np.moveaxis(images, axis, 1).reshape(-1, *images.shape[2:]) for axis in (1, 2, 3)])
    rows, columns = (side // WINDOW_SIDE for side in images.shape[1:])
    grid = images[:, : rows * WINDOW_SIDE, : columns * WINDOW_SIDE].reshape(-1, rows, WINDOW_SIDE, columns, WINDOW_SIDE)
    return grid.swapaxes(2, 3).reshape(-1, WINDOW_SIDE, WINDOW_SIDE)


def print_morphology(name, source, images, timing=""):
    windows = cut_windows(images)
    across, down = windows[:, :, 1:] & windows[:, :, :-1], windows[:, 1:] & windows[:, :-1]
    counts = [values.sum(dtype=int) for values in (windows, across, down, across[:, 1:] & across[:, :-1])]
    density, euler_number = windows.mean(), np.dot([1, -1, -1, 1], counts) / len(windows)
    shares = [np.mean([np.mean(x[:, lag:] != x[:, :-lag]) for x in (windows, windows.mT)]) for lag in (4, 8)]
    correlations = ", ".join(f"{1 - share / (2 * density * (1 - density)):.2f}" for share in shares)
    is_thin = (windows[:, 1:-1] != windows[:, 2:]) & (windows[:, 1:-1] != windows[:, :-2])
    cells = (
        name,
        source,
        f"{density:.3f}",
        f"{euler_number:.1f}",
        correlations,
        f"{is_thin.sum() / len(windows):.1f}",
        timing,
    )
    print(f"| {' | '.join(cells)} |", flush=True)


def compare_methods(name, images, rng, *, is_volume=False):
    count, shape = (1, (128,) * 3) if is_volume else (64, (512, 512))
    print_morphology(f"{name}, in 3-D" if is_volume else name, "data", images)
    start = time.perf_counter()
    samples = draw_gaussian_field(images, count, shape, rng)
    print_morphology("", "Gaussian field", samples, format_duration(time.perf_counter() - start))
    start = time.perf_counter()
    model = plmrf.fit(images, **OPTIONS, dimensions=len(shape))
    middle = time.perf_counter()
    samples = plmrf.sample(model, count, shape=shape, density=images.mean() if is_volume else None)
    print_morphology(
        "", "plmrf", samples, " + ".join(map(format_duration, (middle - start, time.perf_counter() - middle)))
    )


def main(paths=()):
    print("| texture | source | density | Euler number | correlation at lags 4, 8 | chords of 1 pixel | time |")
    print("|---|---|--:|--:|--:|--:|--:|")
    rng = np.random.default_rng(0)
    plmrf.fit(generate_foam(rng)[:1, :64, :64], boundary="stationary")  # loads the kernels
    for path in paths:
        for is_volume in (False, True):
            compare_methods(Path(path).stem, plmrf.load_images(path), rng, is_volume=is_volume)
    if not paths:
        compare_methods("discs of radius 10 to 30", generate_discs(rng), rng)
        compare_methods("Voronoi foam", generate_foam(rng), rng)
        compare_methods("pores between spheres", generate_rock_slices(rng), rng, is_volume=True)


if __name__ == "__main__":
    main(sys.argv[1:])
