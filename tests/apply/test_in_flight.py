"""`apply` sends as many requests at once as fill the link, or as `--in-flight` says. A proxy counts them."""

import numpy as np
import pytest
import zarr

pytestmark = pytest.mark.usefixtures("without_python")


def write_chunks(path, count):
    zarr.create_array(path, data=np.arange(1, count * 16 + 1), chunks=(16,))


def is_chunk_upload(request):
    return request.method == "PUT" and "/c/" in request.path


@pytest.mark.parametrize("flag", [3, 40])
def test_uploads_follow_the_flag(chunkbench, tmp_path, bucket, proxy, flag):
    write_chunks(tmp_path / "in.zarr", 60)
    proxy.is_delayed = is_chunk_upload
    proxy.latency = 0.02
    proxy.hold_until(flag, is_chunk_upload)
    chunkbench("apply", "in.zarr", f"{bucket.url}/out.zarr", "--codec", "gzip:1", "--in-flight", flag, env=proxy.env)
    assert proxy.released and proxy.most_waiting <= flag


def test_without_the_flag_a_slow_link_gets_more_than_at_first(chunkbench, tmp_path, bucket, proxy):
    write_chunks(tmp_path / "in.zarr", 200)
    address = bucket.upload(tmp_path / "in.zarr")
    proxy.is_delayed = lambda request: "/c/" in request.path
    proxy.latency = 0.3
    chunkbench("apply", address, "out.zarr", "--chunks", "1600", env=proxy.env)
    assert proxy.most_waiting > 16


def test_a_small_shard_is_fetched_in_one_piece_though_four_new_ones_need_it(chunkbench, tmp_path, bucket, proxy):
    values = np.random.default_rng(0).integers(0, 256, (32, 1024, 1024), "u1")
    zarr.create_array(tmp_path / "in.zarr", data=values, chunks=(1, 256, 256), shards=(1, 1024, 1024), compressors=None)
    address = bucket.upload(tmp_path / "in.zarr")
    chunkbench("apply", address, "out.zarr", "--shards", "32x512x512", env=proxy.env)
    # A shard's index is read to learn which chunks exist, and again to find them. One request then brings them all.
    assert sum(request.is_read and "/c/" in request.path for request in proxy.requests) <= 3 * 32
    assert np.array_equal(zarr.open_array(tmp_path / "out.zarr")[...], values)
