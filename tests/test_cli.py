"""Outputs, exit statuses and reproducibility of the commands."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from reference import generate_images

import plmrf
from plmrf.core import progress
from plmrf.core.parallel import map_ordered, run_parallel


@pytest.fixture
def data(working_directory, rng):
    np.save("data.npy", images := generate_images(rng, 12, 20, 24))
    return images


def test_model_is_written_to_stdout_and_summary_to_stderr(run_cli, data):
    result = run_cli("fit data.npy")
    assert json.loads(result.stdout)["data"]["shape"] == [20, 24]
    assert f"read 12 images of 20x24; the higher of 0 and 1 is 1; {data.mean():.1%} ones" in result.stderr
    assert run_cli("fit data.npy -q").stderr == ""


@pytest.mark.parametrize(
    ("line", "status", "expected_message"),
    [
        ("fit missing.npy -o old.json", 1, "missing.npy does not exist"),
        ("fit empty -o old.json", 1, "empty holds no image"),
        ("fit data.npy -o data.npy", 1, "one of the inputs"),
        ("fit data.npy -o nowhere/model.json", 1, "cannot be written"),
        ("fit data.npy -o empty", 1, "is a directory"),
        ("fit data.npy --radius 500 -o old.json", 2, "limit"),
        ("fit data.npy --radius 2 --neighbours 8", 2, "one of them"),
        ("fit data.npy --ridge nan", 2, "--ridge"),
        ("fit data.npy --select 50:", 1, "leaves nothing"),
        ("fit data.npy --offset 0,12 --boundary periodic", 1, "periodic side"),
        ("evaluate pixels.json data.npy", 1, "pixels.json is for 2x2 images, but data.npy"),
        ("evaluate model.json data.npy --per-image model.json", 1, "one of the inputs"),
        ("evaluate data.npy model.json", 1, "not a usable model"),
        ("sample model.json -o out.npy", 1, "--shape"),
        ("sample model.json --shape 4096x4096 -n 1000000000 -o out.npy", 1, "limit"),
        ("sample model.json --shape 9x9 --start ones -o out.npy", 2, "--sweeps"),
        ("sample model.json --given data.npy -o out.npy", 1, "--known or --noise"),
    ],
)
def test_bad_input_gets_a_message_and_changes_nothing(
    run_cli, working_directory, data, write_model_file, line, status, expected_message
):
    for directory in ("empty", "existing"):
        (working_directory / directory).mkdir()
    Image.fromarray(data[0]).save("existing/image.png")
    (working_directory / "old.json").write_text("old")
    write_model_file()
    write_model_file("pixels.json", h=[[0, 0], [0, 0]])

    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in working_directory.rglob("*")}

    before = read_files()
    assert expected_message in run_cli(line, status=status).stderr
    assert read_files() == before


@pytest.mark.parametrize(
    "line",
    [
        "fit big.npy -o out.json",
        "fit big.npy --select :600 --radius 2 -o out.json",
        "fit big.npy --parameters per-pixel -o out.json",
        "evaluate model.json big.npy --no-likelihood --per-image out.csv",
        "sample model.json --shape 64x64 -n 1200 --sweeps 5 -o out.npz",
        "sample model.json --shape 90x90 -n 40 -o out.tif",
        "sample model.json --shape 16x16 -n 5000 -o out.npy",
    ],
)
def test_output_is_independent_of_jobs(run_cli, working_directory, write_model_file, rng, line):
    np.save("big.npy", rng.integers(0, 2, (2500, 64, 64), np.uint8))
    write_model_file(h=0.001, J=[0.6, 0.6])
    outputs = set()
    for jobs in (1, 3):
        run_cli(f"{line} --jobs {jobs}")
        outputs.add((working_directory / line.split()[-1]).read_bytes())
    assert len(outputs) == 1


def test_samples_depend_on_the_seed():
    model = plmrf.Model({"theta": {"h": 0, "J": [0.2, 0.2]}})
    assert not np.array_equal(*(plmrf.sample(model, shape="9x9", seed=seed) for seed in (0, 1)))


def test_memory_is_bounded_by_a_batch(run_cli, rng):
    np.save("big.npy", np.broadcast_to(generate_images(rng, 256, 256), (2000, 256, 256)))
    tracemalloc.start()
    run_cli("fit big.npy --jobs 1 -o model.json")
    run_cli("evaluate model.json big.npy --jobs 1")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 256 * 256 / 3


def test_small_fit_imports_no_heavy_library(data):
    command = [sys.executable, "-X", "importtime", "-m", "plmrf", "fit", "data.npy"]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "numpy" in imported
    assert not imported & {"numba", "numpy.random", "rasterio", "scipy", "PIL", "tifffile", "tqdm", "matplotlib"}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_fit_is_saved_and_init_continues_it(run_cli, working_directory, rng, signal_number):
    np.save("data.npy", generate_images(rng, 64, 48, 48))
    script = "import plmrf.core.progress as p; p.LOG_INTERVAL_SECONDS = 0; from plmrf.__main__ import main; main()"
    arguments = [
        "fit",
        "data.npy",
        "--radius",
        "2",
        "--parameters",
        "per-pixel",
        "--method",
        "likelihood",
        "-o",
        "model.json",
    ]
    with subprocess.Popen([sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE, text=True) as process:
        assert any("residual" in line and "tolerance" in line for line in process.stderr)
        process.send_signal(signal_number)
        assert "--init model.unconverged.json" in process.stderr.read()
    assert process.returncode == 130
    assert {path.name for path in working_directory.iterdir()} == {"data.npy", "model.unconverged.json"}
    assert not plmrf.Model.load("model.unconverged.json").fit["converged"]
    run_cli("fit data.npy --init model.unconverged.json --method pseudolikelihood -o model.json")
    assert plmrf.Model.load("model.json").theta.J.shape == (6, 48, 48)


def test_an_error_cancels_the_other_tasks():
    started, step_counts = threading.Event(), []

    def run_task(index):
        if index == 0:
            started.wait()
            raise KeyboardInterrupt
        started.set()
        for step_count in range(2000):
            step_counts.append(step_count)
            run_parallel(time.sleep, [0.005], 1)

    with pytest.raises(KeyboardInterrupt):
        list(map_ordered(run_task, range(2), 2))
    assert 0 < len(step_counts) < 2000


def test_short_run_writes_no_progress_to_a_log(capsys):
    with progress.progress_style.set("log"), progress.track_progress("fitting", "iterations") as advance:
        advance()
    assert not capsys.readouterr().err


def test_kernels_are_cached_when_the_package_is_read_only(working_directory):
    shutil.copytree(Path(plmrf.__file__).parent, "plmrf", ignore=shutil.ignore_patterns("__pycache__"))
    Path("plmrf/kernels/__pycache__").touch()  # A file of that name blocks the directory, even for root.
    script = "from plmrf import *; sample(Model({'theta': {'h': 0, 'J': [0.1, 0.1]}}), shape='4x4', sweeps=1)"
    environment = os.environ | {"XDG_CACHE_HOME": str(working_directory / "cache"), "HOME": str(working_directory)}
    first, second = (
        subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert "Compiling" in first.stderr
    assert not second.stderr
