"""`auto` for chunks, shards and read chunks is what the library itself chooses."""

import json
import sys

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from support.python_readers import run_in_every_python
from support.results import having
from support.tuning import FULL_SEARCH

pytestmark = [pytest.mark.usefixtures("loopback_only"), pytest.mark.filterwarnings("ignore:Automatic shard")]

SHAPE = (3000, 1100)
SMALL = ["--shape", "60x40", "--format", "hdf5", "--workloads", "slice:0:2", "--count-requests", "--reader", "native"]

# The h5py of this Python chooses chunks of a few rows.
OTHER_H5PY = """
import os
if "ROWS" in os.environ:
    import h5py._hl.filters
    h5py._hl.filters.guess_chunk = lambda shape, *_: (int(os.environ["ROWS"]), shape[1])
"""


def spelled(lengths):
    return "x".join(map(str, lengths)) if lengths else "none"


def by_zarr(shape=SHAPE, chunks="auto", **options):
    array = zarr.create_array({}, shape=shape, dtype="float32", chunks=chunks, **options)
    return spelled(array.chunks), spelled(array.shards)


def by_h5py(tmp_path, shape=SHAPE):
    with h5py.File(tmp_path / "chosen.h5", "w") as file:
        return spelled(file.create_dataset("X", shape, "float32", chunks=True).chunks)


@pytest.fixture
def other_h5py(chunkbench):
    run_in_every_python(chunkbench, OTHER_H5PY)


def test_run_gets_each_formats_choice(chunkbench, tmp_path):
    flags = ["--shape", spelled(SHAPE), "--format", "hdf5", "zarr2", "zarr3", "--chunks", "auto", "100x100"]
    plan = json.loads(chunkbench("run", *flags, "--shards", "none", "auto", "--dry-run").stdout)
    found = {(layout["format"], layout["chunks"], layout["shards"]) for layout in plan["layouts"]}
    assert found == {
        *[(format, "100x100", "none") for format in ("hdf5", "zarr2", "zarr3")],
        ("hdf5", by_h5py(tmp_path), "none"),
        ("zarr2", *by_zarr(zarr_format=2)),
        ("zarr3", *by_zarr()),
        ("zarr3", *by_zarr(shards="auto")),
        ("zarr3", *by_zarr(chunks=(100, 100), shards="auto")),
    }


def test_tune_and_apply_take_it_too(chunkbench, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["X"] = np.ones((600, 500), "float32")
    chunkbench("apply", "x.h5", "y.h5", "--chunks", "auto")
    with h5py.File(tmp_path / "y.h5") as file:
        assert spelled(file["X"].chunks) == by_h5py(tmp_path, (600, 500))
    flags = ["x.h5", "--format", "zarr3", "--chunks", "20x20", "--shards", "auto", "--codec", "none"]
    chunkbench("apply", *flags, "y.zarr")
    expected = by_zarr((600, 500), (20, 20), shards="auto")
    assert spelled(zarr.open_array(tmp_path / "y.zarr/X").shards) == expected[1]
    for chunks, (chosen, shards) in {"20x20": expected, "auto": by_zarr((600, 500), shards="auto")}.items():
        flags[4] = chunks
        result = chunkbench.measure(
            *flags,
            "--reader",
            "native",
            *FULL_SEARCH,
            "--read-chunks",
            "default",
            "--workloads",
            "slice:0,0",
            verb="tune",
        )
        layout = result["advice"]["arrays"][0]["layout"]
        assert (layout["chunks"], layout["shards"]) == (chosen, shards)


def test_each_python_reads_its_own_choice_and_the_gate_pairs_them(chunkbench, tmp_path, other_h5py):
    for name, rows in {"old": 2, "new": 30}.items():
        (tmp_path / name).write_text(f'#!/bin/sh\nROWS={rows} exec {sys.executable} "$@"\n')
        (tmp_path / name).chmod(0o755)
    flags = [*SMALL[:-3], "--chunks", "auto", "--python", "old=./old", "--python", "new=./new", "--repeats", 7]
    cases = chunkbench.measure(*flags)["cases"]
    assert [(case["python"], case["layout"]["chunks"]) for case in cases] == [("old", "2x40"), ("new", "30x40")]
    with chunkbench.start("compare", "result.json", "--format", "json") as compare:
        verdict = json.loads(compare.communicate()[0])
    assert len(verdict["cases"]) == 1 and not verdict["not_compared"]


def test_a_choice_that_changed_between_results_is_gated_and_not_missing(chunkbench, other_h5py):
    for name, rows in {"old": "2", "new": "30"}.items():
        chunkbench("run", *SMALL, "--chunks", "auto", "--repeats", 1, "--output", f"{name}.json", env={"ROWS": rows})
    verdict = json.loads(chunkbench("compare", "old.json", "new.json", "--format", "json", code=1).stdout)
    [case] = verdict["cases"]
    assert not verdict["failed"] and case["figures"]["bytes_read"]["verdict"] == "regression"


@pytest.mark.parametrize("reader", ["dask", "xarray"])
def test_read_chunks_are_dasks_own_choice(chunkbench, reader):
    flags = ["--shape", "64x48", "--format", "zarr3", "--chunks", "8x8", "--workers", 1, "--no-processes"]
    flags += ["--reader", reader, "--read-chunks", "auto", "--workloads", "sum_axis0"]
    [case] = having(chunkbench.measure(*flags, env={"DASK_ARRAY__CHUNK_SIZE": "2KiB"}), "ok")
    chosen = da.core.normalize_chunks("auto", (64, 48), limit=2048, dtype="float32", previous_chunks=(8, 8))
    assert case["read_chunksize"] == spelled([lengths[0] for lengths in chosen]) != "64x48"


def test_a_python_without_the_library_says_what_to_install(chunkbench, tmp_path):
    (tmp_path / "bare").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    (tmp_path / "bare").chmod(0o755)
    assert "pip install h5py" in chunkbench("run", *SMALL, "--chunks", "auto", "--python", "./bare", code=2).stderr
