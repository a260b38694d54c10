"""Prints the warmest and coldest 30 days of the area-weighted global mean temperature, with xarray and no Dask."""

import sys

import numpy as np
import xarray as xr

ds = xr.open_dataset(sys.argv[1])
weights = np.cos(np.deg2rad(ds.lat))
global_mean = ds.t2m.weighted(weights).mean(["lat", "lon"])
running_mean = global_mean.rolling(time=30, center=True).mean()
series = running_mean.to_series()
print(f"Mean: {series.mean():.3f} K")
print(f"Warmest: {series.max():.3f} K around {series.idxmax():%Y-%m-%d}")
print(f"Coldest: {series.min():.3f} K around {series.idxmin():%Y-%m-%d}")
