#!/usr/bin/env python3
"""Measures the peak memory of `apply` and `verify` at two sizes, on each type of data that could exceed its limit.

The exit code is 1 if a peak is over --max-memory plus 100 MiB. The row `uploads` needs a bucket: run it under
scripts/minio.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import memory_inputs as inputs
from common import Chunkbench, parser, print_header, print_row, say, verdict

# What the program may take beyond --max-memory.
ALLOWANCE_MIB = 100


@dataclass
class Step:
    """One `apply`, and then `verify` of its two datasets. `{scale}` in OUTPUT keeps a bucket's objects apart."""

    label: str
    source: str
    output: str
    flags: str = ""


@dataclass
class Row:
    """One type of data. `write` makes the first step's INPUT, and a later step may read an earlier one's OUTPUT."""

    write: Callable[[Path, float], None]
    steps: list[Step]


ROWS = {
    "ragged": Row(inputs.ragged_rows, [Step("ragged rows, HDF5", "in.h5", "out.h5")]),
    "texts": Row(
        inputs.uneven_texts,
        [Step("uneven texts, HDF5", "in.h5", "out.h5"), Step("uneven texts, HDF5 to Zarr", "in.h5", "out.zarr")],
    ),
    "zarr-texts": Row(
        inputs.uneven_texts,
        [
            Step("uneven texts, Zarr into one shard", "in.zarr", "out.zarr", "--array X --chunks 50 --shards 100000"),
            Step("uneven texts, one shard to HDF5", "out.zarr", "out.h5"),
        ],
    ),
    "fixed-texts": Row(
        inputs.fixed_texts,
        [
            Step("texts of one length, HDF5 to Zarr", "in.h5", "out.zarr"),
            Step("texts of one length, Zarr to HDF5", "out.zarr", "out.h5", "--array X --codec none"),
        ],
    ),
    "compounds": Row(
        inputs.records,
        [Step("texts in compounds, HDF5", "in.h5", "out.h5"), Step("texts in compounds, to Zarr", "in.h5", "out.zarr")],
    ),
    "sparse-row": Row(
        inputs.huge_row,
        [
            Step("one huge sparse row", "in.h5", "out.h5", "--sparse-chunks 100000"),
            Step("one huge sparse row, to CSC", "in.h5", "csc.h5", "--encoding csc"),
            Step("one huge sparse row, to dense", "in.h5", "dense.h5", "--encoding dense"),
        ],
    ),
    "arrays": Row(inputs.many_arrays, [Step("20,000 arrays, HDF5", "in.h5", "out.h5")]),
    "zarr-arrays": Row(
        inputs.many_arrays,
        [Step("20,000 arrays, HDF5 to Zarr", "in.h5", "one.zarr"), Step("20,000 arrays, Zarr", "one.zarr", "two.zarr")],
    ),
    "chunks": Row(
        inputs.table,
        [
            Step("into a million HDF5 chunks", "in.h5", "tiny.h5", "--chunks 1x4"),
            Step("from those into ten shards", "tiny.h5", "tiny.zarr", "--shards 100x4000 --codec none"),
            Step("from those shards into large chunks", "tiny.zarr", "out.h5", "--chunks 500x500"),
        ],
    ),
    "objects": Row(
        inputs.small_table,
        [
            Step("into 100,000 Zarr objects", "in.h5", "tiny.zarr", "--chunks 1x4 --codec none"),
            Step("from those into large chunks", "tiny.zarr", "out.h5", "--chunks 100x500"),
        ],
    ),
    "uploads": Row(
        inputs.noise,
        [
            Step("200 MiB of HDF5, to MinIO", "in.h5", "s3://bench/memory-{scale}.h5"),
            Step("200 MiB in one shard, to MinIO", "in.h5", "s3://bench/memory-{scale}.zarr", "--shards full"),
        ],
    ),
}


def measure(binary: Path, row: Row, scale: float, memory_mib: int) -> list[list[float]]:
    """Returns, for each step of a row, the peaks of `apply` and of `verify` in MiB."""
    limit = f"--max-memory={memory_mib}MiB"
    peaks = []
    with tempfile.TemporaryDirectory(prefix="chunkbench-memory.") as folder:
        chunkbench = Chunkbench(binary, Path(folder))
        row.write(Path(folder, row.steps[0].source), scale)
        for step in row.steps:
            output = step.output.format(scale=scale)
            applied = chunkbench("apply", step.source, output, *step.flags.split(), limit, watch=True)
            verified = chunkbench("verify", step.source, output, limit, watch=True)
            peaks.append([applied.peak_mib, verified.peak_mib])
            say(f"  {step.label}, {scale:g}x: {applied.seconds:.1f} s and {verified.seconds:.1f} s")
    return peaks


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="the types of data")
    options.add_argument("--scales", nargs="+", type=float, default=[1, 10], help="multiples of each row's size")
    options.add_argument("--memory", type=int, default=64, metavar="MIB", help="the value of --max-memory")
    args = options.parse_args()
    if "uploads" in args.rows and not os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://127.0.0.1:"):
        sys.exit("the row `uploads` needs MinIO: run this under scripts/minio, or choose other --rows")

    bound = args.memory + ALLOWANCE_MIB
    columns = [f"`{verb}`, {scale:g}x" for scale in args.scales for verb in ("apply", "verify")]
    print_header("Peak in MiB", *columns, "Target")
    highest = 0.0
    for name in args.rows:
        by_scale = [measure(args.binary, ROWS[name], scale, args.memory) for scale in args.scales]
        for number, step in enumerate(ROWS[name].steps):
            peaks = [peak for steps in by_scale for peak in steps[number]]
            print_row(step.label, *(f"{peak:.0f}" for peak in peaks), verdict(f"{bound} MiB", max(peaks) <= bound))
            highest = max(highest, *peaks)
    if highest > bound:
        sys.exit(1)


if __name__ == "__main__":
    main()
