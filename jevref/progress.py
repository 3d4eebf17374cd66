"""Progress on stderr. It shows when the "jevref" logger is at INFO, as the command sets it."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")

logger = logging.getLogger("jevref")


def track(items: Iterable[T], doing: str, total: int) -> Iterator[T]:
    """Pass `items` through, with a line in the log and, on a terminal, a bar and the time left."""
    logger.info("%s", doing)
    console = Console(stderr=True)
    shown = console.is_terminal and logger.isEnabledFor(logging.INFO)
    if not shown:
        yield from items
        return
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, total=total)
