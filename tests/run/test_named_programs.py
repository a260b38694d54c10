"""Results and recordings are mailed around, so the programs that they name start only if a flag names them too."""

import json
import shlex
import sys

import h5py
import numpy as np
import pytest
from support.binary import BINARY, ROOT

READER = "import pathlib\npathlib.Path('started-reader').touch()\ndef load(location, array): pass\n"


@pytest.fixture
def result(chunkbench, tmp_path):
    """A result with one winner, and programs that leave a mark when they start."""
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=np.arange(90_000.0).reshape(300, 300), chunks=(10, 300), compression="gzip")
    (tmp_path / "python").write_text(f'#!/bin/sh\ntouch started-python\nexec {shlex.quote(sys.executable)} "$@"\n')
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "mine.py").write_text(READER)
    found = chunkbench.measure("in.h5", "--chunks", "300x1", "--workloads", "window:-1x1:2", "--repeats", 12)
    found["cases"] = [case for case in found["cases"] if not case["current"]]
    return found


def started(folder):
    return sorted(path.name for path in folder.glob("started-*"))


def save(folder, result, spec=(), **case):
    result["spec"].update(spec)
    result["cases"][0].update(case)
    (folder / "theirs.json").write_text(json.dumps(result))


@pytest.mark.parametrize(
    ("spec", "case", "flag", "mark"),
    [
        ({"python": ["old=./python"]}, {"reader": "h5py", "python": "old"}, "--python ./python", "started-python"),
        ({}, {"reader": " Python :mine.py"}, "--reader ' Python :mine.py'", "started-reader"),
    ],
)
def test_a_results_program_starts_only_with_the_flag_in_the_note(chunkbench, tmp_path, result, spec, case, flag, mark):
    save(tmp_path, result, spec, **case)
    ended = chunkbench("apply", "in.h5", "a.h5", "--from", "theirs.json")
    assert started(tmp_path) == [] and f"{flag} would use it" in ended.stderr
    chunkbench("apply", "in.h5", "b.h5", "--from", "theirs.json", *shlex.split(flag))
    assert started(tmp_path) == [mark]


def test_a_results_function_is_not_called_and_its_cluster_is_not_joined(chunkbench, tmp_path, result):
    save(tmp_path, result, {"scheduler": "tcp://127.0.0.1:9"}, reader="h5py", workload="call:mine.py:load")
    ended = chunkbench("apply", "in.h5", "out.h5", "--from", "theirs.json")
    assert started(tmp_path) == [] and "--scheduler tcp://127.0.0.1:9" in ended.stderr
    command = ended.stderr.split("time it with: chunkbench ")[1].splitlines()[0]
    chunkbench(*shlex.split(command), "--repeats", 1)
    assert started(tmp_path) == ["started-reader"]


def test_a_loaded_result_starts_nothing_from_python(tmp_path, result, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    monkeypatch.setenv("CHUNKBENCH", str(BINARY))
    monkeypatch.chdir(tmp_path)
    import chunkbench as package

    save(tmp_path, result, {"python": ["./python"], "reader": ["python:mine.py"]}, reader="python:mine.py")
    package.load("theirs.json").apply("out.h5")
    assert started(tmp_path) == [] and (tmp_path / "out.h5").exists()


def test_a_recordings_python_starts_only_with_the_flag(chunkbench, tmp_path, result):
    head = {"python": str(tmp_path / "python"), "seconds": 1, "note": "x" * 100, "chunkbench_recording": 1}
    read = {"seconds": 0.5, "start_s": 0, "selection": ":,7", "library": "h5py", "shape": [300, 300], "array": "X"}
    (tmp_path / "reads.jsonl").write_text(f"{json.dumps(head)}\n{json.dumps(read | {'dataset': 'in.h5'})}\n")
    tune = ["tune", "in.h5", "--workloads", "trace:reads.jsonl", "--output=-r.json"]
    tune += ["--chunks", "300x10", "--codec", "none", "--max-size", "1MB", "--repeats", 1]
    ended = chunkbench(*tune)
    assert started(tmp_path) == [] and f"--python {tmp_path}/python would use it" in ended.stderr
    chunkbench(*shlex.split(ended.stderr.split("plot it with: chunkbench ")[1]), "--no-open")
    ended = chunkbench(*tune, "--python", tmp_path / "python")
    assert started(tmp_path) == ["started-python"] and "would use it" not in ended.stderr


def test_a_results_command_is_shown_as_one_apply(chunkbench, tmp_path, result):
    flags = ["--reader", "native", "--format", "zarr3", "--chunks", "300x10", "--shards", "none", "--codec", "none"]
    flags += ["--max-size", "1MB", "--workloads", "window:-1x1:2", "--repeats", 1]
    tuned = chunkbench.measure("in.h5", *flags, verb="tune")
    (tmp_path / "theirs.json").write_text(json.dumps(tuned).replace("--from result.json", "--from r; touch started-sh"))
    [line] = [line for line in chunkbench("report", "theirs.json").stdout.splitlines() if "touch" in line]
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    assert ";" not in list(lexer)
