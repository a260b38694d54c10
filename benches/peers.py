"""Times the reader `native` beside other libraries, its peers, in turns and on the same files.

The data is 12000x3000 float32 Poisson counts, written by h5py and zarr-python. Every side has 2 cores and a warm cache,
opens the file within its time, and has its answer checked. The work is `sum_axis0` unless a row says otherwise. Writing
starts from values in memory, and no side syncs. Some rows compare with a floor: the time of only a part of the work,
such as reading the bytes.

With `--against`, the other side of every read and write is another build. The exit code is then 1 if ours is clearly
slower.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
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

# Our side of a row, with one build.
Ours = Callable[[Chunkbench], Side]


def joined(lengths: tuple[int, int] | None) -> str:
    """Spells a shape as the command's flags do, such as `256x1024`."""
    return "x".join(map(str, lengths)) if lengths else "none"


class Bench:
    """Holds the data and the options. `ROWS` names the methods that measure and print the table's rows."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.chunkbench = Chunkbench(options.binary, folder)
        self.slower = False
        self.shape = (options.length, 3000)
        self.values: Any = np.random.default_rng(0).poisson(1.0, self.shape).astype(np.float32)
        self.total = float(self.values.sum(dtype=float))

    def file(self, layout: Layout) -> Path:
        """Returns the path of the data in a layout. The format's usual library writes it the first time."""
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
        """Returns the side of each peer's fastest form, under the names of both."""
        sides = {}
        for peer, own in forms.items():
            form, side = common.fastest({name: common.timed(peer, work, expected) for name, work in own.items()})
            sides[f"{peer}, {form}"] = side
        return sides

    def compare(
        self, work: str, ours: Ours, peers: Callable[[], Mapping[str, Side]], target: float, named: bool = False
    ) -> None:
        """Times our side in turns with the peers, or with the other build, and prints the rows.

        `target` is the speed-up that we aim for over the fastest peer, or with `named`, over the first.
        """
        if self.options.against:
            old = ours(Chunkbench(self.options.against, self.folder))
            self.slower |= common.compare_builds(work, old, ours(self.chunkbench), self.options.turns)
            return
        theirs = peers()
        times = common.take_turns({"native": ours(self.chunkbench), **theirs}, self.options.turns)
        order = list(theirs) if named else sorted(theirs, key=lambda peer: statistics.median(times[peer]))
        for peer in order:
            common.print_comparison(work, peer, times[peer], times["native"], target if peer == order[0] else None)

    def reading(self, path: Path, workload: str, expected: float) -> Ours:
        """Returns our side of a row that reads a file in place."""
        return lambda chunkbench: chunkbench.in_place(path, workload, expected)

    def scan(self, layout: Layout, target: float) -> None:
        """Compares the column sums of the whole array."""
        path = self.file(layout)
        is_hdf5 = layout.format == "hdf5"

        def peers() -> dict[str, Side]:
            forms = peer_forms.h5py_forms(path, layout, self.shape) if is_hdf5 else {}
            forms = forms or peer_forms.zarr_forms(path, layout, self.shape)
            sides = self.peers(dict(list(forms.items())[: 1 if self.options.brief else None]), self.total)
            if is_hdf5 and not self.options.brief:
                sides["`--reader libhdf5`"] = self.chunkbench.in_place(path, "sum_axis0", self.total, "libhdf5")
            return sides

        self.compare(layout.title, self.reading(path, "sum_axis0", self.total), peers, target, named=True)

    def normalize(self) -> None:
        """Compares scanpy's normalization with the same arithmetic in NumPy."""
        path = self.file(PLAIN)
        workload = "scanpy_normalize_log1p"
        expected = float(np.log1p(self.values[:, :1024] * (1e4 / self.values.sum(1, float))[:, None]).mean(0).sum())

        def peers() -> dict[str, Side]:
            return self.peers(peer_forms.h5py_forms(path, PLAIN, self.shape, normalize=True), expected)

        self.compare(f"`{workload}`, {PLAIN.title}", self.reading(path, workload, expected), peers, 2.5)

    def window(self) -> None:
        """Compares reads of 64 single rows at random places."""
        # Each window draws its row, and then its only possible column.
        path = self.file(SMALL)
        rows = list(common.draws([self.shape[0], 1] * 64))[::2]
        expected = float(self.values[rows].sum(dtype=float))

        def peers() -> dict[str, Side]:
            return self.peers(peer_forms.window_forms(path, rows), expected)

        self.compare(f"`window:1x-1`, {SMALL.title}", self.reading(path, "window:1x-1", expected), peers, 1.5)

    def touch_free_memory(self) -> None:
        """Uses free memory once before a write is timed.

        A hypervisor takes idle memory back, and the first write that uses it again is ten times slower.
        """
        with tempfile.TemporaryFile(dir=self.folder) as file:
            for _ in range(4):
                file.write(self.values.data)

    def write(self, layout: Layout) -> None:
        """Compares writing the whole array in a layout."""
        wanted = {"format": layout.format, "codec": layout.codec}
        wanted |= {"chunks": joined(layout.chunks), "shards": joined(layout.shards)}
        flags = [word for name, value in wanted.items() for word in (f"--{name}", value)]

        def ours(chunkbench: Chunkbench) -> float:
            self.touch_free_memory()
            _, cases = chunkbench.run(self.file(PLAIN), *flags, "--workloads", "slice:0,0", "--repeats", 1)
            # INPUT's own layout is in the grid too.
            [case] = [case for case in cases if case["current"] == (layout == PLAIN)]
            return float(case["write_s"])

        def theirs(write: Callable[[Path], None]) -> float:
            self.touch_free_memory()
            folder = self.folder / "written"
            folder.mkdir()
            started = time.perf_counter()
            write(folder / "array")
            seconds = time.perf_counter() - started
            shutil.rmtree(folder)
            return seconds

        def peers() -> dict[str, Side]:
            return {peer: partial(theirs, write) for peer, write in peer_forms.writers(layout, self.values).items()}

        self.compare(f"Writing {layout.title}", lambda chunkbench: partial(ours, chunkbench), peers, 1.0)

    @cached_property
    def floors_program(self) -> str:
        """The path of the Rust benchmark `floors`, which is built at its first use."""
        build = ["build", "--release", "--workspace", "--bench", "floors", "--message-format", "json"]
        lines = subprocess.check_output([*shlex.split(self.options.cargo), *build], cwd=common.ROOT, text=True)
        built = [message for message in map(json.loads, lines.splitlines()) if message.get("executable")]
        [program] = [message["executable"] for message in built if message["target"]["name"] == "floors"]
        return str(program)

    def floors(self, layout: Layout) -> dict[str, list[float]]:
        """Runs the benchmark `floors` on a layout, and returns the times of each floor by its name."""
        times: dict[str, list[float]] = json.loads(subprocess.check_output([self.floors_program, self.file(layout)]))
        return times

    def against_floor(self, work: str, floor: str, theirs: list[float], ours: list[float], margin: float) -> None:
        """Prints a row with how much longer we take than a floor. `margin` is the share that is allowed."""
        extra = [our / their - 1 for their, our in zip(theirs, ours)]
        middle = statistics.median(extra)
        medians = (common.milliseconds(statistics.median(times)) for times in (theirs, ours))
        shown = f"{middle:+.0%} time ({min(extra):+.0%} to {max(extra):+.0%})"
        common.print_row(work, floor, *medians, shown, common.verdict(f"within {margin:.0%}", middle <= margin))

    def pread(self) -> None:
        """Compares a scan of uncompressed HDF5 with only reading the file's bytes."""

        def floor() -> float:
            return min(statistics.median(times) for name, times in self.floors(PLAIN).items() if "pread" in name)

        ours = self.chunkbench.in_place(self.file(PLAIN), "sum_axis0", self.total)
        times = common.take_turns({"native": ours, "pread": floor}, self.options.turns)
        self.against_floor(PLAIN.title, "`pread` of the file on 2 threads", times["pread"], times["native"], 0.35)

    def no_sum(self, layout: Layout) -> None:
        """Compares a scan with the same reads and decoding, but without the sum."""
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
    parser.add_argument("--rows", nargs="+", choices=ROWS, help="the rows to measure")
    parser.add_argument("--turns", type=int, help="turns of each side: 7, or 15 with --against")
    parser.add_argument("--against", type=Path, metavar="BINARY", help="time this build in place of the peers")
    parser.add_argument("--brief", action="store_true", help="only the peer that a row's target names")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the files here, for the next run")
    parser.add_argument(
        "--length", type=int, default=12000, help="the array's rows, from 256; the targets are for 12000"
    )
    parser.add_argument("--cargo", default="cargo", help="the command that builds the `pread` and `no-sum` floors")
    options = parser.parse_args()
    options.turns = options.turns or (15 if options.against else 7)
    floors = [row for row in ROWS if row.startswith(("pread", "no-sum"))] if options.against else []
    rows = options.rows or [row for row in ROWS if row not in floors]
    if options.against and (options.turns < common.LEAST_TURNS or set(rows) & set(floors)):
        parser.error(f"--against needs at least {common.LEAST_TURNS} turns, and has no rows for floors")
    common.pin_cores()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        common.print_header(*common.BUILDS if options.against else common.COMPARISON)
        for row in rows:
            ROWS[row](bench)
    sys.exit(int(bench.slower))


if __name__ == "__main__":
    main()
