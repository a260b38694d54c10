"""`tune`: its answer and its limits. What is asserted follows from counts, by factors that no noise could undo."""

import csv
import json

import h5py
import hdf5plugin
import numpy as np
import pytest
import zarr
from support.binary import WITHOUT_PYTHON
from support.tuning import FULL_SEARCH, SHORT_SEARCH

QUICKLY = [*SHORT_SEARCH, "--reader", "native"]


def tune(chunkbench, *args, **options):
    result = chunkbench.measure(*args, verb="tune", **options)
    return result, [case for case in result["cases"] if case["recommended"]]


def lengths(text):
    return tuple(map(int, text.split("x")))


def write_rows(path, shape=(1024, 1024)):
    values = np.random.default_rng(0).poisson(1, shape).astype("f4")
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=values, chunks=(16, shape[1]), compression="gzip")


def test_columns_of_a_file_in_row_chunks_get_tall_chunks(chunkbench):
    write_rows(chunkbench.folder / "rows.h5")
    before = (chunkbench.folder / "rows.h5").read_bytes()
    result, [best] = tune(chunkbench, "rows.h5", "--workloads", "window:-1x1:8", *QUICKLY)

    rows, columns = lengths(best["layout"]["chunks"])
    assert best["layout"]["format"] == "hdf5" and rows >= 16 * columns
    assert best["stored_bytes"] <= 1.25 * len(before)
    [current] = [case for case in result["cases"] if case["current"] and case["read_chunks"] == "default"]
    assert current["layout"]["chunks"] == "16x1024"
    for case in (best, current):
        assert sum(sample["phase"] == "confirm" for sample in case["samples"]) == 8
    summary = "\n".join(result["advice"]["summary"])
    assert summary.startswith("Rewrite X as hdf5") and "faster for a column" in summary
    assert result["advice"]["gains"][0]["interval"][0] > 1

    table = list(csv.DictReader(chunkbench("report", "result.json", "--format", "csv").stdout.splitlines()))
    assert {row["on_disk_chunks"] for row in table if row["role"] == "recommended"} == {best["layout"]["chunks"]}
    assert result["advice"]["command"].startswith("chunkbench apply rows.h5 rows.tuned.h5 ")
    assert result["advice"]["command"] in chunkbench("report", "result.json").stdout
    assert (chunkbench.folder / "rows.h5").read_bytes() == before
    assert sorted(path.name for path in chunkbench.folder.iterdir()) == ["result.json", "rows.h5"]


def test_a_layout_that_nothing_beats_is_kept(chunkbench):
    write_rows(chunkbench.folder / "rows.h5")
    narrowed = ["--chunks", "16x-1", "-1x8", "--codec", "gzip:4", "--read-chunks", "default"]
    result, [best] = tune(
        chunkbench, "rows.h5", "--workloads", "window:1x-1:8", *narrowed, "--reader", "native", *FULL_SEARCH
    )
    assert best["current"]
    assert result["advice"]["summary"][0].startswith("Keep the current layout")


def test_a_terabyte_is_tuned_on_chunks_of_their_true_size(chunkbench):
    data = ["--shape", "100000x2000x2000", "--data", "smooth", "--format", "zarr3", "--max-scratch", "200MiB"]
    result, best = tune(chunkbench, *data, "--workloads", "window:-1x1x1:4", "--max-objects", 5000, *QUICKLY)
    [case] = best
    assert result["data"]["shape"] == [100000, 2000, 2000]
    assert case["basis"] == "scaled" and "answer_sum" not in case["samples"][0]
    shape = (100000, 2000, 2000)
    imagined = zarr.create_array(
        {}, shape=shape, dtype="f4", chunks=lengths(case["layout"]["chunks"]), shards=lengths(case["layout"]["shards"])
    )
    assert case["objects"] == np.prod(-(-np.array(shape) // imagined.shards)) + 2 <= 5000
    assert case["task_count"] > 0 and lengths(case["layout"]["chunks"])[0] >= 256


def test_without_input_the_baseline_is_what_zarr_python_would_write(chunkbench):
    result, _ = tune(chunkbench, "--shape", "3000x700", "--format", "zarr3", "--workloads", "take:0:16", *QUICKLY)
    assert (
        lengths(result["cases"][0]["layout"]["chunks"]) == zarr.create_array({}, shape=(3000, 700), dtype="f4").chunks
    )
    assert "the writer's default" in "\n".join(result["advice"]["summary"])


def test_a_sparse_matrix_gets_the_encoding_of_its_workload(chunkbench):
    data = ["--shape", "5000x2000", "--density", "0.02", "--format", "zarr3"]
    few = ["--sparse-chunks", 4096, "--shards", "none", "--codec", "zstd:3", "--max-size", "1GB"]
    _, [best] = tune(chunkbench, *data, *few, "--workloads", "window:-1x1:8", "--reader", "native", *FULL_SEARCH)
    assert best["layout"]["encoding"] == "csc"


def test_python_reads_by_default_where_it_can(chunkbench):
    flags = ["--shape", "50x40", "--format", "zarr3", "--chunks", "25x40", "--shards", "none", "--codec", "zstd:3"]
    flags += ["--read-chunks", "default", "--max-size", "1MB", "--workloads", "sum_axis0", *FULL_SEARCH]
    _, [best] = tune(chunkbench, *flags)
    assert best["reader"] == "zarr-python"
    _, [best] = tune(chunkbench, *flags, env=WITHOUT_PYTHON)
    assert best["reader"] == "native"


def test_a_stand_in_for_the_current_codec_is_named(chunkbench, tmp_path):
    x = np.random.default_rng(0).poisson(2, (6, 64, 64)).astype("u2")
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.create_dataset("X", data=x, chunks=(1, 64, 64), **hdf5plugin.Bitshuffle())
    result, _ = tune(chunkbench, "scan.h5", "--codec", "gzip:4", *QUICKLY)
    assert any("bitshuffle+lz4 cannot be written, so blosc-lz4-bitshuffle" in note for note in result["notes"])


@pytest.mark.parametrize("codec", ["none", "gzip:1"])
def test_scattered_chunks_of_a_partly_written_file_each_cost_a_node_of_its_index(chunkbench, codec):
    data = ["--shape", "100000000x1000", "--format", "hdf5", "--chunks", "1x1000", "--codec", codec]
    flags = ["--workloads", "window:1x-1:40", "--reader", "native", "--max-size", "1TB", *SHORT_SEARCH]
    _, [best] = tune(chunkbench, *data, *flags)
    # A node has room for 64 chunks, so 40 rows among 100 million share none.
    assert best["basis"] == "scaled" and best["samples"][0]["requests"] >= 40 + 35


def test_h5py_pays_for_each_chunk_of_a_partly_written_file(chunkbench):
    data = ["--shape", "100000x1000x1000", "--chunks", "100x16x16", "--codec", "none", "--max-size", "1TB"]
    flags = ["--workloads", "window:-1x1x1:1", "--reader", "h5py", "--count-requests", "--budget", "1s", "--repeats", 2]
    result, [best] = tune(chunkbench, *data, *flags)
    # A time series crosses 1,000 chunks, and none of them is next to another.
    assert best["basis"] == "scaled" and best["samples"][0]["requests"] >= 500
    assert best["versions"]["fsspec_cache"] == "blockcache" and len(result["advice"]["estimates"][-1]["parts"]) == 2


@pytest.mark.parametrize(
    ("limit", "flags"),
    [
        ("--max-size", ["--max-size", "1KB"]),
        ("--max-objects", ["--max-objects", 10, "--chunks", "10x10", "--shards", "none"]),
        ("--max-memory", ["--max-memory", "1KB"]),
    ],
)
def test_limits_that_leave_nothing_say_which_to_relax(chunkbench, limit, flags):
    error = chunkbench("tune", "--shape", "1000x1000", "--format", "zarr3", *flags, *QUICKLY, code=2).stderr
    assert f"relax it: {limit} " in error
    assert not list(chunkbench.folder.iterdir())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--network", "none", "cloud"], "one --network at a time"),
        (["--emit", "h5repack"], "needs a local HDF5 INPUT"),
        (["--emit", "zarr", "--format", "hdf5"], "writes only Zarr"),
        (["--workloads", "call:a.py:f"], "cannot tell what a `call` workload reads"),
        (["--chunks", "4x4x4"], "has 3 axes"),
    ],
)
def test_what_cannot_be_tuned_is_refused(chunkbench, flags, cause):
    assert cause in chunkbench("tune", "--shape", "100x100", *flags, *QUICKLY, code=2).stderr


def test_a_dry_run_writes_nothing(chunkbench):
    plan = json.loads(chunkbench("tune", "--shape", "1000x1000", "--dry-run", *QUICKLY).stdout)
    assert plan["candidates"] > 100
    assert not list(chunkbench.folder.iterdir())
