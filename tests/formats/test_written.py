"""What chunkbench writes opens in h5py and zarr-python, with the same values and the layout that it names."""

import h5py
import numpy as np
import pytest
import tensorstore
from support.arrays import BOTH, codec_of, counts, opened, page_size
from support.results import measured

pytestmark = pytest.mark.filterwarnings("ignore")
FORMATS = ("--format", "hdf5", "zarr2", "zarr3")
CODECS = ["none", "shuffle", "gzip:4", "shuffle+gzip:9", "zstd:3", "shuffle+zstd:-5"]
CODECS += ["blosc-lz4:5", "blosc-zstd-bitshuffle:3", "blosc-zlib-noshuffle:1", "lzf", "lz4"]


def written(chunkbench, x, *flags, **source):
    """Each layout of a grid and its array, whose values, type and chunks are checked."""
    with h5py.File(chunkbench.folder / "in.h5", "w") as file:
        file.create_dataset("X", data=x, **source)
    result = chunkbench.measure("in.h5", *flags, "--work-dir", "kept", "--workloads", "sum_axis0")
    arrays = []
    for location, layout in {case["location"]: case["layout"] for case in measured(result)}.items():
        array = opened(location)
        assert array.dtype == x.dtype and array[...].tobytes() == x.tobytes(), layout
        assert "x".join(map(str, array.chunks or ["contiguous"])) == layout["chunks"]
        assert "x".join(map(str, getattr(array, "shards", None) or ["none"])) == layout["shards"]
        assert array.attrs["encoding-type"] == "array"
        arrays.append((layout, array))
    return arrays


def test_every_codec(chunkbench):
    # The first chunks are noise, which no codec shrinks.
    x = counts(40, 33, dtype="u4")
    x[:16] = np.random.default_rng(0).integers(0, 1 << 32, (16, 33))
    arrays = written(
        chunkbench, x, *FORMATS, *BOTH, "--chunks", "16x20", "--shards", "none", "32x20", "--codec", *CODECS
    )
    assert len(arrays) == 1 + 11 + 3 * 9
    assert {layout["codec"] for layout, _ in arrays} == set(CODECS)
    for layout, array in arrays:
        assert codec_of(array) == layout["codec"], layout


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
def test_every_type_keeps_its_extremes(chunkbench, dtype):
    x = counts(7, 9, dtype=dtype)
    if x.dtype.kind == "f":
        x[0, :5] = np.nan, -np.inf, -0.0, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    else:
        x[0, :2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert len(written(chunkbench, x, *FORMATS, *BOTH, "--chunks", "4x5", "--codec", "shuffle+gzip", "blosc")) == 7


@pytest.mark.parametrize("shape", [(100,), (7, 9, 5), (3, 5, 4, 7), (3, 4, 2, 5, 3)], ids=len)
def test_any_number_of_axes_in_shards(chunkbench, shape):
    x = counts(*shape)
    chunks, shards = ("x".join(str(times * (n // 3 + 1)) for n in shape) for times in (1, 2))
    arrays = written(chunkbench, x, *FORMATS, "--chunks", chunks, "full", "--shards", shards, "--codec", "zstd")
    [array] = [array for layout, array in arrays if (layout["chunks"], layout["format"]) == (chunks, "zarr3")]
    spec = {"driver": "zarr3", "kvstore": f"file://{array.store.root}/X"}
    np.testing.assert_array_equal(tensorstore.open(spec).result().read().result(), x)


def test_paged_and_contiguous_hdf5(chunkbench):
    grid = ["--chunks", "contiguous", "8x9", "--hdf5-page", "none", "4KiB", "1MiB"]
    arrays = written(chunkbench, counts(40, 33), *BOTH, *grid)
    assert len(arrays) == 6
    for layout, array in arrays:
        assert page_size(array) == {"none": None, "4KiB": 4096, "1MiB": 1 << 20}[layout["hdf5_page"]]


def test_rows_become_columns_through_a_temporary_file(chunkbench):
    # Five slabs of columns would each read every row, and over three passes go through the file.
    x = np.arange(2100 * 4200, dtype="f8").reshape(2100, 4200)
    assert len(written(chunkbench, x, "--chunks", "-1x100", chunks=(50, 4200))) == 2
    assert sorted(path.name for path in chunkbench.folder.iterdir()) == ["in.h5", "kept", "result.json"]
