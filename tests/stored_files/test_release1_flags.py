"""The flags and exit codes whose effect shows in neither a plan nor a saved result."""

import json
import resource
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import zarr
from support.binary import HANG_TIMEOUT_S
from support.processes import wait_until
from support.release import ENDLESS, RELEASE, TINY, assert_keeps, saved, table

ONCE = f"run {TINY} --repeats 1"
TUNE = "tune --config configs/tune-dense.toml"


def test_the_result_has_a_default_name_and_no_scratch_is_left(cli):
    assert cli(ONCE)
    [file] = cli.files()
    assert file.startswith("chunkbench-") and file.endswith(".json") and cli.load(file)["format_version"] == 1


def test_a_csv_output_has_the_columns_and_the_rows_that_the_plan_gives(cli):
    grid = f"run {TINY} --format hdf5 zarr3 --codec lzf --repeats 3"
    plan = cli.json(grid, "--dry-run")
    assert cli.files() == []
    cli(grid, "--output result.csv")
    header, *rows = table((cli.folder / "result.csv").read_text())
    released = table((RELEASE / "results/dense.csv").read_text())[0]
    assert header[: len(released)] == released
    assert plan["result_rows_exact"] and len(rows) == plan["result_rows"]
    assert {row[header.index("status")] for row in rows} == {"ok", "skipped"}


def test_quick_saves_nothing(cli):
    assert cli("run --quick") and cli.files() == []


def test_a_flag_replaces_the_whole_value_of_a_key(project):
    result = project.measure("run --config configs/history.toml --chunks 8x8 --repeats 1", ["--label", "-a label"])
    assert [(case["layout"]["chunks"], len(case["samples"])) for case in result["cases"]] == [("8x8", 1)]
    assert result["label"] == "-a label"


def test_a_run_records_its_commit(cli):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words]
        return subprocess.run(command, cwd=cli.folder, check=True, capture_output=True, text=True).stdout.strip()

    git("init", "--initial-branch", "trunk")
    git("commit", "--allow-empty", "--no-gpg-sign", "--message", "first")
    recorded = cli.measure(ONCE)["git"]
    assert_keeps({"commit": git("rev-parse", "HEAD"), "branch": "trunk", "dirty": False}, recorded)
    assert recorded["committed_at"][:19] == git("log", "--format=%cI")[:19]


def test_a_work_dir_keeps_copies_that_hold_the_array_as_x(project):
    run = "run inputs/cells.h5ad --array obsm/X_pca --format hdf5 zarr2 zarr3 --chunks 10x2 --workloads read_all"
    run += " --repeats 1 --work-dir kept"
    with h5py.File(project.folder / "inputs/cells.h5ad") as file:
        values = file["obsm/X_pca"][...]
    cases = [case for case in project.measure(run)["cases"] if not case["current"]]
    assert [case["layout"]["format"] for case in cases] == ["hdf5", "zarr2", "zarr3"]
    with h5py.File(project.folder / cases[0]["location"]) as file:
        assert file["X"].chunks == (10, 2) and np.array_equal(file["X"], values)
    for case in cases[1:]:
        array = zarr.open_array(project.folder / case["location"], path="X", mode="r")
        assert array.chunks == (10, 2) and np.array_equal(array[...], values)

    assert {case.get("write_s") for case in project.measure(run)["cases"]} == {None}
    assert all(case["write_s"] > 0 for case in project.measure(run, "--force")["cases"])


def test_ranges_merge_across_the_merge_gap(project):
    def requests(gap):
        result = project.measure(f"run --config configs/link.toml --repeats 1 --merge-gap {gap}")
        return result["cases"][0]["samples"][0]["requests"]

    assert requests("0") > requests("1MiB")


@pytest.mark.parametrize("verb", ["run --repeats 1", "tune --repeats 1 --max-size 1MB"])
def test_flags_reach_the_result(cli, verb):
    flags = """
        --shape 64x48 --seed 5 --format zarr --zarr-format 3 --chunks 16x24 --shards 32x48 --codec gzip:1
        --store bench --network lan --in-flight 3 --cache cold --price-requests 0.5 --price-gb 2
        --reader native --read-chunks 32x48 --workers 3
        --workloads subset_mean@2 --slice-obs 10 --slice-vars 20 --target-sum 30 --label nightly --machine example
    """
    result = cli.measure(verb, flags)
    run = {"label": "nightly", "host": {"machine": "example"}, "prices": {"per_1000_requests": 0.5, "per_gb": 2.0}}
    assert_keeps(run | {"params": {"seed": 5, "slice_obs": 10, "slice_vars": 20, "target_sum": 30.0}}, result)
    case = {"layout": {"format": "zarr3", "chunks": "16x24", "shards": "32x48", "codec": "gzip:1"}, "status": "ok"}
    case |= {"store": "bench", "network": "lan", "in_flight": 3, "cache": "cold", "reader": "native", "workers": 3}
    case |= {"read_chunks": "32x48", "workload": "subset_mean", "weight": 2.0, "result_shape": "20"}
    # A search also times its baseline, which these flags do not narrow.
    assert_keeps(case, next((each for each in result["cases"] if each["recommended"]), result["cases"][0]))


def test_tune_narrows_a_sparse_search_and_adds_to_a_history(project):
    shutil.copy(RELEASE / "results/history.json", project.folder / "result.json")
    layout = "--encoding csc --sparse-chunks 128 --hdf5-page 4KiB --max-size 1MB"
    *earlier, result = project.measure("tune --config configs/tune-sparse.toml", layout, "--repeats 1 --append")
    assert_keeps(saved("results/history.json"), earlier)
    best = next(case for case in result["cases"] if case["recommended"])
    assert_keeps({"format": "hdf5", "encoding": "csc", "sparse_chunks": "128", "hdf5_page": "4KiB"}, best["layout"])


def test_tune_times_the_reader_that_it_is_given(project):
    layout = "--shape 64x48 --format hdf5 --chunks 32x48 --codec none --max-size 1MB --workloads read_all"
    result = project.measure("tune", layout, "--reader h5py --python mine=python3 --repeats 1")
    best = next(case for case in result["cases"] if case["recommended"])
    assert (best["reader"], best["python"]) == ("h5py", "mine")


def test_tune_plans_with_the_size_limit_that_it_is_given(project):
    assert project.json(TUNE, "--max-size 3MB --dry-run")["max_size"] == 3_000_000


@pytest.mark.parametrize("limit", ["--max-objects 1", "--max-size 10", "--max-memory 10"])
def test_tune_refuses_a_limit_that_leaves_no_layout(project, limit):
    project(TUNE, limit, code=2, says=limit.split()[0])


@pytest.mark.parametrize("target", ["anndata", "zarr", "xarray", "h5py", "h5repack"])
def test_tune_advises_for_the_library_that_emit_names(project, target):
    layout = f"--format {'zarr3' if target == 'zarr' else 'hdf5'} --chunks 10x60 --shards none --codec none"
    source = "inputs/climate.zarr --array rain --format zarr2 --chunks 1x6x8 --codec none"
    source = source if target == "xarray" else f"inputs/cells.h5ad {layout}"
    limits = "--max-size 1MB --repeats 1 --reader native --workloads read_all"
    advice = project.measure(f"tune {source} {limits} --emit {target}")["advice"]
    assert advice["target"] == target and advice["code"]


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        ("", "Usage"),
        ("no-such-verb", "no-such-verb"),
        ("run --no-such-flag", "--no-such-flag"),
        ("run --chunks wrong", "`wrong`"),
        ("run missing.h5", "missing.h5"),
        ("run --config missing.toml", "missing.toml"),
        (f"{ONCE} --append", "--append"),
        (f"{ONCE} --store notes.txt", "notes.txt"),
        (f"{ONCE} --output notes.txt", "notes.txt"),
        (f"{ONCE} --format hdf5 --reader libhdf5 --base chunks=1x1", "chunks=1x1"),
        (f"{ONCE} --reader libhdf5", "libhdf5"),
        ("tune missing.h5", "missing.h5"),
        ("inspect notes.txt", "notes.txt"),
        ("inspect missing.h5 --strict", "missing.h5"),
        ("report notes.txt", "notes.txt"),
        ("view notes.txt --no-open", "notes.txt"),
        ("view --no-open --output notes.txt", "notes.txt"),
        ("compare notes.txt", "notes.txt"),
        ("clean notes.txt", "notes.txt"),
        ("completions no-such-shell", "no-such-shell"),
    ],
)
def test_bad_usage_or_input_is_named_and_exits_2_and_changes_nothing(cli, arguments, culprit):
    cli.write("notes.txt", "mine")
    assert cli(arguments, code=2, says=culprit) == ""
    assert cli.files() == ["notes.txt"] and (cli.folder / "notes.txt").read_text() == "mine"


def test_a_result_that_cannot_be_saved_exits_3(cli):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    cli(ONCE, "--store memory --output result.json", code=3, says="result.json", preexec_fn=small_files)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_exits_130_with_its_samples_saved_and_its_scratch_removed(cli, how):
    with cli.start(ENDLESS) as process:
        wait_until((cli.folder / "result.json").exists)
        process.send_signal(how)
        assert process.wait(timeout=HANG_TIMEOUT_S) == 130
    result = cli.load("result.json")
    assert result["state"] == "interrupted" and result["cases"][0]["samples"]
    assert cli.files() == ["result.json"]


def test_clean_removes_what_a_killed_run_left(cli):
    (cli.folder / "bench").mkdir()
    cli.write("bench/notes.txt", "mine")

    def scratch():
        return list(cli.folder.glob("bench/chunkbench-scratch-*/chunkbench-scratch.json"))

    with cli.start(ENDLESS, "--store bench"):
        wait_until((cli.folder / "result.json").exists)
        cli("clean bench")
        assert scratch()
    assert cli.load("result.json")["state"] == "running"
    cli("clean bench --dry-run")
    assert scratch()
    cli("clean bench")
    assert [path.name for path in (cli.folder / "bench").iterdir()] == ["notes.txt"]


def test_inspect_lists_on_standard_output_and_warns_on_standard_error(archive):
    with archive.start("inspect inputs/bad.zarr --array tiny-chunks --strict") as process:
        stdout, stderr = process.communicate(timeout=HANG_TIMEOUT_S)
    assert process.returncode == 1 and "1x1000" in stdout and "tiny-chunks" in stderr


def test_report_takes_its_format_from_the_name_of_the_output(cli):
    result = [RELEASE / "results/link.json"]
    for suffix, form in [("json", "json"), ("csv", "csv"), ("md", "markdown"), ("svg", "svg")]:
        assert cli("report", result, f"--output out.{suffix}") == ""
        assert (cli.folder / f"out.{suffix}").read_text() == cli("report", result, f"--format {form}")
    assert ElementTree.parse(cli.folder / "out.svg").getroot().tag == "{http://www.w3.org/2000/svg}svg"


def test_report_base_replaces_the_baseline(archive):
    header, *rows = table(archive("report results/link.json --base chunks=256x16 --format csv"))
    assert {row[header.index("baseline")] for row in rows} == {"chunks=256x16"}


def test_report_all_keeps_every_row(cli):
    result = saved("results/history.json")[0]
    case = result["cases"][0]
    shapes = [f"{rows}x192" for rows in range(100, 200)]
    result["cases"] = [case | {"layout": case["layout"] | {"chunks": shape}} for shape in shapes]
    cli.write("long.json", json.dumps(result))
    for form in ("table", "markdown"):
        shown = cli(f"report long.json --all --format {form}")
        assert [shape for shape in shapes if shape not in shown] == []


def test_view_writes_its_page_where_it_is_told_and_opens_it_unless_it_is_told_not_to(cli):
    shutil.copy(RELEASE / "results/link.json", cli.folder)
    cli.write("browser", '#!/bin/sh\necho "$1" >> opened.txt\n')
    (cli.folder / "browser").chmod(0o755)
    env = {"BROWSER": str(cli.folder / "browser")}
    opened = cli.folder / "opened.txt"
    cli("view --no-open", env=env)
    cli("view link.json --output site/ --no-open", env=env)
    cli("view link.json --output page.html", env=env)
    for page in ("chunkbench-view.html", "site/index.html", "page.html"):
        assert "<html" in (cli.folder / page).read_text()
    [line] = wait_until(lambda: opened.exists() and opened.read_text().splitlines())
    assert line.endswith("page.html")


def gate(cli, name, slowdown=1, rounds=8):
    """Writes the release's gate of two environments, with times that leave no doubt."""
    result = saved("results/gate.json")
    for case in result["cases"]:
        seconds = 0.01 * (slowdown if case["python"] == "new" else 1)
        case["samples"] = [sample | {"elapsed_s": seconds} for sample in case["samples"][:rounds]]
    cli.write(name, json.dumps(result))


def test_compare_gates_time_within_a_run(cli):
    gate(cli, "same.json", 1.05)
    gate(cli, "slow.json", 1.5)
    gate(cli, "short.json", 1.5, rounds=3)
    assert cli("compare same.json")
    assert cli("compare slow.json", code=1) != cli("compare slow.json --format markdown", code=1)
    cli("compare same.json --threshold 1.02", code=1)
    cli("compare slow.json --threshold 1.6")
    cli("compare slow.json --base python=new")
    cli("compare short.json", code=2, says="rounds")


def test_compare_gates_time_between_runs_only_if_it_is_asked_to(cli):
    gate(cli, "base.json")
    gate(cli, "slow.json", 1.5)
    cli.write("slow.json", json.dumps(cli.load("slow.json") | {"run_id": "another"}))
    cli("compare base.json slow.json")
    cli("compare base.json slow.json --gate-time", code=1)
