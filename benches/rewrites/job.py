"""What a job of the benchmark is, and what its maker is given."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from kept_inputs import write_once

# Does the work once. It gets the address of the new dataset, which work that only reads ignores.
Work = Callable[[str], object]

AXES = ("time", "lat", "lon")
# The length of a chunk of time series, along each axis of the map.
TILE = 16
SERIES = ("--chunks", f"time=-1,lat={TILE},lon={TILE}")


@dataclass
class Job:
    """One row of the table."""

    name: str
    peer: str
    # Each way to use the peer. The fastest counts.
    forms: Mapping[str, Work]
    # The arguments of chunkbench, without OUTPUT.
    arguments: Sequence[object]
    # The name of the new dataset, or its address in a bucket. It is empty if the job only reads.
    output: str = ""
    # Exits unless the new dataset is right. It examines the first of each side.
    check: Callable[[str], None] = lambda _: None
    # The speed-up that we aim for.
    target: float = 1
    # Does our work through the Python package, in place of the command.
    in_python: Work | None = None


@dataclass
class Scene:
    """The size of the jobs, and the place for their inputs."""

    folder: Path
    scale: float
    # What must end with the job, such as a proxy.
    cleanups: ExitStack = field(default_factory=ExitStack)

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self.scale))

    def input(self, name: str, write: Callable[[Path], object]) -> Path:
        """Returns the path of an input, which is written unless it was kept."""
        path = self.folder / f"x{self.scale:g}" / name
        write_once(path, write)
        return path


def program(*arguments: object) -> Work:
    """Returns work that runs a command. The address of any new dataset is its last argument."""
    return lambda output: subprocess.run(
        [*map(str, arguments), *filter(None, [output])], check=True, stdout=subprocess.DEVNULL
    )


def require(is_right: object, output: str) -> None:
    """Exits unless a side's result is right."""
    if not is_right:
        sys.exit(f"{output} does not hold the input in the layout that was asked for")


def maps(seed: int, steps: int, shape: tuple[int, int]) -> np.ndarray:
    """Returns made-up temperatures: a smooth field with noise, rounded to a hundredth of a degree."""
    climate = 250 + 45 * np.cos(np.linspace(-1.5, 1.5, shape[0]))[:, None] + np.sin(np.arange(shape[1]) / 9 + seed)
    random = np.random.default_rng(seed)
    values = np.empty((steps, *shape), "f4")
    for step in range(steps):
        values[step] = (climate + random.normal(0, 0.5, shape)).round(2)
    return values


def frames(seed: int, shape: tuple[int, ...]) -> np.ndarray:
    """Returns made-up camera frames: counts of photons on a background that varies along the last axis."""
    background = 100 + 40 * np.sin(np.arange(shape[-1]) / 20)
    random = np.random.default_rng(seed)
    values = np.empty(shape, "u2")
    for frame in values.reshape(-1, *shape[-2:]):
        frame[...] = background + random.normal(0, 10, shape[-2:])
    return values
