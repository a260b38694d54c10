"""Shapes by axis name mean the same in every verb, and results hold them by position."""

import json

import anndata
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from support.tuning import FULL_SEARCH

VALUES = np.arange(12 * 6 * 8, dtype="f4").reshape(12, 6, 8)


@pytest.fixture(autouse=True)
def _weather(tmp_path):
    data = xr.Dataset({"t2m": (("time", "Lat", "lon"), VALUES)})
    data.to_zarr(tmp_path / "w.zarr", zarr_format=3, consolidated=False, encoding={"t2m": {"chunks": (2, 3, 4)}})


def planned(chunkbench, *args):
    return json.loads(chunkbench("run", *args, "--dry-run").stdout)["cases"]


def test_each_flag_has_its_own_length_for_an_axis_that_is_not_named(chunkbench):
    flags = ["--chunks", "lon=2,time=6", "--shards", "time=-1", "--read-chunks", "lon=-1"]
    cases = planned(chunkbench, "w.zarr", *flags, "--workloads", "window:time=-1,lon=2:3", "take:Lat:2")
    assert {(case["chunks"], case["shards"], case["read_chunks"]) for case in cases} == {
        ("2x3x4", "none", "2x3x-1"),
        ("6x3x2", "12x3x2", "6x3x-1"),
    }
    assert {case["workload"] for case in cases} == {"window:-1x1x2:3", "take:1:2"}


@pytest.mark.parametrize(
    ("base", "saved"),
    [
        ("chunks=time=6", "chunks=6x3x4"),
        ("shards=time=12", "shards=12x3x4"),
        ("workload=take:lon:8", "workload=take:2:8"),
    ],
)
def test_a_baseline_may_name_axes(chunkbench, base, saved):
    flags = ["--chunks", "time=6", "--shards", "time=-1", "--workloads", "take:lon:8"]
    result = chunkbench.measure("w.zarr", *flags, "--base", base)
    assert result["baseline"] == saved
    assert [case["samples"][0]["answer_sum"] for case in result["cases"]] == [VALUES.sum(dtype=float)] * 2


def test_a_config_file_takes_text_or_a_table(chunkbench, tmp_path):
    (tmp_path / "c.toml").write_text('chunks = [{ time = -1, Lat = 1 }, "lon=1", "Lat=1,time=-1"]')
    assert {case["chunks"] for case in planned(chunkbench, "w.zarr", "--config", "c.toml")} == {
        "2x3x4",
        "12x1x4",
        "2x3x1",
    }


def test_inspect_and_tune_take_names(chunkbench):
    [reads] = json.loads(chunkbench("inspect", "w.zarr", "--json", "--workloads", "window:time=-1:1").stdout)[
        "workloads"
    ]
    assert (reads["workload"], reads["requests"], reads["selected_bytes"]) == ("window:-1x1x1:1", 6, 48)
    flags = ["--chunks", "time=6", "--shards", "time=-1", "--codec", "none", "--reader", "native", *FULL_SEARCH]
    cases = chunkbench.measure("w.zarr", *flags, "--workloads", "window:time=-1:1", verb="tune")["cases"]
    assert {(case["layout"]["chunks"], case["layout"]["shards"]) for case in cases} == {
        ("2x3x4", "none"),
        ("6x3x4", "12x3x4"),
    }


def test_anndata_has_obs_and_var(chunkbench, tmp_path):
    anndata.AnnData(scipy.sparse.eye(9, 7, format="csr")).write_h5ad(tmp_path / "a.h5ad")
    cases = planned(chunkbench, "a.h5ad", "--workloads", "window:obs=-1", "take:obs:3", "take:var:2")
    assert {case["workload"] for case in cases} == {"window:-1x1", "take:0:3", "take:1:2"}


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["run", "w.zarr", "--chunks", "lat=2"], "its axes are time, Lat, lon"),
        (["tune", "w.zarr", "--shards", "depth=2"], "its axes are time, Lat, lon"),
        (["inspect", "w.zarr", "--workloads", "take:obs:2"], "its axes are time, Lat, lon"),
        (["run", "w.zarr", "--base", "chunks=x=2"], "its axes are time, Lat, lon"),
        (["run", "w.zarr", "--read-chunks", "lon=1,lon=2"], "names the axis `lon` twice"),
        (["run", "--shape", "4x4", "--workloads", "window:time=2"], "have no names"),
    ],
)
def test_a_wrong_name_is_refused(chunkbench, args, said):
    assert said in chunkbench(*args, code=2).stderr
