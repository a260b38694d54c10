"""`inspect` warns of arrays that disagree on an axis's length, where their library fails or pads them."""

import json

import anndata
import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

pytestmark = pytest.mark.filterwarnings("ignore")


def warnings(chunkbench, name, code):
    found = json.loads(chunkbench("inspect", name, "--json", "--strict", code=code).stdout)["warnings"]
    return [(warning["code"], warning["array"]) for warning in found]


@pytest.mark.parametrize("version", [2, 3])
def test_an_append_that_was_cut_off(chunkbench, tmp_path, version):
    def fields(steps):
        return xarray.Dataset({"rain": (("day", "x"), np.ones((steps, 3)))}, {"day": np.arange(steps)})

    path = tmp_path / "in.zarr"
    xarray.DataTree.from_dict({"long": fields(9), "short": fields(5)}).to_zarr(path, zarr_format=version)
    assert warnings(chunkbench, path, 0) == []
    zarr.open_array(path / "short/day").append(np.arange(5, 7))
    zarr.consolidate_metadata(path)
    with pytest.raises(ValueError, match="conflicting sizes"):
        xarray.open_zarr(path, group="short")
    assert warnings(chunkbench, path, 1) == [("mismatched-axis", "short/rain")]


def test_a_short_netcdf_variable_has_a_warning_of_its_own(chunkbench, tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("day", None)
        file.createVariable("day", "i4", "day")[:] = range(5)
        file.createVariable("rain", "f4", "day")[:3] = 1
    assert warnings(chunkbench, "in.nc", 1) == [("short-variable", "rain")]


def test_a_layer_with_other_cells(chunkbench, tmp_path):
    cells = anndata.AnnData(np.ones((6, 4)))
    cells.raw = anndata.AnnData(np.ones((6, 9)))
    cells.write_h5ad(tmp_path / "in.h5ad")
    assert warnings(chunkbench, "in.h5ad", 0) == []
    with h5py.File(tmp_path / "in.h5ad", "a") as file:
        anndata.io.write_elem(file["layers"], "counts", np.ones((5, 4)))
    with pytest.raises(ValueError, match="shape"):
        anndata.read_h5ad(tmp_path / "in.h5ad")
    assert warnings(chunkbench, "in.h5ad", 1) == [("mismatched-axis", "layers/counts")]


def test_strict_fails_on_every_warning_that_is_not_allowed(chunkbench):
    # 1,000 chunks of four bytes are tiny, and the second array's one chunk is nearly all padding.
    group = zarr.open_group(chunkbench.folder / "a.zarr", mode="w")
    group.create_array("tiny", shape=(1000,), chunks=(1,), dtype="f4")
    group.create_array("padded", shape=(10,), chunks=(100_000,), dtype="f4")
    assert warnings(chunkbench, "a.zarr", 1) == [("tiny-chunks", "tiny"), ("padded-chunks", "padded")]

    chunkbench("inspect", "a.zarr", "--strict", "--allow", "tiny-chunks", code=1)
    chunkbench("inspect", "a.zarr", "--strict", "--allow", "padded-chunks", code=1)
    chunkbench("inspect", "a.zarr", "--strict", "--allow", "tiny-chunks", "--allow", "Padded-Chunks")
    chunkbench("inspect", "--strict", "--allow", "tiny-chunks,padded-chunks", "a.zarr")
    misspelt = chunkbench("inspect", "a.zarr", "--strict", "--allow", "tiny-chunk", code=2)
    assert "tiny-chunks" in misspelt.stderr
