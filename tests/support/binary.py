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


class Chunkbench:
    """Runs the binary in a folder of the test's own."""

    def __init__(self, folder):
        self.folder = folder
        # No test may reach a cloud by default: one that uses a store passes its loopback endpoint and keys in `env`.
        clouds = ("AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_", "STORAGE_EMULATOR_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(clouds)}
        self.env["UV_PYTHON_DOWNLOADS"] = "never"
        # Importing netCDF4 points this at its own plugins, which belong to another libhdf5 than h5py does.
        self.env.pop("HDF5_PLUGIN_PATH", None)
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # The scripts that a test starts run in another folder, where a relative path would lead elsewhere.
        self.env |= {"CHUNKBENCH": str(BINARY), "CHUNKBENCH_TOOLS": str(TOOLS)}

    def start(self, *args, env=None, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        command = [BINARY, *map(str, args)]
        return subprocess.Popen(command, cwd=self.folder, env=self.env | (env or {}), text=True, **pipes | options)

    def __call__(self, *args, code=0, env=None, timeout=600, **options):
        with self.start(*args, env=env, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "panicked" not in (stderr or "")
        return subprocess.CompletedProcess(args, code, stdout, stderr)

    def measure(self, *args, verb="run", **options):
        """The JSON result of a run: of one round, unless the arguments say otherwise."""
        once = ["--repeats", 1] if verb == "run" and "--repeats" not in args else []
        self(verb, *args, *once, "--output", "result.json", **options)
        return json.loads((self.folder / "result.json").read_text())

    def rows(self, *args, **options):
        """The CSV rows of such a run."""
        self.measure(*args, **options)
        return list(csv.DictReader(self("report", "result.json", "--format", "csv").stdout.splitlines()))


@pytest.fixture
def chunkbench(tmp_path):
    return Chunkbench(tmp_path)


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


def real_arrays(encoding=None):
    """The entries of `expected.json` as test parameters, or one that is skipped."""
    if not REAL.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason="../shared/real is missing"))]
    entries = json.loads((REAL / "expected.json").read_text())
    return [pytest.param(e, id=f"{e['file']}:{e['array']}") for e in entries if encoding in (None, e["encoding"])]


def tree(folder):
    """Everything under a folder, with each file's bytes."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
