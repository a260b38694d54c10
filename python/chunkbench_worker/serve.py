"""The request loop: one JSON line in, then one marked JSON line and the answer's bytes out."""

from __future__ import annotations

import gc
import importlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import sys
import time
import traceback
import warnings
from contextlib import ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from . import choices, memory, user
from .judge.requests import JudgeRequests
from .protocol import Failure, Job, Opened, Outcome, Settings, Skip, Trial

if TYPE_CHECKING:
    from .cluster import Cluster
    from .threads import Threads

# Tells a reply from whatever the interpreter printed while it started.
MARK = b"\n@chunkbench "
ALWAYS_RECORDED = ("anndata", "numpy", "h5py", "zarr", "dask", "distributed", "scanpy")
RECORDED_IF_USED = (
    "scipy",
    "numcodecs",
    "hdf5plugin",
    "zarrs",
    "tensorstore",
    "fsspec",
    "s3fs",
    "xarray",
    "netCDF4",
    "h5netcdf",
)


@cache
def version(package: str) -> str:
    """The installed version, or nothing."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


class Worker(JudgeRequests):
    """Each public method answers the request of that name."""

    settings: Settings
    opened: Opened
    trial: Trial
    job: Job

    def __init__(self) -> None:
        self.cluster: Cluster | Threads | None = None
        self.jobs: dict[int, Job] = {}
        self.resources = ExitStack()

    def survey(self, modules: list[str]) -> dict[str, Any]:
        return {"installed": {name: version(name) for name in modules if importlib.util.find_spec(name)}}

    def load(self, settings: dict[str, Any], modules: list[str]) -> dict[str, Any]:
        self.settings = Settings(**settings)
        self._import(modules)
        if self.settings.reader == "zarrs-python":
            from .libraries import use_zarrs

            use_zarrs()
        if self.settings.file:
            user.function(self.settings.file, "open_array")
        for file, name in self.settings.calls:
            user.function(file, name)
        if self.settings.scheduler == "threads":
            from .threads import Threads

            self.cluster = Threads()
        elif self.settings.scheduler:
            from .cluster import Cluster

            self.cluster = Cluster.connect(self.settings)
            self.cluster.require(modules)
            return {"elsewhere": self.cluster.is_elsewhere()}
        return {}

    def prepare(self, modules: list[str], workers: int, threads: int) -> dict[str, Any]:
        """Does all that must not be timed. A process serves one setting of workers and threads."""
        if self.settings.reader == "dask":
            if self.cluster is None:
                from .cluster import Cluster

                self.cluster = Cluster.start(self.settings, workers, threads)
            self.cluster.warm_up(modules, meanwhile=lambda: self._import(modules))
        else:
            self._import(modules)
            if "zarr" in modules and hasattr(sys.modules["zarr"], "config"):
                sys.modules["zarr"].config.set({"threading.max_workers": workers})
        # Otherwise each collection, timed or not, walks through all that the imports made.
        gc.collect()
        gc.freeze()
        return {}

    def reach(self, location: str, written: bool, modules: list[str]) -> dict[str, Any]:
        assert self.cluster
        self.cluster.require(modules)
        self.cluster.check_reach(location, written, self.settings)
        return {}

    def choose(self, question: dict[str, Any]) -> dict[str, Any]:
        return choices.choose(**question)

    def keep(self, slot: int, job: dict[str, Any]) -> dict[str, Any]:
        self.jobs[slot] = Job.parse(job)
        return {}

    def open(self, trial: dict[str, Any], slot: int) -> dict[str, Any]:
        self.trial, self.job = Trial.parse(trial), self.jobs[slot]
        self.resources.close()
        gc.collect()
        memory.reset_peak()
        if self.job.op == "call":
            self.opened = user.Call(self.trial)
            return {}
        if self.trial.writing:
            from .writing import Writer

            self.opened = Writer(self.settings.reader, self.trial, self.job)
            return {}
        from . import blocks, libraries

        started = time.perf_counter()
        if self.cluster:
            self.opened = self.cluster.open(self.trial, self.settings, self.resources)
        elif self.settings.reader == "xarray":
            from .labelled import Variable

            self.opened = Variable(self.trial, self.settings, self.resources)
        else:
            source = libraries.OPENERS[self.settings.reader](self.trial, self.settings, self.resources)
            self.opened = blocks.BlockReader(source, self.trial)
        return {"open_s": time.perf_counter() - started}

    def read(self, close: bool = True) -> dict[str, Any]:
        with self.resources:
            if self.cluster:
                outcome = self.cluster.watch(lambda: self.opened.run(self.job))
            else:
                outcome = self.opened.run(self.job)
                outcome.peak_rss_mb = memory.peak_mb()
            if close:
                del self.opened
            else:
                self.resources = self.resources.pop_all()
        return self._describe(outcome)

    def digest(self, slot: int) -> dict[str, Any]:
        work = partial(self.opened.digest, self.jobs[slot])
        del self.opened
        with self.resources:
            return vars(self.cluster.compute(work) if self.cluster else work())

    def _describe(self, outcome: Outcome) -> dict[str, Any]:
        used = (name for name in RECORDED_IF_USED if name in sys.modules)
        packages = {name: version(name) for name in (*ALWAYS_RECORDED, *used, *user.imports()) if version(name)}
        outcome.versions = {"python": platform.python_version(), **packages, **outcome.versions}
        return vars(outcome)

    def _import(self, modules: list[str]) -> None:
        for name in modules:
            try:
                importlib.import_module(name)
            except Exception as error:
                package = name.partition(".")[0]
                fix = f"repair it: {sys.executable} -m pip install --upgrade {package}"
                raise Failure(f"{package} is installed, but cannot be imported: {explain(error)}", fix) from error


def explain(error: BaseException) -> str:
    """The exception on one line, with the place in the user's file that led to it."""
    text = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    # TensorStore adds its whole spec, and places in its own source.
    text = text.partition(" [tensorstore_spec=")[0].partition(" [source locations=")[0]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if user.owns(frame.filename)]
    return f"{text} ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else text


def refusal(error: BaseException) -> dict[str, Any]:
    """The reply to a request that raised."""
    skip = isinstance(error, (Skip, NotImplementedError))
    if isinstance(error, Failure):
        return {"cause": str(error), "fix": error.fix, "skip": skip, "fatal": error.fatal}
    if isinstance(error, MemoryError):
        return {"cause": f"out of memory: {explain(error)}", "fix": "use smaller chunks", "fatal": True}
    if isinstance(error, ModuleNotFoundError) and error.name:
        return {"cause": explain(error), "missing": error.name.partition(".")[0]}
    return {"cause": (skip and str(error)) or explain(error), "skip": skip}


def serve() -> None:
    # The protocol moves to descriptors of its own, so that a reader may print or read its input.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    memory.settle_allocator()
    worker = Worker()
    for line in requests:
        arguments = json.loads(line)
        try:
            reply = getattr(worker, arguments.pop("request"))(**arguments)
        except BaseException as error:  # noqa: BLE001 - even sys.exit in a reader fails only its case
            reply = {"error": refusal(error)}
        answer = reply.pop("answer", b"")
        replies.write(
            MARK + json.dumps({**reply, "answer_bytes": len(answer)}, ensure_ascii=False).encode(errors="replace")
        )
        replies.writelines([b"\n", answer])
        replies.flush()
    # A library's threads must not keep us alive.
    os._exit(0)
