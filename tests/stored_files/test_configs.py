"""Config files and traces, clean and as people save them."""

import json

import h5py
import numpy as np
import pytest
from support.binary import ROOT

CONFIG = ROOT / "fixtures/configs/v1.toml"
TRACE = ROOT / "fixtures/configs/v1-trace.txt"
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "latin-1": lambda text: f"# größe\n{text}".encode("latin-1"),
    "blank lines": lambda text: text.replace("\n", " \n\t\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


def cases(chunkbench, *args):
    return json.loads(chunkbench("run", *args, "--dry-run").stdout)["cases"]


def test_the_config_of_version_1_opens(chunkbench):
    result = chunkbench.measure("--config", CONFIG, "--repeats", 2)
    assert (result["label"], result["params"]["seed"]) == ("rows against columns", 7)
    # Two chunks in HDF5, and in Zarr with and without shards, under three workloads.
    assert [case["status"] for case in result["cases"]] == ["ok"] * (2 + 2 * 2) * 3
    assert {case["layout"]["chunks"] for case in result["cases"]} == {"10x120", "200x8"}


def test_flags_win_and_replace_a_whole_axis(chunkbench):
    found = cases(chunkbench, "--chunks", "5x5", "--config", CONFIG, "--formats", "zarr2")
    assert {(case["format"], case["chunks"], case["codec"]) for case in found} == {("zarr2", "5x5", "zstd:3")}


@pytest.mark.parametrize("save", [*SAVED.values(), lambda text: text.replace("shape", "SHAPE").encode()])
def test_a_config_reads_however_it_was_saved(chunkbench, tmp_path, save):
    (tmp_path / "saved.toml").write_bytes(save(CONFIG.read_text()))
    (tmp_path / TRACE.name).symlink_to(TRACE)
    found = cases(chunkbench, "--config", "saved.toml")
    assert found == cases(chunkbench, "--config", CONFIG)
    assert len(found) == 18 and {case["chunks"] for case in found} == {"10x120", "200x8"}


def test_a_trace_gives_numpys_sum_however_it_was_saved(chunkbench, tmp_path):
    x = np.random.default_rng(0).integers(0, 100, (200, 120))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"] = x
    for number, save in enumerate(SAVED.values()):
        (tmp_path / f"{number}.txt").write_bytes(save(TRACE.read_text()))
    rows = chunkbench.rows(
        "a.h5", "--in-place", "--workloads", *[f"trace:{number}.txt" for number in range(len(SAVED))]
    )
    parts = [x[0:10, :], x[17, 5:50], x[:, 3], x[-5:, ::2], x[[1, 4, 150], 10:20]]
    assert [float(row["answer_sum"]) for row in rows] == [sum(part.sum() for part in parts)] * len(SAVED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('seed = 1\nchunk = "5x5"', "bad.toml: line 2: unknown key `chunk`\n  did you mean `chunks`?"),
        ("chunks = “5x5”", "straight quotes"),
        ('codec = "zstd"\ncodecs = "none"', "line 2: `codec` is set twice"),
        ('\nchunks = "0x5"', "line 2: chunks: `0x5`"),
        ('quick = "maybe"', "write quick = true"),
        ("[run]\nseed = 1", "line 1: unknown key `run`"),
        ("", "holds no setting"),
        ('budget = "1s"', "a setting of `tune`"),
    ],
)
def test_a_bad_config_names_its_line(chunkbench, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    assert message in chunkbench("run", "--config", "bad.toml", code=2).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [("rows,columns\n0,0", "line 1"), ("0,0\n\n500,0", "line 3"), ("0,0,0", "line 1"), ("# empty", "no value")],
)
def test_a_bad_trace_names_its_line(chunkbench, tmp_path, text, message):
    (tmp_path / "bad.txt").write_text(text)
    assert message in chunkbench("run", "--shape", "9x9", "--workloads", "trace:bad.txt", code=2).stderr
