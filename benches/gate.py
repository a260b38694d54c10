"""How often `compare` catches one of 8 pairs that is 25% slower, and how often it fails an unchanged run.

Both sides are zarr-python, each in a process of its own. The rounds, the threshold and the test are the defaults.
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

HERE = Path(__file__).resolve().parent
BINARY = HERE.parent / "target/release/chunkbench"
GRID = [
    *("--shape", "256x256", "--format", "zarr3", "--chunks", "64x64", "128x128", "64x128", "128x64"),
    *("--workloads", "window:1x-1:4", "window:-1x1:4", "--reader", "zarr-python", "--base", "python=old"),
]


def interpreter(folder: Path, name: str, slowdown: float) -> str:
    """`NAME=PATH` for a Python whose zarr is slowed by this factor on one layout and workload."""
    shutil.copy(HERE / "gate_slowdown.py", folder / "sitecustomize.py")
    path = folder / f"python-{name}"
    words = map(shlex.quote, ["env", f"GATE_SLOWDOWN={slowdown}", f"PYTHONPATH={folder}", sys.executable])
    path.write_text(f'#!/bin/sh\nexec {" ".join(words)} "$@"\n')
    path.chmod(0o755)
    return f"{name}={path}"


def measure(folder: Path, slowdown: float, *flags: str) -> Any:
    pythons = [interpreter(folder, "old", 1.0), interpreter(folder, "new", slowdown)]
    command = [str(BINARY), "run", *GRID, "--python", *pythons, "--output", "result.json", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads((folder / "result.json").read_text())


def worse(run: Any) -> list[str]:
    """The rows that the gate lists as worse."""
    command = [str(BINARY), "compare", "/dev/stdin"]
    done = subprocess.run(command, input=json.dumps(run), capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    return done.stdout.split("\nWorse\n")[1].split("\n\n")[0].splitlines()[1:] if done.returncode else []


def is_planted(row: str) -> bool:
    return "window:1x-1" in row and " 64x64" in row


def planted_ratio(run: Any) -> float:
    cases = [case for case in run["cases"] if is_planted(f"{case['workload']} {case['layout']['chunks']}")]
    times = {case["python"]: [sample["elapsed_s"] for sample in case["samples"]] for case in cases}
    return math.exp(statistics.median(math.log(new / old) for old, new in zip(times["old"], times["new"])))


def part(run: Any, drawn: Sequence[int]) -> Any:
    """A run with only these rounds."""

    def samples(case: Any) -> list[Any]:
        return [{"round": place, "elapsed_s": case["samples"][at]["elapsed_s"]} for place, at in enumerate(drawn)]

    return run | {"cases": [case | {"samples": samples(case)} for case in run["cases"]]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slowed", type=int, default=20, help="runs with one pair slowed by a quarter")
    parser.add_argument("--unchanged", type=int, default=4, help="runs with no change, each of four times the rounds")
    parser.add_argument("--resamples", type=int, default=10_000)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        slowed = [measure(Path(folder), 1.25) for _ in range(args.slowed)]
        pairs, rounds = len(slowed[0]["cases"]) // 2, len(slowed[0]["cases"][0]["samples"])
        unchanged = [measure(Path(folder), 1.0, "--repeats", str(4 * rounds)) for _ in range(args.unchanged)]
    findings = [worse(run) for run in slowed]
    stretches = [part(run, range(n * rounds, (n + 1) * rounds)) for run in unchanged for n in range(4)]

    def alarm(seed: int) -> bool:
        # From one run, which keeps any bias between its two processes. Without replacement, since a
        # round that is drawn twice would count as two pieces of evidence, which no real run has.
        drawn = random.Random(seed).sample(range(4 * rounds), rounds)
        return bool(worse(part(unchanged[seed % len(unchanged)], drawn)))

    with ThreadPoolExecutor(2) as pool:
        alarms = sum(pool.map(alarm, range(args.resamples)))

    caught = sum(any(map(is_planted, rows)) for rows in findings)
    blamed = sum(not all(map(is_planted, rows)) for rows in findings)
    print(f"| zarr-python, {pairs} pairs, {rounds} rounds | Measured | Target |\n|---|---|---|")
    print(f"| The slowed pair's ratio, median of the runs | {statistics.median(map(planted_ratio, slowed)):.3f} | |")
    print(f"| Runs that caught it | {caught} of {len(slowed)} | at least 19 of 20 |")
    print(f"| Of those runs, ones that blamed another pair | {blamed} | |")
    failed = sum(bool(worse(run)) for run in stretches)
    print(f"| False alarms in unchanged runs, {rounds} rounds at a time | {failed} of {len(stretches)} | |")
    share = alarms / args.resamples
    print(f"| False alarms in resamples of their rounds | {alarms} of {args.resamples:,} ({share:.2%}) | at most 2% |")


if __name__ == "__main__":
    main()
