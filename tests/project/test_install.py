"""Each way to install gives a binary that works outside the checkout."""

import base64
import gzip
import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import anndata
import numpy as np
import pytest
import scipy.sparse
from support.binary import ROOT, TOOLS

pytestmark = pytest.mark.install
RELEASE = os.environ.get("CHUNKBENCH_DIST")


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
    """The packages that $CHUNKBENCH_DIST holds, as in a release, or else ones that need no second build."""
    if RELEASE:
        return Path(RELEASE).absolute()
    folder = tmp_path_factory.mktemp("dist")
    shell(ROOT / "scripts/package", "--this-machine", folder)
    return folder


def test_auditwheel_confirms_the_wheels_tag(dist):
    [wheel] = dist.glob("*.whl")
    shown = shell(TOOLS / "venv-package/bin/auditwheel", "show", wheel).partition(wheel.name)[2]
    needed, promised = (int(re.search(r"manylinux_2_(\d+)", text)[1]) for text in (shown, wheel.name))
    assert needed <= promised
    assert promised == 28 or not RELEASE


def installed(dist, folder):
    """The programs of a new environment that holds the wheel and nothing else."""
    [wheel] = dist.glob("*.whl")
    shell(sys.executable, "-m", "venv", folder / "venv")
    shell(folder / "venv/bin/pip", "install", "--no-index", wheel, cwd=folder)
    return folder / "venv/bin"


def test_the_wheel_runs_and_views_in_a_clean_environment(dist, tmp_path):
    programs = installed(dist, tmp_path)
    assert page_of_a_run(programs / "chunkbench", tmp_path).startswith(b"\0asm")
    bare = {"cwd": tmp_path, "env": {"PATH": "/nowhere"}}
    assert "hdf5 50x50" in shell(
        programs / "python", "-c", "import chunkbench as c; print(c.load('result.json'))", **bare
    )
    assert shell(programs / "python", "-m", "chunkbench", "--version", **bare).startswith("chunkbench ")
    (tmp_path / "typed.py").write_text("import chunkbench\nreveal_type(chunkbench.tune('x.h5').apply('y.h5').path)\n")
    types = shell(sys.executable, "-m", "mypy", "--python-executable", programs / "python", "typed.py", cwd=tmp_path)
    assert re.search(r'Revealed type is "(builtins\.)?str"', types)


ANALYSIS = """
import anndata

def my_analysis(path):
    cells = anndata.read_h5ad(path, backed="r")
    total = sum(cells.X[:, gene].sum() for gene in range(0, 300, 50))
    cells.file.close()
    return total
"""
NOTEBOOK = """
import json, sys, nbclient, nbformat
notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in json.load(sys.stdin)])
print(json.dumps([cell.outputs for cell in nbclient.execute(notebook, timeout=600).cells]))
"""


@pytest.mark.parametrize("in_notebook", [False, True], ids=["script", "notebook"])
def test_the_manuals_python_example_runs_from_the_wheel(dist, tmp_path, in_notebook):
    python = installed(dist, tmp_path) / "python"
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    counts = np.random.default_rng(0).poisson(0.2, (2000, 300)).astype("f4")
    anndata.AnnData(scipy.sparse.csr_matrix(counts)).write_h5ad(tmp_path / "cells.h5ad")
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    outside = {"cwd": tmp_path, "env": {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}}
    if in_notebook:
        cells = [ANALYSIS, example.replace("30s", "6s"), "result", "result.rankings()"]
        _, ran, [result], [table] = json.loads(shell(python, "-c", NOTEBOOK, input=json.dumps(cells), **outside))
        assert "\r" in "".join(output.get("text", "") for output in ran), "there was no progress"
        assert "Verified" in ran[-1]["data"]["text/plain"]
        assert "<table" in result["data"]["text/html"] and "<svg" in result["data"]["text/html"]
        assert "tier" in table["data"]["text/html"]
    else:
        assert "a gene" in shell(python, "-c", f"{ANALYSIS}{example}print(result)", **outside)
    np.testing.assert_array_equal(
        scipy.sparse.csr_matrix(anndata.read_h5ad(tmp_path / "fast.h5ad").X).toarray(), counts
    )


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
    crates = ["chunkbench", *(f"chunkbench-{name}" for name in ("model", "storage", "dataset", "report", "cli"))]
    quick = [f"--config=profile.release.package.{crate}.opt-level=0" for crate in crates]
    shell("cargo", "install", "--locked", "--git", ROOT.as_uri(), "chunkbench-cli", "--root", tmp_path, *quick, env=env)
    assert page_of_a_run(tmp_path / "bin/chunkbench", tmp_path) == b""
    assert "<svg" in (tmp_path / "page.html").read_text()


def test_the_library_example_runs():
    assert "best: zarr3 " in shell("cargo", "run", "--release", "--locked", "--example", "rank_layouts")
