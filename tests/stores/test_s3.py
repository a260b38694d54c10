"""S3 as a target and as INPUT, on MinIO. Counts are checked against those of a proxy."""

import json
import signal

import h5py
import numpy as np
import pytest
import zarr
from support.binary import HANG_TIMEOUT_S, real_arrays
from support.proxy import STALL, Reply
from support.results import samples
from support.s3_runs import LARGE, SMALL, start_until
from support.tuning import FULL_SEARCH

VALUES = np.arange(60 * 40, dtype="f4").reshape(60, 40)


@pytest.fixture(params=["a.h5", "v2.zarr", "v3.zarr"])
def published(request, bucket, tmp_path):
    """The URL of VALUES, as h5py or zarr-python wrote them."""
    path = tmp_path / request.param
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("X", data=VALUES, chunks=(20, 20), compression="gzip")
    else:
        zarr.open_group(path, mode="w", zarr_format=int(path.name[1])).create_array("X", data=VALUES, chunks=(20, 20))
    return bucket.upload(path, f"my data+1/{path.name}")


# A dense and a sparse array in HDF5, a zipped store, and a store of many objects.
@pytest.mark.parametrize(
    "entry", real_arrays("cmip6-noy.nc:noy", "anndataR-example.h5ad:X", "anndata-0.7.8.zarr.zip:X", "ome-image.zarr:0")
)
def test_real_files_give_their_answers_in_place_and_in_every_format(chunkbench, real, bucket, entry):
    url = bucket.upload(real / entry["file"])
    before = bucket.objects()
    flags = ["--array", entry["array"], "--workloads", *entry["answer_sum"]]
    for name in {"slice_obs", "slice_vars"} & entry.keys():
        flags += [f"--{name.replace('_', '-')}", entry[name]]
    in_place = chunkbench.rows(url, *flags, "--in-place", env=bucket.env)
    # A third of each axis, so that a file with tiny chunks does not become thousands of objects.
    chunks = "x".join(str(length // 3 + 1) for length in entry["shape"])
    formats = ["--format", "hdf5", "zarr2", "zarr3"]
    formats += ["--chunks", chunks] if entry["encoding"] == "dense" else ["--sparse-chunks", 50000]
    copies = chunkbench.rows(url, *flags, *formats, "--store", f"{bucket.url}/scratch", env=bucket.env)
    assert {row["format"] for row in copies} == {"hdf5", "zarr2", "zarr3"}
    for row in in_place + copies:
        assert row["location"].startswith(bucket.url)
        assert float(row["answer_sum"]) == pytest.approx(entry["answer_sum"][row["workload"]], rel=1e-6)
    assert bucket.objects() == before


@pytest.mark.parametrize(
    "layout",
    [
        "--format zarr2",
        "--format zarr3 --shards 128x128",
        "--format hdf5 --codec gzip:1",
        "--format hdf5 --hdf5-page 64KiB",
        "--format hdf5 --reader libhdf5",
    ],
)
def test_counts_are_those_of_the_proxy(chunkbench, bucket, proxy, layout):
    flags = [*SMALL, *layout.split(), "--store", bucket.url]
    chunkbench.measure(*flags, "--repeats", 1, env=proxy.env)
    with_one_round = len(proxy.reads())
    proxy.requests.clear()
    _, second, third = samples(chunkbench.measure(*flags, "--repeats", 3, env=proxy.env))
    reads = proxy.reads()
    assert len(reads) - with_one_round == sum(s["open_requests"] + s["requests"] for s in (second, third))
    assert sum(read.sent for read in reads[-third["requests"] :]) == third["bytes_read"] > 0
    assert "HEAD" not in {request.method for request in proxy.requests}


@pytest.mark.parametrize("reader", ["native", "libhdf5"])
def test_hdf5_is_read_in_ranges_and_paging_saves_requests(chunkbench, bucket, proxy, reader):
    flags = ["--shape", "1024x1024", "--format", "hdf5", "--chunks", "16x16", "--hdf5-page", "none", "256KiB"]
    flags += ["--workloads", "window:4x4:8", "--reader", reader, "--store", bucket.url]
    rows = {row["hdf5_page"]: row for row in chunkbench.rows(*flags, env=proxy.env)}
    requests = {page: int(row["open_requests"]) + int(row["requests"]) for page, row in rows.items()}
    assert requests["256KiB"] < requests["none"]
    assert int(rows["none"]["bytes_read"]) < 1024 * 1024 * 4 / 10
    assert all("range" in read.headers for read in proxy.reads())


TWELVE_CHUNKS = ["--shape", "12x64", "--chunks", "1x64", "--format", "zarr3", "--workloads", "read_all"]


def untimed_reads(chunkbench, proxy, flags):
    """How many reads a run makes before it times its twelve chunks. They check what it wrote."""
    chunkbench.measure(*flags, env=proxy.env)
    count = len(proxy.reads()) - 12
    proxy.requests.clear()
    return count


def test_one_worker_has_as_many_requests_open_as_in_flight_allows(chunkbench, bucket, proxy):
    flags = [*TWELVE_CHUNKS, "--in-flight", 12, "--workers", 1, "--store", bucket.url]
    untimed = untimed_reads(chunkbench, proxy, flags)
    proxy.hold_until(12, lambda request: request.is_read and len(proxy.reads()) > untimed)
    chunkbench.measure(*flags, env=proxy.env)
    assert proxy.released


def test_several_workers_have_no_more_requests_open_than_in_flight_allows(chunkbench, bucket, proxy):
    flags = [*TWELVE_CHUNKS, "--in-flight", 1, "--workers", 2, "--store", bucket.url]
    untimed = untimed_reads(chunkbench, proxy, flags)
    proxy.fault = lambda _: setattr(proxy, "latency", 0.03 if len(proxy.reads()) > untimed else 0)
    chunkbench.measure(*flags, env=proxy.env)
    assert proxy.most_waiting == 1


def test_connections_stay_open_between_samples(chunkbench, bucket, proxy):
    flags = [*SMALL, "--format", "zarr3", "--in-flight", 4, "--store", bucket.url, "--repeats", 12]
    chunkbench.measure(*flags, env=proxy.env)
    # Connecting again for each sample would take 48.
    assert len({read.client_port for read in proxy.reads()[-12 * 32 :]}) < 36


def test_a_large_object_goes_up_in_parts(chunkbench, bucket, proxy):
    [row] = chunkbench.rows(*LARGE, "--store", bucket.url, env=proxy.env)
    parts = [request.body_size for request in proxy.requests if "partNumber" in request.query]
    assert (len(parts), sum(parts), row["objects"]) == (3, int(row["store_nbytes"]), "1")
    assert (bucket.objects(), bucket.uploads()) == ({}, [])


def test_in_place_needs_only_the_right_to_get_objects(chunkbench, bucket, proxy, published):
    bucket.allow_anyone("GetObject")
    keys = {f"/{bucket.name}/{key}" for key in bucket.objects()}
    # Unlike MinIO, AWS denies a missing object to those who may not list.
    proxy.fault = lambda request: None if request.path in keys else Reply(403, "AccessDenied")
    [row] = chunkbench.rows(published, "--in-place", "--anonymous", "--workloads", "read_all", env=proxy.env)
    assert float(row["answer_sum"]) == VALUES.sum(dtype="f8")
    assert {(request.method, request.headers.get("authorization")) for request in proxy.requests} == {("GET", None)}


def test_a_private_or_missing_input_is_named_as_such(chunkbench, bucket, published):
    assert "denied" in chunkbench("run", published, "--in-place", "--anonymous", code=2, env=bucket.env).stderr
    assert f"{published}x" in chunkbench("run", f"{published}x", "--in-place", code=2, env=bucket.env).stderr


def test_an_object_far_larger_than_its_chunk_is_refused(chunkbench, bucket, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=VALUES, chunks=(20, 20))
    url = bucket.upload(tmp_path / "a.zarr")
    bucket.put("a.zarr/c/1/1", bytes(1 << 22))
    error = chunkbench("run", url, "--in-place", env=bucket.env, code=2).stderr
    assert "a.zarr/c/1/1 is corrupt: it holds 4.00 MiB, over the limit" in error


def test_stores_stand_side_by_side_with_the_link_labelled(chunkbench, bucket):
    flags = [*SMALL, "--format", "zarr3", "--store", "bench", bucket.url, "--network", "none", "cloud"]
    output = chunkbench("run", *flags, "--repeats", 1, "--output", "r.json", env=bucket.env).stdout
    cases = json.loads((chunkbench.folder / "r.json").read_text())["cases"]
    assert len({(case["store"], case["network"]) for case in cases}) == 4
    assert {case["samples"][0]["requests"] for case in cases} == {32}
    assert bucket.url in output and "simulated" in output
    assert not (chunkbench.folder / "bench").exists()


MOMENTS = {
    "writing chunks": ([*SMALL, "--format", "zarr3"], lambda request: request.path.endswith("/c/2/0")),
    "uploading parts": (LARGE, lambda request: "partNumber=2" in request.query),
    "reading": (SMALL, lambda request: request.is_read and "/c/" in request.path),
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_ctrl_c_leaves_the_bucket_as_it_was(chunkbench, bucket, proxy, moment):
    bucket.put("scratch/theirs", b"data")
    before = bucket.objects()
    (flags, condition) = MOMENTS[moment]
    with start_until(chunkbench, proxy, [*flags, "--store", f"{bucket.url}/scratch"], condition) as process:
        process.send_signal(signal.SIGINT)
        stderr = process.communicate(timeout=HANG_TIMEOUT_S)[1]
    assert process.returncode == 130, stderr
    assert (bucket.objects(), bucket.uploads()) == (before, [])


@pytest.mark.parametrize("moment", MOMENTS)
def test_clean_spares_a_run_until_it_is_killed(chunkbench, bucket, proxy, moment):
    for key in ["scratch/theirs", "scratch/chunkbench-scratch-mine/notes", "scratch-2/a"]:
        bucket.put(key, b"data")
    before = bucket.objects()
    (flags, condition) = MOMENTS[moment]
    store = f"{bucket.url}/scratch"
    with start_until(chunkbench, proxy, [*flags, "--store", store], condition, STALL) as process:
        try:
            assert "in progress" in chunkbench("clean", store, env=bucket.env).stdout
        finally:
            process.kill()
        process.wait()
    assert len(bucket.uploads()) == (moment == "uploading parts")
    assert "would remove" in chunkbench("clean", store, "--dry-run", env=bucket.env).stdout
    assert bucket.objects() != before
    output = chunkbench("clean", store, env=bucket.env).stdout
    assert f"removed {store}/chunkbench-scratch-" in output
    assert f"left {store}/chunkbench-scratch-mine: no marker" in output
    assert (bucket.objects(), bucket.uploads()) == (before, [])


def test_clean_removes_a_killed_run_from_a_folder_and_the_folders_made_for_it(chunkbench, bucket, proxy):
    flags, condition = MOMENTS["reading"]
    with start_until(chunkbench, proxy, [*flags, "--store", "new/bench", bucket.url], condition, STALL) as process:
        try:
            assert "in progress" in chunkbench("clean", "new/bench").stdout
        finally:
            process.kill()
        process.wait()
    [scratch] = (chunkbench.folder / "new/bench").iterdir()
    assert chunkbench("clean", scratch, bucket.url, env=bucket.env).stdout.count("removed") == 2
    assert not (chunkbench.folder / "new").exists() and bucket.objects() == {}
    assert "no scratch data" in chunkbench("clean", "new/bench").stdout


def test_clean_refuses_what_is_no_store(chunkbench):
    (chunkbench.folder / "file").write_text("data")
    assert "not a folder" in chunkbench("clean", "file", code=2).stderr
    assert "not a kind of store" in chunkbench("clean", "nonsense://127.0.0.1:1/bucket", code=2).stderr


def test_tune_lets_h5py_read_ahead_in_a_bucket_where_the_file_is_quick_to_write(chunkbench, bucket):
    flags = [
        "--shape",
        "1000x1000",
        "--format",
        "hdf5",
        "--chunks",
        "50x1000",
        "--codec",
        "none",
        "--hdf5-page",
        "none",
        "--read-chunks",
        "default",
        "--reader",
        "h5py",
    ]
    flags += ["--workloads", "window:1x-1:2", "--store", f"{bucket.url}/scratch", *FULL_SEARCH]
    timed = [case for case in chunkbench.measure(*flags, verb="tune", env=bucket.env)["cases"] if case["samples"]]
    assert {(case["basis"], case["versions"]["fsspec_cache"]) for case in timed} == {("measured", "blockcache")}


def test_tune_fetches_the_blocks_of_a_large_hdf5_file_from_the_bucket_and_never_sends_it(chunkbench, bucket, proxy):
    block = 5 << 20
    row = 4 * 100_000
    flags = ["--shape", "100000x100000", "--format", "hdf5", "--chunks", "1x100000", "--codec", "none"]
    flags += [
        "--reader",
        "h5py",
        "--workloads",
        "window:1x-1:3",
        "--store",
        f"{bucket.url}/scratch",
        "--budget",
        "1s",
        "--repeats",
        2,
    ]
    result = chunkbench.measure(*flags, verb="tune", env=proxy.env)
    best = next(case for case in result["cases"] if case["recommended"])
    assert (best["basis"], best["versions"]["fsspec_cache"]) == ("scaled", "blockcache")
    # Three rows of 40 GB lie in three blocks or more, though they would fit in one side by side.
    assert 3 * row < block and best["samples"][-1]["bytes_read"] > 2 * block
    assert sum(request.sent for request in proxy.reads()) >= sum(sample["bytes_read"] for sample in best["samples"])
    assert sum(request.body_size for request in proxy.requests) < 2 * block
    assert bucket.objects() == {} and list(chunkbench.folder.glob("chunkbench-scratch-*")) == []
