"""Compares `tune --goal size` with an exhaustive `run` under the same rule: no workload slower than today.

The grid has chunks of many shapes, each with every codec that `tune` may choose. Layouts that look quick enough are
timed again at more length, beside today's and the recommended one. Sizes are those of copies that were written whole.
"""

from __future__ import annotations

import itertools
import json
import math
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import common

REAL = common.ROOT.parent / "shared/real"
NO_SLOWER = 1.05
# Layouts that take up to this many times today's time in the first few rounds are timed again, the smallest first.
WORTH_TIMING_AGAIN = 1.15
TIMED_AGAIN = 10
TARGET = 1.03
CODECS = {
    "hdf5": "gzip:4 gzip:9 shuffle+gzip:4 shuffle+gzip:9",
    "zarr": "zstd:3 zstd:9 zstd:19 blosc-lz4:5 blosc-lz4hc:9 blosc-lz4hc-bitshuffle:9 blosc-zstd:3 blosc-zstd:6"
    " blosc-zstd:9 blosc-zstd-bitshuffle:3 blosc-zstd-bitshuffle:9",
}


@dataclass
class Scenario:
    """An array with its reads."""

    # A file in the folder of public test files, or the flags that generate an array in today's layout.
    source: str
    array: str
    workloads: str


SCENARIOS = {
    "cmip6": Scenario("cmip6-noy.nc", "noy", "window:1x-1x-1:8 window:-1x1x1:8"),
    "long-axis": Scenario("compressed_v1.hdf5", "temperature", "read_all"),
    "10x": Scenario("10x-v3.h5", "matrix", "take:0:64"),
    "blood-cells": Scenario("anndata-0.5.0.h5ad", "X", "take:0:64"),
    "pbmc": Scenario("pbmc68k_reduced.zarr.zip", "X", "take:0:64 read_all"),
    "pbmc-counts": Scenario("pbmc68k_reduced.zarr.zip", "layers/counts", "take:0:64"),
    "image": Scenario("ome-image.zarr", "0", "read_all"),
    "field": Scenario("field.zarr", "", "window:1x-1x-1:8 window:-1x1x1:8"),
    "counts": Scenario("counts.zarr", "", "take:0:64 sum_axis0"),
}


def write_generated(path: Path) -> None:
    """Writes a field or a matrix of counts as zarr-python would by default, but for the field's chunks."""
    import numpy as np
    import zarr

    random = np.random.default_rng(0)
    if path.stem == "counts":
        counts = random.poisson(random.gamma(0.4, 1.0, 500), (1500, 500))
        zarr.create_array(path, data=counts.astype("f4"))
        return
    day, lat, lon = np.ogrid[:96, :64, :96]
    field = 280 + 20 * np.cos(lat / 20) + 5 * np.sin(lon / 9 + day / 30) + random.normal(0, 0.05, (96, 64, 96))
    zarr.create_array(path, data=field.round(2).astype("f4"), chunks=(4, 64, 96))


def chunk_shapes(shape: list[int]) -> list[str]:
    """Returns every shape whose lengths are an axis whole, a quarter or a sixteenth of it, with 1,000 values or more."""
    lengths = [sorted({math.ceil(length / parts) for parts in (1, 4, 16)}) for length in shape]
    least = min(1000, math.prod(shape))
    return ["x".join(map(str, chunk)) for chunk in itertools.product(*lengths) if math.prod(chunk) >= least]


def name_of(layout: dict[str, Any]) -> tuple[str, str]:
    return layout["chunks"] or str(layout["sparse_chunks"]), layout["codec"]


@dataclass
class Measured:
    """A layout's size, and the most that any workload takes over today's time."""

    stored_bytes: int
    slowness: float


def measure(chunkbench: common.Chunkbench, flags: list[str], rounds: int) -> dict[tuple[str, str], Measured]:
    """Runs a grid, and returns each layout's figures. Today's layout has the name `("today", "")` too."""
    chunkbench("run", *flags, "--repeats", rounds, "--output", "grid.json")
    cases = json.loads((chunkbench.folder / "grid.json").read_text())["cases"]
    cases = [case for case in cases if case["status"] == "ok"]

    def seconds(case: dict[str, Any]) -> float:
        return float(statistics.median(sample["elapsed_s"] for sample in case["samples"]))

    today = {case["workload"]: seconds(case) for case in cases if case["current"]}
    found: dict[tuple[str, str], Measured] = {}
    for case in cases:
        known = found.setdefault(name_of(case["layout"]), Measured(case["stored_bytes"], 0.0))
        known.slowness = max(known.slowness, seconds(case) / today[case["workload"]])
        if case["current"]:
            found["today", ""] = known
    return found


def compare(chunkbench: common.Chunkbench, name: str, budget: str) -> None:
    """Prints the row of one scenario."""
    scenario = SCENARIOS[name]
    source = REAL / scenario.source
    if not scenario.array:
        source = chunkbench.folder / scenario.source
        write_generated(source)
    elif not source.exists():
        common.print_row(name, "skipped: ../shared/real is missing")
        return
    flags = [str(source), *["--array", scenario.array] * bool(scenario.array)]
    flags += ["--reader", "native", "--workloads", *scenario.workloads.split()]
    tuning = chunkbench("tune", *flags, "--goal", "size", "--budget", budget, "--output", "tune.json")
    result = json.loads((chunkbench.folder / "tune.json").read_text())
    advised = result["advice"]["arrays"][0]["layout"]

    is_dense = advised["encoding"] == "dense"
    chunks_flag = "--chunks" if is_dense else "--sparse-chunks"
    shapes = chunk_shapes(result["data"]["shape"])
    shapes = shapes if is_dense else [str(2**power) for power in range(10, 19)]
    flags += ["--format", advised["format"], "--encoding", advised["encoding"]]
    codecs = CODECS[advised["format"].rstrip("23")].split()
    grid = measure(chunkbench, [*flags, chunks_flag, *shapes, "--codec", *codecs], 5)
    likely = [layout for layout in grid if grid[layout].slowness <= WORTH_TIMING_AGAIN and layout[1]]
    likely.sort(key=lambda layout: grid[layout].stored_bytes)

    def timed_again(layout: tuple[str, str]) -> Measured:
        return measure(chunkbench, [*flags, chunks_flag, layout[0], "--codec", layout[1]], 60)[layout]

    today = grid["today", ""].stored_bytes
    again = (timed_again(layout) for layout in likely[:TIMED_AGAIN])
    smallest = min(today, next((each.stored_bytes for each in again if each.slowness <= NO_SLOWER), today))
    ours = timed_again(name_of(advised))
    common.print_row(
        name,
        " ".join(name_of(advised)),
        f"{ours.stored_bytes / today:.3f}",
        f"{ours.slowness:.2f}",
        f"{ours.stored_bytes / smallest:.3f} of {len(grid) - 1}",
        f"{tuning.seconds:.0f} s",
        common.verdict("3%", ours.stored_bytes <= TARGET * smallest),
    )


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--budget", default="20s")
    args = parser.parse_args()
    header = ("Size over today's", "Slowest read over today's", "Size over the grid's smallest", "Took", "Target")
    common.print_header("Array", "Recommended", *header)
    for name in args.scenarios:
        with tempfile.TemporaryDirectory() as folder:
            compare(common.Chunkbench(args.binary, Path(folder)), name, args.budget)


if __name__ == "__main__":
    main()
