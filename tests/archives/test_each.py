"""`--each` and `--preset cmip7`, judged by xarray and by CMIP7's own checker."""

import json
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = ["tas/r1/tas.nc", "tas/r2/tas.nc", "pr/pr.nc"]


@pytest.fixture(autouse=True)
def cmip(tmp_path):
    """Files as CMOR writes them, with a chunk for each step."""
    for name, steps in zip(NAMES, (330, 40, 90)):
        path = tmp_path / "cmip" / name
        path.parent.mkdir(parents=True)
        with netCDF4.Dataset(path, "w", format="NETCDF4_CLASSIC") as file:
            file.setncatts({"variable_id": path.stem, **{f"note{number}": "text " * 30 for number in range(45)}})
            for axis, length in [("time", None), ("bnds", 2), ("lat", 64), ("lon", 128)]:
                file.createDimension(axis, length)
            file.createVariable("time", "f8", "time", chunksizes=(1,))[:] = np.arange(steps) + 0.5
            file["time"].setncatts({"units": "days since 1850-01-01", "calendar": "noleap", "bounds": "time_bnds"})
            file.createVariable("time_bnds", "f8", ("time", "bnds"))[:] = np.arange(steps)[:, None] + [0, 1]
            values = np.arange(steps * 64 * 128).reshape(steps, 64, 128) % 1009
            file.createVariable(path.stem, "f4", ("time", "lat", "lon"), zlib=True, chunksizes=(1, 64, 128))[:] = values


def passes(path):
    checker = Path(sys.executable).with_name("check_cmip7_packing")
    return subprocess.run([checker, path], capture_output=True, check=False).returncode == 0


def test_a_tree_is_repacked_past_a_bad_file(chunkbench, tmp_path):
    (tmp_path / "cmip/pr/broken.nc").write_bytes((tmp_path / "cmip/pr/pr.nc").read_bytes()[:3000])
    repack = ["apply", "cmip", "repacked", "--each", "--preset", "cmip7"]
    assert "Could not write 1 file: pr/broken.nc" in chunkbench(*repack, code=3).stdout
    assert not passes(tmp_path / "cmip" / NAMES[0])
    for name in NAMES:
        old, new = tmp_path / "cmip" / name, tmp_path / "repacked" / name
        assert passes(new) and new.stat().st_size < old.stat().st_size
        xarray.testing.assert_identical(xarray.load_dataset(new), xarray.load_dataset(old))

    assert "pr/broken.nc" in chunkbench("verify", "cmip", "repacked", "--each", code=1).stdout
    (tmp_path / "cmip/pr/broken.nc").unlink()
    (tmp_path / "repacked" / NAMES[1]).unlink()
    again = chunkbench(*repack).stdout
    assert "Wrote 1 file" in again and "2 files" in again
    chunkbench("verify", "cmip", "repacked", "--each")
    chunkbench("inspect", "repacked", "--each", "--preset", "cmip7", "--strict")
    warned = chunkbench("inspect", "cmip", "--each", "--preset", "cmip7", "--strict", code=1).stderr
    assert "4 MiB" in warned and "one chunk each" in warned


def test_indexes_among_the_chunks_break_the_rules(chunkbench, tmp_path):
    with netCDF4.Dataset(tmp_path / "late.nc", "w") as file:
        file.variable_id = "tas"
        file.createDimension("x", 10)
        for name in ("tas", "other"):
            file.createVariable(name, "f4", "x", chunksizes=(10,))[:] = np.arange(10)
            file.sync()
    assert not passes(tmp_path / "late.nc")
    check = ["--preset", "cmip7", "--strict"]
    assert "indexes" in chunkbench("inspect", "late.nc", *check, code=1).stderr
    chunkbench("apply", "late.nc", "early.nc", "--preset", "cmip7")
    assert passes(tmp_path / "early.nc")
    chunkbench("inspect", "early.nc", *check)


def test_a_bad_flag_is_refused_once(chunkbench, tmp_path):
    said = chunkbench("apply", "cmip", "out", "--each", "--codec", "gzap", code=2).stderr
    assert said.count("gzap") == 1 and not (tmp_path / "out").exists()


def test_another_file_of_the_same_name_is_left_alone(chunkbench, tmp_path):
    (tmp_path / "out/pr").mkdir(parents=True)
    (tmp_path / "out/pr/pr.nc").write_text("mine")
    assert "exists" in chunkbench("apply", "cmip", "out", "--each", code=3).stderr
    assert (tmp_path / "out/pr/pr.nc").read_text() == "mine"
    assert "inside it" in chunkbench("apply", "cmip", "cmip/new", "--each", code=2).stderr
    assert "--each" in chunkbench("apply", "cmip", "other", code=2).stderr


def test_the_largest_file_is_tuned_for_all(chunkbench, tmp_path, bucket):
    flags = ["--each", "--reader", "native", "--workloads", "window:time=-1:2", "--budget", "2s"]
    result = chunkbench.measure("cmip", *flags, verb="tune")
    assert result["data"]["input"].endswith(NAMES[0]) and "--each" in result["advice"]["command"]
    chunkbench("apply", "cmip", f"{bucket.url}/tuned", "--each", "--from", "result.json", env=bucket.env)
    assert sorted(bucket.objects()) == sorted(f"tuned/{name}" for name in NAMES)
    for each in json.loads(chunkbench("inspect", f"{bucket.url}/tuned", "--each", "--json", env=bucket.env).stdout):
        [chunks] = [array["chunks"] for array in each["arrays"] if array["path"] in ("tas", "pr")]
        assert chunks[0] > 1
