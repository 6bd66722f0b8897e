"""Make the files in this folder: python sample_data/make.py FOLDER_OF_FASHION_MNIST"""

import sys
from pathlib import Path

import numpy as np

import plmrf
from plmrf.io.write import ImageStack, write_images

HERE = Path(__file__).parent
ANKLE_BOOT = 9
KNOWN_THETA = {"h": -0.05, "J": [0.35, 0.2]}

source = Path(sys.argv[1])
boots = plmrf.load_images(
    source / "train-images-idx3-ubyte.gz",
    where=f"{source / 'train-labels-idx1-ubyte.gz'}={ANKLE_BOOT}",
    select=":2500",
    threshold=25,
)
np.savez_compressed(HERE / "boots_train.npz", images=boots[:2000])
np.savez_compressed(HERE / "boots_test.npz", images=boots[2000:])
write_images(HERE / "known", [ImageStack(values=plmrf.sample(plmrf.Model({"theta": KNOWN_THETA}), 12, shape="96x96"))])
