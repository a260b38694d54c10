"""Judges `--concat`: compares each input file with its part of the joined dataset. `session.py` calls it.

A file's part is found by looking its own coordinate values up in the joined coordinate, so chunkbench's order of the
files is checked too. Only if the axis has no coordinate does chunkbench say where each file begins. Throughout, "old" is
an input file and "new" is the joined dataset.
"""

from __future__ import annotations

import datetime
import math
import posixpath
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray

from .comparing import UNPACKING_ERROR, Comparison, unequal
from .views import Array, Box, Item, View, child

# The same time, stored as a float in two different units, decodes to dates that are at most this far apart.
TIME_ERROR = datetime.timedelta(microseconds=2)
MAX_KEPT_BYTES = 192 << 20
# Beside its numbers, these attributes of a grid mapping define a projection.
PROJECTION_TEXTS = ("attribute grid_mapping_name", "attribute crs_wkt", "attribute spatial_ref")
# The facts that change when files that store an array differently are unpacked to one type.
PACKING_FACTS = ("type", "attribute valid_min", "attribute valid_max", "attribute valid_range")


def _as_cftime(dates: Any, like: Any) -> Any:
    """Converts NumPy's dates to the cftime class of `like`. xarray gives cftime's where NumPy's do not fit."""
    if dates.dtype.kind != "M":
        return dates

    def convert(date: Any) -> Any:
        return type(like)(*date.timetuple()[:6], date.microsecond) if date else None

    return np.vectorize(convert, otypes=[object])(dates.astype("M8[us]").astype(object))


def _unequal_dates(old: Any, new: Any) -> Any:
    """Returns a mask of the dates that differ by more than `TIME_ERROR`. Either array may be NumPy's or cftime's."""
    if old.dtype.kind == new.dtype.kind == "M":
        return (np.isnat(old) != np.isnat(new)) | (np.abs(old - new) > np.timedelta64(TIME_ERROR))
    if {old.dtype.kind, new.dtype.kind} - set("MO"):
        return unequal(old, new)
    like = (old if old.dtype.kind == "O" else new).flat[0]

    def differ(first: Any, second: Any) -> bool:
        # The two defaults differ, so that values without a calendar never count as sharing one.
        share_calendar = getattr(first, "calendar", None) == getattr(second, "calendar", "")
        if share_calendar:
            return bool(abs(first - second) > TIME_ERROR)
        return first is not None and second is not None

    return np.vectorize(differ, otypes=[bool])(_as_cftime(old, like), _as_cftime(new, like))


def _unequal_bounds(time_encodings: list[tuple[Any, Any]], old: Any, new: Any) -> Any:
    """Returns a mask of the values that differ, in an array that may hold the bounds of times.

    xarray leaves bounds as numbers unless they are linked to their times. They pass as the same numbers, or as the same
    dates under one of `time_encodings`, each of which is the old and the new encoding of a time variable.
    """
    wrong = unequal(old, new)
    for old_encoding, new_encoding in time_encodings:
        is_time = np.isfinite(old) & np.isfinite(new)
        if wrong[is_time].any():
            old_dates = xarray.coding.times.decode_cf_datetime(old[is_time], *old_encoding)
            new_dates = xarray.coding.times.decode_cf_datetime(new[is_time], *new_encoding)
            if not _unequal_dates(old_dates, new_dates).any():
                return wrong & ~is_time
    return wrong


def _projection(item: Item) -> dict[str, Any]:
    """Returns the facts of an item that define a map projection, or none if the item is not a grid mapping."""
    if "attribute grid_mapping_name" not in item.facts and "attribute spatial_ref" not in item.facts:
        return {}
    return {
        name: fact for name, fact in item.facts.items() if name in PROJECTION_TEXTS or isinstance(fact, (int, float))
    }


def _unequal_beyond_rounding(old: Any, new: Any) -> Any:
    """Returns a mask of the values that differ by more than float32 rounds the largest of them."""
    if {old.dtype.kind, new.dtype.kind} != {"f"} or np.isnan(old).all():
        return unequal(old, new)
    return ~np.isclose(old, new, 0, 2 * UNPACKING_ERROR * np.nanmax(np.abs(old)), equal_nan=True)


def _one_step(stacked: Item, step: int) -> Item:
    """Returns one step of an array that was stacked along a new first axis."""
    array = stacked.array
    assert array is not None

    def read(box: Any) -> Any:
        return np.asarray(array.read((slice(step, step + 1), *box)))[0, ...]

    facts = stacked.facts | {"axes": stacked.facts["axes"][1:], "shape": stacked.facts["shape"][1:]}
    chunks = array.chunks and array.chunks[1:]
    value_bytes = array.value_bytes * (array.chunks[0] if array.chunks else 1)
    return replace(stacked, facts=facts, array=Array(array.shape[1:], read, chunks, value_bytes))


class KeptBoxes:
    """Reads boxes of joined arrays on to their chunks' ends along the joined axis, and keeps them while there is room.

    The same box of other files then lies in what was kept, and no chunk is decoded again for each file.
    """

    def __init__(self) -> None:
        self.kept: dict[tuple[Any, ...], Any] = {}
        self.bytes_left = MAX_KEPT_BYTES

    def read(self, path: str, array: Array, axis: int, box: Box) -> Any:
        if array.chunks is None:
            return array.read(box)
        chunk_length = array.chunks[axis]
        start, stop = box[axis].start, box[axis].stop
        first = start - start % chunk_length
        end = min(math.ceil(stop / chunk_length) * chunk_length, array.shape[axis])
        longer = (*box[:axis], slice(first, end), *box[axis + 1 :])
        key = (path, *((part.start, part.stop) for part in longer))
        if key not in self.kept:
            size = array.value_bytes * math.prod(part.stop - part.start for part in longer)
            if size > self.bytes_left:
                return array.read(box)
            self.bytes_left -= size
            self.kept[key] = np.asarray(array.read(longer))
        return self.kept[key].take(range(start - first, stop - first), axis)


class Join:
    """Compares input files, one after another, with the dataset that joins them along `axis`."""

    def __init__(self, comparison: Comparison, axis: str, joined: View) -> None:
        self.comparison = comparison
        self.axis = axis
        self.joined = dict(joined)
        kept = KeptBoxes()
        # All values of each coordinate along the axis, by its path. Each group may have its own.
        self.coordinates: dict[str, Any] = {}
        for path, item in joined.items():
            if posixpath.basename(path) == axis and item.facts.get("axes") == [axis]:
                assert item.array is not None
                self.coordinates[path] = np.asarray(item.array.read((slice(None),)))
            elif item.array is not None and axis in item.facts["axes"]:
                read = partial(kept.read, path, item.array, item.facts["axes"].index(axis))
                self.joined[path] = replace(item, array=replace(item.array, read=read))
        # How many values of a coordinate the files have had so far, by its path and the files' variables.
        self.lengths: Counter[tuple[str, frozenset[str]]] = Counter()
        # The paths of the file that gives the joined dataset its attributes.
        self.main_paths: set[str] = set()

    def _offsets(self, file: View) -> dict[str, int] | None:
        """Returns where each of a file's coordinates begins in the joined one, or reports it missing and returns
        `None`.
        """
        offsets = {}
        for path, joined in self.coordinates.items():
            item = file.get(path)
            if item is None or not item.samples:
                continue
            # Take the sample that begins earliest along the axis. A snapshot's coordinate is a single value.
            box, values = min(item.samples, key=lambda sample: [part.start for part in sample[0]])
            index_in_file = box[0].start if box else 0
            length = item.facts["shape"][0] if box else 1
            wanted = np.atleast_1d(values)[:1]
            packing_offset = item.array.packing_offset if item.array else None
            differ = _unequal_dates if item.time_encoding else partial(unequal, packing_offset=packing_offset)
            index_in_joined = _find(joined, wanted, differ)
            if index_in_joined is None or not 0 <= index_in_joined - index_in_file <= len(joined) - length:
                self.comparison.report(path, f"{self.comparison.new_name} lacks the part from {wanted[0]} on")
                return None
            offsets[path] = index_in_joined - index_in_file
            self.lengths[path, frozenset(file)] += length
        return offsets

    def compare(self, file: View, start: int | None, is_main: bool) -> None:
        """Compares one input file with its part of the joined dataset.

        `start` is where the file begins, if no coordinate shows that. `is_main` says that the joined dataset has this
        file's attributes, and such a file must be compared first.
        """
        offsets = self._offsets(file) if start is None else {self.axis: start}
        if offsets is None:
            return
        if is_main:
            self.main_paths = set(file)
        for path in sorted(file.keys() - self.joined.keys()):
            self.comparison.report(path, f"only {self.comparison.old_name} has it")
        shared = file.keys() & self.joined.keys()
        encoding_pairs = {(file[path].time_encoding, self.joined[path].time_encoding) for path in shared}
        time_encodings = [pair for pair in encoding_pairs if all(pair)]
        for path in sorted(shared):
            old = file[path]
            new = self.joined[path]
            axes = old.facts.get("axes", [])
            is_stacked = new.facts.get("axes") == [self.axis, *axes] and self.axis not in axes
            is_joined = is_stacked or self.axis in axes
            offset = self._offset_for(path, offsets) if is_joined else 0
            if offset is None:
                continue
            if is_stacked:
                new = _one_step(new, offset)
            may_be_bounds = is_joined and not old.time_encoding and _may_be_bounds(path, file)
            # A later file's attributes, such as its history, are not kept, and times may get other units and types.
            is_merged_in = is_joined and offset == 0 and bool(self.main_paths) and path not in self.main_paths
            has_all_facts = (is_main or is_merged_in) and not may_be_bounds and not (old.time_encoding and is_joined)
            old_facts = self._facts(old, has_all_facts)
            new_facts = self._facts(new, has_all_facts)
            if is_joined and _may_be_unpacked(old, new):
                old_facts = {name: fact for name, fact in old_facts.items() if name not in PACKING_FACTS}
                new_facts = {name: fact for name, fact in new_facts.items() if name not in PACKING_FACTS}
            if is_stacked:
                # A single `time` becomes a coordinate once it has an axis of that name.
                old_facts.pop("role", None)
                new_facts.pop("role", None)
            self.comparison.compare_facts(path, old_facts, new_facts)
            if self._facts(old, has_all=False) != self._facts(new, has_all=False):
                continue
            differ: Any = None
            if old.time_encoding:
                differ = _unequal_dates
            elif may_be_bounds:
                differ = partial(_unequal_bounds, time_encodings)
            elif not is_joined and not is_main:
                differ = _unequal_beyond_rounding
            starts = [offset if name == self.axis else 0 for name in axes]
            self.comparison.compare_values(path, old, new, starts, differ)

    def _facts(self, item: Item, has_all: bool) -> dict[str, Any]:
        """Returns the facts of an item that a join must keep. The length of the joined axis is left out.

        With `has_all` that is every fact, and otherwise only the axes, the shape and the projection.
        """
        axes = item.facts.get("axes", [])
        shape = ["joined" if name == self.axis else length for name, length in zip(axes, item.facts.get("shape", []))]
        return (item.facts if has_all else _projection(item)) | {"axes": axes, "shape": shape}

    def _offset_for(self, path: str, offsets: dict[str, int]) -> int | None:
        """Returns the offset of the nearest coordinate, in the array's own group or in one above it."""
        while path:
            path = posixpath.dirname(path)
            if child(path, self.axis) in offsets:
                return offsets[child(path, self.axis)]
        return None

    def check_nothing_is_added(self, files: list[View]) -> None:
        """Reports the items and the steps that no file has. Call this after all files were compared."""
        for path in sorted(set(self.joined).difference(*files)):
            self.comparison.report(path, f"only {self.comparison.new_name} has it")
        for (path, _), length in self.lengths.items():
            if length != len(self.coordinates[path]) and not self.comparison.differences:
                self.comparison.report_values(path, "the length", length, len(self.coordinates[path]))


def _may_be_unpacked(old: Item, new: Item) -> bool:
    """Returns whether an array's new type is one that a join of differently stored files can give it."""
    old_type, new_type = old.facts["type"], new.facts["type"]
    if old_type == "unpacked numbers":
        return bool(new_type.startswith("float"))
    are_numbers = all(name.startswith(("int", "uint", "float")) for name in (old_type, new_type))
    return are_numbers and old_type != new_type and bool(np.can_cast(old_type, new_type))


def _find(coordinate: Any, wanted: Any, differ: Any) -> int | None:
    """Returns the index in `coordinate` of the one value in the array `wanted`, or `None` if it is not there.

    An exact match is preferred to one that only `differ` accepts.
    """
    if coordinate.dtype.kind == wanted.dtype.kind and type(coordinate.flat[0]) is type(wanted.flat[0]):
        exact = np.flatnonzero(coordinate == wanted)
        if len(exact):
            return int(exact[0])
    near = np.flatnonzero(~differ(np.broadcast_to(wanted, coordinate.shape), coordinate))
    return int(near[0]) if len(near) else None


def _may_be_bounds(path: str, file: View) -> bool:
    """Returns whether an array may hold the bounds of times: it has numbers in pairs, or a time variable names it."""
    item = file[path]
    if not item.facts["type"].startswith(("int", "uint", "float")):
        return False
    times = [other for other in file.values() if other.time_encoding]
    texts = [fact for other in times for fact in other.facts.values() if isinstance(fact, str)]
    is_named = posixpath.basename(path) in map(posixpath.basename, texts)
    return bool(times) and (is_named or 2 in item.facts["shape"])
