"""Records a program, and picks reads out of the recording."""

import json
import sys
import textwrap


def record(chunkbench, data, program, *, python=sys.executable, **options):
    """The reads of a program that starts in the data's folder, and how the command ended."""
    (chunkbench.folder / "program.py").write_text(f"import os\nos.chdir({str(data)!r})\n{textwrap.dedent(program)}")
    ended = chunkbench("record", "--", python, "program.py", **options)
    _, *reads = map(json.loads, (chunkbench.folder / "reads.jsonl").read_text().splitlines())
    return reads, ended


def selections(reads, dataset, array):
    return [read["selection"] for read in reads if (read["dataset"], read["array"]) == (str(dataset), array)]
