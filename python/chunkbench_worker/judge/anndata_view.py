"""An AnnData or MuData dataset as anndata shows it. What is large stays on disk, and is sampled."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scipy.sparse

from .plain_view import is_group, matrix_item, members, sparse_format
from .stores import Stored
from .views import Array, Item, Unable, View, array_item, attribute_facts, child, plain, type_name

# The most values of an element, and of a whole dataset, that anndata is asked to load.
LOADED_ELEMENT_VALUES = 1 << 19
LOADED_DATASET_VALUES = 1 << 22
PARTS = ("X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns", "raw")

_io = anndata.io if hasattr(anndata, "io") else anndata.experimental


def _values_in(node: Any) -> int:
    if is_group(node):
        return sum(_values_in(member) for _, member in members(node))
    return math.prod(node.shape or ())


def _add_stored(items: View, path: str, node: Any) -> None:
    kind = plain(node.attrs.get("encoding-type"))
    if sparse_format(node):
        matrix = _io.sparse_dataset(node)
        is_csc = sparse_format(node) == "csc"
        items[path] = matrix_item(node, lambda lines: matrix[:, lines] if is_csc else matrix[lines], {})
    elif not is_group(node) and (kind == "array" or _values_in(node) > LOADED_ELEMENT_VALUES) and node.shape:
        items[path] = array_item(node, {})
    elif is_group(node) and kind in (None, "anndata", "MuData", "raw", "dict"):
        items[path] = Item({})
        for name, member in members(node):
            _add_stored(items, child(path, name), member)
    elif _values_in(node) <= LOADED_ELEMENT_VALUES:
        _add_loaded(items, path, _io.read_elem(node))
    else:
        # A large table or column is judged part by part.
        items[path] = Item(attribute_facts(dict(node.attrs)))
        for name, member in members(node):
            _add_stored(items, child(path, name), member)


def _add_loaded(items: View, path: str, value: Any) -> None:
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


def _load(stored: Stored, backed: bool) -> Any:
    if not stored.is_hdf5:
        return anndata.read_zarr(stored.root())
    # Only a file with a path can be backed.
    return anndata.read_h5ad(stored.file(), backed="r" if backed and not stored.served else None)


def _whole_facts(stored: Stored, root: Any) -> dict[str, Any]:
    """What anndata shows when it opens all of the dataset, unless that would take much memory."""
    stays_on_disk = {"X"} if stored.is_hdf5 and not stored.served else set()
    if sum(_values_in(node) for name, node in members(root) if name not in stays_on_disk) > LOADED_DATASET_VALUES:
        return {}
    cells = _load(stored, backed=True)
    # One row of CSC takes a pass over the whole matrix.
    if "X" in root and _values_in(root["X"]) <= LOADED_DATASET_VALUES:
        cells[:1].to_memory()
    return {"shape": list(cells.shape), "raw": cells.raw is not None}


class Opener:
    """Opens OUTPUT in the same way as INPUT."""

    def __init__(self) -> None:
        self.is_old: bool | None = None
        self.whole_facts: dict[str, Any] | None = None

    def view(self, stored: Stored) -> View:
        root = stored.root()
        kind = plain(root.attrs.get("encoding-type"))
        if self.is_old is None:
            self.is_old = kind is None
        items: View = {}
        if self.is_old:
            # Before version 0.8, only the function that loads a whole file knows what its parts mean.
            if _values_in(root) > LOADED_DATASET_VALUES:
                raise Unable("the dataset is from before anndata 0.8, and too large to load")
            cells = _load(stored, backed=False)
            parts = {name: getattr(cells, name) for name in PARTS}
            parts["raw"] = cells.raw and {"X": cells.raw.X, "var": cells.raw.var, "varm": cells.raw.varm}
            _add_loaded(items, "", parts)
            return items
        _add_stored(items, "", root)
        if kind == "anndata" and self.whole_facts is None:
            self.whole_facts = self._whole_facts_of_input(stored, root)
            items[""].facts |= self.whole_facts
        elif self.whole_facts:
            items[""].facts |= _whole_facts(stored, root) or self.whole_facts
        return items

    def _whole_facts_of_input(self, stored: Stored, root: Any) -> dict[str, Any]:
        try:
            return _whole_facts(stored, root)
        except Exception:  # noqa: BLE001 - OUTPUT need not do what INPUT cannot, and the elements can still be judged
            return {}
