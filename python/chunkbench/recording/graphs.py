"""Patches Dask, to log which parts of which stored arrays a computation asks for. `hooks.py` applies the patches.

The reads that Dask's tasks make follow the current chunks, so they do not show what the program wants. Instead,
`operations.py` notes how each Dask array is made from others. At `compute`, this file follows those notes from each
result back to the stored arrays.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

import numpy as np

from . import indices, libraries, log, operations, places
from .log import now
from .operations import Selection
from .patching import Function, hide_our_frame, replace_function, replace_method

# A graph that takes more steps to follow would slow the program. The reads of its tasks are then logged as they are.
MAX_STEPS = 300_000


def _stored_source(name: str, graph: Any) -> tuple[int, Any] | None:
    """If the graph's layer of this name reads a stored array, returns the array's id in the log and its shape."""
    layer = graph.layers[name]
    dask_chunks = next((dependency.chunks for dependency in getattr(layer, "io_deps", {}).values()), None)
    if name in libraries.lazy_sources:
        return libraries.lazy_sources[name]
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


def _positions(selection: Selection, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Returns the positions that a selection has along each axis of a stored array. Where it does not fit, all do."""
    if len(selection) != len(shape):
        return tuple(map(range, shape))
    return tuple(axis[1] if axis and axis[0] == length else range(length) for axis, length in zip(selection, shape))


def _gapless_union(picks: list[Any]) -> range | None:
    """Returns the range that some positions along one axis fill together, or `None` if they leave a gap."""
    spans = []
    for pick in picks:
        if isinstance(pick, range) and pick.step == 1:
            spans.append((pick.start, pick.stop))
        else:
            spans.extend((position, position + 1) for position in pick)
    spans.sort()
    first, reached = spans[0]
    for start, stop in spans:
        if start > reached:
            return None
        reached = max(reached, stop)
    return range(first, reached)


def _merged(reads: list[tuple[Any, ...]], shape: tuple[int, ...]) -> list[tuple[Any, ...]]:
    """Merges the reads of one array in one computation that differ along one axis only, and leave no gap there.

    Dask reads each block once for all of them. So the twelve months of a `groupby` are one read, and not twelve.
    """
    whole = tuple(map(range, shape))
    if whole in reads:
        return [whole]
    for axis in range(len(shape)):
        by_other_axes: dict[tuple[Any, ...], list[Any]] = {}
        for read in reads:
            by_other_axes.setdefault(read[:axis] + read[axis + 1 :], []).append(read[axis])
        reads = []
        for others, picks in by_other_axes.items():
            union = _gapless_union(picks)
            for pick in [union] if union else dict.fromkeys(picks):
                reads.append((*others[:axis], pick, *others[axis:]))
    return reads


def _saved_index(read: tuple[Any, ...]) -> Any:
    """Returns the positions along each axis as an index for the log."""
    parts = [operations.as_slice(pick) if isinstance(pick, range) else np.array(pick) for pick in read]
    return indices.outer(tuple(parts))[0]


def _trace_reads(collections: list[Any]) -> dict[str, Any]:
    """Walks the graphs of Dask collections back to the stored arrays, and returns the fields of a `computes` event.

    `reads` has a source's id and an index for each selection. `is_computed` says that the graphs do more than select.
    `building_ns` is the time that Dask took to add the indexings to the graphs.
    """
    # For each stored array, as its id and its shape, the positions of each of its reads.
    found: dict[tuple[int, Any], list[tuple[Any, ...]]] = {}
    sources: dict[str, tuple[int, Any] | None] = {}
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
            if len(seen) > MAX_STEPS:
                return {"reads": []}
            if note := operations.notes.get(name):
                is_computed |= note.is_computed
                building_ns += note.building_ns
                note.building_ns = 0
                stack.extend(reversed(list(note.needs(selection))))
                continue
            if name not in sources:
                sources[name] = _stored_source(name, graph)
            if stored := sources[name]:
                read = _positions(selection, shape=stored[1])
                if all(read):
                    found.setdefault(stored, []).append(read)
                continue
            is_computed = True
            for dependency in graph.dependencies[name]:
                needed = _needed_from(dependency, graph.layers[name], selection)
                stack.extend((dependency, part) for part in needed)
    reads = [(source, _saved_index(read)) for (source, shape), own in found.items() for read in _merged(own, shape)]
    return {"reads": reads, "is_computed": is_computed, "building_ns": building_ns}


def _has_cluster() -> bool:
    """Returns whether the program has a dask.distributed client."""
    with suppress(KeyError, ValueError):
        return bool(sys.modules["distributed"].default_client())
    return False


def _log_computation(arguments: Any, results: Any, start: int) -> None:
    """Logs a call that computed the collections in `arguments`, if it read stored arrays.

    On a cluster, the `results` may be futures. The computation is then logged once they are done.
    """
    end = now()
    collections, _ = sys.modules["dask.base"].unpack_collections(*arguments)
    traced = _trace_reads([one for one in collections if hasattr(one, "__dask_layers__")])
    if not traced["reads"]:
        return
    event = {**traced, "start": start, "end": end, "has_cluster": _has_cluster()}
    futures = sys.modules["distributed"].futures_of(results) if event["has_cluster"] else []
    if not futures:
        log.add("computes", event)
        return
    # Holding the futures themselves would keep their values on the cluster.
    states = futures[0].client.futures
    keys = [future.key for future in futures]

    def event_if_done() -> Any:
        while keys and getattr(states.get(keys[-1]), "status", None) != "pending":
            keys.pop()
        return None if keys else {**event, "end": now()}

    log.add_when_done("computes", event_if_done)


def _logging_computes(original: Function) -> Function:
    """Wraps the `compute` or `persist` of Dask or of a `Client`, so that each call that reads stored arrays is logged."""

    def compute(*arguments: Any, **options: Any) -> Any:
        start = now()
        try:
            results = original(*arguments, **options)
        except BaseException as error:
            hide_our_frame(error)
            raise
        # `dask.persist` only passes its work on to a client, whose own call has been logged.
        is_passed_on = original.__qualname__ == "persist" and _has_cluster() and not options.get("scheduler")
        if not is_passed_on:
            with suppress(Exception):
                _log_computation(arguments, results, start)
        return results

    return compute


def patch_dask(dask: Any) -> None:
    """Logs each computation."""
    for name in ("compute", "persist"):
        replace_function(dask, name, _logging_computes)


def patch_distributed(distributed: Any) -> None:
    """Logs each computation that is given straight to a client."""
    for name in ("compute", "persist"):
        replace_method(distributed.Client, name, _logging_computes)
