"""The workloads `write_all` and `append`. Each library writes a new array that has the layout of a scratch copy."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from .protocol import Digests, Failure, Job, Outcome, Trial

NAME = "X"
# What says how netCDF stores a variable, among xarray's keys of an encoding.
NETCDF_LAYOUT = ("chunksizes", "contiguous", "zlib", "complevel", "shuffle")


class Library(Protocol):
    """Each call opens the dataset and closes it again, as a program that is run once a day does."""

    def create(self, shape: list[int], grows: int | None) -> None:
        """Makes an array with no values, whose axis `grows` can get longer."""

    def put(self, index: tuple[slice, ...], values: Any) -> None: ...

    def write_all(self, values: Any) -> None:
        self.create(list(values.shape), None)
        self.put(_from(0, 0, values), values)

    def append(self, axis: int, position: int, step: Any) -> None: ...


def _from(axis: int, start: int, values: Any) -> tuple[slice, ...]:
    """The index of values that start at a place along one axis, and at 0 along the others."""
    starts = [start * (other == axis) for other in range(values.ndim)]
    return tuple(slice(at, at + length) for at, length in zip(starts, values.shape))


def _ends(index: tuple[slice, ...]) -> tuple[int, ...]:
    return tuple(part.stop for part in index)


class H5py(Library):
    def __init__(self, trial: Trial, target: str) -> None:
        import h5py

        self.h5py, self.target, self.dtype = h5py, target, trial.dtype
        with h5py.File(trial.location, "r") as file:
            self.chunks, stored, space = file[NAME].chunks, file[NAME].id.get_create_plist(), file.id.get_create_plist()
            self.filters = [stored.get_filter(place)[:3] for place in range(stored.get_nfilters())]
            is_paged = space.get_file_space_strategy()[0] == h5py.h5f.FSPACE_STRATEGY_PAGE
            self.pages = {"fs_strategy": "page", "fs_page_size": space.get_file_space_page_size()} if is_paged else {}

    def create(self, shape: list[int], grows: int | None) -> None:
        properties = self.h5py.h5p.create(self.h5py.h5p.DATASET_CREATE)
        for stage in self.filters:
            properties.set_filter(*stage)
        unlimited = _unlimited(shape, self.chunks, grows)
        most = tuple(None if axis in unlimited else length for axis, length in enumerate(shape)) if unlimited else None
        with self.h5py.File(self.target, "w-", **self.pages) as file:
            file.create_dataset(NAME, tuple(shape), self.dtype, chunks=self.chunks, maxshape=most, dcpl=properties)

    def put(self, index: tuple[slice, ...], values: Any) -> None:
        with self.h5py.File(self.target, "r+") as file:
            file[NAME][index] = values

    def append(self, axis: int, position: int, step: Any) -> None:
        with self.h5py.File(self.target, "r+") as file:
            array = file[NAME]
            array.resize(position + 1, axis)
            array[_from(axis, position, step)] = step


def _unlimited(shape: Any, chunks: Any, grows: int | None) -> list[int]:
    """In HDF5, only an axis that can grow may be shorter than its chunks."""
    return [axis for axis, chunk in enumerate(chunks or ()) if axis == grows or chunk > shape[axis]]


class Zarr(Library):
    """The array gets the copy's own metadata, so that no library chooses anything of its layout."""

    def __init__(self, trial: Trial, target: str) -> None:
        self.trial, self.target = trial, target
        self.version = int(trial.format[-1])
        names = ["zarr.json", "X/zarr.json"] if self.version == 3 else [".zgroup", "X/.zattrs", "X/.zarray"]
        self.documents = {name: json.loads(Path(trial.location, name).read_bytes()) for name in names}
        self.documents[names[0]].pop("consolidated_metadata", None)
        self.array = self.documents[names[-1]]

    def create(self, shape: list[int], grows: int | None) -> None:
        self.array["shape"] = shape
        os.makedirs(os.path.join(self.target, NAME))
        for name, document in self.documents.items():
            Path(self.target, name).write_text(json.dumps(document))


class ZarrPython(Zarr):
    def _open(self) -> Any:
        import zarr

        version = {} if zarr.__version__.startswith("2.") else {"zarr_format": self.version}
        return zarr.open_array(self.target, mode="r+", path=NAME, **version)

    def put(self, index: tuple[slice, ...], values: Any) -> None:
        self._open()[index] = values

    def append(self, axis: int, position: int, step: Any) -> None:
        self._open().append(step, axis)


class TensorStore(Zarr):
    def _open(self) -> Any:
        import tensorstore

        store = {"driver": "file", "path": f"{self.target}/{NAME}/"}
        context = {"data_copy_concurrency": {"limit": self.trial.workers}}
        spec = {"driver": "zarr3" if self.version == 3 else "zarr", "kvstore": store, "context": context}
        return tensorstore.open(spec, read=True, write=True).result()

    def put(self, index: tuple[slice, ...], values: Any) -> None:
        self._open()[index].write(values).result()

    def append(self, axis: int, position: int, step: Any) -> None:
        index = _from(axis, position, step)
        self._open().resize(exclusive_max=_ends(index), expand_only=True).result()[index].write(step).result()


def _dataset(values: Any) -> Any:
    import xarray

    return xarray.Dataset({NAME: ([f"dim_{axis}" for axis in range(values.ndim)], values)})


class XarrayZarr(ZarrPython):
    def __init__(self, trial: Trial, target: str) -> None:
        super().__init__(trial, target)
        if self.version == 2:
            # xarray would take it for "missing", and store it in place of each NaN.
            self.array["fill_value"] = None

    def write_all(self, values: Any) -> None:
        self.create(list(values.shape), None)
        _dataset(values).to_zarr(self.target, mode="a", zarr_format=self.version)

    def append(self, axis: int, position: int, step: Any) -> None:
        _dataset(step).to_zarr(self.target, append_dim=f"dim_{axis}", zarr_format=self.version)


class XarrayNetcdf(Library):
    """xarray cannot add to a variable of a netCDF file, so its users do that with netCDF4."""

    def __init__(self, trial: Trial, target: str) -> None:
        import xarray

        self.target, self.dtype = target, trial.dtype
        with xarray.open_dataset(trial.location, engine="netcdf4", decode_cf=False) as copy:
            self.layout = {key: value for key, value in copy[NAME].encoding.items() if key in NETCDF_LAYOUT}

    def _save(self, values: Any, grows: int | None) -> None:
        unlimited = [f"dim_{axis}" for axis in _unlimited(values.shape, self.layout.get("chunksizes"), grows)]
        encoding = {NAME: {**self.layout, "_FillValue": None}}
        _dataset(values).to_netcdf(self.target, engine="netcdf4", encoding=encoding, unlimited_dims=unlimited)

    def write_all(self, values: Any) -> None:
        self._save(values, None)

    def create(self, shape: list[int], grows: int | None) -> None:
        self._save(np.empty([0 if axis == grows else length for axis, length in enumerate(shape)], self.dtype), grows)

    def put(self, index: tuple[slice, ...], values: Any) -> None:
        import netCDF4

        with netCDF4.Dataset(self.target, "a") as file:
            file[NAME][index] = values

    def append(self, axis: int, position: int, step: Any) -> None:
        self.put(_from(axis, position, step), step)


def _library(reader: str, trial: Trial, target: str) -> Library:
    if trial.format == "hdf5":
        return XarrayNetcdf(trial, target) if reader == "xarray" else H5py(trial, target)
    if reader == "xarray":
        return XarrayZarr(trial, target)
    return TensorStore(trial, target) if reader == "tensorstore" else ZarrPython(trial, target)


def _new_objects_bytes(folder: str) -> int:
    """The size of the files that were written since the last call, which dated them all to 1970."""
    total = 0
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            found = os.stat(path)
            if found.st_mtime_ns:
                total += found.st_size
                os.utime(path, ns=(0, 0))
    return total


def _process_bytes() -> int | None:
    """What this process has written so far. Only Linux says."""
    try:
        with open("/proc/self/io") as counts:
            return next(int(line.split()[1]) for line in counts if line.startswith("wchar:"))
    except OSError:
        return None


class Writer:
    """Times one job. Making it does all that is not timed: loading the values, and writing those that come first."""

    def __init__(self, reader: str, trial: Trial, job: Job) -> None:
        assert trial.writing
        self.target, self.is_one_file = trial.writing["target"], trial.format == "hdf5"
        self.library = _library(reader, trial, self.target)
        self.values = np.fromfile(trial.writing["values"], trial.dtype).reshape(trial.writing["shape"])
        self.steps: list[tuple[int, Any]] = []
        if job.op == "append":
            start, first = trial.writing["start"], job.steps[0][job.axis][0]
            before, *steps = np.split(self.values, range(first - start, self.values.shape[job.axis]), job.axis)
            self.steps = list(enumerate(map(np.ascontiguousarray, steps), first))
            index = _from(job.axis, start, before)
            self.library.create(list(_ends(index)), job.axis)
            if before.size:
                self.library.put(index, before)
            _new_objects_bytes(self.target)

    def run(self, job: Job) -> Outcome:
        elapsed, objects_bytes, earlier_bytes = 0.0, 0, _process_bytes() if self.is_one_file else None
        for position, step in self.steps or [(0, self.values)]:
            started = time.perf_counter()
            if job.op == "append":
                self.library.append(job.axis, position, step)
            else:
                self.library.write_all(step)
            elapsed += time.perf_counter() - started
            objects_bytes += _new_objects_bytes(self.target)
        outcome = Outcome(elapsed, task_count=len(job.steps), bytes_written=None if self.is_one_file else objects_bytes)
        if earlier_bytes is not None:
            outcome.bytes_written = (_process_bytes() or 0) - earlier_bytes
        if isinstance(self.library, XarrayNetcdf) and job.op == "append":
            outcome.fallback = "netCDF4, since xarray cannot append to a netCDF file"
        return outcome

    def digest(self, job: Job) -> Digests:
        raise Failure("what was written is checked by chunkbench itself")
