"""What the tests of the Python readers share."""

import functools
import json
import pickle
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

from support.binary import Chunkbench

SLICE_OBS, SLICE_VARS = 30, 20
SLICES = ["--slice-obs", SLICE_OBS, "--slice-vars", SLICE_VARS]
TINY = ["--shape", "40x30", "--format", "hdf5", "--chunks", "20x30", "--workloads", "sum_axis0"]

# Every Python that the product starts runs this first. It refuses, and notes, any address but loopback.
LOOPBACK_ONLY = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(arguments[1], tuple):
        if arguments[1][0] not in ("127.0.0.1", "::1"):
            with open({log!r}, "a") as log:
                print(event, arguments[1], file=log)
            raise OSError("only loopback is allowed")

sys.addaudithook(refuse)
"""

# It saves the indexes of the last sample.
NOTING_READER = """
import pathlib, pickle, h5py

class Array:
    def __init__(self, dataset):
        self.dataset, self.shape, self.dtype, self.indexes = dataset, dataset.shape, dataset.dtype, []

    def __getitem__(self, index):
        self.indexes.append(index)
        pathlib.Path("indexes").write_bytes(pickle.dumps(self.indexes))
        return self.dataset[index]

def open_array(location, array):
    return Array(h5py.File(location)[array])
"""


@pytest.fixture
def loopback_only(chunkbench, tmp_path_factory):
    """Fails the test if a Python process listened on, or tried to reach, another address."""
    folder = tmp_path_factory.mktemp("site")
    log = folder / "refused.txt"
    (folder / "sitecustomize.py").write_text(LOOPBACK_ONLY.format(log=str(log)))
    chunkbench.env["PYTHONPATH"] = str(folder)
    yield
    assert not log.exists(), log.read_text()


def write(path, source):
    path.write_text(textwrap.dedent(source))
    return path


def counts(path, dtype="float32"):
    """Writes 60x40 counts with an empty row as `X`, and returns them."""
    x = np.random.default_rng(1).poisson(0.6, (60, 40)).astype(dtype)
    x[3] = 0
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=x, chunks=(16, 16))
    return x


def answers(x):
    """NumPy's `answer_sum` of each workload that has no random part."""
    x = x.astype(np.float64)
    row_sums = x.sum(1, keepdims=True)
    logs = np.log1p(x / np.where(row_sums == 0, 1, row_sums) * 1e4)[:, :SLICE_VARS]
    return {
        "sum_axis0": x.sum(),
        "sum_axis1": x.sum(),
        "read_all": x.sum(),
        "subset_mean": x[:SLICE_OBS, :SLICE_VARS].mean(0).sum(),
        "normalize_log1p_slice": logs[:SLICE_OBS].mean(0).sum(),
        "scanpy_normalize_log1p": logs.mean(0).sum(),
        "slice:5:50:3,7:33": x[5:50:3, 7:33].sum(),
    }


@functools.cache
def seeded_indexes(workload):
    """What a window or a take selects from 60x40 values, as a reader sees it. Its form is checked here."""
    kind, first, count = workload.split(":")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        counts(folder / "x.h5")
        write(folder / "noting.py", NOTING_READER)
        Chunkbench(folder).measure("x.h5", "--in-place", "--reader", "python:noting.py", "--workloads", workload)
        indexes = pickle.loads((folder / "indexes").read_bytes())
    boxes = [np.arange(60 * 40).reshape(60, 40)[index] for index in indexes]
    if kind == "window":
        assert ["{}x{}".format(*box.shape) for box in boxes] == [first] * int(count)
        assert len({box[0, 0] for box in boxes}) == int(count)
    else:
        [box] = boxes
        assert box.shape == [(int(count), 40), (60, int(count))][int(first)] and len(np.unique(box)) == box.size
    return indexes


def check_answers(cases, x):
    """Checks each sample against NumPy."""
    expected = answers(x)
    assert cases
    for case in cases:
        assert case["status"] == "ok" and case["samples"], case
        workload = case["workload"]
        if workload not in expected:
            expected[workload] = sum(x[index].sum(dtype="f8") for index in seeded_indexes(workload))
        for sample in case["samples"]:
            assert sample["answer_sum"] == pytest.approx(expected[workload], rel=1e-5), case


def having(result, status):
    return [case for case in result["cases"] if case["status"] == status]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def dask_cluster(chunkbench, env, workers=1):
    """The address of a `dask scheduler`, and the processes of its workers, which have none of our Python code."""
    folder = chunkbench.folder / "cluster"
    folder.mkdir()
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *loopback]
            with open(folder / "log", "a") as log:
                process = subprocess.Popen(command, cwd=folder, env=chunkbench.env | env, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        file = folder / "scheduler.json"
        start("scheduler", "--port", "0", "--scheduler-file", file)
        address = json.loads(wait_until(lambda: file.exists() and file.read_text()))["address"]
        flags = ["--nthreads", "1", "--no-nanny", "--local-directory", folder]
        processes = [start("worker", address, *flags) for _ in range(workers)]
        wait_until(lambda: (folder / "log").read_text().count("Registered to:") == workers)
        yield address, processes
