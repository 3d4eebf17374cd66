"""Small tools for editing and saving onnx-ir graphs."""

from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common

from jevref.errors import JevrefError
from jevref_verify.graphs import Builder

OPSET = 23  # the first with Attention, RotaryEmbedding and RMSNormalization
MICROSOFT = "com.microsoft"
BODY_PREFIX = "packed_"  # opens the names of what a signature's front hands to its body
TRANSPOSED = ".T"  # ends the name of a weight that is stored as MatMul reads it
_LARGEST_FILE = 2.1e9  # protobuf's limit, less room for the nodes
_INLINE_BYTES = 1024  # shape inference must find small constants inside the graph


def cast(ops: Builder, value: ir.Value | None, dtype: ir.DataType) -> ir.Value:
    """`value` as `dtype`. One that states no type is taken for fp32."""
    assert value is not None
    if (value.dtype or ir.DataType.FLOAT) == dtype:
        return value
    result: ir.Value = ops.Cast(value, to=int(dtype))
    result.type = ir.TensorType(dtype)
    return result


def input_named(graph: ir.Graph, name: str) -> ir.Value | None:
    """One of a network's inputs, in its own graph or in the body of a signature."""
    return next((one for one in graph.inputs if one.name in (name, BODY_PREFIX + name)), None)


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


def save(model: ir.Model, graph_file: Path, weights_file: Path | None) -> None:
    """Write a graph. With its weights in a file beside it, 2 GB is no limit."""
    graph_file.parent.mkdir(exist_ok=True)
    if weights_file is None:
        tensors = (value.const_value for value in model.graph.initializers.values())
        if (size := sum(tensor.nbytes for tensor in tensors if tensor)) > _LARGEST_FILE:
            raise JevrefError(
                f"{graph_file.name} would have {size / 1e9:.1f} GB, and this layout keeps a graph "
                "in one file of at most 2 GB. Choose a smaller precision."
            )
        ir.save(model, graph_file)
        return
    weights_file.write_bytes(b"")  # a graph may be too small to have any
    ir.save(model, graph_file, external_data=weights_file.name, size_threshold_bytes=_INLINE_BYTES)
