"""Waits for processes, and starts a Dask cluster on loopback."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil

from support.binary import HANG_TIMEOUT_S


def wait_until(condition):
    """Calls `condition` until it returns a true value, and returns that."""
    deadline = time.monotonic() + HANG_TIMEOUT_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def is_alive(process):
    """Whether a process of psutil's still runs. A zombie does not."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def dask_cluster(chunkbench, env, workers=1):
    """Starts a cluster as a user would, and yields the scheduler's address and the workers' processes.

    The workers have the variables in `env`, and none of our Python code.
    """
    folder = chunkbench.folder / "cluster"
    folder.mkdir()
    log = folder / "log"
    address_file = folder / "scheduler.json"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *loopback]
            with log.open("a") as stderr:
                process = subprocess.Popen(command, cwd=folder, env=chunkbench.env | env, stderr=stderr)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0", "--scheduler-file", address_file)
        wait_until(lambda: address_file.exists() and address_file.read_text())
        address = json.loads(address_file.read_text())["address"]
        flags = ["--nthreads", "1", "--no-nanny", "--local-directory", folder]
        processes = [start("worker", address, *flags) for _ in range(workers)]
        wait_until(lambda: log.read_text().count("Registered to:") == workers)
        yield address, processes
