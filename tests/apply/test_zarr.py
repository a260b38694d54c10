"""`apply` from Zarr to Zarr. zarr-python writes each INPUT, and says what each OUTPUT holds."""

import json
import shutil
import subprocess

import numcodecs
import numpy as np
import pytest
import zarr
from support.binary import WITH_PYTHON, older_python
from zarr.codecs import BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec
from zarr.core.dtype import VariableLengthBytes

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
DIRECTIONS = pytest.mark.parametrize(("old", "new"), [(2, 2), (2, 3), (3, 2), (3, 3)])
N = np.arange(1, 43).reshape(6, 7)
RECORD = np.dtype([("n", "<i2"), ("name", "S3"), ("inner", [("x", "<f4"), ("word", "<U2")])])


def each(make, dtype=object):
    return np.array([[make(n) for n in row] for row in N.tolist()], dtype)


# Values, and a fill value.
TYPES = {
    "bool": (N % 3 == 0, True),
    "int": (N.astype("i1") - 20, -3),
    "big": (N.astype(">i4"), 258),
    "unsigned": (N.astype("u8") << 58, 2**64 - 1),
    "half": ((N / 3).astype("f2"), -np.inf),
    "float": ((N / 3).astype("f4"), np.nan),
    "zero": (N / 3, -0.0),
    "complex": ((N + 0.5j).astype(">c8"), complex(0.1, np.nan)),
    "date": (N.astype("M8[10ns]"), np.datetime64("NaT", "10ns")),
    "duration": (N.astype(">m8[s]"), np.timedelta64(3, "s")),
    "unicode": (each(lambda n: f"é{n}", ">U3"), "ø"),
    "bytes": (each(lambda n: b"\xff%d" % n, "S3"), b"a"),
    "raw": (each(lambda n: b"\0%2d" % n, "V3"), b"ab\0"),
    "record": (each(lambda n: (n, b"%d" % n, (n / 2, "é")), RECORD), np.array((1, b"x", (2, "y")), RECORD)[()]),
    "text": (each(lambda n: "é" * n, np.dtypes.StringDType()), "none"),
    "blobs": (each(lambda n: b"\0\xff" * n), b"\1"),
}


def create(group, name, values, fill, **options):
    dtype = VariableLengthBytes() if values.dtype == object else values.dtype
    if group.metadata.zarr_format == 3 and values.dtype.byteorder == ">":
        options["serializer"] = BytesCodec(endian="big")
    return group.create_array(name, dtype=dtype, fill_value=fill, **options)


def every_type(path, version):
    root = zarr.create_group(path, zarr_format=version)
    for name, (values, fill) in TYPES.items():
        create(root, name, values, fill, shape=N.shape, chunks=(2, 4))[:4] = values[:4]
        single = create(root, f"single/{name}", values, fill, shape=())
        # zarr-python cannot write a single value of bytes.
        if name != "blobs":
            single[()] = values[1, 1]
        create(root, f"empty/{name}", values, fill, shape=(0, 3), chunks=(1, 3))
    return root


def bits(values):
    values = np.asarray(values)
    return values.tolist() if values.dtype.hasobject else values.astype(values.dtype.newbyteorder("<")).tobytes()


def nodes(path):
    store = zarr.storage.ZipStore(path) if str(path).endswith(".zip") else path
    root = zarr.open_group(store, mode="r", use_consolidated=False)
    return {"": root} | dict(root.members(max_depth=None))


def assert_same(old, new, attributes=True):
    old = nodes(old)
    new = nodes(new)
    assert old.keys() == new.keys()
    for name, node in old.items():
        assert not attributes or json.dumps(dict(node.attrs)) == json.dumps(dict(new[name].attrs)), name
        if isinstance(node, zarr.Array):
            assert (node.shape, node.dtype.kind) == (new[name].shape, new[name].dtype.kind), name
            assert node.dtype.hasobject or node.dtype.newbyteorder("<") == new[name].dtype.newbyteorder("<"), name
            assert bits(node[...]) == bits(new[name][...]), name
    return new


def chunks_of(folder):
    metadata = {"zarr.json", ".zarray", ".zattrs"}
    return sorted(file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name not in metadata)


def document(folder):
    return json.loads(next(file for name in ["zarr.json", ".zarray"] if (file := folder / name).exists()).read_text())


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.zarr"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@DIRECTIONS
def test_every_type_is_copied_as_it_is_stored(chunkbench, source, out, old, new):
    every_type(source, old)
    chunkbench("apply", source, out, "--format", f"zarr{new}", env=WITH_PYTHON)
    assert {node.metadata.zarr_format for node in assert_same(source, out).values()} == {new}
    for name in TYPES:
        assert chunks_of(out / name) == chunks_of(source / name), name


@DIRECTIONS
def test_every_type_gets_a_new_layout(chunkbench, source, out, old, new):
    every_type(source, old)
    arrays = [word for name in TYPES for word in ("--array", name)]
    layout = ["--chunks", "1x3", "--codec", "shuffle+gzip:1", *(["--shards", "3x6"] if new == 3 else [])]
    chunkbench("apply", source, out, "--format", f"zarr{new}", *arrays, *layout)
    written = assert_same(source, out)
    for name in TYPES:
        assert (written[name].chunks, written[name].shards) == ((1, 3), (3, 6) if new == 3 else None)
        # The last two rows were never written.
        assert len(chunks_of(out / name)) == (4 if new == 3 else 12), name


CODECS = {
    "fortran": {"zarr_format": 2, "order": "F", "compressors": numcodecs.Blosc("zstd", shuffle=-1)},
    "delta": {"zarr_format": 2, "filters": [numcodecs.Delta("<i8", "<i2")], "compressors": numcodecs.Zlib(7)},
    "checksum": {"zarr_format": 2, "filters": [numcodecs.Shuffle(8), numcodecs.Fletcher32()]},
    "lzma": {"zarr_format": 2, "compressors": numcodecs.LZMA()},
    "transposed": {"filters": [TransposeCodec(order=(1, 0))], "compressors": [GzipCodec(), Crc32cCodec()]},
}


@pytest.mark.parametrize("new", [2, 3])
@pytest.mark.parametrize("kind", CODECS)
def test_codecs_that_both_versions_have_are_not_decoded(chunkbench, source, out, kind, new):
    zarr.create_array(source, name="a", data=N, chunks=(4, 3), **CODECS[kind])
    chunkbench("apply", source, out, "--format", f"zarr{new}")
    assert_same(source, out)
    assert chunks_of(out / "a") == chunks_of(source / "a")


@pytest.mark.parametrize("new", [2, 3])
@pytest.mark.parametrize("kind", ["fortran", "checksum", "transposed"])
def test_new_chunks_keep_their_order_and_checksum(chunkbench, source, out, kind, new):
    zarr.create_array(source, name="a", data=N, chunks=(4, 3), **CODECS[kind])
    chunkbench("apply", source, out, "--format", f"zarr{new}", "--chunks", "5x2", "--codec", "zstd")
    assert_same(source, out)
    text = json.dumps(document(out / "a"))
    assert ("transpose" in text or '"F"' in text) == (kind != "checksum")
    assert ("fletcher32" in text, "crc32c" in text) == (kind == "checksum", kind == "transposed")


@pytest.mark.parametrize("new", [2, 3])
def test_shards_in_a_zip(chunkbench, source, out, new):
    x = np.random.default_rng(0).integers(0, 9, (1200, 600))
    shards = ShardingCodec(chunk_shape=(300, 600), index_location="start")
    zarr.create_array(source, name="a", data=x, chunks=x.shape, serializer=shards, compressors=None)
    chunkbench("apply", shutil.make_archive(source, "zip", source), out, "--format", f"zarr{new}")
    assert_same(source, out)
    assert (chunks_of(out / "a") == chunks_of(source / "a")) == (new == 3)


@DIRECTIONS
def test_attributes_stay_exactly_as_they_are(chunkbench, source, out, old, new):
    attributes = {"z": 1.0, "a": [1, 2**70, -(2**63), 1e-320], "nan": np.nan, "word": "NaN", "é": {"😀": -np.inf}}
    zarr.create_group(source, zarr_format=old, attributes=attributes).create_array("a", data=N, attributes=attributes)
    chunkbench("apply", source, out, "--format", f"zarr{new}")
    assert json.dumps(dict(assert_same(source, out)["a"].attrs)) == json.dumps(attributes)


@pytest.mark.parametrize("dtype", ["<M8[s]", ">M8[D]", "<m8[ns]"])
@pytest.mark.parametrize("flags", ["--chunks 8", "--chunks 3", "--format zarr3", "--format zarr3 --shards 8"])
def test_unwritten_times_with_no_fill_value_stay_missing(chunkbench, source, out, dtype, flags):
    times = zarr.create_array(source, name="a", shape=(8,), chunks=(4,), dtype=dtype, zarr_format=2, fill_value=None)
    times[:4] = np.arange(4).astype(dtype)
    chunkbench("apply", source, out, "--array", "a", *flags.split())
    copy = zarr.open_array(out / "a", mode="r+")
    assert np.array_equal(copy[:4], times[:4]) and np.isnat(copy[4:]).all()
    copy[4:] = np.zeros(4, dtype)
    chunkbench("verify", source, out, code=1)


def test_fill_values_that_only_one_version_has(chunkbench, source, out, tmp_path):
    zarr.create_array(source, name="a", shape=(4,), dtype="f4", zarr_format=2, fill_value=None)
    chunkbench("apply", source, out, "--chunks", 2)
    assert document(out / "a")["fill_value"] is None
    chunkbench("apply", source, "v3.zarr", "--format", "zarr3")
    assert document(tmp_path / "v3.zarr/a")["fill_value"] == 0
    edit(tmp_path / "v3.zarr/a/zarr.json", fill_value="0x7fc00001")
    edit(tmp_path / "v3.zarr/zarr.json", consolidated_metadata=None)
    chunkbench("apply", "v3.zarr", "payload.zarr", "--chunks", 3)
    assert document(tmp_path / "payload.zarr/a")["fill_value"] == "0x7fc00001"
    assert "fill value" in chunkbench("apply", "v3.zarr", "v2.zarr", "--format", "zarr2", code=2).stderr


@DIRECTIONS
def test_consolidated_metadata_is_written_anew(chunkbench, source, out, old, new):
    root = zarr.create_group(source, zarr_format=old)
    root.create_array("table/inner/a", data=N)
    for path in "table", None:
        zarr.consolidate_metadata(source, path=path)
    root.create_array("table/late", data=N + 1)
    # The second judge must not take the late array for one that only OUTPUT has.
    chunkbench(
        "apply", source, out, "--format", f"zarr{new}", "--array", "table/inner/a", "--chunks", "2x2", env=WITH_PYTHON
    )
    for folder, prefix in (out, "table/"), (out / "table", ""):
        group = zarr.open_group(folder, mode="r", use_consolidated=True)
        assert group[f"{prefix}inner/a"].chunks == (2, 2)
        np.testing.assert_array_equal(group[f"{prefix}late"][...], N + 1)


def test_other_files_bare_folders_keys_and_extensions_stay(chunkbench, source, out):
    zarr.create_array(source, name="bare/a", data=N, chunk_key_encoding={"name": "v2", "separator": "."})
    (source / "bare/zarr.json").unlink()
    note = {"must_understand": False, "by": "me"}
    for node in "", "bare/a":
        edit(source / node / "zarr.json", note=note)
    (source / "points").mkdir()
    (source / "points/part.0.parquet").write_bytes(b"PAR1")
    chunkbench("apply", source, out, "--chunks", "3x7")
    np.testing.assert_array_equal(nodes(out)["bare/a"][...], N)
    assert (out / "bare/a/1.0").exists() and (out / "points/part.0.parquet").read_bytes() == b"PAR1"
    assert document(out)["note"] == document(out / "bare/a")["note"] == note
    assert "`note`" in chunkbench("apply", source, "v2.zarr", "--format", "zarr2", code=2).stderr
    (source / "points/part.1.parquet").symlink_to("nowhere")
    assert "part.1.parquet is a broken link" in chunkbench("apply", source, "again.zarr", code=2).stderr


WRITE_IN_ZARR2 = """
import numcodecs, numpy as np, zarr
root = zarr.open_group("in.zarr")
root.array("pickled", [{"a": 1}, None, 3], dtype=object, object_codec=numcodecs.Pickle(), chunks=2)
root.array("words", ["a", "bé", ""], dtype=object, object_codec=numcodecs.VLenUTF8(), chunks=2)
record = np.dtype([("big", ">i2", (2,)), ("little", "<f4")])
root.array("records", np.array([((1, 2), 3)] * 3, record), chunks=2, fill_value=np.array(((4, 5), 6), record)[()])
zarr.consolidate_metadata("in.zarr")
"""
COMPARE_IN_ZARR2 = """
import zarr
old, new = zarr.open_group("in.zarr"), zarr.open_consolidated("out.zarr")
for name, array in old.arrays():
    assert repr((array[...], array.fill_value)) == repr((new[name][...], new[name].fill_value)), name
assert new["words"].chunks == new["records"].chunks == (3,)
"""


def test_what_only_zarr_python_2_writes(chunkbench, source, out, tmp_path):
    python = older_python("python39")
    subprocess.run([python, "-c", WRITE_IN_ZARR2], cwd=tmp_path, check=True)
    chunkbench("apply", source, out, "--array", "words", "--array", "records", "--chunks", 3)
    subprocess.run([python, "-c", COMPARE_IN_ZARR2], cwd=tmp_path, check=True)
    assert "pickle" in chunkbench("apply", source, "b.zarr", "--array", "pickled", "--chunks", 3, code=2).stderr
    assert "records" in chunkbench("apply", source, "b.zarr", "--format", "zarr3", code=2).stderr
    # Pickles are compared by their stored bytes.
    (out / "pickled/1").write_bytes((out / "pickled/0").read_bytes())
    assert "pickle" in chunkbench("verify", source, out, code=2).stderr


@pytest.mark.parametrize(
    ("name", "new"),
    [("anndata-0.7.8.zarr.zip", 3), ("pbmc68k_reduced.zarr.zip", 2), ("ome-image.zarr", 2), ("ome-image.zarr", 3)],
)
def test_real_stores(chunkbench, real, out, tmp_path, name, new):
    chunkbench("apply", real / name, out, "--format", f"zarr{new}")
    # OME-Zarr keeps its attributes in another place in v3.
    same_attributes = not (name.startswith("ome") and new == 3)
    assert_same(real / name, out, same_attributes)
    chunkbench("apply", real / name, "gzip.zarr", "--format", f"zarr{new}", "--codec", "gzip:1")
    assert_same(real / name, tmp_path / "gzip.zarr", same_attributes)
    if name.startswith("ome") and new == 2:
        assert document(tmp_path / "gzip.zarr/0")["dimension_separator"] == "/"


@pytest.mark.parametrize("version", [2, 3])
def test_to_s3_and_back(chunkbench, source, out, bucket, version):
    every_type(source, version)
    (source / "README").write_text("text")
    there = f"{bucket.url}/there.zarr"
    chunkbench("apply", source, there, "--array", "text", "--array", "big", "--chunks", "3x3", env=bucket.env)
    chunkbench("apply", there, out, "--array", "blobs", "--chunks", "3x3", env=bucket.env)
    assert_same(source, out)
    assert (out / "README").read_text() == "text"
