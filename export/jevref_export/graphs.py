"""Small tools for editing and saving onnx-ir graphs."""

from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common

from jevref_verify.graphs import Builder

OPSET = 23  # the first with Attention, RotaryEmbedding and RMSNormalization
MICROSOFT = "com.microsoft"
TRANSPOSED = ".T"  # ends the name of a weight that is stored as MatMul reads it
_INLINE_BYTES = 1024  # shape inference must find small constants inside the graph


def cast(ops: Builder, value: ir.Value | None, dtype: ir.DataType) -> ir.Value:
    """`value` as `dtype`. One that states no type is taken for fp32."""
    assert value is not None
    if (value.dtype or ir.DataType.FLOAT) == dtype:
        return value
    result: ir.Value = ops.Cast(value, to=int(dtype))
    result.type = ir.TensorType(dtype)
    return result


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
