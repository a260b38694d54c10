"""Turns the `input` of a function in `_verbs.py` into a path or a URL that the command can open.

An array in memory is written to a temporary Zarr v3 group, which takes no library but NumPy.
"""

from __future__ import annotations

import itertools
import json
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Union

from ._flags import path_argument
from ._outcomes import Error
from ._sources import source_of

if TYPE_CHECKING:
    import numpy


class InMemory(Protocol):
    """A NumPy array, a SciPy sparse matrix, a backed AnnData or a `zarr.Array`."""

    @property
    def shape(self) -> Any: ...


class OpenDataset(Protocol):
    """An xarray Dataset."""

    @property
    def data_vars(self) -> Any: ...


_Path = Union[str, "os.PathLike[str]"]
Input = Union[_Path, Sequence[_Path], InMemory, OpenDataset]

# A chunk is copied to be written, so this bounds the memory that writing takes.
_CHUNK_BYTES = 1 << 20


class Dataset:
    """A dataset at `addresses`. The temporary copy of an array in memory is deleted with this object."""

    def __init__(self, given: Input) -> None:
        paths: Any = given if isinstance(given, (list, tuple)) else [source_of(given) or given]
        if paths and all(isinstance(path, (str, os.PathLike)) for path in paths):
            self.addresses = [path_argument(path) for path in paths]
            return
        folder = tempfile.mkdtemp(prefix="chunkbench-array-")
        remove = weakref.finalize(self, remove_temporary_folder, folder, os.getpid())
        self.addresses = [os.path.join(folder, "array.zarr")]
        try:
            _write_group(Path(self.addresses[0]), given)
        except BaseException as error:
            remove()
            if isinstance(error, OSError):
                raise Error(f"cannot write the array: {error}", "set TMPDIR to a folder with room for it") from error
            raise


def remove_temporary_folder(folder: str, owner: int) -> None:
    """Deletes a folder, unless this is a forked child of the process `owner`, which still needs the folder."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _write_group(root: Path, given: Any) -> None:
    """Writes a NumPy array or a SciPy matrix as `X` in a new Zarr group. A matrix gets AnnData's encoding."""
    # A program that has one of these objects has imported its library.
    np = sys.modules.get("numpy")
    sparse = sys.modules.get("scipy.sparse")
    _write_metadata(root, node_type="group")
    if np and isinstance(given, np.ndarray):
        if np.ma.isMaskedArray(given):
            raise Error("a masked array would lose its mask", "pass array.filled(VALUE)")
        _write_array(root / "X", np.asarray(given))
    elif sparse and sparse.issparse(given) and given.ndim == 2:
        matrix = given if given.format == "csc" else given.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        encoding = {"encoding-type": f"{matrix.format}_matrix", "encoding-version": "0.1.0"}
        _write_metadata(root / "X", node_type="group", attributes={**encoding, "shape": list(map(int, matrix.shape))})
        for part in ("data", "indices", "indptr"):
            _write_array(root / "X" / part, getattr(matrix, part))
    else:
        raise Error(
            f"INPUT cannot be a {type(given).__name__}",
            "give paths or URLs, a dataset that xarray, anndata or zarr has opened, a NumPy array or a SciPy matrix",
        )


def _write_metadata(folder: Path, **fields: object) -> None:
    """Makes the folder of a Zarr group or array, with these fields in its `zarr.json`."""
    folder.mkdir()
    (folder / "zarr.json").write_text(json.dumps({"zarr_format": 3, **fields}))


def _write_array(folder: Path, values: numpy.ndarray[Any, Any]) -> None:
    """Writes an uncompressed Zarr array, in chunks that are filled along the last axis first."""
    import numpy

    if values.dtype.kind not in "iuf" or values.itemsize > 8 or values.ndim == 0:
        raise Error(
            f"INPUT is an array of {values.dtype} with the shape {values.shape}",
            "give integers or floats on at least one axis",
        )
    chunks: list[int] = []
    values_left = _CHUNK_BYTES // values.itemsize
    for length in reversed(values.shape):
        chunks.insert(0, max(1, min(length, values_left)))
        values_left //= chunks[0]
    _write_metadata(
        folder,
        node_type="array",
        shape=values.shape,
        data_type=values.dtype.name,
        fill_value=0,
        chunk_grid={"name": "regular", "configuration": {"chunk_shape": chunks}},
        chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
        codecs=[{"name": "bytes", "configuration": {"endian": "little"}}],
    )
    chunk_counts = [(length + step - 1) // step for length, step in zip(values.shape, chunks)]
    for chunk_index in itertools.product(*map(range, chunk_counts)):
        part = values[tuple(slice(at * step, (at + 1) * step) for at, step in zip(chunk_index, chunks))]
        # Zarr stores a chunk at the array's edge at full size, so the rest is padded with zeros.
        chunk = numpy.zeros(chunks, values.dtype.newbyteorder("<"))
        chunk[tuple(map(slice, part.shape))] = part
        (folder / ".".join(["c", *map(str, chunk_index)])).write_bytes(chunk.tobytes())
