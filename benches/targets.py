"""Judges a measured gain against the one that `tune` predicted, and counts the targets that a table's rows met."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import common

# Whether one row met each target, by the target's name. A target that does not apply to the row is absent.
Verdicts = dict[str, bool]


@dataclass
class Prediction:
    """A gain that `tune` predicted. If it is only a lower bound, `high` is infinite."""

    gain: float
    low: float
    high: float

    @classmethod
    def parse(cls, saved: Mapping[str, Any]) -> Prediction:
        """Reads `advice.program` or an item of `advice.gains`. A gain with no interval is a lower bound."""
        low, high = saved.get("interval") or (saved["gain"], math.inf)
        return cls(saved["gain"], low, high)

    @property
    def is_bound(self) -> bool:
        return math.isinf(self.high)

    def contains(self, measured: float) -> bool:
        """Returns whether a measured gain lies inside the interval, or above the bound."""
        return self.low <= measured <= self.high

    def __str__(self) -> str:
        if self.is_bound:
            return f"at least {self.low:.3g}x"
        return f"{self.gain:.3g}x ({self.low:.3g} to {self.high:.3g})"


class MeasuredGain:
    """The median, over the turns, of the time before divided by the time after."""

    def __init__(self, before: Sequence[float], after: Sequence[float]) -> None:
        self.ratios = [old / new for old, new in zip(before, after)]
        self.gain = statistics.median(self.ratios)

    def __str__(self) -> str:
        return f"{self.gain:.3g}x ({min(self.ratios):.3g} to {max(self.ratios):.3g})"


def missed(verdicts: Verdicts) -> str:
    """Returns the table's cell that names each target that a row missed."""
    return ", ".join(f"MISSED: {target}" for target, is_met in verdicts.items() if not is_met)


def print_counts(rows: Sequence[Verdicts], needed: Mapping[str, float]) -> None:
    """Prints how many rows met each target. `needed` has the fraction that must, of the rows that it applies to."""
    for target, fraction in needed.items():
        verdicts = [row[target] for row in rows if target in row]
        if not verdicts:
            print(f"- {target}: applies to no row")
            continue
        is_met = sum(verdicts) / len(verdicts) >= fraction
        print(f"- {target}: {sum(verdicts)} of {len(verdicts)}. {common.verdict(f'Target {fraction:.0%}', is_met)}")
