"""Answers as bars and facts as tables, for a terminal."""

import re
from typing import Any, TextIO

from rich import box
from rich.bar import Bar
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jevref.values import as_text

_BAR_WIDTH = 24
_CELL = 200  # characters; a pipe gets the whole value
_TERMINAL_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text with nothing left in it that a terminal would act on."""
    return _TERMINAL_CONTROLS.sub(lambda found: ascii(found.group())[1:-1], text)


def show(record: dict[str, Any], stream: TextIO) -> None:
    """Draw what would otherwise be one JSON line."""
    console = Console(file=stream)
    if "id" in record:
        console.rule(_text(as_text(record["id"])), align="left", style="dim")
    if "error" in record:
        console.print(_text(f"refused: {record['error']}", "red"))
    for name, answer in record.get("answers", {}).items():
        kind = answer["type"]
        verdict = answer[kind] if kind == "choice" else f"{kind} {answer[kind]:.3f}"
        confidence = _text(f"  confidence {answer['confidence']:.2f}", "dim")
        console.print(_text(f"{name}: {verdict}", "bold") + confidence)
        console.print(_bars(answer))


def show_table(headings: list[str], rows: list[list[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        texts = map(as_text, row)
        table.add_row(*(_text(t if len(t) <= _CELL else f"{t[:_CELL]}...") for t in texts))
    Console().print(table)


def _bars(answer: dict[str, Any]) -> Table:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    legend = answer.get("legend", {})
    top = max(answer["probabilities"].values())
    for key, probability in answer["probabilities"].items():
        label = f"{key} {as_text(legend[key])}" if key in legend else key
        color = "cyan" if probability == top else "bright_black"
        bar = Bar(1, 0, probability, width=_BAR_WIDTH, color=color)
        table.add_row(_text(label), f"{probability:.3f}", bar)
    return table


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)  # a Text, so that [brackets] are not taken for markup
