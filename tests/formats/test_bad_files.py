"""A bad file is refused before any timing, with its cause and a fix, and no file is ever changed."""

import gzip
import json
import os
import shutil
import zipfile
import zlib

import anndata
import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
import zarr
from support.arrays import BOTH, counts, matrix, refused, write_sparse
from support.files import tree

pytestmark = pytest.mark.filterwarnings("ignore")
X = counts(20, 30)


@pytest.fixture
def h5(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=(10, 10), compression="gzip")
    return tmp_path / "in.h5"


def store(tmp_path, changes=None, **options):
    """A Zarr array, with these changes to its metadata."""
    path = tmp_path / "in.zarr"
    zarr.create_array(path, data=X, chunks=(10, 10), **options)
    file = path / (".zarray" if options.get("zarr_format") == 2 else "zarr.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | (changes or {})))
    return path


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x55
    path.write_bytes(data)


CONTENTS = {
    "empty file": b"",
    "neither an HDF5 file nor a Zarr store": b"a,b\n1,2\n" * 200,
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "gzipped": gzip.compress(b"data"),
    "web page": b"\n<!DOCTYPE html><title>Sign in</title>",
    "give its folder": b'{"zarr_format": 3}',
    "zip file is truncated": b"PK\x03\x04" + bytes(99),
}


@pytest.mark.parametrize("says", CONTENTS)
def test_a_file_is_named_for_what_it_is(chunkbench, tmp_path, says):
    (tmp_path / "in.h5ad").write_bytes(CONTENTS[says])
    refused(chunkbench, "in.h5ad", says=["in.h5ad", says])


def test_what_is_no_file_or_no_store(chunkbench, tmp_path):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "old.hdf").write_bytes(b"\x0e\x03\x13\x01" + bytes(60))
    for name, says in {
        "gone": "no such file",
        "folder": "no zarr.json",
        "pipe": "pipe",
        "old.hdf": "nccopy -k nc4",
    }.items():
        refused(chunkbench, name, says=[name, says])


@pytest.mark.parametrize("left", [20, 700, -1])
def test_a_truncated_hdf5_file(chunkbench, h5, left):
    h5.write_bytes(h5.read_bytes()[:left])
    refused(chunkbench, h5, says="truncated")


@pytest.mark.parametrize("signature", [b"TREE\0", b"TREE\1", b"HEAP", b"SNOD"])
def test_damaged_hdf5_metadata_is_not_taken_for_a_missing_array_or_chunk(chunkbench, h5, signature):
    flip(h5, h5.read_bytes().index(signature))
    refused(chunkbench, h5, says="damaged")


def test_what_is_no_array_of_numbers(chunkbench, tmp_path):
    anndata.AnnData(layers={"counts": X}, shape=X.shape).write_h5ad(tmp_path / "in.h5ad")
    with h5py.File(tmp_path / "in.h5ad", "a") as file:
        file.update(records=np.zeros(3, "i4,f4"), one=1.5, none=np.zeros((0, 3)), flags=X > 9, waves=X * 1j)
        file.create_dataset("packed", data=X, **hdf5plugin.SZ3(absolute=0.1))
        wide = h5py.h5t.IEEE_F32LE.copy()
        wide.set_fields(15, 7, 8, 0, 7)
        wide.set_precision(16)
        wide.set_size(2)
        h5py.h5d.create(file.id, b"bfloat", wide, h5py.h5s.create_simple((3,)))
    refused(chunkbench, "in.h5ad", says=["no X", "layers/counts (20x30)"])
    for array, says in {
        "count": "layers/counts",
        "layers/counts/deeper": "no array",
        "obs": "data frame",
        "obs/_index": "string",
        "layers": "group",
        "records": "compound",
        "one": "single value",
        "none": "empty",
        "flags": "bool",
        "waves": "not numbers",
        "bfloat": "16-bit float",
        "packed": "filter-32024",
    }.items():
        refused(chunkbench, "in.h5ad", "--array", array, says=says)


@pytest.mark.parametrize("flags", [[], ["--in-place"], ["--in-place", "--reader", "libhdf5"]])
def test_a_corrupt_hdf5_chunk_is_named(chunkbench, h5, flags):
    with h5py.File(h5) as file:
        start = file["X"].id.get_chunk_info_by_coord((10, 20)).byte_offset
    flip(h5, start + 30)
    refused(chunkbench, h5, *flags, says=["chunk [1, 2] of X", f"byte {start}", "corrupt"])


@pytest.mark.parametrize("options", [{}, {"compressors": None}, {"zarr_format": 2}], ids=["zstd", "raw", "v2"])
@pytest.mark.parametrize("left", [0, -3])
def test_a_truncated_zarr_chunk_is_named(chunkbench, tmp_path, options, left):
    path = store(tmp_path, **options)
    key = "1.2" if "zarr_format" in options else "c/1/2"
    (path / key).write_bytes((path / key).read_bytes()[:left])
    refused(chunkbench, path, "--in-place", says=["chunk [1, 2]", key, "corrupt"])


def test_a_corrupt_shard_is_named(chunkbench, tmp_path):
    shard = store(tmp_path, shards=(20, 30)) / "c/0/0"
    whole = shard.read_bytes()
    for damaged in whole[:-1], b"", whole[:-20] + b"\1" + whole[-19:]:
        shard.write_bytes(damaged)
        refused(chunkbench, "in.zarr", says="index of shard in.zarr/c/0/0 is corrupt")
    shard.write_bytes(whole[-100:])
    refused(chunkbench, "in.zarr", says=["c/0/0", "corrupt"])


def test_a_corrupt_zip_entry_is_named(chunkbench, tmp_path):
    with zarr.storage.ZipStore(tmp_path / "in.zip", mode="w") as zipped:
        zarr.create_array(zipped, data=X, chunks=(10, 10), compressors=None)
    flip(tmp_path / "in.zip", zipfile.ZipFile(tmp_path / "in.zip").getinfo("c/1/2").header_offset + 99)
    refused(chunkbench, "in.zip", says="checksum of c/1/2")


def grid(*lengths):
    return {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": lengths}}}


def shards(inner, depth=1):
    codecs = [{"name": "bytes"}]
    for _ in range(depth):
        settings = {"chunk_shape": inner, "codecs": codecs, "index_codecs": [{"name": "bytes"}]}
        codecs = [{"name": "sharding_indexed", "configuration": settings}]
    return {"codecs": codecs}


METADATA = {
    "over 2^56 values": {"shape": [2**62, 2**62]},
    "stores only": {"shape": [10**8, 10**8]},
    "no valid shape": {"shape": [-1, 30]},
    "100000 axes": {"shape": [1] * 100000},
    "limit of 4 GiB": grid(2**40, 2**40),
    "bytes instead of": grid(9000, 9000) | {"codecs": [{"name": "bytes"}]},
    "no valid chunk shape": grid(0, 10),
    "at most 20000000 chunks": grid(2**30, 2**30) | shards([1, 1]),
    "multiple of the chunk": shards([3, 3]),
    "recursion limit": shards([10, 10], 200),
    "no valid list of codecs": {"codecs": [{"name": "crc32c"}] * 1000},
    "cannot decode": {"codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "unheard-of"}]},
    "extension": {"chunk_grid": {"name": "rectilinear"}},
    "no valid fill value": {"fill_value": "plenty"},
    "no valid zarr_format": {"zarr_format": 4},
    "complex64": {"data_type": "complex64"},
}


@pytest.mark.parametrize("says", METADATA)
def test_absurd_zarr_metadata(chunkbench, tmp_path, says):
    refused(chunkbench, store(tmp_path, METADATA[says]), says=says)


def test_absurd_hdf5_metadata(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("vast", (2**30, 2**30), "u1", chunks=(9, 9))
        file.create_dataset("hollow", (10**7, 10**7), "f4", chunks=(9, 9))[0, 0] = 1
        x = matrix()
        write_sparse(file.create_group("tall"), x)
        file["tall"].attrs["shape"] = [10**12, 20]
        write_sparse(file.create_group("full"), x, indptr=np.arange(31) << 40)
        for name in "data", "indices":
            del file["full"][name]
            file["full"].create_dataset(name, (30 << 40,), "i4", chunks=(1000,))
    for array, says in {
        "vast": "2^56",
        "hollow": "stores only",
        "tall": "at most",
        "full": "full/indptr claims",
    }.items():
        refused(chunkbench, "in.h5", "--array", array, says=says)
    # Where it is, a part of a hollow array can be timed.
    chunkbench.measure("in.h5", "--array", "hollow", "--in-place", "--workloads", "slice::20,:20")


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": numcodecs.Zstd()},
        {"compressors": numcodecs.Blosc()},
        {"compressors": numcodecs.LZ4()},
        {"compressors": numcodecs.BZ2()},
        {"compressors": numcodecs.Zlib(), "filters": [numcodecs.Adler32()]},
    ],
    ids=["zstd", "blosc", "lz4", "bz2", "zarrs"],
)
def test_a_zarr_chunk_that_inflates_past_its_size(chunkbench, tmp_path, options):
    path = store(tmp_path, zarr_format=2, **options)
    (path / "0.0").write_bytes(options["compressors"].encode(bytes(1 << 24)))
    refused(chunkbench, path, says=["chunk [0, 0]", "larger than the chunk"])


def test_an_hdf5_chunk_that_inflates_past_its_size(chunkbench, h5):
    with h5py.File(h5, "a") as file:
        file["X"].id.write_direct_chunk((0, 0), zlib.compress(bytes(1 << 24)))
    refused(chunkbench, h5, "--in-place", *BOTH, says=["chunk [0, 0]", "larger than the chunk"])


def test_objects_of_an_absurd_size(chunkbench, tmp_path):
    path = store(tmp_path)
    os.truncate(path / "c/0/0", 1 << 24)
    shutil.make_archive(tmp_path / "in", "zip", path)
    refused(chunkbench, "in.zip", says=["c/0/0", "over the limit"])
    for name in "c/0/0", "zarr.json":
        os.truncate(path / name, 1 << 36)
        refused(chunkbench, path, says=[name, "over the limit"])
        os.truncate(path / name, 0)


def test_groups_that_are_nested_without_end(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_group("a/" * 2000)
        # Each group holds the next one twice, which makes 2^30 paths.
        group = file.create_group("b")
        for _ in range(30):
            group["right"] = group.create_group("left")
            group = group["left"]
    refused(chunkbench, "in.h5", says="no other array")


def test_the_input_is_never_changed(chunkbench, tmp_path, h5):
    path = store(tmp_path)
    (tmp_path / "link").symlink_to(path)
    before = tree(path) | {h5: h5.read_bytes()}
    for name, output in (h5, h5), (path, path / "zarr.json"):
        refused(chunkbench, name, "--output", output, says="never changed")
    for args in [h5, "--work-dir", h5], [path, "--output", path / "result.json"]:
        refused(chunkbench, *args, says="never changed")
    for flag in "--work-dir", "--store":
        refused(chunkbench, path, flag, "link/c", says="never changed")
    for name in h5, path:
        chunkbench.measure(name)
        chunkbench.measure(name, "--in-place", "--cache", "cold")
    assert tree(path) | {h5: h5.read_bytes()} == before
