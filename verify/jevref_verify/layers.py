"""Finds the first layer at which two deciders' hidden states part."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from jevref.backends.onnx import Graph, OnnxBackend
from jevref.backends.web import WebBackend
from jevref.decider import Decider
from jevref.errors import JevrefError
from jevref.manifest import MAIN_PART
from jevref.packing import network_inputs, split_into_passes
from jevref.plan import Arrays
from jevref_verify.fixtures import Fixture
from jevref_verify.graphs import OUTPUT_SUFFIX, PART_MARK, WEIGHT_PREFIX, Builder, with_outputs

# Each token's state is cut down to this many random mixes of its channels, which keep distances.
_SKETCH_WIDTH = 32
_JUMP = 3  # rounding builds up from layer to layer, where a fault comes at once

# From a pass's inputs to the sketch of each linear layer's output, in the order of running.
Reader = Callable[[Arrays], Arrays]


def find_parting(reference: Decider, other: Decider, request: Fixture, limit: float) -> str:
    """A sentence on where the two part on `request`, by more than `limit` of a state's size."""
    layout, opening = reference.backend.layout, f"On request {request['id']!r}"
    published = any(isinstance(one.backend, WebBackend) for one in (reference, other))
    width = max(layout.image_width, other.backend.layout.image_width)
    alike = replace(other.backend.layout, image_width=layout.image_width) == layout
    if published or not alike or reference.info.family != other.info.family:
        return "The two sides lay their rows out differently, so no layer can be named."
    errors: dict[str, float] = {}
    try:
        rows = reference.plan(request)[1].rows
        reference.backend.encode_images(rows)
        readers = _reader(reference), _reader(other)
        for members in split_into_passes(rows, layout):
            inputs = network_inputs(
                [rows[index] for index in members], replace(layout, image_width=width)
            )
            wanted, got = (read(inputs) for read in readers)
            for name in filter(got.__contains__, wanted):
                errors[name] = max(errors.get(name, 0), _distance(wanted[name], got[name]))
    except JevrefError as error:
        return f"{opening} the layers cannot be compared: {error}"
    if not errors:
        return "The two sides have no layer's name in common, so no layer can be named."

    before = dict(zip(errors, np.maximum.accumulate([0, *errors.values()]), strict=False))
    over = [name for name, error in errors.items() if error > limit]
    if not over:
        return (
            f"{opening} all {len(errors)} linear layers agree within {max(errors.values()):.1e} "
            "on the same tokens. Look at the tokenizer, the settings, and what follows the last."
        )
    name = next((name for name in over if errors[name] > _JUMP * before[name]), over[0])
    return (
        f"{opening} the hidden states first part at {name.removesuffix('.weight')}: by "
        f"{errors[name]:.2g} of their size, after at most {before[name]:.2g} before it. The cause "
        "is in that layer, or between it and the one before."
    )


def _distance(wanted: NDArray[Any], got: NDArray[Any]) -> float:
    """The root mean square over tokens of the relative error; infinite for NaN."""
    if wanted.size != got.size:
        return np.inf
    wanted, got = (one.reshape(-1, _SKETCH_WIDTH).astype(np.float64) for one in (wanted, got))
    if not np.isfinite(got).all():
        return np.inf
    squares = np.square(got - wanted).sum(1) / (np.square(wanted).sum(1) + 1e-30)
    return float(np.sqrt(squares.mean())) if len(squares) else 0


@cache
def _sketch(width: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((width, _SKETCH_WIDTH), dtype=np.float32)


def _reader(decider: Decider) -> Reader:
    backend = decider.backend
    if isinstance(backend, OnnxBackend):
        return _graph_reader(backend.graphs[MAIN_PART])
    return _torch_reader(decider)


def _graph_reader(graph: Graph) -> Reader:
    model, ops = ir.load(graph.path), Builder("layers")
    matrix = cache(lambda width: ops.constant(_sketch(width), np.float32))
    parts: dict[str, list[ir.Value]] = {}
    for node in model.graph:
        for value in node.outputs:
            if value.name and value.name.endswith(OUTPUT_SUFFIX) and value.shape:
                name = value.name.removeprefix(WEIGHT_PREFIX).removesuffix(OUTPUT_SUFFIX)
                parts.setdefault(name.partition(PART_MARK)[0], []).append(value)
    sketches = {
        name: ops.MatMul(ops.Concat(*values, axis=-1), matrix(len(values) * values[0].shape[-1]))  # type: ignore[index]
        for name, values in parts.items()
    }
    watched = with_outputs(graph, model, ops, sketches)
    return lambda inputs: {k: v for k, v in watched(inputs).items() if k in sketches}


def _torch_reader(decider: Decider) -> Reader:
    from jevref_verify.watch import Watch  # two exports are compared without torch

    names = dict(decider.module.named_parameters())

    def read(inputs: Arrays) -> Arrays:
        sketches = {}

        def see(name: str, _: Any, output: Any) -> None:
            sketches[name] = output.float().cpu().numpy() @ _sketch(output.shape[-1])

        with Watch(decider.module, names, see):
            decider.backend.run(inputs)
        return sketches

    return read
