"""Flags and checks for runs that use a bucket."""

import threading

import pytest

TINY = ["--shape", "64x64", "--chunks", "32x32", "--format", "zarr3", "--workloads", "read_all"]
SMALL = ["--shape", "256x256", "--chunks", "32x64", "--workloads", "read_all"]
# One uncompressed file of three parts.
LARGE = ["--shape", "5000x1000", "--format", "hdf5", "--chunks", "1000x1000", "--workloads", "read_all"]
NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


def samples(result):
    assert {case["status"] for case in result["cases"]} == {"ok"}
    return [sample for case in result["cases"] for sample in case["samples"]]


def start_until(chunkbench, proxy, flags, condition, fault=None):
    """Starts a long run, and returns once it has made a request that meets the condition."""
    reached = threading.Event()
    proxy.fault = lambda request: (reached.set() or fault) if condition(request) else None
    process = chunkbench.start("run", *flags, "--repeats", 10000, "--output", "r.json", env=proxy.env)
    if not reached.wait(60):
        process.kill()
        pytest.fail(process.communicate()[1])
    return process


def assert_no_secrets(env, *texts):
    secrets = [env.get(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")]
    for secret in filter(None, [*secrets, "Signature=", "Credential="]):
        assert all(secret not in text for text in texts)


def refusal(chunkbench, store, env, *flags):
    """The error of a run that cannot start."""
    done = chunkbench("run", *TINY, "--store", store, *flags, code=2, env=env, timeout=10)
    assert_no_secrets(env, done.stdout, done.stderr)
    assert list(chunkbench.folder.glob("chunkbench-*")) == []
    return done.stderr
