"""Checks `probe`, and the link that it saves, against a real proxy in front of MinIO. Start it under `scripts/minio`.

The proxy delays and throttles by a known profile. `probe` must find the profile's figures. The same grid is then timed
through the proxy, and on a folder behind the saved link. The two must agree on the winner and on the times.

Under a heavy tail, a median needs over a hundred rounds to be sure within 10%. Those rounds mostly wait, so they are
divided among several runs at once, each with a proxy and a seed of its own.
"""

from __future__ import annotations

import itertools
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import common
from shaping_proxy import Profile, in_front_of

PROFILES = {
    "near": Profile(latency_s=0.010, p95_s=0.010, bandwidth=30e6, total=60e6),
    "far": Profile(latency_s=0.050, p95_s=0.075, bandwidth=8e6, total=24e6),
    "heavy-tail": Profile(latency_s=0.020, p95_s=0.100, bandwidth=20e6, total=50e6),
}
# For each profile, the runs on each side and the rounds of each run. A quick link leaves no idle time for more runs.
EFFORT = {"near": (1, 7), "far": (3, 5), "heavy-tail": (6, 25)}
# By what fraction each of the probe's figures may be off.
TOLERANCES = {"latency_s": 0.1, "p95_s": 0.2, "bandwidth": 0.1, "total": 0.1}
GRID = [
    *("--shape", "64x128x128", "--data", "smooth", "--format", "zarr3"),
    *("--chunks", "4x128x128", "16x64x64", "64x32x32", "32x64x64", "16x128x128", "64x128x128"),
    *("--codec", "none", "zstd:3"),
    *("--workloads", "window:1x-1x-1:2", "window:-1x1x1:2", "read_all"),
]
# The layout that wins on the link may take this many times as long, through the proxy, as the one that wins there.
WINNER_WITHIN = 1.05
TIME_WITHIN = 0.15

# The median seconds by layout, and then by workload.
Times = dict[str, dict[str, float]]


def pooled(runs: list[list[dict[str, Any]]]) -> Times:
    """Returns the medians over the cases of several runs. As in a ranking, a time on a link includes opening the array."""
    samples: dict[str, dict[str, list[float]]] = {}
    for case in itertools.chain(*runs):
        layout = f"{case['layout']['chunks']} {case['layout']['codec']}"
        seconds = samples.setdefault(layout, {}).setdefault(case["workload"], [])
        seconds += [sample["open_s"] + sample["elapsed_s"] for sample in case["samples"]]
    return {
        layout: {name: statistics.median(each) for name, each in reads.items()} for layout, reads in samples.items()
    }


def time_both_sides(binary: Path, endpoint: str, name: str, reader: str, link: Path) -> tuple[Times, Times]:
    """Times the grid through the proxy and on the saved link, at the same time. Returns the times in that order."""
    runs, rounds = EFFORT[name]
    with ExitStack() as resources:
        profiles = [replace(PROFILES[name], seed=seed) for seed in range(runs)]
        proxies = [resources.enter_context(in_front_of(endpoint, profile)) for profile in profiles]

        def run(seed: int, *place: object) -> list[dict[str, Any]]:
            with tempfile.TemporaryDirectory() as folder:
                chunkbench = common.Chunkbench(binary, Path(folder), {"AWS_ENDPOINT_URL": proxies[seed]})
                return chunkbench.run(*GRID, "--reader", reader, "--repeats", rounds, "--seed", seed, *place)[1]

        threads = resources.enter_context(ThreadPoolExecutor(2 * runs))
        real = [threads.submit(run, seed, "--store", "s3://bench/grid") for seed in range(runs)]
        replayed = [threads.submit(run, seed, "--network", link) for seed in range(runs)]
        return pooled([each.result() for each in real]), pooled([each.result() for each in replayed])


def probe_row(name: str, found: dict[str, float], seconds: float) -> list[str]:
    """Returns the cells that compare a probe's figures with the profile's."""
    errors = {key: found[key] / getattr(PROFILES[name], key) - 1 for key in TOLERANCES}
    is_met = all(abs(errors[key]) <= most for key, most in TOLERANCES.items())
    cells = [f"{error:+.1%}" for error in errors.values()]
    return [name, *cells, f"{seconds:.0f} s", common.verdict("10%, and 20% for the tail", is_met)]


def misses(real: Times, replayed: Times) -> list[str]:
    """Returns a line for each time on the saved link that is too far from the real one."""
    lines = []
    for layout, workloads in real.items():
        for workload, real_s in workloads.items():
            replayed_s = replayed[layout][workload]
            if abs(replayed_s / real_s - 1) > TIME_WITHIN:
                lines.append(f"  {layout}, {workload}: {replayed_s:.3f} s for {real_s:.3f} s")
    return lines


def replay_row(name: str, reader: str, real: Times, replayed: Times) -> list[str]:
    """Returns the cells that compare the times on the saved link with those through the proxy."""

    def overall(times: Times, layout: str) -> float:
        return statistics.geometric_mean(times[layout].values())

    winner = min(replayed, key=lambda layout: overall(replayed, layout))
    over_best = overall(real, winner) / min(overall(real, layout) for layout in real)
    ratios = [replayed[layout][workload] / real[layout][workload] for layout in real for workload in real[layout]]
    close = len(ratios) - len(misses(real, replayed))
    return [
        name,
        reader,
        f"{over_best:.3f}",
        f"{close} of {len(ratios)}",
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        common.verdict("5%, and nine in ten", over_best <= WINNER_WITHIN and close >= 0.9 * len(ratios)),
    ]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--profiles", nargs="+", choices=PROFILES, default=list(PROFILES))
    parser.add_argument("--readers", nargs="*", default=["native", "zarr-python"])
    args = parser.parse_args()
    endpoint = os.environ.get("AWS_ENDPOINT_URL", "")
    if urlsplit(endpoint).hostname != "127.0.0.1":
        sys.exit("start it under scripts/minio")

    probes = []
    replays = []
    for name in args.profiles:
        with tempfile.TemporaryDirectory() as folder:
            with in_front_of(endpoint, PROFILES[name]) as proxy:
                chunkbench = common.Chunkbench(args.binary, Path(folder), {"AWS_ENDPOINT_URL": proxy})
                seconds = chunkbench("probe", "s3://bench/probe").seconds
            link = Path(folder, "link.json")
            probes.append(probe_row(name, json.loads(link.read_text()), seconds))
            common.say(" ".join(probes[-1]))
            for reader in args.readers:
                real, replayed = time_both_sides(args.binary, endpoint, name, reader, link)
                replays.append(replay_row(name, reader, real, replayed))
                common.say(" ".join(replays[-1]))
                for line in misses(real, replayed):
                    common.say(line)

    common.print_header("Profile", "Median", "95th percentile", "One request", "All together", "Took", "Target")
    for row in probes:
        common.print_row(*row)
    print()
    common.print_header("Profile", "Reader", "Winner over the best", "Times within 15%", "Replayed over real", "Target")
    for row in replays:
        common.print_row(*row)


if __name__ == "__main__":
    main()
