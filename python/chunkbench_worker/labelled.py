"""The reader `xarray`, which opens a variable with `open_dataset` and selects with `isel`, with or without Dask.

`serve.py` makes an `XarrayReader` for each sample.
"""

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
# xarray's `chunks` argument for each word of `--read-chunks`. Any other value opens the variable without Dask.
CHUNKS: dict[str, Any] = {"default": {}, "auto": "auto"}
# The option that keeps `open_dataset` from loading coordinates. An older xarray lacks it, and always loads them.
NO_INDEXES: dict[str, bool] = {}
if "create_default_indexes" in inspect.signature(xr.open_dataset).parameters:
    NO_INDEXES["create_default_indexes"] = False

T = TypeVar("T")


class OneVariableBackend(xr.backends.BackendEntrypoint):  # type: ignore[misc]
    """An xarray backend that shows only the trial's variable, so that INPUT and its scratch copies cost the same.

    A scratch copy is given what makes reads of INPUT slower: indexes, and decoding. A dataset on a server does not
    fetch its coordinates, which a copy lacks and no layout of the variable changes.
    """

    def open_dataset(self, source: Any, *, drop_variables: Any = None, trial: Any = None, options: Any = None) -> Any:
        """Opens `source` with the real engine in `options`, keeps only the trial's variable, and decodes it."""
        stored = xr.open_dataset(source, decode_cf=False, chunks=None, cache=False, **NO_INDEXES, **options)
        own = stored.drop_vars(stored.variables.keys() - {_variable_name(trial)})
        if trial.ours:
            for variable in own.variables.values():
                variable.attrs = {name: _typed_attribute(name, value, trial) for name, value in trial.decoding.items()}
        indexes = {axis: pd.RangeIndex(length) for axis, length in own.sizes.items() if axis not in own.variables}
        decoded = xr.decode_cf(own.assign_coords(indexes))
        decoded.set_close(stored.close)
        return decoded


def _variable_name(trial: Trial) -> str:
    """Returns the name under which xarray shows the trial's array."""
    return posixpath.basename(str(trial.array)).removeprefix(NOT_A_COORDINATE)


def _typed_attribute(name: str, value: float, trial: Trial) -> Any:
    """Returns an attribute in the type that it most likely has in INPUT, which decides the decoded values' type."""
    if name in ("_FillValue", "missing_value"):
        return np.array(value).astype(trial.dtype)[()]
    return np.float32(value) if trial.format == "hdf5" and float(np.float32(value)) == value else value


def _open_arguments(
    trial: Trial, settings: Settings, resources: ExitStack
) -> tuple[Any, dict[str, Any], dict[str, str]]:
    """Returns the first argument for `open_dataset`, its keyword arguments, and the settings to record."""
    if trial.format != "hdf5":
        return stores.zarr_store(trial, settings, resources), {"engine": "zarr"}, {}
    if "netCDF4" in trial.modules:
        return trial.location, {"engine": "netcdf4"}, {}
    file, caches = stores.hdf5_file(trial, settings, resources)
    return file, {"engine": "h5netcdf", "phony_dims": "sort"}, caches


def _open(trial: Trial, settings: Settings, resources: ExitStack, decode: bool) -> tuple[Any, dict[str, str]]:
    """Returns the trial's variable as a `DataArray`, and the settings to record. `decode` masks and scales it."""
    if isinstance(trial.array, bytes) or not trial.array:
        raise Skip("xarray reads only an array that has a name in a group", "leave out --in-place")
    group = posixpath.dirname(trial.array)
    name = _variable_name(trial)
    source, options, recorded = _open_arguments(trial, settings, resources)
    recorded["xarray_engine"] = options["engine"]
    if group:
        options["group"] = group
    if not decode:
        options["decode_cf"] = False
    elif trial.ours or trial.remote:
        options = {"engine": OneVariableBackend, "trial": trial, "options": options}
    try:
        dataset = resources.enter_context(xr.open_dataset(source, chunks=CHUNKS.get(trial.read_chunks), **options))
    except KeyError as error:
        if "dimension" not in str(error):
            raise
        raise Skip("xarray needs names for the axes of every array in the group", "leave out --in-place") from error
    if name not in dataset.variables:
        fix = "consolidate its metadata, or leave out --in-place" if trial.remote else "choose another --reader"
        raise Skip(f"xarray finds no variable {name}", fix)
    array = dataset[name]
    if array.dtype.kind not in "fiub":
        raise Skip(f"xarray decodes {name} to {array.dtype}, which cannot be summed", "choose another --reader")
    if trial.block_given:
        array = array.chunk(dict(zip(array.dims, trial.block)))
    return array, recorded


def _changes_values(array: Any, trial: Trial) -> bool:
    """Returns whether the decoded values may differ from the stored ones. A fill value of NaN changes none."""
    masks = [np.asarray(array.encoding.get(name, np.nan)) for name in ("_FillValue", "missing_value")]
    is_masked = any(mask.dtype.kind in "iuf" and not np.isnan(mask).all() for mask in masks)
    is_scaled = any(name in array.encoding for name in ("scale_factor", "add_offset", "_Unsigned"))
    return is_masked or is_scaled or array.dtype.kind != np.dtype(trial.dtype).kind


def _make_reader(array: Any, trial: Trial, resources: ExitStack) -> Opened:
    """Returns what times jobs on a `DataArray`: Dask's threads if the array is chunked, or else a `BlockReader`."""

    def select(index: tuple[Any, ...]) -> Any:
        return array.isel(dict(zip(array.dims, index)))

    if array.chunks is None:
        return BlockReader(Source(array.shape, array.dtype, lambda index: select(index).values), trial)
    import dask

    from .graphs import ThreadedReader

    resources.enter_context(dask.config.set(scheduler="threads", num_workers=trial.workers))
    return ThreadedReader(array.data, trial, lambda index: select(index).data)


class XarrayReader:
    """Times jobs on the decoded variable, as users read it."""

    def __init__(self, trial: Trial, settings: Settings, resources: ExitStack) -> None:
        self.trial = trial
        self.settings = settings
        array, self.recorded = _open(trial, settings, resources, decode=True)
        self.is_decoded = _changes_values(array, trial)
        self.reader = _make_reader(array, trial, resources)

    def run(self, job: Job) -> Outcome:
        """Times the job, and records whether decoding changed the values."""
        outcome = self._skip_if_filter_is_missing(lambda: self.reader.run(job))
        return dataclasses.replace(outcome, decoded=self.is_decoded, versions={**outcome.versions, **self.recorded})

    def digest(self, job: Job) -> Digests:
        """Hashes the stored values. If decoding changes them, the variable is opened again without decoding."""
        if not self.is_decoded:
            return self._skip_if_filter_is_missing(lambda: self.reader.digest(job))
        with ExitStack() as resources:
            array, _ = _open(self.trial, self.settings, resources, decode=False)
            return self._skip_if_filter_is_missing(lambda: _make_reader(array, self.trial, resources).digest(job))

    @staticmethod
    def _skip_if_filter_is_missing(read: Callable[[], T]) -> T:
        """Calls `read`, and turns netCDF4's error about an unknown HDF5 filter into a `Skip`."""
        try:
            return read()
        except RuntimeError as error:
            if "undefined filter" not in str(error):
                raise
            raise Skip("netCDF4 lacks the filter of this codec", "use gzip, or --reader h5py") from error
