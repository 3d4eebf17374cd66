"""The verdict for a terminal or a pipe."""

import json
import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jevref.cli.display import printable
from jevref_verify.reports import Report, wording


def show(report: Report) -> None:
    if not sys.stdout.isatty():
        for precision, comparison in report.graphs.items():
            print(json.dumps({"precision": precision, **comparison.to_dict()}), flush=True)
    console = Console(stderr=not sys.stdout.isatty())

    def say(line: str, style: str = "") -> None:
        console.print(Text(printable(line), style), soft_wrap=True)

    console.print(_verdicts(report))
    for name, comparison in report.graphs.items():
        for remark in wording.remarks(comparison):
            say(f"{name}: {remark}")
        if changes := comparison.worst_changes:
            table = _table("worst questions", "option", "reference", name, text_columns=2)
            for change in changes:
                for index, (key, wanted, got) in enumerate(wording.distributions(change)):
                    texts = "" if index else str(change), key, f"{wanted:.5f}", f"{got:.5f}"
                    table.add_row(*(Text(printable(text)) for text in texts))
            console.print("", table, "")
    for line in wording.footer(report):
        say(line, "yellow" if line in report.notes else "dim")


def _verdicts(report: Report) -> Table:
    table = _table(*wording.HEADINGS, text_columns=1)
    for name, comparison in report.graphs.items():
        (*figures, verdict), limits = wording.table_rows(name, comparison)
        table.add_row(*figures, Text(verdict, "green" if comparison else "bold red"))
        table.add_row(*limits, style="dim")
    return table


def _table(*headings: str, text_columns: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        table.add_column(
            heading, justify="left" if index < text_columns else "right", overflow="fold"
        )
    return table
