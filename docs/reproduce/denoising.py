"""denoising.py OUT: a generated texture with 20% of its pixels flipped, and two restorations."""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

import plmrf

rng = np.random.default_rng(0)
values = gaussian_filter(rng.normal(size=(200, 200)), 5)
image = np.abs(values) < 0.4 * values.std()
noisy = image ^ (rng.random(image.shape) < 0.2)
filtered = [gaussian_filter(noisy.astype(float), width) > 0.5 for width in np.arange(0.8, 3, 0.1)]
panels = {
    "Noisy": noisy,
    "Best Gaussian filter": min(filtered, key=lambda candidate: np.mean(candidate != image)),
    "plmrf denoise": plmrf.denoise(noisy).images[0],
}
figure = Figure((9, 3.2), layout="constrained")
for axes, (title, panel) in zip(figure.subplots(1, 3), panels.items()):
    axes.imshow(panel, cmap="gray", interpolation="nearest")
    axes.set_title(f"{title}: {np.mean(panel != image):.1%} wrong", fontsize=11)
    axes.set_axis_off()
figure.savefig(sys.argv[1], dpi=100, metadata={"Software": None})
