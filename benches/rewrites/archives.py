"""Jobs on archives of many files."""

from __future__ import annotations

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import annbatch
import anndata
import common
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from matrices import counts

from .job import AXES, SERIES, TILE, Job, Scene, maps, require

TOOLS = Path(sys.executable).parent


def packed(scene: Scene) -> Job:
    """Monthly netCDF-3 files of three variables, each packed by its own factors, as ERA5 was published."""
    names = ("t2m", "d2m", "skt")
    months = scene.scaled(120)

    def write(folder: Path) -> None:
        folder.mkdir()
        for number in range(3 * months):
            name, month = names[number % 3], number // 3
            values = maps(number, 30, (91, 180))
            time = ("time", 30 * month + np.arange(30), {"units": "days since 1990-01-01"})
            coordinates = {"time": time, "lat": np.arange(91.0), "lon": np.arange(180.0)}
            packing = {"dtype": "i2", "scale_factor": float(np.ptp(values)) / 65000, "_FillValue": -32767}
            packing["add_offset"] = float(values.max() + values.min()) / 2
            dataset = xr.Dataset({name: (AXES, values)}, coordinates)
            dataset.to_netcdf(folder / f"{name}-{month:03}.nc", format="NETCDF3_64BIT", encoding={name: packing})

    source = scene.input("packed", write)

    def with_xarray(rows: int, output: str) -> None:
        with xr.open_mfdataset(sorted(source.iterdir())) as joined:
            encoding = {name: {"chunks": (30 * months, TILE, TILE)} for name in names}
            joined.drop_encoding().chunk(time=-1, lat=rows, lon=-1).to_zarr(output, encoding=encoding)

    def check(output: str) -> None:
        last = xr.load_dataset(source / f"skt-{months - 1:03}.nc")["skt"]
        require(np.array_equal(xr.open_zarr(output)["skt"][-30:], last), output)

    forms = {f"{rows} rows a task": partial(with_xarray, rows) for rows in (TILE, 96)}
    # The codec is xarray's default.
    arguments = ("apply", "--concat", "time", *SERIES, "--codec", "zstd:3", source)
    return Job(f"{3 * months} packed files to time series", "xarray with Dask", forms, arguments, "out.zarr", check, 4)


def cmip(scene: Scene) -> Job:
    """Files as CMOR writes them, with a chunk for each month."""
    files = scene.scaled(40)

    def write(folder: Path) -> None:
        folder.mkdir()
        time = ("time", 30.0 * np.arange(120) + 15, {"units": "days since 1850-01-01", "bounds": "time_bnds"})
        bounds = (("time", "bnds"), 30.0 * (np.arange(120)[:, None] + [0, 1]))
        encoding = {"tas": {"zlib": True, "complevel": 1, "chunksizes": (1, 96, 192)}}
        for number in range(files):
            variables = {"tas": (AXES, maps(number, 120, (96, 192))), "time_bnds": bounds}
            dataset = xr.Dataset(variables, {"time": time}, {"variable_id": "tas"})
            path = folder / f"{number}.nc"
            dataset.to_netcdf(path, "w", "NETCDF4_CLASSIC", encoding=encoding, unlimited_dims=["time"])

    source = scene.input("cmip", write)

    def repack(output: str) -> None:
        def one(path: Path) -> None:
            subprocess.run([TOOLS / "cmip7repack", "-o", path], check=True, capture_output=True)

        # It works in place, so it needs copies, which take under a hundredth of its time.
        shutil.copytree(source, output)
        with ThreadPoolExecutor(common.THREADS) as pool:
            list(pool.map(one, sorted(Path(output).iterdir())))

    def check(output: str) -> None:
        subprocess.run([TOOLS / "check_cmip7_packing", *Path(output).glob("*.nc")], check=True, capture_output=True)

    arguments = ("apply", "--each", "--preset", "cmip7", source)
    return Job(f"{files} CMIP files repacked", "cmip7repack", {"two at a time": repack}, arguments, "out", check, 3)


def atlas(scene: Scene) -> Job:
    """Eight gzip samples with 100 million values in all."""

    def write(folder: Path) -> None:
        folder.mkdir()
        matrix = counts(scene.scaled(31_250, least=10))
        for number in range(8):
            obs = pd.DataFrame({"donor": f"d{number}"}, [f"{number}-{cell}" for cell in range(matrix.shape[0])])
            anndata.AnnData(matrix, obs).write_h5ad(folder / f"{number}.h5ad", compression="gzip")

    source = scene.input("atlas", write)
    values = 8 * anndata.read_h5ad(source / "0.h5ad", backed="r").X.group["data"].size

    def build(block: int, output: str) -> None:
        annbatch.DatasetCollection(output).add_adatas(sorted(source.iterdir()), shuffle_chunk_size=block)

    def check(output: str) -> None:
        root = zarr.open_group(output, mode="r")
        groups = [root] if "X" in root else [group for _, group in root.groups()]
        require(sum(group["X/data"].shape[0] for group in groups) == values, output)

    forms = {f"with no limit on memory, blocks of {block}": partial(build, block) for block in (1000, 10_000)}
    # The codec is annbatch's default.
    arguments = ("apply", "--concat", "obs", "--shuffle-rows", "--codec", "blosc-lz4:3", "--max-memory=512MiB", source)
    name = f"{values / 1e6:.0f} million values joined and shuffled, in 512 MiB"
    return Job(name, "annbatch", forms, arguments, "out.zarr", check, 2)
