"""Lists the questions that `promises.py` puts to `tune`, and writes their inputs with the users' own libraries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import xarray
import zarr
from matrices import counts
from program_inputs import temperatures, write_netcdf


def movie(shape: tuple[int, int, int], **options: Any) -> Callable[[Path], None]:
    """Returns a function that writes noisy frames, one in each chunk. `options` are h5py's."""

    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        chunks = (1, *shape[1:])
        frames = random.poisson(20, (37, *shape[1:])).astype("u2")
        if path.suffix == ".zarr":
            array = zarr.create_array(path, name="X", shape=shape, chunks=chunks, dtype="u2")
        else:
            array = h5py.File(path, "w").create_dataset("X", shape, "u2", chunks=chunks, **options)
        for start in range(0, shape[0], len(frames)):
            array[start : start + len(frames)] = np.roll(frames, start, axis=2)[: shape[0] - start]
        if path.suffix != ".zarr":
            array.file.close()

    return write


def table(path: Path) -> None:
    """Writes a dense matrix of counts, as Zarr or HDF5 by the path's ending."""
    values = np.random.default_rng(0).poisson(1, (8000, 2000)).astype("f4")
    if path.suffix == ".zarr":
        zarr.create_array(path, name="X", data=values, chunks=(50, 250))
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("X", data=values, chunks=(32, 2000), compression="gzip")


def cells(rows: int) -> Callable[[Path], None]:
    """Returns a function that writes an AnnData dataset with a sparse matrix of this many rows."""

    def write(path: Path) -> None:
        data = anndata.AnnData(counts(rows))
        data.write_zarr(path) if path.suffix == ".zarr" else data.write_h5ad(path)

    return write


def small_netcdf(path: Path) -> None:
    """Writes three small gzip variables, with one map in each chunk. Dask's overhead outweighs reading them."""
    names = ["t2m", "d2m", "skt"]
    variables = {name: temperatures((240, 60, 90), seed=seed).t2m for seed, name in enumerate(names)}
    write_netcdf(xarray.Dataset(variables), path)


def gzip_cells(path: Path) -> None:
    """Writes 70,000 cells of 6,000 genes with gzip."""
    anndata.AnnData(counts(70_000, width=6000, density=0.06)).write_h5ad(path, compression="gzip")


def maps(path: Path) -> None:
    """Writes 1,400 maps to Zarr, one in each chunk."""
    temperatures((1400, 181, 240)).to_zarr(path, encoding={"t2m": {"chunks": (1, 181, 240)}})


# The function that writes each input, by its name.
INPUTS = {
    "table.h5": table,
    "table.zarr": table,
    "movie.h5": movie((400, 256, 256), compression="gzip"),
    "movie.zarr": movie((400, 256, 256)),
    "long.h5": movie((1500, 256, 256), compression="gzip"),
    "large.zarr": movie((3000, 512, 512)),
    "cells.h5ad": cells(20_000),
    "cells.zarr": cells(20_000),
    "large.h5ad": cells(120_000),
    "small.nc": small_netcdf,
    "gzip-cells.h5ad": gzip_cells,
    "maps.zarr": maps,
}


@dataclass
class Scenario:
    """One question for `tune`: an entry of `INPUTS`, and how it is read."""

    input: str
    reader: str
    # The value of `--workloads`. If it is empty, `tune` chooses the dataset's usual reads.
    workloads: str
    # The value of `--network`.
    link: str = "none"
    budget_s: int = 8
    # Flags that narrow the search.
    only: str = ""
    in_bucket: bool = False
    # The value of `tune --apply`. Without it, `apply` writes OUTPUT afterwards, in INPUT's format.
    applies_to: str | None = None
    # Whether `promise_judges.py` times the reads in the user's library. Otherwise `run --in-place` times them.
    library_judges: bool = False


SCENARIOS = [
    Scenario("table.h5", "native", "window:-1x1:8 take:0:64"),
    Scenario("table.h5", "h5py", "window:-1x1:4"),
    Scenario("table.zarr", "zarr-python", "sum_axis0"),
    Scenario("table.zarr", "dask", "sum_axis0", budget_s=15),
    Scenario("movie.zarr", "native", "window:-1x1x1:2 window:1x-1x-1:4", "cloud"),
    Scenario("movie.zarr", "zarr-python", "window:-1x8x8:1", "cloud", budget_s=12),
    Scenario("movie.h5", "h5py", "window:-1x22x22:4", "cloud", budget_s=15),
    Scenario("large.zarr", "native", "window:-1x1x1:2"),
    Scenario("cells.h5ad", "h5py", "window:-1x1:4"),
    Scenario("cells.zarr", "native", "take:0:64", "cloud"),
    Scenario("cells.zarr", "dask", "take:1:5", budget_s=15),
    Scenario("cells.h5ad", "dask", "take:1:5", budget_s=15, only="--sparse-chunks 8388608 --codec blosc-zstd:3"),
    Scenario("large.h5ad", "native", "take:1:5"),
    Scenario("long.h5", "h5py", "window:-1x22x22:4", budget_s=15, in_bucket=True),
    Scenario("small.nc", "xarray", "", budget_s=15, applies_to="new.zarr", library_judges=True),
    Scenario("gzip-cells.h5ad", "dask", "take:0:300", budget_s=20, library_judges=True),
    Scenario("maps.zarr", "dask", "sum_axis0", budget_s=20, library_judges=True),
]
