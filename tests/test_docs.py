"""The manual: its commands run, its links lead somewhere, and it names every flag."""

import os
import re
import subprocess

import pytest
from conftest import BINARY, ROOT
from python_support import loopback_only  # noqa: F401

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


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
    for block in blocks(page):
        assert "s3://" not in block or "scripts/minio" in block, f"this would reach AWS:\n{block}"
        command = ["bash", "-euo", "pipefail", "-c", block]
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
