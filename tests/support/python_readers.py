"""The input, the right answers and the network guard for the tests of the Python readers."""

import functools
import pickle
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.binary import Chunkbench
from support.files import write

SLICE_OBS = 30
SLICE_VARS = 20
# The flags that `answers` assumes.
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

# A reader that saves the indexes of the last sample.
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


def write_counts(path, dtype="float32"):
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
    """The indexes that a `window` or `take` workload gives a reader of 60x40 values.

    Their places come from the binary's seed, so only their number and shape can be checked here.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_counts(folder / "x.h5")
        write(folder / "noting.py", NOTING_READER)
        Chunkbench(folder).measure("x.h5", "--in-place", "--reader", "python:noting.py", "--workloads", workload)
        indexes = pickle.loads((folder / "indexes").read_bytes())
    places = np.arange(60 * 40).reshape(60, 40)
    boxes = [places[index] for index in indexes]
    kind, shape_or_axis, count = workload.split(":")
    if kind == "window":
        assert ["{}x{}".format(*box.shape) for box in boxes] == [shape_or_axis] * int(count)
        assert len({box[0, 0] for box in boxes}) == int(count)
    else:
        [box] = boxes
        assert box.shape == ((int(count), 40) if shape_or_axis == "0" else (60, int(count)))
        assert len(np.unique(box)) == box.size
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


def run_in_every_python(chunkbench, source):
    """Makes each Python process of this test run `source` as it starts. It needs the fixture `loopback_only`."""
    with open(f"{chunkbench.env['PYTHONPATH']}/sitecustomize.py", "a") as site:
        site.write(source)
