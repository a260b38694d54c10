"""Converts the index of a recorded read into the form that the log saves.

A saved index has one part for each axis: an integer, a slice, `...`, or `{"at": positions}` for a list or a mask. Outer
indexing picks along each axis on its own. Pointwise indexing pairs lists up, as NumPy does, and is saved as one read
for each point.
"""

from __future__ import annotations

from typing import Any

import numpy as np

# A longer list is saved as the range that it spans.
MAX_LIST_LENGTH = 1_000_000
# An index of more points is saved as one outer read.
MAX_POINTS = 10_000
# Parts of these types cannot change after the read, so they are logged without a copy.
IMMUTABLE_TYPES = frozenset({int, slice, type(Ellipsis), np.int64, np.int32})


def parts(index: Any) -> tuple[Any, ...]:
    """Splits an index into one part for each axis that it names. A list or a mask becomes an array of positions.

    A mask of several axes gives one array for each axis. New axes and the names of fields are left out.
    """
    found: list[Any] = []
    for part in index if isinstance(index, tuple) else (index,):
        if isinstance(part, (slice, type(Ellipsis))):
            found.append(part)
        elif part is not None and not isinstance(part, str):
            values = np.asarray(part)
            if values.dtype == bool:
                found.extend(values.nonzero() if values.ndim else ())
            else:
                found.append(values.astype(np.int64) if values.ndim else int(values))
    return tuple(found)


def _saved_part(part: Any) -> Any:
    """Returns the saved form of one item of `parts`."""
    if not isinstance(part, np.ndarray):
        return part
    if part.size > MAX_LIST_LENGTH:
        return slice(part.min(), part.max() + 1)
    return {"at": part.ravel().tolist()}


def outer(index: Any) -> list[Any]:
    """Returns the saved form of an outer index, as a list of one read."""
    if IMMUTABLE_TYPES.issuperset(map(type, index if type(index) is tuple else (index,))):
        return [index]
    return [tuple(map(_saved_part, parts(index)))]


def _unbroadcast(positions: Any) -> Any:
    """Shrinks to length 1 each axis along which an array of positions only repeats itself."""
    if not positions.size:
        return positions
    for axis in range(positions.ndim):
        first = positions.take([0], axis)
        if (positions == first).all():
            positions = first
    return positions


def split_points(index: Any) -> list[tuple[Any, ...]]:
    """Splits a pointwise index into the `parts` of one read for each point."""
    all_parts = [_unbroadcast(part) if isinstance(part, np.ndarray) else part for part in parts(index)]
    # Only arrays of the same shape pair up. Those that `np.ix_` makes differ in shape, and pick along their own axes.
    shapes = [part.shape if isinstance(part, np.ndarray) and part.size > 1 else None for part in all_parts]
    shared_shape = next((shape for shape in shapes if shape and shapes.count(shape) > 1), ())
    paired_axes = [axis for axis, shape in enumerate(shapes) if shape == shared_shape]
    if len(paired_axes) < 2 or all_parts[paired_axes[0]].size > MAX_POINTS:
        return [tuple(all_parts)]
    reads = []
    for point in zip(*(all_parts[axis].ravel().tolist() for axis in paired_axes)):
        position_by_axis = dict(zip(paired_axes, point))
        reads.append(tuple(position_by_axis.get(axis, part) for axis, part in enumerate(all_parts)))
    return reads


def pointwise(index: Any) -> list[Any]:
    """Returns the saved form of a pointwise index, as a list of one read for each point."""
    return [tuple(map(_saved_part, point)) for point in split_points(index)]


def join_ranges(starts: Any, stops: Any) -> Any:
    """Returns an array of all positions in some ranges."""
    lengths = stops - starts
    starts_in_result = np.cumsum(lengths) - lengths
    return np.repeat(starts - starts_in_result, lengths) + np.arange(lengths.sum())


def join_runs_of_rows(reads: list[Any]) -> list[Any]:
    """Joins saved indices into one if they differ only in a plain range of rows. Otherwise returns them as they are."""
    for read in reads:
        if not isinstance(read[0], slice) or read[0].step != 1 or read[1:] != reads[0][1:]:
            return reads
    starts, stops = np.array([(read[0].start, read[0].stop) for read in reads]).T
    return [(_saved_part(join_ranges(starts, stops)), *reads[0][1:])]
