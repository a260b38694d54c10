"""`apply` and `verify` stay within --max-memory for every type, and the values arrive all the same."""

import re
import sys

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from anndata.io import read_elem, write_elem
from support.binary import BINARY, ROOT

sys.path.append(str(ROOT / "benches"))
import common
import memory_inputs as inputs

MEMORY_MIB = 16
LIMIT = f"--max-memory={MEMORY_MIB}MiB"

pytestmark = [
    pytest.mark.usefixtures("without_python"),
    pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from Linux's /proc"),
]


@pytest.fixture
def within_limit(tmp_path, monkeypatch):
    """Runs `apply`, which also verifies, and fails if it takes more than the limit and the program's 100 MiB."""
    # The second judge's memory is beside the limit.
    monkeypatch.setenv("PATH", "")
    watched = common.Chunkbench(BINARY, tmp_path)

    def run(*arguments, verb="apply", limit_mib=MEMORY_MIB):
        assert watched(verb, *arguments, f"--max-memory={limit_mib}MiB", watch=True).peak_mib <= limit_mib + 100

    return run


def values(path):
    """The array `X` as its own library reads it."""
    if path.suffix == ".zarr":
        return zarr.open_group(path, mode="r")["X"][...]
    with h5py.File(path) as file:
        is_text = file["X"].dtype == object and h5py.check_string_dtype(file["X"].dtype)
        return file["X"].asstr()[...] if is_text else file["X"][...]


def matrix(path):
    with h5py.File(path) as file:
        return read_elem(file["X"])


def test_ragged_rows(within_limit, tmp_path):
    inputs.ragged_rows(tmp_path / "in.h5", 1)
    within_limit("in.h5", "out.h5")
    within_limit("in.h5", "out.h5", verb="verify")
    old = values(tmp_path / "in.h5")
    new = values(tmp_path / "out.h5")
    assert len(old) == len(new) and all(map(np.array_equal, old, new))


def test_rows_of_zeros_differ_by_their_length(chunkbench, tmp_path):
    for name, length in [("old.h5", 1), ("new.h5", 2)]:
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("X", (2,), h5py.vlen_dtype("u1"))[1] = np.zeros(length, "u1")
    assert "[0, 0]" in chunkbench("verify", "old.h5", "new.h5", code=1).stdout


@pytest.mark.parametrize(
    ("source", "output", "flags"),
    [
        ("in.h5", "out.h5", "--array X --chunks 20000 --codec gzip:1"),
        ("in.zarr", "out.zarr", "--array X --chunks 50 --shards 100000"),
        ("in.zarr", "out.h5", "--array X --chunks contiguous --codec none"),
    ],
)
def test_long_texts_after_short_ones(within_limit, tmp_path, source, output, flags):
    inputs.uneven_texts(tmp_path / source, 1)
    within_limit(source, output, *flags.split())
    assert list(values(tmp_path / output)) == list(values(tmp_path / source))


@pytest.mark.parametrize("write", [inputs.uneven_texts, inputs.records])
def test_long_texts_get_zarr_chunks_that_fit(within_limit, tmp_path, write):
    write(tmp_path / "in.h5", 1)
    within_limit("in.h5", "out.zarr", limit_mib=64)
    old = values(tmp_path / "in.h5")
    new = values(tmp_path / "out.zarr")
    if old.dtype.names:
        old = [(number, text.decode()) for number, text in old.tolist()]
    assert new.tolist() == list(old)


def test_fixed_texts_in_one_large_shard(within_limit, tmp_path):
    inputs.fixed_texts(tmp_path / "in.h5", 1.5)
    within_limit("in.h5", "out.zarr", "--array", "X", "--chunks", 10, "--shards", 1500)
    within_limit("in.h5", "out.zarr", verb="verify")
    assert np.array_equal(values(tmp_path / "out.zarr"), values(tmp_path / "in.h5"))


def test_texts_in_tiny_chunks_of_two_axes(within_limit, tmp_path):
    texts = np.array([str(number) for number in range(40_000)], object).reshape(200, 200)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=texts, dtype=h5py.string_dtype())
    within_limit("in.h5", "out.h5", "--array", "X", "--chunks", "1x1")
    assert np.array_equal(values(tmp_path / "out.h5"), texts)


@pytest.mark.parametrize("what", ["a value", "a chunk"])
def test_what_cannot_fit_is_refused_before_writing_with_the_memory_that_it_needs(chunkbench, tmp_path, what):
    texts = ["short", "x" * 9_000_000] if what == "a value" else ["y" * 1_000_000] * 9
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("X", data=texts, dtype=h5py.string_dtype())
    output = "out.h5" if what == "a value" else "out.zarr"
    command = ["apply", "in.h5", output, "--array", "X", "--chunks", "full"]
    refusal = chunkbench(*command, LIMIT, code=2).stderr
    assert f"X: {what} of 8.58 MiB needs" in refusal
    assert [path.name for path in tmp_path.iterdir()] == ["in.h5"]
    chunkbench(*command, "--max-memory", re.search(r"give --max-memory (\S+) or more", refusal)[1])
    assert list(values(tmp_path / output)) == texts


@pytest.mark.parametrize("dtype", [str, "f8"])
def test_verify_refuses_a_chunk_that_cannot_fit(chunkbench, tmp_path, dtype):
    data = np.array(["z" * 1000] * 30_000, object) if dtype is str else np.ones(4_000_000)
    zarr.create_array(tmp_path / "in.zarr", shape=data.shape, chunks=data.shape, dtype=dtype)[:] = data
    refusal = chunkbench("verify", "in.zarr", "in.zarr", LIMIT, code=2).stderr
    enough = re.search(r"give --max-memory (\S+) or more", refusal)[1]
    chunkbench("verify", "in.zarr", "in.zarr", "--max-memory", enough)


@pytest.mark.parametrize("encoding", ["csr", "csc", "dense"])
def test_one_huge_sparse_row(within_limit, tmp_path, encoding):
    inputs.huge_row(tmp_path / "in.h5", 0.5)
    within_limit("in.h5", "out.h5", "--encoding", encoding, "--codec", "lzf")
    new = matrix(tmp_path / "out.h5")
    assert getattr(new, "format", "dense") == encoding
    assert np.array_equal(new if encoding == "dense" else new.toarray(), matrix(tmp_path / "in.h5").toarray())


def write_untidy_matrix(path):
    """A wide matrix whose long and short rows have unsorted and repeated indices. It returns the dense form."""
    random = np.random.default_rng(0)
    width = 900_000
    pointers = np.cumsum([0, 5, 700_000, 0, 100_000])
    indices = random.integers(0, width, pointers[-1])
    untidy = scipy.sparse.csr_matrix((random.integers(1, 9, len(indices), "i2"), indices, pointers), (4, width))
    with h5py.File(path, "w") as file:
        write_elem(file, "X", untidy)
    return untidy.toarray()


def test_a_huge_unsorted_row_goes_through_every_encoding(within_limit, chunkbench, tmp_path):
    dense = write_untidy_matrix(tmp_path / "0.h5")
    for number, encoding in enumerate(["csc", "dense", "csr"], 1):
        within_limit(f"{number - 1}.h5", f"{number}.h5", "--encoding", encoding)
        new = matrix(tmp_path / f"{number}.h5")
        assert np.array_equal(new if encoding == "dense" else new.toarray(), dense)
    assert new.has_canonical_format
    within_limit("0.h5", "3.h5", verb="verify")

    with h5py.File(tmp_path / "3.h5", "r+") as file:
        file["X/data"][300_000] += 1
    assert f"[1, {new.indices[300_000]}]" in chunkbench("verify", "0.h5", "3.h5", LIMIT, code=1).stdout


@pytest.mark.parametrize(("part", "place", "value"), [("indices", 7, -1), ("indptr", 2, 1), ("indptr", 4, 900_000)])
def test_a_broken_huge_matrix_names_its_part(chunkbench, tmp_path, part, place, value):
    write_untidy_matrix(tmp_path / "in.h5")
    with h5py.File(tmp_path / "in.h5", "r+") as file:
        file["X"][part][place] = value
    assert f"X/{part}" in chunkbench("apply", "in.h5", "out.h5", "--encoding", "csc", LIMIT, code=3).stderr


def test_many_arrays(within_limit, tmp_path):
    inputs.many_arrays(tmp_path / "in.h5", 1)
    within_limit("in.h5", "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        assert len(file) == 20_000
        for number in range(0, 20_000, 37):
            assert file[f"a{number}"][:].tolist() == list(range(number, number + number % 50 + 1))


@pytest.mark.parametrize("page", ["none", "64KiB"])
def test_many_hdf5_chunks_as_output_and_as_input(within_limit, tmp_path, page):
    inputs.table(tmp_path / "in.h5", 0.5 if page == "none" else 0.05)
    within_limit("in.h5", "tiny.h5", "--chunks", "1x4", "--hdf5-page", page)
    within_limit("tiny.h5", "out.h5", "--chunks", "50x50")
    assert np.array_equal(values(tmp_path / "out.h5"), values(tmp_path / "in.h5"))


@pytest.mark.parametrize("shards", ["100x400", "2x80"], ids=["indexes in a file", "indexes read again"])
def test_shard_indexes_that_outgrow_their_memory(within_limit, tmp_path, shards):
    inputs.table(tmp_path / "in.h5", 0.2)
    within_limit("in.h5", "tiny.zarr", "--chunks", "1x4", "--shards", shards, "--codec", "none")
    within_limit("tiny.zarr", "out.h5", "--chunks", "200x10")
    assert np.array_equal(values(tmp_path / "out.h5"), values(tmp_path / "in.h5"))
