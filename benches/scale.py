"""Measures how the time and the memory of a whole run grow with ten times the rows, and with ten times the chunks.

A whole run is the command from start to exit: generating, writing, checking, timing `sum_axis0` and cleaning up. A run
gives slow cases fewer rounds, so the table counts the samples, and `--repeats` makes them equal.
"""

from __future__ import annotations

import statistics
import tempfile
from pathlib import Path
from typing import Any

import common
from common import Chunkbench

MOST_GROWTH = 12
MEMORY_MIB = 400


def print_growth(work: str, small: str, large: str, growth: float) -> None:
    goal = common.verdict(f"at most {MOST_GROWTH}x", growth <= MOST_GROWTH)
    common.print_row(work, small, large, f"{growth:.1f}x", goal)


def read_seconds(cases: list[dict[str, Any]]) -> float:
    """Returns the time to open and read each layout once."""
    return float(sum(statistics.median(s["open_s"] + s["elapsed_s"] for s in case["samples"]) for case in cases))


def compare(chunkbench: Chunkbench, work: str, sides: list[list[str]], shared: list[str], limit: int | None) -> None:
    """Runs the smaller and the larger of `sides`, each a list of flags, and prints their rows. `limit` is in MiB."""
    runs = [chunkbench.run(*side, *shared, "--workloads", "sum_axis0", watch=True) for side in sides]
    (small, _), (large, _) = runs
    whole = [f"{run.seconds:.1f} s, {sum(len(case['samples']) for case in cases)} samples" for run, cases in runs]
    print_growth(f"{work}: a whole run", whole[0], whole[1], large.seconds / small.seconds)
    before, after = (read_seconds(cases) for _, cases in runs)
    print_growth(
        f"{work}: one read of each layout", common.milliseconds(before), common.milliseconds(after), after / before
    )
    goal = common.verdict(f"{limit} MiB", large.peak_mib <= limit) if limit else ""
    peaks = (f"{run.peak_mib:.0f} MiB" for run, _ in runs)
    common.print_row(f"{work}: peak memory", *peaks, f"{large.peak_mib / small.peak_mib:.1f}x", goal)


def main() -> None:
    parser = common.parser(__doc__)
    rows = ["length", "chunks"]
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows, help="the rows to measure")
    parser.add_argument("--length", type=int, default=12000, help="the smaller array's rows; the targets are for 12000")
    parser.add_argument("--repeats", help="the rounds of every run [default: as many as each chooses]")
    options = parser.parse_args()
    common.pin_cores()
    length = options.length
    rounds = ["--repeats", options.repeats] if options.repeats else []
    with tempfile.TemporaryDirectory() as folder:
        chunkbench = Chunkbench(options.binary, Path(folder))
        common.print_header("Work", "Smaller", "Larger", "Growth", "Target")
        if "length" in options.rows:
            sides = [["--shape", f"{n}x3000"] for n in (length, 10 * length)]
            compare(chunkbench, f"{length}x3000 to {10 * length}x3000, default grid", sides, rounds, MEMORY_MIB)
        for name in ("hdf5", "zarr3") if "chunks" in options.rows else ():
            few, many = (-(-length // height) * 100 for height in (120, 12))
            shared = ["--shape", f"{length}x3000", "--format", name, *rounds]
            sides = [["--chunks", "120x30"], ["--chunks", "12x30"]]
            compare(chunkbench, f"{few:,} to {many:,} chunks, {name}", sides, shared, None)


if __name__ == "__main__":
    main()
