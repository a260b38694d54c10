"""Finds the fastest HDF5 or Zarr layout for your reads, and rewrites your dataset in it.

    result = chunkbench.tune("cells.h5ad")
    result.apply("fast.h5ad")

Each function runs the `chunkbench` command, and takes its flags as keywords.
"""

from ._outcomes import Applied, Error, Verdict
from ._result import Result
from ._verbs import apply, compare, inspect, load, run, tune, verify

__all__ = [
    "Applied",
    "Error",
    "Result",
    "Verdict",
    "apply",
    "compare",
    "inspect",
    "load",
    "run",
    "tune",
    "verify",
]
