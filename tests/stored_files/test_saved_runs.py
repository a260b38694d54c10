"""Results of real runs: as they are saved, and as earlier releases saved them."""

import csv
import json
import re
import resource
import signal

import pytest
from support.binary import ROOT

SAVED = ROOT / "fixtures/results"
GRID = ["--shape", "64x64", "--format", "hdf5", "zarr3", "--chunks", "8x8", "32x32", "--store", "memory"]
TINY = ["--shape", "16x16", "--format", "zarr3", "--chunks", "8x8", "--workloads", "read_all", "--store", "memory"]


def test_json_and_csv_give_the_same_ranking(chunkbench):
    flags = ["--network", "none", "latency=1ms", "--workloads", "sum_axis0@3", "window:1x-1:2", "--repeats", 8]
    printed = chunkbench("run", *GRID, *flags, "--all", "--output", "r.json").stdout
    chunkbench("report", "r.json", "--output", "r.csv")
    from_json = chunkbench("report", "r.json")
    from_csv = chunkbench("report", "r.csv")
    assert (from_csv.stdout, from_csv.stderr) == (from_json.stdout, from_json.stderr)
    assert from_json.stdout in printed and len(re.findall(r"^  \d +(hdf5|zarr3)", printed, re.MULTILINE)) == 24


@pytest.mark.parametrize("output", ["r.json", "r.csv"])
def test_runs_that_share_an_output_all_end_up_in_it(chunkbench, output):
    flags = ["--repeats", 5, "--output", output, "--append"]
    for process in [chunkbench.start("run", *TINY, *flags, "--label", label) for label in "abc"]:
        process.communicate()
        assert process.returncode == 0
    runs = json.loads(chunkbench("report", output, "--format", "json").stdout)
    assert sorted((run["label"], len(run["cases"][0]["samples"])) for run in runs) == [("a", 5), ("b", 5), ("c", 5)]


def test_a_write_that_fails_midway_leaves_the_earlier_result_whole(chunkbench):
    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    chunkbench("report", SAVED / "v1.csv", "--output", "result.json")
    before = (chunkbench.folder / "result.json").read_bytes()
    done = chunkbench("report", SAVED / "v1.json", "--output", "result.json", preexec_fn=no_room, code=2)
    assert "cannot write result.json" in done.stderr
    assert [path.read_bytes() for path in chunkbench.folder.iterdir()] == [before]


def holds(whole, part):
    """Whether `whole` has all that `part` has. Later releases may add keys."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_json_of_version_1_opens_whole(chunkbench):
    opened = json.loads(chunkbench("report", SAVED / "v1.json", "--format", "json").stdout)
    assert holds(opened, json.loads((SAVED / "v1.json").read_text()))


@pytest.mark.parametrize("source", ["v1.json", "v1.csv"])
def test_csv_of_version_1_keeps_its_columns_and_cells(chunkbench, source):
    saved = list(csv.reader((SAVED / "v1.csv").read_text().splitlines()))
    written = csv.reader(chunkbench("report", SAVED / source, "--format", "csv").stdout.splitlines())
    assert [row[: len(saved[0])] for row in written] == saved


def test_the_manual_names_every_column(chunkbench):
    manual = (ROOT / "docs/results.md").read_text()
    columns = chunkbench("report", SAVED / "v1.json", "--format", "csv").stdout.splitlines()[0].split(",")
    assert "elapsed_s" in columns and [name for name in columns if f"`{name}`" not in manual] == []
