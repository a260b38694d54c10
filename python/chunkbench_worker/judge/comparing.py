"""Samples the values of one dataset's view, and finds where another dataset's view differs. `session.py` calls it.

Throughout, "old" is INPUT and "new" is the dataset that should hold the same.
"""

from __future__ import annotations

import math
import random
import re
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from .views import Array, Box, Item, Unable, View, plain

# Unpacking in float32 rounds the product and the sum.
UNPACKING_ERROR = 4 * float(np.finfo(np.float32).eps)
MAX_SAMPLED_BYTES = 64 << 20
SHOWN_CHARACTERS = 80


class Budget:
    """Limits the time and the memory of sampling, for slow stores and for datasets with very many arrays.

    Until the first deadline, each array gets all its boxes. Until the second, each gets one. After that, none does.
    """

    def __init__(self, for_all_boxes_s: float, for_one_box_s: float) -> None:
        self.all_boxes_until = time.monotonic() + for_all_boxes_s
        self.one_box_until = time.monotonic() + for_one_box_s
        self.bytes_left = MAX_SAMPLED_BYTES

    def allows(self, boxes_so_far: int) -> bool:
        """Returns whether an array of which this many boxes were read may have another."""
        until = self.all_boxes_until if boxes_so_far else self.one_box_until
        return self.bytes_left > 0 and time.monotonic() < until


def describe(error: BaseException) -> str:
    """Returns an exception's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


def raise_if_unable(error: Exception) -> None:
    """Raises if an error comes from this Python, such as a missing codec, and so says nothing about the dataset."""
    if isinstance(error, (Unable, ImportError, MemoryError)):
        raise error
    if re.search("filter|plugin|codec not available|unknown codec", str(error), re.IGNORECASE):
        raise Unable(f"it lacks a codec ({describe(error)})") from error


def take_samples(view: View, budget: Budget) -> None:
    """Reads boxes of each array into its item's `samples`. Coordinates go first, in case the budget runs out.

    All files of a join get the same boxes, so that few of the joined array's chunks hold them all.
    """
    coordinates_first = sorted(view, key=lambda path: not getattr(view[path].array, "is_coordinate", False))
    for path in coordinates_first:
        item = view[path]
        if item.array is None:
            continue
        try:
            boxes = item.array.boxes(random.Random(path))
            read = item.array.reader_of(boxes)
            for wanted in boxes:
                box = item.array.cheap_part(wanted) if budget.allows(len(item.samples)) else None
                if box is not None:
                    values = np.asarray(read(box))
                    item.samples.append((box, values))
                    budget.bytes_left -= values.nbytes
        except Exception:  # noqa: BLE001 - the verdict counts the arrays that the library could not read in INPUT
            item.samples.clear()


def _shorten(value: Any) -> str:
    """Returns a value as a text that is short enough for a message."""
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "..."


def is_same(old: Any, new: Any) -> bool:
    """Returns whether two values that `views.plain` gave are equal. NaN equals NaN."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(is_same, old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(is_same(old[name], new[name]) for name in old)
    if isinstance(old, (int, float)) and isinstance(new, (int, float)) and old != new:
        # JSON may spell a float32 with fewer digits.
        is_rounded = isinstance(old, float) and (float(np.float32(old)) == new or float(np.float32(new)) == old)
        return is_rounded or (math.isnan(old) and math.isnan(new))
    if hasattr(old, "calendar") and hasattr(new, "calendar"):
        return bool(old.calendar == new.calendar and old == new)
    # Only chunkbench's own check follows HDF5 references to their targets.
    if type(old).__name__.endswith("Reference"):
        return type(old) is type(new)
    return isinstance(old, bool) == isinstance(new, bool) and bool(old == new)


def unequal(old: Any, new: Any, packing_offset: float | None = None) -> Any:
    """Compares two arrays of one shape, and returns a mask of the values that differ.

    With a `packing_offset`, the values were unpacked, and may differ by the rounding of float32.
    """
    if old.dtype.names and old.dtype.names == new.dtype.names:
        fields = [unequal(old[name], new[name]).reshape(*old.shape, -1).any(axis=-1) for name in old.dtype.names]
        return np.any(fields, axis=0)
    kinds = {old.dtype.kind, new.dtype.kind}
    if packing_offset is not None and kinds <= set("iuf"):
        return ~np.isclose(old, new, UNPACKING_ERROR, UNPACKING_ERROR * packing_offset, equal_nan=True)
    if kinds <= set("biufc") or kinds in ({"M"}, {"m"}):
        return (old != new) & ~(np.isnan(old) & np.isnan(new))
    old_values = old.ravel().tolist()
    new_values = new.ravel().tolist()
    # The names of a million cells would take seconds to compare one by one.
    if set(map(type, old_values + new_values)) == {str} and old_values == new_values:
        return np.zeros(old.shape, bool)
    pairs = zip(plain(old_values), plain(new_values))
    return np.array([not is_same(*pair) for pair in pairs], bool).reshape(old.shape)


class Comparison:
    """Collects the differences between two views, each as a sentence for the user."""

    def __init__(self, names: list[str], budget: Budget) -> None:
        """`names` are what the messages call the old dataset and the new one."""
        self.old_name, self.new_name = names
        self.budget = budget
        self.differences: list[str] = []
        # The paths of the arrays that have values.
        self.arrays: set[str] = set()
        # The paths of the arrays of which at least one box was compared.
        self.sampled: set[str] = set()

    def report(self, path: str, text: str) -> None:
        """Adds a difference in the item at `path`."""
        self.differences.append(f"{path or '/'}: {text}")

    def report_values(self, path: str, what: str, old: Any, new: Any) -> None:
        """Adds the difference that `what` has one value in the old dataset, and another in the new."""
        self.report(path, f"{what} is {_shorten(old)} in {self.old_name}, and {_shorten(new)} in {self.new_name}")

    def compare_views(self, old: View, new: View) -> None:
        """Compares the facts of all items, and the values of the arrays whose shapes agree."""
        for path in self.shared_paths(old, new):
            self.compare_facts(path, old[path].facts, new[path].facts)
            if old[path].facts.get("shape") == new[path].facts.get("shape"):
                self.compare_values(path, old[path], new[path])

    def shared_paths(self, old: View, new: View) -> list[str]:
        """Returns the paths that both views have, and reports each path that only one has."""
        for path in sorted(old.keys() ^ new.keys()):
            self.report(path, f"only {self.old_name if path in old else self.new_name} has it")
        return [path for path in old if path in new]

    def compare_facts(self, path: str, old: dict[str, Any], new: dict[str, Any]) -> None:
        """Reports each fact of an item that differs, or that only one side has."""
        for name in sorted(old.keys() | new.keys()):
            if name not in old or name not in new:
                self.report(path, f"only {self.old_name if name in old else self.new_name} has the {name}")
            elif not is_same(old[name], new[name]):
                self.report_values(path, f"the {name}", old[name], new[name])

    def compare_values(
        self, path: str, old: Item, new: Item, offsets: list[int] | None = None, differ: Any = None
    ) -> None:
        """Compares the old item's samples with the new item's array, and reports the first value that differs.

        `offsets` says where the old array begins within the new one. `differ` may replace the function `unequal`.
        """
        if old.array is None or new.array is None or 0 in old.array.shape:
            return
        self.arrays.add(path)
        offsets = offsets or [0] * len(old.array.shape)
        try:
            for box, expected, found in self._read_again(old, new.array, offsets):
                self.sampled.add(path)
                if expected.shape != found.shape:
                    self.report_values(path, "the shape of a value", expected.shape, found.shape)
                    return
                wrong = differ(expected, found) if differ else unequal(expected, found, old.array.packing_offset)
                if wrong.any():
                    # The index of the first wrong value. For an array with no axes, that is the empty tuple.
                    first = tuple(np.argwhere(np.atleast_1d(wrong))[0])[: wrong.ndim]
                    place = [int(index) + part.start for index, part in zip(first, box)]
                    self.report_values(path, f"the value at {place}", expected[first], found[first])
                    return
        except Exception as error:  # noqa: BLE001 - whatever a user's program would meet
            raise_if_unable(error)
            self.report(path, f"its values cannot be read in {self.new_name}: {describe(error)}")

    def _read_again(self, old: Item, array: Array, offsets: list[int]) -> Iterator[tuple[Box, Any, Any]]:
        """Reads each old sample from the new array. Yields the box in the new array, the old values and the new."""
        read = array.reader_of([box for box, _ in old.samples])
        for number, (old_box, expected) in enumerate(old.samples):
            wanted = tuple(slice(part.start + offset, part.stop + offset) for part, offset in zip(old_box, offsets))
            box = array.cheap_part(wanted) if self.budget.allows(number) else None
            if box is not None:
                # The new array's chunks may make only a part of the sample cheap to read.
                within = [slice(part.start - whole.start, part.stop - whole.start) for part, whole in zip(box, wanted)]
                yield box, expected[(*within, ...)], np.asarray(read(box))
