"""Calls a function repeatedly in the background, so that the log is also written while the program sleeps or computes.

The thread exists only while there is work for it. It is started with `_thread`, so that the program's own
`threading.enumerate()` does not list it.
"""

from __future__ import annotations

import os
from _thread import allocate_lock, get_native_id, start_new_thread
from time import sleep
from typing import Callable

# How long `stop` waits for the thread, so that it can never hang the program.
STOP_TIMEOUT_S = 1.0
# How often, and how many times at most, `stop` looks whether the operating system has ended the thread.
EXIT_POLL_S = 0.0002
MAX_EXIT_POLLS = 500


class Timer:
    """A thread that calls `tick` every `interval_s` seconds, until `tick` returns False or `stop` is called."""

    def __init__(self, interval_s: float, tick: Callable[[], bool]) -> None:
        self._native_id = 0
        # Both locks are signals: each is held from the start, and is released when its event happens.
        self._asked_to_stop = allocate_lock()
        self._asked_to_stop.acquire()
        self._ended = allocate_lock()
        self._ended.acquire()
        start_new_thread(self._run, (interval_s, tick))

    def _run(self, interval_s: float, tick: Callable[[], bool]) -> None:
        self._native_id = get_native_id()
        try:
            while not self._asked_to_stop.acquire(timeout=interval_s) and tick():
                pass
        finally:
            self._ended.release()

    def stop(self) -> None:
        """Ends the thread, and waits until it is gone. Python prints a warning if a process forks with two threads."""
        self._asked_to_stop.release()
        self._ended.acquire(timeout=STOP_TIMEOUT_S)
        # The operating system counts the thread for a moment after its function has returned.
        for _ in range(MAX_EXIT_POLLS):
            sleep(EXIT_POLL_S)
            if not os.path.exists(f"/proc/self/task/{self._native_id}"):
                break
