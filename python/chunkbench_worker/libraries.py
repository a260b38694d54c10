"""How each library opens an array, and reads one index of it."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Any, Callable

from . import stores, user
from .blocks import Source
from .protocol import Failure, Settings, Skip, Trial

# A backed AnnData object reads any selection at once. We do so for lines that hold up to this many values.
BACKED_READ_VALUES = 1 << 28

# Whether zarrs handed a read of this sample back to zarr-python's own pipeline.
_handed_back = False


def _sparse(group: Any, trial: Trial, settings: Settings, recorded: dict[str, str]) -> Source:
    import anndata

    if "encoding-type" not in group.attrs and "h5sparse_format" not in group.attrs:
        raise Skip("sparse_dataset needs AnnData's attributes, which this matrix lacks", "leave out --in-place")
    matrix = (anndata.io if hasattr(anndata, "io") else anndata.experimental).sparse_dataset(group)
    minor, is_backed = int(trial.encoding == "csr"), settings.reader == "anndata"
    lines = matrix.shape[1 - minor]

    def read(index: tuple[Any, ...]) -> Any:
        if isinstance(index[minor], slice) or (is_backed and index[1 - minor] == slice(0, lines)):
            return matrix[index]
        # Given an array for the minor axis, AnnData would load the whole matrix for each block.
        everything = slice(None)
        return matrix[index[0], everything][:, index[1]] if minor else matrix[everything, index[1]][index[0], :]

    source = Source(matrix.shape, matrix.dtype, read, settings=recorded)
    if is_backed:
        source.most_lines = max(source.most_lines, lines * BACKED_READ_VALUES // max(1, group["data"].shape[0]))
    return source


def _anndata(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    """As a backed AnnData object reads: on one thread."""
    source = (_h5py if trial.format == "hdf5" else _zarr_python)(trial, settings, resources)
    source.threaded = False
    return source


def _h5py(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    element, caches = stores.open_hdf5(trial, settings, resources)
    if trial.encoding != "dense":
        return _sparse(element, trial, settings, caches)
    # h5py holds one lock around every call, so threads gain nothing.
    return Source(element.shape, element.dtype, element.__getitem__, settings=caches)


def _zarr_python(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    import zarr

    recorded = {}
    if hasattr(zarr, "config"):
        if trial.in_flight_given:
            resources.enter_context(zarr.config.set({"async.concurrency": trial.in_flight}))
        recorded["zarr_concurrency"] = str(zarr.config.get("async.concurrency"))
    element = stores.open_zarr(trial, settings, resources)
    if trial.encoding != "dense":
        return _sparse(element, trial, settings, recorded)

    def read(index: tuple[Any, ...]) -> Any:
        return element[index] if all(isinstance(part, slice) for part in index) else element.oindex[index]

    return Source(element.shape, element.dtype, read, threaded=True, settings=recorded)


def use_zarrs() -> None:
    """Makes zarr-python decode with zarrs, and notices when zarrs silently hands a read back."""
    import zarr
    from zarr.core.codec_pipeline import BatchedCodecPipeline

    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    original = BatchedCodecPipeline.read

    def read(*arguments: Any, **options: Any) -> Any:
        global _handed_back
        _handed_back = True
        return original(*arguments, **options)

    BatchedCodecPipeline.read = read


def _zarrs_python(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    global _handed_back
    _handed_back = False
    source = _zarr_python(trial, settings, resources)
    source.fallback = lambda: "zarr-python's own pipeline, for reads that zarrs does not support" * _handed_back
    return source


def _kvstore(trial: Trial, settings: Settings) -> dict[str, Any]:
    store: dict[str, Any]
    end = "" if trial.zipped else "/"
    if trial.location.startswith("s3://"):
        if settings.requester_pays:
            # It sends x-amz-requester-payer, where S3 looks for x-amz-request-payer.
            raise Skip("TensorStore cannot agree to pay", "with --count-requests, it reads through our gateway")
        bucket, _, path = trial.location.removeprefix("s3://").partition("/")
        store = {"driver": "s3", "bucket": bucket, "path": path and path + end}
        endpoint, region = stores.s3_server()
        # On AWS itself, it finds the bucket's region.
        store |= {"endpoint": endpoint.rstrip("/"), "aws_region": region} if endpoint else {}
        if settings.anonymous:
            store["aws_credentials"] = {"type": "anonymous"}
        elif os.environ.get("AWS_ACCESS_KEY_ID"):
            store["aws_credentials"] = {"type": "environment"}
        elif not settings.instance_credentials:
            # Its default would go on to ask the instance metadata service.
            store["aws_credentials"] = {"type": "profile", "profile": stores.aws_profile()}
    elif trial.remote:
        store = {"driver": "http", "base_url": trial.location + end}
    else:
        store = {"driver": "file", "path": trial.location + end}
    return {"driver": "zip", "base": store} if trial.zipped else store


def _tensorstore(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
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


def _users_own(trial: Trial, settings: Settings, resources: ExitStack) -> Source:
    assert settings.file
    array = user.function(settings.file, "open_array")(trial.location, trial.array)
    lacking = [name for name in ("shape", "dtype", "__getitem__") if not hasattr(array, name)]
    if lacking:
        cause = f"open_array returned a {type(array).__name__}, which has no `{lacking[0]}`"
        raise Failure(cause, "return something with a shape, a dtype and indexing")
    return Source(array.shape, getattr(array.dtype, "numpy_dtype", array.dtype), array.__getitem__)


OPENERS: dict[str, Callable[[Trial, Settings, ExitStack], Source]] = {
    "anndata": _anndata,
    "h5py": _h5py,
    "zarr-python": _zarr_python,
    "zarrs-python": _zarrs_python,
    "tensorstore": _tensorstore,
    "file": _users_own,
}
