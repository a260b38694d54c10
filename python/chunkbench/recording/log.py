"""The recorder's log of what this process has read.

Each process appends JSON lines to a file of its own, and `kernel/src/recording/parts.rs` joins the files afterwards. A
program may read every few microseconds, so a read only extends a list, which is written now and then.
"""

from __future__ import annotations

import os
import sys
import time
from _thread import RLock
from contextlib import suppress
from typing import Any, Callable

from .timer import Timer

# How often the log is written. A process that is killed loses the reads since then.
SAVE_INTERVAL_NS = 20_000_000
# After this many reads, only one read of each array is logged a second, with the count and the time of all of them.
MAX_READS = 1_000_000
SUMMARY_INTERVAL_NS = 1_000_000_000

now = time.perf_counter_ns

# The unsaved reads, as a flat list for speed. Each has four items: its source's id, its index, its start and its end.
reads: list[Any] = []
# The other unsaved events, each with its kind.
events: list[tuple[str, Any]] = []
next_save_ns = 0
# How many bytes the process has read since the last line, as `meter.py` counts them.
read_bytes = 0
# Is called in the background once no read has ended for a while.
on_idle: Callable[[], None] | None = None

# The events that have not ended yet. Each has its kind, and a function that returns the event once it has ended.
_unfinished: list[tuple[str, Callable[[], Any]]] = []
# The latest thread that saves in the background, and whether it is still at work.
_timer: Timer | None = None
_is_timer_on = False
_folder: str | None = None
_source_ids: dict[tuple[Any, ...], int] = {}
_sources: list[tuple[Any, ...]] = []
# How many sources and reads are in the file already.
_saved_sources = 0
_saved_reads = 0
_cpu_ns_at_start = 0
_started = now()
_lock = RLock()


def source_id(dataset: str, array: str, shape: Any, library: str, dask_chunks: str = "") -> int:
    """Returns the number by which the log names a source: one array, as one library reads it."""
    source = (dataset, array.strip("/"), tuple(map(int, shape)), library, dask_chunks)
    with _lock:
        if source not in _source_ids:
            _source_ids[source] = len(_sources)
            _sources.append(source)
        return _source_ids[source]


def add(kind: str, event: Any) -> None:
    """Logs an event other than a read. `kind` is the key that it is saved under, such as `opens`."""
    events.append((kind, event))
    if now() > next_save_ns:
        save()


def add_when_done(kind: str, event_if_done: Callable[[], Any]) -> None:
    """Logs an event that has not ended yet. The function is asked now and then, and returns `None` until it has."""
    with _lock:
        _unfinished.append((kind, event_if_done))
        _start_timer()


def add_reads(source: int, read_indices: list[Any], start: int, end: int) -> None:
    """Logs the reads of one call, each with an equal share of the call's time."""
    duration = (end - start) // len(read_indices)
    for number, index in enumerate(read_indices):
        reads.extend((source, index, start + number * duration, start + (number + 1) * duration))
    if end > next_save_ns:
        save()


def _collect_finished() -> None:
    """Moves the events that have ended from `_unfinished` to `events`."""
    for kind, event_if_done in _drain(_unfinished):
        with suppress(Exception):
            if event := event_if_done():
                events.append((kind, event))
            else:
                _unfinished.append((kind, event_if_done))


def _start_timer() -> None:
    """Makes sure that what is logged from now on gets saved, even if the program reads no more and is then killed."""
    global _timer, _is_timer_on
    if not _is_timer_on and _folder is not None:
        _timer = Timer(SAVE_INTERVAL_NS / 1e9, _save_in_background)
        _is_timer_on = True


def _save_in_background() -> bool:
    """Saves the log if that is due. Returns whether the timer is still needed."""
    global _is_timer_on, next_save_ns
    with _lock:
        _collect_finished()
        if _saved_reads >= MAX_READS and now() < next_save_ns:
            return True
        if on_idle:
            on_idle()
        # If there is nothing to save, the next read saves itself, and starts a new timer.
        next_save_ns = 0
        if reads or events:
            save()
        elif not _unfinished:
            _is_timer_on = False
        return _is_timer_on


def stop_timer() -> None:
    """Saves the log, and ends the background thread. The next read starts another."""
    global _timer, _is_timer_on, next_save_ns
    save()
    timer = _timer
    _timer = None
    if timer:
        timer.stop()
    _is_timer_on = False
    next_save_ns = 0


def is_on() -> bool:
    """Returns whether this process is being recorded."""
    return _folder is not None


def start(folder: str) -> None:
    """Begins a log in `folder`."""
    global _folder, _cpu_ns_at_start
    _folder = folder
    _cpu_ns_at_start = time.thread_time_ns()
    reset()
    # Even an empty file tells the command that the program ran a Python.
    with suppress(OSError), open(_path(), "a"):
        pass


def stop() -> None:
    """Writes the log's last line, and ends the log."""
    global _folder
    _collect_finished()
    save(is_last=True)
    _folder = None
    stop_timer()


def reset() -> None:
    """Begins a new file, and drops the unsaved entries, which after a fork are the parent's."""
    global _saved_sources, _saved_reads, _started, _lock, _timer, _is_timer_on, next_save_ns, read_bytes
    _saved_sources = 0
    _saved_reads = 0
    _started = now()
    # At a fork, another thread of the parent may have held the lock.
    _lock = RLock()
    next_save_ns = 0
    read_bytes = 0
    _timer = None
    _is_timer_on = False
    _unfinished.clear()
    reads.clear()
    events.clear()


def _path() -> str:
    """Returns the path of this process's file."""
    return f"{_folder}/{_started}-{os.getpid()}"


def _index_to_json(part: Any) -> Any:
    """Converts the parts of an index that JSON lacks: a slice, `...` or a NumPy integer."""
    if type(part) is slice:
        return f"{part.start}:{part.stop}:{part.step}"
    return "..." if part is Ellipsis else part.__index__()


def _drain(waiting: list[Any]) -> list[Any]:
    """Removes and returns a list's items, without losing any that another thread adds meanwhile."""
    taken = waiting[:]
    del waiting[: len(taken)]
    return taken


def _summarize(new_reads: list[Any]) -> list[list[Any]]:
    """Returns one entry for each source: the four items of its first read, and then the number of its reads.

    The end of that first read is moved, so that it lasts as long as all the source's reads together.
    """
    summaries: dict[int, list[Any]] = {}
    end_item = 3
    count_item = 4
    for offset in range(0, len(new_reads), 4):
        source, index, start, end = new_reads[offset : offset + 4]
        summary = summaries.setdefault(source, [source, index, start, start, 0])
        summary[end_item] += end - start
        summary[count_item] += 1
    return list(summaries.values())


def save(is_last: bool = False) -> None:
    """Appends the unsaved entries to the file as one JSON line. Errors are ignored, so that the program goes on."""
    global _saved_sources, _saved_reads, next_save_ns, read_bytes
    if not (reads or events or is_last):
        return
    with suppress(Exception), _lock:
        is_full = _saved_reads >= MAX_READS
        next_save_ns = now() + (SUMMARY_INTERVAL_NS if is_full else SAVE_INTERVAL_NS)
        new_reads = _drain(reads)
        new_events = _drain(events)
        new_sources = _sources[_saved_sources:]
        if _folder is None:
            return
        # Importing json at the top would slow the start of every program.
        import json

        line: dict[str, Any] = {"started": _started, "python": sys.executable, "sources": new_sources}
        if is_full:
            line["sums"] = _summarize(new_reads)
        else:
            line["reads"] = new_reads
        line["read_bytes"] = read_bytes
        read_bytes = 0
        if is_last:
            line["busy_ns"] = max(0, time.thread_time_ns() - _cpu_ns_at_start)
        for kind, event in new_events:
            line.setdefault(kind, []).append(event)
        text = json.dumps(line, separators=(",", ":"), default=_index_to_json, check_circular=False)
        with open(_path(), "ab") as file:
            file.write(text.encode() + b"\n")
        _saved_sources += len(new_sources)
        _saved_reads += len(new_reads) // 4
        if not is_last:
            _start_timer()
