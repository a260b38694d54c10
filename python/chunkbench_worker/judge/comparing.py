"""Samples one view, and finds where another differs from it."""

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
MOST_SAMPLED_BYTES = 64 << 20
SHOWN_CHARACTERS = 80


class Budget:
    """On a slow store or with very many arrays, each array gets one box after a while, and later none."""

    def __init__(self, for_all_boxes_s: float, for_one_box_s: float) -> None:
        self.all_boxes_until = time.monotonic() + for_all_boxes_s
        self.one_box_until = time.monotonic() + for_one_box_s
        self.bytes_left = MOST_SAMPLED_BYTES

    def allows(self, boxes_so_far: int) -> bool:
        until = self.all_boxes_until if boxes_so_far else self.one_box_until
        return self.bytes_left > 0 and time.monotonic() < until


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def raise_if_unable(error: Exception) -> None:
    """Lets through an error that is about this Python, and not about the dataset."""
    if isinstance(error, (Unable, ImportError, MemoryError)):
        raise error
    if re.search("filter|plugin|codec not available|unknown codec", str(error), re.IGNORECASE):
        raise Unable(f"it lacks a codec ({describe(error)})") from error


def take_samples(view: View, budget: Budget, seed: str = "") -> None:
    arrays = [(path, item, item.array) for path, item in view.items() if item.array]
    for path, item, array in sorted(arrays, key=lambda entry: not entry[2].is_coordinate):
        try:
            for wanted in array.boxes(random.Random(seed + path)):
                box = array.affordable(wanted) if budget.allows(len(item.samples)) else None
                if box is not None:
                    values = np.asarray(array.read(box))
                    item.samples.append((box, values))
                    budget.bytes_left -= values.nbytes
        except Exception:  # noqa: BLE001 - the verdict counts the arrays that the library could not read in INPUT
            item.samples.clear()


def _shown(value: Any) -> str:
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "..."


def is_same(old: Any, new: Any) -> bool:
    """For two values that `plain` gave."""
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
    # Where a reference of HDF5's points is left to chunkbench's own check.
    if type(old).__name__.endswith("Reference"):
        return type(old) is type(new)
    return isinstance(old, bool) == isinstance(new, bool) and bool(old == new)


def unequal(old: Any, new: Any, packing_offset: float | None = None) -> Any:
    """For each value of two arrays of one shape, whether it differs."""
    if old.dtype.names and old.dtype.names == new.dtype.names:
        fields = [unequal(old[name], new[name]).reshape(*old.shape, -1).any(axis=-1) for name in old.dtype.names]
        return np.any(fields, axis=0)
    kinds = {old.dtype.kind, new.dtype.kind}
    if packing_offset is not None and kinds <= set("iuf"):
        return ~np.isclose(old, new, UNPACKING_ERROR, UNPACKING_ERROR * packing_offset, equal_nan=True)
    if kinds <= set("biufc") or kinds in ({"M"}, {"m"}):
        return (old != new) & ~(np.isnan(old) & np.isnan(new))
    pairs = zip(plain(old.ravel()), plain(new.ravel()))
    return np.array([not is_same(*pair) for pair in pairs], bool).reshape(old.shape)


class Comparison:
    def __init__(self, names: list[str], budget: Budget) -> None:
        """`names` are what messages call the two datasets."""
        self.old_name, self.new_name = names
        self.budget = budget
        self.differences: list[str] = []
        # The paths of the arrays with values, and of those of which some were compared.
        self.arrays: set[str] = set()
        self.sampled: set[str] = set()

    def add(self, path: str, text: str) -> None:
        self.differences.append(f"{path or '/'}: {text}")

    def add_values(self, path: str, what: str, old: Any, new: Any) -> None:
        self.add(path, f"{what} is {_shown(old)} in {self.old_name}, and {_shown(new)} in {self.new_name}")

    def views(self, old: View, new: View) -> None:
        for path in self.shared_paths(old, new):
            self.facts(path, old[path].facts, new[path].facts)
            if old[path].facts.get("shape") == new[path].facts.get("shape"):
                self.values(path, old[path], new[path])

    def shared_paths(self, old: View, new: View) -> list[str]:
        for path in sorted(old.keys() ^ new.keys()):
            self.add(path, f"only {self.old_name if path in old else self.new_name} has it")
        return [path for path in old if path in new]

    def facts(self, path: str, old: dict[str, Any], new: dict[str, Any]) -> None:
        for name in sorted(old.keys() | new.keys()):
            if name not in old or name not in new:
                self.add(path, f"only {self.old_name if name in old else self.new_name} has the {name}")
            elif not is_same(old[name], new[name]):
                self.add_values(path, f"the {name}", old[name], new[name])

    def values(self, path: str, old: Item, new: Item, offsets: list[int] | None = None, differ: Any = None) -> None:
        """`offsets` is where the old array begins in the new one. `differ` may stand in for `unequal`."""
        if old.array is None or new.array is None or 0 in old.array.shape:
            return
        self.arrays.add(path)
        try:
            for box, expected, found in self._read_again(old, new.array, offsets or [0] * len(old.array.shape)):
                self.sampled.add(path)
                if expected.shape != found.shape:
                    self.add_values(path, "the shape of a value", expected.shape, found.shape)
                    return
                wrong = differ(expected, found) if differ else unequal(expected, found, old.array.packing_offset)
                if wrong.any():
                    first = tuple(np.argwhere(np.atleast_1d(wrong))[0])[: wrong.ndim]
                    place = [int(index) + part.start for index, part in zip(first, box)]
                    self.add_values(path, f"the value at {place}", expected[first], found[first])
                    return
        except Exception as error:  # noqa: BLE001 - whatever a user's program would meet
            raise_if_unable(error)
            self.add(path, f"its values cannot be read in {self.new_name}: {describe(error)}")

    def _read_again(self, old: Item, array: Array, offsets: list[int]) -> Iterator[tuple[Box, Any, Any]]:
        """Each sample's box in the new array, and its values on both sides."""
        for number, (old_box, expected) in enumerate(old.samples):
            wanted = tuple(slice(part.start + offset, part.stop + offset) for part, offset in zip(old_box, offsets))
            box = array.affordable(wanted) if self.budget.allows(number) else None
            if box is not None:
                within = [slice(part.start - it.start, part.stop - it.start) for part, it in zip(box, wanted)]
                yield box, expected[(*within, ...)], np.asarray(array.read(box))
