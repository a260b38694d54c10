"""Checks that chunkbench sees in a file the values that another library put there."""

import itertools
import os
import resource
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.sparse
import zarr

from support.results import measured

# Our two readers of HDF5.
BOTH = ("--reader", "native", "libhdf5")


def counts(*shape, dtype="f4"):
    """Whole numbers from 1 to 99, seeded by the shape. None is zero, so a lost value changes every sum."""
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


def blosc_name(compressor, level, shuffle):
    """A Blosc codec as `--codec` spells it. `shuffle` is Blosc's number for none, bytes or bits."""
    suffix = ["-noshuffle", "", "-bitshuffle"][shuffle]
    return f"blosc-{compressor}{suffix}:{level}"


def hdf5_filter_name(number, values):
    """An HDF5 filter as `--codec` spells it, from its registered number and its parameters."""
    if number == hdf5plugin.BLOSC_ID:
        level, shuffle, compressor = values[4:7]
        return blosc_name(["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"][compressor], level, shuffle)
    if number == hdf5plugin.ZSTD_ID:
        # A level may be negative, and HDF5 stores parameters without a sign.
        return f"zstd:{np.uint32(values[0]).astype('i4')}"
    if number == h5py.h5z.FILTER_DEFLATE:
        return f"gzip:{values[0]}"
    return {h5py.h5z.FILTER_SHUFFLE: "shuffle", h5py.h5z.FILTER_LZF: "lzf", hdf5plugin.LZ4_ID: "lz4"}[number]


def zarr_codec_name(codec, item_size):
    """A codec of Zarr v2 or v3 as `--codec` spells it."""
    config = codec.to_dict() if hasattr(codec, "to_dict") else codec.get_config()
    name = config.get("id") or config["name"].removeprefix("numcodecs.")
    config = config.get("configuration", config)
    if name == "blosc":
        shuffle = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}.get(config["shuffle"], config["shuffle"])
        return blosc_name(config["cname"], config["clevel"], shuffle)
    if name == "shuffle":
        assert config["elementsize"] == item_size
        return name
    return f"{name}:{config['level']}"


def codec_of(array):
    """An array's codec with its settings, as h5py or zarr-python reads them, in the spelling of `--codec`."""
    if isinstance(array, h5py.Dataset):
        settings = array.id.get_create_plist()
        filters = [settings.get_filter(place) for place in range(settings.get_nfilters())]
        names = [hdf5_filter_name(number, values) for number, _flags, values, _name in filters]
    else:
        names = [zarr_codec_name(codec, array.dtype.itemsize) for codec in [*array.filters, *array.compressors]]
    return "+".join(names) or "none"


def page_size(array):
    """The size of the pages of an array's HDF5 file, if it has any."""
    settings = array.file.id.get_create_plist()
    paged = settings.get_file_space_strategy()[0] == h5py.h5f.FSPACE_STRATEGY_PAGE
    return settings.get_file_space_page_size() if paged else None


def selections(x):
    """Workloads with no random part, each with what it selects."""
    box = tuple(slice(n // 3, n // 3 + max(1, n // 2)) for n in x.shape)
    last = x.shape[-1] - 1
    return around_non_finite(x) | {
        "sum_axis0": x,
        "slice:" + ",".join(f"{axis.start}:{axis.stop}" for axis in box): x[box],
        "slice:::3": x[::3],
        f"slice:...,[0,{last}]": x[..., [0, last]],
        # One chunk of many is looked up, not found in a listing.
        "slice:" + ",".join(["-1"] * x.ndim): x[(-1,) * x.ndim],
        "slice:" + ",".join(["1"] * x.ndim): x[(1,) * x.ndim],
    }


def around_non_finite(x, prefix=()):
    """Workloads that cover `x` in parts, so that no NaN or infinity hides another value in a sum.

    Each maps to what it selects. There are none if all of `x` is finite. `prefix` indexes the part to cover.
    """
    part = x[prefix]
    finite = np.isfinite(part)
    if finite.all() and not prefix:
        return {}
    start = "slice:" + "".join(f"{place}," for place in prefix)
    if prefix and not finite.any() and len(np.unique(part)) == 1:
        return {start.rstrip(","): part}
    is_finite_row = finite.reshape(len(finite), -1).all(1)
    workloads = {}
    if is_finite_row.any():
        rows = ",".join(map(str, np.flatnonzero(is_finite_row)))
        workloads[f"{start}[{rows}]"] = part[is_finite_row]
    for row in np.flatnonzero(~is_finite_row):
        workloads |= around_non_finite(x, (*prefix, row))
    return workloads


def check_sums(result, expected, non_finite=False):
    """Checks each sample's answer. A sum that is NaN or infinite hides the other values in it.

    So a test that expects one must say so, and must check those values through `around_non_finite`.
    """
    cases = measured(result)
    assert {case["workload"] for case in cases} == set(expected)
    for case in cases:
        values = np.asarray(expected[case["workload"]])
        with np.errstate(invalid="ignore"):
            right = float(values.sum(dtype="f8"))
        assert non_finite or np.isfinite(right), f"{case['workload']} has no finite sum to check"
        # float64 holds such a sum exactly, and any tolerance would let large values hide small ones.
        exact = values.dtype.kind in "iu" and np.abs(values.astype("f8")).sum() < 2**53
        assert case["samples"], case
        for sample in case["samples"]:
            found = float(sample["answer_sum"])
            assert found == pytest.approx(right, rel=0 if exact else 1e-6, nan_ok=non_finite), case
    return cases


def agrees(chunkbench, path, x, *flags, fallback=""):
    """Checks that `run` finds the values `x` in a dataset, and returns the result of timing it in place.

    It checks the sums of both readers in place, and then each value of a copy. `fallback` is a word of the reason
    that the native reader must give for handing over to a library.
    """
    expected = selections(x)
    result = chunkbench.measure(path, *flags, "--in-place", *BOTH, "--workloads", *expected)
    cases = check_sums(result, expected, non_finite=not np.isfinite(x).all())
    readers = ["native", "libhdf5"] if cases[0]["layout"]["format"] == "hdf5" else ["native"]
    assert {(case["reader"], case["workload"]) for case in cases} == set(itertools.product(readers, expected))
    for case in cases:
        if case["reader"] == "native":
            assert fallback in case["fallback"]
            assert bool(case["fallback"]) == bool(fallback)
    plain = ["--format", "hdf5", "--chunks", "contiguous", "--codec", "none", "--hdf5-page", "none"]
    copies = chunkbench.measure(path, *flags, *plain, "--work-dir", "kept", "--workloads", "read_all")
    copy = opened(measured(copies)[-1]["location"])
    assert copy.dtype == x.dtype.newbyteorder("<")
    np.testing.assert_array_equal(copy[...], x)
    return result


def refused(chunkbench, *args, says):
    """Checks that `run` ends with a cause and a fix, in 1 GiB of memory, and leaves nothing behind.

    `says` is a text, or a list of texts, that the message must hold.
    """

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        # Each core's thread has a stack that counts.
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    before = set(chunkbench.folder.iterdir())
    done = chunkbench("run", *args, code=2, preexec_fn=limit)
    cause, fix = done.stderr.strip().splitlines()[-2:]
    assert fix.startswith("  ") and not done.stdout
    for words in [says] if isinstance(says, str) else says:
        assert words in cause + fix, done.stderr
    assert set(chunkbench.folder.iterdir()) == before
