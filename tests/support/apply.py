"""A made-up weather dataset for `apply`, and ways to interrupt `apply` at a chosen moment."""

import signal
import time

import numpy as np
import xarray as xr

from support.binary import HANG_TIMEOUT_S
from support.proxy import DROP

# Chunks for reading time series.
SERIES = ["--chunks", "time=-1,lat=8,lon=8"]
# With so little memory, the fields are written one after the other, as large arrays are, and progress is saved in each.
IN_ORDER = ["--max-memory", "4MiB"]


def fields(shape=(24, 40, 48), seed=0):
    """An xarray dataset with `rain` and `snow` over time, lat and lon, and the mask `land`, which has no time."""
    random = np.random.default_rng(seed)
    axes = ("time", "lat", "lon")
    variables = {name: (axes, random.normal(size=shape).round(2).astype("f4")) for name in ("rain", "snow")}
    variables["land"] = (axes[1:], random.integers(0, 2, shape[1:], "i1"))
    return xr.Dataset(variables, {axis: np.arange(length) for axis, length in zip(axes, shape)}, {"title": "made up"})


def write_maps(path, dataset, **options):
    """Saves one map in each chunk, as netCDF-4 or Zarr."""
    chunks = (1, dataset.sizes["lat"], dataset.sizes["lon"])
    if path.suffix == ".nc":
        encoding = {name: {"chunksizes": chunks, "zlib": True, "complevel": 1} for name in ("rain", "snow")}
        dataset.to_netcdf(path, encoding=encoding, **options)
    else:
        dataset.to_zarr(path, encoding={name: {"chunks": chunks} for name in ("rain", "snow")}, **options)
    return dataset


def assert_holds(path, dataset):
    """Checks that xarray reads exactly `dataset` from a file or a store."""
    with xr.open_dataset(path, engine="zarr" if path.is_dir() else "netcdf4") as written:
        xr.testing.assert_identical(written.load(), dataset)


def download(bucket, name, folder):
    """Copies a file or a store from a bucket into `folder`, and returns its path."""
    for key in bucket.objects():
        if key == name or key.startswith(f"{name}/"):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(bucket.get(key))
    return folder / name


def interrupt(chunkbench, arguments, has_come, sent=signal.SIGKILL):
    """Runs `apply`, sends it a signal once `has_come()` is true, and returns its standard error.

    The process is stopped while `has_come` looks, so that a slow look does not let it finish.
    """
    with chunkbench.start("apply", *arguments) as process:
        try:
            while process.poll() is None:
                process.send_signal(signal.SIGSTOP)
                time.sleep(0.002)
                if has_come():
                    break
                process.send_signal(signal.SIGCONT)
                time.sleep(0.002)
            process.send_signal(sent)
        finally:
            process.send_signal(signal.SIGCONT)
        said = process.communicate(timeout=HANG_TIMEOUT_S)[1]
    assert process.returncode == (-sent if sent == signal.SIGKILL else 130), said
    return said


def kill_at(chunkbench, proxy, arguments, matches, count=1):
    """Kills `apply` when it has sent this many matching requests. The last does not reach the server."""
    seen = []

    def fault(request):
        if matches(request):
            seen.append(request)
        if len(seen) >= count:
            process.kill()
            return DROP
        return None

    with proxy.lock:
        process = chunkbench.start("apply", *arguments, env=proxy.env)
        proxy.fault = fault
    said = process.communicate(timeout=HANG_TIMEOUT_S)[1]
    proxy.fault = lambda request: None
    assert process.returncode == -signal.SIGKILL, said
