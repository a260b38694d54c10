"""Measures how much `chunkbench record` slows a program that does nothing but small reads, which is its worst case."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
import h5py
import numpy as np
from common import Chunkbench

# Recording may slow a program by this factor.
MOST_SLOWED = 1.15

SMALL_READS = """
import numpy as np, {library}
table = {opened}
total = 0
for row in np.random.default_rng(0).integers(0, 10_000, {reads}).tolist():
    total += table[row, 10:20][0]
print(total)
"""
# How each library opens the table.
OPENED = {"h5py": "h5py.File('small.h5')['table']", "netCDF4": "netCDF4.Dataset('small.h5')['table']"}


def compare(chunkbench: Chunkbench, library: str, reads: int, turns: int) -> None:
    """Prints a row: the program's time alone, and its slowdown without and with the saving and the summary."""
    folder = chunkbench.folder
    (folder / "program.py").write_text(SMALL_READS.format(library=library, opened=OPENED[library], reads=reads))
    command = [sys.executable, "program.py"]
    # The time of the recorded program itself, as each recording states it.
    program_times: list[float] = []

    def alone() -> float:
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started

    def recorded() -> float:
        seconds = chunkbench("record", "--", *command).seconds
        with open(folder / "reads.jsonl") as recording:
            program_times.append(json.loads(recording.readline())["seconds"])
        return seconds

    times = common.take_turns({"alone": alone, "recorded": recorded}, turns)
    verdicts = []
    for slowed in (program_times, times["recorded"]):
        ratio = statistics.median(after / before for before, after in zip(times["alone"], slowed))
        verdicts.append(common.verdict(f"{ratio:.2f}x, at most 15% more", ratio <= MOST_SLOWED))
    common.print_row(library, common.milliseconds(statistics.median(times["alone"])), *verdicts)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--reads", type=int, default=100_000)
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    common.pin_cores()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        chunkbench = Chunkbench(options.binary, Path(folder).resolve())
        with h5py.File(chunkbench.folder / "small.h5", "w") as file:
            file.create_dataset("table", data=np.random.default_rng(0).random((10_000, 100), "f4"), chunks=(100, 100))
        common.print_header(f"{options.reads:,} small reads in", "Alone", "Recorded", "The whole command")
        for library in OPENED:
            compare(chunkbench, library, options.reads, options.turns)


if __name__ == "__main__":
    main()
