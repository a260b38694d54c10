"""Builds the view of a netCDF file or a Zarr store as xarray shows it: masked, unpacked, and with times as dates.

`session.py` uses this for datasets that follow xarray's conventions.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import xarray

from .plain_view import is_group, members
from .stores import Dataset, load_hdf5_plugins
from .views import Array, Item, Unable, View, child, netcdf_attribute_facts, type_name

# A file on a server up to this size is fetched whole, for netCDF4.
MAX_FETCHED_BYTES = 32 << 20


def _open_netcdf(dataset: Dataset) -> tuple[Any, Any]:
    """Opens a netCDF file with netCDF4 or h5netcdf. Returns the root group, and xarray's store class for it."""
    is_large = dataset.served is not None and (dataset.file_size or 0) > MAX_FETCHED_BYTES
    if (is_large or not find_spec("netCDF4")) and find_spec("h5netcdf") and not dataset.is_netcdf3:
        import h5netcdf

        load_hdf5_plugins()
        root = h5netcdf.File(dataset.file(), "r", phony_dims="sort", decode_vlen_strings=True)
        return root, xarray.backends.H5NetCDFStore
    import netCDF4

    if not dataset.served:
        root = netCDF4.Dataset(dataset.location)
    elif is_large:
        try:
            root = netCDF4.Dataset(f"{dataset.location}/objects#mode=bytes")
        except OSError as error:
            raise Unable("it needs h5netcdf for a large file on a server") from error
    else:
        root = netCDF4.Dataset("fetched.nc", memory=dataset.served.get(""))
    return root, xarray.backends.NetCDF4DataStore


def _groups(dataset: Dataset, options: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yields, for each group: its path, its object in the underlying library, and xarray's `Dataset` of it."""
    root, store_class = _open_netcdf(dataset) if dataset.is_hdf5 else (dataset.root(), None)
    stack = [("", root)]
    while stack:
        path, group = stack.pop()
        if store_class:
            yield path, group, xarray.open_dataset(store_class(root, group=path or None), engine="store", **options)
            stack += [(child(path, name), member) for name, member in group.groups.items()]
        else:
            # xarray's Zarr engine would mask every fill value, and knows none of the types that NCZarr lists.
            if any(name.lower().startswith("_nczarr_") for name in group.attrs):
                raise Unable("it reads NCZarr differently from netCDF")
            yield path, group, xarray.open_zarr(dataset.zarr_store, group=path or None, chunks=None, **options)
            stack += [(child(path, name), member) for name, member in members(group) if is_group(member)]


def _has_undefined_values(dataset: Dataset, variable: Any) -> bool:
    """Returns whether a netCDF4 variable may have unwritten parts and no fill value. Those read as leftover memory."""
    if type(variable).__module__.partition(".")[0] != "netCDF4":
        return False
    # Before version 1.7, only a variable's description says so.
    if hasattr(type(variable), "get_fill_value") and variable.get_fill_value() is not None:
        return False
    if "filling off" not in repr(variable):
        return False
    if not find_spec("h5py"):
        return True
    with dataset.root() as file:
        group = file[variable.group().path]
        # netCDF adds this prefix to a variable that is named like a dimension, and is not its coordinate.
        array = group.get(f"_nc4_non_coord_{variable.name}") or group[variable.name]
        if array.chunks is None:
            return bool(array.id.get_storage_size() == 0)
        all_chunks = math.prod((length + chunk - 1) // chunk for length, chunk in zip(array.shape, array.chunks))
        return bool(array.id.get_num_chunks() < all_chunks)


def _variable_item(variable: Any, is_coordinate: bool) -> Item:
    """Returns the item for an xarray variable."""
    encoding = variable.encoding
    # An index is in memory already, so its chunks cost nothing.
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
        item.time_encoding = (encoding["units"], encoding.get("calendar", "standard"))
        item.facts["type"] = "dates"
    return item


class XarrayOpener:
    """Builds views with xarray. The first dataset is INPUT, and decides whether times are decoded in OUTPUT too."""

    def __init__(self) -> None:
        self.decodes_times: bool | None = None

    def view(self, dataset: Dataset) -> View:
        """Returns a dataset's view. If INPUT's times cannot be decoded, no dataset's times are."""
        if self.decodes_times is None:
            self.decodes_times = True
            try:
                return self._view(dataset)
            except (ValueError, OverflowError):
                # The users of such a dataset turn decoding off too.
                self.decodes_times = False
        return self._view(dataset)

    def _view(self, dataset: Dataset) -> View:
        """Builds a dataset's view, with times decoded or not as `decodes_times` says."""
        items: View = {}
        for path, group, opened_group in _groups(
            dataset, {"decode_times": self.decodes_times, "decode_timedelta": False}
        ):
            items[path] = Item(netcdf_attribute_facts(opened_group.attrs))
            for name, variable in opened_group.variables.items():
                item = _variable_item(variable, name in opened_group.coords)
                items[child(path, name)] = item
                if item.array and dataset.is_hdf5 and not dataset.is_netcdf3:
                    item.array.is_undefined = _has_undefined_values(dataset, group.variables.get(name))
        return items
