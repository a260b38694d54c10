"""The package's public functions. Each runs the command's verb of the same name, with keywords as its flags."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal, overload

from ._command import call
from ._datasets import Dataset, Input
from ._flags import path_argument, to_flags
from ._keywords import (
    AppendKeywords,
    ApplyKeywords,
    InspectKeywords,
    RunKeywords,
    TuneKeywords,
    VerifyKeywords,
    with_keywords,
)
from ._outcomes import Applied, Error, Verdict
from ._result import Result, as_file, run_apply

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The command ran, and found a difference, a regression, or a warning under `--strict`.
_EXIT_CHECK_FAILED = 1
# The command saved a result, in which some cases failed.
_EXIT_SOME_CASES_FAILED = 3


def _load_json(arguments: Sequence[str]) -> bytes:
    """Returns the JSON of all runs in the saved results that these arguments of `report` name."""
    return call(["report", *arguments, "--format=json"]).stdout.encode()


def _measure(verb: str, input: Input | None, flags: dict[str, Any]) -> Any:
    """Runs the verb `run` or `tune`. Returns a `Result`, or the plan of a dry run."""
    command = flags.pop("command", None)
    if isinstance(command, str):
        raise Error("command is one string", "give a list of words, such as ['python', 'analysis.py', '{}']")
    last_arguments = ["--", *map(str, command)] if command else []
    dataset = None if input is None else Dataset(input)
    positional = dataset.addresses if dataset else []
    with tempfile.TemporaryDirectory(prefix="chunkbench-result-") as folder:
        if flags.get("output") is None and not flags.get("append"):
            flags = {**flags, "output": os.path.join(folder, "result.json")}
        finished = call([verb, *positional, *to_flags(flags), *last_arguments], (0, _EXIT_SOME_CASES_FAILED))
        if flags.get("dry_run"):
            return json.loads(finished.stdout)
        if finished.exit_code == _EXIT_SOME_CASES_FAILED:
            print("warning: some of the work failed; print the result to see why", file=sys.stderr)
        saved = _load_json([path_argument(finished.saved_path)]) if finished.saved_path else None
    return Result(saved, finished.stdout, uses=(dataset, flags), is_own=True)


@overload
def run(input: Input | None = None, *, dry_run: Literal[True], **flags: Unpack[RunKeywords]) -> dict[str, Any]: ...
@overload
def run(input: Input | None = None, *, dry_run: Literal[False] = False, **flags: Unpack[RunKeywords]) -> Result: ...
@with_keywords(RunKeywords, "dry_run")
def run(input: Input | None = None, **flags: Any) -> Any:
    """Measures a grid of layouts, as in `run("cells.h5ad", chunks=[(256, -1), (1024, 1024)], reader="h5py")`."""
    return _measure("run", input, flags)


@overload
def tune(input: Input | None = None, *, dry_run: Literal[True], **flags: Unpack[TuneKeywords]) -> dict[str, Any]: ...
@overload
def tune(input: Input | None = None, *, dry_run: Literal[False] = False, **flags: Unpack[TuneKeywords]) -> Result: ...
@with_keywords(TuneKeywords, "dry_run")
def tune(input: Input | None = None, **flags: Any) -> Any:
    """Searches for the best layout. `workloads` may hold a recording, and `command` is a program to record."""
    return _measure("tune", input, flags)


def load(*results: str | os.PathLike[str], base: str | None = None) -> Result:
    """Loads saved results as one `Result`. Each path is a JSON or CSV file of chunkbench's, or a folder of them."""
    return Result(_load_json([*map(path_argument, results), *to_flags({"base": base})]))


@with_keywords(InspectKeywords)
def inspect(input: Input, **flags: Unpack[InspectKeywords]) -> Any:
    """Returns a dict of a dataset's `arrays` with their layouts, and the `warnings` about them. Only metadata is read.

    With `each=True`, it returns a list of those.
    """
    dataset = Dataset(input)
    finished = call(["inspect", *dataset.addresses, *to_flags({**flags, "json": True})], (0, _EXIT_CHECK_FAILED))
    found = json.loads(finished.stdout)
    if finished.exit_code == _EXIT_CHECK_FAILED:
        # The command's name for INPUT lacks the password and the signature that a URL may hold.
        name = "a file" if flags.get("each") else found["input"]
        raise Error(f"{name} has warnings", "follow them, or leave out strict=True")
    return found


@overload
def apply(
    input: Input, output: str | os.PathLike[str], *, dry_run: Literal[True], **flags: Unpack[ApplyKeywords]
) -> dict[str, Any]: ...
@overload
def apply(
    input: Input, output: str | os.PathLike[str], *, dry_run: Literal[False] = False, **flags: Unpack[ApplyKeywords]
) -> Applied: ...
@with_keywords(ApplyKeywords, "dry_run")
def apply(input: Input, output: str | os.PathLike[str], **flags: Any) -> Applied | dict[str, Any]:
    """Writes all of a dataset in a new layout, and verifies it. `from_` takes a result, or its path."""
    dataset = Dataset(input)
    return run_apply(dataset.addresses, output, flags)


@with_keywords(AppendKeywords)
def append(new: Input, dataset: str | os.PathLike[str], **flags: Unpack[AppendKeywords]) -> Applied:
    """Adds the steps in new files to a Zarr store, and verifies them."""
    new_files = Dataset(new)
    finished = call(["append", *new_files.addresses, path_argument(dataset), *to_flags(flags)])
    return Applied(os.fspath(dataset), finished.stdout.rstrip(), finished.judges)


@with_keywords(VerifyKeywords)
def verify(old: Input, new: Input, **flags: Unpack[VerifyKeywords]) -> Verdict:
    """Checks whether two datasets hold the same, whatever their layouts and formats."""
    old_dataset = Dataset(old)
    new_dataset = Dataset(new)
    if len(new_dataset.addresses) > 1:
        raise Error("only the old dataset may be several files", "swap the two")
    arguments = ["verify", *old_dataset.addresses, *new_dataset.addresses, *to_flags(flags)]
    finished = call(arguments, (0, _EXIT_CHECK_FAILED), goes_on=bool(flags.get("each")))
    return Verdict(finished.exit_code != _EXIT_CHECK_FAILED, finished.stdout.rstrip(), finished.judges)


def compare(*results: Result | str | os.PathLike[str], **flags: Any) -> dict[str, Any]:
    """Looks for regressions within one result that has a base, or in a new result against an old one.

    The `verdict` in the returned dict is `pass` or `regression`.
    """
    with ExitStack() as files:
        paths = [files.enter_context(as_file(result)) for result in results]
        finished = call(["compare", *paths, *to_flags({**flags, "format": "json"})], (0, _EXIT_CHECK_FAILED))
        return dict(json.loads(finished.stdout))


def probe(url: str, output: str | os.PathLike[str] = "link.json", **flags: Any) -> dict[str, Any]:
    """Measures a server from here, and returns the figures. `run(network=output)` replays them."""
    call(["probe", path_argument(url), *to_flags({**flags, "output": output})])
    with open(output, encoding="utf-8") as file:
        return dict(json.load(file))
