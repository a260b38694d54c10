"""Cuts regions of interest out of a SpatialData store's image, and prints each channel's mean intensity."""

import sys

import numpy as np
import spatialdata as sd  # type: ignore[import-not-found]

REGIONS = 12
SIDE = 256

sdata = sd.read_zarr(sys.argv[1])
image = sdata["tissue"]
for y, x in np.random.default_rng(0).integers(0, image.sizes["x"] - SIDE, (REGIONS, 2)):
    region = sd.bounding_box_query(
        image,
        axes=("y", "x"),
        min_coordinate=[y, x],
        max_coordinate=[y + SIDE, x + SIDE],
        target_coordinate_system="global",
    )
    print(y, x, region.mean(["y", "x"]).values.round(2))
