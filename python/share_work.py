"""Hands the tasks of `chunkbench apply --scheduler` to a Dask cluster.

`dataset/src/apply/cluster.rs` runs this script. It sends requests as JSON lines on standard input, and reads replies as
JSON lines on standard output. A task is a short JSON text, which a Dask worker passes to its own chunkbench command. No
value of an array passes through this script, or through the scheduler.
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

CONNECT_TIMEOUT_S = 10
# How long a cluster may have no worker at all before its tasks are given up.
NO_WORKER_TIMEOUT_S = 60
INSTALL_FIX = "install the same chunkbench wheel on every worker"


class Failure(Exception):
    """An error to show to the user. Its two arguments are the cause and the fix."""


def find_program() -> str | None:
    """Returns the chunkbench command of a worker's own environment, or else the one on its PATH."""
    return shutil.which("chunkbench", path=sysconfig.get_path("scripts")) or shutil.which("chunkbench")


def version_on_worker() -> str | None:
    """Returns what `chunkbench --version` prints on a worker, or `None` if the worker lacks the command."""
    program = find_program()
    return program and subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout


def run_on_worker(task: str) -> dict[str, str]:
    """Runs a task on a worker. Returns an empty dict if the task succeeds, and otherwise its `error` and `fix`."""
    program = find_program()
    if program is None:
        return {"error": "it has no chunkbench", "fix": INSTALL_FIX}
    pipe = subprocess.PIPE
    with subprocess.Popen([program, "apply-task"], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        assert process.stdin is not None and process.stdout is not None
        # The command ends when its standard input closes, so that stays open. Killing this worker closes it.
        process.stdin.write(task.encode() + b"\n")
        process.stdin.flush()
        printed_error = process.stdout.read()
        code = process.wait()
    if code == 0:
        return {}
    if not printed_error:
        # Dask runs a task again if it raises, and a process that was killed may well succeed then.
        raise RuntimeError(f"chunkbench ended with status {code}")
    error: dict[str, str] = json.loads(printed_error)
    return error


async def in_thread(function: Any, *arguments: Any) -> Any:
    """Calls a function in a thread, so that the worker's event loop stays free and Dask does not take it for dead."""
    return await asyncio.to_thread(function, *arguments)


def reply(**fields: Any) -> None:
    """Sends one JSON line to chunkbench. A reply without fields says that the request is done."""
    print(json.dumps(fields), flush=True)


def connect(address: str, version: str) -> Any:
    """Returns a Dask client, after checking that every worker has this version of chunkbench.

    The reply gives the number of threads of the largest worker, and of the whole cluster.
    """
    try:
        import distributed
    except ImportError:
        raise Failure(f"{sys.executable} lacks distributed", "pip install distributed, or use --python") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise Failure(f"cannot reach the scheduler: {error}", "check --scheduler") from None
    threads = client.nthreads()
    if not threads:
        raise Failure("the cluster has no worker", "start its workers first")
    for worker, found in client.run(in_thread, version_on_worker).items():
        if not found:
            raise Failure(f"the worker {worker} has no chunkbench", INSTALL_FIX)
        if found.split() != ["chunkbench", version]:
            raise Failure(f"the worker {worker} has {found.strip()}, and this is chunkbench {version}", INSTALL_FIX)
    reply(threads=max(threads.values()), all_threads=sum(threads.values()))
    return client


def run_on_every_worker(client: Any, task: Any) -> None:
    """Runs the same task once on each worker."""
    for worker, error in client.run(in_thread, run_on_worker, json.dumps(task)).items():
        if error:
            raise Failure(f"the worker {worker}: {error['error']}", error.get("fix"))
    reply()


def distribute(client: Any, tasks: list[Any]) -> None:
    """Spreads tasks over the workers, and replies with the index of each task as it finishes."""
    import distributed

    futures = client.map(run_on_worker, [json.dumps(task) for task in tasks], pure=False, retries=2)
    pending = {future: index for index, future in enumerate(futures)}
    worker_last_seen = time.monotonic()
    while pending:
        try:
            done = distributed.wait(list(pending), timeout=1, return_when="FIRST_COMPLETED").done
        except (TimeoutError, asyncio.TimeoutError):
            done = set()
        for future in done:
            if error := future.result():
                raise Failure(f"a worker failed: {error['error']}", error.get("fix"))
            reply(done=pending.pop(future))
        if done or client.nthreads():
            worker_last_seen = time.monotonic()
        elif time.monotonic() - worker_last_seen > NO_WORKER_TIMEOUT_S:
            raise Failure(f"the cluster has had no worker for {NO_WORKER_TIMEOUT_S} s", "start workers again")
    reply()


def end_with_parent(parent: int) -> None:
    """Exits once chunkbench has ended, even if it was killed. Dask then drops our tasks."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def main() -> None:
    """Answers requests until standard input closes."""
    logging.disable(logging.CRITICAL)
    threading.Thread(target=end_with_parent, args=[os.getppid()], daemon=True).start()
    client = None
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if "connect" in request:
                client = connect(request["connect"], request["version"])
            elif "everywhere" in request:
                run_on_every_worker(client, request["everywhere"])
            else:
                distribute(client, request["tasks"])
        except Failure as failure:
            cause, fix = failure.args
            reply(error=cause, fix=fix)
        except Exception as error:  # noqa: BLE001 - Dask raises what a worker did, which may be anything.
            reply(error=f"the cluster failed: {type(error).__name__}: {error}", fix="check the workers' logs")


if __name__ == "__main__":
    main()
