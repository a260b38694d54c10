"""What the release promised on S3, against MinIO on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import h5py
import pytest
from support.release import RELEASE, TINY
from support.release_runs import assert_gates, assert_same_run

KEYS = {"aws_access_key_id": "AWS_ACCESS_KEY_ID", "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY"}


@pytest.fixture
def server(minio):
    """The variables that the release needed to reach the server, which has the bucket `bench`."""
    return {name: minio.env[name] for name in ("AWS_ENDPOINT_URL", "AWS_REGION", *KEYS.values())} | {
        "no_proxy": "127.0.0.1"
    }


@pytest.fixture
def client(minio):
    return minio.client


def upload(client, bucket, path):
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            client.put_object(Bucket=bucket, Key=file.relative_to(path.parent).as_posix(), Body=file.read_bytes())


def test_a_result_from_s3_gates_a_new_run(project, server, client):
    assert_same_run("s3", project.measure("run --config configs/s3.toml --machine example", env=server))
    assert_gates(project, "s3")
    assert client.list_objects_v2(Bucket="bench", Prefix="scratch")["KeyCount"] == 0


def test_a_store_that_cannot_be_used_exits_2(cli, server):
    cli(f"run {TINY} --store s3://no-such-bucket/scratch", env=server, code=2, says="no-such-bucket")
    assert cli.files() == []


def test_a_users_reader_gets_the_s3_url(cli, server):
    cli.write("mine.py", "def open_array(location, array):\n    raise NotImplementedError(f'<{location} {array}>')")
    run = f"run {TINY} --store s3://bench/mine --reader native python:mine.py --repeats 1"
    _, case = cli.measure(run, env=server)["cases"]
    assert "<s3://bench/mine/" in case["reason"] and " X>" in case["reason"]


def test_inspect_has_two_more_warnings_on_s3(cli, server, client):
    with h5py.File(cli.folder / "scattered.h5", "w") as file:
        for number in range(60):
            file.create_dataset(f"a{number}", data=bytearray(100_000), chunks=(100_000,))
    for path, code in [
        (cli.folder / "scattered.h5", "scattered-metadata"),
        (RELEASE / "inputs/bad.zarr", "unconsolidated-metadata"),
    ]:
        upload(client, "bench", path)
        warnings = cli.json(f"inspect s3://bench/{path.name} --json --strict", env=server, code=1)["warnings"]
        assert (code, None) in [(warning["code"], warning["array"]) for warning in warnings]


def test_anonymous_sends_no_keys(cli, server, client):
    client.create_bucket(Bucket="public")
    upload(client, "public", RELEASE / "inputs/paged.h5")
    resources = ["arn:aws:s3:::public", "arn:aws:s3:::public/*"]
    allow = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": resources}
    client.put_bucket_policy(Bucket="public", Policy=json.dumps({"Version": "2012-10-17", "Statement": [allow]}))
    wrong = server | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}
    for command in ("inspect s3://public/paged.h5", "run s3://public/paged.h5 --in-place --repeats 1"):
        cli(command, env=wrong, code=2, says="secret")
        cli(command, "--anonymous", env=wrong)
    cli("clean s3://public/scratch --dry-run --anonymous", env=wrong)


def test_instance_credentials_are_used_only_when_they_are_asked_for(cli, server, client):
    role = {"Code": "Success", "Type": "AWS-HMAC", "Token": "", "Expiration": "2200-01-01T00:00:00Z"}
    role |= {"AccessKeyId": server["AWS_ACCESS_KEY_ID"], "SecretAccessKey": server["AWS_SECRET_ACCESS_KEY"]}
    asked = []

    class MetadataService(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            body = (json.dumps(role) if self.path.endswith("/name") else "name").encode()
            self.send_response_only(200)
            self.send_header("Content-Length", len(body))
            self.send_header("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", 600)
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_GET

    upload(client, "bench", RELEASE / "inputs/paged.h5")
    commands = [
        "inspect s3://bench/paged.h5",
        f"run {TINY} --store s3://bench/role --repeats 1",
        "clean s3://bench/role",
    ]
    with HTTPServer(("127.0.0.1", 0), MetadataService) as service:
        threading.Thread(target=service.serve_forever, args=(0.02,), daemon=True).start()
        env = {name: value for name, value in server.items() if name not in KEYS.values()}
        env["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = f"http://127.0.0.1:{service.server_port}"
        env["AWS_EC2_METADATA_DISABLED"] = "false"
        try:
            cli(commands[0], env=env, code=2, says="--instance-credentials")
            assert asked == []
            for command in commands:
                cli(command, "--instance-credentials", env=env)
        finally:
            service.shutdown()
