"""Exports for other tools' dashboards."""

import json
import re
import subprocess
import sys

import pytest
from support.made_results import case, save, steady


def export(chunkbench, format, *results):
    return json.loads(chunkbench("report", *results, "--format", format).stdout)


def test_bmf_has_measures_in_benchers_units(chunkbench):
    cases = [case("8x8", range(1, 21)), case("9x9", [0.5], requests=None), case("1x1", [1], status="failed")]
    first, second = export(chunkbench, "bmf", save(chunkbench, "r.json", cases)).values()
    assert first == {
        "latency": {"value": 10.5e9, "lower_value": 6e9, "upper_value": 15e9},
        "requests": {"value": 10},
        "bytes-read": {"value": 10_000},
        "objects": {"value": 5},
        "file-size": {"value": 2**20},
    }
    assert second["latency"] == {"value": 0.5e9} and "requests" not in second


def test_github_action_benchmark_gets_unique_names_and_a_range_that_it_parses(chunkbench):
    cases = [case("8x8", range(1, 21), store=store) for store in ("disk1", "disk2", "s3://bench")]
    entries = export(chunkbench, "github-action-benchmark", save(chunkbench, "r.json", cases))
    assert len({entry["name"] for entry in entries}) == len(entries) == 15
    assert all(
        {"name", "unit", "value"} <= set(entry) <= {"name", "unit", "value", "range", "extra"} for entry in entries
    )
    assert (entries[0]["value"], entries[0]["unit"]) == (10_500, "ms")
    assert float(re.fullmatch(r"± (\d.+)", entries[0]["range"])[1]) == 4500


def test_a_name_outlives_a_larger_grid_and_a_moved_store_and_names_a_link(chunkbench):
    small = save(chunkbench, "small.json", [case("8x8", [1], store="/a")])
    large = save(
        chunkbench, "large.json", [case("8x8", [2], store="/b"), case("8x8", [3], store="/b", network="cloud")]
    )
    [name] = export(chunkbench, "bmf", small)
    names = export(chunkbench, "bmf", small, large)
    assert names.pop(name)["latency"]["value"] == 2e9
    assert ["simulated cloud link" in name for name in names] == [True]


@pytest.fixture
def tool(chunkbench):
    def call(*command):
        env = chunkbench.env | {"HOME": str(chunkbench.folder), "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(command, cwd=chunkbench.folder, env=env, text=True, capture_output=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return call


def test_asv_publishes_the_export_and_finds_the_step(chunkbench, tool):
    tool("git", "init", "--initial-branch", "main")
    config = {
        "version": 1,
        "project": "p",
        "repo": ".",
        "branches": ["main"],
        "results_dir": "results",
        "html_dir": "html",
    }
    (chunkbench.folder / "asv.conf.json").write_text(json.dumps(config))
    commits = []
    for number in range(8):
        tool(
            "git", "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "--allow-empty", "-m", str(number)
        )
        commits.append(tool("git", "rev-parse", "HEAD").strip())
        cases = [case("8x8", steady(1 if number < 4 else 2)), case("9x9", [3], status="ok" if number else "failed")]
        result = save(chunkbench, "r.json", cases, git={"commit": commits[-1]}, host={"machine": "../ci runner"})
        chunkbench("report", result, "--format", "asv", "--output", "results")

    asv = [sys.executable, "-m", "asv"]
    tool(*asv, "publish", "--no-pull")
    index = json.loads((chunkbench.folder / "html/index.json").read_text())
    assert list(index["machines"]) == ["ci_runner"] and len(index["benchmarks"]) == 10

    def graph(title):
        [name] = [name for name, benchmark in index["benchmarks"].items() if benchmark["pretty_name"].startswith(title)]
        [file] = chunkbench.folder.glob(f"html/graphs/**/machine-ci_runner/**/{name}.json")
        return name, [value for _, value in json.loads(file.read_text())]

    name, times = graph("time: sum_axis0, zarr3 8x8")
    assert times == [1] * 4 + [2] * 4
    assert graph("requests: sum_axis0, zarr3 8x8")[1] == [10] * 8
    regressions = json.loads((chunkbench.folder / "html/regressions.json").read_text())["regressions"]
    assert [regression[0] for regression in regressions] == [name]
    compared = tool(*asv, "compare", "--machine", "ci_runner", commits[0], commits[-1])
    assert re.search(rf"2\.00 +\| {name}", compared) and "failed" in compared


def test_asv_keeps_what_the_folder_has(chunkbench):
    result = save(chunkbench, "r.json", [case("8x8", [1])], git={"commit": "a" * 40})
    listed = chunkbench.folder / "results/benchmarks.json"
    listed.parent.mkdir()
    listed.write_text('{"version": 2, "gui.time_open": {"name": "gui.time_open"}}')
    chunkbench("report", result, "--format", "asv", "--output", "results")
    assert len(json.loads(listed.read_text())) == 7 and "gui.time_open" in listed.read_text()

    listed.write_text("my notes")
    assert "left alone" in chunkbench("report", result, "--format", "asv", "--output", "results", code=2).stderr
    assert listed.read_text() == "my notes"


def test_asv_needs_a_folder_and_a_commit(chunkbench):
    result = save(chunkbench, "r.json", [case("8x8", [1])])
    assert "--output" in chunkbench("report", result, "--format", "asv", code=2).stderr
    assert "git checkout" in chunkbench("report", result, "--format", "asv", "--output", "results", code=2).stderr
