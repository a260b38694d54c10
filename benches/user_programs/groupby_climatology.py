"""Prints the monthly climatology of a region of 26x31 grid points, with xarray and Dask."""

import sys

import xarray as xr

ds = xr.open_dataset(sys.argv[1], chunks={})
region = ds.t2m.sel(lat=slice(20, 70), lon=slice(0, 60))
climatology = region.groupby("time.month").mean("time").compute()
print(climatology.shape)
print(climatology.mean(["lat", "lon"]).to_series().round(1))
