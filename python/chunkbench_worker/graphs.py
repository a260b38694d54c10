"""Runs jobs as Dask graphs, for the reader `dask` and for xarray with Dask.

`Graphs` builds the graph of a job. `ClusterReader` times graphs on a cluster, and `ThreadedReader` on Dask's threads.
"""

from __future__ import annotations

import dataclasses
import math
import time
from contextlib import ExitStack
from functools import partial
from typing import Any, Callable

import dask.array as da
import numpy as np
from dask.core import flatten
from tlz import identity

from . import stores, sums, tasks
from .blocks import ONE_READ_BYTES, check_shape, is_empty, split_into_blocks, to_index
from .protocol import Digests, Job, Outcome, Settings, Skip, Trial

# Within a block Dask sums float32 as float32. Along more values than this, that is too far off to check.
MAX_FLOAT32_SUM_LENGTH = 8192

Function = Callable[..., Any]


class Graphs:
    """Builds the graphs of jobs on one Dask array.

    `select` takes an index, and returns that part of the array as a Dask array. `shippable` takes one of our functions,
    and returns it in a form that the workers can unpickle.
    """

    def __init__(self, array: Any, trial: Trial, select: Function, shippable: Callable[[Function], Function]) -> None:
        check_shape(array.shape, trial)
        self.array = array
        self.select = select
        self.shippable = shippable
        self.dtype = trial.dtype
        self.is_sparse = trial.encoding != "dense"

    def digest(self, job: Job) -> Digests:
        """Hashes the values of each step, with one task for each block."""
        hash_block = partial(tasks.block_digest, source_dtype=self.dtype, signed_zeros=not self.is_sparse)
        step_digests = []
        for step in job.steps:
            if is_empty(step):
                step_digests.append(0)
                continue
            x = self.select(tuple(map(to_index, step)))
            block_digests = self._reduce_blocks(hash_block, x, range(x.ndim), np.uint64)
            step_digests.append(int(block_digests.sum().compute()))
        return Digests(step_digests)

    def _as_smaller_array(self, x: Any) -> Any:
        """Rebuilds a selection of the array's first blocks without the tasks that select them.

        The start of a scan is timed in place of the whole scan, which has no such tasks.
        """
        if any(own != whole[: len(own)] for own, whole in zip(x.chunks, self.array.chunks)):
            return x
        first = da.Array(self.array.dask, self.array.name, x.chunks, meta=self.array._meta)
        # Under the array's own name, the scheduler would take its tasks for those of another size.
        return first.map_blocks(identity, name=f"start-{x.name}", meta=self.array._meta)

    def _build(self, job: Job, step: tuple[Any, ...]) -> Any:
        """Returns the Dask array that computes a job's answer for one step."""
        x = self.select(tuple(map(to_index, step)))
        if job.starts_a_scan:
            x = self._as_smaller_array(x)
        if job.op == "total":
            if self.is_sparse:
                return self._reduce_blocks(tasks.block_total, x, range(x.ndim)).sum()
            return x.sum(dtype=sums.accumulator(x.dtype))
        if job.op == "sum":
            return self._sum(x, job.axis)
        if job.op == "mean":
            return self._mean(x)
        if x.dtype == np.float16:
            x = x.astype(np.float32)
        return self._normalize_with_scanpy(x, job) if job.scanpy else self._normalize(x, job)

    def _reduce_blocks(self, function: Function, x: Any, reduced: Any, dtype: Any = np.float64) -> Any:
        """Maps each block through a function that returns a dense array with length 1 on the `reduced` axes."""
        chunks = tuple((1,) * len(lengths) if axis in reduced else lengths for axis, lengths in enumerate(x.chunks))
        return x.map_blocks(self.shippable(function), chunks=chunks, meta=np.empty((0,) * x.ndim, dtype))

    def _accumulator(self, x: Any, axis: int) -> Any:
        """Returns the `dtype` argument for a sum along an axis. `None` leaves the choice to Dask."""
        return np.float64 if x.chunksize[axis] > MAX_FLOAT32_SUM_LENGTH else sums.accumulator(x.dtype)

    def _sum(self, x: Any, axis: int) -> Any:
        """Returns the lazy sums along one axis."""
        # Dask's own reductions do not work on SciPy's matrices.
        if self.is_sparse:
            return self._reduce_blocks(partial(tasks.block_sums, axis=axis), x, [axis]).sum(axis=axis)
        return x.sum(axis=axis, dtype=self._accumulator(x, axis))

    def _mean(self, x: Any) -> Any:
        """Returns the lazy mean of each column."""
        return self._sum(x, 0) / x.shape[0] if self.is_sparse else x.mean(axis=0, dtype=self._accumulator(x, 0))

    def _normalize(self, x: Any, job: Job) -> Any:
        """Scales each row to the job's target, takes `log1p`, and averages the first `job.vars` columns, all lazily."""
        row_sums = self._sum(x, 1)
        if self.is_sparse:
            function = self.shippable(partial(tasks.block_log1p_sums, target_sum=job.target_sum))
            arguments = (x[:, : job.vars], "ij", row_sums, "i")
            partial_sums = da.blockwise(function, "ij", *arguments, adjust_chunks={"i": 1}, meta=np.empty((0, 0)))
            return partial_sums.sum(axis=0) / x.shape[0]
        scaled = x / da.where(row_sums == 0, 1, row_sums)[:, None] * job.target_sum
        return self._mean(da.log1p(scaled[:, : job.vars]))

    def _normalize_with_scanpy(self, x: Any, job: Job) -> Any:
        """Builds the same result as `_normalize`, through scanpy's own functions."""
        import anndata
        import scanpy

        data = anndata.AnnData(X=x)
        scanpy.pp.normalize_total(data, target_sum=job.target_sum)
        scanpy.pp.log1p(data)
        return self._mean(data.X[:, : job.vars])


def _auto_chunks(element: Any, trial: Trial) -> tuple[int, ...]:
    """Returns the shape of the blocks that Dask would choose. A sparse matrix can be cut along one axis only."""
    asked = {"csr": ("auto", -1), "csc": (-1, "auto")}.get(trial.encoding, "auto")
    stored = getattr(element, "chunks", None)
    chosen = da.core.normalize_chunks(asked, tuple(trial.shape), dtype=np.dtype(trial.dtype), previous_chunks=stored)
    return tuple(int(lengths[0]) for lengths in chosen)


class ClusterReader(Graphs):
    """Opens an array with anndata's `read_elem_lazy`, and times jobs on a cluster. Only `compute()` is timed."""

    def __init__(
        self, trial: Trial, settings: Settings, resources: ExitStack, shippable: Callable[[Function], Function]
    ):
        from anndata import experimental

        self.fallback = ""
        self.caches: dict[str, str] = {}
        if trial.format == "hdf5":
            element, self.caches = stores.open_hdf5(trial, settings, resources)
        else:
            element = stores.open_zarr(trial, settings, resources)
        chunks = _auto_chunks(element, trial) if trial.read_chunks == "auto" else tuple(trial.block)
        if not hasattr(experimental, "read_elem_lazy"):
            raise Skip("this AnnData has no read_elem_lazy", "pip install 'anndata>=0.12'")
        if "encoding-type" in element.attrs and "encoding-version" in element.attrs:
            array = experimental.read_elem_lazy(element, chunks=None if trial.read_chunks == "default" else chunks)
        elif trial.encoding != "dense":
            raise Skip("read_elem_lazy needs AnnData's attributes, which this matrix lacks", "leave out --in-place")
        elif trial.format == "hdf5":
            dataset = tasks.PicklableDataset(element, shippable(tasks.read_hdf5))
            array = da.from_array(dataset, chunks, name=False, fancy=False, meta=np.empty(0, element.dtype))
            self.fallback = "dask.array.from_array, since the array lacks AnnData's attributes"
        else:
            array = da.from_zarr(element, chunks=chunks)
            self.fallback = "dask.array.from_zarr, since the array lacks AnnData's attributes"
        super().__init__(array, trial, array.__getitem__, shippable)

    def run(self, job: Job) -> Outcome:
        """Computes each step's graph in turn, and counts the tasks."""
        elapsed = 0.0
        task_count = 0
        results = []
        for step in job.steps:
            if is_empty(step):
                results.append(np.zeros(()))
                continue
            lazy = self._build(job, step)
            started = time.perf_counter()
            results.append(np.asarray(lazy.compute()))
            elapsed += time.perf_counter() - started
            graph = lazy.__dask_graph__()
            if job.op == "total":
                # The graph of a selection also has a task for every block outside it, which never runs.
                graph = graph.cull(set(flatten(lazy.__dask_keys__())))
            task_count += len(graph)
        answer = np.concatenate([result.astype("<f8").ravel() for result in results])
        return Outcome(
            elapsed,
            answer=answer.tobytes(),
            single_precision=sums.is_single_precision(self.array.dtype) or job.scanpy,
            task_count=task_count,
            block=[int(length) for length in self.array.chunksize],
            result_nbytes=results[0].nbytes,
            fallback=self.fallback,
            versions=dict(self.caches),
        )


class ThreadedReader(Graphs):
    """Times jobs on Dask's threads. Selecting and building the graph are timed too, as a script pays for them."""

    def __init__(self, array: Any, trial: Trial, select: Function) -> None:
        super().__init__(array, trial, select, lambda function: function)

    def run(self, job: Job) -> Outcome:
        """Builds and computes each step's graph in turn. A small selection is loaded whole and then summed."""
        job = dataclasses.replace(job, scanpy=False)
        results = []
        started = time.perf_counter()
        for step in job.steps:
            lengths = list(map(len, step))
            is_scan = job.starts_a_scan or lengths == list(self.array.shape)
            is_small = not is_scan and math.prod(lengths) * self.array.itemsize <= ONE_READ_BYTES
            if not all(lengths):
                results.append(np.zeros(()))
            elif job.op == "total" and is_small:
                selection = self.select(tuple(map(to_index, step)))
                results.append(np.array(sums.total(selection.compute())))
            else:
                results.append(np.asarray(self._build(job, step).compute()))
        elapsed = time.perf_counter() - started
        block = [int(length) for length in self.array.chunksize]
        blocks_read = 0
        for step in job.steps:
            blocks_read += math.prod(len(split_into_blocks(pick, length)) for pick, length in zip(step, block))
        return Outcome(
            elapsed,
            answer=np.concatenate([result.astype("<f8").ravel() for result in results]).tobytes(),
            single_precision=sums.is_single_precision(self.array.dtype),
            task_count=blocks_read,
            block=block,
        )
