"""Limits, signals, a full disk, and runs that share a folder."""

import contextlib
import json
import os
import random
import resource
import signal
import time

import h5py
import numpy as np
import pytest
import zarr
from support.binary import HANG_TIMEOUT_S
from support.files import tree

TINY = ["--shape", "100x60", "--chunks", "50x30", "--workloads", "read_all"]
ENDLESS = [*TINY, "--network", "latency=20ms", "--repeats", 100_000]
MANY_FILES = ["in.h5", "--format", "hdf5", "zarr3", "--chunks", "10x10", "--workloads", "read_all"]


@pytest.fixture
def total(tmp_path):
    """Writes the INPUT of MANY_FILES, which has no zero for a lost chunk to hide in, and gives its sum."""
    x = np.random.default_rng(0).integers(1, 100, (400, 400), "i4")
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=x, chunks=(10, 10))
    return x.sum()


@contextlib.contextmanager
def running(chunkbench, *args, until):
    """A run that has got as far as `until()` says."""
    with chunkbench.start("run", *args) as process:
        try:
            deadline = time.monotonic() + HANG_TIMEOUT_S
            while not until():
                assert process.poll() is None and time.monotonic() < deadline, "it never got that far"
                time.sleep(0.002)
            yield process
        finally:
            process.kill()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def numbers(template, count):
    return [template.format(n) for n in range(1, count + 1)]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--shape", "x".join(["1"] * 33)], "32"),
        (["--shape", "4000000000x4000000000"], "over 2^56 values"),
        (["--shape", "100000x100000", "--chunks", "1x1"], "over 20,000,000 chunks"),
        (["--shape", "100000x100000", "--chunks", "full"], "over the limit of 4.00 GiB"),
        (["--shape", "30000x30000", "--chunks", "full", "--codec", "blosc-lz4"], "over the limit of 2.00 GiB"),
        (["--chunks", *numbers("{}x5", 1001)], "more than 1000 values"),
        (["--chunks", *numbers("{}x5", 1000), "--shards", *numbers("{}00000x-1", 1000)], "more than 10,000 layouts"),
        (["--workers", *numbers("{}", 1000), "--in-flight", *numbers("{}", 1000)], "more than 100,000 cases"),
        (["--workers", "1025"], "1,024"),
        (["--workloads", "window:1x1:1000001"], "1,000,000"),
        (["--workloads", "trace:long.txt"], "more than 1,000,000 selections"),
        (["--config", "deep.toml"], "line 1"),
        (["--config", "/dev/zero"], "larger than 64 MiB"),
    ],
)
def test_what_is_past_a_limit_is_refused_in_little_memory(chunkbench, tmp_path, args, message):
    (tmp_path / "long.txt").write_text("0\n" * 1_000_001)
    (tmp_path / "deep.toml").write_text("chunks = " + "[" * 100_000)

    def little_memory():
        # There is a thread for each core, and its stack counts as data.
        size = (512 + 20 * os.cpu_count()) << 20
        resource.setrlimit(resource.RLIMIT_DATA, (size, size))

    assert message in chunkbench("run", *args, code=2, preexec_fn=little_memory).stderr
    assert names(tmp_path) == ["deep.toml", "long.txt"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_is_saved_and_leaves_no_scratch(chunkbench, tmp_path, number):
    with running(chunkbench, *ENDLESS, "--output", "r.json", until=(tmp_path / "r.json").exists) as process:
        process.send_signal(number)
        stdout, _ = process.communicate(timeout=HANG_TIMEOUT_S)
    assert process.returncode == 130 and "read_all" in stdout
    result = json.loads((tmp_path / "r.json").read_text())
    assert result["state"] == "interrupted" and all(case["samples"] for case in result["cases"])
    assert names(tmp_path) == ["r.json"]


def test_an_interruption_while_writing_leaves_nothing(chunkbench, tmp_path):
    large = ["--shape", "20000x5000", "--store", "new/folder", "--workloads", "slice:0,0"]
    with running(chunkbench, *large, until=lambda: any(tmp_path.glob("new/folder/*/*.h5*"))) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=HANG_TIMEOUT_S) == 130
    assert names(tmp_path) == []


def files_up_to(size):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit


@pytest.mark.parametrize("place", ["--store", "--work-dir"])
@pytest.mark.parametrize("layout", ["hdf5", "zarr3"])
def test_a_layout_that_does_not_fit_is_removed_and_the_earlier_result_stays(chunkbench, tmp_path, layout, place):
    (tmp_path / "disk").mkdir()
    chunkbench.measure(*TINY)
    before = tree(tmp_path)
    args = [*TINY, "--format", layout, "--codec", "none", place, "disk", "--output", "result.json"]
    assert "too large" in chunkbench("run", *args, code=2, preexec_fn=files_up_to(4000)).stderr
    assert tree(tmp_path) == before


def test_a_result_that_does_not_fit_is_printed_and_the_earlier_one_stays(chunkbench, tmp_path):
    chunkbench.measure(*TINY)
    before = tree(tmp_path)
    args = [*TINY, "--store", "memory", "--format", "zarr3", "--repeats", 2, "--output", "result.json"]
    done = chunkbench("run", *args, code=3, preexec_fn=files_up_to(500))
    assert "read_all" in done.stdout and "cannot write result.json" in done.stderr
    assert tree(tmp_path) == before


def test_a_kill_at_any_moment_loses_nothing(chunkbench, total):
    args = [*MANY_FILES, "--work-dir", "kept"]
    start = time.monotonic()
    chunkbench.measure(*args)
    span = time.monotonic() - start
    moments = random.Random(0)
    for _ in range(6):
        with chunkbench.start("run", *args, "--force", "--repeats", 100_000, "--output", "result.json") as process:
            time.sleep(moments.uniform(0, span))
            process.kill()
        assert "read_all" in chunkbench("report", "result.json").stdout
        assert {(row["status"], float(row["answer_sum"])) for row in chunkbench.rows(*args)} == {("ok", total)}


def test_a_half_written_layout_is_written_again(chunkbench, tmp_path, total):
    args = [*MANY_FILES, "--work-dir", "kept"]
    with running(chunkbench, *args, until=lambda: any(tmp_path.glob("kept/*/layout.zarr/X/c"))):
        pass
    # On a busy machine the kill can come after the last chunk.
    half_written = len(list(tmp_path.glob("kept/*/layout.zarr/X/c/*/*"))) < 40 * 40
    [row] = [row for row in chunkbench.rows(*args) if row["format"] == "zarr3"]
    assert float(row["answer_sum"]) == zarr.open_group(row["location"], mode="r")["X"][...].sum() == total
    assert row["write_s"] or not half_written


def test_clean_removes_what_a_kill_left(chunkbench, tmp_path):
    with running(chunkbench, *ENDLESS, "--output", "r.json", until=(tmp_path / "r.json").exists):
        pass
    assert any(tmp_path.glob("chunkbench-scratch-*"))
    chunkbench("clean", ".")
    assert not any(tmp_path.glob("chunkbench-scratch-*")) and (tmp_path / "r.json").exists()


def test_a_second_run_waits_for_the_work_dir_and_reuses_it(chunkbench, tmp_path):
    first = [*ENDLESS, "--work-dir", "kept", "--output", "kept/first.json"]
    second = ["run", *TINY, "--work-dir", "kept", "--repeats", 1, "--output", "second.json"]
    with (
        running(chunkbench, *first, until=(tmp_path / "kept/first.json").exists) as holder,
        chunkbench.start(*second) as waiter,
    ):
        assert "waiting for another run" in waiter.stderr.readline()
        holder.send_signal(signal.SIGINT)
        assert (holder.wait(timeout=HANG_TIMEOUT_S), waiter.wait(timeout=HANG_TIMEOUT_S)) == (130, 0)
    cases = json.loads((tmp_path / "second.json").read_text())["cases"]
    assert [(case["status"], case.get("write_s")) for case in cases] == [("ok", None)] * 2
    assert not any(tmp_path.glob("kept/.*"))


def test_a_folder_of_the_users_in_the_work_dir_is_left_alone(chunkbench, tmp_path):
    chunkbench.measure(*TINY, "--format", "hdf5", "--work-dir", "kept")
    next(tmp_path.glob("kept/*/chunkbench-layout.json")).unlink()
    before = tree(tmp_path)
    assert "not ours" in chunkbench("run", *TINY, "--format", "hdf5", "--work-dir", "kept", code=2).stderr
    assert tree(tmp_path) == before


@pytest.mark.parametrize("output", ["r.json", "r.csv"])
def test_two_runs_that_share_an_output_both_end_up_in_it(chunkbench, tmp_path, output):
    with running(chunkbench, *ENDLESS, "--label", "a", "--output", output, until=(tmp_path / output).exists) as first:
        chunkbench("run", *TINY, "--repeats", 3, "--label", "b", "--output", output)
        first.send_signal(signal.SIGINT)
        first.communicate(timeout=HANG_TIMEOUT_S)
    runs = json.loads(chunkbench("report", output, "--format", "json").stdout)
    assert {run["label"]: run["state"] for run in runs} == {"a": "interrupted", "b": "complete"}
