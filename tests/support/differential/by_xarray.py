"""xarray writes a dataset with one of its engines, and judges the copies."""

import netCDF4
import numpy as np
import pandas as pd
import xarray

from support.differential.by_netcdf4 import load, same_in_xarray
from support.differential.support import INTEGERS, LONG_WORD, about, copies

SIZES = {"time": 6, "y": 3, "x": 4}
#: The steps that are written at first. The rest are appended.
FIRST_STEPS = 4


def random_variable(dice, is_zarr):
    """A variable of a random kind, with a random encoding and attributes."""
    axes = dice.choice([("time", "y", "x"), ("x", "time"), ("time",), ("y", "x"), ()])
    shape = tuple(SIZES[axis] for axis in axes)
    kind = dice.choice(["integers", "floats", "packed", "bool", "string", "bytes", "times", "durations"])
    encoding = {}
    if kind in ("floats", "packed"):
        values = np.where(dice.numbers(shape, "?"), dice.numbers(shape, "f8"), np.nan).astype(dice.choice(["f4", "f8"]))
        encoding = dice.choice([{}, {"_FillValue": -999.0}, {"_FillValue": None}])
        if kind == "packed":
            encoding = {"dtype": "i2", "scale_factor": 0.125, "add_offset": 4.0, "_FillValue": -32768}
    elif kind == "string":
        values = dice.words(shape)
        if "time" in axes:
            np.moveaxis(values, axes.index("time"), 0)[FIRST_STEPS:] = LONG_WORD
    elif kind == "bytes":
        values = np.char.encode(dice.words(shape).astype(str), "utf-8").astype("S9")
    elif kind in ("times", "durations"):
        values = dice.numbers(shape, "i8").astype("m8[h]").astype("m8[ns]")
        values = np.datetime64("2001-02-03", "ns") + values if kind == "times" else values
        encoding = {"units": "hours since 2001-01-01" if kind == "times" else "hours", "dtype": "i4"}
    else:
        values = dice.numbers(shape, "?" if kind == "bool" else dice.choice(INTEGERS))
    if axes and kind != "bytes" and dice.chance():
        encoding["chunks" if is_zarr else "chunksizes"] = dice.chunks([min(length, FIRST_STEPS) for length in shape])
    if axes and not is_zarr and kind != "string":
        encoding |= {"zlib": dice.chance(), "fletcher32": dice.chance(0.3)}
    attributes = {"long_name": "été", "levels": [1, 2], "ratio": 0.1, "names": ["a", "bc"]}
    return xarray.Variable(axes, values, {key: it for key, it in attributes.items() if dice.chance(0.3)}, encoding)


def append_with_netcdf4(path, whole):
    """xarray cannot lengthen a file, so netCDF4 copies the stored records from xarray's file of all steps."""
    with netCDF4.Dataset(whole) as source, netCDF4.Dataset(path, "a") as file:
        source.set_auto_maskandscale(False)
        file.set_auto_maskandscale(False)
        for name, variable in source.variables.items():
            if "time" in variable.dimensions:
                later = tuple(
                    slice(FIRST_STEPS, SIZES["time"]) if it == "time" else slice(None) for it in variable.dimensions
                )
                file[name][later] = variable[later]


def check(dice, apply):
    """Writes one random dataset, and reads and appends to each copy that `apply` makes of it."""
    writer = dice.choice(["netcdf4", "h5netcdf", 2, 3])
    is_zarr = writer in (2, 3)
    variables = {f"v{number}": random_variable(dice, is_zarr) for number in range(dice.randint(2, 6))}
    variables["main"] = (("time", "x"), dice.numbers((SIZES["time"], SIZES["x"]), "f4"))
    coordinates = {"time": pd.date_range("2000-01-01", periods=SIZES["time"]), "x": np.arange(SIZES["x"]) / 2}
    whole = xarray.Dataset(variables, coordinates, {"title": "météo", "run": 7})
    whole.to_netcdf("whole.nc", unlimited_dims=["time"])
    first = whole.isel(time=slice(FIRST_STEPS))
    source = "in.zarr" if is_zarr else "in.nc"
    if is_zarr:
        first.to_zarr(source, zarr_format=writer, consolidated=dice.chance())
    else:
        first.to_netcdf(source, engine=writer, unlimited_dims=["time"])
    layouts = [[], [], ["--array", "main", "--chunks", "3x2"], ["--array", "main", "--codec", "none"]]
    for copy in copies(apply, source, ".nc", lambda: dice.choice(layouts)):
        with about(copy):
            same_in_xarray(load(source), load(copy))
            if copy.endswith(".nc"):
                same_in_xarray(load(source), xarray.load_dataset(copy, engine="h5netcdf"))
                append_with_netcdf4(copy, "whole.nc")
                engine = dice.choice(["netcdf4", "h5netcdf"])
                xarray.Dataset({"added": ("x", np.arange(SIZES["x"]))}).to_netcdf(copy, mode="a", engine=engine)
            else:
                rest = whole.isel(time=slice(FIRST_STEPS, None)).drop_encoding()
                rest.drop_vars([name for name in rest if "time" not in rest[name].dims]).to_zarr(
                    copy, append_dim="time"
                )
            same_in_xarray(load("whole.nc"), load(copy).drop_vars("added", errors="ignore"))
