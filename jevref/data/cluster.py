"""The scoring job on Ray Data, with one decider in each worker.

Only the driver reads and writes files, so a worker needs nothing but the model.
"""

import json
import logging
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow
import ray
import ray.data

from jevref.checkpoint import Checkpoint
from jevref.data.journal import Scored
from jevref.data.rows import DataRow
from jevref.data.score import score_rows
from jevref.errors import JevrefError, first_line
from jevref.loading import Model, load

_BLOCK_ROWS = 256


class _Worker:
    def __init__(self, model: Model, options: Mapping[str, Any], threads: int) -> None:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        self._decider, self._failure = None, ""
        try:
            self._decider = load(model, **options, threads=threads)
        except JevrefError as error:  # raised here, it would only restart the worker
            self._failure = str(error)

    def __call__(self, block: Any) -> Any:
        if self._decider is None:
            return pyarrow.table({"line": [json.dumps({"failure": self._failure}).encode()]})
        rows = map(pickle.loads, block["row"].to_pylist())
        return pyarrow.table({"line": [one.to_line() for one in score_rows(self._decider, rows)]})


def score_on_ray(
    model: Model, options: Mapping[str, Any], rows: Iterator[DataRow], workers: int
) -> Iterator[Scored]:
    """On the Ray instance that this process has or that RAY_ADDRESS names, else on a new one."""
    checkpoint, ours = Checkpoint.open(model, options.get("revision")), not ray.is_initialized()
    # Every worker must load the same commit, and has another current folder.
    found = checkpoint.name if checkpoint.revision else str(checkpoint.root)
    options = {**options, "revision": checkpoint.revision}
    for name in ("calibration", "base"):
        if options.get(name) and Path(options[name]).exists():
            options[name] = str(Path(options[name]).absolute())
    try:
        if ours:
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            with redirect_stdout(sys.stderr):
                ray.init(
                    os.environ.get("RAY_ADDRESS", "local"),
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                )
        for line in _lines(found, options, rows, workers):
            if failure := line.get("failure"):
                raise JevrefError(f"On a Ray worker: {failure}")
            if "model" in line["outcome"]:
                line["outcome"]["model"] = line["outcome"]["model"].replace(
                    found, checkpoint.name, 1
                )
            yield Scored(**line)
    except (ray.exceptions.RayError, ConnectionError) as error:
        raise JevrefError(
            f"Ray failed: {first_line(error)}. Run the job again to resume."
        ) from error
    finally:
        if ours:
            ray.shutdown()


def _lines(
    model: str, options: Mapping[str, Any], rows: Iterator[DataRow], workers: int
) -> Iterator[dict[str, Any]]:
    blocks = []  # in Ray's object store, which spills to disk
    while some := list(islice(rows, _BLOCK_ROWS)):
        blocks.append(ray.put(pyarrow.table({"row": list(map(pickle.dumps, some))})))
    context = ray.data.DataContext.get_current().copy()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    # The most threads that each worker can have while all of them still find a place.
    fitting = (n for n in range(max(nodes), 0, -1) if sum(cpus // n for cpus in nodes) >= workers)
    on_gpu = "cuda" in f"{options.get('device')} {options.get('provider')}".lower()
    threads = next(fitting, 0)
    if not threads or (on_gpu and ray.cluster_resources().get("GPU", 0) < workers):
        raise JevrefError(
            f"Ray has too few {'GPUs' if threads else 'CPUs'} for {workers} workers. "
            "Ask for fewer, or add nodes."
        )
    with ray.data.DataContext.current(context):
        scored = ray.data.from_arrow_refs(blocks).map_batches(
            _Worker,
            fn_constructor_args=(model, options, threads),
            compute=ray.data.ActorPoolStrategy(size=min(workers, len(blocks))),
            batch_format="pyarrow",
            batch_size=None,
            num_cpus=threads,
            num_gpus=int(on_gpu),
        )
    for block in scored.iter_batches(batch_format="pyarrow", batch_size=None):
        yield from map(json.loads, block["line"].to_pylist())
