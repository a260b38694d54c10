"""Servers as they are: slow links, slow completions, compressed replies, and metadata that is withheld."""

import gzip
import json
import socket
import threading
import time
import zlib

import h5py
import numpy as np
import pytest
import xarray
import zarr
from support.binary import HANG_TIMEOUT_S
from support.loopback import Answer, Server, file_in
from support.proxy import Proxy
from support.tuning import SHORT_SEARCH

pytestmark = [pytest.mark.usefixtures("confined"), pytest.mark.filterwarnings("ignore")]
# Longer than a stall, and than all that a request waits through its retries.
LONGER_THAN_PATIENCE = 22
PACKED = {"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
DATASET = xarray.Dataset({"t": ("x", [1.5, 2.5]), "u": ("x", [1, 2])}, attrs={"by": "us"})


def write_noise(path, rows, **options):
    values = np.random.default_rng(0).random((rows, 1024))
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=values, **options)
    return values


def test_a_slow_upload_and_a_slow_completion_are_no_stalls(chunkbench, tmp_path, bucket, proxy):
    """One test, so that the two waits overlap."""
    write_noise(tmp_path / "large.h5", 1200)
    small = write_noise(tmp_path / "small.h5", 32, chunks=(32, 1024))
    is_completion = lambda request: request.method == "POST" and "uploadId" in request.query
    proxy.fault = lambda request: time.sleep(LONGER_THAN_PATIENCE) if is_completion(request) else None
    with Proxy(bucket.env, bytes_per_second=small.nbytes / LONGER_THAN_PATIENCE) as narrow:
        narrow.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        narrow.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        slow = chunkbench.start("apply", "small.h5", f"{bucket.url}/out.zarr", "--no-verify", env=narrow.env)
        chunkbench("apply", "large.h5", f"{bucket.url}/out.h5", env=proxy.env)
        assert slow.communicate(timeout=HANG_TIMEOUT_S) and slow.returncode == 0
        assert sum(request.path.endswith("X/c/0/0") for request in narrow.requests) == 1
    assert bucket.get("out.zarr/X/c/0/0") == small.tobytes()
    assert sum(map(is_completion, proxy.requests)) == 1


def test_all_parts_but_the_last_have_one_size(chunkbench, tmp_path, bucket, proxy):
    write_noise(tmp_path / "in.h5", 3300)
    chunkbench("apply", "in.h5", f"{bucket.url}/out.h5", env=proxy.env)
    # A part may be sent again, if MinIO is too busy for it.
    sizes = {sent.query: sent.body_size for sent in proxy.requests if "partNumber" in sent.query}
    *others, last = (sizes[query] for query in sorted(sizes))
    assert len(others) == 3 and len(set(others)) == 1
    assert sum(others) + last == len(bucket.get("out.h5"))


def compressing(folder, name, compress, stored):
    """A server that stores its files compressed takes a range from those bytes. One that does not ignores it."""

    def answer(asked):
        path = folder / asked.path.lstrip("/")
        if not path.is_file():
            return Answer(404)
        if not stored:
            return Answer(200, compress(path.read_bytes()), [("Content-Encoding", name)])
        (folder / "packed").write_bytes(compress(path.read_bytes()))
        asked.path = "/packed"
        found = file_in(folder, asked)
        return Answer(found.status, found.body, [*found.headers] + [("Content-Encoding", name)] * (found.status < 300))

    return Server(answer)


@pytest.mark.parametrize("stored", [True, False], ids=["stored so", "on the fly"])
@pytest.mark.parametrize(("name", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_content_encoding_is_undone(chunkbench, tmp_path, name, compress, stored):
    DATASET.to_netcdf(tmp_path / "in.nc")
    DATASET.to_zarr(tmp_path / "in.zarr", encoding={"t": {"chunks": (1,), "shards": (2,), "compressors": None}})
    with compressing(tmp_path, name, compress, stored) as server:
        for ending in ("nc", "zarr"):
            chunkbench("apply", f"{server.url}/in.{ending}", f"out.{ending}")
            xarray.testing.assert_identical(xarray.load_dataset(tmp_path / f"out.{ending}"), DATASET)


def test_an_encoding_that_cannot_be_undone_is_named(chunkbench, tmp_path):
    DATASET.to_zarr(tmp_path / "in.zarr")
    with compressing(tmp_path, "br", lambda data: data[::-1], False) as server:
        assert "Content-Encoding: br" in chunkbench("apply", f"{server.url}/in.zarr", "out.zarr", code=2).stderr


def test_content_encoding_in_a_bucket_is_undone(chunkbench, tmp_path, bucket):
    DATASET.to_zarr(tmp_path / "in.zarr", zarr_format=2)
    for path in filter(lambda path: path.is_file(), (tmp_path / "in.zarr").rglob("*")):
        key = str(path.relative_to(tmp_path))
        body = gzip.compress(path.read_bytes())
        bucket.client.put_object(Bucket=bucket.name, Key=key, Body=body, ContentEncoding="gzip")
    chunkbench("apply", f"{bucket.url}/in.zarr", "out.zarr", env=bucket.env)
    xarray.testing.assert_identical(xarray.load_dataset(tmp_path / "out.zarr"), DATASET)


def withholding(folder, endings, status=403):
    return Server(lambda asked: Answer(status) if asked.path.endswith(endings) else file_in(folder, asked))


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize(
    ("version", "withheld"), [(2, "t/.zattrs"), (2, "t/.zarray"), (2, "in.zarr/.zattrs"), (3, "t/zarr.json")]
)
def test_withheld_metadata_comes_from_the_consolidated_copy(chunkbench, tmp_path, version, withheld, status):
    DATASET.to_zarr(tmp_path / "in.zarr", zarr_format=version, encoding=PACKED)
    with withholding(tmp_path, withheld, status) as server:
        chunkbench("apply", f"{server.url}/in.zarr", "out.zarr")
    xarray.testing.assert_identical(xarray.load_dataset(tmp_path / "out.zarr"), DATASET)


@pytest.mark.parametrize("withheld", ["1/.zarray", "1/.zattrs", "labels/.zgroup"])
def test_withheld_metadata_with_no_copy_is_an_error(chunkbench, tmp_path, withheld):
    levels = {"multiscales": [{"version": "0.4", "datasets": [{"path": "0"}, {"path": "1"}]}]}
    image = zarr.open_group(tmp_path / "in.zarr", zarr_format=2, attributes=levels)
    image.create_group("labels")
    for level in "01":
        image.create_array(level, data=np.ones((4, 4)), attributes={"units": "m"})
    with withholding(tmp_path, withheld) as server:
        assert withheld in chunkbench("apply", f"{server.url}/in.zarr", "out.zarr", code=2).stderr
    assert not (tmp_path / "out.zarr").exists()


def test_the_verdict_on_an_unlisted_store_names_the_arrays_that_it_covers(chunkbench, tmp_path):
    DATASET.to_zarr(tmp_path / "in.zarr")
    zarr.create_array(tmp_path / "in.zarr/later", data=np.arange(3))
    with Server(lambda asked: file_in(tmp_path, asked)) as server:
        url = f"{server.url}/in.zarr"
        plan = json.loads(chunkbench("apply", url, "out.zarr", "--dry-run").stdout)
        assert plan["expected_bytes"] > 0
        for command in ("apply", "verify"):
            said = chunkbench(command, url, "out.zarr").stdout
            assert "t, u" in said and "may hold more" in said
            assert "holds the same as INPUT" not in said and "OLD and NEW hold the same." not in said
        chunkbench(
            "tune", url, "--array", "t", "--apply", "tuned.zarr", "--reader", "native", "--chunks", 1, *SHORT_SEARCH
        )


def test_a_change_on_a_server_that_gives_no_versions_is_noticed(chunkbench, tmp_path):
    values = np.arange(64.0).reshape(8, 8)
    array = zarr.create_array(tmp_path / "in.zarr", data=values, chunks=(8, 8))
    served = threading.Event()

    def answer(asked):
        found = file_in(tmp_path, asked)
        if asked.path.endswith("c/0/0") and "range" not in asked.headers and not served.is_set():
            served.set()
            array[0, 0] = -1
        return found

    with Server(answer) as server:
        assert "INPUT" in chunkbench("apply", f"{server.url}/in.zarr", "out.zarr", "--chunks", "4x4", code=3).stderr
    assert not (tmp_path / "out.zarr").exists()
