"""Builds the HTML that a notebook shows for a `Result`: the answer, the first ranking and the charts."""

from __future__ import annotations

from html import escape
from typing import Any

NEXT_STEP = "Write it with result.apply(OUTPUT)."
_TOP_ROWS = 8


def _html_row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _cells(row: dict[str, Any]) -> list[str]:
    """Returns the texts of one layout's row: tier, layout, time, speed against the baseline, and notes."""
    roles = [role for role in ("recommended", "current") if row[role]]
    ratio = ""
    if row["baseline"]:
        ratio = "baseline"
    elif row["ratio"]:
        ratio = f"{row['ratio']:,.2f}x"
    interval = " ({:,.2f} to {:,.2f})".format(*row["ratio_interval"]) if row["ratio_interval"] else ""
    notes = ", ".join(roles + row["marks"])
    return [str(row["tier"] or ""), row["label"], f"{row['time_s'] * 1000:,.2f}", ratio + interval, notes]


def _table(ranking: dict[str, Any]) -> str:
    """Returns a ranking as a table: its fastest layouts, the baseline and the recommended layout."""
    rows = [row for at, row in enumerate(ranking["rows"]) if at < _TOP_ROWS or row["baseline"] or row["recommended"]]
    title = escape(f"{ranking['workload']} {ranking['setting']}")
    head = _html_row("th", ["tier", "layout", "time (ms)", "speed against the baseline", ""])
    body = "".join(_html_row("td", _cells(row)) for row in rows)
    return f"<table><caption>{title}</caption><thead>{head}</thead><tbody>{body}</tbody></table>"


def html(ranked: dict[str, Any], svg: str, failures: list[str]) -> str:
    """Returns the HTML of a result. `ranked` and `svg` come from `report --format rankings` and `--format svg`."""
    lines = [*ranked["answer"], *(f"Failed: {reason}" for reason in failures)]
    if (ranked["advice"] or {}).get("command"):
        lines += ["", NEXT_STEP]
    answer = escape("\n".join(lines))
    table = "".join(map(_table, ranked["rankings"][:1]))
    charts = f'<div style="max-height: 36em; overflow: auto">{svg}</div>'
    return f'<div><pre style="white-space: pre-wrap">{answer}</pre>{table}{charts}</div>'
