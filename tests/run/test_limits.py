"""What needs too much memory or scratch is refused before it starts."""

import json
import resource

import h5py
import numpy as np
import pytest
from support.files import tree


def with_2_gb():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--shape 200000001x1 --encoding csr", "at most 200,000,000 rows or columns"),
        ("--shape 100000000x100000000 --encoding csr", "of memory"),
        ("--shape 150000000x1 --density 0.1", "of memory"),
        ("--shape 100000000x1 --dtype uint8 --encoding csc", "of memory"),
        ("--shape 20000x20000 --chunks full", "writing hdf5 20000x20000"),
        ("--shape 40000x40000 --chunks 5000x5000 --workers 64", "reading with native"),
        ("--shape 40000x40000 --chunks 5000x5000 --workers 1 --in-flight 64 --network lan", "reading with native"),
        ("--shape 4000x4000 --chunks 1x1 --read-chunks full", "reading with native"),
        ("--shape 40000x40000 --chunks 500x500 --read-chunks full --reader libhdf5", "reading with libhdf5"),
        (f"--shape {'x'.join('2' * 24)} --workloads window:{'x'.join('1' * 24)}:1000000", "listing what the workloads"),
    ],
)
@pytest.mark.parametrize("dry", [[], ["--dry-run"]])
def test_a_plan_that_cannot_fit_is_refused(chunkbench, tmp_path, flags, said, dry):
    workloads = [] if "--workloads" in flags else ["--workloads", "read_all"]
    flags = [*flags.split(), *workloads, "--format", "hdf5", *dry]
    error = chunkbench("run", *flags, code=2, preexec_fn=with_2_gb).stderr
    assert said in error
    assert not tree(tmp_path)


def test_the_same_chunks_fit_with_fewer_workers(chunkbench):
    flags = [
        "--shape",
        "40000x40000",
        "--format",
        "hdf5",
        "--chunks",
        "5000x5000",
        "--workers",
        2,
        64,
        "--cache",
        "warm",
    ]
    plan = json.loads(chunkbench("run", *flags, "--workloads", "read_all", "--dry-run", preexec_fn=with_2_gb).stdout)
    assert [case["status"] for case in plan["cases"]] == ["ok", "skipped"]


@pytest.fixture
def hollow(tmp_path):
    """160 GB of contiguous data in a file with holes."""
    with h5py.File(tmp_path / "hollow.h5", "w") as file:
        file.create_dataset("X", shape=(200_000, 200_000), dtype="f4", fill_time="never")[0, 0] = 1
    return ["hollow.h5", "--in-place", "--cache", "cold"]


def test_a_huge_merge_gap_sizes_no_buffer(chunkbench, hollow):
    flags = ["--workloads", "slice:0:2,0:2", "--merge-gap", "1TB"]
    [case] = chunkbench.measure(*hollow, *flags, preexec_fn=with_2_gb)["cases"]
    assert (case["samples"][0]["answer_sum"], case["samples"][0]["requests"]) == (1, 1)


def test_a_dry_run_estimates_the_values_of_a_huge_array(chunkbench):
    flags = ["--shape", "1000000x100000", "--encoding", "csr", "--format", "hdf5", "--dry-run"]
    plan = json.loads(chunkbench("run", *flags).stdout)
    # A Poisson count with mean 1 is zero with chance 1/e. A stored one takes 4 bytes, and so does its index.
    assert plan["expected_bytes"] == pytest.approx(1e11 * (1 - np.exp(-1)) * 8, rel=0.02)
    assert "estimate" in plan["notes"][0]


GRID = ["--shape", "200x500", "--format", "hdf5", "--chunks", "50x50", "100x100", "200x500", "--workloads", "read_all"]


def test_kept_layouts_must_fit_in_max_scratch_together(chunkbench, tmp_path):
    flags = [*GRID, "--work-dir", "kept"]
    assert "--work-dir keeps its layouts" in chunkbench("run", *flags, "--max-scratch", "900kB", code=2).stderr
    assert not tree(tmp_path)
    chunkbench.measure(*flags, "--max-scratch", "1.3MB")
    assert 1_200_000 < sum(len(data or b"") for data in tree(tmp_path / "kept").values()) <= 1_300_000
    # They are there now, so nothing is written.
    result = chunkbench.measure(*flags, "--max-scratch", "900kB")
    assert not any("batches" in note for note in result["notes"])
    chunkbench("run", *flags, "--max-scratch", "900kB", "--force", code=2)


def test_scratch_layouts_run_in_batches(chunkbench):
    assert any("in 2 batches" in note for note in chunkbench.measure(*GRID, "--max-scratch", "900kB")["notes"])


def test_run_refuses_flags_that_do_not_fit_a_later_array_before_it_times_the_first(chunkbench, tmp_path):
    with h5py.File(tmp_path / "two.h5", "w") as file:
        file["rain"] = np.ones((3, 3))
        file["snow"] = np.ones((3, 3, 3))
    error = chunkbench("run", "two.h5", "--array", "rain", "--array", "snow", "--chunks", "2x2", code=2).stderr
    assert "snow" in error and not list(tmp_path.glob("*.json"))


def test_the_help_of_tune_omits_what_it_refuses(chunkbench):
    for flag in "--in-place", "--base":
        assert flag in chunkbench("run", "--help").stdout
        assert flag not in chunkbench("tune", "--help").stdout
    assert "tune cannot take --base" in chunkbench("tune", "--base", "codec=none", code=2).stderr
