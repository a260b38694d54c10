"""Measures how well the reader `native` overlaps requests on S3, and how it compares with TensorStore there.

Run it as `scripts/minio python benches/s3.py [latency] [tensorstore]`.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import s3fs  # type: ignore[import-untyped]
import tensorstore
import zarr
from common import BINARY

LATENCY_MS = 50
IN_FLIGHT = 32
WORKERS = 2
TARGETS_MS = {"zarr3": 550, "hdf5": 850}
LAYOUTS: dict[str, dict[str, Any]] = {
    "256x1024 zstd": {"chunks": (256, 1024)},
    "128x256 zstd": {"chunks": (128, 256)},
    "256x1024 uncompressed": {"chunks": (256, 1024), "compressors": None},
    "128x256 in 4096x3072 zstd": {"chunks": (128, 256), "shards": (4096, 3072)},
}


def run(*flags: object) -> list[dict[str, Any]]:
    """Does one `chunkbench run` of `read_all`, and returns its cases."""
    with tempfile.TemporaryDirectory() as folder:
        command = [BINARY, "run", *flags, "--workloads", "read_all", "--output", "r.json"]
        done = subprocess.run(list(map(str, command)), check=False, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        cases: list[dict[str, Any]] = json.loads(Path(folder, "r.json").read_text())["cases"]
    return cases


def latency(rounds: int) -> None:
    """Prints the time to read 256 chunks over a slow link, beside the least that the latency allows.

    Each block is one chunk, so no two chunks share a request.
    """
    flags = ["--shape", "1024x1024", "--chunks", "64x64", "--format", *TARGETS_MS, "--store", "s3://bench/latency"]
    flags += ["--workers", str(WORKERS), "--in-flight", str(IN_FLIGHT)]
    print(f"\n`read_all` of 256 chunks at {LATENCY_MS} ms, {IN_FLIGHT} in flight, {WORKERS} workers\n")
    print("| Format | Requests | Median ms | Slowest ms | Floor ms | Target ms |\n|---|--:|--:|--:|--:|--:|")
    for case in run(*flags, "--network", f"latency={LATENCY_MS}ms", "--repeats", rounds):
        name = case["layout"]["format"]
        requests = case["samples"][0]["requests"]
        times = [sample["elapsed_s"] * 1e3 for sample in case["samples"]]
        # Reads of the index come one after another.
        floor = (requests - 256 + math.ceil(256 / IN_FLIGHT)) * LATENCY_MS
        figures = f"{statistics.median(times):.0f} | {max(times):.0f} | {floor} | {TARGETS_MS[name]}"
        print(f"| {name} | {requests} | {figures} |")


@contextlib.contextmanager
def published(values: np.ndarray[Any, Any], **layout: Any) -> Iterator[str]:
    """Uploads values as zarr-python writes them, yields their key in the bucket `bench`, and then deletes them."""
    key = f"{uuid.uuid4().hex}.zarr"
    files = s3fs.S3FileSystem(endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    with tempfile.TemporaryDirectory() as folder:
        zarr.create_array(folder, data=values, **layout)
        files.put(f"{folder}/", f"bench/{key}", recursive=True)
    try:
        yield key
    finally:
        files.rm(f"bench/{key}", recursive=True)


def tensorstore_seconds(key: str, rounds: int, expected: float) -> list[float]:
    """Times only the read, after a warm-up. Summing is left out, which is to TensorStore's advantage."""
    context = tensorstore.Context()
    store = {"driver": "s3", "bucket": "bench", "path": f"{key}/", "endpoint": os.environ["AWS_ENDPOINT_URL"]}
    store |= {"aws_region": os.environ["AWS_REGION"]}
    spec = {"driver": "zarr3", "kvstore": {**store, "aws_credentials": {"type": "environment"}}}
    times = []
    for _ in range(1 + rounds):
        array = tensorstore.open(spec, read=True, context=context).result()
        start = time.perf_counter()
        values = array.read().result()
        times.append(time.perf_counter() - start)
        assert values.sum(dtype="f8") == expected
    return times[1:]


def against_tensorstore(rounds: int, rows: int, names: list[str]) -> None:
    """Prints the time of `native` and of TensorStore to read a whole array, in each of the named layouts."""
    values = np.random.default_rng(0).poisson(1, (rows, 3000)).astype("f4")
    expected = float(values.sum(dtype="f8"))
    print(f"\n`read_all` of {rows}x3000 float32 Zarr v3 on MinIO, each reader with its defaults\n")
    print("| Layout | Requests | native ms | TensorStore ms | Speed-up |\n|---|--:|--:|--:|--:|")
    for name in names:
        ours: list[dict[str, Any]] = []
        theirs: list[float] = []
        with published(values, **LAYOUTS[name]) as key:
            # The two take turns, so that drift hits both.
            for _ in range(2):
                [case] = run(f"s3://bench/{key}", "--in-place", "--repeats", math.ceil(rounds / 2))
                ours += case["samples"]
                theirs += tensorstore_seconds(key, math.ceil(rounds / 2), expected)
        assert all(sample["answer_sum"] == expected for sample in ours)
        native = statistics.median(sample["elapsed_s"] for sample in ours)
        peer = statistics.median(theirs)
        print(f"| {name} | {ours[0]['requests']} | {native * 1e3:.0f} | {peer * 1e3:.0f} | {peer / native:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="latency|tensorstore", help="default: both")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--rows", type=int, default=12000, help="of the array that TensorStore reads too")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS), help="of that array")
    args = parser.parse_args()
    parts = set(args.parts or ["latency", "tensorstore"])
    if not parts <= {"latency", "tensorstore"}:
        parser.error("the parts are latency and tensorstore")
    if urlsplit(os.environ.get("AWS_ENDPOINT_URL", "")).hostname != "127.0.0.1":
        parser.error("run it under scripts/minio")
    if "latency" in parts:
        latency(args.rounds)
    if "tensorstore" in parts:
        against_tensorstore(args.rounds, args.rows, args.layouts)


if __name__ == "__main__":
    main()
