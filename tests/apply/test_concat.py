"""`--concat` is compared with what xarray makes of the decoded files."""

import resource

import netCDF4
import numpy as np
import pytest
import xarray
from support.binary import WITH_PYTHON

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
DAYS = "days since 2000-01-01"


def write(path, times, units=DAYS, dtype="i4", calendar="standard", seed=0, lat=(0, 1, 2), unlimited=True):
    """A file with packed values, bounds, a second time with gaps, texts, a constant and a group."""
    path.parent.mkdir(exist_ok=True, parents=True)
    random = np.random.default_rng(seed)
    times = np.array(times)
    with netCDF4.Dataset(path, "w") as file:
        file.title = "rain"
        for name, length in [("time", None if unlimited else len(times)), ("lat", len(lat)), ("side", 2)]:
            file.createDimension(name, length)
        file.createVariable("time", dtype, "time").setncatts({"units": units, "calendar": calendar, "bounds": "span"})
        file["time"][:] = times
        file.createVariable("span", dtype, ("time", "side"))[:] = np.stack([times, times + 1], 1)
        file.createVariable("seen", dtype, "time", fill_value=-99).setncatts({"units": units, "calendar": calendar})
        # cftime has no missing value.
        file["seen"][:] = np.ma.masked_where((np.arange(len(times)) == 0) & (calendar == "standard"), times)
        file.createVariable("lat", "f4", "lat")[:] = lat
        file.createVariable("height", "f8")[:] = 2
        file.createVariable("rain", "i2", ("time", "lat"), fill_value=-1, zlib=True).scale_factor = 0.5
        file["rain"][:] = random.integers(0, 99, (len(times), len(lat)))
        file.createVariable("label", str, "time")[:] = np.array([f"é{seed}{n}" for n in range(len(times))], object)
        file.createGroup("quality").createVariable("flag", "u1", ("lat", "time"))[:] = seed


def opened(path):
    return xarray.open_datatree(path, engine="zarr" if path.is_dir() else "netcdf4").load()


def joined(paths):
    """xarray's own join of files that are given in order."""
    trees = [opened(path) for path in paths]
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "equals"}
    groups = {g: xarray.concat([tree[g].to_dataset() for tree in trees], "time", **options) for g in trees[0].groups}
    return xarray.DataTree.from_dict(groups)


def check(chunkbench, source, paths, output="out.nc", **options):
    """Joins files, and gives the result's encoding of time."""
    chunkbench("apply", source, output, "--concat", "time", **options)
    result = opened(chunkbench.folder / output)
    xarray.testing.assert_identical(result, joined(paths))
    chunkbench("verify", source, output, "--concat", "time", **options)
    return result["time"].encoding["units"], result["time"].encoding["dtype"]


def check_against_xarray(chunkbench, paths, units, dtype):
    """Compares the join with the numbers that xarray stores for the same times in these units."""
    expected = joined(paths)
    for name in ["time", "span", "seen"]:
        expected[name].encoding.update(units=units, dtype=np.dtype(dtype))
    expected.to_zarr(chunkbench.folder / "xarray.zarr")
    chunkbench("verify", "in", "xarray.zarr", "--concat", "time")


def test_verify_joins_as_xarray_does(chunkbench, tmp_path):
    paths = [tmp_path / "in" / name for name in ["c.nc", "a.nc", "b.nc"]]
    for seed, (path, units) in enumerate(zip(paths, [DAYS, "days since 2000-02-28", "days since 2001-1-1 0:0:0"])):
        write(path, range(2 + seed), units, seed=seed)
    (tmp_path / "in/.hidden").write_text("not data")
    expected = joined(paths)
    expected.to_zarr(tmp_path / "all.zarr")
    assert "and by xarray" in chunkbench("verify", "in", "all.zarr", "--concat", "time", env=WITH_PYTHON).stdout
    assert "rain: shape" in chunkbench("verify", "in/[ab].nc", "all.zarr", "--concat", "time", code=1).stdout
    expected["quality/flag"].values[1, 7] = 9
    expected.to_zarr(tmp_path / "all.zarr", mode="w")
    found = chunkbench("verify", "in/*.nc", "all.zarr", "--concat", "time", code=1).stdout
    assert "one thing" in found and "quality/flag: the value at [1, 7]: 2 in OLD, 9 in NEW" in found


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
@pytest.mark.parametrize(
    ("dtype", "units", "expected"),
    [
        ("i4", [DAYS, "days since 2000-03-01"], (DAYS, "i4")),
        ("i4", [DAYS, "hours since 2000-03-01T06:00:00+02:00"], ("hours since 2000-01-01", "i4")),
        ("i2", [DAYS, "days since 2100-01-01"], (DAYS, "i8")),
        ("f8", [DAYS, "days since 2000-03-01 12:00"], (DAYS, "f8")),
        ("f4", ["seconds since 2000-01-01", "seconds since 2020-01-01"], ("seconds since 2000-01-01", "f8")),
    ],
)
def test_times_keep_their_units_and_type_if_those_hold_them(chunkbench, tmp_path, dtype, units, expected, output):
    paths = [tmp_path / "in/b.nc", tmp_path / "in/a.nc"]
    for seed, path in enumerate(paths):
        write(path, [0, 1, 3], units[seed], dtype, seed=seed, unlimited=dtype != "f8")
    check_against_xarray(chunkbench, paths, *expected)
    assert check(chunkbench, "in", paths, output) == expected


def test_floats_that_no_other_float_holds_become_nanoseconds(chunkbench, tmp_path):
    def times(values, units):
        return xarray.Dataset(coords={"time": ("time", values, {"units": units})})

    (tmp_path / "in").mkdir()
    times([0.0], DAYS).to_netcdf(tmp_path / "in/a.nc")
    times([1e-9, 0.5], "seconds since 2020-01-01").to_netcdf(tmp_path / "in/b.nc")
    start = 7305 * 86400 * 10**9
    times([0, start + 1, start + 5 * 10**8], "nanoseconds since 2000-01-01").to_zarr(tmp_path / "all.zarr")
    assert "time is now int64" in chunkbench("verify", "in", "all.zarr", "--concat", "time").stderr


@pytest.mark.parametrize("calendar", ["noleap", "all_leap", "360_day", "julian", "proleptic_gregorian", "gregorian"])
def test_calendars(chunkbench, tmp_path, calendar):
    paths = [tmp_path / f"in/{n}.nc" for n in range(3)]
    for path, date in zip(paths, ["1500-02-01", "1582-12-01", "2300-03-01"]):
        write(path, [0, 30], f"days since {date}", calendar=calendar)
    check_against_xarray(chunkbench, paths, "days since 1500-02-01", "i4")
    assert check(chunkbench, "in", paths)[0] == "days since 1500-02-01"


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_stores_in_folders(chunkbench, tmp_path, version):
    paths = [tmp_path / f"in/{year}/data.zarr" for year in [2000, 2001, 2002]]
    for seed, path in enumerate(paths):
        write(tmp_path / f"{seed}.nc", range(4 - seed), f"days since {path.parent.name}-01-01", seed=seed)
        opened(tmp_path / f"{seed}.nc").to_zarr(path, zarr_format=version)
    check(chunkbench, "in/*/data.zarr", paths, "out.zarr")
    chunkbench("verify", *paths, "out.zarr", "--concat", "time")


def test_a_falling_coordinate_stays_so(chunkbench, tmp_path):
    whole = xarray.Dataset({"t": (("x", "lat"), np.arange(10.0).reshape(2, 5))}, {"lat": [9.0, 5, 0, -5, -9]})
    whole.to_zarr(tmp_path / "all.zarr")
    (tmp_path / "in").mkdir()
    for name, part in [("b", slice(2)), ("c", slice(2, 3)), ("a", slice(3, 5))]:
        whole.isel(lat=part).to_netcdf(tmp_path / f"in/{name}.nc")
    chunkbench("verify", "in", "all.zarr", "--concat", "lat")


def test_attributes_that_differ_are_the_first_files_and_are_named(chunkbench, tmp_path):
    for name, day in [("b.nc", 0), ("a.nc", 1)]:
        write(tmp_path / "in" / name, [day])
        with netCDF4.Dataset(tmp_path / "in" / name, "a") as file:
            file.history = f"made {name}"
    done = chunkbench("apply", "in", "out.nc", "--concat", "time")
    assert opened(tmp_path / "out.nc").attrs["history"] == "made b.nc"
    assert "those of b.nc: :history" in done.stdout + done.stderr


def edit(change):
    def make(path):
        write(path, [5, 6])
        with netCDF4.Dataset(path, "a") as file:
            change(file)

    return make


REFUSED = {
    "units of rain": edit(lambda f: f["rain"].setncattr("units", "m")),
    "calendar": lambda path: write(path, [5, 6], calendar="noleap"),
    "it has snow": edit(lambda f: f.createVariable("snow", "f4", "time").__setitem__(slice(2), 1)),
    "it lacks rain": edit(lambda f: f.renameVariable("rain", "snow")),
    "the shape of": lambda path: write(path, [5, 6], lat=[0, 1]),
    "lat has no axis time, and other values": lambda path: write(path, [5, 6], lat=[0, 1, 3]),
    "overlap those of a.nc": lambda path: write(path, [0, 24], "hours since 2000-01-02"),
    "repeats a value at index 1": lambda path: write(path, [5, 5]),
    "is out of order at index 2": lambda path: write(path, [5, 7, 6]),
    "falls": lambda path: write(path, [6, 5]),
    "cannot be converted exactly": lambda path: write(path, [5, 6], "months since 2000-01-01"),
    "steps along time": edit(lambda f: f["time"].__setitem__(2, 7)),
    "quoted glob": lambda path: path.write_text("Read me."),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_files_that_do_not_fit_are_refused_by_name(chunkbench, tmp_path, cause):
    write(tmp_path / "in/a.nc", [0, 1])
    REFUSED[cause](tmp_path / "in/odd.nc")
    error, fix = chunkbench("verify", "in", "in/a.nc", "--concat", "time", code=2).stderr.splitlines()
    assert "odd.nc" in error and cause in error + fix


def test_a_wrong_axis_or_glob_is_refused(chunkbench, tmp_path):
    write(tmp_path / "in/a.nc", [0, 1])
    for source, axis, cause in [
        ("in", "tim", "did you mean `time`"),
        ("in", "side", "has no coordinate"),
        ("in/*.h5", "time", "no file matches"),
        ("gone", "time", "no such folder"),
    ]:
        assert cause in chunkbench("verify", source, "in/a.nc", "--concat", axis, code=2).stderr


def test_more_files_than_descriptors(chunkbench, tmp_path):
    whole = xarray.Dataset({"t": (("x", "step"), np.arange(300.0).reshape(2, 150))}, {"step": np.arange(150)})
    whole.to_zarr(tmp_path / "all.zarr")
    (tmp_path / "in").mkdir()
    for step in range(150):
        whole.isel(step=[step]).to_netcdf(tmp_path / f"in/{step}.nc")
    few = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))}
    chunkbench("verify", "in", "all.zarr", "--concat", "step", **few)


def test_on_s3(chunkbench, tmp_path, bucket):
    paths = [tmp_path / "in/b.nc", tmp_path / "in/a.nc"]
    for seed, path in enumerate(paths):
        write(path, [0, 1], f"days since 200{seed}-01-01", seed=seed)
        bucket.upload(path, f"days/{path.name}")
    joined(paths).to_zarr(tmp_path / "all.zarr")
    chunkbench("verify", f"{bucket.url}/days", "all.zarr", "--concat", "time", env=bucket.env)
    bucket.put("days/notes.txt", b"Read me.")
    chunkbench("verify", f"{bucket.url}/days/*.nc", "all.zarr", "--concat", "time", env=bucket.env)
    done = chunkbench("verify", f"{bucket.url}/days/", "all.zarr", "--concat", "time", env=bucket.env)
    assert "left out: notes.txt" in done.stderr
