"""From a decider's torch network to an ONNX graph with nothing but its weights frozen."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common
from torch import Tensor, nn

from jevref.decider import Decider
from jevref.errors import CheckpointError, RequestError, first_line
from jevref.network import Network
from jevref.packing import network_inputs
from jevref.plan import Arrays, Row
from jevref_export.folding import fold_constant_products
from jevref_export.graphs import OPSET, TRANSPOSED, add_weight, prune
from jevref_export.products import name_products

_LONG_STATES = (2500, 300)  # words: the first that the model takes


class _Positional(nn.Module):
    """The exporter wants tensors in order, where a network has them by name."""

    def __init__(self, network: Network, input_names: Sequence[str]) -> None:
        super().__init__()
        self.network = network  # its name opens that of each weight: see WEIGHT_PREFIX
        self.input_names = input_names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network(dict(zip(self.input_names, inputs, strict=True))).values())


def trace(decider: Decider) -> ir.Model:
    """The network as a graph that shares its weights. jevref's operators are not lowered yet."""
    small, large = _example(decider, size=2), _example(decider, size=3)
    # Whatever differs between the two examples is left free. DYNAMIC fails rather than freeze it.
    free_axes = tuple(
        {
            axis: torch.export.Dim.DYNAMIC
            for axis, size in enumerate(large[name].shape)
            if size != small[name].shape[axis]
        }
        for name in large
    )
    try:
        with torch.no_grad(), _exporter_silenced():
            program = torch.onnx.export(
                _Positional(decider.module, list(large)).eval(),
                tuple(map(torch.from_numpy, large.values())),
                input_names=list(large),
                output_names=list(decider.backend.run(small)),
                dynamic_shapes=(free_axes,),
                opset_version=OPSET,
                dynamo=True,
                optimize=False,  # slow, copies the weights, and ONNX Runtime does it on loading
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise CheckpointError(
            f"The {decider.info.torso} torso of {decider.info.model} cannot be traced: "
            f"{first_line(error.__cause__ or error)}. Run it in torch, or choose another model."
        ) from error
    assert program is not None
    model = program.model
    _fold_transposed_weights(model)
    prune(model)
    fold_constant_products(model)
    _drop_notes(model)
    name_products(model.graph)
    return model


def _example(decider: Decider, size: int) -> Arrays:
    """Inputs in which every count grows with `size`, and none is 1, which a trace would freeze."""
    question = {"type": "choice", "criteria": dict.fromkeys("abcdefgh"[: 2 * size])}
    questions = {str(index): {**question, "instructions": f"{index}?"} for index in range(size)}

    def rows_for(word: int, count: int) -> Sequence[Row]:
        return decider.plan({"state": f"{word} " * count, "questions": questions})[1].rows

    rows = [row for request in range(size) for row in rows_for(request, 3 * size + request)]
    for words in _LONG_STATES if size > 2 else ():  # some inputs exist only for a long state
        with suppress(RequestError):
            rows += rows_for(size, words)
            break
    return network_inputs(rows, decider.backend.layout)


def _fold_transposed_weights(model: ir.Model) -> None:
    """Store weights as MatMul reads them. Each is transposed only as it is written."""
    graph = model.graph
    for node in graph:
        weight = node.inputs[0] if node.op_type == "Transpose" else None
        if weight is None or not weight.is_initializer() or weight.const_value is None:
            continue
        tensor, name = weight.const_value, f"{weight.name}{TRANSPOSED}"
        if len(tensor.shape) == 2 and list(node.attributes.get_ints("perm", (1, 0))) == [1, 0]:
            if name not in graph.initializers:
                add_weight(graph, name, _lazily_transposed(tensor, name))
            ir.convenience.replace_all_uses_with(node.outputs[0], graph.initializers[name])


def _lazily_transposed(tensor: ir.TensorProtocol, name: str) -> ir.TensorProtocol:
    def transposed() -> Any:
        return ir.tensor(np.ascontiguousarray(tensor.numpy().T), name=name)

    return ir.LazyTensor(transposed, tensor.dtype, ir.Shape(tensor.shape.numpy()[::-1]), name=name)


def _drop_notes(model: ir.Model) -> None:
    """The exporter's notes hold stack traces with this machine's paths, and shapes that
    assume that no size is ever 1."""
    common.ClearMetadataAndDocStringPass()(model)
    graph = model.graph
    for value in [*graph.inputs, *graph.initializers.values()]:
        value.metadata_props.clear()
    for node in graph:
        for value in node.outputs:
            value.metadata_props.clear()
    for value in [*graph.inputs, *graph.outputs]:
        assert value.shape is not None
        sizes = enumerate(value.shape)
        value.shape = ir.Shape(
            [size if isinstance(size, int) else f"{value.name}_{axis}" for axis, size in sizes]
        )
    for node in graph:
        for value in node.outputs:
            if value.shape is not None and not value.is_graph_output():
                value.shape = ir.Shape([s if isinstance(s, int) else None for s in value.shape])


@contextmanager
def _exporter_silenced() -> Iterator[None]:
    """It warns of its own deprecations and of absent packages that no network here uses."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
