"""The user's own Python files: readers, and functions to time."""

from __future__ import annotations

import importlib.util
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

from .protocol import Digests, Failure, Job, Outcome, Trial

_loaded: dict[str, ModuleType] = {}


def _load(file: str) -> ModuleType:
    path = Path(file)
    # A file named after the library that it imports must not take that library's place.
    free = path.stem.isidentifier() and path.stem not in sys.modules and not importlib.util.find_spec(path.stem)
    module = ModuleType(path.stem if free else f"chunkbench_user_{len(_loaded)}")
    module.__file__ = file
    _loaded[file] = sys.modules[module.__name__] = module
    # Last, so that a checkout beside the file never hides the version that the environment holds.
    sys.path.append(str(path.parent))
    # Compiling it here leaves no cached bytecode beside it.
    exec(compile(path.read_bytes(), file, "exec", dont_inherit=True), vars(module))  # noqa: S102
    return module


def function(file: str, name: str) -> Callable[..., Any]:
    found: Callable[..., Any] | None = getattr(_loaded.get(file) or _load(file), name, None)
    if not callable(found):
        raise Failure(f"{file} has no function `{name}`", f"add to it: def {name}(location, array)")
    return found


def owns(file: str) -> bool:
    return file in _loaded


def imports() -> list[str]:
    """The top-level packages from which the user's files took a name."""
    values = (value for module in _loaded.values() for value in vars(module).values())
    names = (value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "") for value in values)
    return sorted({name.partition(".")[0] for name in names if name and isinstance(name, str)})


class Call:
    """The workload `call`, which opens the array itself."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def run(self, job: Job) -> Outcome:
        timed = function(job.file, job.function)
        started = time.perf_counter()
        returned = timed(self.trial.location, self.trial.array)
        elapsed = time.perf_counter() - started
        if type(returned).__name__ in ("coroutine", "generator", "async_generator"):
            cause = f"`{job.function}` returned a {type(returned).__name__}, so none of its work was timed"
            raise Failure(cause, "call a plain function that finishes the work, with asyncio.run if need be")
        return Outcome(elapsed)

    def digest(self, job: Job) -> Digests:
        raise Failure(f"what `{job.function}` reads cannot be seen")
