"""`inspect`, against what h5py, zarr-python and the file system say about the same files."""

import json
import shlex
import shutil
import subprocess

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray
import zarr
from support.binary import BINARY, real_arrays

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def inspect(chunkbench):
    def inspect(*args, **options):
        found = json.loads(chunkbench("inspect", *args, "--json", **options).stdout)
        found["arrays"] = {array["path"]: array for array in found["arrays"]}
        found["codes"] = [warning["code"] for warning in found["warnings"]]
        return found

    return inspect


def cells(x=True):
    matrix = scipy.sparse.random(300, 40, 0.1, "csr", "f4", rng=0)
    obs = pd.DataFrame({"kind": pd.Categorical(["a", "b", "c"] * 100), "n": range(300)}, map(str, range(300)))
    parts = {"obs": obs, "layers": {"counts": matrix.tocsc()}, "obsm": {"pca": np.ones((300, 5))}}
    return anndata.AnnData(matrix if x else None, var=pd.DataFrame(index=list(map(str, range(40)))), **parts)


def write_zarr(path, version):
    """anndata's own `write_zarr` no longer has a choice of version."""
    anndata.io.write_elem(zarr.create_group(path, zarr_format=version), "/", cells())
    zarr.consolidate_metadata(path)


def on_disk(path):
    sizes = [file.stat().st_size for file in path.rglob("*") if file.is_file()]
    return {"stored_bytes": sum(sizes), "objects": len(sizes)}


def has(found, **expected):
    assert {name: found[name] for name in expected} == expected


def test_an_h5ad_is_listed_as_h5py_sees_it(chunkbench, inspect, tmp_path):
    cells().write_h5ad(tmp_path / "a.h5ad", compression="gzip")
    with h5py.File(tmp_path / "a.h5ad", "a") as file:
        file["uns/table"] = np.zeros(3, [("a", "i4"), ("b", "f8")])
        file["uns/nothing"] = h5py.Empty("f4")
        size = sum(part.id.get_storage_size() for part in file["X"].values())
        chunks = file["X/data"].chunks
    found = inspect("a.h5ad", "--strict")
    arrays = found["arrays"]
    has(found, format="hdf5", stored_bytes=(tmp_path / "a.h5ad").stat().st_size)
    has(arrays["X"], shape=[300, 40], dtype="float32", encoding="csr", stored_values=1200, codec="gzip:4")
    has(arrays["X"], chunks=list(chunks), stored_bytes=size)
    has(arrays["layers/counts"], encoding="csc")
    has(arrays["obs"], kind="dataframe", shape=[300, 2])
    has(arrays["obs/_index"], dtype="string", shape=[300])
    has(arrays["uns/table"], dtype="compound", chunks=None)
    assert "X/data" not in arrays
    text = chunkbench("inspect", "a.h5ad")
    assert all(word in text.stdout for word in ("300x40", "csr, 1,200 values", "data frame", "compound", "No warnings"))
    assert text.stderr == ""


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_store_is_listed_with_its_files(inspect, tmp_path, version):
    write_zarr(tmp_path / "a.zarr", version)
    found = inspect("a.zarr", "--strict")
    has(found, format=f"zarr{version}", consolidated=True, **on_disk(tmp_path / "a.zarr"))
    has(found["arrays"]["X"], encoding="csr", stored_values=1200, **on_disk(tmp_path / "a.zarr/X"))
    has(found["arrays"]["obs"], kind="dataframe", shape=[300, 2])
    assert inspect("a.zarr", "--array", "/obsm/")["arrays"] == {"obsm/pca": found["arrays"]["obsm/pca"]}
    has(inspect("a.zarr/obsm/pca")["arrays"][""], shape=[300, 5], **on_disk(tmp_path / "a.zarr/obsm/pca"))
    zipped = inspect(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "a.zarr"))
    has(zipped, format=f"zarr{version}", zipped=True, objects=1)
    assert zipped["arrays"].keys() == found["arrays"].keys()


@pytest.mark.parametrize("entry", real_arrays())
def test_public_files_are_listed_and_healthy(inspect, real, entry):
    array = inspect(real / entry["file"], "--strict")["arrays"][entry["array"]]
    has(array, shape=entry["shape"], encoding=entry["encoding"])


def test_axis_names(chunkbench, inspect, tmp_path):
    data = xarray.Dataset({"t": (("time", "lat"), np.ones((4, 3)))}, {"time": range(4)})
    data.to_netcdf(tmp_path / "a.nc")
    data.to_zarr(tmp_path / "2.zarr", zarr_format=2)
    data.to_zarr(tmp_path / "3.zarr", zarr_format=3)
    for name in ("a.nc", "2.zarr", "3.zarr"):
        has(inspect(name)["arrays"]["t"], axes=["time", "lat"])
    assert "time,lat" in chunkbench("inspect", "a.nc").stdout


def test_an_h5ad_with_no_x_lists_what_it_holds(chunkbench, tmp_path):
    cells(x=False).write_h5ad(tmp_path / "a.h5ad")
    text = chunkbench("inspect", "a.h5ad", "--strict").stdout
    assert "layers/counts" in text and "no X" in text
    assert "layers/counts" in chunkbench("inspect", "a.h5ad", "--workloads", "read_all", code=2).stderr


@pytest.mark.parametrize(
    ("codes", "shape", "layout"),
    [
        ([], (12000, 3000), {"chunks": (256, 1024)}),
        ([], (12000, 3000), {"chunks": (128, 256), "shards": (4096, 3072)}),
        ([], (100, 100), {"chunks": (10, 10)}),
        ([], (10**6, 10**7), {"chunks": (5000, 5000)}),
        (["tiny-chunks"], (1000, 1000), {"chunks": (10, 10)}),
        (["huge-chunks"], (20000, 20000), {"chunks": (10000, 10000)}),
        (["huge-chunks"], (10**5, 10**5), {"chunks": (50000, 50000)}),
        (["codec-limit"], (30000, 20000), {"chunks": (30000, 20000), "compressors": zarr.codecs.BloscCodec()}),
        (["small-shards"], (4096, 4096), {"chunks": (128, 128), "shards": (256, 256)}),
        (["huge-shards"], (10**5, 3000), {"chunks": (1000, 1000), "shards": (80000, 3000)}),
        (["too-many-objects"], (10**6, 10**4), {"chunks": (100, 100)}),
    ],
)
def test_warnings_about_a_layout(chunkbench, inspect, tmp_path, codes, shape, layout):
    zarr.create_array(tmp_path / "a.zarr", shape=shape, dtype="f4", **layout)
    assert inspect("a.zarr", "--strict", code=1 if codes else 0)["codes"] == codes
    errors = chunkbench("inspect", "a.zarr").stderr
    assert errors.count("warning:") == errors.count("try: chunkbench tune ") == len(codes)


def test_small_objects_are_counted_from_the_listing(inspect, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(10000, 10**6), chunks=(1, 10**6), dtype="f4", zarr_format=2)
    assert inspect("a.zarr")["codes"] == []
    for row in range(10000):
        (tmp_path / f"a.zarr/{row}.0").write_bytes(b"never read")
    [warning] = inspect("a.zarr")["warnings"]
    assert warning["code"] == "too-many-objects" and "10,002 objects" in warning["reason"]


def test_annotations_are_left_alone_and_sparse_parts_are_not(inspect, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("t", (2000, 100, 100), "f4", chunks=(10, 100, 100))
        file.create_dataset("time_bounds", (2000, 2), "f8", chunks=(1, 2))
        matrix = scipy.sparse.csr_matrix(np.ones((600, 600), "f4"))
        anndata.io.write_elem(file, "X", matrix, dataset_kwargs={"chunks": (100,)})
    assert [(w["code"], w["array"]) for w in inspect("a.h5")["warnings"]] == [("tiny-chunks", "X")]


def write_scattered(path, arrays, **options):
    with h5py.File(path, "w", meta_block_size=0, **options) as file:
        for place in range(arrays):
            file.create_dataset(f"a{place}", data=np.ones(20000, "f4"), chunks=(20000,))


def test_scattered_metadata_and_its_command(chunkbench, inspect, tmp_path):
    write_scattered(tmp_path / "a.h5", 250)
    write_scattered(tmp_path / "paged.h5", 250, fs_strategy="page", fs_page_size=1 << 20)
    has(inspect("paged.h5", "--strict"), hdf5_page=1 << 20)
    found = inspect("a.h5")
    assert found["codes"] == ["scattered-metadata"] and 250 <= found["metadata_places"] <= 251
    cases = chunkbench.measure(*shlex.split(found["warnings"][0]["command"])[2:], "--workloads", "read_all")["cases"]
    assert {case["layout"]["hdf5_page"] for case in cases} == {"none", "8MiB"}


def test_names_stay_text_in_a_command_and_a_terminal(chunkbench, inspect, tmp_path):
    name = "-it's $(touch a) `touch b`.h5"
    array = "-x; touch c\n\x1b[2J'"
    with h5py.File(tmp_path / name, "w") as file:
        file.create_dataset(array, data=np.ones((40, 40)), chunks=(1, 2))
    text = chunkbench("inspect", "--", name)
    assert "\x1b" not in text.stdout + text.stderr and len(text.stderr.splitlines()) == 2
    [warning] = json.loads(chunkbench("inspect", "--json", "--workloads=slice:0, :", "--", name).stdout)["warnings"]
    script = f'chunkbench() {{ shift; "$0" run "$@" --in-place --repeats 1 --output r.json; }}; {warning["command"]}'
    subprocess.run(["sh", "-c", script, BINARY], cwd=tmp_path, env=chunkbench.env, check=True)
    assert json.loads((tmp_path / "r.json").read_text())["data"]["array"] == array
    assert {file.name for file in tmp_path.iterdir()} == {name, "r.json"}


def test_reads_by_hand(chunkbench, inspect, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(100, 60), chunks=(10, 20), dtype="f4", compressors=None)
    workloads = ["--workloads", "sum_axis0", "window:1x-1:5", "window:-1x1:2@3", "sum_axis2", "call:f.py:f"]
    whole, rows, columns, *skipped = inspect("a.zarr", *workloads)["workloads"]
    has(whole, requests=30, bytes_read=24000, amplification=1)
    has(rows, requests=5 * 3, bytes_read=5 * 3 * 800, selected_bytes=5 * 240, amplification=10)
    has(columns, requests=2 * 10, amplification=20)
    assert [(reads["requests"], bool(reads["skipped"])) for reads in skipped] == [(None, True)] * 2
    lines = chunkbench("inspect", "a.zarr", *workloads).stdout.splitlines()
    [row] = [line.split() for line in lines if "window:-1x1:2" in line]
    assert (row[1], float(row[-1].removesuffix("x"))) == ("20", 20)


def test_reads_agree_with_a_run(chunkbench, inspect, tmp_path):
    # One column of chunks in a shard: in more, zarr-python's Morton order moves the gaps.
    layout = {"chunks": (10, 20), "shards": (50, 20), "compressors": None}
    zarr.create_array(tmp_path / "a.zarr", data=np.ones((100, 60), "f4"), **layout)
    workloads = ["--workloads", "read_all", "window:-1x3:4", "take:0:7"]
    samples = [case["samples"][0] for case in chunkbench.measure("a.zarr", "--in-place", *workloads)["cases"]]
    for reads, sample in zip(inspect("a.zarr", *workloads)["workloads"], samples, strict=True):
        has(reads, requests=sample["requests"], bytes_read=sample["bytes_read"])
    # Both share a planner, so the files have the last word: each shard's index and each chunk is read once.
    shards = on_disk(tmp_path / "a.zarr/c")
    has(samples[0], requests=shards["objects"] + 10 * 3, bytes_read=shards["stored_bytes"])


def test_a_column_of_csr_reads_every_value(inspect, tmp_path):
    cells().write_h5ad(tmp_path / "a.h5ad")
    [reads] = inspect("a.h5ad", "--workloads", "slice::,3")["workloads"]
    has(reads, array="X", decoded_bytes=1200 * 8, amplification=pytest.approx(40))


@pytest.mark.parametrize(("shards", "indexes"), [(None, 0), ((2, 2), 2**52)])
def test_an_absurd_shape_is_only_arithmetic(inspect, tmp_path, shards, indexes):
    zarr.create_array(tmp_path / "a.zarr", shape=(2**27, 2**27), dtype="u1", chunks=(1, 1), shards=shards)
    [reads] = inspect("a.zarr", "--workloads", "read_all")["workloads"]
    # Each chunk takes a request, and so does each shard's index.
    has(reads, skipped=None, requests=2**54 + indexes, selected_bytes=2**54)


def test_damage_is_named_and_the_rest_is_listed(chunkbench, inspect, tmp_path):
    write_zarr(tmp_path / "a.zarr", 2)
    (tmp_path / "a.zarr/.zmetadata").unlink()
    (tmp_path / "a.zarr/obsm/pca/.zarray").write_text("{")
    zarr.open_array(tmp_path / "a.zarr/X/indices").resize((7,))
    found = inspect("a.zarr", "--strict", code=1)
    assert [(w["code"], w["array"]) for w in found["warnings"]] == [("unreadable", "X"), ("unreadable", "obsm/pca")]
    assert "X/indices" in found["arrays"]["X"]["error"] and "layers/counts" in found["arrays"]
    assert "X/indices" in chunkbench("inspect", "a.zarr", "--array", "X", code=2).stderr


def test_too_many_arrays_are_refused_and_not_cut_off(chunkbench, inspect, tmp_path):
    with h5py.File(tmp_path / "many.h5", "w", libver="latest") as file:
        file["few/a"] = [1, 2]
        for number in range(250_000):
            file.id.links.create_soft(b"%d" % number, b"/few/a")
    assert "over 250,000 arrays and groups" in chunkbench("inspect", "many.h5", code=2).stderr
    assert list(inspect("many.h5", "--array", "few")["arrays"]) == ["few/a"]


def test_links_to_other_files(inspect, tmp_path):
    with h5py.File(tmp_path / "b.h5", "w") as other, h5py.File(tmp_path / "a.h5", "w") as file:
        other["values"] = np.ones((3, 2))
        file["there"] = h5py.ExternalLink("b.h5", "values")
        file["gone"] = h5py.ExternalLink("c.h5", "values")
    found = inspect("a.h5")
    has(found["arrays"]["there"], shape=[3, 2], stored_bytes=48)
    assert found["codes"] == ["unreadable"] and "c.h5" in found["arrays"]["gone"]["error"]


def test_bad_input(chunkbench, tmp_path):
    cells().write_h5ad(tmp_path / "a.h5ad")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "a.h5ad").read_bytes()[:3000])
    (tmp_path / "old.nc").write_bytes(b"CDF\1" + bytes(6))
    (tmp_path / "folder").mkdir()
    for args, cause in [
        (["none.h5"], "no such file"),
        (["cut.h5"], "truncated"),
        (["old.nc"], "netCDF-3"),
        (["folder"], "neither"),
        (["a.h5ad", "--array", "Y"], "obsm/pca"),
        (["a.h5ad", "--workloads", "window:1x1x1"], "axes"),
        (["a.h5ad", "--workloads", "sum"], "workload"),
    ]:
        done = chunkbench("inspect", *args, "--json", code=2)
        assert cause in done.stderr and done.stdout == ""


def write_group(path, version):
    group = zarr.create_group(path, zarr_format=version)
    for place in range(20):
        group.create_array(f"g/a{place}", data=np.ones((4, 4)), chunks=(2, 4), attributes={"missing": float("nan")})
    return group


@pytest.mark.parametrize("version", [2, 3])
def test_s3_takes_one_listing_and_uses_consolidated_metadata(inspect, bucket, proxy, tmp_path, version):
    def on_s3():
        url = bucket.upload(tmp_path / "a.zarr")
        proxy.requests.clear()
        found = inspect(url, env=proxy.env)
        assert found["arrays"] == inspect("a.zarr", "--strict")["arrays"]
        assert {f"g/a{place}" for place in range(20)} <= found["arrays"].keys()
        assert sum("list-type" in request.query for request in proxy.requests) == 1
        return found["codes"], [request.path for request in proxy.reads() if "/a.zarr/g" in request.path]

    group = write_group(tmp_path / "a.zarr", version)
    codes, reads = on_s3()
    assert codes == ["unconsolidated-metadata"] and len(reads) == len(set(reads)) >= 20
    assert all(path.endswith(("zarr.json", ".zarray", ".zattrs", ".zgroup")) for path in reads)
    zarr.consolidate_metadata(tmp_path / "a.zarr")
    assert on_s3() == ([], [])
    zarr.create_array(group.store.root / "late", shape=(4,), dtype="f4", zarr_format=version)
    assert on_s3() == (["unconsolidated-metadata"], [])


def test_a_public_bucket_that_may_not_be_listed(chunkbench, inspect, bucket, tmp_path):
    write_group(tmp_path / "a.zarr", 2)
    bucket.allow_anyone("GetObject")
    url = bucket.upload(tmp_path / "a.zarr")
    assert "denied" in chunkbench("inspect", url, "--anonymous", env=bucket.env, code=2).stderr
    one = inspect(url, "--anonymous", "--array", "g/a3", env=bucket.env)
    assert list(one["arrays"]) == ["g/a3"] and one["warnings"][0]["command"].endswith("--anonymous")
    zarr.consolidate_metadata(tmp_path / "a.zarr")
    found = inspect(bucket.upload(tmp_path / "a.zarr"), "--anonymous", env=bucket.env)
    assert len(found["arrays"]) == 20 and "not known" in found["notes"][0]
    has(found["arrays"]["g/a3"], chunks=[2, 4], stored_bytes=None, objects=None)


def test_hdf5_on_s3(inspect, bucket, proxy, tmp_path):
    cells().write_h5ad(tmp_path / "a.h5ad")
    found = inspect(bucket.upload(tmp_path / "a.h5ad"), "--strict", env=proxy.env)
    assert found["arrays"] == inspect("a.h5ad")["arrays"] and len(proxy.requests) < 25
    has(found["arrays"]["X"], shape=[300, 40], encoding="csr", stored_values=1200)
    write_scattered(tmp_path / "b.h5", 50)
    assert inspect("b.h5")["codes"] == []
    assert inspect(bucket.upload(tmp_path / "b.h5"), env=bucket.env)["codes"] == ["scattered-metadata"]
