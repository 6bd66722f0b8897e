"""The report's figures, as PNG bytes. They contain no text from the user."""

import io
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from plmrf.core.arrays import Floats, Json, Spins
from plmrf.io.write import build_contact_sheet
from plmrf.mrf.cliques import get_pair_offsets, list_term_names, negate_offset
from plmrf.mrf.theta import Theta

_DATA_COLOUR, _MODEL_COLOUR = "#c2410c", "#1d4ed8"
_MAX_MAP_COUNT, _MAX_MAP_RADIUS = 15, 32
_POINT_STATISTICS = ("moments", "euler_number", "surface_density", "percolation")


def render_sheets(data_spins: Spins, sample_spins: Spins) -> list[bytes]:
    """Return two contact sheets on one scale, with grey where there is no value. Volumes appear as slices."""
    stacks = [spins.reshape(-1, *spins.shape[-2:])[:, :512, :512] for spins in (data_spins, sample_spins)]
    height, width = stacks[0].shape[1:]
    column_count = int(np.clip(400 // width, 1, 6))
    image_count = column_count * int(np.clip(column_count * width // height, 1, 6))
    column_count = min(column_count, len(stacks[0]))
    image_count = min(image_count, max(len(stacks[0]), 2 * column_count))
    sheets = []
    for stack in stacks:
        images = stack[np.linspace(0, len(stack) - 1, min(image_count, len(stack))).astype(int)]
        sheet = build_contact_sheet((images + 1) / 2, column_count, scale=max(1, 600 // (column_count * width)))
        Image.fromarray(sheet).save(buffer := io.BytesIO(), "PNG")
        sheets.append(buffer.getvalue())
    return sheets


def render_mean(probabilities: Floats) -> bytes:
    """A volume appears as its first slice."""
    image = probabilities.reshape(-1, *probabilities.shape[-2:])[0, :512, :512]
    Image.fromarray(np.rint(255 * image).astype(np.uint8)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def plot_envelope(name: str, record: Json) -> bytes:
    figure, axes = _create_figure()
    positions, low, high = np.arange(len(record["labels"])), np.array(record["low"]), np.array(record["high"])
    is_curve, is_correlation = name not in _POINT_STATISTICS, name.startswith("correlation")
    if is_curve:
        bounds = (-1, 1) if is_correlation else (0, np.inf)
        axes.fill_between(positions, low.clip(*bounds), high.clip(*bounds), color=_MODEL_COLOUR, alpha=0.2, linewidth=0)
    else:
        axes.vlines(positions, low, high, color=_MODEL_COLOUR, alpha=0.25, linewidth=min(14, 120 / len(positions)))
        axes.set_xlim(-0.6, len(positions) - 0.4)
    axes.plot(positions, record["model"], "-" if is_curve else "_", color=_MODEL_COLOUR, markersize=14, label="model")
    axes.plot(positions, record["data"], "o", color=_DATA_COLOUR, markersize=4, label="data")
    step = math.ceil(len(positions) / (8 if is_curve else 16))
    axes.set_xticks(
        positions[::step], record["labels"][::step], rotation=0 if is_correlation or len(positions) <= 5 else 60
    )
    if is_correlation:
        axes.set(xlabel="distance in pixels", ylabel="mean of s·s'")
    elif is_curve:
        axes.set_yscale("symlog", linthresh=0.1)
        axes.set(xlabel="pixels, at least", ylabel="count per image", ylim=(-0.02, 2 * max(*high, *record["data"])))
    axes.legend(frameon=False)
    return _encode_png(figure)


def plot_calibration(record: Json) -> bytes:
    figure, axes = _create_figure()
    axes.plot([0, 1], [0, 1], color=_MODEL_COLOUR, label="perfect")
    axes.plot(record["predicted"], record["observed"], "o", color=_DATA_COLOUR, label="data")
    axes.set(xlabel="predicted P(1 | neighbours)", ylabel="share of ones")
    axes.legend(frameon=False)
    return _encode_png(figure)


def plot_parameters(theta: Theta) -> list[tuple[str, bytes]]:
    """Return captioned maps: of each per-pixel term, or of J over the offsets of a wide neighbourhood."""
    if theta.site_shape:
        return [
            (name, _plot_map(values, 0))
            for name, values in zip(list_term_names(theta.cliques)[:_MAX_MAP_COUNT], theta.coefficients)
        ]
    offsets = get_pair_offsets(theta.cliques)
    radius = int(np.abs(offsets).max(initial=0))
    if not offsets or len(offsets) <= len(offsets[0]) or radius > _MAX_MAP_RADIUS:
        return []
    couplings = np.full((2 * radius + 1,) * len(offsets[0]), np.nan)
    for offset, value in zip(offsets, theta.J):
        couplings[*np.add(offset, radius)] = couplings[*np.add(negate_offset(offset), radius)] = value
    if couplings.ndim == 2:
        return [("J over the offsets", _plot_map(couplings, radius))]
    return [
        (f"J at depth {depth}", _plot_map(layer, radius))
        for depth, layer in enumerate(couplings[radius:])
        if np.isfinite(layer).any()
    ]


def _plot_map(values: Floats, origin: int) -> bytes:
    figure, axes = _create_figure()
    limit = float(np.nanmax(np.abs(values))) or 1
    bottom, right = np.subtract(values.shape, origin + 0.5)
    figure.colorbar(
        axes.imshow(
            values, cmap="RdBu_r", vmin=-limit, vmax=limit, extent=(-origin - 0.5, right, bottom, -origin - 0.5)
        )
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(7, integer=True))
    axes.set(xlabel="column", ylabel="row")
    return _encode_png(figure)


def _create_figure() -> tuple[Figure, Any]:
    figure = Figure((3.8, 2.9), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _encode_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=150, metadata={"Software": None})
    return buffer.getvalue()
