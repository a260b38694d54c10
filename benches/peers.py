"""Times `native` beside its peers and its floors, in turns, on the same files.

The data is 12000x3000 float32 Poisson counts, written by h5py and zarr-python. Every side has 2 cores and a
warm cache, opens the file within its time, and has its answer checked. The work is `sum_axis0` unless a row says
otherwise. Writing starts from values in memory, and no side syncs.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import common
import numpy as np
import peer_forms
from common import Chunkbench, Side
from peer_forms import Forms, Layout

PLAIN = Layout("HDF5, uncompressed, 256x1024", "hdf5", "none", (256, 1024))
GZIP = Layout("HDF5, shuffle + gzip 4, 256x1024", "hdf5", "shuffle+gzip:4", (256, 1024))
ZSTD = Layout("Zarr v3, zstd, 256x1024", "zarr3", "zstd:3", (256, 1024))
SHARDED = Layout("Zarr v3, zstd, 128x256 in 4096x3072 shards", "zarr3", "zstd:3", (128, 256), (4096, 3072))
SMALL = Layout("Zarr v3, zstd, 16x512", "zarr3", "zstd:3", (16, 512))
LAYOUTS = {"hdf5": PLAIN, "gzip": GZIP, "zstd": ZSTD, "sharded": SHARDED}


def joined(lengths: tuple[int, int] | None) -> str:
    return "x".join(map(str, lengths)) if lengths else "none"


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.chunkbench = Chunkbench(options.binary, folder)
        self.shape = (options.length, 3000)
        self.values: Any = np.random.default_rng(0).poisson(1.0, self.shape).astype(np.float32)
        self.total = float(self.values.sum(dtype=float))

    def file(self, layout: Layout) -> Path:
        name = f"{joined(self.shape)}-{joined(layout.chunks)}-{layout.codec.replace(':', '')}.{layout.format}"
        path: Path = (self.options.keep or self.folder).resolve() / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(f".{os.getpid()}")
            next(iter(peer_forms.writers(layout, self.values).values()))(unfinished)
            unfinished.rename(path)
            os.sync()
        return path

    def peers(self, forms: Forms, expected: float) -> dict[str, Side]:
        sides = {}
        for peer, own in forms.items():
            form, side = common.fastest({name: common.timed(peer, work, expected) for name, work in own.items()})
            sides[f"{peer}, {form}"] = side
        return sides

    def compare(self, work: str, ours: Side, peers: Mapping[str, Side], target: float, named: bool = False) -> None:
        """The target is against the fastest peer, or if it is `named`, the first."""
        times = common.take_turns({"native": ours, **peers}, self.options.turns)
        order = list(peers) if named else sorted(peers, key=lambda peer: statistics.median(times[peer]))
        for peer in order:
            common.print_comparison(work, peer, times[peer], times["native"], target if peer == order[0] else None)

    def scan(self, layout: Layout, target: float) -> None:
        path, is_hdf5 = self.file(layout), layout.format == "hdf5"
        forms = peer_forms.h5py_forms(path, layout, self.shape) if is_hdf5 else {}
        forms = forms or peer_forms.zarr_forms(path, layout, self.shape)
        peers = self.peers(dict(list(forms.items())[: 1 if self.options.brief else None]), self.total)
        if is_hdf5 and not self.options.brief:
            peers["`--reader libhdf5`"] = self.chunkbench.in_place(path, "sum_axis0", self.total, "libhdf5")
        self.compare(layout.title, self.chunkbench.in_place(path, "sum_axis0", self.total), peers, target, named=True)

    def normalize(self) -> None:
        path, workload = self.file(PLAIN), "scanpy_normalize_log1p"
        expected = float(np.log1p(self.values[:, :1024] * (1e4 / self.values.sum(1, float))[:, None]).mean(0).sum())
        peers = self.peers(peer_forms.h5py_forms(path, PLAIN, self.shape, normalize=True), expected)
        self.compare(f"`{workload}`, {PLAIN.title}", self.chunkbench.in_place(path, workload, expected), peers, 2.5)

    def window(self) -> None:
        # Each window draws its row, and then its only possible column.
        path, rows = self.file(SMALL), list(common.draws([self.shape[0], 1] * 64))[::2]
        expected = float(self.values[rows].sum(dtype=float))
        peers = self.peers(peer_forms.window_forms(path, rows), expected)
        self.compare(
            f"`window:1x-1`, {SMALL.title}", self.chunkbench.in_place(path, "window:1x-1", expected), peers, 1.5
        )

    def touch_free_memory(self) -> None:
        """A hypervisor takes idle memory back, and a write that is the first to use it again is ten times slower."""
        with tempfile.TemporaryFile(dir=self.folder) as file:
            for _ in range(4):
                file.write(self.values.data)

    def write(self, layout: Layout) -> None:
        wanted = {"format": layout.format, "codec": layout.codec}
        wanted |= {"chunks": joined(layout.chunks), "shards": joined(layout.shards)}
        flags = [word for name, value in wanted.items() for word in (f"--{name}", value)]

        def ours() -> float:
            self.touch_free_memory()
            _, cases = self.chunkbench.run(self.file(PLAIN), *flags, "--workloads", "slice:0,0", "--repeats", 1)
            # INPUT's own layout is in the grid too.
            [case] = [case for case in cases if case["current"] == (layout == PLAIN)]
            return float(case["write_s"])

        def theirs(write: Callable[[Path], None]) -> float:
            self.touch_free_memory()
            (folder := self.folder / "written").mkdir()
            started = time.perf_counter()
            write(folder / "array")
            seconds = time.perf_counter() - started
            shutil.rmtree(folder)
            return seconds

        peers = {peer: partial(theirs, write) for peer, write in peer_forms.writers(layout, self.values).items()}
        self.compare(f"Writing {layout.title}", ours, peers, 1.0)

    @cached_property
    def kernel_tests(self) -> str:
        """The floors need the kernel's private parts, so they live in its test program."""
        build = ["test", "--release", "--workspace", "--lib", "--no-run", "--message-format", "json"]
        lines = subprocess.check_output([*shlex.split(self.options.cargo), *build], cwd=common.ROOT, text=True)
        built = [message for message in map(json.loads, lines.splitlines()) if message.get("executable")]
        [tests] = [message for message in built if message["target"]["name"] == "chunkbench"]
        if tests["profile"]["opt_level"] == "0":
            common.say("warning: the kernel's test program is not optimised, so the floors mean nothing")
        return str(tests["executable"])

    def floors(self, layout: Layout) -> dict[str, list[float]]:
        env = os.environ | {"CHUNKBENCH_FLOORS": str(self.file(layout))}
        output = subprocess.check_output([self.kernel_tests, "floors::", "--nocapture"], env=env, text=True)
        [line] = [line for line in output.splitlines() if "floors: " in line]
        times: dict[str, list[float]] = json.loads(line.split("floors: ")[1])
        return times

    def against_floor(self, work: str, floor: str, theirs: list[float], ours: list[float], margin: float) -> None:
        extra = [our / their - 1 for their, our in zip(theirs, ours)]
        middle = statistics.median(extra)
        medians = (common.milliseconds(statistics.median(times)) for times in (theirs, ours))
        shown = f"{middle:+.0%} time ({min(extra):+.0%} to {max(extra):+.0%})"
        common.print_row(work, floor, *medians, shown, common.verdict(f"within {margin:.0%}", middle <= margin))

    def pread(self) -> None:
        def floor() -> float:
            return min(statistics.median(times) for name, times in self.floors(PLAIN).items() if "pread" in name)

        ours = self.chunkbench.in_place(self.file(PLAIN), "sum_axis0", self.total)
        times = common.take_turns({"native": ours, "pread": floor}, self.options.turns)
        self.against_floor(PLAIN.title, "`pread` of the file on 2 threads", times["pread"], times["native"], 0.35)

    def no_sum(self, layout: Layout) -> None:
        turns = [self.floors(layout) for _ in range(self.options.turns)]
        without, summing = ([statistics.median(turn[name]) for turn in turns] for name in ("no sum", "sum"))
        self.against_floor(layout.title, "the same read path with the sum off", without, summing, 0.10)


ROWS: dict[str, Callable[[Bench], None]] = {
    "hdf5": partial(Bench.scan, layout=PLAIN, target=1.8),
    "gzip": partial(Bench.scan, layout=GZIP, target=7.5),
    "zstd": partial(Bench.scan, layout=ZSTD, target=1.15),
    "sharded": partial(Bench.scan, layout=SHARDED, target=1.25),
    "normalize": Bench.normalize,
    "window": Bench.window,
    "pread": Bench.pread,
    **{f"no-sum-{name}": partial(Bench.no_sum, layout=layout) for name, layout in LAYOUTS.items() if layout != PLAIN},
    **{f"write-{name}": partial(Bench.write, layout=layout) for name, layout in LAYOUTS.items()},
}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="the rows to measure")
    parser.add_argument("--turns", type=int, default=7, help="turns of each side")
    parser.add_argument("--brief", action="store_true", help="only the peer that a row's target names")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the files here, for the next run")
    parser.add_argument(
        "--length", type=int, default=12000, help="the array's rows, from 256; the targets are for 12000"
    )
    parser.add_argument("--cargo", default="cargo", help="the command that builds the `pread` and `no-sum` floors")
    options = parser.parse_args()
    common.pin_cores()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        common.print_header(*common.COMPARISON)
        for row in options.rows:
            ROWS[row](bench)


if __name__ == "__main__":
    main()
