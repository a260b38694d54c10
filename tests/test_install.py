"""Each way to install gives a binary that works outside the checkout."""

import base64
import gzip
import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.install


def shell(*command, **options):
    done = subprocess.run(
        list(map(str, command)), check=False, capture_output=True, text=True, **{"cwd": ROOT} | options
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def page_of_a_run(binary, folder):
    """Does the main job with no other program on PATH, and gives the WASM in the result's page."""
    bare = {"cwd": folder, "env": {"PATH": str(binary.parent)}}
    grid = ["--shape", "200x100", "--codec", "gzip:4", "zstd:3", "blosc-lz4:5", "--chunks", "50x50", "--repeats", 1]
    assert "hdf5 50x50 blosc-lz4:5" in shell(binary, "run", *grid, "--output", "result.json", **bare)
    shell(binary, "view", "result.json", "--output", "page.html", "--no-open", **bare)
    page = (folder / "page.html").read_text()
    assert "blosc-lz4:5" in page
    return gzip.decompress(base64.b64decode(page.partition('<script id="wasm" type="text/plain">')[2].split("<")[0]))


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    shell(ROOT / "scripts/package", folder)
    return folder


def test_the_wheel_runs_and_views_in_a_clean_environment(dist, tmp_path):
    [wheel] = dist.glob("*.whl")
    shell(sys.executable, "-m", "venv", tmp_path / "venv")
    shell(tmp_path / "venv/bin/pip", "install", "--no-index", wheel, cwd=tmp_path)
    assert page_of_a_run(tmp_path / "venv/bin/chunkbench", tmp_path).startswith(b"\0asm")


def test_the_tarball_needs_no_library_and_names_no_folder_of_this_machine(dist, tmp_path):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as tarball:
        tarball.extractall(tmp_path, filter="data")
    [binary] = tmp_path.glob("*/chunkbench")
    assert page_of_a_run(binary, tmp_path).startswith(b"\0asm")
    libraries = set(re.findall(r"(\w+)\.so\S* =>", shell("ldd", binary)))
    assert "libc" in libraries and libraries <= {"libc", "libm", "libgcc_s", "libdl", "libpthread", "librt"}
    program = binary.read_bytes()
    for folder in (ROOT, Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry"):
        assert len(folder.parts) <= 2 or bytes(folder) not in program


def test_cargo_installs_from_the_path(tmp_path):
    shell("cargo", "install", "--locked", "--path", "cli", "--root", tmp_path)
    assert page_of_a_run(tmp_path / "bin/chunkbench", tmp_path).startswith(b"\0asm")


def test_cargo_installs_from_git_with_static_charts(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    built = json.loads(shell("cargo", "metadata", "--format-version", 1, "--no-deps"))["build_directory"]
    # The dependencies are reused as they were built, and our own crates need not be fast here.
    env = os.environ | {"CARGO_BUILD_BUILD_DIR": built, "CARGO_TARGET_DIR": str(tmp_path / "target")}
    crates = ["chunkbench", "chunkbench-report", "chunkbench-cli"]
    quick = [f"--config=profile.release.package.{crate}.opt-level=0" for crate in crates]
    shell("cargo", "install", "--locked", "--git", ROOT.as_uri(), "chunkbench-cli", "--root", tmp_path, *quick, env=env)
    assert page_of_a_run(tmp_path / "bin/chunkbench", tmp_path) == b""
    assert "<svg" in (tmp_path / "page.html").read_text()


def test_the_library_example_runs():
    assert "best: zarr3 " in shell("cargo", "run", "--release", "--locked", "--example", "rank_layouts")
