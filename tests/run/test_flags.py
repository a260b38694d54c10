"""The flags of `run`, and what it does with bad ones."""

import csv
import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from support.files import tree

X = np.arange(6000, dtype="float32").reshape(100, 60)
TINY = "--shape 100x60 --workloads sum_axis0"


@pytest.fixture
def inputs(tmp_path):
    with h5py.File(tmp_path / "lzf.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=(10, 30), compression="lzf")
        file["names"] = [b"a", b"b"]
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["X"] = X
    with h5py.File(tmp_path / "two.h5", "w") as file:
        file["a"] = X
        file["b"] = X
    zarr.create_array(tmp_path / "sharded.zarr", data=X, chunks=(10, 30), shards=(20, 60))
    (tmp_path / "notes.txt").write_text("not an array")


def plan(chunkbench, line):
    return json.loads(chunkbench("run", *line.split(), "--dry-run").stdout)


def layouts(chunkbench, line):
    keys = ("format", "chunks", "shards", "codec", "role")
    return sorted(" ".join(layout[key] for key in keys).strip() for layout in plan(chunkbench, line)["layouts"])


def test_shapes_are_clipped_and_equal_ones_merge(chunkbench):
    shapes = ["-1x64", "256x-1", "full", "10X20", "10,20", "-1,5", "FULLx5"]
    rows = chunkbench.rows(*TINY.split(), "--format", "HDF5", "--chunks", *shapes, "--chunks=-1x7", "--work-dir", "w")
    found = []
    for row in rows:
        with h5py.File(row["location"]) as file:
            found.append(file["X"].chunks)
    assert found == [(100, 60), (10, 20), (100, 5), (100, 7)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("lzf.h5 --format hdf5 zarr2", ["hdf5 10x30 none lzf current", "zarr2 10x30 none blosc-lz4:5"]),
        ("lzf.h5 --chunks 5x5", ["hdf5 10x30 none lzf current", "hdf5 5x5 none lzf"]),
        ("lzf.h5 --chunks contiguous", ["hdf5 10x30 none lzf current", "hdf5 contiguous none none"]),
        ("lzf.h5 --codec default lzf", ["hdf5 10x30 none lzf current", "hdf5 10x30 none none"]),
        ("lzf.h5 --in-place", ["hdf5 10x30 none lzf current"]),
        ("sharded.zarr --shards none", ["zarr3 10x30 20x60 zstd:3 current", "zarr3 10x30 none zstd:3"]),
        ("sharded.zarr --format hdf5", ["hdf5 10x30 none shuffle+gzip:4", "zarr3 10x30 20x60 zstd:3 current"]),
        ("plain.h5 --format zarr3 --shards 50x60", ["hdf5 contiguous none none current", "zarr3 50x60 50x60 none"]),
        (f"{TINY} --chunks 30x7 --shards 1000x-1", ["hdf5 30x7 none none", "zarr3 30x7 120x63 zstd:3"]),
    ],
)
def test_an_axis_that_is_not_given_keeps_its_value_or_takes_the_default(chunkbench, inputs, line, expected):
    assert layouts(chunkbench, line) == expected


def test_chunks_that_we_choose_divide_the_shards(chunkbench):
    cases = plan(chunkbench, "--format zarr3 --shards 3000x1000 6000x-1")["cases"]
    assert {(case["status"], case["shards"]) for case in cases} == {("ok", "3000x1000"), ("ok", "6000x3000")}


@pytest.mark.parametrize(
    ("line", "fix"),
    [("lzf.h5 --shards 20x60", "add --format zarr3"), ("sharded.zarr --hdf5-page 4KiB", "add --format hdf5")],
)
def test_a_flag_that_applies_to_nothing_is_named(chunkbench, inputs, line, fix):
    assert fix in chunkbench("run", *line.split(), "--quick").stderr


def test_the_scripts_flag_names_give_the_same_grid(chunkbench):
    theirs = "--store-types h5ad zarr --zarr-format 3 --on-disk-chunks 10xdefault --zarr-shards default 20xnone"
    ours = "--format hdf5 zarr3 --chunks 10x60 --shards none 20x60"
    cases = plan(chunkbench, f"{TINY} {theirs} --dask-chunks default 50xnone")["cases"]
    assert len(cases) == 6 and cases == plan(chunkbench, f"{TINY} {ours} --read-chunks default 50x-1")["cases"]


@pytest.mark.parametrize(
    "grid",
    [
        "--repeats 3 --chunks 10x10 7x7 contiguous --shards none 20x20 --reader native libhdf5",
        "--repeats 2 --format hdf5 --chunks 10x60 20x60 50x60 --max-scratch 60KB",
    ],
)
def test_a_dry_run_writes_nothing_and_foretells_the_rows(chunkbench, tmp_path, grid):
    line = f"{TINY} {grid} --store scratch --output out/result.csv"
    planned = plan(chunkbench, line)
    assert not any(tmp_path.iterdir())
    chunkbench("run", *line.split())
    rows = list(csv.DictReader((tmp_path / "out/result.csv").read_text().splitlines()))
    assert planned["result_rows_exact"] and planned["result_rows"] == len(rows)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_what_cannot_work_is_skipped_with_its_reason(chunkbench):
    rows = chunkbench.rows(*f"{TINY} --format zarr3 --chunks 10x10 7x7 contiguous --shards 20x20".split())
    assert [row["status"] for row in rows] == ["ok", "skipped", "skipped"]
    assert "try --shards 21x21" in rows[1]["reason"] and "only HDF5" in rows[2]["reason"]
    assert rows[1]["elapsed_s"] == rows[1]["requests"] == ""


def test_quick_uses_little_data_and_saves_nothing(chunkbench, tmp_path):
    assert "sum_axis0" in chunkbench("run", "--shape", "1000000x1000", "--quick", "--output", "r.json").stdout
    assert not any(tmp_path.iterdir())


def test_the_result_has_a_name_of_its_own_and_keeps_the_label(chunkbench, tmp_path):
    for _ in range(2):
        chunkbench("run", *TINY.split(), "--repeats", 1, "--label", "-1 of 2, ünï")
    files = list(tmp_path.iterdir())
    assert len(files) == 2 and all(re.fullmatch(r"chunkbench-\d{8}T\d{6}.*\.json", file.name) for file in files)
    assert {json.loads(file.read_text())["label"] for file in files} == {"-1 of 2, ünï"}


def test_base_is_the_baseline_and_gets_thirty_rounds(chunkbench, tmp_path):
    line = f"{TINY} --format hdf5 --chunks 10x60 50x-1 --base chunks=50x-1 --output r.json"
    planned = plan(chunkbench, line)
    table = chunkbench("run", *line.split())
    assert (planned["result_rows"], planned["result_rows_exact"]) == (60, False)
    assert re.search(r"hdf5 50x60 .* baseline", table.stdout.partition("tier")[2])
    # A pair that noise leaves undecided gets 60 more.
    rounds = [len(case["samples"]) for case in json.loads((tmp_path / "r.json").read_text())["cases"]]
    assert rounds in ([30, 30], [90, 90])


def test_each_batch_holds_the_baseline(chunkbench):
    grid = "--format hdf5 --chunks 10x60 20x60 50x60 --base chunks=20x60 --max-scratch 60KB"
    cases = chunkbench.measure(*f"{TINY} {grid} --repeats 2".split())["cases"]
    assert [[sample["round"] for sample in case["samples"]] for case in cases] == [[0, 1], [0, 1, 2, 3], [2, 3]]


def test_the_cache_state_is_reached_or_else_named(chunkbench, tmp_path):
    done = chunkbench("run", *f"{TINY} --chunks 50x60 --cache warm cold --repeats 2 --output r.csv".split())
    states = {(row["cache"], row["cache_reached"]) for row in csv.DictReader((tmp_path / "r.csv").open())}
    # Not every file system can evict.
    assert states == {("warm", "warm"), ("cold", "cold")} or "was not cold as asked" in done.stderr


def test_kept_layouts_are_reused_only_if_data_and_layout_match(chunkbench, inputs, tmp_path):
    def written(*more):
        rows = chunkbench.rows(*["lzf.h5", "--format", "zarr3", "--workloads", "read_all", "--work-dir", "kept"], *more)
        return [row["write_s"] != "" for row in rows], {float(row["answer_sum"]) for row in rows}, rows

    total = X.sum(dtype="float64")
    assert written()[:2] == ([True, True], {total})
    assert written()[:2] == ([False, False], {total})
    assert written("--codec", "none")[0] == [False, True]
    again, _, rows = written("--force")
    assert again == [True, True]
    (Path(rows[1]["location"]) / "X/c/3/1").unlink()
    assert written()[:2] == ([False, True], {total})
    with h5py.File(tmp_path / "lzf.h5", "r+") as file:
        file["X"][99, 59] += 1
    assert written()[:2] == ([True, True], {total + 1})


def test_json_and_csv_rank_alike(chunkbench):
    chunkbench.measure("--shape", "100x60", "--workloads", "sum_axis0@2", "window:1x-1:4", "--repeats", 8)
    chunkbench("report", "result.json", "--output", "result.csv")
    tables = [chunkbench("report", name).stdout.partition("\n\n")[2] for name in ("result.json", "result.csv")]
    assert "overall" in tables[0] and tables[0] == tables[1]


def test_a_real_file_needs_no_flag(chunkbench, real):
    table = chunkbench("run", real / "anndata-0.7.8.h5ad").stdout
    assert re.search(r"overall.*\n +tier .*\n(.+\n)*.* current ", table)


@pytest.mark.parametrize(
    ("line", "cause", "fix"),
    [
        ("missing.h5", "no such file", "check the path"),
        ("notes.txt", "neither an HDF5 file nor a Zarr store", ".h5ad"),
        ("two.h5", "several", "a (100x60), b (100x60)"),
        ("lzf.h5 --array Y", "no array Y", "X (100x60)"),
        ("lzf.h5 --array names", "not numbers", "--array"),
        ("lzf.h5 --chunks 5", "has 1 axis", "5x-1"),
        ("lzf.h5 --read-chunks 5x5x5", "has 3 axes", "one length for each axis"),
        ("lzf.h5 --chunks 0x5", "length zero", "positive"),
        ("lzf.h5 --codec snappy", "unknown codec", "zstd"),
        ("lzf.h5 --format zarr3 --shards 25x30", "not a multiple", "--shards 30x30"),
        ("lzf.h5 --workloads sum_axis2", "needs an axis 2", "change the workloads"),
        ("lzf.h5 --shape 5x5", "generated data", "leave out"),
        ("lzf.h5 --in-place --chunks 5x5", "writes nothing", "leave out"),
        ("lzf.h5 --base chunks=3x3", "no case has the baseline", "10x30"),
        ("lzf.h5 --max-scratch 1KB", "need about", "raise --max-scratch"),
        ("--chunks 5x5 lzf.h5", "not a shape", "before the flags"),
        ("--config -1.toml", "cannot read -1.toml", "check the path"),
        ("--shape 10000000x10000000 --format hdf5 --chunks 4000x4000", "of space", "--max-scratch"),
        ("lzf.h5 --output lzf.h5", "INPUT is never changed", "--output"),
        ("lzf.h5 --work-dir lzf.h5", "INPUT", "another folder"),
        ("sharded.zarr --output sharded.zarr/r.json", "INPUT is never changed", "outside it"),
        ("sharded.zarr --work-dir sharded.zarr/c", "INPUT is never changed", "another folder"),
    ],
)
def test_bad_input_names_the_cause_and_the_fix_and_changes_nothing(chunkbench, inputs, tmp_path, line, cause, fix):
    before = tree(tmp_path)
    done = chunkbench("run", *line.split(), code=2)
    first, second = done.stderr.splitlines()
    assert first.startswith("error: ") and cause in first and fix in second
    assert done.stdout == "" and tree(tmp_path) == before


def test_the_dask_scripts_default_grid_needs_one_of_its_flags(chunkbench):
    def axes(*flags):
        plan = json.loads(chunkbench("run", "--shape", "2000x2000", "--reader", "dask", *flags, "--dry-run").stdout)
        return [{case[axis] for case in plan["cases"]} for axis in ("chunks", "read_chunks")]

    assert axes("--store-types=h5ad") == [{"256x1024", "1024x1024"}, {"default", "1024x-1", "4096x-1"}]
    chunks, read_chunks = axes("--format", "hdf5")
    assert "256x1024" not in chunks
    assert read_chunks == {"default"}
