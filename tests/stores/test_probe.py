"""`probe` on MinIO, and the link files that `--network` replays. `benches/links.py` judges how exact they are."""

import json
import os

import pytest
from support.binary import ROOT
from support.results import samples
from support.s3_runs import NO_KEYS, TINY, assert_no_secrets

LINK = {"link_version": 1, "latency_s": 0.002, "p95_s": 0.008, "bandwidth": 9e7, "total": 1e9}


def test_it_reads_a_public_object_within_its_limits_and_the_link_replays(chunkbench, bucket, proxy, tmp_path):
    bucket.put("big", os.urandom(2**20))
    bucket.allow_anyone("GetObject")
    proxy.latency = 0.02
    done = chunkbench("probe", f"{bucket.url}/big", "--anonymous", env=proxy.env | NO_KEYS)

    assert {request.method for request in proxy.requests} == {"GET"}
    assert len(proxy.requests) <= 8000
    assert sum(request.sent for request in proxy.requests) <= 2**30
    link = json.loads((tmp_path / "link.json").read_text())
    assert (link["link_version"], link["url"]) == (1, f"{bucket.url}/big")
    assert 0.02 <= link["latency_s"] <= link["p95_s"]
    assert 0 < link["bandwidth"] <= link["total"]
    assert 1 < link["in_flight"] <= proxy.most_waiting + 64
    assert "--network link.json" in done.stderr

    result = chunkbench.measure(*TINY, "--network", "link.json")
    assert result["cases"][0]["link"]["latency_s"] == link["latency_s"]
    assert min(sample["elapsed_s"] for sample in samples(result)) >= 0.02


def test_under_a_prefix_it_removes_what_it_wrote_and_only_that(chunkbench, bucket, tmp_path):
    bucket.put("team/notes.txt", b"keep")
    before = bucket.objects()
    done = chunkbench("probe", f"{bucket.url}/team", "--output", "s3.json", env=bucket.env)
    assert bucket.objects() == before
    assert_no_secrets(bucket.env, done.stdout, done.stderr, (tmp_path / "s3.json").read_text())


@pytest.mark.parametrize(
    ("key", "cause"), [("small", "too little to show a bandwidth"), ("data.zarr", "is a Zarr store")]
)
def test_it_refuses_what_it_cannot_measure(chunkbench, bucket, key, cause):
    bucket.put("small", b"x" * 100)
    bucket.put("data.zarr/zarr.json", b"{}")
    before = bucket.objects()
    assert cause in chunkbench("probe", f"{bucket.url}/{key}", code=2, env=bucket.env).stderr
    assert bucket.objects() == before


def test_it_replaces_no_other_kind_of_file(chunkbench, bucket, tmp_path):
    (tmp_path / "link.json").write_text('{"mine": 1}')
    chunkbench("probe", bucket.url, code=2, env=bucket.env)
    assert (tmp_path / "link.json").read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a JSON object"),
        (json.dumps(LINK)[:-9], "not a JSON object"),
        ('{"cases": []}', "no link_version"),
        (json.dumps(LINK | {"link_version": 2}), "upgrade chunkbench"),
        (json.dumps(LINK | {"latency_s": 30, "p95_s": 75}), "0.03 for 30 ms"),
        (json.dumps(LINK | {"latency_s": "2ms"}), "latency_s is not a number"),
        (json.dumps(LINK | {"p95_s": 0.001}), "below its median"),
        (json.dumps(LINK | {"bandwidth": 90}), "in bytes a second"),
        (json.dumps(LINK | {"rate": 0}), "lets nothing through"),
    ],
)
def test_a_bad_link_file_is_named_with_its_cause(chunkbench, tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    error = chunkbench("run", *TINY, "--network", "bad.json", code=2).stderr
    assert "bad.json" in error and cause in error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_link_file_may_come_from_a_windows_editor(chunkbench, tmp_path, encoding):
    (tmp_path / "link.json").write_text(json.dumps(LINK, indent=2), encoding=encoding, newline="\r\n")
    assert chunkbench.measure(*TINY, "--network", "link.json")["cases"][0]["link"]["p95_s"] == 0.008


def test_the_stored_sample_of_a_link_file_replays(chunkbench):
    path = ROOT / "fixtures/links/v1.json"
    stored = json.loads(path.read_text())
    used = chunkbench.measure(*TINY, "--network", path)["cases"][0]["link"]
    assert {key: stored[key] for key in used} == used
    assert "percentiles_s" in used


def test_a_round_shares_its_draws_and_the_next_has_others(chunkbench):
    flags = ["--shape", "8x8", "--chunks", "8x8", "--format", "zarr3", "--codec", "none", "zstd:1"]
    flags += ["--workloads", "read_all", "--network", "latency=20ms,p95=200ms", "--repeats", 12]
    cases = chunkbench.measure(*flags)["cases"]
    first, second = ([sample["elapsed_s"] for sample in case["samples"]] for case in cases)
    # A busy machine can only add to a time, so most rounds and not all must agree.
    agreeing = [abs(one - other) < 0.005 + 0.1 * one for one, other in zip(first, second)]
    assert sum(agreeing) >= 8
    assert max(first) > 4 * min(first)


def test_results_on_one_file_name_with_other_figures_are_not_paired(chunkbench, tmp_path):
    for name, latency_s in [("old", 0.001), ("new", 0.008)]:
        (tmp_path / "link.json").write_text(json.dumps(LINK | {"latency_s": latency_s}))
        chunkbench("run", *TINY, "--network", "link.json", "--repeats", 10, "--output", f"{name}.json")
    assert "link" in chunkbench("compare", "old.json", "new.json", code=2).stderr
