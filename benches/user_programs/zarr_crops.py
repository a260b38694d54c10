"""Sums random cubes of a 3-D image with zarr-python, as a loader of training patches does."""

import sys

import numpy as np
import zarr

CROPS = 300
SIDE = 64

image = zarr.open(sys.argv[1], mode="r")["0"]
total = 0
for z, y, x in np.random.default_rng(0).integers(0, np.array(image.shape) - SIDE, (CROPS, 3)):
    total += int(image[z : z + SIDE, y : y + SIDE, x : x + SIDE].sum())
print(total)
