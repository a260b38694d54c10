"""The code that `tune` prints is run with the real libraries, and what it writes is looked at with them."""

import functools
import itertools
import os
import re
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


WRITE_ANNDATA = """
import anndata, numpy, pandas, scipy.sparse

values = numpy.load("values.npy")
obs = pandas.DataFrame({"kind": pandas.Categorical(["a", "b"] * 60)}, index=[f"cell{i}" for i in range(120)])
for name, x in dict(dense=values, csr=scipy.sparse.csr_matrix(values), csc=scipy.sparse.csc_matrix(values)).items():
    adata = anndata.AnnData(x, obs=obs, layers={"counts": x * 2})
    adata.raw = anndata.AnnData(x * 3)
    adata.write_zarr(f"{name}.zarr")
    adata.write_h5ad(f"{name}.h5ad")
"""
LAYOUT_FLAGS = ["--format", "--encoding", "--chunks", "--sparse-chunks", "--shards", "--codec", "--hdf5-page"]


def rewritten(chunkbench, *args, python=sys.executable):
    """Tunes, runs the code, and gives the new path and the recommended layout, which must be the one asked for."""
    flags = ["--budget", "1s", "--reader", "native", "--workloads", "take:0:2", "--max-size", "1GB"]
    result = chunkbench.measure(*args, *flags, verb="tune")
    [layout] = [case["layout"] for case in result["cases"] if case["recommended"]]
    for flag, value in itertools.pairwise(args):
        if flag in LAYOUT_FLAGS:
            assert layout[flag[2:].replace("-", "_")] == str(value), flag
    before = set(chunkbench.folder.iterdir())
    command = ["sh", "-c"] if result["advice"]["target"] == "h5repack" else [python, "-c"]
    command.append(result["advice"]["code"])
    done = subprocess.run(
        command, cwd=chunkbench.folder, env=chunkbench.env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, result["advice"]["code"] + done.stderr
    [path] = set(chunkbench.folder.iterdir()) - before
    return path, layout, command


def opened(path):
    return zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)


def check_layout(array, layout):
    def text(lengths, otherwise):
        return "x".join(map(str, lengths)) if lengths else otherwise

    assert text(array.chunks, "contiguous") == (layout["chunks"] or layout["sparse_chunks"])
    assert text(getattr(array, "shards", None), "none") == layout["shards"]
    assert codec_of(array) == layout["codec"]
    assert layout["format"] == ("hdf5" if isinstance(array, h5py.Dataset) else f"zarr{array.metadata.zarr_format}")
    if layout["format"] == "hdf5":
        page = re.fullmatch(r"(\d+)([KM])iB", layout["hdf5_page"])
        assert page_size(array) == (page and int(page[1]) << {"K": 10, "M": 20}[page[2]])


@pytest.fixture(scope="module")
def inputs_by(tmp_path_factory):
    """The folder of VALUES as one Python's anndata writes them. An old one cannot read all that a new one writes."""

    @functools.cache
    def written(python):
        folder = tmp_path_factory.mktemp("anndata")
        np.save(folder / "values.npy", VALUES)
        subprocess.run([python, "-c", WRITE_ANNDATA], cwd=folder, check=True)
        return folder

    return written


@pytest.mark.parametrize("version", ["newest", "0.12"])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("dense.h5ad", "--chunks 7x90 --codec shuffle+gzip:4"),
        ("dense.h5ad", "--format zarr3 --chunks 7x45 --shards none --codec zstd:5"),
        ("csr.h5ad", "--encoding csc --sparse-chunks 500 --codec blosc-lz4:5"),
        ("csr.h5ad", "--encoding csc --sparse-chunks contiguous --codec none"),
        ("csr.h5ad", "--format zarr3 --encoding csr --sparse-chunks 500 --shards 1000 --codec zstd:3"),
        ("csc.zarr", "--format zarr3 --encoding csr --sparse-chunks 64 --shards none --codec gzip:4"),
        ("csc.zarr", "--format zarr2 --encoding csr --sparse-chunks 64 --codec gzip:4"),
        ("csr.zarr", "--array layers/counts --format hdf5 --chunks 7x90 --codec none"),
        ("csr.h5ad", "--array raw/X --format zarr3 --chunks 7x90 --shards none --codec none"),
    ],
)
def test_anndata(chunkbench, inputs_by, name, flags, version):
    python = sys.executable if version == "newest" else older_python("anndata012")
    path, layout, _ = rewritten(chunkbench, inputs_by(python) / name, *flags.split(), python=python)
    node = opened(path)[flags.split()[1] if flags.startswith("--array") else "X"]
    assert node.attrs["encoding-type"] == ("array" if layout["encoding"] == "dense" else f"{layout['encoding']}_matrix")
    for array in [node] if layout["encoding"] == "dense" else [node["data"], node["indices"]]:
        check_layout(array, layout)
    adata = anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)
    assert np.array_equal(scipy.sparse.csr_matrix(adata.X).toarray(), VALUES)
    assert np.array_equal(scipy.sparse.csr_matrix(adata.layers["counts"]).toarray(), VALUES * 2)
    assert np.array_equal(scipy.sparse.csr_matrix(adata.raw.X).toarray(), VALUES * 3)
    assert list(adata.obs["kind"][:2]) == ["a", "b"]


@pytest.mark.parametrize(
    "flags",
    [
        "--emit h5py --chunks 7x45 --codec zstd:3",
        "--emit h5py --chunks contiguous --codec none --hdf5-page 4KiB",
        "--emit h5repack --chunks 7x45 --codec shuffle+gzip:4",
        "--emit zarr --chunks 7x45 --shards 28x90 --codec blosc-zstd-bitshuffle:3",
        "--emit zarr --chunks 7x45 --shards none --codec shuffle+gzip:4",
        "--emit zarr --format zarr2 --chunks 7x45 --codec shuffle+zstd:3",
    ],
)
def test_one_array_with_awkward_names(chunkbench, flags):
    if "h5repack" in flags and not shutil.which("h5repack") and not os.environ.get("CI"):
        pytest.skip("h5repack is not on PATH")
    with h5py.File(chunkbench.folder / f"{AWKWARD}.h5", "w") as file:
        file.create_dataset('group/it\'s "x" $y', data=VALUES, chunks=(120, 2), compression="gzip")
    path, layout, command = rewritten(chunkbench, f"{AWKWARD}.h5", *flags.split())
    array = opened(path)['group/it\'s "x" $y']
    check_layout(array, layout)
    assert np.array_equal(array[...], VALUES)
    assert (
        subprocess.run(command, cwd=chunkbench.folder, env=chunkbench.env, capture_output=True, check=False).returncode
        != 0
    ), "overwrote"


@pytest.mark.parametrize("flags", ["--emit zarr --shards none", "--emit h5py"])
def test_a_sparse_matrix_without_anndata(chunkbench, inputs_by, flags):
    source = inputs_by(sys.executable) / "csr.h5ad"
    path, layout, _ = rewritten(chunkbench, source, *flags.split(), "--encoding", "csc", "--sparse-chunks", 300)
    check_layout(opened(path)["X/data"], layout)
    assert np.array_equal(anndata.io.read_elem(opened(path)["X"]).toarray(), VALUES)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("era.nc", "--chunks 12x3x3 --codec shuffle+gzip:4"),
        ("era.nc", "--format zarr3 --chunks 12x3x3 --shards 12x6x9 --codec zstd:3"),
        ("era.zarr", "--format zarr2 --chunks 12x3x3 --codec blosc-lz4:5"),
    ],
)
def test_xarray(chunkbench, name, flags):
    dims = ("time", "lat", "lon")
    field = VALUES.reshape(12, 10, 90)
    data = xarray.Dataset({"t2m": (dims, field, {"units": "K"}), "wind": (dims, -field)}, {"lat": np.arange(10.0)})
    data.to_zarr(chunkbench.folder / name) if name.endswith("zarr") else data.to_netcdf(chunkbench.folder / name)
    path, layout, _ = rewritten(chunkbench, name, "--array", "t2m", *flags.split())
    check_layout(opened(path)["t2m"], layout)
    xarray.testing.assert_identical(xarray.open_dataset(path, engine="zarr" if path.is_dir() else None).load(), data)


@pytest.mark.parametrize(
    ("target", "format"),
    [("zarr", "zarr3"), ("h5py", "hdf5"), *itertools.product(["anndata", "xarray"], ["hdf5", "zarr3"])],
)
def test_data_that_does_not_exist_yet(chunkbench, target, format):
    flags = ["--shape", "120x90", "--chunks", "7x45", "--codec", "gzip:4", "--emit", target, "--format", format]
    path, layout, _ = rewritten(chunkbench, *flags)
    assert opened(path)["X"].shape == (120, 90)
    check_layout(opened(path)["X"], layout)
