"""Writes a benchmark's input only if an earlier run has not, for the flag `--keep`."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path


def write_once(path: Path, write: Callable[[Path], object]) -> None:
    """Calls `write` unless `path` exists. The path appears only when it is whole, so an interrupted run leaves none."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder) / path.name
        write(partial)
        partial.rename(path)
