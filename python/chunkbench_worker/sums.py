"""The arithmetic of jobs on one block, dense or sparse, for `blocks.py` and for Dask's tasks.

Every result is float64. float32 values are summed as float32, which is fastest, but in pieces short enough to stay
accurate.
"""

from __future__ import annotations

from typing import Any

import numpy as np

# Rounding grows with the length of a running sum. Over this many float32 values it stays below 1e-4.
MAX_RUNNING_SUM = 1024


def is_sparse(block: Any) -> bool:
    """Returns whether a block is one of SciPy's sparse matrices, without importing SciPy."""
    return hasattr(block, "tocsr")


def is_single_precision(dtype: Any) -> bool:
    """Returns whether a type is float32 or float16."""
    return bool(dtype.kind == "f" and dtype.itemsize <= 4)


def accumulator(dtype: Any) -> Any:
    """Returns the `dtype` argument for a sum: float64 where NumPy's own choice could overflow, or else `None`."""
    is_float16 = dtype.kind == "f" and dtype.itemsize == 2
    is_64_bit_integer = dtype.kind != "f" and dtype.itemsize == 8
    return np.float64 if is_float16 or is_64_bit_integer else None


def _overflowed(result: Any, block: Any) -> bool:
    """Returns whether a sum may have overflowed single precision, and so must be done again in float64."""
    return is_single_precision(block.dtype) and bool(np.isinf(result).any())


def total(block: Any) -> float:
    """Returns the sum of all values in a block."""
    values = block.data if is_sparse(block) else block
    # Over all axes NumPy sums pairwise, which needs no pieces.
    result = values.sum(dtype=accumulator(values.dtype))
    return float(values.sum(dtype=np.float64) if _overflowed(result, values) else result)


def along(block: Any, axis: int) -> Any:
    """Returns a block's sums along one axis."""
    is_long = block.shape[axis] > MAX_RUNNING_SUM
    if is_sparse(block):
        # Across the rows of CSR, or the columns of CSC, SciPy keeps a running sum for each result.
        is_running_sum = (block.format == "csr") == (axis == 0)
        needs_float64 = (is_running_sum and is_long) or accumulator(block.dtype)
        result = None if needs_float64 else block.sum(axis=axis)
        if result is None or _overflowed(result, block):
            result = _with_values(block, block.data.astype(np.float64)).sum(axis=axis)
        return np.asarray(result, dtype=np.float64).ravel()
    # Only along the axis that is contiguous in memory does NumPy sum pairwise, which stays accurate.
    is_pairwise = axis == block.ndim - 1 and block.flags.c_contiguous
    pieces = [block]
    if is_single_precision(block.dtype) and not is_pairwise and is_long:
        pieces = np.split(block, range(MAX_RUNNING_SUM, block.shape[axis], MAX_RUNNING_SUM), axis)
    result = np.asarray(pieces[0].sum(axis, dtype=accumulator(block.dtype)), dtype=np.float64)
    for piece in pieces[1:]:
        result += piece.sum(axis, dtype=accumulator(block.dtype))
    return block.sum(axis, dtype=np.float64) if _overflowed(result, block) else result


def _with_values(matrix: Any, values: Any) -> Any:
    """Returns a CSR or CSC matrix with the same structure, and other stored values."""
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def log1p_sums(block: Any, row_sums: Any, target_sum: float) -> Any:
    """Scales each row of a block, takes `log1p`, and returns the column sums.

    `row_sums` are the sums of the whole rows, which may reach beyond the block. Each row is scaled to `target_sum`.
    """
    scale = target_sum / np.where(row_sums == 0, 1, row_sums)
    if is_single_precision(block.dtype) and not (scale > 1e30).any() and not (scale < 1e-30).any():
        scale = scale.astype(np.float32)
    if not is_sparse(block):
        scaled = block * scale[:, None]
        return along(np.log1p(scaled, out=scaled), 0)
    if not block.has_canonical_format:
        block = _with_values(block, block.data.astype(scale.dtype)).copy()
        block.sum_duplicates()
    factors = np.repeat(scale, np.diff(block.indptr)) if block.format == "csr" else scale[block.indices]
    column_sums = along(_with_values(block, np.log1p(block.data * factors)), 0)
    # In a dense block, a row whose sum is NaN makes every column NaN. A sparse block must give the same.
    return column_sums + (np.nan if np.isnan(scale).any() else 0)
