"""Real runs of the user's program choose the layout. The programs sleep, so that no noise could change the choice."""

import json
import sys

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from support.files import names
from support.tuning import FULL_SEARCH

TWO_LAYOUTS = ["--chunks", "10x-1", "-1x4", "--codec", "gzip:1", "--reader", "native", *FULL_SEARCH]


@pytest.fixture
def table(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        values = np.random.default_rng(0).integers(0, 99, (600, 500)).astype("f4")
        file.create_dataset("X", data=values, chunks=(10, 500), compression="gzip", compression_opts=1)


def tune(chunkbench, dataset, *arguments):
    said = chunkbench("tune", dataset, "--output", "result.json", *arguments).stdout
    return said, json.loads((chunkbench.folder / "result.json").read_text())["advice"]


def test_a_program_that_cannot_be_recorded_is_timed_itself(chunkbench, table, tmp_path):
    script = 'h5dump -d /X -s 0,3 -c 2,1 "$0"; h5dump -p -H "$0" | grep -q "CHUNKED ( 600" || sleep 0.4'
    command = ["--", "sh", "-c", script, "{}"]
    assert "--rerun" in chunkbench("tune", "in.h5", *TWO_LAYOUTS, *command, code=2).stderr
    assert "--budget" in chunkbench("tune", "in.h5", "--rerun", "--budget", "1s", *command, code=2).stderr

    said, advice = tune(chunkbench, "in.h5", *TWO_LAYOUTS, "--rerun", "--apply", "out.h5", *command)
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["X"].chunks == (600, 4)
    assert advice["program"]["was_run"] and advice["program"]["gain"] > 1.5
    assert "It printed the same on both" in said
    assert names(tmp_path) == ["in.h5", "out.h5", "result.json"]


def test_a_layout_that_reads_faster_is_not_advised_if_the_program_gets_slower(chunkbench, table):
    program = """
import sys, time, h5py
X = h5py.File(sys.argv[1])["X"]
print([X[:, column].sum() for column in (3, 90, 250, 411)])
time.sleep(600 * (X.chunks[1] == 4))"""
    command = ["--", sys.executable, "-c", program, "{}"]
    said, advice = tune(chunkbench, "in.h5", *TWO_LAYOUTS, "--apply", "out.h5", *command)
    assert advice["arrays"][0]["kept"] and "nothing was written" in said
    assert "your program was timed on copies" in " ".join(said.split())


def test_an_encoding_that_changes_the_programs_answer_is_ruled_out(chunkbench, tmp_path):
    anndata.AnnData(scipy.sparse.random(3000, 1000, 0.05, "csr", "f4", rng=0)).write_h5ad(tmp_path / "cells.h5ad")
    program = """
import sys, h5py
print(len(h5py.File(sys.argv[1])["X/indptr"]) - 1, "cells")"""
    flags = ["--encoding", "csr", "csc", "--sparse-chunks", 4096, "--codec", "none", "--workloads", "window:-1x1:4"]
    said, advice = tune(
        chunkbench, "cells.h5ad", *flags, *FULL_SEARCH, "--rerun", "--", sys.executable, "-c", program, "{}"
    )
    assert advice["arrays"][0]["layout"]["encoding"] == "csr"
    assert '"1000 cells" in place of "3000 cells"' in " ".join(said.split())

    flags.remove("csr")
    said, _ = tune(chunkbench, "cells.h5ad", *flags, *FULL_SEARCH, "--rerun", "--", sys.executable, "-c", program, "{}")
    assert "Your program must be changed first" in " ".join(said.split())


def test_a_layout_is_not_cleared_on_reads_that_were_not_seen(chunkbench, table, tmp_path):
    source = {"dataset": str(tmp_path / "in.h5"), "array": "X", "shape": [600, 500], "library": "h5py"}
    run = {"chunkbench_recording": 1, "seconds": 9, "read_bytes": 1 << 30, "unexplained_bytes": 1 << 30}
    read = source | {"selection": "0,0", "start_s": 0, "seconds": 0.001}
    (tmp_path / "reads.jsonl").write_text(f"{json.dumps(run)}\n{json.dumps(read)}")
    said, advice = tune(chunkbench, "in.h5", *TWO_LAYOUTS, "--workloads", "trace:reads.jsonl")
    assert "not the problem" not in said and "program" not in advice
    assert "1.00 GiB that the recording does not show" in " ".join(said.split()) and "--rerun" in said


def test_tensorstore_is_recorded_while_side_effects_are_watched(chunkbench, tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=np.ones((64, 64), "f4"), chunks=(1, 64))
    program = """
import sys, tensorstore
array = tensorstore.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": sys.argv[1]}}).result()
print([array[:, column].read().result().sum() for column in (3, 20, 41)])"""
    _, advice = tune(chunkbench, "in.zarr", "--budget", "2s", "--", sys.executable, "-c", program, "{}")
    assert any("-1x1" in gain["workload"] for gain in advice["gains"])
