#!/usr/bin/env python3
"""Where an int8 export's time goes: in the graph, around it, and before the first answer.

python scripts/costs.py exports/smollm2
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import onnxruntime

import jevref
from jevref.bench.measure import timed
from jevref.bench.workloads import Workload
from jevref.packing import network_inputs
from turns import median_seconds

PRODUCTS = ("MatMulIntegerToFloat", "MatMulInteger", "MatMul", "FusedMatMul", "Gemm", "Attention")


def operator_shares(decider: jevref.Decider) -> Counter[str]:
    """On one row with a state of 300 tokens."""
    rows = decider.plan(next(Workload(1, 300).requests(decider)))[1].rows[:1]
    inputs, options = network_inputs(rows, decider.backend.layout), onnxruntime.SessionOptions()
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = onnxruntime.InferenceSession(decider.backend.graphs["model"].path, options)
        for _ in range(6):
            session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})
        events = json.loads(Path(session.end_profiling()).read_text())
    warm = [event["ts"] for event in events if event["name"] == "model_run"][1]
    spent: Counter[str] = Counter()
    for event in events:
        if (
            event["cat"] == "Node"
            and event["ts"] >= warm
            and event["args"]["op_name"] not in ("Loop", "If")
        ):
            spent[event["args"]["op_name"]] += event["dur"]
    return Counter({name: time / spent.total() for name, time in spent.items()})


def share_outside_the_model(decider: jevref.Decider, workload: Workload) -> float:
    results = [decider.decide(**request) for request in islice(workload.requests(decider), 7)]
    return statistics.median(
        1 - one.timings["model"] / sum(one.timings.values()) for one in results
    )


def gain_of_decide_many(decider: jevref.Decider) -> float:
    requests = Workload(1, 30).requests(decider)
    runners = {
        "loop": lambda some: [decider.decide(**request) for request in some],
        "many": lambda some: list(decider.decide_many(some)),
    }
    seconds = median_seconds(runners, ({"some": list(islice(requests, 16))} for _ in range(3)), 60)
    return seconds["loop"] / seconds["many"]


def process_seconds(*arguments: str) -> float:
    command = [sys.executable, "-m", "jevref", *arguments]
    return statistics.median(
        timed(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(5)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("export")
    export = parser.parse_args().export
    decider = jevref.load(export, precision="int8")
    shares = operator_shares(decider)
    print("Operators:", ", ".join(f"{name} {share:.1%}" for name, share in shares.most_common(10)))
    print(f"Matrix products, with attention's: {sum(shares[name] for name in PRODUCTS):.1%}")
    for workload in (Workload(1, 30), Workload(12, 300)):
        print(f"Outside the model, {workload}: {share_outside_the_model(decider, workload):.2%}")
    print(f"decide_many against a loop: {gain_of_decide_many(decider):.2f}x")
    print(f"jevref --help: {process_seconds('--help'):.2f} s")
    first = process_seconds("decide", export, "--precision", "int8", "-s", "Help!", "-q", "Urgent?")
    print(f"The first answer: {first:.2f} s")


if __name__ == "__main__":
    main()
