"""Patches h5py, zarr-python, netCDF4, xarray and anndata, so that their reads and opens are logged.

`hooks.py` calls each `patch_` function when the program imports that library. One library often reads through another,
as xarray does through netCDF4. Only the outermost read is logged, since that is what the program asked for.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Callable

from . import indices, log, meter, places, sparse
from .indices import IMMUTABLE_TYPES
from .log import now
from .patching import Decorator, Function, hide_our_frame, replace_function, replace_method, run_before
from .places import Place

# Whether this thread or task is inside a patched read. Any further read is then an inner one. A context variable also
# reaches the thread on which zarr-python runs its coroutines.
is_reading = ContextVar("is_reading", default=False)

# `graphs.py` looks up a Dask array's name in these two. For an array that anndata opened, this has its id and shape.
lazy_sources: dict[str, tuple[int, tuple[int, ...]]] = {}
# For an array that xarray opened, this has the `chunks` that the program asked for, spelled as `--read-chunks`.
lazy_chunks: dict[str, str] = {}


def _source_finder(library: str, place: Callable[[Any], Place]) -> Callable[[Any], int]:
    """Returns a function that gives the log's id for an array of this library. `place` locates the array."""
    return lambda array: sparse.source_id(place(array), library)


def log_reads(source: int, read_indices: list[Any], values: Any, start: int, end: int) -> None:
    """Logs the reads of one call, which returned `values`."""
    if source in sparse.arrays:
        sparse.arrays[source].log_read(read_indices, values, start, end)
    elif read_indices:
        log.add_reads(source, read_indices, start, end)
    if end > meter.next_gap_ns:
        meter.begin_gap()


def logging_reads(source_of: Callable[[Any], int], reads_of: Function) -> Decorator:
    """Returns a decorator that logs the reads of an array's method.

    `source_of` takes the array, and returns its id in the log. `reads_of` takes the array and the method's arguments,
    and returns the index of each read.
    """

    def wrap(original: Function) -> Function:
        def read(self: Any, *arguments: Any, **options: Any) -> Any:
            is_outermost = not is_reading.get()
            if is_outermost:
                if meter.is_in_gap:
                    meter.end_gap()
                is_reading.set(True)
            start = now()
            try:
                values = original(self, *arguments, **options)
            except BaseException as error:
                hide_our_frame(error)
                raise
            finally:
                if is_outermost:
                    is_reading.set(False)
            if is_outermost:
                end = now()
                with suppress(Exception):
                    log_reads(source_of(self), reads_of(self, *arguments, **options), values, start, end)
            return values

        return read

    return wrap


def _logging_opens(after_open: Function | None = None) -> Decorator:
    """Returns a decorator that logs the time of a function that opens a dataset.

    `after_open` is called with the function's result, followed by its arguments.
    """

    def wrap(original: Function) -> Function:
        def call(*arguments: Any, **options: Any) -> Any:
            meter.end_gap()
            start = now()
            try:
                opened = original(*arguments, **options)
            except BaseException as error:
                hide_our_frame(error)
                raise
            log.add("opens", (start, now()))
            meter.begin_gap()
            if after_open:
                with suppress(Exception):
                    after_open(opened, *arguments, **options)
            return opened

        return call

    return wrap


def outer_reads(_: Any, selection: Any = ..., *__: Any, **___: Any) -> list[Any]:
    """Returns the reads of a method call whose first argument is an outer index."""
    return indices.outer(selection)


def pointwise_reads(_: Any, selection: Any, *__: Any, **___: Any) -> list[Any]:
    """Returns the reads of a method call whose first argument is a pointwise index."""
    return indices.pointwise(selection)


def mask_reads(_: Any, mask: Any = None, *__: Any, selection: Any = None, **___: Any) -> list[Any]:
    """Returns the reads of zarr-python's `get_mask_selection`, whose argument has had two names."""
    return indices.pointwise(selection if mask is None else mask)


def _h5py_source(dataset: Any) -> int:
    """Returns the log's id for an h5py dataset."""
    return sparse.source_id(places.of_element(dataset), "h5py", dataset)


def _h5py_getitem(original: Function) -> Function:
    """Wraps h5py's `Dataset.__getitem__`, so that its reads are logged.

    This does the work of `logging_reads` inline, since h5py can read in a few microseconds and each call would show.
    """
    extend = log.reads.extend
    is_inner = is_reading.get
    sparse_arrays = sparse.arrays

    def __getitem__(self: Any, args: Any, new_dtype: Any = None) -> Any:
        if meter.is_in_gap:
            meter.end_gap()
        start = now()
        try:
            values = original(self, args) if new_dtype is None else original(self, args, new_dtype)
        except BaseException as error:
            hide_our_frame(error)
            raise
        end = now()
        if is_inner():
            return values
        try:
            for part in args if type(args) is tuple else (args,):
                if type(part) not in IMMUTABLE_TYPES:
                    [args] = indices.outer(args)
                    break
            try:
                source = self._chunkbench_source
            except AttributeError:
                source = self._chunkbench_source = _h5py_source(self)
            if source in sparse_arrays:
                log_reads(source, [args], values, start, end)
                return values
            extend((source, args, start, end))
        except Exception:  # noqa: BLE001 - an index that we do not understand must not stop the program
            return values
        if end > log.next_save_ns:
            log.save()
        if end > meter.next_gap_ns:
            meter.begin_gap()
        return values

    return __getitem__


def patch_h5py(h5py: Any) -> None:
    """Logs the reads of h5py's datasets, and the opening of its files."""

    def remember_address(_: None, file: Any, name: Any, *__: Any, **___: Any) -> None:
        if not isinstance(name, h5py._objects.ObjectID):
            places.hdf5_files[places.hdf5_name(file)] = places.of_file(name)

    def direct_reads(_: Any, dest: Any, source_sel: Any = None, dest_sel: Any = None) -> list[Any]:
        return indices.outer(source_sel)

    replace_method(h5py.Dataset, "__getitem__", _h5py_getitem)
    replace_method(h5py.Dataset, "read_direct", logging_reads(_h5py_source, direct_reads))
    replace_method(h5py.File, "__init__", _logging_opens(remember_address))


def _block_reads(array: Any, selection: Any, *_: Any, **__: Any) -> list[Any]:
    """Returns the read of zarr-python's `get_block_selection`, whose index counts shards or else chunks."""
    block_shape = getattr(array, "shards", None) or array.chunks
    index = []
    for part, length, block_length in zip(indices.parts(selection), array.shape, block_shape):
        all_blocks = range((length + block_length - 1) // block_length)
        blocks = all_blocks[part if isinstance(part, slice) else slice(part, part + 1 or None)]
        index.append(slice(blocks.start * block_length, blocks.stop * block_length))
    return [tuple(index)]


def patch_zarr(zarr: Any) -> None:
    """Logs the reads of zarr-python's arrays, and the opening of its arrays and groups."""

    kinds: dict[str, Function] = {
        "basic": outer_reads,
        "orthogonal": outer_reads,
        "coordinate": pointwise_reads,
        "mask": mask_reads,
        "block": _block_reads,
    }
    source_of = _source_finder("zarr-python", places.of_element)
    for kind, reads_of in kinds.items():
        replace_method(zarr.Array, f"get_{kind}_selection", logging_reads(source_of, reads_of))
    for name in ("open", "open_array", "open_group", "open_consolidated"):
        replace_function(zarr, name, _logging_opens())


def patch_netcdf4(netcdf: Any) -> None:
    """Logs the reads of netCDF4's variables, and the opening of its files."""
    # Finding a variable's place takes a third as long as a small read, so sources are cached by netCDF's own ids. The
    # cache is cleared when a file is opened, which may reuse those ids, and by a write, which may make an axis grow.
    cached_sources: dict[tuple[int, int], int] = {}

    def source_of(variable: Any) -> int:
        netcdf_ids = variable._grpid, variable._varid
        source = cached_sources.get(netcdf_ids)
        if source is None:
            source = log.source_id(*places.of_variable(variable), "netCDF4")
            cached_sources[netcdf_ids] = source
        return source

    def clear_cache(*_: Any, **__: Any) -> None:
        cached_sources.clear()

    replace_method(netcdf.Variable, "__getitem__", logging_reads(source_of, outer_reads))
    replace_method(netcdf.Variable, "__setitem__", run_before(clear_cache))
    replace_method(netcdf.Dataset, "__init__", _logging_opens(clear_cache))


def patch_xarray(xarray: Any) -> None:
    """Logs the reads of xarray's netCDF4, h5netcdf and Zarr backends, and the opening of its datasets."""

    def reads_of(_: Any, key: Any) -> list[Any]:
        if type(key).__name__ == "VectorizedIndexer":
            return indices.pointwise(key.tuple)
        return indices.outer(key.tuple)

    def remember_chunks(dataset: Any, *_: Any, chunks: Any = None, **__: Any) -> None:
        if not isinstance(chunks, dict):
            return
        for variable in dataset.variables.values():
            if variable.chunks:
                # Along an axis that `chunks` does not name, Dask's blocks follow the chunks on disk.
                axes = zip(variable.dims, variable.chunks)
                named = [f"{axis}={max(lengths)}" for axis, lengths in axes if axis in chunks]
                # The variable of `open_mfdataset` has a layer for each file, which another process may have opened.
                for layer in variable.data.dask.layers:
                    lazy_chunks.setdefault(layer, ",".join(named) or "default")

    def remember_chunks_of_files(dataset: Any, *_: Any, chunks: Any = None, **__: Any) -> None:
        remember_chunks(dataset, chunks=chunks or {})

    wrappers = {"netCDF4_": "NetCDF4ArrayWrapper", "h5netcdf_": "H5NetCDFArrayWrapper", "zarr": "ZarrArrayWrapper"}
    for module, name in wrappers.items():
        wrapper = getattr(sys.modules.get(f"xarray.backends.{module}"), name, None)
        replace_method(wrapper, "__getitem__", logging_reads(_source_finder("xarray", places.of_backend), reads_of))
    replace_function(xarray, "open_dataset", _logging_opens(remember_chunks))
    replace_function(xarray, "open_mfdataset", _logging_opens(remember_chunks_of_files))
    for name in ("open_zarr", "open_datatree"):
        replace_function(xarray, name, _logging_opens())


def _is_sparse(element: Any) -> bool:
    """Returns whether an h5py or zarr-python object is a sparse matrix in AnnData's encoding."""
    return sparse.is_matrix(element.attrs)


def _anndata_place(element: Any) -> Place:
    """Returns the place of an AnnData element on disk: a dense array, or the group of a sparse matrix."""
    return places.of_element(element, element.attrs["shape"] if _is_sparse(element) else None)


def _logging_sparse_loads(original: Function) -> Function:
    """Wraps anndata's `read_elem`, so that loading a sparse matrix is logged as one read and not as three arrays."""

    def read_elem(self: Any, elem: Any, *arguments: Any, **options: Any) -> Any:
        is_matrix = not is_reading.get() and hasattr(elem, "attrs") and _is_sparse(elem)
        if is_matrix:
            meter.end_gap()
            is_reading.set(True)
        start = now()
        try:
            element = original(self, elem, *arguments, **options)
        except BaseException as error:
            hide_our_frame(error)
            raise
        finally:
            if is_matrix:
                is_reading.set(False)
        # anndata also comes here to open a matrix lazily. Only a matrix that was loaded has `nnz`.
        if is_matrix and hasattr(element, "nnz"):
            with suppress(Exception):
                log_reads(log.source_id(*_anndata_place(elem), "anndata"), [()], element, start, now())
        return element

    return read_elem


def patch_anndata(anndata: Any) -> None:
    """Logs anndata's reads of sparse matrices, and its opens. Dense reads are logged by h5py or zarr-python."""

    def remember_source(lazy: Any, _: Any, elem: Any, chunks: Any = None, **__: Any) -> None:
        if hasattr(lazy, "dask"):
            blocks = "x".join(map(str, lazy.chunksize)) if chunks else "default"
            lazy_sources[lazy.name] = log.source_id(*_anndata_place(elem), "anndata", blocks), lazy.shape

    on_disk = sys.modules["anndata._core.sparse_dataset"].BaseCompressedSparseDataset
    for name in ("__getitem__", "to_memory"):
        replace_method(on_disk, name, logging_reads(_source_finder("anndata", places.of_sparse), outer_reads))
    registry = sys.modules["anndata._io.specs.registry"]
    replace_method(registry.Reader, "read_elem", _logging_sparse_loads)
    for name in ("LazyReader", "DaskReader"):
        replace_method(getattr(registry, name, None), "read_elem", _logging_opens(remember_source))
    for name in ("read_h5ad", "read_zarr"):
        replace_function(anndata, name, _logging_opens())


def patch_anndata_lazy(experimental: Any) -> None:
    """Logs the calls of `anndata.experimental.read_lazy` as opens."""
    replace_function(experimental, "read_lazy", _logging_opens())
