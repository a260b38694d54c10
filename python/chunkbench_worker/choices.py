"""The chunks and shards that h5py and zarr-python choose by themselves, found by making an empty array in memory."""

from __future__ import annotations

import io
from typing import Any


def choose(format: str, shape: list[int], dtype: str, chunks: list[int] | None, sharded: bool) -> dict[str, Any]:
    """`chunks` are None where the library is to choose them."""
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
