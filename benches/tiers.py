"""Counts how often two copies of one layout land in different tiers, over real runs with the default rounds.

A grid merges equal layouts, so each run writes its layout to two folders and times the copies in turns. The result
then names the second copy as another layout of the first store, and `report` ranks it. No sample is changed. As a
control, the same result is ranked again with one copy's times a quarter longer.
"""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import common
from common import Chunkbench

# The share of runs in which the copies may land in different tiers.
MOST_SPLIT = 0.05
LAYOUTS = {
    "HDF5, uncompressed, 3000x2000": ["--shape", "3000x2000", "--format", "hdf5", "--codec", "none"],
    "Zarr v3, zstd, 1024x1024": ["--shape", "1024x1024", "--format", "zarr3", "--codec", "zstd:3"],
}


def is_split(chunkbench: Chunkbench, result: dict[str, Any]) -> bool:
    """Returns whether `report` ranks the result's two copies in different tiers."""
    (chunkbench.folder / "copies.json").write_text(json.dumps(result))
    lines = chunkbench("report", "copies.json", "--format", "markdown").stdout.splitlines()
    tiers = [line.split("|")[1].strip() for line in lines if line.startswith("|")][2:]
    if tiers not in (["1", "1"], ["1", "2"]):
        sys.exit("the two copies did not both get a tier:\n" + "\n".join(lines))
    return tiers[0] != tiers[1]


def one_run(chunkbench: Chunkbench, layout: list[str], seed: int) -> tuple[bool, bool, float]:
    """Times two copies. Returns whether they were split, whether the control was, and a sample's median time."""
    flags = ["--chunks", "256x512", "--workloads", "sum_axis0", "--store", "first", "second", "--seed", seed]
    chunkbench.run(*layout, *flags)
    result = json.loads((chunkbench.folder / "result.json").read_text())
    first, second = result["cases"]
    second["store"] = first["store"]
    second["layout"]["codec"] += " again"
    split = is_split(chunkbench, result)
    for sample in second["samples"]:
        sample["elapsed_s"] *= 1.25
    return split, is_split(chunkbench, result), statistics.median(each["elapsed_s"] for each in first["samples"])


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--runs", type=int, default=100, help="runs in all, shared between the layouts")
    options = parser.parse_args()
    runs = options.runs
    started = time.perf_counter()
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        chunkbench = Chunkbench(options.binary, Path(folder))
        common.print_header("Layout", "One sample", "Copies in different tiers", "Control in different tiers", "Target")
        for place, (title, layout) in enumerate(list(LAYOUTS.items())[:runs]):
            own = [one_run(chunkbench, layout, seed) for seed in range(place, runs, len(LAYOUTS))]
            splits, controls, seconds = zip(*own)
            shares = (f"{sum(flags)} of {len(own)}" for flags in (splits, controls))
            common.print_row(title, common.milliseconds(statistics.median(seconds)), *shares, "")
            outcomes += own
    split, control, _ = map(sum, zip(*outcomes))
    goal = common.verdict(f"at most {MOST_SPLIT:.0%}", split <= MOST_SPLIT * runs)
    common.print_row(
        f"All, in {time.perf_counter() - started:.0f} s", "", f"{split} of {runs}", f"{control} of {runs}", goal
    )


if __name__ == "__main__":
    main()
