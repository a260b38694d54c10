"""Jobs on plain HDF5 files, against HDF5's own tools."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from .job import Job, Scene, frames, program, require

ROW = np.dtype([("time", "f8"), ("event", "u8"), ("x", "f4"), ("y", "f4"), ("channel", "i2"), ("label", "S6")])


def check_chunks(source: Path, path: str, chunks: tuple[int, ...], output: str) -> None:
    """Exits unless the array at `path` has these chunks and its old codec, and `h5diff` finds no difference."""
    with h5py.File(source) as old, h5py.File(output) as new:
        require(new[path].chunks == chunks and new[path].compression_opts == old[path].compression_opts, output)
        require(np.array_equal(old[path], new[path]), output)
    program("h5diff", "--exclude-path", f"/{path}", source)(output)


def rechunking(name: str, source: Path, path: str, chunks: tuple[int, ...], target: float) -> Job:
    shape = "x".join(map(str, chunks))
    forms = {"": program("h5repack", "-l", f"/{path}:CHUNK={shape}", source)}
    arguments = ("apply", "--array", path, "--chunks", shape, source)
    return Job(name, "h5repack", forms, arguments, "out.h5", partial(check_chunks, source, path, chunks), target)


def write_trials(count: int, path: Path) -> None:
    """Writes a session as an instrument would: a group for each trial, and one movie."""
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for number in range(count):
            trial = file.create_group(f"trials/{number:06}")
            trial.attrs.update(number=number, start=number * 1.5, stimulus=f"grating {number % 12}")
            trial["trace"] = random.normal(size=100).astype("f4")
        file.create_dataset("movie", data=frames(0, (128, 128, 128)), chunks=(1, 128, 128), compression="gzip")


def trials(scene: Scene) -> Path:
    return scene.input("trials.h5", partial(write_trials, scene.scaled(8000)))


def groups(scene: Scene) -> Job:
    return rechunking(f"HDF5 with {scene.scaled(8000):,} small groups", trials(scene), "movie", (128, 16, 16), 1.5)


def table(scene: Scene) -> Job:
    count = scene.scaled(6_000_000, least=65_536)

    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        rows = np.zeros(count, ROW)
        rows["time"] = random.exponential(1e-3, count).cumsum()
        rows["event"] = np.arange(count)
        rows["x"], rows["y"] = random.normal(0, 30, (2, count)).round(1)
        rows["channel"] = random.integers(0, 64, count)
        rows["label"] = random.choice([b"muon", b"pion", b"proton"], count)
        with h5py.File(path, "w") as file:
            file.create_dataset("events", data=rows, chunks=(512,), compression="gzip")

    return rechunking(f"a compound table of {count:,} rows", scene.input("table.h5", write), "events", (65_536,), 2)


def movie(scene: Scene) -> Path:
    def write(path: Path) -> None:
        values = frames(0, (scene.scaled(400), 512, 512))
        with h5py.File(path, "w") as file:
            file.create_dataset("movie", data=values, chunks=(1, 512, 512), compression="gzip", shuffle=True)

    return scene.input("movie.h5", write)


def verify_hdf5(scene: Scene) -> Job:
    old = movie(scene)
    new = scene.input("tiles.h5", lambda path: program("h5repack", "-l", "CHUNK=1x128x128", old)(str(path)))
    return Job("`verify` of two gzip HDF5 movies", "h5diff", {"": program("h5diff", old, new)}, ("verify", old, new))


def inspect_many(scene: Scene) -> Job:
    count = scene.scaled(100_000)

    def write(path: Path) -> None:
        with h5py.File(path, "w") as file:
            for number in range(count):
                file[f"{number // 100:04}/{number % 100:02}"] = np.arange(16, dtype="f4")

    source = scene.input("many.h5", write)
    # Each of these gives every array's shape, type and layout.
    forms = {"h5ls -rv": program("h5ls", "-rv", source), "h5dump -pH": program("h5dump", "-pH", source)}
    return Job(f"`inspect` of {count:,} HDF5 arrays", "HDF5's tools", forms, ("inspect", "--json", source))
