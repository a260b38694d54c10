"""Runs a job on anything that can be indexed, block by block."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Callable, TypeVar

import numpy as np

from . import digests, sums
from .protocol import Digests, Failure, Job, Outcome, Trial

# A selection up to this size is left to the library as one index, as a user would leave it.
ONE_READ_BYTES = 256 << 20
ONE_READ_SPARSE_LINES = 16384

T = TypeVar("T")
# Along one axis: where a block lies within the selection, and the coordinates that it holds.
Piece = tuple[slice, Any]


@dataclass
class Source:
    """An open array, as one library gives it."""

    shape: Sequence[int]
    dtype: Any
    read: Callable[[tuple[Any, ...]], Any]
    # Whether several threads gain by reading at once.
    threaded: bool = False
    # The most rows of CSR, or columns of CSC, that a selection may have to be read as one index.
    most_lines: int = ONE_READ_SPARSE_LINES
    settings: dict[str, str] = field(default_factory=dict)
    fallback: Callable[[], str] = str


def as_index(pick: Any) -> Any:
    return slice(pick.start, pick[-1] + 1, pick.step if pick.step > 1 else None) if isinstance(pick, range) else pick


def split(pick: Any, size: int) -> list[Piece]:
    """Cuts the coordinates of one axis where blocks of this size end."""
    pieces, start = [], 0
    while start < len(pick):
        edge = (int(pick[start]) // size + 1) * size
        below = -((pick.start - edge) // pick.step) if isinstance(pick, range) else int(pick.searchsorted(edge))
        end = min(below, len(pick))
        pieces.append((slice(start, end), pick[start:end]))
        start = end
    return pieces


def check_shape(shape: Sequence[int], trial: Trial) -> None:
    if list(shape) != trial.shape:
        cause = f"the reader sees the shape {tuple(shape)}, but the array has {tuple(trial.shape)}"
        raise Failure(cause, "check that it opens the array at the location and path that it is given")


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """A pool whose threads have all started."""
    pool, started = ThreadPoolExecutor(threads), threading.Barrier(threads)
    wait([pool.submit(started.wait) for _ in range(threads)])
    return pool


class BlockReader:
    """Times jobs on one open array."""

    def __init__(self, source: Source, trial: Trial) -> None:
        check_shape(source.shape, trial)
        self.source, self.trial = source, trial
        self.dtype = np.dtype(source.dtype)
        self.lock = threading.Lock()
        self.reads = 0
        self.single_precision = sums.is_single(self.dtype)
        self.threads = trial.workers if source.threaded else 1
        if source.threaded and trial.remote:
            # Threads mostly wait here, so it takes more of them to keep the link busy.
            affordable = ONE_READ_BYTES // (math.prod(trial.block) * self.dtype.itemsize)
            self.threads = max(trial.workers, min(trial.in_flight, affordable))

    def run(self, job: Job) -> Outcome:
        whole = [self._is_one_read(job, step) for step in job.steps]
        if self.threads > 1:
            _pool(self.threads)
        started = time.perf_counter()
        if job.op == "total":
            answer = np.array([self._total(step, at_once) for step, at_once in zip(job.steps, whole)])
        elif job.op == "normalize":
            answer = self._normalize(job, job.steps[0]) / len(job.steps[0][0])
        else:
            answer = self._sum(job.steps[0], job.axis) / (len(job.steps[0][0]) if job.op == "mean" else 1)
        elapsed = time.perf_counter() - started
        largest = [max(map(len, picks)) for picks in zip(*job.steps)]
        return Outcome(
            elapsed,
            answer=np.asarray(answer, "<f8").tobytes(),
            single_precision=self.single_precision,
            task_count=self.reads,
            block=largest if all(whole) else self.trial.block,
            fallback=self.source.fallback(),
            versions={**self.source.settings, "reading_threads": str(1 if all(whole) else self.threads)},
        )

    def digest(self, job: Job) -> Digests:
        """Indexes the array as `run` does."""
        seconds: list[float] = []

        def of_step(step: tuple[Any, ...]) -> int:
            def work(block: tuple[Piece, ...]) -> tuple[int, int]:
                values, started = self._read([pick for _, pick in block]), time.perf_counter()
                corner, shape = [place.start for place, _ in block], [len(pick) for pick in step]
                try:
                    part = digests.of_block(values, corner, shape, self.trial.dtype, self.trial.encoding == "dense")
                except ValueError as error:
                    raise Failure(str(error)) from error
                seconds.append(time.perf_counter() - started)
                return 0, part

            if self._is_one_read(job, step):
                return work(tuple((slice(0, len(pick)), pick) for pick in step))[1]
            return int(self._each(itertools.product(*self._blocks(step)), work, [0])[0]) % digests.MODULUS

        found = [of_step(step) if all(map(len, step)) else 0 for step in job.steps]
        return Digests(found, sum(seconds) / self.threads)

    def _is_one_read(self, job: Job, step: tuple[Any, ...]) -> bool:
        lengths = [len(pick) for pick in step]
        if job.op != "total":
            return False
        if not job.batch and (self.trial.block_given or job.starts_a_scan or lengths == self.trial.shape):
            return False
        if self.trial.encoding == "dense":
            return bool(math.prod(lengths) * self.dtype.itemsize <= ONE_READ_BYTES)
        return lengths[self.trial.encoding == "csc"] <= self.source.most_lines

    def _blocks(self, step: tuple[Any, ...]) -> list[list[Piece]]:
        return [split(pick, size) for pick, size in zip(step, self.trial.block)]

    def _read(self, picks: Sequence[Any]) -> Any:
        block = self.source.read(tuple(map(as_index, picks)))
        if not sums.is_sparse(block):
            block = np.asarray(block)
        elif block.format not in ("csr", "csc"):
            block = block.tocsr()
        if block.shape != tuple(map(len, picks)):
            raise Failure(f"an index that selects {tuple(map(len, picks))} values gave the shape {block.shape}")
        with self.lock:
            self.reads += 1
        return block

    def _each(self, items: Iterator[T], work: Callable[[T], tuple[Any, Any]], result: Any) -> Any:
        """Adds what `work` gives for each item to the place in `result` that it names."""
        failed = False

        def drain() -> None:
            nonlocal failed
            try:
                while not failed:
                    with self.lock:
                        item = next(items, None)
                    if item is None:
                        return
                    place, part = work(item)
                    with self.lock:
                        result[place] += part
            except BaseException:
                failed = True
                raise

        if self.threads == 1:
            drain()
        else:
            for done in wait([_pool(self.threads).submit(drain) for _ in range(self.threads)]).done:
                done.result()
        return result

    def _total(self, step: tuple[Any, ...], at_once: bool) -> float:
        if not all(map(len, step)):
            return 0.0
        if at_once:
            return sums.total(self._read(step))
        blocks = itertools.product(*([pick for _, pick in pieces] for pieces in self._blocks(step)))
        return float(self._each(blocks, lambda picks: ((), sums.total(self._read(picks))), np.zeros(())))

    def _sum(self, step: tuple[Any, ...], axis: int) -> Any:
        def work(block: tuple[Piece, ...]) -> tuple[Any, Any]:
            places, picks = zip(*block)
            return places[:axis] + places[axis + 1 :], sums.along(self._read(picks), axis)

        result = np.zeros([len(pick) for pick in step[:axis] + step[axis + 1 :]])
        return self._each(itertools.product(*self._blocks(step)), work, result)

    def _normalize(self, job: Job, step: tuple[Any, ...]) -> Any:
        bands, columns = self._blocks(step)

        def work(band: Piece) -> tuple[Any, Any]:
            row_sums, kept = np.zeros(len(band[1])), []
            for place, pick in columns:
                block = self._read((band[1], pick))
                row_sums += sums.along(block, 1)
                if place.start < job.vars:
                    kept.append(block if place.stop <= job.vars else block[:, : job.vars - place.start])
            return ..., np.concatenate([sums.log1p_sums(block, row_sums, job.target_sum) for block in kept])

        return self._each(iter(bands), work, np.zeros(job.vars))
