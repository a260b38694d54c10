"""Dollars a month, against a sum from the proxy's own log and the bucket's listing. And the table that shows them."""

import json

import numpy as np
import pytest
import xarray as xr
import zarr
from support.apply import fields

PRICES = {"storage": 40.0, "writes": 7.0, "requests": 0.9, "gb": 3.0, "reads": 250}
PRICE_FLAGS = [
    *("--price-storage", PRICES["storage"], "--price-writes", PRICES["writes"]),
    *("--price-requests", PRICES["requests"], "--price-gb", PRICES["gb"], "--reads-per-month", PRICES["reads"]),
]


@pytest.fixture
def store(tmp_path):
    """A Zarr store of noise with two variables, in maps."""
    random = np.random.default_rng(0)
    variables = {name: (("time", "lat", "lon"), random.normal(size=(48, 64, 64)).astype("f4")) for name in ("t", "u")}
    encoding = {name: {"chunks": (1, 64, 64)} for name in variables}
    xr.Dataset(variables, {"time": np.arange(48)}).to_zarr(tmp_path / "in.zarr", encoding=encoding, consolidated=False)
    return "in.zarr"


def stores_table(chunkbench, path="result.json"):
    return json.loads(chunkbench("report", path, "--format", "rankings").stdout)["stores"]


def true_month(chunkbench, bucket, proxy, layout_flags, read):
    """Publishes the store through the proxy and calls `read` on it. Returns what the log and the listing add up to."""
    proxy.requests.clear()
    chunkbench("apply", "in.zarr", f"{bucket.url}/out.zarr", *layout_flags, env=proxy.env)
    listing = bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]
    kept = {f"/{bucket.name}/{entry['Key']}" for entry in listing}
    written = {request.path for request in proxy.requests if request.method == "PUT"} & kept
    proxy.requests.clear()
    read(f"{bucket.url}/out.zarr")
    reads = proxy.reads()
    once = len(reads) / 1000 * PRICES["requests"] + sum(request.sent for request in reads) / 1e9 * PRICES["gb"]
    return {
        "storage": sum(entry["Size"] for entry in listing) / 1e9 * PRICES["storage"],
        "writes": len(written) / 1000 * PRICES["writes"],
        "reads": once * PRICES["reads"],
    }


def read_t_with_zarr(proxy):
    """Returns a function that opens the array `t` of a store with zarr-python, and reads all of it."""
    env = proxy.env
    options = {"endpoint_url": proxy.endpoint, "key": env["AWS_ACCESS_KEY_ID"], "secret": env["AWS_SECRET_ACCESS_KEY"]}
    return lambda url: zarr.open_array(f"{url}/t", mode="r", zarr_format=3, storage_options=options)[...]


@pytest.mark.usefixtures("without_python")
def test_runs_month_is_what_the_server_saw(chunkbench, bucket, proxy, store):
    layout = ["--array", "t", "--chunks", "48x16x16"]
    flags = [store, *layout, "--workloads", "read_all", "--reader", "native", *PRICE_FLAGS]
    chunkbench.measure(*flags, "--store", ".", bucket.url, env=proxy.env)
    rankings = json.loads(chunkbench("report", "result.json", "--format", "rankings").stdout)
    disk, server = rankings["stores"]
    assert disk["dollars_a_month"] is None
    chunks = "48x16x16" if "48x16x16" in server["best"] else "1x64x64"
    expected = true_month(chunkbench, bucket, proxy, ["--array", "t", "--chunks", chunks], read_t_with_zarr(proxy))
    assert server["dollars_a_month"] == pytest.approx(expected, rel=0.02)


@pytest.mark.usefixtures("without_python")
def test_tunes_month_is_what_the_server_saw_and_leads_in_dollars(chunkbench, bucket, proxy, store):
    flags = [store, "--array", "t", "--workloads", "read_all", "--reader", "native", "--goal", "cost", *PRICE_FLAGS]
    result = chunkbench.measure(
        *flags, "--store", bucket.url, "--budget", "3s", "--repeats", 3, verb="tune", env=proxy.env
    )
    costs = result["advice"]["dollars_a_month"]
    expected = true_month(chunkbench, bucket, proxy, ["--from", "result.json"], read_t_with_zarr(proxy))
    assert costs["new"] == pytest.approx(expected, rel=0.02)
    assert sum(costs["new"].values()) < sum(costs["old"].values())
    assert f"${sum(costs['new'].values()):.2f} a month in place of" in result["advice"]["summary"][0]


def test_one_table_leads_for_several_arrays_of_joined_files(chunkbench, tmp_path):
    (tmp_path / "monthly").mkdir()
    for month in (1, 2):
        dataset = fields((12, 20, 24)).assign_coords(time=12 * month + np.arange(12))
        dataset.to_netcdf(tmp_path / f"monthly/{month}.nc")
    arrays = [word for name, each in dataset.data_vars.items() if each.ndim == 3 for word in ("--array", name)]
    assert len(arrays) >= 4
    flags = ["--concat", "time", *arrays, "--format", "zarr3", "--chunks", "time=1", "time=-1,lat=10,lon=12"]
    flags += ["--workloads", "window:time=-1:2", "--network", "none", "latency=5ms,p95=10ms", "--in-flight", 2]
    text = chunkbench("run", "monthly", *flags, "--repeats", 5, "--output", "result.json").stdout
    assert text.index("a month") < text.index("95% within 10")
    disk, link = stores_table(chunkbench)
    assert "24x10x12" in link["best"]
    assert link["reads"][0]["time_s"] / disk["reads"][0]["time_s"] == pytest.approx(link["slowdown"])
    assert link["slowdown"] > 1
