"""Which dataset and which array a library's object stands for."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache
from typing import Any

# A dataset's address, an array's path in it, and its shape.
Place = tuple[str, str, Any]

# By the name that libhdf5 knows a file under: its address when it was opened.
hdf5_files: dict[str, str] = {}


def address(name: Any) -> str:
    """An absolute path, or a URL without the parts that could be a password or a signature."""
    text = os.fsdecode(name)
    if "://" not in text:
        return _real_path(os.getcwd(), text)
    # The password goes first, since it may hold a `?` or a `#`.
    text = re.sub(r"://[^/]*@", "://", text)
    scheme, _, rest = text.partition("?")[0].partition("#")[0].rpartition("://")
    scheme = scheme.rpartition("::")[2]
    return address(rest) if scheme == "file" else f"{scheme}://{rest}".rstrip("/")


@lru_cache(maxsize=1024)
def _real_path(folder: str, path: str) -> str:
    return os.path.realpath(os.path.join(folder, path))


def of_file(file: Any) -> str:
    """The address of a path, or of an open file."""
    if isinstance(file, (str, bytes, os.PathLike)):
        return address(file)
    name = getattr(file, "full_name", None) or getattr(file, "name", None)
    return address(name) if isinstance(name, str) else f"<{type(file).__name__}>"


def hdf5_name(element: Any) -> str:
    return os.fsdecode(sys.modules["h5py"].h5f.get_name(element.id))


def _of_hdf5_name(name: str) -> str:
    # libhdf5 knows an open file object by its `repr`, which may hold a whole URL.
    return hdf5_files.get(name) or ("<file>" if name.startswith("<") else address(name))


def _of_store(store: Any) -> str:
    while hasattr(store, "_store") and not hasattr(store, "path"):
        store = store._store
    if hasattr(store, "fs"):
        return address(store.fs.unstrip_protocol(store.path))
    path = getattr(store, "root", None) or getattr(store, "path", None)
    return address(path) if isinstance(path, (str, os.PathLike)) else f"<{type(store).__name__}>"


def of_element(element: Any, shape: Any = None) -> Place:
    """An array or a group of h5py or zarr-python."""
    shape = element.shape if shape is None else shape
    if hasattr(element, "id"):
        return _of_hdf5_name(hdf5_name(element)), os.fsdecode(element.name or ""), shape
    return _of_store(getattr(element, "chunk_store", None) or element.store), element.path, shape


def of_variable(variable: Any) -> Place:
    """A variable of netCDF4."""
    group = variable.group()
    return address(group.filepath()), f"{group.path.rstrip('/')}/{variable.name}", variable.shape


def of_backend(array: Any) -> Place:
    """What xarray reads a variable through. It calls nothing in netCDF, which other threads may be using."""
    if not hasattr(array, "datastore"):
        return of_element(array.get_array())
    store = array.datastore
    return _of_hdf5_name(store._filename), f"{(store._group or '').rstrip('/')}/{array.variable_name}", array.shape


def of_sparse(matrix: Any) -> Place:
    """A sparse matrix of anndata."""
    return of_element(matrix.group, matrix.shape)
