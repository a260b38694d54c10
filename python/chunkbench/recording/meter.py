"""Counts the bytes that this process reads between its logged reads, to notice reading that the recorder misses.

Linux counts the bytes of every `read` call in `/proc/self/io`, whichever library makes it. A *gap* is a time between two
logged reads. The patches call `end_gap` before a read and `begin_gap` after it, and each gap's bytes are logged.

A program also reads much that is no dataset: its modules, a CSV file, batches from its workers. Those bytes are
*excused*, which means taken off the count. Where there is no `/proc/self/io`, nothing is counted.
"""

from __future__ import annotations

import os
import stat
import sys
from _thread import allocate_lock
from contextlib import suppress
from functools import lru_cache
from resource import RUSAGE_CHILDREN, getrusage
from typing import Any, NamedTuple

from . import log
from .log import now

# Reading the counters takes longer than a small read does. So a gap begins at most this often on average, and the
# time until the next gap counts as reading.
GAP_INTERVAL_NS = 10_000_000
# This many gaps may begin in quick succession, so that a few small reads hide nothing that follows them.
MAX_GAPS_AT_ONCE = 32
# A gap with fewer bytes is not logged. Reading the counters adds a few hundred.
MIN_GAP_BYTES = 4096
# The first bytes of an HDF5 file, and of a netCDF-3 file.
SIGNATURES = (b"\x89HDF", b"CDF\x01", b"CDF\x02", b"CDF\x05")


class Counters(NamedTuple):
    """The kernel's totals at one moment."""

    # The bytes of all threads, and of the child processes that have ended.
    read: int
    written: int
    # The bytes of the main thread alone.
    read_by_main: int
    written_by_main: int
    # This grows whenever a child process has ended.
    page_faults_of_children: int


is_in_gap = False
next_gap_ns = 0

# The counters when a gap last began or ended, or `None` if the meter is off.
_counters: Counters | None = None
_gap_start_ns = 0
# The bytes that the program is expected to read from other things than datasets, and has not read yet.
_excused_bytes = 0
# The bytes of datasets that were mapped into memory since the counters were read. The kernel's count leaves them out.
_mapped_bytes = 0
# Whether a child process that is not recorded was given a dataset, and no child has ended since.
_child_has_dataset = False
_has_audit_hook = False
_lock = allocate_lock()


def _read_start(path: str, length: int) -> bytes:
    """Returns the first bytes of a file. The flag `O_NOCTTY` marks the file as ours, for `_on_open`."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOCTTY)
    try:
        return os.read(descriptor, length)
    finally:
        os.close(descriptor)


def _read_counters() -> Counters:
    """Returns the kernel's totals. Each of the two files begins with `rchar: 123` and `wchar: 456`."""
    process = _read_start("/proc/self/io", 64).split()
    main = _read_start(f"/proc/self/task/{os.getpid()}/io", 64).split()
    return Counters(int(process[1]), int(process[3]), int(main[1]), int(main[3]), getrusage(RUSAGE_CHILDREN).ru_minflt)


def _take_bytes() -> int:
    """Returns the bytes that were read since the last call, less the excused ones."""
    global _counters, _excused_bytes, _mapped_bytes, _child_has_dataset
    before = _counters
    if before is None:
        return 0
    after = _read_counters()
    _counters = after
    count = after.read - before.read
    if after.page_faults_of_children != before.page_faults_of_children:
        if _child_has_dataset:
            _child_has_dataset = False
        else:
            # The child either has a log of its own, or had no dataset. Only the main thread's count leaves it out.
            # What the child wrote may have come to the main thread through a pipe.
            piped = (after.written - before.written) - (after.written_by_main - before.written_by_main)
            count = max(0, after.read_by_main - before.read_by_main - piped)
    excused = min(count, _excused_bytes)
    _excused_bytes -= excused
    count += _mapped_bytes
    _mapped_bytes = 0
    return count - excused


def _restart(is_gap: bool) -> None:
    """Logs the bytes of the period that ends now, and begins a gap or a time of reading."""
    global is_in_gap, _gap_start_ns
    # Waiting for the lock could hang a signal handler that reads. The thread that holds it is doing the same work.
    if not _lock.acquire(blocking=False):
        return
    try:
        with suppress(Exception):
            count = _take_bytes()
            # If a gap begins during a gap, a read on another thread has just ended, and explains the bytes.
            if is_in_gap and not is_gap and count >= MIN_GAP_BYTES:
                log.events.append(("gaps", (_gap_start_ns, now(), count)))
            log.read_bytes += count
        _gap_start_ns = now()
        is_in_gap = is_gap
    finally:
        _lock.release()


def end_gap() -> None:
    """Ends the gap, if there is one, since a logged read is about to begin or the process to end."""
    if is_in_gap:
        _restart(is_gap=False)


def begin_gap() -> None:
    """Begins a gap after a logged read, unless too many have begun lately."""
    global next_gap_ns
    time = now()
    if _counters is not None and time > next_gap_ns:
        next_gap_ns = max(next_gap_ns, time - MAX_GAPS_AT_ONCE * GAP_INTERVAL_NS) + GAP_INTERVAL_NS
        _restart(is_gap=True)


def ensure_gap() -> None:
    """Begins the gap that the last read of a quick series did not begin."""
    if not is_in_gap:
        begin_gap()


def excuse(count: int) -> None:
    """Notes that the program is about to read this many bytes from something that is no dataset."""
    global _excused_bytes
    _excused_bytes += count


@lru_cache(maxsize=4096)
def _is_in_zarr(folder: str) -> bool:
    """Returns whether a folder, given by its absolute path, is a Zarr array or group, or lies in one."""
    if any(os.path.exists(os.path.join(folder, name)) for name in ("zarr.json", ".zarray", ".zgroup")):
        return True
    parent = os.path.dirname(folder)
    return parent != folder and _is_in_zarr(parent)


def _is_dataset(path: str) -> bool:
    """Returns whether a path is an HDF5 or netCDF file, or a Zarr store or a part of one."""
    path = os.path.abspath(path)
    if os.path.isdir(path):
        return _is_in_zarr(path)
    if not os.path.isfile(path):
        return False
    return _is_in_zarr(os.path.dirname(path)) or path.endswith(".zarr.zip") or _read_start(path, 4) in SIGNATURES


def _on_open(path: Any, _mode: Any = None, flags: int = os.O_RDONLY) -> None:
    """Excuses the bytes of a file that Python opens for reading, unless it is a dataset."""
    if isinstance(path, int) or flags & (os.O_WRONLY | os.O_TRUNC | os.O_NOCTTY):
        return
    name = os.fsdecode(path)
    is_module = name.endswith((".pyc", ".py"))
    # During a read, nearly all other files are Zarr's chunks, and looking at each would slow the read.
    if not is_module and not is_in_gap:
        return
    status = os.stat(name)
    if stat.S_ISREG(status.st_mode) and (is_module or not _is_dataset(name)):
        excuse(status.st_size)


def _on_map(descriptor: int, length: int, *_: Any) -> None:
    """Counts a dataset that Python maps into memory as read. A length of 0 maps the whole file."""
    global _mapped_bytes
    if descriptor >= 0 and _is_dataset(os.readlink(f"/proc/self/fd/{descriptor}")):
        _mapped_bytes += length or os.fstat(descriptor).st_size


def _on_start_program(command: Any) -> None:
    """Notes a child process whose command names a dataset, unless it runs Python and so has a log of its own."""
    global _child_has_dataset
    arguments = [command] if isinstance(command, (str, bytes, os.PathLike)) else command
    names = [os.fsdecode(argument) for argument in arguments]
    # An argument may be a shell's whole command, or a flag with its value.
    words = [word.strip("'\";<") for name in names for word in name.replace("=", " ").split()]
    runs_python = any(os.path.basename(word).startswith("python") for word in words)
    if not runs_python and any(map(_is_dataset, names + words)):
        _child_has_dataset = True


# The handler of each audit event, which takes the event's arguments. Python's "Audit events table" lists them.
_AUDIT_HANDLERS: dict[str, Any] = {
    "open": _on_open,
    "mmap.__new__": _on_map,
    "sqlite3.connect": _on_open,
    "subprocess.Popen": lambda _program, arguments, _folder, _environment: _on_start_program(arguments),
    "os.system": _on_start_program,
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Passes one of Python's audit events to its handler, while the meter is on."""
    if event in _AUDIT_HANDLERS and _counters is not None:
        # An error here would become the program's own.
        with suppress(Exception):
            _AUDIT_HANDLERS[event](*arguments)


def start() -> None:
    """Starts counting, with a gap. A forked process starts again, since the kernel's counters do."""
    global _counters, _excused_bytes, _mapped_bytes, _child_has_dataset, _has_audit_hook, _lock, next_gap_ns
    stop()
    _lock = allocate_lock()
    _excused_bytes = 0
    _mapped_bytes = 0
    _child_has_dataset = False
    next_gap_ns = 0
    with suppress(OSError):
        _counters = _read_counters()
        # An audit hook cannot be removed, so one serves all recordings of this process.
        if not _has_audit_hook:
            sys.addaudithook(_audit)
            _has_audit_hook = True
        begin_gap()
        # The shell may have opened a file as standard input.
        excuse(os.fstat(0).st_size)


def stop() -> None:
    """Stops counting."""
    global _counters, is_in_gap
    _counters = None
    is_in_gap = False
