"""Results with times that a test chose, so that the right ranking is known beforehand."""

import json


def case(chunks, times, *, requests=10, format="zarr3", codec="zstd:3", workload="sum_axis0", sample=None, **fields):
    """A case with a sample for each of `times`. `sample` sets fields of every sample, and `fields` of the case."""
    shared = {"open_s": 0.001}
    if requests is not None:
        shared |= {"requests": requests, "open_requests": 1, "bytes_read": requests * 1000}
    shared |= sample or {}
    return {
        "layout": {
            "format": format,
            "encoding": "dense",
            "chunks": chunks,
            "shards": "none",
            "codec": codec,
            "hdf5_page": "none",
        },
        "store": "bench",
        "network": "none",
        "cache": "warm",
        "reader": "native",
        "read_chunks": "default",
        "workers": 2,
        "workload": workload,
        "weight": 1.0,
        "stored_bytes": 2**20,
        "objects": 5,
        "write_s": 0.25,
        "samples": [{"round": number, "elapsed_s": time} | shared for number, time in enumerate(times)],
    } | fields


def steady(seconds, rounds=20):
    """Times within 1% of `seconds`, whose median is `seconds`."""
    return [seconds * (1 + 0.01 * ((number * 2) % 5 - 2) / 2) for number in range(rounds)]


def run(cases, **fields):
    """A result that holds these cases."""
    return {
        "format_version": 1,
        "run_id": "one",
        "started_at": "2026-01-02T03:04:05Z",
        "host": {"machine": "runner"},
        "data": {"input": "data/cells.h5ad", "array": "X", "shape": [1000, 800], "dtype": "float32", "nbytes": 3200000},
        "cases": cases,
    } | fields


def save(chunkbench, name, cases, **fields):
    """Saves a result in the test's folder, and returns its name."""
    path = chunkbench.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(run(cases, **{"run_id": path.stem} | fields)))
    return name


def sides(old, new, chunks="64x64", **changed):
    """Two cases that differ in their Python environment, with the times `old` and `new`."""
    shared = {"reader": "zarr-python"}
    return [case(chunks, old, python="old", **shared), case(chunks, new, python="new", **shared | changed)]


def one_run(chunkbench, cases, *flags, code=0, **fields):
    """Runs `compare` on one result, whose baseline is the environment `old`."""
    return chunkbench(
        "compare", save(chunkbench, "r.json", cases, **{"baseline": "python=old"} | fields), *flags, code=code
    )


def two_runs(chunkbench, base, new, *flags, code=0, **fields):
    """Runs `compare` on two results with the cases `base` and `new`."""
    names = save(chunkbench, "base.json", base), save(chunkbench, "new.json", new, **fields)
    return chunkbench("compare", *names, *flags, code=code)


def section(text, heading):
    """The paragraph of `text` that starts with a heading."""
    return text.split(f"\n{heading}")[1].split("\n\n")[0]
