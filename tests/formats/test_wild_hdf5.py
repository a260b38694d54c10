"""Every way in which h5py and netCDF store a dense array."""

import zlib

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
from support.arrays import BOTH, agrees, check_sums, counts, refused

X = counts(21, 26)
SMALL = {"chunks": (3, 4)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.h5"


def creation(**calls):
    """A dataset creation property list, after these `set_` calls."""
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for name, value in calls.items():
        getattr(settings, f"set_{name}")(value)
    return settings


FILTERS = {
    "shuffle+gzip:7": {"compression": "gzip", "compression_opts": 7, "shuffle": True, "fletcher32": True},
    "none": {"fletcher32": True},
    "lzf": {"compression": "lzf"},
    "lz4": hdf5plugin.LZ4(nbytes=256),
    "shuffle+zstd:5": {"shuffle": True, **hdf5plugin.Zstd(5)},
    "blosc-blosclz-noshuffle:9": hdf5plugin.Blosc("blosclz", 9, 0),
    "blosc-zlib:1": hdf5plugin.Blosc("zlib", 1, 1),
    "blosc-zstd-bitshuffle:3": hdf5plugin.Blosc("zstd", 3, 2),
    "bzip2": hdf5plugin.BZip2(),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle+lz4": hdf5plugin.Bitshuffle(nelems=24),
    "bitshuffle+zstd": hdf5plugin.Bitshuffle(cname="zstd"),
}


@pytest.mark.parametrize("codec", FILTERS)
def test_filters(chunkbench, path, codec):
    # The noise does not compress, so that optional filters are left out of its chunks.
    x = counts(40, 33, dtype="u1").astype("u4") // 30
    x[:16] = np.random.default_rng(0).integers(0, 1 << 32, (16, 33))
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=x, chunks=(16, 11), **FILTERS[codec])
    assert agrees(chunkbench, path, x)["cases"][0]["layout"]["codec"] == codec


@pytest.mark.parametrize(("dtype", "cname"), [("u1", "none"), (">u2", "lz4"), ("f8", "none"), ("f8", "lz4")])
def test_bitshuffled_chunks_of_several_blocks_and_a_rest(chunkbench, path, dtype, cname):
    x = counts(150, 131, dtype="u1").astype(dtype)
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=x, chunks=(101, 97), **hdf5plugin.Bitshuffle(cname=cname))
    agrees(chunkbench, path, x)


INDEXES = {
    "single": {"chunks": X.shape},
    "single, filtered": {"chunks": X.shape, "compression": "gzip"},
    "implicit": SMALL | {"dcpl": creation(alloc_time=h5py.h5d.ALLOC_TIME_EARLY)},
    "implicit, with room": SMALL | {"maxshape": (40, 50), "dcpl": creation(alloc_time=h5py.h5d.ALLOC_TIME_EARLY)},
    "fixed array": SMALL | {"compression": "gzip"},
    "fixed array, with room": SMALL | {"maxshape": (40, 50)},
    "extensible along the first axis": SMALL | {"maxshape": (None, 50), "compression": "gzip"},
    "extensible along the last axis": SMALL | {"maxshape": (40, None)},
    "B-tree 2": SMALL | {"maxshape": (None, None), "compression": "gzip"},
}


@pytest.mark.parametrize("index", INDEXES)
def test_chunk_indexes_behind_a_user_block(chunkbench, path, index):
    with h5py.File(path, "w", libver="latest", userblock_size=1024) as file:
        file.create_dataset("X", data=X, **INDEXES[index])
    agrees(chunkbench, path, X)


@pytest.mark.parametrize(
    ("libver", "maxshape"),
    [("earliest", None), ("latest", None), ("latest", (None, 26)), ("latest", (21, None)), ("latest", (None, None))],
)
@pytest.mark.parametrize("written", [np.s_[2:11, 5:14], np.s_[:0]], ids=["some", "none"])
def test_unwritten_chunks_hold_the_fill_value(chunkbench, path, libver, maxshape, written):
    with h5py.File(path, "w", libver=libver) as file:
        dataset = file.create_dataset("X", X.shape, ">f4", maxshape=maxshape, fillvalue=2.5, **SMALL)
        dataset[written] = X[written]
        x = dataset[...]
    agrees(chunkbench, path, x)


def test_a_fill_value_that_is_never_written_reads_as_in_h5py(chunkbench, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", X.shape, "f4", fillvalue=7, fill_time="never", **SMALL)[:6] = X[:6]
    agrees(chunkbench, path, h5py.File(path)["X"][...])


def test_a_dataset_that_was_grown_and_shrunk(chunkbench, path):
    x = counts(9, 10, 11)
    with h5py.File(path, "w", libver="latest") as file:
        dataset = file.create_dataset("X", data=x, chunks=(2, 3, 2), maxshape=(9, None, 11))
        dataset.resize((7, 16, 8))
        x = dataset[...]
    agrees(chunkbench, path, x)


def test_each_chunks_filter_mask(chunkbench, path):
    x = counts(8, 6, dtype=">i4")
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("X", x.shape, x.dtype, chunks=(2, 6), shuffle=True, compression="gzip")
        for mask in range(4):
            raw = x[2 * mask : 2 * mask + 2].view("u1").reshape(-1, 4)
            raw = (raw if mask & 1 else raw.T).tobytes()
            dataset.id.write_direct_chunk((2 * mask, 0), raw if mask & 2 else zlib.compress(raw), mask)
    np.testing.assert_array_equal(h5py.File(path)["X"], x)
    agrees(chunkbench, path, x)


@pytest.mark.parametrize(
    ("dtype", "shape", "chunked"),
    [
        ("i1", (50,), False),
        ("i1", (50,), True),
        (">u2", (9, 8), False),
        ("f2", (5, 6, 7), True),
        (">f2", (9, 8), True),
        (">i8", (4, 3, 5, 6), False),
        (">f8", (3, 4, 2, 5, 4), False),
        (">f8", (3, 4, 2, 5, 4), True),
    ],
)
def test_types_and_numbers_of_axes(chunkbench, path, dtype, shape, chunked):
    x = counts(*shape, dtype=dtype)
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("X", data=x, chunks=tuple(n // 2 + 1 for n in shape) if chunked else None)
    agrees(chunkbench, path, x)


@pytest.mark.parametrize(
    ("why", "options"),
    [
        ("compact", {"data": X, "dcpl": creation(layout=h5py.h5d.COMPACT)}),
        ("never written", {"shape": X.shape, "dtype": "f4", "fillvalue": 3}),
        ("scaleoffset", {"data": X / 7, "scaleoffset": 2, "compression": "lzf", **SMALL}),
        ("scaleoffset", {"data": X.astype("i2"), "scaleoffset": 0, **SMALL}),
    ],
)
def test_what_only_libhdf5_reads_says_so(chunkbench, path, why, options):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("X", **options)
    agrees(chunkbench, path, h5py.File(path)["X"][...], fallback=why)


def test_nbit(chunkbench, path):
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    settings = creation(chunk=(3, 4))
    twelve_bits.set_precision(12)
    settings.set_filter(h5py.h5z.FILTER_NBIT)
    x = X.astype("i2") - 50
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"X", twelve_bits, h5py.h5s.create_simple(x.shape), settings)
        file["X"][...] = x
    agrees(chunkbench, path, x, fallback="nbit")


@pytest.mark.parametrize(("maxshape", "fallback"), [(None, ""), ((21, None), "paged")])
def test_a_paged_file(chunkbench, path, maxshape, fallback):
    with h5py.File(path, "w", libver="latest", fs_strategy="page", fs_page_size=4096) as file:
        file.create_dataset("X", data=X, maxshape=maxshape, **SMALL)
    assert agrees(chunkbench, path, X, fallback=fallback)["cases"][0]["layout"]["hdf5_page"] == "4KiB"


def test_nan_and_infinities_spread_as_in_numpy(chunkbench, path):
    x = X.copy()
    x[1, 1] = np.nan
    x[9, 12] = np.inf
    x[20, 0] = -np.inf
    x[20, 25] = np.inf
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=x, **SMALL)
    agrees(chunkbench, path, x)


def test_a_trace_with_steps_and_lists(chunkbench, path, tmp_path):
    x = counts(12, 13, 14)
    lines = ["1", "::-2, 3", "[9, 2, 4], 1:11:3", "..., [0, -1]", "-5:, :, 2::5", "4:4", "3, 4, 5", "100:, 2"]
    (tmp_path / "trace.txt").write_text("\n".join(lines))
    expected = {"trace:trace.txt": [eval(f"x[{line}]", {"x": x}).sum() for line in lines]}
    with h5py.File(path, "w") as file:
        file["X"] = x
    grid = ["--format", "hdf5", "zarr3", "--chunks", "5x4x3", "--shards", "10x4x6", "--read-chunks", "default", "3x7x5"]
    assert len(check_sums(chunkbench.measure(path, *grid, *BOTH, "--workloads", *expected), expected)) == 10


def test_netcdf4(chunkbench, tmp_path):
    x = counts(5, 6, 7, dtype="f8")
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        for name, length in {"time": None, "lat": 6, "lon": 7}.items():
            file.createDimension(name, length)
        options = {"zlib": True, "fletcher32": True, "chunksizes": (1, 3, 3), "fill_value": -9}
        file.createGroup("model").createVariable("tas", "f8", ("time", "lat", "lon"), **options)[1:5] = x[1:]
    x[0] = -9
    assert agrees(chunkbench, "in.nc", x, "--array", "/model/tas")["data"]["axes"] == ["time", "lat", "lon"]


def test_netcdf4s_dimensions_are_no_arrays_to_choose_from(chunkbench, tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("y", 21)
        file.createDimension("x", 26)
        file.createVariable("height", "f4", ("y", "x"))[...] = X
    assert agrees(chunkbench, "in.nc", X)["data"]["array"] == "height"


def test_soft_links_and_loops_of_links(chunkbench, path):
    with h5py.File(path, "w") as file:
        file["deep/down/values"] = X
        file["deep/up"] = file
        file["deep/down/up"] = file["deep"]
        file["deep/down/top"] = h5py.SoftLink("/")
    assert agrees(chunkbench, path, X)["data"]["array"] == "deep/down/values"
    with h5py.File(path, "a") as file:
        file["X"], file["gone"], file["self"] = (h5py.SoftLink(to) for to in ["deep/down/values", "/old", "/self"])
    agrees(chunkbench, path, X)
    refused(chunkbench, path, "--array", "gone", says="gone is a link to /old, which is missing")
    refused(chunkbench, path, "--array", "self", says="self is a link to /self")


@pytest.mark.parametrize(("name", "target"), [("X", "/group/values"), ("linked", "/group")])
def test_an_external_link(chunkbench, tmp_path, name, target):
    (tmp_path / "data").mkdir()
    with h5py.File(tmp_path / "data/other.h5", "w") as other, h5py.File(tmp_path / "data/in.h5", "w") as file:
        other.create_dataset("group/values", data=X, **SMALL)
        file[name] = h5py.ExternalLink("other.h5", target)
    result = agrees(chunkbench, "data/in.h5", X, fallback="other files")
    assert all(case["samples"][0].get("requests") is None for case in result["cases"])
    (tmp_path / "data/other.h5").unlink()
    refused(chunkbench, "data/in.h5", says=f"{name} is a link to {target} in other.h5, which is missing")


def test_a_virtual_dataset(chunkbench, tmp_path):
    (tmp_path / "data").mkdir()
    layout = h5py.VirtualLayout(X.shape, "f4")
    x = X.copy()
    layout[:10] = h5py.VirtualSource("top.h5", "values", (12, 26))[:10]
    layout[10:18] = h5py.VirtualSource(".", "own", (8, 26))
    x[18:] = 4
    with h5py.File(tmp_path / "data/in.h5", "w") as file, h5py.File(tmp_path / "data/top.h5", "w") as top:
        top.create_dataset("values", data=X[:12], maxshape=(None, 26), **SMALL, **hdf5plugin.Zstd())
        file["own"] = X[10:18]
        file.create_virtual_dataset("X", layout, fillvalue=4)
    agrees(chunkbench, "data/in.h5", x, fallback="other files")
    with h5py.File(tmp_path / "data/top.h5", "a") as top:
        top["values"].resize(9, 0)
    refused(chunkbench, "data/in.h5", says="values in top.h5 is smaller")
    h5py.File(tmp_path / "data/top.h5", "w").close()
    refused(chunkbench, "data/in.h5", says="values in top.h5 cannot be opened")
    (tmp_path / "data/top.h5").unlink()
    refused(chunkbench, "data/in.h5", "--in-place", says="values in top.h5 is missing")


def test_a_virtual_dataset_that_is_its_own_source(chunkbench, path):
    layout = h5py.VirtualLayout(X.shape, "f4")
    layout[:] = h5py.VirtualSource(".", "X", X.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("X", layout)
    refused(chunkbench, path, says="loop")


def test_external_storage(chunkbench, path, tmp_path):
    (tmp_path / "a.raw").write_bytes(bytes(16) + X.tobytes()[:1000])
    (tmp_path / "b.raw").write_bytes(X.tobytes()[1000:])
    with h5py.File(path, "w") as file:
        file.create_dataset("X", X.shape, "f4", external=[("a.raw", 16, 1000), ("b.raw", 0, h5py.h5f.UNLIMITED)])
    agrees(chunkbench, path, X, fallback="other files")
    (tmp_path / "b.raw").write_bytes(X.tobytes()[1000:-1])
    refused(chunkbench, path, says="b.raw, which is truncated")
    (tmp_path / "a.raw").unlink()
    refused(chunkbench, path, says="a.raw, which is missing")
