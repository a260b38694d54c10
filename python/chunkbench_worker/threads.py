"""`--scheduler threads`: Dask's own threads in place of a cluster, as in a script without a client."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Callable, TypeVar

import dask

from . import memory
from .graphs import LazyReader, OnThreads
from .protocol import Outcome, Settings, Trial

T = TypeVar("T")


class Threads:
    """It has the methods of `Cluster` that the worker calls. This process is the only one, so most have nothing to do."""

    def require(self, modules: list[str]) -> None:
        pass

    def check_reach(self, location: str, written: bool, settings: Settings) -> None:
        pass

    def warm_up(self, modules: list[str], meanwhile: Callable[[], None]) -> None:
        meanwhile()

    def open(self, trial: Trial, settings: Settings, resources: ExitStack) -> OnThreads:
        resources.enter_context(dask.config.set(scheduler="threads", num_workers=trial.workers))
        array = LazyReader(trial, settings, resources, lambda function: function).array
        return OnThreads(array, trial, array.__getitem__)

    def compute(self, work: Callable[[], T]) -> T:
        return work()

    def watch(self, sample: Callable[[], Outcome]) -> Outcome:
        outcome = sample()
        outcome.peak_rss_mb = memory.peak_mb()
        return outcome
