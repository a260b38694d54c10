"""A result in memory. The command answers every question about it."""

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
from ._flags import address, spelled
from ._outcomes import Applied, Error

if TYPE_CHECKING:
    import pandas

# The flags of `tune` that say how INPUT is opened, which `apply` needs again.
_OPENING = ("concat", "anonymous", "instance-credentials", "requester-pays")


class Result:
    """What `run` or `tune` measured. It prints as the command's answer, and a notebook adds a table and a chart."""

    def __init__(
        self, saved: bytes | None, printed: str | None = None, uses: object = None, is_own: bool = False
    ) -> None:
        """Use `run`, `tune` or `load`. `uses` keeps alive the temporary files that the result names.

        `is_own` says that this process measured it, so that the caller chose the programs that it names.
        """
        self._is_own = is_own
        self._saved, self._printed, self._uses = saved, printed, uses
        self._folder = os.getcwd()

    def rankings(self, base: str | None = None) -> pandas.DataFrame:
        """A row for each layout in each ranking, fastest first. `ratio` is the baseline's time over `time_s`."""
        rows = []
        for ranking in self._ranked(base)["rankings"]:
            shared = {name: ranking[name] for name in ("data", "setting", "includes_open", "paired")}
            for row in ranking["rows"]:
                rows.append({"workload": ranking["workload"], **dict(_flat(row)), **shared})
        return _pandas().DataFrame(rows)

    def samples(self) -> pandas.DataFrame:
        """The CSV's rows: one for each timing, and one for each case that failed or was skipped."""
        # `n/a` and `None` are text here.
        return _pandas().read_csv(io.StringIO(self._report(format="csv")), keep_default_na=False, na_values=[""])

    @property
    def advice(self) -> dict[str, Any] | None:
        """What `tune` concluded: its `summary`, the `arrays` with their layouts, and the promised `gains`."""
        advice: dict[str, Any] | None = self._last_run().get("advice")
        return advice

    @property
    def failures(self) -> list[str]:
        """Why cases failed, each reason once."""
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
        if "://" not in dataset and os.getcwd() != self._folder:
            dataset = os.path.join(self._folder, dataset)
        opening = {name.replace("-", "_"): run["spec"].get(name) or None for name in _OPENING}
        return write(address(dataset), output, {**opening, "from_": self, **flags})

    def save(self, path: str | os.PathLike[str], **flags: Any) -> None:
        """Writes it as `report --output` does: the name says whether as JSON, CSV, Markdown or SVG."""
        self._report(output=path, **flags)

    def view(self, output: str | os.PathLike[str] = "chunkbench-view.html", **flags: Any) -> Path:
        """Writes the viewer's page, and opens it unless `no_open`."""
        with as_file(self) as path:
            return Path(call(["view", path, *spelled({"output": output, **flags})]).printed.rstrip("\n"))

    def __repr__(self) -> str:
        text = self._report() if self._printed is None else self._printed
        command = self._saved and (self.advice or {}).get("command")
        # The command names a file that may have been temporary.
        return (text.replace(command, _notebook.NEXT_STEP) if command else text).rstrip()

    def _repr_html_(self) -> str | None:
        return _notebook.html(self._ranked(None), self._report(format="svg"), self.failures) if self._saved else None

    def _bytes(self) -> bytes:
        if self._saved is None:
            raise Error("this run saved nothing", "leave out quick=True, which only checks the machinery")
        return self._saved

    def _last_run(self) -> dict[str, Any]:
        runs = json.loads(self._bytes())
        last: dict[str, Any] = runs[-1] if isinstance(runs, list) else runs
        return last

    def _chosen_programs(self) -> dict[str, str]:
        """The Python and the reader script to time OUTPUT with. A result that was loaded chooses neither."""
        if not self._is_own:
            return {}
        settings = self._last_run()["spec"]
        pythons = [python for python in settings.get("python", []) if "=" in python or "/" in python]
        scripts = [reader for reader in settings.get("reader", []) if ":" in reader]
        return {name: values[0] for name, values in (("python", pythons), ("reader", scripts)) if values}

    def _report(self, **flags: Any) -> str:
        with as_file(self) as path:
            return call(["report", path, *spelled(flags)]).printed

    def _ranked(self, base: str | None) -> Any:
        return json.loads(self._report(format="rankings", base=base))


def _flat(row: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for name, value in row.items():
        if name.endswith("_interval"):
            yield from zip((name.replace("interval", end) for end in ("low", "high")), value or [float("nan")] * 2)
        else:
            yield name, ", ".join(value) if isinstance(value, list) else value


def _pandas() -> ModuleType:
    try:
        import pandas
    except ImportError as error:
        raise Error("a table needs pandas", "pip install pandas, or call save('samples.csv')") from error
    module: ModuleType = pandas
    return module


@contextmanager
def as_file(result: Result | str | os.PathLike[str]) -> Iterator[str]:
    """The path of a result, which for one in memory lasts until the block ends."""
    if not isinstance(result, Result):
        yield address(result)
        return
    with tempfile.TemporaryDirectory(prefix="chunkbench-result-") as folder:
        path = Path(folder, "result.json")
        path.write_bytes(result._bytes())
        yield str(path)


def write(dataset: str, output: str | os.PathLike[str], flags: dict[str, Any]) -> Applied | dict[str, Any]:
    """Runs `apply`."""
    if isinstance(flags.get("from_"), Result):
        with as_file(flags["from_"]) as path:
            return write(dataset, output, {**flags["from_"]._chosen_programs(), **flags, "from_": path})
    ended = call(["apply", dataset, address(output), *spelled(flags)])
    if flags.get("dry_run"):
        return dict(json.loads(ended.printed))
    return Applied(os.fspath(output), ended.printed.rstrip(), ended.judges)
