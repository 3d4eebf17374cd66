"""Times one model, in a process of its own so that its load time and memory are its own."""

import multiprocessing
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import cycle, islice
from time import perf_counter
from typing import TYPE_CHECKING, Any

from jevref.errors import JevrefError, RequestError

if TYPE_CHECKING:
    from jevref.bench.workloads import Workload
    from jevref.decider import Decider

Request = Mapping[str, Any]
_FEWEST_CALLS = 3


def measure(
    model: str,
    options: Mapping[str, Any],
    workloads: "Sequence[Workload | tuple[str, list[Request]]]",
    seconds: float,
) -> list[dict[str, Any]]:
    """A record for each workload: a size, or some named requests. `options` are `load`'s."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_measure, model, options, workloads, seconds).result()
        except BrokenProcessPool:
            raise JevrefError(
                f"The process that ran {model} died, most likely for lack of memory. "
                "Try shorter states, or a smaller model."
            ) from None


def _measure(
    model: str,
    options: Mapping[str, Any],
    workloads: "Sequence[Workload | tuple[str, list[Request]]]",
    seconds: float,
) -> list[dict[str, Any]]:
    started = perf_counter()
    from jevref.loading import load

    decider = load(model, **options, state_cache=0)  # a file's requests come round again
    info, loading = decider.info, perf_counter() - started
    about = {"model": model, "backend": info.backend, "precision": info.precision}
    records = []
    for workload in workloads:
        if isinstance(workload, tuple):
            name, requests, distinct = workload[0], cycle(workload[1]), len(workload[1])
        else:
            name, requests, distinct = str(workload), workload.requests(decider), sys.maxsize  # type: ignore[assignment]
        try:
            figures = _time(decider, requests, distinct, seconds)
        except RequestError as error:
            figures = {"error": str(error)}
        costs = {"load_seconds": loading, "peak_megabytes": peak_megabytes()}
        records.append({**about, "device": info.device, "workload": name, **figures, **costs})
    return records


def _time(
    decider: "Decider", requests: Iterator[Request], distinct: int, seconds: float
) -> dict[str, Any]:
    """One call at a time for half of `seconds`, and then the same requests by `decide_many`."""
    results = list(decider.decide_many(islice(requests, 1)))  # warms up
    sent: list[Request] = []
    latencies: list[float] = []
    while len(sent) < _FEWEST_CALLS or sum(latencies) < seconds / 2:
        sent.append(next(requests))
        latencies.append(timed(lambda: results.extend(decider.decide_many(sent[-1:]))))
    sent = sent[:distinct]  # a pack would answer a repeat for nothing
    together = timed(lambda: list(decider.decide_many(sent)))
    return {
        "calls": len(latencies),
        "truncated": any(result.truncated for result in results),
        "median_ms": 1000 * statistics.median(latencies),
        "p95_ms": 1000 * statistics.quantiles(latencies, n=20, method="inclusive")[-1],
        "requests_per_second": len(sent) / together,
        "questions_per_second": sum(len(request["questions"]) for request in sent) / together,
    }


def timed(call: Callable[[], object]) -> float:
    started = perf_counter()
    call()
    return perf_counter() - started


def peak_megabytes() -> float:
    """The most memory that this process has held."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e6
    if sys.platform == "linux":  # getrusage would count the parent's from before the fork
        with open("/proc/self/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
