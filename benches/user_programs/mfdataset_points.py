"""Prints the temperature's mean and maximum at a few cities, from monthly files that xarray opens as one."""

import sys

import xarray as xr

CITIES = {
    "Oslo": (59.9, 10.8),
    "Nairobi": (-1.3, 36.8),
    "Delhi": (28.6, 77.2),
    "Perth": (-32.0, 115.9),
    "Lima": (-12.0, 283.0),
}

ds = xr.open_mfdataset(sys.argv[1], combine="by_coords")
for city, (lat, lon) in CITIES.items():
    series = ds.t2m.sel(lat=lat, lon=lon, method="nearest").load()
    print(f"{city}: mean {float(series.mean()):.2f} K, maximum {float(series.max()):.2f} K")
