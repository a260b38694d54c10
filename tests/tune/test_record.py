"""`record` saves the selections that a program asked for, and leaves the program alone."""

import os
import signal
import subprocess
import sys

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray
import zarr
from support.binary import HANG_TIMEOUT_S, ROOT, older_python
from support.recording import record, selections


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    random = np.random.default_rng(0)
    values = random.random((40, 30), "f4")
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("g/a", data=values, chunks=(8, 8))
    zarr.create_array(folder / "a.zarr", name="g/a", data=values, chunks=(8, 8))
    field = xarray.Dataset({"t": (("time", "lat", "lon"), random.random((20, 6, 8), "f4"))})
    field.to_netcdf(folder / "f.nc", encoding={"t": {"chunksizes": (1, 6, 8)}})
    field.to_zarr(folder / "f.zarr", encoding={"t": {"chunks": (1, 6, 8)}}, consolidated=False)
    cells = anndata.AnnData(scipy.sparse.random(2500, 30, 0.1, "csr", "f4", random_state=0))
    cells.write_h5ad(folder / "c.h5ad")
    cells.write_zarr(folder / "c.zarr")
    return folder.resolve()


def test_h5py_zarr_python_and_netcdf4(chunkbench, data):
    reads, ended = record(
        chunkbench,
        data,
        """
        import h5py, netCDF4, numpy as np, zarr
        rows = np.array([1, 5, 9])
        for a in (h5py.File("a.h5")["g/a"], zarr.open("a.zarr", mode="r")["g/a"]):
            a[3], a[-1, 2:9], a[..., np.int64(4)], a[::7, -3:], a[rows, :5], a[np.arange(40) % 19 == 0, :], np.asarray(a)
        rows[:] = 0
        a.oindex[[4, 2], [7, 9]], a.vindex[[4, 2], [7, 9]], a.blocks[1, -1]
        h5py.File("a.h5")["g/a"].read_direct(np.empty((2, 30), "f4"), np.s_[6:8])
        netCDF4.Dataset("f.nc")["t"][:, 3, [1, 4]]
        """,
    )
    both = ["3,:", "39,2:9", ":,4", "0:36:7,27:30", "[1,5,9],0:5", "[0,19,38],:", ":,:"]
    assert selections(reads, data / "a.h5", "g/a") == [*both, "6:8,:"]
    assert selections(reads, data / "a.zarr", "g/a") == [*both, "[2,4],[7,9]", "4,7", "2,9", "8:16,24:30"]
    assert selections(reads, data / "f.nc", "t") == [":,3,[1,4]"]
    assert {read["library"] for read in reads} == {"h5py", "zarr-python", "netCDF4"}
    assert all(read["seconds"] > 0 for read in reads)
    assert "Opening and reading took" in ended.stderr and "opening" in ended.stderr


def test_a_netcdf_axis_may_grow_between_reads(chunkbench, tmp_path):
    reads, _ = record(
        chunkbench,
        tmp_path,
        """
        import netCDF4
        with netCDF4.Dataset("grows.nc", "w") as file:
            file.createDimension("time")
            t = file.createVariable("t", "f4", ["time"])
            t[:3] = 1
            t[1]
            t[3:9] = 2
            t[7], t[-1]
        """,
    )
    assert selections(reads, tmp_path.resolve() / "grows.nc", "t") == ["1", "7", "8"]


def test_xarray_with_and_without_dask(chunkbench, data):
    reads, _ = record(
        chunkbench,
        data,
        """
        import xarray as xr
        for name in ("f.nc", "f.zarr"):
            for chunks in (None, {}):
                t = xr.open_dataset(name, chunks=chunks).t
                t[:, 3, 4].values
                t.isel(time=slice(2, 12)).isel(time=[1, 5], lat=2).values
                t.isel(lat=xr.DataArray([1, 4], dims="p"), lon=xr.DataArray([2, 6], dims="p")).values
            (t - 273).transpose("lon", "lat", "time")[5, 1].mean().compute()
        """,
    )
    asked = [":,3,4", "[3,7],2,:", ":,1,2", ":,4,6"]
    for name in ("f.nc", "f.zarr"):
        assert selections(reads, data / name, "t") == [*asked, *asked, ":,1,5"]
    assert [read.get("dask_chunks") for read in reads[:9]] == [None] * 4 + ["default"] * 5
    assert {read["library"] for read in reads} == {"xarray"}


def test_anndata_backed_lazy_and_in_memory(chunkbench, data):
    reads, _ = record(
        chunkbench,
        data,
        """
        import anndata
        backed = anndata.read_h5ad("c.h5ad", backed="r")
        backed[:, 5].X, backed[[9, 2, 700]].X
        for name in ("c.h5ad", "c.zarr"):
            lazy = anndata.experimental.read_lazy(name)
            lazy.X[:, 7].compute(), lazy[990:1010].X.compute()
        anndata.read_h5ad("c.h5ad")
        """,
    )
    lazy = [":,7", "990:1010,:"]
    assert selections(reads, data / "c.h5ad", "X") == [":,5", "[2,9,700],:", *lazy, ":,:"]
    assert selections(reads, data / "c.zarr", "X") == lazy
    assert not [read for read in reads if read["array"].startswith("X/")]


def test_dask_in_worker_processes(chunkbench, data):
    reads, _ = record(
        chunkbench,
        data,
        """
        import dask, dask.array as da, distributed, zarr

        def row(number):
            return zarr.open("a.zarr", mode="r")["g/a"][number]

        if __name__ == "__main__":
            x = da.from_zarr("a.zarr", component="g/a")
            x[:, 11].compute(scheduler="processes", num_workers=1)
            with distributed.Client(n_workers=1, host="127.0.0.1", dashboard_address=None):
                x[3:30, 2:4].sum().compute()
                # This is not followed through the graph, so the tasks' reads are joined.
                x.blocks[:, 0].compute()
                dask.delayed(row)(17).compute()
        """,
    )
    assert selections(reads, data / "a.zarr", "g/a") == [":,11", "3:30,2:4", ":,0:8", "17,:"]
    assert reads[-1]["process"] > 0


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loader_whose_pool_kills_its_workers(chunkbench, data, method):
    reads, _ = record(
        chunkbench,
        data,
        f"""
        import h5py, multiprocessing

        def load(batch):
            with h5py.File("a.h5") as file:
                return [file["g/a"][row] for row in batch]

        if __name__ == "__main__":
            load([38, 39])
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.map(load, [range(start, start + 4) for start in range(0, 32, 4)], 1)
        """,
    )
    assert sorted(selections(reads, data / "a.h5", "g/a")) == sorted(f"{row},:" for row in [*range(32), 38, 39])
    assert [read["process"] > 0 for read in reads] == [False] * 2 + [True] * 32


def test_the_program_is_left_alone(chunkbench, data):
    (chunkbench.folder / "own").mkdir()
    (chunkbench.folder / "own/sitecustomize.py").write_text("print('own')")
    program = """
        import h5py, pickle, sitecustomize, sys
        print(sys.path, sitecustomize.__file__, input(), h5py.__loader__.__class__)
        print(h5py.File("a.h5")["g/a"][1, 2])
        h5py.File("a.h5")["g/a"][99]
        """
    env = {"PYTHONPATH": "own"}
    (chunkbench.folder / "typed").write_text("typed\n")
    with open(chunkbench.folder / "typed") as typed:
        reads, ended = record(chunkbench, data, program, env=env, code=1, stdin=typed)
    plain = subprocess.run(
        [sys.executable, "program.py"],
        cwd=chunkbench.folder,
        env=chunkbench.env | env,
        input="typed\n",
        text=True,
        capture_output=True,
        check=False,
    )
    assert ended.stdout == plain.stdout and plain.stdout.startswith("own\n")
    assert ended.stderr.startswith(plain.stderr) and "IndexError" in plain.stderr
    assert selections(reads, data / "a.h5", "g/a") == ["1,2"]
    assert plain.stdout.split()[-1] not in (chunkbench.folder / "reads.jsonl").read_text()
    chunkbench("record", "--", sys.executable, "-c", "raise SystemExit(77)", code=77)


def test_an_interrupted_program_is_saved(chunkbench, data):
    program = f"import h5py, time; h5py.File({str(data / 'a.h5')!r})['g/a'][5]; print(flush=True); time.sleep(60)"
    with chunkbench.start("record", "--", sys.executable, "-c", program, start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(timeout=HANG_TIMEOUT_S) == 130
    assert '"selection":"5,:"' in (chunkbench.folder / "reads.jsonl").read_text()


def test_on_the_oldest_python(chunkbench, data):
    reads, _ = record(
        chunkbench, data, "import h5py; h5py.File('a.h5')['g/a'][[1, 4]]", python=older_python("python39")
    )
    assert selections(reads, data / "a.h5", "g/a") == ["[1,4],:"]


def test_no_secret_of_a_url_is_saved(chunkbench, data):
    program = """
        import h5py, io
        class Remote(io.FileIO):
            full_name = "https://user:SECRET@example.org/a.h5?signature=SECRET"
            __repr__ = lambda self: f"<file {self.full_name}>"
        h5py.File(Remote("a.h5"))["g/a"][0]
        """
    reads, ended = record(chunkbench, data, program)
    assert [read["dataset"] for read in reads] == ["https://example.org/a.h5"]
    assert "SECRET" not in (chunkbench.folder / "reads.jsonl").read_text() + ended.stderr


def test_what_cannot_be_recorded_is_said(chunkbench):
    (chunkbench.folder / "notes.txt").write_text("mine")
    refused = chunkbench("record", "--output", "notes.txt", "--", "touch", "ran", code=2)
    assert "is not a recording" in refused.stderr and not (chunkbench.folder / "ran").exists()
    assert "cannot run no-such-program" in chunkbench("record", "--", "no-such-program", code=2).stderr
    assert "without -I" in chunkbench("record", "--", sys.executable, "-I", "-c", "").stderr
    assert "read no array" in chunkbench("record", "--", sys.executable, "-c", "").stderr
    assert "read no array" in chunkbench("tune", "--workloads", "trace:reads.jsonl", code=2).stderr


def test_run_repeats_the_reads_of_the_array_that_a_recording_names(chunkbench, data):
    record(chunkbench, data, "import h5py; a = h5py.File('a.h5')['g/a']; a[3], a[[1, 30], 2:9]")
    result = chunkbench.measure("--workloads", "trace:reads.jsonl", "--in-place")
    assert (result["data"]["input"], result["data"]["array"]) == (str(data / "a.h5"), "g/a")
    assert [case["selected_bytes"] for case in result["cases"]] == [4 * (30 + 2 * 7)]
    other = chunkbench("run", data / "f.nc", "--array", "t", "--workloads", "trace:reads.jsonl", code=2)
    assert "did not read t" in other.stderr


def test_a_recording_of_format_1_opens_however_it_was_saved(chunkbench):
    text = (ROOT / "fixtures/recordings/v1.jsonl").read_text()
    for encoding, end in (("utf-8", "\n"), ("utf-8-sig", "\r\n\r\n"), ("utf-16", "\r\n")):
        (chunkbench.folder / "reads.jsonl").write_bytes(text.replace("\n", end).encode(encoding))
        flags = ["--shape", "400x300", "--chunks", "50x50", "--format", "hdf5", "--workloads", "trace:reads.jsonl"]
        assert {case["selected_bytes"] for case in chunkbench.measure(*flags)["cases"]} == {4 * (400 + 3 * 10)}


def test_a_recording_whose_reads_select_nothing_is_refused(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["X"] = np.ones((20, 10))
    chunkbench("record", "--", sys.executable, "-c", "import h5py; h5py.File('in.h5')['X'][0:0, 7]")
    assert "reads.jsonl" in chunkbench("run", "in.h5", "--workloads", "trace:reads.jsonl", code=2).stderr
