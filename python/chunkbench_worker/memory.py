"""Measures this process's memory in MiB, for the worker and for Dask's workers.

Only Linux can measure the peak of a single sample.
"""

from __future__ import annotations

import resource
import sys

_earlier_peak_mb = 0.0
_was_reset = False
# Just under 32 MiB, the largest size to which glibc raises its threshold for mapping a buffer.
_LARGE_BLOCK_BYTES = 31 << 20


def settle_allocator() -> None:
    """Allocates and frees one large block, as most programs soon do.

    Until then, glibc maps each large buffer anew, and afterwards it reuses buffers of up to that size. Without this
    step, a layout's time would depend on what was read earlier, by a factor of two in one measurement.
    """
    bytes(_LARGE_BLOCK_BYTES)


def clear_peak() -> bool:
    """Resets the kernel's peak of resident memory to the current use. Returns whether the system allows that."""
    try:
        with open("/proc/self/clear_refs", "w") as control:
            # `man proc` lists 5 as the code for the peak.
            control.write("5")
    except OSError:
        return False
    return True


def high_water_mb() -> float | None:
    """Returns the kernel's peak of resident memory since `clear_peak`, or `None` if this is not Linux."""
    try:
        with open("/proc/self/status", errors="replace") as status:
            return next((int(line.split()[1]) / 1024 for line in status if line.startswith("VmHWM:")), None)
    except OSError:
        return None


def reset_peak() -> None:
    """Starts the peak of a new sample, and remembers the earlier peak for `lifetime_peak_mb`."""
    global _earlier_peak_mb, _was_reset
    _earlier_peak_mb = lifetime_peak_mb()
    _was_reset = clear_peak()


def peak_mb() -> float | None:
    """Returns the peak since `reset_peak`, or `None` if the system cannot measure that."""
    return high_water_mb() if _was_reset else None


def lifetime_peak_mb() -> float:
    """Returns the peak since this process started."""
    # `ru_maxrss` is in bytes on macOS, and in KiB elsewhere.
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return max(_earlier_peak_mb, high_water_mb() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)
