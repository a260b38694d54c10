"""One function for each verb of the command."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Literal, overload

from ._command import call
from ._datasets import Dataset, Input
from ._flags import address, spelled
from ._outcomes import Applied, Error, Verdict
from ._result import Result, as_file, write

_FLAGGED, _SOME_FAILED = 1, 3


def _runs_in(paths: Sequence[str]) -> bytes:
    return call(["report", *paths, "--format=json"]).printed.encode()


def _measure(verb: str, input: Input | None, flags: dict[str, Any], last: Sequence[str] = ()) -> Any:
    dataset = None if input is None else Dataset(input)
    with tempfile.TemporaryDirectory(prefix="chunkbench-result-") as folder:
        if flags.get("output") is None and not flags.get("append"):
            flags = {**flags, "output": os.path.join(folder, "result.json")}
        ended = call([verb, *([dataset.address] if dataset else []), *spelled(flags), *last], (0, _SOME_FAILED))
        if flags.get("dry_run"):
            return json.loads(ended.printed)
        if ended.code == _SOME_FAILED:
            print("warning: some of the work failed; print the result to see why", file=sys.stderr)
        saved = _runs_in([address(ended.saved)]) if ended.saved else None
    return Result(saved, ended.printed, uses=(dataset, flags), is_own=True)


@overload
def run(input: Input | None = None, *, dry_run: Literal[True], **flags: Any) -> dict[str, Any]: ...
@overload
def run(input: Input | None = None, **flags: Any) -> Result: ...
def run(input: Input | None = None, **flags: Any) -> Any:
    """Measures a grid of layouts, as in `run("cells.h5ad", chunks=[(256, -1), (1024, 1024)], reader="h5py")`."""
    return _measure("run", input, flags)


@overload
def tune(input: Input | None = None, *, dry_run: Literal[True], **flags: Any) -> dict[str, Any]: ...
@overload
def tune(input: Input | None = None, **flags: Any) -> Result: ...
def tune(input: Input | None = None, **flags: Any) -> Any:
    """Searches for the best layout. `workloads` may hold a recording, and `command` is a program to record."""
    command = flags.pop("command", None)
    if isinstance(command, str):
        raise Error("command is one string", "give a list of words, such as ['python', 'analysis.py', '{}']")
    return _measure("tune", input, flags, ["--", *map(str, command)] if command else [])


def load(*results: str | os.PathLike[str], base: str | None = None) -> Result:
    """Saved results as one: our JSON or CSV, or folders of them."""
    return Result(_runs_in([*map(address, results), *spelled({"base": base})]))


def inspect(input: Input, **flags: Any) -> dict[str, Any]:
    """A dataset's `arrays` with their layouts, and the `warnings` about them, from metadata alone."""
    dataset = Dataset(input)
    ended = call(["inspect", dataset.address, *spelled({**flags, "json": True})], (0, _FLAGGED))
    found = dict(json.loads(ended.printed))
    if ended.code == _FLAGGED:
        # The command's name for INPUT lacks the password and the signature that a URL may hold.
        raise Error(f"{found['input']} has warnings", "follow them, or leave out strict=True")
    return found


@overload
def apply(input: Input, output: str | os.PathLike[str], *, dry_run: Literal[True], **flags: Any) -> dict[str, Any]: ...
@overload
def apply(input: Input, output: str | os.PathLike[str], **flags: Any) -> Applied: ...
def apply(input: Input, output: str | os.PathLike[str], **flags: Any) -> Applied | dict[str, Any]:
    """Writes all of a dataset in a new layout, and verifies it. `from_` takes a result, or its path."""
    dataset = Dataset(input)
    return write(dataset.address, output, flags)


def verify(old: Input, new: Input, **flags: Any) -> Verdict:
    """Whether two datasets hold the same, whatever their layouts and formats."""
    datasets = Dataset(old), Dataset(new)
    ended = call(["verify", *(dataset.address for dataset in datasets), *spelled(flags)], (0, _FLAGGED))
    return Verdict(ended.code != _FLAGGED, ended.printed.rstrip(), ended.judges)


def compare(*results: Result | str | os.PathLike[str], **flags: Any) -> dict[str, Any]:
    """Gates one result that has a base, or a new one against an old. Its `verdict` is `pass` or `regression`."""
    with ExitStack() as files:
        paths = [files.enter_context(as_file(result)) for result in results]
        return dict(json.loads(call(["compare", *paths, *spelled({**flags, "format": "json"})], (0, _FLAGGED)).printed))
