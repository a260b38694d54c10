"""The layout called `current` is the file's own, with its padding."""

import json

import anndata
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import zarr
from support.tuning import FULL_SEARCH

VALUES = np.random.default_rng(0).random((1, 50, 50), "f4")
PADDED_BYTES = 4 * 128 * 25 * 25 * 4


@pytest.fixture
def padded(tmp_path):
    with netCDF4.Dataset(tmp_path / "padded.nc", "w") as file:
        for name, length in {"time": None, "y": 50, "x": 50}.items():
            file.createDimension(name, length)
        file.createVariable("temp", "f4", ("time", "y", "x"), chunksizes=(128, 25, 25))[:] = VALUES
    return ["padded.nc", "--array", "temp", "--workloads", "read_all", "--reader", "native"]


def current(result):
    return next(case | case["layout"] for case in result["cases"] if case["current"])


@pytest.mark.parametrize("flags", [["run"], ["tune", "--chunks", "1x50x50", "--codec", "none", *FULL_SEARCH]])
def test_chunks_longer_than_an_unlimited_axis(chunkbench, padded, flags):
    case = current(chunkbench.measure(*padded, *flags[1:], verb=flags[0]))
    assert (case["chunks"], case["status"]) == ("128x25x25", "ok")
    assert case["stored_bytes"] == pytest.approx(PADDED_BYTES, rel=0.02)
    assert case["samples"][0]["bytes_read"] == pytest.approx(PADDED_BYTES, rel=0.02)


def test_only_the_chunks_of_input_escape_clipping(chunkbench, padded):
    flags = ["--chunks", "128x25x25", "1x99x50", "--codec", "none", "--base", "chunks=128x25x25", "--dry-run"]
    own, other = json.loads(chunkbench("run", *padded, *flags).stdout)["layouts"]
    assert (own["chunks"], own["role"], other["chunks"]) == ("128x25x25", "current", "1x50x50")
    assert own["expected_bytes"] == pytest.approx(PADDED_BYTES, rel=0.02)


def test_zarr_chunks_and_shards_larger_than_the_array(chunkbench, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=VALUES[0], chunks=(64, 20), shards=(640, 200), compressors=None)
    case = current(chunkbench.measure("a.zarr", "--codec", "none", "--workloads", "read_all"))
    assert (case["chunks"], case["shards"]) == ("64x20", "640x200")
    assert case["samples"][0]["bytes_read"] == (tmp_path / "a.zarr/c/0/0").stat().st_size


def test_sampling_clips_only_the_axis_that_it_cuts(chunkbench, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.ones((4000, 10), "f4"), chunks=(8000, 64))
    flags = ["--sample", "16kB", "--codec", "zstd:1", "--workloads", "sum_axis0"]
    result = chunkbench.measure("a.zarr", *flags)
    rows, columns = result["data"]["shape"]
    assert rows < 4000
    assert (columns, current(result)["chunks"]) == (10, f"{rows}x64")


@pytest.mark.parametrize("reader", ["native", "h5py"])
def test_sparse_chunks_longer_than_the_values(chunkbench, tmp_path, reader):
    matrix = scipy.sparse.random(20, 10, 0.2, "csr", "f4", rng=0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        anndata.io.write_elem(file, "X", matrix, dataset_kwargs={"chunks": (50_000,)})
    case = current(chunkbench.measure("a.h5", "--codec", "none", "--workloads", "read_all", "--reader", reader))
    assert case["sparse_chunks"] == "50000"
    assert case["stored_bytes"] == pytest.approx(2 * 50_000 * 4, rel=0.05)
    assert case["samples"][0]["answer_sum"] == pytest.approx(matrix.sum())
