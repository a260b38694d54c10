"""`apply` and `clean` delete only what they wrote, and never replace or adopt what someone else did."""

import json
import signal

import h5py
import numpy as np
import pytest
import zarr
from support.apply import IN_ORDER, SERIES, assert_holds, download, fields, interrupt, kill_at, write_maps
from support.binary import HANG_TIMEOUT_S
from support.files import names
from support.proxy import LOSE_REPLY, Reply

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
SERVERS = ["strict", "ignores conditions", "rejects conditions", "keeps no tags"]
THEIRS = b"a colleague's"
LAST_CHUNK = "out.zarr/snow/c/0/4/5"
LOCAL_SCRATCH = "chunkbench-scratch-out.zarr.partial"


@pytest.fixture
def maps(tmp_path):
    return write_maps(tmp_path / "in.nc", fields())


@pytest.fixture(params=SERVERS)
def server(request, bucket, proxy):
    """The proxy, with the habits of another S3 server. It changes requests, so they go unsigned."""
    bucket.allow_anyone("*", "ListBucket")
    proxy.dropped_headers = {
        "ignores conditions": ["if-none-match"],
        "keeps no tags": ["if-none-match", "x-amz-meta-chunkbench"],
    }.get(request.param, [])
    proxy.rejected_headers = ["if-none-match"] * (request.param == "rejects conditions")
    return proxy


def is_put(ending):
    return lambda request: request.method == "PUT" and request.path.endswith(ending)


def on_first(proxy, matches, action, fault=None):
    """Does something just before the first matching request reaches the server."""

    def watch(request):
        if not matches(request):
            return None
        proxy.fault = lambda request: None
        action()
        return fault

    proxy.fault = watch


def killed_midway(chunkbench, proxy, bucket, *flags):
    arguments = ["in.nc", f"{bucket.url}/out.zarr", *SERIES, *IN_ORDER, *flags]
    kill_at(chunkbench, proxy, arguments, is_put("/snow/c/0/2/0"))
    proxy.wait_until_idle()
    return arguments


def test_clean_removes_only_what_the_killed_apply_wrote(chunkbench, maps, bucket, server):
    killed_midway(chunkbench, server, bucket, "--anonymous")
    chunkbench("apply", "in.nc", f"{bucket.url}/out.zarr/inner.zarr", "--anonymous", env=server.env)
    for key in ("notes.txt", "rain/c/0/0/0", "chunkbench-scratch-apply/notes.txt"):
        bucket.put(f"out.zarr/{key}", THEIRS)
    # A copy keeps the object's metadata.
    source = {"Bucket": bucket.name, "Key": "out.zarr/rain/c/0/0/1"}
    bucket.client.copy_object(Bucket=bucket.name, Key="out.zarr/saved", CopySource=source)
    before = bucket.objects()
    theirs = ("inner.zarr", "notes.txt", "out.zarr/rain/c/0/0/0", "saved")
    expected = {key: tag for key, tag in before.items() if any(word in key for word in theirs)}
    assert len(expected) + 20 < len(before)

    chunkbench("clean", bucket.url, "--dry-run", "--anonymous", env=server.env)
    assert bucket.objects() == before
    said = chunkbench("clean", bucket.url, "--anonymous", env=server.env).stdout
    assert bucket.objects() == expected
    assert "left alone" in said and "out.zarr/inner.zarr/" in said


def test_the_same_bytes_from_another_writer_are_not_ours(chunkbench, tmp_path, maps, bucket, proxy):
    killed_midway(chunkbench, proxy, bucket)
    chunkbench("apply", "in.nc", "out.zarr", *SERIES)
    bucket.upload(tmp_path / "out.zarr")
    refused = chunkbench("apply", "in.nc", f"{bucket.url}/out.zarr", *SERIES, env=proxy.env, code=2)
    assert "out.zarr" in refused.stderr
    chunkbench("clean", bucket.url, env=bucket.env)
    assert_holds(download(bucket, "out.zarr", tmp_path / "copy"), maps)


@pytest.mark.parametrize(
    ("server", "flags"),
    [
        ("strict", ""),
        ("strict", "--codec none"),
        ("ignores conditions", ""),
        ("rejects conditions", "--codec none"),
        ("keeps no tags", ""),
        ("keeps no tags", "--codec none"),
    ],
    indirect=["server"],
)
def test_the_next_try_finishes_beside_a_file_and_names_it(chunkbench, tmp_path, maps, bucket, server, flags):
    """With the same flags it resumes, and with another codec it starts again."""
    arguments = killed_midway(chunkbench, server, bucket, "--anonymous")
    bucket.put("out.zarr/notes.txt", THEIRS)
    done = chunkbench("apply", *arguments, *flags.split(), env=server.env)
    assert "out.zarr/notes.txt" in done.stdout + done.stderr
    assert bucket.get("out.zarr/notes.txt") == THEIRS
    assert_holds(download(bucket, "out.zarr", tmp_path / "copy"), maps)


@pytest.mark.parametrize(
    ("server", "key"),
    [
        ("strict", LAST_CHUNK),
        ("strict", "out.zarr/zarr.json"),
        ("strict", "out.zarr/other/.zgroup"),
        ("ignores conditions", LAST_CHUNK),
        ("rejects conditions", "out.zarr/zarr.json"),
        ("keeps no tags", LAST_CHUNK),
    ],
    indirect=["server"],
)
def test_what_appears_in_the_store_is_neither_replaced_nor_adopted(chunkbench, tmp_path, maps, bucket, server, key):
    arguments = ["apply", "in.nc", f"{bucket.url}/out.zarr", *SERIES, *IN_ORDER, "--anonymous"]
    on_first(server, is_put("/rain/c/0/0/0"), lambda: bucket.put(key, THEIRS))
    for code in (3, 2):
        assert key in chunkbench(*arguments, env=server.env, code=code).stderr
        assert bucket.get(key) == THEIRS
    bucket.client.delete_object(Bucket=bucket.name, Key=key)
    chunkbench(*arguments, env=server.env)
    assert_holds(download(bucket, "out.zarr", tmp_path / "copy"), maps)


def write_noise(path, rows):
    values = np.random.default_rng(0).random((rows, 1024))
    with h5py.File(path, "w") as file:
        file["X"] = values
    return values


MOMENTS = {
    "Zarr's root": ("out.zarr", 8, "out.zarr/zarr.json", is_put("out.zarr/zarr.json")),
    "a small file": ("out.h5", 8, "out.h5", is_put("/out.h5")),
    "a file in parts": ("out.h5", 1200, "out.h5", lambda sent: sent.method == "POST" and "uploadId" in sent.query),
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_publishing_loses_to_a_write_in_the_last_moment(chunkbench, tmp_path, bucket, proxy, moment):
    output, rows, key, is_publishing = MOMENTS[moment]
    write_noise(tmp_path / "in.h5", rows)
    on_first(proxy, is_publishing, lambda: bucket.put(key, THEIRS))
    assert "never replaced" in chunkbench("apply", "in.h5", f"{bucket.url}/{output}", env=proxy.env, code=3).stderr
    chunkbench("clean", bucket.url, env=bucket.env)
    assert (list(bucket.objects()), bucket.get(key), bucket.uploads()) == ([key], THEIRS, [])


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_lost_reply_is_not_taken_for_anothers_write(chunkbench, tmp_path, bucket, proxy, moment):
    output, rows, _, is_publishing = MOMENTS[moment]
    values = write_noise(tmp_path / "in.h5", rows)
    on_first(proxy, is_publishing, lambda: None, LOSE_REPLY)
    chunkbench("apply", "in.h5", f"{bucket.url}/{output}", env=proxy.env)
    copy = download(bucket, output, tmp_path / "copy")
    assert np.array_equal((zarr.open(copy) if copy.is_dir() else h5py.File(copy))["X"][:], values)


def test_a_failed_verification_removes_only_our_objects(chunkbench, tmp_path, maps, bucket, proxy):
    def spoil():
        bucket.put("out.zarr/notes.txt", THEIRS)
        write_maps(tmp_path / "in.nc", fields(seed=1))

    on_first(proxy, lambda request: request.is_read and "/rain/c/" in request.path, spoil)
    said = chunkbench("apply", "in.nc", f"{bucket.url}/out.zarr", *SERIES, env=proxy.env, code=3).stderr
    assert "INPUT changed" in said and "out.zarr/notes.txt" in said
    assert list(bucket.objects()) == ["out.zarr/notes.txt"]


def test_a_file_that_the_server_gives_back_changed_is_removed(chunkbench, tmp_path, bucket, proxy):
    write_noise(tmp_path / "in.h5", 8)
    was_sent = lambda: any(map(is_put("/out.h5"), proxy.requests))
    proxy.fault = lambda request: (
        Reply(404, "NoSuchKey")
        if request.is_read and was_sent() and "range" in request.headers and request.path.endswith("/out.h5")
        else None
    )
    assert "does not give back" in chunkbench("apply", "in.h5", f"{bucket.url}/out.h5", env=proxy.env, code=3).stderr
    assert bucket.objects() == {}


def test_clean_keeps_a_published_store_that_was_edited_since(chunkbench, tmp_path, maps, bucket, proxy):
    arguments = ["in.nc", f"{bucket.url}/out.zarr", *SERIES]
    kill_at(chunkbench, proxy, arguments, lambda _: any(map(is_put("out.zarr/zarr.json"), proxy.requests[:-1])))
    root = json.loads(bucket.get("out.zarr/zarr.json"))
    bucket.put("out.zarr/zarr.json", json.dumps(root))
    chunkbench("clean", f"{bucket.url}/out.zarr", env=bucket.env)
    assert [key for key in bucket.objects() if "chunkbench" in key] == []
    assert_holds(download(bucket, "out.zarr", tmp_path / "copy"), maps)


def test_input_under_an_unfinished_output_is_refused(chunkbench, tmp_path, maps, bucket, proxy):
    killed_midway(chunkbench, proxy, bucket)
    inside = bucket.upload(tmp_path / "in.nc", "out.zarr/in.nc")
    assert "INPUT lies in" in chunkbench("apply", inside, f"{bucket.url}/out.zarr", env=bucket.env, code=2).stderr
    chunkbench("clean", bucket.url, env=bucket.env)
    assert list(bucket.objects()) == ["out.zarr/in.nc"]


@pytest.mark.parametrize(
    ("server", "after_a_kill"),
    [
        ("strict", False),
        ("strict", True),
        ("ignores conditions", False),
        ("rejects conditions", False),
        ("keeps no tags", True),
    ],
    indirect=["server"],
)
def test_of_two_applies_at_once_one_is_refused(chunkbench, tmp_path, maps, bucket, server, after_a_kill):
    datasets = {"in.nc": maps, "other.nc": write_maps(tmp_path / "other.nc", fields(seed=1))}
    if after_a_kill:
        killed_midway(chunkbench, server, bucket, "--anonymous")
    # Both have found the claim free before either writes it.
    server.hold_until(2, lambda request: request.method == "PUT")
    flags = [f"{bucket.url}/out.zarr", *SERIES, "--anonymous"]
    processes = {name: chunkbench.start("apply", name, *flags, env=server.env) for name in datasets}
    said = [process.communicate(timeout=HANG_TIMEOUT_S) for process in processes.values()]
    by_code = {process.returncode: name for name, process in processes.items()}
    assert sorted(by_code) == [0, 2], said
    assert_holds(download(bucket, "out.zarr", tmp_path / "copy"), datasets[by_code[0]])


def stopped_in_a_folder(chunkbench, tmp_path, sent=signal.SIGKILL):
    maps = write_maps(tmp_path / "in.nc", fields((64, 96, 96)))
    arguments = ["in.nc", "out.zarr", *SERIES, "--codec", "zstd:19", "--workers", 1]
    interrupt(chunkbench, arguments, lambda: any(tmp_path.glob(f"{LOCAL_SCRATCH}/dataset/rain/c/*/*/*")), sent)
    return arguments, maps


def test_in_a_folder_anothers_files_stay_even_in_our_scratch(chunkbench, tmp_path):
    arguments, _ = stopped_in_a_folder(chunkbench, tmp_path)
    theirs = [tmp_path / LOCAL_SCRATCH / name for name in ("notes.txt", "dataset/rain/notes.txt")]
    for path in theirs:
        path.write_bytes(THEIRS)
    (tmp_path / "chunk").write_bytes(THEIRS)
    theirs.append((tmp_path / "chunk").replace(next(tmp_path.glob(f"{LOCAL_SCRATCH}/dataset/rain/c/*/*/*"))))
    assert str(theirs[1]) in chunkbench("apply", *arguments, code=2).stderr
    said = chunkbench("clean", "out.zarr").stdout
    assert all(str(path) in said for path in theirs)
    assert sorted(path for path in (tmp_path / LOCAL_SCRATCH).rglob("*") if path.is_file()) == sorted(theirs)


def test_a_dataset_that_appeared_in_a_folder_is_not_taken_for_ours(chunkbench, tmp_path):
    arguments, maps = stopped_in_a_folder(chunkbench, tmp_path, sent=signal.SIGINT)
    write_maps(tmp_path / "out.zarr", maps)
    assert "never replaced" in chunkbench("apply", *arguments, "--no-verify", code=2).stderr
    chunkbench("clean", ".")
    assert names(tmp_path) == ["in.nc", "out.zarr"]
    assert_holds(tmp_path / "out.zarr", maps)
