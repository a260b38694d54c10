"""Smooths a 3-D image with dask.array and SciPy, and prints statistics of its maximum projection along each axis."""

import sys

import dask
import dask.array as da
import numpy as np
from scipy.ndimage import gaussian_filter

image = da.from_zarr(sys.argv[1], component="0")
smoothed = image.astype(np.float32).map_overlap(gaussian_filter, depth=8, boundary="reflect", sigma=2)
projections = dask.compute(smoothed.max(axis=0), smoothed.max(axis=1), smoothed.max(axis=2))
for axis, projection in zip("zyx", projections):
    print(f"Along {axis}: median {np.median(projection):.2f}, maximum {projection.max():.2f}")
