"""The reader `zarrs`, on stores that zarr-python wrote."""

import h5py
import pytest
import zarr
from support.arrays import check_sums, counts, matrix, selections, write_sparse

ZARRS = ["--in-place", "--reader", "zarrs"]


@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (8, 5)},
        {"chunks": (4, 5), "shards": (12, 10)},
        {"chunks": (8, 5), "zarr_format": 2},
        {"chunks": (8, 5), "zarr_format": 2, "order": "F", "dtype": ">i2"},
    ],
    ids=["v3", "sharded", "v2", "fortran"],
)
def test_a_dense_array_gives_numpys_sums(chunkbench, tmp_path, options):
    x = counts(30, 22)
    x[:8, :5] = 7
    zarr.create_array(tmp_path / "x.zarr", shape=x.shape, fill_value=7, **{"dtype": "f4"} | options)[...] = x
    expected = selections(x) | {"slice:1::9,2::3": x[1::9, 2::3], "take:0:30": x, "take:1:22": x}
    cases = check_sums(chunkbench.measure("x.zarr", *ZARRS, "--workloads", *expected), expected)
    assert len(cases) == len(expected) and {case["reader"] for case in cases} == {"zarrs"}


@pytest.mark.parametrize(("encoding", "version"), [("csr", 3), ("csc", 2)])
def test_a_sparse_matrix_gives_numpys_sums(chunkbench, tmp_path, encoding, version):
    x = matrix().asformat(encoding)
    group = zarr.open_group(tmp_path / "x.zarr", zarr_format=version)
    write_sparse(group.create_group("X"), x, {"data": {"chunks": (16,)}, "indices": {"chunks": (24,)}})
    expected = selections(x.toarray())
    check_sums(chunkbench.measure("x.zarr", *ZARRS, "--workloads", *expected), expected)


def test_it_agrees_with_native_on_our_own_layouts(chunkbench):
    layouts = ["--shape", "40x30", "--format", "zarr2", "zarr3", "--encoding", "dense", "csr", "--chunks", "8x10"]
    workloads = ["take:0:7", "take:1:4", "window:9x11:3", "scanpy_normalize_log1p"]
    cases = chunkbench.measure(*layouts, "--reader", "native", "zarrs", "--workloads", *workloads)["cases"]
    assert len(cases) == 4 * 4 * 2
    for workload in workloads:
        sums = [case["samples"][0]["answer_sum"] for case in cases if case["workload"] == workload]
        assert sums == pytest.approx(sums[:1] * 8)


@pytest.mark.parametrize("network", ["none", "latency=1ms"])
def test_its_requests_are_counted(chunkbench, tmp_path, network):
    zarr.create_array(tmp_path / "x.zarr", data=counts(32, 20), chunks=(8, 5), compressors=None)
    chunks = {"read_all": 16, "slice:7:9,:5": 2, "slice:[0,1,31],:": 8}
    cases = chunkbench.measure("x.zarr", *ZARRS, "--network", network, "--workloads", *chunks)["cases"]
    samples = {case["workload"]: case["samples"][0] for case in cases}
    assert (samples["read_all"]["requests"], samples["read_all"]["bytes_read"]) == (16, 32 * 20 * 4)
    for workload, sample in samples.items():
        assert sample["requests"] >= chunks[workload] and sample["open_requests"] == 1
        assert 0 < sample["bytes_read"] <= chunks[workload] * 8 * 5 * 4
        assert network == "none" or sample["elapsed_s"] >= 0.001


def test_it_skips_what_it_cannot_read(chunkbench, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["X"] = counts(6, 4)
    with zarr.storage.ZipStore(tmp_path / "x.zip", mode="w") as store:
        zarr.create_array(store, data=counts(6, 4))
    for name, why in {"x.h5": "zarrs reads only Zarr", "x.zip": "zip file"}.items():
        native, skipped = chunkbench.measure(name, *ZARRS[:2], "native", "zarrs", "--workloads", "read_all")["cases"]
        assert (native["status"], skipped["status"]) == ("ok", "skipped") and why in skipped["reason"]
