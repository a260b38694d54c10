"""Seeded choices, and the ways through `apply`."""

import contextlib
import os
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np

WORDS = ["", "a", "Ada", "née", "two words", "北"]
LONG_WORD = "a much longer text, déjà vu"
INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


class Dice(random.Random):
    """The random choices of one seed."""

    def chance(self, share=0.5):
        return self.random() < share

    def numbers(self, shape, dtype):
        """Small numbers with many zeros, so that some chunks hold nothing else."""
        generator = np.random.default_rng(self.getrandbits(32))
        values = generator.integers(1, 100, shape) * (generator.random(shape) < self.choice([0.1, 0.9]))
        return np.asarray(values / 8 if np.dtype(dtype).kind in "fc" else values).astype(dtype)

    def words(self, shape):
        """An array of short texts."""
        return np.array(self.choices(WORDS, k=int(np.prod(shape))), object).reshape(shape)

    def chunks(self, shape):
        """A chunk shape that fits in `shape`."""
        return tuple(self.randint(1, max(length, 1)) for length in shape)


def apply(source, name, *flags):
    """Writes a dataset. A name that ends in `2.zarr` or `3.zarr` asks for that version of Zarr."""
    version = ["--format", f"zarr{name[-6]}"] if name.endswith(".zarr") else []
    command = [os.environ["CHUNKBENCH"], "apply", source, name, *version, *flags]
    # With no Python on its PATH, `apply` starts none, and the libraries of this process are the only ones to judge.
    path = os.environ["PATH"] if os.environ.get("DIFFERENTIAL_SECOND_JUDGE") else ""
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=120, env={"PATH": path})
    assert done.returncode == 0, f"{command[1:]}\n{done.stdout}{done.stderr}"
    return name


def copies(apply, source, ending, relayout, versions=(2, 3)):
    """The names of copies in each format, and of their copies in each other one. `relayout()` gives random flags."""
    names = [f"{version}.zarr" for version in versions] + [f"hdf5{ending}"]
    made = []
    for first in names:
        made.append(apply(source, first, *relayout()))
        for second in names:
            if second != first:
                made.append(apply(first, f"{Path(first).stem}-to-{second}", *relayout()))
    return made


def duplicate(source, stem):
    """Copies a file or a store to `stem` with the same ending, and returns the new name."""
    name = stem + Path(source).suffix
    (shutil.copytree if Path(source).is_dir() else shutil.copy)(source, name)
    return name


@contextlib.contextmanager
def about(name):
    """Names the copy or the node in a failure."""
    try:
        yield
    except Exception as error:
        raise AssertionError(f"in {name}") from error
