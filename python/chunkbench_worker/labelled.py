"""The reader `xarray`: `open_dataset` and `isel`, with or without Dask."""

from __future__ import annotations

import dataclasses
import inspect
import posixpath
from contextlib import ExitStack
from typing import Any, Callable, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from . import stores
from .blocks import BlockReader, Source
from .protocol import Digests, Job, Opened, Outcome, Settings, Skip, Trial

# What netCDF puts before the name of a variable that is named like a dimension, and is not its coordinate.
NOT_A_COORDINATE = "_nc4_non_coord_"
CHUNKS: dict[str, Any] = {"default": {}, "auto": "auto"}
# An older xarray always loads the coordinates.
NO_INDEXES = dict.fromkeys({"create_default_indexes"} & inspect.signature(xr.open_dataset).parameters.keys(), False)

T = TypeVar("T")


class OneVariable(xr.backends.BackendEntrypoint):  # type: ignore[misc]
    """Opens a dataset or a scratch copy so that both cost the same.

    A copy gets what INPUT has and makes reads slower: indexes, and decoding. A dataset on a server does not fetch its
    coordinates, which a copy lacks and no layout of the variable changes.
    """

    def open_dataset(self, source: Any, *, drop_variables: Any = None, trial: Any = None, options: Any = None) -> Any:
        stored = xr.open_dataset(source, decode_cf=False, chunks=None, cache=False, **NO_INDEXES, **options)
        own = stored.drop_vars(stored.variables.keys() - {_name(trial)})
        for variable in own.variables.values() if trial.ours else ():
            variable.attrs = {name: _as_stored(name, value, trial) for name, value in trial.decoding.items()}
        indexes = {axis: pd.RangeIndex(length) for axis, length in own.sizes.items() if axis not in own.variables}
        decoded = xr.decode_cf(own.assign_coords(indexes))
        decoded.set_close(stored.close)
        return decoded


def _name(trial: Trial) -> str:
    return posixpath.basename(str(trial.array)).removeprefix(NOT_A_COORDINATE)


def _as_stored(name: str, value: float, trial: Trial) -> Any:
    """An attribute in the type that it most likely has in INPUT, which decides the type of the decoded values."""
    if name in ("_FillValue", "missing_value"):
        return np.array(value).astype(trial.dtype)[()]
    return np.float32(value) if trial.format == "hdf5" and float(np.float32(value)) == value else value


def _source(trial: Trial, settings: Settings, resources: ExitStack) -> tuple[Any, dict[str, Any], dict[str, str]]:
    """What `open_dataset` is given, its options, and the settings to record."""
    if trial.format != "hdf5":
        return stores.zarr_store(trial, settings, resources), {"engine": "zarr"}, {}
    if "netCDF4" in trial.modules:
        return trial.location, {"engine": "netcdf4"}, {}
    file, caches = stores.hdf5_file(trial, settings, resources)
    return file, {"engine": "h5netcdf", "phony_dims": "sort"}, caches


def _open(trial: Trial, settings: Settings, resources: ExitStack, decode: bool) -> tuple[Any, dict[str, str]]:
    if isinstance(trial.array, bytes) or not trial.array:
        raise Skip("xarray reads only an array that has a name in a group", "leave out --in-place")
    group, name = posixpath.dirname(trial.array), _name(trial)
    source, options, recorded = _source(trial, settings, resources)
    recorded["xarray_engine"] = options["engine"]
    if group:
        options["group"] = group
    if not decode:
        options["decode_cf"] = False
    elif trial.ours or trial.remote:
        options = {"engine": OneVariable, "trial": trial, "options": options}
    try:
        dataset = resources.enter_context(xr.open_dataset(source, chunks=CHUNKS.get(trial.read_chunks), **options))
    except KeyError as error:
        if "dimension" not in str(error):
            raise
        raise Skip("xarray needs names for the axes of every array in the group", "leave out --in-place") from error
    if name not in dataset.variables:
        why = "consolidate its metadata, or leave out --in-place" if trial.remote else "choose another --reader"
        raise Skip(f"xarray finds no variable {name}", why)
    array = dataset[name]
    if array.dtype.kind not in "fiub":
        raise Skip(f"xarray decodes {name} to {array.dtype}, which cannot be summed", "choose another --reader")
    return (array.chunk(dict(zip(array.dims, trial.block))) if trial.block_given else array), recorded


def _changes_values(array: Any, trial: Trial) -> bool:
    """Whether the decoded values may differ from the stored ones. A mask that is NaN changes none."""
    masks = [np.asarray(array.encoding.get(name, np.nan)) for name in ("_FillValue", "missing_value")]
    is_masked = any(mask.dtype.kind in "iuf" and not np.isnan(mask).all() for mask in masks)
    is_scaled = any(name in array.encoding for name in ("scale_factor", "add_offset", "_Unsigned"))
    return is_masked or is_scaled or array.dtype.kind != np.dtype(trial.dtype).kind


def _reader(array: Any, trial: Trial, resources: ExitStack) -> Opened:
    def select(index: tuple[Any, ...]) -> Any:
        return array.isel(dict(zip(array.dims, index)))

    if array.chunks is None:
        return BlockReader(Source(array.shape, array.dtype, lambda index: select(index).values), trial)
    import dask

    from .graphs import OnThreads

    resources.enter_context(dask.config.set(scheduler="threads", num_workers=trial.workers))
    return OnThreads(array.data, trial, lambda index: select(index).data)


class Variable:
    """Times jobs on the decoded variable, as users read it. The exact check opens it again, undecoded."""

    def __init__(self, trial: Trial, settings: Settings, resources: ExitStack) -> None:
        self.trial, self.settings = trial, settings
        array, self.recorded = _open(trial, settings, resources, decode=True)
        self.is_decoded = _changes_values(array, trial)
        self.reader = _reader(array, trial, resources)

    def run(self, job: Job) -> Outcome:
        outcome = self._or_skip(lambda: self.reader.run(job))
        return dataclasses.replace(outcome, decoded=self.is_decoded, versions={**outcome.versions, **self.recorded})

    def digest(self, job: Job) -> Digests:
        if not self.is_decoded:
            return self._or_skip(lambda: self.reader.digest(job))
        with ExitStack() as resources:
            array, _ = _open(self.trial, self.settings, resources, decode=False)
            return self._or_skip(lambda: _reader(array, self.trial, resources).digest(job))

    @staticmethod
    def _or_skip(read: Callable[[], T]) -> T:
        try:
            return read()
        except RuntimeError as error:
            if "undefined filter" not in str(error):
                raise
            raise Skip("netCDF4 lacks the filter of this codec", "use gzip, or --reader h5py") from error
