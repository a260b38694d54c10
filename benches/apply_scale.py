"""Shows how `apply` scales: to more than its memory holds, to two workers, and to a slow link.

`large` needs 2.4 times its size on the disk of the current folder. `link` runs only under `scripts/minio`.
"""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import common
import distributed
import numpy as np
import psutil
import zarr
from common import Chunkbench
from rewrites import shards
from rewrites.job import AXES, SERIES, Scene, maps, require

MAP = (361, 720)
MAP_BYTES = 4 * MAP[0] * MAP[1]
# An input repeats this many different maps.
PERIOD = 61
MEMORY_MIB = 1024
TURNS = 3


def write_maps(path: Path, gigabytes: float) -> np.ndarray:
    """Writes a Zarr array with a chunk for each map, and returns the time series of its last point."""
    steps = max(PERIOD, round(gigabytes * 1e9 / MAP_BYTES))
    values = maps(0, PERIOD, MAP)
    keys = {"name": "default", "separator": "."}
    array = zarr.create_array(
        path, shape=(steps, *MAP), dtype="f4", chunks=(1, *MAP), dimension_names=AXES, chunk_key_encoding=keys
    )
    array[:PERIOD] = values
    for step in range(PERIOD, steps):
        shutil.copyfile(path / f"c.{step % PERIOD}.0.0", path / f"c.{step}.0.0")
    os.sync()
    return np.resize(values[:, -1, -1], steps)


def check_and_remove(output: Path, series: np.ndarray) -> None:
    require(np.array_equal(zarr.open_array(output)[:, -1, -1], series), str(output))
    shutil.rmtree(output)


def large(build: Chunkbench, scale: float) -> None:
    series = write_maps(build.folder / "maps.zarr", 20 * scale)
    arguments = ("apply", "maps.zarr", "series.zarr", *SERIES)
    [plan] = json.loads(build(*arguments, "--dry-run").stdout)["arrays"]
    finished = build(*arguments, watch=True)
    check_and_remove(build.folder / "series.zarr", series)
    memory = f"{finished.peak_mib:.0f} MiB, {common.verdict('1 GiB', finished.peak_mib <= MEMORY_MIB)}"
    name = f"{len(series) * MAP_BYTES / 1e9:.1f} GB of maps to time series, in {plan['passes']} passes"
    common.print_row(name, f"{finished.seconds:.0f} s", memory)


@contextmanager
def cluster(build: Chunkbench, cores: list[int]) -> Iterator[str]:
    """Yields the address of a Dask cluster on loopback, with one worker on each of these cores."""
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    env = os.environ | {"PATH": f"{build.binary.resolve().parent}{os.pathsep}{os.environ['PATH']}"}
    with ExitStack() as processes:
        folder = Path(processes.enter_context(tempfile.TemporaryDirectory(dir=build.folder)))

        def start(*arguments: str) -> int:
            command = [sys.executable, "-m", "dask", *arguments, *loopback, "--scheduler-file", "scheduler.json"]
            process = processes.enter_context(subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL))
            processes.callback(process.kill)
            return process.pid

        start("scheduler", "--port", "0")
        for core in cores:
            os.sched_setaffinity(start("worker", "--nthreads", "1", "--no-nanny"), {core})
        with distributed.Client(scheduler_file=folder / "scheduler.json") as client:
            client.wait_for_workers(len(cores), timeout=60)
            yield client.scheduler.address


def workers(build: Chunkbench, scale: float) -> None:
    """The cluster only writes, so these runs do not verify."""
    series = write_maps(build.folder / "maps.zarr", 2 * scale)
    cores = sorted(os.sched_getaffinity(0))

    def turn(address: str) -> float:
        flags = ["--scheduler", address, "--python", sys.executable, "--no-verify"]
        seconds = build("apply", "maps.zarr", "series.zarr", *SERIES, *flags).seconds
        check_and_remove(build.folder / "series.zarr", series)
        return seconds

    with cluster(build, cores[:1]) as one, cluster(build, cores[:2]) as two:
        times = common.take_turns({"one": partial(turn, one), "two": partial(turn, two)}, TURNS)
    gain = statistics.median(before / after for before, after in zip(*times.values()))
    seconds = ", ".join(f"{name}: {statistics.median(turns):.1f} s" for name, turns in times.items())
    common.print_row(f"{len(series) * MAP_BYTES / 1e9:.1f} GB on workers of one core", seconds, f"{gain:.2f}x")


def link(build: Chunkbench, scale: float) -> None:
    """MinIO and the proxy share the cores with `apply`, and count as busy."""
    scene = Scene(build.folder, 4 * scale)
    with scene.cleanups:
        job = shards.over_a_link(scene)
        os.sync()
        psutil.cpu_percent(percpu=True)
        started = time.perf_counter()
        build(*job.arguments, job.output)
        seconds = time.perf_counter() - started
        by_core = psutil.cpu_percent(percpu=True)
        job.check(job.output)
        stored = shards.bucket().du(job.output)
    busy = statistics.mean(by_core[core] for core in os.sched_getaffinity(0))
    common.print_row(f"{stored / 1e9:.2f} GB into {job.name}", f"{seconds:.1f} s", f"the cores were {busy:.0f}% busy")


ROWS = {row.__name__: row for row in (large, workers, link)}


def main() -> None:
    options = common.parser(__doc__)
    options.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    options.add_argument("--scale", type=float, default=1, help="multiplies the size of each job")
    arguments = options.parse_args()
    if "link" in arguments.rows and not os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://127.0.0.1:"):
        options.error("the row link runs only under scripts/minio")
    warnings.simplefilter("ignore")
    common.pin_cores()
    common.print_header("Work", "Time", "")
    for row in arguments.rows:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            ROWS[row](Chunkbench(arguments.binary, Path(folder).resolve()), arguments.scale)


if __name__ == "__main__":
    main()
