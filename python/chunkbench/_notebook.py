"""A result as a notebook shows it: the answer, the first ranking and the charts."""

from __future__ import annotations

from html import escape
from typing import Any

NEXT_STEP = "Write it with result.apply(OUTPUT)."
_ROWS = 8


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _cells(row: dict[str, Any]) -> list[str]:
    roles = [role for role in ("recommended", "current") if row[role]]
    ratio = "baseline" if row["baseline"] else f"{row['ratio']:,.2f}x" if row["ratio"] else ""
    interval = " ({:,.2f} to {:,.2f})".format(*row["ratio_interval"]) if row["ratio_interval"] else ""
    notes = ", ".join(roles + row["marks"])
    return [str(row["tier"] or ""), row["label"], f"{row['time_s'] * 1000:,.2f}", ratio + interval, notes]


def _table(ranking: dict[str, Any]) -> str:
    rows = [row for at, row in enumerate(ranking["rows"]) if at < _ROWS or row["baseline"] or row["recommended"]]
    title = escape(f"{ranking['workload']} {ranking['setting']}")
    head = _row("th", ["tier", "layout", "time (ms)", "speed against the baseline", ""])
    body = "".join(_row("td", _cells(row)) for row in rows)
    return f"<table><caption>{title}</caption><thead>{head}</thead><tbody>{body}</tbody></table>"


def html(ranked: dict[str, Any], svg: str, failures: list[str]) -> str:
    """`ranked` and `svg` are what `report` gives in those formats."""
    lines = [*ranked["answer"], *(f"Failed: {reason}" for reason in failures)]
    if (ranked["advice"] or {}).get("command"):
        lines += ["", NEXT_STEP]
    answer = escape("\n".join(lines))
    table = "".join(map(_table, ranked["rankings"][:1]))
    charts = f'<div style="max-height: 36em; overflow: auto">{svg}</div>'
    return f'<div><pre style="white-space: pre-wrap">{answer}</pre>{table}{charts}</div>'
