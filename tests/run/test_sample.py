"""A large INPUT is measured on a part of its real values, and the result says which."""

import anndata
import h5py
import numpy as np
import pytest
from support.arrays import check_sums, matrix, opened, refused, write_sparse
from support.results import measured

# Each value says where it came from.
X = np.arange(400 * 200, dtype="i4").reshape(400, 200)


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=(10, 10))
    return tmp_path / "in.h5"


def sampled(chunkbench, path, size, *flags):
    """The result, and the part as the last layout holds it."""
    result = chunkbench.measure(path, "--sample", size, "--format", "hdf5", "--work-dir", "kept", *flags)
    assert {case["basis"] for case in result["cases"]} == {"sampled"}
    return result, anndata.io.read_elem(opened(measured(result)[-1]["location"]))


def test_a_part_is_real_rows_from_all_along_the_array(chunkbench, path):
    result, part = sampled(chunkbench, path, "64KB", "--workloads", "sum_axis0")
    rows = part[:, 0] // 200
    np.testing.assert_array_equal(part, X[rows])
    assert len(set(rows)) == 80 and rows[0] == 0 and rows[-1] > 350
    check_sums(result, {"sum_axis0": part})
    assert result["data"]["sampled"] == "80x200 of 400x200: 80 of 400 along axis 0, in 8 evenly spaced bands"
    assert result["data"]["sampled"] in chunkbench("report", "result.json").stdout


@pytest.mark.parametrize(
    ("workload", "shape"),
    [("window:1x-1", (80, 200)), ("window:-1x1", (400, 40)), ("take:1:5", (400, 40)), ("slice::,3", (400, 40))],
)
def test_the_axis_that_a_workload_runs_along_is_spared(chunkbench, path, workload, shape):
    _, part = sampled(chunkbench, path, "64KB", "--workloads", workload)
    assert part.shape == shape
    np.testing.assert_array_equal(part, X[np.ix_(part[:, 0] // 200, part[0])])


def test_a_slice_keeps_its_own_values(chunkbench, path):
    result, _ = sampled(chunkbench, path, "64KB", "--workloads", "slice:100:150,20:60")
    check_sums(result, {"slice:100:150,20:60": X[100:150, 20:60]})
    refused(chunkbench, path, "--sample", "64KB", "--workloads", "slice:390:395,190:195", says="raise --sample")


def test_an_input_that_fits_is_not_sampled(chunkbench, path):
    for flags in ["1MB", "--workloads", "read_all"], ["64KB", "--in-place", "--workloads", "window:1x-1:4"]:
        result = chunkbench.measure(path, "--sample", *flags)
        assert not result["data"].get("sampled") and {case["basis"] for case in result["cases"]} == {"measured"}


def test_in_place_the_part_is_the_start(chunkbench, path):
    result = chunkbench.measure(path, "--sample", "64KB", "--in-place", "--workloads", "sum_axis0")
    check_sums(result, {"sum_axis0": X[:80]})
    assert "the first 80 of 400" in result["data"]["sampled"]


def save_numbered(path, format):
    """A matrix whose values say their row, and whose later rows are ten times as full."""
    x = np.vstack([matrix(200, 200, 0.05).toarray(), matrix(200, 200, 0.5).toarray()])
    x = (x > 0) * (X + 1)
    with h5py.File(path, "w") as file:
        write_sparse(file.create_group("X"), type(matrix())(x).asformat(format), {"data": {"chunks": (500,)}})
    return x


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize(("workload", "spared"), [("take:0:5", 1), ("window:-1x1", 0)])
def test_a_sparse_part_keeps_its_values_and_density(chunkbench, path, format, workload, spared):
    x = save_numbered(path, format)
    _, part = sampled(chunkbench, path, "40KB", "--encoding", format, "--workloads", workload)
    assert part.shape[spared] == x.shape[spared] and 30000 < 8 * part.nnz <= 40000
    assert part.nnz / np.prod(part.shape) == pytest.approx(np.mean(x > 0), rel=0.1)
    entries = part.tocoo()
    np.testing.assert_array_equal(np.divmod(entries.data - 1, 200)[spared], entries.coords[spared])
    assert np.isin(entries.data, x).all() and len(set(entries.data)) == part.nnz


def test_sparse_rows_that_are_cut_in_place_are_normalised_as_cut(chunkbench, path):
    x = save_numbered(path, "csr")
    flags = ["--in-place", "--sample", "10KB", "--slice-obs", 300, "--workloads", "normalize_log1p_slice"]
    result = chunkbench.measure(path, *flags)
    rows, columns = result["data"]["shape"]
    assert columns < 200
    totals = x[:rows, :columns].sum(1, keepdims=True)
    check_sums(result, {"normalize_log1p_slice": np.log1p(x[:rows, :columns] / totals.clip(1) * 1e4).mean(0)})
