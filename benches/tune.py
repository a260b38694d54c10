"""Compares `tune` with an exhaustive `run` over a grid that is at least as wide as its search.

The grid has every chunk of 4 KiB to 64 MiB whose lengths the search could choose or that divide an axis, with and
without shards, in Zarr v3 with zstd. `tune` gets the same codec, shards, read chunks and limits. The grid's best are
timed again in turns to find its winner, and each recommendation is then timed in turns with that winner.
"""

from __future__ import annotations

import itertools
import json
import math
import re
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import common
from common import Chunkbench

KIB = 1 << 10
MIB = 1 << 20
# The recommended layout may take this many times as long as the grid's winner.
MOST_BEHIND = 1.05
# How many of the grid's fastest layouts are timed again.
BEST = 8
Case = dict[str, Any]
# A layout's encoding, chunks and shards.
Choice = tuple[str, str, str]


def lengths(edge: int, windows: list[int]) -> list[int]:
    """Returns the chunk lengths to try on an axis: powers of two, even parts, divisors, and what fits a window."""
    powers = (1 << power for power in range(edge.bit_length()))
    parts = (-(-edge // parts) for parts in range(1, 5))
    fitting = (length for window in windows for length in (2 * window, window, -(-window // 2), -(-window // 4)))
    divisors = (length for length in range(1, edge) if edge % length == 0)
    return sorted({length for length in (*powers, *parts, *fitting, *divisors) if length <= edge})


@dataclass
class Scenario:
    """Generated data and its workloads. `item` is a value's size in bytes, and `rounds` is for the final comparison."""

    shape: tuple[int, ...]
    flags: str
    item: int = 4
    rounds: int = 41

    @property
    def is_sparse(self) -> bool:
        return "--density" in self.flags

    @property
    def shards(self) -> list[str]:
        """The values of `--shards` to try."""
        return ["none", str(1 << 24) if self.is_sparse else "full"]

    @property
    def data(self) -> list[str]:
        """The flags that `run` and `tune` share."""
        shared = f"--format zarr3 --codec zstd:3 --read-chunks default --shards {' '.join(self.shards)}"
        return ["--shape", "x".join(map(str, self.shape)), *shared.split(), *self.flags.split()]

    @property
    def search(self) -> list[str]:
        """The arguments that start `tune`."""
        return ["tune", *self.data, *(["--encoding", "csr", "csc"] if self.is_sparse else [])]

    def grid(self) -> list[str]:
        """Returns the flags of the exhaustive grid."""
        if self.is_sparse:
            return ["--encoding", "csr", "csc", "--sparse-chunks", *(str(1 << power) for power in range(10, 23))]
        windows = [list(map(int, size.split("x"))) for size in re.findall(r"window:([-\dx]+)", self.flags)]
        axes = [
            lengths(edge, [size[axis] for size in windows if size[axis] > 0]) for axis, edge in enumerate(self.shape)
        ]
        chunks = (chunk for chunk in itertools.product(*axes) if 4 * KIB <= math.prod(chunk) * self.item <= 64 * MIB)
        return ["--chunks", *("x".join(map(str, chunk)) for chunk in chunks)]

    def grid_of(self, choices: list[Choice]) -> list[str]:
        """Returns the flags of the smallest grid that holds these layouts."""
        encodings, chunks = ({choice[part] for choice in choices} for part in (0, 1))
        return ["--encoding", *encodings, "--sparse-chunks" if self.is_sparse else "--chunks", *chunks]


COUNTS = (2048, 1024)
SCENARIOS = {
    "row batches": Scenario(COUNTS, "--reader native --workloads take:0:128"),
    "rows and columns": Scenario(COUNTS, "--reader native --workloads take:0:32 window:-1x1:8"),
    "image crops": Scenario(
        (2048, 2048), "--reader native --dtype uint16 --data smooth --workloads window:200x200:32", 2
    ),
    "sparse row batches": Scenario((20000, 5000), "--reader native --density 0.02 --workloads take:0:256"),
    "rows and columns, zarr-python": Scenario(
        (1024, 512), "--reader zarr-python --workloads take:0:32 window:-1x1:2", rounds=15
    ),
}


def result(chunkbench: Chunkbench, *arguments: object) -> dict[str, Any]:
    """Runs the binary, and returns its saved result."""
    chunkbench(*arguments, "--output", "result.json")
    loaded: dict[str, Any] = json.loads((chunkbench.folder / "result.json").read_text())
    return loaded


def choice(case: Case) -> Choice:
    """Returns what tells a case's layout from the others in the grid."""
    layout = case["layout"]
    return layout["encoding"], layout["chunks"] or layout["sparse_chunks"], layout["shards"]


def rounds(
    chunkbench: Chunkbench, scenario: Scenario, grid: list[str], seed: int, count: int
) -> dict[Choice, list[float]]:
    """Runs a grid, and returns each layout's overall time in each round. Screening drops layouts that are too large."""
    limits = json.loads(chunkbench(*scenario.search, "--dry-run").stdout)
    times: dict[Choice, list[list[float]]] = {}
    for case in result(chunkbench, "run", *scenario.data, *grid, "--seed", seed, "--repeats", count)["cases"]:
        if case["status"] == "ok" and (count > 2 or case["stored_bytes"] <= limits["max_size"]):
            times.setdefault(choice(case), []).append([sample["elapsed_s"] for sample in case["samples"]])
    return {key: [statistics.geometric_mean(each) for each in zip(*workloads)] for key, workloads in times.items()}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--budget", default="15s")
    options = parser.parse_args()
    common.pin_cores()
    common.print_header("Scenario", "Layouts", "Its winner", "Seed", "`tune`", "Its time over the winner's")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        chunkbench = Chunkbench(options.binary, Path(folder))
        for name in options.scenarios:
            scenario = SCENARIOS[name]
            screened = rounds(chunkbench, scenario, scenario.grid(), 0, 2)
            best = sorted(screened, key=lambda key: min(screened[key]))[:BEST]
            for seed in range(options.seeds):
                tuned = result(chunkbench, *scenario.search, "--seed", seed, "--budget", options.budget)
                ours = choice(next(case for case in tuned["cases"] if case["recommended"]))
                times = rounds(chunkbench, scenario, scenario.grid_of([*best, ours]), seed, scenario.rounds)
                # The winner is chosen on every other round, and compared on the rest, or luck would flatter it.
                winner = min(best, key=lambda key: statistics.median(times[key][::2]))
                ratio = statistics.median(a / b for a, b in zip(times[ours][1::2], times[winner][1::2]))
                verdict = common.verdict(f"{ratio:.2f}x, within 5%", ratio <= MOST_BEHIND)
                common.print_row(name, len(screened), " ".join(winner), seed, " ".join(ours), verdict)


if __name__ == "__main__":
    main()
