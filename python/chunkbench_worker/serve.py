"""The worker's request loop, which `start.py` runs.

chunkbench sends one JSON line for each request. The reply is a marked JSON line, followed by the bytes of the job's
answer. A run sends `load` and `prepare` first, and `keep` for each job. Each sample is then `open` and `read`, and
`digest` if every value is to be checked.
"""

from __future__ import annotations

import gc
import importlib
import importlib.util
import json
import os
import platform
import sys
import time
import traceback
import warnings
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from . import choices, memory, user
from .judge import requests as judge_requests
from .protocol import Failure, Job, Opened, Outcome, Settings, Skip, Trial
from .versions import installed_version, of_imported_packages

if TYPE_CHECKING:
    from .cluster import Cluster
    from .threads import Threads

# Tells a reply from whatever the interpreter printed while it started.
REPLY_MARK = b"\n@chunkbench "
# A sample records the versions of the first packages if they are installed, and of the others if they were imported.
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


class Worker:
    """The worker's state. Each public method answers the request of the same name, and returns the reply's fields."""

    settings: Settings
    opened: Opened
    trial: Trial
    job: Job

    expect = staticmethod(judge_requests.expect)
    judge = staticmethod(judge_requests.judge)

    def __init__(self) -> None:
        self.cluster: Cluster | Threads | None = None
        self.jobs: dict[int, Job] = {}
        # Closes the files and undoes the settings of the current sample.
        self.resources = ExitStack()

    def survey(self, modules: list[str]) -> dict[str, Any]:
        """Says which of these modules are installed, and in which versions, without importing them."""
        return {"installed": {name: installed_version(name) for name in modules if importlib.util.find_spec(name)}}

    def load(self, settings: dict[str, Any], modules: list[str]) -> dict[str, Any]:
        """Takes the run's settings, imports the modules and the user's files, and connects to the user's scheduler."""
        self.settings = Settings(**settings)
        self._import(modules)
        if self.settings.reader == "zarrs-python":
            from .libraries import use_zarrs

            use_zarrs()
        if self.settings.file:
            user.find_function(self.settings.file, "open_array")
        for file, name in self.settings.calls:
            user.find_function(file, name)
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
        """Does all that must not be timed, such as starting a cluster. A process has one size of cluster or pool."""
        if self.settings.reader == "dask":
            if self.cluster is None:
                from .cluster import Cluster

                self.cluster = Cluster.start(self.settings, workers, threads)
            self.cluster.warm_up(modules, meanwhile=lambda: self._import(modules))
        else:
            self._import(modules)
            if "zarr" in modules and hasattr(sys.modules["zarr"], "config"):
                sys.modules["zarr"].config.set({"threading.max_workers": workers})
        # Without the freeze, each garbage collection, timed or not, would walk through all objects that the imports
        # made.
        gc.collect()
        gc.freeze()
        return {}

    def reach(self, location: str, written: bool, modules: list[str]) -> dict[str, Any]:
        """Fails unless every worker of the user's cluster has these modules, and can reach this file."""
        assert self.cluster
        self.cluster.require(modules)
        self.cluster.check_reach(location, written, self.settings)
        return {}

    def choose(self, question: dict[str, Any]) -> dict[str, Any]:
        """Says which chunks and shards the format's library would choose."""
        return choices.choose(**question)

    def keep(self, slot: int, job: dict[str, Any]) -> dict[str, Any]:
        """Remembers a job under the number `slot`, so that it need not be sent for each sample."""
        self.jobs[slot] = Job.parse(job)
        return {}

    def open(self, trial: dict[str, Any], slot: int) -> dict[str, Any]:
        """Begins a sample: opens the trial's array for the job in `slot`, and replies with the time that took."""
        self.trial = Trial.parse(trial)
        self.job = self.jobs[slot]
        self.resources.close()
        gc.collect()
        memory.reset_peak()
        if self.job.op == "call":
            array = os.fsdecode(self.trial.array)
            self.opened = user.Call(self.job.file, self.job.function, self.trial.location, array, self.resources)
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
            from .labelled import XarrayReader

            self.opened = XarrayReader(self.trial, self.settings, self.resources)
        else:
            source = libraries.OPENERS[self.settings.reader](self.trial, self.settings, self.resources)
            self.opened = blocks.BlockReader(source, self.trial)
        return {"open_s": time.perf_counter() - started}

    def read(self, close: bool = True) -> dict[str, Any]:
        """Runs and times the job on the open array. The array stays open if `close` is false, for `digest`."""
        with self.resources:
            if self.cluster:
                outcome = self.cluster.measure(lambda: self.opened.run(self.job))
            else:
                outcome = self.opened.run(self.job)
                outcome.peak_rss_mb = memory.peak_mb()
            if close:
                del self.opened
            else:
                self.resources = self.resources.pop_all()
        return self._with_versions(outcome)

    def digest(self, slot: int) -> dict[str, Any]:
        """Hashes the values that the job in `slot` selects from the open array, and closes the array."""
        work = partial(self.opened.digest, self.jobs[slot])
        del self.opened
        with self.resources:
            return vars(self.cluster.compute(work) if self.cluster else work())

    def close(self) -> dict[str, Any]:
        """Closes what `read` left open."""
        del self.opened
        self.resources.close()
        return {}

    def find(self, file: str, function: str) -> dict[str, Any]:
        """Loads a file of the user's, and fails if it lacks the function."""
        user.find_function(file, function)
        return {}

    def call(self, file: str, function: str, location: str | None) -> dict[str, Any]:
        """Times one call of a function that has no array to read."""
        with ExitStack() as resources:
            outcome = user.Call(file, function, location, "", resources).time()
            outcome.peak_rss_mb = memory.peak_mb()
        outcome.versions = {"python": platform.python_version(), **of_imported_packages()}
        return vars(outcome)

    def _with_versions(self, outcome: Outcome) -> dict[str, Any]:
        """Returns an outcome's fields, with the versions of Python and of the libraries added."""
        used = (name for name in RECORDED_IF_USED if name in sys.modules)
        packages = {name: installed_version(name) for name in (*ALWAYS_RECORDED, *used) if installed_version(name)}
        if user.loaded_files:
            packages.update(of_imported_packages())
        outcome.versions = {"python": platform.python_version(), **packages, **outcome.versions}
        return vars(outcome)

    def _import(self, modules: list[str]) -> None:
        """Imports modules, and explains the failure of one that is installed but broken."""
        for name in modules:
            try:
                importlib.import_module(name)
            except Exception as error:
                package = name.partition(".")[0]
                fix = f"repair it: {sys.executable} -m pip install --upgrade {package}"
                raise Failure(f"{package} is installed, but cannot be imported: {explain(error)}", fix) from error


def explain(error: BaseException) -> str:
    """Returns an exception as one line, with the place in the user's file that led to it, if any did."""
    text = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    # TensorStore adds its whole spec, and places in its own source.
    text = text.partition(" [tensorstore_spec=")[0].partition(" [source locations=")[0]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in user.loaded_files]
    if not frames:
        return text
    return f"{text} ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})"


def error_reply(error: BaseException) -> dict[str, Any]:
    """Returns the `error` field of the reply to a request that raised an exception."""
    skip = isinstance(error, (Skip, NotImplementedError))
    if isinstance(error, Failure):
        return {"cause": str(error), "fix": error.fix, "skip": skip, "fatal": error.fatal}
    if isinstance(error, MemoryError):
        return {"cause": f"out of memory: {explain(error)}", "fix": "use smaller chunks", "fatal": True}
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        if package != error.name and package in sys.modules:
            return {"cause": explain(error), "fix": f"this version of {package} lacks it: use one that has it"}
        return {"cause": explain(error), "missing": package}
    cause = str(error) if skip and str(error) else explain(error)
    return {"cause": cause, "skip": skip}


def serve() -> None:
    """Answers requests until standard input closes, and then ends the process."""
    # The protocol moves to descriptors of its own, so that a reader may print or read its input.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    memory.settle_allocator()
    worker = Worker()
    for line in requests:
        arguments = json.loads(line)
        try:
            handler = getattr(worker, arguments.pop("request"))
            reply = handler(**arguments)
        except BaseException as error:  # noqa: BLE001 - even sys.exit in a reader fails only its case
            reply = {"error": error_reply(error)}
        answer = reply.pop("answer", b"")
        text = json.dumps({**reply, "answer_bytes": len(answer)}, ensure_ascii=False)
        replies.write(REPLY_MARK + text.encode(errors="replace"))
        replies.writelines([b"\n", answer])
        replies.flush()
    # A library's threads must not keep us alive.
    os._exit(0)
