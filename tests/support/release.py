"""Runs the binary on what a release saved, and compares what it gives with what the release gave.

A rule is a function `(old, new) -> bool` that says whether a field may differ, as `same_type` does.
"""

import csv
import io
import json
import math
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import tomllib

from support.binary import BINARY, HANG_TIMEOUT_S, ROOT, isolated_environment

RELEASE = ROOT / "fixtures/release-1"
RELEASE_2 = ROOT / "fixtures/release-2"

TINY = "--shape 64x48 --format zarr2 --chunks 32x48 --codec none --workers 1 --workloads sum_axis0"
# The rules for a result that was read from CSV, which has no column for these fields.
NOT_IN_CSV = dict.fromkeys(["spec", "versions", "axes", "cores", "memory_bytes"], lambda old, new: True)
ENDLESS = f"run {TINY} --network latency=10ms --repeats 100000 --output result.json"


class Command:
    """Runs command lines as a release saved them: a text among the arguments is split at its spaces, a list is not."""

    def __init__(self, folder):
        self.folder = folder
        self.env = isolated_environment()

    @contextmanager
    def start(self, *arguments, env=None, **options):
        words = [word for part in arguments for word in (part.split() if isinstance(part, str) else part)]
        options |= {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([BINARY, *words], cwd=self.folder, env=self.env | (env or {}), **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def __call__(self, *arguments, code=0, says="", **options):
        """Checks the exit code, and that standard error holds `says`. It returns standard output."""
        with self.start(*arguments, **options) as process:
            stdout, stderr = process.communicate(timeout=HANG_TIMEOUT_S)
        assert process.returncode == code, f"exit {process.returncode} from {arguments}\n{stdout}\n{stderr}"
        assert stderr or code != 2, "a refusal says why on standard error"
        assert says in stderr
        return stdout

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, **options))

    def measure(self, *arguments, **options):
        """The result that it saved."""
        self(*arguments, "--output result.json", **options)
        return self.load("result.json")

    def load(self, name):
        return json.loads((self.folder / name).read_text())

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())


def saved(name, release=RELEASE):
    """A JSON file that a release saved."""
    return json.loads((release / name).read_text())


def config(name):
    """A config of the first release, as a dictionary."""
    return tomllib.loads((RELEASE / f"configs/{name}.toml").read_text())


def runs(result):
    """A result file is one run, or an array of runs."""
    return result if isinstance(result, list) else [result]


def table(text):
    """The rows of a CSV text."""
    return list(csv.reader(io.StringIO(text)))


def same_type(old, new):
    """The rule for a value that is measured, or worded for people."""
    return old is None or type(new) is type(old) or (type(old) is float and type(new) is int)


def worded(old, new):
    """The rule for a text that may be reworded, but whose presence means something."""
    return same_type(old, new) and bool(old) == bool(new)


def near(share):
    """The rule for a number that may move by this share."""
    return lambda old, new: same_type(old, new) and (old == new or (old and math.isclose(old, new, rel_tol=share)))


def same_once_known(old, new):
    """The rule for a value that the release left empty where a later one may know it."""
    return not old or old == new


def differences(old, new, rules, absent=None, path=""):
    """Where `new` lacks or changes something of `old`. It may have more keys.

    A rule, under the end of a path such as `samples.elapsed_s`, takes the place of equality there. A key that is
    left out has the value `absent`: in a result, that is the same as null.
    """
    without_indexes = ".".join(part for part in path.split(".") if not part.isdigit())
    rule = next((rule for end, rule in rules.items() if without_indexes.endswith(f".{end}")), None)
    if rule:
        kept = rule(old, new)
    elif isinstance(old, dict) and isinstance(new, dict):
        found = []
        for key, value in old.items():
            found += differences(value, new.get(key, absent), rules, absent, f"{path}.{key}")
        return found
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return differences(dict(enumerate(old)), dict(enumerate(new)), rules, absent, path)
    else:
        kept = same_type(old, new) and old == new
    return [] if kept else [f"{path}: {old!r:.200} became {new!r:.200}"]


def assert_keeps(old, new, rules=None, absent=None):
    """Checks that `new` has all that `old` has, under the rules of `differences`."""
    found = differences(old, new, rules or {}, absent)
    assert not found, "\n".join(found[:30])


def assert_keeps_cells(old, new):
    """The old columns come first, in their order, and hold what they held."""
    header = old[0]
    width = len(old[0])
    assert new[0][:width] == header
    assert [dict(zip(header, row)) for row in new[1:]] == [dict(zip(header, row)) for row in old[1:]]


@pytest.fixture
def cli(tmp_path):
    """The binary, in an empty folder."""
    return Command(tmp_path)


@pytest.fixture
def project(tmp_path):
    """The binary, in a folder with copies of the release's configs and inputs."""
    for name in ("configs", "inputs"):
        shutil.copytree(RELEASE / name, tmp_path / name)
    return Command(tmp_path)


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """The binary, in one copy of all that the release saved, for commands that change none of it."""
    return Command(shutil.copytree(RELEASE, tmp_path_factory.mktemp("archive") / "release"))
