"""The exact check: one wrong value fails a case, and no odd value fails a right reader."""

import signal
import time

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
import scipy.sparse
import zarr
from support.arrays import write_sparse
from support.binary import HANG_TIMEOUT_S
from support.files import write
from support.processes import wait_until
from support.python_readers import run_in_every_python
from support.results import having

pytestmark = pytest.mark.usefixtures("loopback_only")

FILL = 9.96921e36
WORKLOADS = ["read_all", "sum_axis0", "subset_mean", "scanpy_normalize_log1p", "window:9x7:3", "take:1:5"]
# It loads all values of a dense or sparse X into `x`, and returns what CHANGE leaves there.
READER = """
import pathlib, h5py, numpy as np

def open_array(location, array):
    with h5py.File(location) as file:
        x = file[array]
        if isinstance(x, h5py.Group):
            import scipy.sparse
            parts = (x["data"][...], x["indices"][...], x["indptr"][...])
            x = scipy.sparse.csr_matrix(parts, shape=x.attrs["shape"]).toarray()
        x = x[...]
    CHANGE
    return x
"""
# Each leaves all sums, or at least the total, as they were.
FAULTS = {
    "value": "x[i, j] = np.nextafter(x[i, j], np.inf)",
    "swap": "x[[i, i + 1], j] = x[[i + 1, i], j]",
    "shift": "x[i] = np.roll(x[i], 1)",
    "transposed": "x[:8, :8] = x[:8, :8].T.copy()",
    "upside_down": "x = x[::-1]",
    "lost_precision": "x = x.astype('f4')",
}


def reader(folder, name, change):
    write(folder / f"{name}.py", READER.replace("CHANGE", change))
    return f"python:{name}.py"


def save(path, x, **options):
    with h5py.File(path, "w") as file:
        if scipy.sparse.issparse(x):
            write_sparse(file.create_group("X"), x)
        else:
            file.create_dataset("X", data=x, chunks=(8, 8), **options)
    return path


def temperatures(seed=0, dtype="f8"):
    return np.random.default_rng(seed).uniform(250, 300, (24, 16)).astype(dtype)


def all_pass(result):
    assert not having(result, "failed") and having(result, "ok")
    return {case["reader"] for case in having(result, "ok")}


@pytest.mark.parametrize(("seed", "sparse", "nan"), [(0, False, False), (1, False, True), (3, True, True)])
def test_every_planted_fault_is_caught(chunkbench, tmp_path, seed, sparse, nan):
    random = np.random.default_rng(seed)
    x = temperatures(seed)
    i, j = random.integers(1, 15, 2)
    x[random.random(x.shape) < 0.6 * sparse] = 0
    x[i, j] = 273.15
    if nan:
        x[0] = x[:, 0] = np.nan
    path = save(tmp_path / "x.h5", scipy.sparse.csr_matrix(x) if sparse else x)
    wrong = [reader(tmp_path, name, f"i, j = {i}, {j}; {change}") for name, change in FAULTS.items()]
    right = ["native", "h5py", reader(tmp_path, "right", "pass")]
    result = chunkbench.measure(path, "--in-place", "--reader", *right, *wrong, "--workloads", *WORKLOADS[:4], code=3)
    assert len(result["cases"]) == 4 * 9
    for case in result["cases"]:
        assert case["status"] == ("ok" if case["reader"] in right else "failed"), case
        assert case["reader"] in right or case["reason"].startswith("wrong answer")
        if case["reader"] == "python:value.py":
            assert f"the value at [{i}, {j}] is 273.15000000000003 instead of 273.15" in case["reason"]


def test_a_wrong_block_is_caught_in_dask(chunkbench, tmp_path):
    # Every process of the cluster runs this first, so h5py gives it the last block upside down.
    fault = """
        import h5py

        def read(dataset, index, *rest, original=h5py.Dataset.__getitem__, **options):
            block = original(dataset, index, *rest, **options)
            return block[::-1] if isinstance(index, tuple) and index[0] == slice(16, 24) else block

        h5py.Dataset.__getitem__ = read
    """
    site = write(tmp_path / "fault.py", fault).read_text()
    run_in_every_python(chunkbench, site)
    x = temperatures()
    x[0] = np.nan
    flags = ["--reader", "dask", "--no-processes", "--workers", 1, "--read-chunks", "default"]
    workloads = ["--workloads", "sum_axis0", "slice::16"]
    result = chunkbench.measure(save(tmp_path / "x.h5", x), "--in-place", *flags, *workloads, code=3)
    assert [case["status"] for case in result["cases"]] == ["failed", "ok"]
    assert result["cases"][0]["reason"].startswith("wrong answer: the value at [16, 0] is")


@pytest.mark.parametrize("workload", ["read_all", "sum_axis0", "scanpy_normalize_log1p"])
def test_a_reader_that_is_right_once_and_then_gives_nan_is_caught(chunkbench, tmp_path, workload):
    x = temperatures()
    x[7, 7] = np.nan
    lazy = reader(tmp_path, "lazy", "used = pathlib.Path('used'); x = x * np.nan if used.exists() else x; used.touch()")
    flags = ["--in-place", "--reader", "native", lazy, "--workloads", workload]
    native, case = chunkbench.measure(save(tmp_path / "x.h5", x), *flags, code=3)["cases"]
    assert case["status"] == "failed" and case["reason"].startswith("wrong answer") and not case["samples"]
    assert np.isnan(float(native["samples"][0]["answer_sum"]))


def odd_values(name):
    x = temperatures(dtype="f8" if name == "double_extremes" else "f2" if name == "half" else "f4")
    if name.endswith("extremes"):
        x[:12] = np.finfo(x.dtype).max
        x[12:] = np.finfo(x.dtype).min
    elif name == "fill":
        x = np.tile(x, 4)
        x[0] = x[:, 0] = FILL
    elif name == "int64":
        x = np.random.default_rng(0).integers(2**62, 2**63, x.shape)
    else:
        x[1, :4] = [np.inf, -0.0, np.nan, np.finfo(x.dtype).smallest_subnormal]
        # A signalling NaN with a payload.
        x.view(f"u{x.itemsize}")[2, 9] = x.view(f"u{x.itemsize}")[1, 0] + 5
    return x


@pytest.mark.parametrize("name", ["extremes", "double_extremes", "fill", "int64", "half", "single"])
def test_odd_values_fail_no_right_reader(chunkbench, tmp_path, name):
    x = odd_values(name)
    wider = {"f": "f8", "i": "u8"}[x.dtype.kind]
    wide = reader(tmp_path, "wide", f"x = x.astype('>{wider}')")
    path = save(tmp_path / "x.h5", x)
    workloads = ["--workloads", *WORKLOADS]
    in_place = chunkbench.measure(path, "--in-place", "--reader", "native", "libhdf5", "h5py", wide, *workloads)
    copied = chunkbench.measure(
        path, "--format", "zarr3", "--chunks", "8x8", "--reader", "native", "zarrs", "zarr-python", *workloads
    )
    assert all_pass(in_place) == {"native", "libhdf5", "h5py", wide}
    assert all_pass(copied) == {"native", "zarrs", "zarr-python"}


def test_odd_values_fail_no_dask_graph(chunkbench, tmp_path):
    x = odd_values("fill")
    x[1, :4] = odd_values("single")[1, :4]
    flags = ["--reader", "dask", "--no-processes", "--workers", 1, "--read-chunks", "default", "--format", "zarr3"]
    layouts = ["--encoding", "dense", "csr", "--chunks", "8x64"]
    result = chunkbench.measure(save(tmp_path / "x.h5", x), *flags, *layouts, "--workloads", *WORKLOADS)
    assert all_pass(result) and len(having(result, "ok")) >= 2 * len(WORKLOADS)


@pytest.mark.parametrize(
    ("name", "change", "says"),
    [
        ("int64", "x = x.astype('f8')", "the value at [0, 0] is"),
        ("single", "x[1, 1] = 0", "the value at [1, 1] is 0.0 instead of -0.0"),
        ("single", "x[2, 9] = np.nan", "the value at [2, 9] is NaN (0x7fc00000) instead of NaN (0x7fc00005)"),
        ("half", "x = x.astype('f4'); x[5, 5] += 0.01", "as float32, which no float16 of the source equals"),
        ("fill", "x = x * (x > 1e30)", "the value at [1, 1] is 0.0 instead of"),
    ],
)
def test_the_least_change_of_an_odd_value_fails(chunkbench, tmp_path, name, change, says):
    flags = ["--in-place", "--reader", reader(tmp_path, "mine", change), "--workloads", "sum_axis1"]
    [case] = chunkbench.measure(save(tmp_path / "x.h5", odd_values(name)), *flags, code=3)["cases"]
    assert says in case["reason"]


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_stored_zeros_and_unsorted_and_repeated_indices_fail_no_reader(chunkbench, tmp_path, dtype):
    random = np.random.default_rng(0)
    data = random.uniform(0, 99, 24 * 20).astype(dtype)
    data[::7] = 0
    data[1::31] = -0.0
    x = scipy.sparse.csr_matrix((data, random.integers(0, 16, len(data)), np.arange(25) * 20), shape=(24, 16))
    readers = ["native", "libhdf5", "h5py", reader(tmp_path, "dense", "pass")]
    path = save(tmp_path / "x.h5", x)
    workloads = ["--workloads", *WORKLOADS]
    assert all_pass(chunkbench.measure(path, "--in-place", "--reader", *readers, *workloads)) == set(readers)
    assert all_pass(chunkbench.measure(path, "--encoding", "dense", "csc", "--format", "hdf5", *workloads))


@pytest.mark.parametrize(("dtype", "stored"), [("f4", "u2"), ("f8", "u2"), ("f8", "f4"), ("f4", "i8"), ("i2", "i4")])
def test_scaled_values_are_those_of_numcodecs(chunkbench, tmp_path, dtype, stored):
    filters = [numcodecs.FixedScaleOffset(offset=249.3, scale=97.1, dtype=dtype, astype=stored)]
    zarr.create_array(
        tmp_path / "x.zarr", data=temperatures(dtype=dtype), chunks=(8, 8), zarr_format=2, filters=filters
    )
    result = chunkbench.measure("x.zarr", "--in-place", "--reader", "native", "zarr-python", "--workloads", "read_all")
    assert all_pass(result) == {"native", "zarr-python"}


def test_blocks_larger_than_a_piece_are_checked_whole(chunkbench, tmp_path):
    x = np.random.default_rng(0).integers(1, 200, (3, 40000), dtype="u1")
    wrong = reader(tmp_path, "wrong", "x[2, 39999] = 0")
    for name, values in {"dense.h5": x, "csr.h5": scipy.sparse.csr_matrix(x)}.items():
        with h5py.File(tmp_path / name, "w") as file:
            write_sparse(file.create_group("X"), values) if name == "csr.h5" else file.create_dataset("X", data=x)
        flags = ["--in-place", "--reader", "h5py", wrong, "--workloads", "slice::,1:"]
        right, case = chunkbench.measure(name, *flags, code=3)["cases"]
        assert right["status"] == "ok" and case["reason"].startswith("wrong answer")


def test_the_result_says_what_was_not_checked(chunkbench, tmp_path):
    def unchecked(*args):
        return {case["reader"]: case.get("unchecked", "") for case in having(chunkbench.measure(*args), "ok")}

    x = temperatures()
    flags = ["--in-place", "--workloads", "read_all"]
    assert unchecked(save(tmp_path / "gzip.h5", x, compression="gzip"), *flags) == {"native": ""}
    zstd = unchecked(save(tmp_path / "zstd.h5", x, **hdf5plugin.Zstd()), *flags, "--reader", "native", "h5py")
    assert "INPUT's codec zstd" in zstd["native"] and not zstd["h5py"]
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(8, 8))
    assert unchecked("x.zarr", *flags) == {"native": ""}
    with zarr.storage.ZipStore(tmp_path / "x.zip", mode="w") as store:
        zarr.create_array(store, data=x, chunks=(8, 8))
    assert "not compared with zarrs" in unchecked("x.zip", *flags)["native"]
    write(tmp_path / "steps.py", "def load(location, array): pass")
    assert "`call`" in unchecked("gzip.h5", "--in-place", "--workloads", "call:steps.py:load").popitem()[1]


def test_a_job_that_needs_too_much_memory_is_refused(chunkbench, tmp_path):
    with h5py.File(tmp_path / "tall.h5", "w") as file:
        file.create_dataset("X", shape=(10**12, 2), dtype="f4", chunks=(10**7, 2))
    flags = ["--in-place", "--sample", "none", "--workloads", "scanpy_normalize_log1p"]
    for name in ["native", "h5py"]:
        assert "of memory" in chunkbench("run", "tall.h5", *flags, "--reader", name, code=2).stderr


def test_ctrl_c_stops_the_oracle(chunkbench, tmp_path):
    # Its 10^11 values would take minutes.
    flags = ["--shape", "1000x1000", "--workloads", "window:-1x-1:100000", "--store", "scratch"]
    (tmp_path / "scratch").mkdir()
    with chunkbench.start("run", *flags) as process:
        try:
            wait_until(lambda: any((tmp_path / "scratch").iterdir()))
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=HANG_TIMEOUT_S) == 130
        finally:
            process.kill()


def test_python_opens_an_array_whose_name_is_not_utf8(chunkbench, tmp_path):
    x = temperatures()
    with h5py.File(tmp_path / "latin.h5", "w") as file:
        file.create_dataset(b"temp\xe9rature", data=x, chunks=(8, 8))
    readers = ["--reader", "h5py", "dask", reader(tmp_path, "mine", "pass"), "--no-processes", "--workers", 1]
    result = chunkbench.measure(
        "latin.h5", "--in-place", *readers, "--read-chunks", "default", "--workloads", "read_all"
    )
    assert [case["samples"][0]["answer_sum"] for case in result["cases"]] == pytest.approx([x.sum()] * 3)
