"""What h5py is given and charged for, and the gate between two ways of counting."""

import json

import h5py
import pytest
from support.binary import ROOT
from support.results import having
from support.tuning import FULL_SEARCH

pytestmark = pytest.mark.usefixtures("loopback_only")

RELEASE = ROOT / "fixtures/release-1"
BLOCK = 5 << 20


def test_what_fsspec_reads_ahead_while_opening_counts_as_read(chunkbench):
    flags = ["--shape", "3000x1000", "--format", "hdf5", "--chunks", "100x1000", "--codec", "none", "--reader", "h5py"]
    result = chunkbench.measure(*flags, "--count-requests", "--workloads", "slice:0:10", "read_all")
    first, everything = (case["samples"][0] for case in result["cases"])
    assert result["counting"] == 2 and first["open_requests"] == everything["open_requests"] == 1
    assert (first["requests"], first["bytes_read"]) == (1, BLOCK)
    assert (everything["requests"], everything["bytes_read"]) == (3, result["cases"][1]["stored_bytes"])


def test_h5py_gets_a_page_buffer_on_a_paged_file_and_tune_says_so(chunkbench, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w", fs_strategy="page", fs_page_size=4096) as file:
        file.create_dataset("X", data=[[1.0] * 30] * 40, chunks=(10, 30))
    flags = ["x.h5", "--hdf5-page", "none", "4KiB", "--network", "none", "latency=1ms", "--reader", "h5py", "anndata"]
    cases = having(chunkbench.measure(*flags, "--workloads", "read_all"), "ok")
    assert len(cases) == 8
    for case in cases:
        is_buffered = case["reader"] == "h5py" and case["layout"]["hdf5_page"] != "none"
        assert case["versions"].get("hdf5_page_buffer") == (str(64 << 20) if is_buffered else None)
    tuned = chunkbench(
        "tune",
        "x.h5",
        "--reader",
        "h5py",
        "--codec",
        "none",
        "--chunks",
        "10x30",
        "--workloads",
        "read_all",
        *FULL_SEARCH,
    )
    assert "h5py.File(path, page_buf_size=64 * 2**20)" in tuned.stdout


def verdicts(chunkbench, base, new, code):
    """Those of the counts that are not the same, by reader."""
    found = json.loads(chunkbench("compare", base, new, "--format", "json", code=code).stdout)
    assert not found["failed"] and not found["not_compared"]
    figures = [(case["reader"], name, figure) for case in found["cases"] for name, figure in case["figures"].items()]
    counts = [it for it in figures if it[1] in ("requests", "bytes_read") and it[2]["verdict"] != "same"]
    return {(reader, name): figure["verdict"] for reader, name, figure in counts}


def changed(folder, name, reader, change):
    result = json.loads((folder / name).read_text())
    for case in having(result, "ok"):
        for sample in case["samples"] * (case["reader"] == reader):
            change(sample)
    (folder / "changed.json").write_text(json.dumps(result))
    return "changed.json"


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_against_a_released_baseline_only_the_way_of_counting_is_advice(chunkbench, tmp_path, suffix):
    (tmp_path / "python.toml").write_text((RELEASE / "configs/python.toml").read_text())
    chunkbench("run", "--config", "python.toml", "--output", "new.json")
    (tmp_path / "new.csv").write_text(chunkbench("report", "new.json", "--format", "csv").stdout)
    base = RELEASE / f"results/python.{suffix}"
    advice = {("h5py", "requests"): "advice", ("h5py", "bytes_read"): "advice"}
    assert verdicts(chunkbench, base, f"new.{suffix}", 0) == advice
    assert "Counted in another way" in chunkbench("compare", base, "new.json").stdout

    def more(sample):
        sample["requests"] += 2
        sample["bytes_read"] += 3 * BLOCK

    for reader in ("h5py", "zarr-python"):
        worse = {(reader, "requests"): "regression", (reader, "bytes_read"): "regression"}
        assert verdicts(chunkbench, base, changed(tmp_path, "new.json", reader, more), 1) == advice | worse


def test_fewer_requests_on_shards_are_no_gain_over_the_first_way_and_more_are_a_loss(chunkbench, tmp_path):
    flags = ["--shape", "64x64", "--format", "zarr3", "--chunks", "8x8", "--shards", "32x32", "--workloads", "read_all"]
    new = chunkbench.measure(*flags)
    for counting, factor, verdict, code in [(None, 4, "advice", 0), (2, 4, "better", 0), (None, 0.5, "regression", 1)]:
        base = json.loads(json.dumps({**new, "counting": counting}))
        sample = base["cases"][0]["samples"][0]
        sample["requests"] = int(sample["requests"] * factor)
        (tmp_path / "base.json").write_text(json.dumps(base))
        assert verdicts(chunkbench, "base.json", "result.json", code) == {("native", "requests"): verdict}
