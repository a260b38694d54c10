"""The values that pass between chunkbench and the worker. `protocol.rs` is the other half."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol


class Failure(Exception):
    """An error in our own words. After a fatal one, the process is replaced."""

    def __init__(self, cause: str, fix: str | None = None, *, fatal: bool = False) -> None:
        super().__init__(cause)
        self.fix = fix
        self.fatal = fatal


class Skip(Failure):
    """The library cannot do what the case asks."""


@dataclass(frozen=True)
class Settings:
    """What holds for the whole run."""

    reader: str
    file: str | None
    calls: list[list[str]]
    scheduler: str | None
    processes: bool
    memory_limit: int | None
    read_ahead: bool
    anonymous: bool
    instance_credentials: bool


@dataclass(frozen=True)
class Trial:
    """Where the array is, and how to read it."""

    location: str
    array: str
    format: str
    encoding: str
    zipped: bool
    shape: list[int]
    block: list[int]
    block_given: bool
    workers: int
    in_flight: int
    in_flight_given: bool

    @property
    def remote(self) -> bool:
        return self.location.startswith(("s3://", "http://"))


@dataclass(frozen=True)
class Job:
    """What is computed. Each step has, for each axis, a range or a sorted array of coordinates."""

    op: str
    steps: list[tuple[Any, ...]]
    batch: bool
    axis: int = 0
    vars: int = 0
    target_sum: float = 0.0
    scanpy: bool = False
    file: str = ""
    function: str = ""

    @classmethod
    def parse(cls, job: dict[str, Any]) -> Job:
        def pick(value: Any) -> Any:
            if isinstance(value, dict):
                return range(value["start"], value["start"] + value["len"] * value["step"], value["step"])
            import numpy as np

            return np.array(value, dtype=np.int64)

        return cls(**{**job, "steps": [tuple(map(pick, step)) for step in job["steps"]]})


@dataclass
class Outcome:
    """What a sample gave."""

    elapsed_s: float
    answer: bytes = b""
    single_precision: bool = False
    task_count: int | None = None
    block: list[int] = field(default_factory=list)
    result_nbytes: int | None = None
    fallback: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    peak_rss_mb: float | None = None
    driver_max_rss_mb: float | None = None
    worker_rss_before_mb: float | None = None
    worker_rss_after_mb: float | None = None


class Opened(Protocol):
    """An array that was opened for one sample."""

    def run(self, job: Job) -> Outcome: ...
