"""Reads single planes of a Zarr volume with TensorStore, and prints each one's mean."""

import sys

import numpy as np
import tensorstore as ts

PLANES = 100

volume = ts.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": sys.argv[1]}}, read=True).result()
for z in np.random.default_rng(0).integers(0, volume.shape[0], PLANES):
    plane = volume[z].read().result()
    print(z, plane.mean().round(3))
