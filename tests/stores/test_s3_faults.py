"""Servers that fail, and settings that are wrong. Every server here is one that the test started, on loopback."""

import collections
import json
import shutil
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import h5py
import numpy as np
import pytest
import zarr
from support.loopback import Answer, Server
from support.proxy import DIE, DROP, LOSE_REPLY, SHORT, STALL, STALL_IN_BODY, Proxy, Reply
from support.results import samples
from support.s3_runs import LARGE, NO_KEYS, TINY, assert_no_secrets, refusal, start_until


def is_chunk_read(request):
    return request.is_read and "/c/" in request.path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"AWS_ACCESS_KEY_ID": "unknown-key-id"}, "does not know the access key ID"),
        ({"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, "the secret does not match"),
        ({"AWS_SESSION_TOKEN": "not-a-session-token"}, "session token"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "secret access key is missing"),
        (NO_KEYS, "no keys"),
    ],
)
def test_wrong_keys_are_named(chunkbench, bucket, change, message):
    assert message in refusal(chunkbench, bucket.url, bucket.env | change)


def test_a_missing_bucket_is_named(chunkbench, minio):
    assert "no bucket `absent`" in refusal(chunkbench, "s3://absent/a", minio.env)
    for command in [("run", "s3://absent/a.h5", "--in-place"), ("clean", "s3://absent")]:
        assert "no bucket `absent`" in chunkbench(*command, code=2, env=minio.env).stderr


def test_a_read_only_bucket_is_named(chunkbench, bucket):
    bucket.allow_anyone("GetObject", "ListBucket")
    assert "read-only" in refusal(chunkbench, bucket.url, bucket.env, "--anonymous")


def test_no_data_is_written_where_it_could_not_be_removed(chunkbench, bucket):
    bucket.allow_anyone("GetObject", "ListBucket", "PutObject")
    assert "s3:DeleteObject" in refusal(chunkbench, bucket.url, bucket.env, "--anonymous")
    assert [key.split("/")[-1] for key in bucket.objects()] == ["chunkbench-scratch.json"]


@pytest.mark.parametrize(("listens", "message"), [(False, "cannot connect"), (True, "does not answer")])
def test_no_server_is_named(chunkbench, minio, listens, message):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        endpoint = f"http://127.0.0.1:{port.getsockname()[1]}"
        error = refusal(chunkbench, "s3://bench", minio.env | {"AWS_ENDPOINT_URL": endpoint})
    assert message in error and endpoint in error


def test_a_listing_that_never_ends_is_refused(chunkbench, minio):
    page = (
        "<ListBucketResult><IsTruncated>true</IsTruncated>"
        "<NextContinuationToken>same</NextContinuationToken></ListBucketResult>"
    )
    with Server(lambda asked: Answer(200, page) if "list-type" in asked.query else Answer(404)) as server:
        env = minio.env | {"AWS_ENDPOINT_URL": server.url}
        assert "repeats one page" in chunkbench("clean", "s3://bench", code=2, env=env).stderr


def test_no_request_goes_anywhere_but_the_endpoint(chunkbench, bucket, proxy):
    with Proxy(bucket.env) as elsewhere:
        names = ["http_proxy", "HTTP_PROXY", "https_proxy", "ALL_PROXY", "AWS_EC2_METADATA_SERVICE_ENDPOINT"]
        env = proxy.env | dict.fromkeys(names, elsewhere.endpoint)
        env |= {"no_proxy": "", "NO_PROXY": "", "AWS_EC2_METADATA_DISABLED": "false"}
        samples(chunkbench.measure(*TINY, "--store", bucket.url, env=env))
        assert "no keys" in refusal(chunkbench, bucket.url, env | NO_KEYS)
        proxy.fault = lambda request: Reply(307, "TemporaryRedirect", [("Location", elsewhere.endpoint + request.path)])
        assert "redirects are not followed" in refusal(chunkbench, bucket.url, env)
        assert elsewhere.connections == []


def test_a_signed_url_is_not_repeated(chunkbench, minio):
    for url in [
        f"{minio.endpoint}/bench/a.h5?X-Amz-Signature=hush",
        "s3://bench/a?X-Amz-Signature=hush",
        "s3://i:hush@bench",
        "s3://i:hush/hush@bench",
        "s3://bench/a?X-Amz-Credential=hush/2026/s3&X-Amz-Signature=hush",
    ]:
        for command in [("run", url), ("run", *TINY, "--store", url), ("clean", url)]:
            done = chunkbench(*command, code=2, env=minio.env)
            assert "hush" not in done.stdout + done.stderr


def test_a_profile_gives_the_keys_and_the_server_corrects_the_region(chunkbench, bucket, proxy, tmp_path):
    (tmp_path / "config").write_text("[profile lab]\nregion = eu-west-1\n")
    keys = "".join(f"{name.lower()} = {bucket.env[name]}\n" for name in NO_KEYS)
    (tmp_path / "credentials").write_text(f"[lab]\n{keys}")
    env = proxy.env | NO_KEYS | {"AWS_REGION": "", "AWS_DEFAULT_REGION": "", "AWS_PROFILE": "lab"}
    env |= {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
    moved = Reply(301, "PermanentRedirect", [("x-amz-bucket-region", "us-east-1")])
    proxy.fault = lambda request: moved if "/eu-west-1/" in request.headers["authorization"] else None
    [sample] = samples(chunkbench.measure(*TINY, "--store", bucket.url, env=env))
    assert ([request.status for request in proxy.requests].count(301), sample["retries"]) == (1, 0)


def test_instance_credentials_are_used_when_asked_for(chunkbench, bucket):
    keys = {"AccessKeyId": bucket.env["AWS_ACCESS_KEY_ID"], "SecretAccessKey": bucket.env["AWS_SECRET_ACCESS_KEY"]}
    role = json.dumps(keys | {"Token": "", "Expiration": "2200-01-01T00:00:00Z"})

    class MetadataService(BaseHTTPRequestHandler):
        def do_GET(self):
            body = (role if self.path.endswith("/name") else "name").encode()
            self.send_response_only(200)
            self.send_header("Content-Length", len(body))
            self.send_header("x-aws-ec2-metadata-token-ttl-seconds", 21600)
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_GET

    with HTTPServer(("127.0.0.1", 0), MetadataService) as service:
        threading.Thread(target=service.serve_forever, args=(0.02,), daemon=True).start()
        env = bucket.env | NO_KEYS | {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://127.0.0.1:{service.server_port}"}
        assert "AWS_EC2_METADATA_DISABLED" in refusal(chunkbench, bucket.url, env, "--instance-credentials")
        env["AWS_EC2_METADATA_DISABLED"] = "false"
        samples(chunkbench.measure(*TINY, "--store", bucket.url, "--instance-credentials", env=env))
        role = "{}"
        assert "no role" in refusal(chunkbench, bucket.url, env, "--instance-credentials")
        service.shutdown()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is missing")
def test_https_trusts_only_the_given_authority(chunkbench, bucket, tmp_path):
    for name in ("ours", "other"):
        make = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        make += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    with Proxy(bucket.env, (tmp_path / "ours.pem", tmp_path / "ours.key")) as secure:
        assert "certificate" in refusal(chunkbench, bucket.url, secure.env | {"AWS_CA_BUNDLE": "other.pem"})
        assert secure.requests == []
        samples(chunkbench.measure(*TINY, "--store", bucket.url, env=secure.env | {"AWS_CA_BUNDLE": "ours.pem"}))


def every_other_attempt(fault, condition):
    attempts = collections.Counter()

    def choose(request):
        same = (request.method, request.path, request.query, request.headers.get("range"))
        attempts[same] += 1
        return fault if condition(request) and attempts[same] % 2 else None

    return choose


@pytest.mark.parametrize(
    ("format", "fault"),
    [
        ("zarr3", Reply(503, "SlowDown")),
        ("zarr3", DROP),
        ("zarr3", SHORT),
        ("hdf5", Reply(500, "InternalError")),
        ("hdf5", SHORT),
    ],
    ids=str,
)
def test_failed_reads_are_retried_counted_and_marked(chunkbench, bucket, proxy, tmp_path, fault, format):
    x = np.arange(64 * 64, dtype="i4").reshape(64, 64)
    if format == "hdf5":
        with h5py.File(tmp_path / "in", "w") as file:
            file.create_dataset("X", data=x, chunks=(32, 32))
    else:
        zarr.create_array(tmp_path / "in", data=x, chunks=(32, 32))
    flags = ["in", "--chunks", "32x32", "--workloads", "read_all"]
    [expected] = samples(chunkbench.measure(*flags, "--store", "memory"))
    proxy.fault = every_other_attempt(fault, lambda request: request.is_read)
    [sample] = samples(chunkbench.measure(*flags, "--store", bucket.url, env=proxy.env))
    assert sample["answer_sum"] == x.sum()
    assert sample["requests"] == 2 * expected["requests"]
    assert sample["retries"] == expected["requests"] + expected["open_requests"]
    assert sample["bytes_read"] == sum(read.sent for read in proxy.reads()[-sample["requests"] :])
    assert (sample["bytes_read"] > expected["bytes_read"]) == (fault == SHORT)
    assert "retried" in chunkbench("report", "result.json").stdout
    assert_no_secrets(proxy.env, (chunkbench.folder / "result.json").read_text())


@pytest.mark.parametrize("fault", [Reply(503, "SlowDown"), LOSE_REPLY], ids=str)
def test_failed_writes_listings_and_deletes_are_retried(chunkbench, bucket, proxy, fault):
    # S3 gives no way to learn the ID of an upload whose start was not answered.
    can_fail = lambda request: not request.is_read and (fault != LOSE_REPLY or request.query != "uploads=")
    proxy.fault = every_other_attempt(fault, can_fail)
    samples(chunkbench.measure(*LARGE, "--store", bucket.url, env=proxy.env))
    assert (bucket.objects(), bucket.uploads()) == ({}, [])


@pytest.mark.parametrize("fault", [Reply(404, "NoSuchBucket"), Reply(404), Reply(403, "AccessDenied")], ids=str)
def test_a_refused_chunk_never_passes_for_fill_values(chunkbench, bucket, proxy, tmp_path, fault):
    zarr.create_array(tmp_path / "a.zarr", shape=(4, 4), chunks=(2, 2), dtype="f4")[:] = 1
    url = bucket.upload(tmp_path / "a.zarr")
    proxy.fault = lambda request: fault if request.path.endswith("/c/1/1") else None
    # Nothing has been measured when the check of the values fails.
    assert "c/1/1" in chunkbench("run", url, "--in-place", "--repeats", 1, env=proxy.env, code=2).stderr


@pytest.mark.parametrize(
    ("fault", "attempts", "message"),
    [(DIE, "3", "has gone"), (STALL_IN_BODY, "1", "does not answer"), (Reply(400, "ExpiredToken"), "3", "expired")],
    ids=["dies", "stalls", "refuses the keys"],
)
def test_a_server_that_fails_midway_ends_the_run_with_its_samples_saved(
    chunkbench, bucket, proxy, fault, attempts, message
):
    chunk_reads = lambda: sum(map(is_chunk_read, proxy.requests))
    proxy.fault = lambda request: fault if chunk_reads() > 100 else None
    flags = [*TINY, "--store", bucket.url, "memory", "--in-flight", 2, 16, "--repeats", 30, "--output", "r.json"]
    done = chunkbench("run", *flags, code=3, env=proxy.env | {"AWS_MAX_ATTEMPTS": attempts})
    saved = (chunkbench.folder / "r.json").read_text()
    assert_no_secrets(proxy.env, saved, done.stdout, done.stderr)
    for case in json.loads(saved)["cases"]:
        if case["store"] == "memory":
            assert (case["status"], len(case["samples"])) == ("ok", 30)
        else:
            assert case["status"] == "failed" and message in case["reason"]
            assert 0 < len(case["samples"]) < 30
    assert f"chunkbench clean {bucket.url}" in done.stderr
    chunkbench("clean", bucket.url, env=bucket.env)
    assert bucket.objects() == {}


@pytest.mark.parametrize("reader", ["native", "libhdf5"])
def test_a_failure_under_libhdf5_keeps_its_cause(chunkbench, bucket, proxy, reader):
    # Every read of a later sample fails, so the first to do so is libhdf5's own, as it opens the file.
    opened = lambda: sum(read.headers.get("range", "").startswith("bytes=0-") for read in proxy.reads())
    proxy.fault = lambda request: Reply(400, "ExpiredToken") if request.is_read and opened() > 20 else None
    flags = ["--shape", "64x64", "--format", "hdf5", "--chunks", "32x32", "--workloads", "read_all", "--reader", reader]
    [case] = chunkbench.measure(*flags, "--store", bucket.url, "--repeats", 30, code=3, env=proxy.env)["cases"]
    assert "expired" in case["reason"] and case["samples"]
    assert bucket.objects() == {}


def test_a_server_that_dies_during_an_upload_leaves_what_clean_can_remove(chunkbench, bucket, proxy):
    proxy.fault = lambda request: DIE if "partNumber=3" in request.query else None
    env = proxy.env | {"AWS_MAX_ATTEMPTS": "3"}
    # Nothing has been measured yet.
    done = chunkbench("run", *LARGE, "--store", bucket.url, code=2, env=env)
    assert f"chunkbench clean {bucket.url}" in done.stderr and len(bucket.uploads()) == 1
    chunkbench("clean", bucket.url, env=bucket.env)
    assert (bucket.objects(), bucket.uploads()) == ({}, [])


def test_the_bucket_is_emptied_even_though_reading_was_given_up(chunkbench, bucket, proxy):
    proxy.fault = lambda request: Reply(503, "SlowDown") if is_chunk_read(request) else None
    env = proxy.env | {"AWS_MAX_ATTEMPTS": "3"}
    assert "keeps failing (503 SlowDown)" in chunkbench("run", *TINY, "--store", bucket.url, env=env, code=2).stderr
    assert max(collections.Counter(read.path for read in proxy.reads() if is_chunk_read(read)).values()) == 3
    assert bucket.objects() == {}


def test_ctrl_c_does_not_wait_for_a_stalled_read(chunkbench, bucket, proxy):
    with start_until(chunkbench, proxy, [*TINY, "--store", bucket.url], is_chunk_read, STALL) as process:
        process.send_signal(signal.SIGINT)
        # The read would end by itself after 10 s, so only a shorter wait shows that it was cut off.
        process.communicate(timeout=9)
    assert (process.returncode, bucket.objects()) == (130, {})
