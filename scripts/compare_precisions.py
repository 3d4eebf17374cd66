#!/usr/bin/env python3
"""Size, speed and drift of each graph of an export, beside ONNX Runtime's stock quantisers.

    python scripts/compare_precisions.py smollm2-135m exports/smollm2

The stock quantisers start from the export's own fp32 graph. Speed is against plain torch, for one
question with four options, from whole `decide` calls taken in turn within one process.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
from onnxruntime.quantization import quantize_dynamic

import jevref
from jevref.backends.onnx import Provider
from jevref.bench.workloads import Workload
from jevref.checkpoint import Checkpoint
from jevref.manifest import Manifest
from jevref_verify.compare import Comparison
from jevref_verify.environment import describe, environment
from jevref_verify.fixtures import load_fixtures
from jevref_verify.limits import DEFAULT_LIMITS
from jevref_verify.outcomes import run
from jevref_verify.reference import answered_cases
from turns import median_seconds


def stock_dynamic(source: Path, target: Path) -> None:
    quantize_dynamic(source, target, op_types_to_quantize=["MatMul"], use_external_data_format=True)


def stock_blocks(source: Path, target: Path, bits: int) -> None:
    # Importing it turns the root logger on.
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(
        onnx.load(source), bits=bits, block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantiser.process()
    quantiser.model.save_model_to_file(str(target), use_external_data_format=True)


# Each with the precision whose limits it is held to.
STOCK: dict[str, tuple[Callable[[Path, Path], None], str]] = {
    "quantize_dynamic": (stock_dynamic, "int8"),
    "MatMulNBits, 8 bits": (partial(stock_blocks, bits=8), "q8"),
    "MatMulNBits, 4 bits": (partial(stock_blocks, bits=4), "q4"),
}


def stock_decider(name: str, fp32: jevref.Decider, folder: Path) -> jevref.Decider:
    """The fp32 export with a stock quantiser's graph, which is written to `folder`."""
    STOCK[name][0](fp32.backend.graphs["model"].path, folder / "model.onnx")
    return fp32.with_backend(
        fp32.backend.with_graphs({"model": Provider().open(folder / "model.onnx")})
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("export", type=Path, help="it must have an fp32 graph")
    parser.add_argument("--every", type=int, default=3, help="take one in so many fixtures")
    parser.add_argument("--state-tokens", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=30, help="for the timing")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # the stock quantisers log every node

    graphs = Manifest.read(Checkpoint.open(args.export)).graphs
    deciders = {name: jevref.load(args.export, precision=name) for name in graphs}
    files = {name: [args.export / file for file in graph.files] for name, graph in graphs.items()}
    plain = jevref.load(args.model, plain=True)
    requests = load_fixtures("standard")[:: args.every]
    cases = answered_cases(plain, requests, "fixtures")
    with tempfile.TemporaryDirectory() as scratch:
        for name in STOCK:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            deciders[name] = stock_decider(name, deciders["fp32"], folder)
            files[name] = list(folder.iterdir())
        sizes = {name: sum(file.stat().st_size for file in files[name]) for name in files}
        runners = {name: one.decide for name, one in {"plain": plain, **deciders}.items()}
        seconds = median_seconds(
            runners, Workload(1, args.state_tokens).requests(plain), args.seconds
        )

        print(f"{plain.info.model} on {describe(environment())}")
        print(f"fp32 is {sizes['fp32'] / 1e6:,.0f} MB; plain takes {seconds['plain']:.3f} s\n")
        print("| graph | raised | size | speed | mean | p95 | worst | clear flips | in limits |")
        print("|---|---:|---:|---:|---:|---:|---:|---:|---|")
        for name, decider in deciders.items():
            limits = DEFAULT_LIMITS[STOCK[name][1] if name in STOCK else name]
            comparison = Comparison(limits).add(cases, run(decider, requests))
            raised = graphs[name].recipe.get("raised_share") if name in graphs else None
            drift, counts = comparison.drift, comparison.counts
            cells = [
                name,
                "" if raised is None else f"{raised:.0%}",
                f"{sizes[name] / sizes['fp32']:.2f}x",
                f"{seconds['plain'] / seconds[name]:.2f}x",
                *(f"{figure:.2g}" for figure in (drift.mean, drift.p95, drift.worst)),
                f"{counts['clear_flips']} of {counts['questions']}",
                "yes" if comparison else "no",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
