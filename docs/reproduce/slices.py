"""slices.py OUT: slices of a generated rock, whose pores lie between overlapping spheres of several sizes."""

import sys

import numpy as np
import tifffile
from scipy import ndimage

rng = np.random.default_rng(0)
is_pore = np.ones((220, 220, 220), bool)
for radius, rate in ((5, 6e-4), (9, 4e-4)):
    is_pore &= ndimage.distance_transform_edt(rng.random(is_pore.shape) > rate) > radius
tifffile.imwrite(sys.argv[1], 255 * is_pore[14:-14:12, 14:-14, 14:-14].astype(np.uint8), photometric="minisblack")
