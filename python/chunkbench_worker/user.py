"""Loads the user's own Python files, for `--reader python:FILE.py` and for the workload `call:FILE.py:FUNCTION`."""

from __future__ import annotations

import importlib.util
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

from .protocol import Digests, Failure, Job, Outcome, Trial

# The module of each of the user's files, by its path.
loaded_files: dict[str, ModuleType] = {}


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
    exec(compile(path.read_bytes(), file, "exec", dont_inherit=True), vars(module))  # noqa: S102
    return module


def find_function(file: str, name: str) -> Callable[..., Any]:
    """Returns a function from one of the user's files, which is loaded the first time."""
    found: Callable[..., Any] | None = getattr(loaded_files.get(file) or _load(file), name, None)
    if not callable(found):
        raise Failure(f"{file} has no function `{name}`", f"add to it: def {name}(location, array)")
    return found


def imported_packages() -> list[str]:
    """Returns the top-level packages from which the user's files took a name, so that their versions are recorded."""
    packages = set()
    for module in loaded_files.values():
        for value in vars(module).values():
            origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
            if origin and isinstance(origin, str):
                packages.add(origin.partition(".")[0])
    return sorted(packages)


class Call:
    """Times the workload `call`: a function of the user's, which opens and reads the array by itself."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def run(self, job: Job) -> Outcome:
        """Times one call of the user's function. A function that only returns a generator or a coroutine fails."""
        timed = find_function(job.file, job.function)
        started = time.perf_counter()
        returned = timed(self.trial.location, self.trial.array)
        elapsed = time.perf_counter() - started
        if type(returned).__name__ in ("coroutine", "generator", "async_generator"):
            cause = f"`{job.function}` returned a {type(returned).__name__}, so none of its work was timed"
            raise Failure(cause, "call a plain function that finishes the work, with asyncio.run if need be")
        return Outcome(elapsed)

    def digest(self, job: Job) -> Digests:
        raise Failure(f"what `{job.function}` reads cannot be seen")
