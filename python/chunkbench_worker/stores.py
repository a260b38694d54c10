"""Opens HDF5 files and Zarr stores at a path, an `s3://` URL or the gateway's URL."""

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
# What `native` has too. Without one, the pages of a paged file save no request.
PAGE_BUFFER_BYTES = 64 << 20


def aws_profile() -> str:
    return os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE") or "default"


@cache
def s3_server() -> tuple[str | None, str]:
    """The endpoint and the region as the AWS CLI finds them. TensorStore would miss an endpoint in a profile."""
    config = configparser.RawConfigParser(strict=False)
    config.read(os.path.expanduser(os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config"))
    section = next(filter(config.has_section, [f"profile {aws_profile()}", aws_profile()]), None)
    profile = dict(config[section]) if section else {}
    service = re.search(
        r"endpoint_url\s*=\s*(\S+)", config.get(f"services {profile.get('services')}", "s3", fallback="")
    )
    endpoints = [os.environ.get("AWS_ENDPOINT_URL_S3"), os.environ.get("AWS_ENDPOINT_URL")]
    endpoints += [service[1] if service else None, profile.get("endpoint_url")]
    ignore = os.environ.get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") or profile.get("ignore_configured_endpoint_urls", "")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or profile.get("region")
    return None if ignore.lower() == "true" else next(filter(None, endpoints), None), region or "us-east-1"


def storage_options(location: str, settings: Settings) -> dict[str, Any]:
    """fsspec's options. They hold no keys, since Dask sends them to its workers."""
    if not location.startswith("s3://"):
        return {}
    endpoint, region = s3_server()
    server = {"endpoint_url": endpoint, "region_name": region}
    return {"anon": settings.anonymous, "requester_pays": settings.requester_pays, "client_kwargs": server}


def hdf5_file(trial: Trial, settings: Settings, resources: ExitStack) -> tuple[Any, dict[str, str]]:
    """A path or a file object, and the settings of its cache."""
    file: Any = trial.location
    caches: dict[str, str] = {}
    if trial.remote:
        import fsspec

        system = fsspec.filesystem(file.partition(":")[0], **storage_options(file, settings))
        # What an earlier sample learnt of the file's size would save this one a request.
        system.invalidate_cache()
        file = resources.enter_context(system.open(file, "rb", block_size=FILE_BLOCK_BYTES, cache_type=FILE_CACHE))
        caches |= {"fsspec_cache": FILE_CACHE, "fsspec_block_size": str(FILE_BLOCK_BYTES)}
    return file, caches


def open_hdf5(trial: Trial, settings: Settings, resources: ExitStack) -> tuple[Any, dict[str, str]]:
    """The dataset or group, and the settings of its caches."""
    import h5py

    file, caches = hdf5_file(trial, settings, resources)
    caches["hdf5"] = h5py.version.hdf5_version
    # anndata opens a file by itself, with no page buffer.
    page = trial.hdf5_page if settings.reader == "h5py" else None
    root = resources.enter_context(
        h5py.File(file, "r", **({"page_buf_size": max(page, PAGE_BUFFER_BYTES)} if page else {}))
    )
    caches |= {"hdf5_page_buffer": str(root.id.get_access_plist().get_page_buffer_size()[0])} if page else {}
    caches["hdf5_chunk_cache"] = str(root.id.get_access_plist().get_cache()[2])
    element = root[trial.array]
    if isinstance(element, h5py.Dataset):
        properties = element.id.get_create_plist()
        for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise Skip(f"h5py lacks the HDF5 filter {code}", "hdf5plugin may have it: pip install hdf5plugin")
    return element, caches


def zarr_store(trial: Trial, settings: Settings, resources: ExitStack) -> Any:
    """A path or a store, in zarr-python 2 or 3."""
    import zarr

    store: Any = trial.location
    options = storage_options(store, settings)
    old = zarr.__version__.startswith("2.")
    if trial.zipped:
        store = resources.enter_context(zarr.storage.ZipStore(store, mode="r"))
    elif trial.remote and old:
        # By default it takes any I/O error for a missing chunk, and reads the fill value.
        store = zarr.storage.FSStore(store, mode="r", exceptions=(KeyError, FileNotFoundError), **options)
    elif trial.remote:
        store = zarr.storage.FsspecStore.from_url(store, storage_options=options, read_only=True)
    return store


def open_zarr(trial: Trial, settings: Settings, resources: ExitStack) -> Any:
    """The array or group."""
    import zarr

    store, old = zarr_store(trial, settings, resources), zarr.__version__.startswith("2.")
    opener = zarr.open_array if trial.encoding == "dense" else zarr.open_group
    return opener(store, mode="r", path=trial.array, **({} if old else {"zarr_format": int(trial.format[-1])}))
