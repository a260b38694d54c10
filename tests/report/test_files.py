"""Results as files: CSV and JSON out and in, as people save them, and damaged."""

import csv
import io
import json
import random
import re
import stat

import pytest
from support.made_results import case, run, save, steady

OURS = """dtype format codec encoding sparse_chunks hdf5_page store network in_flight cache reader python run_id label
phase weight baseline retries cache_reached fallback basis location open_s open_requests requests bytes_read objects
write_s peak_rss_mb answer_sum status reason role"""


@pytest.fixture
def result(chunkbench):
    """A result with something of everything that a ranking depends on."""
    cases = [
        case(chunks, steady(time * slower), workload=workload, weight=weight, store=store, read_chunks="-1x64", **role)
        for store, slower in [("-folder", 1), ("s3://b", 3)]
        for workload, weight in [("sum_axis0", 3), ("slice:1:2,:", 0.5)]
        for chunks, time, role in [("8x8", 0.25, {}), ("9x9", 0.125, {"current": True, "recommended": True})]
    ]
    cases += [case("2x2", [0.5] * 3, store="-folder", read_chunks="-1x64", basis="scaled", sample={"phase": "screen"})]
    cases += [case("3x3", [1], status="failed", reason='=1+1, "so"'), case("4x4", [], status="skipped", reason="é")]
    advice = {"summary": ["Keep it."], "target": "zarr", "code": "a = 1\nb = 2"}
    fields = {"label": "@nightly", "notes": ["busy"], "advice": advice, "git": {"commit": "abc", "branch": "+x"}}
    return save(chunkbench, "r.json", cases, state="interrupted", prices={"per_gb": 0.09}, **fields)


def table_of(chunkbench, result):
    return list(csv.reader(io.StringIO(chunkbench("report", result, "--format", "csv").stdout)))


def written(table, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(table)
    return out.getvalue()


def said(chunkbench, *results):
    done = chunkbench("report", *results)
    # Two reports that rank nothing would agree too.
    assert re.search(r"^ +\S* +(hdf5|zarr\d?) .* [\d.]+ m?s\b", done.stdout, re.MULTILINE), done.stdout
    return done.stdout, done.stderr


def test_the_scripts_csv_comes_back_cell_for_cell(chunkbench, real):
    theirs = list(csv.reader((real / "dask_chunk_grid.csv").read_text().splitlines()))
    ours = table_of(chunkbench, real / "dask_chunk_grid.csv")
    assert [row[:31] for row in ours] == theirs
    assert ours[0][31:64] == OURS.split()
    assert "[unpaired]" in said(chunkbench, real / "dask_chunk_grid.csv")[0]


def test_what_was_not_measured_is_empty(chunkbench, result):
    head, *body = table_of(chunkbench, result)
    rows = [dict(zip(head, row)) for row in body]
    assert [(row["status"], row["elapsed_s"]) for row in rows[-3:]] == [("ok", "1"), ("failed", ""), ("skipped", "")]
    assert (rows[0]["peak_rss_mb"], rows[0]["zarr_version"], rows[0]["zarr_shards"]) == ("", "", "default")
    assert (rows[0]["dask_chunks_arg"], rows[0]["store"], rows[-2]["reason"]) == ("-1x64", "'-folder", '\'=1+1, "so"')


@pytest.mark.parametrize("label", ["=1+1", "+a", "-1x64", "@a", "'=a", "'a", "\t=a", " =a", 'a,"b"\nc'])
def test_users_text_stays_text_and_reads_back(chunkbench, label):
    head, row = table_of(chunkbench, save(chunkbench, "r.json", [case("8x8", [1])], label=label))
    assert row[head.index("label")].lstrip()[0] not in "=+-@"
    chunkbench("report", "r.json", "--output", "r.csv")
    assert json.loads(chunkbench("report", "r.csv", "--format", "json").stdout)["label"] == label


def decimal_commas(table):
    return [[cell.replace(".", ",") if cell.replace(".", "").isdigit() else cell for cell in row] for row in table]


def shuffled(items):
    return random.Random(1).sample(items, len(items))


SAVED_AGAIN = {
    "as it is": lambda table: written(table).encode(),
    "BOM": lambda table: written(table).encode("utf-8-sig"),
    "Latin-1 with CR": lambda table: written(table, lineterminator="\r").encode("latin-1"),
    "UTF-16 with tabs": lambda table: written(table, delimiter="\t").encode("utf-16"),
    "semicolons": lambda table: ("sep=;\n" + written(decimal_commas(table), delimiter=";")).encode(),
    "quoted decimal commas": lambda table: written(decimal_commas(table)).encode(),
    "columns reordered": lambda table: written(map(shuffled, table)).encode(),
    "rows sorted": lambda table: written([table[0], *shuffled(table[1:])]).encode(),
    "title and blank rows": lambda table: written([["My run"], [], *table[:9], [""] * 5, *table[9:], []]).encode(),
    "capitals": lambda table: (
        written([[name.upper() for name in table[0]], *table[1:]]).replace("True", "WAHR").encode()
    ),
    "an index column": lambda table: written([number or "", *row] for number, row in enumerate(table)).encode(),
    "pasted twice": lambda table: written(table + table).encode(),
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_csv_says_what_its_json_says_however_it_was_saved(chunkbench, result, form):
    (chunkbench.folder / "saved.csv").write_bytes(SAVED_AGAIN[form](table_of(chunkbench, result)))
    assert said(chunkbench, "saved.csv") == said(chunkbench, result)


@pytest.mark.parametrize("format", ["json", "csv"])
def test_several_runs_share_one_file(chunkbench, result, format):
    other = save(chunkbench, "other.json", [case("7x7", steady(1), store="s3://b")])
    chunkbench("report", result, other, "--output", f"both.{format}")
    assert said(chunkbench, f"both.{format}") == said(chunkbench, result, other)


def with_time(seconds):
    return json.dumps(run([case("8x8", [seconds])]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (with_time(1)[:200], "truncated"),
        ('{"format_version": 2, "cases": {"of": "another form"}}', "newer"),
        ('{"zarr_format": 3}', "not a chunkbench result"),
        ("[1, 2]", "not a chunkbench result"),
        ("[]", "not a chunkbench result"),
        ("a,b\n1,2\n", "not a chunkbench result"),
        ("\x89HDF\r\n\x1a\n\0\0", "binary"),
        ('{"format_version": 1, "cases": [], "spec": {"a":' + "[" * 10_000 + "]" * 10_000 + "}}", "nested"),
        ("[" + "{}," * 2_000_001 + "{}]", "more than 2,000,000"),
        (with_time(-1), "elapsed_s of round 0 cannot be -1"),
        (with_time(0), "elapsed_s of round 0 cannot be 0"),
        (with_time(float("nan")), "damaged"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_named_with_its_cause(chunkbench, content, cause):
    (chunkbench.folder / "bad.json").write_text(content)
    error = chunkbench("report", "bad.json", code=2).stderr
    assert "bad.json" in error and cause in error


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("elapsed_s", "0,25", "line 3: elapsed_s is `0,25`"),
        ("elapsed_s", "inf", "line 3: elapsed_s is `inf`"),
        ("elapsed_s", "", "line 3: elapsed_s is empty"),
        ("dask_chunks_arg", "#NAME?", "line 3: dask_chunks_arg is `#NAME?`"),
        ("workload", "sum_axis0.", "line 3: case 0 has another"),
        ("repeat", "0", "round 0 has two different times"),
        ("format_version", "2", "newer"),
    ],
)
def test_a_bad_cell_is_named(chunkbench, result, column, cell, cause):
    table = table_of(chunkbench, result)
    table[2][table[0].index(column)] = cell
    (chunkbench.folder / "bad.csv").write_text(written(table))
    assert cause in chunkbench("report", "bad.csv", code=2).stderr


def test_a_cut_csv_is_refused(chunkbench, result):
    (chunkbench.folder / "cut.csv").write_text(written(table_of(chunkbench, result))[:-100])
    assert "truncated" in chunkbench("report", "cut.csv", code=2).stderr


def test_a_huge_file_is_refused_unread(chunkbench):
    with (chunkbench.folder / "huge.json").open("w") as file:
        file.write(with_time(1) + " " * 100_000)
        file.truncate(1 << 40)
    assert "at most 512 MiB" in chunkbench("report", "huge.json", code=2).stderr


def test_a_folder_skips_what_is_damaged_and_counts_a_run_once(chunkbench):
    save(chunkbench, "runs/a.json", [case("8x8", [1])])
    chunkbench("report", "runs/a.json", "--output", "runs/a.csv")
    (chunkbench.folder / "runs/b.json").write_text("{")
    (chunkbench.folder / "runs/notes.txt").write_text("hello")
    out, errors = said(chunkbench, "runs")
    assert out == said(chunkbench, "runs/a.json")[0]
    assert errors.count("skipped") == 1 and "runs/b.json" in errors
    assert "holds no result" in chunkbench("report", ".", code=2).stderr


@pytest.mark.parametrize("format", ["table", "csv", "json", "markdown", "svg", "bmf", "github-action-benchmark"])
def test_output_replaces_only_its_own_kind(chunkbench, result, format):
    out = chunkbench.folder / "new/out"
    for _ in range(2):
        chunkbench("report", result, "--format", format, "--output", out, umask=0o022)
    assert out.read_text() == chunkbench("report", result, "--format", format).stdout
    assert "9x9" in out.read_text()
    assert stat.S_IMODE(out.stat().st_mode) == 0o644 and list(out.parent.iterdir()) == [out]
    ours = out.read_text()
    chunkbench("report", result, "--format", "csv" if format == "json" else "json", "--output", out, code=2)
    assert out.read_text() == ours
    for theirs in ["# Notes", "<svg/>", '{"a": 1}', "a,b\n1,2"]:
        out.write_text(theirs)
        assert "left alone" in chunkbench("report", result, "--format", format, "--output", out, code=2).stderr
        assert out.read_text() == theirs


def test_output_never_replaces_an_input(chunkbench, result):
    before = (chunkbench.folder / result).read_bytes()
    (chunkbench.folder / "link.json").symlink_to(result)
    for source, target in [(result, result), (result, "link.json"), (".", result)]:
        assert "one of the inputs" in chunkbench("report", source, "--output", target, code=2).stderr
    assert (chunkbench.folder / result).read_bytes() == before
