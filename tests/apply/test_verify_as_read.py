"""`verify` agrees with the datasets' own libraries where the stored bytes would mislead."""

import json
import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray
import zarr
from support.binary import WITH_PYTHON
from support.hdf5_files import GRID

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize(
    ("units", "days", "calendars"),
    [
        ("days since 1900-01-01", [0, 5], [None, "proleptic_gregorian"]),
        ("days since 1900-01-01", [-200_000, 5], [None, "proleptic_gregorian"]),
        ("days since 1000-01-01", [365_000, 365_001], [None, "proleptic_gregorian"]),
        ("days since 1000-01-01", [365_000, 365_001], ["proleptic_gregorian", "standard"]),
        ("days since 1000-01-01", [365_000, 365_001], ["gregorian", None]),
        ("days since 2000-01-01", [0, 90], ["noleap", "365_day"]),
        ("days since 2000-01-01", [0, 90], [None, "noleap"]),
    ],
)
def test_two_calendars_are_the_same_if_xarray_finds_the_same_dates(chunkbench, tmp_path, units, days, calendars):
    def times(calendar):
        return xarray.Dataset(
            coords={"t": ("t", days, {"units": units} | ({"calendar": calendar} if calendar else {}))}
        )

    def dates(name):
        coder = xarray.coders.CFDatetimeCoder(use_cftime=True)
        return [date.isoformat() for date in xarray.open_dataset(tmp_path / name, decode_times=coder)["t"].values]

    times(calendars[0]).to_netcdf(tmp_path / "a.nc")
    times(calendars[1]).to_zarr(tmp_path / "b.zarr")
    differ = dates("a.nc") != dates("b.zarr")
    for pair in ("a.nc", "b.zarr"), ("b.zarr", "a.nc"):
        assert ("calendar" in chunkbench("verify", *pair, code=int(differ)).stdout) == differ


def unconsolidated(path):
    return zarr.open_group(path, use_consolidated=False)


# Each changes a store behind its consolidated metadata.
LATER_CHANGES = {
    "rain: shape": lambda path: unconsolidated(path)["rain"].append(GRID),
    "rain: attribute units": lambda path: unconsolidated(path)["rain"].attrs.update(units="m"),
    "snow: node": lambda path: shutil.rmtree(path / "snow"),
    "rain: chunks": lambda path: replace(path, "rain", chunks=(3, 3)),
}


def replace(path, name, **options):
    old = unconsolidated(path)[name]
    axes = {"dimension_names": old.metadata.dimension_names} if old.metadata.zarr_format == 3 else {}
    options |= {"attributes": dict(old.attrs), "fill_value": old.fill_value, "overwrite": True}
    unconsolidated(path).create_array(name, data=old[...], **axes, **options)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("expected", LATER_CHANGES)
def test_stale_consolidated_metadata_is_a_difference_and_no_input(chunkbench, tmp_path, expected, version):
    fields = xarray.Dataset({name: (("t", "x"), GRID, {"units": "mm"}) for name in ["rain", "snow"]})
    fields.to_zarr(tmp_path / "stale", zarr_format=version, consolidated=True)
    LATER_CHANGES[expected](tmp_path / "stale")
    for name in "twin", "fresh":
        shutil.copytree(tmp_path / "stale", tmp_path / name)
    assert "zarr.consolidate_metadata" in chunkbench("apply", "stale", "out.zarr", code=2).stderr
    zarr.consolidate_metadata(tmp_path / "fresh")
    chunkbench("apply", "fresh", "out.zarr")
    chunkbench("verify", "stale", "twin")
    assert f"{expected}, by OLD's stale" in chunkbench("verify", "stale", "fresh", code=1).stdout
    assert f"{expected}, by NEW's stale" in chunkbench("verify", "fresh", "stale", code=1).stdout


def test_an_array_that_the_consolidated_metadata_lacks_is_a_difference(chunkbench, tmp_path):
    xarray.Dataset({name: ("x", GRID[0]) for name in "ab"}).to_zarr(tmp_path / "old", zarr_format=2, consolidated=True)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    copy = json.loads((tmp_path / "new/.zmetadata").read_text())
    copy["metadata"] = {key: value for key, value in copy["metadata"].items() if not key.startswith("b/")}
    (tmp_path / "new/.zmetadata").write_text(json.dumps(copy))
    assert list(xarray.open_zarr(tmp_path / "new")) == ["a"]
    assert "an array only in OLD" in chunkbench("verify", "old", "new", code=1).stdout


def test_an_external_link_counts_by_what_it_leads_to(chunkbench, tmp_path):
    (tmp_path / "old").mkdir()
    with h5py.File(tmp_path / "old/main.h5", "w") as main, h5py.File(tmp_path / "old/part.h5", "w") as part:
        main["linked"] = h5py.ExternalLink("part.h5", "/data")
        part["back"] = h5py.ExternalLink("main.h5", "/")
        part["data/x"] = GRID
        part["unused"] = 1
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    with h5py.File(tmp_path / "new/part.h5", "a") as part:
        part["unused"][()] = 2
    chunkbench("verify", "old/main.h5", "new/main.h5")
    with h5py.File(tmp_path / "new/part.h5", "a") as part:
        part["data/x"][1, 2] = 0
    assert "linked/x: the value at [1, 2]" in chunkbench("verify", "old/main.h5", "new/main.h5", code=1).stdout
    (tmp_path / "new/part.h5").unlink()
    assert "missing in NEW" in chunkbench("verify", "old/main.h5", "new/main.h5", code=1).stdout


def write_references(path, pick, **options):
    """Regions of an array. Every way to write it puts the array at another address."""
    with h5py.File(path, "w", libver=options.pop("libver", None)) as file:
        file["padding"] = np.zeros(len(path.name) * 100)
        array = file.create_dataset("x", data=GRID, **options)
        file["to"] = np.array([pick(array)], h5py.regionref_dtype)
        file.attrs["to"] = array.ref
        del file["padding"]


def in_two_steps(array):
    space = array.id.get_space()
    space.select_hyperslab((2, 0), (1, 10))
    space.select_hyperslab((3, 0), (2, 10), op=h5py.h5s.SELECT_OR)
    return h5py.h5r.create(array.id, b".", h5py.h5r.DATASET_REGION, space)


def test_a_reference_counts_by_where_it_points(chunkbench, tmp_path):
    write_references(tmp_path / "old.h5", lambda array: array.regionref[2:5])
    write_references(tmp_path / "newest.h5", lambda array: array.regionref[2:5, :], libver="latest", chunks=(3, 3))
    write_references(tmp_path / "stepwise.h5", in_two_steps)
    write_references(tmp_path / "other.h5", lambda array: array.regionref[2:6])
    chunkbench("verify", "old.h5", "newest.h5")
    chunkbench("verify", "old.h5", "stepwise.h5")
    assert "to: the value at [0]" in chunkbench("verify", "old.h5", "other.h5", code=1).stdout
    write_references(tmp_path / "whole.h5", lambda array: array.regionref[...])
    write_references(tmp_path / "spelled out.h5", lambda array: array.regionref[0:12, 0:10])
    chunkbench("verify", "whole.h5", "spelled out.h5")


def annotated():
    """An object with every kind of element."""
    counts = scipy.sparse.csr_matrix(GRID % 3, dtype="f4")
    obs = pd.DataFrame(index=[f"cell{n}" for n in range(12)])
    obs["kind"] = pd.Categorical(["a", "b", None] * 4, ordered=True)
    obs["level"] = pd.Categorical([1, 2] * 6)
    obs["barcode"] = [f"é{n}" for n in range(12)]
    obs["kept"] = GRID[:, 0] > 50
    obs["reads"] = pd.array([1, None] * 6, "Int32")
    obs["doublet"] = pd.array([True, None] * 6, "boolean")
    cells = anndata.AnnData(counts, obs, layers={"dense": GRID}, obsp={"near": scipy.sparse.eye(12, format="csc")})
    cells.obsm = {"X_pca": GRID[:, :2] / 7, "frame": obs[["kept"]]}
    cells.uns = {
        "nothing": None,
        "numbers": {"int": 3, "float": 0.5, "narrow": np.float32(0.1), "flag": True, "nan": np.nan, "none": []},
        "texts": {"one": "é", "empty": "", "list": ["a", "bc"], "fixed": np.array(["a", "bc"])},
        "ranks": np.rec.fromarrays([["g1", "gene2"], [0.5, 1.5]], names="name,score"),
        "genes": np.array([("g1", "g22")], [("0", "O"), ("1", "O")]),
        "empty": {},
        "frame": pd.DataFrame({"a": [1, 2]}),
    }
    return cells


@pytest.mark.parametrize(("version", "has_raw"), [(2, False), (3, True)])
def test_anndatas_own_two_copies_are_the_same(chunkbench, tmp_path, version, has_raw):
    cells = annotated()
    if has_raw:
        cells.raw = cells.copy()
    cells.write_h5ad(tmp_path / "cells.h5ad", compression="gzip" if has_raw else None)
    anndata.io.write_elem(zarr.open_group(tmp_path / "elements.zarr", zarr_format=version), "/", cells)
    cells.write_zarr(zarr.storage.LocalStore(tmp_path / "cells.zarr"))
    for store in "elements.zarr", "cells.zarr":
        chunkbench("verify", "cells.h5ad", store)
        chunkbench("verify", store, "cells.h5ad")
    assert "and by anndata" in chunkbench("verify", "cells.zarr", "cells.h5ad", env=WITH_PYTHON).stdout


@pytest.mark.parametrize(
    ("units", "code"), [("days since 2000-01-01 00:00:00.000000", 0), ("days since 2000-01-02", 1)]
)
def test_units_of_time_count_by_what_they_mean(chunkbench, tmp_path, units, code):
    with_units = lambda units: xarray.Dataset(coords={"time": ("time", [0, 1], {"units": units, "calendar": "noleap"})})
    with_units("days since 2000-01-01").to_netcdf(tmp_path / "a.nc")
    with_units(units).to_zarr(tmp_path / "b.zarr")
    chunkbench("verify", "a.nc", "b.zarr", code=code)
