"""`tune` for a recorded program, and the one command from a slow program to a faster dataset."""

import json
import re
import sys
import textwrap

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray
from support.tuning import SHORT_SEARCH

COLUMNS = """
    import h5py, sys
    with h5py.File(sys.argv[1]) as file:
        print([float(file["g/table"][:, column].sum()) for column in range(3, 40, 6)], file["other"][0, 0])
    """


@pytest.fixture
def table(chunkbench):
    values = np.random.default_rng(0).poisson(1, (1000, 1000)).astype("f4")
    with h5py.File(chunkbench.folder / "table.h5", "w") as file:
        file.create_dataset("g/table", data=np.tile(values, (3, 1)), chunks=(10, 1000), compression="gzip")
        file.create_dataset("other", data=values, chunks=(10, 1000))


def command(chunkbench, program):
    (chunkbench.folder / "program.py").write_text(textwrap.dedent(program))
    return ["--", sys.executable, "program.py"]


def tune(chunkbench, *arguments, **options):
    ended = chunkbench("tune", *SHORT_SEARCH, "--output", "result.json", *arguments, **options)
    return ended, json.loads((chunkbench.folder / "result.json").read_text())


def write_recording(chunkbench, seconds, reads, **source):
    """Each read is its selection and its seconds."""
    source = {"dataset": "/elsewhere/table.h5", "array": "g/table", "shape": [3000, 1000], "library": "h5py"} | source
    starts = np.cumsum([0] + [took for _, took in reads]).tolist()
    lines = [{"chunkbench_recording": 1, "seconds": seconds}]
    lines += [source | {"selection": index, "start_s": at, "seconds": took} for (index, took), at in zip(reads, starts)]
    (chunkbench.folder / "reads.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return ["--workloads", "trace:reads.jsonl"]


def test_one_command_from_a_slow_program_to_a_faster_dataset(chunkbench, table):
    counting = COLUMNS + "open('runs', 'a').write(sys.argv[1] + ' ')"
    before = (chunkbench.folder / "table.h5").read_bytes()
    ended, result = tune(chunkbench, "table.h5", "--apply", "fast.h5", "--rerun", *command(chunkbench, counting), "{}")
    assert [array["array"] for array in result["advice"]["arrays"]] == ["g/table"]
    assert {(case["reader"], case["workload"].rpartition(":")[0]) for case in result["cases"]} == {
        ("h5py", "window:-1x1")
    }
    with h5py.File(chunkbench.folder / "fast.h5") as fast:
        assert fast["g/table"].chunks[1] < 100 and fast["other"].chunks == (10, 1000)
    runs = (chunkbench.folder / "runs").read_text().split()
    assert runs[0] == "table.h5" and runs[-6:] == ["fast.h5", "table.h5"] * 3
    assert "up to 20 more times" in ended.stderr and len(runs) <= 21
    assert "It printed the same on both" in ended.stdout
    assert (chunkbench.folder / "table.h5").read_bytes() == before
    measured = result["advice"]["measured"]
    [printed] = re.findall(r"runs ([\d.]+)x as fast on it", ended.stdout)
    assert measured["program"] == pytest.approx(float(printed), rel=0.06)
    assert [gain["workload"] for gain in measured["gains"]] == [gain["workload"] for gain in result["advice"]["gains"]]


def test_the_gain_of_the_whole_program_is_bounded_by_its_other_work(chunkbench, table):
    columns = [(f":,{column}", 0.25) for column in (5, 500, 77, 900)]
    _, result = tune(chunkbench, "table.h5", *write_recording(chunkbench, 2.0, columns))
    [reads] = result["advice"]["gains"]
    program = result["advice"]["program"]
    assert reads["gain"] > 5 and program["gain"] == pytest.approx(2 / (1 + 1 / reads["gain"]))
    ended, _ = tune(chunkbench, "table.h5", *write_recording(chunkbench, 50.0, columns))
    assert "Layout is not the problem: opening and reading this dataset took 2%" in ended.stdout


def test_reads_that_are_quick_today_are_not_given_up(chunkbench, table):
    """One column takes as long as 1,000 rows. Chunks of whole columns would make the program far slower."""
    rows = [(f"{row},:", 0.00005) for row in np.random.default_rng(0).integers(0, 3000, 1000)]
    _, result = tune(chunkbench, "table.h5", *write_recording(chunkbench, 0.2, [(":,5", 0.05), *rows]))
    assert len(result["advice"]["gains"]) == 3 and result["advice"]["program"]["gain"] >= 1
    assert int(result["advice"]["arrays"][0]["layout"]["chunks"].split("x")[1]) > 16


def test_the_reader_is_the_programs_own(chunkbench):
    cells = anndata.AnnData(scipy.sparse.random(3000, 1000, 0.05, "csr", "f4", random_state=0))
    cells.write_h5ad(chunkbench.folder / "cells.h5ad")
    genes = "import anndata; cells = anndata.read_h5ad('cells.h5ad', backed='r'); [cells[:, g].X for g in range(6)]"
    _, result = tune(chunkbench, *command(chunkbench, genes))
    assert {case["reader"] for case in result["cases"]} == {"anndata"}
    assert result["advice"]["arrays"][0]["layout"]["encoding"] == "csc"
    lazily = (
        "import anndata; X = anndata.experimental.read_lazy('cells.h5ad').X; X[:, 3].compute(), X[:, 900].compute()"
    )
    _, result = tune(chunkbench, *command(chunkbench, lazily))
    assert ({case["reader"] for case in result["cases"]}, result["spec"]["scheduler"]) == ({"dask"}, "threads")

    field = xarray.Dataset({"t": (("time", "lat", "lon"), np.random.default_rng(0).random((60, 40, 40), "f4"))})
    field.to_zarr(chunkbench.folder / "field.zarr", encoding={"t": {"chunks": (1, 40, 40)}}, consolidated=False)
    series = "import xarray; t = xarray.open_zarr('field.zarr').t; [t[:, at, 4].values for at in (3, 9, 30, 17)]"
    _, result = tune(chunkbench, *command(chunkbench, series))
    assert {(case["reader"], case["read_chunks"]) for case in result["cases"]} == {("xarray", "default")}
    assert int(result["advice"]["arrays"][0]["layout"]["chunks"].split("x")[0]) >= 30


def test_a_larger_layout_is_not_offered_to_a_program_that_would_not_notice_it(chunkbench, table):
    # Half of the time is reading columns, of which any layout by columns leaves next to nothing.
    workloads = write_recording(chunkbench, 12, [(f":,{column}", 1) for column in range(3, 40, 7)])
    ended, result = tune(chunkbench, "table.h5", *workloads)
    assert result["advice"]["program"]["gain"] > 1.8
    assert "faster still" not in ended.stdout


def test_a_first_read_that_fills_a_cache_counts_as_reading(chunkbench, table):
    # No machine decodes the table six times in the 6 ms of the first read.
    columns = [(f":,{column}", 0.006 if column == 3 else 1e-6) for column in range(3, 40, 7)]
    _, result = tune(chunkbench, "table.h5", *write_recording(chunkbench, 0.012, columns))
    assert 1.7 < result["advice"]["program"]["gain"] < 2.01
