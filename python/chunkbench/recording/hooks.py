"""Starts and stops the recording of this process. `record()` and `startup/sitecustomize.py` call it."""

from __future__ import annotations

import atexit
import importlib
import os
from functools import partial
from typing import Any

from . import log, meter, patching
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
    "dask.array": ("operations", "patch_dask_array"),
    "flox": ("operations", "patch_flox"),
    "distributed": ("graphs", "patch_distributed"),
    "zarr.core.array": ("asynchronous", "patch_async_zarr"),
    "zarr.core.group": ("asynchronous", "patch_zarr_groups"),
    "tensorstore": ("asynchronous", "patch_tensorstore"),
}


def _load_and_patch(file: str, function: str, module: Any) -> None:
    """Imports one of the recorder's files, and applies its function to a library's module."""
    patch = getattr(importlib.import_module(f".{file}", __package__), function)
    patch(module)


def _save_before_possible_end(*_: Any, **__: Any) -> None:
    """Saves the log, with the bytes that were read since the last logged read."""
    if log.now() > meter.next_gap_ns:
        meter.end_gap()
        meter.begin_gap()
    log.save()


_saving_first = patching.run_before(_save_before_possible_end)


def _patch_connection(module: Any) -> None:
    """Patches the pipes of multiprocessing.

    A worker saves its log before it sends a result, since its pool may then kill it. What a process receives is no
    read of a dataset.
    """
    patching.replace_method(module.Connection, "_send_bytes", _saving_first)
    patching.replace_method(module.Connection, "_recv", patching.run_before(lambda _, size, *__: meter.excuse(size)))


def _start_in_forked_child() -> None:
    """Gives a forked process a log and a count of bytes of its own."""
    log.reset()
    if log.is_on():
        meter.start()


def _end_log() -> None:
    """Writes the rest of the log."""
    meter.end_gap()
    meter.stop()
    log.stop()


def _patch_twice(for_reads: Patch, for_effects: Patch, module: Any) -> None:
    """Patches a library whose reads are logged, and whose side effects are watched too."""
    for_effects(module)
    for_reads(module)


def start(folder: str) -> None:
    """Patches the libraries that read arrays, and logs their reads to a new file in `folder`."""
    log.start(folder)
    log.on_idle = meter.ensure_gap
    meter.start()
    # A forked worker ends with `os._exit`, which runs no exit handler.
    patching.replace_method(os, "_exit", _saving_first)
    patches: dict[str, Patch] = {
        name: partial(_load_and_patch, file, function) for name, (file, function) in PATCHES.items()
    }
    # Only `tune --apply` asks for side effects, since watching for them slows a program a little.
    if notes_file := os.environ.get("CHUNKBENCH_EFFECTS"):
        from . import effects

        effects.start(notes_file)
        for name, patch in effects.PATCHES.items():
            patches[name] = partial(_patch_twice, patches[name], patch) if name in patches else patch
    patching.watch({**patches, "multiprocessing.connection": _patch_connection})


def stop() -> None:
    """Undoes the patches, and writes the rest of the log."""
    patching.restore()
    _end_log()


atexit.register(_end_log)
os.register_at_fork(before=log.stop_timer, after_in_child=_start_in_forked_child)
