"""Opens an array lazily, and runs a job as Dask graphs."""

from __future__ import annotations

import time
from contextlib import ExitStack
from functools import partial
from typing import Any, Callable

import dask.array as da
import numpy as np
from dask.core import flatten

from . import stores, sums, tasks
from .blocks import as_index, check_shape
from .protocol import Digests, Job, Outcome, Settings, Skip, Trial

# Within a block Dask sums float32 as float32. Along more values than this, that is too far off to check.
LONGEST_SINGLE_SUM = 8192

Function = Callable[..., Any]


class LazyReader:
    """Times jobs on one lazy array. `ship` makes a function of ours fit to send to the workers."""

    def __init__(self, trial: Trial, settings: Settings, resources: ExitStack, ship: Callable[[Function], Function]):
        from anndata import experimental

        self.ship, self.dtype = ship, trial.dtype
        self.sparse = trial.encoding != "dense"
        self.fallback = ""
        self.caches: dict[str, str] = {}
        if trial.format == "hdf5":
            element, self.caches = stores.open_hdf5(trial, settings, resources)
        else:
            element = stores.open_zarr(trial, settings, resources)
        chunks = tuple(trial.block)
        if not hasattr(experimental, "read_elem_lazy"):
            raise Skip("this AnnData has no read_elem_lazy", "pip install 'anndata>=0.12'")
        if "encoding-type" in element.attrs and "encoding-version" in element.attrs:
            self.array = experimental.read_elem_lazy(element, chunks=chunks if trial.block_given else None)
        elif self.sparse:
            raise Skip("read_elem_lazy needs AnnData's attributes, which this matrix lacks", "leave out --in-place")
        elif trial.format == "hdf5":
            dataset = tasks.Reopened(element, ship(tasks.read_hdf5))
            self.array = da.from_array(dataset, chunks, name=False, fancy=False, meta=np.empty(0, element.dtype))
            self.fallback = "dask.array.from_array, since the array lacks AnnData's attributes"
        else:
            self.array = da.from_zarr(element, chunks=chunks)
            self.fallback = "dask.array.from_zarr, since the array lacks AnnData's attributes"
        check_shape(self.array.shape, trial)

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

    def digest(self, job: Job) -> Digests:
        of_block = partial(tasks.block_digest, source_dtype=self.dtype, signed_zeros=not self.sparse)

        def of_step(step: tuple[Any, ...]) -> int:
            x = self.array[tuple(map(as_index, step))]
            return int(self._per_block(of_block, x, range(x.ndim), np.uint64).sum().compute())

        return Digests([of_step(step) if all(map(len, step)) else 0 for step in job.steps])

    def _build(self, job: Job, step: tuple[Any, ...]) -> Any:
        x = self.array[tuple(map(as_index, step))]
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
