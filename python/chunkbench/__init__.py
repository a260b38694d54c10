"""Finds the fastest HDF5 or Zarr layout for your reads, and rewrites your dataset in it.

    with chunkbench.record() as reads:
        my_analysis("cells.h5ad")
    result = chunkbench.tune("cells.h5ad", workloads=[reads])
    result.apply("fast.h5ad")

Each function runs the `chunkbench` command, and takes its flags as keywords.
"""

from ._outcomes import Applied, Error, Verdict
from ._result import Result
from ._verbs import append, apply, compare, inspect, load, probe, run, tune, verify
from .recording import Recording, record

__all__ = [
    "Applied",
    "Error",
    "Recording",
    "Result",
    "Verdict",
    "append",
    "apply",
    "compare",
    "inspect",
    "load",
    "probe",
    "record",
    "run",
    "tune",
    "verify",
]
