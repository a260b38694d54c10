"""What a call raises, and what `apply` and `verify` give."""

from __future__ import annotations

from collections.abc import Sequence


class Error(Exception):
    """What went wrong, and what to do about it if that is known."""

    def __init__(self, cause: str, fix: str | None = None) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}\n  {self.fix}" if self.fix else self.cause


class Applied:
    """A dataset that `apply` wrote. It prints as the command's summary, and opens as a path.

    `judges` names what verified it: `chunkbench`, and each library that read both datasets, with its version.
    """

    def __init__(self, path: str, summary: str, judges: Sequence[str] = ()) -> None:
        self.path = path
        self.summary = summary
        self.judges = list(judges)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return self.summary


class Verdict:
    """It is true if two datasets hold the same, and prints as what differs. `judges` is as in `Applied`."""

    def __init__(self, same: bool, summary: str, judges: Sequence[str] = ()) -> None:
        self.same = same
        self.summary = summary
        self.judges = list(judges)

    def __bool__(self) -> bool:
        return self.same

    def __repr__(self) -> str:
        return self.summary
