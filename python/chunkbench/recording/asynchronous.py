"""Patches the reads that end later than their call returns: those of zarr-python's `AsyncArray`, and of TensorStore.

`hooks.py` calls each `patch_` function when the program imports that library.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, Callable

import numpy as np

from . import indices, libraries, log, meter, places, sparse
from .libraries import is_reading
from .log import now
from .patching import Decorator, Function, hide_our_frame, replace_function, replace_method, run_before

# What to do when one of TensorStore's futures is done, by the future's `id`.
_when_done: dict[int, Callable[[], None]] = {}


def _logging_coroutine(reads_of: Function) -> Decorator:
    """Returns a decorator that logs the reads of a method of `AsyncArray`. `reads_of` is as in `libraries.py`.

    zarr-python's plain `Array` runs these methods on another thread. `is_reading` follows it there, so its reads are
    not logged a second time.
    """

    def wrap(original: Function) -> Function:
        async def read(self: Any, *arguments: Any, **options: Any) -> Any:
            is_outermost = not is_reading.get()
            if is_outermost:
                meter.end_gap()
                is_reading.set(True)
            start = now()
            try:
                values = await original(self, *arguments, **options)
            except BaseException as error:
                hide_our_frame(error)
                raise
            finally:
                if is_outermost:
                    is_reading.set(False)
            if is_outermost:
                end = now()
                with suppress(Exception):
                    source = sparse.source_id(places.of_element(self), "zarr-python")
                    read_indices = reads_of(self, *arguments, **options)
                    if len(read_indices) > 1 and source not in sparse.arrays:
                        read_indices = indices.join_runs_of_rows(read_indices)
                    libraries.log_reads(source, read_indices, values, start, end)
            return values

        return read

    return wrap


def _indexer_reads(array: Any, indexer: Any, **_: Any) -> list[Any]:
    """Returns the reads that one of zarr-python's indexers stands for."""
    # annbatch has an indexer of its own, which holds one of zarr-python's for each run of rows.
    if hasattr(indexer, "indexers"):
        return [index for inner in indexer.indexers for index in _indexer_reads(array, inner)]
    if not hasattr(indexer, "dim_indexers"):
        return indices.pointwise(indexer.selection)
    parts = [
        axis.dim_sel if hasattr(axis, "dim_sel") else slice(axis.start, axis.stop, axis.step)
        for axis in indexer.dim_indexers
    ]
    return indices.outer(tuple(parts))


def patch_async_zarr(module: Any) -> None:
    """Logs the reads of zarr-python's `AsyncArray`. `module` is `zarr.core.array`."""
    methods: dict[str, Function] = {
        "_get_selection": _indexer_reads,
        "getitem": libraries.outer_reads,
        "get_orthogonal_selection": libraries.outer_reads,
        "get_coordinate_selection": libraries.pointwise_reads,
        "get_mask_selection": libraries.mask_reads,
    }
    for name, reads_of in methods.items():
        replace_method(module.AsyncArray, name, _logging_coroutine(reads_of))


def patch_zarr_groups(module: Any) -> None:
    """Notes each sparse matrix that zarr-python opens. `module` is `zarr.core.group`."""

    def remember(_: Any, metadata: Any, store_path: Any) -> None:
        if sparse.is_matrix(metadata.attributes):
            sparse.remember_zarr_group(places.of_element(store_path, shape=()), metadata.attributes)

    replace_method(module.AsyncGroup, "__init__", run_before(remember))


def _view_reads(view: Any) -> list[Any]:
    """Returns the reads of a TensorStore view, as indices into the stored array.

    A view's transform has a map for each stored axis. It gives one position, follows an axis of the view, or has a list.
    """
    transform = view.spec().transform
    origin = view.origin
    shape = view.shape
    parts: list[Any] = []
    for axis in transform.output:
        if axis.input_dimension is not None:
            first = axis.offset + axis.stride * origin[axis.input_dimension]
            last = first + axis.stride * (shape[axis.input_dimension] - 1)
            parts.append(slice(min(first, last), max(first, last) + 1, abs(axis.stride)))
        elif axis.index_array is not None:
            parts.append(axis.offset + axis.stride * axis.index_array)
        else:
            parts.append(axis.offset)
    has_lists = any(isinstance(part, np.ndarray) for part in parts)
    return indices.pointwise(tuple(parts)) if has_lists else [tuple(parts)]


def _finish(future: Any) -> None:
    """Logs the read or the open of a future that is done, unless that has happened already."""
    with suppress(Exception):
        _when_done.pop(id(future))()


def _logging_future(prepare: Function) -> Decorator:
    """Returns a decorator for a TensorStore function that returns a future.

    `prepare` takes the call's positional arguments, and runs while TensorStore's threads are at work, where it costs
    least. It returns a function that logs the call from its start and its end, once the future is done.
    """

    def wrap(original: Function) -> Function:
        def call(*arguments: Any, **options: Any) -> Any:
            meter.end_gap()
            start = now()
            try:
                future = original(*arguments, **options)
            except BaseException as error:
                hide_our_frame(error)
                raise
            if not is_reading.get():
                with suppress(Exception):
                    log_call = prepare(*arguments)
                    _when_done[id(future)] = lambda: log_call(start, now())
                    future.add_done_callback(_finish)
            return future

        return call

    return wrap


def _finishing(original: Function) -> Function:
    """Wraps `Future.result`. The future's callback runs on another thread, and could come after the program's end."""

    def result(self: Any, *arguments: Any, **options: Any) -> Any:
        try:
            value = original(self, *arguments, **options)
        except BaseException as error:
            hide_our_frame(error)
            raise
        if id(self) in _when_done:
            _finish(self)
        return value

    return result


def patch_tensorstore(tensorstore: Any) -> None:
    """Logs TensorStore's reads of Zarr arrays, and its opens."""
    # Finding a view's place takes a sixth as long as a small read, so sources are cached by their URLs. The cache is
    # cleared when an array is opened or resized, since its shape may then be another.
    cached_sources: dict[str, int] = {}

    def source_of(view: Any) -> int:
        url = None
        # A view with a base, such as a downsampled one, has the URL of that base. A relative path has no URL, and
        # neither has a bucket with an endpoint of its own.
        if view.base is None:
            with suppress(ValueError, NotImplementedError):
                url = view.kvstore.url
        if url in cached_sources:
            return cached_sources[url]
        source = sparse.source_id(places.of_tensorstore(view), "TensorStore")
        if url is not None:
            cached_sources[url] = source
        return source

    def reads_of(view: Any, *_: Any, **__: Any) -> list[Any]:
        return _view_reads(view) if view.size else []

    def prepare_read(view: Any, *_: Any) -> Function:
        return partial(libraries.log_reads, source_of(view), reads_of(view), None)

    def log_open(start: int, end: int) -> None:
        cached_sources.clear()
        log.add("opens", (start, end))
        meter.begin_gap()

    replace_method(tensorstore.TensorStore, "read", _logging_future(prepare_read))
    replace_method(tensorstore.TensorStore, "__array__", libraries.logging_reads(source_of, reads_of))
    replace_method(tensorstore.TensorStore, "resize", run_before(lambda *_, **__: cached_sources.clear()))
    replace_method(tensorstore.Future, "result", _finishing)
    replace_function(tensorstore, "open", _logging_future(lambda *_: log_open))
