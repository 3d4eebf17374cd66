#!/usr/bin/env python3
"""Race a checkpoint in torch, and its int8 export, against what a user would run without jevref.

    python scripts/race.py smollm2-135m exports/smollm2 --stock exports/smollm2-stock >> race.jsonl

The peer is the maker's package or a transformers pipeline, and otherwise the plain path. Whole
calls are timed in turn within one process, each round on a new state. `scripts/race` runs it for
every family, and race_report.py sums the lines up.
"""

import argparse
import contextlib
import json
import logging
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

import onnx_ir as ir

import jevref
from compare_precisions import STOCK
from jevref.backends.onnx import OnnxBackend, OnnxGraph, Provider
from jevref.bench.workloads import Workload
from jevref.checkpoint import Checkpoint
from jevref_export import graphs
from jevref_export.trace import trace
from jevref_verify.environment import describe, environment
from jevref_verify.graphs import Builder
from makers import PEERS
from turns import median_seconds

WORKLOADS = [
    Workload(1, 30),
    Workload(1, 300),
    Workload(1, 3000),
    Workload(3, 300),
    Workload(12, 300),
    Workload(1, 30, options=64),
]
# The stock graph is slow, and one question is where it does best.
STOCK_WORKLOADS = WORKLOADS[:2]


def jevbench() -> Iterator[dict[str, Any]]:
    lines = (files("jevbench") / "suites/jevbench-240/cases.jsonl").read_text().splitlines()
    for case in map(json.loads, lines[::27]):
        yield {"state": case["state"], "questions": case["questions"]}


def peer_of(model: str, family: str, stack: contextlib.ExitStack) -> tuple[str, Callable[..., Any]]:
    if family not in PEERS:
        return "plain path", jevref.load(model, plain=True).decide
    start, package = PEERS[family]
    folder = Checkpoint.open(model).folder
    if family == "laya":
        folder = shutil.copytree(
            folder, Path(stack.enter_context(tempfile.TemporaryDirectory()), "c")
        )
    with contextlib.chdir(folder):  # the makers look for a base in the current folder
        return f"{package} {version(package)}", start(folder)


def stock_export(model: str, folder: Path) -> jevref.Decider:
    """transformers' own forward, traced, under ONNX Runtime's 8-bit quantiser. Kept in `folder`."""
    plain, graph = jevref.load(model, plain=True), folder / "model.onnx"
    if not graph.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as aside:
            graphs.save(
                with_square_masks(trace(plain)), Path(aside, "fp32.onnx"), Path(aside, "fp32.data")
            )
            STOCK["MatMulNBits, 8 bits"][0](Path(aside, "fp32.onnx"), graph)
    return plain.with_backend(
        OnnxBackend({"model": OnnxGraph(graph, Provider())}, plain.backend.layout)
    )


def with_square_masks(model: ir.Model) -> ir.Model:
    """ONNX Runtime's Attention refuses a mask that leaves the queries' axis to broadcasting."""
    for node in [one for one in model.graph if one.op_type == "Attention" and len(one.inputs) > 3]:
        ops, mask = Builder(str(node.name)), node.inputs[3]
        if mask is not None and mask.shape is not None and mask.shape[-2] == 1:
            queries = ops.Shape(node.inputs[0], start=2, end=3)
            node.replace_input_with(
                3, ops.Expand(mask, ops.Concat(queries, ops.constant([1]), axis=0))
            )
            node.prepend(ops.nodes)
    return model


def takes(decider: jevref.Decider, request: dict[str, Any]) -> bool:
    with contextlib.suppress(jevref.RequestError):
        return bool(decider.plan(request))
    return False


def race(args: argparse.Namespace, stack: contextlib.ExitStack) -> Iterator[dict[str, Any]]:
    in_torch = jevref.load(args.model)
    family = in_torch.info.family
    peer, ask_peer = peer_of(args.model, family, stack)
    int8 = jevref.load(args.export, precision="int8")
    runners = {"peer": ask_peer, "torch": in_torch.decide, "int8": int8.decide}
    stock = {"stock": stock_export(args.model, args.stock).decide} if args.stock else {}
    median_seconds(runners | stock, islice(Workload(2, 20).requests(in_torch), 2), 60)  # warms up
    for workload in [*WORKLOADS, "jevbench"]:
        if not re.search(args.only, str(workload)):
            continue
        drawn = jevbench() if workload == "jevbench" else islice(workload.requests(in_torch), 9)
        requests = [request for request in drawn if takes(in_torch, request)]
        record = {"family": family, "peer": peer, "workload": str(workload)}
        if not requests:
            yield record | {"refused": "by the family's limits"}
            continue
        try:
            racing = runners | (stock if workload in STOCK_WORKLOADS else {})
            seconds = median_seconds(racing, requests, args.seconds)
        except ValueError as error:
            yield record | {"refused": f"by the peer: {error}"}
        else:
            yield record | {"cut": bool(in_torch.plan(requests[0])[1].cuts), "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("export", help="it must have an int8 graph")
    parser.add_argument("--stock", type=Path, help="race a stock export too, which is kept here")
    parser.add_argument("--seconds", type=float, default=4, help="start no round after so many")
    parser.add_argument("--only", default="", help="a pattern for the names of the workloads")
    args, results = parser.parse_args(), sys.stdout
    logging.disable(logging.WARNING)
    with contextlib.ExitStack() as stack, contextlib.redirect_stdout(sys.stderr):  # peers print
        for record in race(args, stack):
            print(
                json.dumps(record | {"machine": describe(environment())}), file=results, flush=True
            )


if __name__ == "__main__":
    main()
