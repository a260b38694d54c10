"""Digests of the values that a reader returns, for the exact check. `read/compute/digest.rs` defines them.

The digest of a selection is the sum of those of its blocks, modulo 2**64.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

MODULUS = 2**64
GOLDEN = 0x9E3779B97F4A7C15
MIXING = [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]
# The values that are handled at once, so that the temporary arrays stay in the processor's cache.
PIECE = 1 << 15


def of_block(block: Any, corner: Sequence[int], shape: Sequence[int], dtype: Any, signed_zeros: bool) -> int:
    """The digest of a block that starts at `corner` of a selection. `dtype` is the source's.

    It raises ValueError at a value that this type cannot hold.
    """
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    start = sum(at * stride for at, stride in zip(corner, strides))
    pieces = _sparse_pieces if hasattr(block, "tocsr") else _dense_pieces
    return sum(_hashed(*piece, signed_zeros) for piece in pieces(block, start, strides, np.dtype(dtype))) % MODULUS


def _dense_pieces(block: Any, start: int, strides: list[int], dtype: Any) -> Iterator[tuple[Any, Any]]:
    """Values and their positions."""
    if block.size <= PIECE:
        along = [np.arange(length, dtype=np.uint64) * np.uint64(step) for length, step in zip(block.shape, strides)]
        yield _as_type(block, dtype), sum(np.ix_(*along), np.uint64(start))
        return
    axis = next(axis for axis, length in enumerate(block.shape) if length > 1)
    length = max(1, PIECE * block.shape[axis] // block.size)
    for at in range(0, block.shape[axis], length):
        piece = block[(slice(None),) * axis + (slice(at, at + length),)]
        yield from _dense_pieces(piece, start + at * strides[axis], strides, dtype)


def _sparse_pieces(block: Any, start: int, strides: list[int], dtype: Any) -> Iterator[tuple[Any, Any]]:
    """Values and their positions, with the values of a repeated index summed in their order."""
    major = int(block.format == "csc")
    pointers, length, first = block.indptr.astype(np.int64), block.shape[1 - major], 0
    while first < block.shape[major]:
        end = max(first + 1, int(pointers.searchsorted(pointers[first] + PIECE, "right")) - 1)
        stored = slice(pointers[first], pointers[end])
        lines = np.repeat(np.arange(first, end), np.diff(pointers[first : end + 1]))
        indices, values = block.indices[stored].astype(np.int64), _as_type(block.data[stored], dtype)
        if ((indices < 0) | (indices >= length)).any():
            raise ValueError(f"wrong answer: a sparse block has an index outside its length of {length}")
        positions = start + lines * strides[major] + indices * strides[1 - major]
        if (np.diff(lines * length + indices) <= 0).any():
            positions, places = np.unique(positions, return_inverse=True)
            terms, values = values, np.zeros(len(positions), dtype)
            np.add.at(values, places, terms)
        yield values, positions.astype(np.uint64)
        first = end


def _as_type(values: Any, dtype: Any) -> Any:
    if values.dtype.newbyteorder("=") == dtype:
        return values.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        back = converted.astype(values.dtype)
        same = (back == values) | ((back != back) & (values != values))  # noqa: PLR0124 - NaN of any type
        # An integer that wraps around comes back as it was.
        same &= (converted < 0) == (values < 0)
    if not same.all():
        value = values[~same][0]
        raise ValueError(f"wrong answer: it returned {value} as {values.dtype}, which no {dtype} of the source equals")
    return converted


def _hashed(values: Any, positions: Any, signed_zeros: bool) -> int:
    """SplitMix64 of each value's bits and position, summed. It overwrites `positions`."""
    bits = values.view(f"u{values.itemsize}")
    counted = (bits if signed_zeros else values) != 0
    if values.dtype.kind == "f" and (nan := np.isnan(values)).any():
        bits = np.where(nan, bits | bits.dtype.type(1 << (np.finfo(values.dtype).nmant - 1)), bits)
    mixed = positions
    mixed += np.uint64(1)
    mixed *= np.uint64(GOLDEN)
    mixed += bits
    for shift, factor in MIXING:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    mixed *= counted
    return int(mixed.sum(dtype=np.uint64))
