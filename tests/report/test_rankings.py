"""What `report` says about results whose times the test chose."""

import fcntl
import os
import pty
import re
import struct
import termios

import pytest
from support.made_results import case, save, steady


def report(chunkbench, cases, *flags, **fields):
    return chunkbench("report", save(chunkbench, "r.json", cases, **fields), *flags)


def rows(text, heading):
    lines = text.split(f"\n{heading}")[1].split("\n\n")[0].splitlines()[1:]
    return [re.split(r" {2,}", line.strip()) for line in lines]


def test_the_answer_comes_first_and_the_table_backs_it(chunkbench):
    out = report(chunkbench, [case("8x8", steady(3), current=True, requests=2000), case("64x64", steady(1))]).stdout
    assert out.splitlines()[0] == "chunkbench: cells.h5ad X 1000x800 float32 (3.05 MiB)"
    assert (
        "zarr3 64x64 zstd:3 is clearly fastest at 1.00 s, 3.00x (3.00 to 3.00) as fast as the current"
        in out.splitlines()[3]
    )
    assert rows(out, "sum_axis0 on bench, native reader") == [
        ["tier", "layout", "time", "vs current", "requests", "read", "stored"],
        ["1", "zarr3 64x64 zstd:3", "1.00 s", "3.00x faster (3.00 to 3.00)", "10", "9.77 KiB", "1.00 MiB"],
        ["2", "zarr3 8x8 zstd:3", "3.00 s", "current", "2,000", "1.91 MiB", "1.00 MiB"],
    ]


@pytest.mark.parametrize(
    ("times", "fields", "said"),
    [
        ([steady(1.02), steady(1)], {}, "no clear difference between the baseline"),
        ([steady(3), steady(1), steady(1.01)], {}, "no clear difference from zarr3 2x2"),
        ([[9] * 3, [1] * 3], {}, "3 rounds are too few to rule out noise"),
        ([steady(9), steady(1)], {"unpaired": True}, "unpaired, so that may be noise"),
    ],
)
def test_no_winner_is_crowned_by_noise(chunkbench, times, fields, said):
    out = report(chunkbench, [case(f"{n}x{n}", own) for n, own in enumerate(times)], **fields).stdout
    assert said in out and "clearly fastest" not in out


def test_s3_shows_why_and_what_it_costs(chunkbench):
    cases = [case("8x8", steady(1), store="s3://b", requests=999)]
    out = report(chunkbench, cases, prices={"per_1000_requests": 0.0004, "per_gb": 0.1}).stdout
    # A million requests cost $0.40, and 0.999 GB cost $0.10.
    assert dict(zip(*rows(out, "sum_axis0 on s3://b"))).items() >= {
        "open+read": "1.00 s", "open": "1.00 ms", "objects": "5", "write": "250 ms", "a month": "$0.50"
    }.items()  # fmt: skip


@pytest.mark.parametrize(
    ("other", "noun", "winners", "agreement"),
    [
        (
            {"store": "s3://b", "network": "cloud"},
            "stores",
            r"disk +zarr3 8x8.*\n.*link +zarr3 64x64",
            "One layout serves",
        ),
        ({"reader": "zarr-python", "python": "py"}, "readers", ": zarr3 8x8.*; zarr3 64x64", "The readers agree"),
    ],
)
def test_a_winner_that_differs_is_named_and_a_tie_is_not(chunkbench, other, noun, winners, agreement):
    def said(small, large):
        cases = [case("8x8", steady(1)), case("64x64", steady(2))]
        return report(
            chunkbench, [*cases, case("8x8", steady(small), **other), case("64x64", steady(large), **other)]
        ).stdout

    assert re.search(f"winner differs between {noun}", said(5, 3))
    assert re.search(winners, said(5, 3))
    assert f"{noun} side by side" in said(5, 3)
    assert "differs" not in said(3.01, 3) and agreement in said(3.01, 3)


def test_readers_of_different_formats_do_not_disagree(chunkbench):
    cases = [case("8x8", steady(1), format="hdf5", reader="h5py"), case("8x8", steady(2), reader="zarr-python")]
    out = report(chunkbench, cases).stdout
    assert "differs" not in out
    assert (
        "with h5py has the lowest median at 1.00 s, 2.00x (2.00 to 2.00) as fast as zarr3 8x8 zstd:3 with zarr" in out
    )


@pytest.mark.parametrize(
    ("on_large", "verdict", "said"),
    [
        (1, "no clear difference", "one rule serves all"),
        (0.5, "clearly faster", "every disk layout"),
        (2, "clearly slower", "no one rule"),
    ],
)
def test_read_chunks_are_tested_against_default_on_each_layout(chunkbench, on_large, verdict, said):
    grid = [
        ("250x800", "default", 4),
        ("250x800", "1000x-1", 2),
        ("1000x800", "default", 1),
        ("1000x800", "1000x-1", on_large),
    ]
    out = report(
        chunkbench, [case(chunks, steady(time), reader="dask", read_chunks=read) for chunks, read, time in grid]
    ).stdout
    _, small, large = rows(out, "read chunks against default")
    assert small == ["zarr3 250x800 zstd:3", "1000x-1", "2.00x faster (2.00 to 2.00)", "clearly faster"]
    assert large[-1] == verdict and said in out


@pytest.mark.parametrize("format", ["table", "markdown"])
@pytest.mark.parametrize(
    ("fields", "mark"),
    [
        ({"basis": "sampled"}, "[sampled"),
        ({"basis": "scaled"}, "[scaled"),
        ({"network": "wan"}, "simulated wan link"),
        ({"sample": {"retries": 1}}, "[retried"),
        ({"fallback": "libhdf5, for szip"}, "[fallback"),
        ({"workload": "call:a.py:f"}, "[unchecked"),
    ],
)
def test_what_qualifies_a_number_stands_beside_it(chunkbench, format, fields, mark):
    assert mark in report(chunkbench, [case("8x8", [1]), case("9x9", [2], **fields)], "--format", format).stdout


def test_the_heading_says_what_is_partial(chunkbench):
    cases = [case("8x8", [1]), case("9x9", [])]
    out = report(chunkbench, cases, state="interrupted", data={"sampled": "rows 0 to 99 of 5,000"}).stdout
    assert (
        "Sampled: rows 0 to 99 of 5,000" in out and "was interrupted" in out and "ended before it was measured" in out
    )


def test_reasons_are_told_once(chunkbench):
    cases = [case(f"{n}x1", [], status="skipped", reason="h5py reads no Zarr") for n in range(30)]
    out = report(chunkbench, [*cases, case("8x8", [0.1], status="failed", reason="wrong answer")]).stdout
    assert out.count("h5py reads no Zarr") == 1 and "30 cases" in out and "wrong answer" in out and "100 ms" not in out


def test_a_long_ranking_is_cut_but_keeps_its_baseline(chunkbench):
    cases = [case(f"{n}x1", steady(100 - n)) for n in range(40)]
    table = rows(report(chunkbench, cases).stdout, "sum_axis0")
    assert len(table) == 15 and "baseline" in table[-2] and "27 slower ones" in table[-1][0]
    assert len(rows(report(chunkbench, cases, "--all").stdout, "sum_axis0")) == 41


def test_the_baseline_can_be_chosen_afterwards(chunkbench):
    cases = [case("8x8", steady(1)), case("9x9", steady(4))]
    assert rows(report(chunkbench, cases, "--base", "chunks=9x9").stdout, "sum_axis0")[1][3].startswith("4.00x")


def test_advice_is_shown_with_its_code(chunkbench):
    advice = {"summary": ["Keep it."], "target": "zarr", "code": "if x:\n    y('```')"}
    assert "Keep it.\n\nif x:\n    y(" in report(chunkbench, [case("8x8", [1])], advice=advice).stdout
    assert "````python\nif x:" in report(chunkbench, [case("8x8", [1])], "--format", "markdown", advice=advice).stdout


@pytest.mark.parametrize(
    ("second", "fields", "warning"),
    [
        ({"format": "hdf5"}, {}, "--reader h5py zarr-python"),
        ({"format": "hdf5", "codec": "none"}, {}, "different codecs (zarr3: zstd:3; hdf5: none)"),
        ({}, {"data": {"generator": "poisson"}}, "generated data"),
        ({"sample": {"elapsed_s": 1e-5}}, {}, "too short"),
        ({"cache": "cold", "sample": {"cache_reached": "warm"}}, {}, "not cold"),
        ({}, {"notes": ["the machine was busy"]}, "the machine was busy"),
    ],
)
def test_warnings_come_only_with_their_cause(chunkbench, second, fields, warning):
    assert warning in report(chunkbench, [case("8x8", [1]), case("9x9", [1], **second)], **fields).stderr
    assert report(chunkbench, [case("8x8", [1]), case("9x9", [1])]).stderr == ""


def on_terminal(chunkbench, columns, *args, env):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, columns, 0, 0))
    chunks = []
    with chunkbench.start(*args, stdout=theirs, env={"TERM": "xterm"} | env), open(ours, "rb", buffering=0) as screen:
        os.close(theirs)
        try:
            while chunk := screen.read(4096):
                chunks.append(chunk)
        except OSError:
            pass  # Linux ends a terminal with an error.
    return b"".join(chunks).decode()


@pytest.mark.parametrize("columns", [50, 80])
def test_a_narrow_terminal_is_not_overrun(chunkbench, columns):
    stores = ["bench", "s3://a-bucket-with-a-long-name/and/a/prefix"]
    cases = [
        case(f"{n}000x1000x1000", steady(n), store=store, codec="shuffle+gzip:4") for n in (1, 2) for store in stores
    ]
    out = on_terminal(chunkbench, columns, "report", save(chunkbench, "r.json", cases), env={"NO_COLOR": "1"})
    assert max(map(len, out.splitlines())) <= columns
    assert "2.00x slower" in out and "$0.0044" in out and "\x1b" not in out


def test_only_we_colour_a_terminal(chunkbench):
    chunkbench.env.pop("NO_COLOR", None)
    result = save(chunkbench, "r.json", [case("8x8", [1])], label="\x1b[2J")
    out = on_terminal(chunkbench, 100, "report", result, env={})
    assert "\x1b[1m" in out and "\x1b[2J" not in out
