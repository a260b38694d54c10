"""Where each library reads and opens. Of reads within reads, only the outermost is what the program meant."""

from __future__ import annotations

import sys
from _thread import get_ident
from contextlib import suppress
from typing import Any, Callable

from . import indices, log, places
from .indices import UNCHANGING
from .log import now
from .patching import Function, hide_our_frame, replace_function, replace_method
from .places import Place

# The threads that are within a read.
_reading: set[int] = set()

# By the name of a Dask array that a library has opened: the number of its source, or only how its blocks were asked for.
lazy_sources: dict[str, int] = {}
lazy_chunks: dict[str, str] = {}


def _source_in(library: str, place: Callable[[Any], Place]) -> Callable[[Any], int]:
    return lambda array: log.source(*place(array), library)


def _note(source: int, asked: list[Any], start: int, end: int) -> None:
    each = (end - start) // len(asked)
    for number, index in enumerate(asked):
        log.reads.extend((source, index, start + number * each, start + (number + 1) * each))
    if end > log.due:
        log.save()


def _read(source: Callable[[Any], int], asked: Function) -> Callable[[Function], Function]:
    """Wraps a method that reads. `asked` takes the method's arguments, and gives the index of each read."""

    def wrap(original: Function) -> Function:
        def read(self: Any, *arguments: Any, **options: Any) -> Any:
            thread = get_ident()
            is_outermost, start = thread not in _reading, now()
            _reading.add(thread)
            try:
                values = original(self, *arguments, **options)
            except BaseException as error:
                hide_our_frame(error)
                raise
            finally:
                if is_outermost:
                    _reading.discard(thread)
            if is_outermost:
                end = now()
                with suppress(Exception):
                    _note(source(self), asked(self, *arguments, **options), start, end)
            return values

        return read

    return wrap


def _open(then: Function | None = None) -> Callable[[Function], Function]:
    """Wraps a function that opens. `then` gets its result, and its arguments."""

    def wrap(original: Function) -> Function:
        def call(*arguments: Any, **options: Any) -> Any:
            start = now()
            try:
                opened = original(*arguments, **options)
            except BaseException as error:
                hide_our_frame(error)
                raise
            log.add("opens", (start, now()))
            if then:
                with suppress(Exception):
                    then(opened, *arguments, **options)
            return opened

        return call

    return wrap


def _outer(_: Any, selection: Any = ..., *__: Any, **___: Any) -> list[Any]:
    return indices.outer(selection)


def _pointwise(_: Any, selection: Any, *__: Any, **___: Any) -> list[Any]:
    return indices.pointwise(selection)


def _h5py_getitem(original: Function) -> Function:
    """h5py can read in a few microseconds, so the usual case calls no other function of ours."""
    extend = log.reads.extend

    def __getitem__(self: Any, args: Any, new_dtype: Any = None) -> Any:
        start = now()
        try:
            values = original(self, args) if new_dtype is None else original(self, args, new_dtype)
        except BaseException as error:
            hide_our_frame(error)
            raise
        end = now()
        if _reading and get_ident() in _reading:
            return values
        try:
            for part in args if type(args) is tuple else (args,):
                if type(part) not in UNCHANGING:
                    [args] = indices.outer(args)
                    break
            try:
                source = self._chunkbench_source
            except AttributeError:
                source = self._chunkbench_source = log.source(*places.of_element(self), "h5py")
            extend((source, args, start, end))
        except Exception:  # noqa: BLE001 - an index that we do not understand must not stop the program
            return values
        if end > log.due:
            log.save()
        return values

    return __getitem__


def patch_h5py(h5py: Any) -> None:
    def opened(_: None, file: Any, name: Any, *__: Any, **___: Any) -> None:
        if not isinstance(name, h5py._objects.ObjectID):
            places.hdf5_files[places.hdf5_name(file)] = places.of_file(name)

    def direct(_: Any, dest: Any, source_sel: Any = None, dest_sel: Any = None) -> list[Any]:
        return indices.outer(source_sel)

    replace_method(h5py.Dataset, "__getitem__", _h5py_getitem)
    replace_method(h5py.Dataset, "read_direct", _read(_source_in("h5py", places.of_element), direct))
    replace_method(h5py.File, "__init__", _open(opened))


def _blocks(array: Any, selection: Any, *_: Any, **__: Any) -> list[Any]:
    def covered(part: Any, length: int, chunk: int) -> slice:
        blocks = range(-(-length // chunk))[part if isinstance(part, slice) else slice(part, part + 1 or None)]
        return slice(blocks.start * chunk, blocks.stop * chunk)

    chunks = getattr(array, "shards", None) or array.chunks
    return [tuple(map(covered, indices.parts(selection), array.shape, chunks))]


def patch_zarr(zarr: Any) -> None:
    def mask(_: Any, mask: Any = None, *__: Any, selection: Any = None, **___: Any) -> list[Any]:
        return indices.pointwise(selection if mask is None else mask)

    kinds: dict[str, Function] = {
        "basic": _outer,
        "orthogonal": _outer,
        "coordinate": _pointwise,
        "mask": mask,
        "block": _blocks,
    }
    for kind, asked in kinds.items():
        replace_method(zarr.Array, f"get_{kind}_selection", _read(_source_in("zarr-python", places.of_element), asked))
    for name in ("open", "open_array", "open_group", "open_consolidated"):
        replace_function(zarr, name, _open())


def patch_netcdf4(netcdf: Any) -> None:
    # Finding a variable's place takes a third as long as a small read. It holds until another file is opened, which may
    # get the same numbers, or until a write makes an axis grow.
    known: dict[tuple[int, int], int] = {}

    def source(variable: Any) -> int:
        numbers = variable._grpid, variable._varid
        number = known.get(numbers)
        if number is None:
            number = known[numbers] = log.source(*places.of_variable(variable), "netCDF4")
        return number

    def forgetting(original: Function) -> Function:
        def write(*arguments: Any) -> None:
            known.clear()
            try:
                original(*arguments)
            except BaseException as error:
                hide_our_frame(error)
                raise

        return write

    replace_method(netcdf.Variable, "__getitem__", _read(source, _outer))
    replace_method(netcdf.Variable, "__setitem__", forgetting)
    replace_method(netcdf.Dataset, "__init__", _open(lambda *_, **__: known.clear()))


def patch_xarray(xarray: Any) -> None:
    def asked(_: Any, key: Any) -> list[Any]:
        return (indices.pointwise if type(key).__name__ == "VectorizedIndexer" else indices.outer)(key.tuple)

    def opened(dataset: Any, *_: Any, chunks: Any = None, **__: Any) -> None:
        # Along an axis that `chunks` does not name, Dask's blocks follow the chunks on disk.
        for variable in dataset.variables.values() if isinstance(chunks, dict) else ():
            if variable.chunks:
                named = [
                    (axis, max(lengths)) for axis, lengths in zip(variable.dims, variable.chunks) if axis in chunks
                ]
                lazy_chunks[variable.data.name] = ",".join(f"{axis}={length}" for axis, length in named) or "default"

    wrappers = {"netCDF4_": "NetCDF4ArrayWrapper", "h5netcdf_": "H5NetCDFArrayWrapper", "zarr": "ZarrArrayWrapper"}
    for module, name in wrappers.items():
        wrapper = getattr(sys.modules.get(f"xarray.backends.{module}"), name, None)
        replace_method(wrapper, "__getitem__", _read(_source_in("xarray", places.of_backend), asked))
    replace_function(xarray, "open_dataset", _open(opened))
    for name in ("open_zarr", "open_mfdataset", "open_datatree"):
        replace_function(xarray, name, _open())


def _is_sparse(element: Any) -> bool:
    return element.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix")


def _of_stored(element: Any) -> Place:
    return places.of_element(element, element.attrs["shape"] if _is_sparse(element) else None)


def _reading_sparse_whole(original: Function) -> Function:
    """anndata loads a sparse matrix as three arrays, which are one read. It also comes here to open one lazily."""

    def read_elem(self: Any, elem: Any, *arguments: Any, **options: Any) -> Any:
        thread, start = get_ident(), now()
        is_matrix = thread not in _reading and hasattr(elem, "attrs") and _is_sparse(elem)
        _reading.update([thread] * is_matrix)
        try:
            element = original(self, elem, *arguments, **options)
        except BaseException as error:
            hide_our_frame(error)
            raise
        finally:
            _reading.difference_update([thread] * is_matrix)
        if is_matrix and hasattr(element, "nnz"):
            with suppress(Exception):
                _note(log.source(*_of_stored(elem), "anndata"), [()], start, now())
        return element

    return read_elem


def patch_anndata(anndata: Any) -> None:
    def opened(lazy: Any, _: Any, elem: Any, chunks: Any = None, **__: Any) -> None:
        if hasattr(lazy, "dask"):
            blocks = "x".join(map(str, lazy.chunksize)) if chunks else "default"
            lazy_sources[lazy.name] = log.source(*_of_stored(elem), "anndata", blocks)

    sparse = sys.modules["anndata._core.sparse_dataset"].BaseCompressedSparseDataset
    for name in ("__getitem__", "to_memory"):
        replace_method(sparse, name, _read(_source_in("anndata", places.of_sparse), _outer))
    registry = sys.modules["anndata._io.specs.registry"]
    replace_method(registry.Reader, "read_elem", _reading_sparse_whole)
    for name in ("LazyReader", "DaskReader"):
        replace_method(getattr(registry, name, None), "read_elem", _open(opened))
    for name in ("read_h5ad", "read_zarr"):
        replace_function(anndata, name, _open())


def patch_anndata_lazy(experimental: Any) -> None:
    replace_function(experimental, "read_lazy", _open())
