"""No message and no saved file holds a URL's password or signature, wherever the URL was given."""

import re

import h5py
import pytest
from support.binary import HANG_TIMEOUT_S
from support.files import tree

# Nothing listens on this port.
URLS = ["http://me:PASSW0RD@127.0.0.1:9/a.json?sig=S1GNED", "s3://me:PASS/W0RD@bucket/a?X-Amz-Signature=S1GNED"]
ENV = {"AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
VERBS = {
    "apply": ["in.h5", "out.h5", "--dry-run"],
    "verify": ["in.h5", "in.h5"],
    "inspect": ["in.h5"],
    "run": ["in.h5", "--dry-run"],
    "tune": ["in.h5", "--dry-run", "--reader=native"],
    "report": ["result.json"],
    "compare": ["result.json", "result.json"],
    "view": ["result.json", "--no-open"],
}


@pytest.fixture
def check(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["X"] = [[1.0, 2.0], [3.0, 4.0]]
    chunkbench.measure("in.h5", "--in-place")

    def run(*arguments):
        with chunkbench.start(*arguments, env=ENV) as process:
            printed = "".join(process.communicate(timeout=HANG_TIMEOUT_S))
        assert not re.search("w0rd|s1gned", printed, re.IGNORECASE), f"{arguments}\n{printed}"

    yield run
    saved = {path: data for path, data in tree(tmp_path).items() if data and path.suffix != ".toml"}
    assert [path for path, data in saved.items() if re.search(b"W0RD|S1GNED", data)] == []


@pytest.mark.parametrize("verb", VERBS)
def test_every_flag(chunkbench, check, verb):
    flags = re.findall(r"^ {2,6}(--[\w-]+)", chunkbench(verb, "--help").stdout, re.MULTILINE)
    for url in URLS:
        for flag in [*flags, "--unknown"]:
            check(verb, *VERBS[verb], f"{flag}={url}")
        check(verb, *VERBS[verb], url)


def test_other_places(check, tmp_path):
    url = URLS[0]
    for key in ("chunks", "workloads", "python", "repeats", "base", "output", "reader"):
        (tmp_path / "config.toml").write_text(f"{key} = '{url}'")
        check("run", "in.h5", "--dry-run", "--config", "config.toml")
    for workload in (f"trace:{url}", f"call:{url}:f"):
        check("run", "in.h5", "--quick", "--workloads", workload)
    check(url)
    check("record", "--", url)
    check("record", "--output", url, "--", "true")
    check("run", "in.h5", "--quick", "--reader", f"python:{url}")
    check("run", "in.h5", "--in-place", "--repeats=1", "--label", url, "--machine", url, "--scheduler", url)
