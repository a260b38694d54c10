"""Opens a trial's HDF5 file or Zarr store, for the readers that use h5py or zarr-python.

The location is a path, an `s3://` URL, or the URL of chunkbench's HTTP gateway, which counts and slows requests. What a
function adds to `resources` is closed after the sample.
"""

from __future__ import annotations

import configparser
import os
import re
from contextlib import ExitStack
from functools import cache
from typing import Any

from .protocol import Settings, Skip, Trial

# fsspec's own defaults differ between HTTP and S3, and the gateway has to stand in for S3.
FILE_CACHE = "blockcache"
FILE_BLOCK_BYTES = 5 << 20
# The reader `native` has a page buffer of this size too. Without one, the pages of a paged file save no request.
PAGE_BUFFER_BYTES = 64 << 20


def aws_profile() -> str:
    """Returns the name of the AWS profile that the environment selects."""
    return os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE") or "default"


@cache
def s3_server() -> tuple[str | None, str]:
    """Returns the S3 endpoint, which is `None` for AWS itself, and the region.

    Both are looked up as the AWS CLI does, since TensorStore would miss an endpoint in a profile.
    """
    config = configparser.RawConfigParser(strict=False)
    config.read(os.path.expanduser(os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config"))
    section = next(filter(config.has_section, [f"profile {aws_profile()}", aws_profile()]), None)
    profile = dict(config[section]) if section else {}
    s3_service = config.get(f"services {profile.get('services')}", "s3", fallback="")
    service_endpoint = re.search(r"endpoint_url\s*=\s*(\S+)", s3_service)
    endpoint = (
        os.environ.get("AWS_ENDPOINT_URL_S3")
        or os.environ.get("AWS_ENDPOINT_URL")
        or (service_endpoint[1] if service_endpoint else None)
        or profile.get("endpoint_url")
    )
    ignore = os.environ.get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") or profile.get("ignore_configured_endpoint_urls", "")
    if not endpoint or ignore.lower() == "true":
        endpoint = None
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or profile.get("region")
    return endpoint, region or "us-east-1"


def storage_options(location: str, settings: Settings) -> dict[str, Any]:
    """Returns fsspec's options for a location. They hold no keys, since Dask sends them to its workers."""
    if not location.startswith("s3://"):
        return {}
    endpoint, region = s3_server()
    server = {"endpoint_url": endpoint, "region_name": region}
    return {"anon": settings.anonymous, "requester_pays": settings.requester_pays, "client_kwargs": server}


def hdf5_file(trial: Trial, settings: Settings, resources: ExitStack) -> tuple[Any, dict[str, str]]:
    """Returns a local file's path or a remote file's fsspec object, and the cache settings to record."""
    file: Any = trial.location
    caches: dict[str, str] = {}
    if trial.remote:
        import fsspec

        filesystem = fsspec.filesystem(file.partition(":")[0], **storage_options(file, settings))
        # What an earlier sample learnt of the file's size would save this one a request.
        filesystem.invalidate_cache()
        file = resources.enter_context(filesystem.open(file, "rb", block_size=FILE_BLOCK_BYTES, cache_type=FILE_CACHE))
        caches |= {"fsspec_cache": FILE_CACHE, "fsspec_block_size": str(FILE_BLOCK_BYTES)}
    return file, caches


def open_hdf5(trial: Trial, settings: Settings, resources: ExitStack) -> tuple[Any, dict[str, str]]:
    """Returns the trial's h5py dataset, or the group of its sparse matrix, and the cache settings to record."""
    import h5py

    file, caches = hdf5_file(trial, settings, resources)
    caches["hdf5"] = h5py.version.hdf5_version
    # anndata opens a file by itself, with no page buffer.
    page = trial.hdf5_page if settings.reader == "h5py" else None
    options = {"page_buf_size": max(page, PAGE_BUFFER_BYTES)} if page else {}
    root = resources.enter_context(h5py.File(file, "r", **options))
    if page:
        caches["hdf5_page_buffer"] = str(root.id.get_access_plist().get_page_buffer_size()[0])
    caches["hdf5_chunk_cache"] = str(root.id.get_access_plist().get_cache()[2])
    element = root[trial.array]
    if isinstance(element, h5py.Dataset):
        properties = element.id.get_create_plist()
        for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise Skip(f"h5py lacks the HDF5 filter {code}", "hdf5plugin may have it: pip install hdf5plugin")
    return element, caches


def zarr_store(trial: Trial, settings: Settings, resources: ExitStack) -> Any:
    """Returns a local folder's path, or else a store of zarr-python 2 or 3."""
    import zarr

    store: Any = trial.location
    options = storage_options(store, settings)
    is_zarr_python_2 = zarr.__version__.startswith("2.")
    if trial.zipped:
        store = resources.enter_context(zarr.storage.ZipStore(store, mode="r"))
    elif trial.remote and is_zarr_python_2:
        # By default, FSStore takes any I/O error for a missing chunk, and reads the fill value.
        store = zarr.storage.FSStore(store, mode="r", exceptions=(KeyError, FileNotFoundError), **options)
    elif trial.remote:
        store = zarr.storage.FsspecStore.from_url(store, storage_options=options, read_only=True)
    return store


def open_zarr(trial: Trial, settings: Settings, resources: ExitStack) -> Any:
    """Returns the trial's zarr-python array, or the group of its sparse matrix."""
    import zarr

    store = zarr_store(trial, settings, resources)
    options = {} if zarr.__version__.startswith("2.") else {"zarr_format": int(trial.format[-1])}
    opener = zarr.open_array if trial.encoding == "dense" else zarr.open_group
    return opener(store, mode="r", path=trial.array, **options)
