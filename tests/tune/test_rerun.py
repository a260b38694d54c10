"""`tune --apply` runs a program again only if that can do no harm, and `record` keeps what the program wrote."""

import http.server
import json
import os
import pty
import subprocess
import sys
import threading

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
from support.binary import BINARY, HANG_TIMEOUT_S
from support.files import tree

READS = "import h5py, os, sys\nprint(h5py.File(sys.argv[1])['X'][:, 3].sum())\n"
# What libraries of C do, as far as Python can tell.
IN_C = "import ctypes; ctypes.CDLL(None).mkfifo(b'pipe', 0); ctypes.CDLL(None).truncate(b'old.txt', 0)"


@pytest.fixture
def elsewhere(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    (folder / "old.txt").write_text("old")
    return folder


@pytest.fixture
def tune(chunkbench, tmp_path, elsewhere):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=np.arange(40_000.0).reshape(200, 200), chunks=(10, 200))
    (tmp_path / "old.txt").write_text("old")

    def run(source, *flags, command=(sys.executable, "program.py", "{}"), budget="1ms", **options):
        """Tunes for a program that reads INPUT and then runs `source`, and returns what `tune` printed."""
        (tmp_path / "program.py").write_text(READS + source)
        # The default budget leaves no time to run the program on copies before the rewrite.
        # The only candidate has a new codec, so OUTPUT is written whatever the search finds.
        search = ["--apply", "fast.h5", "--chunks", "200x10", "--codec", "gzip:1", "--read-chunks", "default"]
        search += ["--reader", "native", "--workers", 1, "--repeats", 8, "--budget", budget]
        env = {"AWAY": str(elsewhere), "XDG_CACHE_HOME": str(elsewhere / "cache")} | options.pop("env", {})
        return chunkbench("tune", "in.h5", *search, *flags, "--", *command, env=env, **options).stdout

    return run


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("open(os.environ['AWAY'] + '/new.csv', 'w')", "new.csv"),
        ("h5py.File(os.environ['AWAY'] + '/new.h5', 'a')", "new.h5"),
        ("import netCDF4; netCDF4.Dataset(os.environ['AWAY'] + '/new.nc', mode='w')", "new.nc"),
        ("os.remove(os.environ['AWAY'] + '/old.txt')", "old.txt"),
        ("import tempfile; os.rename(tempfile.mkstemp()[1], os.environ['AWAY'] + '/whole.csv')", "whole.csv"),
        ("import sqlite3; sqlite3.connect(os.environ['AWAY'] + '/a.db').execute('create table t(a)')", "a.db"),
        (
            "import subprocess; subprocess.run([sys.executable, '-c', 'import os; os.mkdir(os.environ[\"AWAY\"] + \"/d\")'])",
            "/d",
        ),
        ("import subprocess; subprocess.run(['true'])", "started true"),
        ("os.open('new', os.O_CREAT, dir_fd=os.open(os.environ['AWAY'], os.O_RDONLY))", "os.open"),
        ("import sqlite3; sqlite3.connect(':memory:')", "SQLite"),
        ("os.system('true')", "started a shell"),
        (IN_C, "seems to have changed old.txt"),
    ],
)
def test_a_program_with_effects_runs_once(tune, code, why):
    printed = tune(code, budget="2min")
    assert why in printed.partition("not run again")[2].splitlines()[0]
    assert "Your program" in printed and f"time {sys.executable} program.py fast.h5" in printed


def test_a_program_that_wrote_to_input_is_not_run_again(tune, tmp_path):
    assert "not run again, since it wrote to INPUT" in tune(
        "h5py.File(sys.argv[1], 'r+')['X'][0, 0] += 100", budget="2min"
    )
    for name in ("in.h5", "fast.h5"):
        with h5py.File(tmp_path / name) as file:
            assert file["X"][0, 0] == 100


def test_a_program_that_fails_is_reported_as_that(chunkbench, tune, tmp_path):
    printed = tune("assert sys.argv[1] == 'in.h5', 'not my file'", code=3)
    assert "The program fails on OUTPUT" in printed and "not my file" in printed
    before = tree(tmp_path)
    failed = chunkbench("tune", "fast.h5", "--apply", "faster.h5", "--", sys.executable, "program.py", "{}", code=2)
    assert "failed with exit code 1, so nothing was tuned" in failed.stderr
    assert tree(tmp_path) == before


def test_a_write_to_an_inherited_file_is_an_effect(tune, elsewhere):
    with (elsewhere / "log").open("a") as log:
        tune(f"os.write({log.fileno()}, b'once')", pass_fds=[log.fileno()])
    assert (elsewhere / "log").read_text() == "once"


def test_a_shell_may_write_unseen(tune):
    assert "it runs in sh" in tune("", command=["sh", "-c", f'{sys.executable} program.py "$0" > "$AWAY/out"', "{}"])


@pytest.mark.parametrize(
    ("request_code", "runs_again"),
    [
        ("import urllib.request as u; u.urlopen(os.environ['URL'])", True),
        ("import urllib.request as u; u.urlopen(u.Request(os.environ['URL'], b'x', method='PUT'))", False),
        ("import fsspec; fsspec.filesystem('http').put_file('old.txt', os.environ['URL'], method='put')", False),
    ],
)
def test_a_write_to_a_server_is_an_effect(tune, request_code, runs_again):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()

        do_PUT = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            printed = tune(request_code, env={"URL": f"http://127.0.0.1:{server.server_port}/a", "no_proxy": "*"})
        finally:
            server.shutdown()
    assert ("sent a PUT request" in printed, "It printed the same" in printed) == (not runs_again, runs_again)


def test_caches_and_temporary_files_are_no_effects(tune, tmp_path):
    (tmp_path / "helper.py").write_text("")
    code = """import helper, tempfile, multiprocessing, pathlib
with tempfile.TemporaryDirectory() as folder: h5py.File(folder + "/a.h5", "w").close()
open("scratch", "w").close(); os.remove("scratch"); open(os.devnull, "w"); os.makedirs(".", exist_ok=True)
cache = pathlib.Path(os.environ["XDG_CACHE_HOME"], "mine"); cache.mkdir(parents=True, exist_ok=True); (cache / "a").touch()
multiprocessing.get_context("fork").Pool(1).map(abs, [1])"""
    assert "It printed the same on both" in tune(code, command=["env", "A=1", sys.executable, "program.py", "{}"])


def test_an_ordinary_scanpy_script_has_no_effects(tune, tmp_path):
    anndata.AnnData(scipy.sparse.random(50, 20, 0.2, "csr", "f4")).write_h5ad(tmp_path / "cells.h5ad")
    # Only the recorded run imports, which takes seconds.
    code = """if "CHUNKBENCH_RECORDING" in os.environ:
    import scanpy, xarray
    scanpy.pp.log1p(scanpy.read_h5ad("cells.h5ad"))
    xarray.open_dataset("in.h5", engine="netcdf4", chunks={}).X.mean().compute()"""
    assert "It printed the same on both" in tune(code)


@pytest.mark.parametrize("kind", ["pipe", "file"])
def test_each_run_gets_the_same_input(tune, tmp_path, kind):
    (tmp_path / "lines").write_text("skipped\n" + "line\n" * 50_000)
    with open(tmp_path / "lines", "rb", buffering=0) as file:
        file.seek(len("skipped\n"))
        with subprocess.Popen(["cat"], stdin=file if kind == "pipe" else subprocess.DEVNULL, stdout=-1) as cat:
            code = "print(len(sys.stdin.readlines()), file=open('counts', 'a'))"
            tune(code, "--rerun", stdin=cat.stdout if kind == "pipe" else file)
    assert (tmp_path / "counts").read_text().split() == ["50000"] * 7


def test_input_that_the_program_does_not_read_is_left_for_the_shell(tune):
    reading, writing = os.pipe()
    os.write(writing, b"next.h5\n")
    tune("open('new', 'w')", stdin=reading)
    os.close(writing)
    assert os.read(reading, 99) == b"next.h5\n"
    os.close(reading)


def test_what_was_typed_cannot_be_given_again(tune):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"7\n")
    assert "it read from the terminal" in tune("assert sys.stdin.readline() == '7\\n'", "--rerun", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)


def test_record_keeps_both_the_programs_file_and_the_recording(chunkbench, tmp_path, tune):
    mine = '{"about": "chunkbench_recording"}'
    ended = chunkbench(
        "record", "--", sys.executable, "-c", f"{READS}open('reads.jsonl', 'w').write({mine!r})", "in.h5"
    )
    assert (tmp_path / "reads.jsonl").read_text() == mine and "trace:reads.1.jsonl" in ended.stderr
    assert json.loads((tmp_path / "reads.1.jsonl").read_text().splitlines()[1])["selection"] == ":,3"


@pytest.mark.skipif(sys.platform != "linux", reason="the reader of a pipe is found in /proc")
def test_a_log_that_tee_keeps_is_no_effect_of_the_program(chunkbench, tune, tmp_path):
    (tmp_path / "program.py").write_text(READS + "import time; sys.stdout.flush(); time.sleep(0.2)")
    flags = "--apply fast.h5 --chunks 200x10 --reader native --repeats 8 --budget 1ms"
    script = f'"$0" tune in.h5 {flags} -- "$1" program.py {{}} 2>&1 | tee log.txt'
    subprocess.run(["sh", "-c", script, BINARY, sys.executable], cwd=tmp_path, check=True, timeout=HANG_TIMEOUT_S)
    assert "It printed the same on both" in (tmp_path / "log.txt").read_text()
