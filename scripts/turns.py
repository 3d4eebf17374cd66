"""Times several runtimes in turn, so that a machine's slow spell falls on all of them."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from jevref.bench.measure import timed

_MOST_ROUNDS = 9


def median_seconds(
    runners: Mapping[str, Callable[..., object]], requests: Iterable[dict[str, Any]], budget: float
) -> dict[str, float]:
    """Each round puts a new request to every runner, until `budget` seconds are spent."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    names, started = list(runners), time.perf_counter()
    for number, request in enumerate(requests, 1):
        for name in names if number % 2 else names[::-1]:
            time.sleep(0.03)  # lets the threads of the last runtime go idle
            times[name].append(timed(partial(runners[name], **request)))
        if number == _MOST_ROUNDS or time.perf_counter() - started > budget:
            break
    return {name: statistics.median(seconds) for name, seconds in times.items()}
