"""`run INPUT -- COMMAND {}` times a program in any language on whole copies. Here it is a shell with HDF5's tools."""

import os
import time
from collections import Counter

import h5py
import numpy as np
import pytest
from support.files import names

VALUES = np.random.default_rng(0).integers(0, 99, (2, 600, 500)).astype("f4")
COLUMN = 'h5dump -d /rain -s 0,3 -c 600,1 "$0"'
SHOW_CHUNKS = 'h5dump -p -H -d /snow "$0" | grep CHUNKED'
HAS_TALL_CHUNKS = f"{SHOW_CHUNKS} | grep -q 600"


@pytest.fixture
def run(chunkbench, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        for name, values in zip(("rain", "snow"), VALUES):
            file.create_dataset(name, data=values, chunks=(10, 500))

    def run(script, *flags, **options):
        grid = ["--chunks", "-1x4", "--repeats", 2, *flags, "--output", "result.json"]
        return chunkbench("run", "in.h5", *grid, "--", "sh", "-c", script, "{}", **options)

    return run


def test_the_command_runs_on_a_whole_copy_in_each_layout_and_apply_takes_the_winner(chunkbench, run, tmp_path):
    before = (tmp_path / "in.h5").read_bytes()
    script = f'{COLUMN}; echo "$0" $({SHOW_CHUNKS}) >> log; {HAS_TALL_CHUNKS} || sleep 0.2'
    said = run(script, "--repeats", 8).stdout
    runs = Counter(tuple(line.split(" ", 1)) for line in (tmp_path / "log").read_text().splitlines())
    assert {chunks for _, chunks in runs} == {"CHUNKED ( 10, 500 )", "CHUNKED ( 600, 4 )"}
    assert all(count >= 8 and path.endswith("/in.h5") and not os.path.exists(path) for (path, _), count in runs.items())
    assert "hdf5 600x4 is" in said and (tmp_path / "in.h5").read_bytes() == before
    assert names(tmp_path) == ["in.h5", "log", "result.json"]
    assert "h5dump" not in (tmp_path / "result.json").read_text(), "a command's words may hold a password"

    (tmp_path / "log").unlink()
    chunkbench("apply", "in.h5", "out.h5", "--from", "result.json")
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["rain"].chunks == file["snow"].chunks == (600, 4)
    assert not (tmp_path / "log").exists(), "a result must not start its command"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (SHOW_CHUNKS, 'printed "'),
        (f"if {HAS_TALL_CHUNKS}; then echo too tall >&2; exit 7; fi", "exit code 7: too tall"),
    ],
)
def test_a_layout_on_which_the_command_goes_wrong_fails(run, script, reason):
    assert reason in " ".join(run(script, code=3).stdout.split())


def test_output_that_differs_every_time_is_not_blamed_on_a_layout(run):
    assert "prints something else each time" in run("echo $$").stderr


def test_a_timeout_also_ends_what_the_command_started(run, tmp_path):
    script = f"if {HAS_TALL_CHUNKS}; then (while true; do echo >> alive; sleep 0.05; done) & wait; fi"
    assert "was stopped" in " ".join(run(script, "--timeout", "2s", code=3).stdout.split())
    size = (tmp_path / "alive").stat().st_size
    time.sleep(0.3)
    assert (tmp_path / "alive").stat().st_size == size


def test_what_cannot_work_is_refused(chunkbench, run, tmp_path):
    assert "exit code 1" in run("false", code=2).stderr
    assert "--network cannot apply" in run("true", "--network", "cloud", code=2).stderr
    assert "--max-scratch" in run("true", "--max-scratch", "3MB", code=2).stderr
    assert "no {}" in chunkbench("run", "in.h5", "--", "true", code=2).stderr
    assert names(tmp_path) == ["in.h5"]
