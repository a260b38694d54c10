"""Times a workload as its user would: in xarray, or in Dask, with a stopwatch and none of chunkbench's code.

`promises.py` judges promises with these times. A dataset is opened anew for each sample, so that no library's cache
helps. As in `tune`'s figures for a local disk, opening is not timed.
"""

from __future__ import annotations

import logging
import os
import statistics
import time
import unittest.mock
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import anndata.experimental
import common
import dask.array
import distributed
import h5py
import numpy as np
import xarray
import zarr
from distributed.comm import inproc

LOOPBACK = "127.0.0.1"


def parse_shape(text: str, axes: Sequence[str], unnamed: int) -> list[int]:
    """Returns the lengths in a shape such as `1x-1` or `lat=-1`, with -1 for a whole axis.

    `unnamed` is the length of an axis that a shape with names leaves out.
    """
    text = text.replace("full", "-1")
    if "=" not in text:
        return [int(length) for length in text.split("x")]
    named = dict(pair.split("=") for pair in text.split(","))
    return [int(named.get(axis, unnamed)) for axis in axes]


def do_workload(workload: str, array: Any, axes: Sequence[str]) -> float:
    """Does a workload's reads on an xarray or Dask array, and returns the sum of what it read.

    The places are seeded, so they are the same for every dataset. They are not the ones that `tune` drew.
    """
    random = np.random.default_rng(0)
    kind, *arguments = workload.split(":")
    if kind.startswith("sum_axis"):
        return float(array.sum(axis=int(kind.removeprefix("sum_axis"))).compute().sum(dtype=float))
    if kind == "take":
        axis, count = map(int, arguments)
        indices = np.sort(random.choice(array.shape[axis], count, replace=False))
        return float(array[(slice(None),) * axis + (indices,)].compute().sum(dtype=float))
    if kind == "window":
        shape, windows = arguments
        asked = parse_shape(shape, axes, unnamed=1)
        lengths = [whole if length == -1 else length for length, whole in zip(asked, array.shape)]
        total = 0.0
        for _ in range(int(windows)):
            starts = [random.integers(whole - length + 1) for length, whole in zip(lengths, array.shape)]
            window = tuple(slice(start, start + length) for start, length in zip(starts, lengths))
            total += float(np.asarray(array[window]).sum())
        return total
    raise ValueError(f"the workload {workload} has no library code here: add it to do_workload")


@contextmanager
def open_with_xarray(path: str, read_chunks: str, axes: Sequence[str]) -> Iterator[list[Any]]:
    """Yields every data variable of a dataset, opened with the `chunks` that `read_chunks` stands for."""
    named_settings: dict[str, Any] = {"default": {}, "auto": "auto", "none": None}
    if read_chunks in named_settings:
        chunks = named_settings[read_chunks]
    else:
        chunks = dict(zip(axes, parse_shape(read_chunks, axes, unnamed=-1)))
    with xarray.open_dataset(path, chunks=chunks) as dataset:
        yield list(dataset.data_vars.values())


@contextmanager
def open_with_dask(path: str, read_chunks: str, axes: Sequence[str], name: str) -> Iterator[list[Any]]:
    """Yields one array as a Dask array: the CSR or CSC matrix of an .h5ad file, or a dense array of a Zarr store."""
    chunks: Any = None
    if read_chunks == "auto":
        chunks = "auto"
    elif read_chunks != "default":
        chunks = tuple(parse_shape(read_chunks, axes, unnamed=-1))
    if path.endswith(".zarr"):
        yield [dask.array.from_zarr(zarr.open_group(path, mode="r")[name], chunks=chunks)]
        return
    with h5py.File(path, "r") as file:
        matrix = file[name]
        if chunks == "auto":
            # anndata takes only numbers, and cuts a sparse matrix along its major axis alone.
            asked = ("auto", -1) if matrix.attrs["encoding-type"] == "csr_matrix" else (-1, "auto")
            shape = tuple(matrix.attrs["shape"])
            blocks = dask.array.core.normalize_chunks(asked, shape, dtype=matrix["data"].dtype)
            chunks = tuple(int(lengths[0]) for lengths in blocks)
        yield [anndata.experimental.read_elem_lazy(matrix, chunks=chunks)]


@contextmanager
def local_cluster() -> Iterator[Any]:
    """Yields a cluster like that of the reader `dask`, on loopback. Dask computes on it until it is closed."""
    # Left to itself, Dask finds its own address by opening a socket to a public one.
    inproc.global_manager._ip = LOOPBACK
    # A cluster leaves its workers' variables in this process, among them a setting of the allocator that would slow down
    # every command that is started later.
    with unittest.mock.patch.dict(os.environ):
        cluster = distributed.LocalCluster(
            n_workers=common.THREADS,
            threads_per_worker=1,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        )
        with cluster, distributed.Client(cluster):
            yield cluster


class LibraryJudge:
    """Times workloads on the datasets of one scenario, and exits if two of them give different answers.

    `data` is that part of `tune`'s result, and names the array and its axes. With a `cluster` from `local_cluster`, the
    reader is Dask. Without one, it is xarray.
    """

    def __init__(self, data: dict[str, Any], cluster: Any = None) -> None:
        self.array = data["array"]
        self.axes = data.get("axes") or []
        self.cluster = cluster
        # The first answer to each workload.
        self.answers: dict[str, float] = {}

    def sample(self, path: str, read_chunks: str, workload: str) -> float:
        """Opens a dataset, and returns the seconds that one workload takes on it."""
        if self.cluster:
            # Dask would reuse results that it still holds from the last sample.
            while self.cluster.scheduler.tasks:
                time.sleep(0.002)
            opening = open_with_dask(path, read_chunks, self.axes, self.array)
        else:
            opening = open_with_xarray(path, read_chunks, self.axes)
        with opening as arrays:
            started = time.perf_counter()
            answer = sum(do_workload(workload, array, self.axes) for array in arrays)
            seconds = time.perf_counter() - started
        common.check(path, answer, self.answers.setdefault(workload, answer))
        return seconds

    def side(self, path: str, read_chunks: str, workload: str) -> common.Side:
        """Warms up with one sample, and returns a side whose turn is the median of a few more."""
        self.sample(path, read_chunks, workload)

        def turn() -> float:
            times: list[float] = []
            while len(times) < common.REPEATS and sum(times) < common.TURN_SECONDS:
                times.append(self.sample(path, read_chunks, workload))
            return statistics.median(times)

        return turn
