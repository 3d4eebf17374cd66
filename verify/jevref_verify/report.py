"""The gate's verdict, as a table or as JSON."""

import json
import sys
from dataclasses import astuple, dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jevref.cli.display import printable
from jevref_verify.compare import Comparison

_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Report:
    """True only if there are graphs and all of them pass."""

    model: str
    export: str
    graphs: dict[str, Comparison]

    @property
    def passed(self) -> bool:
        return bool(self.graphs) and all(self.graphs.values())

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        graphs = {precision: comparison.to_dict() for precision, comparison in self.graphs.items()}
        return {"model": self.model, "export": self.export, "passed": self.passed, "graphs": graphs}

    def show(self) -> None:
        """A table for a terminal. A pipe gets a JSON line per graph, and stderr the table."""
        if not sys.stdout.isatty():
            for precision, comparison in self.graphs.items():
                print(json.dumps({"precision": precision, **comparison.to_dict()}), flush=True)
        console = Console(stderr=not sys.stdout.isatty(), soft_wrap=True)
        console.print(self._table())
        for precision, comparison in self.graphs.items():
            notes = comparison.failures
            if (more := len(notes) - _FAILURES_SHOWN) > 0:
                notes = [*notes[:_FAILURES_SHOWN], f"{more} more failures."]
            if refused := comparison.refused_by_both:
                notes.append(f"{refused} requests were refused by both sides, and not compared.")
            for note in notes:
                console.print(Text(printable(f"{precision}: {note}")))

    def _table(self) -> Table:
        table = Table("graph", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in ("questions", "mean", "95th pct", "worst", "changed answers"):
            table.add_column(heading, justify="right")
        table.add_column("gate")
        for precision, comparison in self.graphs.items():
            drift = comparison.drift
            table.add_row(
                precision,
                str(len(comparison.changes)),
                *(map(_figure, astuple(drift)) if drift else "---"),
                str(comparison.changed_answers),
                Text("passed", "green") if comparison else Text("FAILED", "bold red"),
            )
            table.add_row("  limits", "", *map(_figure, astuple(comparison.limits)), style="dim")
        return table


def _figure(change: float) -> str:
    return f"{change:.4f}" if change >= 1e-3 else f"{change:.1e}"
