"""Compares the gains that `tune` promises with those that its user gets.

For each scenario of `promise_scenarios.py`, `tune` advises once for each seed, and each advice is written as an OUTPUT.
INPUT and all OUTPUTs are then timed in turns, on the same reads, each with the read chunks that the promise was for.
The judge is the user's library where `promise_judges.py` can do the reads, and otherwise `run --in-place`.

Run it as `scripts/minio python benches/promises.py`, or the scenarios in a bucket are left out.
"""

from __future__ import annotations

import json
import os
import shutil
import statistics
import tempfile
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import common
import numpy as np
import s3fs  # type: ignore[import-untyped]
import targets
from common import Chunkbench
from kept_inputs import write_once
from promise_judges import LibraryJudge, local_cluster
from promise_scenarios import INPUTS, SCENARIOS, Scenario
from targets import MeasuredGain, Prediction, Verdicts

BUCKET = "s3://bench/promises"
# A question with no INPUT whose workload is far too slow for its budget. It shows whether `tune` still ends in time.
SLOW_WITHOUT_INPUT = "--shape 1000000x1000 --workloads take:0:300000 --reader native --budget 2s"
# The most rounds in one turn of `run --in-place`.
MOST_ROUNDS = 30
# The rounds on a simulated link. One round would be a single draw from its tail, and the same draw in every turn.
LINK_ROUNDS = 11
# The slowest seed's recommendation may take this much longer than the fastest one's.
MOST_APART = 1.15
# The name of the gain over all workloads, in a result.
OVERALL = "overall"

RAN = "ran without an error"
IN_TIME = "in time"
INSIDE = "inside the interval"
NOT_SLOWER = "not slower if promised faster"
SEEDS_AGREE = "seeds within 15% of each other"
# The fraction of the rows that must meet each target.
NEEDED = {RAN: 1, IN_TIME: 1, INSIDE: 0.95, NOT_SLOWER: 1, SEEDS_AGREE: 1}


@dataclass(frozen=True)
class Reading:
    """A dataset, and the value of `--read-chunks` with which it is read."""

    dataset: str
    read_chunks: str


@dataclass
class Advice:
    """What one run of `tune` promised."""

    seed: int
    took_s: float
    # The result's `data`, which describes the array.
    data: dict[str, Any]
    # The result's `advice.gains`, by workload.
    gains: dict[str, dict[str, Any]]
    # The weight of each workload in the overall gain.
    weights: dict[str, float]
    old: Reading
    new: Reading


# The seconds of each turn, by what was read and by workload.
Times = dict[tuple[Reading, str], list[float]]


class Trial:
    """One scenario in a fresh working folder, which keeps each seed's answer and result."""

    def __init__(self, scenario: Scenario, binary: Path, inputs: Path, folder: Path) -> None:
        self.scenario = scenario
        self.chunkbench = Chunkbench(binary, folder)
        shutil.rmtree(folder, ignore_errors=True)
        self.local_outputs = folder / "outputs"
        self.local_outputs.mkdir(parents=True)
        # Each OUTPUT so far, by its layouts. Seeds that agree share one, which is written and timed once.
        self.outputs: dict[str, str] = {}
        self.reader_flags = ["--reader", scenario.reader, "--network", scenario.link]

        write_once(inputs / scenario.input, INPUTS[scenario.input])
        self.input = str(inputs / scenario.input)
        if scenario.in_bucket:
            self.input = f"{BUCKET}/{scenario.input}"
            s3fs.S3FileSystem().put_file(inputs / scenario.input, self.input)

    def remove_outputs(self) -> None:
        shutil.rmtree(self.local_outputs)
        if self.scenario.in_bucket:
            for output in self.outputs.values():
                s3fs.S3FileSystem().rm_file(output)

    def tune(self, seed: int) -> Advice:
        """Runs `tune` with one seed, and writes the OUTPUT that it recommends."""
        scenario = self.scenario
        result_name = f"result-{seed}.json"
        output_folder = BUCKET if scenario.in_bucket else self.local_outputs
        output = f"{output_folder}/seed-{seed}-{scenario.applies_to or scenario.input}"
        flags = [*self.reader_flags, *scenario.only.split(), "--budget", f"{scenario.budget_s}s", "--seed", str(seed)]
        if scenario.workloads:
            flags += ["--workloads", *scenario.workloads.split()]
        if scenario.in_bucket:
            flags += ["--store", f"{BUCKET}/scratch"]
        if scenario.applies_to:
            flags += ["--apply", output]
        finished = self.chunkbench("tune", self.input, *flags, "--output", result_name)
        (self.chunkbench.folder / f"answer-{seed}.txt").write_text(finished.stdout)

        result = json.loads((self.chunkbench.folder / result_name).read_text())
        arrays = result["advice"]["arrays"]
        is_kept = not Path(output).exists() if scenario.applies_to else all(array["kept"] for array in arrays)
        layouts = json.dumps({array["array"]: array["layout"] for array in arrays}, sort_keys=True)
        if not is_kept and layouts not in self.outputs:
            if not scenario.applies_to:
                self.chunkbench("apply", self.input, output, "--from", result_name, "--no-verify")
            self.outputs[layouts] = output

        # The array that was searched gives the read chunks. A case names its array only if it is another one.
        searched = result["data"]["array"]
        advised = next(array for array in arrays if array["array"] == searched)
        cases = [case for case in result["cases"] if case["recommended"] and case.get("array", searched) == searched]
        return Advice(
            seed=seed,
            took_s=finished.seconds,
            data=result["data"],
            gains={gain["workload"]: gain for gain in result["advice"].get("gains", [])},
            weights={case["workload"]: case["weight"] for case in cases},
            old=Reading(self.input, advised.get("old_read_chunks") or "default"),
            new=Reading(self.input if is_kept else self.outputs[layouts], cases[0]["read_chunks"]),
        )

    def in_place(self, reading: Reading, workload: str, seed: int, promised_s: float) -> common.Side:
        """Returns a side that times one workload with `run --in-place`. `promised_s` sets how many rounds it takes."""
        rounds = min(MOST_ROUNDS, max(1, round(common.TURN_SECONDS / promised_s)))
        if self.scenario.link != "none":
            rounds = LINK_ROUNDS
        flags = ["--workloads", workload, "--read-chunks", reading.read_chunks, "--seed", seed, "--repeats", rounds]
        # As in `tune`'s figures, opening counts only where it makes requests.
        counts_opening = self.scenario.link != "none" or self.scenario.in_bucket

        def turn() -> float:
            _, [case] = self.chunkbench.run(
                reading.dataset, "--in-place", "--sample", "none", *self.reader_flags, *flags
            )
            times = [sample["elapsed_s"] + counts_opening * sample["open_s"] for sample in case["samples"]]
            return float(statistics.median(times))

        return turn

    def time_in_turns(self, advices: list[Advice], turns: int) -> Times:
        """Times every workload on INPUT and on each OUTPUT, once in each turn however many seeds share it."""
        first = advices[0]
        workloads = dict.fromkeys(name for advice in advices for name in [*advice.weights, *advice.gains])
        workloads.pop(OVERALL, None)
        promised_s: dict[tuple[Reading, str], float] = {}
        for advice in advices:
            for workload in workloads:
                gain = advice.gains.get(workload, {})
                promised_s[advice.old, workload] = gain.get("old_s") or common.TURN_SECONDS
                promised_s[advice.new, workload] = gain.get("new_s") or common.TURN_SECONDS

        with ExitStack() as resources:
            judge = None
            if self.scenario.library_judges:
                cluster = resources.enter_context(local_cluster()) if self.scenario.reader == "dask" else None
                judge = LibraryJudge(first.data, cluster)
            sides = {}
            for (reading, workload), seconds in promised_s.items():
                name = f"{Path(reading.dataset).name}, read chunks {reading.read_chunks}, {workload}"
                if judge:
                    sides[name] = judge.side(reading.dataset, reading.read_chunks, workload)
                else:
                    sides[name] = self.in_place(reading, workload, first.seed, seconds)
            times = common.take_turns(sides, turns)

        for (name, measured), seconds in zip(times.items(), promised_s.values()):
            common.say(f"  {name}: promised {seconds:.3g} s, measured {', '.join(f'{turn:.3g}' for turn in measured)}")
        return dict(zip(promised_s, times.values()))


def turn_times(times: Times, reading: Reading, workload: str, weights: dict[str, float]) -> list[float]:
    """Returns each turn's seconds for one workload. Those of `OVERALL` are the weighted geometric mean of all."""
    if workload != OVERALL:
        return times[reading, workload]
    turns = zip(*(times[reading, name] for name in weights))
    return [float(np.exp(np.average(np.log(turn), weights=list(weights.values())))) for turn in turns]


def judge_promises(title: str, advice: Advice, times: Times) -> list[Verdicts]:
    """Prints a row for each gain that one seed promised, and returns the rows' verdicts."""
    # The same reading on both sides gains exactly 1x, which would count as a kept promise without testing one.
    if advice.new == advice.old:
        common.print_row(title, advice.seed, "all", "keep the layout", "", "")
        return []
    rows = []
    for workload, gain in advice.gains.items():
        promise = Prediction.parse(gain)
        before = turn_times(times, advice.old, workload, advice.weights)
        after = turn_times(times, advice.new, workload, advice.weights)
        measured = MeasuredGain(before, after)
        verdicts = {INSIDE: promise.contains(measured.gain)}
        if promise.low > 1:
            verdicts[NOT_SLOWER] = measured.gain >= 1
        promised = f"{promise}, estimate" if gain["estimate"] else promise
        common.print_row(title, advice.seed, workload, promised, measured, targets.missed(verdicts))
        rows.append(verdicts)
    return rows


def judge_seeds(title: str, scenario: Scenario, advices: list[Advice], times: Times) -> Verdicts:
    """Prints a row on all seeds together: how far apart their recommendations are, and how long `tune` took."""
    verdicts = {RAN: True}
    overall = [turn_times(times, advice.new, OVERALL, advices[0].weights) for advice in advices]
    apart = max(MeasuredGain(one, other).gain for one in overall for other in overall)
    if len(advices) > 1:
        verdicts[SEEDS_AGREE] = apart <= MOST_APART
    took_s = max(advice.took_s for advice in advices)
    # The budget is for the search, and does not cover the rewrite of `--apply`.
    if not scenario.applies_to:
        verdicts[IN_TIME] = took_s <= scenario.budget_s + max(0.2 * scenario.budget_s, 3)
    took = f"`tune` took up to {took_s:.1f} of {scenario.budget_s} s"
    common.print_row(title, "all", "all", took, f"recommendations {apart:.2f}x apart", targets.missed(verdicts))
    return verdicts


def try_out(trial: Trial, seeds: list[int], turns: int) -> list[Verdicts]:
    """Tunes, applies and times one scenario. Prints its rows, and returns their verdicts."""
    scenario = trial.scenario
    title = f"{scenario.input}{' in a bucket' * scenario.in_bucket}, {scenario.reader}, link {scenario.link}"
    try:
        advices = [trial.tune(seed) for seed in seeds]
        times = trial.time_in_turns(advices, turns)
    except SystemExit as failure:
        # `common` exits when a command fails or an answer is wrong. The other scenarios can still be judged.
        common.say(str(failure))
        common.print_row(title, "all", "all", "", "", f"FAILED: {str(failure).splitlines()[-1]}")
        return [{RAN: False}]
    finally:
        trial.remove_outputs()
    rows = [row for advice in advices for row in judge_promises(title, advice, times)]
    return [*rows, judge_seeds(title, scenario, advices, times)]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument(
        "--scenarios", nargs="+", type=int, default=range(len(SCENARIOS)), help="by their places, from 0"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--turns", type=int, default=5, help="how often INPUT and each OUTPUT are timed")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the inputs, and tune's answers and results here")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    common.pin_cores()
    rows = []
    with tempfile.TemporaryDirectory(dir=".") as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        common.print_header("Scenario", "Seed", "Reads", "Promised", "Measured (range over turns)", "")
        for place in options.scenarios:
            scenario = SCENARIOS[place]
            if scenario.in_bucket and not os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://127.0.0.1:"):
                common.say(f"left out {scenario.input} in a bucket, since this was not started by scripts/minio")
                continue
            trial = Trial(scenario, options.binary, folder / "inputs", folder / f"runs/{place}")
            rows += try_out(trial, options.seeds, options.turns)
        chunkbench = Chunkbench(options.binary, Path(temporary))
        took = chunkbench("tune", *SLOW_WITHOUT_INPUT.split(), "--output", "result.json").seconds
        print(f"\n`tune {SLOW_WITHOUT_INPUT}` took {took:.1f} s\n")
    targets.print_counts(rows, NEEDED)


if __name__ == "__main__":
    main()
