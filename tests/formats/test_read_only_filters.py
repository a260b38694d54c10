"""szip, Blosc 2 and zfp, which we decode and do not write. h5py with hdf5plugin gives the right answers."""

import itertools

import h5py
import hdf5plugin
import numpy as np
import pytest
from support.arrays import agrees, refused


def szip(coding, block):
    return {"compression": "szip", "compression_opts": (coding, block)}


FILTERS = {
    "szip": [szip("nn", 8), szip("ec", 8), szip("nn", 16), szip("nn", 32), szip("ec", 32) | {"shuffle": True}],
    "blosc2": [
        hdf5plugin.Blosc2(),
        hdf5plugin.Blosc2("lz4", 5, hdf5plugin.Blosc2.BITSHUFFLE),
        hdf5plugin.Blosc2("lz4hc", 3, hdf5plugin.Blosc2.NOFILTER),
        hdf5plugin.Blosc2("zlib", 1, hdf5plugin.Blosc2.DELTA),
        hdf5plugin.Blosc2("zstd", 9),
    ],
    "zfp": [
        hdf5plugin.Zfp(reversible=True),
        hdf5plugin.Zfp(rate=7.5),
        hdf5plugin.Zfp(precision=12),
        hdf5plugin.Zfp(accuracy=0.01),
    ],
}
TYPES = {"szip": "u1 i2 >u2 i4 f4 >f4 f8", "blosc2": "u1 >i2 f4 f8", "zfp": "i4 i8 f4 f8"}
# A shape and its chunks. Most lines are no multiple of szip's blocks, or of zfp's.
SHAPES = [
    ((5000,), (1111,)),
    ((70, 90), (33, 41)),
    ((70, 64), (16, 64)),
    ((9, 30, 40), (1, 30, 7)),
    ((6, 7, 9, 11), (5, 4, 6, 5)),
    ((90, 50), (10, 50)),
]
# Its first chunk takes several of Blosc 2's blocks.
LARGE = ((300, 700), (290, 650))


def field(shape, dtype, random):
    """Smooth values with some noise, and a stretch of zeros."""
    values = 100 + 90 * np.sin(np.arange(np.prod(shape)) / 200) + random.normal(0, 2, np.prod(shape))
    values[values.size // 3 : values.size // 2] = 0
    return values.reshape(shape).astype(dtype)


@pytest.mark.parametrize("name", FILTERS)
def test_each_reader_gives_numpys_answers(chunkbench, tmp_path, name):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        values = field((70, 90), "f4", np.random.default_rng(0))
        file.create_dataset("X", data=values, chunks=(33, 41), **FILTERS[name][-2])
    with h5py.File(tmp_path / "in.h5") as file:
        values = file["X"][...]
    assert agrees(chunkbench, tmp_path / "in.h5", values)["cases"][0]["layout"]["codec"] == name


@pytest.mark.parametrize("name", FILTERS)
def test_every_setting_type_and_shape_keeps_its_values(chunkbench, tmp_path, name):
    random = np.random.default_rng(1)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        for options in FILTERS[name]:
            for dtype, (shape, chunks) in [*itertools.product(TYPES[name].split(), SHAPES), ("f4", LARGE)]:
                file.create_dataset(f"a{len(file)}", data=field(shape, dtype, random), chunks=chunks, **options)
        arrays = list(file)
    chunkbench("apply", "in.h5", "out.h5", *(f"--array={array}" for array in arrays), "--codec", "none")
    with h5py.File(tmp_path / "in.h5") as old, h5py.File(tmp_path / "out.h5") as new:
        assert [array for array in arrays if new[array].id.get_create_plist().get_nfilters()] == []
        assert [array for array in arrays if not np.array_equal(old[array][...], new[array][...])] == []


def test_new_chunks_do_not_lose_more_of_zfps_values(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        values = field((70, 90), "f4", np.random.default_rng(2))
        file.create_dataset("X", data=values, chunks=(33, 41), **hdf5plugin.Zfp(rate=4))
    chunkbench("apply", "in.h5", "out.h5", "--chunks", "10x90")
    with h5py.File(tmp_path / "in.h5") as old, h5py.File(tmp_path / "out.h5") as new:
        assert new["X"].chunks == (10, 90)
        np.testing.assert_array_equal(new["X"][...], old["X"][...])


@pytest.mark.parametrize("name", FILTERS)
def test_a_chunk_that_is_cut_short_is_named(chunkbench, tmp_path, name):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        values = field((70, 90), "f4", np.random.default_rng(3))
        array = file.create_dataset("X", data=values, chunks=(33, 41), **FILTERS[name][0])
        stored = array.id.read_direct_chunk((0, 41))[1]
        array.id.write_direct_chunk((0, 41), stored[: len(stored) // 2])
    refused(chunkbench, "in.h5", "--in-place", says=["chunk [0, 1] of X", name])


def test_szip_with_a_block_that_the_standard_lacks_is_refused(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=np.ones((40, 40), "i2"), **szip("nn", 10))
    refused(chunkbench, "in.h5", says=["szip", "h5repack"])
