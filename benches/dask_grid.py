"""Times a Dask chunk grid on warm clusters, and on a new cluster for each sample.

Both sides run the same worker on the same files. A new cluster for each sample is how the Dask chunk
grid script works. With --rounds, it shows instead what the rounds say about the read chunks.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import BINARY, ROOT

WORKER = ROOT / "python"
SCANPY = "scanpy_normalize_log1p"


def run_grid(binary: Path, folder: Path, *options: str) -> list[dict[str, Any]]:
    """Runs the grid with the binary, and returns its cases. The written layouts stay in the folder."""
    command = [str(binary), "run", "--reader", "dask", "--python", f"bench={sys.executable}", "--shape", "3000,800"]
    command += ["--on-disk-chunks", "250,800", "1000,800", "--dask-chunks", "default", "1000,-1", *options]
    command += ["--work-dir", str(folder / "layouts"), "--output", str(folder / "result.json")]
    subprocess.run(command, check=True, stdout=sys.stderr)
    cases: list[dict[str, Any]] = json.loads((folder / "result.json").read_text())["cases"]
    return cases


def sample_on_new_clusters(cases: list[dict[str, Any]]) -> None:
    """Samples each case once, each on a new cluster.

    The worker runs in this process, which like the Dask script imports its libraries only once.
    """
    sys.path.insert(0, str(WORKER))
    from chunkbench_worker.cluster import Cluster
    from chunkbench_worker.serve import Worker

    worker = Worker()
    settings: dict[str, Any] = {"reader": "dask", "file": None, "calls": [], "scheduler": None, "processes": True}
    access = {"anonymous": False, "instance_credentials": False, "requester_pays": False}
    worker.load({**settings, **access, "memory_limit": None}, [])
    shape = [3000, 800]
    steps = [[{"start": 0, "step": 1, "len": length} for length in shape]]
    for case in cases:
        normalize = {"op": "normalize", "vars": shape[1], "target_sum": 1e4, "scanpy": True}
        worker.keep(0, {**(normalize if case["workload"] == SCANPY else {"op": "sum"}), "steps": steps, "batch": False})
        trial = {"location": case["location"], "array": "X", "format": case["layout"]["format"], "encoding": "dense"}
        trial |= {
            "zipped": False,
            "dtype": "float32",
            "shape": shape,
            "block": [int(n) for n in case["read_chunksize"].split("x")],
        }
        trial |= {"read_chunks": case["read_chunks"], "workers": case["workers"]}
        # With no warm-up, each new worker imports only what its tasks need.
        worker.cluster = Cluster.start(worker.settings, case["workers"], 1)
        worker.open({**trial, "in_flight": 1, "in_flight_given": False}, 0)
        assert worker.read()["task_count"] == case["task_count"]
        cluster = worker.cluster.client.cluster
        worker.cluster.client.close()
        cluster.close()


def compare_clusters(binary: Path, folder: Path, small: bool) -> None:
    """Prints the time of the grid on warm clusters, and with a new cluster for each sample."""
    grid = ["--store-types", "h5ad", "--workers", "1", "--workloads", "sum_axis0"]
    if not small:
        grid = ["--store-types", "h5ad", "zarr", "--workers", "1", "2", "--workloads", "sum_axis0", SCANPY]
    started = time.perf_counter()
    cases = run_grid(binary, folder, *grid, "--repeats", "1")
    warm = time.perf_counter() - started
    sample_on_new_clusters(cases)
    new = time.perf_counter() - started - warm
    print(f"| {len(cases)} cases on {os.cpu_count()} cores | Time | Ratio |\n|---|---|---|")
    print(f"| A new cluster for each sample, on files that exist | {new:.1f} s | 1.0x |")
    print(f"| `chunkbench run`, with writing, warm-up and checks | {warm:.1f} s | {new / warm:.1f}x |")


def compare_read_chunks(binary: Path, folder: Path, rounds: int) -> None:
    """Prints, for each layout, the time with the default read chunks and with blocks of whole rows."""
    grid = ["--store-types", "h5ad", "zarr", "--workers", "2", "--workloads", SCANPY]
    cases = run_grid(binary, folder, *grid, "--repeats", str(rounds))
    print("| Layout | `default` | `1000x-1` | Median of the paired ratios |\n|---|---|---|---|")
    for default in (case for case in cases if case["read_chunks"] == "default"):
        [rows] = [case for case in cases if case["layout"] == default["layout"] and case is not default]
        before, after = ([sample["elapsed_s"] for sample in case["samples"]] for case in (default, rows))
        ratio = statistics.median(first / second for first, second in zip(before, after))
        medians = " | ".join(f"{statistics.median(times) * 1e3:.0f} ms" for times in (before, after))
        print(f"| {default['layout']['format']} {default['layout']['chunks']} | {medians} | {ratio:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=BINARY, help="the build to time")
    parser.add_argument("--small", action="store_true", help="4 cases, to check that the benchmark works")
    parser.add_argument("--rounds", type=int, help="compare the read chunks over this many rounds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DASK_TEMPORARY_DIRECTORY"] = folder
        if arguments.rounds:
            compare_read_chunks(arguments.binary, Path(folder), arguments.rounds)
        else:
            compare_clusters(arguments.binary, Path(folder), arguments.small)


if __name__ == "__main__":
    main()
