"""Chunks that keep their shape and their codec move into and out of shards as they are."""

import numcodecs
import numpy as np
import pytest
import zarr
from support.apply import download, kill_at
from support.files import names

pytestmark = pytest.mark.filterwarnings("ignore")
# Neither the chunks nor the shards divide the shape.
SHAPE = (50, 70)
CHUNKS = (8, 16)
SHARDS = ["--format", "zarr3", "--shards", "16x48"]
FILL = 9


@pytest.fixture
def values(tmp_path):
    """Writes `in.zarr`, of which a part is never written. No encoder of ours makes blocks so small."""
    codec = numcodecs.Blosc("lz4", 5, blocksize=128)
    array = zarr.create_array(
        tmp_path / "in.zarr", shape=SHAPE, dtype="u4", chunks=CHUNKS, zarr_format=2, compressors=codec, fill_value=FILL
    )
    array[8:, 16:] = np.arange(42 * 54).reshape(42, 54) % 100
    return array[...]


def test_into_shards_and_out_again(chunkbench, tmp_path, values):
    chunkbench("apply", "in.zarr", "shards.zarr", *SHARDS)
    sharded = zarr.open_array(tmp_path / "shards.zarr")
    assert sharded.shards == (16, 48) and np.array_equal(sharded[...], values)
    assert (tmp_path / "in.zarr/3.2").read_bytes() in (tmp_path / "shards.zarr/c/1/0").read_bytes()

    chunkbench("apply", "shards.zarr", "back.zarr", "--format", "zarr2")
    assert np.array_equal(zarr.open_array(tmp_path / "back.zarr")[...], values)
    old, new = (
        {path.name: path.read_bytes() for path in (tmp_path / name).glob("?.?")} for name in ("in.zarr", "back.zarr")
    )
    assert len(old) == 24 and new == old


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_pythons_default_codec_moves(chunkbench, tmp_path, version):
    values = np.arange(64 * 64).reshape(64, 64) % 997
    zarr.create_array(tmp_path / "in.zarr", data=values, chunks=(32, 32), zarr_format=version)
    # Any zstd decodes this chunk, and no encoder at the default level would make it.
    stored = numcodecs.Zstd(checksum=True).encode(values[:32, :32].copy())
    (tmp_path / "in.zarr" / {2: "0.0", 3: "c/0/0"}[version]).write_bytes(stored)
    chunkbench("apply", "in.zarr", "out.zarr", "--format", "zarr3", "--shards", "64x64")
    assert stored in (tmp_path / "out.zarr/c/0/0").read_bytes()
    assert np.array_equal(zarr.open_array(tmp_path / "out.zarr")[...], values)


def test_each_old_shards_index_is_fetched_once_and_gaps_stay(chunkbench, tmp_path, values, bucket, proxy):
    old = zarr.create_array(
        tmp_path / "shards.zarr", shape=SHAPE, dtype="u4", chunks=CHUNKS, shards=(16, 32), fill_value=FILL
    )
    old[...] = values
    bucket.upload(tmp_path / "shards.zarr", "in.zarr")
    chunkbench("apply", f"{bucket.url}/in.zarr", "out.zarr", "--shards", "none", env=proxy.env)
    indexes = [sent.path for sent in proxy.reads() if "/c/" in sent.path and "=-" in sent.headers.get("range", "")]
    assert len(indexes) == len(set(indexes)) == 12
    new = zarr.open_array(tmp_path / "out.zarr")
    assert np.array_equal(new[...], values) and new.nchunks_initialized == 24


def test_nearly_empty_shards_take_few_requests_to_unpack(chunkbench, tmp_path, bucket, proxy):
    old = zarr.create_array(
        tmp_path / "in.zarr", shape=(8192, 8192), dtype="u1", chunks=(256, 256), shards=(4096, 4096)
    )
    old[::4096, ::4096] = 1
    chunkbench("apply", "in.zarr", f"{bucket.url}/out.zarr", "--shards", "none", env=proxy.env)
    assert len([sent for sent in proxy.reads() if "/c/" in sent.path]) < 100
    assert zarr.open_array(download(bucket, "out.zarr", tmp_path / "copy"))[...].sum() == 4


def test_a_damaged_chunk_is_not_moved(chunkbench, tmp_path, values):
    chunk = tmp_path / "in.zarr/3.2"
    chunk.write_bytes(chunk.read_bytes()[:-20])
    assert "3.2" in chunkbench("apply", "in.zarr", "shards.zarr", *SHARDS, code=3).stderr
    assert not (tmp_path / "shards.zarr").exists()


@pytest.mark.usefixtures("without_python")
@pytest.mark.parametrize("fault", ["swapped", "missing", "one byte"])
@pytest.mark.parametrize("memory", ["1GiB", "1MiB"])
def test_a_shard_that_arrives_wrong_is_found(chunkbench, values, bucket, proxy, fault, memory):
    key = "out.zarr/c/1/0"

    def spoil(request):
        if not (request.is_read and "out.zarr/c/" in request.path):
            return
        proxy.fault = lambda request: None
        if fault == "missing":
            bucket.client.delete_object(Bucket=bucket.name, Key=key)
        elif fault == "swapped":
            bucket.put(key, bucket.get("out.zarr/c/2/0"))
        else:
            shard = bytearray(bucket.get(key))
            shard[40] ^= 1
            bucket.put(key, bytes(shard))

    proxy.fault = spoil
    flags = [*SHARDS, "--max-memory", memory, "--in-flight", 1]
    done = chunkbench("apply", "in.zarr", f"{bucket.url}/out.zarr", *flags, env=proxy.env, code=3)
    assert "differs from INPUT" in done.stderr and "out.zarr/zarr.json" not in bucket.objects()


def test_after_a_kill(chunkbench, tmp_path, values, bucket, proxy):
    arguments = ["in.zarr", f"{bucket.url}/out.zarr", *SHARDS, "--in-flight", 1]
    kill_at(chunkbench, proxy, arguments, lambda request: request.method == "PUT" and "/c/" in request.path, 5)
    assert "Verified" in chunkbench("apply", *arguments, env=proxy.env).stdout
    assert np.array_equal(zarr.open_array(download(bucket, "out.zarr", tmp_path / "copy"))[...], values)
    assert names(tmp_path) == ["copy", "in.zarr"]
