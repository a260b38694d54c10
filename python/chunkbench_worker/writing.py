"""Times the workloads `write_all` and `append`, through the `Writer` that `serve.py` makes for each sample.

chunkbench has written a scratch copy in the case's layout, at the trial's location. A library takes the layout from
that copy, and writes a new array at `target`, which chunkbench then checks.
"""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from .protocol import Digests, Failure, Job, Outcome, Trial

# The array's name, both in the scratch copy and in what is written.
NAME = "X"
# The keys of xarray's `encoding` that describe a netCDF variable's layout.
NETCDF_LAYOUT = ("chunksizes", "contiguous", "zlib", "complevel", "shuffle")


class Library(Protocol):
    """How one library writes. Each call opens the dataset and closes it again, as a daily job does."""

    def create(self, shape: list[int], growing_axis: int | None) -> None:
        """Makes an array with no values, which can grow along `growing_axis`."""

    def put(self, index: tuple[slice, ...], values: Any) -> None:
        """Writes values into the existing array."""

    def write_all(self, values: Any) -> None:
        """Makes the array, and writes all of it."""
        self.create(list(values.shape), None)
        self.put(_index_at(0, 0, values), values)

    def append(self, axis: int, position: int, step: Any) -> None:
        """Grows the array by one along `axis`, and writes `step` at the new `position`."""


def _index_at(axis: int, start: int, values: Any) -> tuple[slice, ...]:
    """Returns the index that places `values` at `start` along one axis, and at 0 along the others."""
    starts = [start if other == axis else 0 for other in range(values.ndim)]
    return tuple(slice(at, at + length) for at, length in zip(starts, values.shape))


class H5py(Library):
    """Writes HDF5 with h5py, with the chunks, the filters and the pages of the scratch copy."""

    def __init__(self, trial: Trial, target: str) -> None:
        import h5py

        self.h5py = h5py
        self.target = target
        self.dtype = trial.dtype
        with h5py.File(trial.location, "r") as file:
            self.chunks = file[NAME].chunks
            array_properties = file[NAME].id.get_create_plist()
            file_properties = file.id.get_create_plist()
            # Each filter's code, flags and options, without its name.
            self.filters = [array_properties.get_filter(at)[:3] for at in range(array_properties.get_nfilters())]
            self.page_options = {}
            if file_properties.get_file_space_strategy()[0] == h5py.h5f.FSPACE_STRATEGY_PAGE:
                self.page_options = {"fs_strategy": "page", "fs_page_size": file_properties.get_file_space_page_size()}

    def create(self, shape: list[int], growing_axis: int | None) -> None:
        properties = self.h5py.h5p.create(self.h5py.h5p.DATASET_CREATE)
        for stage in self.filters:
            properties.set_filter(*stage)
        unlimited = _unlimited_axes(shape, self.chunks, growing_axis)
        maxshape = None
        if unlimited:
            maxshape = tuple(None if axis in unlimited else length for axis, length in enumerate(shape))
        with self.h5py.File(self.target, "w-", **self.page_options) as file:
            file.create_dataset(NAME, tuple(shape), self.dtype, chunks=self.chunks, maxshape=maxshape, dcpl=properties)

    def put(self, index: tuple[slice, ...], values: Any) -> None:
        with self.h5py.File(self.target, "r+") as file:
            file[NAME][index] = values

    def append(self, axis: int, position: int, step: Any) -> None:
        with self.h5py.File(self.target, "r+") as file:
            array = file[NAME]
            array.resize(position + 1, axis)
            array[_index_at(axis, position, step)] = step


def _unlimited_axes(shape: Any, chunks: Any, growing_axis: int | None) -> list[int]:
    """Returns the axes to make unlimited: the growing one, and any shorter than its chunks, as HDF5 requires."""
    return [axis for axis, chunk in enumerate(chunks or ()) if axis == growing_axis or chunk > shape[axis]]


class Zarr(Library):
    """The base of the Zarr writers. It creates the array from the scratch copy's metadata, so no library picks a
    layout.
    """

    def __init__(self, trial: Trial, target: str) -> None:
        self.trial = trial
        self.target = target
        self.version = int(trial.format[-1])
        # The group's metadata comes first, and the array's last.
        names = ["zarr.json", "X/zarr.json"] if self.version == 3 else [".zgroup", "X/.zattrs", "X/.zarray"]
        self.documents = {name: json.loads(Path(trial.location, name).read_bytes()) for name in names}
        self.documents[names[0]].pop("consolidated_metadata", None)
        self.array_metadata = self.documents[names[-1]]

    def create(self, shape: list[int], growing_axis: int | None) -> None:
        self.array_metadata["shape"] = shape
        os.makedirs(os.path.join(self.target, NAME))
        for name, document in self.documents.items():
            Path(self.target, name).write_text(json.dumps(document))


class ZarrPython(Zarr):
    """Writes Zarr with zarr-python 2 or 3."""

    def _open(self) -> Any:
        import zarr

        version = {} if zarr.__version__.startswith("2.") else {"zarr_format": self.version}
        return zarr.open_array(self.target, mode="r+", path=NAME, **version)

    def put(self, index: tuple[slice, ...], values: Any) -> None:
        self._open()[index] = values

    def append(self, axis: int, position: int, step: Any) -> None:
        self._open().append(step, axis)


class TensorStore(Zarr):
    """Writes Zarr with TensorStore."""

    def _open(self) -> Any:
        import tensorstore

        store = {"driver": "file", "path": f"{self.target}/{NAME}/"}
        context = {"data_copy_concurrency": {"limit": self.trial.workers}}
        spec = {"driver": "zarr3" if self.version == 3 else "zarr", "kvstore": store, "context": context}
        return tensorstore.open(spec, read=True, write=True).result()

    def put(self, index: tuple[slice, ...], values: Any) -> None:
        self._open()[index].write(values).result()

    def append(self, axis: int, position: int, step: Any) -> None:
        index = _index_at(axis, position, step)
        grown = self._open().resize(exclusive_max=[part.stop for part in index], expand_only=True).result()
        grown[index].write(step).result()


def _xarray_dataset(values: Any) -> Any:
    """Wraps values in an xarray dataset of one variable, whose axes are `dim_0`, `dim_1` and so on."""
    import xarray

    return xarray.Dataset({NAME: ([f"dim_{axis}" for axis in range(values.ndim)], values)})


class XarrayZarr(ZarrPython):
    """Writes and appends to Zarr with xarray's `to_zarr`."""

    def __init__(self, trial: Trial, target: str) -> None:
        super().__init__(trial, target)
        if self.version == 2:
            # In Zarr v2, xarray takes the fill value to mean "missing", and would store it in place of each NaN.
            self.array_metadata["fill_value"] = None

    def write_all(self, values: Any) -> None:
        self.create(list(values.shape), None)
        _xarray_dataset(values).to_zarr(self.target, mode="a", zarr_format=self.version)

    def append(self, axis: int, position: int, step: Any) -> None:
        _xarray_dataset(step).to_zarr(self.target, append_dim=f"dim_{axis}", zarr_format=self.version)


class XarrayNetcdf(Library):
    """Writes netCDF with xarray. It appends with netCDF4, as users must, since xarray cannot add to a variable."""

    def __init__(self, trial: Trial, target: str) -> None:
        import xarray

        self.target = target
        self.dtype = trial.dtype
        with xarray.open_dataset(trial.location, engine="netcdf4", decode_cf=False) as copy:
            self.layout = {key: value for key, value in copy[NAME].encoding.items() if key in NETCDF_LAYOUT}

    def _save(self, values: Any, growing_axis: int | None) -> None:
        """Writes a new file that holds these values, in the scratch copy's layout."""
        unlimited = [
            f"dim_{axis}" for axis in _unlimited_axes(values.shape, self.layout.get("chunksizes"), growing_axis)
        ]
        encoding = {NAME: {**self.layout, "_FillValue": None}}
        _xarray_dataset(values).to_netcdf(self.target, engine="netcdf4", encoding=encoding, unlimited_dims=unlimited)

    def write_all(self, values: Any) -> None:
        self._save(values, None)

    def create(self, shape: list[int], growing_axis: int | None) -> None:
        empty_shape = [0 if axis == growing_axis else length for axis, length in enumerate(shape)]
        self._save(np.empty(empty_shape, self.dtype), growing_axis)

    def put(self, index: tuple[slice, ...], values: Any) -> None:
        import netCDF4

        with netCDF4.Dataset(self.target, "a") as file:
            file[NAME][index] = values

    def append(self, axis: int, position: int, step: Any) -> None:
        self.put(_index_at(axis, position, step), step)


def _choose_library(reader: str, trial: Trial, target: str) -> Library:
    """Returns the library that writes the trial's format for this reader."""
    if trial.format == "hdf5":
        return XarrayNetcdf(trial, target) if reader == "xarray" else H5py(trial, target)
    if reader == "xarray":
        return XarrayZarr(trial, target)
    return TensorStore(trial, target) if reader == "tensorstore" else ZarrPython(trial, target)


def _newly_written_bytes(folder: str) -> int:
    """Returns the size of the files in a folder that were written since the last call.

    Each file that is counted gets a modification time of 0, which marks it until it is written again.
    """
    total = 0
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            found = os.stat(path)
            if found.st_mtime_ns:
                total += found.st_size
                os.utime(path, ns=(0, 0))
    return total


def _bytes_written_by_process() -> int | None:
    """Returns how many bytes this process has written so far, or `None` if this is not Linux."""
    try:
        with open("/proc/self/io") as counts:
            return next(int(line.split()[1]) for line in counts if line.startswith("wchar:"))
    except OSError:
        return None


class Writer:
    """Times one job that writes. The constructor does the untimed part: it loads the values, and prepares an append."""

    def __init__(self, reader: str, trial: Trial, job: Job) -> None:
        assert trial.writing
        self.target = trial.writing["target"]
        self.is_one_file = trial.format == "hdf5"
        self.library = _choose_library(reader, trial, self.target)
        self.values = np.fromfile(trial.writing["values"], trial.dtype).reshape(trial.writing["shape"])
        # For `append`: the position and the values of each step that is to be timed.
        self.steps: list[tuple[int, Any]] = []
        if job.op == "append":
            # The values begin at `start` along the axis. Those before the first timed step are written now.
            start = trial.writing["start"]
            first_timed = job.steps[0][job.axis][0]
            cuts = range(first_timed - start, self.values.shape[job.axis])
            earlier, *steps = np.split(self.values, cuts, job.axis)
            self.steps = list(enumerate(map(np.ascontiguousarray, steps), first_timed))
            index = _index_at(job.axis, start, earlier)
            self.library.create([part.stop for part in index], job.axis)
            if earlier.size:
                self.library.put(index, earlier)
            # Mark these files, so that `run` does not count them.
            _newly_written_bytes(self.target)

    def run(self, job: Job) -> Outcome:
        """Times the writes, and counts their bytes: Zarr's new files, or for HDF5 all that the process wrote."""
        elapsed = 0.0
        objects_bytes = 0
        earlier_bytes = _bytes_written_by_process() if self.is_one_file else None
        for position, step in self.steps or [(0, self.values)]:
            started = time.perf_counter()
            if job.op == "append":
                self.library.append(job.axis, position, step)
            else:
                self.library.write_all(step)
            elapsed += time.perf_counter() - started
            objects_bytes += _newly_written_bytes(self.target)
        outcome = Outcome(elapsed, task_count=len(job.steps), bytes_written=None if self.is_one_file else objects_bytes)
        if earlier_bytes is not None:
            outcome.bytes_written = (_bytes_written_by_process() or 0) - earlier_bytes
        if isinstance(self.library, XarrayNetcdf) and job.op == "append":
            outcome.fallback = "netCDF4, since xarray cannot append to a netCDF file"
        return outcome

    def digest(self, job: Job) -> Digests:
        raise Failure("what was written is checked by chunkbench itself")
