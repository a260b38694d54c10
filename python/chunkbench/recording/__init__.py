"""Records what a program reads. The binary holds this folder's other files too, for `chunkbench record`."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._command import call
from .._outcomes import Error

__all__ = ["Recording", "record"]

_FOLDER = "CHUNKBENCH_RECORDING"


class Recording:
    """What was read within a `with record()` block. Once that has ended, it is a workload for `run` and `tune`."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        if path is None:
            folder = tempfile.mkdtemp(prefix="chunkbench-reads-")
            weakref.finalize(self, _remove, folder, os.getpid())
            path = Path(folder, "reads.jsonl")
        self.path = Path(path).absolute()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r})"


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _for_new_processes(parts: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in ("PYTHONPATH", _FOLDER)}
    startup = str(Path(__file__).parent / "startup")
    os.environ.update({"PYTHONPATH": os.pathsep.join(filter(None, [startup, before["PYTHONPATH"]])), _FOLDER: parts})
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@contextmanager
def record(output: str | os.PathLike[str] | None = None) -> Iterator[Recording]:
    """Records the reads of this process, and of the processes that it starts, and then prints a summary.

    They are saved in `output`, or else in a temporary file that lasts as long as the `Recording`.
    """
    from . import hooks, log

    if log.is_on():
        raise Error("a recording has begun already", "end its `with` block first")
    recording = Recording(output)
    with tempfile.TemporaryDirectory(prefix="chunkbench-recording-") as parts:
        with _for_new_processes(parts):
            hooks.start(parts)
            start = time.perf_counter()
            try:
                yield recording
            finally:
                seconds = time.perf_counter() - start
                hooks.stop()
        # It is saved under another name if the path holds something else by now.
        saved = call(["record-parts", parts, str(seconds), str(recording.path)]).printed
        recording.path = Path(saved.removesuffix("\n"))
