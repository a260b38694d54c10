"""Arithmetic on one block, dense or sparse. Each result is float64.

float32 is summed as float32, which is its fastest form, in pieces short enough to stay accurate.
"""

from __future__ import annotations

from typing import Any

import numpy as np

# Rounding grows with the length of a running sum. Over this many float32 values it stays below 1e-4.
PIECE = 1024


def is_sparse(block: Any) -> bool:
    return hasattr(block, "tocsr")


def is_single(dtype: Any) -> bool:
    return bool(dtype.kind == "f" and dtype.itemsize <= 4)


def accumulator(dtype: Any) -> Any:
    """float64 where NumPy's own choice would overflow: for float16, and for 64-bit integers."""
    return np.float64 if dtype.itemsize == (2 if dtype.kind == "f" else 8) else None


def _overflowed(result: Any, block: Any) -> bool:
    return is_single(block.dtype) and bool(np.isinf(result).any())


def total(block: Any) -> float:
    values = block.data if is_sparse(block) else block
    # Over all axes NumPy sums pairwise, which needs no pieces.
    result = values.sum(dtype=accumulator(values.dtype))
    return float(values.sum(dtype=np.float64) if _overflowed(result, values) else result)


def along(block: Any, axis: int) -> Any:
    if is_sparse(block):
        running = (block.format == "csr") == (axis == 0) and block.shape[axis] > PIECE
        wide = running or accumulator(block.dtype)
        result = None if wide else block.sum(axis=axis)
        if result is None or _overflowed(result, block):
            result = _with_values(block, block.data.astype(np.float64)).sum(axis=axis)
        return np.asarray(result, dtype=np.float64).ravel()
    pairwise = axis == block.ndim - 1 and block.flags.c_contiguous
    pieces = [block]
    if is_single(block.dtype) and not pairwise and block.shape[axis] > PIECE:
        pieces = np.split(block, range(PIECE, block.shape[axis], PIECE), axis)
    result = np.asarray(pieces[0].sum(axis, dtype=accumulator(block.dtype)), dtype=np.float64)
    for piece in pieces[1:]:
        result += piece.sum(axis, dtype=accumulator(block.dtype))
    return block.sum(axis, dtype=np.float64) if _overflowed(result, block) else result


def _with_values(matrix: Any, values: Any) -> Any:
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def log1p_sums(block: Any, row_sums: Any, target_sum: float) -> Any:
    """The column sums of `log1p` of the block, with each whole row scaled to sum to the target."""
    scale = target_sum / np.where(row_sums == 0, 1, row_sums)
    if is_single(block.dtype) and not (scale > 1e30).any() and not (scale < 1e-30).any():
        scale = scale.astype(np.float32)
    if not is_sparse(block):
        scaled = block * scale[:, None]
        return along(np.log1p(scaled, out=scaled), 0)
    if not block.has_canonical_format:
        block = _with_values(block, block.data.astype(scale.dtype)).copy()
        block.sum_duplicates()
    factors = np.repeat(scale, np.diff(block.indptr)) if block.format == "csr" else scale[block.indices]
    # A NaN in a row spreads to its zeros too, as it does in the dense form.
    return along(_with_values(block, np.log1p(block.data * factors)), 0) + (np.nan if np.isnan(scale).any() else 0)
