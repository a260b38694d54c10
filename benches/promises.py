"""Compares the gain that `tune` promises with the one that its user gets.

Each scenario has a real INPUT that h5py, zarr-python or anndata wrote. `tune` advises, `apply` writes OUTPUT, and
`run --in-place` then times INPUT and OUTPUT in turns, each whole workload in a process of its own.

Run it as `scripts/minio python benches/promises.py`, or the scenarios in a bucket are left out.
"""

from __future__ import annotations

import json
import os
import shutil
import statistics
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anndata
import common
import h5py
import numpy as np
import s3fs  # type: ignore[import-untyped]
import zarr
from common import Chunkbench
from matrices import counts

# The measured gain may differ from the promised one by this factor.
MOST_OFF = 1.25
BUCKET = "s3://bench/promises"
# The rounds of one turn take about this long, but there is at least one.
TURN_S = 1.0
SLOW_WITHOUT_INPUT = "--shape 1000000x1000 --workloads take:0:300000 --reader native --budget 2s"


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
}


@dataclass
class Scenario:
    """One question for `tune`: an entry of `INPUTS`, and how it is read. `link` is the value of `--network`."""

    input: str
    reader: str
    workloads: str
    link: str = "none"
    budget_s: int = 8
    # Flags that narrow the search.
    only: str = ""
    in_bucket: bool = False

    def flags(self, seed: int) -> list[object]:
        """Returns the flags that `tune` and `run` share."""
        return ["--reader", self.reader, "--network", self.link, "--workloads", *self.workloads.split(), "--seed", seed]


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
]


def in_place(chunkbench: Chunkbench, path: str, flags: list[object], seconds: float) -> common.Side:
    """Returns a side that times a dataset's workloads. `seconds` is their promised total, which sets the rounds."""

    def turn() -> float:
        repeats = min(30, max(1, round(TURN_S / seconds)))
        _, cases = chunkbench.run(path, "--in-place", "--sample", "none", *flags, "--repeats", repeats)
        opens = cases[0]["network"] != "none" or path.startswith(BUCKET)
        times = ([sample["elapsed_s"] + opens * sample["open_s"] for sample in case["samples"]] for case in cases)
        return statistics.geometric_mean(map(statistics.median, times))

    return turn


def try_out(chunkbench: Chunkbench, scenario: Scenario, seed: int, turns: int) -> dict[str, bool]:
    """Tunes, applies and times one scenario. Prints a row, and returns whether each target was met."""
    flags = scenario.flags(seed)
    folder = f"{BUCKET}/" if scenario.in_bucket else ""
    source = folder + scenario.input
    output = f"{folder}out{Path(scenario.input).suffix}"
    took = chunkbench(
        "tune",
        source,
        *flags,
        *scenario.only.split(),
        *["--store", f"{BUCKET}/scratch"] * scenario.in_bucket,
        "--budget",
        f"{scenario.budget_s}s",
        "--output",
        "tuned.json",
    ).seconds
    result = json.loads((chunkbench.folder / "tuned.json").read_text())
    gains = result["advice"]["gains"]
    blocks = next(case["read_chunks"] for case in result["cases"] if case["recommended"])
    chunkbench("apply", source, output, "--from", "tuned.json", "--no-verify")
    old_s, new_s = (sum(gain[side] for gain in gains if gain["words"]) for side in ("old_s", "new_s"))
    old = in_place(chunkbench, source, flags, old_s)
    new = in_place(chunkbench, output, [*flags, "--read-chunks", blocks], new_s)
    before, after = common.take_turns({"old": old, "new": new}, turns).values()
    if scenario.in_bucket:
        s3fs.S3FileSystem().rm_file(output)
    else:
        remove = shutil.rmtree if output.endswith(".zarr") else Path.unlink
        remove(chunkbench.folder / output)

    promise = gains[-1]
    ratios = [slow / fast for slow, fast in zip(before, after)]
    gain = statistics.median(ratios)
    for name, promised, times in (("INPUT", promise["old_s"], before), ("OUTPUT", promise["new_s"], after)):
        common.say(f"  {name}: promised {promised:.3g} s, measured {', '.join(f'{time:.3g}' for time in times)}")
    low, high = promise["interval"] or (promise["gain"], np.inf)
    is_changed = not result["advice"]["arrays"][0]["kept"] or blocks != "default"
    met = {
        "within 25%": promise["gain"] / MOST_OFF <= gain <= promise["gain"] * MOST_OFF,
        "inside the interval": low <= gain <= high,
        "interval within 25%": high <= promise["gain"] * MOST_OFF,
        "not slower": gain >= 1 or not is_changed,
        "in time": took <= scenario.budget_s + max(0.2 * scenario.budget_s, 3),
    }
    common.print_row(
        f"{source}, {scenario.reader}, {scenario.workloads}, link {scenario.link}",
        seed,
        f"{promise['gain']:.3g}x ({low:.3g} to {high:.3g}){', estimate' * promise['estimate']}",
        f"{gain:.3g}x ({min(ratios):.3g} to {max(ratios):.3g})",
        f"{took:.1f} of {scenario.budget_s} s",
        ", ".join(f"MISSED: {target}" for target, is_met in met.items() if not is_met),
    )
    return met


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument(
        "--scenarios", nargs="+", type=int, default=range(len(SCENARIOS)), help="by their places, from 0"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--turns", type=int, default=3, help="how often INPUT and OUTPUT are each timed")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the inputs here, for the next run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    common.pin_cores()
    with tempfile.TemporaryDirectory(dir=".") as temporary:
        chunkbench = Chunkbench(options.binary, options.keep or Path(temporary))
        rows = []
        chunkbench.folder.mkdir(exist_ok=True)
        common.print_header("Scenario", "Seed", "Promised", "Measured (range over turns)", "`tune` took", "")
        for scenario in (SCENARIOS[place] for place in options.scenarios):
            if scenario.in_bucket and not os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://127.0.0.1:"):
                common.say(f"left out {scenario.input} in a bucket, since this was not started by scripts/minio")
                continue
            if not (chunkbench.folder / scenario.input).exists():
                INPUTS[scenario.input](chunkbench.folder / scenario.input)
            if scenario.in_bucket:
                s3fs.S3FileSystem().put_file(chunkbench.folder / scenario.input, f"{BUCKET}/{scenario.input}")
            rows += [try_out(chunkbench, scenario, seed, options.turns) for seed in options.seeds]
        took = chunkbench("tune", *SLOW_WITHOUT_INPUT.split(), "--output", "tuned.json").seconds
        print(f"\n`tune {SLOW_WITHOUT_INPUT}` took {took:.1f} s")
    print("\n" + "; ".join(f"{target}: {sum(row[target] for row in rows)} of {len(rows)}" for target in rows[0]))


if __name__ == "__main__":
    main()
