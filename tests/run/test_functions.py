"""`call:` with no array: a gate for any Python function."""

import json
import sys

import numpy as np
import pytest
import zarr
from support.binary import ROOT
from support.files import write
from support.results import samples

LOGGED = """
import time

def log(word):
    print(word, file=open("log.txt", "a"))

def setup(location):
    log(f"setup:{location}")
    time.sleep(0.2)

def teardown():
    log("teardown")
    time.sleep(0.2)

def work(location, array):
    log(f"work:{location}:{array}")

def broken():
    raise ValueError("no good")
"""
# In the environment `new`, parsing takes three times as long.
PLANTED = """
import os, sys, time

def parse():
    time.sleep(0.03 if os.environ.get("EDITION") == "new" else 0.01)

def dump(size=0.01):
    time.sleep(size)
"""


def call(*names):
    return ["--in-place", "--workloads", *(f"call:bench.py:{name}" for name in names)]


@pytest.mark.parametrize("given", [None, "notes.txt", "folder", "plate.zarr"])
def test_input_is_any_path_or_none_and_setup_is_not_timed(chunkbench, tmp_path, given):
    write(tmp_path / "bench.py", LOGGED)
    write(tmp_path / "notes.txt", "no array")
    (tmp_path / "folder").mkdir()
    plate = zarr.open_group(tmp_path / "plate.zarr", mode="w")
    for name in ("images/a", "labels/b"):
        plate.create_array(name, data=np.ones((8, 8), "u2"))

    result = chunkbench.measure(*[given] * bool(given), *call("work"), "--repeats", 1)
    # One call warms up, and one is timed.
    assert (tmp_path / "log.txt").read_text().split() == [f"setup:{given}", f"work:{given}:", "teardown"] * 2
    assert [sample["elapsed_s"] < 0.2 for sample in samples(result)] == [True]


def test_a_dataset_with_one_array_still_names_it_and_has_setup_too(chunkbench, tmp_path):
    write(tmp_path / "bench.py", LOGGED)
    zarr.open_group(tmp_path / "one.zarr", mode="w").create_array("t", data=np.ones((8, 8), "u2"))
    result = chunkbench.measure("one.zarr", *call("work"), "--repeats", 1)
    setup, work, teardown = (tmp_path / "log.txt").read_text().split()[-3:]
    assert setup.endswith("one.zarr") and work.endswith("one.zarr:t") and teardown == "teardown"
    assert [sample["elapsed_s"] < 0.2 for sample in samples(result)] == [True]


def test_a_function_that_raises_fails_alone_and_is_torn_down(chunkbench, tmp_path):
    write(tmp_path / "bench.py", LOGGED.replace("0.2", "0"))
    cases = chunkbench.measure(*call("broken", "work"), "--repeats", 1, code=3)["cases"]
    assert [case["status"] for case in cases] == ["failed", "ok"]
    assert "ValueError: no good (bench.py, line" in cases[0]["reason"]
    assert (tmp_path / "log.txt").read_text().split().count("teardown") == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (call("missing"), "has no function `missing`"),
        (call("wrok"), "did you mean `work`"),
        (["nowhere", *call("work")], "nowhere"),
        ([*call("work"), "--base", "python=nobody"], "no case has the baseline"),
    ],
)
def test_what_cannot_be_timed_is_refused(chunkbench, tmp_path, arguments, cause):
    write(tmp_path / "bench.py", LOGGED)
    assert cause in chunkbench("run", *arguments, code=2).stderr


def test_a_planted_slowdown_is_named_with_one_figure_in_run_compare_and_the_csv(chunkbench, tmp_path):
    write(tmp_path / "bench.py", PLANTED)
    write(tmp_path / "new", f'#!/bin/sh\nEDITION=new exec {sys.executable} "$@"\n').chmod(0o755)
    pythons = ["--python", f"old={sys.executable}", "new=./new"]
    ran = chunkbench("run", *call("parse", "dump"), *pythons, "--repeats", 14, "--output", "result.json").stdout

    cases = json.loads((tmp_path / "result.json").read_text())["cases"]
    old, new = ([each["elapsed_s"] for each in case["samples"]] for case in cases if "parse" in case["workload"])
    figure = f"{np.exp(np.median(np.log(np.divide(new, old)))):.2f}x slower"
    assert f"1 regression in 2 functions (python=new against python=old): parse is {figure}" in " ".join(ran.split())
    chunkbench("report", "result.json", "--output", "result.csv")
    for name in ("result.json", "result.csv"):
        compared = chunkbench("compare", name, code=1).stdout
        assert figure in compared
        assert not any(word in ran + compared for word in ("layout", "reader", "unchecked"))


def test_the_manuals_functions_run(chunkbench):
    workloads = [f"call:{ROOT}/fixtures/gate/functions/benchmarks.py:{name}" for name in ("write", "read")]
    cases = chunkbench.measure("--in-place", "--workloads", *workloads, "--repeats", 1)["cases"]
    assert [case["status"] for case in cases] == ["ok", "ok"]


def test_every_environment_orders_its_sets_alike(chunkbench, tmp_path):
    write(tmp_path / "bench.py", 'def log():\n    print(hash("text"), file=open("log.txt", "a"))\n')
    chunkbench.env.pop("PYTHONHASHSEED", None)
    chunkbench.measure(*call("log"), "--python", f"old={sys.executable}", f"new={sys.executable}", "--repeats", 1)
    assert len(set((tmp_path / "log.txt").read_text().split())) == 1
