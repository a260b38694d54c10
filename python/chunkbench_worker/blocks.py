"""Times a job on any array that can be indexed, reading large selections block by block.

This serves every reader that does not use Dask. `libraries.py` opens the array as a `Source`, and `serve.py` passes
that to a `BlockReader`. A "pick" is the coordinates that are selected along one axis: a range or a sorted array.
"""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Callable, TypeVar

import numpy as np

from . import digests, sums
from .protocol import Digests, Failure, Job, Outcome, Trial

# A selection up to this size is passed to the library as one index, as a user would pass it.
ONE_READ_BYTES = 256 << 20
ONE_READ_SPARSE_LINES = 16384

T = TypeVar("T")
# A block's extent along one axis: its place within the selection, and its pick in the array.
Piece = tuple[slice, Any]


@dataclass
class Source:
    """An open array, in a form that is the same for all libraries."""

    shape: Sequence[int]
    dtype: Any
    # Takes an index with a slice or a sorted array for each axis, and returns the values.
    read: Callable[[tuple[Any, ...]], Any]
    # Whether several threads gain by reading at once.
    threaded: bool = False
    # The most rows of CSR, or columns of CSC, that a selection may have to be read as one index.
    max_sparse_lines: int = ONE_READ_SPARSE_LINES
    # The library's settings to record in the result, such as the size of its cache.
    settings: dict[str, str] = field(default_factory=dict)
    # Called after the reads. Returns what the library used in place of its usual way, or an empty text.
    fallback: Callable[[], str] = str


def to_index(pick: Any) -> Any:
    """Returns a pick as libraries take it in an index: a range becomes a slice, and an array stays as it is."""
    if not isinstance(pick, range):
        return pick
    return slice(pick.start, pick[-1] + 1, pick.step if pick.step > 1 else None)


def is_empty(step: tuple[Any, ...]) -> bool:
    """Returns whether a job's step selects no value."""
    return not all(map(len, step))


def split_into_blocks(pick: Any, block_length: int) -> list[Piece]:
    """Cuts the pick of one axis wherever it crosses a multiple of `block_length`."""
    pieces = []
    start = 0
    while start < len(pick):
        next_block = (int(pick[start]) // block_length + 1) * block_length
        # Count the coordinates before the next block.
        if isinstance(pick, range):
            count = (next_block - pick.start + pick.step - 1) // pick.step
        else:
            count = int(pick.searchsorted(next_block))
        end = min(count, len(pick))
        pieces.append((slice(start, end), pick[start:end]))
        start = end
    return pieces


def check_shape(shape: Sequence[int], trial: Trial) -> None:
    """Raises `Failure` if the reader opened an array of another shape than the trial's."""
    if list(shape) != trial.shape:
        cause = f"the reader sees the shape {tuple(shape)}, but the array has {tuple(trial.shape)}"
        raise Failure(cause, "check that it opens the array at the location and path that it is given")


@cache
def _started_pool(threads: int) -> ThreadPoolExecutor:
    """Returns a shared pool whose threads have all started, so that no sample pays for starting them."""
    pool = ThreadPoolExecutor(threads)
    all_started = threading.Barrier(threads)
    wait([pool.submit(all_started.wait) for _ in range(threads)])
    return pool


class BlockReader:
    """Times jobs on one open `Source`, and hashes its values for the exact check."""

    def __init__(self, source: Source, trial: Trial) -> None:
        check_shape(source.shape, trial)
        self.source = source
        self.trial = trial
        self.dtype = np.dtype(source.dtype)
        self.lock = threading.Lock()
        self.read_count = 0
        self.single_precision = sums.is_single_precision(self.dtype)
        self.threads = trial.workers if source.threaded else 1
        if source.threaded and trial.remote:
            # On a server, threads mostly wait, so it takes more of them to keep the link busy. Each holds a block.
            blocks_that_fit = ONE_READ_BYTES // (math.prod(trial.block) * self.dtype.itemsize)
            self.threads = max(trial.workers, min(trial.in_flight, blocks_that_fit))

    def run(self, job: Job) -> Outcome:
        """Does the job once, and times its reads and its arithmetic."""
        is_one_read = [self._is_one_read(job, step) for step in job.steps]
        if self.threads > 1:
            _started_pool(self.threads)
        started = time.perf_counter()
        if job.op == "total":
            answer = np.array([self._total(step, at_once) for step, at_once in zip(job.steps, is_one_read)])
        else:
            step = job.steps[0]
            rows = len(step[0])
            if job.op == "normalize":
                answer = self._normalize(job, step) / rows
            else:
                answer = self._sum(step, job.axis) / (rows if job.op == "mean" else 1)
        elapsed = time.perf_counter() - started
        largest_step = [max(map(len, picks)) for picks in zip(*job.steps)]
        used_blocks = not all(is_one_read)
        return Outcome(
            elapsed,
            answer=np.asarray(answer, "<f8").tobytes(),
            single_precision=self.single_precision,
            task_count=self.read_count,
            block=self.trial.block if used_blocks else largest_step,
            fallback=self.source.fallback(),
            versions={**self.source.settings, "reading_threads": str(self.threads if used_blocks else 1)},
        )

    def digest(self, job: Job) -> Digests:
        """Hashes the values of each step, which are read with the same indices as in `run`."""
        hashing_seconds: list[float] = []

        def hash_block(step: tuple[Any, ...], block: tuple[Piece, ...]) -> tuple[int, int]:
            """Returns 0 and the block's digest, so that `_accumulate` adds all digests to the same item."""
            values = self._read([pick for _, pick in block])
            started = time.perf_counter()
            corner = [place.start for place, _ in block]
            shape = [len(pick) for pick in step]
            try:
                digest = digests.of_block(values, corner, shape, self.trial.dtype, self.trial.encoding == "dense")
            except ValueError as error:
                raise Failure(str(error)) from error
            hashing_seconds.append(time.perf_counter() - started)
            return 0, digest

        step_digests = []
        for step in job.steps:
            if is_empty(step):
                digest = 0
            elif self._is_one_read(job, step):
                whole_step = tuple((slice(0, len(pick)), pick) for pick in step)
                _, digest = hash_block(step, whole_step)
            else:
                blocks = itertools.product(*self._pieces_by_axis(step))
                [total] = self._accumulate(blocks, partial(hash_block, step), [0])
                digest = int(total) % digests.MODULUS
            step_digests.append(digest)
        return Digests(step_digests, sum(hashing_seconds) / self.threads)

    def _is_one_read(self, job: Job, step: tuple[Any, ...]) -> bool:
        """Returns whether a step is read with one index. Scans, reductions and large selections go block by block."""
        lengths = [len(pick) for pick in step]
        if job.op != "total":
            return False
        if not job.batch and (self.trial.block_given or job.starts_a_scan or lengths == self.trial.shape):
            return False
        if self.trial.encoding == "dense":
            return bool(math.prod(lengths) * self.dtype.itemsize <= ONE_READ_BYTES)
        major_axis = 1 if self.trial.encoding == "csc" else 0
        return lengths[major_axis] <= self.source.max_sparse_lines

    def _pieces_by_axis(self, step: tuple[Any, ...]) -> list[list[Piece]]:
        """Cuts each axis of a step at the edges of the trial's blocks. A block is one piece from each axis."""
        return [split_into_blocks(pick, size) for pick, size in zip(step, self.trial.block)]

    def _read(self, picks: Sequence[Any]) -> Any:
        """Reads one block as a NumPy array or a CSR or CSC matrix, checks its shape, and counts the read."""
        block = self.source.read(tuple(map(to_index, picks)))
        if not sums.is_sparse(block):
            block = np.asarray(block)
        elif block.format not in ("csr", "csc"):
            block = block.tocsr()
        if block.shape != tuple(map(len, picks)):
            raise Failure(f"an index that selects {tuple(map(len, picks))} values gave the shape {block.shape}")
        with self.lock:
            self.read_count += 1
        return block

    def _accumulate(self, items: Iterator[T], work: Callable[[T], tuple[Any, Any]], result: Any) -> Any:
        """Calls `work` for each item, on this reader's threads, and returns `result`.

        `work` returns an index and a value, and the value is added to `result` at that index.
        """
        failed = False

        def drain() -> None:
            """Works on items until none is left, or until any thread has failed."""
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
            for done in wait([_started_pool(self.threads).submit(drain) for _ in range(self.threads)]).done:
                done.result()
        return result

    def _total(self, step: tuple[Any, ...], at_once: bool) -> float:
        """Returns the sum of all values in a step, read `at_once` or block by block."""
        if is_empty(step):
            return 0.0
        if at_once:
            return sums.total(self._read(step))
        blocks = itertools.product(*([pick for _, pick in pieces] for pieces in self._pieces_by_axis(step)))
        # The sum is an array with no axes, whose only index is `()`.
        return float(self._accumulate(blocks, lambda picks: ((), sums.total(self._read(picks))), np.zeros(())))

    def _sum(self, step: tuple[Any, ...], axis: int) -> Any:
        """Returns a step's sums along one axis, read block by block."""

        def sum_block(block: tuple[Piece, ...]) -> tuple[Any, Any]:
            places, picks = zip(*block)
            return places[:axis] + places[axis + 1 :], sums.along(self._read(picks), axis)

        result = np.zeros([len(pick) for pick in step[:axis] + step[axis + 1 :]])
        return self._accumulate(itertools.product(*self._pieces_by_axis(step)), sum_block, result)

    def _normalize(self, job: Job, step: tuple[Any, ...]) -> Any:
        """Scales each row to the job's target, takes `log1p`, and returns the sums of the first `job.vars` columns."""
        row_pieces, column_pieces = self._pieces_by_axis(step)

        def normalize_rows(row_piece: Piece) -> tuple[Any, Any]:
            _, rows = row_piece
            row_sums = np.zeros(len(rows))
            # A row's scale is known only after its last block, so the wanted columns are kept until then.
            kept = []
            for place, columns in column_pieces:
                block = self._read((rows, columns))
                row_sums += sums.along(block, 1)
                if place.start < job.vars:
                    kept.append(block if place.stop <= job.vars else block[:, : job.vars - place.start])
            return ..., np.concatenate([sums.log1p_sums(block, row_sums, job.target_sum) for block in kept])

        return self._accumulate(iter(row_pieces), normalize_rows, np.zeros(job.vars))
