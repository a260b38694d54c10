"""The values that pass between chunkbench and the worker. `protocol.rs` is the other half."""

from __future__ import annotations

import re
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
    anonymous: bool
    instance_credentials: bool
    requester_pays: bool


@dataclass(frozen=True)
class Trial:
    """Where the array is, and how to read it."""

    location: str
    # Bytes for a name in an HDF5 file that is not UTF-8.
    array: str | bytes
    format: str
    encoding: str
    zipped: bool
    shape: list[int]
    dtype: str
    block: list[int]
    # `default`, `none`, `auto`, or a shape.
    read_chunks: str
    workers: int
    in_flight: int
    in_flight_given: bool
    hdf5_page: int | None = None
    # Whether it is a scratch copy, and the attributes by which xarray decodes the array that it is a copy of.
    ours: bool = False
    decoding: dict[str, float] = field(default_factory=dict)
    # The modules that were imported for it, where the reader has a choice.
    modules: list[str] = field(default_factory=list)
    # For a job that writes. See `Writing` in `kind.rs`.
    writing: dict[str, Any] | None = None

    @classmethod
    def parse(cls, trial: dict[str, Any]) -> Trial:
        if trial["format"] != "hdf5":
            return cls(**trial)
        # chunkbench spells such a byte like `\xe9`. See `format/hdf5/names.rs`.
        name = re.sub(rb"\\x(5c|[89a-f][0-9a-f])", lambda found: bytes([int(found[1], 16)]), trial["array"].encode())
        try:
            return cls(**{**trial, "array": name.decode()})
        except UnicodeDecodeError:
            return cls(**{**trial, "array": name})

    @property
    def block_given(self) -> bool:
        return self.read_chunks not in ("default", "none", "auto")

    @property
    def remote(self) -> bool:
        return self.location.startswith(("s3://", "http://"))


@dataclass(frozen=True)
class Job:
    """What is computed. Each step has, for each axis, a range or a sorted array of coordinates."""

    op: str
    steps: list[tuple[Any, ...]]
    batch: bool
    starts_a_scan: bool = False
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
    # Whether the answer is of masked or scaled values, and not of the stored ones.
    decoded: bool = False
    task_count: int | None = None
    block: list[int] = field(default_factory=list)
    result_nbytes: int | None = None
    bytes_written: int | None = None
    fallback: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    peak_rss_mb: float | None = None
    driver_max_rss_mb: float | None = None
    worker_rss_before_mb: float | None = None
    worker_rss_after_mb: float | None = None


@dataclass
class Digests:
    """One digest for each selection of a job, and about how many seconds that arithmetic took."""

    digests: list[int]
    digest_s: float = 0.0


class Opened(Protocol):
    """An array that was opened for one sample."""

    def run(self, job: Job) -> Outcome: ...

    def digest(self, job: Job) -> Digests: ...
