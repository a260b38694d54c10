"""Public files that other software wrote give the answers that NumPy gives."""

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from support.arrays import BOTH, check_sums, opened
from support.binary import real_arrays


def run(chunkbench, real, entry, *flags):
    slices = ["--slice-obs", entry["slice_obs"], "--slice-vars", entry["slice_vars"]]
    workloads = ["--workloads", *entry["answer_sum"]]
    result = chunkbench.measure(real / entry["file"], "--array", entry["array"], *slices, *BOTH, *flags, *workloads)
    assert result["data"]["shape"] == entry["shape"]
    return check_sums(result, entry["answer_sum"])


@pytest.mark.parametrize("entry", real_arrays())
def test_in_place(chunkbench, real, entry):
    cases = run(chunkbench, real, entry, "--in-place")
    assert {case["reader"] for case in cases} == ({"native"} if "zarr" in entry["file"] else {"native", "libhdf5"})
    assert {(case["layout"]["encoding"], case["fallback"]) for case in cases} == {(entry["encoding"], "")}


# One array for each way in which these files store one.
@pytest.mark.parametrize(
    "entry",
    real_arrays(
        "anndata-0.5.0.h5ad:raw.X",
        "anndata-0.7.8.h5ad:layers/array",
        "anndata-0.7.8.zarr.zip:X",
        "anndata-0.7.8.zarr.zip:layers/array",
        "anndataR-example.h5ad:layers/csc_counts",
        "10x-v3.h5:matrix",
        "cmip6-noy.nc:noy",
        "compressed_v1.hdf5:temperature",
        "ome-image.zarr:0",
    ),
)
def test_rewritten_in_each_format_and_encoding(chunkbench, real, entry):
    formats = ["hdf5", "zarr2", "zarr3"]
    encodings = ["dense", "csr", "csc"] if len(entry["shape"]) == 2 else ["dense"]
    grid = ["--format", *formats, "--encoding", *encodings, "--codec", "default", "--work-dir", "kept"]
    cases = run(chunkbench, real, entry, *grid)
    written = {(case["layout"]["format"], case["layout"]["encoding"]): case["location"] for case in cases}
    assert set(written) == {(format, encoding) for format in formats for encoding in encodings}
    source = read_source(real / entry["file"], entry["array"])
    for (_, encoding), location in written.items():
        x = anndata.io.read_elem(opened(location))
        assert getattr(x, "format", "dense") == encoding
        np.testing.assert_array_equal(x if encoding == "dense" else x.toarray(), source)


def read_source(path, array):
    store = zarr.storage.ZipStore(path) if path.suffix == ".zip" else path
    node = zarr.open(store, path=array, mode="r") if "zarr" in path.name else h5py.File(path)[array]
    if hasattr(node, "dtype"):
        return node[...]
    parts = tuple(node[name][...] for name in ("data", "indices", "indptr"))
    if "shape" in node:
        return scipy.sparse.csc_matrix(parts, shape=node["shape"][...]).T.toarray()
    kind = node.attrs.get("encoding-type") or f"{node.attrs['h5sparse_format']}_matrix"
    shape = node.attrs.get("shape", node.attrs.get("h5sparse_shape"))
    return getattr(scipy.sparse, kind)(parts, shape=tuple(shape)).toarray()


@pytest.mark.parametrize(
    ("file", "array", "axes"),
    [("10x-v3.h5", "matrix", []), ("ome-image.zarr", "0", ["y", "x"]), ("compressed_v1.hdf5", "temperature", [])],
)
def test_the_array_is_found_without_being_named(chunkbench, real, file, array, axes):
    data = chunkbench.measure(real / file, "--in-place", "--workloads", "read_all")["data"]
    assert (data["array"], data.get("axes", [])) == (array, axes)


def test_an_h5ad_with_no_x_lists_what_it_holds(chunkbench, real):
    stderr = chunkbench("run", real / "anndata-0.11.4.h5ad", code=2).stderr
    assert "no X" in stderr and "obs" in stderr
