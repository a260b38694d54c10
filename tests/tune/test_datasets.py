"""`tune` on whole datasets, its default workloads, the advice that breaks no program, and `apply` closing the loop."""

import json
import re

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from support.apply import assert_holds, fields, write_maps
from support.binary import WITH_PYTHON
from support.files import names
from support.tuning import BY_REQUESTS, FULL_SEARCH, SHORT_SEARCH

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
NATIVE = ["--reader", "native"]


def tune(chunkbench, *arguments, search=SHORT_SEARCH):
    """What it prints, and its advice."""
    said = chunkbench("tune", *arguments, *search, "--output", "result.json").stdout
    assert len(said.splitlines()) <= 30
    return said, json.loads((chunkbench.folder / "result.json").read_text())["advice"]


def plan(chunkbench, *arguments):
    return json.loads(chunkbench("tune", *arguments, *NATIVE, "--dry-run").stdout)


def write_cells(path, **options):
    x = scipy.sparse.random(4000, 1500, 0.05, "csr", "f4", rng=0, data_rvs=lambda n: np.arange(n) % 7 + 1)
    anndata.AnnData(x).write_h5ad(path, **options)
    return x


def write_image(path, depth=1):
    axes = [{"name": name, "type": "space"} for name in "zyx"]
    levels = [{"path": name, "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]} for name in "012"]
    attributes = {"multiscales": [{"version": "0.4", "axes": axes, "datasets": levels}]}
    root = zarr.create_group(path, zarr_format=2, attributes=attributes)
    values = np.random.default_rng(0).poisson(9, (depth, 1200, 1600)).astype("u2")
    for name, step in zip("012", (1, 2, 16)):
        root.create_array(name, data=values[:, ::step, ::step], chunks=(1, 16, 1600 // step))


def test_the_default_workloads_follow_from_what_the_dataset_is(chunkbench, tmp_path):
    write_cells(tmp_path / "cells.h5ad")
    write_maps(tmp_path / "maps.nc", fields())
    write_image(tmp_path / "plane.zarr")
    write_image(tmp_path / "stack.zarr", depth=2)
    assert plan(chunkbench, "cells.h5ad")["workloads"] == ["take:0:256", "window:-1x1:8"]
    assert plan(chunkbench, "maps.nc", "--array", "rain")["workloads"] == ["window:1x-1x-1:8", "window:-1x1x1:8"]
    assert plan(chunkbench, "plane.zarr")["workloads"] == ["tile:1x512x512:16"]
    stack = plan(chunkbench, "stack.zarr")
    assert (stack["workloads"], stack["arrays"]) == (["tile:1x512x512:16", "window:64x64x64:8"], ["0", "1", "2"])


def test_an_unknown_array_gets_tiles_and_not_stripes(chunkbench):
    _, advice = tune(chunkbench, "--shape", "3x40000x25000", "--dtype", "uint8", "--format", "zarr3", *NATIVE)
    _, rows, columns = map(int, advice["arrays"][0]["layout"]["chunks"].split("x"))
    assert 16 <= rows <= 2048 and 16 <= columns <= 2048


def test_a_tile_is_read_at_multiples_of_its_shape(chunkbench):
    flags = [
        "--shape",
        "640x640",
        "--format",
        "zarr3",
        "--chunks",
        "64x64",
        "--workloads",
        "tile:64x64:9",
        "window:64x64:9",
    ]
    tiles, windows = (case["samples"][0]["requests"] for case in chunkbench.measure(*flags)["cases"])
    assert tiles == 9 and windows > 27


def test_arrays_with_the_same_axes_get_the_same_chunks_and_apply_keeps_the_promise(chunkbench, tmp_path):
    maps = write_maps(tmp_path / "in.nc", fields((32, 96, 96)))
    flags = [*BY_REQUESTS, "--workloads", "window:time=-1:1", "--max-objects", 60, "--apply", "out.zarr"]
    said = chunkbench("tune", "in.nc", *flags, *SHORT_SEARCH, "--output", "result.json").stdout
    assert_holds(tmp_path / "out.zarr", maps)
    root = zarr.open_group(tmp_path / "out.zarr")
    assert root["rain"].chunks == root["snow"].chunks and root["rain"].chunks[0] >= 16
    assert sum(path.is_file() for path in (tmp_path / "out.zarr").rglob("*")) <= 60
    advice = json.loads((tmp_path / "result.json").read_text())["advice"]
    [printed] = re.findall(r"Measured: ([\d.]+)x faster for a time series", said)
    assert advice["measured"]["gains"][0]["gain"] == pytest.approx(float(printed), rel=0.06)
    assert float(printed) > 3 and advice["gains"][0]["gain"] > 3
    assert names(tmp_path) == ["in.nc", "out.zarr", "result.json"]


def test_apply_says_plainly_that_output_is_slower(chunkbench, tmp_path):
    write_maps(tmp_path / "in.nc", fields())
    only = ["--chunks", "-1x8x8", "--read-chunks", "default", "--hdf5-page", "none"]
    said, _ = tune(chunkbench, "in.nc", "--array", "rain", *BY_REQUESTS, "--workloads", "window:1x-1x-1:1", *only)
    assert "slower for a map" in said and "rule out the layout that it has now" in " ".join(said.split())
    assert "OUTPUT is slower than INPUT" in chunkbench("apply", "in.nc", "out.nc", "--from", "result.json").stdout
    assert "INPUT" not in chunkbench("apply", "in.nc", "b.nc", "--from", "result.json", "--no-verify").stdout


def test_apply_writes_nothing_if_nothing_would_change(chunkbench, tmp_path):
    write_maps(tmp_path / "in.nc", fields())
    flags = ["--array", "rain", *NATIVE, "--chunks", "1x40x48", "--codec", "shuffle+gzip:1", "--read-chunks", "default"]
    assert "nothing was written" in tune(chunkbench, "in.nc", *flags, "--apply", "out.nc", search=FULL_SEARCH)[0]
    assert "exists" in chunkbench("tune", "in.nc", *flags, "--apply", "result.json", code=2).stderr
    assert names(tmp_path) == ["in.nc", "result.json"]


def test_every_level_of_an_image_gets_the_advice(chunkbench, tmp_path):
    write_image(tmp_path / "in.zarr")
    said, advice = tune(chunkbench, "in.zarr", *NATIVE, "--workloads", "tile:y=128,x=128:8")
    assert sorted(array["array"] for array in advice["arrays"]) == ["0", "1", "2"] and "a tile of 1x128x128" in said
    chunkbench(*advice["command"].split()[1:], "--no-verify")
    root = zarr.open_group(tmp_path / "in.tuned.zarr")
    assert root["0"].chunks[2] <= 256
    for level in "12":
        assert root[level].chunks == tuple(np.minimum(root["0"].chunks, root[level].shape))


def test_a_folder_is_tuned_as_the_dataset_that_it_joins_to(chunkbench, tmp_path):
    (tmp_path / "days").mkdir()
    whole = fields((60, 40, 48))
    for part in range(3):
        write_maps(tmp_path / f"days/{part}.nc", whole.isel(time=slice(20 * part, 20 * part + 20)))
    flags = ["--concat", "time", "--array", "rain", "--array", "snow", *BY_REQUESTS, "--workloads", "window:time=-1:1"]
    said = chunkbench("tune", "days", *flags, *SHORT_SEARCH, "--apply", "all.zarr", "--output", "result.json").stdout
    assert json.loads((tmp_path / "result.json").read_text())["data"]["shape"] == [60, 40, 48] and "joined copy" in said
    assert "NaN" not in said
    assert_holds(tmp_path / "all.zarr", whole)
    assert xr.open_zarr(tmp_path / "all.zarr").snow.encoding["chunks"][0] > 20


def test_an_archive_is_tuned_for_the_shape_that_it_will_have(chunkbench, tmp_path):
    maps = write_maps(tmp_path / "in.zarr", fields())
    flags = ["--array", "rain", "--shape", "time=240", *BY_REQUESTS, "--workloads", "window:time=-1:1"]
    _, advice = tune(chunkbench, "in.zarr", *flags)
    chunkbench(*advice["command"].split()[1:], "--no-verify")
    assert_holds(tmp_path / "in.tuned.zarr", maps)
    assert zarr.open_array(tmp_path / "in.tuned.zarr/rain").chunks[0] > 24
    assert "smaller" in chunkbench("tune", "in.zarr", "--array", "rain", "--shape", "time=5", code=2).stderr


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_genes_get_csc_and_the_file_still_needs_no_plugin(chunkbench, tmp_path, options):
    x = write_cells(tmp_path / "cells.h5ad", **options)
    said, advice = tune(chunkbench, "cells.h5ad", *NATIVE, "--workloads", "take:1:5")
    assert "Rewrite X as hdf5 csc" in said.split("\n\n")[1] and "a batch of 5 genes" in said
    chunkbench(*advice["command"].split()[1:], "--no-verify")
    with h5py.File(tmp_path / "cells.tuned.h5ad") as file:
        assert file["X/data"].compression in (None, "gzip") and set(file["X/data"]._filters) <= {"gzip", "shuffle"}
    assert (x != anndata.read_h5ad(tmp_path / "cells.tuned.h5ad").X).nnz == 0


def test_a_flag_that_names_a_layout_with_a_catch_gets_it_and_is_told(chunkbench, tmp_path):
    write_cells(tmp_path / "cells.h5ad")
    flags = [*NATIVE, "--workloads", "window:-1x1:4", "--encoding", "dense", "--codec", "zstd:3"]
    said = " ".join(tune(chunkbench, "cells.h5ad", *flags)[0].split())
    assert "import hdf5plugin" in said and "makes the sparse matrix dense" in said


def test_a_large_sparse_matrix_keeps_its_shape_and_its_encoding_under_a_limit_on_objects(chunkbench):
    data = ["--shape", "200000x20000", "--density", "0.01", "--format", "zarr3", "--max-objects", 20]
    _, advice = tune(chunkbench, *data, *NATIVE, "--workloads", "take:0:256")
    assert advice["arrays"][0]["layout"]["encoding"] == "csr" and advice["arrays"][0]["layout"]["shards"] != "none"
    assert json.loads((chunkbench.folder / "result.json").read_text())["data"]["shape"] == [200000, 20000]


SLOW_ON_ROWS = """
import time, h5py

opened = []

def open_array(location, array):
    dataset = h5py.File(location)[array]
    # The first read warms the reader up.
    time.sleep(600 * (dataset.chunks[0] == 1 and len(opened) > 0))
    opened.append(location)
    return dataset
"""


def test_a_baseline_that_never_ends_is_stopped_and_the_gain_is_a_lower_bound(chunkbench, tmp_path):
    chunkbench.env |= WITH_PYTHON
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=np.ones((400, 300)), chunks=(1, 300))
    (tmp_path / "slow.py").write_text(SLOW_ON_ROWS)
    flags = ["--reader", "python:slow.py", "--chunks", "-1x8", "--workloads", "window:-1x1:2"]
    said, advice = tune(chunkbench, "in.h5", *flags)
    assert "at least" in said and " over " in said and advice["gains"][0]["at_least"]


def test_a_small_array_is_never_scaled_and_all_shows_the_tables(chunkbench):
    flags = ["--shape", "1024x512", "--workloads", "window:-1x1:2", *BY_REQUESTS]
    assert "tier" not in tune(chunkbench, *flags)[0]
    assert {case["basis"] for case in json.loads((chunkbench.folder / "result.json").read_text())["cases"]} == {
        "measured"
    }
    assert "tier" in chunkbench("tune", *flags, *SHORT_SEARCH, "--all").stdout


def test_page_sizes_are_searched_on_a_link_and_cost_is_a_goal(chunkbench):
    flags = [
        "--shape",
        "1024x512",
        "--format",
        "hdf5",
        "--codec",
        "none",
        "--max-size",
        "1GB",
        *NATIVE,
        "--network",
        "lan",
    ]
    flags += ["--chunks", "1024x16", "--read-chunks", "default"]
    said, _ = tune(chunkbench, *flags, "--goal", "cost", "--workloads", "window:-1x1:4", search=FULL_SEARCH)
    cases = json.loads((chunkbench.folder / "result.json").read_text())["cases"]
    assert len({case["layout"]["hdf5_page"] for case in cases}) > 1 and "$" in said
