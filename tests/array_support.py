"""Checks that chunkbench sees in a file the values that another library put there."""

import hashlib
import os
import resource
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest
import scipy.sparse
import zarr

BOTH = ("--reader", "native", "libhdf5")


def counts(*shape, dtype="f4"):
    return np.random.default_rng(shape).integers(1, 100, shape).astype(dtype)


def matrix(rows=30, columns=20, density=0.3, dtype="f4"):
    """A CSR matrix whose first, middle and last rows are empty."""
    x = counts(rows, columns, dtype=dtype) * (np.random.default_rng(1).random((rows, columns)) < density)
    x[[0, rows // 2, -1]] = 0
    return scipy.sparse.csr_matrix(x)


def write_sparse(group, x, options=None, **parts):
    """Writes AnnData's encoding of a matrix into an h5py or Zarr group, with any of its parts replaced."""
    group.attrs.update({"encoding-type": f"{x.format}_matrix", "encoding-version": "0.1.0", "shape": list(x.shape)})
    create = group.create_dataset if isinstance(group, h5py.Group) else group.create_array
    for name, values in ({"data": x.data, "indices": x.indices, "indptr": x.indptr} | parts).items():
        create(name, data=np.asarray(values), **(options or {}).get(name, {}))


def opened(location):
    """The array that chunkbench wrote, in h5py or zarr-python."""
    return (h5py.File(location) if Path(location).is_file() else zarr.open_group(location, mode="r"))["X"]


def measured(result):
    cases = [case for case in result["cases"] if case["status"] == "ok"]
    assert cases
    return cases


def selections(x):
    """Workloads with no random part, each with what it selects."""
    box = tuple(slice(n // 3, n // 3 + max(1, n // 2)) for n in x.shape)
    last = x.shape[-1] - 1
    return {
        "sum_axis0": x,
        "slice:" + ",".join(f"{axis.start}:{axis.stop}" for axis in box): x[box],
        "slice:::3": x[::3],
        f"slice:...,[0,{last}]": x[..., [0, last]],
        # One chunk of many is looked up, not found in a listing.
        "slice:" + ",".join(["-1"] * x.ndim): x[(-1,) * x.ndim],
        "slice:" + ",".join(["1"] * x.ndim): x[(1,) * x.ndim],
    }


def check_sums(result, expected):
    cases = measured(result)
    assert {case["workload"] for case in cases} == set(expected)
    for case in cases:
        with np.errstate(invalid="ignore"):
            right = float(np.sum(expected[case["workload"]], dtype="f8"))
        found = float(case["samples"][0]["answer_sum"])
        assert found == pytest.approx(right, rel=1e-6, nan_ok=True), case
    return cases


def agrees(chunkbench, path, x, *flags, fallback=""):
    """Checks the sums of both readers in place, and each value of a copy. Gives the result in place."""
    expected = selections(x)
    result = chunkbench.measure(path, *flags, "--in-place", *BOTH, "--workloads", *expected)
    for case in check_sums(result, expected):
        if case["reader"] == "native":
            assert fallback in case["fallback"] if fallback else not case["fallback"]
    plain = ["--format", "hdf5", "--chunks", "contiguous", "--codec", "none", "--hdf5-page", "none"]
    copies = chunkbench.measure(path, *flags, *plain, "--work-dir", "kept", "--workloads", "read_all")
    copy = opened(measured(copies)[-1]["location"])
    assert copy.dtype == x.dtype.newbyteorder("<")
    np.testing.assert_array_equal(copy[...], x)
    return result


def digest(folder):
    """The names and contents of all files under a folder."""
    return {path: hashlib.sha1(path.read_bytes()).digest() for path in Path(folder).rglob("*") if path.is_file()}


def refused(chunkbench, *args, says):
    """Checks that a run ends with a cause and a fix, in 1 GiB of memory, and leaves nothing behind."""

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        # Each core's thread has a stack that counts.
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    before = set(chunkbench.folder.iterdir())
    done = chunkbench("run", *args, code=2, timeout=60, preexec_fn=limit)
    cause, fix = done.stderr.strip().splitlines()[-2:]
    assert fix.startswith("  ") and not done.stdout
    for words in [says] if isinstance(says, str) else says:
        assert words in cause + fix, done.stderr
    assert set(chunkbench.folder.iterdir()) == before
