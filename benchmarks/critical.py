"""The cost of one independent sample on a critical torus. A chain needs 2τ steps, for autocorrelation time τ."""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np

import plmrf
from benchmarks.harness import (
    CRITICAL_COUPLING,
    assert_close,
    create_model,
    print_header,
    print_row,
    run_process,
    time_interleaved,
)


def compute_inefficiency(series):
    """Return 2τ of the slowest column of `series`, with Sokal's window of 6τ."""
    power = np.abs(np.fft.rfft(series - series.mean(axis=0), 2 * len(series), axis=0)) ** 2
    covariance = np.fft.irfft(power, axis=0)[: len(series)] / np.arange(len(series), 0, -1)[:, None]
    sums = 2 * np.cumsum(covariance / covariance[0], axis=0) - 1
    return max(1.0, *(column[np.argmax(np.arange(len(column)) >= 3 * column)] for column in sums.T))


def main():
    if not (interpreter := os.environ.get("MCISING_PYTHON")):
        print("Skipped: set MCISING_PYTHON to an interpreter with mcising, which has no build for Python 3.15.")
        return
    print_header()
    model = create_model(0, [CRITICAL_COUPLING] * 2, boundary="periodic")
    for side, count in ((64, 4096), (128, 2048), (256, 512)):
        # All of `sample` is timed, with its burn-in and diagnostics. The baseline's burn-in is not.
        (seconds,), (images,) = time_interleaved(
            partial(plmrf.sample, model, count, shape=(side, side), jobs=1), round_count=2
        )
        series = np.column_stack(
            [
                np.abs(2 * images.mean((1, 2)) - 1),
                (images == np.roll(images, 1, 1)).mean((1, 2)) + (images == np.roll(images, 1, 2)).mean((1, 2)),
            ]
        )
        peer = json.loads(run_process(interpreter, Path(__file__).with_name("wolff.py"), side, CRITICAL_COUPLING))
        peer_series = np.array(peer["series"])
        assert_close("critical torus", series.mean(axis=0), peer_series.mean(axis=0), 0.04)
        print_row(
            f"{side}×{side}, one of {count:,} samples",
            "mcising's Wolff",
            peer["step_seconds"] * compute_inefficiency(peer_series),
            seconds / count * compute_inefficiency(series),
        )
