"""The judge's two steps: reading INPUT while OUTPUT is still being written, and then reading OUTPUT."""

from __future__ import annotations

import random
import sys
import time
from typing import Any, Callable

from . import plain_view
from .comparing import Budget, Comparison, describe, raise_if_unable, take_samples
from .stores import Stored
from .views import Unable, View

# Seconds for all boxes of each array, and for one box of each. Reading INPUT overlaps the writing.
INPUT_BUDGET_S = (4.0, 12.0)
OUTPUT_BUDGET_S = (1.0, 8.0)
# Files to join are opened for this long, in a seeded order.
OPENING_FILES_S = 6.0
MOST_DIFFERENCES = 50
# The name of each module in a verdict.
LIBRARIES = {"xarray": "xarray", "anndata": "anndata", "h5py": "h5py", "zarr": "zarr-python"}


def _refuse_pickles(event: str, _: Any) -> None:
    if event == "pickle.find_class":
        raise Unable("the dataset holds pickled objects, which could run code")


def _opener(convention: str) -> Callable[[Stored], View]:
    if convention == "xarray":
        from . import xarray_view

        return xarray_view.Opener().view
    if convention == "anndata":
        from . import anndata_view

        return anndata_view.Opener().view
    return plain_view.Opener().view


class Session:
    def __init__(self, convention: str, locations: list[str], axis: str | None, names: list[str]) -> None:
        self.convention = convention
        self.axis = axis
        self.names = names
        self.open = _opener(convention)
        # Zarr's pickle codec would run whatever a chunk names.
        sys.addaudithook(_refuse_pickles)
        self.first_location = locations[0]
        self.all_files = len(locations)
        self.files: list[View] = []
        # The first file by name is most often the one whose attributes the joined dataset has.
        others = locations[1:]
        random.Random(0).shuffle(others)
        first = self._open_input(locations[0])
        budget = Budget(*INPUT_BUDGET_S)
        deadline = time.monotonic() + OPENING_FILES_S
        self._keep(first, budget)
        for location in others:
            if time.monotonic() < deadline and budget.allows(0):
                self._keep(self._open_input(location), budget)

    def _open_input(self, location: str) -> View:
        try:
            return self.open(Stored(location))
        except Exception as error:
            raise_if_unable(error)
            raise Unable(f"it cannot read {self.names[0]} ({describe(error)})") from error

    def _keep(self, view: View, budget: Budget) -> None:
        take_samples(view, budget, seed=str(len(self.files)))
        for item in view.values():
            if item.array:
                item.array = item.array.closed()
        self.files.append(view)

    def judge(self, location: str) -> dict[str, Any]:
        comparison = Comparison(self.names, Budget(*OUTPUT_BUDGET_S))
        try:
            view = self.open(Stored(location))
        except Exception as error:  # noqa: BLE001 - whatever a user's program would meet
            raise_if_unable(error)
            comparison.add("", f"{self.names[1]} does not open: {describe(error)}")
        else:
            # Opening does not count against the time for values.
            comparison.budget = Budget(*OUTPUT_BUDGET_S)
            self._compare(comparison, view)
        return {
            "libraries": self._libraries(),
            "differences": list(dict.fromkeys(comparison.differences))[:MOST_DIFFERENCES],
            "arrays": [len(comparison.sampled), len(comparison.arrays)],
            "files": [len(self.files), self.all_files],
        }

    def _compare(self, comparison: Comparison, view: View) -> None:
        if self.axis is None:
            # The library does not show the nodes that INPUT's consolidated metadata lacks. They are copied too.
            original = Stored(self.first_location)
            unlisted = {path for path in view.keys() - self.files[0].keys() if original.has_zarr_node(path)}
            comparison.views(self.files[0], {path: item for path, item in view.items() if path not in unlisted})
            return
        from .joins import Join

        join = Join(comparison, self.axis, view)
        if not join.coordinates:
            raise Unable(f"it finds no coordinate {self.axis}")
        for file in self.files:
            join.compare(file)
        if len(self.files) == self.all_files:
            join.check_lengths()

    def _libraries(self) -> list[str]:
        modules = ["h5py", "zarr"] if self.convention == "plain" else [self.convention]
        return [f"{LIBRARIES[name]} {sys.modules[name].__version__}" for name in modules if name in sys.modules]
