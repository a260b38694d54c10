"""Untidy sets of netCDF files are joined, and compared with what xarray makes of them."""

import netCDF4
import numpy as np
import pytest
import xarray
from support.archives import concat, days, save
from support.binary import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")
CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


def joined(chunkbench, output, *flags, source="in"):
    """The result as xarray reads it, and the notes. xarray must also have judged within the command."""
    done = chunkbench("apply", source, output, *flags)
    assert "and by xarray" in done.stdout, done.stdout
    path = chunkbench.folder / output
    return xarray.load_dataset(path, engine="zarr" if path.is_dir() else "netcdf4"), done.stderr


@pytest.mark.parametrize("output", ["out.zarr", "out.nc"])
def test_a_tree_of_packed_files_in_four_formats(chunkbench, tmp_path, output):
    variables = []
    for name in ("rain", "snowfall"):
        parts = []
        for number, form in enumerate([*CLASSIC, "NETCDF4"]):
            packing = {
                "dtype": "i2",
                "scale_factor": 0.001 * (number + 1),
                "add_offset": 3.0 * number,
                "_FillValue": -9,
            }
            part = days(3 * number + 5 * (number == 3), 3, name).drop_vars("label")
            part[name][0, 0, 0] = np.nan
            part = part.assign_coords(lon=part["lon"].astype("f4").astype("f8") if number else part["lon"])
            path = tmp_path / f"in/{name}/{2030 - number}/data.nc"
            parts.append(xarray.load_dataset(save(part, path, format=form, engine="netcdf4", encoding={name: packing})))
        variables.append(concat(parts))
    (tmp_path / "in/README.txt").write_text("Read me.")
    result, notes = joined(chunkbench, output, "--concat", "time", "--chunks", "time=-1,lat=2,lon=2")
    xarray.testing.assert_identical(result, xarray.merge(variables, compat="equals"))
    assert all(word in notes for word in ("README.txt", "unpacked to float64", "by rounding", "6 days between"))


def test_snapshots_are_stacked_in_the_order_of_their_times(chunkbench, tmp_path):
    whole = days(0, 3)[["rain"]]
    for step, name in enumerate("cab"):
        save(whole.isel(time=step), tmp_path / f"in/{name}.nc")
    xarray.testing.assert_identical(joined(chunkbench, "out.zarr", "--concat", "time")[0], whole)


@pytest.mark.parametrize(("key", "order"), [("member", [1, 2, 0]), ("file-name", [0, 1, 2])])
def test_members_are_stacked_in_the_order_that_is_named(chunkbench, tmp_path, key, order):
    members = [days(0, 2)[["rain"]] + number for number in range(3)]
    for member, name, label in zip(members, ["r2", "r9", "r10"], [3, 1, 2]):
        save(member.assign_attrs(member=label) if key == "member" else member, tmp_path / f"in/{name}.nc")
    result, _ = joined(chunkbench, "out.nc", "--concat", "run", "--order-by", key)
    xarray.testing.assert_equal(result, xarray.concat([members[index] for index in order], "run"))


def test_texts_of_two_lengths_are_refused_with_a_fix(chunkbench, tmp_path):
    for day, name in enumerate(["a", "bb"]):
        dataset = xarray.Dataset({"name": ("time", [name])}, {"time": [day]})
        dataset.to_netcdf(tmp_path / f"old{day}.nc", format="NETCDF3_64BIT")
        xarray.load_dataset(tmp_path / f"old{day}.nc").drop_encoding().to_netcdf(tmp_path / f"new{day}.nc")
    assert "drop_encoding" in chunkbench("apply", "old*.nc", "out.zarr", "--concat", "time", code=2).stderr
    chunkbench("apply", "new*.nc", "out.zarr", "--concat", "time")
    assert xarray.open_zarr(tmp_path / "out.zarr")["name"].values.tolist() == ["a", "bb"]


def test_a_constant_that_varies_is_stacked(chunkbench, tmp_path):
    parts = [days(2 * number, 2).assign(height=float(number)) for number in range(2)]
    for number, part in enumerate(parts):
        save(part, tmp_path / f"in/{number}.nc")
    result, _ = joined(chunkbench, "out.zarr", "--concat", "time")
    xarray.testing.assert_equal(result, xarray.concat(parts, "time", data_vars="different", compat="equals"))


def test_one_shape_covers_a_staggered_grid(chunkbench, tmp_path):
    grids = {"T": (("y", "x"), np.ones((8, 8))), "U": (("y", "x_edge"), np.ones((8, 9)))}
    save(xarray.Dataset(grids, {"y": np.arange(8)}), tmp_path / "in.nc")
    result, _ = joined(chunkbench, "out.zarr", "--chunks", "y=2,x=4,x_edge=3", source="in.nc")
    assert [result[name].encoding["chunks"] for name in ("T", "U", "y")] == [(2, 4), (2, 3), (8,)]
    assert "no array has" in chunkbench("apply", "in.nc", "other.zarr", "--chunks", "y=2,z=4", code=2).stderr


def assert_same_variables(old, new):
    with netCDF4.Dataset(old) as expected, netCDF4.Dataset(new) as found:
        assert list(found.variables) == list(expected.variables) and found.ncattrs() == expected.ncattrs()
        for name, variable in expected.variables.items():
            for each in (variable, found[name]):
                each.set_auto_maskandscale(False)
            assert (found[name].dimensions, found[name].dtype) == (variable.dimensions, variable.dtype)
            np.testing.assert_array_equal(found[name][...], variable[...])
            np.testing.assert_equal(vars(found[name]), vars(variable))


@pytest.mark.parametrize("form", CLASSIC)
def test_netcdf3_reads_as_netcdf4_reads_it(chunkbench, tmp_path, form):
    with netCDF4.Dataset(tmp_path / "in.nc", "w", format=form) as file:
        file.title = "classic"
        for name, length in [("time", None), ("x", 3)]:
            file.createDimension(name, length)
        types = ["i1", "i2", "i4", "f4", "f8"] + ["u1", "u2", "u4", "i8", "u8"] * form.endswith("DATA")
        for dtype in types:
            file.createVariable(f"record_{dtype}", dtype, ("time", "x"))[:] = np.arange(15).reshape(5, 3)
            file.createVariable(f"fixed_{dtype}", dtype, "x").setncattr("limits", np.array([1, 9], dtype))
            file[f"fixed_{dtype}"][:] = [7, 8, 9]
        file.createVariable("text", "S1", ("time", "x"))[:] = np.full((5, 3), b"a")
        file.createVariable("single", "f8")[...] = 2.5
    assert "and by xarray" in chunkbench("apply", "in.nc", "out.nc").stdout
    assert_same_variables(tmp_path / "in.nc", tmp_path / "out.nc")
    chunkbench.measure("in.nc", "--array", "record_f4", "--in-place")

    whole = (tmp_path / "in.nc").read_bytes()
    for length in (6, 40, len(whole) - 9):
        (tmp_path / "cut.nc").write_bytes(whole[:length])
        assert "cut.nc" in chunkbench("apply", "cut.nc", "cut.zarr", code=2).stderr


def test_public_netcdf3_files(chunkbench, tmp_path, without_python):
    corpus = ROOT.parent / "shared/corpus"
    if not corpus.is_dir():
        pytest.skip("../shared/corpus is missing")
    files = [path for path in sorted(corpus.rglob("*")) if path.is_file() and path.read_bytes()[:3] == b"CDF"]
    assert files
    for number, path in enumerate(files):
        chunkbench("apply", path, f"{number}.nc")
        assert_same_variables(path, tmp_path / f"{number}.nc")


def test_a_value_outside_its_valid_range_never_becomes_data(chunkbench, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(2):
        with netCDF4.Dataset(tmp_path / f"in/{number}.nc", "w") as file:
            file.createDimension("time", 2)
            file.createVariable("time", "i4", "time")[:] = [2 * number, 2 * number + 1]
            file.createVariable("q", "i2", "time", fill_value=-99)[:] = [5, -5]
            file["q"].setncatts({"scale_factor": 0.5 + number, "valid_range": np.array([0, 200], "i2")})
    assert "variable[:] = variable[:]" in chunkbench("apply", "in", "out.nc", "--concat", "time", code=3).stderr
    for path in (tmp_path / "in").iterdir():
        with netCDF4.Dataset(path, "a") as file:
            file["q"][:] = file["q"][:]
    chunkbench("apply", "in", "out.nc", "--concat", "time")
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert file["q"][:].tolist() == [2.5, None, 7.5, None]
