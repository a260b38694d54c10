"""Runs the reader `dask` for `--scheduler threads`: on Dask's own threads, as in a script without a client."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Callable, TypeVar

import dask

from . import memory
from .graphs import ClusterReader, ThreadedReader
from .protocol import Outcome, Settings, Trial

T = TypeVar("T")


class Threads:
    """Stands in for `cluster.Cluster`, with the methods that `serve.py` calls.

    This process is the only worker, so there is nothing to check or to warm up elsewhere.
    """

    def require(self, modules: list[str]) -> None:
        pass

    def check_reach(self, location: str, written: bool, settings: Settings) -> None:
        pass

    def warm_up(self, modules: list[str], meanwhile: Callable[[], None]) -> None:
        meanwhile()

    def open(self, trial: Trial, settings: Settings, resources: ExitStack) -> ThreadedReader:
        """Opens the trial's array lazily, and makes Dask use threads until `resources` is closed."""
        resources.enter_context(dask.config.set(scheduler="threads", num_workers=trial.workers))
        array = ClusterReader(trial, settings, resources, lambda function: function).array
        return ThreadedReader(array, trial, array.__getitem__)

    def compute(self, work: Callable[[], T]) -> T:
        return work()

    def measure(self, sample: Callable[[], Outcome]) -> Outcome:
        """Takes a sample, and adds this process's peak of memory to its outcome."""
        outcome = sample()
        outcome.peak_rss_mb = memory.peak_mb()
        return outcome
