"""The judges of `corpus.py`: other libraries read two datasets, and say where they differ.

No code of chunkbench takes part. Each `by_` function opens a dataset with one library, and yields its `Facts`.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401
import netCDF4
import numpy as np
import tables
import xarray
import zarr

# Each thing that a library can be asked about a dataset, by name, with a function that reads it.
Facts = dict[str, Callable[[], Any]]
Reader = Callable[[Path], contextlib.AbstractContextManager[Facts]]

# How each format stores the names of axes and its own bookkeeping.
FORMAT_ATTRIBUTES = {"DIMENSION_LABELS", "_ARRAY_DIMENSIONS"}
# xarray shows these in one format alone: the name of an HDF5 dimension scale, and what it takes for netCDF's own.
HIDDEN_BY_XARRAY = re.compile("NAME$|(?i:_nc)")


def is_same(old: Any, new: Any, tolerance: float = 0) -> bool:
    """Returns whether two values are equal, in whatever types the libraries gave them: bytes or text, list or array."""
    if isinstance(old, Approximate):
        return is_same(old.values, getattr(new, "values", new), 1e-6)
    if isinstance(old, (bytes, str)) and isinstance(new, (bytes, str)):
        return as_bytes(old) == as_bytes(new)
    if isinstance(old, dict) or isinstance(new, dict):
        return isinstance(new, type(old)) and old.keys() == new.keys() and all(is_same(old[k], new[k]) for k in old)
    if isinstance(old, tuple) and isinstance(new, tuple):
        return len(old) == len(new) and all(map(is_same, old, new))
    if not any(isinstance(value, (np.ndarray, np.generic, list, float)) for value in (old, new)):
        return bool(old == new)
    old = as_array(old)
    new = as_array(new)
    if old.shape != new.shape or old.dtype.names != new.dtype.names:
        return False
    if old.dtype.names:
        return all(is_same(old[name], new[name]) for name in old.dtype.names)
    if {old.dtype.kind, new.dtype.kind} & set("OSUTV"):
        return all(map(is_same, old.ravel().tolist(), new.ravel().tolist()))
    if tolerance:
        return bool(np.allclose(old, new, tolerance, tolerance * np.abs(np.nan_to_num(old)).max(initial=0), True))
    return bool(np.array_equal(old, new, equal_nan=True))


class Approximate:
    """Marks values that are compared with a tolerance, since JSON holds their float32 scale factors as float64."""

    def __init__(self, values: Any) -> None:
        self.values = values


def as_bytes(text: bytes | str) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def as_array(value: Any) -> Any:
    """Converts a value to an array, which holds objects if the value is ragged."""
    try:
        return np.asarray(value)
    except ValueError:
        return np.fromiter(value, object)


def number_type(array: Any) -> str:
    """Returns the kind and the size of an array's numbers, such as `f4`, without the byte order."""
    return f"{array.dtype.kind}{array.dtype.itemsize}" if array.dtype.kind in "biufc" else "other"


def followed(value: Any, file: h5py.File) -> Any:
    """Returns a value with each HDF5 reference replaced by what it points to."""
    if isinstance(value, h5py.RegionReference):
        return (file[value].name, file[value][value]) if value else None
    if isinstance(value, h5py.Reference):
        return file[value].name if value else None
    if isinstance(value, h5py.Empty):
        return "no value"
    if not isinstance(value, (np.ndarray, np.void)) or not value.dtype.hasobject:
        return value
    if value.dtype.names:
        fields = np.empty(np.shape(value), [(name, object, value.dtype[name].shape) for name in value.dtype.names])
        for name in value.dtype.names:
            fields[name] = followed(value[name], file)
        return fields
    return np.fromiter((followed(item, file) for item in value.flat), object).reshape(value.shape)


def h5py_attribute(node: Any, name: str) -> Any:
    return followed(node.attrs[name], node.file)


def h5py_values(array: h5py.Dataset) -> Any:
    return followed(array[()], array.file)


def h5py_stored_values(array: h5py.Dataset) -> Any:
    """Returns the raw bytes of an array whose type NumPy lacks, and otherwise `None`."""
    file_type = array.id.get_type()
    if file_type.get_class() != h5py.h5t.TIME and not file_type.detect_class(h5py.h5t.BITFIELD):
        return None
    values = np.zeros(array.shape, f"V{file_type.get_size()}")
    array.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values, file_type)
    return values


def h5py_link(file: h5py.File, path: str) -> Any:
    """Returns whether a link leads to another file, and the path of its target."""
    return (Path(file[path].file.filename).resolve() != Path(file.filename).resolve(), file[path].name)


@contextlib.contextmanager
def by_h5py(path: Path, exact: bool = False) -> Iterator[Facts]:
    """Yields the facts that h5py shows. `exact` adds those that only HDF5 has, such as stored types."""
    with h5py.File(path) as file:
        links = {"/": h5py.HardLink()}
        file.visititems_links(lambda name, link: links.update({f"/{name}": link}))
        facts: Facts = {}
        for name, link in links.items():
            if not isinstance(link, h5py.HardLink):
                facts[f"{name}: link"] = partial(h5py_link, file, name)
                continue
            node = file[name]
            facts[f"{name}: node"] = partial(str, type(node).__name__.replace("Dataset", "Array"))
            for key in set(node.attrs) - (set() if exact else FORMAT_ATTRIBUTES):
                facts[f"{name}: attribute {key}"] = partial(h5py_attribute, node, key)
                if exact:
                    facts[f"{name}: type of {key}"] = node.attrs.get_id(key).get_type().copy
            if isinstance(node, h5py.Dataset):
                facts[f"{name}: values"] = partial(h5py_values, node)
                facts[f"{name}: type"] = node.id.get_type().copy if exact else partial(number_type, node)
                if exact:
                    facts[f"{name}: bytes"] = partial(h5py_stored_values, node)
                    facts[f"{name}: maximum shape"] = partial(getattr, node, "maxshape")
        yield facts


@contextlib.contextmanager
def by_zarr(path: Path, ignored: set[str] = FORMAT_ATTRIBUTES) -> Iterator[Facts]:
    """Yields the facts that zarr-python shows, without the `ignored` attributes."""
    root = zarr.open_group(path, mode="r")
    facts: Facts = {}
    for name, node in [("", root), *root.members(max_depth=None)]:
        facts[f"/{name}: node"] = partial(str, type(node).__name__)
        for key in set(node.attrs) - ignored:
            facts[f"/{name}: attribute {key}"] = partial(node.attrs.get, key)
        if isinstance(node, zarr.Array):
            facts[f"/{name}: values"] = partial(node.__getitem__, ())
            facts[f"/{name}: type"] = partial(number_type, node)
    yield facts


def xarray_values(variable: xarray.Variable) -> Any:
    """Returns a variable's decoded values, marked as `Approximate` if they were unpacked."""
    is_packed = {"scale_factor", "add_offset"} & set(variable.encoding)
    return Approximate(variable.values) if is_packed else variable.values


@contextlib.contextmanager
def by_xarray(path: Path, **options: Any) -> Iterator[Facts]:
    """Yields the facts that xarray shows, for every group."""
    groups = xarray.open_groups(path, engine="zarr" if path.is_dir() else "netcdf4", **options)
    facts: Facts = {}
    for group, dataset in groups.items():
        group = group.strip("./")
        nodes: dict[Any, Any] = {"": dataset} | dict(dataset.variables)
        for name, node in nodes.items():
            for key in itertools.filterfalse(HIDDEN_BY_XARRAY.match, node.attrs):
                facts[f"{group}/{name}: attribute {key}"] = partial(np.squeeze, as_array(node.attrs[key]))
            if name:
                facts[f"{group}/{name}: axes"] = partial(tuple, node.dims)
                facts[f"{group}/{name}: values"] = partial(xarray_values, node)
    try:
        yield facts
    finally:
        for dataset in groups.values():
            dataset.close()


@contextlib.contextmanager
def by_netcdf4(path: Path) -> Iterator[Facts]:
    """Yields the facts that netCDF4 shows of a file or an NCZarr store, without masking or scaling."""
    with netCDF4.Dataset(f"{path.as_uri()}#mode=nczarr,file" if path.is_dir() else path) as file:
        file.set_auto_maskandscale(False)
        facts: Facts = {"data model": partial(str, file.data_model)}
        groups = [file]
        for group in groups:
            groups += group.groups.values()
            facts[f"{group.path}: dimensions"] = partial(
                dict, {name: repr(axis) for name, axis in group.dimensions.items()}
            )
            facts[f"{group.path}: attributes"] = partial(getattr, group, "__dict__")
            for name, variable in group.variables.items():
                facts[f"{group.path}/{name}: axes"] = partial(getattr, variable, "dimensions")
                facts[f"{group.path}/{name}: attributes"] = partial(getattr, variable, "__dict__")
                facts[f"{group.path}/{name}: values"] = partial(variable.__getitem__, ...)
        yield facts


def indexed_rows(table: tables.Table, column: str) -> Any:
    """Returns the rows that a PyTables query finds through a column's index."""
    middle = np.sort(table.col(column))[table.nrows // 2]
    return table.get_where_list("column <= middle", {"column": table.colinstances[column], "middle": middle}, True)


@contextlib.contextmanager
def by_pytables(path: Path) -> Iterator[Facts]:
    """Yields the facts that PyTables shows, with a query on each indexed column."""
    with tables.open_file(path) as file:
        facts: Facts = {}
        for leaf in file.walk_nodes("/", "Leaf"):
            facts[f"{leaf._v_pathname}: values"] = getattr(leaf, "read", partial(str, "unreadable"))
            for column in getattr(leaf, "indexedcolpathnames", []):
                facts[f"{leaf._v_pathname}: query on {column}"] = partial(indexed_rows, leaf, column)
        yield facts


def undefined_values(path: Path) -> set[str]:
    """Returns the names of the facts to skip: arrays with no data and no fill, for which netCDF reads stray memory."""
    found = set()

    def note(name: str, node: Any) -> None:
        is_unwritten = isinstance(node, h5py.Dataset) and node.id.get_storage_size() == 0
        if is_unwritten and node.id.get_create_plist().get_fill_time() == h5py.h5d.FILL_TIME_NEVER:
            found.add(f"{name}: values")

    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            file.visititems(note)
    return found


def is_damaged(path: Path) -> bool:
    """Returns whether h5py or zarr-python fails to read some of a dataset's values."""
    try:
        with by_zarr(path) if path.is_dir() else by_h5py(path) as facts:
            for name, read in facts.items():
                if name.endswith(": values"):
                    read()
    except (OSError, ValueError):
        return True
    return False


def compare(old: Path, new: Path, read_old: Reader, read_new: Reader) -> list[str] | None:
    """Returns the differences between two datasets, or `None` if the library cannot open the old one."""
    with contextlib.ExitStack() as stack:
        try:
            before = stack.enter_context(read_old(old))
        except Exception:  # noqa: BLE001
            return None
        try:
            after = stack.enter_context(read_new(new))
        except Exception as error:  # noqa: BLE001
            return [f"does not open: {error!r}"]
        faults = [f"{name} is new" for name in after if name not in before]
        undefined = undefined_values(old)
        for name, read in before.items():
            if name.lstrip("/") in undefined:
                continue
            try:
                expected = read()
            except Exception:  # noqa: BLE001, S112
                continue
            try:
                found = after[name]()
            except Exception as error:  # noqa: BLE001
                faults.append(f"{name} cannot be read: {error!r}")
                continue
            if not is_same(expected, found):
                faults.append(f"{name}: {expected!r:.150} became {found!r:.150}")
        return faults


def is_netcdf3(path: Path) -> bool:
    return path.is_file() and not h5py.is_hdf5(path)


def has_named_axes(path: Path) -> bool:
    """Returns whether a dataset is netCDF or xarray's Zarr, so that xarray decides what it means."""
    if path.is_dir():
        return any("_ARRAY_DIMENSIONS" in file.read_text() for file in path.rglob(".zattrs"))
    if is_netcdf3(path):
        return True
    with h5py.File(path) as file:
        has_scale = file.visititems(lambda _, node: getattr(node, "is_scale", False) or None)
        return bool(has_scale) or "_NCProperties" in file.attrs or path.suffix == ".nc"


def judge(old: Path, new: Path) -> dict[str, list[str]]:
    """Returns the differences that each library finds. A library that cannot read the old dataset is left out."""
    readers: dict[str, tuple[Reader, Reader]] = {}
    if old.is_file() and new.is_file() and not is_netcdf3(old):
        readers["h5py"] = (partial(by_h5py, exact=True),) * 2
        if has_named_axes(old):
            readers["netCDF4"] = (by_netcdf4, by_netcdf4)
        with h5py.File(old) as file:
            if "PYTABLES_FORMAT_VERSION" in file.attrs:
                readers["PyTables"] = (by_pytables, by_pytables)
    elif has_named_axes(old):
        readers["xarray"] = (by_xarray, by_xarray)
        readers["xarray, times as numbers"] = (partial(by_xarray, decode_times=False),) * 2
        if old.is_dir() and new.is_dir():
            # Zarr v3 spells out the value for "missing", which in v2 is the fill value.
            readers["zarr-python"] = (partial(by_zarr, ignored=FORMAT_ATTRIBUTES | {"_FillValue"}),) * 2
        elif old.is_dir() and any("_nczarr" in file.read_text().lower() for file in old.glob(".z*")):
            readers["netCDF4"] = (by_netcdf4, by_netcdf4)
    else:
        readers["h5py and zarr-python"] = (
            by_h5py if old.is_file() else by_zarr,
            by_h5py if new.is_file() else by_zarr,
        )
    verdicts = {name: compare(old, new, *pair) for name, pair in readers.items()}
    return {name: faults for name, faults in verdicts.items() if faults is not None}
