"""`apply` as a command: which arrays it changes, what it refuses, and what it prints."""

import json
import os
import pty
import re
import time

import h5py
import numpy as np
import pytest
import zarr
from support.apply import SERIES, assert_holds, fields, write_maps
from support.files import names, tree
from support.tuning import BY_REQUESTS

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def maps(tmp_path):
    return write_maps(tmp_path / "in.nc", fields())


def chunks(path):
    with h5py.File(path) as file:
        return {name: file[name].chunks for name in ("rain", "snow", "land")}


def test_axis_names_choose_every_array_that_has_them(chunkbench, tmp_path, maps):
    before = tree(tmp_path)
    said = chunkbench("apply", "in.nc", "out.zarr", *SERIES, "--shards", "lat=16").stdout
    assert_holds(tmp_path / "out.zarr", maps)
    root = zarr.open_group(tmp_path / "out.zarr")
    assert [(root[name].chunks, root[name].shards) for name in ("rain", "snow")] == [((24, 8, 8), (24, 16, 8))] * 2
    assert root["land"].shards == (16, 8) and root["lat"].shards is None and "Verified" in said
    assert names(tmp_path) == ["in.nc", "out.zarr"] and tree(tmp_path)[tmp_path / "in.nc"] == before[tmp_path / "in.nc"]


@pytest.mark.parametrize(
    ("flags", "rain", "snow"),
    [
        ("--chunks lat=8", (1, 8, 48), (1, 8, 48)),
        ("--array snow --chunks -1x5x6", (1, 40, 48), (24, 5, 6)),
        ("--array snow --array /rain --chunks 99x5x6", (24, 5, 6), (24, 5, 6)),
        ("", (1, 40, 48), (1, 40, 48)),
    ],
)
def test_what_is_not_given_stays(chunkbench, tmp_path, maps, flags, rain, snow):
    chunkbench("apply", "in.nc", "out", *flags.split())
    assert_holds(tmp_path / "out", maps)
    assert (chunks(tmp_path / "out")["rain"], chunks(tmp_path / "out")["snow"]) == (rain, snow)
    with h5py.File(tmp_path / "out") as file:
        assert (file["snow"].compression, file["snow"].compression_opts) == ("gzip", 1)


def test_all_is_every_array_of_numbers_over_a_mebibyte(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["a"] = np.ones((600, 500))
        file["group/b"] = np.ones(300_000)
        file["small"] = np.ones((9, 9))
    chunkbench("apply", "in.h5", "out.h5", "--array", "all", "--codec", "gzip:2")
    with h5py.File(tmp_path / "out.h5") as file:
        assert [file[name].compression for name in ("a", "group/b", "small")] == ["gzip", "gzip", None]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in.nc in.nc", "INPUT is never changed"),
        ("in.zarr in.zarr/rain/out.zarr", "INPUT is never changed"),
        ("in.zarr link/out.zarr", "INPUT is never changed"),
        ("in.zarr out.zarr --work-dir in.zarr/scratch", "INPUT is never changed"),
        ("in.nc in.zarr", "exists"),
        ("in.nc empty", "exists"),
        ("in.nc out.zip", "zip"),
        ("missing.nc out.nc", "missing.nc"),
        ("in.nc out.nc --array hail --chunks 2x2x2", "rain"),
        ("in.nc out.nc --chunks depth=4", "depth"),
        ("in.nc out.nc --array rain --chunks 4x4", "--chunks"),
        ("in.nc out.nc --shards lat=16", "no shards"),
        ("in.nc out.zarr --chunks lat=8 --shards lat=12", "multiple"),
        ("in.nc out.zarr --array rain --codec lzf", "lzf"),
        ("in.nc out.nc --array rain --encoding csr", "two axes"),
        ("in.nc out.nc --scheduler tcp://127.0.0.1:1", "one HDF5 file"),
    ],
)
def test_a_refusal_writes_nothing(chunkbench, tmp_path, maps, arguments, cause):
    write_maps(tmp_path / "in.zarr", maps)
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("in.zarr")
    before = tree(tmp_path)
    assert cause in chunkbench("apply", *arguments.split(), code=2).stderr
    assert tree(tmp_path) == before


def test_too_little_memory_names_enough(chunkbench, tmp_path, maps):
    command = ["apply", "in.nc", "out.nc", "--array", "rain", "--chunks", "full", "--max-memory"]
    [enough] = re.findall(r"give --max-memory (\S+) or more", chunkbench(*command, "1KiB", code=2).stderr)
    chunkbench(*command, enough)
    assert_holds(tmp_path / "out.nc", maps)


def test_an_output_that_cannot_fit_on_its_disk_is_refused(chunkbench, tmp_path):
    root = zarr.create_group(tmp_path / "in.zarr")
    # Each of its few stored bytes stands for a chunk that the new layout must hold uncompressed.
    array = root.create_array("X", shape=(2**25, 2**25), chunks=(2**10, 2**10), dtype="f8")
    array[:: 2**24, :: 2**24] = 1
    flags = ["--chunks", "contiguous"]
    assert "of space" in chunkbench("apply", "in.zarr", "out.h5", *flags, code=2).stderr
    assert names(tmp_path) == ["in.zarr"]


@pytest.mark.parametrize(("memory", "passes", "scratch"), [("1GiB", 1, 0), ("16KiB", 2, 24 * 40 * 48 * 4)])
def test_a_dry_run_shows_layouts_passes_and_scratch(chunkbench, tmp_path, maps, memory, passes, scratch):
    plan = json.loads(chunkbench("apply", "in.nc", "out.nc", *SERIES, "--max-memory", memory, "--dry-run").stdout)
    arrays = {array["path"]: array for array in plan["arrays"]}
    rain = arrays["rain"]
    assert (rain["old"]["chunks"], rain["new"]["chunks"]) == ("1x40x48", "24x8x8")
    assert (rain["passes"], rain["scratch_bytes"], plan["scratch_bytes"]) == (passes, scratch, scratch)
    assert arrays["lat"]["action"] == "copy" and names(tmp_path) == ["in.nc"]


def test_from_takes_the_clear_winner_of_a_run_and_flags_win(chunkbench, tmp_path, maps):
    flags = ["--array", "rain", "--chunks", "24x8x8", "--workloads", "window:-1x1x1:2"]
    chunkbench.measure("in.nc", *flags, *BY_REQUESTS, "--repeats", 12)
    chunkbench("apply", "in.nc", "out.nc", "--from", "result.json", "--no-verify")
    assert (chunks(tmp_path / "out.nc")["rain"], chunks(tmp_path / "out.nc")["snow"]) == ((24, 8, 8), (1, 40, 48))
    chunkbench("apply", "in.nc", "other.nc", "--from", "result.json", "--chunks", "lon=4", "--no-verify")
    assert chunks(tmp_path / "other.nc")["rain"] == (24, 8, 4)


def test_from_refuses_a_run_with_no_clear_winner(chunkbench, maps):
    chunkbench.measure("in.nc", "--array", "rain", "--chunks", "24x8x8", "24x8x9")
    assert "no clear winner" in chunkbench("apply", "in.nc", "out.nc", "--from", "result.json", code=2).stderr


def test_a_terminal_gets_a_bar_with_the_time_left(chunkbench, maps, bucket, proxy):
    # The 60 chunks then take seconds on any machine.
    proxy.fault = lambda request: time.sleep(0.04) if request.method == "PUT" else None
    ours, theirs = pty.openpty()
    arguments = ["in.nc", f"{bucket.url}/out.zarr", *SERIES, "--in-flight", 1, "--workers", 1, "--no-verify"]
    with chunkbench.start("apply", *arguments, stderr=theirs, env=proxy.env | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:
                shown += terminal.read(4096)
    assert process.returncode == 0 and re.search(rb"writing [\w ]+, about .* left", shown)
