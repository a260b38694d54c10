"""The second judge's two steps, which `requests.py` calls: reading INPUT, and then comparing OUTPUT with it.

The steps are apart so that INPUT can be read while OUTPUT is still being written.
"""

from __future__ import annotations

import random
import sys
import time
from typing import Any, Callable

from . import plain_view
from .comparing import Budget, Comparison, describe, raise_if_unable, take_samples
from .stores import Dataset
from .views import Unable, View

# The deadlines of a `Budget`, in seconds: for reading all boxes of each array, and for reading one box of each. INPUT
# gets longer, since it is read while OUTPUT is being written.
INPUT_BUDGET_S = (4.0, 12.0)
OUTPUT_BUDGET_S = (1.0, 8.0)
# The files of a join are opened in a random order, with a fixed seed, until this many seconds have passed.
OPENING_FILES_S = 6.0
MAX_DIFFERENCES = 50
# The name of each module in a verdict.
LIBRARIES = {"xarray": "xarray", "anndata": "anndata", "h5py": "h5py", "zarr": "zarr-python"}


def refuse_pickles(event: str, _: Any) -> None:
    """An audit hook that stops anything from being unpickled."""
    if event == "pickle.find_class":
        raise Unable("the dataset holds pickled objects, which could run code")


def _opener(convention: str) -> Callable[[Dataset], View]:
    """Returns the function that builds views with the library of a convention: `xarray`, `anndata` or `plain`."""
    if convention == "xarray":
        from . import xarray_view

        return xarray_view.XarrayOpener().view
    if convention == "anndata":
        from . import anndata_view

        return anndata_view.AnnDataOpener().view
    return plain_view.PlainOpener().view


def findings(modules: list[str], comparison: Comparison, files_opened: int, file_count: int) -> dict[str, Any]:
    """Returns the fields of `Findings` in `protocol.rs`. Of `modules`, those that were imported are named."""
    used = [name for name in modules if name in sys.modules]
    return {
        "libraries": [f"{LIBRARIES[name]} {sys.modules[name].__version__}" for name in used],
        "differences": list(dict.fromkeys(comparison.differences))[:MAX_DIFFERENCES],
        "arrays": [len(comparison.sampled), len(comparison.arrays)],
        "files": [files_opened, file_count],
    }


class Session:
    """Holds what a library showed of INPUT, and compares other datasets with that."""

    def __init__(self, convention: str, locations: list[str], join: dict[str, Any] | None, names: list[str]) -> None:
        """Reads INPUT: one dataset, or as many of the files to join as there is time for.

        `join` is `JoinFacts` of `protocol.rs`. `names` are what the messages call INPUT and the dataset that is
        compared with it.
        """
        self.convention = convention
        self.join = join
        self.names = names
        self.open_view = _opener(convention)
        # Zarr's pickle codec would run whatever a chunk names.
        sys.addaudithook(refuse_pickles)
        self.first_location = locations[0]
        self.file_count = len(locations)
        # The views of the files that were opened, by their places among `locations`.
        self.files: dict[int, View] = {}
        main = join["main"] if join else 0
        others = [index for index in range(len(locations)) if index != main]
        random.Random(0).shuffle(others)
        first = self._open_input(locations[main])
        budget = Budget(*INPUT_BUDGET_S)
        deadline = time.monotonic() + OPENING_FILES_S
        self._sample_and_keep(main, first, budget)
        for index in others:
            if time.monotonic() < deadline and budget.allows(0):
                self._sample_and_keep(index, self._open_input(locations[index]), budget)

    def _open_input(self, location: str) -> View:
        """Returns the view of one of INPUT's files. If the library cannot open INPUT, it cannot judge."""
        try:
            return self.open_view(Dataset(location))
        except Exception as error:
            raise_if_unable(error)
            raise Unable(f"it cannot read {self.names[0]} ({describe(error)})") from error

    def _sample_and_keep(self, index: int, view: View, budget: Budget) -> None:
        """Samples the arrays of one of INPUT's files, and keeps its view without holding the file open."""
        take_samples(view, budget)
        for item in view.values():
            if item.array:
                item.array = item.array.closed()
        self.files[index] = view

    def judge(self, location: str) -> dict[str, Any]:
        """Compares a dataset with INPUT, and returns the fields of `Findings` in `protocol.rs`."""
        comparison = Comparison(self.names, Budget(*OUTPUT_BUDGET_S))
        try:
            view = self.open_view(Dataset(location))
        except Exception as error:  # noqa: BLE001 - whatever a user's program would meet
            raise_if_unable(error)
            comparison.report("", f"{self.names[1]} does not open: {describe(error)}")
        else:
            # Opening does not count against the time for values.
            comparison.budget = Budget(*OUTPUT_BUDGET_S)
            self._compare(comparison, view)
        modules = ["h5py", "zarr"] if self.convention == "plain" else [self.convention]
        return findings(modules, comparison, len(self.files), self.file_count)

    def _compare(self, comparison: Comparison, view: View) -> None:
        """Adds to `comparison` the differences between INPUT and a view."""
        if self.join is None:
            # The library does not show the nodes that INPUT's consolidated metadata lacks, but chunkbench copies them.
            original = Dataset(self.first_location)
            unlisted = {path for path in view.keys() - self.files[0].keys() if original.has_zarr_node(path)}
            comparison.compare_views(self.files[0], {path: item for path, item in view.items() if path not in unlisted})
            return
        from .joins import Join

        join = Join(comparison, self.join["axis"], view)
        starts = self.join["starts"]
        is_appended = self.join["is_appended"]
        if not join.coordinates and starts is None:
            raise Unable(f"it finds no coordinate {self.join['axis']}")
        for index, file in self.files.items():
            start = None if starts is None else starts[index]
            join.compare(file, start, is_main=index == self.join["main"] and not is_appended)
        if len(self.files) == self.file_count and not is_appended:
            join.check_nothing_is_added(list(self.files.values()))
