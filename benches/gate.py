"""Measures how often `compare` catches one of 8 pairs that is 25% slower, and how often it fails an unchanged run.

A pair is one case, timed in an old and a new environment. Both are zarr-python, each in a process of its own. The
rounds, the threshold and the test are the defaults.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import BINARY

HERE = Path(__file__).resolve().parent
GRID = [
    *("--shape", "256x256", "--format", "zarr3", "--chunks", "64x64", "128x128", "64x128", "128x64"),
    *("--workloads", "window:1x-1:4", "window:-1x1:4", "--reader", "zarr-python", "--base", "python=old"),
]
# The rounds that every pair gets.
ROUNDS = 30
# The rounds of a pair that is still undecided after those.
MOST_ROUNDS = 90
# The rounds of an unchanged run, from which the resamples are drawn.
POOL = 270
# The fewest of 30 rounds that a sign test finds significant at 0.05.
SUGGESTIVE = 20
WORSE = "Worse"
UNDECIDED = "Slower, but not significantly"


def interpreter(folder: Path, name: str, slowdown: float) -> str:
    """Writes a Python launcher whose zarr is slowed by this factor in one case, and returns its `NAME=PATH`."""
    shutil.copy(HERE / "gate_slowdown.py", folder / "sitecustomize.py")
    path = folder / f"python-{name}"
    words = map(shlex.quote, ["env", f"GATE_SLOWDOWN={slowdown}", f"PYTHONPATH={folder}", sys.executable])
    path.write_text(f'#!/bin/sh\nexec {" ".join(words)} "$@"\n')
    path.chmod(0o755)
    return f"{name}={path}"


def measure(folder: Path, slowdown: float, *flags: str) -> Any:
    """Runs the grid with an unchanged and a slowed Python, and returns the result."""
    pythons = [interpreter(folder, "old", 1.0), interpreter(folder, "new", slowdown)]
    command = [str(BINARY), "run", *GRID, "--python", *pythons, "--output", "result.json", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads((folder / "result.json").read_text())


def findings(run: Any) -> dict[str, list[str]]:
    """Runs `compare` on a result, and returns the rows that it lists under each heading."""
    command = [str(BINARY), "compare", "/dev/stdin"]
    done = subprocess.run(command, input=json.dumps(run), capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    return {lines[0]: lines[2:] for lines in map(str.splitlines, done.stdout.split("\n\n"))}


def is_row_of(row: str, case: Any) -> bool:
    """Returns whether a row that `compare` printed is about this case."""
    return row.strip().startswith(f"{case['workload']}, zarr3 {case['layout']['chunks']} ")


def is_planted(row: str) -> bool:
    """Returns whether a row is about the pair that `gate_slowdown.py` slows."""
    return "window:1x-1" in row and " 64x64" in row


def planted_ratio(run: Any) -> float:
    """Returns the median ratio of the new time to the old, in the slowed pair."""
    cases = [case for case in run["cases"] if is_planted(f"{case['workload']} {case['layout']['chunks']}")]
    times = {case["python"]: [sample["elapsed_s"] for sample in case["samples"]] for case in cases}
    return math.exp(statistics.median(math.log(new / old) for old, new in zip(times["old"], times["new"])))


def gets_more_rounds(run: Any, row: str) -> bool:
    """Returns whether a pair that `compare` lists as undecided is slower in enough rounds for a run to go on."""
    times = {case["python"]: case["samples"] for case in run["cases"] if is_row_of(row, case)}
    return bool(sum(new["elapsed_s"] > old["elapsed_s"] for old, new in zip(times["old"], times["new"])) >= SUGGESTIVE)


def with_rounds(run: Any, drawn: Sequence[int], undecided: Sequence[str] = ()) -> Any:
    """Returns a result with only the `drawn` rounds: all for the pairs in `undecided`, and `ROUNDS` for the others."""

    def samples(case: Any) -> list[Any]:
        own = drawn if any(is_row_of(row, case) for row in undecided) else drawn[:ROUNDS]
        return [case["samples"][at] | {"round": place} for place, at in enumerate(own)]

    return run | {"cases": [case | {"samples": samples(case)} for case in run["cases"]]}


def is_false_alarm(run: Any, seed: int) -> bool:
    """Returns whether `compare` fails a random draw of rounds from an unchanged run.

    As in a real run, a pair that is undecided after the first rounds gets more.
    """
    # Drawing from a single run keeps any bias between its two processes. The draw is without replacement, since a
    # round that is drawn twice would count as two pieces of evidence, which no real run has.
    drawn = random.Random(seed).sample(range(POOL), MOST_ROUNDS)
    first = with_rounds(run, drawn)
    found = findings(first)
    if undecided := [row for row in found.get(UNDECIDED, []) if gets_more_rounds(first, row)]:
        found = findings(with_rounds(run, drawn, undecided))
    return WORSE in found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slowed", type=int, default=20, help="runs with one pair slowed by a quarter")
    parser.add_argument("--unchanged", type=int, default=4, help=f"runs with no change, each of {POOL} rounds")
    parser.add_argument("--resamples", type=int, default=10_000)
    parser.add_argument("--network", default="none", help="the simulated link in front of the folder")
    args = parser.parse_args()
    GRID.extend(["--network", args.network])

    with tempfile.TemporaryDirectory() as folder:
        slowed = [measure(Path(folder), 1.25) for _ in range(args.slowed)]
        unchanged = [measure(Path(folder), 1.0, "--repeats", str(POOL)) for _ in range(args.unchanged)]
    if {len(case["samples"]) for run in slowed for case in run["cases"]} - {ROUNDS, MOST_ROUNDS}:
        sys.exit("the gate's rounds have changed, so the resamples would not be like its runs")
    worse = [findings(run).get(WORSE, []) for run in slowed]
    first = [findings(with_rounds(run, range(ROUNDS))).get(WORSE, []) for run in slowed]
    with ThreadPoolExecutor(2) as pool:
        alarms = sum(
            pool.map(lambda seed: is_false_alarm(unchanged[seed % len(unchanged)], seed), range(args.resamples))
        )

    caught, early = (sum(any(map(is_planted, rows)) for rows in runs) for runs in (worse, first))
    blamed = sum(not all(map(is_planted, rows)) for rows in worse)
    rounds = statistics.mean(len(case["samples"]) for run in slowed for case in run["cases"])
    print(f"| zarr-python, {len(slowed[0]['cases']) // 2} pairs | Measured | Target |\n|---|---|---|")
    print(f"| The slowed pair's ratio, median of the runs | {statistics.median(map(planted_ratio, slowed)):.3f} | |")
    print(f"| Runs that caught it | {caught} of {len(slowed)} | at least 19 of 20 |")
    print(f"| Runs that did so within {ROUNDS} rounds | {early} | |")
    print(f"| Runs that blamed another pair | {blamed} | |")
    print(f"| Rounds of a pair, on average | {rounds:.1f} | |")
    share = alarms / args.resamples
    print(f"| False alarms in resampled unchanged runs | {alarms} of {args.resamples:,} ({share:.2%}) | at most 2% |")


if __name__ == "__main__":
    main()
