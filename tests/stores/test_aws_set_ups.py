"""Roles, SSO and containers, with a stand-in on loopback for each service that hands out keys."""

import hashlib
import json
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl

import numpy as np
import pytest
import zarr
from support.loopback import Answer, Server
from support.proxy import Reply
from support.results import samples
from support.s3_runs import NO_KEYS, TINY, refusal

pytestmark = pytest.mark.usefixtures("confined")
ROLE = "arn:aws:iam::123456789012:role/reader"
ALLOW = "--instance-credentials"


class Aws(Server):
    """STS, SSO and a container's endpoint in one. All hand out MinIO's keys, which live for `lifetime` seconds."""

    def __init__(self, bucket, folder):
        super().__init__(self.hand_out)
        self.keys = bucket.env
        self.folder = folder
        self.lifetime = 3600
        services = [f"AWS_ENDPOINT_URL_{name}" for name in ("STS", "SSO", "SSO_OIDC")]
        self.env = bucket.env | NO_KEYS | dict.fromkeys(services, self.url) | {"AWS_CONFIG_FILE": "config"}

    def configure(self, text):
        (self.folder / "config").write_text(text)

    def hand_out(self, asked):
        id = self.keys["AWS_ACCESS_KEY_ID"]
        secret = self.keys["AWS_SECRET_ACCESS_KEY"]
        end = time.time() + self.lifetime
        date = datetime.fromtimestamp(end, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if asked.path == "/token":
            return Answer(200, json.dumps({"accessToken": "renewed", "expiresIn": 3600}))
        if asked.path == "/federation/credentials":
            keys = {"accessKeyId": id, "secretAccessKey": secret, "sessionToken": "", "expiration": int(end * 1000)}
            return Answer(200, json.dumps({"roleCredentials": keys}))
        keys = {"AccessKeyId": id, "SecretAccessKey": secret, "Expiration": date}
        if asked.path == "/container":
            return Answer(200, json.dumps(keys | {"Token": ""}))
        action = dict(parse_qsl(asked.body))["Action"]
        inner = "".join(f"<{name}>{value}</{name}>" for name, value in (keys | {"SessionToken": ""}).items())
        return Answer(
            200,
            f"<{action}Response><{action}Result><Credentials>{inner}</Credentials></{action}Result></{action}Response>",
        )


@pytest.fixture
def aws(bucket, tmp_path):
    with Aws(bucket, tmp_path) as server:
        yield server


def measure(chunkbench, bucket, env, *flags):
    return samples(chunkbench.measure(*TINY, "--store", bucket.url, *flags, env=env))


def test_a_role_is_assumed_with_the_keys_of_a_process(chunkbench, bucket, aws):
    printed = json.dumps({"Version": 1, "AccessKeyId": "BASE", "SecretAccessKey": "hush"})
    role = f"[default]\nrole_arn = {ROLE}\nsource_profile = my tool\nexternal_id = ours\n"
    aws.configure(f"{role}[profile 'my tool']\ncredential_process = echo '{printed}'\n")
    measure(chunkbench, bucket, aws.env)
    [asked] = aws.asked
    assert (
        dict(parse_qsl(asked.body)).items() >= {"Action": "AssumeRole", "RoleArn": ROLE, "ExternalId": "ours"}.items()
    )
    assert "Credential=BASE/" in asked.headers["authorization"]

    aws.answer = lambda _: Answer(
        403, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>hush</Message></Error></ErrorResponse>"
    )
    error = refusal(chunkbench, bucket.url, aws.env)
    assert "403 AccessDenied" in error and "hush" not in error
    aws.configure("[default]\ncredential_process = echo hush; echo hush >&2; exit 1\n")
    error = refusal(chunkbench, bucket.url, aws.env)
    assert "credential_process" in error and "hush" not in error
    aws.configure(role)
    assert "was not defined" in refusal(chunkbench, bucket.url, aws.env)


def test_sso_uses_the_login_of_the_cli_and_renews_it(chunkbench, bucket, aws, tmp_path):
    session = "[sso-session lab]\nsso_region = us-east-1\nsso_start_url = https://lab.example/start\n"
    aws.configure(f"[profile work]\nsso_session = lab\nsso_account_id = 123\nsso_role_name = reader\n{session}")
    env = aws.env | {"AWS_PROFILE": "work"}
    assert "aws sso login --profile work" in refusal(chunkbench, bucket.url, env)

    cache = tmp_path / ".aws/sso/cache" / f"{hashlib.sha1(b'lab').hexdigest()}.json"
    cache.parent.mkdir(parents=True)
    login = {"accessToken": "of-the-cli", "region": "us-east-1", "clientId": "me", "clientSecret": "hush"}
    login |= {"refreshToken": "hush", "registrationExpiresAt": "2200-01-01T00:00:00Z"}
    for year, token in [(2200, "of-the-cli"), (2000, "renewed")]:
        cache.write_text(json.dumps(login | {"expiresAt": f"{year}-01-01T00:00:00Z"}))
        measure(chunkbench, bucket, env)
        assert aws.asked[-1].headers["x-amz-sso_bearer_token"] == token
        assert dict(parse_qsl(aws.asked[-1].query)) == {"account_id": "123", "role_name": "reader"}


@pytest.mark.parametrize("way", ["container", "web identity", "profile of a container", "profile of a web identity"])
def test_the_machines_own_role_is_used_only_when_allowed(chunkbench, bucket, aws, tmp_path, way):
    (tmp_path / "token").write_text("proof")
    container = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{aws.url}/container",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN": "proof",
    }
    variables, settings = {
        "container": (container, None),
        "web identity": ({"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": ROLE}, None),
        "profile of a container": (container, "credential_source = EcsContainer"),
        "profile of a web identity": ({}, "web_identity_token_file = token"),
    }[way]
    aws.configure(f"[default]\nrole_arn = {ROLE}\n{settings}\n" if settings else "")
    assert ALLOW in refusal(chunkbench, bucket.url, aws.env | variables) and aws.asked == []
    measure(chunkbench, bucket, aws.env | variables, ALLOW)
    assert "proof" in (
        aws.asked[0].headers.get("authorization"),
        dict(parse_qsl(aws.asked[0].body)).get("WebIdentityToken"),
    )


def test_keys_that_expire_are_fetched_again(chunkbench, bucket, aws):
    env = aws.env | {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{aws.url}/container"}
    aws.lifetime = 0

    def short_lived_twice(asked):
        aws.lifetime = 3600 * (len(aws.asked) > 2)
        return aws.hand_out(asked)

    aws.answer = short_lived_twice
    measure(chunkbench, bucket, env, ALLOW)
    assert len(aws.asked) == 3
    aws.asked.clear()
    aws.answer = lambda asked: Answer(403) if len(aws.asked) > 1 else short_lived_twice(asked)
    assert "this container's role gave none" in refusal(chunkbench, bucket.url, env, ALLOW)


@pytest.fixture
def published(bucket, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.ones((4, 4)), chunks=(2, 2))
    return bucket.upload(tmp_path / "a.zarr")


def test_each_verb_says_that_the_requester_pays(chunkbench, proxy, published):
    proxy.fault = lambda request: None if "x-amz-request-payer" in request.headers else Reply(403, "AccessDenied")
    assert "--requester-pays" in chunkbench("inspect", published, code=2, env=proxy.env).stderr
    flags = ["--in-place", "--workloads", "read_all", "--reader", "native", "zarr-python", "tensorstore"]
    result = chunkbench.measure(published, *flags, "--requester-pays", env=proxy.env)
    sums = {case["reader"]: [sample["answer_sum"] for sample in case["samples"]] for case in result["cases"]}
    assert sums == {"native": [16], "zarr-python": [16], "tensorstore": []}
    for command in [("inspect",), ("apply", "b.zarr"), ("verify", "b.zarr"), ("clean",)]:
        chunkbench(command[0], published, *command[1:], "--requester-pays", env=proxy.env)


@pytest.mark.parametrize("name", ["c/1/1", "zarr.json"])
def test_an_archived_object_is_named_as_such(chunkbench, proxy, published, name):
    proxy.fault = lambda request: Reply(403, "InvalidObjectState") if request.path.endswith(name) else None
    assert f"{name}: it is archived" in chunkbench("run", published, "--in-place", code=2, env=proxy.env).stderr


def test_a_key_with_two_slashes_does_not_break_a_listing(chunkbench, minio):
    # MinIO refuses such keys, and S3 does not.
    entry = "<Contents><Key>a//b</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
    listing = f"<ListBucketResult>{entry}<CommonPrefixes><Prefix>a//</Prefix></CommonPrefixes></ListBucketResult>"
    missing = Answer(404, "<Error><Code>NoSuchKey</Code></Error>")
    with Server(lambda asked: Answer(200, listing) if asked.query else missing) as server:
        done = chunkbench("clean", "s3://bench/a", env=minio.env | {"AWS_ENDPOINT_URL": server.url})
    assert "no scratch data" in done.stdout and any("list-type" in asked.query for asked in server.asked)
