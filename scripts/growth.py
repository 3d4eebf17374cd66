#!/usr/bin/env python3
"""Time and memory above the loaded model, as each size of a request grows tenfold.

    python scripts/growth.py exports/kev-small

Each size runs once in a new process, after a small request that warms it up.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import jevref
from jevref.bench.measure import peak_megabytes, timed
from jevref.bench.workloads import Workload

SIZES = [
    (1, Workload(3, 300)),
    (1, Workload(30, 300)),
    (1, Workload(3, 3000)),
    (10, Workload(3, 300)),
    (1, Workload(1, 30, options=10)),
    (1, Workload(1, 30, options=100)),
    (1, Workload(64, 16_000)),
]


def measure(model: str, count: int, workload: Workload) -> str:
    decider = jevref.load(model, truncate=False, max_length=20_000)
    decider.decide(**next(Workload(1, 10).requests(decider)))
    requests = list(islice(workload.requests(decider), count))
    Path("/proc/self/clear_refs").write_text("5")  # Linux: the peak starts again from here
    loaded = peak_megabytes()
    seconds = timed(lambda: list(decider.decide_many(requests)))
    return f"| {count} x {workload} | {seconds:.2f} s | {peak_megabytes() - loaded:,.0f} MB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    model, context = parser.parse_args().model, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for size in SIZES:
            print(pool.submit(measure, model, *size).result(), flush=True)


if __name__ == "__main__":
    main()
