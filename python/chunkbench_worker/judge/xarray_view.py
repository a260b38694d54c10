"""A netCDF file or a Zarr store as xarray shows it: masked, unpacked, and with times as dates."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import xarray

from .plain_view import is_group, members
from .stores import Stored, load_hdf5_plugins
from .views import Array, Item, Unable, View, child, netcdf_attribute_facts, type_name

# A file on a server up to this size is fetched whole, for netCDF4.
FETCHED_BYTES = 32 << 20


def _open_netcdf(stored: Stored) -> tuple[Any, Any]:
    """The root group, and xarray's class for it."""
    is_large = stored.served is not None and (stored.file_size or 0) > FETCHED_BYTES
    if (is_large or not find_spec("netCDF4")) and find_spec("h5netcdf"):
        import h5netcdf

        load_hdf5_plugins()
        root = h5netcdf.File(stored.file(), "r", phony_dims="sort", decode_vlen_strings=True)
        return root, xarray.backends.H5NetCDFStore
    import netCDF4

    if not stored.served:
        root = netCDF4.Dataset(stored.location)
    elif is_large:
        try:
            root = netCDF4.Dataset(f"{stored.location}/objects#mode=bytes")
        except OSError as error:
            raise Unable("it needs h5netcdf for a large file on a server") from error
    else:
        root = netCDF4.Dataset("fetched.nc", memory=stored.served.get(""))
    return root, xarray.backends.NetCDF4DataStore


def _groups(stored: Stored, options: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Each group's path, the group in the underlying library, and xarray's dataset of it."""
    root, store_class = _open_netcdf(stored) if stored.is_hdf5 else (stored.root(), None)
    waiting = [("", root)]
    while waiting:
        path, group = waiting.pop()
        if store_class:
            yield path, group, xarray.open_dataset(store_class(root, group=path or None), engine="store", **options)
            waiting += [(child(path, name), member) for name, member in group.groups.items()]
        else:
            # xarray's Zarr engine would mask every fill value, and knows none of the types that NCZarr lists.
            if any(name.lower().startswith("_nczarr_") for name in group.attrs):
                raise Unable("it reads NCZarr otherwise than netCDF does")
            yield path, group, xarray.open_zarr(stored.zarr_store, group=path or None, chunks=None, **options)
            waiting += [(child(path, name), member) for name, member in members(group) if is_group(member)]


def _has_undefined_values(stored: Stored, variable: Any) -> bool:
    """Where a variable without filling was never written, netCDF4 gives whatever its memory held."""
    if type(variable).__module__.partition(".")[0] != "netCDF4":
        return False
    # Before version 1.7, only a variable's description says so.
    if hasattr(type(variable), "get_fill_value") and variable.get_fill_value() is not None:
        return False
    if "filling off" not in repr(variable):
        return False
    if not find_spec("h5py"):
        return True
    with stored.root() as file:
        group = file[variable.group().path]
        # netCDF stores a variable under this name if a dimension has its own.
        array = group.get(f"_nc4_non_coord_{variable.name}") or group[variable.name]
        if array.chunks is None:
            return bool(array.id.get_storage_size() == 0)
        chunks = math.prod(-(-length // chunk) for length, chunk in zip(array.shape, array.chunks))
        return bool(array.id.get_num_chunks() < chunks)


def _variable(variable: Any, is_coordinate: bool) -> Item:
    encoding = variable.encoding
    is_index = isinstance(variable, xarray.IndexVariable)
    chunks = None if is_index else encoding.get("chunksizes") or encoding.get("chunks")
    array = Array(variable.shape, lambda box: variable[box].values, chunks and tuple(chunks)[: variable.ndim])
    array.value_bytes = variable.dtype.itemsize
    array.is_coordinate = is_coordinate
    facts = {
        # The numbers of unnamed axes depend on the order in which a library meets them.
        "axes": [re.sub(r"^phony_dim_\d+$", "phony_dim", name) for name in variable.dims],
        "shape": list(variable.shape),
        "type": type_name(variable.dtype),
        "role": "coordinate" if is_coordinate else "variable",
    }
    item = Item(facts | netcdf_attribute_facts(variable.attrs), array)
    if "scale_factor" in encoding or "add_offset" in encoding:
        array.packing_offset = float(np.max(np.abs(encoding.get("add_offset", 0))))
        item.facts["type"] = "unpacked numbers"
    if " since " in str(encoding.get("units")):
        item.time_spelling = (encoding["units"], encoding.get("calendar", "standard"))
        item.facts["type"] = "dates"
    return item


def as_dates(numbers: Any, spelling: tuple[str, str]) -> Any:
    return xarray.coding.times.decode_cf_datetime(numbers, *spelling)


class Opener:
    """Opens OUTPUT in the same way as INPUT."""

    def __init__(self) -> None:
        self.decodes_times: bool | None = None

    def view(self, stored: Stored) -> View:
        if self.decodes_times is None:
            self.decodes_times = True
            try:
                return self._view(stored)
            except (ValueError, OverflowError):
                # Such a dataset's users turn this off too.
                self.decodes_times = False
        return self._view(stored)

    def _view(self, stored: Stored) -> View:
        items: View = {}
        for path, group, dataset in _groups(stored, {"decode_times": self.decodes_times, "decode_timedelta": False}):
            items[path] = Item(netcdf_attribute_facts(dataset.attrs))
            for name, variable in dataset.variables.items():
                item = items[child(path, name)] = _variable(variable, name in dataset.coords)
                if item.array and stored.is_hdf5:
                    item.array.is_undefined = _has_undefined_values(stored, group.variables.get(name))
        return items
