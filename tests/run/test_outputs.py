"""An output replaces only what is ours, stays out of INPUT and can be read again, and a run always cleans up."""

import fcntl
import json
import os
import signal
import time

import pytest
import zarr
from support.binary import HANG_TIMEOUT_S, ROOT
from support.files import tree
from support.made_results import case, run, save

TINY = ["--shape", "20x20", "--format", "zarr3", "--chunks", "10x10", "--workloads", "read_all"]
ONCE = [*TINY, "--repeats", 1]
ENDLESS = [*TINY, "--network", "latency=5ms", "--repeats", 100_000, "--output", "r.json"]
OURS = run([case("8x8", [1])])


def refused(chunkbench, *args):
    before = tree(chunkbench.folder)
    error = chunkbench(*args, code=2).stderr
    assert tree(chunkbench.folder) == before
    return error


@pytest.mark.parametrize(
    "theirs",
    [
        '{"format_version": 3, "run_id": "exp-17", "lanes": [1, 2]}',
        '{"format_version":1,"run_id":"exp-17","lanes":[1,2]}',
        '{"format_version":1,"run_id":"exp-17","cases":[]}',
        '{"format_version":1,"run_id":"exp-17","cases":5}',
        '{"read_chunksize": 1, "selected_bytes": 2}',
        json.dumps(OURS | {"format_version": 2}),
        json.dumps(OURS | {"my_notes": "keep"}),
        json.dumps(run([case("8x8", [1], remark="keep")])),
        "My title\n" + (ROOT / "fixtures/results/v1.csv").read_text(),
    ],
    ids=range(9),
)
def test_a_file_that_only_resembles_a_result_is_left_alone(chunkbench, tmp_path, theirs):
    save(chunkbench, "r.json", [case("8x8", [1])])
    (tmp_path / "mine.json").write_text(theirs)
    for command in [["run", *ONCE], ["run", *ONCE, "--append"], ["tune", "--shape", "20x20"], ["report", "r.json"]]:
        assert "left alone" in refused(chunkbench, *command, "--output", "mine.json")


@pytest.mark.parametrize("output", ["mine.json", "new/../mine.json", "link.json", "folder/../mine.json"])
def test_no_path_leads_past_the_check(chunkbench, tmp_path, output):
    save(chunkbench, "r.json", [case("8x8", [1])])
    (tmp_path / "mine.json").write_text("mine")
    (tmp_path / "link.json").symlink_to("new/../mine.json")
    (tmp_path / "folder").mkdir()
    for command in [["run", *ONCE], ["report", "r.json"], ["view", "r.json", "--no-open"]]:
        assert "left alone" in refused(chunkbench, *command, "--output", output)


def test_the_scripts_csv_is_added_to_and_never_replaced(chunkbench, tmp_path):
    theirs = (ROOT / "fixtures/release-1/reports/script.csv").read_text()
    (tmp_path / "script.csv").write_text(theirs)
    assert "--append" in refused(chunkbench, "run", *ONCE, "--output", "script.csv")
    chunkbench("run", *ONCE, "--append", "--output", "script.csv")
    assert (tmp_path / "script.csv").read_text().count("\n") == theirs.count("\n") + 1


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_a_report_never_takes_the_place_of_another_run(chunkbench, suffix):
    chunkbench("run", *ONCE, "--output", "a.json")
    chunkbench("run", *ONCE, "--output", f"b.{suffix}")
    assert "would be lost" in refused(chunkbench, "report", "a.json", "--output", f"b.{suffix}")
    chunkbench("report", f"b.{suffix}", "--output", "copy.json")
    chunkbench("report", "a.json", "copy.json", "--output", f"b.{suffix}")
    assert len(json.loads(chunkbench("report", f"b.{suffix}", "--format", "json").stdout)) == 2


def test_a_report_replaces_its_own_copy_of_another_run(chunkbench, tmp_path):
    try:
        os.setxattr(tmp_path, "user.test", b"")
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")
    for name in ["first", "second"]:
        chunkbench("report", save(chunkbench, f"{name}.json", [case("8x8", [1])]), "--output", "out.csv")
        assert f",{name}," in (tmp_path / "out.csv").read_text()
    # Writing into the file keeps its attributes.
    (tmp_path / "out.csv").write_text((tmp_path / "out.csv").read_text().replace("second", "third"))
    assert "would be lost" in refused(chunkbench, "report", "first.json", "--output", "out.csv")


@pytest.fixture
def dataset(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", shape=(20, 20), chunks=(10, 10), dtype="uint8")[:] = 1
    (tmp_path / "deep").symlink_to("x.zarr/c")
    (tmp_path / "dangling.json").symlink_to("x.zarr/new.json")
    return "x.zarr"


@pytest.mark.parametrize("place", ["x.zarr/out", "new/../x.zarr/out", "deep/../out", "dangling.json"])
def test_nothing_is_written_into_input(chunkbench, dataset, place):
    chunkbench("run", dataset, "--in-place", "--repeats", 1, "--output", "r.json")
    for command in [
        ["run", dataset, "--output"],
        ["tune", dataset, "--output"],
        ["run", dataset, "--output", "/dev/null", "--work-dir"],
        ["run", dataset, "--output", "/dev/null", "--store"],
        ["report", "r.json", "--output"],
        ["report", "r.json", "--format", "asv", "--output"],
        ["view", "r.json", "--no-open", "--output"],
    ]:
        assert "INPUT is never changed" in refused(chunkbench, *command, place), command


def test_a_default_name_does_not_land_in_input(chunkbench, tmp_path, dataset):
    chunkbench("run", dataset, "--in-place", "--repeats", 1, "--output", "r.json")
    chunkbench.folder = tmp_path / dataset / "c"
    for command in [["run", "..", "--in-place"], ["tune", "..", "--store", "memory"], ["view", "../../r.json"]]:
        assert "INPUT is never changed" in refused(chunkbench, *command)


def test_a_result_that_would_pass_the_limit_is_refused_before_measuring(chunkbench, tmp_path):
    many = ["--repeats", 100_000, "--workers", *range(1, 22)]
    assert "too large to read again" in refused(chunkbench, "run", *TINY, *many)
    # The limit counts every brace, which spares this test two million samples.
    save(chunkbench, "r.json", [case("8x8", [1])], label="{" * 1_999_900)
    chunkbench("report", "r.json")
    assert "save to a new file" in refused(chunkbench, "run", *ONCE, "--append", "--output", "r.json")
    save(chunkbench, "other.json", [case("8x8", [1] * 200)])
    assert "could not be read again" in refused(chunkbench, "report", "r.json", "other.json", "--output", "both.json")


def test_a_zero_byte_in_a_label_does_not_spoil_a_csv(chunkbench, tmp_path):
    (tmp_path / "c.toml").write_text('label = "a\\u0000b"')
    chunkbench("run", *ONCE, "--config", "c.toml", "--output", "r.csv")
    assert "a\ufffdb" in chunkbench("report", "r.csv").stdout


def wait_for(process, condition):
    deadline = time.monotonic() + HANG_TIMEOUT_S
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)


def test_a_closed_terminal_stops_a_run_however_often_it_hangs_up(chunkbench, tmp_path):
    ours, terminal = os.openpty()
    with chunkbench.start("run", *ENDLESS, stdout=terminal) as process:
        try:
            os.close(terminal)
            wait_for(process, (tmp_path / "r.json").exists)
            os.close(ours)
            while process.poll() is None:
                process.send_signal(signal.SIGHUP)
                time.sleep(0.0005)
        finally:
            process.kill()
    assert process.returncode == 130 and [path.name for path in tmp_path.iterdir()] == ["r.json"]
    assert json.loads((tmp_path / "r.json").read_text())["state"] == "interrupted"


def test_under_nohup_a_run_goes_on_and_keeps_saving(chunkbench, tmp_path):
    def rounds():
        path = tmp_path / "r.json"
        return len(json.loads(path.read_text())["cases"][0]["samples"]) if path.exists() else 0

    with chunkbench.start("run", *ENDLESS, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) as process:
        try:
            wait_for(process, rounds)
            process.send_signal(signal.SIGHUP)
            before = rounds()
            wait_for(process, lambda: rounds() > before + 50)
            assert json.loads((tmp_path / "r.json").read_text())["state"] == "running"
        finally:
            process.kill()


def test_clean_removes_only_our_abandoned_temporary_files(chunkbench, tmp_path):
    stay = [".chunkbench-In1Use.tmp", ".chunkbench-notes.tmp", "notes.tmp"]
    for name in [*stay, ".chunkbench-a1B2c3.tmp"]:
        (tmp_path / name).write_text("{")
    with (tmp_path / stay[0]).open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "in progress" in chunkbench("clean", ".").stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == stay


@pytest.mark.parametrize(
    "flags",
    [
        ["--shape", "200 300"],
        ["--chunks", "10x10 20"],
        ["--workers", "1 2"],
        ["--repeats", "1\t0"],
        ["--codec", "zstd:1 2"],
        ["--merge-gap", "1 6KiB"],
        ["--target-sum", "1 000"],
        ["--network", "latency=1 0ms"],
        ["--workloads", "window:1x1:1 0"],
        ["--workloads", "take:0:1 0"],
        ["--workloads", "slice:1 0"],
        ["--workloads", "sum_axis0 1"],
        ["--workloads", "trace:points.txt"],
        ["--workloads", "trace:printed.txt"],
    ],
    ids=" ".join,
)
def test_a_space_never_joins_two_numbers(chunkbench, tmp_path, flags):
    (tmp_path / "points.txt").write_text("1 2\n")
    (tmp_path / "printed.txt").write_text("[1 2 3]\n")
    flag, value = flags
    culprit = value.removeprefix("trace:") if value.startswith("trace:") else flag
    assert f"error: {culprit}: " in refused(chunkbench, "run", "--shape", "200x300", flag, value, "--dry-run")
