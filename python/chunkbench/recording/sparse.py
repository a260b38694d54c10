"""Turns reads of the arrays inside an AnnData sparse matrix into reads of the matrix's rows.

Such a matrix is a group of three arrays. `data` and `indices` hold the values and their columns, row after row, and
`indptr` has the offset in them at which each row begins. Loaders such as annbatch read these arrays themselves. A CSC
matrix is stored column after column, so read "column" for "row" there.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import indices, log
from .places import Place

ENCODINGS = ("csr_matrix", "csc_matrix")
ARRAY_NAMES = ("data", "indices", "indptr")
# The most reads of a matrix that wait for their second half. Beyond that, the oldest is forgotten.
MAX_FIRST_HALVES = 10_000


@dataclass
class Matrix:
    """A sparse matrix whose arrays the program reads, and what is known of where its rows begin."""

    # The matrix's id in the log.
    source: int
    is_csc: bool
    row_count: int
    # The longest or latest stretch of `indptr` that the program has read, and the row at which that stretch begins.
    indptr: Any = None
    first_row: int = 0
    # Reading rows takes a read of `data` and one of `indices`. For each read that still lacks its second half, this
    # has its start and its end, by its array's name and its offsets.
    first_halves: dict[tuple[str, bytes], tuple[int, int]] = field(default_factory=dict)

    def remember_indptr(self, index: Any, values: Any) -> None:
        """Keeps a stretch of `indptr` that the program has read, unless all of it is known."""
        part = _only_part(index)
        is_known = self.indptr is not None and len(self.indptr) > self.row_count
        if isinstance(part, slice) and part.step in (None, 1) and np.ndim(values) == 1 and not is_known:
            self.first_row = part.indices(self.row_count + 1)[0]
            self.indptr = np.array(values, np.int64)

    def rows_at(self, spans: Any, value_count: int) -> Any:
        """Returns an index of the rows that hold some values. `spans` has a start and a stop for each run of them.

        The recorder reads nothing itself. So if the program has not read `indptr` here, rows count as equally long.
        """
        starts, stops = spans.T
        if self.indptr is not None and self.indptr[0] <= starts.min() and stops.max() <= self.indptr[-1]:
            firsts = self.first_row + np.searchsorted(self.indptr, starts, "right") - 1
            ends = self.first_row + np.searchsorted(self.indptr, stops, "left")
        else:
            rows_per_value = self.row_count / value_count
            counts = np.maximum(1, np.rint((stops - starts) * rows_per_value).astype(np.int64))
            firsts = np.minimum(np.rint(starts * rows_per_value).astype(np.int64), self.row_count - counts)
            ends = firsts + counts
        rows = slice(int(firsts[0]), int(ends[0])) if len(spans) == 1 else indices.join_ranges(firsts, ends)
        return indices.outer((slice(None), rows) if self.is_csc else (rows,))[0]


@dataclass
class MatrixArray:
    """One of the three arrays of a sparse matrix."""

    matrix: Matrix
    name: str
    length: int

    def log_read(self, read_indices: list[Any], values: Any, start: int, end: int) -> None:
        """Logs one call that read this array. It has the indices `read_indices`, and returned `values`."""
        matrix = self.matrix
        if self.name == "indptr":
            # No layout changes `indptr` much, and most programs read it once, so it counts as opening.
            log.add("opens", (start, end))
            matrix.remember_indptr(read_indices[0], values)
            return
        spans = np.concatenate([_spans(index, self.length) for index in read_indices])
        spans = spans[spans[:, 0] < spans[:, 1]]
        if not len(spans):
            return
        other_name = "indices" if self.name == "data" else "data"
        if first_half := matrix.first_halves.pop((other_name, spans.tobytes()), None):
            first_start, first_end = first_half
            log.add("second_halves", (first_start, max(0, end - max(start, first_end))))
            return
        matrix.first_halves[self.name, spans.tobytes()] = (start, end)
        if len(matrix.first_halves) > MAX_FIRST_HALVES:
            del matrix.first_halves[next(iter(matrix.first_halves))]
        log.add_reads(matrix.source, [matrix.rows_at(spans, self.length)], start, end)


# The arrays of sparse matrices among the log's sources, by their ids.
arrays: dict[int, MatrixArray] = {}
# The attributes of each sparse matrix that zarr-python has opened, by its full address.
_zarr_attributes: dict[str, Mapping[str, Any]] = {}
# Each matrix, by its id in the log.
_matrices: dict[int, Matrix] = {}


def _only_part(index: Any) -> Any:
    """Returns what a saved index picks along the only axis of an array."""
    parts = [part for part in (index if isinstance(index, tuple) else (index,)) if part is not Ellipsis]
    return parts[0] if parts else slice(None)


def _spans(index: Any, length: int) -> Any:
    """Returns a start and a stop for each run of positions that a saved index picks from an array of one axis."""
    part = _only_part(index)
    if isinstance(part, slice):
        return np.array([part.indices(length)[:2]], np.int64)
    positions = np.unique(np.asarray(part["at"] if isinstance(part, dict) else part, np.int64) % length)
    is_first = np.diff(positions, prepend=-2) > 1
    is_last = np.roll(is_first, -1)
    return np.stack([positions[is_first], positions[is_last] + 1], axis=1)


def is_matrix(attributes: Mapping[str, Any]) -> bool:
    """Returns whether a group with these attributes is a sparse matrix."""
    return attributes.get("encoding-type") in ENCODINGS


def remember_zarr_group(place: Place, attributes: Mapping[str, Any]) -> None:
    """Keeps the attributes of a sparse matrix in Zarr, so that the recorder need not ask a server for them."""
    _zarr_attributes[f"{place.dataset}/{place.path}".rstrip("/")] = attributes


def _attributes_in_zarr(address: str) -> Mapping[str, Any]:
    """Returns the attributes of the Zarr group at a full address, if the program opened it or it is on a local disk."""
    if address in _zarr_attributes:
        return _zarr_attributes[address]
    with suppress(OSError), open(os.path.join(address, "zarr.json"), "rb") as file:
        return dict(json.load(file).get("attributes", {}))
    with suppress(OSError), open(os.path.join(address, ".zattrs"), "rb") as file:
        return dict(json.load(file))
    return {}


def _zarr_root(address: str) -> str:
    """Returns the outermost Zarr group around a group on a local disk. Any other address is returned as it is."""
    parent = os.path.dirname(address)
    is_group = any(os.path.exists(os.path.join(parent, name)) for name in ("zarr.json", ".zgroup"))
    return _zarr_root(parent) if is_group and parent != address else address


def source_id(place: Place, library: str, h5py_dataset: Any = None) -> int:
    """Returns the log's id for an array, and adds the array to `arrays` if it belongs to a sparse matrix."""
    source = log.source_id(*place, library)
    if len(place.shape) != 1 or source in arrays:
        return source
    path = place.path.strip("/")
    parent_address, _, name = f"{place.dataset}/{path}".rstrip("/").rpartition("/")
    if name not in ARRAY_NAMES:
        return source
    attributes = _attributes_in_zarr(parent_address) if h5py_dataset is None else h5py_dataset.parent.attrs
    if is_matrix(attributes):
        shape = attributes["shape"]
        is_csc = attributes["encoding-type"] == "csc_matrix"
        # The program may have opened the matrix, or only this array of it, by its own address.
        dataset = place.dataset if "/" in path or h5py_dataset is not None else _zarr_root(parent_address)
        matrix_source = log.source_id(dataset, parent_address.removeprefix(dataset), shape, library)
        matrix = Matrix(matrix_source, is_csc, row_count=int(shape[1] if is_csc else shape[0]))
        arrays[source] = MatrixArray(_matrices.setdefault(matrix_source, matrix), name, place.shape[0])
    return source
