"""Builds the view of an AnnData or MuData dataset as anndata shows it, for `session.py`.

Small elements are loaded through anndata. Large ones stay on disk, and are sampled.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scipy.sparse

from .plain_view import is_group, matrix_item, members, sparse_format
from .stores import Dataset
from .views import Array, Item, Unable, View, array_item, attribute_facts, child, plain, type_name

# The most values of an element, and of a whole dataset, that anndata is asked to load.
LOADED_ELEMENT_VALUES = 1 << 19
LOADED_DATASET_VALUES = 1 << 22
# The attributes of an `AnnData` object that hold data.
PARTS = ("X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns", "raw")

anndata_io = anndata.io if hasattr(anndata, "io") else anndata.experimental


def count_values(node: Any) -> int:
    """Returns the number of values in an array, or in all arrays under a group."""
    if is_group(node):
        return sum(count_values(member) for _, member in members(node))
    return math.prod(node.shape or ())


def _add_stored(items: View, path: str, node: Any) -> None:
    """Adds an element on disk, and all within it, to a view. Only what is small is loaded."""
    kind = plain(node.attrs.get("encoding-type"))
    if sparse_format(node):
        matrix = anndata_io.sparse_dataset(node)
        is_csc = sparse_format(node) == "csc"
        items[path] = matrix_item(node, lambda lines: matrix[:, lines] if is_csc else matrix[lines], {})
    elif not is_group(node) and (kind == "array" or count_values(node) > LOADED_ELEMENT_VALUES) and node.shape:
        items[path] = array_item(node, {})
    elif is_group(node) and kind in (None, "anndata", "MuData", "raw", "dict"):
        items[path] = Item({})
        for name, member in members(node):
            _add_stored(items, child(path, name), member)
    elif count_values(node) <= LOADED_ELEMENT_VALUES:
        _add_loaded(items, path, anndata_io.read_elem(node))
    else:
        # A large table or column is judged part by part.
        items[path] = Item(attribute_facts(dict(node.attrs)))
        for name, member in members(node):
            _add_stored(items, child(path, name), member)


def _add_loaded(items: View, path: str, value: Any) -> None:
    """Adds a value that anndata has loaded, and all within it, to a view."""
    if value is None:
        # anndata leaves this out of one format, and writes it as an element in the other.
        return
    if isinstance(value, pd.DataFrame):
        items[path] = Item({"columns": list(value.columns), "name of the index": value.index.name})
        for name, column in [("(index)", value.index), *value.items()]:
            _add_loaded(items, child(path, str(name)), column.array)
        items[child(path, "(index)")].array.is_coordinate = True  # type: ignore[union-attr]
    elif isinstance(value, pd.Categorical):
        items[path] = array_item(value.codes, {"categories": plain(list(value.categories)), "order": value.ordered})
    elif isinstance(value, pd.api.extensions.ExtensionArray):
        is_numpy = isinstance(value, pd.arrays.NumpyExtensionArray) and value.dtype.kind != "O"
        items[path] = array_item(value.to_numpy() if is_numpy else value.to_numpy(object, na_value=None), {})
    elif isinstance(value, Mapping):
        items[path] = Item({})
        for name, member in value.items():
            # Newer versions list X among the layers, under no name.
            if name is not None:
                _add_loaded(items, child(path, name), member)
    elif scipy.sparse.issparse(value):
        array = Array(value.shape, lambda box: value[box].toarray())
        items[path] = Item({"shape": list(value.shape), "type": type_name(value.dtype)}, array)
    elif isinstance(value, (np.ndarray, np.generic, str, bytes, int, float, complex)):
        items[path] = array_item(np.asarray(value), {})
    else:
        items[path] = Item({"kind": type(value).__name__})


def _load(dataset: Dataset, backed: bool) -> Any:
    """Opens a whole dataset as an `AnnData` object. With `backed`, a local HDF5 file keeps `X` on disk."""
    if not dataset.is_hdf5:
        return anndata.read_zarr(dataset.root())
    # Only a file with a path can be backed.
    return anndata.read_h5ad(dataset.file(), backed="r" if backed and not dataset.served else None)


def _whole_facts(dataset: Dataset, root: Any) -> dict[str, Any]:
    """Returns the facts that anndata shows when it opens the whole dataset, or none if that takes much memory."""
    stays_on_disk = {"X"} if dataset.is_hdf5 and not dataset.served else set()
    if sum(count_values(node) for name, node in members(root) if name not in stays_on_disk) > LOADED_DATASET_VALUES:
        return {}
    adata = _load(dataset, backed=True)
    # Check that a row can be read, but only in a small matrix, since one row of CSC takes a pass over all of it.
    if "X" in root and count_values(root["X"]) <= LOADED_DATASET_VALUES:
        adata[:1].to_memory()
    return {"shape": list(adata.shape), "raw": adata.raw is not None}


class AnnDataOpener:
    """Builds views with anndata. The first dataset is INPUT, and decides how OUTPUT is opened too."""

    def __init__(self) -> None:
        # Both are `None` until INPUT has been opened.
        self.is_before_0_8: bool | None = None
        self.whole_facts: dict[str, Any] | None = None

    def view(self, dataset: Dataset) -> View:
        """Returns a dataset's view. The root also gets the facts of the whole `AnnData` object, if it is small."""
        root = dataset.root()
        kind = plain(root.attrs.get("encoding-type"))
        if self.is_before_0_8 is None:
            self.is_before_0_8 = kind is None
        items: View = {}
        if self.is_before_0_8:
            # Before version 0.8, only the function that loads a whole file knows what its parts mean.
            if count_values(root) > LOADED_DATASET_VALUES:
                raise Unable("the dataset is from before anndata 0.8, and too large to load")
            adata = _load(dataset, backed=False)
            parts = {name: getattr(adata, name) for name in PARTS}
            parts["raw"] = adata.raw and {"X": adata.raw.X, "var": adata.raw.var, "varm": adata.raw.varm}
            _add_loaded(items, "", parts)
            return items
        _add_stored(items, "", root)
        if kind == "anndata" and self.whole_facts is None:
            try:
                self.whole_facts = _whole_facts(dataset, root)
            except Exception:  # noqa: BLE001 - OUTPUT need not do what INPUT cannot, and the elements can be judged
                self.whole_facts = {}
            items[""].facts |= self.whole_facts
        elif self.whole_facts:
            # If OUTPUT is too large to open whole, INPUT's facts stand in, so that no difference is reported.
            items[""].facts |= _whole_facts(dataset, root) or self.whole_facts
        return items
