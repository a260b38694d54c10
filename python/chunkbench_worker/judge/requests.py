"""The requests of the second judge. This file imports no library, so that a missing one is a finding and no crash."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable


def _findings(work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    try:
        return {"findings": work()}
    except ModuleNotFoundError as error:
        missing = (error.name or "a package").partition(".")[0]
        why = f"{sys.executable} lacks {missing}; install it, or name another Python with --python"
    except Exception as error:  # noqa: BLE001 - the verdict says why there was no second judge
        why = str(error) if type(error).__name__ == "Unable" else f"{type(error).__name__}: {error}"
    return {"findings": {"unable": why}}


class JudgeRequests:
    def expect(self, **brief: Any) -> dict[str, Any]:
        # A PYTHONPATH with an empty entry puts the working folder here, where a dataset's sender may have put a module.
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.getcwd()]
        # The cores are busy writing, and starting a thread for each takes time.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Many shared file systems have no locks, and nothing writes to either side while it is read.
        os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")

        def read_input() -> dict[str, Any]:
            from .session import Session

            self.session = Session(**brief)
            return {}

        return _findings(read_input)

    def judge(self, location: str) -> dict[str, Any]:
        return _findings(lambda: self.session.judge(location))
