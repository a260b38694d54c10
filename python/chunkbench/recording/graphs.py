"""What a program means by a Dask computation.

Its tasks read the pieces that today's chunks cut it into. So its indexing is noted as the graph is built, and is then
followed from each result back to the stored arrays.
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
from .patching import Function, hide_our_frame, replace_function, replace_method

# What is wanted along one axis: its length, and a range or a tuple of positions. `None` is all of it.
Along = Optional[tuple[int, Any]]
# The same for each axis. An empty one is all of the array.
Wanted = tuple[Along, ...]

MOST_REMEMBERED = 100_000


@dataclass
class Indexing:
    """How one Dask array was cut from another."""

    parent: str
    shape: tuple[int, ...]
    # One index, or one for each point. Each has a number, a range or a tuple for every axis.
    picks: list[list[Any]]
    is_pointwise: bool
    building_ns: int

    def of_parent(self, wanted: Wanted) -> Iterator[Wanted]:
        for picks in self.picks:
            kept = sum(not isinstance(pick, int) for pick in picks)
            inner = iter(wanted if len(wanted) == kept and not self.is_pointwise else [None] * kept)
            yield tuple(
                (length, range(pick, pick + 1) if isinstance(pick, int) else _within(pick, next(inner)))
                for length, pick in zip(self.shape, picks)
            )


_indexings: dict[str, Indexing] = {}


def _within(pick: Any, along: Along) -> Any:
    if along is None or along[0] != len(pick):
        return pick
    inner = along[1]
    if isinstance(inner, range):
        return pick[inner.start : inner.stop if inner.stop >= 0 else None : inner.step] if inner else range(0)
    return tuple(pick[position] for position in inner)


def _picks(parts: tuple[Any, ...], shape: tuple[int, ...]) -> list[Any]:
    gap = next((axis for axis, part in enumerate(parts) if part is Ellipsis), len(parts))
    before, after = parts[:gap], parts[gap + 1 :]
    parts = (*before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after)
    return [
        tuple((part.ravel() % length).tolist()) if isinstance(part, np.ndarray) else range(length)[part]
        for part, length in zip(parts, shape)
    ]


def _indexing(is_pointwise: bool) -> Function:
    def wrap(original: Function) -> Function:
        def index(self: Any, key: Any) -> Any:
            start = now()
            try:
                cut = original(self, key)
            except BaseException as error:
                hide_our_frame(error)
                raise
            with suppress(Exception):
                # Looking at the values of a lazy index would compute it.
                if cut.name != self.name and not any(map(_is_lazy, key if isinstance(key, tuple) else (key,))):
                    each = indices.split_points(key) if is_pointwise else [indices.parts(key)]
                    picks = [_picks(parts, self.shape) for parts in each]
                    _indexings[cut.name] = Indexing(self.name, self.shape, picks, is_pointwise, now() - start)
                    if len(_indexings) > MOST_REMEMBERED:
                        del _indexings[next(iter(_indexings))]
            return cut

        return index

    return wrap


def _is_lazy(value: Any) -> bool:
    return any(map(_is_lazy, value)) if isinstance(value, list) else hasattr(value, "__dask_graph__")


def _source(name: str, graph: Any) -> tuple[int, Any] | None:
    """The number of the stored array that a layer reads, if it reads one, and the layer's shape."""
    layer, original = graph.layers[name], f"original-{name}"
    chunks = next((dependency.chunks for dependency in getattr(layer, "io_deps", {}).values()), None)
    if name in libraries.lazy_sources:
        return libraries.lazy_sources[name], None
    if chunks is None or not hasattr(layer, "indices"):
        return None
    array = graph.layers[original][original] if original in graph.layers else layer.indices[0][0]
    while type(array).__module__.startswith("xarray") and hasattr(array, "array"):
        array = array.array
    library, block = type(array).__module__.partition(".")[0], tuple(map(max, chunks))
    if library == "xarray":
        place, own = places.of_backend(array), None
    elif library in ("h5py", "zarr"):
        place, own = places.of_element(array), array.chunks and tuple(map(min, array.chunks, array.shape))
    elif library == "netCDF4":
        place, own = places.of_variable(array), None
    else:
        return None
    blocks = libraries.lazy_chunks.get(name) or ("default" if block == own else "x".join(map(str, block)))
    return log.source(*place, "zarr-python" if library == "zarr" else library, blocks), tuple(place[2])


def _through(layer: Any, wanted: Wanted, dependency: str) -> list[Wanted]:
    """What a layer needs of one that it depends on. Only a blockwise one is known not to need all."""
    letters = getattr(layer, "output_indices", ())
    by_letter = dict(zip(letters, wanted)) if len(letters) == len(wanted) else {}
    uses = [
        tuple(map(by_letter.get, letters))
        for argument, letters in getattr(layer, "indices", ())
        if letters is not None and isinstance(argument, str) and argument == dependency
    ]
    return [use if any(use) else () for use in uses] or [()]


def _saved(wanted: Wanted, shape: Any) -> tuple[Any, ...]:
    def part(along: Along, length: int | None) -> Any:
        if along is None or length not in (None, along[0]):
            return slice(None)
        picked = along[1]
        if isinstance(picked, range):
            return slice(picked.start, picked.stop if picked.stop >= 0 else None, picked.step) if picked else slice(0)
        return np.array(picked)

    lengths = [None] * len(wanted) if shape is None else shape
    return indices.outer(tuple(map(part, wanted, lengths)))[0] if len(lengths) == len(wanted) else ()


def _meant(collections: list[Any]) -> dict[str, Any]:
    """The reads behind these results, whether there is more to them, and the time that indexing them took."""
    reads, is_computed, building_ns = [], False, 0
    seen: set[tuple[str, Wanted]] = set()
    for collection in collections:
        graph = collection.__dask_graph__()
        waiting: list[tuple[str, Wanted]] = [(name, ()) for name in collection.__dask_layers__()]
        while waiting:
            name, wanted = step = waiting.pop()
            if step in seen or name not in graph.layers:
                continue
            seen.add(step)
            if name in _indexings:
                indexing = _indexings[name]
                building_ns, indexing.building_ns = building_ns + indexing.building_ns, 0
                waiting.extend((indexing.parent, part) for part in reversed(list(indexing.of_parent(wanted))))
            elif source := _source(name, graph):
                reads.append((source[0], _saved(wanted, source[1])))
            else:
                is_computed = True
                for other in graph.dependencies[name]:
                    waiting.extend((other, part) for part in _through(graph.layers[name], wanted, other))
    return {"reads": reads, "is_computed": is_computed, "building_ns": building_ns}


def _has_cluster() -> bool:
    with suppress(KeyError, ValueError):
        return bool(sys.modules["distributed"].default_client())
    return False


def _computing(original: Function) -> Function:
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
            meant = _meant([one for one in collections if hasattr(one, "__dask_layers__")])
            if meant["reads"]:
                log.add("computes", {**meant, "start": start, "end": end, "has_cluster": _has_cluster()})
        return results

    return compute


def patch_dask(dask: Any) -> None:
    for name in ("compute", "persist"):
        replace_function(dask, name, _computing)


def patch_dask_array(array: Any) -> None:
    replace_method(array.Array, "__getitem__", _indexing(is_pointwise=False))
    replace_method(array.Array, "_vindex", _indexing(is_pointwise=True))
