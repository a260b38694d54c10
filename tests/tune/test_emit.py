"""Each call that `tune --emit` prints is run with the real library, which then reports the layout."""

import os
import shutil
import subprocess
import sys

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray
import zarr
from support.arrays import codec_of, page_size
from support.binary import older_python

VALUES = np.random.default_rng(0).poisson(0.3, (120, 90)).astype("f4")
# Quotes, a backslash, a space and what a shell or Python would expand.
AWKWARD = 'it\'s "a" $(touch pwned) {x} \\n é'
QUICKLY = ["--budget", "1s", "--repeats", 2, "--reader", "native", "--workloads", "take:0:2", "--max-size", "1GB"]

# The variables that the printed calls expect of the user.
DENSE = "import numpy\nvalues = numpy.load('values.npy')\n"
SPARSE = DENSE + "import scipy.sparse\nvalues = scipy.sparse.coo_matrix(values)\n"
DATASET = DENSE + "import xarray\ndataset = xarray.Dataset({'X': (('y', 'x'), values)})\n"


def advice(chunkbench, *arguments):
    return chunkbench.measure(*arguments, *QUICKLY, verb="tune")["advice"]


def created(chunkbench, command):
    """Runs a command, and opens the one file or store that it creates. A second run must refuse to replace that."""
    np.save(chunkbench.folder / "values.npy", VALUES)
    before = set(chunkbench.folder.iterdir())
    options = {"cwd": chunkbench.folder, "env": chunkbench.env, "capture_output": True, "text": True}
    done = subprocess.run(command, check=False, **options)
    assert done.returncode == 0, command[-1] + done.stderr
    assert subprocess.run(command, check=False, **options).returncode != 0
    [path] = set(chunkbench.folder.iterdir()) - before
    return zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)


def layout_of(array):
    """The format, chunks, shards and codec that h5py or zarr-python reports."""
    if isinstance(array, h5py.Dataset):
        return "hdf5", array.chunks, None, codec_of(array)
    return f"zarr{array.metadata.zarr_format}", array.chunks, array.shards, codec_of(array)


def flags_for(format, chunks, shards, codec):
    chunks_flag = "--sparse-chunks" if chunks is None or len(chunks) == 1 else "--chunks"
    flags = ["--format", format, "--codec", codec, chunks_flag, "x".join(map(str, chunks or ["contiguous"]))]
    return [*flags, "--shards", "x".join(map(str, shards or ["none"]))]


@pytest.mark.parametrize(
    ("target", "layout"),
    [
        ("h5py", ("hdf5", (7, 45), None, "zstd:3")),
        ("zarr", ("zarr3", (7, 45), (28, 90), "blosc-zstd-bitshuffle:3")),
        ("zarr", ("zarr2", (7, 45), None, "shuffle+zstd:3")),
        ("anndata", ("hdf5", (7, 90), None, "shuffle+gzip:4")),
        ("anndata", ("zarr3", (7, 45), None, "zstd:5")),
        ("xarray", ("hdf5", (12, 9), None, "shuffle+gzip:4")),
        ("xarray", ("zarr3", (12, 9), (24, 18), "zstd:3")),
        ("xarray", ("zarr2", (12, 9), None, "blosc-lz4:5")),
    ],
)
def test_a_dense_array(chunkbench, target, layout):
    code = advice(chunkbench, "--shape", "120x90", "--emit", target, *flags_for(*layout))["code"]
    given = {"anndata": DENSE, "xarray": DATASET}.get(target, "")
    array = created(chunkbench, [sys.executable, "-c", given + code])["X"]
    assert (layout_of(array), array.shape, array.dtype) == (layout, (120, 90), "f4")
    if given:
        assert np.array_equal(array[...], VALUES)


@pytest.mark.parametrize(
    ("target", "environment", "layout"),
    [
        ("h5py", None, ("hdf5", (300,), None, "gzip:4")),
        ("zarr", None, ("zarr3", (300,), None, "zstd:3")),
        ("anndata", None, ("hdf5", (500,), None, "blosc-lz4:5")),
        ("anndata", None, ("hdf5", None, None, "none")),
        ("anndata", None, ("zarr3", (500,), (1000,), "zstd:3")),
        ("anndata", None, ("zarr2", (64,), None, "gzip:4")),
        ("anndata", "anndata012", ("zarr3", (64,), None, "gzip:4")),
    ],
)
def test_a_sparse_matrix(chunkbench, target, environment, layout):
    python = older_python(environment) if environment else sys.executable
    data = ["--shape", "120x90", "--density", "0.3", "--encoding", "csc"]
    code = advice(chunkbench, *data, "--emit", target, *flags_for(*layout))["code"]
    group = created(chunkbench, [python, "-c", SPARSE + code])["X"]
    assert layout_of(group["data"]) == layout_of(group["indices"]) == layout
    matrix = anndata.io.read_elem(group)
    assert scipy.sparse.issparse(matrix) and matrix.format == "csc"
    assert np.array_equal(matrix.toarray(), VALUES)


def test_a_contiguous_array_in_a_paged_file(chunkbench):
    flags = ["--chunks", "contiguous", "--codec", "none", "--hdf5-page", "4KiB"]
    code = advice(chunkbench, "--shape", "120x90", "--emit", "h5py", *flags)["code"]
    array = created(chunkbench, [sys.executable, "-c", code])["X"]
    assert (array.chunks, page_size(array)) == (None, 4096)


@pytest.mark.parametrize(
    ("target", "format"), [("h5py", "hdf5"), ("h5repack", "hdf5"), ("zarr", "zarr3"), ("anndata", "hdf5")]
)
def test_the_users_names_stay_text(chunkbench, target, format):
    if target == "h5repack" and not shutil.which("h5repack") and not os.environ.get("CI"):
        pytest.skip("h5repack is not on PATH")
    name = 'group/it\'s "x" $y'
    with h5py.File(chunkbench.folder / f"{AWKWARD}.h5", "w") as file:
        file.create_dataset(name, data=VALUES, chunks=(120, 2), compression="gzip")
    layout = (format, (7, 45), None, "shuffle+gzip:4")
    code = advice(chunkbench, f"{AWKWARD}.h5", "--emit", target, *flags_for(*layout))["code"]
    command = ["sh", "-c", code] if target == "h5repack" else [sys.executable, "-c", DENSE + code]
    array = created(chunkbench, command)[name]
    assert layout_of(array) == layout
    if target == "h5repack":
        assert np.array_equal(array[...], VALUES)


def test_without_the_flag_there_is_no_code(chunkbench):
    generated = advice(chunkbench, "--shape", "120x90", "--chunks", "7x45")
    assert not generated["code"] and generated["summary"][-1].startswith("--emit")
    with h5py.File(chunkbench.folder / "a.h5", "w") as file:
        file["X"] = VALUES
    stored = advice(chunkbench, "a.h5", "--chunks", "7x45")
    assert not stored["code"] and stored["command"].startswith("chunkbench apply a.h5 ")


@pytest.mark.parametrize("format", ["hdf5", "zarr3"])
def test_xarray_keeps_the_packing_of_a_dataset_that_dask_reads(chunkbench, format):
    packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1, "chunksizes": (50, 90)}
    source = xarray.Dataset({"X": (("y", "x"), VALUES)})
    source.to_netcdf(chunkbench.folder / "packed.nc", encoding={"X": packing})
    flags = ["--format", format, "--chunks", "120x9", "--codec", "gzip:4"]
    code = advice(chunkbench, "packed.nc", "--emit", "xarray", *flags)["code"]
    given = "import xarray\ndataset = xarray.open_dataset('packed.nc', chunks={})\n"
    array = created(chunkbench, [sys.executable, "-c", given + code])["X"]
    assert (array.chunks, array.dtype) == ((120, 9), "i2")
    assert np.array_equal(array[...], np.round(VALUES / 0.5))
