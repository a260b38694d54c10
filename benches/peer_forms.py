"""The natural ways, or forms, to do each job with each peer library. `peers.py` tries all, and keeps the fastest.

Every reading form opens the file itself, computes in float32, and returns the sum of its result.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import dask.array
import h5py
import numpy as np
import tensorstore
import zarr
from common import THREADS

Box = tuple[slice, slice]
# For each peer, its forms by name.
Forms = dict[str, dict[str, Callable[[], float]]]
PIPELINES = {"zarrs-python": "zarrs.ZarrsCodecPipeline", "zarr-python": zarr.config.get("codec_pipeline.path")}
POOL = ThreadPoolExecutor(THREADS)
# The processes start at their first use, which is an untimed trial, and are then kept.
PROCESSES = ProcessPoolExecutor(THREADS, get_context("spawn"))
# Syncing is off since no other writer here syncs.
CONTEXT = tensorstore.Context(
    {"data_copy_concurrency": {"limit": THREADS}, "file_io_concurrency": {"limit": THREADS}, "file_io_sync": False}
)


@dataclass(frozen=True)
class Layout:
    """A layout to measure, with its `title` in the table."""

    title: str
    format: str
    codec: str
    chunks: tuple[int, int]
    shards: tuple[int, int] | None = None


def boxes(shape: tuple[int, ...], block: tuple[int, int]) -> list[Box]:
    """Cuts a matrix into blocks of this shape, and returns the index of each."""
    rows, columns = ([slice(at, min(at + step, n)) for at in range(0, n, step)] for n, step in zip(shape, block))
    return [(row, column) for row in rows for column in columns]


def sum_axis0(width: int, blocks: Iterable[tuple[Box, Any]]) -> Any:
    """Returns the column sums of a matrix that comes as blocks, each with its index."""
    total = np.zeros(width, np.float32)
    for box, values in blocks:
        total[box[1]] += values.sum(0)
    return total


def h5py_blocks(dataset: Any, parts: list[Box]) -> Iterator[tuple[Box, Any]]:
    """Reads each part into a reused buffer, and yields its index and its values."""
    buffers: dict[tuple[int, ...], Any] = {}
    for box in parts:
        shape = tuple(axis.stop - axis.start for axis in box)
        if shape not in buffers:
            buffers[shape] = np.empty(shape, dataset.dtype)
        dataset.read_direct(buffers[shape], box)
        yield box, buffers[shape]


def h5py_share(path: Path, parts: list[Box]) -> float:
    """Sums some parts of an HDF5 array, as one process's share of the work."""
    with h5py.File(path) as file:
        return float(sum_axis0(file["X"].shape[1], h5py_blocks(file["X"], parts)).sum(dtype=float))


def h5py_forms(path: Path, layout: Layout, shape: tuple[int, int], normalize: bool = False) -> Forms:
    """Returns h5py's ways to sum an array's columns, or with `normalize` to do `scanpy_normalize_log1p`."""

    def normalized(width: int, blocks: Iterable[tuple[Box, Any]]) -> Any:
        total = np.zeros(min(width, 1024), np.float32)
        for _, values in blocks:
            sums = values.sum(1)
            sums[sums == 0] = 1
            scaled = values[:, :1024] * (np.float32(1e4) / sums)[:, None]
            total += np.log1p(scaled, out=scaled).sum(0)
        return total / shape[0]

    def work(block: tuple[int, int], threads: int, cache: int | None) -> float:
        compute = normalized if normalize else sum_axis0
        parts = boxes(shape, block)
        with h5py.File(path, rdcc_nbytes=cache) as file:
            dataset = file["X"]
            shares = (h5py_blocks(dataset, parts[thread::threads]) for thread in range(threads))
            totals = (POOL.map if threads > 1 else map)(partial(compute, shape[1]), shares)
            return sum(float(total.sum(dtype=float)) for total in totals)

    blocks = {"by rows of chunks": (layout.chunks[0], shape[1])} | ({} if normalize else {"by chunk": layout.chunks})
    # With a codec the time is libhdf5's inflating, under its lock, which neither threads nor the cache change.
    settings: dict[str, tuple[int, int | None]] = {"": (1, None)}
    if layout.codec == "none":
        settings |= {", no chunk cache": (1, 0), f", no chunk cache, {THREADS} threads": (THREADS, 0)}
        settings |= {f", {THREADS} threads": (THREADS, None)}
    forms: dict[str, Callable[[], float]] = {
        name + how: partial(work, block, *setting)
        for name, block in blocks.items()
        for how, setting in settings.items()
    }
    if normalize:
        return {"NumPy on h5py": forms}

    def in_processes(block: tuple[int, int]) -> float:
        shares = (boxes(shape, block)[process::THREADS] for process in range(THREADS))
        return sum(PROCESSES.map(partial(h5py_share, path), shares))

    shared = {name: partial(in_processes, block) for name, block in blocks.items()}
    return {"h5py": forms, f"h5py on {THREADS} processes": {**shared}}


def open_tensorstore(path: Path, metadata: dict[str, Any] | None = None) -> Any:
    """Opens a Zarr v3 array for reading, or creates one if `metadata` is given."""
    spec: dict[str, Any] = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
    if metadata:
        return tensorstore.open(spec | {"metadata": metadata}, create=True, context=CONTEXT).result()
    return tensorstore.open(spec, read=True, context=CONTEXT).result()


@contextmanager
def pipeline(peer: str) -> Iterator[None]:
    """Makes zarr-python use this peer's codec pipeline within the block."""
    with zarr.config.set({"codec_pipeline.path": PIPELINES[peer], "threading.max_workers": THREADS}):
        yield


def zarr_forms(path: Path, layout: Layout, shape: tuple[int, int]) -> Forms:
    """Returns the ways to sum a Zarr array's columns with TensorStore, zarr-python, zarrs-python and Dask."""

    def read_ahead(parts: list[Box]) -> Iterator[tuple[Box, Any]]:
        """Yields the blocks in order, while TensorStore already reads the next few."""
        array = open_tensorstore(path)
        pending = deque[tuple[Box, Any]]()
        for place, box in enumerate(parts, 1):
            pending.append((box, array[box].read()))
            while len(pending) > (2 * THREADS if place < len(parts) else 0):
                done, future = pending.popleft()
                yield done, future.result()

    def with_tensorstore(block: tuple[int, int]) -> float:
        return float(sum_axis0(shape[1], read_ahead(boxes(shape, block))).sum(dtype=float))

    def with_zarr(peer: str, block: tuple[int, int]) -> float:
        with pipeline(peer):
            array = zarr.open_array(path, mode="r")
            return float(sum_axis0(shape[1], ((box, array[box]) for box in boxes(shape, block))).sum(dtype=float))

    def with_dask(block: tuple[int, int]) -> float:
        total = dask.array.from_zarr(zarr.open_array(path, mode="r"), chunks=block).sum(0)
        return float(total.compute(scheduler="threads", num_workers=THREADS).sum(dtype=float))

    tall = {"by rows of shards": (layout.shards[0], shape[1])} if layout.shards else {"by 1024 rows": (1024, shape[1])}
    bands = {"by rows of chunks": (layout.chunks[0], shape[1])} | tall
    every = bands | {"by 256x1024": (256, 1024), "whole": shape}
    forms: Forms = {"TensorStore": {name: partial(with_tensorstore, block) for name, block in every.items()}}
    for peer in PIPELINES:
        forms[peer] = {name: partial(with_zarr, peer, block) for name, block in bands.items()}
    return forms | {"Dask": {name: partial(with_dask, block) for name, block in tall.items()}}


def window_forms(path: Path, rows: list[int]) -> Forms:
    """Returns each peer's way to read single rows one after another, as the workload `window` does."""

    def with_tensorstore() -> float:
        array = open_tensorstore(path)
        return sum(float(array[row].read().result().sum()) for row in rows)

    def with_zarr(peer: str) -> float:
        with pipeline(peer):
            array = zarr.open_array(path, mode="r")
            return sum(float(array[row : row + 1].sum()) for row in rows)

    forms: Forms = {"TensorStore": {"row by row": with_tensorstore}}
    return forms | {peer: {"row by row": partial(with_zarr, peer)} for peer in PIPELINES}


def writers(layout: Layout, values: Any) -> dict[str, Callable[[Path], None]]:
    """Returns each peer's way to write an array that is in memory. The first is the format's usual writer."""

    def with_h5py(path: Path) -> None:
        codec = {} if layout.codec == "none" else {"shuffle": True, "compression": "gzip", "compression_opts": 4}
        with h5py.File(path, "w") as file:
            file.create_dataset("X", data=values, chunks=layout.chunks, **codec)

    def with_zarr(peer: str, path: Path) -> None:
        grid = {"shape": values.shape, "chunks": layout.chunks, "shards": layout.shards}
        with pipeline(peer):
            zarr.create_array(path, dtype=values.dtype, compressors=zarr.codecs.ZstdCodec(level=3), **grid)[:] = values

    def with_tensorstore(path: Path) -> None:
        codecs: list[Any] = ["bytes", {"name": "zstd", "configuration": {"level": 3}}]
        if layout.shards:
            codecs = [{"name": "sharding_indexed", "configuration": {"chunk_shape": layout.chunks, "codecs": codecs}}]
        grid = {"name": "regular", "configuration": {"chunk_shape": layout.shards or layout.chunks}}
        metadata = {"shape": values.shape, "data_type": "float32", "chunk_grid": grid, "codecs": codecs}
        open_tensorstore(path, metadata).write(values, can_reference_source_data_indefinitely=True).result()

    if layout.format == "hdf5":
        return {"h5py": with_h5py}
    return {peer: partial(with_zarr, peer) for peer in reversed(PIPELINES)} | {"TensorStore": with_tensorstore}
