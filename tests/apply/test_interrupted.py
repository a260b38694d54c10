"""After a signal, a full disk or a lost server, OUTPUT does not open, and the same command finishes the job."""

import resource
import signal
import time

import pytest
from support.apply import SERIES, assert_holds, download, fields, interrupt, kill_at, write_maps
from support.files import names
from support.proxy import DIE

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
# Slow enough to be caught at it. Each field gets 144 chunks.
SHAPE = (64, 96, 96)
CHUNKS = 288
SLOWLY = [*SERIES, "--codec", "zstd:19", "--workers", 1]
DOCUMENTS = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")


@pytest.fixture
def maps(tmp_path):
    return write_maps(tmp_path / "in.nc", fields(SHAPE))


@pytest.fixture
def few_maps(tmp_path):
    """The INPUT for a bucket, where the proxy picks the moment of a fault. Each field gets 30 chunks."""
    return write_maps(tmp_path / "in.nc", fields())


def chunk_files(folder):
    """When each chunk of the two fields was written, by its path within the store."""
    found = (path for name in ("rain", "snow") for path in folder.glob(f"**/{name}/c/*/*/*"))
    return {path.parts[-5:]: path.stat().st_mtime_ns for path in found}


@pytest.mark.parametrize(
    ("written", "sent", "memory"),
    [
        (1, signal.SIGKILL, "1GiB"),
        (220, signal.SIGKILL, "256KiB"),
        (100, signal.SIGINT, "256KiB"),
        (100, signal.SIGTERM, "64MiB"),
    ],
)
def test_zarr_goes_on_from_where_it_stopped(chunkbench, tmp_path, maps, written, sent, memory):
    arguments = ["in.nc", "out.zarr", *SLOWLY, "--max-memory", memory]
    interrupt(chunkbench, arguments, lambda: len(chunk_files(tmp_path)) >= written, sent)
    assert not (tmp_path / "out.zarr").exists()
    before = chunk_files(tmp_path)
    chunkbench("apply", *arguments, "--no-verify")
    assert_holds(tmp_path / "out.zarr", maps)
    after = chunk_files(tmp_path)
    assert len(after) == CHUNKS and names(tmp_path) == ["in.nc", "out.zarr"]
    assert len(before.items() & after.items()) >= written // 4


def test_shards_are_whole_after_each_of_several_kills(chunkbench, tmp_path, maps):
    arguments = ["in.nc", "out.zarr", *SLOWLY, "--shards", "lat=24,lon=48", "--max-memory", "256KiB"]
    for written in (2, 7, 12):
        interrupt(chunkbench, arguments, lambda written=written: len(chunk_files(tmp_path)) >= written)
    chunkbench("apply", *arguments, "--no-verify")
    assert_holds(tmp_path / "out.zarr", maps)
    assert names(tmp_path) == ["in.nc", "out.zarr"]


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_hdf5_starts_again(chunkbench, tmp_path, maps, sent):
    arguments = ["in.nc", "out.nc", *SERIES, "--codec", "gzip:9", "--workers", 1]
    interrupt(chunkbench, arguments, lambda: any(file.stat().st_size > 10**5 for file in tmp_path.glob("*/*")), sent)
    assert not (tmp_path / "out.nc").exists()
    chunkbench("apply", *arguments)
    assert_holds(tmp_path / "out.nc", maps)
    assert names(tmp_path) == ["in.nc", "out.nc"]


@pytest.mark.parametrize("change", ["input", "layout"])
def test_nothing_is_kept_if_the_job_has_changed(chunkbench, tmp_path, maps, change):
    interrupt(chunkbench, ["in.nc", "out.zarr", *SLOWLY], lambda: len(chunk_files(tmp_path)) >= 150)
    if change == "input":
        maps = write_maps(tmp_path / "in.nc", fields(SHAPE, seed=1))
    flags = SLOWLY if change == "input" else ["--chunks", "time=-1,lat=48,lon=48"]
    assert "starting again" in chunkbench("apply", "in.nc", "out.zarr", *flags, "--no-verify").stderr
    assert_holds(tmp_path / "out.zarr", maps)
    assert len(chunk_files(tmp_path)) == (CHUNKS if change == "input" else 8)


def test_a_damaged_chunk_of_an_earlier_try_is_never_delivered(chunkbench, tmp_path, maps):
    arguments = ["in.nc", "out.zarr", *SLOWLY, "--max-memory", "64MiB"]
    interrupt(chunkbench, arguments, lambda: len(chunk_files(tmp_path)) >= 150, signal.SIGINT)
    [first], [second] = (list(tmp_path.glob(f"**/rain/c/0/0/{place}")) for place in (0, 1))
    first.write_bytes(second.read_bytes())
    assert "differs from INPUT" in chunkbench("apply", *arguments, code=3).stderr
    assert names(tmp_path) == ["in.nc"]


def test_a_second_apply_and_clean_leave_a_running_one_alone(chunkbench, tmp_path, maps):
    def meddle():
        if chunk_files(tmp_path):
            assert "in use" in chunkbench("apply", "in.nc", "out.zarr", *SLOWLY, code=2).stderr
            chunkbench("clean", "out.zarr")
        return chunk_files(tmp_path)

    interrupt(chunkbench, ["in.nc", "out.zarr", *SLOWLY], meddle)
    assert chunk_files(tmp_path)


@pytest.mark.parametrize("address", ["out.zarr", "."])
def test_clean_removes_an_abandoned_output(chunkbench, tmp_path, maps, address):
    said = interrupt(chunkbench, ["in.nc", "out.zarr", *SLOWLY], lambda: chunk_files(tmp_path), signal.SIGINT)
    assert "chunkbench clean out.zarr" in said
    chunkbench("clean", address)
    assert names(tmp_path) == ["in.nc"]


@pytest.mark.parametrize(
    "flags", [["--shards", "lat=48,lon=48"], ["--max-memory", "256KiB"]], ids=["output", "scratch"]
)
def test_a_full_disk(chunkbench, tmp_path, maps, flags):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))

    arguments = ["apply", "in.nc", "out.zarr", *SERIES, *flags]
    assert "run the same command" in chunkbench(*arguments, code=3, preexec_fn=small_disk).stderr
    assert not (tmp_path / "out.zarr").exists()
    chunkbench(*arguments)
    assert_holds(tmp_path / "out.zarr", maps)
    assert names(tmp_path) == ["in.nc", "out.zarr"]


def is_chunk(request):
    return "/c/0/" in request.path and ("/rain/" in request.path or "/snow/" in request.path)


def check_bucket(bucket, name, tmp_path, maps):
    assert_holds(download(bucket, name, tmp_path / "copy"), maps)
    assert [key for key in bucket.objects() if "chunkbench" in key] == [] and bucket.uploads() == []


def is_upload_after_a_pause(request):
    """Whether a chunk is uploaded. The second field's first takes so long that `apply` saves its progress after it."""
    if request.method != "PUT":
        return False
    if request.path.endswith("/snow/c/0/0/0"):
        time.sleep(0.6)
    return is_chunk(request)


POINTS = {
    "first chunk": (lambda request: request.method == "PUT" and is_chunk(request), 1),
    "second field": (is_upload_after_a_pause, 52),
    "verifying": (lambda request: request.is_read and is_chunk(request), 5),
    "publishing": (lambda request: request.method == "PUT" and request.path.endswith("out.zarr/zarr.json"), 1),
}


@pytest.mark.parametrize("point", POINTS)
def test_zarr_on_s3_goes_on_after_a_kill(chunkbench, tmp_path, few_maps, bucket, proxy, point):
    arguments = ["in.nc", f"{bucket.url}/out.zarr", *SERIES, "--max-memory", "256KiB", "--workers", 1, "--in-flight", 2]
    kill_at(chunkbench, proxy, arguments, *POINTS[point])
    documents = [key for key in bucket.objects() if key.endswith(DOCUMENTS)]
    assert "out.zarr/zarr.json" not in documents and (point == "publishing" or not documents)
    proxy.requests.clear()
    chunkbench("apply", *arguments, env=proxy.env)
    check_bucket(bucket, "out.zarr", tmp_path, few_maps)
    uploaded = {request.path for request in proxy.requests if request.method == "PUT" and is_chunk(request)}
    assert len(uploaded) <= {"first chunk": 60, "second field": 60 * 0.8}.get(point, 0)


def test_a_kill_after_publishing_leaves_only_scratch_to_remove(chunkbench, tmp_path, few_maps, bucket, proxy):
    arguments = ["in.nc", f"{bucket.url}/out.zarr", *SERIES]
    is_publishing = POINTS["publishing"][0]
    kill_at(chunkbench, proxy, arguments, lambda _: any(map(is_publishing, proxy.requests[:-1])))
    assert "out.zarr/zarr.json" in bucket.objects()
    chunkbench("apply", *arguments, env=proxy.env)
    check_bucket(bucket, "out.zarr", tmp_path, few_maps)
    assert "exists" in chunkbench("apply", *arguments, env=proxy.env, code=2).stderr


@pytest.mark.parametrize("method", ["PUT", "GET"], ids=["uploading", "verifying"])
def test_hdf5_on_s3_after_a_kill(chunkbench, tmp_path, bucket, proxy, method):
    # Large enough to go up in parts.
    maps = write_maps(tmp_path / "in.nc", fields((64, 256, 256)))
    arguments = ["in.nc", f"{bucket.url}/out.nc", "--chunks", "time=-1,lat=64,lon=64", "--codec", "none"]
    kill_at(chunkbench, proxy, arguments, lambda sent: sent.method == method and sent.path.endswith("/out.nc"), 2)
    chunkbench("apply", *arguments, env=proxy.env)
    check_bucket(bucket, "out.nc", tmp_path, maps)
    assert names(tmp_path) == ["copy", "in.nc"]


def test_a_lost_server(chunkbench, tmp_path, few_maps, bucket, proxy):
    arguments = ["apply", "in.nc", f"{bucket.url}/out.zarr", *SERIES]
    proxy.fault = lambda request: DIE if "/snow/c/" in request.path else None
    assert "run the same command" in chunkbench(*arguments, env=proxy.env | {"AWS_MAX_ATTEMPTS": "2"}, code=3).stderr
    chunkbench(*arguments, env=bucket.env)
    check_bucket(bucket, "out.zarr", tmp_path, few_maps)


@pytest.mark.parametrize("address", ["/out.zarr", ""])
def test_clean_removes_an_abandoned_output_on_s3(chunkbench, few_maps, bucket, proxy, address):
    bucket.put("notes.txt", b"theirs")
    kill_at(chunkbench, proxy, ["in.nc", f"{bucket.url}/out.zarr", *SERIES], *POINTS["second field"])
    chunkbench("clean", bucket.url + address, env=bucket.env)
    assert list(bucket.objects()) == ["notes.txt"]
