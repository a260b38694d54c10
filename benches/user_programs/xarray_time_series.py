"""Reads the time series at a few places of a netCDF file, with xarray and Dask."""

import sys

import numpy as np
import xarray as xr

ds = xr.open_dataset(sys.argv[1], chunks={})
for lat, lon in np.random.default_rng(0).uniform(-80, 80, (5, 2)):
    series = ds.t2m.sel(lat=lat, lon=lon + 180, method="nearest").values
    print(series.mean(), series.max())
