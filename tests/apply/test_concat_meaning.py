"""A join changes no number's meaning: it converts, or it refuses by name."""

import netCDF4
import numpy as np
import pytest
import xarray

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
JOIN = ["--concat", "time"]


def write(folder, change, times=(0.5, 1.5), dtype="f8", years=(2001, 2002), step="days", model="NETCDF4", **more):
    """A file for each year, which `change` is given with its number."""
    (folder / "in").mkdir()
    for number, year in enumerate(years):
        with netCDF4.Dataset(folder / f"in/{number}.nc", "w", format=model) as file:
            file.createDimension("time", None)
            file.createDimension("side", 2)
            file.createVariable("time", dtype, "time").setncatts({"units": f"{step} since {year:04}-01-01"} | more)
            file["time"][:] = times
            file.createVariable("heat", "i2", "time")[:] = np.arange(len(times))
            file.createVariable("crs", "i4").assignValue(0)
            change(file, number)
    return sorted((folder / "in").iterdir())


def node(file, name):
    return file[name] if name else file


@pytest.mark.parametrize(
    ("holder", "name", "values"),
    [
        ("crs", "false_easting", [0.0, 5e5]),
        ("crs", "GeoTransform", ["0 30 0", "900 30 0"]),
        ("", "MAP_PROJ", [1, 3]),
        ("", "proj4_version", ["+zone=31", "+zone=32"]),
        ("heat", "Slope", [0.1, 0.2]),
        ("heat", "file_scale", [0.1, 0.2]),
        ("heat", "positive", ["up", "down"]),
        ("heat", "cell_methods", ["time: mean", "time: sum"]),
        ("heat", "never_heard_of", [None, 1]),
    ],
)
def test_an_attribute_that_differs_is_refused(chunkbench, tmp_path, holder, name, values):
    write(tmp_path, lambda file, n: values[n] is None or node(file, holder).setncattr(name, values[n]))
    assert f"1.nc: the {name} of {holder or 'the file'} is" in chunkbench("apply", "in", "out.nc", *JOIN, code=2).stderr


def test_files_join_once_the_attribute_is_removed(chunkbench, tmp_path):
    paths = write(tmp_path, lambda file, number: file.setncattr("operator", f"shift {number}"))
    assert "remove it" in chunkbench("apply", "in", "out.nc", *JOIN, code=2).stderr
    for path in paths:
        with netCDF4.Dataset(path, "a") as file:
            file.delncattr("operator")
    chunkbench("apply", "in", "out.nc", *JOIN)


def describe(file, number):
    names = ["history", "creation_date", "tracking_id", "time_coverage_end", "RangeBeginningDate", "date_modified"]
    file.setncatts({name: f"text {number}" for name in names})
    file["heat"].actual_range = [0, number]
    # The same to a reader.
    file["heat"].setncatts(
        {"height": np.array(2, ["f4", "f8"][number]), "coordinates": ["crs time", "time crs"][number]}
    )


def test_descriptive_attributes_may_differ(chunkbench, tmp_path):
    write(tmp_path, describe)
    chunkbench("apply", "in", "out.nc", *JOIN)
    assert xarray.open_dataset(tmp_path / "out.nc").attrs["time_coverage_end"] == "text 0"


def test_a_start_time_is_not_descriptive_where_the_steps_count_from_it(chunkbench, tmp_path):
    def count_from_the_attribute(file, number):
        file.start_time = f"200{number}-01-01"
        file["time"].units = "s"
        file["time"][:] += 5 * number

    write(tmp_path, count_from_the_attribute)
    assert "start_time" in chunkbench("apply", "in", "out.nc", *JOIN, code=2).stderr


def test_files_with_other_packing_keep_every_value(chunkbench, tmp_path):
    write(tmp_path, lambda file, n: file["heat"].setncatts({"scale_factor": 1e-3, "add_offset": 900.0 * n}))
    assert "32 B in place of 8 B" in chunkbench("apply", "in", "out.nc", *JOIN).stderr
    assert xarray.open_dataset(tmp_path / "out.nc")["heat"].values.tolist() == [0, 0.001, 900, 900.001]


def with_pairs(name, link=None, pairs=((0, 1), (1, 2)), **attributes):
    def add(file, _):
        file.createVariable(name, "f8", ("time", "side")).setncatts(attributes)
        file[name][:] = pairs
        file["time"].setncatts(link or {})

    return add


@pytest.mark.parametrize(
    ("name", "link", "attributes"),
    [
        ("time_bnds", None, {}),
        ("bounds_time", None, {}),
        ("time_bound", None, {"units": "days"}),
        ("climatology_bounds", None, {}),
        ("span", {"bounds": "span"}, {"units": "days"}),
        ("span", {"climatology": "span"}, {}),
        ("span", {"edges": "span"}, {}),
        ("cells/span", {"bounds": "/cells/span"}, {}),
    ],
)
def test_bounds_move_with_their_times(chunkbench, tmp_path, name, link, attributes):
    write(tmp_path, with_pairs(name, link, **attributes), years=(2000, 2001), calendar="noleap")
    chunkbench("apply", "in", "out.nc", *JOIN)
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert file["time"][:].tolist() == [0.5, 1.5, 365.5, 366.5]
        assert file[name][:].tolist() == [[0, 1], [1, 2], [365, 366], [366, 367]]


@pytest.mark.parametrize("change", [with_pairs("pair"), with_pairs("time_bnds", pairs=[[7, 8], [8, 9]])])
def test_what_may_or_may_not_be_bounds_is_refused(chunkbench, tmp_path, change):
    write(tmp_path, change)
    assert "the attribute bounds = " in chunkbench("apply", "in", "out.nc", *JOIN, code=2).stderr


@pytest.mark.parametrize("change", [with_pairs("pair", units="K"), with_pairs("pair", pairs=[[7, 8], [8, 9]])])
def test_other_pairs_stay_as_they_are(chunkbench, tmp_path, change):
    paths = write(tmp_path, change)
    chunkbench("apply", "in", "out.nc", *JOIN)
    assert netCDF4.Dataset(tmp_path / "out.nc")["pair"][:].tolist() == netCDF4.Dataset(paths[0])["pair"][:].tolist() * 2


def dates(path):
    with netCDF4.Dataset(path) as file:
        return netCDF4.num2date(file["time"][:], file["time"].units, file["time"].calendar).tolist()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("calendar", "years"), [("360_day", (1850, 2100)), ("standard", (1, 1400)), ("standard", (1990, 2020))]
)
def test_cftime_finds_the_same_dates_in_fractions_of_days(chunkbench, tmp_path, calendar, years, dtype):
    paths = write(tmp_path, lambda *_: None, np.arange(3000) / 72, dtype, years, calendar=calendar)
    chunkbench("apply", "in", "out.nc", *JOIN)
    assert dates(tmp_path / "out.nc") == dates(paths[0]) + dates(paths[1])


def test_the_classic_model_gets_no_int64(chunkbench, tmp_path):
    options = {"step": "seconds", "model": "NETCDF4_CLASSIC", "calendar": "standard"}
    paths = write(tmp_path, lambda *_: None, [0, 7], "i4", (1900, 2020), **options)
    chunkbench("apply", "in", "out.nc", *JOIN)
    assert dates(tmp_path / "out.nc") == dates(paths[0]) + dates(paths[1])
    with netCDF4.Dataset(tmp_path / "out.nc", "a") as file:
        assert (file.data_model, file["time"].dtype) == ("NETCDF4_CLASSIC", "f8")
