"""This process's memory in MiB. Only Linux can measure the peak of one sample."""

from __future__ import annotations

import resource
import sys

_earlier_peak = 0.0
_was_reset = False
# Just under the most that glibc learns to keep.
_LARGE_BLOCK_BYTES = 31 << 20


def settle_allocator() -> None:
    """Frees one large block, as most programs soon do.

    glibc then reuses buffers of up to that size, and before that maps them anew each time. Without this, a layout's time
    would depend on what was read earlier, by a factor of two in one measurement.
    """
    bytes(_LARGE_BLOCK_BYTES)


def _status_mb(field: str) -> float | None:
    try:
        with open("/proc/self/status", errors="replace") as status:
            return next((int(line.split()[1]) / 1024 for line in status if line.startswith(field)), None)
    except OSError:
        return None


def clear_peak() -> bool:
    """Starts a new peak, and says whether the system can."""
    try:
        with open("/proc/self/clear_refs", "w") as control:
            control.write("5")
    except OSError:
        return False
    return True


def high_water_mb() -> float | None:
    return _status_mb("VmHWM:")


def reset_peak() -> None:
    global _earlier_peak, _was_reset
    _earlier_peak = lifetime_peak_mb()
    _was_reset = clear_peak()


def peak_mb() -> float | None:
    """The peak since `reset_peak`."""
    return high_water_mb() if _was_reset else None


def lifetime_peak_mb() -> float:
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return max(_earlier_peak, high_water_mb() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)
