"""What may stand for INPUT. An array in memory becomes a temporary Zarr v3 group, which needs only NumPy to write."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Union

from ._flags import address
from ._outcomes import Error

if TYPE_CHECKING:
    import numpy


class InMemory(Protocol):
    """A NumPy array or a SciPy sparse matrix."""

    @property
    def shape(self) -> Any: ...


Input = Union[str, "os.PathLike[str]", InMemory]

# A chunk is copied to be written, so this bounds the memory that writing takes.
_CHUNK_BYTES = 1 << 20


class Dataset:
    """Its address is valid for as long as this object lives."""

    def __init__(self, given: Input) -> None:
        if isinstance(given, (str, os.PathLike)):
            self.address = address(given)
            return
        folder = tempfile.mkdtemp(prefix="chunkbench-array-")
        remove = weakref.finalize(self, _remove, folder, os.getpid())
        self.address = os.path.join(folder, "array.zarr")
        try:
            _write(Path(self.address), given)
        except BaseException as error:
            remove()
            if isinstance(error, OSError):
                raise Error(f"cannot write the array: {error}", "set TMPDIR to a folder with room for it") from error
            raise


def _remove(folder: str, owner: int) -> None:
    # A forked child has a copy of the object, and must leave the folder to its parent.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _write(root: Path, given: Any) -> None:
    # A program that has one of these objects has imported its library.
    np, sparse = sys.modules.get("numpy"), sys.modules.get("scipy.sparse")
    _node(root, node_type="group")
    if np and isinstance(given, np.ndarray):
        if np.ma.isMaskedArray(given):
            raise Error("a masked array would lose its mask", "pass array.filled(VALUE)")
        _array(root / "X", np.asarray(given))
    elif sparse and sparse.issparse(given) and given.ndim == 2:
        matrix = given if given.format == "csc" else given.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        encoding = {"encoding-type": f"{matrix.format}_matrix", "encoding-version": "0.1.0"}
        _node(root / "X", node_type="group", attributes={**encoding, "shape": list(map(int, matrix.shape))})
        for part in ("data", "indices", "indptr"):
            _array(root / "X" / part, getattr(matrix, part))
    else:
        raise Error(
            f"INPUT cannot be a {type(given).__name__}", "give a path, a URL, a NumPy array or a SciPy sparse matrix"
        )


def _node(folder: Path, **fields: object) -> None:
    folder.mkdir()
    (folder / "zarr.json").write_text(json.dumps({"zarr_format": 3, **fields}))


def _array(folder: Path, values: numpy.ndarray[Any, Any]) -> None:
    import numpy

    if values.dtype.kind not in "iuf" or values.itemsize > 8 or values.ndim == 0:
        raise Error(
            f"INPUT is an array of {values.dtype} with the shape {values.shape}",
            "give integers or floats on at least one axis",
        )
    chunks: list[int] = []
    room = _CHUNK_BYTES // values.itemsize
    for length in reversed(values.shape):
        chunks.insert(0, max(1, min(length, room)))
        room //= chunks[0]
    _node(
        folder,
        node_type="array",
        shape=values.shape,
        data_type=values.dtype.name,
        fill_value=0,
        chunk_grid={"name": "regular", "configuration": {"chunk_shape": chunks}},
        chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
        codecs=[{"name": "bytes", "configuration": {"endian": "little"}}],
    )
    for place in itertools.product(*(range(-(-length // step)) for length, step in zip(values.shape, chunks))):
        part = values[tuple(slice(at * step, (at + 1) * step) for at, step in zip(place, chunks))]
        chunk = numpy.zeros(chunks, values.dtype.newbyteorder("<"))
        chunk[tuple(map(slice, part.shape))] = part
        (folder / ".".join(["c", *map(str, place)])).write_bytes(chunk.tobytes())
