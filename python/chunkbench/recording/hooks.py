"""Starts and stops the recording of this process."""

from __future__ import annotations

import atexit
import importlib
import os
from typing import Any, Callable

from . import log, patching
from .patching import Function

# Each module that is patched, with the file and the function that do it. Those are loaded only when it is.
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


def _patch(file: str, function: str) -> Callable[[Any], None]:
    return lambda module: getattr(importlib.import_module(f".{file}", __package__), function)(module)


def _saving_first(original: Function) -> Function:
    def call(*arguments: Any, **options: Any) -> Any:
        log.save()
        return original(*arguments, **options)

    return call


def _patch_connection(module: Any) -> None:
    """A pool kills its workers once it has their results, so they save before they send one."""
    patching.replace_method(module.Connection, "_send_bytes", _saving_first)


def start(folder: str) -> None:
    log.start(folder)
    # A forked worker ends through this, and runs no exit handler.
    patching.replace_method(os, "_exit", _saving_first)
    patches = {name: _patch(*place) for name, place in PATCHES.items()}
    # Only `tune --apply` asks for this, since an audit hook slows a program a little and cannot be removed.
    if notes_file := os.environ.get("CHUNKBENCH_EFFECTS"):
        from . import effects

        effects.start(notes_file)
        patches.update(effects.PATCHES)
    patching.watch({**patches, "multiprocessing.connection": _patch_connection})


def stop() -> None:
    patching.restore()
    log.stop()


atexit.register(log.stop)
os.register_at_fork(after_in_child=log.start_anew)
