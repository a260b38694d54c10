"""`view` and `report --format svg` as commands. viewer/tests opens the page in a browser."""

import base64
import gzip
import json
import shutil
import statistics
import time
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from support.binary import HANG_TIMEOUT_S, ROOT

SVG = "{http://www.w3.org/2000/svg}"
TINY = ["--shape", "128x64", "--format", "zarr3", "--chunks", "16x64", "128x8", "--store", "memory"]


@pytest.fixture
def result(chunkbench):
    return chunkbench.measure(*TINY, "--workloads", "read_all", "--repeats", 3)


def test_the_page_is_small_and_names_no_folder_of_this_machine(chunkbench, tmp_path):
    assert chunkbench("view", "--no-open").stdout == "chunkbench-view.html\n"
    page = (tmp_path / "chunkbench-view.html").read_bytes()
    assert len(page) <= 1_500_000
    packed = page.partition(b'<script id="wasm" type="text/plain">')[2].partition(b"<")[0]
    wasm = gzip.decompress(base64.b64decode(packed))
    assert wasm.startswith(b"\0asm"), "run scripts/build-viewer, and build again"
    for folder in (ROOT, Path.home() / ".cargo"):
        assert bytes(folder) not in page + wasm


def test_it_replaces_its_own_page_and_nothing_else(chunkbench, tmp_path, result):
    chunkbench("view", "--output", "page.html", "--no-open")
    chunkbench("view", "result.json", "--output", "page.html", "--no-open")
    assert result["run_id"] in (tmp_path / "page.html").read_text()

    (tmp_path / "index.html").write_text("<!doctype html>\n<title>Made with chunkbench view</title>")
    for output, kept in [("index.html", "index.html"), (".", "index.html"), ("result.json", "result.json")]:
        before = (tmp_path / kept).read_bytes()
        assert kept in chunkbench("view", "result.json", "--output", output, "--no-open", code=2).stderr
        assert (tmp_path / kept).read_bytes() == before


def test_a_bad_result_writes_no_page(chunkbench, tmp_path):
    (tmp_path / "empty.json").touch()
    for name in ["empty.json", "missing.json"]:
        assert name in chunkbench("view", name, "--no-open", code=2).stderr
    assert not list(tmp_path.glob("*.html"))


def test_a_folder_gives_a_site_and_its_damaged_file_is_named(chunkbench, tmp_path, result):
    (tmp_path / "results").mkdir()
    shutil.copy(tmp_path / "result.json", tmp_path / "results")
    (tmp_path / "results/cut.json").write_text(json.dumps(result)[:200])
    done = chunkbench("view", tmp_path / "results", "--output", "site/", "--no-open")
    assert "cut.json" in done.stderr
    page = (tmp_path / "site/index.html").read_text()
    assert result["run_id"] in page and str(tmp_path) not in page


def test_a_long_history_keeps_the_samples_of_its_newest_runs_only(chunkbench, tmp_path, result):
    (tmp_path / "results").mkdir()
    for day in range(1, 29):
        run = result | {"run_id": f"run-{day}", "git": None, "started_at": f"2026-02-{day:02}T00:00:00Z"}
        (tmp_path / f"results/{day}.json").write_text(json.dumps(run))
    chunkbench("view", "results", "--no-open")
    page = (tmp_path / "chunkbench-view.html").read_text()
    [source] = json.loads(page.partition('type="application/json">')[2].partition("</script>")[0])
    assert [run["run_id"] for run in source["runs"]] == [f"run-{day}" for day in range(19, 29)]
    assert len(source["older"]) == 18


def test_it_opens_the_page_in_the_users_browser(chunkbench, tmp_path):
    browser = tmp_path / "browser"
    opened = tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$@" >>"{opened}"\n')
    browser.chmod(0o755)
    chunkbench("view", "--output", "quiet.html", "--no-open", env={"BROWSER": str(browser)})
    chunkbench("view", "--output", "a page.html", env={"BROWSER": str(browser)})
    deadline = time.monotonic() + HANG_TIMEOUT_S
    while not (opened.exists() and opened.read_text()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert opened.read_text() == f"{tmp_path.resolve()}/a page.html\n"
    chunkbench("view", env={"BROWSER": str(tmp_path / "missing")})


def test_the_svg_is_well_formed_and_draws_each_median(chunkbench, tmp_path, result):
    codec = "</svg>&\x01"
    for case in result["cases"]:
        case["layout"]["codec"] = codec
    (tmp_path / "odd.json").write_text(json.dumps(result))
    picture = ET.fromstring(chunkbench("report", "odd.json", "--format", "svg").stdout)
    marks = picture.findall(f"{SVG}g[@data-chart='ranking']/{SVG}g[@data-label]")
    assert {mark.get("data-label"): float(mark.get("data-value")) for mark in marks} == {
        f"zarr3 {case['layout']['chunks']} </svg>&\\u{{1}}": statistics.median(s["elapsed_s"] for s in case["samples"])
        for case in result["cases"]
    }
    assert picture.find(f"{SVG}g[@data-chart='grid']") is not None
