"""Rewrites a large input with sampling off, follows the peak memory, and times `inspect`.

One input goes from row chunks to column chunks, and one from CSR to CSC. Each is uncompressed HDF5, and is removed
before the next is made. A run needs up to 5 times the input's size on the disk of the temporary folder (TMPDIR): for
the input, its rewritten `current` layout, the new layout, and the staged values.
"""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import common
import h5py
import numpy as np
from common import Chunkbench
from matrices import COLUMNS, counts

MEMORY_MIB = 1024
OBJECTS = 100_000
# A run reads every written value back to check it, so the timed workload can be small: the last corner.
CORNER = 256


def write_dense(path: Path, size: float) -> float:
    """Writes a dense input of about `size` bytes, and returns the sum of its last corner.

    The input repeats one block, which saves time and changes nothing about memory.
    """
    block = np.random.default_rng(0).poisson(1.0, (512, COLUMNS)).astype(np.float32)
    repeats = int(np.ceil(size / block.nbytes))
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("X", (repeats * len(block), COLUMNS), "f4", chunks=(16, COLUMNS))
        for start in range(0, len(dataset), len(block)):
            dataset[start : start + len(block)] = block
    return float(block[-CORNER:, -CORNER:].sum(dtype=float))


def write_csr(path: Path, size: float) -> float:
    """Writes a CSR input of about `size` bytes, and returns the sum of its last corner."""
    block = counts(4000)
    repeats = int(np.ceil(size / (8 * block.nnz)))
    with h5py.File(path, "w") as file:
        group = file.create_group("X")
        shape = (repeats * block.shape[0], COLUMNS)
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape})
        for name in ("data", "indices"):
            part = getattr(block, name)
            dataset = group.create_dataset(name, (repeats * block.nnz,), part.dtype, chunks=(1 << 18,))
            for start in range(0, len(dataset), block.nnz):
                dataset[start : start + block.nnz] = part
        group["indptr"] = np.r_[0, np.tile(np.diff(block.indptr), repeats).cumsum(dtype=np.int64)]
    return float(block[-CORNER:, -CORNER:].sum())


def inspect(chunkbench: Chunkbench, title: str, path: Path, limit: float) -> dict[str, Any]:
    """Times `inspect` against a `limit` in seconds, prints a row, and returns what `inspect` found."""
    finished = chunkbench("inspect", path, "--json")
    goal = common.verdict(f"under {limit} s", finished.seconds < limit)
    common.print_row(f"`inspect`, {title}, warm", f"{finished.seconds:.2f} s", "", goal)
    found: dict[str, Any] = json.loads(finished.stdout)
    return found


def rewrite(chunkbench: Chunkbench, title: str, path: Path, corner: float, *layout: str) -> None:
    """Has `run` rewrite an input in a new layout, checks the sum of its `corner`, prints a row, and deletes it."""
    title = f"{path.stat().st_size / 1e9:.2f} GB, {title}"
    inspect(chunkbench, title.split(" to ")[0], path, 1)
    flags = ["--sample", "none", "--cache", "cold", "--repeats", "1", "--workloads", f"slice:-{CORNER}:,-{CORNER}:"]
    finished, cases = chunkbench.run(path, *layout, *flags, watch=True)
    if all(case["current"] for case in cases):
        sys.exit("no other layout was written")
    for case in cases:
        common.check(title, case["samples"][0]["answer_sum"], corner)
    goal = common.verdict("1 GiB", finished.peak_mib <= MEMORY_MIB)
    common.print_row(f"`run`, {title}", f"{finished.seconds:.0f} s", f"{finished.peak_mib:.0f} MiB", goal)
    path.unlink()


def many_objects(chunkbench: Chunkbench, objects: int) -> None:
    """Times `inspect` on a Zarr v2 array that has one byte in each chunk, and a folder for each hundred chunks."""
    root = chunkbench.folder / "many.zarr"
    for row in range(objects // 100):
        (root / str(row)).mkdir(parents=True)
        for column in range(100):
            (root / str(row) / str(column)).write_bytes(b"\1")
    metadata = {"zarr_format": 2, "shape": [objects // 100, 100], "chunks": [1, 1], "dtype": "|u1", "order": "C"}
    metadata |= {"compressor": None, "filters": None, "fill_value": 0, "dimension_separator": "/"}
    (root / ".zarray").write_text(json.dumps(metadata))
    found = inspect(chunkbench, f"a local store of {objects:,} objects", root, 10)
    common.check("inspect", found["objects"], objects // 100 * 100 + 1)


def main() -> None:
    parser = common.parser(__doc__)
    rows = ["dense", "sparse", "objects"]
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows, help="the rows to measure")
    parser.add_argument("--gigabytes", type=float, default=8, help="the size of each input; the targets are for 8")
    parser.add_argument("--objects", type=int, default=OBJECTS, help="the objects of the store to inspect")
    options = parser.parse_args()
    size = options.gigabytes * 1e9
    with tempfile.TemporaryDirectory() as folder:
        if options.rows != ["objects"] and shutil.disk_usage(folder).free < 5 * size:
            sys.exit(f"{folder} has less than {5 * options.gigabytes:g} GB free: set TMPDIR, or lower --gigabytes")
        chunkbench = Chunkbench(options.binary, Path(folder))
        path = Path(folder) / "input.h5"
        common.print_header("Work", "Time", "Peak memory", "Target")
        if "dense" in options.rows:
            rewrite(chunkbench, "row chunks to column chunks", path, write_dense(path, size), "--chunks", "-1x8")
        if "sparse" in options.rows:
            rewrite(chunkbench, "CSR to CSC", path, write_csr(path, size), "--encoding", "csc")
        if "objects" in options.rows:
            many_objects(chunkbench, options.objects)


if __name__ == "__main__":
    main()
