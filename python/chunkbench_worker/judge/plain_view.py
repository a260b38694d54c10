"""Builds the view of a dataset as h5py or zarr-python shows it, for datasets that are neither xarray's nor AnnData's.

The other views also use this file's helpers for groups and for sparse matrices.
"""

from __future__ import annotations

import posixpath
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .stores import Dataset
from .views import Array, Box, Item, View, array_item, attribute_facts, child, netcdf_attribute_facts, plain, type_name

# The most stored values of a sparse matrix that one read takes.
MAX_SPARSE_VALUES = 1 << 21
# Attributes that are not compared as such: those that say how a matrix is encoded, and those that name axes.
ENCODING_ATTRIBUTES = ("encoding-type", "encoding-version", "h5sparse_format", "h5sparse_shape")
AXIS_ATTRIBUTES = ("DIMENSION_LABELS", "DIMENSION_LIST", "REFERENCE_LIST", "_ARRAY_DIMENSIONS")


def is_group(node: Any) -> bool:
    """Returns whether an h5py or zarr-python object is a group."""
    return hasattr(node, "keys")


def members(group: Any) -> Iterator[tuple[str, Any]]:
    """Yields the name and the object of each member of a group.

    HDF5's soft and external links are left out. They lead to what is judged in its own place, or out of the dataset.
    """
    if hasattr(group, "members"):
        yield from group.members()
        return
    for name in group:
        if not hasattr(group, "id") or type(group.get(name, getlink=True)).__name__ == "HardLink":
            yield name, group[name]


def sparse_format(node: Any) -> str | None:
    """Returns `csr` or `csc` for a group that holds a sparse matrix, and otherwise `None`."""
    if not is_group(node):
        return None
    name = plain(node.attrs.get("encoding-type", node.attrs.get("h5sparse_format")))
    return str(name).removesuffix("_matrix") if name in ("csr_matrix", "csc_matrix", "csr", "csc") else None


@dataclass
class SparseMatrix(Array):
    """A sparse matrix in an h5py or zarr-python group. A line is a row of CSR, or a column of CSC."""

    group: Any = None
    line_axis: int = 0

    def random_place(self, rng: random.Random) -> list[int]:
        """Returns the coordinates of a random stored value, since a box elsewhere may hold only zeros."""
        line = rng.randrange(self.shape[self.line_axis])
        start, stop = map(int, self.group["indptr"][line : line + 2])
        if start == stop:
            return super().random_place(rng)
        within_line = int(self.group["indices"][rng.randrange(start, stop)])
        return [within_line, line] if self.line_axis else [line, within_line]

    def cheap_part(self, box: Box) -> Box | None:
        """Shrinks a box until its lines hold few enough values. Returns `None` if even one line holds too many."""
        while True:
            lines = box[self.line_axis]
            pointers = self.group["indptr"][lines.start : lines.stop + 1]
            if pointers[-1] - pointers[0] <= MAX_SPARSE_VALUES:
                return box
            if len(pointers) == 2:
                return None
            box = self.halved(box, self.line_axis)


def matrix_item(group: Any, read_lines: Any, facts: dict[str, Any]) -> Item:
    """Returns the item for a sparse matrix. `read_lines` takes a slice of lines, and returns them as a SciPy matrix."""
    shape = tuple(map(int, group.attrs.get("shape", group.attrs.get("h5sparse_shape"))))
    line_axis = int(sparse_format(group) == "csc")

    def read(box: Box) -> Any:
        lines = read_lines(box[line_axis])
        return (lines[box[0], :] if line_axis else lines[:, box[1]]).toarray()

    matrix = SparseMatrix(shape, read, group=group, line_axis=line_axis)
    return Item({"shape": list(shape), "type": type_name(group["data"].dtype), **facts}, matrix)


def _plain_matrix(group: Any, attributes: dict[str, Any]) -> Item:
    """Returns the item for a sparse matrix that is read straight from its three arrays, without anndata."""
    import scipy.sparse

    shape = attributes.pop("shape", None)
    shape = group.attrs["h5sparse_shape"] if shape is None else shape
    is_csc = sparse_format(group) == "csc"

    def read_lines(lines: slice) -> Any:
        pointers = group["indptr"][lines.start : lines.stop + 1].astype(np.int64)
        stored = slice(int(pointers[0]), int(pointers[-1]))
        values = group["data"][stored]
        # SciPy takes neither float16 nor another byte order.
        values = values.astype("f4" if values.dtype.name == "float16" else values.dtype.name)
        parts = (values, group["indices"][stored].astype(np.int64), pointers - pointers[0])
        line_length = int(shape[0 if is_csc else 1])
        lines_as_rows = scipy.sparse.csr_matrix(parts, (len(pointers) - 1, line_length))
        return lines_as_rows.T if is_csc else lines_as_rows

    return matrix_item(group, read_lines, attribute_facts(attributes) | {"axes": []})


def _axis_names(array: Any) -> list[str]:
    """Returns the names of an array's axes, from HDF5's scales and labels or from Zarr's metadata, or an empty list."""
    if hasattr(array, "dims"):
        names = [posixpath.basename(axis[0].name) if len(axis) else axis.label for axis in array.dims]
        if array.is_scale and names and not len(array.dims[0]):
            names[0] = posixpath.basename(array.name)
    else:
        own = getattr(getattr(array, "metadata", None), "dimension_names", None)
        names = own or array.attrs.get("_ARRAY_DIMENSIONS") or []
    return [name or "" for name in names] if any(names) else []


def _without_versions(value: Any) -> Any:
    """Removes the key `version` from a dict, or from each dict in a list."""
    if isinstance(value, list):
        return [_without_versions(part) for part in value]
    if isinstance(value, dict):
        return {name: part for name, part in value.items() if name != "version"}
    return value


def _without_ome_versions(attributes: dict[str, Any]) -> dict[str, Any]:
    """Makes the attributes of OME-Zarr 0.4 and 0.5 comparable.

    Version 0.5 nests them under `ome`, and each version states its own number.
    """
    if isinstance(attributes.get("ome"), dict):
        attributes |= _without_versions(attributes.pop("ome"))
    return {name: _without_versions(value) for name, value in attributes.items()}


def _is_bare_dimension(node: Any) -> bool:
    """Returns whether an array holds no data, and is only how netCDF stores an axis without a coordinate."""
    return getattr(node, "is_scale", False) and "This is a netCDF dimension" in str(node.attrs.get("NAME"))


def _walk(root: Any) -> Iterator[tuple[str, Any]]:
    """Yields the path and the object of every group and array. A sparse matrix counts as one."""
    # HDF5 cannot hold an array at its root, so that goes by AnnData's name for the main array.
    stack = [("" if is_group(root) else "X", root)]
    entered = set()
    while stack:
        path, node = stack.pop()
        yield path, node
        # Hard links may lead back up.
        identity = getattr(node, "id", path)
        if is_group(node) and not sparse_format(node) and identity not in entered:
            entered.add(identity)
            by_name = dict(members(node))
            stack += [(child(path, name), by_name[name]) for name in sorted(by_name)]


class PlainOpener:
    """Builds views with h5py or zarr-python. What it learns of INPUT's conventions applies to OUTPUT too."""

    def __init__(self) -> None:
        # With dimension scales, an HDF5 file is one that netCDF reads.
        self.has_scales = False
        # The levels of an image have names for their axes only since OME-Zarr 0.5.
        self.is_image = False

    def view(self, dataset: Dataset) -> View:
        """Returns a dataset's view, with an item for each group, array and sparse matrix."""
        nodes = dict(_walk(dataset.root()))
        self.has_scales |= any(getattr(node, "is_scale", False) for node in nodes.values())
        self.is_image |= any("multiscales" in node.attrs or "ome" in node.attrs for node in nodes.values())
        items = {path: self._item(node) for path, node in nodes.items() if not _is_bare_dimension(node)}
        # A store whose root is an array gets an empty root group, as it has in HDF5.
        return {"": Item({})} | items

    def _item(self, node: Any) -> Item:
        """Returns the item for a group or an array, without the attributes that each format spells in its own way."""
        left_out = AXIS_ATTRIBUTES + (ENCODING_ATTRIBUTES if sparse_format(node) or not is_group(node) else ())
        attributes = {name: node.attrs[name] for name in node.attrs if name not in left_out}
        as_facts = netcdf_attribute_facts if self.has_scales else attribute_facts
        if sparse_format(node):
            return _plain_matrix(node, attributes)
        if is_group(node) or getattr(node, "shape", None) is None:
            return Item(as_facts(_without_ome_versions(attributes) if self.is_image else attributes))
        axes = _axis_names(node)
        if axes or self.has_scales:
            # Only xarray gives `_FillValue` a meaning, and spells it differently in each format.
            attributes.pop("_FillValue", None)
        return array_item(node, as_facts(attributes) | {"axes": [] if self.is_image else axes})
