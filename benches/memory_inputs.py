"""Writes the inputs of `memory.py`: datasets that could take far more memory than their size suggests.

Each writer takes a path and a scale, by which it multiplies the size that its docstring gives.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr

SHORT_TEXTS = 50_000
LONG_TEXT_BYTES = 100_000


def scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def parts(length: int, step: int) -> Iterator[slice]:
    """Cuts a length into slices of at most `step`."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def text(number: int, length: int) -> str:
    """Returns a text of this length that differs for each number."""
    return f"{number}:".ljust(length, "abcdefg"[number % 7])


def ragged_rows(path: Path, scale: float) -> None:
    """Writes 57 MiB in rows of varying length, each of about 5,000 floats."""
    with h5py.File(path, "w") as file:
        rows = file.create_dataset("X", (scaled(3000, scale),), h5py.vlen_dtype("f4"), chunks=(10,))
        for row in range(len(rows)):
            rows[row] = np.arange(row, row + 4995 + row % 11, dtype="f4")


def fill_with_uneven_texts(array: Any) -> None:
    """Writes short texts and then long ones, so that the first values are no guide to the size of the rest."""
    array[:SHORT_TEXTS] = np.array([text(number, 8) for number in range(SHORT_TEXTS)], object)
    for start in range(SHORT_TEXTS, array.shape[0], 50):
        numbers = range(start, min(start + 50, array.shape[0]))
        array[start : numbers.stop] = np.array([text(number, LONG_TEXT_BYTES) for number in numbers], object)


def uneven_texts(path: Path, scale: float) -> None:
    """Writes 50,000 short texts, and then 95 MiB in long ones."""
    shape = (SHORT_TEXTS + scaled(1000, scale),)
    if path.suffix == ".zarr":
        fill_with_uneven_texts(zarr.create_group(path).create_array("X", shape=shape, chunks=(100,), dtype=str))
    else:
        with h5py.File(path, "w") as file:
            fill_with_uneven_texts(file.create_dataset("X", shape, h5py.string_dtype()))


def fixed_texts(path: Path, scale: float) -> None:
    """Writes 95 MiB in texts of a fixed-length type."""
    with h5py.File(path, "w") as file:
        texts = file.create_dataset("X", (scaled(1000, scale),), f"S{LONG_TEXT_BYTES}")
        for part in parts(len(texts), 100):
            texts[part] = [text(number, LONG_TEXT_BYTES - number % 9) for number in range(part.start, part.stop)]


def records(path: Path, scale: float) -> None:
    """Writes 2,000 compounds with a text, which has 10,000 bytes in the second half. Zarr pads them to 76 MiB."""
    fields = np.dtype([("number", "i4"), ("text", h5py.string_dtype())])
    count = scaled(2000, scale)
    with h5py.File(path, "w") as file:
        table = file.create_dataset("X", (count,), fields, chunks=(count,))
        table[:] = np.array([(row, text(row, 8 if row < count // 2 else 10_000)) for row in range(count)], fields)


def huge_row(path: Path, scale: float) -> None:
    """Writes a CSR matrix of two rows, of which the second has 20 million values."""
    length = scaled(20_000_000, scale)
    with h5py.File(path, "w") as file:
        matrix = file.create_group("X")
        matrix.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": [2, length]})
        matrix["indptr"] = np.array([0, 0, length], "i4")
        data = matrix.create_dataset("data", (length,), "u1")
        indices = matrix.create_dataset("indices", (length,), "i4")
        for part in parts(length, 1 << 22):
            columns = np.arange(part.start, part.stop, dtype="i4")
            indices[part] = columns
            data[part] = (columns % 251 + 1).astype("u1")


def many_arrays(path: Path, scale: float) -> None:
    """Writes 20,000 arrays of 1 to 50 numbers, in one group."""
    spaces = [h5py.h5s.create_simple((length,)) for length in range(1, 51)]
    with h5py.File(path, "w") as file:
        for number in range(scaled(20_000, scale)):
            space = spaces[number % len(spaces)]
            array = h5py.h5d.create(file.id, b"a%d" % number, h5py.h5t.STD_I64LE, space)
            array.write(space, space, np.arange(number, number + space.shape[0]))


def table(path: Path, scale: float) -> None:
    """Writes 1,000 rows of 4,000 numbers, which make a million chunks of 1x4."""
    rows = scaled(1000, scale)
    with h5py.File(path, "w") as file:
        file["X"] = np.arange(rows * 4000, dtype="i4").reshape(rows, 4000)


def small_table(path: Path, scale: float) -> None:
    """Writes a tenth of `table`, for a store that takes a file for each chunk."""
    table(path, scale / 10)


def noise(path: Path, scale: float) -> None:
    """Writes 200 MiB that do not compress."""
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        array = file.create_dataset("X", (scaled(200, scale), 1 << 20), "u1", chunks=(1, 1 << 20))
        for row in range(len(array)):
            array[row] = np.frombuffer(random.bytes(1 << 20), "u1")
