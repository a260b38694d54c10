"""Takes every file in a folder through `apply`: to its own format with a new codec, and to each other format.

h5py, netCDF4, xarray, zarr-python and PyTables judge each OUTPUT. It exits 1 if one is wrong, or if `apply` failed
after it had begun to write. Refusals are counted by cause.
"""

from __future__ import annotations

import json
import re
import resource
import subprocess
import sys
import tempfile
import time
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import common
from corpus_judges import is_damaged, judge

FORMATS = ("hdf5", "zarr2", "zarr3")
NEW_CODECS = {"hdf5": "shuffle+gzip:2", "zarr2": "zstd:2", "zarr3": "zstd:2"}
TIMEOUT_SECONDS = 300
# A library may ask for any amount of memory on an odd file. Past this, that read fails, and the machine stays usable.
MOST_ADDRESS_SPACE = 5 << 30
# The most arrays that `apply` takes by name.
MOST_ARRAYS = 1000
# The outcomes of a run. It is "not judged" if no library opens INPUT, and "stopped at damage" if `apply` failed on a
# file that the format's own library fails on too.
KINDS = ("right", "not judged", "refused", "stopped at damage", "failed midway", "wrong")
# Each cause of a refusal, and words of its message. The first that matches counts.
CAUSES = {
    "a codec that chunkbench lacks": r"cannot decode",
    "a link of an unknown kind": r"link of a kind",
    "values in a file that is missing": r"which is missing",
    "an attribute that the format cannot hold": r"has the attribute",
    "Zarr has no links": r"Zarr has no links",
    "Zarr has no references": r"holds references",
    "Zarr has no named types": r"named type",
    "Zarr has no enums": r"an enum",
    "Zarr has no lists of any length": r"of any length",
    "Zarr has no arrays within a value": r"small arrays",
    "Zarr has no array without a shape": r"no shape",
    "Zarr has no such type": r"values of th(at|e) type|both byte orders",
    "HDF5 cannot hold a store's other files": r"is a file, which HDF5",
    "NCZarr's keys have no place in Zarr v3": r"extension `_nczarr",
}


@dataclass
class Outcome:
    """What became of one `apply`, with the message or the faults as `detail`."""

    # One of `KINDS`.
    kind: str
    detail: str = ""


def call(binary: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs the binary, and returns its exit code and output even if it fails."""
    command = [str(binary), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_SECONDS, check=False
    )


def own_format(binary: Path, path: Path) -> str:
    """Returns the format that `inspect` finds. A file that it cannot open is taken for HDF5."""
    inspected = call(binary, "inspect", path, "--json")
    return str(json.loads(inspected.stdout)["format"]) if inspected.returncode == 0 else "hdf5"


def new_codec_flags(binary: Path, path: Path, output: Path, own: str) -> list[str]:
    """Returns the flags that give a new codec to every array that has an axis, except PyTables' indexes."""
    planned = call(binary, "apply", path, output, "--format", own, "--dry-run")
    arrays = json.loads(planned.stdout)["arrays"] if planned.returncode == 0 else []
    paths = [array["path"] for array in arrays if array["shape"] and all(array["shape"])]
    flags = [f"--array={path}" for path in paths if not re.search("(^|/)_i_", path)]
    return [*flags[:MOST_ARRAYS], "--codec", NEW_CODECS[own]] if flags else []


def unpacked(path: Path, folder: str) -> Path:
    """Returns a dataset's path for the judges. A zip file is first extracted into `folder`.

    netCDF's zip files hold their store in a folder, where zarr-python does not look.
    """
    if path.suffix != ".zip":
        return path
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
    roots = [found.parent for name in (".zgroup", "zarr.json") for found in Path(folder).rglob(name)]
    return min(roots, key=lambda root: len(root.parts))


def outcome_of(done: subprocess.CompletedProcess[str], old: Path, new: Path) -> Outcome:
    """Classifies a finished `apply`. If it succeeded, the libraries compare the two datasets."""
    if done.returncode == 2 and not any(new.parent.iterdir()):
        return Outcome("refused", done.stderr)
    if done.returncode != 0:
        return Outcome("stopped at damage" if is_damaged(old) else "failed midway", done.stderr)
    verdicts = judge(old, new)
    faults = [f"{library}: {fault}" for library, found in verdicts.items() for fault in found]
    if faults:
        return Outcome("wrong", "\n".join(faults[:5]))
    return Outcome("right" if verdicts else "not judged")


def sweep(binary: Path, path: Path, more_flags: list[str]) -> Iterator[tuple[str, Outcome]]:
    """Rewrites one file into each format, and yields each format with its outcome."""
    own = own_format(binary, path)
    for target in FORMATS:
        with tempfile.TemporaryDirectory() as old_folder, tempfile.TemporaryDirectory() as new_folder:
            output = Path(new_folder) / ("new.h5" if target == "hdf5" else "new.zarr")
            flags = new_codec_flags(binary, path, output, own) if target == own else []
            done = call(binary, "apply", path, output, "--format", target, *flags, *more_flags)
            yield target, outcome_of(done, unpacked(path, old_folder), output)


def cause_of(message: str) -> str:
    """Returns the entry of `CAUSES` that a refusal matches, or else the start of its message."""
    known = (cause for cause, words in CAUSES.items() if re.search(words, message))
    return next(known, " ".join(message.split())[:150])


def main() -> None:
    options = common.parser(__doc__)
    options.add_argument("folder", type=Path, help="it is searched in depth")
    options.add_argument("--only", default="", metavar="REGEX", help="take only the files whose paths match")
    options.add_argument("--refusals", action="store_true", help="print each refusal too")
    options.add_argument("--flag", action="append", default=[], help="a further flag for apply, as --flag=--workers=1")
    arguments = options.parse_args()
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (MOST_ADDRESS_SPACE, MOST_ADDRESS_SPACE))
    started = time.perf_counter()
    paths = [path for path in sorted(arguments.folder.rglob("*")) if path.is_file()]
    paths = [path for path in paths if path.suffix not in (".md", ".txt") and re.search(arguments.only, str(path))]
    kinds: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    for path in paths:
        for target, outcome in sweep(arguments.binary.resolve(), path, arguments.flag):
            kinds[outcome.kind] += 1
            if outcome.kind == "refused":
                causes[cause_of(outcome.detail)] += 1
            if outcome.kind != "right" and (outcome.kind != "refused" or arguments.refusals):
                common.say(
                    f"{path.relative_to(arguments.folder)} to {target}: {outcome.kind}\n{outcome.detail}".strip()
                )

    common.print_header("Cause of a refusal", "Runs")
    for cause, count in causes.most_common():
        common.print_row(cause, count)
    counts = ", ".join(f"{kinds[kind]} {kind}" for kind in KINDS)
    print(f"\n{len(paths)} files in {time.perf_counter() - started:.0f} s: {counts}")
    if kinds["wrong"] or kinds["failed midway"]:
        sys.exit(1)


if __name__ == "__main__":
    main()
