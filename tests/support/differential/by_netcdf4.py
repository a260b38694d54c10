"""netCDF4 writes a file. It judges the copies that are netCDF, and xarray judges all of them."""

import netCDF4
import numpy as np
import tensorstore
import xarray
import zarr

from support.differential.support import INTEGERS, LONG_WORD, about, copies, duplicate

SKY = {"clear": 0, "cloud": 1, "none": 100}


def storage(dice, shape, is_text=False):
    """Random chunks and filters, as arguments of `createVariable`."""
    if not shape:
        return {}
    options = {"chunksizes": dice.chunks(shape)} if dice.chance() else {}
    if not is_text:
        options |= {"zlib": dice.chance(), "shuffle": dice.chance(), "fletcher32": dice.chance(0.3)}
    return options


def add_numbers(dice, group, name, axes, shape, is_classic):
    """Adds a numeric variable with a random type, fill value and attributes."""
    dtype = dice.choice(["f4", "f8", *(INTEGERS[:3] if is_classic else INTEGERS)])
    fill = dice.choice([None, None, False, 101, 0, np.nan if dtype[0] == "f" else 102])
    variable = group.createVariable(name, dtype, axes, fill_value=fill, **storage(dice, shape))
    if axes[:1] == ("time",) and dice.chance(0.3):
        shape = (shape[0] - 1, *shape[1:])
    variable[tuple(map(slice, shape))] = dice.numbers(shape, dtype)
    own = np.dtype(dtype).type
    attributes = {
        "valid_range": np.array([0, 90], dtype),
        "valid_min": own(1),
        "flag_values": np.array([1, 2], dtype),
        "long_name": "été",
        "count": np.int16(3),
        "weights": np.float32([0.1, 2]),
    }
    if fill is None:
        attributes["missing_value"] = own(5)
    if dtype in ("i1", "i2"):
        # These factors unpack to the same numbers in float32, and in the float64 that xarray takes from JSON.
        attributes["scale_factor"] = dice.choice([np.float32, np.float64])(0.5)
    variable.setncatts({key: value for key, value in attributes.items() if dice.chance(0.3)})


def add_variable(dice, file, group, name):
    """Adds a variable of numbers, booleans, characters, strings or an enum."""
    axes = dice.choice([("time", "y", "x"), ("time", "x"), ("time",), ("y", "x"), ("x",), ()])
    shape = tuple(len(file.dimensions[axis]) for axis in axes)
    is_classic = file.data_model != "NETCDF4"
    kind = dice.choice(["numbers"] * 3 + ["bool", "characters"] + ([] if is_classic else ["string", "enum"]))
    if kind == "numbers" or not axes:
        add_numbers(dice, group, name, axes, shape, is_classic)
    elif kind == "bool":
        variable = group.createVariable(name, "i1", axes, **storage(dice, shape))
        variable[...] = dice.numbers(shape, "?").astype("i1")
        variable.setncattr("dtype", "bool")
    elif kind == "characters":
        letters = np.array([word.encode() for word in dice.words(shape).flat], "S9").view("S1").reshape(*shape, 9)
        group.createVariable(name, "S1", (*axes, "string9"), **storage(dice, letters.shape))[...] = letters
    elif kind == "string":
        group.createVariable(name, str, axes, **storage(dice, shape, is_text=True))[...] = dice.words(shape)
    else:
        sky = file.enumtypes.get("sky_t") or file.createEnumType(dice.choice(["u1", "i2"]), "sky_t", SKY)
        variable = group.createVariable(name, sky, axes, fill_value=dice.choice([None, 100]), **storage(dice, shape))
        variable[...] = dice.numbers(shape, "?").astype(sky.dtype)


def write(dice, path):
    """Writes a random netCDF file whose time axis can grow."""
    with netCDF4.Dataset(path, "w", format=dice.choice(["NETCDF4", "NETCDF4", "NETCDF4_CLASSIC"])) as file:
        if dice.chance(0.3):
            file.set_fill_off()
        for name, length in {"time": None, "y": dice.randint(1, 4), "x": dice.randint(2, 5), "string9": 9}.items():
            file.createDimension(name, length)
        file.setncatts({"title": "météo", "version": np.int32(2), "step": np.float32(0.25)})
        time = file.createVariable("time", dice.choice(["i4", "f8"]), "time")
        time[:] = np.arange(dice.randint(2, 6))
        time.setncatts({"units": "days since 2000-01-01", "calendar": dice.choice(["standard", "noleap"])})
        add_numbers(dice, file, "main", ("time", "x"), (len(time), len(file.dimensions["x"])), True)
        groups = [file, file.createGroup("inner")] if file.data_model == "NETCDF4" and dice.chance() else [file]
        for number in range(dice.randint(2, 6)):
            add_variable(dice, file, dice.choice(groups), f"v{number}")


def typed(attributes):
    """Attributes in a form that `==` compares by type and bytes."""
    return {name: (np.asarray(value).dtype.kind, np.asarray(value).tobytes()) for name, value in attributes.items()}


def same_in_netcdf4(old, new):
    """Checks that two groups hold the same, as netCDF4 reads them."""
    assert (old.data_model, typed(old.__dict__)) == (new.data_model, typed(new.__dict__))
    assert (set(old.variables), set(old.groups)) == (set(new.variables), set(new.groups))
    for name, variable in old.variables.items():
        with about(name):
            other = new[name]
            assert (variable.dimensions, variable.dtype) == (other.dimensions, other.dtype)
            assert typed(variable.__dict__) == typed(other.__dict__)
            if isinstance(variable.datatype, netCDF4.EnumType):
                assert (other.datatype.name, other.datatype.enum_dict) == ("sky_t", SKY)
            np.testing.assert_equal(np.ma.array(variable[...]).tolist(), np.ma.array(other[...]).tolist())
    for name, group in old.groups.items():
        same_in_netcdf4(group, new[name])


def append_with_netcdf4(path):
    """Adds an attribute, a variable and a time step."""
    with netCDF4.Dataset(path, "a") as file:
        file.history = "appended"
        file.createVariable("added", "f4", "x")[:] = 1
        end = len(file["time"])
        file["time"][end] = end
        for group in [file, *file.groups.values()]:
            for name, variable in group.variables.items():
                if variable.dimensions[:1] == ("time",) and name != "time":
                    value = {str: LONG_WORD, np.dtype("S1"): b"z"}.get(variable.dtype, 1)
                    dtype = object if variable.dtype is str else variable.dtype
                    # The last record may be missing. In no-fill mode, a gap there would hold no defined value.
                    variable[end - 1 : end + 1] = np.full((2, *variable.shape[1:]), value, dtype)


def load(path, group=None, **options):
    """A group as xarray reads it, without the attribute in which Zarr keeps an enum's names."""
    engine = "zarr" if path.endswith(".zarr") else "netcdf4"
    data = xarray.load_dataset(path, engine=engine, group=group, **options)
    for variable in data.variables.values():
        variable.attrs.pop("_nc_enum", None)
    return data


def same_in_xarray(old, new):
    """Strings are compared as Python's, since xarray gives them another dtype in each format."""
    old, new = (
        it.assign({name: it[name].astype(object) for name in it if it[name].dtype.kind in "TU"}) for it in (old, new)
    )
    xarray.testing.assert_identical(old, new)
    assert {name: old[name].dtype.kind for name in old} == {name: new[name].dtype.kind for name in new}


def append_with_xarray(source, store):
    """Appends a time step to the store, and checks all that it then holds."""
    old = load(source)
    step = old.isel(time=[0]).assign_coords(time=old.time[-1:] + (old.time.values[1] - old.time.values[0]))
    for name in step:
        if step[name].dtype.kind in "OU" and "time" in step[name].dims:
            step[name] = step[name].copy(data=np.full(step[name].shape, LONG_WORD, object))
    step.to_zarr(store, append_dim="time")
    same_in_xarray(xarray.concat([old, step], "time", data_vars="minimal"), load(store))


def same_in_tensorstore(store):
    """It has no strings, but must read every array of numbers."""
    root = zarr.open_group(store, mode="r")
    driver = "zarr3" if root.metadata.zarr_format == 3 else "zarr"
    for path, array in root.members(max_depth=None):
        if isinstance(array, zarr.Array) and array.dtype.kind in "biuf":
            opened = tensorstore.open({"driver": driver, "kvstore": {"driver": "file", "path": f"{store}/{path}"}})
            np.testing.assert_array_equal(opened.result().read().result(), array[...], path)


def check(dice, apply):
    """Writes one random dataset, and reads and appends to each copy that `apply` makes of it."""
    write(dice, "in.nc")
    with netCDF4.Dataset("in.nc") as file:
        groups = [None, *file.groups]
    append_with_netcdf4(duplicate("in.nc", "longer"))
    layouts = [[], [], ["--array", "main", "--chunks", "2x2"], ["--array", "main", "--codec", "gzip:1"]]
    for copy in copies(apply, "in.nc", ".nc", lambda: dice.choice(layouts)):
        with about(copy):
            for group in groups:
                same_in_xarray(load("in.nc", group), load(copy, group))
            if copy.endswith(".nc"):
                with netCDF4.Dataset("in.nc") as old, netCDF4.Dataset(copy) as new:
                    same_in_netcdf4(old, new)
                append_with_netcdf4(copy)
                with netCDF4.Dataset("longer.nc") as old, netCDF4.Dataset(copy) as new:
                    same_in_netcdf4(old, new)
            elif copy.startswith("hdf5"):
                same_in_tensorstore(copy)
            else:
                append_with_xarray("in.nc", copy)
