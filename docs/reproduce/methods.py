"""methods.py OUT: the error of each estimator, against the amount of data and against time."""

import sys
import time

import numpy as np
from matplotlib.figure import Figure

import plmrf
from plmrf.core.options import Method

H, J, SHAPE, IMAGE_COUNTS, REPLICATE_COUNT = 0.01, 0.4, (8, 8), (32, 128, 512, 2048), 6
TRUE_MODEL = plmrf.Model({"theta": {"h": H, "J": [J, J]}})


def run_trial(method, image_count):
    """Return the root mean square error of θ, and the median seconds of a fit."""
    datasets = plmrf.sample(TRUE_MODEL, REPLICATE_COUNT * image_count, shape=SHAPE).reshape(-1, image_count, *SHAPE)
    errors, seconds = [], []
    for images in datasets:
        start = time.perf_counter()
        theta = plmrf.fit(images, method=method).theta
        seconds.append(time.perf_counter() - start)
        errors.append([theta.h - H, *(theta.J - J)])
    return np.sqrt(np.mean(np.square(errors))), np.median(seconds)


figure = Figure((9, 3.8), layout="constrained")
by_count, by_time = figure.subplots(1, 2, sharey=True)
for method, marker in zip((method for method in Method if method is not Method.SHORT_RUN), "osD^v<x"):
    errors, seconds = np.transpose([run_trial(method, image_count) for image_count in IMAGE_COUNTS])
    by_count.loglog(IMAGE_COUNTS, errors, marker=marker, fillstyle="none", label=method)
    by_time.loglog(seconds, errors, marker=marker, fillstyle="none")
by_count.set(xlabel="images", ylabel="root mean square error of θ")
by_time.set(xlabel="seconds per fit")
by_count.legend(frameon=False, fontsize=8)
figure.savefig(sys.argv[1], dpi=120, metadata={"Software": None})
