"""The same layout flags give the same layout in `run`, `tune` and `apply`. The expected layouts follow from the manual."""

import json

import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr

VALUES = np.random.default_rng(0).poisson(0.5, (60, 40)).astype("f4")


def write_inputs(folder):
    zarr.create_array(folder / "v2.zarr", data=VALUES, chunks=(10, 40), zarr_format=2)
    zarr.create_array(folder / "v3.zarr", data=VALUES, chunks=(10, 40), dimension_names=["time", "x"])
    with h5py.File(folder / "shuffled.h5", "w") as file:
        file.create_dataset("X", data=VALUES, chunks=(10, 40), shuffle=True, compression="gzip")
    with h5py.File(folder / "growing.h5", "w") as file:
        file.create_dataset("X", data=VALUES, chunks=(10, 40), maxshape=(None, 40), fletcher32=True)
    with h5py.File(folder / "contiguous.h5", "w") as file:
        file["X"] = VALUES
    with h5py.File(folder / "sparse.h5", "w") as file:
        matrix = scipy.sparse.csr_matrix(VALUES)
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": VALUES.shape})
        for part in ("data", "indices", "indptr"):
            group.create_dataset(part, data=getattr(matrix, part), chunks=(50,))


def layout(format, chunks, codec, shards="none", encoding="dense"):
    dense = encoding == "dense"
    return {
        "format": format,
        "encoding": encoding,
        "chunks": chunks if dense else "",
        "sparse_chunks": "" if dense else chunks,
        "shards": shards,
        "codec": codec,
        "hdf5_page": "none",
    }


def layouts_of_run(chunkbench, arguments):
    plan = json.loads(chunkbench("run", *arguments, "--dry-run").stdout)
    asked_for = [planned for planned in plan["layouts"] if planned["role"] != "current"]
    return [{axis: planned[axis] for axis in layout("", "", "")} for planned in asked_for]


def layouts_of_apply(chunkbench, arguments):
    input, *flags = arguments
    plan = json.loads(chunkbench("apply", input, "new", *flags, "--dry-run").stdout)
    return [array["new"] for array in plan["arrays"]]


def layouts_of_tune(chunkbench, arguments):
    search = ["--reader", "native", "--read-chunks", "default", "--workloads", "read_all", "--max-size", "1GB"]
    result = chunkbench.measure(*arguments, *search, "--repeats", 1, verb="tune")
    distinct = {json.dumps(case["layout"]) for case in result["cases"] if not case["current"]}
    return [json.loads(text) for text in distinct]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        # `zarr` is INPUT's version, and chunks are clipped to the array.
        ("v2.zarr --format zarr --chunks 500x8 --codec zstd:1", layout("zarr2", "60x8", "zstd:1")),
        # An axis that is not named keeps INPUT's chunks, and is one chunk long in the shards.
        ("v3.zarr --chunks x=8 --shards time=-1 --codec none", layout("zarr3", "10x8", "none", shards="60x8")),
        (
            "shuffled.h5 --format zarr --chunks 7x-1 --shards -1x-1 --codec default",
            layout("zarr3", "7x40", "zstd:3", shards="63x40"),
        ),
        # Only an unlimited axis has chunks past its end, and a checksum is kept in another format.
        ("growing.h5 --chunks 100x100 --codec gzip", layout("hdf5", "100x40", "gzip:4")),
        ("growing.h5 --format zarr3 --chunks 5x5 --shards none --codec zstd", layout("zarr3", "5x5", "zstd:3+crc32c")),
        ("sparse.h5 --encoding csc --sparse-chunks 100 --codec gzip", layout("hdf5", "100", "gzip:4", encoding="csc")),
    ],
)
def test_all_three_verbs_agree(chunkbench, command, expected):
    write_inputs(chunkbench.folder)
    for layouts_of in (layouts_of_run, layouts_of_apply, layouts_of_tune):
        assert layouts_of(chunkbench, command.split()) == [expected], layouts_of.__name__


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("shuffled.h5 --format zarr3", layout("zarr3", "10x40", "blosc-zstd:3")),
        ("v3.zarr --format hdf5", layout("hdf5", "10x40", "shuffle+gzip:4")),
        ("contiguous.h5 --format zarr3 --shards 20x-1", layout("zarr3", "20x40", "none", shards="20x40")),
        ("contiguous.h5 --codec gzip", layout("hdf5", "60x40", "gzip:4")),
    ],
)
def test_run_times_what_apply_would_write_where_flags_are_left_out(chunkbench, command, expected):
    """`tune` is not asked, since it searches what the flags leave out."""
    write_inputs(chunkbench.folder)
    for layouts_of in (layouts_of_run, layouts_of_apply):
        assert layouts_of(chunkbench, command.split()) == [expected], layouts_of.__name__


def test_tune_turns_to_the_format_that_has_the_shards_it_was_given(chunkbench):
    write_inputs(chunkbench.folder)
    arguments = ["contiguous.h5", "--chunks", "10x10", "--shards", "20x20", "--codec", "none"]
    assert layouts_of_tune(chunkbench, arguments) == [layout("zarr3", "10x10", "none", shards="20x20")]


def test_tune_refuses_a_format_that_its_reader_cannot_read(chunkbench):
    write_inputs(chunkbench.folder)
    refused = chunkbench("tune", "shuffled.h5", "--format", "zarr", "--reader", "h5py", code=2)
    assert "h5py cannot read zarr3" in refused.stderr


def test_a_coordinate_takes_the_shards_of_its_variables(chunkbench):
    dataset = xr.Dataset({"rain": (("time", "x"), VALUES)}, {"time": np.arange(60)})
    chunks = {"rain": {"chunksizes": (1, 40)}, "time": {"chunksizes": (512,)}}
    dataset.to_netcdf(chunkbench.folder / "a.nc", unlimited_dims=["time"], encoding=chunks)
    chunkbench("apply", "a.nc", "a.zarr", "--shards", "time=20", "--no-verify")
    written = zarr.open_group(chunkbench.folder / "a.zarr", mode="r")
    assert (written["rain"].shards, written["time"].shards) == ((20, 40), (20,))
    assert np.array_equal(written["time"][:], np.arange(60))
