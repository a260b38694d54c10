"""Chunks that a read would not find are refused, and are never measured as fill values."""

import json
import os
import shutil

import numcodecs
import numpy as np
import pytest
import zarr
from support.arrays import agrees, counts, refused
from zarr.codecs import numcodecs as v3

pytestmark = pytest.mark.filterwarnings("ignore")
X = counts(6, 8)
NESTED = {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.zarr"


def create(path, changes=None, data=X, **options):
    zarr.create_array(path, data=data, chunks=(3, 4), **options)
    edit(path / (".zarray" if options.get("zarr_format") == 2 else "zarr.json"), changes or {})


def edit(file, changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def zipped(path):
    return shutil.make_archive(path.with_suffix(""), "zip", path)


def test_nested_keys_that_a_zip_does_not_mention(chunkbench, path):
    create(path, {"dimension_separator": None}, **NESTED)
    agrees(chunkbench, zipped(path), X)


MISNAMED = {
    "v2, nested": (NESTED, {"dimension_separator": "."}, "0/0"),
    "v2, flat": ({"zarr_format": 2}, {"dimension_separator": "/"}, "0.0"),
    "v2, fewer axes": ({"zarr_format": 2}, {"shape": [48], "chunks": [12]}, "0.0"),
    "v3, nested": ({}, {"chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}}}, "c/0/0"),
    "v3, lettered": ({}, {"chunk_key_encoding": {"name": "v2"}}, "c/0/0"),
}


@pytest.mark.parametrize("kind", MISNAMED)
def test_objects_that_match_no_key(chunkbench, path, kind):
    options, changes, stored = MISNAMED[kind]
    create(path, changes, **options)
    for place in path, zipped(path):
        refused(chunkbench, place, "--in-place", says=["name of a chunk", f"the store has {stored}"])


def test_objects_on_s3_that_match_no_key(chunkbench, path, bucket):
    create(path, {"dimension_separator": None}, **NESTED)
    done = chunkbench("run", bucket.upload(path), "--in-place", code=2, env=bucket.env)
    assert "the store has 0/0" in done.stderr


def test_an_array_that_was_never_written_is_its_fill_value(chunkbench, path):
    zarr.create_array(path, shape=X.shape, dtype="f4", chunks=(3, 4), fill_value=2)
    (path / "README").write_text("to be filled")
    (path / "license").symlink_to("nowhere")
    agrees(chunkbench, path, np.full_like(X, 2))


REPLACEMENTS = {
    "broken link": lambda place: place.symlink_to("../annex/object"),
    "pipe": os.mkfifo,
    "device": lambda place: place.symlink_to("/dev/zero"),
}


@pytest.mark.parametrize("says", REPLACEMENTS)
@pytest.mark.parametrize("name", ["c/1/0", "c/1", "c", "zarr.json"])
def test_something_else_in_place_of_chunks_or_metadata(chunkbench, path, name, says):
    create(path)
    (path / name).rename(path.parent / "moved")
    REPLACEMENTS[says](path / name)
    refused(chunkbench, path, "--in-place", says=[f"{name}", says])


def test_a_folder_in_place_of_a_chunk_and_the_reverse(chunkbench, path):
    create(path)
    (path / "c/1/0").unlink()
    (path / "c/1/0").mkdir()
    refused(chunkbench, path, says="c/1/0 is a folder")
    (path / "c/1/0/x").write_text("x")
    refused(chunkbench, zipped(path), says="c/1/0 is a folder")
    shutil.rmtree(path / "c/1")
    (path / "c/1").write_text("x")
    refused(chunkbench, path, says="c/1 is a file")


def test_links_to_chunks_are_followed_and_loops_are_not(chunkbench, path):
    create(path)
    (path / "c/1").rename(path.parent / "moved")
    (path / "c/1").symlink_to("../../moved")
    for name in "a", "b":
        (path / name).symlink_to(".")
    result = agrees(chunkbench, path, X)
    assert result["cases"][0]["objects"] == 5


def test_an_array_whose_name_is_not_utf8(chunkbench, path):
    zarr.create_array(path, name="plain", data=X)
    (path / "plain").rename(path / os.fsdecode(b"caf\xe9"))
    agrees(chunkbench, path, X)


@pytest.mark.parametrize("node", ["", "X"])
@pytest.mark.parametrize("field", [{"name": "offset"}, {"must_understand": True}, 3])
def test_an_extension_that_must_be_understood(chunkbench, path, node, field):
    zarr.create_array(path, name="X", data=X)
    edit(path / node / "zarr.json", {"shifted": field})
    refused(chunkbench, path, says=["`shifted`", "must understand"])


def test_extensions_that_may_be_ignored(chunkbench, path):
    zarr.create_array(path, name="X", data=X)
    optional = {"name": "unheard-of", "must_understand": False}
    codecs = json.loads((path / "X/zarr.json").read_text())["codecs"]
    edit(path / "zarr.json", {"note": optional})
    edit(path / "X/zarr.json", {"note": optional, "storage_transformers": [optional]})
    agrees(chunkbench, path, X)
    edit(path / "X/zarr.json", {"codecs": [*codecs, optional]})
    agrees(chunkbench, path, X, fallback="zarrs")


@pytest.mark.parametrize(
    ("dtype", "filters"),
    [
        ("<i8", [numcodecs.Delta("<i8", "<i2")]),
        (">i4", [numcodecs.Delta(">i4")]),
        (">u2", [numcodecs.Delta(">u2", "<i8")]),
        ("<f8", [numcodecs.Delta("<f8", ">f4")]),
        ("<f4", [numcodecs.Delta("<f4", "<f8")]),
        (">f4", [numcodecs.Delta(">f4", "<i2")]),
        ("<f8", [numcodecs.Quantize(2, "<f8", "<f2")]),
        (">f8", [numcodecs.Quantize(2, ">f8", "<f4"), numcodecs.Delta("<f4")]),
    ],
    ids=repr,
)
def test_filters_that_store_another_type(chunkbench, path, dtype, filters):
    create(path, data=(X * 1.37).astype(dtype), zarr_format=2, filters=filters)
    agrees(chunkbench, path, zarr.open_array(path)[...])


def test_a_narrow_delta_in_v3(chunkbench, path):
    create(path, data=X.astype("i8"), filters=[v3.Delta(dtype="<i8", astype="<i2")])
    agrees(chunkbench, path, X.astype("i8"))


def test_metadata_that_only_lenient_readers_open(chunkbench, path):
    zarr.create_array(path, shape=X.shape, dtype="f4", chunks=(3, 4), zarr_format=2, compressors=None)[:3] = X[:3]
    least = {"zarr_format": 2, "shape": X.shape, "chunks": [3, 4], "dtype": "<f4", "fill_value": -np.inf}
    (path / ".zarray").write_text(json.dumps(least), encoding="utf-8-sig")
    (path / ".zattrs").write_bytes(b'{"a": NaN, "unit": "\xb0C", "_ARRAY_DIMENSIONS": ["y", "x"]}')
    assert agrees(chunkbench, path, np.vstack([X[:3], np.full_like(X[3:], -np.inf)]))["data"]["axes"] == ["y", "x"]
