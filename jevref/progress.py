"""Progress on stderr. It shows when the "jevref" logger is at INFO, as the command sets it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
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


def count(items: Iterable[T], noun: str, done: int = 0) -> Iterator[T]:
    """`track`, for a stream whose length is unknown: how many so far, and how fast."""
    console, started, before = Console(stderr=True), monotonic(), done
    live = console.is_terminal and logger.isEnabledFor(logging.INFO)
    with console.status("") if live else nullcontext() as status:
        shown = started
        for item in items:
            yield item
            done += 1
            if (now := monotonic()) - shown >= (0.2 if live else _SECONDS_BETWEEN_LINES):
                line = f"{done:,} {noun}, {(done - before) / (now - started):,.1f} a second"
                (status.update if status else logger.info)(line)
                shown = now
