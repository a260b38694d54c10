"""A dataset as a library shows it, in a form that is the same for all libraries."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Callable

import numpy as np

Box = tuple[slice, ...]

# The number of values in one sampled box, and the number of boxes at random places.
BOX_VALUES = 4096
RANDOM_BOXES = 3
# Arrays and coordinates up to these sizes are compared whole.
WHOLE_ARRAY_VALUES = 1 << 14
WHOLE_COORDINATE_VALUES = 1 << 21
# A library decodes each chunk that a box touches, so these bound the time and the memory of one read.
MOST_CHUNKS = 128
MOST_DECODED_BYTES = 32 << 20
LARGEST_CHUNK_BYTES = 128 << 20


class Unable(Exception):
    """The library cannot judge, which says nothing against either dataset."""


def _refuse(_: Box) -> Any:
    raise Unable("the file is closed")


@dataclass
class Array:
    shape: tuple[int, ...]
    read: Callable[[Box], Any]
    # `None` where reading a box costs no more than its own values.
    chunks: tuple[int, ...] | None = None
    value_bytes: int = 8
    is_coordinate: bool = False
    # What `add_offset` adds, if the values are unpacked. The library may do that in float32 or in float64.
    packing_offset: float | None = None
    # Whether the library gives other values at each read.
    is_undefined: bool = False

    def boxes(self, seeded: random.Random) -> list[Box]:
        """All of a small array, or else its last corner, some places within, and its first corner."""
        size = math.prod(self.shape)
        if size <= (WHOLE_COORDINATE_VALUES if self.is_coordinate else WHOLE_ARRAY_VALUES):
            return [tuple(slice(0, length) for length in self.shape)] if size else []
        places = [self.random_place(seeded) for _ in range(RANDOM_BOXES)]
        edge = max(2, round(BOX_VALUES ** (1 / sum(length > 1 for length in self.shape))))
        boxes = []
        for place in [self.shape, *places, [0] * len(self.shape)]:
            starts = [max(0, min(index, length - edge)) for index, length in zip(place, self.shape)]
            boxes.append(tuple(slice(at, min(at + edge, length)) for at, length in zip(starts, self.shape)))
        return boxes

    def closed(self) -> Array:
        """The same array without its hold on the open file."""
        return Array(self.shape, _refuse, packing_offset=self.packing_offset)

    def random_place(self, seeded: random.Random) -> list[int]:
        return [seeded.randrange(length) for length in self.shape]

    def affordable(self, box: Box) -> Box | None:
        """As much of a box as is cheap to read, if anything is."""
        chunks = self.chunks or (1,) * len(box)
        chunk_bytes = math.prod(chunks) * self.value_bytes
        if chunk_bytes > LARGEST_CHUNK_BYTES or self.is_undefined:
            return None
        most = max(1, MOST_DECODED_BYTES // max(1, chunk_bytes))
        if self.chunks and not self.is_coordinate:
            most = min(most, MOST_CHUNKS)
        while True:
            counts = [(part.stop - 1) // chunk - part.start // chunk + 1 for part, chunk in zip(box, chunks)]
            if math.prod(counts) <= most:
                return box
            box = self.halved(box, counts.index(max(counts)))

    def halved(self, box: Box, axis: int) -> Box:
        """A box at the array's end keeps that end, where chunks are cut off."""
        part = box[axis]
        middle = (part.start + part.stop) // 2
        is_at_end = part.start > 0 and part.stop == self.shape[axis]
        half = slice(middle, part.stop) if is_at_end else slice(part.start, middle)
        return (*box[:axis], half, *box[axis + 1 :])


@dataclass
class Item:
    """A group, a variable or another element."""

    # By the words that name each in a message, such as `attribute units`.
    facts: dict[str, Any]
    array: Array | None = None
    # What was read of the array.
    samples: list[tuple[Box, Any]] = field(default_factory=list)
    # For xarray's times: their units and calendar as they are stored.
    time_spelling: tuple[str, str] | None = None


# The items by their paths. The root's is empty.
View = dict[str, Item]


def child(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


def plain(value: Any) -> Any:
    """A value in Python's own types, so that the types of NumPy, HDF5 and JSON compare."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, Mapping):
        return {name: plain(part) for name, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(part) for part in value]
    return value


def attribute_facts(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {f"attribute {name}": plain(value) for name, value in attributes.items()}


def netcdf_attribute_facts(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """netCDF hides its own attributes, and cannot tell a list of one from a single value."""
    shown = {name: it for name, it in attributes.items() if name not in ("CLASS", "NAME") and not _is_netcdfs(name)}
    return {name: it[0] if isinstance(it, list) and len(it) == 1 else it for name, it in attribute_facts(shown).items()}


def _is_netcdfs(name: str) -> bool:
    return name.lower().startswith(("_nc", "_netcdf"))


def type_name(dtype: Any) -> str:
    """A type without what only a format decides: the byte order, and how text is held."""
    if dtype.names:
        return "{" + ", ".join(f"{name}: {type_name(dtype[name])}" for name in dtype.names) + "}"
    if dtype.subdtype:
        return f"{type_name(dtype.base)}{list(dtype.shape)}"
    return "text or objects" if dtype.kind in "SUOT" else str(dtype.name)


def array_item(stored: Any, facts: dict[str, Any]) -> Item:
    """An array of h5py, zarr-python or NumPy."""
    shape = tuple(stored.shape)
    array = Array(shape, lambda box: stored[box], getattr(stored, "chunks", None), stored.dtype.itemsize)
    return Item({"shape": list(shape), "type": type_name(stored.dtype), **facts}, array)
