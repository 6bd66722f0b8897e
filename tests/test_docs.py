"""The manual's examples run, its links resolve, and its command reference is current."""

import gzip
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from reference import draw_labelled_images, generate_blobs, generate_images
from scipy import ndimage

import plmrf

ROOT = Path(__file__).parent.parent


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


def run_shell(script):
    if not shutil.which("sh"):
        pytest.skip("the examples need a POSIX shell")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(["sh", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)


def run_recipe(keyword):
    (script,) = (block for block in extract_code_blocks("docs/recipes.md", "sh") if keyword in block.splitlines()[0])
    return run_shell(script)


def test_readme_commands(working_directory):
    shutil.copytree(ROOT / "sample_data", "sample_data")
    result = run_shell(*extract_code_blocks("README.md", "sh"))
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"log likelihood, per image +(\S+)", result.stdout)[1]) >= -75.5
    assert all((working_directory / name).exists() for name in ("report.html", "samples.png", "look.png"))


@pytest.mark.parametrize(("page", "truth"), [("README.md", [0.35, 0.2]), ("docs/python.md", [0.3, 0.3])])
def test_python_examples_recover_theta(page, truth, monkeypatch):
    monkeypatch.chdir(ROOT)
    namespace = {}
    exec(*extract_code_blocks(page, "python"), namespace)
    assert np.all(np.abs(namespace["model"].theta.J - truth) < 4 * namespace["model"].standard_errors.J)


def test_recipe_for_a_benchmark_table(working_directory, rng):
    for name in ("train", "test"):
        np.savez(f"{name}.npz", draw_labelled_images(rng, 400)[0])
    row = re.search(r"log likelihood, per image +(.*)", run_recipe("train.npz").stdout)[1]
    mixture, independent, single, difference = map(float, row.split()[:4])
    # The images' entropy is log 2 for the class, and 0.4227 for each pixel.
    assert mixture == pytest.approx(-np.log(2) - 36 * 0.4227, abs=0.7)
    assert (independent < single < mixture, difference) == (True, pytest.approx(mixture - single, abs=0.002))


def test_recipe_for_a_classifier(working_directory, rng):
    for name in ("train", "t10k"):
        images, labels = draw_labelled_images(rng)
        header = struct.pack(">4I", 2051, *images.shape)
        Path(f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + (255 * images).tobytes()))
        Path(f"{name}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2I", 2049, 60) + bytes(labels.tolist()))
        )
    assert "accuracy 100.00% on 60 images" in run_recipe("train-images").stdout
    assert Path("ones.png").exists()


def test_recipe_for_a_temperature_scan(working_directory):
    models = [plmrf.Model({"theta": {"h": 0, "J": [1 / T] * 2}, "boundary": "periodic"}) for T in (3, 5)]
    spins = np.concatenate([2 * plmrf.sample(model, 50, shape=(16, 16)).astype(int) - 1 for model in models])
    np.savez("lattices.npz", spins=spins, temperature=np.repeat([3, 5], 50))
    assert run_recipe("lattices.npz").returncode == 0
    temperatures, estimates, errors = np.loadtxt(
        "scan.csv", delimiter=",", quotechar='"', skiprows=1, usecols=(0, 2, 3)
    )[1::3].T
    assert np.all(np.abs(estimates - 1 / temperatures) < 4 * errors)


def test_recipe_for_a_noisy_scan(working_directory, rng):
    volume = generate_blobs(rng, 20, 24, 24)
    tifffile.imwrite("noisy.tif", (volume + rng.normal(0, 0.5, volume.shape)).astype(np.float32), imagej=True)
    assert run_recipe("noisy.tif").returncode == 0
    assert np.mean((tifffile.imread("clean.tif") > 0) != volume) < 0.03
    assert np.mean((tifffile.imread("probability.tif") > 0.5) != volume) < 0.03


def test_recipe_for_a_scan(working_directory, rng):
    tifffile.imwrite("scan.tif", 255 * generate_images(rng, 20, 24, 24), imagej=True)
    assert run_recipe("convert scan.tif").returncode == 0
    depth, *_ = plmrf.Model.load("rock.json").theta.J[::-1]
    assert abs(depth) < 0.05


def test_recipe_for_a_rock(working_directory, rng):
    slices = ndimage.gaussian_filter(rng.normal(size=(40, 64, 64)), (0, 1.5, 1.5), mode="wrap")
    slices = slices > np.quantile(slices, 0.8)
    tifffile.imwrite("slices.tif", slices, photometric="minisblack")
    Path("wells.csv").write_text("".join(f"{depth},5,7,{int(depth < 3)}\n" for depth in range(20)))
    assert run_recipe("slices.tif").returncode == 0
    (volume,) = tifffile.imread("rock.tif") > 0
    assert (volume.shape, np.flatnonzero(volume[:20, 5, 7]).tolist()) == ((128,) * 3, [0, 1, 2])
    surfaces = [np.diff(volume, axis=axis).mean() for axis in range(3)]
    assert [volume.mean(), *surfaces] == pytest.approx([0.2, *[np.diff(slices).mean()] * 3], rel=0.04)


def test_recipe_for_a_presence_map(working_directory, rng):
    surveyed, altitude = rng.random((30, 14)) < 0.9, rng.normal(900, 200, (30, 14))
    presence = generate_images(rng, 30, 14) | (altitude > 1100)
    rasters = {"surveyed": surveyed, "presence": presence, "altitude": altitude, "rain": rng.random((30, 14))}
    profile = {"height": 30, "width": 14, "count": 1, "dtype": "float32", "nodata": np.nan, "crs": "EPSG:27700"}
    transform = rasterio.Affine(100, 0, 400_000, 0, -100, 300_000)
    for name, values in rasters.items():
        with rasterio.open(f"{name}.tif", "w", transform=transform, **profile) as file:
            file.write(np.where(surveyed | (name == "surveyed"), values, np.nan), 1)
    result = run_recipe("rasters=")
    assert result.returncode == 0, result.stderr
    with rasterio.open("probability.tif") as file:
        probabilities = file.read(1, masked=True)
        assert (file.transform, file.crs) == (transform, "EPSG:27700")
    assert np.array_equal(~probabilities.mask, surveyed)
    assert probabilities[altitude > 1100].mean() > probabilities[altitude < 900].mean() + 0.1


def test_recipe_for_masks_names_the_outlier(working_directory, rng):
    for directory in ("trusted", "masks"):
        Path(directory).mkdir()
        for index, mask in enumerate(generate_images(rng, 3, 6, 6).repeat(8, 1).repeat(8, 2)):
            Image.fromarray(mask).save(f"{directory}/{index}.png")
    assert run_recipe("fit trusted/").returncode == 0
    assert run_recipe("masks/").returncode == 0
    Image.fromarray(generate_images(rng, 48, 48)).save("masks/speckled.png")
    result = run_recipe("masks/")
    assert result.returncode == 4
    assert "speckled.png" in result.stderr


def test_command_reference_is_current():
    script = ROOT / "docs/reproduce/reference.py"
    output = subprocess.run([sys.executable, "-X", "utf8", script], capture_output=True, encoding="utf-8").stdout
    assert output.split() == (ROOT / "docs/commands.md").read_text("utf-8").split(), "run `make figures`"


def test_links_resolve():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), ROOT / "sample_data/README.md"]
    links = [
        page.parent / link for page in pages for link in re.findall(r"]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert len(links) > 15
    assert [link for link in links if not link.exists()] == []
