"""Small tools for building and saving onnx-ir graphs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike
from onnx_ir.passes import common

OPSET = 23  # the first with Attention, RotaryEmbedding and RMSNormalization
_INLINE_BYTES = 1024  # shape inference must find small constants inside the graph


class Builder:
    """Collects nodes whose values are named under one prefix: `ops.Add(a, b)` makes one."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[ir.Node] = []

    def __getattr__(self, op_type: str) -> Any:
        def make(*inputs: ir.Value | None, domain: str = "", **attributes: Any) -> ir.Value:
            return self.node(op_type, inputs, attributes, domain=domain).outputs[0]

        return make

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: dict[str, Any],
        outputs: int = 1,
        domain: str = "",
    ) -> ir.Node:
        name = f"{self.prefix}/{op_type}_{len(self.nodes)}"
        node = ir.node(op_type, inputs, attributes, domain=domain, num_outputs=outputs, name=name)
        for index, output in enumerate(node.outputs):
            output.name = f"{name}:{index}"
        self.nodes.append(node)
        return node

    def constant(self, value: ArrayLike, dtype: Any = np.int64) -> ir.Value:
        return self.Constant(value=ir.tensor(np.asarray(value, dtype=dtype)))

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Put the nodes so far ahead of the one that makes `old`, and give its users `new`."""
        node = old.producer()
        assert node is not None
        node.prepend(self.nodes)
        new.type, new.shape = old.type, old.shape
        ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)


def add_weight(graph: ir.Graph, name: str, tensor: ir.TensorProtocol) -> ir.Value:
    value = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
    graph.register_initializer(value)
    return value


def prune(model: ir.Model) -> None:
    """Drop the nodes, weights and inputs that no output depends on."""
    common.RemoveUnusedNodesPass()(model)
    for value in list(model.graph.inputs):
        if not value.uses():
            model.graph.inputs.remove(value)


def save(model: ir.Model, graph_file: Path, weights_file: Path) -> None:
    """Write a graph with its weights beside it, so that 2 GB is no limit."""
    graph_file.parent.mkdir(exist_ok=True)
    weights_file.write_bytes(b"")  # a graph may be too small to have any
    ir.save(model, graph_file, external_data=weights_file.name, size_threshold_bytes=_INLINE_BYTES)
