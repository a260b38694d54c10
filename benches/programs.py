"""Takes four unchanged programs through `tune --apply`, and measures how much recording slows a fifth.

Each dataset has the layout that its library or its usual producer writes by default. The gain is measured here, apart
from the one that the command prints: the program runs on both datasets in turns.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import anndata
import common
import h5py
import numpy as np
import xarray
import zarr
from common import Chunkbench
from matrices import counts

# The measured gain may differ from the predicted one by this factor.
MOST_OFF = 1.25
# Recording may slow a program by this factor.
MOST_SLOWED = 1.15

GENES = """
import sys, anndata
cells = anndata.read_h5ad(sys.argv[1], backed="r")
for gene in cells.var_names[100::500]:
    print(gene, cells[:, gene].X.sum())
"""
MINIBATCHES = """
import sys, anndata, numpy as np
cells, total = anndata.read_h5ad(sys.argv[1], backed="r"), 0
for batch in np.random.default_rng(0).permutation(cells.n_obs)[: 100 * 128].reshape(100, 128):
    total += np.log1p(cells[np.sort(batch)].X.toarray()).sum()
print(total)
"""
TIME_SERIES = """
import sys, numpy as np, xarray
field = xarray.open_dataset(sys.argv[1], chunks={})
for lat, lon in np.random.default_rng(0).uniform(-80, 80, (8, 2)):
    series = field.t2m.sel(lat=lat, lon=lon + 180, method="nearest").values
    print(series.mean(), series.max())
"""
CROPS = """
import sys, numpy as np, zarr
image, total = zarr.open(sys.argv[1], mode="r")["0"], 0
for z, y, x in np.random.default_rng(0).integers(0, np.array(image.shape) - 64, (400, 3)):
    total += int(image[z : z + 64, y : y + 64, x : x + 64].sum())
print(total)
"""
SMALL_READS = """
import sys, numpy as np, {library}
table, total = {opened}, 0
for row in np.random.default_rng(0).integers(0, 10_000, {reads}).tolist():
    total += table[row, 10:20][0]
print(total)
"""


def field(path: Path) -> None:
    """Writes two years of daily maps as netCDF, which with an unlimited time axis puts one map in each chunk."""
    axes = {"time": np.arange(730), "lat": np.linspace(-90, 90, 181), "lon": np.arange(360.0)}
    values = (280 + np.random.default_rng(0).normal(0, 5, (730, 181, 360))).round(1).astype("f4")
    data = xarray.Dataset({"t2m": (list(axes), values)}, axes)
    data.to_netcdf(path, unlimited_dims=["time"], encoding={"t2m": {"zlib": True}})


def image(path: Path) -> None:
    """Writes a 3-D image with zarr-python's default layout."""
    zarr.create_array(path, name="0", data=np.random.default_rng(0).poisson(20, (128, 1024, 1024)).astype("u2"))


# Each program with its dataset, what writes that, and the gain that it must reach.
PROGRAMS: dict[str, tuple[str, str, Callable[[Path], None], float]] = {
    "genes": (GENES, "cells.h5ad", lambda path: anndata.AnnData(counts(60_000)).write_h5ad(path), 3),
    "minibatches": (
        MINIBATCHES,
        "packed.h5ad",
        lambda path: anndata.AnnData(counts(30_000)).write_h5ad(path, compression="gzip"),
        1,
    ),
    "time series": (TIME_SERIES, "field.nc", field, 3),
    "crops": (CROPS, "image.zarr", image, 1),
}


def running(folder: Path, command: list[object], printed: set[str]) -> common.Side:
    """Returns a side that times a command, and adds its output to `printed`."""

    def turn() -> float:
        started = time.perf_counter()
        done = subprocess.run(list(map(str, command)), cwd=folder, check=True, capture_output=True, text=True)
        printed.add(done.stdout)
        return time.perf_counter() - started

    return turn


def try_out(chunkbench: Chunkbench, name: str, budget: str, turns: int) -> None:
    """Tunes one program's dataset, times the program before and after, and prints a row."""
    program, dataset, write, least = PROGRAMS[name]
    folder = chunkbench.folder
    write(folder / dataset)
    (folder / "program.py").write_text(program)
    command = [sys.executable, "program.py"]
    output = f"fast-{dataset}"
    printed = set[str]()
    # Run the program once beforehand, as its user has, so that Python's libraries are in the page cache.
    running(folder, [*command, dataset], printed)()
    flags = ["--apply", output, "--budget", budget, "--output", "tuned.json"]
    common.say(chunkbench("tune", dataset, *flags, "--", *command, "{}").stdout)
    advice = json.loads((folder / "tuned.json").read_text())["advice"]
    new = output if (folder / output).exists() else dataset
    sides = {"old": running(folder, [*command, dataset], printed), "new": running(folder, [*command, new], printed)}
    before, after = common.take_turns(sides, turns).values()
    gain = statistics.median(old / new for old, new in zip(before, after))
    predicted = advice["program"]["gain"]
    met = {
        "prints the same": len(printed) == 1,
        f"at least {least}x": gain >= least or (new == dataset and least == 1),
        "within 25%": predicted / MOST_OFF <= gain <= predicted * MOST_OFF,
    }
    common.print_row(
        name,
        *(f"{statistics.median(times):.2f} s" for times in (before, after)),
        f"{predicted:.2f}x",
        f"{gain:.2f}x",
        ", ".join(f"MISSED: {target}" for target, is_met in met.items() if not is_met),
    )


def recording_cost(chunkbench: Chunkbench, reads: int, turns: int) -> None:
    """Prints how much longer a program of small reads takes when it is recorded, with and without the summary."""
    folder = chunkbench.folder
    values = np.random.default_rng(0).random((10_000, 100), "f4")
    with h5py.File(folder / "small.h5", "w") as file:
        file.create_dataset("table", data=values, chunks=(100, 100))
    forms = {"h5py": "h5py.File('small.h5')['table']", "netCDF4": "netCDF4.Dataset('small.h5')['table']"}
    common.print_header(f"{reads:,} small reads in", "Alone", "Recorded", "The whole command")
    for library, opened in forms.items():
        (folder / "program.py").write_text(SMALL_READS.format(library=library, opened=opened, reads=reads))
        command: list[object] = [sys.executable, "program.py"]
        recorded: list[object] = [chunkbench.binary.resolve(), "record", "--", *command]
        inner: list[float] = []

        def record(recorded: list[object] = recorded, inner: list[float] = inner) -> float:
            seconds = running(folder, recorded, set())()
            with open(folder / "reads.jsonl") as recording:
                inner.append(json.loads(recording.readline())["seconds"])
            return seconds

        alone, whole = common.take_turns({"alone": running(folder, command, set()), "whole": record}, turns).values()
        ratios = (statistics.median(b / a for a, b in zip(alone, times)) for times in (inner, whole))
        verdicts = (common.verdict(f"{ratio:.2f}x, at most 15% more", ratio <= MOST_SLOWED) for ratio in ratios)
        common.print_row(library, common.milliseconds(statistics.median(alone)), *verdicts)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--programs", nargs="*", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--budget", default="20s")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--reads", type=int, default=100_000, help="for the cost of recording; 0 leaves that out")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    common.pin_cores()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        chunkbench = Chunkbench(options.binary, Path(folder).resolve())
        common.print_header("Program", "Before", "After", "Predicted", "Measured", "")
        for name in options.programs:
            try_out(chunkbench, name, options.budget, options.turns)
        if options.reads:
            print()
            recording_cost(chunkbench, options.reads, 3 * options.turns)


if __name__ == "__main__":
    main()
