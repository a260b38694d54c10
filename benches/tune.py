"""Compares `tune` with an exhaustive `run`, and checks its scaled times and its budget.

The exhaustive grid has every chunk shape of powers of two (or whole axes) from 64 KiB to 64 MiB, with and without
shards, in Zarr v3 with zstd. Where that makes under 100 layouts, more shards, codecs or encodings fill it up. It is
measured once, and its winner is kept in `tune-winners.json`. `tune` gets the same codecs and the same limits. Each
recommendation is then timed again, in turns with that winner, on the whole array.
"""

from __future__ import annotations

import itertools
import json
import math
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import common
from common import Chunkbench

WINNERS = Path(__file__).with_name("tune-winners.json")
KIB, MIB = 1 << 10, 1 << 20
Case = dict[str, Any]


@dataclass
class Scenario:
    shape: tuple[int, ...]
    flags: str
    codecs: tuple[str, ...] = ("zstd:3",)
    item: int = 4

    @property
    def data(self) -> list[str]:
        return ["--shape", joined(self.shape), "--format", "zarr3", *self.flags.split()]

    def grids(self) -> list[list[str]]:
        """The flags of each `run` of the exhaustive grid."""
        if "--density" in self.flags:
            lengths = [str(1 << power) for power in range(14, 25)]
            shards = ["none", str(1 << 22), str(1 << 24)]
            return [["--encoding", "csr", "csc", "--sparse-chunks", *lengths, "--shards", *shards]]
        axes = [sorted({min(1 << power, edge) for power in range(edge.bit_length() + 1)}) for edge in self.shape]
        chunks = [c for c in itertools.product(*axes) if 64 * KIB <= math.prod(c) * self.item <= 64 * MIB]
        return [["--chunks", *map(joined, chunks), "--shards", "none", "full"]]


def joined(lengths: tuple[int, ...]) -> str:
    return "x".join(map(str, lengths))


COUNTS = (4096, 2048)
SCENARIOS = {
    "row batches": Scenario(COUNTS, "--reader native --workloads take:0:128"),
    "columns": Scenario(COUNTS, "--reader native --workloads window:-1x1:4"),
    "rows and columns": Scenario(COUNTS, "--reader native --workloads take:0:32 window:-1x1:2"),
    "image crops": Scenario(
        (4096, 4096), "--reader native --dtype uint16 --data smooth --workloads window:256x256:16", item=2
    ),
    "maps and time series, cloud link": Scenario(
        (256, 128, 128), "--reader native --data smooth --network cloud --workloads window:1x-1x-1:1 window:-1x1x1:1"
    ),
    "sparse row batches": Scenario(
        (40000, 10000), "--reader native --density 0.02 --workloads take:0:256", codecs=("zstd:3", "blosc-zstd:3")
    ),
    "rows and columns, zarr-python": Scenario(COUNTS, "--reader zarr-python --workloads take:0:32 window:-1x1:2"),
}


def result(chunkbench: Chunkbench, *arguments: object) -> dict[str, Any]:
    chunkbench(*arguments, "--output", "result.json")
    loaded: dict[str, Any] = json.loads((chunkbench.folder / "result.json").read_text())
    return loaded


def choice(case: Case) -> dict[str, str]:
    """A case's layout and read chunks, by flag."""
    named = {**case["layout"], "read_chunks": case["read_chunks"]}
    return {f"--{axis.replace('_', '-')}": value for axis, value in named.items() if value and axis != "hdf5_page"}


def times(cases: list[Case]) -> dict[int, float]:
    """The overall time in each confirming round, or else in each screening one. Opening counts on a link."""
    phase = "confirm" if all(case["samples"][-1]["phase"] == "confirm" for case in cases) else "screen"
    rounds = [
        {
            s["round"]: s["elapsed_s"] + s["open_s"] * (case["network"] != "none")
            for s in case["samples"]
            if s["phase"] == phase
        }
        for case in cases
    ]
    return {
        r: statistics.geometric_mean(each[r] for each in rounds) for r in rounds[0] if all(r in each for each in rounds)
    }


def by_choice(cases: list[Case]) -> dict[str, list[Case]]:
    groups: dict[str, list[Case]] = {}
    for case in cases:
        if case["status"] == "ok":
            groups.setdefault(json.dumps(choice(case)), []).append(case)
    return groups


def limits(chunkbench: Chunkbench, scenario: Scenario) -> tuple[int, int]:
    plan = json.loads(chunkbench("tune", *scenario.data, "--codec", *scenario.codecs, "--dry-run").stdout)
    return plan["max_size"], plan["max_objects"]


def in_turns(
    chunkbench: Chunkbench, scenario: Scenario, seed: int, choices: list[str], rounds: int
) -> list[dict[int, float]]:
    """The times of some choices. A grid crosses its axes, so each choice takes its turn as a run of its own."""
    found: list[list[float]] = [[] for _ in choices]
    for turn in range(rounds):
        for place in range(len(choices))[:: -1 if turn % 2 else 1]:
            flags = itertools.chain(*json.loads(choices[place]).items())
            repeats = 1 if "--network" in scenario.flags else 9
            run = result(
                chunkbench, "run", *scenario.data, "--seed", seed, *flags, "--repeats", repeats, "--work-dir", "kept"
            )
            found[place].append(statistics.median(times(run["cases"]).values()))
    subprocess.run(["rm", "-rf", chunkbench.folder / "kept"], check=True)
    return [dict(enumerate(each)) for each in found]


def exhaustive(chunkbench: Chunkbench, scenario: Scenario) -> dict[str, Any]:
    """Every layout gets a round or two, and the best eight within the limits are then timed in turns."""
    size, objects = limits(chunkbench, scenario)
    cases: list[Case] = []
    for grid in scenario.grids():
        repeats = 1 if "--network" in scenario.flags else 2
        cases += result(chunkbench, "run", *scenario.data, *grid, "--codec", *scenario.codecs, "--repeats", repeats)[
            "cases"
        ]
    groups = by_choice(cases)
    allowed = [key for key, [case, *_] in groups.items() if case["stored_bytes"] <= size and case["objects"] <= objects]
    best = sorted(allowed, key=lambda key: min(times(groups[key]).values()))[:8]
    medians = [statistics.median(each.values()) for each in in_turns(chunkbench, scenario, 0, best, 2)]
    return {"layouts": len(groups), "winner": json.loads(best[medians.index(min(medians))])}


def words(flags: dict[str, str]) -> str:
    return " ".join(value for flag, value in flags.items() if value not in ("none", "default", "dense", "zarr3"))


def against_exhaustive(chunkbench: Chunkbench, names: list[str], seeds: int, turns: int, measure_again: bool) -> None:
    kept = json.loads(WINNERS.read_text()) if WINNERS.exists() else {}
    for name in names:
        if measure_again or name not in kept:
            common.say(f"measuring the exhaustive grid for {name}")
            kept[name] = exhaustive(chunkbench, SCENARIOS[name])
            WINNERS.write_text(json.dumps(kept, indent=2) + "\n")
    common.print_header(
        "Scenario", "Layouts", "Exhaustive winner", "Seed", "`tune`", "Its time over the winner's", "Took"
    )
    for name, seed in itertools.product(names, range(seeds)):
        scenario, winner, started = SCENARIOS[name], kept[name]["winner"], time.perf_counter()
        tuned = result(
            chunkbench, "tune", *scenario.data, "--codec", *scenario.codecs, "--seed", seed, "--budget", "20s"
        )
        took = f"{time.perf_counter() - started:.1f} s"
        ours = choice(next(case for case in tuned["cases"] if case["recommended"]))
        verdict = "the same layout"
        if ours != winner:
            theirs, mine = in_turns(chunkbench, scenario, seed, [json.dumps(winner), json.dumps(ours)], turns)
            ratio = statistics.median(mine[turn] / theirs[turn] for turn in theirs)
            verdict = common.verdict(f"{ratio:.2f}x, within 10%", ratio <= 1.1)
        common.print_row(name, kept[name]["layouts"], words(winner), seed, words(ours), verdict, took)


def terabyte(chunkbench: Chunkbench) -> None:
    flags = "--shape 100000x2000x2000 --data smooth --workloads window:1x-1x-1 window:-1x1x1 --network cloud"
    started, peak = time.perf_counter(), 0
    command = [
        str(chunkbench.binary.resolve()),
        "tune",
        *flags.split(),
        "--store",
        "scratch",
        "--output",
        "result.json",
    ]
    with subprocess.Popen(command, cwd=chunkbench.folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            used = subprocess.run(["du", "-sk", "scratch"], cwd=chunkbench.folder, capture_output=True, check=False)
            peak = max(peak, int((used.stdout.split() or [b"0"])[0]))
            time.sleep(0.5)
    seconds = time.perf_counter() - started
    advice = json.loads((chunkbench.folder / "result.json").read_text())["advice"]["summary"][0]
    common.print_header("Array", "Time", "Peak scratch", "Answer")
    time_met, scratch_met = common.verdict("72 s", seconds <= 72), common.verdict("2 GiB", peak <= 2 * MIB)
    common.print_row("1.6 TB", f"{seconds:.1f} s; {time_met}", f"{peak / KIB:.0f} MiB; {scratch_met}", advice)


def scaled_against_full(chunkbench: Chunkbench) -> None:
    """A small `--max-scratch` makes `tune` scale on an array that `run` can also measure in full."""
    common.print_header("Link", "Layout", "Workload", "Scaled", "Measured in full", "Error")
    data = ["--shape", "1024x512x256", "--data", "smooth", "--format", "zarr3", "--reader", "native"]
    for link in ("none", "cloud"):
        flags = [*data, "--network", link, "--workloads", "window:1x-1x-1:16", "window:-1x1x1:16", "sum_axis0"]
        tuned = result(chunkbench, "tune", *flags, "--budget", "20s", "--max-scratch", "400MiB")
        confirmed = [
            cases for cases in by_choice(tuned["cases"]).values() if cases[0]["samples"][-1]["phase"] == "confirm"
        ]
        for cases in (cases for place, cases in enumerate(confirmed) if place == 0 or cases[0]["recommended"]):
            layout = itertools.chain(*choice(cases[0]).items())
            full = result(chunkbench, "run", *flags, *layout, "--repeats", 5 if link == "none" else 1)["cases"]
            for part, whole in zip(cases, full):
                scaled, measured = (statistics.median(times([case]).values()) for case in (part, whole))
                error = common.verdict(f"{scaled / measured - 1:+.0%}, within 25%", abs(scaled / measured - 1) <= 0.25)
                figures = [common.milliseconds(scaled), common.milliseconds(measured), error]
                common.print_row(link, words(choice(part)), part["workload"], *figures)


def main() -> None:
    parser = common.parser(__doc__)
    parts = ["exhaustive", "terabyte", "scaled"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--turns", type=int, default=4, help="turns of the recommendation and of the winner")
    parser.add_argument("--measure-again", action="store_true", help="replace the kept winners, as on another machine")
    options = parser.parse_args()
    common.pin_cores()
    with tempfile.TemporaryDirectory() as folder:
        chunkbench = Chunkbench(options.binary, Path(folder))
        if "exhaustive" in options.parts:
            against_exhaustive(chunkbench, options.scenarios, options.seeds, options.turns, options.measure_again)
        if "terabyte" in options.parts:
            terabyte(chunkbench)
        if "scaled" in options.parts:
            scaled_against_full(chunkbench)


if __name__ == "__main__":
    main()
