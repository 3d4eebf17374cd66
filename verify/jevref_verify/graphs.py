"""Small tools for building onnx-ir graphs, and for running one with more outputs than it has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from jevref.backends.onnx import Graph

# A weight in a graph is named this, then as in the network. So is the output of its product,
# in every precision, with OUTPUT_SUFFIX after it. A product that is made in parts has
# PART_MARK and the number of the part before that.
WEIGHT_PREFIX = "network."
OUTPUT_SUFFIX = ":output"
PART_MARK = "#"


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
        new.name, new.type, new.shape = old.name, old.type, old.shape
        ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)


def with_outputs(
    graph: Graph, model: ir.Model, ops: Builder, outputs: dict[str, ir.Value]
) -> Graph:
    """`model`, which was loaded from the file of `graph`, with `ops` added to its end."""
    model.graph.extend(ops.nodes)
    for name, value in outputs.items():
        value.name, value.type = name, ir.TensorType(ir.DataType.FLOAT)
        model.graph.outputs.append(value)
    # ONNX Runtime refuses weights behind a link that leaves their folder, as in the hub's cache.
    folder = graph.path.parent
    for value in model.graph.initializers.values():
        if isinstance(tensor := value.const_value, ir.ExternalTensor):
            file = Path(graph.path.parent, tensor.location).resolve()
            folder = file.parent
            value.const_value = ir.ExternalTensor(
                file.name, tensor.offset, tensor.length, tensor.dtype,
                shape=tensor.shape, name=value.name or "",
            )  # fmt: skip
    return graph.runtime.open(graph.path, (ir.to_proto(model).SerializeToString(), folder))
