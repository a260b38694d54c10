"""Resamples a small region's hourly temperatures to daily maxima, with xarray and Dask on a Zarr store."""

import sys

import xarray as xr

ds = xr.open_zarr(sys.argv[1])
region = ds.t2m.sel(lat=slice(44, 56), lon=slice(4, 16))
daily_maximum = region.resample(time="1D").max().compute()
print(daily_maximum.mean(["lat", "lon"]).to_series().round(2).to_string())
