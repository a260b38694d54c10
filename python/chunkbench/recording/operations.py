"""Notes how each Dask array was made from others, while the program builds its graph. `hooks.py` applies the patches.

A note answers one question: to compute a selection of the result, which selections of its *parents* are needed?
`graphs.py` follows the notes back to the stored arrays. Dask computes only the blocks that a result needs, so "needed"
means what it would read if the stored chunks were as small as can be.
"""

from __future__ import annotations

import inspect
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Callable, Optional

import numpy as np

from . import indices
from .log import now
from .patching import Decorator, Function, hide_our_frame, replace_function, replace_method

# The axis's length, and the positions that are selected along it, as a range or a tuple. `None` selects all.
AxisSelection = Optional[tuple[int, Any]]
# What is selected along each axis. An empty tuple selects the whole array.
Selection = tuple[AxisSelection, ...]
# Takes a selection of a result, with an item for each axis, and gives the name and a selection of each needed parent.
# It must not hold on to a Dask array, which would keep that array's data in memory.
InParents = Callable[[Selection], Iterable[tuple[str, Selection]]]

# Beyond this many notes, the oldest is forgotten.
MAX_NOTES = 100_000


@dataclass
class Note:
    """How one Dask array was made."""

    shape: tuple[int, ...]
    in_parents: InParents
    # Whether the operation does arithmetic, and does not only move values.
    is_computed: bool
    # How long Dask took to add the operation to its graph. This becomes 0 once a computation has counted it.
    building_ns: int

    def needs(self, selection: Selection) -> Iterable[tuple[str, Selection]]:
        """Returns the parents' selections for a selection of the result. An axis that does not fit is taken whole."""
        if len(selection) != len(self.shape):
            return self.in_parents((None,) * len(self.shape))
        axes = zip(selection, self.shape)
        return self.in_parents(tuple(axis if axis and axis[0] == length else None for axis, length in axes))


# Each note, by the name of the Dask array that it is about.
notes: dict[str, Note] = {}


def as_slice(positions: range) -> slice:
    """Returns the slice for a range that is not empty.

    A range that runs down to 0 has the stop -1, which in a slice would mean the last position.
    """
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


def _narrow(pick: Any, selected: AxisSelection) -> Any:
    """Returns those of the positions in `pick` that a later selection along the same axis keeps."""
    if selected is None or selected[0] != len(pick):
        return pick
    positions = selected[1]
    if isinstance(positions, range):
        return pick[as_slice(positions)] if positions else range(0)
    return tuple(pick[position] for position in positions)


def _picks(parts: tuple[Any, ...], shape: tuple[int, ...]) -> list[Any]:
    """Resolves an index against a shape. Each axis gets an integer, a range or a tuple, with no negative position.

    A `None`, which adds an axis to the result, stays where it is.
    """
    ellipsis_at = next((axis for axis, part in enumerate(parts) if part is Ellipsis), len(parts))
    named_axes = sum(part is not None and part is not Ellipsis for part in parts)
    whole_axes = [slice(None)] * (len(shape) - named_axes)
    lengths = iter(shape)
    picks: list[Any] = []
    for part in (*parts[:ellipsis_at], *whole_axes, *parts[ellipsis_at + 1 :]):
        if part is None:
            picks.append(None)
        elif isinstance(part, np.ndarray):
            picks.append(tuple((part.ravel() % next(lengths)).tolist()))
        else:
            picks.append(range(next(lengths))[part])
    return picks


def _through_picks(picks: list[Any], shape: tuple[int, ...], selection: Selection) -> Selection:
    """Translates a selection of `parent[picks]` into one of the parent, which has this shape."""
    # An integer drops its axis from the result.
    result_axes = sum(not isinstance(pick, int) for pick in picks)
    of_result = iter(selection if len(selection) == result_axes else [None] * result_axes)
    of_parent = []
    for pick in picks:
        if pick is None:
            next(of_result)
        else:
            of_parent.append(range(pick, pick + 1) if isinstance(pick, int) else _narrow(pick, next(of_result)))
    return tuple(zip(shape, of_parent))


def _is_lazy(value: Any) -> bool:
    """Returns whether a part of an index is a Dask collection, or a list that holds one."""
    return any(map(_is_lazy, value)) if isinstance(value, list) else hasattr(value, "__dask_graph__")


def _indexing(_result: Any, parent: Any, key: Any) -> InParents | None:
    """Describes `parent[key]`."""
    key_parts = key if isinstance(key, tuple) else (key,)
    # Looking at the values of a lazy index would compute it.
    if any(map(_is_lazy, key_parts)):
        return None
    parts = tuple(item for part in key_parts for item in ((None,) if part is None else indices.parts((part,))))
    name = parent.name
    shape = parent.shape
    picks = _picks(parts, shape)
    return lambda selection: [(name, _through_picks(picks, shape, selection))]


def _point_indexing(_result: Any, parent: Any, key: Any) -> InParents | None:
    """Describes `parent.vindex[key]`, which needs each point whatever is selected later."""
    if any(map(_is_lazy, key if isinstance(key, tuple) else (key,))):
        return None
    shape = parent.shape
    points = [(parent.name, _through_picks(_picks(parts, shape), shape, ())) for parts in indices.split_points(key)]
    return lambda _: points


def _split(positions: Any, starts: list[int]) -> Iterator[tuple[int, Any]]:
    """Splits positions among stretches of an axis. `starts` has the start of each stretch, and the end of the last.

    Yields the number of each stretch that has some of the positions, and those positions counted from its start.
    """
    if isinstance(positions, range) and positions.step == 1 and positions:
        for number in range(bisect_right(starts, positions[0]) - 1, bisect_right(starts, positions[-1])):
            start = starts[number]
            yield number, range(max(positions.start, start) - start, min(positions.stop, starts[number + 1]) - start)
        return
    by_number: dict[int, list[int]] = {}
    for position in positions:
        number = bisect_right(starts, position) - 1
        by_number.setdefault(number, []).append(position - starts[number])
    for number, own in by_number.items():
        yield number, tuple(own)


def _concatenation(result: Any, seq: Any, axis: int = 0, *_: Any, **__: Any) -> InParents:
    """Describes `concatenate`. A parent that is no Dask array has no name, and is left out."""
    axis %= result.ndim
    names = [getattr(parent, "name", "") for parent in seq]
    lengths = [int(parent.shape[axis]) for parent in seq]
    starts = [0, *accumulate(lengths)]

    def in_parents(selection: Selection) -> Iterator[tuple[str, Selection]]:
        _, positions = selection[axis] or (None, range(starts[-1]))
        for number, own in _split(positions, starts):
            yield names[number], (*selection[:axis], (lengths[number], own), *selection[axis + 1 :])

    return in_parents


def _stacking(result: Any, seq: Any, axis: int = 0, *_: Any, **__: Any) -> InParents:
    """Describes `stack`, whose new axis has one position for each parent."""
    axis %= result.ndim
    names = [getattr(parent, "name", "") for parent in seq]

    def in_parents(selection: Selection) -> Iterator[tuple[str, Selection]]:
        _, positions = selection[axis] or (None, range(len(names)))
        for number in positions:
            yield names[number], selection[:axis] + selection[axis + 1 :]

    return in_parents


def _whole_blocks(selected: AxisSelection, starts: list[int]) -> AxisSelection:
    """Widens a selection along one axis to the blocks that it touches. `starts` is as for `_split`."""
    if selected is None:
        return None
    length, positions = selected
    numbers = sorted(number for number, _ in _split(positions, starts))
    if numbers and numbers[-1] - numbers[0] < len(numbers):
        return length, range(starts[numbers[0]], starts[numbers[-1] + 1])
    return length, tuple(position for number in numbers for position in range(starts[number], starts[number + 1]))


def _rechunking(result: Any, x: Any, chunks: Any = "auto", *_: Any, **__: Any) -> InParents:
    """Describes `rechunk`. Where the program sets a block length, whole blocks are needed on any layout.

    Along other axes the blocks follow the stored chunks. So do lists of lengths, with which Dask aligns two arrays.
    """
    if isinstance(chunks, dict):
        asked = {axis % result.ndim: length for axis, length in chunks.items()}
    else:
        asked = dict(enumerate(chunks if isinstance(chunks, (tuple, list)) else [chunks] * result.ndim))
    block_starts = {
        axis: [0, *accumulate(result.chunks[axis])]
        for axis, length in asked.items()
        if length is not None and not isinstance(length, (tuple, list))
    }
    name = x.name

    def in_parents(selection: Selection) -> Iterator[tuple[str, Selection]]:
        widened = list(selection)
        for axis, starts in block_starts.items():
            widened[axis] = _whole_blocks(selection[axis], starts)
        yield name, tuple(widened)

    return in_parents


def _keeping_axes(parent: Any, result_axes: dict[int, int]) -> InParents:
    """Describes an operation that leaves some axes alone, and needs the others whole.

    `result_axes` has the result's axis for each axis of the parent that is left alone.
    """
    name = parent.name
    axes = [result_axes.get(axis) for axis in range(parent.ndim)]
    return lambda selection: [(name, tuple(None if axis is None else selection[axis] for axis in axes))]


def _other_axes(parent: Any, axis: Any) -> list[int]:
    """Returns the axes that an `axis` argument does not name. It may be a number, several, or `None` for all."""
    named = range(parent.ndim) if axis is None else np.atleast_1d(axis) % parent.ndim
    return [other for other in range(parent.ndim) if other not in named]


def _along_axes(result: Any, x: Any, axis: Any, weights: Any = None, **_: Any) -> InParents | None:
    """Describes a reduction, a cumulative sum or a sliding window, each of which works along `axis` only."""
    # The weights are a second parent.
    if weights is not None:
        return None
    kept = _other_axes(x, axis)
    are_dropped = result.ndim < x.ndim
    return _keeping_axes(x, {axis: number if are_dropped else axis for number, axis in enumerate(kept)})


def _reshaping(result: Any, x: Any, *_: Any, **__: Any) -> InParents:
    """Describes `reshape`, which leaves alone the first and the last axes as far as their lengths stay the same."""
    kept = {}
    shared = min(x.ndim, result.ndim)
    for axis in range(shared):
        if x.shape[axis] != result.shape[axis]:
            break
        kept[axis] = axis
    for from_end in range(1, shared - len(kept) + 1):
        if x.shape[-from_end] != result.shape[-from_end]:
            break
        kept[x.ndim - from_end] = result.ndim - from_end
    return _keeping_axes(x, kept)


def _overlapping(result: Any, args: Any, depth: Any, **_: Any) -> InParents | None:
    """Describes `map_overlap` of one array that keeps its shape. Each position needs its neighbours within `depth`."""
    [parent] = args
    if parent.shape != result.shape:
        return None
    if not isinstance(depth, dict):
        depth = dict(enumerate(depth if isinstance(depth, tuple) else [depth] * parent.ndim))
    margins = [int(np.max(depth.get(axis, 0))) for axis in range(parent.ndim)]
    name = parent.name

    def widen(selected: AxisSelection, margin: int) -> AxisSelection:
        if selected is None or not margin or not selected[1]:
            return selected
        length, positions = selected
        return length, range(max(0, min(positions) - margin), min(length, max(positions) + margin + 1))

    return lambda selection: [(name, tuple(map(widen, selection, margins)))]


def _grouping(result: Any, array: Any, by: Any, **_: Any) -> InParents | None:
    """Describes flox's `groupby_reduce`, which xarray uses if it is installed. The labels `by` span the last axes."""
    kept = array.ndim - max(labels.ndim for labels in by)
    if any(map(_is_lazy, by)) or result.shape[:kept] != array.shape[:kept]:
        return None
    return _keeping_axes(array, {axis: axis for axis in range(kept)})


def _noting(describe: Function, is_computed: bool = False) -> Decorator:
    """Returns a decorator for one of Dask's functions, which adds each call to `notes`.

    `describe` takes the result and the call's arguments, and returns an `InParents` or `None`. The functions that
    compute have many parameters in differing orders, so `describe` gets all of theirs by name.
    """

    def wrap(original: Function) -> Function:
        signature = inspect.signature(original)

        def operation(*arguments: Any, **options: Any) -> Any:
            start = now()
            try:
                returned = original(*arguments, **options)
            except BaseException as error:
                hide_our_frame(error)
                raise
            with suppress(Exception):
                # flox returns the groups' labels after the array.
                result = returned[0] if isinstance(returned, tuple) else returned
                if is_computed:
                    bound = signature.bind(*arguments, **options)
                    bound.apply_defaults()
                    in_parents = describe(result, **bound.arguments)
                else:
                    in_parents = describe(result, *arguments, **options)
                # The other operations call one another, so only the time of indexing can be added up.
                building_ns = now() - start if describe in (_indexing, _point_indexing) else 0
                if in_parents and not _is_among(result, [*arguments, *options.values()]):
                    notes[result.name] = Note(result.shape, in_parents, is_computed, building_ns)
                    if len(notes) > MAX_NOTES:
                        del notes[next(iter(notes))]
            return returned

        return operation

    return wrap


def _is_among(result: Any, arguments: Iterable[Any]) -> bool:
    """Returns whether an operation had nothing to do, and returned one of its arguments or of those in a list."""
    for argument in arguments:
        is_list_of_arrays = isinstance(argument, (list, tuple)) and any(map(_is_lazy, argument[:2]))
        for item in argument if is_list_of_arrays else [argument]:
            if isinstance(item, type(result)) and item.name == result.name:
                return True
    return False


def patch_dask_array(array: Any) -> None:
    """Notes the operations on Dask arrays whose graph layers do not show which values they need."""
    replace_method(array.Array, "__getitem__", _noting(_indexing))
    replace_method(array.Array, "_vindex", _noting(_point_indexing))
    replace_function(array, "concatenate", _noting(_concatenation))
    replace_function(array, "stack", _noting(_stacking))
    replace_function(array, "rechunk", _noting(_rechunking))
    replace_function(array, "reshape", _noting(_reshaping))
    replace_function(array, "map_overlap", _noting(_overlapping, is_computed=True))
    for name in ("reduction", "arg_reduction", "cumreduction"):
        replace_function(array.reductions, name, _noting(_along_axes, is_computed=True))
    replace_function(array.overlap, "sliding_window_view", _noting(_along_axes, is_computed=True))


def patch_flox(flox: Any) -> None:
    """Notes flox's grouped reductions."""
    replace_function(flox, "groupby_reduce", _noting(_grouping, is_computed=True))
