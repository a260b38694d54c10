"""The readers `xarray` and `anndata`, in `run` and in `tune`."""

import re

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from support.files import tree
from support.python_readers import SLICES, answers, check_answers, run_in_every_python, write_counts
from support.results import having
from support.tuning import FULL_SEARCH

pytestmark = pytest.mark.usefixtures("loopback_only")

SEEDED = ["window:9x11:3", "take:0:7", "take:1:5"]
PACKED = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 100.0, "_FillValue": -999}

# Each Python process notes whether xarray scaled values, and may have the stored ones changed on their way.
SPY = """
import os, sys
if os.path.basename(sys.orig_argv[-1]) == "start.py":
    from xarray.coding import variables
    from xarray.backends import netCDF4_, zarr

    def scale(data, *arguments, original=variables._scale_offset_decoding, **options):
        with open(os.environ["NOTES"], "a") as notes:
            print(os.getpid(), data.size, file=notes)
        return original(data, *arguments, **options)

    variables._scale_offset_decoding = scale
    for wrapper in (netCDF4_.NetCDF4ArrayWrapper, zarr.ZarrArrayWrapper) * ("OFF_BY_ONE" in os.environ):
        def read(self, key, original=wrapper.__getitem__):
            values = original(self, key)
            return values + 1 if values.ndim == 3 else values
        wrapper.__getitem__ = read
"""


def spy_on_xarray(chunkbench, tmp_path):
    run_in_every_python(chunkbench, SPY)
    chunkbench.env["NOTES"] = str(tmp_path / "notes")
    return tmp_path / "notes"


def field(path, shape=(24, 10, 12), encoding=PACKED, **options):
    """Writes maps with a missing value, one to a chunk, as netCDF or Zarr."""
    values = np.random.default_rng(2).integers(150, 400, shape) / 2
    values[0, 0, 0] = np.nan
    time = xr.date_range("2020-01-01", periods=shape[0])
    dataset = xr.Dataset({"t": (("time", "lat", "lon"), values)}, {"time": time})
    if path.suffix == ".nc":
        dataset.to_netcdf(path, encoding={"t": {**encoding, "chunksizes": (1, *shape[1:]), "zlib": True}}, **options)
    else:
        dataset.to_zarr(path, encoding={"t": {**encoding, "chunks": (1, *shape[1:])}}, **options)


def test_xarray_gives_numpys_answers_on_copies_with_no_axis_names(chunkbench, tmp_path):
    x = write_counts(tmp_path / "x.h5")
    result = chunkbench.measure(
        *["x.h5", "--format", "hdf5", "zarr2", "zarr3", "--chunks", "16x16", *SLICES, "--reader", "xarray"],
        *["--read-chunks", "default", "none", "auto", "25x13", "--workloads", *answers(x), *SEEDED],
    )
    check_answers(result["cases"], x)
    sums = [case for case in result["cases"] if case["workload"] == "sum_axis0"]
    blocks = {(case["read_chunks"], case["read_chunksize"], case["task_count"]) for case in sums}
    assert len(sums) == 12
    assert blocks == {("default", "16x16", 12), ("none", "60x40", 1), ("auto", "60x40", 1), ("25x13", "25x13", 12)}
    assert {case["versions"]["xarray_engine"] for case in sums} == {"netcdf4", "zarr"}
    assert all(case["versions"]["xarray"] == xr.__version__ for case in sums)


def test_xarray_reads_through_the_gateway_and_skips_what_it_cannot(chunkbench):
    result = chunkbench.measure(
        *["--shape", "32x32", "--format", "hdf5", "zarr2", "zarr3", "--chunks", "8x32", "--encoding", "dense", "csr"],
        *["--reader", "xarray", "--count-requests", "--read-chunks", "none", "--workloads", "slice:8:24"],
    )
    found = {case["layout"]["format"]: case for case in having(result, "ok")}
    assert found["hdf5"]["versions"]["xarray_engine"] == "h5netcdf"
    assert [found[format]["samples"][0]["requests"] for format in ("zarr2", "zarr3")] == [2, 2]
    assert [case["reason"].startswith("xarray has no sparse") for case in having(result, "skipped")] == [True] * 3


def test_none_and_auto_are_the_default_of_a_reader_without_dask(chunkbench):
    flags = ["--shape", "32x32", "--format", "zarr3", "--chunks", "8x32", "--workloads", "read_all"]
    result = chunkbench.measure(*flags, "--read-chunks", "default", "none", "auto")
    assert [case["read_chunks"] for case in result["cases"]] == ["default"]


@pytest.mark.parametrize(
    ("name", "options"), [("a.nc", {}), ("b.zarr", {"zarr_format": 2}), ("c.zarr", {"zarr_format": 3})]
)
def test_input_and_its_copies_are_timed_decoded_and_checked_undecoded(chunkbench, tmp_path, name, options):
    field(tmp_path / name, group="model/run", **options)
    before = tree(tmp_path)
    notes = spy_on_xarray(chunkbench, tmp_path)
    flags = [name, "--array", "model/run/t", "--reader", "xarray", "--read-chunks", "none", "default"]
    flags += ["--workloads", "slice:0:1", "--repeats", 2]
    for where in (["--in-place"], ["--codec", "none", "--chunks", "1x10x12", "--format", "zarr2"]):
        cases = chunkbench.measure(*flags, *where)["cases"]
        assert all(case["status"] == "ok" and not case["unchecked"] for case in cases), cases
        assert not any("answer_sum" in sample for case in cases for sample in case["samples"])
        # Each sample scales its one map, and the exact check none.
        assert notes.read_text().split()[1::2].count("120") == 2 * len(cases)
        notes.unlink()
    assert all(tree(tmp_path)[path] == content for path, content in before.items())


@pytest.mark.parametrize("name", ["a.nc", "b.zarr"])
def test_a_wrong_stored_value_fails_though_xarray_decodes(chunkbench, tmp_path, name):
    field(tmp_path / name)
    spy_on_xarray(chunkbench, tmp_path)
    flags = [name, "--in-place", "--reader", "xarray", "--read-chunks", "none", "default", "--workloads", "slice:0:1"]
    cases = chunkbench.measure(*flags, env={"OFF_BY_ONE": "1"}, code=3)["cases"]
    assert ["the value at [0, 0, 0] is -998 instead of -999" in case["reason"] for case in cases] == [True, True]


def test_on_a_link_input_opens_with_as_many_requests_as_its_copy(chunkbench, tmp_path):
    field(tmp_path / "a.zarr", zarr_format=3)
    flags = ["a.zarr", "--reader", "xarray", "--count-requests", "--workloads", "window:time=-1:1"]
    results = [chunkbench.measure(*flags, *more) for more in (["--in-place"], ["--chunks", "1x10x12"])]
    own, copy = (result["cases"][0]["samples"][0] for result in results)
    assert (own["open_requests"], own["requests"]) == (copy["open_requests"], 24)


def test_xarray_says_why_it_cannot_open_an_array_without_axis_names(chunkbench, tmp_path):
    zarr.open_group(tmp_path / "x.zarr", mode="w").create_array("X", data=np.ones((4, 4)))
    assert "names for the axes" in chunkbench("run", "x.zarr", "--in-place", "--reader", "xarray", code=2).stderr


def test_anndata_gives_numpys_answers_in_every_format_and_encoding(chunkbench, tmp_path):
    x = write_counts(tmp_path / "x.h5")
    result = chunkbench.measure(
        *["x.h5", "--format", "hdf5", "zarr2", "zarr3", "--encoding", "dense", "csr", "csc", "--chunks", "32x32"],
        *["--sparse-chunks", 400, *SLICES, "--reader", "anndata", "--workloads", *answers(x), *SEEDED],
    )
    check_answers(result["cases"], x)
    assert len({(case["layout"]["format"], case["layout"]["encoding"]) for case in result["cases"]}) == 9


def test_anndata_reads_a_gene_of_many_cells_as_one_index(chunkbench, tmp_path):
    x = scipy.sparse.random(20000, 8, 0.1, "csr", np.float32, 1)
    anndata.AnnData(x).write_h5ad(tmp_path / "cells.h5ad")
    flags = ["cells.h5ad", "--in-place", "--reader", "anndata", "h5py", "--workloads", "slice::,3"]
    cases = chunkbench.measure(*flags)["cases"]
    assert {case["reader"]: case["task_count"] for case in cases} == {"anndata": 1, "h5py": 20}
    assert cases[0]["samples"][0]["answer_sum"] == pytest.approx(x[:, 3].sum(), rel=1e-5)


def test_tune_times_anndata_on_input_itself(chunkbench, tmp_path):
    x = scipy.sparse.random(2000, 500, 0.2, "csr", np.float32, 1)
    anndata.AnnData(x).write_h5ad(tmp_path / "cells.h5ad", compression="gzip")
    flags = ["cells.h5ad", "--reader", "anndata", "--workloads", "window:-1x1:2", *FULL_SEARCH]
    result = chunkbench.measure(*flags, "--encoding", "csc", "--sparse-chunks", 4096, "--codec", "none", verb="tune")
    assert {case["reader"] for case in result["cases"]} == {"anndata"} and not having(result, "failed")
    [advised] = result["advice"]["arrays"]
    assert advised["layout"]["encoding"] == "csc"
    with h5py.File(tmp_path / "cells.h5ad") as file:
        assert file["X"].attrs["encoding-type"] == "csr_matrix"


@pytest.mark.parametrize(
    ("name", "read_chunks", "expected"),
    [("a.zarr", "none", None), ("a.nc", "default", (24, 5, 6)), ("a.zarr", "time=-1,lat=10", (24, 10, 6))],
)
def test_tune_says_in_xarrays_words_how_to_open_it(chunkbench, tmp_path, name, read_chunks, expected):
    field(tmp_path / name)
    new = f"new{name[1:]}"
    printed = chunkbench(
        *["tune", name, "--reader", "xarray", "--read-chunks", read_chunks, "--chunks", "24x5x6", "--codec", "none"],
        *["--shards", "none", "--workloads", "window:time=-1:1", *FULL_SEARCH, "--output", "result.json"],
    ).stdout
    chunkbench("apply", name, new, "--from", "result.json", "--no-verify")
    [call] = re.findall(r"Open it with (xr\..*\))\.", printed)
    with eval(call, {"xr": xr, "path": tmp_path / new}) as dataset:
        assert (dataset.t.chunks and dataset.t.data.chunksize) == expected


def test_tune_never_proposes_one_dask_chunk_for_all_of_it(chunkbench, tmp_path):
    field(tmp_path / "a.zarr", encoding={})
    flags = ["a.zarr", "--reader", "xarray", "--chunks", "6x5x6", "--codec", "none", "--shards", "none"]
    result = chunkbench.measure(*flags, "--workloads", "sum_axis0", "--budget", "2min", "--repeats", 1, verb="tune")
    tried = {(case["read_chunks"], case["read_chunksize"]) for case in having(result, "ok")}
    assert ("none", "24x10x12") in tried
    assert all(blocks != "24x10x12" for read_chunks, blocks in tried if read_chunks != "none")
