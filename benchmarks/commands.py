"""Time and peak memory of whole commands, over formats, models, outputs and sizes."""

import gzip
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import psutil
import tifffile
from PIL import Image
from scipy.io import savemat

import plmrf
from benchmarks.harness import (
    PLMRF,
    SAMPLE_DATA,
    create_model,
    format_duration,
    generate_ising_images,
    generate_textures,
)
from benchmarks.reading import save_pngs

STACKS = {
    "tiny": (1, 32, 32),
    "usual": (3000, 100, 100),
    "tenfold": (30_000, 100, 100),
    "million": (1_000_000, 8, 8),
    "huge": (1, 20_000, 20_000),
    "strips": (100, 1, 1_000_000),
    "4GB": (400_000, 100, 100),
}
# Baselines that only load, or save, the same pixels.
LOAD = "import numpy as n; n.load('{}.npy')"
STREAM = "import numpy; f = open('4GB.npy', 'rb')\nwhile f.read(2**22): pass"
PILLOW = "import glob, numpy as n, PIL.Image as I; [n.asarray(I.open(p)) for p in glob.glob('{}')]"
FORMATS = {
    "usual.npz": "import numpy as n; n.load('usual.npz')['arr_0']",
    "usual.mat --shape 100x100": "import scipy.io as s; s.loadmat('usual.mat')",
    "usual-idx3-ubyte.gz": "import gzip, numpy; gzip.open('usual-idx3-ubyte.gz').read()",
    "usual.raw --shape 100x100": "import numpy as n; n.fromfile('usual.raw', 'u1')",
    "usual.csv --shape 100x100": "import numpy as n; n.loadtxt('usual.csv', 'u1', delimiter=',')",
    "usual.tif": "import tifffile as t; t.imread('usual.tif')",
    "pngs": PILLOW.format("pngs/*"),
    "bmps": PILLOW.format("bmps/*"),
    "pngs.zip": "import zipfile as z, numpy as n, PIL.Image as I; a = z.ZipFile('pngs.zip')\n"
    "[n.asarray(I.open(a.open(p))) for p in a.namelist()]",
}
SAVE = LOAD.format("usual").replace("n.load", "images = n.load") + "; "
OUTPUTS = {
    "out.npy": SAVE + "n.save('b.npy', images)",
    "out.npz": SAVE + "n.savez_compressed('b.npz', images)",
    "out.tif": SAVE + "import tifffile as t; t.imwrite('b.tif', images * 255)",
    "out.png": SAVE + "import PIL.Image as I; I.fromarray(images.reshape(-1, 5000) * 255).save('b.png')",
    "out": SAVE + "import PIL.Image as I; [I.fromarray(a * 255).save(f'b/{i}.png') for i, a in enumerate(images)]",
}
MODELS = {
    "shared": "",
    "eight": "--neighbours 8",
    "torus": "--boundary periodic",
    "wide": "--radius 3",
    "pixels": "--parameters per-pixel",
    "volume": "--volume",
    "masked": "--mask mask.npy",
    "sloped": "--covariate x=x.npy",
}


TEXTURE = "--boundary stationary --parameters isotropic --radius 3 --cliques 2x2"
# Each job at a usual size, and at ten times that.
JOBS = [
    line.format(count=count, side=side, depth=depth)
    for count, side, depth in ((2000, 316, 60), (20_000, 1000, 130))
    for line in (
        "fit boots.npy --select :{count} --by labels.npy --parameters per-pixel -o classes.json",
        "classify classes.json boots.npy --select :{count} -o out.csv",
        "fit boots.npy --select :{count} --parameters per-pixel --components 4 --radius 2 -o mixture.json",
        "evaluate mixture.json boots.npy --select :{count}",
        "sample mixture.json -n {count} -o out.npy",
        "denoise noisy.npy --select :,:{side},:{side} -o out.npy",
        f"fit texture.npy --select :,:{{side}},:{{side}} {TEXTURE} -o texture.json",
        "sample texture.json --shape {side}x{side} -o out.npy",
        "fit texture.npy --select :,:{side},:{side} --dimensions 3 --radius 2 --cliques 2x2 -o rock.json",
        "sample rock.json -n 1 --shape {depth}x{depth}x{depth} --density 0.4 -o out.npy",
    )
]


def measure_process(*arguments):
    """Return the seconds and the peak resident megabytes of the fastest of a few runs."""
    runs = []
    while len(runs) < 3 and sum(seconds for seconds, _ in runs) < 2:
        start, peak = time.perf_counter(), 0
        child = psutil.Popen(arguments, stdout=subprocess.DEVNULL)
        while child.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.004)
        if child.returncode:
            raise SystemExit(f"{' '.join(arguments)} failed")
        runs.append((time.perf_counter() - start, peak / 1e6))
    return min(runs)


def print_command_row(line, baseline=None, note=""):
    seconds, peak = measure_process(PLMRF, *line.split(), "-q")
    baseline_text = format_duration(measure_process(sys.executable, "-c", baseline)[0]) if baseline else ""
    print(
        f"| `{' '.join(line.split())}`{note} | {format_duration(seconds)} | {peak:.0f} MB | {baseline_text} |",
        flush=True,
    )


def save_stack(name, shape):
    """Large stacks repeat a block of samples, since drawing is not what is timed."""
    block = generate_ising_images(min(shape[0], 3000), min(shape[1], 2000), shape[2])
    stack = np.lib.format.open_memmap(f"{name}.npy", "w+", np.uint8, shape)
    for first in range(0, shape[0], len(block)):
        for top in range(0, shape[1], block.shape[1]):
            stack[first : first + len(block), top : top + block.shape[1]] = block[: shape[0] - first]


def save_formats(images):
    np.savez_compressed("usual.npz", images)
    savemat("usual.mat", {"images": images})
    Path("usual-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 2051, *images.shape) + images.tobytes(), 3)
    )
    images.tofile("usual.raw")
    np.savetxt("usual.csv", images.reshape(len(images), -1), "%d", ",")
    tifffile.imwrite("usual.tif", images, compression="zlib")
    shutil.make_archive("pngs", "zip", save_pngs(Path("pngs"), images))
    for directory in ("bmps", "b"):
        Path(directory).mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image * 255).save(f"bmps/{index}.bmp")
    rows, columns = np.indices(images.shape[1:])
    np.save("mask.npy", np.hypot(rows - 50, columns - 50) < 48)
    np.save("x.npy", np.sin(rows / 9) + columns / 50)


def save_jobs_inputs():
    rng, boots = np.random.default_rng(0), plmrf.load_images(SAMPLE_DATA / "boots_train.npz")
    labels = np.arange(10 * len(boots)) % 4
    np.save("labels.npy", labels)
    images = np.array([np.rot90(image, label) for image, label in zip(np.tile(boots, (10, 1, 1)), labels)])
    np.save("boots.npy", images)
    np.save("texture.npy", texture := generate_textures(4, 1000, 1000, width=3, noise_share=0))
    np.save("noisy.npy", texture[:1] ^ (rng.random(texture.shape[1:]) < 0.1))


def main():
    print("| command | time | peak memory | only loading and saving |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        create_model(-0.03, [0.3, 0.25]).save("warm.json")
        for name, shape in STACKS.items():
            save_stack(name, shape)
            baseline = STREAM if name == "4GB" else LOAD.format(name)
            print_command_row(f"fit {name}.npy", baseline, f" ({'×'.join(f'{side:,}' for side in shape)})")
            print_command_row(f"evaluate warm.json {name}.npy", baseline)
            if name != "4GB":
                print_command_row(f"sample warm.json -n {shape[0]} --shape {shape[1]}x{shape[2]} -o out.npy")
            if name != "usual":
                Path(f"{name}.npy").unlink()
        save_formats(np.load("usual.npy"))
        for source, baseline in FORMATS.items():
            print_command_row(f"fit {source}", baseline)
        for output, baseline in OUTPUTS.items():
            print_command_row(f"convert usual.npy -o {output}", baseline)
        for name, options in MODELS.items():
            rasters = options if name in ("masked", "sloped") else ""
            print_command_row(f"fit usual.npy {options} -o {name}.json")
            print_command_row(f"evaluate {name}.json usual.npy {rasters}")
            print_command_row(f"sample {name}.json {'--shape 40x40x40' if name == 'volume' else rasters} -o out.npy")
        print_command_row("fit usual.npy --method likelihood")
        print_command_row("evaluate shared.json usual.npy --per-image out.csv --report out.html")
        print_command_row("sample shared.json --given usual.npy --select :100 --noise 0.1 --mean -o out.npy")
        save_jobs_inputs()
        for line in JOBS:
            print_command_row(line)
