"""A whole `plmrf fit` process against a process that only loads the same files."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import plmrf
from benchmarks.harness import (
    PLMRF,
    assert_close,
    generate_ising_images,
    print_header,
    print_row,
    run_process,
    time_interleaved,
)

PILLOW_LOOP = """
import glob, sys, numpy, PIL.Image
print(sum(numpy.count_nonzero(numpy.asarray(PIL.Image.open(path))) for path in glob.glob(sys.argv[1] + "/*.png")))
"""
TIFFFILE_LOOP = """
import sys, numpy, tifffile
print(sum(numpy.count_nonzero(page.asarray()) for page in tifffile.TiffFile(sys.argv[1]).pages))
"""


def enlarge_mask(image, factor):
    """The result compresses as real masks do. A few isolated pixels keep θ finite."""
    large = image.repeat(factor, 0).repeat(factor, 1)
    large[::97, ::89] ^= 1
    return large


def save_pngs(directory, stack):
    directory.mkdir()
    for index, image in enumerate(stack):
        Image.fromarray(image * 255).save(directory / f"{index}.png", compress_level=3)
    return directory


def compare_with_loop(job, baseline, loop, path):
    model = path.parent / "model.json"
    model.touch()
    fit = partial(run_process, PLMRF, "fit", path, "-q", "-o", model)
    times, results = time_interleaved(
        partial(run_process, sys.executable, "-c", loop, path), partial(fit, "--jobs", 1), fit, timeout=8
    )
    data = plmrf.Model.load(model).data
    assert_close(job, data["ones"] * data["pixels"], int(results[0]), 0.5)
    print_row(f"{job}, `--jobs 1`", baseline, times[0], times[1])
    print_row(f"{job}, all cores", baseline, times[0], times[2])


def main():
    print_header()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        compare_with_loop(
            "20,000 PNGs of 28×28",
            "Pillow loop",
            PILLOW_LOOP,
            save_pngs(directory / "a", generate_ising_images(20_000, 28, 28)),
        )
        masks = (enlarge_mask(image, 8) for image in generate_ising_images(200, 256, 256))
        compare_with_loop("200 PNGs of 2,048×2,048", "Pillow loop", PILLOW_LOOP, save_pngs(directory / "b", masks))
        scan = np.array([enlarge_mask(image, 4) for image in generate_ising_images(400, 256, 256)]) * 255
        for compression in (None, "lzw", "zlib"):
            tifffile.imwrite(directory / "scan.tif", scan, compression=compression)
            job = f"TIFF, 400 pages of 1,024×1,024, {compression or 'uncompressed'}"
            compare_with_loop(job, "tifffile loop", TIFFFILE_LOOP, directory / "scan.tif")
        binary = generate_ising_images(20_000, 28, 28).reshape(-1, 784)
        grey = binary * np.random.default_rng(0).integers(128, 256, binary.shape)
        tables = {
            "0 or 1": (binary, "%d"),
            "0.0 or 1.0": (binary, "%.1f"),
            "whole numbers": (grey, "%d"),
            "decimals of any length": (grey / 255, "%g"),
        }
        for kind, (table, number_format) in tables.items():
            np.savetxt(path := directory / "table.csv", table, number_format, ",")
            jobs = partial(np.loadtxt, path, delimiter=","), partial(plmrf.load_images, path, shape="28x28", jobs=1)
            times, (expected, actual) = time_interleaved(*jobs)
            assert_close(kind, actual.ravel(), expected.ravel() > 0, 0)
            print_row(f"`load_images`, CSV of 20,000×784, {kind}", "`numpy.loadtxt`", *times)
