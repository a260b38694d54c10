"""Hashes the values that a reader returns, so that chunkbench can check every one without receiving them.

A digest is the sum, modulo 2**64, of a hash of each value and its position in the selection. So a selection's digest is
the sum of its blocks' digests, in any order. `kernel/src/compute/digest.rs` defines what this file must match.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

MODULUS = 2**64
# The constants of SplitMix64: its increment, and the shift and the factor of each mixing round.
GOLDEN_GAMMA = 0x9E3779B97F4A7C15
MIXING = [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]
# How many values are hashed at once, so that the temporary arrays stay in the processor's cache.
PIECE_VALUES = 1 << 15


def of_block(block: Any, corner: Sequence[int], shape: Sequence[int], dtype: Any, signed_zeros: bool) -> int:
    """Returns the digest of a block that starts at `corner` of a selection of this `shape`.

    `dtype` is the stored array's type, and a value that it cannot hold raises `ValueError`. Zeros add nothing to a
    digest. With `signed_zeros`, -0.0 does not count as a zero.
    """
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    start = sum(at * stride for at, stride in zip(corner, strides))
    split = _sparse_pieces if hasattr(block, "tocsr") else _dense_pieces
    pieces = split(block, start, strides, np.dtype(dtype))
    return sum(_hash_sum(values, positions, signed_zeros) for values, positions in pieces) % MODULUS


def _dense_pieces(block: Any, start: int, strides: list[int], dtype: Any) -> Iterator[tuple[Any, Any]]:
    """Yields the values of a dense block in pieces, each with the values' positions in the selection.

    A position is an index into the flattened selection. `start` is the position of the block's first value.
    """
    if block.size <= PIECE_VALUES:
        offsets = [np.arange(length, dtype=np.uint64) * np.uint64(step) for length, step in zip(block.shape, strides)]
        yield _as_type(block, dtype), sum(np.ix_(*offsets), np.uint64(start))
        return
    axis = next(axis for axis, length in enumerate(block.shape) if length > 1)
    length = max(1, PIECE_VALUES * block.shape[axis] // block.size)
    for at in range(0, block.shape[axis], length):
        piece = block[(slice(None),) * axis + (slice(at, at + length),)]
        yield from _dense_pieces(piece, start + at * strides[axis], strides, dtype)


def _sparse_pieces(block: Any, start: int, strides: list[int], dtype: Any) -> Iterator[tuple[Any, Any]]:
    """Yields the stored values of a CSR or CSC block in pieces, each with the values' positions in the selection.

    A line is a row of CSR, or a column of CSC. Values that are stored under the same index are summed, in order.
    """
    major_axis = int(block.format == "csc")
    minor_axis = 1 - major_axis
    pointers = block.indptr.astype(np.int64)
    line_length = block.shape[minor_axis]
    first_line = 0
    while first_line < block.shape[major_axis]:
        # A piece is as many whole lines as fit, and at least one.
        end_line = max(first_line + 1, int(pointers.searchsorted(pointers[first_line] + PIECE_VALUES, "right")) - 1)
        stored = slice(pointers[first_line], pointers[end_line])
        lines = np.repeat(np.arange(first_line, end_line), np.diff(pointers[first_line : end_line + 1]))
        indices = block.indices[stored].astype(np.int64)
        values = _as_type(block.data[stored], dtype)
        if ((indices < 0) | (indices >= line_length)).any():
            raise ValueError(f"wrong answer: a sparse block has an index outside its length of {line_length}")
        positions = start + lines * strides[major_axis] + indices * strides[minor_axis]
        may_repeat = (np.diff(lines * line_length + indices) <= 0).any()
        if may_repeat:
            positions, unique_places = np.unique(positions, return_inverse=True)
            summed = np.zeros(len(positions), dtype)
            np.add.at(summed, unique_places, values)
            values = summed
        yield values, positions.astype(np.uint64)
        first_line = end_line


def _as_type(values: Any, dtype: Any) -> Any:
    """Converts values to the stored array's type. Raises `ValueError` if that would change any of them."""
    if values.dtype.newbyteorder("=") == dtype:
        return values.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        back = converted.astype(values.dtype)
        same = (back == values) | ((back != back) & (values != values))  # noqa: PLR0124 - NaN of any type
        # An integer that wraps around survives the round trip, so compare the signs too.
        same &= (converted < 0) == (values < 0)
    if not same.all():
        value = values[~same][0]
        raise ValueError(f"wrong answer: it returned {value} as {values.dtype}, which no {dtype} of the source equals")
    return converted


def _hash_sum(values: Any, positions: Any, signed_zeros: bool) -> int:
    """Returns the sum of SplitMix64 over each value's bits and position. `positions` is overwritten."""
    bits = values.view(f"u{values.itemsize}")
    is_nonzero = (bits if signed_zeros else values) != 0
    if values.dtype.kind == "f" and (nan := np.isnan(values)).any():
        # Converting a signalling NaN makes it quiet, so every NaN is hashed as a quiet one.
        quiet_bit = bits.dtype.type(1 << (np.finfo(values.dtype).nmant - 1))
        bits = np.where(nan, bits | quiet_bit, bits)
    mixed = positions
    mixed += np.uint64(1)
    mixed *= np.uint64(GOLDEN_GAMMA)
    mixed += bits
    for shift, factor in MIXING:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    mixed *= is_nonzero
    return int(mixed.sum(dtype=np.uint64))
