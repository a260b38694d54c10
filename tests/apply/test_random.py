"""Seeded random trees through random layouts, with little memory. The arrays in memory say what each OUTPUT must hold."""

import json
import math
import shutil

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest
import zarr

pytestmark = [pytest.mark.usefixtures("without_python"), pytest.mark.filterwarnings("ignore")]
FORMATS = ["hdf5", "zarr2", "zarr3"]
TYPES = ["u1", "i2", ">i4", "u8", "f2", "f4", ">f8"]
CODECS = ["none", "gzip:1", "shuffle+gzip:2", "zstd:1", "blosc-lz4"]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def within(random, shape):
    """A chunk of at most 512 values."""
    while True:
        chunk = tuple(int(random.integers(1, length + 1)) for length in shape)
        if math.prod(chunk) <= 512 and math.prod(shape) / math.prod(chunk) <= 200:
            return chunk


def random_arrays(random):
    """Values by their paths. They are random bits, so the floats include every kind of NaN."""
    arrays = {}
    for number in range(random.integers(1, 5)):
        axes = random.integers(1, 5)
        shape = tuple(random.integers(1, [0, 3000, 90, 22, 10][axes], axes).tolist())
        dtype = np.dtype(pick(random, TYPES))
        groups = [pick(random, ["a", "b", "c d"]) for _ in range(random.integers(3))]
        values = np.frombuffer(random.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        arrays["/".join([*groups, f"v{number}"])] = values
    return arrays


def write(path, form, arrays, random):
    if form == "hdf5":
        with h5py.File(path, "w") as file:
            for name, values in arrays.items():
                options = pick(random, [{}, {"chunks": within(random, values.shape), "compression": "gzip"}])
                file.create_dataset(name, data=values, **options).attrs["size"] = values.size
        return
    root = zarr.create_group(path, zarr_format=int(form[-1]))
    for name, values in arrays.items():
        chunks = within(random, values.shape)
        shards = pick(random, [None, tuple(2 * length for length in chunks)]) if form == "zarr3" else None
        root.create_array(name, data=values, chunks=chunks, shards=shards, attributes={"size": values.size})


def opened(path, mode):
    return zarr.open_group(path, mode=mode, use_consolidated=False) if path.is_dir() else h5py.File(path, mode)


def bits(values):
    return values.shape, values.dtype.kind, values.astype(values.dtype.newbyteorder("<")).tobytes()


def plant(path, name, kind, random):
    """Changes one thing about an array."""
    root = opened(path, "r+")
    array = root[name]
    values = array[...]
    attributes = dict(array.attrs)
    if kind == "value":
        place = tuple(random.integers(values.shape).tolist())
        array[place] = 1 if values[place] != 1 else 2
    elif kind == "attribute":
        array.attrs["size"] = values.size + 1
    else:
        del root[name]
        if kind == "type":
            values = values.view(f"{values.dtype.byteorder}{'i' if values.dtype.kind == 'u' else 'u'}{values.itemsize}")
        create = root.create_array if path.is_dir() else root.create_dataset
        create(name + "x" * (kind == "name"), data=values).attrs.update(attributes)
    if path.is_dir():
        zarr.consolidate_metadata(path)
    else:
        root.close()


# Each pair of formats gets two seeds.
@pytest.mark.parametrize("seed", range(18))
def test_a_random_tree_arrives_and_verify_sees_each_change(chunkbench, tmp_path, seed):
    random = np.random.default_rng(seed)
    old = FORMATS[seed % 3]
    new = FORMATS[seed // 3 % 3]
    arrays = random_arrays(random)
    write(tmp_path / "old", old, arrays, random)
    chosen = max(arrays, key=lambda name: arrays[name].size)
    chunks = within(random, arrays[chosen].shape)
    flags = ["--array", chosen, "--format", new, "--chunks", "x".join(map(str, chunks))]
    if new == "zarr3" and random.integers(2):
        flags += ["--shards", "x".join(str(length * random.integers(1, 4)) for length in chunks)]
    flags += ["--codec", pick(random, CODECS), "--max-memory", "20KiB", "--workers", random.integers(1, 4)]
    chunkbench("apply", "old", "new", *flags, "--no-verify")

    root = opened(tmp_path / "new", "r")
    assert root[chosen].chunks == chunks
    for name, values in arrays.items():
        assert bits(root[name][...]) == bits(values) and dict(root[name].attrs) == {"size": values.size}
    chunkbench("verify", "old", "new")
    for kind in ("value", "attribute", "type", "name"):
        (shutil.copytree if new != "hdf5" else shutil.copy)(tmp_path / "new", tmp_path / kind)
        name = pick(random, list(arrays))
        plant(tmp_path / kind, name, kind, random)
        assert name in chunkbench("verify", "old", kind, code=1).stdout


def test_that_little_memory_sends_arrays_through_scratch(chunkbench, tmp_path):
    with h5py.File(tmp_path / "old", "w") as file:
        file.create_dataset("X", data=np.ones((90, 90)), chunks=(4, 90))
    plan = json.loads(
        chunkbench("apply", "old", "new", "--chunks", "90x4", "--max-memory", "20KiB", "--dry-run").stdout
    )
    assert plan["arrays"][0]["passes"] == 2
