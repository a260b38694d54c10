"""Answers the request `choose`, for `--chunks auto` and `--shards auto`: which layout would the library pick?"""

from __future__ import annotations

import io
from typing import Any


def choose(format: str, shape: list[int], dtype: str, chunks: list[int] | None, sharded: bool) -> dict[str, Any]:
    """Returns the `chunks` and `shards` that h5py or zarr-python gives to an empty array, which is made in memory.

    If `chunks` is given, only the shards are left to the library.
    """
    if format == "hdf5":
        import h5py

        with h5py.File(io.BytesIO(), "w") as file:
            return {"chunks": file.create_dataset("X", tuple(shape), dtype, chunks=True).chunks}
    import zarr

    if zarr.__version__.startswith("2."):
        return {"chunks": zarr.create(tuple(shape), chunks=chunks or True, dtype=dtype).chunks}
    array = zarr.create_array(
        zarr.storage.MemoryStore(),
        shape=tuple(shape),
        dtype=dtype,
        chunks=tuple(chunks) if chunks else "auto",
        shards="auto" if sharded else None,
        zarr_format=int(format[-1]),
    )
    return {"chunks": array.chunks, "shards": array.shards}
