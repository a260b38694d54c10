"""What the conventions tell `inspect` and `run`: the default array, MATLAB's matrices, and why reading is slow."""

import json
import shlex

import anndata
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import xarray
import zarr

pytestmark = pytest.mark.filterwarnings("ignore")
DEPTH = np.arange(54.0).reshape(6, 9)
X = np.arange(9.0)
Y = np.arange(6.0)


def inspect(chunkbench, *args):
    found = json.loads(chunkbench("inspect", *args, "--json").stdout)
    return {array["path"]: array for array in found["arrays"]}, found["warnings"]


def read_all(chunkbench, *args):
    """The array that `run` chooses, and the sum of its values."""
    [row] = chunkbench.rows(*args, "--in-place", "--workloads", "read_all")
    data = json.loads((chunkbench.folder / "result.json").read_text())["data"]
    return data["array"], float(row["answer_sum"])


def save(dataset, path):
    if path.suffix == ".nc":
        dataset.to_netcdf(path)
    else:
        dataset.to_zarr(path, zarr_format=int(path.stem))


GRIDS = {
    "coordinate": xarray.Dataset({"depth": (("Y", "X"), DEPTH)}, {"X": X, "Y": Y}),
    "bare dimension": xarray.Dataset({"depth": (("Y", "X"), DEPTH)}),
    "curved grid": xarray.Dataset({"depth": (("j", "i"), DEPTH)}, {"X": (("j", "i"), DEPTH + 1)}),
    "bounds": xarray.Dataset(
        {"depth": (("Y", "X"), DEPTH), "edges": (("X", "side"), np.ones((9, 2)))}, {"X": ("X", X, {"bounds": "edges"})}
    ),
}


@pytest.mark.parametrize(
    ("grid", "name"),
    [
        ("coordinate", "a.nc"),
        ("coordinate", "2.zarr"),
        ("coordinate", "3.zarr"),
        ("bare dimension", "a.nc"),
        ("curved grid", "a.nc"),
        ("curved grid", "2.zarr"),
        ("bounds", "a.nc"),
        ("bounds", "3.zarr"),
    ],
)
def test_a_coordinate_called_x_is_not_the_default(chunkbench, tmp_path, grid, name):
    save(GRIDS[grid], tmp_path / name)
    assert read_all(chunkbench, name) == ("depth", DEPTH.sum())


def test_x_stays_the_default_where_it_is_the_data(chunkbench, tmp_path):
    xarray.Dataset({"X": (("a", "b"), DEPTH), "other": (("a", "b"), DEPTH + 1)}).to_netcdf(tmp_path / "a.nc")
    with h5py.File(tmp_path / "features.h5", "w") as file:
        file.update(X=DEPTH, Y=Y)
    with h5py.File(tmp_path / "grid.h5", "w") as file:
        file.update(X=X, Y=Y, Z=DEPTH)
    for name, array in ("a.nc", "X"), ("features.h5", "X"), ("grid.h5", "Z"):
        assert read_all(chunkbench, name) == (array, DEPTH.sum())


def test_several_variables_beside_a_coordinate_x_are_listed(chunkbench, tmp_path):
    GRIDS["coordinate"].assign(salt=lambda it: it.depth).to_netcdf(tmp_path / "a.nc")
    stderr = chunkbench("run", "a.nc", code=2).stderr
    assert all(word in stderr for word in ("X is a coordinate", "depth (6x9)", "salt (6x9)"))


SPARSE = scipy.sparse.random(30, 8, 0.2, "csc", rng=0)


@pytest.mark.parametrize(
    ("matrix", "kind", "dtype"),
    [
        (SPARSE, "double", "float64"),
        ((SPARSE > 0.5).astype("u1"), "logical", "uint8"),
        (scipy.sparse.csc_matrix((30, 8)), "double", "float64"),
        (scipy.sparse.csc_matrix((30, 8), dtype="u1"), "logical", "uint8"),
    ],
)
def test_a_sparse_matrix_of_matlab_is_read(chunkbench, tmp_path, matrix, kind, dtype):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        group = file.create_group("A")
        group.attrs.update(MATLAB_class=np.bytes_(kind), MATLAB_sparse=np.uint64(30))
        group["jc"] = matrix.indptr.astype("u8")
        if matrix.nnz:
            group.update(data=matrix.data, ir=matrix.indices.astype("u8"))
    [(path, array)] = inspect(chunkbench, "a.mat")[0].items()
    facts = [array[name] for name in ("shape", "encoding", "dtype", "stored_values")]
    assert (path, facts) == ("A", [[30, 8], "csc", dtype, matrix.nnz])
    for how in ["--in-place"], ["--encoding", "csr", "dense"]:
        for row in chunkbench.rows("a.mat", *how, "--workloads", "slice:3:20,1:5"):
            assert float(row["answer_sum"]) == pytest.approx(matrix[3:20, 1:5].sum())


def test_anndata_names_its_axes(chunkbench, tmp_path):
    x = scipy.sparse.random(5, 4, 0.5, "csr", rng=0)
    parts = {"obsm": {"X": np.ones((5, 2))}, "varm": {"a": np.ones((4, 2))}, "obsp": {"a": x @ x.T}}
    cells = anndata.AnnData(x, layers={"a": x.toarray()}, uns={"X": np.ones((5, 4))}, **parts)
    cells.raw = cells
    cells.write_h5ad(tmp_path / "a.h5ad")
    expected = dict.fromkeys(["X", "layers/a", "raw/X"], ("obs", "var"))
    expected |= {"obsm/X": ("obs", ""), "varm/a": ("var", ""), "raw/varm/a": ("var", ""), "obsp/a": ("obs", "obs")}
    arrays, _ = inspect(chunkbench, "a.h5ad")
    assert {path: tuple(array["axes"]) for path, array in arrays.items() if array["axes"]} == expected


def test_genes_on_csr_are_a_warning_whose_command_measures_csc(chunkbench, tmp_path):
    anndata.AnnData(scipy.sparse.random(300, 400, 0.05, "csr", "f4", rng=0)).write_h5ad(tmp_path / "a.h5ad")
    assert inspect(chunkbench, "a.h5ad", "--workloads", "sum_axis0")[1] == []
    [warning] = inspect(chunkbench, "a.h5ad", "--workloads", "sum_axis0", "take:1:5")[1]
    assert (warning["code"], warning["array"]) == ("high-amplification", "X")
    assert "take:1:5" in warning["reason"] and "CSR" in warning["reason"]
    cases = chunkbench.measure(*shlex.split(warning["command"])[2:])["cases"]
    assert "csc" in {case["layout"]["encoding"] for case in cases if case["samples"]}
    assert "No warnings" not in chunkbench("inspect", "a.h5ad", "--workloads", "take:1:5").stdout


def test_series_from_maps_are_a_warning(chunkbench, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.ones((20, 30, 30), "f4"), chunks=(1, 30, 30))
    [warning] = inspect(chunkbench, "a.zarr", "--workloads", "window:-1x1x1", "window:1x-1x-1")[1]
    assert warning["code"] == "high-amplification" and "900x" in warning["reason"]


@pytest.mark.parametrize(("steps", "codes"), [(1, ["padded-chunks"]), (100, []), (129, [])])
def test_chunks_that_are_mostly_padding_are_a_warning(chunkbench, tmp_path, steps, codes):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, length in {"time": None, "y": 50, "x": 50}.items():
            file.createDimension(name, length)
        file.createVariable("temp", "f4", ("time", "y", "x"), chunksizes=(128, 25, 25))[:] = np.ones((steps, 50, 50))
    zarr.create_array(tmp_path / "a.zarr", shape=(steps, 50, 50), dtype="f4", chunks=(128, 25, 25))
    for name in "a.nc", "a.zarr":
        arrays, warnings = inspect(chunkbench, name)
        assert len(arrays) == 1 and [warning["code"] for warning in warnings] == codes
        assert all("128x25x25" in it["reason"] and "1.22 MiB" in it["reason"] for it in warnings)


@pytest.mark.parametrize("name", ["a.nc", "3.zarr"])
def test_a_coordinate_in_thousands_of_chunks_is_a_warning(chunkbench, tmp_path, name):
    series = np.arange(1200.0)
    data = xarray.Dataset({"tas": (("time", "site"), np.ones((1200, 4))), "flag": ("time", series)}, {"time": series})
    # Only a coordinate is warned of. One format shows that, and a Zarr array takes long to write in so many chunks.
    for variable in ["time", "flag"] if name == "a.nc" else ["time"]:
        data[variable].encoding = {"chunksizes" if name == "a.nc" else "chunks": (1,)}
    save(data, tmp_path / name)
    arrays, [warning] = inspect(chunkbench, name, "--array", "/")
    assert sorted(arrays) == ["flag", "tas", "time"]
    assert (warning["code"], warning["array"]) == ("fragmented-coordinate", "time")
    assert "1,200 chunks of 8 B" in warning["reason"]
    assert chunkbench.measure(*shlex.split(warning["command"])[2:])["data"]["array"] == "time"
