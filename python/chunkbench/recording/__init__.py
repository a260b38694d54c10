"""`chunkbench.record()`, which records the arrays and indices that a block of code reads.

The other files in this folder are the recorder itself, and `hooks.py` is its entry. The command embeds them for
`chunkbench record`, so they must not import this file or the rest of the package.
"""

from __future__ import annotations

import os
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._command import call
from .._datasets import remove_temporary_folder
from .._outcomes import Error

__all__ = ["Recording", "record"]

_FOLDER_VARIABLE = "CHUNKBENCH_RECORDING"


class Recording:
    """The file of the reads in a `with record()` block. After the block, it is a workload for `run` and `tune`."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        if path is None:
            folder = tempfile.mkdtemp(prefix="chunkbench-reads-")
            weakref.finalize(self, remove_temporary_folder, folder, os.getpid())
            path = Path(folder, "reads.jsonl")
        self.path = Path(path).absolute()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r})"


@contextmanager
def _recording_child_processes(parts_folder: str) -> Iterator[None]:
    """Sets the environment so that each Python that starts within the block logs its reads in this folder."""
    before = {name: os.environ.get(name) for name in ("PYTHONPATH", _FOLDER_VARIABLE)}
    startup = str(Path(__file__).parent / "startup")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, before["PYTHONPATH"]]))
    os.environ[_FOLDER_VARIABLE] = parts_folder
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def record(output: str | os.PathLike[str] | None = None) -> Iterator[Recording]:
    """Records the reads of this process, and of the processes that it starts, and then prints a summary.

    The reads are saved in `output`, or else in a temporary file that lasts as long as the `Recording`.
    """
    from . import hooks, log

    if log.is_on():
        raise Error("a recording has begun already", "end its `with` block first")
    recording = Recording(output)
    with tempfile.TemporaryDirectory(prefix="chunkbench-recording-") as parts:
        with _recording_child_processes(parts):
            hooks.start(parts)
            start = time.perf_counter()
            try:
                yield recording
            finally:
                seconds = time.perf_counter() - start
                hooks.stop()
        # The command joins the processes' logs, and prints where it saved them. It picks another name if the path holds
        # some other file by now.
        saved = call(["record-parts", parts, str(seconds), str(recording.path)]).stdout
        recording.path = Path(saved.removesuffix("\n"))
