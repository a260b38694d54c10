"""The keywords of each function, which are its verb's flags. Editors and type checkers complete them from here.

A keyword that takes several values takes a list. `_flags.py` says how values are spelled.
"""

from __future__ import annotations

import inspect
import re
from typing import Any, Callable, TypedDict, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Access(TypedDict, total=False):
    """How a cloud may be used."""

    anonymous: bool
    instance_credentials: bool
    requester_pays: bool


class Ordering(Access, total=False):
    """How files are put end to end."""

    concat: str
    order_by: str


class Joining(Ordering, total=False):
    """How files become one dataset."""

    join: str
    shuffle_rows: bool
    seed: int


class Means(TypedDict, total=False):
    """What reading and writing a whole dataset may use."""

    max_memory: Any
    work_dir: Any
    workers: Any
    in_flight: Any
    python: Any


class Layout(TypedDict, total=False):
    """The arrays to change, and their layout."""

    array: Any
    format: Any
    chunks: Any
    shards: Any
    codec: Any
    encoding: Any
    sparse_chunks: Any
    hdf5_page: Any


class AppendKeywords(Ordering, Means, total=False):
    """The flags of `append`."""


class VerifyKeywords(Joining, Means, total=False):
    """The flags of `verify`."""

    each: bool


class ApplyKeywords(VerifyKeywords, Layout, total=False):
    """The flags of `apply`, but for `dry_run`."""

    from_: Any
    preset: str
    scheduler: str
    reader: Any
    no_verify: bool


class InspectKeywords(Joining, total=False):
    """The flags of `inspect`."""

    each: bool
    preset: str
    array: str
    workloads: Any
    strict: bool
    allow: Any


class Measuring(Joining, Layout, total=False):
    """The flags that `run` and `tune` share, but for `dry_run`."""

    command: list[Any]
    config: Any
    sample: Any
    shape: Any
    dtype: Any
    data: Any
    density: float
    zarr_format: int
    store: Any
    network: Any
    in_flight: Any
    merge_gap: Any
    cache: Any
    work_dir: Any
    force: bool
    max_scratch: Any
    price_requests: float
    price_gb: float
    price_storage: float
    price_writes: float
    reads_per_month: float
    reader: Any
    read_chunks: Any
    workers: Any
    python: Any
    count_requests: bool
    timeout: Any
    scheduler: str
    threads_per_worker: Any
    no_processes: bool
    memory_limit: Any
    workloads: Any
    slice_obs: int
    slice_vars: int
    target_sum: float
    repeats: int
    label: str
    machine: str
    output: Any
    append: bool
    all: bool
    quick: bool


class RunKeywords(Measuring, total=False):
    """The flags of `run`."""

    in_place: bool
    base: str


class TuneKeywords(Measuring, total=False):
    """The flags of `tune`."""

    budget: Any
    goal: str
    each: bool
    apply: Any
    rerun: bool
    max_objects: int
    max_size: Any
    max_memory: Any
    emit: str


def with_keywords(keywords: type, *more: str) -> Callable[[_Function], _Function]:
    """Returns a decorator that lists keywords in a function's signature, where `help` and notebooks find them."""

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        for name in [*keywords.__annotations__, *more]:
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None))
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return decorate


def as_keywords(message: str) -> str:
    """Respells the flags in one of the command's messages as keywords, such as `max_memory=2GiB`.

    A command that the message suggests, and all after it, stays as it is.
    """
    types = {"dry_run": "bool"}
    for keywords in (ApplyKeywords, InspectKeywords, RunKeywords, TuneKeywords):
        types |= {name: str(annotation) for name, annotation in keywords.__annotations__.items()}

    def respell(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        name = "from_" if name == "from" else name
        value = flag[2] or ""
        if "bool" in types.get(name, ""):
            return f"{name}=True{value}"
        return f"{name}={value[1:]}" if value else name

    command = re.search(r"\b(chunkbench [a-z]+ \S|ptrepack|nccopy|pip install)", message)
    end = command.start() if command else len(message)
    # A value is a placeholder in capitals, or has a digit. Other words are the rest of the sentence.
    return (
        re.sub(r"(?<![\w-])--([a-z][a-z0-9-]*)([ =](?:[A-Z]{2,}|\S*\d)[^\s,;']*)?", respell, message[:end])
        + message[end:]
    )
