"""Notes what this process does beside reading, so that `tune --apply` knows whether the program may run again.

Python's audit events show what its own functions do. Libraries that write from C are patched, and where neither helps,
the note says that we cannot see. `kernel/src/recording/effects.rs` reads the notes once the program has ended.
"""

from __future__ import annotations

import io
import os
import sys
from contextlib import suppress
from typing import Any, Callable

from .patching import Function, hide_our_frame, replace_function, replace_method

# Programs that libraries start to learn about the machine.
_INQUIRIES = {"uname", "lscpu", "sysctl", "getconf", "nproc", "ldconfig", "file", "fc-list", "nvidia-smi"}
_INQUIRING_MODULES = {"ctypes", "platform", "uuid"}
_GIT_INQUIRIES = {"describe", "rev-parse", "rev-list", "show", "log", "--version"}
# Libraries that write files, buckets or databases from compiled code that we do not watch.
_OPAQUE_LIBRARIES = [
    *("adios2", "icechunk", "obstore", "tensorstore", "tiledb", "tiledbsoma"),
    *("duckdb", "lmdb", "MySQLdb", "polars", "psycopg", "psycopg2", "pyodbc"),
    *("cv2", "fiona", "osgeo", "pyogrio", "rasterio", "rpy2", "SimpleITK"),
]
# Packages whose connections need no note: their requests are watched, or they only talk among the program's processes.
_KNOWN_CONNECTORS = {"http", "urllib3", "aiohttp", "aiohappyeyeballs", "distributed", "tornado", "multiprocessing"}
_C_FUNCTIONS = {
    "open",
    "open64",
    "openat",
    "creat",
    "fopen",
    "fopen64",
    "system",
    "popen",
    "remove",
    "unlink",
    "rename",
}
_MOST_PATHS = 100_000

_notes_file = ""
_noted: set[tuple[str, str]] = set()


def _note(kind: str, text: str) -> None:
    """Writes at once, since a process may be killed. Other processes append to the same file."""
    if (kind, text) in _noted:
        return
    _noted.add((kind, text))
    with open(_notes_file, "ab", buffering=0) as file:
        file.write(os.fsencode(f"{kind} {text}\0"))


def _about_to_change(path: Any, folder_descriptor: int | None = None) -> None:
    if isinstance(path, int):
        return
    name = os.fsdecode(path)
    if folder_descriptor is not None and folder_descriptor >= 0:
        name = os.path.join(os.readlink(f"/proc/self/fd/{folder_descriptor}"), name)
    name = os.path.abspath(name)
    if name.startswith(os.path.dirname(_notes_file) + os.sep):
        return
    if len(_noted) > _MOST_PATHS:
        _note("unseen", "changed too many files to follow")
    else:
        _note("changed" if os.path.lexists(name) else "created", name)


def _on_open(path: Any, mode: Any, flags: int) -> None:
    # A folder is opened for writing to get a file that has no name.
    if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC) or os.path.isdir(path):
        return
    _about_to_change(path)
    # Only `os.open` gives no mode. Its event leaves out the `dir_fd` at which a relative name may start.
    if mode is None and not os.path.isabs(path):
        _note("unseen", f"opened {os.fsdecode(path)} with os.open")


def _on_mkdir(path: Any, _mode: int, folder_descriptor: int) -> None:
    if not os.path.isdir(path):
        _about_to_change(path, folder_descriptor)


def _on_rename(source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    _about_to_change(source, source_folder)
    _about_to_change(target, target_folder)


def _on_temporary(path: Any) -> None:
    name = os.path.abspath(os.fsdecode(path))
    if os.path.dirname(name) == sys.modules["tempfile"].gettempdir():
        _note("temporary", name)


def _on_database(database: Any) -> None:
    name = os.fsdecode(database)
    if name and ":memory:" not in name and "mode=ro" not in name:
        _about_to_change(name.removeprefix("file:").partition("?")[0])
    else:
        _note("unseen", "opened a SQLite database, which can attach others")


def _on_start(program: Any, arguments: Any, environment: Any) -> None:
    words = [os.fsdecode(word) for word in arguments]
    name = os.path.basename(os.fsdecode(program))
    keeps_recorder = _has_recorder(os.environ if environment is None else environment)
    is_recorded = name.startswith("python") and keeps_recorder and not {"-I", "-E", "-S"} & set(words)
    is_inquiry = name in _INQUIRIES or (name == "git" and bool(_GIT_INQUIRIES & set(words[1:3])))
    if not is_recorded and not is_inquiry and not _is_called_from(_INQUIRING_MODULES):
        _note("unseen", f"started {name}")


def _has_recorder(environment: Any) -> bool:
    startup = os.path.join(os.path.dirname(__file__), "startup")
    return "CHUNKBENCH_EFFECTS" in environment and startup in environment.get("PYTHONPATH", "")


def _is_called_from(packages: set[str]) -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] not in packages:
        frame = frame.f_back
    return frame is not None


def _on_connect(_socket: Any, address: Any) -> None:
    if not _is_called_from(_KNOWN_CONNECTORS):
        _note("unseen", f"connected to {address[0] if isinstance(address, tuple) else address}")


def _on_c_function(_library: Any, name: Any) -> None:
    if name in _C_FUNCTIONS:
        _note("unseen", f"called {name} through ctypes")


_AUDITED: dict[str, Function] = {
    "open": _on_open,
    "os.mkdir": _on_mkdir,
    "os.remove": _about_to_change,
    "os.rmdir": _about_to_change,
    "os.rename": _on_rename,
    "os.link": lambda _source, target, _source_folder, target_folder: _about_to_change(target, target_folder),
    "os.symlink": lambda _source, target, folder: _about_to_change(target, folder),
    "os.truncate": lambda path, _length: _about_to_change(path),
    "os.chmod": lambda path, _mode, folder: _about_to_change(path, folder),
    "os.utime": lambda path, _times, _nanoseconds, folder: _about_to_change(path, folder),
    "shutil.rmtree": _about_to_change,
    "tempfile.mkstemp": _on_temporary,
    "tempfile.mkdtemp": _on_temporary,
    "sqlite3.connect": _on_database,
    "subprocess.Popen": lambda program, arguments, _folder, environment: _on_start(program, arguments, environment),
    "os.exec": _on_start,
    "os.posix_spawn": _on_start,
    "os.system": lambda _command: _note("unseen", "started a shell"),
    "socket.connect": _on_connect,
    "ctypes.dlsym": _on_c_function,
    "builtins.input": lambda _prompt: _on_input(),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _AUDITED:
        # An error here would become the program's own.
        with suppress(Exception):
            _AUDITED[event](*arguments)


def _on_input() -> None:
    if os.isatty(0):
        _note("typed", "")


class _Terminal(io.FileIO):
    """Standard input, where somebody types what a second run would not get."""

    def readinto(self, buffer: Any) -> Any:
        _on_input()
        return super().readinto(buffer)

    def readall(self) -> bytes:
        _on_input()
        return super().readall()


def _before(look: Function) -> Callable[[Function], Function]:
    """Wraps a function so that `look` sees its arguments first."""

    def wrap(original: Function) -> Function:
        def call(*arguments: Any, **options: Any) -> Any:
            with suppress(Exception):
                look(*arguments, **options)
            try:
                return original(*arguments, **options)
            except BaseException as error:
                hide_our_frame(error)
                raise

        return call

    return wrap


def _on_open_in_mode(_file: Any, filename: Any, mode: str = "r", *_: Any, **__: Any) -> None:
    if mode not in ("r", "rs"):
        _about_to_change(filename)


def _on_request(_client: Any, method: str, *_: Any, **__: Any) -> None:
    if method.upper() not in ("GET", "HEAD", "OPTIONS"):
        _note("sent", method.upper())


def _watch_h5py(h5f: Any) -> None:
    def on_open(name: Any, flags: int = h5f.ACC_RDWR, *_: Any, **__: Any) -> None:
        if flags & h5f.ACC_RDWR:
            _about_to_change(name)

    replace_method(h5f, "open", _before(on_open))
    replace_method(h5f, "create", _before(lambda name, *_, **__: _about_to_change(name)))


def _watch_distributed(module: Any) -> None:
    def on_submit(client: Any, *_: Any, **__: Any) -> None:
        if type(client.cluster).__name__ != "LocalCluster":
            _note("unseen", "sent work to a Dask cluster")

    replace_method(module.Client, "_send_to_scheduler", _before(on_submit))


def _watch_writers(*names: str) -> Callable[[Any], None]:
    """For functions and classes that write from compiled code, wherever their arguments say."""

    def watch(module: Any) -> None:
        for name in names:
            text = f"called {module.__name__}.{name}"
            wrap = _before(lambda *_, _text=text, **__: _note("unseen", _text))
            if isinstance(getattr(module, name, None), type):
                replace_method(getattr(module, name), "__init__", wrap)
            else:
                replace_function(module, name, wrap)

    return watch


# By a module's name: what to do once it is imported.
PATCHES: dict[str, Callable[[Any], None]] = {
    "h5py.h5f": _watch_h5py,
    "netCDF4._netCDF4": lambda module: replace_method(module.Dataset, "__init__", _before(_on_open_in_mode)),
    "tables.file": lambda module: replace_method(module.File, "__init__", _before(_on_open_in_mode)),
    "http.client": lambda module: replace_method(module.HTTPConnection, "putrequest", _before(_on_request)),
    "aiohttp.client": lambda module: replace_method(module.ClientSession, "_request", _before(_on_request)),
    "distributed.client": _watch_distributed,
    "pyarrow.parquet": _watch_writers("ParquetWriter"),
    "pyarrow.feather": _watch_writers("write_feather"),
    "pyarrow.dataset": _watch_writers("write_dataset"),
    "pyarrow.csv": _watch_writers("write_csv"),
    "torch": _watch_writers("save"),
    **dict.fromkeys(_OPAQUE_LIBRARIES, lambda module: _note("unseen", f"uses {module.__name__}")),
}


def start(notes_file: str) -> None:
    global _notes_file
    _notes_file = notes_file
    if sys.stdin is not None and sys.stdin.isatty():
        terminal = io.BufferedReader(_Terminal(0, closefd=False))
        sys.stdin = io.TextIOWrapper(terminal, sys.stdin.encoding, sys.stdin.errors)
    sys.addaudithook(_audit)
