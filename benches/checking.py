"""Measures what checking every value adds to the default `run`, and whether rounds and windows cost linear time.

Give the last release as --against. That release checked only sums, so the ratio covers the check and all else that has
changed.
"""

from __future__ import annotations

import statistics
import tempfile
from pathlib import Path

from common import Chunkbench, Side, parser, pin_cores, print_header, print_row, take_turns, verdict

# The default run may take this many times as long as with the other build.
MOST_ADDED = 1.15
# Ten times the work may take this many times as long. The rest is room for noise.
MOST_GROWTH = 12

DEFAULT: list[str] = []
DENSE = ["--shape", "20000x2000", "--format", "hdf5", "--chunks", "16x2000", "--codec", "none"]
SPARSE = ["--shape", "200000x100", "--density", "0.01", "--format", "hdf5", "--encoding", "csr"]
# Each job's arguments, in which {} is the number that grows, and the smaller value of that number.
GROWING = {
    "rounds": (["--shape", "200x200", "--format", "hdf5", "--chunks", "50x50", "--repeats", "{}"], 500),
    "dense windows": ([*DENSE, "--workloads", "window:1x-1:{}", "--repeats", "1"], 20_000),
    "sparse windows": ([*SPARSE, "--sparse-chunks", "256", "--workloads", "window:1x-1:{}", "--repeats", "1"], 10_000),
}


def whole_run(chunkbench: Chunkbench, *arguments: str) -> Side:
    """Returns a side that times `chunkbench run` from its start to its exit."""

    def turn() -> float:
        (chunkbench.folder / "result.json").unlink(missing_ok=True)
        return chunkbench("run", *arguments, "--output", "result.json").seconds

    return turn


def compare(work: str, first: Side, second: Side, most: float, turns: int) -> None:
    """Times two sides in turns, and prints a row. The second may take at most `most` times as long as the first."""
    times = take_turns({"first": first, "second": second}, turns)
    ratios = [after / before for before, after in zip(times["first"], times["second"])]
    ratio = statistics.median(ratios)
    medians = (f"{statistics.median(seconds):.2f} s" for seconds in times.values())
    spread = f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    print_row(work, *medians, spread, verdict(f"at most {most:g}x", ratio <= most))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--against", type=Path, required=True, help="the build to compare the default run with")
    options.add_argument("--turns", type=int, default=5, help="how often each side runs")
    arguments = options.parse_args()
    pin_cores()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        ours, theirs = (Chunkbench(binary, Path(folder)) for binary in (arguments.binary, arguments.against))
        print_header("Work", "First", "Second", "Ratio (range over turns)", "Target")
        sides = [whole_run(build, *DEFAULT) for build in (theirs, ours)]
        compare("the default run: --against, then ours", sides[0], sides[1], MOST_ADDED, arguments.turns)
        for name, (flags, few) in GROWING.items():
            sides = [whole_run(ours, *(flag.format(count) for flag in flags)) for count in (few, 10 * few)]
            compare(f"{few:,} {name}, then {10 * few:,}", sides[0], sides[1], MOST_GROWTH, arguments.turns)


if __name__ == "__main__":
    main()
