"""Progress on stderr. It shows when the "jevref" logger is at INFO, as the command sets it."""

import logging
from collections.abc import Iterable, Iterator
from datetime import timedelta
from time import monotonic
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")

logger = logging.getLogger("jevref")

_SECONDS_BETWEEN_LINES = 30


def track(items: Iterable[T], doing: str, total: int) -> Iterator[T]:
    """Pass `items` through, and show the time left: as a bar on a terminal, else in the log."""
    logger.info("%s", doing)
    console = Console(stderr=True)
    if console.is_terminal and logger.isEnabledFor(logging.INFO):
        bar = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        with progress.Progress(*bar, console=console, transient=True, redirect_stdout=False) as one:
            yield from one.track(items, total=total)
        return
    started = logged = monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := monotonic()) - logged >= _SECONDS_BETWEEN_LINES and done < total:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            logger.info("  %d of %d, about %s left", done, total, left)
            logged = now
