"""`compare` on results whose times and counts the test chose."""

import random

import pytest
from support.made_results import case, one_run, save, section, sides, steady, two_runs


def test_worse_better_and_unchanged_are_told_apart(chunkbench):
    cases = [
        *sides(steady(1), steady(1.25)),
        *sides(steady(1), steady(0.5), "8x8"),
        *sides(steady(1), steady(1.05), "9x9"),
    ]
    out = one_run(chunkbench, cases, code=1).stdout
    assert out.startswith("chunkbench: 1 regression in 3 cases")
    assert "64x64" in section(out, "Worse") and "1.25x slower (1.25 to 1.25)" in section(out, "Worse")
    assert "8x8" in section(out, "Better") and "2.00x faster" in section(out, "Better")
    assert "9x9" in section(out, "Unchanged") and "1.05x" in section(out, "Unchanged")


@pytest.mark.parametrize(("threshold", "code"), [("1.3", 0), ("1.2", 1), ("0.9", 2), ("nan", 2)])
def test_the_threshold_can_be_set(chunkbench, threshold, code):
    done = one_run(chunkbench, sides(steady(1), steady(1.25)), "--threshold", threshold, code=code)
    assert ("threshold" in done.stderr) == (code == 2)


@pytest.mark.parametrize(("slower", "pairs", "code"), [(22, 1, 1), (21, 1, 0), (24, 8, 1), (23, 8, 0)])
def test_time_fails_only_when_the_sign_test_is_significant_after_holm(chunkbench, slower, pairs, code):
    # P(at least k of 30 heads) is 0.0214, 0.0081, 0.0026 and 0.0007 for k = 21 to 24; the levels are 0.01 and 0.01 / 8.
    cases = sides([1] * 30, [1.5] * slower + [0.9] * (30 - slower))
    for other in range(1, pairs):
        cases += sides([1] * 30, [1] * 30, f"{other}x1")
    out = one_run(chunkbench, cases, code=code).stdout
    assert ("Slower, but not significantly" in out) == (code == 0)


def test_drift_that_hits_both_sides_does_not_hide_a_regression(chunkbench):
    rng = random.Random(1)
    drift = [rng.uniform(1, 10) for _ in range(30)]
    one_run(chunkbench, sides(drift, [time * 1.15 for time in drift]), code=1)


def test_too_few_rounds_is_no_pass_but_counts_still_fail(chunkbench):
    done = one_run(chunkbench, sides([1] * 6, [9] * 6), code=2)
    assert "6 paired rounds" in done.stderr and "needs 7" in done.stderr and "no verdict" in done.stdout
    one_run(chunkbench, sides([1] * 7, [9] * 7), code=1)
    assert "2.00x" in one_run(chunkbench, sides([1], [1], requests=20), code=1).stdout
    one_run(chunkbench, sides(steady(1), steady(1)), code=2, unpaired=True)


@pytest.mark.parametrize("status", ["failed", "skipped"])
def test_a_version_that_stops_working_fails_the_gate(chunkbench, status):
    out = one_run(chunkbench, sides(steady(1), [], status=status, reason="it raised"), code=1).stdout
    assert "it raised" in section(out, "Failed or missing")


def test_a_base_that_did_not_run_is_no_pass(chunkbench):
    cases = sides([], steady(1))
    cases[0] |= {"status": "failed", "reason": "uv could not build it"}
    assert "uv could not build it" in one_run(chunkbench, cases, code=2).stderr


def test_any_axis_can_be_the_base(chunkbench):
    formats = [case("8x8", steady(1), format="hdf5", codec="none"), case("8x8", steady(2))]
    one_run(chunkbench, formats, "--base", "format=hdf5", code=1)
    one_run(chunkbench, formats, "--base", "format=zarr3", code=0)
    readers = [case("8x8", steady(1), in_flight=16), case("8x8", steady(2), reader="zarr-python", python="python3")]
    one_run(chunkbench, readers, "--base", "reader=native", code=1)


def test_a_case_is_not_blamed_for_another_codec(chunkbench):
    cases = [
        case("8x8", steady(1)),
        case("8x8", steady(1), format="hdf5"),
        case("8x8", steady(5), format="hdf5", codec="lzf"),
    ]
    assert "lzf" in section(one_run(chunkbench, cases, "--base", "format=zarr3").stdout, "Not compared")


def test_a_wrong_or_missing_base_names_the_right_ones(chunkbench):
    cases = sides(steady(1), steady(1))
    assert "old, new" in one_run(chunkbench, cases, "--base", "python=older", code=2).stderr
    assert "--base python=old" in one_run(chunkbench, cases, code=2, baseline="").stderr
    assert "nothing to compare" in one_run(chunkbench, cases, "--base", "chunks=64x64", code=2).stderr


@pytest.mark.parametrize(
    ("changed", "figure"),
    [
        ({"sample": {"requests": 12}}, "requests"),
        ({"sample": {"bytes_read": 12_000}}, "bytes read"),
        ({"objects": 6}, "objects"),
        ({"stored_bytes": 2**21}, "stored size"),
    ],
)
def test_two_runs_are_gated_on_each_count(chunkbench, changed, figure):
    out = two_runs(chunkbench, [case("8x8", [1])], [case("8x8", [1], **changed)], code=1).stdout
    assert figure in section(out, "Worse")


def test_a_count_at_the_threshold_or_from_retries_passes(chunkbench):
    two_runs(chunkbench, [case("8x8", [1])], [case("8x8", [1], requests=11)])
    assert (
        "retried"
        in two_runs(chunkbench, [case("8x8", [1])], [case("8x8", [1], sample={"requests": 15, "retries": 5})]).stdout
    )


def test_time_between_runs_is_advice_unless_asked(chunkbench):
    base = [case("8x8", steady(1))]
    new = [case("8x8", steady(2))]
    out = two_runs(chunkbench, base, new).stdout
    assert "2.00x" in section(out, "Slower, which is advice") and "unpaired" in out
    assert "machines" not in two_runs(chunkbench, base, new, "--gate-time", code=1).stderr


@pytest.mark.parametrize("flags", [[], ["--gate-time"]])
def test_different_machines_are_never_compared_silently(chunkbench, flags):
    cases = [case("8x8", steady(1))]
    done = two_runs(chunkbench, cases, cases, *flags, "--format", "markdown", host={"machine": "laptop"})
    assert "different machines (runner and laptop)" in done.stderr and "different machines" in done.stdout


def test_a_missing_case_fails_and_an_added_one_does_not(chunkbench):
    one = [case("8x8", [1])]
    two = [case("8x8", [1]), case("9x9", [1])]
    assert "9x9 zstd:3: went missing" in two_runs(chunkbench, two, one, code=1).stdout
    assert "9x9" in section(two_runs(chunkbench, one, two).stdout, "Not compared")


def test_nothing_in_common_says_what_differs(chunkbench):
    assert "chunks 8x8 against 9x9" in two_runs(chunkbench, [case("8x8", [1])], [case("9x9", [1])], code=2).stderr
    cases = [case("8x8", [1])]
    assert "the array" in two_runs(chunkbench, cases, cases, code=2, data={"shape": [5, 5]}).stderr


def test_an_uncounted_python_case_needs_a_time_gate(chunkbench):
    cases = [case("8x8", [1]), case("8x8", [1], reader="zarr-python", requests=None)]
    assert "--count-requests" in two_runs(chunkbench, cases, cases, code=2).stderr
    two_runs(chunkbench, cases, cases, "--gate-time")


def test_a_moved_store_is_the_same_but_another_kind_is_not(chunkbench):
    base = [case("8x8", [1], store="/a/scratch")]
    two_runs(chunkbench, base, [case("8x8", [1], store="/b/scratch", requests=20)], code=1)
    two_runs(chunkbench, base, [case("8x8", [1], store="s3://bench")], code=2)


def test_a_history_stands_for_its_last_commit(chunkbench):
    def commit(day, cases):
        when = {"started_at": f"2026-01-0{day}T00:00:00Z", "git": {"commit": str(day) * 40}}
        return save(chunkbench, f"history/{9 - day}.json", cases, **when)

    commit(1, [case("8x8", [1], requests=5), case("removed", [1])])
    commit(2, [case("8x8", [1], requests=10)])
    (chunkbench.folder / "history/broken.json").write_text('{"format_version":1,"run_id":"')
    done = chunkbench("compare", "history", commit(3, [case("8x8", [1], requests=10)]))
    assert "commit 22222222" in done.stdout and "skipped history/broken.json" in done.stderr
    chunkbench("compare", "history", commit(3, [case("8x8", [1], requests=20)]), code=1)


def test_markdown_keeps_a_pull_requests_text_as_text(chunkbench):
    cases = sides(steady(1), [], status="failed", reason="<img src=x>\n# [a](b) @team")
    cases += sides(steady(1), steady(2), "8|8")
    out = one_run(chunkbench, cases, "--format", "markdown", code=1).stdout
    assert r"&lt;img src=x> # \[a\](b) @&#8203;team" in out
    assert r"| sum_axis0, zarr3 8\|8 zstd:3 | time | 1.00 s | 2.00 s | 2.00x slower (2.00 to 2.00) |" in out
