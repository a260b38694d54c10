"""Times `apply`, `verify` and `inspect` beside other tools, in turns, on 2 cores with a warm cache.

Every side's time ends once its output is synced, and another library examines each side's first output. Ours includes
verifying, by both judges where the job needs them. Each peer tries several settings, and keeps its fastest. Python peers
run in this process, so their imports are not timed. HDF5's tools and `nccopy` (conda-forge's hdf5 and libnetcdf) must
be on PATH. The jobs in a bucket run only under `scripts/minio`.

With `--against`, the other side is another build, and no peer is needed. The exit code is then 1 if ours is clearly
slower. With `--growth`, the other side is ourselves on a tenth of the data.
"""

from __future__ import annotations

import os
import shutil
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import common
from common import Chunkbench, Side
from rewrites import archives, cells, fields, hdf5_files, shards
from rewrites.job import Job, Scene, Work

ON_DISK = (
    hdf5_files.groups,
    hdf5_files.table,
    shards.into_shards,
    cells.large_csc,
    cells.strings,
    archives.packed,
    archives.cmip,
    archives.atlas,
    fields.netcdf_series,
    fields.python_package,
    fields.netcdf_to_zarr,
    fields.zarr_series,
    fields.small_netcdf,
    cells.gzip_csc,
    shards.plate,
    hdf5_files.verify_hdf5,
    fields.verify_zarr,
    hdf5_files.inspect_many,
)
IN_A_BUCKET = (shards.from_minio, shards.to_minio, shards.over_a_link)
MAKERS = {maker.__name__: maker for maker in (*ON_DISK, *IN_A_BUCKET)}
# Ten times the data may take this many times as long.
MOST_GROWTH = 12


def remove(address: str) -> None:
    """Deletes a file, a folder or a store in a bucket, if it exists."""
    if address.startswith("s3://"):
        if shards.bucket().exists(address):
            shards.bucket().rm(address, recursive=True)
    elif os.path.isdir(address):
        shutil.rmtree(address)
    elif os.path.exists(address):
        os.remove(address)


def synced(job: Job, work: Work, folder: Path) -> Side:
    """Returns a side that times some work until its output is on the disk. The first output is checked."""
    output = job.output if "://" in job.output or not job.output else str(folder / job.output)
    unchecked = [output]

    def turn() -> float:
        os.sync()
        started = time.perf_counter()
        work(output)
        os.sync()
        seconds = time.perf_counter() - started
        if unchecked:
            job.check(unchecked.pop())
        remove(output)
        return seconds

    return turn


def our_side(job: Job, build: Chunkbench, peaks: list[float] | None = None) -> Side:
    """Returns the side that does a job with a build. If `peaks` is given, it gets each turn's peak memory."""

    def work(output: str) -> None:
        finished = build(*job.arguments, *filter(None, [output]), watch=peaks is not None)
        if peaks is not None:
            peaks.append(finished.peak_mib)

    return synced(job, work, build.folder)


def beside_peer(job: Job, build: Chunkbench, turns: int) -> float:
    """Prints a job's row, and returns the speed-up."""
    form, theirs = common.fastest({form: synced(job, work, build.folder) for form, work in job.forms.items()})
    ours = synced(job, job.in_python, build.folder) if job.in_python else our_side(job, build)
    times = common.take_turns({"theirs": theirs, "ours": ours}, turns)
    peer = f"{job.peer}, {form}" if form else job.peer
    return common.print_comparison(job.name, peer, times["theirs"], times["ours"], job.target)


def beside_a_tenth(job: Job, tenth: Job, build: Chunkbench, turns: int) -> None:
    """Prints how much longer a job takes than with a tenth of the data, and its peak memory."""
    peaks: list[float] = []
    few, many = common.take_turns({"few": our_side(tenth, build), "many": our_side(job, build, peaks)}, turns).values()
    ratio = statistics.median(after / before for before, after in zip(few, many))
    medians = (common.milliseconds(statistics.median(times)) for times in (few, many))
    goal = common.verdict(f"at most {MOST_GROWTH}x", ratio <= MOST_GROWTH)
    common.print_row(job.name, *medians, f"{ratio:.1f}x", goal, f"{max(peaks):.0f} MiB")


def main() -> None:
    options = common.parser(__doc__)
    options.add_argument("--rows", nargs="+", choices=MAKERS)
    other_side = options.add_mutually_exclusive_group()
    other_side.add_argument("--against", type=Path, metavar="BINARY", help="time this build in place of the peers")
    other_side.add_argument("--growth", action="store_true", help="time a tenth of the data in place of the peers")
    options.add_argument("--turns", type=int, help="how often each side runs: 3, or 7 with --against")
    options.add_argument("--scale", type=float, default=1, help="multiplies the size of each job")
    options.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the inputs here, for the next run")
    arguments = options.parse_args()
    has_bucket = "AWS_ENDPOINT_URL" in os.environ
    rows = arguments.rows or [name for name, maker in MAKERS.items() if has_bucket or maker in ON_DISK]
    turns = arguments.turns or (7 if arguments.against else 3)
    if arguments.against and turns < common.LEAST_TURNS:
        options.error(f"--against needs at least {common.LEAST_TURNS} turns")
    if not has_bucket and any(MAKERS[row] in IN_A_BUCKET for row in rows):
        options.error("a job in a bucket runs only under scripts/minio")
    warnings.simplefilter("ignore")
    common.pin_cores()
    # The Python package of this checkout runs the build that is timed.
    sys.path.append(str(common.ROOT / "python"))
    os.environ["CHUNKBENCH"] = str(arguments.binary.resolve())
    if arguments.growth:
        common.print_header("Work", "A tenth", "All", "Time ratio", "Target", "Peak")
    else:
        peers = ("Work", "Against", "Theirs", "Ours", "Speed-up (range over turns)", "Target")
        common.print_header(*common.BUILDS if arguments.against else peers)
    speed_ups = []
    is_slower = False
    for row in rows:
        with tempfile.TemporaryDirectory(dir=".") as name:
            folder = Path(name).resolve()
            build = Chunkbench(arguments.binary, folder)
            scene = Scene((arguments.keep or folder).resolve(), arguments.scale)
            with scene.cleanups:
                job = MAKERS[row](scene)
                if arguments.growth:
                    tenth = MAKERS[row](Scene(scene.folder, scene.scale / 10, scene.cleanups))
                    beside_a_tenth(job, tenth, build, turns)
                elif arguments.against:
                    old = our_side(job, Chunkbench(arguments.against, folder))
                    is_slower |= common.compare_builds(job.name, old, our_side(job, build), turns)
                else:
                    speed_ups.append(beside_peer(job, build, turns))
    if speed_ups:
        print(f"\nThe median speed-up is {statistics.median(speed_ups):.2f}x, and the least {min(speed_ups):.2f}x.")
    sys.exit(int(is_slower))


if __name__ == "__main__":
    main()
