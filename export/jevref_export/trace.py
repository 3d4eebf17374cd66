"""From a decider's torch network to an ONNX graph with nothing but its weights frozen."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common
from torch import Tensor, nn

from jevref.decider import Decider
from jevref.errors import CheckpointError, RequestError, first_line
from jevref.network import Tensors
from jevref.packing import Layout, network_inputs
from jevref.plan import Arrays, Row
from jevref.signatures import whole_network
from jevref_export.folding import fold_constant_products
from jevref_export.graphs import OPSET, TRANSPOSED, add_weight, prune
from jevref_export.products import name_products
from jevref_verify.graphs import Builder

SIZES = (2, 3)  # of the two examples
_LONG_STATES = (2500, 300)  # words: the first that the model takes


Body = Callable[[Any, Tensors], Tensors]


class _Positional(nn.Module):
    """The exporter wants tensors in order, where a network has them by name."""

    def __init__(self, network: nn.Module | None, body: Body, input_names: Sequence[str]) -> None:
        super().__init__()
        self.network = network  # its name opens that of each weight: see WEIGHT_PREFIX
        self.body, self.input_names = body, input_names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        named = dict(zip(self.input_names, inputs, strict=True))
        return tuple(self.body(self.network, named).values())


def trace(decider: Decider, layout: Layout | None = None) -> ir.Model:
    """The network as a graph that shares its weights. jevref's operators are not lowered yet."""
    layout = layout or decider.backend.layout
    small, large = (network_inputs(example_rows(decider, size), layout) for size in SIZES)
    outputs = list(decider.backend.run(small))
    if layout.image_width:  # text has one line of features, which a trace would freeze
        large["image_features"] = large["image_features"].repeat(SIZES[1], axis=0)
    return trace_body(decider, decider.module, whole_network, (small, large), outputs)


def trace_tower(decider: Decider) -> ir.Model:
    tower: Any = decider.module.tower
    pixels = tower.model.patch_embed.proj.weight[0].numel()
    grids = [np.array([4, 5]) * size * tower.model.spatial_merge_size for size in SIZES]
    examples = [
        {"pixel_values": np.zeros((grid.prod(), pixels), np.float32), "grid": grid}
        for grid in grids
    ]
    return trace_body(decider, tower, whole_network, examples, ["features"])


def trace_body(
    decider: Decider,
    network: nn.Module | None,
    body: Body,
    examples: Sequence[Arrays],
    outputs: Sequence[str],
    prefix: str = "",
) -> ir.Model:
    """Trace `body(network, inputs)`. The graph's inputs get `prefix` before their names."""
    small, large = examples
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
                _Positional(network, body, list(large)).eval(),
                tuple(map(torch.from_numpy, large.values())),
                input_names=[prefix + name for name in large],
                output_names=list(outputs),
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
    _split_without_sequences(model.graph)
    prune(model)
    fold_constant_products(model)
    _drop_notes(model)
    name_products(model.graph)
    return model


def example_rows(
    decider: Decider, size: int, long_states: Sequence[int] = _LONG_STATES
) -> list[Row]:
    """Rows in which every count grows with `size`, and none is 1, which a trace would freeze."""
    criteria = {key: " ".join(key * size) for key in "abcdefgh"[: 2 * size]}
    question = {"type": "choice", "criteria": criteria}
    questions = {str(index): {**question, "instructions": f"{index}?"} for index in range(size)}

    def rows_for(word: int, count: int) -> Sequence[Row]:
        return decider.plan({"state": f"{word} " * count, "questions": questions})[1].rows

    rows = [row for request in range(size) for row in rows_for(request, 3 * size + request)]
    for words in long_states if size > SIZES[0] else ():  # some inputs exist only for a long state
        with suppress(RequestError):
            rows += rows_for(size, words)
            break
    return rows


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


def _split_without_sequences(graph: ir.Graph) -> None:
    """The exporter cuts a tensor into a sequence, and then copies each part out of that."""
    for node in [node for node in graph if node.op_type == "SplitToSequence"]:
        source, sizes = node.inputs[0], _constant(node.inputs[-1])
        axis = node.attributes.get_int("axis", 0)
        whole = source.shape[axis] if source and source.shape else None
        users = node.outputs[0].consumers()
        places: list[Any] = [
            _constant(one.inputs[1]) if one.op_type == "SequenceAt" else None for one in users
        ]
        if sizes is None or not isinstance(whole, int) or None in places:
            continue
        ops = Builder(f"{node.outputs[0].name}")
        if isinstance(sizes, list):
            split = ops.node("Split", [source, ops.constant(sizes)], {"axis": axis}, len(sizes))
        elif whole % sizes == 0:
            count = whole // sizes
            split = ops.node("Split", [source], {"axis": axis, "num_outputs": count}, count)
        else:
            continue
        node.prepend(ops.nodes)
        for user, place in zip(users, places, strict=True):
            [old], new = user.outputs, split.outputs[place]
            new.type, new.shape = old.type, old.shape
            ir.convenience.replace_all_uses_with(old, new)


def _constant(value: ir.Value | None) -> Any:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy().tolist()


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
