"""Finds the file or the store behind an object that another library has opened. `_datasets.py` calls it."""

from __future__ import annotations

import os
import sys
from typing import Any

from ._outcomes import Error

_GIVE_PATHS = "give the path of its file, or a list of its files with concat="


def source_of(opened: Any) -> str | None:
    """Returns the path or the URL of an xarray Dataset, an AnnData or a `zarr.Array`, and `None` for other things.

    Fails if the object is not simply all that is stored there.
    """
    for library, name, find in (
        ("xarray", "Dataset", _of_xarray),
        ("anndata", "AnnData", _of_anndata),
        ("zarr", "Array", _of_zarr),
    ):
        # A program that has one of these objects has imported its library.
        if library in sys.modules and isinstance(opened, getattr(sys.modules[library], name)):
            return find(opened)
    return None


def _of_xarray(dataset: Any) -> str:
    source = dataset.encoding.get("source")
    if not source:
        raise Error("this Dataset does not say where it is stored", _GIVE_PATHS)
    with sys.modules["xarray"].open_dataset(source, decode_times=False) as stored:
        is_whole = dict(stored.sizes) == dict(dataset.sizes) and set(stored.variables) == set(dataset.variables)
    # A variable that was computed has lost its encoding.
    if not is_whole or not all(variable.encoding for variable in dataset.data_vars.values()):
        raise Error(f"this Dataset is not what {source} holds: it was cut, joined or changed", _GIVE_PATHS)
    return str(source)


def _of_anndata(cells: Any) -> str:
    if not cells.isbacked or cells.is_view:
        raise Error("this AnnData is in memory, or only a part of its file", "write it to a file, and give that path")
    return str(cells.filename)


def _of_zarr(array: Any) -> str:
    store = array.store
    root = getattr(store, "root", None) or getattr(store, "path", None)
    if root is None or "Zip" in type(store).__name__:
        raise Error(f"this array lies in a {type(store).__name__}", "give the path or the URL of its store")
    if hasattr(store, "fs"):
        root = store.fs.unstrip_protocol(root)
    return f"{os.fspath(root)}/{array.path}".rstrip("/")
