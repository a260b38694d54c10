"""Takes unchanged programs through `tune INPUT --apply OUTPUT -- COMMAND {}`, and judges the advice with a stopwatch.

The programs are listed in `program_list.py`. Each runs on INPUT and on OUTPUT in turns, timed here and not by
chunkbench. If `tune` keeps the layout, or says that layout is not the problem, the program also runs on layouts that
were chosen by hand, to see whether that was true.
"""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import common
import program_environments
import targets
from kept_inputs import write_once
from program_list import SETS, Program
from targets import MeasuredGain, Prediction, Verdicts

BENCHES = common.ROOT / "benches"
# The measured gain may differ from the predicted one by this fraction of the prediction.
MOST_OFF = 0.15
# A layout was wrongly cleared if one that was chosen by hand gains this much.
CLEAR_GAIN = 1.5
# How many lines of a command's output are shown. `tune` passes on all that the program prints, before its own answer.
SHOWN_LINES = 40

RAN = "ran without an error"
NOT_SLOWER = "not slower"
SAME_OUTPUT = "same output"
CLOSE = "within 15% of the prediction"
INSIDE = "inside the interval"
RIGHTLY_CLEARED = "not wrongly cleared"
# The fraction of the programs that must meet each target.
NEEDED = {RAN: 1, NOT_SLOWER: 1, SAME_OUTPUT: 1, CLOSE: 0.9, INSIDE: 1, RIGHTLY_CLEARED: 1}

# Python that writes one dataset. It runs in the program's environment, which has the library to write it with.
WRITE_INPUT = "import pathlib, sys, program_inputs; program_inputs.WRITERS[sys.argv[1]](pathlib.Path(sys.argv[2]))"


def last_lines(text: str) -> str:
    return "\n".join(text.splitlines()[-SHOWN_LINES:])


@dataclass
class Settings:
    """What is the same for all programs."""

    binary: Path
    budget: str
    turns: int
    # Holds the datasets in `inputs/`, and a working folder for each program in `runs/`.
    folder: Path
    # Holds the environments that some programs need.
    tools: Path


class Trial:
    """One program with its dataset, its environment and a fresh working folder."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program = program
        self.settings = settings
        self.folder = settings.folder / "runs" / program.name
        shutil.rmtree(self.folder, ignore_errors=True)
        # The rewritten datasets have a folder of their own, which is removed after the trial.
        self.outputs = self.folder / "outputs"
        self.outputs.mkdir(parents=True)

        search_path = [str(Path(sys.executable).parent), os.environ["PATH"]]
        if program.environment:
            search_path.insert(0, str(program_environments.install(program.environment, settings.tools)))
        self.variables = os.environ | {"PATH": os.pathsep.join(search_path)}
        interpreter = "python" if program.script.endswith(".py") else "sh"
        self.command = [interpreter, str(BENCHES / "user_programs" / program.script)]

        dataset = settings.folder / "inputs" / program.input
        write_once(dataset, self.write_input)
        self.input = dataset / "*.nc" if program.concat else dataset
        self.concat_flags = ["--concat", program.concat] if program.concat else []
        # What the program printed on each dataset. It is one text for each, unless runs differ.
        self.printed: dict[Path, set[str]] = {}

    def write_input(self, path: Path) -> None:
        common.say(f"writing {path.name}")
        command = ["python", "-c", WRITE_INPUT, path.name, str(path)]
        subprocess.run(command, cwd=BENCHES, env=self.variables, check=True, capture_output=True, text=True)

    def execute(self, command: Sequence[object]) -> subprocess.CompletedProcess[str]:
        """Runs a command in the working folder, without a shell. Raises `CalledProcessError` if it fails."""
        return subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            check=True,
            capture_output=True,
            text=True,
        )

    def stopwatch(self, dataset: Path) -> common.Side:
        """Returns a side that times the program on a dataset, and notes what it prints."""

        def turn() -> float:
            started = time.perf_counter()
            finished = self.execute([*self.command, dataset])
            seconds = time.perf_counter() - started
            self.printed.setdefault(dataset, set()).add(finished.stdout)
            return seconds

        return turn

    def tune(self, output: Path) -> tuple[str, Prediction | None]:
        """Runs the one command, and returns its answer and its prediction for the whole program, if it made one."""
        flags = [*self.concat_flags, "--apply", output, "--budget", self.settings.budget, "--output", "result.json"]
        if self.program.needs_rerun:
            flags.append("--rerun")
        finished = self.execute([self.settings.binary, "tune", self.input, *flags, "--", *self.command, "{}"])
        (self.folder / "answer.txt").write_text(finished.stdout)
        (self.folder / "stderr.txt").write_text(finished.stderr)
        common.say(last_lines(finished.stdout))
        advice = json.loads((self.folder / "result.json").read_text()).get("advice") or {}
        predicted = advice.get("program")
        return finished.stdout, Prediction.parse(predicted) if predicted else None

    def apply_by_hand(self) -> dict[str, Path]:
        """Writes each layout that was chosen by hand, and returns the datasets by their flags."""
        datasets = {}
        for number, flags in enumerate(self.program.by_hand):
            datasets[flags] = self.outputs / f"by-hand-{number}{self.input.suffix}"
            arguments = [self.input, datasets[flags], *self.concat_flags, *flags.split(), "--no-verify"]
            self.execute([self.settings.binary, "apply", *arguments])
        return datasets


def judge_rewrite(measured: MeasuredGain, prediction: Prediction | None) -> Verdicts:
    """Returns the verdicts on a rewrite's gain. A lower bound is no figure that the gain could be close to."""
    verdicts = {NOT_SLOWER: measured.gain >= 1}
    if prediction:
        verdicts[INSIDE] = prediction.contains(measured.gain)
        if not prediction.is_bound:
            verdicts[CLOSE] = abs(measured.gain / prediction.gain - 1) <= MOST_OFF
    return verdicts


def tune_and_time(trial: Trial) -> Verdicts:
    """Tunes one program's dataset, times the program before and after, and prints a row."""
    # Run the program once beforehand, as its user has, so that its libraries are in the page cache.
    trial.stopwatch(trial.input)()
    output = trial.outputs / f"tuned{trial.input.suffix}"
    answer, prediction = trial.tune(output)
    is_rewritten = output.exists()
    is_cleared = not is_rewritten or "not the problem" in answer

    by_hand = trial.apply_by_hand() if is_cleared else {}
    datasets = {"INPUT": trial.input, **by_hand}
    if is_rewritten:
        datasets["OUTPUT"] = output
    sides = {name: trial.stopwatch(dataset) for name, dataset in datasets.items()}
    times = common.take_turns(sides, trial.settings.turns)

    verdicts = {RAN: True}
    after_cell = "kept"
    measured_cell = ""
    if is_rewritten:
        measured = MeasuredGain(times["INPUT"], times["OUTPUT"])
        verdicts |= judge_rewrite(measured, prediction)
        verdicts[SAME_OUTPUT] = len(trial.printed[trial.input] | trial.printed[output]) == 1
        after_cell = f"{statistics.median(times['OUTPUT']):.2f} s"
        measured_cell = str(measured)
    by_hand_cell = ""
    if is_cleared:
        gains = {flags: MeasuredGain(times["INPUT"], times[flags]).gain for flags in by_hand}
        best = max(gains, key=gains.__getitem__)
        verdicts[RIGHTLY_CLEARED] = gains[best] < CLEAR_GAIN
        by_hand_cell = f"{gains[best]:.3g}x with `{best}`"

    before_cell = f"{statistics.median(times['INPUT']):.2f} s"
    cells = [before_cell, after_cell, prediction or "none", measured_cell, by_hand_cell]
    common.print_row(trial.program.name, *cells, targets.missed(verdicts))
    return verdicts


def try_out(program: Program, settings: Settings) -> Verdicts:
    """Prints one program's row, and returns its verdicts. If a command fails, the row says so."""
    folder = settings.folder / "runs" / program.name
    try:
        return tune_and_time(Trial(program, settings))
    except subprocess.CalledProcessError as error:
        said = f"{' '.join(map(str, error.cmd))}\n{error.stdout or ''}{error.stderr or ''}"
        (folder / "failure.txt").write_text(said)
        common.say(last_lines(said))
        failed = " ".join(Path(word).name for word in error.cmd[:2])
        common.print_row(program.name, *[""] * 5, f"FAILED: `{failed}` exited with {error.returncode}")
        return {RAN: False}
    finally:
        shutil.rmtree(folder / "outputs", ignore_errors=True)


def report(title: str, programs: list[Program], settings: Settings) -> None:
    """Prints the table of one set of programs, and then counts the targets."""
    print(f"{title}:\n")
    common.print_header("Program", "Before", "After", "Predicted", "Measured (range over turns)", "By hand", "")
    rows = [try_out(program, settings) for program in programs]
    rewritten = [row for row in rows if NOT_SLOWER in row]
    with_figure = sum(CLOSE in row for row in rewritten)
    print(
        f"\nOf {len(rows)} programs, {len(rewritten)} got a new layout, and {with_figure} of those a predicted gain.\n"
    )
    targets.print_counts(rows, NEEDED)
    print()


def main() -> None:
    names = [program.name for programs in SETS.values() for program in programs]
    parser = common.parser(__doc__)
    parser.add_argument("--programs", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--budget", default="20s")
    parser.add_argument("--turns", type=int, default=3, help="how often the program is timed on each dataset")
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="DIR",
        help="keep the inputs, the environments, and tune's answers and results here",
    )
    options = parser.parse_args()
    common.pin_cores()
    with tempfile.TemporaryDirectory(dir=".") as temporary:
        settings = Settings(
            binary=options.binary.resolve(),
            budget=options.budget,
            turns=options.turns,
            folder=(options.keep or Path(temporary)).resolve(),
            tools=(options.keep or program_environments.TOOLS).resolve(),
        )
        for title, programs in SETS.items():
            chosen = [program for program in programs if program.name in options.programs]
            if chosen:
                report(title, chosen, settings)


if __name__ == "__main__":
    main()
