"""A real MinIO server for tests."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import botocore.config
import botocore.session
import pytest

from support.binary import ROOT

SCRIPT = ROOT / "scripts/minio"
# Run under a script that starts a server, it shows how to reach the server, and keeps it alive.
PRINT_ENVIRONMENT_AND_WAIT = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"


class Minio:
    """A running server. `env` is all that a program needs to reach the server, and `client` is botocore's."""

    def __init__(self, variables):
        self.endpoint = variables["AWS_ENDPOINT_URL"]
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": variables["AWS_ACCESS_KEY_ID"],
            "AWS_SECRET_ACCESS_KEY": variables["AWS_SECRET_ACCESS_KEY"],
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self.client = botocore.session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.env["AWS_SECRET_ACCESS_KEY"],
            config=botocore.config.Config(proxies={}),
        )


class Bucket:
    """A bucket of one test's own, at `url`."""

    def __init__(self, minio):
        self.client = minio.client
        self.env = minio.env
        self.name = f"test{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def upload(self, path, key=None):
        """Copies a file or a folder into the bucket, and returns its URL."""
        key = key or path.name
        for file in path.rglob("*") if path.is_dir() else [path]:
            if file.is_file():
                self.put((Path(key) / file.relative_to(path)).as_posix(), file.read_bytes())
        return f"{self.url}/{key}"

    def objects(self):
        """The ETag of each key."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return {entry["Key"]: entry["ETag"] for page in pages for entry in page.get("Contents", [])}

    def uploads(self):
        """The multipart uploads that were neither completed nor aborted."""
        return self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])

    def allow_anyone(self, *actions):
        """Lets requests with no keys do these actions, such as `GetObject`."""
        resources = [f"arn:aws:s3:::{self.name}/*"]
        if "ListBucket" in actions:
            resources.append(f"arn:aws:s3:::{self.name}")
        statement = {
            "Effect": "Allow",
            "Principal": {"AWS": ["*"]},
            "Action": [f"s3:{action}" for action in actions],
            "Resource": resources,
        }
        policy = {"Version": "2012-10-17", "Statement": [statement]}
        self.client.put_bucket_policy(Bucket=self.name, Policy=json.dumps(policy))

    def remove(self):
        for upload in self.uploads():
            self.client.abort_multipart_upload(Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"])
        keys = [{"Key": key} for key in self.objects()]
        for start in range(0, len(keys), 1000):
            self.client.delete_objects(Bucket=self.name, Delete={"Objects": keys[start : start + 1000]})
        self.client.delete_bucket(Bucket=self.name)


@pytest.fixture(scope="session")
def minio():
    """The server of a surrounding `scripts/minio`, or else one that is started now."""
    on_loopback = urlsplit(os.environ.get("AWS_ENDPOINT_URL", "")).hostname == "127.0.0.1"
    if on_loopback and {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} <= os.environ.keys():
        yield Minio(os.environ)
        return
    command = [SCRIPT, sys.executable, "-c", PRINT_ENVIRONMENT_AND_WAIT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        assert line, "scripts/minio did not start"
        yield Minio(json.loads(line))


@pytest.fixture
def bucket(minio):
    """An empty bucket, which is removed after the test."""
    bucket = Bucket(minio)
    yield bucket
    bucket.remove()
