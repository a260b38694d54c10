"""Flags and checks for runs that use a bucket."""

import threading

import pytest

from support.binary import HANG_TIMEOUT_S

TINY = ["--shape", "64x64", "--chunks", "32x32", "--format", "zarr3", "--workloads", "read_all"]
SMALL = ["--shape", "256x256", "--chunks", "32x64", "--workloads", "read_all"]
# One uncompressed file of three parts.
LARGE = ["--shape", "5000x1000", "--format", "hdf5", "--chunks", "1000x1000", "--workloads", "read_all"]
NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


def start_until(chunkbench, proxy, flags, condition, fault=None):
    """Starts a long run, and returns its process once a request meets `condition`. Such requests get `fault`."""
    reached = threading.Event()

    def watch(request):
        if not condition(request):
            return None
        reached.set()
        return fault

    proxy.fault = watch
    process = chunkbench.start("run", *flags, "--repeats", 10000, "--output", "r.json", env=proxy.env)
    if not reached.wait(HANG_TIMEOUT_S):
        process.kill()
        pytest.fail(process.communicate()[1])
    return process


def assert_no_secrets(env, *texts):
    """Checks that no text holds a key from `env`, or a part of a signed request."""
    secrets = [env.get(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")]
    for secret in filter(None, [*secrets, "Signature=", "Credential="]):
        assert all(secret not in text for text in texts)


def refusal(chunkbench, store, env, *flags):
    """The error of a run that cannot start."""
    done = chunkbench("run", *TINY, "--store", store, *flags, code=2, env=env)
    assert_no_secrets(env, done.stdout, done.stderr)
    assert list(chunkbench.folder.glob("chunkbench-*")) == []
    return done.stderr
