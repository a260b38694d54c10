"""Opens an array with each library that reads without Dask or xarray.

`serve.py` looks the reader up in `OPENERS`, and gives the `Source` to a `BlockReader`. What an opener adds to
`resources` is closed after the sample.
"""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Any, Callable

from . import stores, user
from .blocks import Source
from .protocol import Failure, Settings, Skip, Trial

# A backed AnnData object reads any selection at once. We do so too, while it holds about this many values or fewer.
BACKED_READ_VALUES = 1 << 28

# Whether zarrs left a read of this sample to zarr-python's own pipeline.
_zarrs_fell_back = False


def _open_sparse(group: Any, trial: Trial, settings: Settings, recorded: dict[str, str]) -> Source:
    """Opens an h5py or zarr-python group with anndata's `sparse_dataset`. `recorded` are the settings to record."""
    import anndata

    if "encoding-type" not in group.attrs and "h5sparse_format" not in group.attrs:
        raise Skip("sparse_dataset needs AnnData's attributes, which this matrix lacks", "leave out --in-place")
    anndata_io = anndata.io if hasattr(anndata, "io") else anndata.experimental
    matrix = anndata_io.sparse_dataset(group)
    is_backed = settings.reader == "anndata"
    is_csr = trial.encoding == "csr"
    # A line is a row of CSR, or a column of CSC. The major axis counts the lines.
    major_axis = 0 if is_csr else 1
    minor_axis = 1 - major_axis
    lines = matrix.shape[major_axis]

    def read(index: tuple[Any, ...]) -> Any:
        if isinstance(index[minor_axis], slice) or (is_backed and index[major_axis] == slice(0, lines)):
            return matrix[index]
        # Given an array for the minor axis, AnnData would load the whole matrix for each block.
        rows, columns = index
        return matrix[rows, :][:, columns] if is_csr else matrix[:, columns][rows, :]

    source = Source(matrix.shape, matrix.dtype, read, settings=recorded)
    if is_backed:
        stored_values = max(1, group["data"].shape[0])
        source.max_sparse_lines = max(source.max_sparse_lines, lines * BACKED_READ_VALUES // stored_values)
    return source


def _open_anndata(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    """Opens an array as a backed AnnData object reads it: through h5py or zarr-python, on one thread."""
    open_array = _open_h5py if trial.format == "hdf5" else _open_zarr_python
    source = open_array(trial, settings, resources)
    source.threaded = False
    return source


def _open_h5py(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    """Opens a dense array or a sparse matrix in an HDF5 file."""
    element, caches = stores.open_hdf5(trial, settings, resources)
    if trial.encoding != "dense":
        return _open_sparse(element, trial, settings, caches)
    # h5py holds one lock around every call, so threads gain nothing.
    return Source(element.shape, element.dtype, element.__getitem__, settings=caches)


def _open_zarr_python(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    """Opens a dense array or a sparse matrix in a Zarr store, with zarr-python 2 or 3."""
    import zarr

    recorded = {}
    if hasattr(zarr, "config"):
        if trial.in_flight_given:
            resources.enter_context(zarr.config.set({"async.concurrency": trial.in_flight}))
        recorded["zarr_concurrency"] = str(zarr.config.get("async.concurrency"))
    element = stores.open_zarr(trial, settings, resources)
    if trial.encoding != "dense":
        return _open_sparse(element, trial, settings, recorded)

    def read(index: tuple[Any, ...]) -> Any:
        return element[index] if all(isinstance(part, slice) for part in index) else element.oindex[index]

    return Source(element.shape, element.dtype, read, threaded=True, settings=recorded)


def use_zarrs() -> None:
    """Makes zarr-python decode with zarrs, and watches for reads that zarrs silently leaves to zarr-python."""
    import zarr
    from zarr.core.codec_pipeline import BatchedCodecPipeline

    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    original = BatchedCodecPipeline.read

    def read(*arguments: Any, **options: Any) -> Any:
        global _zarrs_fell_back
        _zarrs_fell_back = True
        return original(*arguments, **options)

    BatchedCodecPipeline.read = read


def _open_zarrs_python(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    """Opens an array with zarr-python after `use_zarrs`. The sample reports any read that zarrs did not do."""
    global _zarrs_fell_back
    _zarrs_fell_back = False
    source = _open_zarr_python(trial, settings, resources)
    note = "zarr-python's own pipeline, for reads that zarrs does not support"
    source.fallback = lambda: note if _zarrs_fell_back else ""
    return source


def _kvstore(trial: Trial, settings: Settings) -> dict[str, Any]:
    """Returns TensorStore's spec of the key-value store that holds the trial's dataset."""
    store: dict[str, Any]
    suffix = "" if trial.zipped else "/"
    if trial.location.startswith("s3://"):
        if settings.requester_pays:
            # TensorStore sends x-amz-requester-payer, where S3 looks for x-amz-request-payer.
            raise Skip("TensorStore cannot agree to pay", "with --count-requests, it reads through our gateway")
        bucket, _, path = trial.location.removeprefix("s3://").partition("/")
        store = {"driver": "s3", "bucket": bucket, "path": path and path + suffix}
        endpoint, region = stores.s3_server()
        # On AWS itself, TensorStore finds the bucket's region.
        if endpoint:
            store |= {"endpoint": endpoint.rstrip("/"), "aws_region": region}
        if settings.anonymous:
            store["aws_credentials"] = {"type": "anonymous"}
        elif os.environ.get("AWS_ACCESS_KEY_ID"):
            store["aws_credentials"] = {"type": "environment"}
        elif not settings.instance_credentials:
            # TensorStore's default would go on to ask the instance metadata service.
            store["aws_credentials"] = {"type": "profile", "profile": stores.aws_profile()}
    elif trial.remote:
        store = {"driver": "http", "base_url": trial.location + suffix}
    else:
        store = {"driver": "file", "path": trial.location + suffix}
    return {"driver": "zip", "base": store} if trial.zipped else store


def _open_tensorstore(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    """Opens a dense Zarr array with TensorStore. An array that TensorStore does not support is skipped."""
    import tensorstore

    limits = {"data_copy_concurrency": {"limit": trial.workers}}
    if trial.in_flight_given:
        limits["http_request_concurrency"] = {"limit": trial.in_flight}
    driver = "zarr3" if trial.format == "zarr3" else "zarr"
    spec = {"driver": driver, "kvstore": _kvstore(trial, settings), "path": trial.array, "context": limits}
    try:
        array = tensorstore.open(spec, read=True).result()
    except ValueError as error:
        if "Error parsing object member" in str(error) or "Duplicate filename in ZIP" in str(error):
            raise Skip(f"TensorStore cannot read this array: {str(error).split(' [')[0]}") from error
        raise

    def read(index: tuple[Any, ...]) -> Any:
        return array[index].read().result()

    return Source(array.shape, array.dtype.numpy_dtype, read, threaded=True, settings={"tensorstore_cache": "0"})


def _open_with_users_reader(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    """Opens an array with the `open_array` function of `--reader python:FILE.py`."""
    assert settings.file
    array = user.find_function(settings.file, "open_array")(trial.location, trial.array)
    lacking = [name for name in ("shape", "dtype", "__getitem__") if not hasattr(array, name)]
    if lacking:
        cause = f"open_array returned a {type(array).__name__}, which has no `{lacking[0]}`"
        raise Failure(cause, "return something with a shape, a dtype and indexing")
    return Source(array.shape, getattr(array.dtype, "numpy_dtype", array.dtype), array.__getitem__)


# The opener for each value of `Settings.reader`.
OPENERS: dict[str, Callable[[Trial, Settings, ExitStack], Source]] = {
    "anndata": _open_anndata,
    "h5py": _open_h5py,
    "zarr-python": _open_zarr_python,
    "zarrs-python": _open_zarrs_python,
    "tensorstore": _open_tensorstore,
    "file": _open_with_users_reader,
}
