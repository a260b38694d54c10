"""Hands the tasks of `chunkbench apply --scheduler` to a Dask cluster.

Requests come as JSON lines on standard input, and replies leave the same way. A task is a short JSON text, with which a
worker runs its own chunkbench. No value of an array passes through here, or through the scheduler.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
import time
from typing import Any

CONNECT_S = 10
# How long a cluster may have no worker at all before its tasks are given up.
DESERTED_S = 60
INSTALL = "install the same chunkbench wheel on every worker"


class Failure(Exception):
    """A cause and its fix."""


def find_program() -> str | None:
    """The chunkbench of a worker's own environment, or else the one on its PATH."""
    return shutil.which("chunkbench", path=sysconfig.get_path("scripts")) or shutil.which("chunkbench")


def version_here() -> str | None:
    program = find_program()
    return program and subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout


def run_here(task: str) -> dict[str, str]:
    """Runs a task on a worker, and gives its error, which is empty if there is none."""
    program = find_program()
    if program is None:
        return {"error": "it has no chunkbench", "fix": INSTALL}
    pipe = subprocess.PIPE
    with subprocess.Popen([program, "apply-task"], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        assert process.stdin is not None and process.stdout is not None
        # Its input stays open while it runs. It ends when that closes, as it does if this worker is killed.
        process.stdin.write(task.encode() + b"\n")
        process.stdin.flush()
        said = process.stdout.read()
        code = process.wait()
    if code == 0:
        return {}
    if not said:
        # Dask runs a task again if it raises, and a process that was killed may well succeed then.
        raise RuntimeError(f"chunkbench ended with status {code}")
    error: dict[str, str] = json.loads(said)
    return error


async def in_thread(function: Any, *arguments: Any) -> Any:
    """Keeps a worker's event loop free, so that it is not taken for dead meanwhile."""
    return await asyncio.to_thread(function, *arguments)


def reply(**fields: Any) -> None:
    print(json.dumps(fields), flush=True)


def connect(address: str, version: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise Failure(f"{sys.executable} lacks distributed", "pip install distributed, or use --python") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_S)
    except (OSError, ValueError) as error:
        raise Failure(f"cannot reach the scheduler: {error}", "check --scheduler") from None
    threads = client.nthreads()
    if not threads:
        raise Failure("the cluster has no worker", "start its workers first")
    for worker, found in client.run(in_thread, version_here).items():
        if not found:
            raise Failure(f"the worker {worker} has no chunkbench", INSTALL)
        if found.split() != ["chunkbench", version]:
            raise Failure(f"the worker {worker} has {found.strip()}, and this is chunkbench {version}", INSTALL)
    reply(threads=max(threads.values()), all_threads=sum(threads.values()))
    return client


def run_everywhere(client: Any, task: Any) -> None:
    for worker, error in client.run(in_thread, run_here, json.dumps(task)).items():
        if error:
            raise Failure(f"the worker {worker}: {error['error']}", error.get("fix"))
    reply()


def run_all(client: Any, tasks: list[Any]) -> None:
    import distributed

    futures = client.map(run_here, [json.dumps(task) for task in tasks], pure=False, retries=2)
    left = {future: place for place, future in enumerate(futures)}
    last_seen = time.monotonic()
    while left:
        try:
            done = distributed.wait(list(left), timeout=1, return_when="FIRST_COMPLETED").done
        except (TimeoutError, asyncio.TimeoutError):
            done = set()
        for future in done:
            if error := future.result():
                raise Failure(f"a worker failed: {error['error']}", error.get("fix"))
            reply(done=left.pop(future))
        if done or client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > DESERTED_S:
            raise Failure(f"the cluster has had no worker for {DESERTED_S} s", "start workers again")
    reply()


def end_with_parent(parent: int) -> None:
    """Dask drops our tasks when we are gone, which must follow even if chunkbench is killed."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def main() -> None:
    logging.disable(logging.CRITICAL)
    threading.Thread(target=end_with_parent, args=[os.getppid()], daemon=True).start()
    client = None
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if "connect" in request:
                client = connect(request["connect"], request["version"])
            elif "everywhere" in request:
                run_everywhere(client, request["everywhere"])
            else:
                run_all(client, request["tasks"])
        except Failure as failure:
            reply(error=failure.args[0], fix=failure.args[1])
        except Exception as error:  # noqa: BLE001 - Dask raises what a worker did, which may be anything.
            reply(error=f"the cluster failed: {type(error).__name__}: {error}", fix="check the workers' logs")


if __name__ == "__main__":
    main()
