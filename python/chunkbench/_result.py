"""`Result`, which `run`, `tune` and `load` return, and the helpers that pass one back to the command.

A result is kept as the command's JSON. Rankings, tables and charts all come from running `chunkbench report` on it.
"""

from __future__ import annotations

import io
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _notebook
from ._command import call
from ._flags import path_argument, to_flags
from ._outcomes import Applied, Error

if TYPE_CHECKING:
    import pandas

# The flags of `tune` that say how INPUT is opened, which `apply` needs again.
_INPUT_FLAGS = (
    "order-by",
    "join",
    "shuffle-rows",
    "each",
    "concat",
    "anonymous",
    "instance-credentials",
    "requester-pays",
)


class Result:
    """What `run` or `tune` measured. It prints as the command's answer, and a notebook adds a table and a chart."""

    def __init__(
        self, saved: bytes | None, printed: str | None = None, uses: object = None, is_own: bool = False
    ) -> None:
        """Not for users, who get a result from `run`, `tune` or `load`.

        `saved` is the result's JSON, or `None` if the run saved nothing. `printed` is the command's answer. `uses`
        keeps alive the temporary files that the result names. `is_own` says that this process measured the result, so
        the programs that it names are the caller's choice, and safe to run.
        """
        self._is_own = is_own
        self._saved = saved
        self._printed = printed
        self._uses = uses
        # A relative path in the result starts here, even if the caller changes folders later.
        self._folder = os.getcwd()

    def rankings(self, base: str | None = None) -> pandas.DataFrame:
        """Returns a row for each layout in each ranking, fastest first.

        The column `ratio` is the baseline's time divided by the layout's `time_s`.
        """
        rows = []
        for ranking in self._rankings_report(base)["rankings"]:
            shared = {name: ranking[name] for name in ("data", "setting", "includes_open", "paired")}
            for row in ranking["rows"]:
                rows.append({"workload": ranking["workload"], **dict(_table_columns(row)), **shared})
        return _import_pandas().DataFrame(rows)

    def samples(self) -> pandas.DataFrame:
        """Returns the CSV's rows: one for each timing, and one for each case that failed or was skipped."""
        # pandas would otherwise read the texts `n/a` and `None` as missing values.
        return _import_pandas().read_csv(io.StringIO(self._report(format="csv")), keep_default_na=False, na_values=[""])

    @property
    def advice(self) -> dict[str, Any] | None:
        """What `tune` concluded: its `summary`, the `arrays` with their layouts, and the promised `gains`."""
        advice: dict[str, Any] | None = self._last_run().get("advice")
        return advice

    @property
    def failures(self) -> list[str]:
        """The reasons why cases failed, each listed once."""
        return list(dict.fromkeys(case["reason"] for case in self._last_run()["cases"] if case["status"] == "failed"))

    @overload
    def apply(self, output: str | os.PathLike[str], *, dry_run: Literal[True], **flags: Any) -> dict[str, Any]: ...
    @overload
    def apply(self, output: str | os.PathLike[str], **flags: Any) -> Applied: ...
    def apply(self, output: str | os.PathLike[str], **flags: Any) -> Applied | dict[str, Any]:
        """Writes INPUT in the recommended layout, verifies it, and measures the gain. Keywords win over the advice."""
        run = self._last_run()
        dataset = run["data"]["input"]
        if not dataset:
            raise Error("this result is of generated data, so there is nothing to rewrite", "measure your own dataset")
        given = run["spec"].get("input")
        inputs = given if isinstance(given, list) and len(given) > 1 else [dataset]
        if os.getcwd() != self._folder:
            inputs = [path if "://" in path else os.path.join(self._folder, path) for path in inputs]
        input_flags = {name.replace("-", "_"): run["spec"].get(name) or None for name in _INPUT_FLAGS}
        if input_flags["shuffle_rows"]:
            input_flags["seed"] = run["spec"].get("seed")
        return run_apply([path_argument(path) for path in inputs], output, {**input_flags, "from_": self, **flags})

    def save(self, path: str | os.PathLike[str], **flags: Any) -> None:
        """Writes the result as `report --output` does. The file's ending chooses JSON, CSV, Markdown or SVG."""
        self._report(output=path, **flags)

    def view(self, output: str | os.PathLike[str] = "chunkbench-view.html", **flags: Any) -> Path:
        """Writes the viewer's page and returns its path. The page opens in a browser, unless `no_open` is true."""
        with as_file(self) as path:
            return Path(call(["view", path, *to_flags({"output": output, **flags})]).stdout.rstrip("\n"))

    def __repr__(self) -> str:
        text = self._report() if self._printed is None else self._printed
        apply_command = self._saved and (self.advice or {}).get("command")
        if apply_command:
            # The suggested command names the result's file, which may have been temporary.
            text = text.replace(apply_command, _notebook.NEXT_STEP)
        return text.rstrip()

    def _repr_html_(self) -> str | None:
        """Returns what a notebook shows. With `None`, the notebook shows the plain text."""
        if not self._saved:
            return None
        return _notebook.html(self._rankings_report(None), self._report(format="svg"), self.failures)

    def _json(self) -> bytes:
        """Returns the saved JSON, or raises `Error` if the run saved nothing."""
        if self._saved is None:
            raise Error("this run saved nothing", "leave out quick=True, which only checks the machinery")
        return self._saved

    def _last_run(self) -> dict[str, Any]:
        """Returns the last run in the JSON, which may hold one run or a list of them."""
        runs = json.loads(self._json())
        last: dict[str, Any] = runs[-1] if isinstance(runs, list) else runs
        return last

    def _chosen_programs(self) -> dict[str, str]:
        """Returns the `python` and `reader` keywords with which `apply` should time OUTPUT.

        A loaded result gives neither, since a file from someone else must not choose a program to run.
        """
        if not self._is_own:
            return {}
        settings = self._last_run()["spec"]
        pythons = [python for python in settings.get("python", []) if "=" in python or "/" in python]
        scripts = [reader for reader in settings.get("reader", []) if ":" in reader]
        programs = {}
        if pythons:
            programs["python"] = pythons[0]
        if scripts:
            programs["reader"] = scripts[0]
        return programs

    def _report(self, **flags: Any) -> str:
        """Returns what `chunkbench report` prints for this result with these flags."""
        with as_file(self) as path:
            return call(["report", path, *to_flags(flags)]).stdout

    def _rankings_report(self, base: str | None) -> Any:
        """Returns the parsed output of `report --format rankings`."""
        return json.loads(self._report(format="rankings", base=base))


def _table_columns(row: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """Yields a ranking's row as names and single values. An interval becomes two columns, and a list one text."""
    for name, value in row.items():
        if name.endswith("_interval"):
            low, high = value or [float("nan")] * 2
            yield name.replace("interval", "low"), low
            yield name.replace("interval", "high"), high
        elif isinstance(value, list):
            yield name, ", ".join(value)
        else:
            yield name, value


def _import_pandas() -> ModuleType:
    """Returns pandas, which only tables need, or raises `Error` if it is missing."""
    try:
        import pandas
    except ImportError as error:
        raise Error("a table needs pandas", "pip install pandas, or call save('samples.csv')") from error
    module: ModuleType = pandas
    return module


@contextmanager
def as_file(result: Result | str | os.PathLike[str]) -> Iterator[str]:
    """Yields the path of a result. A result in memory is written to a file that lasts until the block ends."""
    if not isinstance(result, Result):
        yield path_argument(result)
        return
    with tempfile.TemporaryDirectory(prefix="chunkbench-result-") as folder:
        path = Path(folder, "result.json")
        path.write_bytes(result._json())
        yield str(path)


def run_apply(inputs: list[str], output: str | os.PathLike[str], flags: dict[str, Any]) -> Applied | dict[str, Any]:
    """Runs `chunkbench apply`, for both `chunkbench.apply` and `Result.apply`. A dry run returns the plan."""
    if isinstance(flags.get("from_"), Result):
        with as_file(flags["from_"]) as path:
            return run_apply(inputs, output, {**flags["from_"]._chosen_programs(), **flags, "from_": path})
    words = to_flags(flags)
    # The command would take a flag's further values for paths.
    if several := [word for word in words if not word.startswith("--")]:
        raise Error(f"apply takes one value for each keyword, and got {', '.join(several)}", "choose one")
    applied = call(["apply", *inputs, path_argument(output), *words])
    if flags.get("dry_run"):
        return dict(json.loads(applied.stdout))
    return Applied(os.fspath(output), applied.stdout.rstrip(), applied.judges)
