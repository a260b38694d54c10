"""Times `apply` on archives of many files, in turns with the tool that their users have, on 2 cores.

Every side's time ends once its output is synced. Ours includes both judges. Each peer tries several settings, and keeps
its fastest. Python peers run in this process, so their imports are not timed. `cmip7repack` needs HDF5's tools on PATH.
With `--growth`, each job is also timed once on a tenth of the files or cells.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import annbatch
import anndata
import common
import dask
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from apply import Rewrite, synced
from common import Chunkbench
from matrices import counts

TOOLS = Path(sys.executable).parent
AXES = ("time", "lat", "lon")
TILE = 16


@dataclass
class Job:
    """One row of the table. `peers` has each form of the peer, and `check` examines any side's output."""

    name: str
    flags: str
    ending: str
    peers: Mapping[str, Rewrite]
    check: Callable[[Path], None]
    target: float


def maps(number: int, steps: int, shape: tuple[int, int]) -> np.ndarray:
    """Returns the maps of one file: a smooth field with noise, rounded to a hundredth."""
    climate = 250 + 45 * np.cos(np.linspace(-1.5, 1.5, shape[0]))[:, None] + np.sin(np.arange(shape[1]) / 9 + number)
    return np.asarray((climate + np.random.default_rng(number).normal(0, 0.5, (steps, *shape))).round(2), "f4")


def packed(folder: Path, scale: float) -> Job:
    """Monthly netCDF-3 files of three variables, each packed by its own factors, as ERA5 was published."""
    names = ("t2m", "d2m", "skt")
    months = max(1, round(120 * scale))
    for number in range(3 * months):
        name, month = names[number % 3], number // 3
        values = maps(number, 30, (91, 180))
        time = ("time", 30 * month + np.arange(30), {"units": "days since 1990-01-01"})
        dataset = xr.Dataset({name: (AXES, values)}, {"time": time, "lat": np.arange(91.0), "lon": np.arange(180.0)})
        packing = {"dtype": "i2", "scale_factor": float(np.ptp(values)) / 65000, "_FillValue": -32767}
        packing["add_offset"] = float(values.max() + values.min()) / 2
        dataset.to_netcdf(folder / f"{name}-{month:03}.nc", format="NETCDF3_64BIT", encoding={name: packing})
    last = xr.load_dataset(folder / f"skt-{months - 1:03}.nc")["skt"]

    def with_xarray(scheduler: str, rows: int, output: Path) -> None:
        with dask.config.set(scheduler=scheduler), xr.open_mfdataset(sorted(folder.iterdir())) as joined:
            encoding = {name: {"chunks": (30 * months, TILE, TILE)} for name in names}
            joined.drop_encoding().chunk(time=-1, lat=rows, lon=-1).to_zarr(output, encoding=encoding)

    def check(path: Path) -> None:
        if not np.array_equal(xr.open_zarr(path)["skt"][-30:], last):
            sys.exit(f"{path} does not end as the input does")

    peers = {f"xarray with Dask, {rows} rows a task": partial(with_xarray, "threads", rows) for rows in (TILE, 96)}
    # The codec is xarray's default.
    flags = f"--concat time --chunks time=-1,lat={TILE},lon={TILE} --codec zstd:3"
    return Job(f"{3 * months} packed files to time series", flags, ".zarr", peers, check, 4)


def cmip(folder: Path, scale: float) -> Job:
    """Files as CMOR writes them, with a chunk for each month."""
    files = max(1, round(40 * scale))
    for number in range(files):
        time = ("time", 30.0 * np.arange(120) + 15, {"units": "days since 1850-01-01", "bounds": "time_bnds"})
        bounds = (("time", "bnds"), 30.0 * (np.arange(120)[:, None] + [0, 1]))
        dataset = xr.Dataset({"tas": (AXES, maps(number, 120, (96, 192))), "time_bnds": bounds}, {"time": time})
        encoding = {"tas": {"zlib": True, "complevel": 1, "chunksizes": (1, 96, 192)}}
        dataset = dataset.assign_attrs(variable_id="tas")
        dataset.to_netcdf(folder / f"{number}.nc", "w", "NETCDF4_CLASSIC", encoding=encoding, unlimited_dims=["time"])

    def repack(output: Path) -> None:
        def one(path: Path) -> None:
            subprocess.run([TOOLS / "cmip7repack", "-o", path], check=True, capture_output=True)

        # It works in place, so it needs copies, which take under a hundredth of its time.
        shutil.copytree(folder, output)
        with ThreadPoolExecutor(common.THREADS) as pool:
            list(pool.map(one, sorted(output.iterdir())))

    def check(path: Path) -> None:
        subprocess.run([TOOLS / "check_cmip7_packing", *path.glob("*.nc")], check=True, capture_output=True)

    peers = {"`cmip7repack`, two at a time": repack}
    return Job(f"{files} CMIP files repacked", "--each --preset cmip7", "", peers, check, 3)


def cells(folder: Path, scale: float) -> Job:
    """Eight gzip samples with 100 million values in all."""
    matrix = counts(max(10, round(31_250 * scale)))
    for number in range(8):
        obs = pd.DataFrame({"donor": f"d{number}"}, [f"{number}-{cell}" for cell in range(matrix.shape[0])])
        anndata.AnnData(matrix, obs).write_h5ad(folder / f"{number}.h5ad", compression="gzip")

    def build(block: int, output: Path) -> None:
        annbatch.DatasetCollection(output).add_adatas(sorted(folder.iterdir()), shuffle_chunk_size=block)

    def check(path: Path) -> None:
        root = zarr.open_group(path, mode="r")
        groups = [root] if "X" in root else [group for _, group in root.groups()]
        if sum(group["X/data"].shape[0] for group in groups) != 8 * matrix.nnz:
            sys.exit(f"{path} does not hold all values")

    peers = {f"annbatch, with no limit on memory, blocks of {block}": partial(build, block) for block in (1000, 10_000)}
    # The codec is annbatch's default.
    flags = "--concat obs --shuffle-rows --codec blosc-lz4:3 --max-memory 512MiB"
    return Job(f"{8 * matrix.nnz / 1e6:.0f} million values joined and shuffled", flags, ".zarr", peers, check, 2)


JOBS = {"packed": packed, "cmip": cmip, "cells": cells}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="the fraction of the files or cells")
    parser.add_argument("--growth", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    common.pin_cores()
    common.print_header("Work", "Against", "Theirs", "`apply`", "Speed-up (range over turns)", "Target")
    for row in arguments.rows:
        with tempfile.TemporaryDirectory(dir=".") as name:
            folder = Path(name).resolve()
            chunkbench = Chunkbench(arguments.binary, folder)
            (folder / "in").mkdir()
            job = JOBS[row](folder / "in", arguments.scale)
            output = folder / f"out{job.ending}"
            forms = {form: synced(rewrite, output, job.check) for form, rewrite in job.peers.items()}
            form, theirs = common.fastest(forms) if len(forms) > 1 else next(iter(forms.items()))
            ours = synced(partial(chunkbench, "apply", *job.flags.split(), "in"), output, job.check)
            times = common.take_turns({"theirs": theirs, "ours": ours}, arguments.turns)
            common.print_comparison(job.name, form, times["theirs"], times["ours"], job.target)
            if arguments.growth:
                (folder / "tenth").mkdir()
                JOBS[row](folder / "tenth", arguments.scale / 10)
                few, many = (
                    chunkbench("apply", source, f"of-{source}{job.ending}", *job.flags.split(), watch=True)
                    for source in ("tenth", "in")
                )
                ratio = many.seconds / few.seconds
                goal = f"{common.verdict('at most 12x', ratio <= 12)}; peak {many.peak_mib:.0f} MiB"
                seconds = [common.milliseconds(each.seconds) for each in (few, many)]
                common.print_row("", "ourselves on one tenth", *seconds, f"{ratio:.1f}x the time", goal)


if __name__ == "__main__":
    main()
