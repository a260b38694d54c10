"""The public classes for outcomes: the error that every function raises, and what `apply` and `verify` return."""

from __future__ import annotations

from collections.abc import Sequence


class Error(Exception):
    """A failure of any function of this package. `cause` says what went wrong, and `fix` what to do, if known."""

    def __init__(self, cause: str, fix: str | None = None) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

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
    """The answer of `verify`. A verdict is true if the two datasets hold the same, and prints as what differs.

    `judges` names what compared them: `chunkbench`, and each library that read both datasets, with its version.
    """

    def __init__(self, same: bool, summary: str, judges: Sequence[str] = ()) -> None:
        self.same = same
        self.summary = summary
        self.judges = list(judges)

    def __bool__(self) -> bool:
        return self.same

    def __repr__(self) -> str:
        return self.summary
