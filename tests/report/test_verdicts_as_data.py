"""Rankings and verdicts as JSON, and the gates on open time and memory, on figures that the test chose."""

import json
import random

import pytest
from support.made_results import case, one_run, save, section, sides, steady, two_runs

BOTH = ["--gate", "open", "memory"]


def with_overheads(made, opens, peaks):
    for sample, seconds, peak in zip(made["samples"], opens, peaks):
        sample.update(open_s=seconds, peak_rss_mb=peak)
    return made


def pair(opens=(0.0009, 0.0009), peaks=(55, 55), rounds=20, chunks="64x64"):
    made = sides(steady(1, rounds), steady(1, rounds), chunks)
    return [with_overheads(it, steady(seconds), steady(peak)) for it, seconds, peak in zip(made, opens, peaks)]


def gate(chunkbench, paired, cases, *flags, code):
    if paired:
        return one_run(chunkbench, cases, *flags, code=code)
    return two_runs(chunkbench, cases[::2], cases[1::2], *flags, code=code)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(
    ("changed", "own", "other", "shown"),
    [
        ({"opens": (0.0009, 0.206)}, "open", "memory", "206 ms"),
        ({"peaks": (55, 810)}, "memory", "open", "810 MiB"),
    ],
)
def test_an_overhead_is_shown_and_fails_only_when_gated(chunkbench, paired, changed, own, other, shown):
    for flags in ([], ["--gate", other]):
        out = gate(chunkbench, paired, pair(**changed), *flags, code=0).stdout
        assert shown in section(out, f"Costlier, which fails only with --gate {own}\n")
    assert shown in section(gate(chunkbench, paired, pair(**changed), *BOTH, code=1).stdout, "Worse")
    back = {name: values[::-1] for name, values in changed.items()}
    assert shown in section(gate(chunkbench, paired, pair(**back), *BOTH, code=0).stdout, "Better")


@pytest.mark.parametrize(
    ("changed", "in_one_run", "between_runs"),
    [
        ({"opens": (0.0001, 0.0009)}, 0, 0),
        ({"opens": (0.01, 0.02)}, 1, 0),
        ({"peaks": (10, 24)}, 0, 0),
        ({"peaks": (1000, 1080)}, 0, 0),
        ({"peaks": (100, 130)}, 1, 1),
    ],
)
def test_a_change_must_be_large_enough(chunkbench, changed, in_one_run, between_runs):
    gate(chunkbench, True, pair(**changed), *BOTH, code=in_one_run)
    gate(chunkbench, False, pair(**changed), *BOTH, code=between_runs)


@pytest.mark.parametrize("paired", [True, False])
def test_noise_raises_no_alarm_in_200_pairs_and_hides_no_regression(chunkbench, paired):
    rng = random.Random(1)

    def noisy(typical):
        return [typical * rng.lognormvariate(0, 0.4) * (50 if rng.random() < 0.05 else 1) for _ in range(30)]

    cases = [it for number in range(200) for it in sides([1] * 30, [1] * 30, f"{number + 1}x1")]
    cases = [with_overheads(it, noisy(0.02), noisy(200)) for it in cases]
    gate(chunkbench, paired, cases, *BOTH, code=0)
    with_overheads(cases[1], noisy(0.206), noisy(810))
    assert "1 regression in 200" in gate(chunkbench, paired, cases, *BOTH, code=1).stdout


def test_a_gate_on_what_was_not_measured_is_no_pass(chunkbench):
    assert "--gate memory could never" in one_run(chunkbench, sides(steady(1), steady(1)), *BOTH, code=2).stderr
    assert "3 rounds" in gate(chunkbench, False, pair(opens=(0.001, 1), rounds=2), *BOTH, code=2).stderr
    gate(chunkbench, False, pair(opens=(0.001, 1), rounds=3), *BOTH, code=1)
    gate(chunkbench, False, pair(peaks=(55, 810), rounds=1), *BOTH, code=1)


def test_a_real_reader_that_opens_slowly_and_keeps_memory_fails(chunkbench, tmp_path):
    plain = "import zarr\ndef open_array(location, array):\n    return zarr.open_group(location, mode='r')[array]\n"
    (tmp_path / "plain.py").write_text(plain)
    costly = "    global kept; import time; time.sleep(0.2); kept = b'x' * 200_000_000\n    return"
    (tmp_path / "costly.py").write_text(plain.replace("    return", costly))
    layout = ["--shape", "64x64", "--format", "zarr3", "--chunks", "64x64", "--workloads", "read_all"]
    chunkbench.measure(*layout, "--reader", "python:plain.py", "python:costly.py", "--repeats", 3)
    flags = ["--base", "reader=python:plain.py", "--format", "json", *BOTH]
    [compared] = json.loads(chunkbench("compare", "result.json", *flags, code=1).stdout)["cases"]
    assert [compared["figures"][name]["verdict"] for name in ("open", "memory")] == ["regression"] * 2


def test_the_verdicts_and_the_versions_that_differ_are_data(chunkbench):
    cases = [*sides(steady(1), steady(1.25)), *sides(steady(1), [], "8x8", status="failed", reason="it raised")]
    for made, version in zip(cases, ["3.1.5", "3.1.6"] * 2):
        made["versions"] = {"zarr": version, "numpy": "2.3.0", "reading_threads": version[-1]}
    assert "from base to new: zarr 3.1.5 to 3.1.6.\n" in one_run(chunkbench, cases, code=1).stdout
    data = json.loads(one_run(chunkbench, cases, "--format", "json", code=1).stdout)
    assert (data["verdict"], data["regressions"]) == ("regression", 2)
    assert data["versions"] == [{"library": "zarr", "base": "3.1.5", "new": "3.1.6"}]
    [compared] = data["cases"]
    [failed] = data["failed"]
    time = compared["figures"]["time"]
    assert (compared["chunks"], compared["python"], time["verdict"]) == ("64x64", "new", "regression")
    assert [time["base"], time["new"], time["ratio"], *time["interval"]] == pytest.approx([1, *[1.25] * 4])
    assert compared["figures"]["requests"]["verdict"] == "same"
    assert (failed["chunks"], failed["reason"]) == ("8x8", "failed: it raised")

    data = json.loads(one_run(chunkbench, sides([1] * 3, [1] * 3), "--format", "json", code=2).stdout)
    assert data["verdict"] == "none" and "too few rounds" in data["reason"]


def test_rankings_are_data(chunkbench):
    times = {"8x8": (4, 1), "9x9": (1, 1)}
    cases = [
        case(chunks, steady(seconds), workload=workload, current=chunks == "8x8")
        for chunks, each in times.items()
        for workload, seconds in zip(["sum_axis0", "read_all"], each)
    ]
    name = save(chunkbench, "r.json", cases, advice={"summary": ["Use 9x9."], "command": "chunkbench apply"})
    for _ in range(2):
        chunkbench("report", name, "--format", "rankings", "--output", "ranked.json")
    data = json.loads((chunkbench.folder / "ranked.json").read_text())
    assert data["advice"]["summary"] == ["Use 9x9."]
    rows = {it["workload"]: it["rows"] for it in data["rankings"]}
    assert list(rows) == ["overall", "sum_axis0", "read_all"]
    assert [(row["chunks"], row["tier"], row["baseline"]) for row in rows["overall"]] == [
        ("9x9", 1, False),
        ("8x8", 2, True),
    ]
    best = rows["sum_axis0"][0]
    assert [best["time_s"], best["ratio"], *best["ratio_interval"]] == pytest.approx([1, 4, 4, 4])
    assert best["time_interval"] == pytest.approx([0.995, 1.005]) and rows["overall"][0]["ratio"] == pytest.approx(2)
    assert [row["tier"] for row in rows["read_all"]] == [1, 1]
    save(chunkbench, "other.json", cases)
    chunkbench("report", name, "--format", "rankings", "--output", "other.json", code=2)
