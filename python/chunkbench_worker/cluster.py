"""The dask.distributed cluster on which `serve.py` times the reader `dask`: a local one, or the user's.

A sample is one timing of a read. A trial is the array and the read that a sample is taken of.
"""

from __future__ import annotations

import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import wraps
from typing import Any, Callable, TypeVar

import cloudpickle
import dask
import dask.array as da
import distributed
from distributed.comm import CommClosedError, inproc

from . import digests, memory, stores, sums, tasks
from .graphs import ClusterReader, Function
from .protocol import Failure, Outcome, Settings, Trial

LOOPBACK = "127.0.0.1"
CONNECT_TIMEOUT_S = 10
# The share of its memory limit at which a Dask worker stops taking tasks.
PAUSE_SHARE = 0.8
WORKER_DIED = "a Dask worker died, most likely for lack of memory"
MORE_MEMORY_FIX = "raise --memory-limit, or use smaller --read-chunks"

T = TypeVar("T")


class Cluster:
    """A Dask client that stays connected between samples. `threads.Threads` stands in for it without a cluster."""

    def __init__(self, client: Any, settings: Settings) -> None:
        self.client = client
        self.settings = settings

    @classmethod
    def start(cls, settings: Settings, workers: int, threads: int) -> Cluster:
        """Starts a `LocalCluster` that listens only on loopback."""
        dask.config.set(
            {
                # chunkbench suspends an idle cluster, which must not look like a fault afterwards.
                "distributed.scheduler.worker-ttl": None,
                "distributed.admin.tick.limit": "1000h",
                # A task that is retried on a new worker would pass for a slow sample.
                "distributed.scheduler.allowed-failures": 0,
                "temporary-directory": dask.config.get("temporary-directory", None) or os.path.dirname(__file__),
            }
        )
        # Left to itself, Dask finds its own address by opening a socket to a public one.
        inproc.global_manager._ip = LOOPBACK
        try:
            cluster = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=threads,
                processes=settings.processes,
                memory_limit="auto" if settings.memory_limit is None else settings.memory_limit,
                host=LOOPBACK if settings.processes else None,
                # Each part serves HTTP even with no dashboard, and without a host does so on every interface.
                worker_dashboard_address=None if settings.processes else f"{LOOPBACK}:0",
                dashboard_address=f"{LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.ERROR,
            )
        except Exception as error:
            fix = "raise --memory-limit" if settings.memory_limit else "try fewer --workers, or --no-processes"
            raise Failure(f"the Dask cluster did not start: {error}", fix, fatal=True) from error
        return cls(distributed.Client(cluster), settings)

    @classmethod
    def connect(cls, settings: Settings) -> Cluster:
        """Connects to the user's scheduler, and waits until it has a worker."""
        try:
            client = distributed.Client(settings.scheduler, timeout=CONNECT_TIMEOUT_S)
        except (OSError, ValueError) as error:
            fix = "give the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786"
            raise Failure(f"cannot connect to the Dask scheduler {settings.scheduler}: {error}", fix) from error
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_S)
        except Exception as error:
            fix = f"start some: dask worker {settings.scheduler}"
            raise Failure(f"the Dask scheduler {settings.scheduler} has no workers", fix) from error
        # The user's workers lack these modules, so their code has to travel with each task.
        for module in (digests, memory, sums, tasks):
            cloudpickle.register_pickle_by_value(module)
        return cls(client, settings)

    def shippable(self, function: Function) -> Function:
        """Returns one of our functions in a form that the workers can unpickle, even without chunkbench."""
        if not self.settings.scheduler:
            return function

        # pickle would name a module that the cluster lacks. It refuses a closure, and then cloudpickle sends the code.
        @wraps(function)
        def shipped(*arguments: Any, **options: Any) -> Any:
            return function(*arguments, **options)

        return shipped

    def _on_workers(self, function: Function, *arguments: Any) -> dict[str, Any]:
        """Calls a function once on every worker, and returns the results by the workers' addresses."""
        try:
            return dict(self.client.run(self.shippable(function), *arguments))
        except (CommClosedError, ConnectionError) as error:
            raise Failure(WORKER_DIED, MORE_MEMORY_FIX, fatal=True) from error

    def is_elsewhere(self) -> bool:
        """Returns whether any worker runs on another machine."""
        return set(self._on_workers(tasks.host_name).values()) != {tasks.host_name()}

    def require(self, modules: list[str]) -> None:
        """Raises `Failure` if any worker lacks the package of one of these modules."""
        packages = sorted({name.partition(".")[0] for name in modules})
        for worker, lacking in self._on_workers(tasks.missing_modules, packages).items():
            if lacking:
                fix = f"on each worker: pip install {' '.join(lacking)}"
                raise Failure(f"the Dask worker {worker} lacks {', '.join(lacking)}", fix)

    def check_reach(self, location: str, written: bool, settings: Settings) -> None:
        """Raises `Failure` if any worker cannot reach a file. `written` says whether the file exists yet."""
        # For a local file that does not exist yet, check the nearest folder that does.
        while not written and "://" not in location and not os.path.exists(location):
            location = os.path.dirname(location)
        arguments = (location, written, stores.storage_options(location, settings), settings.instance_credentials)
        for worker, why in self._on_workers(tasks.why_unreachable, *arguments).items():
            if why:
                fix = "use a --store that all workers share; for S3, start them with the AWS keys, which we never send"
                raise Failure(f"the Dask worker {worker} cannot reach {location}: {why}", fix)

    def warm_up(self, modules: list[str], meanwhile: Callable[[], None]) -> None:
        """Imports the modules on each worker, and runs a first graph. `meanwhile` is called during the imports."""
        with ThreadPoolExecutor(1) as waiter:
            # Workers that are threads share our imports, and two at once could deadlock.
            are_own_processes = self.settings.processes or self.settings.scheduler
            loaded = waiter.submit(self._on_workers, tasks.import_modules, modules if are_own_processes else [])
            meanwhile()
            loaded.result()
        limit = self.settings.memory_limit
        usages = self._on_workers(tasks.memory_usage, False).values()
        used = max((usage["rss_mb"] for usage in usages), default=0)
        if limit and not self.settings.scheduler and used * 2**20 > PAUSE_SHARE * limit:
            cause = f"an idle Dask worker takes {used:.0f} MiB, which leaves no room within its memory limit"
            raise Failure(cause, "raise --memory-limit", fatal=True)
        self.measure(self._first_graph)

    def _first_graph(self) -> Outcome:
        """Gives each thread a task, so that threads and connections exist before a sample."""
        da.ones((4 * sum(self.client.nthreads().values()), 2), chunks=(1, 2)).mean(axis=0).compute()
        return Outcome(0.0)

    def open(self, trial: Trial, settings: Settings, resources: ExitStack) -> ClusterReader:
        """Opens the trial's array lazily, for jobs on this cluster."""
        return ClusterReader(trial, settings, resources, self.shippable)

    def compute(self, work: Callable[[], T]) -> T:
        """Calls a function that computes graphs, and waits until the cluster is idle again."""
        try:
            result = work()
        except distributed.KilledWorker as error:
            raise Failure(WORKER_DIED, MORE_MEMORY_FIX, fatal=True) from error
        self._wait_until_idle()
        return result

    def measure(self, sample: Callable[[], Outcome]) -> Outcome:
        """Takes a sample, and adds the memory of the workers and of this process to its outcome."""
        before = self._memory_by_process(starts_sample=True)
        if not before:
            raise Failure("the Dask cluster has no workers left", MORE_MEMORY_FIX, fatal=True)
        outcome = self.compute(sample)
        after = self._memory_by_process(starts_sample=False)
        if before.keys() - after.keys():
            raise Failure(WORKER_DIED, MORE_MEMORY_FIX, fatal=True)
        outcome.worker_rss_before_mb = sum(usage["rss_mb"] for usage in before.values())
        outcome.worker_rss_after_mb = sum(usage["rss_mb"] for usage in after.values())
        if all(usage["peak_mb"] for usage in before.values()):
            outcome.peak_rss_mb = sum(usage["peak_mb"] or 0 for usage in after.values())
        outcome.driver_max_rss_mb = memory.lifetime_peak_mb()
        if self.settings.scheduler:
            threads = self.client.nthreads()
            outcome.versions |= {"cluster_workers": str(len(threads)), "cluster_threads": str(sum(threads.values()))}
        return outcome

    def _memory_by_process(self, starts_sample: bool) -> dict[str, dict[str, Any]]:
        """Returns `tasks.memory_usage` once for each process, since workers that are threads share one."""
        usages = self._on_workers(tasks.memory_usage, starts_sample).values()
        return {usage["process"]: usage for usage in usages}

    def _wait_until_idle(self) -> None:
        """Waits until a local cluster has dropped the graph, which the next sample must neither reuse nor wait for."""
        deadline = time.monotonic() + 2
        while self.client.cluster and self.client.cluster.scheduler.tasks and time.monotonic() < deadline:
            time.sleep(0.002)
