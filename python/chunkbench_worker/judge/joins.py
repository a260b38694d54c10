"""Compares each of several files with its part of the joined dataset, which its own coordinate finds."""

from __future__ import annotations

import datetime
import posixpath
from functools import partial
from typing import Any

import numpy as np

from .comparing import Comparison, unequal
from .views import Item, View, child
from .xarray_view import as_dates

# Times that are stored as floats decode to within this much of each other, by the units that they are in.
TIME_ERROR = datetime.timedelta(microseconds=2)
# Beside its numbers, these attributes of a grid mapping define a projection.
PROJECTION_TEXTS = ("attribute grid_mapping_name", "attribute crs_wkt", "attribute spatial_ref")


def _as_objects(dates: Any, like: Any) -> Any:
    """xarray gives NumPy's dates where they fit, and otherwise cftime's."""
    if dates.dtype.kind != "M":
        return dates

    def convert(date: Any) -> Any:
        return type(like)(*date.timetuple()[:6], date.microsecond) if date else None

    return np.vectorize(convert, otypes=[object])(dates.astype("M8[us]").astype(object))


def _unequal_dates(old: Any, new: Any) -> Any:
    if old.dtype.kind == new.dtype.kind == "M":
        return (np.isnat(old) != np.isnat(new)) | (np.abs(old - new) > np.timedelta64(TIME_ERROR))
    if {old.dtype.kind, new.dtype.kind} - set("MO"):
        return unequal(old, new)
    like = (old if old.dtype.kind == "O" else new).flat[0]

    def differ(first: Any, second: Any) -> bool:
        is_comparable = getattr(first, "calendar", None) == getattr(second, "calendar", "")
        return bool(abs(first - second) > TIME_ERROR if is_comparable else first is not None and second is not None)

    return np.vectorize(differ, otypes=[bool])(_as_objects(old, like), _as_objects(new, like))


def _unequal_bounds(spellings: list[tuple[Any, Any]], old: Any, new: Any) -> Any:
    """Bounds that xarray does not link to their times may be the same numbers, or the same dates in other units."""
    wrong = unequal(old, new)
    for old_spelling, new_spelling in spellings:
        is_time = np.isfinite(old) & np.isfinite(new)
        if wrong[is_time].any():
            dates = as_dates(old[is_time], old_spelling), as_dates(new[is_time], new_spelling)
            if not _unequal_dates(*dates).any():
                return wrong & ~is_time
    return wrong


def _projection(item: Item) -> dict[str, Any]:
    if "attribute grid_mapping_name" not in item.facts and "attribute spatial_ref" not in item.facts:
        return {}
    return {name: it for name, it in item.facts.items() if name in PROJECTION_TEXTS or isinstance(it, (int, float))}


class Join:
    def __init__(self, comparison: Comparison, axis: str, joined: View) -> None:
        self.comparison = comparison
        self.axis = axis
        self.joined = joined
        self.coordinates = {path: _whole(item) for path, item in joined.items() if self._is_coordinate(path, item)}
        # For each coordinate, how many of its values the files have had so far.
        self.lengths = dict.fromkeys(self.coordinates, 0)

    def _is_coordinate(self, path: str, item: Item) -> bool:
        return posixpath.basename(path) == self.axis and item.facts.get("axes") == [self.axis]

    def _offsets(self, file: View) -> dict[str, int] | None:
        """Where each of a file's coordinates begins in the joined one, or `None` if one is not there."""
        offsets = {}
        for path, joined in self.coordinates.items():
            item = file.get(path)
            if item is None or not item.samples:
                continue
            box, values = min(item.samples, key=lambda sample: sample[0][0].start)
            differ = _unequal_dates if item.time_spelling else partial(unequal, packing_offset=_offset_of(item))
            start = _find(joined, values[:1], differ)
            length = item.facts["shape"][0]
            if start is None or not 0 <= start - box[0].start <= len(joined) - length:
                self.comparison.add(path, f"{self.comparison.new_name} lacks the part from {values[0]} on")
                return None
            offsets[path] = start - box[0].start
            self.lengths[path] += length
        return offsets

    def compare(self, file: View) -> None:
        offsets = self._offsets(file)
        if not offsets:
            return
        is_first = not any(offsets.values())
        shared = self.comparison.shared_paths(file, self.joined) if is_first else file.keys() & self.joined.keys()
        spellings = [(file[path].time_spelling, self.joined[path].time_spelling) for path in shared]
        spellings = [pair for pair in set(spellings) if all(pair)]
        for path in sorted(shared):
            old, new = file[path], self.joined[path]
            axes = old.facts.get("axes", [])
            may_be_bounds = self.axis in axes and not old.time_spelling and _may_be_bounds(path, file)
            # A file's own attributes, such as its history, are not kept, and times may get other units and types.
            has_all_facts = is_first and not may_be_bounds and not (old.time_spelling and self.axis in axes)
            self.comparison.facts(path, self._facts(old, has_all_facts), self._facts(new, has_all_facts))
            offset = self._offset_for(path, offsets) if self.axis in axes else 0
            if offset is None or self._facts(old, False) != self._facts(new, False):
                continue
            differ: Any = partial(_unequal_bounds, spellings) if may_be_bounds else None
            starts = [offset if name == self.axis else 0 for name in axes]
            self.comparison.values(path, old, new, starts, _unequal_dates if old.time_spelling else differ)

    def _facts(self, item: Item, has_all: bool) -> dict[str, Any]:
        axes = item.facts.get("axes", [])
        shape = ["joined" if name == self.axis else length for name, length in zip(axes, item.facts.get("shape", []))]
        return (item.facts if has_all else _projection(item)) | {"axes": axes, "shape": shape}

    def _offset_for(self, path: str, offsets: dict[str, int]) -> int | None:
        """That of the nearest coordinate in the array's group or above it."""
        while path:
            path = posixpath.dirname(path)
            if child(path, self.axis) in offsets:
                return offsets[child(path, self.axis)]
        return None

    def check_lengths(self) -> None:
        """Call it once every file is compared."""
        for path, joined in self.coordinates.items():
            if 0 < self.lengths[path] != len(joined) and not self.comparison.differences:
                self.comparison.add_values(path, "the length", self.lengths[path], len(joined))


def _whole(item: Item) -> Any:
    assert item.array is not None
    return np.asarray(item.array.read((slice(None),)))


def _offset_of(item: Item) -> float | None:
    return item.array.packing_offset if item.array else None


def _find(coordinate: Any, wanted: Any, differ: Any) -> int | None:
    """The index of a value, which is given as an array of one. An exact match goes before one within the error."""
    if coordinate.dtype.kind == wanted.dtype.kind and type(coordinate.flat[0]) is type(wanted.flat[0]):
        exact = np.flatnonzero(coordinate == wanted)
        if len(exact):
            return int(exact[0])
    near = np.flatnonzero(~differ(np.broadcast_to(wanted, coordinate.shape), coordinate))
    return int(near[0]) if len(near) else None


def _may_be_bounds(path: str, file: View) -> bool:
    """Whether it holds numbers that may be in the units of some times: pairs, or what an attribute of times names."""
    item = file[path]
    if not item.facts["type"].startswith(("int", "uint", "float")):
        return False
    times = [other for other in file.values() if other.time_spelling]
    texts = [fact for other in times for fact in other.facts.values() if isinstance(fact, str)]
    is_named = posixpath.basename(path) in map(posixpath.basename, texts)
    return bool(times) and (is_named or 2 in item.facts["shape"])
