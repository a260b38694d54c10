"""What this process has read, and the file of its own that it goes to. The binary joins those files afterwards.

A program may make a read every few microseconds, so a read only extends a list, which is written now and then.
"""

from __future__ import annotations

import os
import sys
import time
from _thread import RLock
from contextlib import suppress
from typing import Any

# How long reads wait to be written. A process that is killed loses them.
WAIT_NS = 20_000_000
# Past this many reads, one of each array stands for all that were made in a second.
MOST_READS = 1_000_000
LONG_WAIT_NS = 1_000_000_000

now = time.perf_counter_ns

# Four items for each read: the number of its source, its index, its start and its end.
reads: list[Any] = []
# All else, by the name that it is saved under.
events: list[tuple[str, Any]] = []
due = 0

_folder: str | None = None
_numbers: dict[tuple[Any, ...], int] = {}
_sources: list[tuple[Any, ...]] = []
_saved_sources = _saved_reads = _busy_before = 0
_started = now()
_lock = RLock()


def source(dataset: str, array: str, shape: Any, library: str, dask_chunks: str = "") -> int:
    """The number of an array, as one library reads it."""
    facts = (dataset, array.strip("/"), tuple(map(int, shape)), library, dask_chunks)
    with _lock:
        if facts not in _numbers:
            _numbers[facts] = len(_sources)
            _sources.append(facts)
        return _numbers[facts]


def add(kind: str, event: Any) -> None:
    events.append((kind, event))
    if now() > due:
        save()


def is_on() -> bool:
    return _folder is not None


def start(folder: str) -> None:
    global _folder, _busy_before
    _folder, _busy_before = folder, time.thread_time_ns()
    start_anew()
    # Even a process that reads nothing tells that there was a Python to record.
    with suppress(OSError), open(_path(), "a"):
        pass


def stop() -> None:
    global _folder
    save(is_last=True)
    _folder = None


def start_anew() -> None:
    """Forgets what is waiting, which after a fork is the parent's."""
    global _saved_sources, _saved_reads, _started, _lock, due
    _saved_sources, _saved_reads, _started, _lock, due = 0, 0, now(), RLock(), 0
    reads.clear()
    events.clear()


def _path() -> str:
    return f"{_folder}/{_started}-{os.getpid()}"


def _plain(part: Any) -> Any:
    """JSON for a part of an index that has none."""
    if type(part) is slice:
        return f"{part.start}:{part.stop}:{part.step}"
    return "..." if part is Ellipsis else part.__index__()


def _take(waiting: list[Any]) -> list[Any]:
    """Empties a list that other threads may add to."""
    taken = waiting[:]
    del waiting[: len(taken)]
    return taken


def _summed(taken: list[Any]) -> list[list[Any]]:
    """For each source: its first read, which now lasts as long as all of them, and their number."""
    sums: dict[int, list[Any]] = {}
    for place in range(0, len(taken), 4):
        number, index, start, end = taken[place : place + 4]
        total = sums.setdefault(number, [number, index, start, start, 0])
        total[3:] = total[3] + end - start, total[4] + 1
    return list(sums.values())


def save(is_last: bool = False) -> None:
    """Writes what is waiting. Whatever goes wrong here, the program goes on."""
    global _saved_sources, _saved_reads, due
    if not (reads or events or is_last):
        return
    with suppress(Exception), _lock:
        is_full = _saved_reads >= MOST_READS
        due = now() + (LONG_WAIT_NS if is_full else WAIT_NS)
        taken, others, sources = _take(reads), _take(events), _sources[_saved_sources:]
        if _folder is None:
            return
        # Imported only now, since that would slow the start of every program.
        import json

        line: dict[str, Any] = {"started": _started, "python": sys.executable, "sources": sources}
        line.update({"sums": _summed(taken)} if is_full else {"reads": taken})
        line.update({"busy_ns": max(0, time.thread_time_ns() - _busy_before)} if is_last else {})
        for kind, event in others:
            line.setdefault(kind, []).append(event)
        text = json.dumps(line, separators=(",", ":"), default=_plain, check_circular=False)
        with open(_path(), "ab") as file:
            file.write(text.encode() + b"\n")
        _saved_sources += len(sources)
        _saved_reads += len(taken) // 4
