"""The functions that run on Dask's workers, for `cluster.py` and `graphs.py`.

On the user's cluster their code is pickled along with the graph, so chunkbench need not be installed there.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import socket
from typing import Any, Callable

import numpy as np

from . import digests, memory, sums


def missing_modules(modules: list[str]) -> list[str]:
    """Returns those of the modules that are not installed on this worker."""
    return [name for name in modules if not importlib.util.find_spec(name)]


def import_modules(modules: list[str]) -> None:
    for name in modules:
        importlib.import_module(name)


def host_name() -> str:
    return socket.gethostname()


def memory_usage(starts_sample: bool) -> dict[str, Any]:
    """Returns the name of this worker's `process`, its `rss_mb`, and its `peak_mb` since the sample started.

    The peak is `None` where the system cannot measure it.
    """
    import psutil

    peak = None if starts_sample and not memory.clear_peak() else memory.high_water_mb()
    return {
        "process": f"{host_name()}:{os.getpid()}",
        "rss_mb": psutil.Process().memory_info().rss / 2**20,
        "peak_mb": peak,
    }


def why_unreachable(location: str, written: bool, options: dict[str, Any], instance_credentials: bool) -> str:
    """Returns why this worker cannot read a file, or an empty text if it can.

    `options` are fsspec's. On a server, a file that is not yet `written` may be missing.
    """
    if "://" not in location:
        return "" if os.path.exists(location) else "there is no such path"
    import fsspec

    try:
        if location.startswith("s3://") and not options["anon"] and not instance_credentials:
            import botocore.session

            session = botocore.session.Session()
            # Without keys, botocore would go on to ask the instance metadata service.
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
    """Sums a block along one axis, which is kept with length 1."""
    return np.expand_dims(sums.along(block, axis), axis)


def block_total(block: Any) -> Any:
    """Sums a whole block. The result keeps every axis, with length 1."""
    return np.full((1,) * block.ndim, sums.total(block))


def block_digest(block: Any, source_dtype: str, signed_zeros: bool, block_info: Any = None) -> Any:
    """Returns a block's digest, as an array with length 1 on every axis. Dask passes `block_info`."""
    shape = block_info[0]["shape"]
    box = block_info[0]["array-location"]
    lengths = tuple(end - start for start, end in box)
    if block.shape != lengths:
        raise ValueError(f"wrong answer: a block of {lengths} values has the shape {block.shape}")
    digest = digests.of_block(block, [start for start, _ in box], shape, source_dtype, signed_zeros)
    return np.full((1,) * block.ndim, digest, np.uint64)


def block_log1p_sums(block: Any, row_sums: Any, target_sum: float) -> Any:
    """Returns `sums.log1p_sums` of a block, as a matrix of one row."""
    return sums.log1p_sums(block, row_sums, target_sum)[None, :]


def read_hdf5(path: str, name: str, index: Any) -> Any:
    """Opens an HDF5 file, and reads one index of its dataset `name`."""
    import h5py

    with h5py.File(path, "r") as file:
        return file[name][index]


class PicklableDataset:
    """Stands in for an h5py dataset, which cannot be pickled. Each read opens the file anew, through `read`."""

    def __init__(self, dataset: Any, read: Callable[..., Any]) -> None:
        self.shape = dataset.shape
        self.dtype = dataset.dtype
        self.ndim = dataset.ndim
        self.path = dataset.file.filename
        self.name = dataset.name
        self.read = read

    def __getitem__(self, index: Any) -> Any:
        return self.read(self.path, self.name, index)
