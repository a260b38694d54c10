"""A user's Python files, written against the release's documented interface, and the flags that govern them."""

import json
import os
import shutil
import sys
import zipfile

import h5py
import numpy as np
import pytest
from support.release import TINY

# It offers only what the interface asks for, and refuses any index that the interface does not allow.
STRICT = """
import json

import h5py
import numpy as np
import scipy.sparse
from neighbour import LOG


class Convertible:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)


class Array:
    def __init__(self, values):
        self._values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, index):
        assert type(index) is tuple and len(index) == len(self.shape), index
        lists = [part for part in index if not isinstance(part, slice)]
        assert len(lists) <= 1, index
        for part in lists:
            assert isinstance(part, np.ndarray) and part.dtype.kind in "iu" and (np.diff(part) >= 0).all(), index
        return WRAP(self._values[index])


def open_array(location, array, /):
    print("what a reader prints is discarded")
    with open(LOG, "a") as log:
        print(json.dumps([location, array]), file=log)
    with h5py.File(location, "r") as file:
        return Array(file[array][...])
"""
FAULTY = """
import os
import time

import numpy as np


def open_array(location, array):
    {}
"""
ZARR = "run --shape 64x48 --format zarr2 --chunks 8x8"
HELD = "held = np.ones(400 << 20, 'u1'); time.sleep(60)"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_reader_needs_only_the_documented_interface(project):
    (project.folder / "mine").mkdir()
    project.write("mine/neighbour.py", "LOG = 'opened.txt'")
    project.write("mine/dense.py", f"{STRICT}\nWRAP = Convertible")
    project.write("mine/sparse.py", f"{STRICT}\nWRAP = scipy.sparse.csr_matrix")
    workloads = "sum_axis0 sum_axis1 read_all slice:10:30,1:3 window:7x2:3 take:0:5 subset_mean normalize_log1p_slice"
    readers = "--reader native python:mine/dense.py python:mine/sparse.py"
    run = f"run inputs/cells.h5ad --array obsm/X_pca --in-place {readers} --workloads {workloads} --repeats 2"
    assert "discarded" not in project(run, "--output result.json")

    answers = {}
    for case in project.load("result.json")["cases"]:
        assert case["status"] == "ok"
        answers.setdefault(case["workload"], []).append(case["samples"][-1]["answer_sum"])
    assert len(answers) == 8 and all(found == pytest.approx([found[0]] * 3) for found in answers.values())
    with h5py.File(project.folder / "inputs/cells.h5ad") as file:
        assert answers["slice:10:30,1:3"][1] == np.sum(file["obsm/X_pca"][10:30, 1:3])

    opened = lines(project.folder / "opened.txt")
    assert len(opened) >= 2 * 8 * 2, "the array is opened again for each sample"
    assert {((project.folder / location).resolve(), array) for location, array in opened} == {
        ((project.folder / "inputs/cells.h5ad").resolve(), "obsm/X_pca")
    }


def test_a_reader_that_declines_is_skipped_with_its_own_words(cli):
    cli.write("mine.py", FAULTY.format("raise NotImplementedError('local files only')"))
    _, case = cli.measure(f"run {TINY} --reader native python:mine.py --repeats 1")["cases"]
    assert case["status"] == "skipped" and "local files only" in case["reason"]


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("return np.ones((64, 48), 'float32')", ""),
        ("os._exit(7)", ""),
        ("time.sleep(60)", "--timeout 300ms"),
        (HELD, "--memory-limit 200MiB"),
    ],
    ids=["wrong values", "crash", "timeout", "memory"],
)
def test_a_reader_that_goes_wrong_fails_only_its_case(cli, body, flags):
    if "--memory-limit" in flags and sys.platform != "linux":
        pytest.skip("the limit holds only on Linux")
    # Were the limit ignored, the reader would decline, and the run would exit 0.
    cli.write("mine.py", FAULTY.format(f"{body}; raise NotImplementedError('not stopped')"))
    native, case = cli.measure(f"run {TINY} --reader native python:mine.py --repeats 1", flags, code=3)["cases"]
    assert (native["status"], len(native["samples"])) == ("ok", 1)
    assert case["status"] == "failed" and case["reason"]


def test_a_function_is_called_with_each_layout_and_x(cli):
    steps = """
import json, os

def load(location, array, /):
    with open("called.txt", "a") as log:
        print(json.dumps([os.path.isfile(f"{location}/{array}/.zarray"), array]), file=log)
"""
    cli.write("steps.py", steps)
    [case] = cli.measure(ZARR, "--workloads call:steps.py:load --repeats 2")["cases"]
    assert (case["status"], case["workload"], len(case["samples"])) == ("ok", "call:steps.py:load", 2)
    assert case["samples"][0].get("open_s") is None
    called = lines(cli.folder / "called.txt")
    assert len(called) >= 2 and all(call == [True, "X"] for call in called)


@pytest.mark.skipif(not shutil.which("uv"), reason="uv is not on PATH")
def test_an_environment_is_a_path_or_a_list_of_requirements(cli):
    wheel = cli.folder / "mylib-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("mylib.py", "")
        files.writestr("mylib-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: mylib\nVersion: 1.0\n")
        files.writestr("mylib-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr("mylib-1.0.dist-info/RECORD", "")
    steps = """
import importlib.util

def note(location, array):
    with open("seen.txt", "a") as log:
        print(int(importlib.util.find_spec("mylib") is not None), file=log)
"""
    cli.write("steps.py", steps)
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    built = f'[python.built]\nrequirements = ["./{wheel.name}"]\npython = "{version}"\n'
    cli.write("environments.toml", f"{built}[python.given]\npath = {json.dumps(sys.prefix)}\n")
    env = {"XDG_CACHE_HOME": str(cli.folder / "cache"), "UV_OFFLINE": "1", "UV_PYTHON_DOWNLOADS": "never"}
    # uv looks for that version outside virtual environments.
    env["PATH"] = os.pathsep.join([f"{sys.base_prefix}/bin", cli.env["PATH"]])
    cases = cli.measure(ZARR, "--config environments.toml --workloads call:steps.py:note --repeats 1", env=env)["cases"]
    assert [(case["python"], case["status"]) for case in cases] == [("built", "ok"), ("given", "ok")]
    assert set(lines(cli.folder / "seen.txt")) == {0, 1}
