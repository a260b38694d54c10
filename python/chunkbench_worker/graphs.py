"""Opens an array lazily, and runs a job as Dask graphs."""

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
from .blocks import ONE_READ_BYTES, as_index, check_shape, split
from .protocol import Digests, Job, Outcome, Settings, Skip, Trial

# Within a block Dask sums float32 as float32. Along more values than this, that is too far off to check.
LONGEST_SINGLE_SUM = 8192

Function = Callable[..., Any]


class Graphs:
    """Builds the graphs of jobs on one lazy array. `ship` makes a function of ours fit to send to the workers."""

    def __init__(self, array: Any, trial: Trial, select: Function, ship: Callable[[Function], Function]) -> None:
        check_shape(array.shape, trial)
        self.array, self.select, self.ship = array, select, ship
        self.dtype, self.sparse = trial.dtype, trial.encoding != "dense"

    def digest(self, job: Job) -> Digests:
        of_block = partial(tasks.block_digest, source_dtype=self.dtype, signed_zeros=not self.sparse)

        def of_step(step: tuple[Any, ...]) -> int:
            x = self.select(tuple(map(as_index, step)))
            return int(self._per_block(of_block, x, range(x.ndim), np.uint64).sum().compute())

        return Digests([of_step(step) if all(map(len, step)) else 0 for step in job.steps])

    def _as_smaller_array(self, x: Any) -> Any:
        """The first blocks of the array without the tasks that select them, which a scan of all of it does not have."""
        if any(own != whole[: len(own)] for own, whole in zip(x.chunks, self.array.chunks)):
            return x
        first = da.Array(self.array.dask, self.array.name, x.chunks, meta=self.array._meta)
        # Under the array's own name, the scheduler would take its tasks for those of another size.
        return first.map_blocks(identity, name=f"start-{x.name}", meta=self.array._meta)

    def _build(self, job: Job, step: tuple[Any, ...]) -> Any:
        x = self.select(tuple(map(as_index, step)))
        if job.starts_a_scan:
            x = self._as_smaller_array(x)
        if job.op == "total":
            if self.sparse:
                return self._per_block(tasks.block_total, x, range(x.ndim)).sum()
            return x.sum(dtype=sums.accumulator(x.dtype))
        if job.op == "sum":
            return self._sum(x, job.axis)
        if job.op == "mean":
            return self._mean(x)
        if x.dtype == np.float16:
            x = x.astype(np.float32)
        return self._scanpy(x, job) if job.scanpy else self._normalize(x, job)

    def _per_block(self, function: Function, x: Any, reduced: Any, dtype: Any = np.float64) -> Any:
        """Maps each block to a dense one that is one long on the reduced axes."""
        chunks = tuple((1,) * len(lengths) if axis in reduced else lengths for axis, lengths in enumerate(x.chunks))
        return x.map_blocks(self.ship(function), chunks=chunks, meta=np.empty((0,) * x.ndim, dtype))

    def _accumulator(self, x: Any, axis: int) -> Any:
        return np.float64 if x.chunksize[axis] > LONGEST_SINGLE_SUM else sums.accumulator(x.dtype)

    def _sum(self, x: Any, axis: int) -> Any:
        # Dask's own reductions do not work on SciPy's matrices.
        if self.sparse:
            return self._per_block(partial(tasks.block_sums, axis=axis), x, [axis]).sum(axis=axis)
        return x.sum(axis=axis, dtype=self._accumulator(x, axis))

    def _mean(self, x: Any) -> Any:
        return self._sum(x, 0) / x.shape[0] if self.sparse else x.mean(axis=0, dtype=self._accumulator(x, 0))

    def _normalize(self, x: Any, job: Job) -> Any:
        row_sums = self._sum(x, 1)
        if self.sparse:
            function = self.ship(partial(tasks.block_log1p_sums, target_sum=job.target_sum))
            arguments = (x[:, : job.vars], "ij", row_sums, "i")
            partial_sums = da.blockwise(function, "ij", *arguments, adjust_chunks={"i": 1}, meta=np.empty((0, 0)))
            return partial_sums.sum(axis=0) / x.shape[0]
        scaled = x / da.where(row_sums == 0, 1, row_sums)[:, None] * job.target_sum
        return self._mean(da.log1p(scaled[:, : job.vars]))

    def _scanpy(self, x: Any, job: Job) -> Any:
        import anndata
        import scanpy

        data = anndata.AnnData(X=x)
        scanpy.pp.normalize_total(data, target_sum=job.target_sum)
        scanpy.pp.log1p(data)
        return self._mean(data.X[:, : job.vars])


def _auto_chunks(element: Any, trial: Trial) -> tuple[int, ...]:
    """The blocks that Dask chooses. A sparse matrix can be cut along one axis only."""
    asked = {"csr": ("auto", -1), "csc": (-1, "auto")}.get(trial.encoding, "auto")
    stored = getattr(element, "chunks", None)
    chosen = da.core.normalize_chunks(asked, tuple(trial.shape), dtype=np.dtype(trial.dtype), previous_chunks=stored)
    return tuple(int(lengths[0]) for lengths in chosen)


class LazyReader(Graphs):
    """Times jobs on a cluster, on an array that AnnData opened."""

    def __init__(self, trial: Trial, settings: Settings, resources: ExitStack, ship: Callable[[Function], Function]):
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
            dataset = tasks.Reopened(element, ship(tasks.read_hdf5))
            array = da.from_array(dataset, chunks, name=False, fancy=False, meta=np.empty(0, element.dtype))
            self.fallback = "dask.array.from_array, since the array lacks AnnData's attributes"
        else:
            array = da.from_zarr(element, chunks=chunks)
            self.fallback = "dask.array.from_zarr, since the array lacks AnnData's attributes"
        super().__init__(array, trial, array.__getitem__, ship)

    def run(self, job: Job) -> Outcome:
        elapsed, task_count, results = 0.0, 0, []
        for step in job.steps:
            if not all(map(len, step)):
                results.append(np.zeros(()))
                continue
            lazy = self._build(job, step)
            started = time.perf_counter()
            results.append(np.asarray(lazy.compute()))
            elapsed += time.perf_counter() - started
            graph = lazy.__dask_graph__()
            # The graph of a selection also holds every block outside it, which never runs.
            task_count += len(graph.cull(set(flatten(lazy.__dask_keys__()))) if job.op == "total" else graph)
        answer = np.concatenate([result.astype("<f8").ravel() for result in results])
        return Outcome(
            elapsed,
            answer=answer.tobytes(),
            single_precision=sums.is_single(self.array.dtype) or job.scanpy,
            task_count=task_count,
            block=[int(length) for length in self.array.chunksize],
            result_nbytes=results[0].nbytes,
            fallback=self.fallback,
            versions=dict(self.caches),
        )


class OnThreads(Graphs):
    """Times jobs on Dask's threads. Selecting and building the graph count, as they do in a script."""

    def __init__(self, array: Any, trial: Trial, select: Function) -> None:
        super().__init__(array, trial, select, lambda function: function)

    def run(self, job: Job) -> Outcome:
        job, results = dataclasses.replace(job, scanpy=False), []
        started = time.perf_counter()
        for step in job.steps:
            lengths = list(map(len, step))
            is_scan = job.starts_a_scan or lengths == list(self.array.shape)
            is_loaded = not is_scan and math.prod(lengths) * self.array.itemsize <= ONE_READ_BYTES
            if not all(lengths):
                results.append(np.zeros(()))
            elif job.op == "total" and is_loaded:
                results.append(np.array(sums.total(self.select(tuple(map(as_index, step))).compute())))
            else:
                results.append(np.asarray(self._build(job, step).compute()))
        elapsed = time.perf_counter() - started
        block = [int(length) for length in self.array.chunksize]
        blocks = sum(math.prod(len(split(pick, size)) for pick, size in zip(step, block)) for step in job.steps)
        return Outcome(
            elapsed,
            answer=np.concatenate([result.astype("<f8").ravel() for result in results]).tobytes(),
            single_precision=sums.is_single(self.array.dtype),
            task_count=blocks,
            block=block,
        )
