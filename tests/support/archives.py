"""Small archives of netCDF files, as xarray writes them."""

import numpy as np
import pandas as pd
import xarray


def days(first, count, name="rain"):
    """Daily maps, a text for each day, and a constant. The values depend only on the day."""
    numbers = np.arange(first, first + count)
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(numbers, "D")
    values = (numbers[:, None, None] + np.sin(np.arange(30).reshape(5, 6) + len(name))).astype("f4")
    return xarray.Dataset(
        {
            name: (("time", "lat", "lon"), values, {"units": "mm"}),
            "label": ("time", np.array([f"day {number}" for number in numbers], object)),
            "land": (("lat", "lon"), np.eye(5, 6, dtype="i1")),
        },
        {"time": times, "lat": np.linspace(-60, 60, 5), "lon": np.arange(6) * 0.1},
    )


def save(dataset, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.to_netcdf(path, **options)
    return path


def concat(parts, axis="time"):
    return xarray.concat(parts, axis, data_vars="minimal", coords="minimal", compat="override", join="override")
