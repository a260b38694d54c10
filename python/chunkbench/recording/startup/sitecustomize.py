"""Starts the recorder in every Python process of a recorded program.

chunkbench puts this folder on PYTHONPATH, and Python imports `sitecustomize` as it starts. This file hides any
`sitecustomize` of the user's, so it runs that too.
"""

import importlib
import os
import sys


def _start_recorder(folder: str) -> None:
    """Imports the recorder from the parent of `folder`, and starts it."""
    # The package gets a name of its own, so that the program may import another version of chunkbench.
    package = type(sys)("_chunkbench_recording")
    package.__path__ = [os.path.dirname(folder)]
    sys.modules[package.__name__] = package
    importlib.import_module(f"{package.__name__}.hooks").start(os.environ["CHUNKBENCH_RECORDING"])


def _run_users_sitecustomize() -> None:
    """Imports the `sitecustomize` that Python would have found without ours, if there is one."""
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
if sys.hexversion >= 0x03090000 and "CHUNKBENCH_RECORDING" in os.environ and "_chunkbench_recording" not in sys.modules:
    _start_recorder(_folder)
_run_users_sitecustomize()
