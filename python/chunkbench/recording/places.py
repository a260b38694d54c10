"""Finds the dataset and the array behind an object of h5py, zarr-python, netCDF4, xarray, anndata or TensorStore.

The recorder's patches call these functions to say in the log what was read. An address is an absolute path, a URL, or a
type's name in angle brackets where neither is known.
"""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache
from typing import Any, NamedTuple


class Place(NamedTuple):
    """Where an array is stored, and its shape."""

    # The address of the file or the store.
    dataset: str
    # The array's path within the dataset.
    path: str
    shape: Any


# For each of obstore's cloud stores: the scheme of its URLs, and the key of the bucket's name in its configuration.
OBSTORE_BUCKETS = {"S3Store": ("s3", "bucket"), "GCSStore": ("gs", "bucket"), "AzureStore": ("az", "container_name")}
# The scheme of the URLs of each of TensorStore's cloud drivers.
TENSORSTORE_SCHEMES = {"s3": "s3", "gcs": "gs"}

# The address of each HDF5 file at the time that it was opened, by the name that libhdf5 knows it under.
hdf5_files: dict[str, str] = {}


def address(name: Any) -> str:
    """Returns a path made absolute, or a URL without the parts that could be a password or a signature."""
    text = os.fsdecode(name)
    if "://" not in text:
        return _real_path(os.getcwd(), text)
    # The password is removed first, since it may hold a `?` or a `#`.
    text = re.sub(r"://[^/]*@", "://", text)
    without_query = text.partition("?")[0].partition("#")[0]
    # Of a chained fsspec URL, such as `simplecache::s3://bucket/key`, only the last link counts.
    scheme, _, rest = without_query.rpartition("://")
    scheme = scheme.rpartition("::")[2]
    return address(rest) if scheme == "file" else f"{scheme}://{rest}".rstrip("/")


@lru_cache(maxsize=1024)
def _real_path(folder: str, path: str) -> str:
    """Resolves a path from a working folder. The answer is cached, since resolving asks the file system."""
    return os.path.realpath(os.path.join(folder, path))


def of_file(file: Any) -> str:
    """Returns the address of a path, or of an open file object."""
    if isinstance(file, (str, bytes, os.PathLike)):
        return address(file)
    name = getattr(file, "full_name", None) or getattr(file, "name", None)
    return address(name) if isinstance(name, str) else f"<{type(file).__name__}>"


def hdf5_name(element: Any) -> str:
    """Returns the name under which libhdf5 knows the file of an h5py object."""
    return os.fsdecode(sys.modules["h5py"].h5f.get_name(element.id))


def _of_hdf5_name(name: str) -> str:
    """Returns the address of the file that libhdf5 knows under this name."""
    # libhdf5 knows an open file object by its `repr`, which may hold a whole URL.
    return hdf5_files.get(name) or ("<file>" if name.startswith("<") else address(name))


def _of_obstore(store: Any) -> str:
    """Returns the address of one of obstore's stores. Of its configuration, only the bucket's name is looked at."""
    kind = type(store).__name__
    if kind == "HTTPStore":
        return address(store.url)
    if kind == "LocalStore":
        return address(store.prefix or "/")
    if kind not in OBSTORE_BUCKETS:
        return f"<{kind}>"
    scheme, bucket_key = OBSTORE_BUCKETS[kind]
    return address(f"{scheme}://{store.config[bucket_key]}/{store.prefix or ''}")


def _of_store(store: Any) -> str:
    """Returns the address of a zarr-python store, looking through stores that only wrap another."""
    while hasattr(store, "_store") and not hasattr(store, "path"):
        store = store._store
    if type(getattr(store, "store", None)).__module__.startswith("obstore"):
        return _of_obstore(store.store)
    if hasattr(store, "fs"):
        return address(store.fs.unstrip_protocol(store.path))
    path = getattr(store, "root", None) or getattr(store, "path", None)
    return address(path) if isinstance(path, (str, os.PathLike)) else f"<{type(store).__name__}>"


def of_element(element: Any, shape: Any = None) -> Place:
    """Returns the place of an h5py or zarr-python array, or of a group if `shape` is given."""
    shape = element.shape if shape is None else shape
    is_h5py = hasattr(element, "id")
    if is_h5py:
        return Place(_of_hdf5_name(hdf5_name(element)), os.fsdecode(element.name or ""), shape)
    store = getattr(element, "chunk_store", None) or element.store
    return Place(_of_store(store), element.path, shape)


def of_variable(variable: Any) -> Place:
    """Returns the place of a netCDF4 variable."""
    group = variable.group()
    return Place(address(group.filepath()), f"{group.path.rstrip('/')}/{variable.name}", variable.shape)


def of_backend(array: Any) -> Place:
    """Returns the place of an xarray backend array, the object through which xarray reads a variable.

    Nothing in netCDF is called, since that library is not thread-safe and other threads may be using it.
    """
    is_zarr = not hasattr(array, "datastore")
    if is_zarr:
        return of_element(array.get_array())
    store = array.datastore
    group = (store._group or "").rstrip("/")
    return Place(_of_hdf5_name(store._filename), f"{group}/{array.variable_name}", array.shape)


def of_sparse(matrix: Any) -> Place:
    """Returns the place of a sparse matrix that anndata reads from disk."""
    return of_element(matrix.group, matrix.shape)


def of_tensorstore(view: Any) -> Place:
    """Returns the place of the Zarr array behind a TensorStore view. Raises `ValueError` for any other driver."""
    spec = view.spec().to_json()
    # `astype` wraps the array in this driver, and keeps its axes.
    if spec["driver"] == "cast":
        spec = spec["base"]
    if spec["driver"] not in ("zarr", "zarr2", "zarr3"):
        raise ValueError("not a Zarr array")
    kvstore = spec["kvstore"]
    if kvstore["driver"] == "file":
        dataset = address(kvstore["path"])
    elif kvstore["driver"] in TENSORSTORE_SCHEMES:
        dataset = address(f"{TENSORSTORE_SCHEMES[kvstore['driver']]}://{kvstore['bucket']}/{kvstore.get('path', '')}")
    elif kvstore["driver"] == "http":
        dataset = address(view.kvstore.url)
    else:
        dataset = f"<{kvstore['driver']}>"
    # TensorStore opens an array by its own address, and knows of no group around it.
    return Place(dataset, "", spec["metadata"]["shape"])
