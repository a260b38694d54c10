"""Loads the user's own Python files, for `--reader python:FILE.py` and for the workload `call:FILE.py:FUNCTION`."""

from __future__ import annotations

import difflib
import gc
import importlib.util
import inspect
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

from . import memory
from .protocol import Digests, Failure, Job, Outcome

# The module of each of the user's files, by its path.
loaded_files: dict[str, ModuleType] = {}
# The files that raised an exception while they were run.
unloadable_files: set[str] = set()


def _load(file: str) -> ModuleType:
    """Runs a file as a new module, and lets it import the files beside it."""
    path = Path(file)
    # A file named after the library that it imports must not take that library's place.
    is_name_free = path.stem.isidentifier() and path.stem not in sys.modules and not importlib.util.find_spec(path.stem)
    module = ModuleType(path.stem if is_name_free else f"chunkbench_user_{len(loaded_files)}")
    module.__file__ = file
    loaded_files[file] = sys.modules[module.__name__] = module
    # The folder goes last, so that a checkout beside the file never hides the version that the environment holds.
    sys.path.append(str(path.parent))
    # Unlike an import, this leaves no cached bytecode in the user's folder.
    try:
        exec(compile(path.read_bytes(), file, "exec", dont_inherit=True), vars(module))  # noqa: S102
    except BaseException:
        # The next function of this file must fail for the same cause, and not run in half a module.
        unloadable_files.add(file)
        raise
    unloadable_files.discard(file)
    return module


def find_function(file: str, name: str) -> Callable[..., Any]:
    """Returns a function from one of the user's files, which is loaded the first time."""
    is_loaded = file in loaded_files and file not in unloadable_files
    module = loaded_files[file] if is_loaded else _load(file)
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        similar = difflib.get_close_matches(name, [own for own, value in vars(module).items() if callable(value)], 1)
        if similar:
            raise Failure(f"{file} has no function `{name}`", f"did you mean `{similar[0]}`?")
        raise Failure(f"{file} has no function `{name}`", f"add to it: def {name}(location, array)")
    return found


def _with_arguments(function: Callable[..., Any], location: str | None, array: str) -> Callable[[], Any]:
    """Returns the function with `location` and `array` bound to it, or else with as few of them as it needs."""
    for arguments in ((location, array), (), (location,)):
        try:
            inspect.signature(function).bind(*arguments)
        except TypeError:
            continue
        return partial(function, *arguments)
    raise Failure(f"`{function.__name__}` needs more than two arguments", "let it take (location, array), or fewer")


class Call:
    """Times the workload `call`: a function of the user's, which opens and reads whatever it likes."""

    def __init__(self, file: str, name: str, location: str | None, array: str, resources: ExitStack) -> None:
        """Runs the file's `setup`, if it has one. Its `teardown` runs when `resources` is closed."""
        self.name = name
        self.function = _with_arguments(find_function(file, name), location, array)
        setup = getattr(loaded_files[file], "setup", None)
        teardown = getattr(loaded_files[file], "teardown", None)
        if inspect.isfunction(setup):
            _with_arguments(setup, location, array)()
        if inspect.isfunction(teardown):
            resources.callback(_with_arguments(teardown, location, array))
        gc.collect()
        memory.reset_peak()

    def time(self) -> Outcome:
        """Times one call. A function that only returns a generator or a coroutine fails."""
        started = time.perf_counter()
        returned = self.function()
        elapsed = time.perf_counter() - started
        if type(returned).__name__ in ("coroutine", "generator", "async_generator"):
            cause = f"`{self.name}` returned a {type(returned).__name__}, so none of its work was timed"
            raise Failure(cause, "call a plain function that finishes the work, with asyncio.run if need be")
        return Outcome(elapsed)

    def run(self, job: Job) -> Outcome:
        return self.time()

    def digest(self, job: Job) -> Digests:
        raise Failure(f"what `{self.name}` reads cannot be seen")
