"""The `View`: what a library shows of a dataset, in a form that is the same for all libraries.

Each `*_view.py` file builds views, and `comparing.py` compares them. A view has an `Item` for each group and array.
Large arrays are compared only in a few boxes.
"""

from __future__ import annotations

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Callable

import numpy as np

# A rectangular part of an array, with a slice for each axis.
Box = tuple[slice, ...]

# The number of values in one sampled box, and the number of boxes at random places.
BOX_VALUES = 4096
RANDOM_BOXES = 3
# Arrays and coordinates up to these sizes are compared whole.
WHOLE_ARRAY_VALUES = 1 << 14
WHOLE_COORDINATE_VALUES = 1 << 21
# A library decodes each chunk that a box touches, so these bound the time and the memory of one read.
MAX_CHUNKS = 128
MAX_DECODED_BYTES = 32 << 20
MAX_CHUNK_BYTES = 128 << 20
# An array up to this size may be read whole, to cut its boxes from that.
SMALL_ARRAY_BYTES = 2 << 20


class Unable(Exception):
    """The library cannot judge, which says nothing against either dataset. The message gives the reason."""


def _read_closed_file(_: Box) -> Any:
    """The `read` function of an `Array` whose file has been closed."""
    raise Unable("the file is closed")


def _chunk_counts(box: Box, chunks: tuple[int, ...]) -> list[int]:
    """Returns how many chunks a box touches along each axis."""
    return [(part.stop - 1) // chunk - part.start // chunk + 1 for part, chunk in zip(box, chunks)]


@dataclass
class Array:
    """The values of an item: how to read them, and which boxes of them to sample."""

    shape: tuple[int, ...]
    read: Callable[[Box], Any]
    # `None` where reading a box costs no more than its own values.
    chunks: tuple[int, ...] | None = None
    value_bytes: int = 8
    is_coordinate: bool = False
    # The size of `add_offset`, if the library unpacks the values. It may do so in float32 or in float64, so a
    # comparison must allow for rounding.
    packing_offset: float | None = None
    # Whether the library may give other values at each read, so that they cannot be compared.
    is_undefined: bool = False

    def boxes(self, rng: random.Random) -> list[Box]:
        """Returns the boxes to sample: all of a small array, or else its last corner, random places, and its first
        corner.
        """
        size = math.prod(self.shape)
        if size <= (WHOLE_COORDINATE_VALUES if self.is_coordinate else WHOLE_ARRAY_VALUES):
            return [tuple(slice(0, length) for length in self.shape)] if size else []
        places = [self.random_place(rng) for _ in range(RANDOM_BOXES)]
        long_axes = sum(length > 1 for length in self.shape)
        edge = max(2, round(BOX_VALUES ** (1 / long_axes)))
        boxes = []
        for place in [self.shape, *places, [0] * len(self.shape)]:
            starts = [max(0, min(index, length - edge)) for index, length in zip(place, self.shape)]
            boxes.append(tuple(slice(at, min(at + edge, length)) for at, length in zip(starts, self.shape)))
        return boxes

    def reader_of(self, boxes: list[Box]) -> Callable[[Box], Any]:
        """Returns a function that reads these boxes. It reads a small array just once, if that decodes fewer chunks."""
        everything = tuple(slice(0, length) for length in self.shape)
        if not self.chunks or math.prod(self.shape) * self.value_bytes > SMALL_ARRAY_BYTES:
            return self.read
        touched = sum(math.prod(_chunk_counts(box, self.chunks)) for box in boxes)
        if touched <= math.prod(_chunk_counts(everything, self.chunks)):
            return self.read
        whole = cache(lambda: np.asarray(self.read(everything)))
        return lambda box: whole()[box].copy()

    def closed(self) -> Array:
        """Returns a copy that cannot be read, and so does not keep the file open."""
        return Array(self.shape, _read_closed_file, packing_offset=self.packing_offset)

    def random_place(self, rng: random.Random) -> list[int]:
        """Returns the coordinates at which a random box begins."""
        return [rng.randrange(length) for length in self.shape]

    def cheap_part(self, box: Box) -> Box | None:
        """Shrinks a box until it touches few enough chunks. Returns `None` if no part of it should be read."""
        chunks = self.chunks or (1,) * len(box)
        chunk_bytes = math.prod(chunks) * self.value_bytes
        if chunk_bytes > MAX_CHUNK_BYTES or self.is_undefined:
            return None
        max_chunks = max(1, MAX_DECODED_BYTES // max(1, chunk_bytes))
        if self.chunks and not self.is_coordinate:
            max_chunks = min(max_chunks, MAX_CHUNKS)
        while True:
            chunk_counts = _chunk_counts(box, chunks)
            if math.prod(chunk_counts) <= max_chunks:
                return box
            box = self.halved(box, chunk_counts.index(max(chunk_counts)))

    def halved(self, box: Box, axis: int) -> Box:
        """Returns half of a box. A box at the array's end keeps that end, where the partial chunks are."""
        part = box[axis]
        middle = (part.start + part.stop) // 2
        is_at_end = part.start > 0 and part.stop == self.shape[axis]
        half = slice(middle, part.stop) if is_at_end else slice(part.start, middle)
        return (*box[:axis], half, *box[axis + 1 :])


@dataclass
class Item:
    """A group, an array or another element of a dataset."""

    # All that is compared apart from the values. Each key is the words for it in a message, such as `attribute units`.
    facts: dict[str, Any]
    array: Array | None = None
    # The boxes that were read from the array, each with its values.
    samples: list[tuple[Box, Any]] = field(default_factory=list)
    # For xarray's times: their units and calendar as they are stored.
    time_encoding: tuple[str, str] | None = None


# A dataset's items by their paths. The root's path is the empty text.
View = dict[str, Item]


def child(path: str, name: str) -> str:
    """Returns the path of a group's member."""
    return f"{path}/{name}" if path else name


def plain(value: Any) -> Any:
    """Converts a value to Python's own types, so that values from NumPy, HDF5 and JSON can be compared."""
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
    """Returns attributes as an item's facts."""
    return {f"attribute {name}": plain(value) for name, value in attributes.items()}


def netcdf_attribute_facts(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns attributes as facts, as netCDF shows them: without its own, and with a list of one as a single value."""
    shown = {}
    for name, value in attributes.items():
        is_netcdfs_own = name in ("CLASS", "NAME") or name.lower().startswith(("_nc", "_netcdf"))
        if not is_netcdfs_own:
            shown[name] = value
    facts = attribute_facts(shown)
    return {name: value[0] if isinstance(value, list) and len(value) == 1 else value for name, value in facts.items()}


def type_name(dtype: Any) -> str:
    """Names a type, leaving out what only the format decides: the byte order, and how text is stored."""
    if dtype.names:
        return "{" + ", ".join(f"{name}: {type_name(dtype[name])}" for name in dtype.names) + "}"
    if dtype.subdtype:
        return f"{type_name(dtype.base)}{list(dtype.shape)}"
    return "text or objects" if dtype.kind in "SUOT" else str(dtype.name)


def array_item(stored: Any, facts: dict[str, Any]) -> Item:
    """Returns the item for an array of h5py, zarr-python or NumPy. Its shape and type are added to `facts`."""
    shape = tuple(stored.shape)
    array = Array(shape, lambda box: stored[box], getattr(stored, "chunks", None), stored.dtype.itemsize)
    return Item({"shape": list(shape), "type": type_name(stored.dtype), **facts}, array)
