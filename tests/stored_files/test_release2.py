"""What the second release saved opens whole: its results, its recording and its configs."""

import shutil

import pytest
import xarray as xr
from support.release import NOT_IN_CSV, RELEASE_2, Command, assert_keeps, assert_keeps_cells, saved, table
from support.release_runs import assert_gates, assert_same_run

RESULTS = ["from-recording", "joined", "measured", "named-axes", "replayed", "writes"]
REPLAY = "inputs/weather.nc --workloads trace:recordings/series.jsonl"


@pytest.fixture
def project(tmp_path):
    """The binary, in a copy of all that the release saved."""
    return Command(shutil.copytree(RELEASE_2, tmp_path / "project"))


def saved_result(name):
    return saved(f"results/{name}.json", RELEASE_2)


def saved_table(name):
    return table((RELEASE_2 / f"results/{name}.csv").read_text())


def test_every_result_is_tested():
    assert sorted(path.stem for path in RELEASE_2.glob("results/*.json")) == RESULTS


@pytest.mark.parametrize("name", RESULTS)
def test_json_opens_whole(project, name):
    assert_keeps(saved_result(name), project.json(f"report results/{name}.json --format json"))
    assert_keeps_cells(saved_table(name), table(project(f"report results/{name}.json --format csv")))


@pytest.mark.parametrize("name", RESULTS)
def test_csv_opens_whole(project, name):
    assert_keeps_cells(saved_table(name), table(project(f"report results/{name}.csv --format csv")))
    assert_keeps(saved_result(name), project.json(f"report results/{name}.csv --format json"), NOT_IN_CSV)


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_the_measured_gains_open(project, suffix):
    measured = project.json(f"report results/measured.{suffix} --format json")["advice"]["measured"]
    [reads] = measured["gains"]
    assert reads["gain"] == pytest.approx(8.944, abs=0.001)
    assert reads["interval"] == pytest.approx([7.508, 10.654], abs=0.001)
    assert measured["program"] == pytest.approx(1.335, abs=0.001)


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_shown(project, name):
    chunks = saved_result(name)["cases"][0]["layout"]["chunks"]
    assert chunks in project(f"report results/{name}.json --all")
    assert chunks in project(f"report results/{name}.csv --format markdown --all")
    assert "<svg" in project(f"report results/{name}.json --format svg")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("named-axes", "--config configs/named-axes.toml"),
        ("replayed", f"{REPLAY} --chunks 240x4x4 --repeats 2 --workers 2"),
    ],
)
def test_a_config_or_a_recording_measures_what_it_did_and_its_result_gates_that(project, name, arguments):
    assert_same_run(name, project.measure("run", arguments, "--machine example"), RELEASE_2)
    assert_gates(project, name, release=RELEASE_2)


def test_the_config_for_writes_measures_what_it_did(project):
    assert_same_run("writes", project.measure("run --config configs/writes.toml --machine example"), RELEASE_2)


def test_every_read_of_the_recording_is_replayed(project):
    """configs/series.py reads the whole time series at 120 places."""
    rain = xr.load_dataset(project.folder / "inputs/weather.nc")["rain"].values
    [case] = project.measure("run", REPLAY, "--in-place --repeats 1")["cases"]
    assert case["selected_bytes"] == 120 * 240 * 4
    assert case["samples"][0]["answer_sum"] == sum(rain[:, place % 24, place % 32].sum() for place in range(120))


def test_tune_finds_the_same_reads_and_reader_in_the_recording(project):
    [gain] = saved_result("from-recording")["advice"]["gains"]
    new = project.measure("tune", REPLAY, "--chunks 240x4x4 --codec gzip:4 --repeats 1")
    assert {(case["reader"], case["workload"]) for case in new["cases"]} == {("h5py", gain["workload"])}


def test_the_config_for_joined_files_tunes_the_same_data(project):
    old = saved_result("joined")
    new = project.measure("tune --config configs/joined.toml --budget 1s --repeats 1")
    assert_keeps(old["data"], new["data"])
    assert {case["workload"] for case in new["cases"]} == {case["workload"] for case in old["cases"]}


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_apply_takes_a_tuned_result(project, suffix):
    project(f"apply inputs/weather.nc fast.nc --from results/measured.{suffix} --no-verify")
    new = xr.load_dataset(project.folder / "fast.nc")
    xr.testing.assert_identical(new, xr.load_dataset(project.folder / "inputs/weather.nc"))
    # The result advises chunks of 240x1x8 with gzip:4, where INPUT also has the shuffle filter.
    encoding = new["rain"].encoding
    assert (encoding["chunksizes"], encoding["complevel"], encoding["shuffle"]) == ((240, 1, 8), 4, False)


def test_apply_times_output_on_the_reads_of_a_tuned_result(project):
    printed = project("apply inputs/months all.nc --concat time --from results/joined.json")
    assert "Verified" in printed and "a time series" in printed
    [advised] = saved_result("joined")["advice"]["arrays"]
    written = xr.load_dataset(project.folder / "all.nc")["rain"]
    assert "x".join(map(str, written.encoding["chunksizes"][1:])) == advised["layout"]["chunks"].partition("x")[2]
    xr.testing.assert_identical(written, xr.load_dataset(project.folder / "inputs/weather.nc")["rain"][:60])
