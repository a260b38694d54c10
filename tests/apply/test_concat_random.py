"""netCDF4 and xarray write random sets of files. xarray alone judges their join, before and after an append."""

import netCDF4
import numpy as np
import pytest
import xarray
from support.binary import WITH_PYTHON

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
CALENDARS = [None, "standard", "proleptic_gregorian", "noleap", "all_leap", "360_day", "julian"]
STEPS_IN_A_DAY = {"days": 1, "hours": 24, "minutes": 1440, "seconds": 86400}
CONCAT = {"dim": "time", "data_vars": "minimal", "coords": "minimal", "compat": "equals"}


class Archive:
    """What the files of one set have in common."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.writer = ["netCDF4", "classic", "xarray", 2, 3][seed % 5]
        self.calendar = self.pick(CALENDARS)
        self.time_type = self.pick(["i4", "f4", "f8", "f8"] + ["i8"] * (self.writer != "classic"))
        self.first_year = self.pick([1200, 1950, 2000, 2400])
        self.has_bounds = self.pick([False, True])
        self.axes = self.pick([("time", "y"), ("y", "time")]) if self.writer != "classic" else ("time", "y")
        self.storage = {"zlib": self.pick([False, True]), "fletcher32": self.pick([False, True])}
        self.packing = self.pick([{}, {"scale_factor": 0.25, "add_offset": 3.0}])

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def write(self, path, number):
        """The file for one year, in units of its own."""
        count = self.random.integers(1, 6)
        step = self.pick(list(STEPS_IN_A_DAY))
        times = np.sort(self.random.choice(300, count, replace=False)) * STEPS_IN_A_DAY[step]
        if self.time_type[0] == "f":
            times = times + self.random.integers(0, 24, count) / 24 * STEPS_IN_A_DAY[step]
        start = f"{self.first_year + 2 * number}-{self.pick(['01-01', '1-1 00:00:00', '02-28T06:00:00'])}"
        attributes = {"units": f"{step} since {start}"} | ({"calendar": self.calendar} if self.calendar else {})
        netcdf = path.with_suffix(".nc") if self.writer in ("netCDF4", "classic") else path.parent.parent / "draft.nc"
        with netCDF4.Dataset(netcdf, "w", format="NETCDF4_CLASSIC" if self.writer == "classic" else "NETCDF4") as file:
            file.setncatts({"title": "random", "history": f"made in {start}"})
            for name, length in ("time", None), ("y", 3), ("side", 2):
                file.createDimension(name, length)
            file.createVariable("y", "f4", "y")[:] = [10, 20, 30]
            file.createVariable("time", self.time_type, "time").setncatts(attributes)
            file["time"][:] = times
            if self.has_bounds:
                file["time"].bounds = "span"
                file.createVariable("span", self.time_type, ("time", "side"))[:] = np.add.outer(times, [0, 1])
            rain = file.createVariable("rain", "i2", self.axes, fill_value=-9, **self.storage)
            rain.setncatts(self.packing)
            shape = [len(file.dimensions[axis]) for axis in self.axes]
            rain[:] = np.ma.masked_less(self.random.integers(0, 99, shape), 20)
            file.createVariable("wind", "f8", "time", **self.storage)[:] = self.random.normal(size=count)
        if netcdf.parent == path.parent:
            return netcdf
        with xarray.open_dataset(netcdf, decode_times=False) as dataset:
            dataset["wet"] = dataset["wind"] > 0
            if self.writer == "xarray":
                dataset.to_netcdf(path.with_suffix(".nc"), unlimited_dims=["time"])
                return path.with_suffix(".nc")
            dataset.to_zarr(path.with_suffix(".zarr"), zarr_format=self.writer)
            return path.with_suffix(".zarr")


def read(path, **options):
    with xarray.open_dataset(path, **options) as dataset:
        return dataset.load()


def assert_same(found, expected):
    """Decoding a float to `datetime64[ns]` leaves noise below a microsecond, which is no part of the time."""
    for name in {"time", "span"} & set(expected.variables):
        assert found[name].dtype == expected[name].dtype
        if expected[name].dtype.kind == "M":
            assert np.abs(found[name].values - expected[name].values).max() < np.timedelta64(1, "us")
            found = found.assign({name: expected[name].variable})
    xarray.testing.assert_identical(found, expected)


def append(path, last):
    """Adds a step one day after the last, as the library that appends to that format does, and gives that step."""
    day = np.timedelta64(1, "D") if last["time"].dtype.kind == "M" else np.timedelta64(1, "D").item()
    step = last.assign({name: last[name].variable + day for name in {"time", "span"} & set(last.variables)})
    step["time"].attrs = last["time"].attrs
    if path.is_dir():
        step.drop_encoding().to_zarr(path, append_dim="time")
        return step
    stored = read(path, decode_cf=False)
    with netCDF4.Dataset(path, "a") as file:
        file.set_auto_maskandscale(False)
        unit = file["time"].units.split()[0]
        steps_in_a_day = (STEPS_IN_A_DAY | {"milliseconds": 864 * 10**5, "microseconds": 864 * 10**8})[unit]
        for name, variable in stored.variables.items():
            if "time" in variable.dims:
                place = tuple(stored.sizes["time"] if axis == "time" else slice(None) for axis in variable.dims)
                file[name][place] = variable.isel(time=-1).values + steps_in_a_day * (name in ("time", "span"))
    return step


# Fifteen seeds pair each of the five writers with each of the three formats.
@pytest.mark.parametrize("seed", range(15))
def test_xarray_reads_the_join_and_an_append(chunkbench, tmp_path, seed):
    archive = Archive(seed)
    (tmp_path / "in").mkdir()
    names = archive.random.permutation(archive.random.integers(2, 5))
    paths = [archive.write(tmp_path / f"in/{name}", number) for number, name in enumerate(names)]
    expected = xarray.concat([read(path) for path in paths], **CONCAT)

    output_format = ["hdf5", "zarr2", "zarr3"][seed % 3]
    output = tmp_path / ("out.nc" if output_format == "hdf5" else "out.zarr")
    chunks = archive.pick([[], ["--chunks", "time=4"]])
    # The second judge must pass a join of each writer's files.
    env = WITH_PYTHON if seed < 5 else None
    chunkbench("apply", "in", output, "--concat", "time", "--format", output_format, *chunks, env=env)
    found = read(output)
    assert_same(found, expected)

    # No axis of a netCDF file can grow unless it could in INPUT's own netCDF files.
    if output.is_dir() or paths[0].is_file():
        step = append(output, found.isel(time=[-1]))
        appended = read(output)
        assert_same(appended.isel(time=slice(-1)), expected)
        xarray.testing.assert_equal(appended["rain"].variable[{"time": [-1]}], step["rain"].variable)
        # A float32 cannot hold every time of the next day.
        error = abs(appended["time"].values[-1] - step["time"].values[0])
        assert np.timedelta64(error) <= np.timedelta64(60_000 if archive.time_type == "f4" else 0, "ms")
