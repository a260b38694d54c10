"""What the tests of the Python readers share."""

import textwrap
import time

import h5py
import numpy as np
import psutil
import pytest
from conftest import TOOLS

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


@pytest.fixture(autouse=True)
def loopback_only(chunkbench, tmp_path_factory):
    """Fails the test if a Python process listened on, or tried to reach, another address."""
    folder = tmp_path_factory.mktemp("site")
    log = folder / "refused.txt"
    (folder / "sitecustomize.py").write_text(LOOPBACK_ONLY.format(log=str(log)))
    chunkbench.env["PYTHONPATH"] = str(folder)
    yield
    assert not log.exists(), log.read_text()


@pytest.fixture
def zarr2():
    """An interpreter that has zarr-python 2, and neither h5py nor Dask."""
    python = TOOLS / "venv-zarr2/bin/python"
    if not python.exists():
        pytest.skip("scripts/test installs the environment with zarr-python 2")
    return python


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


def check_answers(cases, x):
    """Checks against NumPy where it has the answer, and that all agree on the seeded selections."""
    expected = answers(x)
    assert cases
    for case in cases:
        assert case["status"] == "ok", case
        answer = case["samples"][0]["answer_sum"]
        assert answer == pytest.approx(expected.setdefault(case["workload"], answer), rel=1e-5), case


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
