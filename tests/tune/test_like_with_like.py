"""`tune` compares like with like, and says what it does not know."""

import json

import h5py
import numpy as np
import scipy.sparse
from support.apply import fields, write_maps
from support.tuning import FULL_SEARCH, SHORT_SEARCH

SLOW_TO_START = """
import time, h5py

started = []

def open_array(location, array):
    if not started:
        started.append(time.sleep(2))
    return h5py.File(location)[array]
"""


def tune(chunkbench, *arguments):
    """What it prints, on one line, and its result."""
    said = chunkbench("tune", *arguments, "--output", "result.json").stdout
    return " ".join(said.split()), json.loads((chunkbench.folder / "result.json").read_text())


def write_rows(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=np.ones((400, 300)), chunks=(10, 300))


def test_a_readers_start_is_not_taken_for_reading(chunkbench, tmp_path):
    write_rows(tmp_path / "in.h5")
    (tmp_path / "slow.py").write_text(SLOW_TO_START)
    flags = ["--reader", "python:slow.py", "--chunks", "-1x8", "--workloads", "window:-1x1:2"]
    _, result = tune(chunkbench, "in.h5", *flags, *SHORT_SEARCH)
    assert not result["advice"]["gains"][0]["at_least"]


def test_what_a_reader_setting_gains_is_not_credited_to_the_rewrite(chunkbench, tmp_path):
    write_maps(tmp_path / "in.nc", fields((100, 8, 8)))
    flags = ["--array", "rain", "--reader", "xarray", "--chunks", "-1x4x4", "--codec", "none"]
    said, result = tune(chunkbench, "in.nc", *flags, "--workloads", "window:time=-1:1", *FULL_SEARCH)
    # With Dask, a time series through today's maps is a hundred tasks.
    assert "With no rewrite, reading it without Dask" in said
    assert result["advice"]["arrays"][0]["old_read_chunks"] == "none"


def test_keeping_the_layout_is_not_advised_when_the_budget_ran_out(chunkbench, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time, h5py\n"
        "class Slow:\n"
        "    def __init__(self, array): self.array, self.shape, self.dtype = array, array.shape, array.dtype\n"
        "    def __getitem__(self, index): return time.sleep(0.05) or self.array[index]\n"
        "def open_array(location, array): return Slow(h5py.File(location)[array])\n"
    )
    write_rows(tmp_path / "in.h5")
    flags = ["--reader", "python:slow.py", "--read-chunks", "-1x-1", "--workloads", "window:1x1:1"]
    said, _ = tune(chunkbench, "in.h5", *flags, *SHORT_SEARCH)
    assert "The budget ran out" in said and "--budget" in said and "Keep" not in said


def test_a_matrix_that_h5py_reads_only_as_our_copy_still_gets_its_gain(chunkbench, tmp_path):
    matrix = scipy.sparse.random(2000, 3000, 0.05, "csc", rng=0)
    parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": np.array(matrix.shape)}
    with h5py.File(tmp_path / "in.h5", "w") as file:
        for name, values in parts.items():
            file.create_dataset(f"matrix/{name}", data=values, chunks=values.shape, compression="gzip")
        file["matrix/barcodes"] = np.arange(3000).astype("S")
        file["matrix/features/id"] = np.arange(2000).astype("S")
    flags = ["--reader", "h5py", "--sparse-chunks", 4096, "--codec", "gzip:4", "--workloads", "window:64x-1:2"]
    _, result = tune(chunkbench, "in.h5", *flags, "--read-chunks", "default", *SHORT_SEARCH)
    assert result["advice"]["gains"][0]["gain"] > 1
