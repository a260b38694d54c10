"""The values that pass between chunkbench and the worker, as JSON.

`dataset/src/python/protocol.rs` is the other half, so the names of the fields must match it.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Protocol


class Failure(Exception):
    """An error that the user sees as it is worded here. After a `fatal` one, chunkbench replaces this process."""

    def __init__(self, cause: str, fix: str | None = None, *, fatal: bool = False) -> None:
        super().__init__(cause)
        self.fix = fix
        self.fatal = fatal


class Skip(Failure):
    """The library cannot do what the case asks, so the case is skipped and does not fail."""


@dataclass(frozen=True)
class Settings:
    """The settings that hold for the whole run. The request `load` brings them."""

    # A name from `--reader`, or `file` for the user's own reader, whose path is then in `file`.
    reader: str
    file: str | None
    # The file and the function of each `call` workload.
    calls: list[list[str]]
    # For Dask: the address of the user's scheduler, or `threads`. With `None`, we start a local cluster.
    scheduler: str | None
    # Whether the workers of a local cluster are processes or threads, and the memory limit of each in bytes.
    processes: bool
    memory_limit: int | None
    # How to sign S3 requests.
    anonymous: bool
    instance_credentials: bool
    requester_pays: bool


@dataclass(frozen=True)
class Trial:
    """The array of one sample: where it is stored, and how to read it. The request `open` brings it."""

    # The dataset's path or URL.
    location: str
    # The array's path in the dataset. An HDF5 name that is not UTF-8 is given as bytes.
    array: str | bytes
    # `hdf5`, `zarr2` or `zarr3`.
    format: str
    # `dense`, `csr` or `csc`.
    encoding: str
    zipped: bool
    shape: list[int]
    dtype: str
    # The shape of the blocks in which a large selection is read.
    block: list[int]
    # The value of `--read-chunks`: `default`, `none`, `auto`, or a shape.
    read_chunks: str
    workers: int
    # How many requests may wait on a server at once, and whether the user chose that number.
    in_flight: int
    in_flight_given: bool
    # The page size in bytes, if the HDF5 file is paged.
    hdf5_page: int | None = None
    # Whether the dataset is a scratch copy that chunkbench wrote, and not the user's INPUT.
    ours: bool = False
    # The attributes, such as `scale_factor`, by which xarray decodes the original of a scratch copy.
    decoding: dict[str, float] = field(default_factory=dict)
    # The modules that the reader is to use. They tell xarray which engine to take.
    modules: list[str] = field(default_factory=list)
    # For a job that writes: where to write, and the file that has the values. See `Writing` in `protocol.rs`.
    writing: dict[str, Any] | None = None

    @classmethod
    def parse(cls, trial: dict[str, Any]) -> Trial:
        """Builds a trial from its JSON, and undoes the escapes in an HDF5 name."""
        if trial["format"] != "hdf5":
            return cls(**trial)
        # chunkbench spells a backslash, or a byte that is not UTF-8, like `\xe9`. See `format/hdf5/names.rs`.
        name = re.sub(rb"\\x(5c|[89a-f][0-9a-f])", lambda found: bytes([int(found[1], 16)]), trial["array"].encode())
        try:
            return cls(**{**trial, "array": name.decode()})
        except UnicodeDecodeError:
            return cls(**{**trial, "array": name})

    @property
    def block_given(self) -> bool:
        """Whether the user gave the shape of a block in `--read-chunks`."""
        return self.read_chunks not in ("default", "none", "auto")

    @property
    def remote(self) -> bool:
        """Whether the array is on S3, or behind chunkbench's HTTP gateway."""
        return self.location.startswith(("s3://", "http://"))


@dataclass(frozen=True)
class Job:
    """A workload on one array: what to read, and what to compute from it. The request `keep` brings it."""

    # `total` sums each step to one number. `sum`, `mean` and `normalize` reduce the only step along an axis. `call`
    # times a function of the user's. `write_all` and `append` write.
    op: str
    # The selections to read, in order. For each axis, a step has a range or a sorted array of coordinates.
    steps: list[tuple[Any, ...]]
    # Whether each step is one batch, which is read at once whatever the read chunks are.
    batch: bool
    # Whether the step is the start of a read of the whole array, and is to be read as a smaller array would be.
    starts_a_scan: bool = False
    # For `sum` and `append`.
    axis: int = 0
    # `normalize` scales each row to `target_sum`, takes `log1p`, and averages the first `vars` columns. With `scanpy`,
    # a Dask cluster does so through scanpy's own functions.
    vars: int = 0
    target_sum: float = 0.0
    scanpy: bool = False
    # For `call`.
    file: str = ""
    function: str = ""

    @classmethod
    def parse(cls, job: dict[str, Any]) -> Job:
        """Builds a job from its JSON, in which a range is an object and other coordinates are a list."""

        def coordinates(value: Any) -> Any:
            if isinstance(value, dict):
                return range(value["start"], value["start"] + value["len"] * value["step"], value["step"])
            import numpy as np

            return np.array(value, dtype=np.int64)

        return cls(**{**job, "steps": [tuple(map(coordinates, step)) for step in job["steps"]]})


@dataclass
class Outcome:
    """The measurements of one sample, which are the reply to `read`."""

    elapsed_s: float
    # What the job computed, as little-endian float64. chunkbench checks it.
    answer: bytes = b""
    # Whether the arithmetic was in float32, so that the check must allow more rounding.
    single_precision: bool = False
    # Whether the answer is of masked or scaled values, and not of the stored ones.
    decoded: bool = False
    # The number of reads, or of Dask's tasks.
    task_count: int | None = None
    # The shape of the blocks that were really read.
    block: list[int] = field(default_factory=list)
    result_nbytes: int | None = None
    bytes_written: int | None = None
    # What was used in place of the reader's usual way, and why. This is empty if there was no need.
    fallback: str = ""
    # The versions of the libraries, and the settings of theirs that affect the time.
    versions: dict[str, str] = field(default_factory=dict)
    peak_rss_mb: float | None = None
    driver_max_rss_mb: float | None = None
    worker_rss_before_mb: float | None = None
    worker_rss_after_mb: float | None = None


@dataclass
class Digests:
    """The reply to `digest`: a hash of the values in each step of a job, and roughly how long the hashing took."""

    digests: list[int]
    digest_s: float = 0.0


class Opened(Protocol):
    """An array that a reader has opened for one sample. Every reader has a class with these methods."""

    def run(self, job: Job) -> Outcome:
        """Does the job once, and times it."""

    def digest(self, job: Job) -> Digests:
        """Reads the job's selections and hashes their values, so that chunkbench can check every value."""
