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
from typing import Any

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
    """Logs an event other than a read. `kind` is the key that it is saved under, `opens` or `computes`."""
    events.append((kind, event))
    if now() > next_save_ns:
        save()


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
    save(is_last=True)
    _folder = None


def reset() -> None:
    """Begins a new file, and drops the unsaved entries, which after a fork are the parent's."""
    global _saved_sources, _saved_reads, _started, _lock, next_save_ns
    _saved_sources = 0
    _saved_reads = 0
    _started = now()
    # At a fork, another thread of the parent may have held the lock.
    _lock = RLock()
    next_save_ns = 0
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
    global _saved_sources, _saved_reads, next_save_ns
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
        if is_last:
            line["busy_ns"] = max(0, time.thread_time_ns() - _cpu_ns_at_start)
        for kind, event in new_events:
            line.setdefault(kind, []).append(event)
        text = json.dumps(line, separators=(",", ":"), default=_index_to_json, check_circular=False)
        with open(_path(), "ab") as file:
            file.write(text.encode() + b"\n")
        _saved_sources += len(new_sources)
        _saved_reads += len(new_reads) // 4
