"""Lowers jevref's own operators to ONNX loops around fused kernels.

Each has a table with a line per turn, so the graph's size does not depend on any length or count.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from jevref.packing import BLOCK_QUERIES
from jevref.torsos.delta import DELTA_RULE
from jevref.torsos.ops import BLOCK_ATTENTION, SPAN_MEAN, UNLIMITED
from jevref_export.graphs import MICROSOFT, prune
from jevref_verify.graphs import Builder

_OUT_OF_REACH = 2.0**60  # a power of two, so that positions stay exact

# Builds one turn from its number and the sequences so far. Gives what to append to each.
Turn = Callable[[Builder, ir.Value, list[ir.Value]], list[ir.Value]]


def operator(node: ir.Node) -> str:
    return f"{node.domain}::{node.op_type}"


def lower_loops(model: ir.Model) -> None:
    lowerings: dict[str, Callable[..., ir.Value]] = {
        BLOCK_ATTENTION: _attention,
        DELTA_RULE: _delta_rule,
        SPAN_MEAN: _span_mean,
    }
    for index, node in enumerate([node for node in model.graph if operator(node) in lowerings]):
        ops = Builder(f"{node.op_type}_{index}")
        settings = {name: attribute.value for name, attribute in node.attributes.items()}
        ops.replace(node.outputs[0], lowerings[operator(node)](ops, *node.inputs, **settings))
    prune(model)
    model.opset_imports.pop("jevref", None)
    if any(node.domain == MICROSOFT for node in model.graph.all_nodes()):
        model.opset_imports[MICROSOFT] = 1


def _attention(outer: Builder, *inputs: Any, behind: int, ahead: int, **settings: Any) -> ir.Value:
    """See `jevref.torsos.ops.attend`."""
    query, key, value, blocks, paths, positions = inputs

    def one_block(ops: Builder, turn: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        zero, one = ops.constant(0), ops.constant(1)
        first, end, path, keys = _line(ops, blocks, turn, columns=4)
        # A lone query is run twice. ONNX Runtime sums in another order for one row than for
        # several, and int8 would magnify that into answers that depend on their neighbours.
        last = ops.Sub(end, one)
        rows = ops.Min(ops.Range(first, ops.Max(end, ops.Add(first, ops.constant(2))), one), last)
        start, stop = zero, keys
        if behind < UNLIMITED:
            # For the same reason the keys start where they would for a whole block.
            lowest = ops.Gather(positions, first)
            lowest = ops.Sub(lowest, ops.Mod(lowest, ops.constant(BLOCK_QUERIES)))
            start = ops.Max(ops.Sub(lowest, ops.constant(behind)), zero)
        if ahead < UNLIMITED:
            stop = ops.Min(ops.Add(ops.Gather(positions, last), ops.constant(ahead + 1)), keys)
        key_at = ops.Range(start, stop, one)
        seen = ops.Gather(paths, ops.Add(key_at, path))

        mask = None
        if min(ahead, behind) < UNLIMITED:
            mask = _mask(ops, ops.Gather(positions, rows), key_at, behind, ahead)
        attended = ops.Attention(
            ops.Gather(query, rows, axis=1),
            ops.Gather(key, seen, axis=1),
            ops.Gather(value, seen, axis=1),
            mask,
            **settings,
        )
        return [_slice(ops, attended, zero, ops.Sub(end, first), axis=1)]

    return outer.ConcatFromSequence(_loop(outer, _length(outer, blocks), one_block), axis=1)


def _mask(ops: Builder, at: ir.Value, key_at: ir.Value, behind: int, ahead: int) -> ir.Value:
    """[queries, keys]: 0 within reach, and far below 0 past it. A boolean mask takes longer."""

    def scaled(positions: ir.Value) -> ir.Value:
        floats = ops.Cast(positions, to=int(ir.DataType.FLOAT))
        return ops.Mul(floats, ops.constant(_OUT_OF_REACH, np.float32))

    at, key_at = ops.Unsqueeze(at, ops.constant([1])), scaled(key_at)
    slack = ops.Sub(scaled(ops.Add(at, ops.constant(ahead))), key_at)
    if behind < UNLIMITED:
        slack = ops.Min(slack, ops.Sub(key_at, scaled(ops.Sub(at, ops.constant(behind)))))
    return ops.Min(slack, ops.constant(0, np.float32))


def _delta_rule(outer: Builder, *inputs: Any, **settings: Any) -> ir.Value:
    """See `jevref.torsos.delta.delta_rule`. The state at the end of every run is kept."""
    *per_token, empty, runs = inputs

    def one_run(ops: Builder, turn: ir.Value, so_far: list[ir.Value]) -> list[ir.Value]:
        first, end, parent = _line(ops, runs, turn, columns=3)
        query, key, value, log_decay, strength = (
            _slice(ops, tokens, first, end, axis=1) for tokens in per_token
        )
        node = ops.node(
            "LinearAttention",
            [query, key, value, ops.SequenceAt(so_far[1], parent), log_decay, strength],
            {**settings, "update_rule": "gated_delta", "scale": 1.0},
            outputs=2,
            domain=MICROSOFT,
        )
        return list(node.outputs)

    recalled = _loop(outer, _length(outer, runs), one_run, outer.SequenceConstruct(empty))
    return outer.ConcatFromSequence(recalled, axis=1)


def _span_mean(outer: Builder, *inputs: Any) -> ir.Value:
    """See `jevref.torsos.ops.span_means`."""
    table, tokens, bounds = inputs

    def one_span(ops: Builder, turn: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        start, stop = ops.Gather(bounds, turn), ops.Gather(bounds, ops.Add(turn, ops.constant(1)))
        lines = ops.Gather(table, _slice(ops, tokens, start, stop, axis=0))
        count = ops.Cast(ops.Max(ops.Sub(stop, start), ops.constant(1)), to=int(ir.DataType.FLOAT))
        return [ops.Div(ops.ReduceSum(lines, ops.constant([0])), count)]

    spans = outer.Sub(_length(outer, bounds), outer.constant(1))
    return outer.ConcatFromSequence(_loop(outer, spans, one_span), axis=0)


def _loop(outer: Builder, turns: ir.Value, build: Turn, *more_sequences: ir.Value) -> ir.Value:
    """The sequence of each turn's first result. Any others go into `more_sequences`."""
    ops, floats = Builder(f"{outer.prefix}/turn"), ir.SequenceType(ir.TensorType(ir.DataType.FLOAT))
    initial = [outer.SequenceEmpty(dtype=int(ir.DataType.FLOAT)), *more_sequences]
    turn = ir.val(f"{ops.prefix}/number", ir.DataType.INT64, [])
    going = ir.val(f"{ops.prefix}/going", ir.DataType.BOOL, [])
    so_far = [ir.val(f"{ops.prefix}/so_far_{index}", type=floats) for index in range(len(initial))]
    extended = [
        ops.SequenceInsert(*pair) for pair in zip(so_far, build(ops, turn, so_far), strict=True)
    ]
    for sequence in extended:
        sequence.type = floats
    still_going = ops.Identity(going)
    still_going.type, still_going.shape = going.type, going.shape
    body = ir.Graph(
        [turn, going, *so_far], [still_going, *extended], nodes=ops.nodes, name=ops.prefix
    )
    inputs = [turns, outer.constant(True, np.bool_), *initial]
    return outer.node("Loop", inputs, {"body": body}, outputs=len(initial)).outputs[0]


def _length(ops: Builder, table: ir.Value) -> ir.Value:
    return ops.Squeeze(ops.Shape(table, end=1))


def _line(ops: Builder, table: ir.Value, turn: ir.Value, columns: int) -> list[ir.Value]:
    line = ops.Gather(table, turn)
    return [ops.Gather(line, ops.constant(column)) for column in range(columns)]


def _slice(ops: Builder, values: ir.Value, start: ir.Value, stop: ir.Value, axis: int) -> ir.Value:
    bounds = [ops.Unsqueeze(bound, ops.constant([0])) for bound in (start, stop)]
    return ops.Slice(values, *bounds, ops.constant([axis]))
