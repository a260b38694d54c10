"""`--goal size` and `--goal cost`, judged by the files that `apply` then writes."""

import json
import re

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import tensorstore
import zarr

# Behind this link a read's time is its requests, whatever the machine's load.
ON_A_LINK = ["--reader", "native", "--network", "latency=10ms", "--in-flight", 1]
QUICK = ["--budget", "8s", "--repeats", 3]


def stored_bytes(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


@pytest.fixture
def field(tmp_path):
    """A smooth field in uncompressed maps."""
    day, lat, lon = np.ogrid[:8, :64, :64]
    values = (1000 * np.sin(lat / 9 + day / 5) * np.cos(lon / 7)).astype("i4")
    zarr.create_array(tmp_path / "in.zarr", data=values, chunks=(1, 64, 64), compressors=None)
    return values


def test_size_is_smaller_than_any_usual_codec_gives_and_opens_everywhere(chunkbench, tmp_path, field):
    flags = ["--goal", "size", "--workloads", "window:1x-1x-1:2", *ON_A_LINK, *QUICK]
    advice = chunkbench.measure("in.zarr", *flags, verb="tune")["advice"]
    assert re.search(r"in place of .* smaller .* Writing it takes about", advice["summary"][0])
    assert all(gain["new_s"] <= 1.05 * gain["old_s"] for gain in advice["gains"])

    chunkbench("apply", "in.zarr", "out.zarr", "--from", "result.json")
    usual = zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="shuffle")
    zarr.create_array(tmp_path / "usual.zarr", data=field, chunks=(1, 64, 64), compressors=usual)
    assert stored_bytes(tmp_path / "out.zarr") < stored_bytes(tmp_path / "usual.zarr")
    opened = tensorstore.open({"driver": "zarr3", "kvstore": f"file://{tmp_path}/out.zarr"}).result()
    np.testing.assert_array_equal(opened.read().result(), field)


def test_a_smaller_layout_that_slows_one_read_is_not_recommended(chunkbench, field):
    # The time series would gain eightfold, and the map needs four requests in place of one.
    flags = ["--goal", "size", "--chunks", "1x64x64", "8x32x32", "--workloads", "window:1x-1x-1:2", "window:-1x1x1:2"]
    advice = chunkbench.measure("in.zarr", *flags, *ON_A_LINK, *QUICK, verb="tune")["advice"]
    assert advice["arrays"][0]["layout"]["chunks"] == "1x64x64"


def test_a_size_that_cannot_be_met_names_one_that_can(chunkbench, field):
    flags = ["in.zarr", "--goal", "size", "--chunks", "8x64x64", "--workloads", "read_all", *ON_A_LINK, *QUICK]
    error = chunkbench("tune", *flags, "--max-size", "1KiB", code=2).stderr
    assert "the smallest whose reads are no slower than today's takes" in error
    chunkbench("tune", *flags, "--max-size", re.search(r"--max-size (\S+)", error)[1])


def test_where_storage_is_all_that_costs_the_store_does_not_grow(chunkbench, tmp_path, field):
    zarr.create_array(tmp_path / "packed.zarr", data=field, chunks=(1, 64, 64))
    prices = ["--price-storage", 1e5, "--price-writes", 0, "--reads-per-month", 0]
    flags = ["--goal", "cost", "--workloads", "read_all", "--reader", "native", *prices, *QUICK]
    chunkbench("tune", "packed.zarr", *flags, "--apply", "out.zarr", "--output", "result.json")
    costs = json.loads((tmp_path / "result.json").read_text())["advice"]["dollars_a_month"]
    assert stored_bytes(tmp_path / "out.zarr") < stored_bytes(tmp_path / "packed.zarr")
    assert costs["old"]["storage"] == pytest.approx(stored_bytes(tmp_path / "packed.zarr") / 1e9 * 1e5)


def test_appends_cost_the_objects_that_they_write(chunkbench, field):
    flags = ["--goal", "cost", "--chunks", "8x32x32", "--shards", "none", "--codec", "none", "--price-writes", 1000]
    costs = chunkbench.measure("in.zarr", *flags, "--workloads", "append:0:2", *QUICK, verb="tune")["advice"]
    costs = costs["dollars_a_month"]
    # Publishing writes each chunk and the metadata. So does each of the two appends, for the chunks that it touches.
    assert costs["old"]["writes"] == pytest.approx((8 + 1) + 2 * (1 + 1))
    assert costs["new"]["writes"] == pytest.approx((4 + 1) + 2 * (4 + 1))


def test_an_array_without_a_search_keeps_a_codec_that_suits_it_better(chunkbench, tmp_path):
    rng = np.random.default_rng(0)
    # Few distinct values compress best without the shuffle, and a noisy field with it.
    levels = rng.random(40).astype("f4")
    rain = levels[rng.integers(0, 40, (60, 100, 100))]
    temp = (280 + rng.random((60, 100, 100)) / 100).astype("f4")
    with h5py.File(tmp_path / "in.h5", "w") as file:
        for name, values in (("rain", rain), ("temp", temp)):
            file.create_dataset(name, data=values, chunks=(1, 100, 100), compression=1, shuffle=True)
    flags = ["--array", "rain", "--array", "temp", "--goal", "size", "--workloads", "window:1x-1x-1:2", *ON_A_LINK]
    chunkbench.measure("in.h5", *flags, "--budget", "4s", verb="tune")
    chunkbench("apply", "in.h5", "out.h5", "--from", "result.json", "--no-verify")
    with h5py.File(tmp_path / "in.h5") as old, h5py.File(tmp_path / "out.h5") as new:
        for name in old:
            assert new[name].id.get_storage_size() <= 1.02 * old[name].id.get_storage_size(), name


def test_size_of_a_small_matrix_leaves_out_the_metadata_of_its_file(chunkbench, tmp_path):
    def matrix_bytes(name):
        with h5py.File(tmp_path / name) as file:
            return sum(part.id.get_storage_size() for part in file["X"].values())

    counts = np.random.default_rng(0).poisson(0.05, (400, 400)).astype("i4")
    anndata.AnnData(scipy.sparse.csr_matrix(counts)).write_h5ad(tmp_path / "in.h5ad", compression="gzip")
    flags = ["--goal", "size", "--workloads", "take:0:64", *ON_A_LINK, *QUICK]
    [advised] = chunkbench.measure("in.h5ad", *flags, verb="tune")["advice"]["arrays"]
    assert not advised["kept"]
    chunkbench("apply", "in.h5ad", "out.h5ad", "--from", "result.json")
    assert matrix_bytes("out.h5ad") < 0.9 * matrix_bytes("in.h5ad")
