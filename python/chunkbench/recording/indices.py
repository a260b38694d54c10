"""An index as it is saved: numbers, slices, `...`, and for a list or a mask the positions that it picks."""

from __future__ import annotations

from typing import Any

import numpy as np

# A longer list is saved as the range that it spans, and so are more points.
LONGEST_LIST = 1_000_000
MOST_POINTS = 10_000
# The parts that cannot change after the read, and so need no copy.
UNCHANGING = frozenset({int, slice, type(Ellipsis), np.int64, np.int32})


def parts(index: Any) -> tuple[Any, ...]:
    """One for each axis that the index names. A mask of several axes becomes one list for each."""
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


def _saved(part: Any) -> Any:
    if not isinstance(part, np.ndarray):
        return part
    return {"at": part.ravel().tolist()} if part.size <= LONGEST_LIST else slice(part.min(), part.max() + 1)


def outer(index: Any) -> list[Any]:
    """The one read of an index whose lists each pick along their own axis."""
    if UNCHANGING.issuperset(map(type, index if type(index) is tuple else (index,))):
        return [index]
    return [tuple(map(_saved, parts(index)))]


def _without_repeats(positions: Any) -> Any:
    """Undoes the broadcasting of a list."""
    for axis in range(positions.ndim if positions.size else 0):
        first = positions.take([0], axis)
        positions = first if (positions == first).all() else positions
    return positions


def split_points(index: Any) -> list[tuple[Any, ...]]:
    """The parts of each read of an index whose lists run side by side, and so name points."""
    found = [_without_repeats(part) if isinstance(part, np.ndarray) else part for part in parts(index)]
    # Lists that lie across each other, as `np.ix_` makes them, pick along their own axes.
    shapes = [part.shape if isinstance(part, np.ndarray) and part.size > 1 else None for part in found]
    shared = next((shape for shape in shapes if shape and shapes.count(shape) > 1), ())
    axes = [axis for axis, shape in enumerate(shapes) if shape == shared]
    if len(axes) < 2 or found[axes[0]].size > MOST_POINTS:
        return [tuple(found)]
    points = (dict(zip(axes, point)) for point in zip(*(found[axis].ravel().tolist() for axis in axes)))
    return [tuple(point.get(axis, part) for axis, part in enumerate(found)) for point in points]


def pointwise(index: Any) -> list[Any]:
    return [tuple(map(_saved, point)) for point in split_points(index)]
