"""A web server as INPUT."""

import base64
import collections
import dataclasses
import json

import h5py
import numpy as np
import pytest
import xarray
import zarr
from support.loopback import Answer, Server, file_in
from support.tuning import FULL_SEARCH

pytestmark = [pytest.mark.usefixtures("confined"), pytest.mark.filterwarnings("ignore:Consolidated metadata")]
VALUES = np.arange(60 * 40, dtype="f4").reshape(60, 40)
IN_PLACE = ["--in-place", "--workloads", "read_all"]


@pytest.fixture
def site(tmp_path):
    """It serves the folder `site.files`, which has VALUES as X in each format."""
    files = tmp_path / "site"
    files.mkdir()
    with h5py.File(files / "a b.h5", "w") as file:
        file.create_dataset("X", data=VALUES, chunks=(20, 20), compression="gzip")
    zarr.open_group(files / "v2.zarr", zarr_format=2).create_array("X", data=VALUES, chunks=(20, 20))
    zarr.open_group(files / "v3.zarr").create_array("X", data=VALUES, chunks=(10, 10), shards=(20, 40))
    with Server(lambda asked: file_in(files, asked)) as server:
        server.files = files
        yield server


def sample_of(result):
    [case] = result["cases"]
    assert case["status"] == "ok", case["reason"]
    return case["samples"][0]


@pytest.mark.parametrize(
    ("name", "reader"), [("a%20b.h5", "h5py"), ("v2.zarr/", "zarr-python"), ("v3.zarr", "tensorstore")]
)
def test_each_reader_gets_the_values_and_the_counts_are_the_servers(chunkbench, site, name, reader):
    sample = sample_of(chunkbench.measure(f"{site.url}/{name}", *IN_PLACE))
    assert sample["answer_sum"] == VALUES.sum()
    before = len(site.asked)
    chunkbench.measure(f"{site.url}/{name}", *IN_PLACE, "--repeats", 2)
    assert len(site.asked) - 2 * before == sample["open_requests"] + sample["requests"]
    result = chunkbench.measure(f"{site.url}/{name}", *IN_PLACE, "--reader", reader)
    assert sample_of(result)["answer_sum"] == VALUES.sum()
    assert "our gateway in front of http://" in json.dumps(result)


@pytest.mark.parametrize("fault", ["busy", "cut"])
def test_a_failed_reply_behind_a_redirect_is_asked_for_again(chunkbench, site, fault):
    attempts = collections.Counter()

    def fail_first(asked):
        attempts[same := (asked.path, asked.headers.get("range"))] += 1
        answer = file_in(site.files, asked)
        if "/c/" in asked.path and answer.status == 206 and attempts[same] % 2:
            return Answer(503) if fault == "busy" else Answer(206, answer.body, answer.headers, cut=True)
        return answer

    expected = sample_of(chunkbench.measure(f"{site.url}/v3.zarr", *IN_PLACE))
    site.answer = fail_first
    with Server(lambda asked: Answer(302, headers=[("Location", site.url + asked.path)])) as front:
        sample = sample_of(chunkbench.measure(f"{front.url}/v3.zarr", *IN_PLACE))
    assert sample["answer_sum"] == VALUES.sum()
    assert (sample["requests"], sample["retries"]) == (2 * expected["requests"], expected["requests"])


def test_a_chunk_that_claims_more_than_memory_is_refused(chunkbench, site):
    def boast(asked):
        answer = file_in(site.files, asked)
        return Answer(200, answer.body, length=1 << 60) if asked.path.endswith("/0.0") else answer

    site.answer = boast
    assert "1.00 EiB" in chunkbench("run", f"{site.url}/v2.zarr", *IN_PLACE, code=2).stderr


def test_a_server_that_ignores_ranges_serves_only_whole_chunks(chunkbench, site):
    site.answer = lambda asked: file_in(site.files, dataclasses.replace(asked, headers={}))
    assert sample_of(chunkbench.measure(f"{site.url}/v2.zarr", *IN_PLACE))["answer_sum"] == VALUES.sum()
    for name in ["a%20b.h5", "v3.zarr"]:
        assert "ignores range requests" in chunkbench("run", f"{site.url}/{name}", *IN_PLACE, code=2).stderr


PAGE = Answer(200, "\n<!doctype html>Log in", [("Content-Type", "text/html; charset=utf-8")])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (PAGE, "a web page"),
        (Answer(403), "403"),
        (Answer(410), "410"),
        (Answer(302, headers=[("Location", "1")]), "in a circle"),
    ],
)
def test_only_a_404_passes_for_fill_values(chunkbench, site, answer, message):
    site.answer = lambda asked: answer if asked.path.endswith(("X/1.1", "X/1")) else file_in(site.files, asked)
    error = chunkbench("run", f"{site.url}/v2.zarr", *IN_PLACE, code=2).stderr
    assert "X/1.1" in error and message in error


def test_what_is_no_dataset_is_named(chunkbench, site):
    assert "neither an HDF5 file nor" in chunkbench("inspect", f"{site.url}/absent.h5", code=2).stderr
    for command in [("run", "--store", site.url), ("apply", site.files / "v2.zarr", f"{site.url}/new.zarr")]:
        assert "can only hold INPUT" in chunkbench(*command, code=2).stderr
    site.answer = lambda asked: PAGE
    assert "a web page, not the data" in chunkbench("inspect", f"{site.url}/a.h5", code=2).stderr


def test_a_folder_may_have_an_index_page(chunkbench, site):
    site.answer = lambda asked: PAGE if asked.path == "/v2.zarr" else file_in(site.files, asked)
    assert sample_of(chunkbench.measure(f"{site.url}/v2.zarr", *IN_PLACE))["answer_sum"] == VALUES.sum()


@pytest.mark.parametrize("version", [2, 3])
def test_consolidated_metadata_stands_in_for_a_listing(chunkbench, site, tmp_path, version):
    gaps = np.where(VALUES < 800, VALUES, np.nan)
    old = xarray.Dataset(
        {"rain %": (("t", "x"), gaps), "wind": (("t", "x"), VALUES)}, {"t": np.arange(60)}, {"by": "us"}
    )
    chunks = {name: {"chunks": (20, 20)} for name in old}
    old.to_zarr(site.files / "plain.zarr", zarr_format=version, consolidated=False, encoding=chunks)
    url = f"{site.url}/plain.zarr"
    for command in [("run", url), ("apply", url, "new.zarr")]:
        assert "no consolidated metadata" in chunkbench(*command, code=2).stderr
    assert sample_of(chunkbench.measure(url, "--array", "wind", *IN_PLACE))["answer_sum"] == VALUES.sum()

    zarr.consolidate_metadata(site.files / "plain.zarr")
    assert "rain % (60x40), wind (60x40)" in chunkbench("run", url, code=2).stderr
    assert len(json.loads(chunkbench("inspect", url, "--json").stdout)["arrays"]) == 3
    done = chunkbench("apply", url, "new.zarr", "--array", "wind", "--chunks", "60x5")
    assert "cannot be listed" in done.stdout + done.stderr
    new = xarray.open_zarr(tmp_path / "new.zarr", consolidated=True)
    assert new.identical(old) and new["wind"].encoding["chunks"] == (60, 5)
    chunkbench("verify", site.files / "plain.zarr", "new.zarr")
    assert (
        len(json.loads(chunkbench("tune", url, "--array", "rain %", "--array", "wind", "--dry-run").stdout)["arrays"])
        == 2
    )


def test_an_image_names_its_own_levels_and_labels(chunkbench, site, tmp_path):
    def image(group, levels):
        axes = [{"name": name, "type": "space"} for name in "yx"]
        group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [{"path": p} for p in levels]}]
        for step, path in enumerate(levels, 1):
            group.create_array(path, data=VALUES[::step, ::step], chunks=(20, 20))

    root = zarr.open_group(site.files / "image.zarr", zarr_format=2)
    image(root, ["s0", "s1"])
    image(root.create_group("labels", attributes={"labels": ["cells"]}).create_group("cells"), ["0"])
    assert sample_of(chunkbench.measure(f"{site.url}/image.zarr", *IN_PLACE))["answer_sum"] == VALUES.sum()
    chunkbench("apply", f"{site.url}/image.zarr", "new.zarr", "--chunks", "10x10")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "new.zarr/labels/cells/0"), VALUES)
    chunkbench("verify", site.files / "image.zarr", "new.zarr")


def test_chunks_under_other_names_do_not_pass_for_unwritten_ones(chunkbench, site):
    path = site.files / "old.zarr"
    nested = {"name": "v2", "separator": "/"}
    zarr.create_array(path, data=VALUES, chunks=(20, 20), zarr_format=2, chunk_key_encoding=nested)
    metadata = json.loads((path / ".zarray").read_text())
    del metadata["dimension_separator"]
    (path / ".zarray").write_text(json.dumps(metadata))
    for command in [("run",), ("apply", "new.zarr")]:
        assert "dimension_separator" in chunkbench(command[0], f"{site.url}/old.zarr", *command[1:], code=2).stderr


def test_a_signature_and_a_password_are_sent_and_never_shown(chunkbench, site, tmp_path):
    query = "X-Amz-Signature=hush/1%2B&b=hush"
    login = "Basic " + base64.b64encode(b"me:hush").decode()
    is_allowed = lambda asked: (asked.query, asked.headers.get("authorization")) == (query, login)
    site.answer = lambda asked: file_in(site.files, asked) if is_allowed(asked) else Answer(403, asked.query)
    url = f"http://me:hush@{site.host}/a%20b.h5?{query}"
    tuning = ["--workloads", "window:60x1:1", "--reader", "native", "--chunks", "60x4", "--shards", "none"]
    tuning += ["--codec", "none", "--max-size", "1MiB", *FULL_SEARCH]
    shown = [
        chunkbench("run", url, *IN_PLACE, "--repeats", 1, "--reader", "native", "h5py", "--output", "run.json"),
        chunkbench("run", url, "--dry-run"),
        chunkbench("inspect", url, "--json"),
        chunkbench("tune", url, *tuning, "--emit", "zarr", "--output", "tune.json", "--apply", "new.zarr"),
        chunkbench("apply", url, "new.h5", "--dry-run"),
        chunkbench("verify", url, "new.zarr"),
        chunkbench("report", "run.json", "--format", "csv"),
        chunkbench("run", f"{url}x", code=2),
        chunkbench("run", url, "--array", "absent", code=2),
        chunkbench("run", url.replace("me:", "me:hush/"), code=2),
        chunkbench("run", url.replace("me:", "me:hush?"), code=2),
        chunkbench("apply", url, url, code=2),
        chunkbench("clean", url, code=2),
        chunkbench("run", "--codec", "none", url, code=2),
        chunkbench("run", "new.zarr", "--codec", url, code=2),
        chunkbench("inspect", "new.zarr", url, code=2),
    ]
    for done in shown:
        assert "hush" not in done.stdout + done.stderr, done.args
    for name in ["run.json", "tune.json"]:
        assert f"{site.url}/a%20b.h5" in (saved := (tmp_path / name).read_text()) and "hush" not in saved
