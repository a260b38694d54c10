"""h5py, zarr-python, zarrs-python and TensorStore as readers."""

import math
import zipfile

import botocore.config
import h5py
import numpy as np
import pytest
import zarr
from support.arrays import around_non_finite, check_sums
from support.binary import REAL, real_arrays
from support.python_readers import SLICES, answers, check_answers, write_counts
from support.results import having

pytestmark = pytest.mark.usefixtures("loopback_only")

ZARR_READERS = ["zarr-python", "zarrs-python", "tensorstore"]
READERS = ["h5py", *ZARR_READERS]
SEEDED = ["window:9x11:3", "take:0:7", "take:1:5"]
BOTH_FORMATS = ["--format", "hdf5", "zarr3"]


def test_every_reader_gives_numpys_answers(chunkbench, tmp_path):
    x = write_counts(tmp_path / "x.h5")
    result = chunkbench.measure(
        *["x.h5", "--format", "hdf5", "zarr2", "zarr3", "--chunks", "16x16", "--shards", "none", "32x32", *SLICES],
        *["--read-chunks", "default", "25x13", "--reader", "native", *READERS, "--workloads", *answers(x), *SEEDED],
    )
    for case in result["cases"]:
        wrong_format = case["reader"] in (ZARR_READERS if case["layout"]["format"] == "hdf5" else ["h5py"])
        assert (case["status"] == "skipped" and "cannot read" in case["reason"]) == wrong_format, case
    cases = having(result, "ok")
    check_answers(cases, x)
    assert {case["reader"] for case in cases} == {"native", *READERS}
    for case in (case for case in cases if case["reader"] != "native"):
        assert case["versions"]["numpy"] == np.__version__ and case["versions"]["zarr"] == zarr.__version__
        assert "requests" not in case["samples"][0] and case["samples"][0]["open_s"] > 0
        if case["workload"] == "sum_axis0":
            assert case["task_count"] == {"default": 4 * 3, "25x13": 3 * 4}[case["read_chunks"]]
    handed_back = {(case["reader"], case["workload"]) for case in cases if "own pipeline" in case["fallback"]}
    assert ("zarrs-python", "take:0:7") in handed_back and ("zarrs-python", "sum_axis0") not in handed_back


def test_sparse_layouts_are_read_through_anndata(chunkbench, tmp_path):
    x = write_counts(tmp_path / "x.h5")
    result = chunkbench.measure(
        *["x.h5", *BOTH_FORMATS, "--encoding", "csr", "csc", "--sparse-chunks", 200, *SLICES],
        *["--read-chunks", "25x-1", "-1x13", "--reader", *READERS, "--workloads", *answers(x), *SEEDED],
    )
    cases = having(result, "ok")
    check_answers(cases, x)
    ran = {(case["reader"], case["layout"]["encoding"]) for case in cases}
    assert ran >= {(reader, encoding) for reader in READERS[:3] for encoding in ("csr", "csc")}
    assert any("TensorStore has no sparse" in case["reason"] for case in result["cases"])


def test_a_sparse_matrix_is_never_made_dense(chunkbench):
    """One default block of 1000 rows would be 8 GB as a dense array."""
    result = chunkbench.measure(
        *["--shape", "1000x2000000", "--density", 1e-5, "--format", "hdf5", "--encoding", "csr", "--reader", "h5py"],
        *["--memory-limit", "600MB", "--workloads", "sum_axis1", "scanpy_normalize_log1p", "take:0:500", "read_all"],
    )
    assert len(having(result, "ok")) == 4


def test_each_codec_is_read_or_skipped_with_a_reason(chunkbench, tmp_path):
    x = write_counts(tmp_path / "x.h5")
    codecs = ["none", "shuffle+gzip:4", "zstd:3", "blosc-lz4:5", "lzf", "lz4"]
    result = chunkbench.measure(
        *["x.h5", "--format", "hdf5", "zarr2", "zarr3", "--chunks", "16x16", "--codec", *codecs],
        *["--reader", *READERS, "--workloads", "sum_axis0"],
    )
    check_answers(having(result, "ok"), x)
    read = {reader: {c["layout"]["codec"] for c in having(result, "ok") if c["reader"] == reader} for reader in READERS}
    assert read["h5py"] == set(codecs) and read["zarr-python"] == read["zarrs-python"] == set(codecs[:4])
    assert read["tensorstore"] == {"none", "zstd:3", "blosc-lz4:5"}


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("float16", 60000), ("uint8", 255), ("int64", 2**62), (">f4", 0.1), ("float32", 3e38), ("float64", -np.inf)],
)
def test_sums_neither_overflow_nor_drift(chunkbench, tmp_path, dtype, value):
    x = np.full((40000, 2), value, dtype)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", data=x, chunks=x.shape)
    result = chunkbench.measure("x.h5", "--in-place", "--reader", "h5py", "--workloads", "sum_axis0", "read_all")
    sums = [float(case["samples"][0]["answer_sum"]) for case in result["cases"]]
    assert sums == pytest.approx([float(x[0, 0]) * x.size] * 2, rel=2e-5)


def test_three_axes_with_nan(chunkbench, tmp_path):
    x = np.random.default_rng(0).random((9, 8, 7))
    x[8, 7, 6] = np.nan
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(4, 4, 4))
    expected = around_non_finite(x) | {"sum_axis1": x, "slice:0:5,[1,4,6],::2": x[0:5, [1, 4, 6], ::2]}
    result = chunkbench.measure("x.zarr", "--in-place", "--reader", *ZARR_READERS, "--workloads", *expected)
    assert len(check_sums(result, expected, non_finite=True)) == len(ZARR_READERS) * len(expected)


@pytest.mark.parametrize("through", [["--count-requests"], ["--network", "latency=1ms"], ["--store", "memory"]])
def test_the_gateway_counts_each_chunk_once(chunkbench, through):
    result = chunkbench.measure(
        *["--shape", "60x40", "--format", "hdf5", "zarr2", "zarr3", "--chunks", "20x20", "--codec", "none", *through],
        *["--reader", *READERS, "--workloads", "sum_axis0", "slice:0:40,0:20"],
    )
    assert len(having(result, "ok")) == 2 * (1 + 2 * 3)
    for case in having(result, "ok"):
        sample = case["samples"][0]
        chunks = 6 if case["workload"] == "sum_axis0" else 2
        assert sample["open_requests"] >= 1
        if case["reader"] == "h5py":
            assert case["versions"]["fsspec_block_size"] == str(5 << 20)
        else:
            # zarrs asks for each object's size before it fetches it. So does s3fs, for which a link stands.
            is_like_s3fs = "--network" in through and case["reader"] != "tensorstore"
            requests = chunks * (2 if case["reader"] == "zarrs-python" or is_like_s3fs else 1)
            assert (sample["requests"], sample["bytes_read"]) == (requests, chunks * 20 * 20 * 4), case


def test_in_flight_changes_only_the_cases_that_are_labelled_with_it(chunkbench):
    result = chunkbench.measure(
        *["--shape", "60x40", "--format", "zarr3", "--chunks", "20x20", "--network", "none", "latency=1ms"],
        *["--in-flight", 3, "--workers", 1, "--reader", "zarr-python", "--workloads", "sum_axis0", "--repeats", 3],
    )
    used = {
        c["in_flight"]: (c["versions"]["zarr_concurrency"], c["versions"]["reading_threads"]) for c in result["cases"]
    }
    assert used == {3: ("3", "3"), None: (str(zarr.config.get("async.concurrency")), "1")}


@pytest.mark.parametrize("counted", [False, True])
def test_readers_work_on_s3(chunkbench, tmp_path, bucket, counted):
    x = write_counts(tmp_path / "x.h5")
    result = chunkbench.measure(
        *["x.h5", *BOTH_FORMATS, "--shards", "32x32", "--store", f"{bucket.url}/a b", "--reader", *READERS],
        *["--workloads", "sum_axis0", "take:0:7", *["--count-requests"] * counted],
        env=bucket.env,
    )
    cases = having(result, "ok")
    check_answers(cases, x)
    assert {case["reader"] for case in cases} == set(READERS)
    for case in cases:
        detour = case["reader"] == "zarrs-python" and not counted
        assert ("requests" in case["samples"][0]) == (counted or detour)
        assert ("gateway" in case["fallback"]) == detour


def test_readers_use_the_aws_profile_or_no_keys_at_all(chunkbench, tmp_path, bucket):
    x = write_counts(tmp_path / "x.h5")
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(16, 16))
    run = [bucket.upload(tmp_path / "x.zarr"), "--in-place", "--reader", *ZARR_READERS, "--workloads", "sum_axis0"]
    keys = "".join(f"{name.lower()} = {bucket.env[name]}\n" for name in bucket.env if "_KEY" in name)
    (tmp_path / "credentials").write_text(f"[lab]\n{keys}")
    keyless = {name: value for name, value in bucket.env.items() if "_KEY" not in name}
    profile = {"AWS_PROFILE": "lab", "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials")}
    check_answers(chunkbench.measure(*run, env=keyless | profile)["cases"], x)
    bucket.allow_anyone("GetObject", "ListBucket")
    wrong_keys = {"AWS_ACCESS_KEY_ID": "not-a-key", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
    check_answers(chunkbench.measure(*run, "--anonymous", env=keyless | wrong_keys)["cases"], x)


def why_skipped(reader, entry):
    """A part of the reason, if the manual says that the reader cannot read this public file."""
    if entry["file"].startswith("10x"):
        return "AnnData's attributes"
    if reader == "tensorstore" and entry["encoding"] != "dense":
        return "no sparse"
    if reader == "zarrs-python" and entry["file"].endswith(".zip"):
        return "zip"
    if reader == "tensorstore" and entry["file"].endswith(".zip"):
        names = zipfile.ZipFile(REAL / entry["file"]).namelist()
        return "Duplicate filename" if len(set(names)) < len(names) else ""
    return ""


# One array for each writer and way of storing.
@pytest.mark.parametrize(
    "entry",
    real_arrays(
        "anndata-0.5.0.h5ad:raw.X",
        "anndata-0.7.8.zarr.zip:X",
        "anndata-0.7.8.zarr.zip:layers/array",
        "pbmc68k_reduced.zarr.zip:X",
        "anndataR-example.h5ad:layers/csc_counts",
        "10x-v3.h5:matrix",
        "cmip6-noy.nc:noy",
        "ome-image.zarr:0",
    ),
)
def test_public_files_are_read_in_place(chunkbench, entry):
    readers = ZARR_READERS if ".zarr" in entry["file"] else ["h5py"]
    result = chunkbench.measure(
        *[REAL / entry["file"], "--array", entry["array"], "--in-place", "--reader", "native", *readers],
        *["--slice-obs", entry["slice_obs"], "--slice-vars", entry["slice_vars"], "--workloads", *entry["answer_sum"]],
    )
    for reader in readers:
        cases = [case for case in result["cases"] if case["reader"] == reader]
        assert len(cases) == len(entry["answer_sum"])
        if reason := why_skipped(reader, entry):
            assert all(case["status"] == "skipped" and reason in case["reason"] for case in cases), cases
        else:
            sums = {case["workload"]: case["samples"][0]["answer_sum"] for case in cases if case["samples"]}
            # Centred float32 values cancel, which leaves a sum near zero with the rounding of its terms.
            assert sums == pytest.approx(entry["answer_sum"], rel=1e-4, abs=1e-4), cases


def test_on_a_link_fsspec_has_no_more_connections_than_s3fs(chunkbench):
    layout = ["--shape", "16x100", "--format", "zarr3", "--chunks", "1x100", "--codec", "none"]
    flags = ["--reader", "zarr-python", "--workloads", "read_all", "--network", "latency=100ms", "--repeats", 1]
    [case] = chunkbench.measure(*layout, *flags)["cases"]
    [sample] = case["samples"]
    waves = math.ceil(sample["requests"] / botocore.config.Config().max_pool_connections)
    assert waves == 4 and sample["elapsed_s"] >= 0.1 * waves
