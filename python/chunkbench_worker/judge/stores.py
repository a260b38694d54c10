"""Opens a `Dataset` for the second judge's views, with no package but h5py or zarr-python.

A local dataset is opened by its path. chunkbench serves any other through its gateway, an HTTP server on loopback, so
the judge needs neither fsspec nor credentials.
"""

from __future__ import annotations

import asyncio
import http.client
import io
import json
import os
import zipfile
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, suppress
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote, urlsplit

from .views import Unable, child

# libhdf5 makes many small reads near each other, so a served file is fetched and cached in blocks.
BLOCK_BYTES = 256 << 10
CACHED_BLOCKS = 32
ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")


def _request(method: str, url: str, headers: dict[str, str]) -> tuple[bytes, int] | None:
    """Asks the gateway. Returns the body and the `Content-Length`, or `None` if there is no such object."""
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request(method, parts.path, headers=headers)
        response = connection.getresponse()
        if response.status == 404:
            return None
        if response.status not in (200, 206, 416):
            raise Unable("a store refused a request")
        return response.read(), int(response.headers["Content-Length"])


def load_hdf5_plugins() -> None:
    """Registers hdf5plugin's filters with h5py, if that package is installed."""
    with suppress(ImportError):
        import hdf5plugin  # noqa: F401


class ServedObjects:
    """The objects of one dataset behind the gateway, which is `dataset/src/python/served.rs`.

    A dataset that is a single file has one object, whose key is empty.
    """

    def __init__(self, url: str) -> None:
        self.url = url

    def size(self, key: str) -> int | None:
        """Returns an object's size in bytes, or `None` if it does not exist."""
        reply = _request("HEAD", f"{self.url}/objects/{quote(key)}", {})
        return reply[1] if reply else None

    def get(self, key: str, part: slice = slice(None)) -> bytes | None:
        """Returns a range of an object, or `None` if it does not exist. A negative start counts from the end."""
        headers = {}
        if part.start is not None and part.start < 0:
            headers["Range"] = f"bytes={part.start}"
        elif part.start is not None:
            headers["Range"] = f"bytes={part.start}-{'' if part.stop is None else part.stop - 1}"
        reply = _request("GET", f"{self.url}/objects/{quote(key)}", headers)
        return reply[0] if reply else None

    def folders(self, key: str) -> list[str]:
        """Returns the names of the folders directly under a key."""
        reply = _request("GET", f"{self.url}/folders/{quote(key)}", {})
        if reply is None:
            raise Unable("a store cannot be listed")
        return list(json.loads(reply[0]))


class ZippedObjects:
    """The objects of a Zarr store in a zip file, with `get` and `folders` as in `ServedObjects`."""

    def __init__(self, file: Any) -> None:
        self.zip = zipfile.ZipFile(file)
        self.names = set(self.zip.namelist())
        # The store may be in a folder of the zip file. Its root is where the shallowest metadata is.
        metadata = (name for name in self.names if name.endswith(ZARR_METADATA))
        self.root = os.path.dirname(min(metadata, key=lambda name: name.count("/")))

    def get(self, key: str, part: slice = slice(None)) -> bytes | None:
        name = child(self.root, key)
        return self.zip.read(name)[part] if name in self.names else None

    def folders(self, key: str) -> list[str]:
        prefix = child(child(self.root, key).strip("/"), "")
        inside = (name[len(prefix) :] for name in self.names if name.startswith(prefix))
        return sorted({name.partition("/")[0] for name in inside if "/" in name})


class ServedFile(io.RawIOBase):
    """A read-only file object for a single file behind the gateway. Small reads come from a cache of blocks."""

    def __init__(self, objects: ServedObjects, size: int) -> None:
        self.size = size
        self.position = 0
        self.objects = objects
        self.block = lru_cache(CACHED_BLOCKS)(lambda number: self.fetch(number * BLOCK_BYTES, BLOCK_BYTES))

    def fetch(self, start: int, length: int) -> bytes:
        """Reads bytes from the gateway, without the cache."""
        return self.objects.get("", slice(start, start + length)) or b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.size}
        self.position = origins[whence] + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        number, start = divmod(self.position, BLOCK_BYTES)
        if start + len(buffer) <= BLOCK_BYTES:
            found = self.block(number)[start : start + len(buffer)]
        else:
            found = self.fetch(self.position, len(buffer))
        buffer[: len(found)] = found
        self.position += len(found)
        return len(found)


class Dataset:
    """An HDF5 file, a Zarr store or a zipped Zarr store, at a local path or at a URL of the gateway."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.served = ServedObjects(location) if location.startswith("http://") else None
        # `file_size` is `None` for a store that is a folder or a prefix.
        if self.served:
            self.file_size = self.served.size("")
        else:
            self.file_size = os.path.getsize(location) if os.path.isfile(location) else None
        first_bytes = None if self.file_size is None else self._first_bytes()
        # A netCDF-3 file counts as one too, since the same library opens it.
        self.is_hdf5 = self.file_size is not None and first_bytes != b"PK"
        self.is_netcdf3 = first_bytes == b"CD"

    def _first_bytes(self) -> bytes | None:
        """Returns the file's first two bytes, which are `PK` in a zip file."""
        if self.served:
            return self.served.get("", slice(0, 2))
        with open(self.location, "rb") as file:
            return file.read(2)

    def file(self) -> Any:
        """Returns what h5py or zipfile can open: a local file's path, or a file object for a served one."""
        return ServedFile(self.served, self.file_size or 0) if self.served else self.location

    def has_zarr_node(self, path: str) -> bool:
        """Returns whether a group or an array has its own metadata, whatever the consolidated metadata says."""
        keys = [child(path, name) for name in ZARR_METADATA]
        if self.served and self.file_size is None:
            return any(self.served.size(key) is not None for key in keys)
        return any(os.path.isfile(os.path.join(self.location, key)) for key in keys)

    @cached_property
    def zarr_store(self) -> Any:
        """The dataset as a store of the installed zarr-python, version 2 or 3."""
        import zarr

        objects = self.served if self.file_size is None else ZippedObjects(self.file())
        if not zarr.__version__.startswith("2."):
            return _zarr3_store(objects) if objects else zarr.storage.LocalStore(self.location, read_only=True)
        store = _zarr2_store(objects) if objects else zarr.storage.DirectoryStore(self.location)
        if "zarr.json" in store:
            raise Unable(f"zarr-python {zarr.__version__} cannot read Zarr v3")
        return store

    def root(self) -> Any:
        """Opens the top group or array, with h5py or zarr-python."""
        if not self.is_hdf5:
            import zarr

            return zarr.open(self.zarr_store, mode="r")
        import h5py

        load_hdf5_plugins()
        return h5py.File(self.file(), "r")


def _zarr2_store(objects: ServedObjects | ZippedObjects) -> Any:
    """Wraps objects in a read-only store of zarr-python 2."""
    import zarr

    class Store(zarr.storage.Store):  # type: ignore[misc]
        """Has only the methods that reading needs. The others raise `NotImplementedError`."""

        def __getitem__(self, key: str) -> bytes:
            found = objects.get(key)
            if found is None:
                raise KeyError(key)
            return found

        def listdir(self, path: str = "") -> list[str]:
            return objects.folders(path)

        def __iter__(self) -> Iterator[str]:
            raise NotImplementedError

        __len__ = __setitem__ = __delitem__ = __iter__

    return Store()


def _zarr3_store(objects: ServedObjects | ZippedObjects) -> Any:
    """Wraps objects in a read-only store of zarr-python 3."""
    from zarr.abc.store import Store as Base

    class Store(Base):  # type: ignore[misc]
        """Has only the methods that reading needs. The others raise `NotImplementedError`."""

        supports_listing = True
        supports_writes = supports_deletes = supports_partial_writes = False

        async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
            if hasattr(byte_range, "suffix"):
                part = slice(-byte_range.suffix, None)
            elif hasattr(byte_range, "offset"):
                part = slice(byte_range.offset, None)
            else:
                part = slice(byte_range.start, byte_range.end) if byte_range else slice(None)
            found = await asyncio.to_thread(objects.get, key, part)
            return None if found is None else prototype.buffer.from_bytes(found)

        async def get_partial_values(self, prototype: Any, key_ranges: Any) -> list[Any]:
            return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

        async def exists(self, key: str) -> bool:
            return await asyncio.to_thread(objects.get, key, slice(0, 1)) is not None

        async def list_dir(self, prefix: str) -> AsyncIterator[str]:
            for name in await asyncio.to_thread(objects.folders, prefix):
                yield name

        def __eq__(self, other: object) -> bool:
            return self is other

        def _refuse(self, *_: Any) -> Any:
            raise NotImplementedError

        set = set_partial_values = delete = list_prefix = _refuse

    # The base class also demands a method `list`. It is added here, since in the class it would hide the built-in type.
    return type("ReadOnlyStore", (Store,), {"list": Store._refuse})(read_only=True)
