"""Environments that uv builds from requirements. The package under test is local, so no index is asked."""

import shlex
import shutil
import subprocess

import pytest
from support.files import write

pytestmark = pytest.mark.skipif(not shutil.which("uv"), reason="uv is not on PATH")

ARRAY = 'shape = "20x10"\nformat = "zarr3"\nchunks = "10x10"'
NO_ARRAY = "in-place = true"
BACKEND = """
import zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = "mylib-1.0-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.write("mylib.py")
        wheel.write("mylib.py", "mypackage/__init__.py")
        wheel.writestr("mylib-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: mylib\\nVersion: 1.0\\n")
        wheel.writestr("mylib-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("mylib-1.0.dist-info/RECORD", "mylib.py,,\\nmypackage/__init__.py,,\\nmylib-1.0.dist-info/RECORD,,\\n")
    return name
"""
PROJECT = """
[project]
name = "mylib"
version = "1.0"

[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
STEPS = """
import mylib, mypackage

def note(location, array):
    print(mylib.EDITION, mypackage.EDITION, file=open("seen.txt", "a"))
"""
# As if every install fell into one second. Python then takes old bytecode for a new source of the same size.
UV_IN_ONE_SECOND = """#!/bin/sh
for word; do shift; [ "$word" = --compile-bytecode ] || set -- "$@" "$word"; done
{uv} "$@" && find "$XDG_CACHE_HOME/chunkbench" -path '*/site-packages/my*.py' -exec touch -t 202001010000 {{}} +
"""


@pytest.fixture
def library(chunkbench, tmp_path):
    """A git repository that holds a package."""
    chunkbench.env |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "UV_OFFLINE": "1"}
    folder = tmp_path / "my lib"
    folder.mkdir()
    write(folder / "backend.py", BACKEND)
    write(folder / "pyproject.toml", PROJECT)
    write(tmp_path / "steps.py", STEPS)
    git(folder, "init", "--initial-branch", "main")
    return folder


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def release(folder, edition):
    write(folder / "mylib.py", f"EDITION = {edition!r}")
    git(folder, "add", ".")
    git(folder, "commit", "--message", edition)
    return git(folder, "rev-parse", "HEAD").strip()


def write_config(chunkbench, data, requirements):
    config = f'{data}\nworkloads = "call:steps.py:note"\n'
    config += "".join(f"[python.{name}]\nrequirements = ['{text}']\n" for name, text in requirements.items())
    write(chunkbench.folder / "bench.toml", config)


def run(chunkbench, **requirements):
    """The result, and the editions that were called."""
    seen = chunkbench.folder / "seen.txt"
    seen.unlink(missing_ok=True)
    write_config(chunkbench, ARRAY, requirements)
    return chunkbench.measure("--config", "bench.toml"), set(seen.read_text().split())


def refusal(chunkbench, data=ARRAY, **requirements):
    write_config(chunkbench, data, requirements)
    return chunkbench("run", "--config", "bench.toml", code=2).stderr


@pytest.mark.parametrize("requirement", ["./my lib", "mylib @ git+{url}@main"])
def test_a_path_or_a_branch_never_goes_stale(chunkbench, library, tmp_path, requirement):
    del chunkbench.env["UV_OFFLINE"]
    chunkbench.env.pop("PYTHONDONTWRITEBYTECODE", None)
    chunkbench.env["UV_NO_INDEX"] = "1"
    (tmp_path / "bin").mkdir()
    write(tmp_path / "bin/uv", UV_IN_ONE_SECOND.format(uv=shlex.quote(shutil.which("uv")))).chmod(0o755)
    chunkbench.env["PATH"] = f"{tmp_path / 'bin'}:{chunkbench.env['PATH']}"
    for edition in ("first", "other"):
        release(library, edition)
        result, seen = run(chunkbench, new=requirement.format(url=library.as_uri()))
        assert seen == {edition} and result["cases"][0]["versions"]["mylib"].startswith("1.0")


def test_a_pinned_environment_is_reused_without_uv(chunkbench, library, tmp_path):
    pinned = f"mylib @ git+{library.as_uri()}@{release(library, 'first')}"
    assert run(chunkbench, old=pinned)[1] == {"first"}
    (tmp_path / "empty").mkdir()
    chunkbench.env["PATH"] = str(tmp_path / "empty")
    assert run(chunkbench, old=pinned)[1] == {"first"}
    assert "pip install uv" in refusal(chunkbench, old=pinned, new="./my lib")


@pytest.mark.parametrize("data", [ARRAY, NO_ARRAY])
def test_an_environment_that_cannot_be_built_stops_the_run_before_any_timing(chunkbench, library, data):
    release(library, "first")
    error = refusal(chunkbench, data, good="./my lib", bad="mylib==99")
    assert "cannot build the environment `bad`" in error and "mylib" in error
    assert not (chunkbench.folder / "seen.txt").exists()


def test_two_commits_of_one_version_are_told_apart(chunkbench, library):
    del chunkbench.env["UV_OFFLINE"]
    chunkbench.env["UV_NO_INDEX"] = "1"
    commits = [release(library, edition) for edition in ("first", "other")]
    old, new = (f"mylib @ git+{library.as_uri()}@{commit}" for commit in commits)
    write_config(chunkbench, NO_ARRAY, {"main": old, "change": new})
    text = " ".join(chunkbench("run", "--config", "bench.toml", "--repeats", 2).stdout.split())
    assert f"mylib 1.0 ({commits[0][:8]}) in main, 1.0 ({commits[1][:8]}) in change" in text
