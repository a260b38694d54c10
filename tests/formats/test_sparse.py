"""Sparse matrices read as SciPy reads them, and are written as AnnData reads them."""

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from support.arrays import BOTH, agrees, check_sums, matrix, opened, refused, selections, write_sparse
from support.results import measured

pytestmark = pytest.mark.filterwarnings("ignore")
M = matrix()


def save(chunkbench, x, format="hdf5", options=None, **parts):
    path = chunkbench.folder / f"in.{format}"
    if format == "hdf5":
        with h5py.File(path, "w") as file:
            write_sparse(file.create_group("X"), x, options, **parts)
    else:
        write_sparse(zarr.create_group(path, zarr_format=int(format[-1])).create_group("X"), x, options, **parts)
    return path


def workloads(x):
    x = x.astype("f8")
    totals = x.sum(1, keepdims=True)
    logs = np.log1p(x / np.where(totals == 0, 1, totals) * 1e4)
    means = {"subset_mean": x[:20, :9], "normalize_log1p_slice": logs[:20, :9], "scanpy_normalize_log1p": logs[:, :9]}
    return selections(x) | {"sum_axis1": x} | {name: part.mean(0) for name, part in means.items()}


def check(chunkbench, path, x, *grid):
    """Checks every workload in place and on copies in each encoding, and each copy in AnnData."""
    expected = workloads(x)
    flags = [path, *BOTH, "--slice-obs", 20, "--slice-vars", 9, "--workloads", *expected]
    non_finite = not np.isfinite(x).all()
    check_sums(chunkbench.measure(*flags, "--in-place"), expected, non_finite)
    result = chunkbench.measure(*flags, "--encoding", "csr", "csc", "dense", *grid, "--work-dir", "kept")
    copies = {case["location"]: case["layout"] for case in check_sums(result, expected, non_finite)}
    assert {layout["encoding"] for layout in copies.values()} == {"csr", "csc", "dense"}
    for location, layout in copies.items():
        copy = anndata.io.read_elem(opened(location))
        if layout["encoding"] != "dense":
            assert copy.format == layout["encoding"] and copy.has_canonical_format
            copy = copy.toarray()
        np.testing.assert_array_equal(copy, x, strict=True)
    return copies


@pytest.mark.parametrize(
    ("format", "x", "indptr", "indices"),
    [
        ("hdf5", M, ">i4", "u2"),
        ("hdf5", M.tocsc(), "u8", "i8"),
        ("zarr2", M, "i8", "u8"),
        ("zarr3", M.tocsc(), "u4", "i1"),
    ],
)
def test_index_types_with_chunks_of_different_lengths(chunkbench, format, x, indptr, indices):
    options = {"data": {"chunks": (7,)}, "indices": {"chunks": (11,)}, "indptr": {"chunks": (4,)}}
    path = save(chunkbench, x, format, options, indptr=x.indptr.astype(indptr), indices=x.indices.astype(indices))
    check(chunkbench, path, x.toarray())


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_unsorted_and_repeated_indices(chunkbench, kind, dtype):
    random = np.random.default_rng(0)
    # These integers are too large for a float64 to hold.
    data = (random.integers(0, 9, 300) + (2**55 if dtype == "i8" else 0)).astype(dtype)
    x = kind((data, random.integers(0, 25, 300), np.arange(0, 301, 12)), shape=(25, 25))
    assert not x.has_sorted_indices and x.nnz > np.count_nonzero(x.toarray())
    check(chunkbench, save(chunkbench, x), x.toarray())


@pytest.mark.parametrize("format", ["hdf5", "zarr2", "zarr3"])
def test_no_stored_value_at_all(chunkbench, format):
    x = scipy.sparse.csr_matrix((6, 5), dtype="f4")
    check(chunkbench, save(chunkbench, x, format), x.toarray(), "--format", "hdf5", "zarr2", "zarr3")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_and_infinity(chunkbench, value):
    x = M.copy()
    x.data[x.indptr[25]] = value
    check(chunkbench, save(chunkbench, x), x.toarray())


def test_zeros_in_chunks_that_were_not_written_and_values_past_the_end(chunkbench):
    x = M.copy()
    x.data[10:40] = 0
    parts = {"data": np.append(x.data, x.data[:5]), "indices": np.append(x.indices, [99] * 5)}
    check(chunkbench, save(chunkbench, x, "zarr3", {"data": {"chunks": (8,)}}, **parts), x.toarray())


def test_chunks_shards_and_codecs_apply_to_sparse_layouts(chunkbench):
    grid = ["--format", "hdf5", "zarr3", "--sparse-chunks", 16, "--shards", 64, "--codec", "shuffle+zstd"]
    copies = check(chunkbench, save(chunkbench, M), M.toarray(), *grid)
    sparse = [(opened(location), layout) for location, layout in copies.items() if layout["sparse_chunks"] == "16"]
    assert len(sparse) == 4
    for group, layout in sparse:
        for part in group["data"], group["indices"]:
            assert part.chunks == (16,) and (part.shuffle if layout["format"] == "hdf5" else part.shards == (64,))


@pytest.mark.parametrize("name", ["in.h5ad", "in.zarr"])
def test_what_anndata_writes(chunkbench, tmp_path, name):
    data = anndata.AnnData(M, layers={"columns": M.tocsc() * 2})
    (data.write_zarr if "zarr" in name else data.write_h5ad)(tmp_path / name)
    agrees(chunkbench, name, M.toarray())
    agrees(chunkbench, name, M.toarray() * 2, "--array", "layers/columns")
    if "zarr" in name:
        agrees(chunkbench, "in.zarr/X", M.toarray())


@pytest.mark.parametrize("group", ["matrix", "GRCh38"])
def test_cell_ranger_is_read_as_cells_by_genes(chunkbench, tmp_path, group):
    x = matrix(dtype="i4")
    with h5py.File(tmp_path / "in.h5", "w") as file:
        parts = {"data": x.data, "indices": x.indices.astype("i8"), "indptr": x.indptr.astype("i8")}
        file.create_group(group).update(parts, shape=np.array([20, 30], "i4"), barcodes=np.array(["ACGT"] * 30, "S"))
        file[group]["features/id" if group == "matrix" else "genes"] = np.array(["gene"] * 20, "S")
    assert agrees(chunkbench, "in.h5", x.toarray())["data"]["array"] == group


def test_a_matrix_of_several_batches_and_bands(chunkbench):
    # One block holds over 2^19 values, and turning rows into columns takes two bands of 2^22.
    x = matrix(2300, 2000, 0.95, "u1")
    assert x.nnz > 1 << 22
    path = save(chunkbench, x, options={"data": {"chunks": (60000,)}, "indices": {"chunks": (40000,)}})
    flags = [path, "--read-chunks", "full", "--workloads", "slice:1:,:700"]
    expected = {"slice:1:,:700": x[1:, :700].data}
    [case] = check_sums(chunkbench.measure(*flags, "--in-place"), expected)
    with h5py.File(path) as file:
        stored = sum(part.id.get_storage_size() for part in file["X"].values())
    assert stored <= case["samples"][0]["bytes_read"] < stored + 40000, "each chunk is fetched once"
    result = chunkbench.measure(path, "--encoding", "csc", "--work-dir", "kept", "--workloads", "slice:3,3")
    copy = opened(measured(result)[-1]["location"])
    right = x.tocsc()
    for part in "data", "indices", "indptr":
        np.testing.assert_array_equal(copy[part], getattr(right, part))


def changed(values, place, value):
    values = values.astype("i8")
    values[place] = value
    return values


BROKEN = {
    "X/indptr decreases": {"indptr": changed(M.indptr, 9, 1)},
    "overflowed int32": {"indptr": changed(M.indptr, np.s_[9:], -(2**31) + 5).astype("i4")},
    "X/indptr starts at 1": {"indptr": changed(M.indptr, np.s_[:2], 1)},
    "X/indptr ends at 999": {"indptr": changed(M.indptr, -1, 999)},
    "X/indptr has 30 elements": {"indptr": M.indptr[:-1]},
    "X/indptr holds float64": {"indptr": M.indptr.astype("f8")},
    "X/indices holds an index of 20": {"indices": changed(M.indices, 50, 20)},
    "X/indices holds an index that is negative": {"indices": changed(M.indices, 50, -1)},
    "negative or huge": {"indices": changed(M.indices, 50, 2**32 + 1)},
    "X/indices has 9 elements": {"indices": M.indices[:9]},
    "X/data has 2 axes": {"data": M.data[:, None]},
    "bool": {"data": M.data > 0},
    "overflows uint8": {"data": np.full(M.nnz, 200, "u1"), "indices": M.indices * 0},
}


@pytest.mark.parametrize("says", BROKEN)
def test_a_broken_matrix_is_refused_by_its_part(chunkbench, says):
    path = save(chunkbench, M, **BROKEN[says])
    refused(chunkbench, path, says=says)
    refused(chunkbench, path, "--in-place", says=says)


def test_a_matrix_that_lacks_a_part_or_a_shape(chunkbench):
    path = save(chunkbench, M)
    with h5py.File(path, "a") as file:
        del file["X/indices"]
    refused(chunkbench, path, says="has no `indices`")
    path = save(chunkbench, M)
    with h5py.File(path, "a") as file:
        file["X"].attrs["shape"] = [30, -20]
    refused(chunkbench, path, says="no valid shape")
