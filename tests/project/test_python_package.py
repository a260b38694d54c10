"""The Python package, on the built binary."""

import gc
import inspect
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from datetime import timedelta

import anndata
import chunkbench as cb
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray
import zarr
from anndata.io import read_elem
from support.binary import BINARY, HANG_TIMEOUT_S, ROOT
from support.made_results import case, save, steady

ONCE = {"repeats": 1, "workloads": "read_all"}


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """The folder for temporary files. The test itself runs in its parent."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    for name, value in {"CHUNKBENCH": BINARY, "PYTHONPATH": ROOT / "python", "TMPDIR": tmp_path / "tmp"}.items():
        monkeypatch.setenv(name, str(value))
    return tmp_path / "tmp"


def counts(name="x.h5"):
    x = np.random.default_rng(0).poisson(1, (60, 40)).astype("f4")
    with h5py.File(name, "w") as file:
        made = file.create_dataset("X", data=x, chunks=(1, 40))
        made.dims[0].label = "time"
        made.dims[1].label = "lat"
    return x


def test_importing_it_loads_no_other_package():
    code = "import sys; before = set(sys.modules); import chunkbench; print(*set(sys.modules) - before)"
    loaded = {name.split(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()}
    assert loaded - sys.stdlib_module_names == {"chunkbench"}


def test_keywords_are_flags(tmp_path, temporary):
    x = counts("-x.h5")
    chunks = [(-1, 8), {"time": 5, "lat": -1}, "7x7"]
    result = cb.run(
        "-x.h5", chunks=chunks, workers=range(1, 3), label="-a b", force=False, timeout=timedelta(0, 9), **ONCE
    )
    samples = result.samples()
    assert set(zip(samples.on_disk_chunks, samples.workers)) == {
        (shape, workers) for shape in ("60x8", "5x40", "7x7", "1x40") for workers in (1, 2)
    }
    assert set(samples.answer_sum) == {x.sum()} and set(samples.zarr_format) == {"n/a"}
    assert "-a b" in repr(result) and result.failures == [] and result.advice is None
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["-x.h5", "tmp"]
    assert cb.run(shape=[30, 20], chunks=(5, 5), format="hdf5", dry_run=True, **ONCE)["result_rows"] == 1


def test_a_result_has_its_rankings_and_outlives_its_file(chunkbench):
    cases = [
        case("8x8", steady(4), current=True),
        case("<b>9x9", steady(1)),
        case("7x7", [], status="failed", reason="<i>"),
    ]
    result = cb.load(save(chunkbench, "r.json", cases))
    os.remove("r.json")
    table = pickle.loads(pickle.dumps(result)).rankings()
    assert list(zip(table.chunks, table.tier)) == [("<b>9x9", 1), ("8x8", 2)]
    assert list(table.loc[0, ["time_s", "ratio", "ratio_low", "ratio_high"]]) == pytest.approx([1, 4, 4, 4])
    assert list(result.rankings(base="chunks=<b>9x9").ratio) == pytest.approx([1, 0.25])
    page = result._repr_html_()
    assert "<td>zarr3 &lt;b&gt;9x9 zstd:3</td>" in page and "<svg" in page and "Failed: &lt;i&gt;" in page
    assert "<b>" not in page
    result.save("again.json")
    assert cb.compare("again.json", result, gate="open")["verdict"] == "regression"
    assert "9x9" in result.view("page.html", no_open=True).read_text()


@pytest.mark.parametrize(
    ("call", "cause", "fix"),
    [
        (lambda: cb.run(codec="zstdd"), "zstdd", "zstd"),
        (lambda: cb.run(chunk=(5, 5)), "'chunk'", "'chunks'"),
        (lambda: cb.run(chunks=[]), "chunks is empty", "give"),
        (lambda: cb.apply("x.h5", "y.h5", codec=["none", "lzf"]), "lzf", ""),
        (lambda: cb.inspect("missing.h5"), "missing.h5", ""),
        (lambda: cb.run([1, 2]), "cannot be a list", "NumPy"),
        (lambda: cb.run(np.array(["a"])), "<U1", "integers or floats"),
        (lambda: cb.run(np.ma.masked_equal([1, 2], 1)), "mask", "filled"),
        (lambda: cb.run(shape=(9, 9), quick=True).rankings(), "saved nothing", "quick"),
        (lambda: cb.run(shape=(9, 9), **ONCE).apply("y.h5"), "generated", "own dataset"),
    ],
)
def test_an_error_has_a_cause_and_a_fix(call, cause, fix, temporary):
    with pytest.raises(cb.Error) as raised:
        call()
    error = pickle.loads(pickle.dumps(raised.value))
    assert cause in error.cause and fix in error.fix and not str(error).startswith("error")
    assert list(temporary.iterdir()) == []


VALUES = np.random.default_rng(1).poisson(0.3, (301, 1000))


@pytest.mark.parametrize(
    "given",
    [
        VALUES.astype(">f8"),
        np.asfortranarray(VALUES.astype("u2"))[::-2],
        VALUES.reshape(1, 1, -1),
        scipy.sparse.csc_matrix(VALUES[:30].astype("f4")),
        scipy.sparse.coo_array(VALUES[:30]),
        scipy.sparse.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(2, 3)),
    ],
    ids=["big-endian", "strided", "long", "csc", "coo", "unsorted"],
)
def test_an_array_in_memory_stands_for_input(given, temporary):
    before = pickle.dumps(given.indices if hasattr(given, "indices") else None)
    written = cb.apply(given, "out.zarr", codec="zstd:1")
    back = zarr.open_group(written.path, mode="r")["X"]
    if scipy.sparse.issparse(given):
        np.testing.assert_array_equal(read_elem(back).toarray(), given.toarray())
    else:
        np.testing.assert_array_equal(back[...], given)
    assert before == pickle.dumps(given.indices if hasattr(given, "indices") else None)
    assert cb.verify(given, written) and not cb.verify(given * 2, written)
    assert list(temporary.iterdir()) == []


def test_a_tuned_array_can_be_applied_until_its_result_is_dropped(temporary):
    result = cb.tune(
        VALUES[:60, :40], workloads=["window:-1x1:2"], reader="native", budget="1s", repeats=8, format="hdf5"
    )
    assert "result.apply(" in repr(result) and "--from" not in repr(result)
    assert "Verified" in repr(result.apply("fast.h5"))
    with h5py.File("fast.h5") as file:
        np.testing.assert_array_equal(file["X"], VALUES[:60, :40])
    del result
    gc.collect()
    assert list(temporary.iterdir()) == []


def test_a_result_finds_its_input_from_another_folder(temporary, monkeypatch):
    counts()
    assert [array["chunks"] for array in cb.inspect("x.h5")["arrays"]] == [[1, 40]]
    result = cb.run("x.h5", chunks=(1, 40), **ONCE)
    monkeypatch.chdir(temporary)
    with h5py.File(result.apply("y.h5", chunks={"lat": 4})) as file:
        assert file["X"].chunks == (1, 4)


def test_a_terminal_gets_progress_and_an_interrupt_cleans_up(tmp_path, temporary):
    code = "import chunkbench, numpy; chunkbench.run(numpy.ones((50, 50)), network='latency=50ms', repeats=1000)"
    ours, theirs = os.openpty()
    with subprocess.Popen([sys.executable, "-c", code], stderr=theirs) as process, open(ours, "rb", 0) as screen:
        os.close(theirs)
        shown = b""
        deadline = time.monotonic() + HANG_TIMEOUT_S
        try:
            while b"of 1,000" not in shown and b"of 1000" not in shown and time.monotonic() < deadline:
                shown += screen.read(4096)
            assert b"\r[" in shown and any(path.name != "tmp" for path in tmp_path.iterdir())
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(timeout=HANG_TIMEOUT_S) == -signal.SIGINT
    assert list(tmp_path.rglob("*")) == [temporary]


@pytest.mark.parametrize("verb", ["run", "tune", "apply", "append", "verify", "inspect"])
def test_a_signature_has_the_flags_of_its_verb(chunkbench, verb):
    flags = re.findall(r"^ {2,6}(?:-\w, )?--([\w-]+)", chunkbench(verb, "--help").stdout, re.MULTILINE)
    parameters = inspect.signature(getattr(cb, verb)).parameters.values()
    keywords = {each.name.rstrip("_").replace("_", "-") for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert keywords - {"command"} == set(flags) - {"help", "json"}


def test_input_may_be_a_list_or_what_a_library_has_opened(tmp_path):
    maps = xarray.Dataset({"rain": (("time", "x"), np.arange(12.0).reshape(4, 3))}, {"time": np.arange(4)})
    paths = [tmp_path / f"{step}.nc" for step in range(4)]
    for step, path in enumerate(paths):
        maps.isel(time=[step]).to_netcdf(path)
    with pytest.raises(cb.Error, match="each=True"):
        cb.inspect(paths)
    cb.tune(paths[:3], concat="time", format="zarr3", reader="native", budget="1s").apply(tmp_path / "all.zarr")
    with xarray.open_dataset(paths[3]) as last:
        cb.append(last, tmp_path / "all.zarr")
    opened = xarray.open_zarr(tmp_path / "all.zarr")
    xarray.testing.assert_identical(opened.load(), maps)
    assert cb.verify(paths, opened, concat="time")
    with pytest.raises(cb.Error, match="cut, joined or changed"):
        cb.inspect(opened.isel(time=[0]))
    assert cb.inspect(zarr.open_array(tmp_path / "all.zarr", path="rain"))["arrays"][0]["shape"] == [4, 3]
    anndata.AnnData(np.ones((5, 2), "f4")).write_h5ad(tmp_path / "cells.h5ad")
    assert cb.inspect(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"), array="X")["arrays"][0]["shape"] == [5, 2]
