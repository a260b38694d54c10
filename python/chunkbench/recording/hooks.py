"""Starts and stops the recording of this process. `record()` and `startup/sitecustomize.py` call it."""

from __future__ import annotations

import atexit
import importlib
import os
from functools import partial
from typing import Any

from . import log, patching
from .patching import Patch

# For each library's module: our file and function that patch it. Our files import NumPy, so each is loaded only once
# the program imports that library.
PATCHES = {
    "h5py": ("libraries", "patch_h5py"),
    "zarr": ("libraries", "patch_zarr"),
    "netCDF4": ("libraries", "patch_netcdf4"),
    "xarray": ("libraries", "patch_xarray"),
    "anndata": ("libraries", "patch_anndata"),
    "anndata.experimental": ("libraries", "patch_anndata_lazy"),
    "dask": ("graphs", "patch_dask"),
    "dask.array": ("graphs", "patch_dask_array"),
}


def _load_and_patch(file: str, function: str, module: Any) -> None:
    """Imports one of the recorder's files, and applies its function to a library's module."""
    patch = getattr(importlib.import_module(f".{file}", __package__), function)
    patch(module)


_saving_first = patching.run_before(lambda *_, **__: log.save())


def _patch_connection(module: Any) -> None:
    """Makes a multiprocessing worker save its log before it sends a result, since its pool may then kill it."""
    patching.replace_method(module.Connection, "_send_bytes", _saving_first)


def start(folder: str) -> None:
    """Patches the libraries that read arrays, and logs their reads to a new file in `folder`."""
    log.start(folder)
    # A forked worker ends with `os._exit`, which runs no exit handler.
    patching.replace_method(os, "_exit", _saving_first)
    patches: dict[str, Patch] = {
        name: partial(_load_and_patch, file, function) for name, (file, function) in PATCHES.items()
    }
    # Only `tune --apply` asks for side effects, since an audit hook slows a program a little and cannot be removed.
    if notes_file := os.environ.get("CHUNKBENCH_EFFECTS"):
        from . import effects

        effects.start(notes_file)
        patches.update(effects.PATCHES)
    patching.watch({**patches, "multiprocessing.connection": _patch_connection})


def stop() -> None:
    """Undoes the patches, and writes the rest of the log."""
    patching.restore()
    log.stop()


atexit.register(log.stop)
os.register_at_fork(after_in_child=log.reset)
