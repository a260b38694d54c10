"""Results that the release saved open whole, and still gate a run of the config that made them."""

import json
import shutil

import pytest
from support.release import NOT_IN_CSV, RELEASE, TINY, assert_keeps, assert_keeps_cells, config, runs, saved, table
from support.release_runs import assert_gates, assert_same_run

RESULTS = sorted(path.stem for path in (RELEASE / "results").glob("*.json"))
CONFIGS = sorted(path.stem for path in (RELEASE / "configs").glob("*.toml"))
TUNED = [name for name in CONFIGS if name.startswith("tune")]
# The one on S3 is among the tests that have a server.
RUN = [name for name in CONFIGS if name not in (*TUNED, "s3")]


def saved_table(name):
    return table((RELEASE / name).read_text())


def test_no_sample_is_missing():
    assert len(RESULTS) >= 21 and len(CONFIGS) >= 17 and set(CONFIGS) <= set(RESULTS)


@pytest.mark.parametrize("name", RESULTS)
def test_json_opens_whole(archive, name):
    assert_keeps(runs(saved(f"results/{name}.json")), runs(archive.json(f"report results/{name}.json --format json")))
    assert_keeps_cells(saved_table(f"results/{name}.csv"), table(archive(f"report results/{name}.json --format csv")))


@pytest.mark.parametrize("name", RESULTS)
def test_csv_opens_whole(archive, name):
    assert_keeps_cells(saved_table(f"results/{name}.csv"), table(archive(f"report results/{name}.csv --format csv")))
    opened = runs(archive.json(f"report results/{name}.csv --format json"))
    assert_keeps(runs(saved(f"results/{name}.json")), opened, NOT_IN_CSV)


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_shown(archive, name):
    workload = runs(saved(f"results/{name}.json"))[0]["cases"][0]["workload"]
    assert workload in archive(f"report results/{name}.json --all")
    assert workload in archive(f"report results/{name}.csv --format markdown --all")
    assert "<svg" in archive(f"report results/{name}.json --format svg")


def test_a_folder_stands_for_its_results(archive, cli):
    for name in RESULTS:
        shutil.copy(RELEASE / f"results/{name}.json", cli.folder)
    ids = [run["run_id"] for name in RESULTS for run in runs(saved(f"results/{name}.json"))]
    assert sorted(run["run_id"] for run in cli.json("report . --format json")) == sorted(ids)
    cli("view . --output page.html --no-open")
    assert "<html" in (cli.folder / "page.html").read_text()


def test_the_csv_of_the_dask_chunk_grid_script_opens_whole(archive):
    old = saved_table("reports/script.csv")
    assert len(old[0]) == 31
    assert_keeps_cells(old, table(archive("report reports/script.csv --format csv")))


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_a_history_takes_another_run_and_loses_nothing(cli, suffix):
    shutil.copy(RELEASE / f"results/history.{suffix}", cli.folder)
    cli(f"run {TINY} --repeats 1 --label newest --output history.{suffix} --append")
    if suffix == "json":
        *earlier, newest = cli.load("history.json")
        assert_keeps(saved("results/history.json"), earlier)
    else:
        *earlier, last = table((cli.folder / "history.csv").read_text())
        assert_keeps_cells(saved_table("results/history.csv"), earlier)
        newest = dict(zip(earlier[0], last))
    assert newest["label"] == "newest"


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_a_saved_result_is_replaced_without_append(cli, suffix):
    shutil.copy(RELEASE / f"results/history.{suffix}", cli.folder)
    cli(f"run {TINY} --repeats 1 --label newest --output history.{suffix}")
    assert [run["label"] for run in runs(cli.json(f"report history.{suffix} --format json"))] == ["newest"]


@pytest.mark.parametrize(("name", "form"), [("txt", "table"), ("md", "markdown"), ("svg", "svg")])
def test_a_saved_report_is_replaced(cli, name, form):
    shutil.copy(RELEASE / f"reports/ranking.{name}", cli.folder)
    cli("report", [RELEASE / "results/sampled.json"], f"--format {form} --output ranking.{name}")
    assert "read_all" in (cli.folder / f"ranking.{name}").read_text()


@pytest.mark.parametrize("name", RUN)
def test_a_config_measures_what_it_did_and_its_result_gates_that(project, name):
    new = project.measure(f"run --config configs/{name}.toml --machine example", code=3 if name == "failed" else 0)
    assert_same_run(name, new)
    assert_gates(project, name, code=1 if name == "failed" else 0)


@pytest.mark.parametrize("name", TUNED)
def test_tune_saves_the_fields_that_it_did(project, name):
    old = saved(f"results/{name}.json")
    new = project.measure(f"tune --config configs/{name}.toml --repeats 8")
    assert old.keys() <= new.keys() and new["state"] == "complete"
    assert_keeps({key: old[key] for key in ("format_version", "params", "prices")}, new)
    if "emit" in config(name):
        assert new["advice"]["target"] == config(name)["emit"] and new["advice"]["code"]
    assert new["advice"]["summary"] and all(isinstance(line, str) for line in new["advice"]["summary"])
    recommended = next(case for case in new["cases"] if case["recommended"])
    model = next(case for case in old["cases"] if case["recommended"])
    assert {key for key, value in model.items() if value is not None} <= recommended.keys()
    assert recommended["status"] == "ok" and recommended["samples"][-1]["phase"] == "confirm"
    header, *rows = table(project("report result.json --format csv"))
    assert "recommended" in [row[header.index("role")] for row in rows]


@pytest.mark.parametrize("name", TUNED)
def test_a_tuned_result_gates_a_run_of_its_layouts(project, name):
    """The layouts are named, since a later search may choose others."""
    given = config(name)
    data = [f"--{key}={given[key]}" for key in ("array", "shape", "store", "workers", "workloads") if key in given]
    for case in saved(f"results/{name}.json")["cases"]:
        axes = {key: value for key, value in case["layout"].items() if value} | {"read_chunks": case["read_chunks"]}
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in axes.items()]
        project("run", given.get("input", ""), data, flags, "--repeats 1 --output result.json --append")
    assert_gates(project, name)


def test_a_saved_result_fails_a_run_that_got_worse(project):
    new = project.measure("run --config configs/history.toml")
    for sample in new["cases"][0]["samples"]:
        sample["requests"] *= 2
    project.write("worse.json", json.dumps(new))
    project.write("fewer.json", json.dumps(new | {"cases": new["cases"][1:]}))
    for old in (RELEASE / "results/history.json", RELEASE / "results/history.csv"):
        project("compare", [old], "worse.json", code=1)
        project("compare", [old], "worse.json --threshold 2.5")
        project("compare", [old], "fewer.json", code=1)
