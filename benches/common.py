"""What the benchmarks in this folder share: running the binary, timing in turns with a peer, and printing a table.

A peer is another tool that does the same work, and a form is one way to use it. A side is a function that times one
party of a comparison once, which is a turn.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("CHUNKBENCH") or ROOT / "target/release/chunkbench")
THREADS = 2
# Samples in one turn. A slow side takes fewer.
REPEATS = 5
TURN_SECONDS = 0.4

# Takes one turn, and gives its time in seconds.
Side = Callable[[], float]


def parser(description: str | None) -> argparse.ArgumentParser:
    """Returns an argument parser that has the flag `--binary`."""
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--binary", type=Path, default=BINARY, help="the build to time")
    return options


def say(text: str) -> None:
    """Prints progress to standard error, apart from the table."""
    print(text, file=sys.stderr, flush=True)


def pin_cores() -> None:
    """Keeps this process and its children on `THREADS` cores, since no setting binds every library's threads."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])


@dataclass
class Finished:
    """The time, the peak memory and the output of one command. The peak is 0 unless it was watched."""

    seconds: float
    peak_mib: float
    stdout: str


def high_water_mib(pid: int) -> float:
    """Returns a running process's peak of resident memory, or 0 if that cannot be read."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0.0
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), 0.0)


@dataclass
class Chunkbench:
    """Runs the binary in a scratch folder."""

    binary: Path
    folder: Path
    # The environment variables that it gets beside this process's own.
    variables: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, *arguments: object, watch: bool = False) -> Finished:
        """Runs the binary with these arguments, and exits if it fails.

        With `watch`, the peak memory is polled. `getrusage` would miss it, since a run resets the peak for each sample.
        """
        command = [str(self.binary.resolve()), *map(str, arguments)]
        variables = {**os.environ, **self.variables}
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
            started = time.perf_counter()
            peak = 0.0
            with subprocess.Popen(command, cwd=self.folder, env=variables, stdout=out, stderr=errors) as process:
                while watch and process.poll() is None:
                    peak = max(peak, high_water_mib(process.pid))
                    time.sleep(0.005)
            seconds = time.perf_counter() - started
            out.seek(0)
            errors.seek(0)
            if process.returncode != 0:
                sys.exit(f"{' '.join(command)} exited with {process.returncode}:\n{out.read()}{errors.read()}")
            if watch and not peak:
                sys.exit("peak memory cannot be read here: this benchmark needs Linux's /proc")
            return Finished(seconds, peak, out.read())

    def run(self, *arguments: object, watch: bool = False) -> tuple[Finished, list[dict[str, Any]]]:
        """Does one `chunkbench run`, and returns it with its cases. Exits unless every case was measured in full."""
        finished = self("run", *arguments, "--workers", THREADS, "--output", "result.json", watch=watch)
        cases: list[dict[str, Any]] = json.loads((self.folder / "result.json").read_text())["cases"]
        for case in cases:
            if case["status"] != "ok" or case["basis"] != "measured":
                sys.exit(f"a case was not measured in full: {case['basis']}, {case['status']} {case['reason']}")
            finished.peak_mib = max(finished.peak_mib, *(each.get("peak_rss_mb", 0.0) for each in case["samples"]))
        return finished, cases

    def in_place(
        self, path: Path, workload: str, expected: float, reader: str = "native", block: str = "default"
    ) -> Side:
        """Returns our side of a comparison: the time to open and read the peer's own file."""

        def turn() -> float:
            flags = ["--in-place", "--sample", "none", "--cache", "warm", "--reader", reader, "--workloads", workload]
            repeats = REPEATS if reader == "native" else 1
            _, [case] = self.run(path, *flags, "--read-chunks", block, "--repeats", repeats)
            for sample in case["samples"]:
                check(reader, sample["answer_sum"], expected)
            return float(statistics.median(sample["open_s"] + sample["elapsed_s"] for sample in case["samples"]))

        return turn


def check(name: str, answer: float, expected: float) -> None:
    """Exits if an answer is wrong."""
    if not math.isclose(answer, expected, rel_tol=1e-4):
        sys.exit(f"{name} answered {answer}, not {expected}")


def timed(name: str, work: Callable[[], float], expected: float) -> Side:
    """Returns a peer's side, whose turn is the median of a few calls of `work`. `work` returns its result's sum."""

    def turn() -> float:
        times: list[float] = []
        while len(times) < REPEATS and sum(times) < TURN_SECONDS:
            started = time.perf_counter()
            answer = work()
            times.append(time.perf_counter() - started)
            check(name, answer, expected)
        return statistics.median(times)

    return turn


def fastest(forms: Mapping[str, Side]) -> tuple[str, Side]:
    """Tries each form of a peer, and returns the name and the side of the fastest. This also warms the peer up."""
    times = {name: side() for name, side in forms.items()}
    close = [name for name in forms if times[name] < 1.3 * min(times.values())]
    if len(close) > 1:
        times |= {name: min(times[name], forms[name]()) for name in close}
    say("  " + "; ".join(f"{name} {milliseconds(seconds)}" for name, seconds in times.items()))
    best = min(times, key=times.__getitem__)
    return best, forms[best]


def take_turns(sides: Mapping[str, Side], turns: int) -> dict[str, list[float]]:
    """Times the sides in turns, and returns each one's times. The order alternates, so that drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(turns):
        for name in list(sides)[:: -1 if turn % 2 else 1]:
            times[name].append(sides[name]())
    return times


def milliseconds(seconds: float) -> str:
    """Formats a time for the table."""
    return f"{seconds * 1e3:.{1 if seconds < 0.1 else 0}f} ms"


def verdict(target: str, met: bool) -> str:
    """Returns the table's cell that says whether a target was met."""
    return f"{target}: {'met' if met else 'MISSED'}"


def print_row(*cells: object) -> None:
    """Prints a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|" + "---|" * len(names))


COMPARISON = ("Work", "Against", "Theirs", "`native`", "Speed-up (range over turns)", "Target")


def print_comparison(work: str, peer: str, theirs: list[float], ours: list[float], target: float | None) -> float:
    """Prints a row under the header `COMPARISON`. Returns the speed-up, which is the median of the turns' ratios."""
    ratios = [their / our for their, our in zip(theirs, ours)]
    ratio = statistics.median(ratios)
    medians = (milliseconds(statistics.median(times)) for times in (theirs, ours))
    goal = "" if target is None else verdict(f"{target:g}x", ratio >= target)
    print_row(work, peer, *medians, f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})", goal)
    return ratio


def draws(bounds: Iterable[int]) -> Iterator[int]:
    """Yields a number below each bound, as the workloads draw them with seed 0, so that a peer reads the same rows.

    If this drifted from the kernel's generator, the two sides' answers would differ and end the benchmark.
    """

    def splitmix64(seed: int, position: int) -> int:
        bits = (seed + (position + 1) * 0x9E3779B97F4A7C15) % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ bits >> shift) * factor % 2**64
        return bits ^ bits >> 31

    seed = 0
    for byte in b"selections\0":
        seed = splitmix64(seed, byte)
    return (splitmix64(seed, position) * bound >> 64 for position, bound in enumerate(bounds, 1))


BUILDS = ("Work", "That build", "This build", "Time ratio (95% interval)", "Clearly over 5% slower")
# A build is clearly slower if the whole interval of its time over the other's lies above this.
SLOWER = 1.05
# The fewest turns that give a 95% interval.
LEAST_TURNS = 6


def median_interval(values: list[float]) -> tuple[float, float]:
    """Returns an interval of the median with at least 95% confidence, by the sign test."""
    count = len(values)
    ordered = sorted(values)
    left_out = max(k for k in range(count) if sum(math.comb(count, i) for i in range(k + 1)) <= 0.025 * 2**count)
    return ordered[left_out], ordered[-1 - left_out]


def compare_builds(work: str, old: Side, new: Side, turns: int) -> bool:
    """Times two builds in turns after a warm-up, and prints a row. Returns whether the new one is clearly slower."""
    sides = {"old": old, "new": new}
    take_turns(sides, 1)
    times = take_turns(sides, turns)
    ratios = [after / before for before, after in zip(times["old"], times["new"])]
    low, high = median_interval(ratios)
    medians = (milliseconds(statistics.median(times[side])) for side in sides)
    if low > SLOWER:
        answer = "YES"
    elif high <= SLOWER:
        answer = "no"
    else:
        answer = "no, but it may be"
    print_row(work, *medians, f"{statistics.median(ratios):.3f} ({low:.3f} to {high:.3f})", answer)
    return low > SLOWER
