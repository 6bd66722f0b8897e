"""rock.py SLICES VOLUME OUT: a slice of the data, beside three faces of a sampled volume."""

import sys

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

import plmrf

slices, (volume,) = plmrf.load_images(sys.argv[1]), plmrf.load_images(sys.argv[2], volume=True)
side, figure = len(volume), Figure((9, 3.3), layout="constrained")
data_axes, slice_axes, cube_axes = figure.subplots(1, 3)
style = {"cmap": "gray", "vmin": 0, "vmax": 1, "interpolation": "nearest"}
data_axes.imshow(slices[0, :side, :side], **style)
slice_axes.imshow(volume[side // 2], **style)
# Each face is sheared into an isometric view, and shaded.
right, left, down = np.array([[0.866, -0.5], [-0.866, -0.5], [0, 1]])
for face, (across, along), shade in (
    (volume[0], (right, left), 0.3),
    (volume[:, 0], (right, down), 0.15),
    (volume[:, :, 0], (left, down), 0),
):
    transform = Affine2D.from_values(*across, *along, 0, 0) + cube_axes.transData
    cube_axes.imshow(shade + (1 - shade) * face, extent=(0, 1, 1, 0), transform=transform, **style)
cube_axes.set(xlim=(-1, 1), ylim=(1, -1))
for axes, title in zip(figure.axes, ("A slice of the data", "A slice of the sample", f"The sample, {side}³ voxels")):
    axes.set_title(title, fontsize=11)
    axes.set_axis_off()
figure.savefig(sys.argv[3], dpi=100, metadata={"Software": None})
