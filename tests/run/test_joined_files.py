"""`run` and `inspect` take `--concat`, and see the dataset that xarray makes of the files."""

import json

import h5py
import numpy as np
import pytest
import xarray as xr

# The names are not in the order of the times, and the files differ in length.
DAYS = {"b.nc": range(10), "c.nc": range(10, 14), "a.nc": range(14, 30)}


@pytest.fixture
def rain(chunkbench):
    """The values of the files in `days/`, joined."""
    values = np.random.default_rng(0).poisson(2, (30, 6, 8)).astype("f4")
    whole = xr.Dataset({"rain": (("time", "lat", "lon"), values)}, {"time": np.arange(30)})
    (chunkbench.folder / "days").mkdir()
    for name, days in DAYS.items():
        encoding = {"rain": {"chunksizes": (1, 6, 8), "zlib": True}}
        whole.isel(time=days).to_netcdf(chunkbench.folder / "days" / name, encoding=encoding)
    return values


def test_run_times_the_joined_array(chunkbench, rain):
    workloads = ["read_all", "slice:8:16,:,:"]
    result = chunkbench.measure("days", "--concat", "time", "--chunks", "time=-1,lat=2", "--workloads", *workloads)

    assert result["data"]["shape"] == [30, 6, 8]
    assert {case["layout"]["chunks"] for case in result["cases"]} == {"1x6x8", "30x2x8"}
    sums = {case["samples"][0]["answer_sum"] for case in result["cases"]}
    assert sums == {rain.sum(), rain[8:16].sum()}


def test_inspect_gives_the_joined_shapes_and_sizes(chunkbench, rain):
    found = json.loads(chunkbench("inspect", "days/*.nc", "--concat", "time", "--json").stdout)

    arrays = {array["path"]: array for array in found["arrays"]}
    assert arrays["rain"]["shape"] == list(rain.shape)
    assert arrays["time"]["shape"] == [30]
    stored_bytes = 0
    for name in DAYS:
        with h5py.File(chunkbench.folder / "days" / name) as file:
            stored_bytes += file["rain"].id.get_storage_size()
    assert arrays["rain"]["stored_bytes"] == stored_bytes
    assert found["stored_bytes"] == sum(path.stat().st_size for path in (chunkbench.folder / "days").iterdir())


def test_joined_files_cannot_be_timed_in_place(chunkbench, rain):
    refused = chunkbench("run", "days", "--concat", "time", "--in-place", code=2)
    assert "--in-place times one file or store" in refused.stderr


def test_no_result_replaces_one_of_the_files(chunkbench, rain):
    before = (chunkbench.folder / "days/c.nc").read_bytes()
    chunkbench("run", "days/*.nc", "--concat", "time", "--repeats", 1, "--output", "days/c.nc", code=2)
    assert (chunkbench.folder / "days/c.nc").read_bytes() == before
