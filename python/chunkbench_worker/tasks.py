"""What runs on Dask's workers. On the user's cluster it travels with the graph, so nothing is installed there."""

from __future__ import annotations

import importlib
import importlib.util
import os
import socket
from typing import Any, Callable

import numpy as np

from . import digests, memory, sums


def missing(modules: list[str]) -> list[str]:
    return [name for name in modules if not importlib.util.find_spec(name)]


def load(modules: list[str]) -> None:
    for name in modules:
        importlib.import_module(name)


def host() -> str:
    return socket.gethostname()


def usage(start: bool) -> tuple[tuple[str, int], float, float | None]:
    """The process, its memory, and its peak since the last start if that is known, in MiB."""
    import psutil

    peak = None if start and not memory.clear_peak() else memory.high_water_mb()
    return (host(), os.getpid()), psutil.Process().memory_info().rss / 2**20, peak


def why_unreachable(location: str, written: bool, options: dict[str, Any], instance_credentials: bool) -> str:
    """Why this worker cannot read a file, or nothing. One that is not `written` may be missing."""
    if "://" not in location:
        return "" if os.path.exists(location) else "there is no such path"
    import fsspec

    try:
        if location.startswith("s3://") and not options["anon"] and not instance_credentials:
            import botocore.session

            session = botocore.session.Session()
            session.get_component("credential_provider").remove("iam-role")
            if session.get_credentials() is None:
                return "it has no S3 credentials"
        fsspec.filesystem(location.partition(":")[0], **options).info(location)
    except FileNotFoundError:
        return "it is not found" if written else ""
    except Exception as error:  # noqa: BLE001 - each store has errors of its own
        return f"{type(error).__name__}: {error}"
    return ""


def block_sums(block: Any, axis: int) -> Any:
    return np.expand_dims(sums.along(block, axis), axis)


def block_total(block: Any) -> Any:
    return np.full((1,) * block.ndim, sums.total(block))


def block_digest(block: Any, source_dtype: str, signed_zeros: bool, block_info: Any = None) -> Any:
    shape, box = block_info[0]["shape"], block_info[0]["array-location"]
    lengths = tuple(end - start for start, end in box)
    if block.shape != lengths:
        raise ValueError(f"wrong answer: a block of {lengths} values has the shape {block.shape}")
    digest = digests.of_block(block, [start for start, _ in box], shape, source_dtype, signed_zeros)
    return np.full((1,) * block.ndim, digest, np.uint64)


def block_log1p_sums(block: Any, row_sums: Any, target_sum: float) -> Any:
    return sums.log1p_sums(block, row_sums, target_sum)[None, :]


def read_hdf5(path: str, name: str, index: Any) -> Any:
    import h5py

    with h5py.File(path, "r") as file:
        return file[name][index]


class Reopened:
    """An HDF5 dataset that can be pickled, since each read opens the file."""

    def __init__(self, dataset: Any, read: Callable[..., Any]) -> None:
        self.shape, self.dtype, self.ndim = dataset.shape, dataset.dtype, dataset.ndim
        self.path, self.name, self.read = dataset.file.filename, dataset.name, read

    def __getitem__(self, index: Any) -> Any:
        return self.read(self.path, self.name, index)
