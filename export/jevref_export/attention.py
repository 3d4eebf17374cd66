"""Lowers `jevref.torsos.ops.attend` to a loop of fused attention, one turn per block."""

import numpy as np
import onnx_ir as ir

from jevref.torsos.ops import BLOCK_ATTENTION, UNLIMITED
from jevref_export.graphs import Builder, prune

_DOMAIN, _OP_TYPE = BLOCK_ATTENTION.split("::")


def is_block_attention(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == (_DOMAIN, _OP_TYPE)


def lower_attention(model: ir.Model) -> None:
    for index, node in enumerate(list(filter(is_block_attention, model.graph))):
        query, _, _, blocks, _, _ = node.inputs
        assert query is not None and query.dtype is not None
        ops = Builder(f"attention_{index}")
        turns = ops.Squeeze(ops.Shape(blocks, end=1))
        nothing_yet = ops.SequenceEmpty(dtype=int(query.dtype))
        body = _one_block(node, ops.prefix, query.dtype)
        attended = ops.Loop(turns, ops.constant(True, np.bool_), nothing_yet, body=body)
        ops.replace(node.outputs[0], ops.ConcatFromSequence(attended, axis=1))
    prune(model)
    model.opset_imports.pop(_DOMAIN, None)


def _one_block(node: ir.Node, prefix: str, dtype: ir.DataType) -> ir.Graph:
    query, key, value, blocks, paths, positions = node.inputs
    settings = {name: attribute.value for name, attribute in node.attributes.items()}
    behind, ahead = settings.pop("behind"), settings.pop("ahead")
    sequence = ir.SequenceType(ir.TensorType(dtype))
    turn = ir.val(f"{prefix}/turn", ir.DataType.INT64, [])
    going = ir.val(f"{prefix}/going", ir.DataType.BOOL, [])
    so_far = ir.val(f"{prefix}/so_far", type=sequence)

    ops = Builder(f"{prefix}/block")
    zero, one = ops.constant(0), ops.constant(1)
    block = ops.Gather(blocks, turn)
    first, end, path, keys = (ops.Gather(block, ops.constant(column)) for column in range(4))

    # A lone query is run twice. ONNX Runtime sums in another order for one row than for several,
    # and int8 would magnify that into answers that depend on their neighbours in the pack.
    last = ops.Sub(end, one)
    rows = ops.Min(ops.Range(first, ops.Max(end, ops.Add(first, ops.constant(2))), one), last)
    start, stop = zero, keys
    if behind < UNLIMITED:
        start = ops.Max(ops.Sub(ops.Gather(positions, first), ops.constant(behind)), zero)
    if ahead < UNLIMITED:
        stop = ops.Min(ops.Add(ops.Gather(positions, last), ops.constant(ahead + 1)), keys)
    key_at = ops.Range(start, stop, one)
    seen = ops.Gather(paths, ops.Add(key_at, path))

    mask = None  # [queries, keys]
    at = ops.Unsqueeze(ops.Gather(positions, rows), ops.constant([1]))
    if ahead < UNLIMITED:
        mask = ops.LessOrEqual(key_at, ops.Add(at, ops.constant(ahead)))
    if behind < UNLIMITED:
        near = ops.GreaterOrEqual(key_at, ops.Sub(at, ops.constant(behind)))
        mask = near if mask is None else ops.And(mask, near)

    attended = ops.Attention(
        ops.Gather(query, rows, axis=1),
        ops.Gather(key, seen, axis=1),
        ops.Gather(value, seen, axis=1),
        mask,
        **settings,
    )
    count = ops.Unsqueeze(ops.Sub(end, first), ops.constant([0]))
    attended = ops.Slice(attended, ops.constant([0]), count, ops.constant([1]))

    still_going, extended = ops.Identity(going), ops.SequenceInsert(so_far, attended)
    still_going.type, still_going.shape, extended.type = going.type, going.shape, sequence
    return ir.Graph([turn, going, so_far], [still_going, extended], nodes=ops.nodes, name=prefix)
