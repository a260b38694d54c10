"""`requests` and `bytes_read` of the native reader, derived from the files by hand."""

import itertools
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

SHAPE = (100, 60)
X = np.random.default_rng(0).poisson(3, SHAPE).astype("float32")
ALIGNED = (20, 60)
UNALIGNED = (15, 25)


def counts(chunkbench, *args, workload="read_all"):
    """The counts, which must be the same in each round and with any number of workers."""
    rows = chunkbench.rows(*args, "--workloads", workload, "--workers", 1, 3, "--repeats", 2)
    [found] = {(int(row["requests"]), int(row["bytes_read"])) for row in rows}
    return found


def chunks_by_block(block, chunk):
    """For each read block, the chunks that it overlaps."""
    for origin in itertools.product(*map(range, (0, 0), SHAPE, block)):
        axes = zip(origin, block, chunk, SHAPE)
        yield list(itertools.product(*(range(at // c, (min(at + b, n) - 1) // c + 1) for at, b, c, n in axes)))


def merged(ranges, gap):
    """The lengths of the requests for these (offset, size) ranges of one object."""
    spans = []
    for offset, size in sorted(ranges):
        if spans and offset - spans[-1][1] <= gap:
            spans[-1][1] = offset + size
        else:
            spans.append([offset, offset + size])
    return [end - start for start, end in spans]


def in_place(path, block, gap):
    return [path, "--in-place", "--read-chunks", "{}x{}".format(*block), "--merge-gap", gap]


@pytest.mark.parametrize(("block", "requests"), [(ALIGNED, 30), (UNALIGNED, 13 * 5)])
def test_zarr_fetches_each_chunk_once_for_each_block(chunkbench, tmp_path, block, requests):
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(10, 20))
    cells = itertools.chain(*chunks_by_block(block, (10, 20)))
    sizes = [(tmp_path / f"a.zarr/c/{i}/{j}").stat().st_size for i, j in cells]
    assert counts(chunkbench, *in_place("a.zarr", block, 0)) == (requests, sum(sizes))


@pytest.mark.parametrize(
    ("writer", "block", "gap"),
    [
        ("zarr-python", ALIGNED, 0),
        ("zarr-python", UNALIGNED, 0),
        ("zarr-python", UNALIGNED, 65536),
        ("chunkbench", ALIGNED, 65536),
        ("chunkbench", UNALIGNED, 0),
    ],
)
def test_a_shard_index_is_read_once_and_neighbours_merge(chunkbench, tmp_path, writer, block, gap):
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(10, 20), shards=(50, 60))
    array = tmp_path / "a.zarr"
    if writer == "chunkbench":
        array = Path(chunkbench.rows("a.zarr", "--shards", "50x60", "--work-dir", "kept")[0]["location"]) / "X"
    index_bytes = 5 * 3 * 16 + 4
    indexes = [np.frombuffer((array / f"c/{i}/0").read_bytes()[-index_bytes:-4], "<u8") for i in range(2)]
    lengths = [index_bytes] * 2
    for cells, (shard, index) in itertools.product(chunks_by_block(block, (10, 20)), enumerate(indexes)):
        lengths += merged([index.reshape(5, 3, 2)[i % 5, j].tolist() for i, j in cells if i // 5 == shard], gap)
    assert counts(chunkbench, *in_place(array, block, gap)) == (len(lengths), sum(lengths))


@pytest.mark.parametrize("gap", [0, 65536])
@pytest.mark.parametrize("block", [ALIGNED, UNALIGNED])
def test_hdf5_reads_its_index_once_and_neighbours_merge(chunkbench, tmp_path, block, gap):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("X", data=X, chunks=(10, 20), compression="gzip")
        found = [dataset.id.get_chunk_info(n) for n in range(30)]
    places = {(c.chunk_offset[0] // 10, c.chunk_offset[1] // 20): (c.byte_offset, c.size) for c in found}
    # The 30 chunks fit in one node of a version 1 B-tree: a header, 64 addresses, and 65 keys of 3 coordinates.
    lengths = [24 + 64 * 8 + 65 * (8 + 3 * 8)]
    for cells in chunks_by_block(block, (10, 20)):
        lengths += merged([places[cell] for cell in cells], gap)
    assert counts(chunkbench, *in_place("a.h5", block, gap)) == (len(lengths), sum(lengths))


@pytest.mark.parametrize(
    ("block", "workload", "gap", "expected"),
    [
        ((25, 60), "read_all", 0, (4, 100 * 60 * 4)),
        ((25, 30), "read_all", 0, (100 * 2, 100 * 60 * 4)),
        # The gap between half rows is 120 bytes, and 24 of them lie inside each block.
        ((25, 30), "read_all", 119, (100 * 2, 100 * 60 * 4)),
        ((25, 30), "read_all", 120, (4 * 2, 8 * (25 + 24) * 120)),
        ((100, 60), "slice:10:20,7", 0, (10, 10 * 4)),
        ((100, 60), "slice:10:20,7", 65536, (1, 9 * 240 + 4)),
    ],
)
def test_contiguous_data_is_fetched_as_runs_of_rows(chunkbench, tmp_path, block, workload, gap, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"] = X
    assert counts(chunkbench, *in_place("a.h5", block, gap), workload=workload) == expected


@pytest.mark.parametrize(
    ("workload", "chunks"),
    [("window:1x-1:7", 7 * 3), ("window:-1x1:7", 7 * 10), ("take:0:100", 30), ("slice:9:11,0", 2)],
)
def test_windows_share_nothing_and_a_batch_fetches_each_chunk_once(chunkbench, workload, chunks):
    layout = ["--shape", "100x60", "--format", "zarr2", "--chunks", "10x20", "--codec", "none"]
    assert counts(chunkbench, *layout, workload=workload) == (chunks, chunks * 10 * 20 * 4)


@pytest.mark.parametrize(
    ("workload", "columns"), [("read_all", range(3)), ("slice::,20:", [1, 2]), ("slice::,:5", [0])]
)
def test_chunks_that_touch_in_a_shard_share_a_request_behind_a_link(chunkbench, tmp_path, workload, columns):
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(10, 20), shards=(50, 60))
    lengths = []
    for shard in range(2):
        index = np.frombuffer((tmp_path / f"a.zarr/c/{shard}/0").read_bytes()[-244:-4], "<u8").reshape(5, 3, 2)
        lengths += [244, *merged(index[:, list(columns)].reshape(-1, 2).tolist(), 0)]
    assert counts(chunkbench, "a.zarr", "--in-place", "--network", "lan", workload=workload) == (
        len(lengths),
        sum(lengths),
    )


def test_a_request_in_a_shard_stops_growing_at_2_mib(chunkbench, tmp_path):
    zarr.create_array(
        tmp_path / "a.zarr", data=np.ones(5 << 20, "u1"), chunks=(1 << 18,), shards=(5 << 20,), compressors=None
    )
    assert counts(chunkbench, "a.zarr", "--in-place", "--network", "lan") == (1 + 3, (5 << 20) + 20 * 16 + 4)
