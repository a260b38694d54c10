"""The user's own readers and functions, and what happens when Python misbehaves."""

import json
import os
import platform
import signal
import subprocess
import sys

import psutil
import pytest
from support.binary import HANG_TIMEOUT_S
from support.files import write
from support.processes import is_alive, wait_until
from support.python_readers import SLICES, TINY, answers, check_answers, write_counts
from support.results import having

pytestmark = pytest.mark.usefixtures("loopback_only")

# It reads with h5py, and does MISHAP in place of reading from chunks of 10 rows.
READER = """
import ctypes, os, signal, subprocess, sys, time
import h5py, numpy, scipy.sparse

class Array:
    def __init__(self, dataset):
        self.dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype

    def __getitem__(self, index):
        block = self.dataset[index]
        if self.dataset.chunks[0] == 10:
            MISHAP
        return block

def open_array(location, array):
    return Array(h5py.File(location)[array])
"""
TWO_LAYOUTS = [*TINY, "--chunks", "10x30", "--reader", "python:mine.py"]


def reader(folder, mishap):
    write(folder / "mine.py", READER.replace("MISHAP", mishap))


@pytest.mark.parametrize("mishap", ["pass", "return block.tolist()", "return scipy.sparse.coo_array(block)"])
def test_a_reader_of_the_users_own_runs_every_workload(chunkbench, tmp_path, mishap):
    x = write_counts(tmp_path / "x.h5")
    reader(tmp_path, mishap)
    result = chunkbench.measure(
        *["x.h5", "--chunks", "10x15", "--reader", "native", "python:mine.py", *SLICES],
        *["--workloads", *answers(x), "window:9x11:3", "take:1:5"],
    )
    check_answers(result["cases"], x)
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        ("raise ValueError('no\\ngood')", "ValueError: no good (mine.py, line 12)"),
        ("sys.exit(0)", "SystemExit"),
        ("print('farewell'); time.sleep(0.1); os._exit(7)", "crashed (exit status: 7), after printing: farewell"),
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "out of memory"),
        ("numpy.empty(1 << 50)", "out of memory"),
        ("numpy.ones(50_000_000)", "out of memory"),
        ("block += 1", "wrong"),
        ("return block[1:]", "gave the shape (9, 30)"),
        ("raise OSError(os.environ['AWS_SECRET_ACCESS_KEY'])", "OSError: [hidden]"),
    ],
)
def test_a_reader_that_goes_wrong_fails_only_its_own_case(chunkbench, tmp_path, mishap, reason):
    reader(tmp_path, mishap)
    secret = {"AWS_SECRET_ACCESS_KEY": "a-secret-for-no-server"}
    result = chunkbench.measure(*TWO_LAYOUTS, "--repeats", 2, "--memory-limit", "300MB", code=3, env=secret)
    [failed] = having(result, "failed")
    [fine] = having(result, "ok")
    assert failed["layout"]["chunks"] == "10x30" and reason in failed["reason"]
    assert len(fine["samples"]) == 2


def test_values_in_the_wrong_place_are_caught(chunkbench, tmp_path):
    reader(tmp_path, "return block[::-1]")
    options = ["--shape", "40x30", "--format", "hdf5", "--chunks", "10x30", "20x30", "--workloads", "window:8x8:2"]
    result = chunkbench.measure(*options, "--reader", "python:mine.py", code=3)
    assert [case["layout"]["chunks"] for case in having(result, "failed")] == ["10x30"]


def test_a_reader_that_hangs_is_timed_out(chunkbench, tmp_path):
    reader(tmp_path, "ctypes.PyDLL(None).sleep(1000)")
    flags = ["--shape", "40x30", "--format", "hdf5", "--chunks", "10x30", "--workloads", "sum_axis0", "--timeout", "1s"]
    native, hung = chunkbench.measure(*flags, "--reader", "native", "python:mine.py", code=3)["cases"]
    assert native["status"] == "ok"
    assert hung["status"] == "failed" and "timed out" in hung["reason"]


def test_not_implemented_skips_the_case(chunkbench, tmp_path):
    reader(tmp_path, "raise NotImplementedError('too thin')")
    result = chunkbench.measure(*TWO_LAYOUTS)
    assert [case["reason"] for case in having(result, "skipped")] == ["too thin"]


def test_a_reader_may_print_and_read_its_input(chunkbench, tmp_path):
    reader(tmp_path, "print('@chunkbench {}'); os.write(1, b'\\xff' * 200_000); assert not sys.stdin.read()")
    wrapper = write(tmp_path / "python", f'#!/bin/sh\nprintf "welcome"\nexec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    # A file in the current folder must not hide a library.
    write(tmp_path / "h5py.py", "raise RuntimeError")
    assert len(having(chunkbench.measure(*TWO_LAYOUTS, "--python", "loud=./python"), "ok")) == 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_us(chunkbench, tmp_path, how):
    """The worker is stuck in C with the GIL held, and has a child of its own."""
    reader(tmp_path, "subprocess.Popen(['sleep', '1000']); open('stuck', 'w'); ctypes.PyDLL(None).sleep(1000)")
    (tmp_path / "tmp").mkdir()
    with chunkbench.start("run", *TWO_LAYOUTS, env={"TMPDIR": str(tmp_path / "tmp")}) as process:
        try:
            wait_until((tmp_path / "stuck").exists)
            children = psutil.Process(process.pid).children(recursive=True)
            assert len(children) >= 2 and os.getpgid(process.pid) not in {os.getpgid(c.pid) for c in children}
            assert list((tmp_path / "tmp").glob("chunkbench-python-*"))
            process.send_signal(how)
            assert process.wait(timeout=HANG_TIMEOUT_S) == {signal.SIGINT: 130, signal.SIGKILL: -9}[how]
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_alive, children)))
    assert not list((tmp_path / "tmp").glob("chunkbench-python-*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--reader", "h5py", "--python", "gone=no/python"], "pip install numpy h5py"),
        (["--reader", "h5py", "--python", "shell=/bin/false"], "the environment `shell`"),
        (["--reader", "python:none.py"], "there is no Python file none.py"),
        (["--reader", "python:empty.py"], "has no function `open_array`"),
        (["--reader", "python:broken.py"], "SyntaxError"),
        (["--reader", "python:needy.py"], "pip install not_a_package"),
        (["--workloads", "call:empty.py:work"], "has no function `work`"),
    ],
)
def test_a_reader_that_cannot_start_is_bad_input(chunkbench, tmp_path, arguments, message):
    for name, source in [("empty", ""), ("broken", "def open_array("), ("needy", "import not_a_package.part")]:
        write(tmp_path / f"{name}.py", source)
    assert message in chunkbench("run", *TINY[:-2], *arguments, code=2).stderr
    assert {path.suffix for path in tmp_path.iterdir()} == {".py"}


def test_call_times_a_function_with_no_package_installed(chunkbench, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    write(
        tmp_path / "steps.py",
        """
        import json, urllib.request

        def fetch(location, array):
            with urllib.request.urlopen(f"{location}/{array}/c/0/0") as response:
                json.dump([location, array, len(response.read())], open("seen.json", "w"))

        async def lazy(location, array):
            pass
        """,
    )
    result = chunkbench.measure(
        *["--shape", "40x30", "--format", "zarr3", "--chunks", "20x30", "--codec", "none", "--python", "bare=bare"],
        *["--count-requests", "--workloads", "call:steps.py:fetch", "call:steps.py:lazy"],
        code=3,
    )
    location, array, size = json.loads((tmp_path / "seen.json").read_text())
    assert location.startswith("http://127.0.0.1:") and (array, size) == ("X", 20 * 30 * 4)
    [sample] = having(result, "ok")[0]["samples"]
    assert (sample["requests"], sample["bytes_read"]) == (1, size)
    assert "answer_sum" not in sample and "open_s" not in sample
    assert "none of its work was timed" in having(result, "failed")[0]["reason"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="this is about glibc's allocator")
def test_a_readers_buffers_cost_the_same_whatever_was_read_before(chunkbench, tmp_path):
    (tmp_path / "steps.py").write_text("""
import resource

def buffers(location, array):
    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        [bytearray(1 << 20) for _ in range(8)]
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert min(faults() for _ in range(4)) < 100
""")
    chunkbench.measure(
        "--shape", "10x10", "--format", "hdf5", "--chunks", "5x5", "--workloads", "call:steps.py:buffers"
    )
