"""Azure on Azurite, and GCS on MinIO behind a proxy that checks its tokens."""

import base64
import hashlib
import hmac
import json
import os
import shutil
import subprocess
import sys
import urllib.request
import uuid
from email.utils import formatdate
from urllib.parse import quote, urlencode

import h5py
import numpy as np
import pytest
import zarr
from support.binary import ROOT, WITHOUT_PYTHON
from support.loopback import Answer, Server
from support.minio import PRINT_ENVIRONMENT_AND_WAIT
from support.proxy import Reply
from support.results import samples
from support.s3_runs import SMALL
from support.tuning import SHORT_SEARCH

pytestmark = pytest.mark.usefixtures("confined")
VALUES = np.arange(60 * 40, dtype="f4").reshape(60, 40)
CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"
VERSION = "2021-08-06"


@pytest.fixture(scope="session")
def azurite():
    command = [ROOT / "scripts/azurite", sys.executable, "-c", PRINT_ENVIRONMENT_AND_WAIT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        assert line, "scripts/azurite did not start"
        yield json.loads(line)[CONNECTION]


class Container:
    """A container of one test's own, which the test reaches by Azure's REST API."""

    def __init__(self, connection):
        fields = dict(field.split("=", 1) for field in connection.split(";"))
        self.account = fields["AccountName"]
        self.key = fields["AccountKey"]
        self.endpoint = fields["BlobEndpoint"]
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.url = f"az://{self.name}"
        self.env = {CONNECTION: connection}
        self.no_keys = {"AZURE_STORAGE_ACCOUNT": self.account, "AZURE_STORAGE_ENDPOINT": self.endpoint}
        self.send("PUT", "", "restype=container")

    def signature(self, permissions="rwdlac"):
        fields = {
            "sp": permissions,
            "ss": "b",
            "srt": "co",
            "st": "",
            "se": "2200-01-01",
            "sip": "",
            "spr": "",
            "sv": VERSION,
        }
        text = "\n".join([self.account, *fields.values(), "", ""])
        signed = base64.b64encode(hmac.digest(base64.b64decode(self.key), text.encode(), hashlib.sha256))
        return urlencode({name: value for name, value in fields.items() if value} | {"sig": signed})

    def send(self, method, key, query="", data=None, headers=()):
        url = f"{self.endpoint}/{self.name}{key and '/'}{quote(key)}?{self.signature()}&{query}"
        headers = {"x-ms-version": VERSION, "x-ms-date": formatdate(usegmt=True), **dict(headers)}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(url, data, headers, method=method)) as reply:
            return reply.read()

    def put(self, key, data, headers=()):
        self.send(
            "PUT", key, data=data, headers={"x-ms-blob-type": "BlockBlob", "Content-Type": "a/b", **dict(headers)}
        )

    def get(self, key):
        return self.send("GET", key)

    def upload(self, path):
        for file in filter(os.path.isfile, path.rglob("*")):
            self.put(file.relative_to(path.parent).as_posix(), file.read_bytes())
        return f"{self.url}/{path.name}"

    def objects(self):
        listing = self.send("GET", "", "restype=container&comp=list").decode()
        return [part.split("<")[0] for part in listing.split("<Name>")[1:]]


@pytest.fixture
def container(azurite):
    return Container(azurite)


@pytest.fixture
def gcs(bucket, proxy):
    """MinIO's bucket as `gs://`. Set `accepts` to a function that says whether a token is good."""
    bucket.allow_anyone("GetObject", "ListBucket", "PutObject", "DeleteObject", "AbortMultipartUpload")
    bucket.accepts = lambda token: token == "Bearer token-of-ours"
    refusal = Reply(401, "AuthenticationRequired")
    proxy.fault = lambda request: None if bucket.accepts(request.headers.pop("authorization", None)) else refusal
    bucket.url = f"gs://{bucket.name}"
    bucket.no_keys = {"STORAGE_EMULATOR_HOST": proxy.endpoint}
    bucket.env = bucket.no_keys | {"GOOGLE_OAUTH_ACCESS_TOKEN": "token-of-ours"}
    return bucket


@pytest.fixture(params=["container", "gcs"])
def cloud(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def local(tmp_path):
    zarr.open_group(tmp_path / "a.zarr").create_array("X", data=VALUES, chunks=(10, 10), shards=(20, 40))
    return tmp_path / "a.zarr"


def refusal(chunkbench, store, env, *flags):
    done = chunkbench("run", *SMALL, "--store", store, *flags, code=2, env=env)
    assert "hush" not in done.stdout + done.stderr
    return done.stderr


def test_run_measures_each_format_and_leaves_nothing(chunkbench, cloud, local):
    flags = ["--format", "hdf5", "zarr3", "--chunks", "30x20", "--workloads", "read_all", "--store", f"{cloud.url}/s"]
    result = chunkbench.measure(local, *flags, "--reader", "native", "h5py", "zarr-python", env=cloud.env)
    measured = [case for case in result["cases"] if case["status"] != "skipped"]
    assert {case["reader"] for case in measured} == {"native", "h5py", "zarr-python"}
    assert {sample["answer_sum"] for sample in samples({"cases": measured})} == {VALUES.sum()}
    assert not cloud.objects()


def test_tune_and_apply_read_and_write_there(chunkbench, cloud, local, tmp_path):
    url = cloud.upload(local)
    new = f"{cloud.url}/new.h5"
    flags = [
        "--workloads",
        "window:60x1:1",
        "--chunks",
        "60x4",
        "--codec",
        "none",
        "--hdf5-page",
        "none",
        "--max-size",
        "1MiB",
    ]
    flags += ["--reader", "native", "--read-chunks", "default", *SHORT_SEARCH]
    chunkbench("tune", url, *flags, "--apply", new, env=cloud.env)
    (tmp_path / "new.h5").write_bytes(cloud.get("new.h5"))
    with h5py.File(tmp_path / "new.h5") as file:
        np.testing.assert_array_equal(file["X"], VALUES)
    chunkbench(
        "apply", new, f"{cloud.url}/new.zarr", "--chunks", "60x40", "--codec", "none", env=cloud.env | WITHOUT_PYTHON
    )
    assert cloud.get("new.zarr/X/c/0/0") == VALUES.tobytes()
    assert not [key for key in cloud.objects() if "chunkbench" in key]
    assert "never replaced" in chunkbench("apply", url, new, code=2, env=cloud.env).stderr


@pytest.mark.usefixtures("without_python")
def test_apply_writes_objects_in_parts_there(chunkbench, cloud, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["X"] = np.ones((1200, 1024))
    flags = ["--chunks", "1200x1024", "--codec", "none"]
    chunkbench("apply", "in.h5", f"{cloud.url}/out.h5", *flags, env=cloud.env)
    chunkbench("apply", "in.h5", f"{cloud.url}/out.zarr", *flags, env=cloud.env)
    assert cloud.get("out.zarr/X/c/0/0") == np.ones((1200, 1024)).tobytes()
    assert sorted(cloud.objects()) == ["out.h5", "out.zarr/X/c/0/0", "out.zarr/X/zarr.json", "out.zarr/zarr.json"]


def test_without_keys_no_metadata_service_is_asked(chunkbench, cloud):
    assert "--instance-credentials" in refusal(chunkbench, cloud.url, cloud.no_keys)
    assert "signature" in refusal(chunkbench, f"{cloud.url}/a?sv=1&sig=hush", cloud.env)


def test_azure_needs_one_more_request_for_each_shards_index(chunkbench, container, local):
    flags = ["--in-place", "--workloads", "read_all"]
    [there] = samples(chunkbench.measure(container.upload(local), *flags, env=container.env))
    [here] = samples(chunkbench.measure(local, *flags, "--network", "lan"))
    assert (there["requests"], there["retries"]) == (here["requests"] + 3, 0)


def test_inspect_predicts_the_requests_that_shards_take_in_a_bucket(chunkbench, gcs, local):
    url = gcs.upload(local)
    flags = ["--array", "X", "--workloads", "read_all"]
    [reads] = json.loads(chunkbench("inspect", url, *flags, "--json", env=gcs.env).stdout)["workloads"]
    [sample] = samples(chunkbench.measure(url, *flags, "--in-place", env=gcs.env))
    # Each of three shards has its index, and then all its chunks.
    assert reads["requests"] == sample["requests"] == 3 * 2


def test_azure_takes_a_key_or_a_signature(chunkbench, container, local):
    url = container.upload(local)
    flags = ["--in-place", "--workloads", "read_all"]
    for keys in [{"AZURE_STORAGE_KEY": container.key}, {"AZURE_STORAGE_SAS_TOKEN": container.signature("rl")}]:
        [sample] = samples(chunkbench.measure(url, *flags, env=container.no_keys | keys))
        assert sample["answer_sum"] == VALUES.sum()
    assert "there is no container" in refusal(chunkbench, "az://absent", container.env)
    assert "read-only" in refusal(chunkbench, container.url, container.no_keys | keys)
    for keys in [
        {"AZURE_STORAGE_KEY": "hushhush"},
        {"AZURE_STORAGE_KEY": "hush!"},
        {"AZURE_STORAGE_SAS_TOKEN": "sig=hush"},
    ]:
        assert next(iter(keys)) in refusal(chunkbench, container.url, container.no_keys | keys)
    assert "denied" in chunkbench("run", url, "--anonymous", code=2, env=container.no_keys).stderr


def test_folder_marks_and_odd_names_do_not_break_a_listing(chunkbench, container, local):
    url = container.upload(local)
    container.put("a.zarr", b"", {"x-ms-meta-hdi_isfolder": "true"})
    container.put("a.zarr//stray", b"data")
    [sample] = samples(chunkbench.measure(url, "--in-place", "--workloads", "read_all", env=container.env))
    assert sample["answer_sum"] == VALUES.sum()
    assert json.loads(chunkbench("inspect", url, "--json", env=container.env).stdout)["objects"] == 5
    assert (
        "stray has a name that is no valid path" in chunkbench("apply", url, "b.zarr", code=2, env=container.env).stderr
    )


def test_an_archived_blob_is_named_as_such(chunkbench, container, local):
    url = container.upload(local)
    container.send("PUT", "a.zarr/X/c/1/0", "comp=tier", headers={"x-ms-access-tier": "Archive"})
    assert "it is archived" in chunkbench("run", url, "--in-place", code=2, env=container.env).stderr


def test_a_token_from_a_sign_in_goes_to_azure(chunkbench, tmp_path):
    token = {"access_token": "made-for-us", "expires_in": 3600, "expires_on": "7000000000"}
    (tmp_path / "federated").write_text("hush")
    denial = Answer(403, headers=[("x-ms-error-code", "AuthorizationPermissionMismatch")])
    with Server(lambda asked: Answer(200, json.dumps(token))) as sign_in, Server(lambda asked: denial) as storage:
        env = {"AZURE_STORAGE_ACCOUNT": "lab", "AZURE_STORAGE_ENDPOINT": storage.url, "IDENTITY_ENDPOINT": sign_in.url}
        env |= {"AZURE_AUTHORITY_HOST": sign_in.url, "AZURE_CLIENT_ID": "me", "AZURE_TENANT_ID": "us"}
        federated = {"AZURE_FEDERATED_TOKEN_FILE": "federated"}
        allow = "--instance-credentials"
        assert "no keys" in refusal(chunkbench, "az://a", env | federated) and sign_in.asked == []
        for keys, flags in [({"AZURE_CLIENT_SECRET": "hush"}, []), (federated, [allow]), ({}, [allow])]:
            assert "AuthorizationPermissionMismatch" in refusal(chunkbench, "az://a", env | keys, *flags)
            assert storage.asked.pop().headers["authorization"] == "Bearer made-for-us"
            assert ("hush" in sign_in.asked[-1].body) == bool(keys)
        sign_in.answer = lambda asked: Answer(401, asked.body)
        assert "was refused (401" in refusal(chunkbench, "az://a", env | {"AZURE_CLIENT_SECRET": "hush"})


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is missing")
def test_gcs_takes_a_service_account_or_the_machines_role(chunkbench, gcs, tmp_path):
    flags = [*SMALL, "--format", "hdf5", "--store", gcs.url]
    key = subprocess.run(["openssl", "genpkey", "-algorithm", "RSA"], check=True, capture_output=True, text=True).stdout
    account = {"type": "service_account", "private_key": key, "private_key_id": "1", "client_email": "me@lab.example"}
    (tmp_path / "keys.json").write_text(json.dumps(account))
    env = gcs.no_keys | {"GOOGLE_APPLICATION_CREDENTIALS": "keys.json"}
    assert "keys.json are wrong" in refusal(chunkbench, gcs.url, env)

    claims = lambda token: json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    gcs.accepts = lambda token: claims(token)["iss"] == "me@lab.example"
    samples(chunkbench.measure(*flags, env=env))
    (tmp_path / "keys.json").write_text('{"type": "hush"}')
    assert "keys.json cannot be read" in refusal(chunkbench, gcs.url, env)

    gcs.accepts = lambda token: token == "Bearer of-the-machine"
    with Server(
        lambda asked: Answer(200, json.dumps({"access_token": "of-the-machine", "expires_in": 3600}))
    ) as service:
        env = gcs.no_keys | dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], service.host)
        samples(chunkbench.measure(*flags, "--instance-credentials", env=env))

    gcs.accepts = lambda token: token is None
    samples(chunkbench.measure(*flags, "--anonymous", env=gcs.env))
