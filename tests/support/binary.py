"""Runs the binary, and finds the checkout, its tools and the public test files."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("CHUNKBENCH") or ROOT / "target/release/chunkbench").absolute()
TOOLS = Path(os.environ.get("CHUNKBENCH_TOOLS") or ROOT / ".tools").absolute()
REAL = ROOT.parent / "shared/real"

# Values of `env` with which the binary finds the tests' own Python as `python3`, or no Python at all.
WITH_PYTHON = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
WITHOUT_PYTHON = {"PATH": ""}

# The timeout of every wait. It only ends a test that hangs, so it is far longer than the slowest machine needs.
HANG_TIMEOUT_S = 300


def isolated_environment():
    """The environment of the programs that a test starts.

    It holds no cloud's keys or settings. A test that uses a store adds its own loopback endpoint and keys.
    """
    clouds = ("AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_", "STORAGE_EMULATOR_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(clouds)}
    env["AWS_CONFIG_FILE"] = os.devnull
    env["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
    env["AWS_EC2_METADATA_DISABLED"] = "true"
    env["UV_PYTHON_DOWNLOADS"] = "never"
    env.pop("BROWSER", None)
    # Importing netCDF4 points this at its own plugins, which belong to another libhdf5 than h5py does.
    env.pop("HDF5_PLUGIN_PATH", None)
    # The scripts that a test starts run in another folder, where a relative path would lead elsewhere.
    env["CHUNKBENCH"] = str(BINARY)
    env["CHUNKBENCH_TOOLS"] = str(TOOLS)
    return env | WITH_PYTHON


class Chunkbench:
    """Runs the binary in a folder of the test's own."""

    def __init__(self, folder):
        self.folder = folder
        self.env = isolated_environment()

    def start(self, *args, env=None, **options):
        """Starts the binary and returns its process. `env` adds variables, and `options` are those of `Popen`."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        command = [BINARY, *map(str, args)]
        return subprocess.Popen(command, cwd=self.folder, env=self.env | (env or {}), text=True, **pipes | options)

    def __call__(self, *args, code=0, **options):
        """Runs the binary to its end, checks that its exit code is `code`, and returns what it printed."""
        with self.start(*args, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=HANG_TIMEOUT_S)
            finally:
                process.kill()
        assert process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "panicked" not in (stderr or "")
        return subprocess.CompletedProcess(args, code, stdout, stderr)

    def measure(self, *args, verb="run", **options):
        """The JSON result of `run` or `tune`. A `run` has one round, unless the arguments say otherwise."""
        if verb == "run" and "--repeats" not in args:
            args = [*args, "--repeats", 1]
        self(verb, *args, "--output", "result.json", **options)
        return json.loads((self.folder / "result.json").read_text())

    def rows(self, *args, **options):
        """The same result as CSV, with a dictionary for each row."""
        self.measure(*args, **options)
        table = self("report", "result.json", "--format", "csv").stdout
        return list(csv.DictReader(table.splitlines()))


@pytest.fixture
def chunkbench(tmp_path):
    """The binary, in the test's temporary folder."""
    return Chunkbench(tmp_path)


@pytest.fixture
def without_python(chunkbench):
    """Hides Python from the binary, so that `apply` and `verify` start no second judge, which takes a second.

    It is for tests that judge OUTPUT with the libraries themselves. One command gets it back with `env=WITH_PYTHON`.
    """
    chunkbench.env |= WITHOUT_PYTHON


@pytest.fixture
def real():
    """The folder of public test files."""
    if not REAL.is_dir():
        pytest.skip("../shared/real is missing")
    return REAL


def older_python(name):
    """The interpreter of the environment that `scripts/test` builds from `requirements-NAME.txt`."""
    python = TOOLS / f"venv-{name}/bin/python"
    if not python.exists():
        pytest.skip(f"scripts/test installs the environment of tests/requirements-{name}.txt")
    return python


def real_arrays(*names):
    """The arrays of the public test files as test parameters: all, or those named as `FILE:ARRAY`.

    Each is an entry of `expected.json`, with the array's shape and NumPy's answers.
    """
    if not REAL.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason="../shared/real is missing"))]
    entries = json.loads((REAL / "expected.json").read_text())
    by_name = {f"{entry['file']}:{entry['array']}": entry for entry in entries}
    return [pytest.param(by_name[name], id=name) for name in names or by_name]
