"""Only cases with the same data and the same workload are compared, and a run counts once."""

import csv
import io
import json
import re

import h5py
import numpy as np
import pytest
from support.binary import ROOT
from support.made_results import case, save, steady

TINY = ["--format", "hdf5", "--chunks", "10x10", "--store", "memory", "--repeats", 1]
GENERATED = {"generator": "poisson", "shape": [1000, 800], "dtype": "float32"}
FILE = {"input": "a/cells.h5ad", "array": "X", "shape": [1000, 800], "dtype": "float32"}


def rankings(chunkbench, *results):
    """Each ranking's heading, with its rows."""
    text = chunkbench("report", *results, "--format", "markdown").stdout
    tables = [part.strip().split("\n") for part in text.split("\n### ")[1:] if "\n| " in part]
    return {lines[0]: [line for line in lines if line.startswith("| ")][2:] for lines in tables}


def sizes(chunkbench, *results):
    return sorted(map(len, rankings(chunkbench, *results).values()))


def assert_alike(chunkbench, alike):
    """For a.json and b.json, which have one case each."""
    assert sizes(chunkbench, "a.json", "b.json") == ([2] if alike else [1, 1])
    gate = chunkbench("compare", "a.json", "b.json", code=0 if alike else 2)
    assert alike or "no case in common" in gate.stderr


@pytest.mark.parametrize(
    ("workload", "depends_on"),
    [
        ("sum_axis0", []),
        ("slice:1:2,:", []),
        ("subset_mean", ["slice_obs", "slice_vars"]),
        ("normalize_log1p_slice", ["slice_obs", "slice_vars", "target_sum"]),
        ("scanpy_normalize_log1p", ["slice_vars", "target_sum"]),
        ("window:8x8", ["seed"]),
        ("take:0:5", ["seed"]),
    ],
)
def test_a_workload_is_parted_by_the_settings_that_it_depends_on(chunkbench, workload, depends_on):
    save(chunkbench, "a.json", [case("8x8", [1], workload=workload)])
    for setting in ["seed", "slice_obs", "slice_vars", "target_sum"]:
        save(chunkbench, "b.json", [case("8x8", [33], workload=workload)], params={setting: 7})
        assert_alike(chunkbench, setting not in depends_on)
        headings = " ".join(rankings(chunkbench, "a.json", "b.json"))
        assert (f"({setting.replace('_', '-')} 7)" in headings) == (setting in depends_on)


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ({"data": GENERATED}, {"data": GENERATED, "params": {"seed": 1}}, False),
        ({"data": FILE}, {"data": FILE, "params": {"seed": 1}}, True),
        ({"data": FILE}, {"data": FILE | {"input": "/checkout/cells.h5ad"}}, True),
        ({"data": FILE}, {"data": FILE | {"sampled": "the first 1,000 of 9,000"}}, False),
        ({"data": FILE | {"sampled": "in 8 bands"}}, {"data": FILE | {"sampled": "the first 1,000"}}, False),
    ],
)
def test_data_is_parted_by_its_seed_and_its_sampled_part(chunkbench, first, second, alike):
    save(chunkbench, "a.json", [case("8x8", [1])], **first)
    save(chunkbench, "b.json", [case("8x8", [2])], **second)
    assert_alike(chunkbench, alike)


@pytest.mark.parametrize(("digest", "alike"), [("one", True), ("", True), ("two", False)])
def test_a_digest_tells_data_apart_where_sums_cannot(chunkbench, digest, alike):
    save(chunkbench, "a.json", [case("8x8", [1], digest="one", sample={"answer_sum": "NaN"})])
    save(chunkbench, "b.json", [case("8x8", [2], digest=digest, sample={"answer_sum": "NaN"})])
    assert_alike(chunkbench, alike)


@pytest.mark.parametrize(
    ("folder", "seed", "alike", "suffix"),
    [("b", 0, True, "csv"), ("b", 0, True, "json"), ("b", 1, False, "csv"), ("a", 1, False, "json")],
)
def test_two_files_with_one_name_are_told_by_their_values(chunkbench, tmp_path, folder, seed, alike, suffix):
    for name, place, values in [("a", "a", 0), ("b", folder, seed)]:
        (tmp_path / place).mkdir(exist_ok=True)
        with h5py.File(tmp_path / place / "data.h5", "w") as file:
            file["X"] = np.random.default_rng(values).random((60, 40), dtype="float32")
        flags = ["--in-place", "--workloads", "read_all", "--repeats", 1, "--output", f"{name}.{suffix}"]
        chunkbench("run", f"{place}/data.h5", *flags)
    results = [f"a.{suffix}", f"b.{suffix}"]
    # In place, the store is the file, so each run has a ranking of its own either way.
    title = chunkbench("report", *results).stdout.split("\n")[0]
    assert title.count("data.h5 X") == (1 if alike else 2)
    chunkbench("compare", *results, code=0 if alike else 2)


def test_the_digest_depends_on_the_values_and_on_nothing_else(chunkbench, tmp_path):
    values = np.arange(400, dtype="float32").reshape(20, 20) % 7
    values[3, 3] = np.nan
    digests = []
    for stored, chunks in [(values, None), (values, (3, 7)), (values[::-1], None)]:
        with h5py.File(tmp_path / "data.h5", "w") as file:
            file.create_dataset("X", data=stored, chunks=chunks)
        result = chunkbench.measure("data.h5", *TINY, "--encoding", "dense", "csr", "--workloads", "read_all")
        [digest] = {case["digest"] for case in result["cases"]}
        digests.append(digest)
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(("other", "alike"), [(1000.0001, True), (1000.5, False), ("NaN", False)])
def test_without_a_digest_the_sums_tell_data_apart(chunkbench, other, alike):
    save(chunkbench, "a.json", [case("8x8", [1], sample={"answer_sum": 1000})])
    save(chunkbench, "b.json", [case("8x8", [2], sample={"answer_sum": other})])
    assert_alike(chunkbench, alike)


@pytest.mark.parametrize(("lines", "alike"), [("1\n2\n", True), ("3\n4\n", False), ("1\n", False)])
def test_two_traces_with_one_name_are_told_by_what_they_select(chunkbench, tmp_path, lines, alike):
    for name, text in [("a", "1\n2\n"), ("b", lines)]:
        (tmp_path / "t.txt").write_text(text)
        chunkbench("run", "--shape", "20x500", *TINY, "--workloads", "trace:t.txt", "--output", f"{name}.json")
    assert_alike(chunkbench, alike)


def test_a_gate_neither_blames_nor_passes_a_workload_whose_settings_changed(chunkbench):
    def cases(requests):
        return [case("8x8", [1]), case("8x8", [1], workload="subset_mean", requests=requests)]

    save(chunkbench, "a.json", cases(10))
    done = chunkbench("compare", "a.json", save(chunkbench, "b.json", cases(99), params={"slice_obs": 7}), code=2)
    assert "slice-obs 7" in done.stderr and "missing" not in done.stdout and "Worse" not in done.stdout


def timed(chunks, reader="native", **times):
    return [case(chunks, steady(time), workload=workload, reader=reader) for workload, time in times.items()]


def test_overall_covers_the_workloads_that_all_its_rows_have(chunkbench):
    save(chunkbench, "a.json", timed("1x1", one=1, two=4, heavy=100))
    save(chunkbench, "b.json", timed("2x2", one=8, two=8, light=0.001))
    [(heading, rows)] = [item for item in rankings(chunkbench, "a.json", "b.json").items() if "overall" in item[0]]
    assert heading.endswith(": one and two")
    assert [re.search(r"(\dx\d).*?\| (\S+ s)", row).groups() for row in rows] == [("1x1", "2.00 s"), ("2x2", "8.00 s")]


def test_overall_weighs_every_run_alike(chunkbench):
    for name, chunks, weight in [("a.json", "1x1", 3), ("b.json", "2x2", 1)]:
        save(chunkbench, name, [case(chunks, [16], workload="one", weight=weight), case(chunks, [1], workload="two")])
    heading, rows = next(iter(rankings(chunkbench, "a.json", "b.json").items()))
    assert heading.endswith(": one@3 and two") and len(rows) == 2 and all("8.00 s" in row for row in rows)


def test_readers_are_compared_on_the_workloads_that_both_have(chunkbench):
    save(chunkbench, "a.json", timed("1x1", shared=1, heavy=100))
    save(chunkbench, "b.json", timed("2x2", "h5py", shared=8.5, light=1))
    [sentence] = re.findall("Across readers.*", chunkbench("report", "a.json", "b.json").stdout)
    assert "(shared)" in sentence and "with native has the lowest median at 1.00 s, 8.50x" in sentence


def test_a_run_counts_once_in_the_copy_that_holds_the_most(chunkbench, tmp_path):
    times = [1 + number / 7 for number in range(9)]
    for name, rounds, state in [("early.json", 2, "running"), ("final.json", 9, "complete")]:
        cases = [case("1x1", times[:rounds]), case("2x2", [3.0] * rounds)]
        save(chunkbench, name, cases, run_id="one", state=state, spec={"repeats": "9"})
    text = chunkbench("report", "final.json", "--format", "csv").stdout
    (tmp_path / "final.csv").write_text(text)
    (tmp_path / "rounded.csv").write_text(re.sub(r"(\.\d{5})\d+", r"\1", text))
    (tmp_path / "cut.csv").write_text("".join(text.splitlines(keepends=True)[:5]))
    (tmp_path / "twice.json").write_text(json.dumps([json.loads((tmp_path / "final.json").read_text())] * 2))
    final = chunkbench("report", "final.json", "--format", "json").stdout
    for other in ["early.json", "final.csv", "rounded.csv", "cut.csv", "twice.json"]:
        for results in [(other, "final.json"), ("final.json", other)]:
            assert chunkbench("report", *results, "--format", "json").stdout == final, results
    assert chunkbench("report", ".", "--format", "json").stdout == final


def test_a_csv_that_is_cut_at_the_end_of_any_line_is_noticed(chunkbench, tmp_path):
    cases = [case("1x1", [1, 2]), case("2x2", [], status="skipped"), case("3x3", [1, 2])]
    lines = chunkbench("report", save(chunkbench, "r.json", cases), "--format", "csv").stdout.splitlines(keepends=True)
    for kept in range(2, len(lines) + 1):
        (tmp_path / "cut.csv").write_text("".join(lines[:kept]))
        cut = kept < len(lines)
        (tmp_path / "again.csv").write_text(chunkbench("report", "cut.csv", "--format", "csv").stdout)
        for name in ["cut.csv", "again.csv"]:
            assert ("truncated" in chunkbench("report", name).stderr) == cut
        for sides in [("r.json", "cut.csv"), ("cut.csv", "r.json")]:
            assert ("truncated" in chunkbench("compare", *sides, code=2 if cut else 0).stderr) == cut


@pytest.mark.parametrize(("lost", "noticed"), [(0, False), (1, True), (4, True), (5, True)])
def test_a_cut_csv_that_does_not_state_its_rows_is_noticed_by_its_last_case(chunkbench, tmp_path, lost, noticed):
    cases = [case(chunks, steady(0.01, 5), workload=name) for chunks in ["1x1", "2x2"] for name in ["one", "two"]]
    text = chunkbench("report", save(chunkbench, "r.json", cases), "--format", "csv").stdout
    rows = list(csv.reader(io.StringIO(text)))
    with (tmp_path / "old.csv").open("w") as file:
        csv.writer(file).writerows(row[: rows[0].index("format_version") + 1] for row in rows[: len(rows) - lost])
    assert ("truncated" in chunkbench("report", "old.csv").stderr) == noticed


def test_no_whole_csv_of_the_release_looks_cut(chunkbench):
    saved = sorted((ROOT / "fixtures").rglob("*.csv"))
    assert len(saved) > 20 and [path for path in saved if "truncated" in chunkbench("report", path).stderr] == []


@pytest.mark.parametrize("unbuilt", ["old", "new"])
def test_an_environment_that_cannot_be_built_is_an_error_and_no_regression(chunkbench, unbuilt):
    def side(python, chunks):
        failure = {"status": "failed", "reason": f"cannot build the environment `{python}`: uv failed", "samples": []}
        return case(chunks, steady(1), reader="zarr-python", python=python) | (failure if python == unbuilt else {})

    cases = [side(python, chunks) for python in ["old", "new", "newer"] for chunks in ["1x1", "2x2"]]
    done = chunkbench("compare", save(chunkbench, "r.json", cases, baseline="python=old"), code=2)
    assert f"cannot build the environment `{unbuilt}`" in done.stderr and "regression" not in done.stdout


def test_the_gate_the_ranking_and_the_exports_give_a_case_one_time(chunkbench):
    def paged(page, opening):
        made = case("8x8", [9] * 3 + [1] * 8, format="hdf5", sample={"open_s": opening})
        made["layout"]["hdf5_page"] = page
        for sample in made["samples"][:3]:
            sample["phase"] = "screen"
        return made

    save(chunkbench, "r.json", [paged("none", 0.25), paged("4MiB", 1.5)])
    for text in [chunkbench("report", "r.json"), chunkbench("compare", "r.json", "--base", "hdf5-page=none", code=1)]:
        assert "1.25 s" in text.stdout and "2.50 s" in text.stdout
    exported = json.loads(chunkbench("report", "r.json", "--format", "bmf").stdout)
    assert [measures["latency"]["value"] for measures in exported.values()] == [1.25e9, 2.5e9]


def test_what_was_not_checked_is_saved_warned_of_and_marked(chunkbench):
    save(chunkbench, "r.json", [case("1x1", steady(1)), case("2x2", steady(1), unchecked="=no second decoder")])
    chunkbench("report", "r.json", "--output", "r.csv")
    for name in ["r.json", "r.csv"]:
        done = chunkbench("report", name)
        assert "unchecked in 1 case: =no second decoder" in done.stderr and "2x2 zstd:3 [unchecked]" in done.stdout
        assert "2x2 zstd:3 [unchecked]" in chunkbench("compare", name, "--base", "chunks=1x1").stdout


def test_a_case_names_its_array_and_an_older_one_takes_the_runs(chunkbench, tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["group/rain"] = np.ones((20, 20))
    result = chunkbench.measure("data.h5", "--array", "group/rain", *TINY)
    assert {case["array"] for case in result["cases"]} == {"group/rain"}
    older = chunkbench("report", save(chunkbench, "older.json", [case("1x1", [1])]), "--format", "json")
    assert json.loads(older.stdout)["cases"][0]["array"] == "X"
