"""`tune` keeps its limits for the whole dataset, advises only what `apply` takes, and says what else changes."""

import json

import anndata
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from support.apply import fields, write_maps
from support.tuning import BY_REQUESTS, FULL_SEARCH, SHORT_SEARCH

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
NATIVE = ["--reader", "native"]


def tune(chunkbench, *arguments):
    """What it prints, on one line, and its advice."""
    said = chunkbench("tune", *arguments, "--output", "result.json").stdout
    return " ".join(said.split()), json.loads((chunkbench.folder / "result.json").read_text())["advice"]


def files_in(folder):
    return sum(path.is_file() for path in folder.rglob("*"))


@pytest.mark.parametrize("version", [2, 3])
def test_the_limit_on_objects_counts_labels_and_tables(chunkbench, tmp_path, version):
    root = zarr.create_group(tmp_path / "in.zarr", zarr_format=version)
    image = np.random.default_rng(0).integers(0, 64, (1024, 1024), dtype="u2")
    root.create_array("image", data=image, chunks=(128, 128))
    root.create_array("labels", data=image[:256, :256].astype("u1"), chunks=(16, 16))
    root.create_array("table/area", data=np.arange(1000.0), chunks=(10,))
    flags = ["in.zarr", "--array", "image", *NATIVE, *SHORT_SEARCH]
    tune(chunkbench, *flags, "--max-objects", 30, "--apply", "out.zarr")
    assert files_in(tmp_path / "out.zarr") <= 30
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr/labels"), image[:256, :256])
    assert "--max-objects" in chunkbench("tune", *flags, "--max-objects", 7, "--apply", "few.zarr", code=2).stderr
    assert not (tmp_path / "few.zarr").exists()


def test_the_default_size_limit_holds_however_large_the_gain(chunkbench, tmp_path):
    values = np.random.default_rng(0).integers(0, 2**18, (1000, 1000)).astype("i4")
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=values, chunks=(10, 1000), compression="gzip", shuffle=True)
    flags = ["--chunks", "-1x100", "--codec", "none", "shuffle+gzip:4", "--workloads", "window:-1x1:4"]
    said, _ = tune(chunkbench, "in.h5", *flags, *NATIVE, *FULL_SEARCH, "--apply", "out.h5")
    assert values.nbytes > 1.25 * (tmp_path / "in.h5").stat().st_size >= (tmp_path / "out.h5").stat().st_size
    assert "To allow it, add --max-size" in said


def test_an_unlimited_axis_keeps_chunks_and_its_coordinate_gets_few(chunkbench, tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("part", 6)
        file.createVariable("time", "f8", ("time",), chunksizes=(16,))[:] = np.arange(20_000)
        file.createVariable("v", "f4", ("time", "part"), chunksizes=(16, 6))[:] = np.ones((20_000, 6))
    flags = ["--workloads", "read_all", "--read-chunks", "default", *NATIVE, *SHORT_SEARCH]
    tune(chunkbench, "in.nc", *flags, "--apply", "out.nc")
    cases = json.loads((tmp_path / "result.json").read_text())["cases"]
    assert all(case["layout"]["chunks"] != "contiguous" for case in cases)
    with xr.open_dataset(tmp_path / "out.nc") as written:
        assert written.time.encoding["chunksizes"] == (20_000,) and written.encoding["unlimited_dims"] == {"time"}


def test_the_answer_of_apply_is_short_and_names_the_usual_read_that_gets_slower(chunkbench, tmp_path):
    write_maps(tmp_path / "in.nc", fields())
    flags = ["--array", "rain", "--chunks", "-1x8x8", "--read-chunks", "default", "--workloads", "window:time=-1:1"]
    ended = chunkbench("tune", "in.nc", *flags, *BY_REQUESTS, *SHORT_SEARCH, "--apply", "out.nc")
    lines = ended.stdout.splitlines()
    assert len(lines) + len(ended.stderr.splitlines()) <= 25 and lines[0].startswith("Wrote out.nc. Measured")
    assert ended.stdout.count("chunks time=24,lat=8,lon=8") == 1
    assert any("a map" in line and "slower" in line for line in lines)


def test_csc_comes_with_its_drawbacks_and_raw_is_not_forgotten(chunkbench, tmp_path):
    cells = anndata.AnnData(scipy.sparse.random(3000, 1000, 0.05, "csr", "f4", rng=0))
    cells.raw = cells
    cells.write_h5ad(tmp_path / "cells.h5ad")
    genes = ["cells.h5ad", "--workloads", "window:-1x1:4", *NATIVE, *SHORT_SEARCH]
    said, advice = tune(chunkbench, *genes)
    assert {array["array"]: array["layout"]["encoding"] for array in advice["arrays"]} == {"X": "csc", "raw/X": "csc"}
    assert "concat_on_disk" in said and "--array raw/X" in tune(chunkbench, *genes, "--array", "X")[0]
    assert "reading cells (rows) is slow" in chunkbench("apply", "cells.h5ad", "out.h5ad", "--encoding", "csc").stderr


def test_a_matrix_that_is_only_loaded_whole_keeps_its_encoding(chunkbench, tmp_path):
    anndata.AnnData(scipy.sparse.random(3000, 1000, 0.05, "csr", "f4", rng=0)).write_h5ad(tmp_path / "cells.h5ad")
    tune(chunkbench, "cells.h5ad", "--workloads", "read_all", "--sparse-chunks", 8192, *NATIVE, *FULL_SEARCH)
    cases = json.loads((tmp_path / "result.json").read_text())["cases"]
    assert {case["layout"]["encoding"] for case in cases} == {"csr"}
