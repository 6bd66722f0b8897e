import json
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest
from click.testing import CliRunner

from plmrf.cli.main import group
from plmrf.core.context import RunContext
from plmrf.core.dispatch import min_kernel_saving_seconds


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_cli(working_directory):
    """Run a command line in a temporary directory, and assert its exit status."""

    def run_command(line, *arguments, status=0):
        result = CliRunner().invoke(group, [*line.split(), *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    return run_command


@pytest.fixture
def write_model_file(working_directory):
    def write_model(name="model.json", h=0.05, J=(0.3, 0.2), **keys):
        (working_directory / name).write_text(json.dumps({"theta": {"h": h, "J": J}, **keys}))
        return name

    return write_model


@pytest.fixture
def context():
    return RunContext(seed=0)


@pytest.fixture(params=["numpy", "kernel"])
def data_backend(request):
    """Force the passes over the data onto NumPy or onto the kernels."""
    with min_kernel_saving_seconds.set({"numpy": np.inf, "kernel": 0}[request.param]):
        yield
