"""Judges AnnData files that were joined or shuffled, with anndata. `requests.py` calls it.

A few cells of each input file are looked up in the result by `source_file` and `source_row`. Their rows must be the
same there, with genes matched by name. Throughout, "old" is an input file and "new" is the result.
"""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .anndata_view import LOADED_DATASET_VALUES, AnnDataOpener, anndata_io, count_values
from .comparing import Budget, Comparison, describe, raise_if_unable, take_samples, unequal
from .plain_view import is_group, members, sparse_format
from .session import INPUT_BUDGET_S, OPENING_FILES_S, OUTPUT_BUDGET_S, findings, refuse_pickles
from .stores import Dataset
from .views import Unable, View, plain

# The cells of each file that are compared, beside its first and its last.
RANDOM_CELLS = 2
# The elements of a shuffled file that must stay as they are.
NOT_ABOUT_CELLS = ("var", "varm", "varp", "uns", "raw/var", "raw/varm")
# Every file has its index under this name here, whatever it is stored as.
INDEX = "obs/(index)"


def _elements(root: Any) -> Iterator[tuple[str, Any]]:
    """Yields the path and the stored object of each matrix and each column that has a row for each cell."""
    yield INDEX, _index_of(root["obs"])
    tops = [(path, root[path]) for path in ("X", "raw/X", "obs") if path in root]
    for name in ("layers", "obsm", "obsp"):
        if name in root:
            tops += [(f"{name}/{key}", member) for key, member in members(root[name])]
    for path, node in tops:
        if plain(node.attrs.get("encoding-type")) == "dataframe":
            yield from ((f"{path}/{name}", node[name]) for name in _column_names(node))
        else:
            yield path, node


def _column_names(frame: Any) -> list[str]:
    return list(plain(frame.attrs["column-order"]))


def _index_of(frame: Any) -> Any:
    return frame[plain(frame.attrs["_index"])]


def _cell_count(root: Any) -> int:
    index = _index_of(root["obs"])
    if is_group(index):
        index = index["values"] if "values" in index else index["codes"]
    return int(index.shape[0])


def _read_rows(node: Any, rows: list[int]) -> Any:
    """Reads some rows of a matrix or a column. Returns `None` if that would take a pass over a large element."""
    is_small = count_values(node) <= LOADED_DATASET_VALUES
    if sparse_format(node) == "csr":
        matrix = anndata_io.sparse_dataset(node)
        return np.concatenate([matrix[row : row + 1].toarray() for row in rows])
    if not is_group(node) and node.dtype.kind in "biuf":
        return np.stack([node[row] for row in rows])
    if not is_small:
        return None
    value = anndata_io.read_elem(node)
    if sparse_format(node):
        return value[rows].toarray()
    if isinstance(value, (np.ndarray, pd.api.extensions.ExtensionArray)) and value.ndim == 1:
        return pd.Series(value[rows]).to_numpy(object, na_value=np.nan)
    return None


def _genes(root: Any) -> dict[str, Any]:
    """Returns the names of the genes in `var`, and in `raw/var` if that is there."""
    frames = [path for path in ("var", "raw/var") if path in root]
    return {path: pd.Index(anndata_io.read_elem(_index_of(root[path]))) for path in frames}


def _as_numbers(values: Any) -> Any:
    """Converts a column of Python's numbers to floats, since a column with gaps may turn from one kind to another."""
    if values.dtype.kind == "O" and all(isinstance(value, (int, float, np.number, np.bool_)) for value in values):
        return values.astype(float)
    return values


def _not_about_cells(view: View) -> View:
    return {
        path: item for path, item in view.items() if f"{path}/".startswith(tuple(f"{top}/" for top in NOT_ABOUT_CELLS))
    }


@dataclass
class SampledFile:
    """A few cells of one input file."""

    cell_count: int
    rows: list[int]
    # The values in those rows, by the element's path. They are `None` for an element that was not read.
    values: dict[str, Any]
    genes: dict[str, Any]

    @classmethod
    def read(cls, location: str, rng: random.Random) -> SampledFile:
        root = Dataset(location).root()
        count = _cell_count(root)
        rows = sorted({0, count - 1, *(rng.randrange(count) for _ in range(RANDOM_CELLS))}) if count else []
        values = {path: _read_rows(node, rows) for path, node in _elements(root)} if rows else {}
        return cls(count, rows, values, _genes(root))


class CellSession:
    """Holds a few cells of each of INPUT's files, and looks them up in another dataset."""

    def __init__(self, locations: list[str], join: dict[str, Any], names: list[str]) -> None:
        """Reads as many files as there is time for. The arguments are those of `Session`."""
        sys.addaudithook(refuse_pickles)
        self.join = join
        self.names = names
        self.file_count = len(locations)
        self.opener = AnnDataOpener()
        self.files: dict[int, SampledFile] = {}
        self.unchanged: View | None = None
        rng = random.Random(0)
        deadline = time.monotonic() + OPENING_FILES_S
        try:
            for index in rng.sample(range(len(locations)), len(locations)):
                if not self.files or time.monotonic() < deadline:
                    self.files[index] = SampledFile.read(locations[index], rng)
            if len(locations) == 1:
                self.unchanged = _not_about_cells(AnnDataOpener().view(Dataset(locations[0])))
                take_samples(self.unchanged, Budget(*INPUT_BUDGET_S))
        except Exception as error:
            raise_if_unable(error)
            raise Unable(f"it cannot read {names[0]} ({describe(error)})") from error

    def judge(self, location: str) -> dict[str, Any]:
        """Compares a dataset with INPUT, and returns the fields of `Findings` in `protocol.rs`."""
        comparison = Comparison(self.names, Budget(*OUTPUT_BUDGET_S))
        try:
            root = Dataset(location).root()
            if self.unchanged is not None:
                comparison.compare_views(self.unchanged, _not_about_cells(self.opener.view(Dataset(location))))
            self._compare_cells(comparison, root)
        except Exception as error:  # noqa: BLE001 - whatever a user's program would meet
            raise_if_unable(error)
            comparison.report("", f"{self.names[1]} cannot be read: {describe(error)}")
        return findings(["anndata"], comparison, len(self.files), self.file_count)

    def _source_column(self, root: Any, name: str) -> Any:
        """Reads a column that chunkbench added. It has underscores at its end if the files had one of that name."""
        added = [column for column in _column_names(root["obs"]) if column.rstrip("_") == name]
        return anndata_io.read_elem(root["obs"][added[-1]])

    def _compare_cells(self, comparison: Comparison, root: Any) -> None:
        """Finds the sampled cells in the new dataset, and compares each element in their rows."""
        is_joined = self.join["is_joined"]
        source_files = self._source_column(root, "source_file") if is_joined else None
        source_rows = self._source_column(root, "source_row") if self.join["is_shuffled"] else None
        # The sampled cells' rows in the new dataset, file after file.
        new_rows: list[int] = []
        for index, file in self.files.items():
            if source_files is None:
                places = np.arange(_cell_count(root))
            else:
                places = np.flatnonzero(source_files == self.join["file_names"][index])
            if len(places) != file.cell_count:
                comparison.report_values("obs", "the number of a file's cells", file.cell_count, len(places))
                return
            if source_rows is not None:
                places = places[np.argsort(source_rows[places])]
                if not np.array_equal(source_rows[places], np.arange(file.cell_count)):
                    comparison.report("obs/source_row", "it does not name each of a file's cells once")
                    return
            new_rows += places[file.rows].tolist()

        new_genes = _genes(root)
        elements = dict(_elements(root))
        if "X" not in elements and all("X" in file.values for file in self.files.values()):
            comparison.report("X", f"only {comparison.old_name} has it")
        for path, node in elements.items():
            if not any(path in file.values for file in self.files.values()):
                continue
            comparison.arrays.add(path)
            found = _read_rows(node, new_rows) if comparison.budget.allows(0) else None
            if found is not None:
                self._compare_element(comparison, path, found, new_genes, source_rows)

    def _compare_element(
        self, comparison: Comparison, path: str, found: Any, new_genes: dict[str, Any], source_rows: Any
    ) -> None:
        """Compares one element. `found` has its new values for the sampled cells of all files."""
        end = 0
        for file in self.files.values():
            start, end = end, end + len(file.rows)
            old = file.values.get(path)
            if old is None:
                continue
            new = found[start:end]
            frame = "raw/var" if path == "raw/X" else "var"
            if path.startswith("obsp/") and source_rows is not None:
                old = old[:, source_rows]
            elif path.startswith("obsm/") and old.ndim == 2:
                # An outer join pads the narrower tables.
                new = new[:, : old.shape[1]]
            elif path in ("X", "raw/X") or path.startswith("layers/"):
                old, new = _by_gene(old, file.genes[frame], new, new_genes[frame])
            comparison.sampled.add(path)
            if old.shape != new.shape:
                comparison.report_values(path, "the shape of a row", old.shape[1:], new.shape[1:])
                return
            wrong = np.argwhere(unequal(_as_numbers(old), _as_numbers(new)))
            if len(wrong):
                place = tuple(wrong[0])
                comparison.report_values(path, f"a value of cell {file.rows[place[0]]}", old[place], new[place])
                return


def _by_gene(old: Any, old_genes: Any, new: Any, new_genes: Any) -> tuple[Any, Any]:
    """Returns both matrices with the new one's genes. For a gene that the file lacks, both get a zero if the new value
    is NaN or zero.
    """
    if old_genes.equals(new_genes):
        return old, new
    columns = old_genes.get_indexer(new_genes)
    is_lacking = columns < 0
    return np.where(is_lacking, 0, old[:, columns]), np.where(is_lacking & pd.isna(new), 0, new)
