"""Times `apply` beside other tools that rewrite a dataset, in turns, on 2 cores with a warm cache.

Every side's time ends once its output is synced, and every output is compared with the input by xarray or anndata.
Each peer tries several settings, and keeps its fastest. Python peers run in this process, so their imports are not
timed. `zarrs_reencode` (`cargo install zarrs_tools`) and `nccopy` (conda-forge's libnetcdf) must be on PATH.

With `--against`, the other side is another build, and no peer is needed. The exit code is then 1 if ours is clearly
slower.
"""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import anndata
import common
import numpy as np
import xarray as xr
import zarr
from common import Chunkbench, Side
from matrices import counts

AXES = ("time", "lat", "lon")
MAP = (361, 360)
TILE = 16
SERIES = ("--chunks", f"time=-1,lat={TILE},lon={TILE}")
ROWS = ("zarrs", "xarray", "nccopy", "anndata", "growth")
# Ten times the data may take this many times as long.
MOST_GROWTH = 13
# What `apply` may take beyond --max-memory.
PROGRAM_MIB = 100

# Writes a new dataset at a path.
Rewrite = Callable[[Path], object]


def temperatures(steps: int) -> xr.Dataset:
    """Returns `steps` maps of made-up temperatures: a smooth climate with noise, rounded to a hundredth of a degree."""
    random = np.random.default_rng(0)
    lat = np.linspace(-90, 90, MAP[0])
    lon = np.linspace(0, 359, MAP[1])
    climate = 250 + 45 * np.cos(np.radians(lat))[:, None] + 3 * np.sin(np.radians(3 * lon))
    values = np.empty((steps, *MAP), "f4")
    for step in range(steps):
        values[step] = (climate + 8 * np.sin(step / 58) + random.normal(0, 0.5, MAP)).round(2)
    return xr.Dataset({"t2m": (AXES, values)}, {"time": np.arange(steps), "lat": lat, "lon": lon})


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def synced(rewrite: Rewrite, output: Path, check: Callable[[Path], None]) -> Side:
    """Returns a side that times a rewrite until its output is on the disk. `check` examines the first output."""
    unchecked = [output]

    def turn() -> float:
        remove(output)
        os.sync()
        started = time.perf_counter()
        rewrite(output)
        os.sync()
        seconds = time.perf_counter() - started
        if unchecked:
            check(unchecked.pop())
        return seconds

    return turn


def program(*arguments: object) -> Rewrite:
    """Returns a rewrite that runs a command, with the output's path as its last argument."""
    return lambda output: subprocess.run([*map(str, arguments), output], check=True, capture_output=True)


class Bench:
    """Holds the input data. Each method that is named in `ROWS` measures and prints one row of the table."""

    def __init__(self, chunkbench: Chunkbench, steps: int, turns: int, against: Path | None) -> None:
        self.chunkbench = chunkbench
        self.against = against
        self.slower = False
        self.folder = chunkbench.folder
        self.steps = steps
        self.turns = turns
        self.field = temperatures(steps)
        self.maps = self.folder / "maps.zarr"
        self.field.to_zarr(self.maps, encoding={"t2m": {"chunks": (1, *MAP)}})

    def compare(
        self,
        work: str,
        peer: str,
        forms: Mapping[str, Rewrite],
        ours: tuple[object, ...],
        ending: str,
        check: Callable[[Path], None],
        target: float,
    ) -> None:
        """Times our rewrite in turns with the fastest of a peer's `forms`, and prints a row.

        `ours` is the input and the flags of `apply`. `ending` is the output's file ending, and `target` is the speed-up
        that we aim for.
        """
        output = self.folder / f"out.{ending}"
        source, *flags = ours

        def with_build(build: Chunkbench) -> Side:
            return synced(lambda path: build("apply", source, path, *flags), output, check)

        if self.against:
            old = with_build(Chunkbench(self.against, self.folder))
            self.slower |= common.compare_builds(work, old, with_build(self.chunkbench), self.turns)
            remove(output)
            return
        form, theirs = common.fastest({name: synced(rewrite, output, check) for name, rewrite in forms.items()})
        times = common.take_turns({"theirs": theirs, "ours": with_build(self.chunkbench)}, self.turns)
        common.print_comparison(work, f"{peer}, {form}", times["theirs"], times["ours"], target)
        remove(output)

    def check_zarr(self, path: Path) -> None:
        """Exits unless a Zarr store holds the input's values, chunked as time series."""
        array = zarr.open_array(path / "t2m" if (path / "t2m").is_dir() else path)
        if array.chunks != (self.steps, TILE, TILE) or not np.array_equal(array[...], self.field.t2m):
            sys.exit(f"{path} does not hold the input as time series")

    def zarrs(self) -> None:
        """Compares with `zarrs_reencode`, on turning Zarr maps into time series."""
        # Version 0.8.1 ignores --chunk-shape unless it also shards. One shard for each chunk takes it six times as
        # long as one for all, so it may write large shards of the same chunks.
        command = ["zarrs_reencode", "--chunk-shape", f"{self.steps},{TILE},{TILE}"]
        settings = ["--shard-shape 0,0,0", *(f"--shard-shape 0,{rows},0 --cache-size {10**9}" for rows in (0, 192))]
        forms = {setting: program(*command, *setting.split(), self.maps / "t2m") for setting in settings}
        ours = (self.maps, *SERIES, "--no-verify")
        self.compare("Zarr, zstd, not verified", "zarrs_reencode", forms, ours, "zarr", self.check_zarr, 1.15)

    def xarray(self) -> None:
        """Compares with xarray and Dask, on turning Zarr maps into time series."""

        def rewrite(read: int, write: Mapping[str, int], output: Path) -> None:
            dataset = xr.open_zarr(self.maps, chunks={"time": read}).chunk({"time": -1, **write})
            dataset.to_zarr(output, encoding={"t2m": {"chunks": (self.steps, TILE, TILE)}})

        tasks = {"chunks": {"lat": TILE, "lon": TILE}, "bands": {"lat": 4 * TILE, "lon": -1}}
        settings = [(1, "chunks"), (16, "bands"), (128, "bands")]
        forms = {f"reads of {n} maps, writes of {name}": partial(rewrite, n, tasks[name]) for n, name in settings}
        ours = (self.maps, *SERIES)
        self.compare("Zarr, zstd, verified", "xarray with Dask", forms, ours, "zarr", self.check_zarr, 3)

    def nccopy(self) -> None:
        """Compares with `nccopy`, on turning netCDF maps into time series."""

        def check(path: Path) -> None:
            with xr.open_dataset(path) as written:
                found = [written.t2m.encoding[name] for name in ("chunksizes", "complevel", "shuffle")]
                if found != [(self.steps, TILE, TILE), 4, True] or not written.equals(self.field):
                    sys.exit(f"{path} does not hold the input as time series")

        source = self.folder / "maps.nc"
        self.field.to_netcdf(source, encoding={"t2m": {"chunksizes": (1, *MAP), "zlib": True, "complevel": 4}})
        command = ["nccopy", "-c", f"time/{self.steps},lat/{TILE},lon/{TILE}"]
        settings = ["-h 1G -e 20011", "-h 1G -e 20011 -m 1G", "-h 1G -e 20011 -m 1G -w"]
        forms = {setting: program(*command, *setting.split(), source) for setting in settings}
        self.compare("netCDF-4, gzip, verified", "nccopy", forms, (source, *SERIES), "nc", check, 2.5)

    def anndata(self) -> None:
        """Compares with anndata in memory, on turning a CSR matrix into CSC."""
        # 40 million values at the full size.
        matrix = counts(self.steps * 100_000 // 1024)
        source = self.folder / "cells.h5ad"
        anndata.AnnData(matrix).write_h5ad(source, compression="gzip")

        def rewrite(output: Path) -> None:
            cells = anndata.read_h5ad(source)
            cells.X = cells.X.tocsc()
            cells.write_h5ad(output, compression="gzip")

        def check(path: Path) -> None:
            written = anndata.read_h5ad(path).X
            if written.format != "csc" or (written != matrix).nnz:
                sys.exit(f"{path} does not hold the input as CSC")

        ours = (source, "--encoding", "csc")
        work = f"gzip .h5ad, {matrix.nnz:,} values, CSR to CSC, verified"
        self.compare(work, "anndata", {"in memory": rewrite}, ours, "h5ad", check, 2.5)

    def growth(self) -> None:
        """Checks that ten times the data takes about ten times as long, within the same memory."""
        large = self.folder / "large.zarr"
        shutil.copytree(self.maps, large)
        for part in range(1, 10):
            self.field.assign_coords(time=self.field.time + part * self.steps).to_zarr(large, append_dim="time")
        peaks: list[float] = []

        def rewrite(source: Path, output: Path) -> None:
            peaks.append(self.chunkbench("apply", source, output, *SERIES, "--max-memory=256MiB", watch=True).peak_mib)

        def check(path: Path) -> None:
            if not np.array_equal(xr.open_zarr(path).t2m[-self.steps :, -1], self.field.t2m[:, -1]):
                sys.exit(f"{path} does not end as the input does")

        output = self.folder / "out.zarr"
        sides = {source.name: synced(partial(rewrite, source), output, check) for source in (self.maps, large)}
        few, many = common.take_turns(sides, self.turns).values()
        ratios = [after / before for before, after in zip(few, many)]
        ratio = statistics.median(ratios)
        peak = max(peaks)
        goals = [
            common.verdict(f"at most {MOST_GROWTH}x", ratio <= MOST_GROWTH),
            common.verdict(f"peak {peak:.0f} MiB of {256 + PROGRAM_MIB}", peak <= 256 + PROGRAM_MIB),
        ]
        medians = (common.milliseconds(statistics.median(times)) for times in (few, many))
        spread = f"{ratio:.1f}x the time ({min(ratios):.1f} to {max(ratios):.1f})"
        common.print_row(
            "ten times the Zarr data in 256 MiB", "ourselves on one tenth", *medians, spread, "; ".join(goals)
        )


def main() -> None:
    options = common.parser(__doc__)
    options.add_argument("--rows", nargs="+", choices=ROWS)
    options.add_argument("--against", type=Path, metavar="BINARY", help="time this build in place of the peers")
    options.add_argument("--turns", type=int, help="how often each side runs: 5, or 7 with --against")
    options.add_argument("--steps", type=int, default=1024, help="the number of maps; 1024 are 509 MiB")
    arguments = options.parse_args()
    rows = arguments.rows or [row for row in ROWS if not (arguments.against and row == "growth")]
    turns = arguments.turns or (7 if arguments.against else 5)
    if arguments.against and (turns < common.LEAST_TURNS or "growth" in rows):
        options.error(f"--against needs at least {common.LEAST_TURNS} turns, and has no row for growth")
    for row, name in (("zarrs", "zarrs_reencode"), ("nccopy", "nccopy")):
        if row in rows and not arguments.against and not shutil.which(name):
            options.error(f"{name} is not on PATH")
    warnings.simplefilter("ignore")
    common.pin_cores()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        bench = Bench(Chunkbench(arguments.binary, Path(folder).resolve()), arguments.steps, turns, arguments.against)
        peers = ("Work", "Against", "Theirs", "`apply`", "Speed-up (range over turns)", "Target")
        common.print_header(*common.BUILDS if arguments.against else peers)
        for row in rows:
            getattr(bench, row)()
    sys.exit(int(bench.slower))


if __name__ == "__main__":
    main()
