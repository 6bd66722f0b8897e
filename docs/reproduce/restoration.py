"""restoration.py TRUTH COMPLETED [NOISY RESTORED]x2 OUT: completed and restored images, and their errors."""

import sys

import numpy as np
from scipy.ndimage import median_filter
from strips import save_strips

import plmrf

source, completed, *results, output = sys.argv[1:]
truth = plmrf.load_images(source)
strips = {
    "Test images": truth,
    "Their left halves": np.where(np.arange(28) < 14, truth, 0.5),
    "One completion of each (--known)": np.load(completed),
}
print("| noise | 3×3 median filter | plmrf |\n|--:|--:|--:|")
for noisy, restored in zip(map(np.load, results[::2]), map(np.load, results[1::2])):
    filtered = median_filter(noisy, (1, 3, 3))
    noise, filter_error, model_error = (np.mean(each != truth) for each in (noisy, filtered, restored > 0.5))
    print(f"| {noise:.0%} | {filter_error:.2%} | {model_error:.2%} |")
strips[f"With {noise:.0%} of the pixels flipped"] = noisy
strips["3×3 median filter"] = filtered
strips["Each pixel's probability (--noise, --mean)"] = restored
save_strips(strips, output)
