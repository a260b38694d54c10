"""Python runs this as it starts, since its folder is on PYTHONPATH. It starts the recorder, then the user's own."""

import importlib
import os
import sys


def _start_recorder(folder: str) -> None:
    # A name of its own, so that the program may import another version of chunkbench.
    package = type(sys)("_chunkbench_recording")
    package.__path__ = [os.path.dirname(folder)]
    sys.modules[package.__name__] = package
    importlib.import_module(f"{package.__name__}.hooks").start(os.environ["CHUNKBENCH_RECORDING"])


def _run_users_own() -> None:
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
_run_users_own()
