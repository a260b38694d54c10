"""The command on a terminal, in a pipe and in a shell."""

import contextlib
import os
import re
import subprocess
import termios

import pytest
from support.binary import BINARY, ROOT

RUN = ["run", "--shape", "100x60", "--repeats", 6, "--workloads", "sum_axis0"]
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def on_terminal(chunkbench, *args, columns=100, env=None, streams=("stdout", "stderr")):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    for name in ("NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE"):
        chunkbench.env.pop(name, None)
    output = b""
    with chunkbench.start(*args, env={"TERM": "xterm"} | (env or {}), **dict.fromkeys(streams, theirs)):
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while more := screen.read(4096):
                output += more
    return output.decode()


def test_a_terminal_gets_progress_and_colour(chunkbench):
    screen = on_terminal(chunkbench, *RUN, "--network", "latency=10ms")
    assert "writing layout 4 of 4" in screen and COLOUR.search(screen)
    assert re.search(r"\[=*>? *\] round \d of 6, about .* left", screen)


def test_a_pipe_gets_neither(chunkbench):
    done = chunkbench(*RUN)
    assert "tier" in done.stdout and "\x1b" not in done.stdout + done.stderr and "round 1" not in done.stderr


@pytest.mark.parametrize("args", [RUN, ["run", "missing.h5"], ["run", "--help"], ["run", "--wrong"]])
def test_no_color_is_honoured(chunkbench, args):
    assert COLOUR.search(on_terminal(chunkbench, *args))
    assert not COLOUR.search(on_terminal(chunkbench, *args, env={"NO_COLOR": "1"}))


def test_a_narrow_terminal_gets_a_narrow_ranking(chunkbench):
    screen = on_terminal(chunkbench, *RUN, "--all", columns=60, streams=["stdout"])
    assert "zarr3" in screen and max(map(len, COLOUR.sub("", screen).splitlines())) <= 60


def test_a_narrow_terminal_gets_every_column_of_an_inspection(chunkbench):
    args = ["inspect", ROOT / "fixtures/arrays/csc.zarr"]
    table = COLOUR.sub("", on_terminal(chunkbench, *args, columns=50, streams=["stdout"])).splitlines()[1:]
    assert max(map(len, table)) <= 50
    assert set(" ".join(table).split()) == set(chunkbench(*args).stdout.split("\n", 1)[1].split())


@pytest.mark.parametrize("args", [RUN, [*RUN, "--dry-run"], ["completions", "bash"], ["--help"]])
def test_a_closed_pipe_is_no_error(chunkbench, tmp_path, args):
    reader, writer = os.pipe()
    os.close(reader)
    chunkbench(*args, stdout=writer, stderr=writer)
    os.close(writer)
    assert len(list(tmp_path.iterdir())) == (args == RUN)


def test_version_is_the_workspaces(chunkbench):
    version = re.search(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]
    assert chunkbench("--version").stdout == f"chunkbench {version}\n"


@pytest.mark.parametrize("verb", [[], ["run"], ["completions"]])
def test_help_has_examples(chunkbench, verb):
    assert "chunkbench " in chunkbench(*verb, "--help").stdout.partition("Examples:")[2]


def test_bash_completes_flags(chunkbench):
    script = """
    source <("$0" completions bash)
    COMP_WORDS=(chunkbench run --read-ch) COMP_CWORD=2
    _chunkbench chunkbench --read-ch run
    echo "${COMPREPLY[@]}"
    """
    assert subprocess.check_output(["bash", "-c", script, BINARY], text=True) == "--read-chunks\n"
    for shell in ("zsh", "fish"):
        assert "read-chunks" in chunkbench("completions", shell).stdout


LARGE_GRID = [
    *["run", "--shape", "60x40", "--repeats", 1, "--store", "memory", "--reader", "native", "libhdf5"],
    *["--chunks", "10x10", "20x20", "60x8", "8x40", "--codec", "none", "zstd:1", "gzip:1", "--workers", 1, 2],
    *["--workloads", "sum_axis0", "window:1x-1", "take:1:5"],
]


@pytest.mark.parametrize("columns", [80, 120])
def test_a_large_grid_ends_within_a_screen(chunkbench, columns):
    screen = COLOUR.sub("", on_terminal(chunkbench, *LARGE_GRID, columns=columns))
    lines = screen[screen.rindex("chunkbench: generated") :].splitlines()
    assert sum(max(1, -(-len(line) // columns)) for line in lines) <= 30, screen
    assert "Over 3 workloads on memory" in screen and "\noverall on memory" in screen and "--all" in screen


def test_all_prints_every_ranking_and_workloads_are_named_in_words(chunkbench):
    brief, whole = (chunkbench(*LARGE_GRID, *flags).stdout for flags in ([], ["--all"]))
    assert "\nsum_axis0 on memory" not in brief and whole.count("\nsum_axis0 on memory") == 4
    for words in [
        "sum_axis0 is the sum of each column",
        "window:1x-1 is 64 reads of a row",
        "take:1:5 is one read of 5 scattered columns",
    ]:
        assert words in " ".join(brief.split()) and words in " ".join(whole.split())
    assert "()" not in brief + whole
