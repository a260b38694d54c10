"""The worker's two requests for the second judge, `expect` and `judge`. `session.py` does their work.

This file imports no library, so that a missing library is reported in the verdict and does not crash the worker.
"""

from __future__ import annotations

import gc
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cells import CellSession
    from .session import Session

# What `expect` has read, kept for `judge`.
_session: Session | CellSession


def expect(**arguments: Any) -> dict[str, Any]:
    """Reads INPUT, and remembers what the library shows of it. The arguments are those of `Session`."""
    global _session
    # An empty entry in PYTHONPATH puts the working folder on the path, and a dataset's sender may have put a module
    # there.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.getcwd()]
    # The cores are busy writing OUTPUT, and starting a thread for each takes time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing a library makes many objects and little garbage.
    gc.set_threshold(100_000)
    # Many shared file systems have no locks, and nothing writes to either dataset while it is read.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    try:
        if arguments["convention"] == "anndata" and arguments["join"]:
            from .cells import CellSession

            _session = CellSession(arguments["locations"], arguments["join"], arguments["names"])
        else:
            from .session import Session

            _session = Session(**arguments)
    except Exception as error:  # noqa: BLE001 - the verdict says why there was no second judge
        return _unable(error)
    return {"findings": {}}


def judge(location: str) -> dict[str, Any]:
    """Compares the dataset at this location with what `expect` read."""
    try:
        return {"findings": _session.judge(location)}
    except Exception as error:  # noqa: BLE001 - the verdict says why there was no second judge
        return _unable(error)


def _unable(error: Exception) -> dict[str, Any]:
    """Returns the reply that says why the library could not judge."""
    if isinstance(error, ModuleNotFoundError):
        missing = (error.name or "a package").partition(".")[0]
        reason = f"{sys.executable} lacks {missing}; install it, or name another Python with --python"
    elif type(error).__name__ == "Unable":
        # The class is matched by name, since importing it from `views.py` would import NumPy.
        reason = str(error)
    else:
        reason = f"{type(error).__name__}: {error}"
    return {"findings": {"unable": reason}}
