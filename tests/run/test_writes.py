"""The workloads `write_all` and `append`."""

import h5py
import numpy as np
import pytest
import xarray as xr
from support.files import tree
from support.python_readers import run_in_every_python
from support.results import having
from support.tuning import FULL_SEARCH

pytestmark = pytest.mark.usefixtures("loopback_only")

WRITERS = ["h5py", "zarr-python", "tensorstore", "xarray"]
FORMATS = ["--format", "hdf5", "zarr2", "zarr3"]

# zarr-python stores one wrong value: in what it is given, or in a step that was there before.
FAULT = """
import os, sys
if os.path.basename(sys.orig_argv[-1]) == "start.py":
    import zarr

    def append(self, step, axis, original=zarr.Array.append):
        original(self, step, axis)
        self[int(os.environ["WRONG_ROW"]), 2] = 77

    zarr.Array.append = append
"""


def odd_values(path):
    """Zeros that fill whole chunks, a negative zero and a NaN, which a library may take for its fill value."""
    x = np.arange(40 * 64, dtype="float32").reshape(40, 64)
    x[32:, :32] = 0
    x[39, 40] = -0.0
    x[38, 41] = np.nan
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=x, chunks=(8, 32))


def written(case):
    return case["samples"][0]["bytes_written"]


def test_each_library_writes_each_layout_and_nothing_stays(chunkbench, tmp_path):
    odd_values(tmp_path / "x.h5")
    before = tree(tmp_path)
    result = chunkbench.measure(
        *["x.h5", *FORMATS, "--chunks", "16x32", "--shards", "none", "32x64", "--codec", "default", "gzip:4"],
        *["--hdf5-page", "none", "4KiB", "--reader", *WRITERS, "--workloads", "write_all", "append:0:3", "append:1:2"],
    )
    for case in result["cases"]:
        layout = case["layout"]
        reader = case["reader"]
        is_hdf5 = layout["format"] == "hdf5"
        cannot = reader != "xarray" and (reader == "h5py") != is_hdf5
        cannot |= reader == "xarray" and is_hdf5 and layout["hdf5_page"] not in ("", "none")
        assert case["status"] == ("skipped" if cannot else "ok"), case
        if not cannot:
            assert written(case) > 0 and not case["unchecked"] and "answer_sum" not in case["samples"][0]
            assert ("netCDF4" in case["fallback"]) == (reader == "xarray" and is_hdf5 and "append" in case["workload"])
    after = tree(tmp_path)
    del after[tmp_path / "result.json"]
    assert after == before


def test_bytes_written_shows_the_chunks_that_an_append_rewrites(chunkbench):
    flags = ["--shape", "64x4096", "--data", "random", "--dtype", "float32", "--format", "hdf5", "zarr3"]
    flags += ["--chunks", "1x4096", "64x64", "--codec", "none", "--reader", *WRITERS[:3]]
    rows = chunkbench.rows(*flags, "--workloads", "append:0:2", "write_all")
    step = 4096 * 4
    whole = 64 * 4096 * 4
    ran = [row for row in rows if row["status"] == "ok"]
    assert len(ran) == 12
    for row in ran:
        values = whole if row["workload"] == "write_all" else 2 * (step if row["on_disk_chunks"][:2] != "64" else whole)
        # The rest is metadata.
        assert values <= int(row["bytes_written"]) < values + 12_000, row


@pytest.mark.parametrize("row", [39, 33])
def test_a_wrong_value_in_what_was_written_fails_the_case(chunkbench, tmp_path, row):
    odd_values(tmp_path / "x.h5")
    run_in_every_python(chunkbench, FAULT)
    flags = ["x.h5", "--format", "zarr3", "--workloads", "append:0:1"]
    [case] = having(chunkbench.measure(*flags, env={"WRONG_ROW": str(row)}, code=3), "failed")
    assert f"it wrote 77.0 instead of 0.0 at [{row}, 2]" in case["reason"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--in-place"], "INPUT is never changed"),
        (["--store", "memory"], "only in a folder"),
        (["--network", "cloud"], "only in a folder"),
        (["--reader", "native"], "needs h5py"),
    ],
)
def test_writes_that_cannot_be_timed_say_why(chunkbench, tmp_path, flags, words):
    odd_values(tmp_path / "x.h5")
    before = tree(tmp_path)
    assert words in chunkbench("run", "x.h5", "--workloads", "append:0:2", "write_all", *flags, code=2).stderr
    assert tree(tmp_path) == before


def test_tune_gives_a_growing_archive_no_chunks_that_each_append_rewrites(chunkbench, tmp_path):
    values = np.random.default_rng(3).normal(size=(128, 32, 32)).astype("float32")
    xr.Dataset({"t": (("time", "lat", "lon"), values)}).to_netcdf(tmp_path / "a.nc", unlimited_dims=["time"])
    before = (tmp_path / "a.nc").read_bytes()

    def days_in_a_chunk(*workloads):
        flags = ["a.nc", "--reader", "h5py", "--codec", "gzip:4", "--read-chunks", "default", *FULL_SEARCH]
        flags += ["--chunks", "128x4x4", "4x16x16", "--workloads", *workloads]
        [advised] = chunkbench.measure(*flags, verb="tune")["advice"]["arrays"]
        return int(advised["layout"]["chunks"].split("x")[0])

    assert days_in_a_chunk("window:time=-1:4") == 128
    assert days_in_a_chunk("window:time=-1:4", "append:time:2@9") <= 4
    assert (tmp_path / "a.nc").read_bytes() == before


def test_tune_makes_a_contiguous_array_able_to_grow_and_never_writes_to_output(chunkbench, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"] = x = np.random.default_rng(4).normal(size=(64, 256))
    flags = ["--workloads", "window:1x-1:4", "append:0:2", "--codec", "none", "--apply", "b.h5"]
    flags += ["--chunks", "4x256", "--read-chunks", "default", *FULL_SEARCH]
    printed = chunkbench("tune", "a.h5", "--reader", "h5py", *flags).stdout
    assert printed.startswith("Wrote b.h5. Measured: ")
    with h5py.File(tmp_path / "b.h5") as file:
        assert file["X"].chunks and np.array_equal(file["X"], x)
