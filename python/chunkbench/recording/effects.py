"""Notes this process's side effects, so that `tune --apply` knows whether the recorded program is safe to run again.

Python's audit events show what its own functions do, and libraries that write from C are patched. Each note has a kind:
a path was `created`, `changed` or `temporary`; an HTTP request was `sent`; input was `typed`; or the process did
something whose effects are `unseen`. `hooks.py` starts this module, and `kernel/src/recording/effects.rs` reads the
notes once the program has ended.
"""

from __future__ import annotations

import io
import os
import sys
from contextlib import suppress
from typing import Any

from .patching import Function, Patch, replace_function, replace_method, run_before

# Programs that libraries start to learn about the machine.
_HARMLESS_PROGRAMS = {"uname", "lscpu", "sysctl", "getconf", "nproc", "ldconfig", "file", "fc-list", "nvidia-smi"}
_MODULES_THAT_START_HARMLESS_PROGRAMS = {"ctypes", "platform", "uuid"}
_HARMLESS_GIT_COMMANDS = {"describe", "rev-parse", "rev-list", "show", "log", "--version"}
# Libraries that write files, buckets or databases from compiled code that we do not watch.
_OPAQUE_LIBRARIES = [
    *("adios2", "icechunk", "obstore", "tensorstore", "tiledb", "tiledbsoma"),
    *("duckdb", "lmdb", "MySQLdb", "polars", "psycopg", "psycopg2", "pyodbc"),
    *("cv2", "fiona", "osgeo", "pyogrio", "rasterio", "rpy2", "SimpleITK"),
]
# Packages whose connections need no note: their requests are watched, or they only talk among the program's processes.
_KNOWN_CONNECTORS = {"http", "urllib3", "aiohttp", "aiohappyeyeballs", "distributed", "tornado", "multiprocessing"}
# C functions with which a program could change files through ctypes, where no audit event shows it.
_C_FUNCTIONS_THAT_WRITE = {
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
_MAX_NOTES = 100_000

_notes_file = ""
_noted: set[tuple[str, str]] = set()


def _note(kind: str, text: str) -> None:
    """Appends a note to the file that all of the program's processes share, unless it was written before.

    The note is written at once, since the process may be killed.
    """
    if (kind, text) in _noted:
        return
    _noted.add((kind, text))
    with open(_notes_file, "ab", buffering=0) as file:
        file.write(os.fsencode(f"{kind} {text}\0"))


def _about_to_change(path: Any, folder_descriptor: int | None = None) -> None:
    """Notes a path as `created` or `changed`. `folder_descriptor` is the `dir_fd` at which a relative path starts."""
    if isinstance(path, int):
        return
    name = os.fsdecode(path)
    if folder_descriptor is not None and folder_descriptor >= 0:
        name = os.path.join(os.readlink(f"/proc/self/fd/{folder_descriptor}"), name)
    name = os.path.abspath(name)
    if name.startswith(os.path.dirname(_notes_file) + os.sep):
        return
    if len(_noted) > _MAX_NOTES:
        _note("unseen", "changed too many files to follow")
    else:
        _note("changed" if os.path.lexists(name) else "created", name)


def _on_open(path: Any, mode: Any, flags: int) -> None:
    """Notes a file that is opened for writing."""
    # Opening a folder for writing, with O_TMPFILE, only makes a file that has no name.
    if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC) or os.path.isdir(path):
        return
    _about_to_change(path)
    # Only `os.open` gives no mode. Its event leaves out the `dir_fd` at which a relative name may start.
    if mode is None and not os.path.isabs(path):
        _note("unseen", f"opened {os.fsdecode(path)} with os.open")


def _on_mkdir(path: Any, _mode: int, folder_descriptor: int) -> None:
    """Notes a folder that does not exist yet."""
    if not os.path.isdir(path):
        _about_to_change(path, folder_descriptor)


def _on_rename(source: Any, target: Any, source_folder: int, target_folder: int) -> None:
    """Notes both paths of a rename."""
    _about_to_change(source, source_folder)
    _about_to_change(target, target_folder)


def _on_temporary(path: Any) -> None:
    """Notes a file or a folder that `tempfile` made in the system's folder for temporary files."""
    name = os.path.abspath(os.fsdecode(path))
    if os.path.dirname(name) == sys.modules["tempfile"].gettempdir():
        _note("temporary", name)


def _on_database(database: Any) -> None:
    """Notes a SQLite file as changed. A database that is read-only or in memory is noted as `unseen`."""
    name = os.fsdecode(database)
    if name and ":memory:" not in name and "mode=ro" not in name:
        _about_to_change(name.removeprefix("file:").partition("?")[0])
    else:
        _note("unseen", "opened a SQLite database, which can attach others")


def _on_start_program(program: Any, arguments: Any, environment: Any) -> None:
    """Notes a new process as `unseen`, unless it is harmless, or a Python that the recorder watches too."""
    words = [os.fsdecode(word) for word in arguments]
    name = os.path.basename(os.fsdecode(program))
    if environment is None:
        environment = os.environ
    startup = os.path.join(os.path.dirname(__file__), "startup")
    inherits_recorder = "CHUNKBENCH_EFFECTS" in environment and startup in environment.get("PYTHONPATH", "")
    # With any of these flags, Python does not import our `sitecustomize`.
    skips_startup = bool({"-I", "-E", "-S"} & set(words))
    is_recorded = name.startswith("python") and inherits_recorder and not skips_startup
    is_harmless = name in _HARMLESS_PROGRAMS or (name == "git" and bool(_HARMLESS_GIT_COMMANDS & set(words[1:3])))
    if not is_recorded and not is_harmless and not _is_called_from(_MODULES_THAT_START_HARMLESS_PROGRAMS):
        _note("unseen", f"started {name}")


def _is_called_from(packages: set[str]) -> bool:
    """Returns whether any function on the current stack belongs to one of these packages."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] not in packages:
        frame = frame.f_back
    return frame is not None


def _on_connect(_socket: Any, address: Any) -> None:
    """Notes a network connection as `unseen`, unless a package that we know makes it."""
    if not _is_called_from(_KNOWN_CONNECTORS):
        _note("unseen", f"connected to {address[0] if isinstance(address, tuple) else address}")


def _on_c_function(_library: Any, name: Any) -> None:
    """Notes as `unseen` that ctypes looked up a C function that can change files."""
    if name in _C_FUNCTIONS_THAT_WRITE:
        _note("unseen", f"called {name} through ctypes")


# The handler of each audit event, which takes the event's arguments. Python's "Audit events table" lists them.
_AUDIT_HANDLERS: dict[str, Function] = {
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
    "subprocess.Popen": lambda program, arguments, _folder, environment: _on_start_program(
        program, arguments, environment
    ),
    "os.exec": _on_start_program,
    "os.posix_spawn": _on_start_program,
    "os.system": lambda _command: _note("unseen", "started a shell"),
    "socket.connect": _on_connect,
    "ctypes.dlsym": _on_c_function,
    "builtins.input": lambda _prompt: _on_read_stdin(),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Passes one of Python's audit events to its handler."""
    if event in _AUDIT_HANDLERS:
        # An error here would become the program's own.
        with suppress(Exception):
            _AUDIT_HANDLERS[event](*arguments)


def _on_read_stdin() -> None:
    """Notes that the program reads from a terminal, since a second run would not get what was typed."""
    if os.isatty(0):
        _note("typed", "")


class _WatchedStdin(io.FileIO):
    """Standard input on a terminal. Each read of it is noted."""

    def readinto(self, buffer: Any) -> Any:
        _on_read_stdin()
        return super().readinto(buffer)

    def readall(self) -> bytes:
        _on_read_stdin()
        return super().readall()


def _on_open_in_mode(_file: Any, filename: Any, mode: str = "r", *_: Any, **__: Any) -> None:
    """Notes a file that netCDF4 or PyTables opens for writing."""
    if mode not in ("r", "rs"):
        _about_to_change(filename)


def _on_request(_client: Any, method: str, *_: Any, **__: Any) -> None:
    """Notes an HTTP request that may change something on the server."""
    if method.upper() not in ("GET", "HEAD", "OPTIONS"):
        _note("sent", method.upper())


def _watch_h5py(h5f: Any) -> None:
    """Notes the files that h5py creates, or opens for writing."""

    def on_open(name: Any, flags: int = h5f.ACC_RDWR, *_: Any, **__: Any) -> None:
        if flags & h5f.ACC_RDWR:
            _about_to_change(name)

    replace_method(h5f, "open", run_before(on_open))
    replace_method(h5f, "create", run_before(lambda name, *_, **__: _about_to_change(name)))


def _watch_distributed(module: Any) -> None:
    """Notes work that is sent to a Dask cluster other than a `LocalCluster`, whose workers are recorded."""

    def on_submit(client: Any, *_: Any, **__: Any) -> None:
        if type(client.cluster).__name__ != "LocalCluster":
            _note("unseen", "sent work to a Dask cluster")

    replace_method(module.Client, "_send_to_scheduler", run_before(on_submit))


def _watch_writers(*names: str) -> Patch:
    """Returns a patch that notes each call of these functions or classes as `unseen`. They write from compiled code."""

    def watch(module: Any) -> None:
        for name in names:
            text = f"called {module.__name__}.{name}"
            wrap = run_before(lambda *_, _text=text, **__: _note("unseen", _text))
            if isinstance(getattr(module, name, None), type):
                replace_method(getattr(module, name), "__init__", wrap)
            else:
                replace_function(module, name, wrap)

    return watch


# The patch for each module, which `hooks.py` applies once the program imports that module.
PATCHES: dict[str, Patch] = {
    "h5py.h5f": _watch_h5py,
    "netCDF4._netCDF4": lambda module: replace_method(module.Dataset, "__init__", run_before(_on_open_in_mode)),
    "tables.file": lambda module: replace_method(module.File, "__init__", run_before(_on_open_in_mode)),
    "http.client": lambda module: replace_method(module.HTTPConnection, "putrequest", run_before(_on_request)),
    "aiohttp.client": lambda module: replace_method(module.ClientSession, "_request", run_before(_on_request)),
    "distributed.client": _watch_distributed,
    "pyarrow.parquet": _watch_writers("ParquetWriter"),
    "pyarrow.feather": _watch_writers("write_feather"),
    "pyarrow.dataset": _watch_writers("write_dataset"),
    "pyarrow.csv": _watch_writers("write_csv"),
    "torch": _watch_writers("save"),
    **dict.fromkeys(_OPAQUE_LIBRARIES, lambda module: _note("unseen", f"uses {module.__name__}")),
}


def start(notes_file: str) -> None:
    """Begins to write notes to this file. An audit hook cannot be removed, so there is no `stop`."""
    global _notes_file
    _notes_file = notes_file
    if sys.stdin is not None and sys.stdin.isatty():
        terminal = io.BufferedReader(_WatchedStdin(0, closefd=False))
        sys.stdin = io.TextIOWrapper(terminal, sys.stdin.encoding, sys.stdin.errors)
    sys.addaudithook(_audit)
