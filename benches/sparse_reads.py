"""Times `native` beside AnnData's `sparse_dataset`, in turns, on a CSR matrix that anndata wrote with its defaults.

The matrix is 200,000 x 20,000 float32 at 2% density. Both sides have 2 cores and a warm cache, open the file within
their time, and have their answers checked. The sum is compared in the default blocks of 1,000 rows on both sides, and
then with the peer in the blocks that suit it best.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import common
import h5py
import numpy as np
from matrices import counts

TAKEN = 1024
Forms = Mapping[str, Callable[[], float]]


def taken_rows(length: int) -> list[int]:
    """Returns the rows that the workload `take:0:1024` reads, which it draws by Floyd's sampling."""
    tops = range(length - TAKEN, length)
    rows = set[int]()
    for top, row in zip(tops, common.draws(top + 1 for top in tops)):
        rows.add(top if row in rows else row)
    return sorted(rows)


def take(path: Path, rows: list[int], as_mask: bool) -> float:
    """Reads rows with anndata, by their indices or by a mask, and returns their sum."""
    with h5py.File(path) as file:
        matrix = anndata.io.sparse_dataset(file["X"])
        index = np.array(rows)
        if as_mask:
            index = np.zeros(matrix.shape[0], bool)
            index[rows] = True
        return float(matrix[index].data.sum(dtype=float))


def sum_axis0(path: Path, block: int) -> float:
    """Sums the columns with anndata, `block` rows at a time, and returns the total."""
    with h5py.File(path) as file:
        matrix = anndata.io.sparse_dataset(file["X"])
        total = np.zeros((1, matrix.shape[1]), np.float32)
        for start in range(0, matrix.shape[0], block):
            total += matrix[start : start + block].sum(0)
        return float(total.sum(dtype=float))


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--turns", type=int, default=7, help="turns of each side")
    parser.add_argument("--length", type=int, default=200_000, help="the rows, from 1024; the targets are for 200000")
    options = parser.parse_args()
    common.pin_cores()
    with tempfile.TemporaryDirectory() as folder:
        chunkbench = common.Chunkbench(options.binary, Path(folder))
        path = Path(folder) / "cells.h5ad"
        matrix = counts(options.length)
        rows = taken_rows(options.length)
        anndata.AnnData(matrix).write_h5ad(path)
        os.sync()
        common.print_header(*common.COMPARISON)

        def compare(workload: str, values: Any, forms: Forms, blocks: list[str], target: float) -> None:
            """Times a workload against anndata's fastest form, and prints a row for each of our read chunks."""
            expected = float(values.sum(dtype=float))
            form, peer = common.fastest({name: common.timed(name, work, expected) for name, work in forms.items()})
            sides = {block: chunkbench.in_place(path, workload, expected, block=block) for block in blocks}
            times = common.take_turns(sides | {"theirs": peer}, options.turns)
            for block in blocks:
                work = f"`{workload}`, read chunks {block}"
                common.print_comparison(work, f"`sparse_dataset`, {form}", times["theirs"], times[block], target)

        takes = {"by indices": partial(take, path, rows, False), "by a mask": partial(take, path, rows, True)}
        compare(f"take:0:{TAKEN}", matrix[rows].data, takes, ["default"], 2)
        sums = {f"by {block:,} rows": partial(sum_axis0, path, block) for block in (1000, 4000, 16000)}
        compare("sum_axis0", matrix.data, {"by 1,000 rows": sums["by 1,000 rows"]}, ["default"], 6)
        compare("sum_axis0", matrix.data, sums, ["default", "16000x-1"], 6)


if __name__ == "__main__":
    main()
