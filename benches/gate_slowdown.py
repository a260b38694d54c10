"""Makes zarr-python's reads of one row from 64x64 chunks take GATE_SLOWDOWN times as long.

`gate.py` installs this file as `sitecustomize`, to plant a regression.
"""

import os
import time
from typing import Any

import zarr

FACTOR = float(os.environ["GATE_SLOWDOWN"])
original = zarr.Array.__getitem__


def slowed(array: Any, index: Any) -> Any:
    """Reads as usual, and then spins for the extra time if this is the read to slow."""
    started = time.perf_counter()
    values: Any = original(array, index)
    factor = FACTOR if array.chunks == (64, 64) and values.shape[0] == 1 else 1.0
    until = started + (time.perf_counter() - started) * factor
    while time.perf_counter() < until:
        pass
    return values


setattr(zarr.Array, "__getitem__", slowed)  # noqa: B010
