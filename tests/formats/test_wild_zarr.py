"""Every way in which zarr-python, TensorStore and xarray store a dense array."""

import json
import shutil
import zipfile

import numcodecs
import numpy as np
import pytest
import tensorstore
import xarray
import zarr
from support.arrays import agrees, counts
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec
from zarr.codecs import numcodecs as v3

pytestmark = pytest.mark.filterwarnings("ignore")
X = counts(9, 10, 11)
TURN = TransposeCodec(order=(2, 0, 1))
SCALE = {"offset": 10, "scale": 4, "dtype": "<f4", "astype": "<i2"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.zarr"


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def sharded(*codecs, inner=(2, 3, 4), **options):
    serializer = ShardingCodec(chunk_shape=inner, codecs=codecs or [BytesCodec()], **options)
    return {"serializer": serializer, "compressors": None}


def v2(compressor=None, *filters, **options):
    return {"zarr_format": 2, "compressors": compressor, "filters": filters or None, **options}


NATIVE = {
    "v2, Fortran order": v2(numcodecs.Blosc("zstd", shuffle=2), order="F"),
    "v2, / in keys": v2(numcodecs.Zstd(checksum=True), chunk_key_encoding={"name": "v2", "separator": "/"}),
    "v2, zlib and shuffle": v2(numcodecs.Zlib(), numcodecs.Shuffle(4)),
    "v2, gzip and delta": v2(numcodecs.GZip(), numcodecs.Delta("<f4"), order="F"),
    "v2, lz4 and checksums": v2(numcodecs.LZ4(), numcodecs.Fletcher32(), numcodecs.CRC32C()),
    "v2, rounded": v2(numcodecs.Zstd(), numcodecs.BitRound(3), numcodecs.Quantize(1, "<f4")),
    "v3, . in keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "v3, v2 keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}, "compressors": BloscCodec()},
    "v3, big-endian": {"serializer": BytesCodec(endian="big"), "compressors": [GzipCodec(), Crc32cCodec()]},
    "v3, transposed twice": {"filters": [TURN, TransposeCodec(order=(1, 0, 2))]},
    "v3, numcodecs": {"filters": [v3.Delta(dtype="<f4")], "compressors": [v3.Shuffle(), v3.Zlib(), v3.LZ4()]},
    "shards": sharded(BytesCodec(), ZstdCodec()),
    "shards, index at the start": sharded(index_location="start"),
    "shards, plain index": sharded(index_codecs=[BytesCodec(endian="big")]),
    "shards, transposed inside": sharded(TURN, BytesCodec(), Crc32cCodec()),
    "v2, bz2": v2(numcodecs.BZ2(), order="F"),
    "shards, bz2": sharded(TURN, BytesCodec(), v3.BZ2()),
    "v2, fixedscaleoffset": v2(numcodecs.LZ4(), numcodecs.FixedScaleOffset(**SCALE)),
    "v3, fixedscaleoffset": {"filters": [v3.FixedScaleOffset(**SCALE)]},
}
FOREIGN = {
    "shards, adler32": sharded(TURN, BytesCodec(), v3.Adler32()),
    "shards, nested": sharded(ShardingCodec(chunk_shape=(1, 3, 2))),
    "shards, compressed whole": sharded() | {"compressors": GzipCodec()},
}


@pytest.mark.parametrize("kind", NATIVE | FOREIGN)
def test_codecs_keys_and_orders(chunkbench, path, kind):
    array = zarr.create_array(
        path, shape=X.shape, dtype="f4", chunks=(4, 6, 8), fill_value=5, **(NATIVE | FOREIGN)[kind]
    )
    # This leaves out whole objects, and inner chunks of others.
    array[:6, 3:] = X[:6, 3:]
    result = agrees(chunkbench, path, array[...], fallback="zarrs" if kind in FOREIGN else "")
    layout = result["cases"][0]["layout"]
    assert (layout["chunks"], layout["shards"]) == (("2x3x4", "4x6x8") if "shards" in kind else ("4x6x8", "none"))


def test_a_transpose_before_shards(chunkbench, path):
    shards = {"chunk_shape": [4, 2, 3], "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}]}
    metadata = {
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4, 9, 8]}},
        "codecs": [TURN.to_dict(), {"name": "sharding_indexed", "configuration": shards}],
    }
    spec = {"driver": "zarr3", "kvstore": f"file://{path}", "metadata": metadata}
    tensorstore.open(spec, create=True, shape=X.shape, dtype="float32").result()[...] = X
    assert agrees(chunkbench, path, X)["cases"][0]["layout"]["chunks"] == "2x3x4"


@pytest.mark.parametrize(
    ("version", "dtype", "fill", "value"),
    [
        (2, ">i4", None, 0),
        (2, ">f8", "NaN", np.nan),
        (2, "<i2", -3, -3),
        (3, "f2", "-Infinity", -np.inf),
        (3, "f4", "0x40200000", 2.5),
        (3, "u8", 2**64 - 1, 2**64 - 1),
    ],
)
def test_fill_values(chunkbench, path, version, dtype, fill, value):
    x = counts(9, 8, dtype=dtype)
    zarr.create_array(path, shape=x.shape, dtype=dtype, chunks=(3, 5), zarr_format=version)[:6] = x[:6]
    edit(path / (".zarray" if version == 2 else "zarr.json"), fill_value=fill)
    x[6:] = value
    agrees(chunkbench, path, x)


def test_nested_keys_that_the_metadata_does_not_mention(chunkbench, path):
    zarr.create_array(path, data=X, chunks=(4, 6, 8), **v2(chunk_key_encoding={"name": "v2", "separator": "/"}))
    edit(path / ".zarray", dimension_separator=None)
    agrees(chunkbench, path, X)


@pytest.mark.parametrize(
    ("method", "shards"),
    [(zipfile.ZIP_STORED, None), (zipfile.ZIP_STORED, (4, 6, 8)), (zipfile.ZIP_DEFLATED, (4, 6, 8))],
)
def test_the_last_entry_of_a_name_in_a_zip_counts(chunkbench, tmp_path, method, shards):
    with zarr.storage.ZipStore(tmp_path / "in.zip", mode="w", compression=method) as store:
        array = zarr.create_array(store, name="X", data=X + 1, chunks=(2, 3, 4), shards=shards)
        array[...] = X
    agrees(chunkbench, "in.zip", X)


@pytest.mark.parametrize("version", [2, 3])
def test_a_zipped_folder(chunkbench, path, tmp_path, version):
    zarr.create_array(path, name="group/values", data=X, chunks=(4, 6, 8), zarr_format=version)
    agrees(chunkbench, shutil.make_archive(tmp_path / "in", "zip", tmp_path, "in.zarr"), X)


def test_a_zip_of_two_stores_needs_the_array_named(chunkbench, tmp_path):
    for name, x in {"a": X + 1, "bb": X}.items():
        zarr.create_array(tmp_path / "both" / name, data=x)
    shutil.make_archive(tmp_path / "in", "zip", tmp_path / "both")
    agrees(chunkbench, "in.zip", X, "--array", "bb")
    assert "in.zip" in chunkbench("run", "in.zip", code=2).stderr


@pytest.mark.parametrize("version", [2, 3])
def test_xarray_with_consolidated_metadata(chunkbench, path, version):
    axes = ["time", "lat", "lon"]
    data = xarray.Dataset({"tas": (axes, X, {"missing": np.nan})}, coords={"time": np.arange(9)})
    data.to_zarr(path, zarr_format=version, consolidated=True, encoding={"tas": {"chunks": (4, 6, 8)}})
    assert agrees(chunkbench, path, X, "--array", "tas")["data"]["axes"] == axes
    assert agrees(chunkbench, "in.zarr/tas/", X)["data"]["axes"] == axes


@pytest.mark.parametrize(("version", "ome"), [(2, "0.4"), (3, "0.5")])
def test_ome_zarr_gives_its_full_resolution(chunkbench, path, version, ome):
    image = {"axes": [{"name": name, "type": "space"} for name in "zyx"], "datasets": [{"path": "s0"}, {"path": "s1"}]}
    attributes = {"multiscales": [image | {"version": ome}]}
    attributes = attributes if ome == "0.4" else {"ome": {"version": ome, "multiscales": [image]}}
    group = zarr.create_group(path, zarr_format=version, attributes=attributes)
    group.create_array("s0", data=X)
    group.create_array("s1", data=X[::2, ::2, ::2])
    data = agrees(chunkbench, path, X)["data"]
    assert (data["array"], data["axes"]) == ("s0", list("zyx"))


def test_links_back_up_a_store_are_not_followed(chunkbench, path):
    zarr.create_array(path, name="group/values", data=X)
    (path / "again").symlink_to(".")
    (path / "group/up").symlink_to("..")
    assert agrees(chunkbench, path, X)["data"]["array"] == "group/values"
