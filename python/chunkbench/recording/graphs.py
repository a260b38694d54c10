"""Patches Dask, to log which parts of which stored arrays a computation asks for. `hooks.py` applies the patches.

The reads that Dask's tasks make follow the current chunks, so they do not show what the program wants. Instead, each
indexing of a Dask array is noted while the graph is built. At `compute`, those notes are followed from each result
back to the stored arrays.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Optional

import numpy as np

from . import indices, libraries, log, places
from .log import now
from .patching import Decorator, Function, hide_our_frame, replace_function, replace_method

# The axis's length, and the positions that are selected along it, as a range or a tuple. `None` selects all.
AxisSelection = Optional[tuple[int, Any]]
# What is selected along each axis. An empty tuple selects the whole array.
Selection = tuple[AxisSelection, ...]

# Beyond this many indexings, the oldest is forgotten.
MAX_INDEXINGS = 100_000


@dataclass
class Indexing:
    """A note that one Dask array is the result of indexing another, its parent."""

    parent_name: str
    parent_shape: tuple[int, ...]
    # One index, or one for each point. An index has an integer, a range or a tuple for every axis of the parent.
    picks: list[list[Any]]
    is_pointwise: bool
    # How long Dask took to add the indexing to its graph. This becomes 0 once a computation has counted it.
    building_ns: int

    def in_parent(self, selection: Selection) -> Iterator[Selection]:
        """Translates a selection of the result into selections of the parent, one for each index."""
        for picks in self.picks:
            # An integer drops its axis from the result.
            result_axes = sum(not isinstance(pick, int) for pick in picks)
            axes_match = len(selection) == result_axes and not self.is_pointwise
            of_result = iter(selection if axes_match else [None] * result_axes)
            of_parent = []
            for length, pick in zip(self.parent_shape, picks):
                positions = range(pick, pick + 1) if isinstance(pick, int) else _narrow(pick, next(of_result))
                of_parent.append((length, positions))
            yield tuple(of_parent)


# Each indexing, by the name of the Dask array that it gave.
_indexings: dict[str, Indexing] = {}


def _as_slice(positions: range) -> slice:
    """Returns the slice for a range that is not empty.

    A range that runs down to 0 has the stop -1, which in a slice would mean the last position.
    """
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


def _narrow(pick: Any, selected: AxisSelection) -> Any:
    """Returns those of the positions in `pick` that a later selection along the same axis keeps."""
    if selected is None:
        return pick
    length, positions = selected
    if length != len(pick):
        return pick
    if isinstance(positions, range):
        return pick[_as_slice(positions)] if positions else range(0)
    return tuple(pick[position] for position in positions)


def _positions(parts: tuple[Any, ...], shape: tuple[int, ...]) -> list[Any]:
    """Resolves an index against a shape. Each axis gets an integer, a range or a tuple, with no negative position."""
    ellipsis_at = next((axis for axis, part in enumerate(parts) if part is Ellipsis), len(parts))
    before = parts[:ellipsis_at]
    after = parts[ellipsis_at + 1 :]
    whole_axes = [slice(None)] * (len(shape) - len(before) - len(after))
    return [
        tuple((part.ravel() % length).tolist()) if isinstance(part, np.ndarray) else range(length)[part]
        for part, length in zip((*before, *whole_axes, *after), shape)
    ]


def _noting_indexing(is_pointwise: bool) -> Decorator:
    """Returns a decorator for an indexing method of Dask's arrays, which adds each call to `_indexings`."""

    def wrap(original: Function) -> Function:
        def index(self: Any, key: Any) -> Any:
            start = now()
            try:
                result = original(self, key)
            except BaseException as error:
                hide_our_frame(error)
                raise
            with suppress(Exception):
                key_parts = key if isinstance(key, tuple) else (key,)
                # Looking at the values of a lazy index would compute it.
                if result.name != self.name and not any(map(_is_lazy, key_parts)):
                    reads = indices.split_points(key) if is_pointwise else [indices.parts(key)]
                    picks = [_positions(parts, self.shape) for parts in reads]
                    _indexings[result.name] = Indexing(self.name, self.shape, picks, is_pointwise, now() - start)
                    if len(_indexings) > MAX_INDEXINGS:
                        del _indexings[next(iter(_indexings))]
            return result

        return index

    return wrap


def _is_lazy(value: Any) -> bool:
    """Returns whether a part of an index is a Dask collection, or a list that holds one."""
    return any(map(_is_lazy, value)) if isinstance(value, list) else hasattr(value, "__dask_graph__")


def _stored_source(name: str, graph: Any) -> tuple[int, Any] | None:
    """If the graph's layer of this name reads a stored array, returns the array's id in the log and its shape.

    The shape is `None` for an array that anndata opened.
    """
    layer = graph.layers[name]
    dask_chunks = next((dependency.chunks for dependency in getattr(layer, "io_deps", {}).values()), None)
    if name in libraries.lazy_sources:
        return libraries.lazy_sources[name], None
    if dask_chunks is None or not hasattr(layer, "indices"):
        return None
    # `from_array` keeps the stored array in a layer of its own, or else as the first argument of this layer.
    original = f"original-{name}"
    array = graph.layers[original][original] if original in graph.layers else layer.indices[0][0]
    while type(array).__module__.startswith("xarray") and hasattr(array, "array"):
        array = array.array
    library = type(array).__module__.partition(".")[0]
    stored_chunks = None
    if library == "xarray":
        place = places.of_backend(array)
    elif library in ("h5py", "zarr"):
        place = places.of_element(array)
        stored_chunks = array.chunks and tuple(map(min, array.chunks, array.shape))
    elif library == "netCDF4":
        place = places.of_variable(array)
    else:
        return None
    block = tuple(map(max, dask_chunks))
    read_chunks = libraries.lazy_chunks.get(name)
    if not read_chunks:
        read_chunks = "default" if block == stored_chunks else "x".join(map(str, block))
    reader = "zarr-python" if library == "zarr" else library
    return log.source_id(*place, reader, read_chunks), tuple(place.shape)


def _needed_from(dependency: str, layer: Any, selection: Selection) -> list[Selection]:
    """Returns the selections of a dependency that a layer needs, to compute a selection of its own output.

    A blockwise layer labels its output's and its arguments' axes, so a selection carries over to axes with the same
    label. Any other layer is taken to need the whole dependency.
    """
    output_labels = getattr(layer, "output_indices", ())
    by_label = dict(zip(output_labels, selection)) if len(output_labels) == len(selection) else {}
    needed: list[Selection] = []
    for argument, labels in getattr(layer, "indices", ()):
        if labels is not None and isinstance(argument, str) and argument == dependency:
            of_argument = tuple(map(by_label.get, labels))
            needed.append(of_argument if any(of_argument) else ())
    return needed or [()]


def _saved_index(selection: Selection, shape: Any) -> Any:
    """Returns a selection of a stored array as an index for the log. Where it does not fit the shape, all is read."""
    stored_lengths = [None] * len(selection) if shape is None else shape
    if len(stored_lengths) != len(selection):
        return ()
    index: list[Any] = []
    for selected, stored_length in zip(selection, stored_lengths):
        length, positions = selected or (None, None)
        if positions is None or stored_length not in (None, length):
            index.append(slice(None))
        elif isinstance(positions, range):
            index.append(_as_slice(positions) if positions else slice(0))
        else:
            index.append(np.array(positions))
    return indices.outer(tuple(index))[0]


def _trace_reads(collections: list[Any]) -> dict[str, Any]:
    """Walks the graphs of Dask collections back to the stored arrays, and returns the fields of a `computes` event.

    `reads` has a source's id and an index for each selection. `is_computed` says that the graphs do more than select.
    `building_ns` is the time that Dask took to add the indexings to the graphs.
    """
    reads = []
    is_computed = False
    building_ns = 0
    seen: set[tuple[str, Selection]] = set()
    for collection in collections:
        graph = collection.__dask_graph__()
        stack: list[tuple[str, Selection]] = [(name, ()) for name in collection.__dask_layers__()]
        while stack:
            name, selection = stack.pop()
            if (name, selection) in seen or name not in graph.layers:
                continue
            seen.add((name, selection))
            if name in _indexings:
                indexing = _indexings[name]
                building_ns += indexing.building_ns
                indexing.building_ns = 0
                in_parent = list(indexing.in_parent(selection))
                stack.extend((indexing.parent_name, part) for part in reversed(in_parent))
            elif stored := _stored_source(name, graph):
                source, shape = stored
                reads.append((source, _saved_index(selection, shape)))
            else:
                is_computed = True
                for dependency in graph.dependencies[name]:
                    needed = _needed_from(dependency, graph.layers[name], selection)
                    stack.extend((dependency, part) for part in needed)
    return {"reads": reads, "is_computed": is_computed, "building_ns": building_ns}


def _has_cluster() -> bool:
    """Returns whether the program has a dask.distributed client."""
    with suppress(KeyError, ValueError):
        return bool(sys.modules["distributed"].default_client())
    return False


def _logging_computes(original: Function) -> Function:
    """Wraps `dask.compute` or `dask.persist`, so that each call that reads stored arrays is logged."""

    def compute(*arguments: Any, **options: Any) -> Any:
        start = now()
        try:
            results = original(*arguments, **options)
        except BaseException as error:
            hide_our_frame(error)
            raise
        end = now()
        with suppress(Exception):
            collections, _ = sys.modules["dask.base"].unpack_collections(*arguments)
            traced = _trace_reads([one for one in collections if hasattr(one, "__dask_layers__")])
            if traced["reads"]:
                log.add("computes", {**traced, "start": start, "end": end, "has_cluster": _has_cluster()})
        return results

    return compute


def patch_dask(dask: Any) -> None:
    """Logs each computation."""
    for name in ("compute", "persist"):
        replace_function(dask, name, _logging_computes)


def patch_dask_array(array: Any) -> None:
    """Notes each indexing of a Dask array."""
    replace_method(array.Array, "__getitem__", _noting_indexing(is_pointwise=False))
    replace_method(array.Array, "_vindex", _noting_indexing(is_pointwise=True))
