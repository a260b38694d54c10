"""Jobs on one field of maps, in netCDF-4 or Zarr."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
import zarr

from .job import AXES, SERIES, TILE, Job, Scene, Work, maps, program, require

MAP = (361, 360)
# The maps of a field. They are 509 MiB.
STEPS = 1024


def field(steps: int, shape: tuple[int, int] = MAP) -> xr.Dataset:
    coordinates = {name: np.arange(length) for name, length in zip(AXES, (steps, *shape))}
    return xr.Dataset({"t2m": (AXES, maps(0, steps, shape))}, coordinates)


def zarr_maps(scene: Scene) -> Path:
    def write(path: Path) -> None:
        field(scene.scaled(STEPS)).to_zarr(path, encoding={"t2m": {"chunks": (1, *MAP)}})

    return scene.input("maps.zarr", write)


def write_netcdf_maps(steps: int, shape: tuple[int, int], path: Path) -> None:
    field(steps, shape).to_netcdf(path, encoding={"t2m": {"chunksizes": (1, *shape), "zlib": True, "complevel": 4}})


def netcdf_maps(scene: Scene) -> Path:
    return scene.input("maps.nc", partial(write_netcdf_maps, scene.scaled(STEPS), MAP))


def check_zarr_series(source: Path, output: str) -> None:
    array = zarr.open_array(f"{output}/t2m" if Path(output, "t2m").is_dir() else output)
    with xr.open_dataset(source) as old:
        require(array.chunks == (len(old.time), TILE, TILE) and np.array_equal(array[...], old.t2m), output)


def check_netcdf_series(source: Path, output: str) -> None:
    with xr.open_dataset(source) as old, xr.open_dataset(output) as new:
        found = [new.t2m.encoding[name] for name in ("chunksizes", "complevel", "shuffle")]
        require(found == [(len(old.time), TILE, TILE), 4, True] and new.equals(old), output)


def xarray_forms(source: Path) -> dict[str, partial[None]]:
    """Returns the ways in which xarray with Dask makes Zarr time series."""

    def rewrite(read: int, write: Mapping[str, int], output: str) -> None:
        with xr.open_dataset(source, chunks={"time": read}) as old:
            series = old.drop_encoding().chunk({"time": -1, **write})
            series.to_zarr(output, encoding={"t2m": {"chunks": (len(old.time), TILE, TILE)}})

    tasks = {"chunks": {"lat": TILE, "lon": TILE}, "bands": {"lat": 4 * TILE, "lon": -1}}
    settings = [(16, "chunks"), (16, "bands"), (128, "bands")]
    return {f"reads of {n} maps, writes of {name}": partial(rewrite, n, tasks[name]) for n, name in settings}


def nccopy_forms(source: Path, steps: int) -> dict[str, Work]:
    command = ["nccopy", "-c", f"time/{steps},lat/{TILE},lon/{TILE}"]
    settings = ["-h 1G -e 20011", "-h 1G -e 20011 -m 1G", "-h 1G -e 20011 -m 1G -w"]
    return {setting: program(*command, *setting.split(), source) for setting in settings}


def zarr_series(scene: Scene) -> Job:
    source = zarr_maps(scene)
    check = partial(check_zarr_series, source)
    arguments = ("apply", *SERIES, source)
    return Job("Zarr maps to time series, zstd", "xarray with Dask", xarray_forms(source), arguments, "out.zarr", check)


def netcdf_series(scene: Scene) -> Job:
    source = netcdf_maps(scene)
    forms = nccopy_forms(source, scene.scaled(STEPS))
    check = partial(check_netcdf_series, source)
    return Job("netCDF-4 maps to time series, gzip", "nccopy", forms, ("apply", *SERIES, source), "out.nc", check)


def netcdf_to_zarr(scene: Scene) -> Job:
    source = netcdf_maps(scene)
    # The codec is xarray's default.
    arguments = ("apply", *SERIES, "--codec", "zstd:3", source)
    check = partial(check_zarr_series, source)
    name = "netCDF-4 maps to Zarr time series"
    return Job(name, "xarray with Dask", xarray_forms(source), arguments, "out.zarr", check)


def small_netcdf(scene: Scene) -> Job:
    steps = scene.scaled(24)
    source = scene.input("small.nc", partial(write_netcdf_maps, steps, (64, 128)))
    check = partial(check_netcdf_series, source)
    name = f"a netCDF-4 file of {source.stat().st_size >> 10} KiB"
    return Job(name, "nccopy", nccopy_forms(source, steps), ("apply", *SERIES, source), "out.nc", check)


def python_package(scene: Scene) -> Job:
    import chunkbench

    job = netcdf_series(scene)
    job.name = "netCDF-4 maps to time series, from Python"
    job.in_python = partial(chunkbench.apply, netcdf_maps(scene), chunks=SERIES[1])
    return job


def verify_zarr(scene: Scene) -> Job:
    old = zarr_maps(scene)
    new = scene.input("series.zarr", lambda path: xarray_forms(old)["reads of 128 maps, writes of bands"](str(path)))

    def identical(chunks: Mapping[str, int] | None, _: str) -> None:
        require(xr.open_zarr(old, chunks=chunks).identical(xr.open_zarr(new, chunks=chunks)), str(new))

    forms = {"in memory": partial(identical, None), "with Dask": partial(identical, {"time": -1})}
    return Job("`verify` of Zarr maps and time series", "xarray", forms, ("verify", old, new))
