"""The manual: its commands run, its links lead somewhere, and it names every flag."""

import os
import re
import subprocess

import anndata
import numpy as np
import pytest
import scipy.sparse
import zarr
from support.apply import fields
from support.binary import BINARY, ROOT

pytestmark = pytest.mark.usefixtures("loopback_only")

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


ANALYSIS = """import sys, anndata
cells = anndata.read_h5ad(sys.argv[1], backed="r")
print(sum(cells.X[:, gene].sum() for gene in range(0, 300, 50)))
"""


def write_users_files(folder):
    """Small forms of what the pages take their reader to have."""
    counts = np.random.default_rng(0).poisson(0.2, (2000, 300)).astype("f4")
    anndata.AnnData(scipy.sparse.csr_matrix(counts)).write_h5ad(folder / "cells.h5ad")
    (folder / "samples").mkdir()
    for part in (0, 1):
        anndata.AnnData(scipy.sparse.csr_matrix(counts[part::2])).write_h5ad(folder / f"samples/{part}.h5ad")
    (folder / "analysis.py").write_text(ANALYSIS)
    (folder / "monthly").mkdir()
    for month in (1, 2):
        dataset = fields((24, 80, 96)).assign_coords(time=24 * month + np.arange(24))
        dataset.to_netcdf(folder / f"monthly/0{month}.nc", unlimited_dims=["time"])
    image = zarr.open_group(folder / "image.ome.zarr", mode="w", zarr_format=2)
    levels = []
    for level in (0, 1):
        values = np.random.default_rng(0).poisson(9, (8, 512 >> level, 512 >> level)).astype("u1")
        keys = {"name": "v2", "separator": "/"}
        image.create_array(str(level), data=values, chunks=(1, 128, 128), chunk_key_encoding=keys)
        scale = {"type": "scale", "scale": [1, 1 << level, 1 << level]}
        levels.append({"path": str(level), "coordinateTransformations": [scale]})
    axes = [{"name": name, "type": "space"} for name in "zyx"]
    image.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": levels}]


def blocks(page):
    return [text for language, text in FENCE.findall(page.read_text()) if language == "sh"]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_commands_run(chunkbench, tmp_path, page):
    for name in ("scripts", "fixtures"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/chunkbench").symlink_to(BINARY)
    env = chunkbench.env | {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{chunkbench.env['PATH']}"}
    write_users_files(tmp_path)
    for block in blocks(page):
        assert not re.search("(gs|az|https?)://", block), f"this would leave the machine:\n{block}"
        block = re.sub(r"--shape 2000x\d+", "--shape 400x300", block)
        # The search would take a minute. With fixed rounds it ends with advice, however slow the machine is.
        block = re.sub(r"(chunkbench tune (?:'[^']*'|[^-]\S*)?)", r"\1 --budget 1s --repeats 2 ", block)
        command = [*["scripts/minio"] * ("s3://" in block), "bash", "-euo", "pipefail", "-c", block]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=env,
            stdin=subprocess.DEVNULL,
            check=False,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_flags_page_names_every_verb_and_flag(chunkbench):
    page = (ROOT / "docs/flags.md").read_text()
    verbs = set(re.findall(r"^  ([a-z]+)  ", chunkbench("--help").stdout, re.MULTILINE)) - {"help"}
    assert "run" in verbs and [verb for verb in verbs if f"| `{verb} " not in page] == []
    helps = "".join(chunkbench(verb, "--help").stdout for verb in verbs)
    flags = set(re.findall(r"^ {2,6}(?:-\w, )?(--[\w-]+)", helps, re.MULTILINE))
    assert "--chunks" in flags and flags - set(re.findall(r"--[\w-]+", page)) == set()


def test_the_architecture_page_names_files_that_exist():
    rows = re.findall(r"^\| [^|]+ \| (\w+) \| (`.*`) \|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    paths = [ROOT / crate / "src" / file for crate, files in rows for file in re.findall(r"`([^`]+)`", files)]
    assert len(paths) > 50
    assert [path for path in paths if not path.exists()] == []
