"""Puts rounded products into a graph."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from torch import Tensor

from jevref_export.graphs import Builder, add_weight, prune
from jevref_export.int8.products import Product
from jevref_export.int8.rounding import LARGEST, InputTransform, Rounded

_ZERO_POINT = 128


@dataclass(frozen=True)
class FirstToken:
    """A first token's exact keys and values.

    Causal models park attention on it, with activations far larger than any other token's.
    """

    id: int
    outputs: Mapping[str, Tensor]  # by product


def rewrite(
    model: ir.Model,
    groups: list[list[Product]],
    rounded: Mapping[str, Rounded],
    first_token: FirstToken | None,
) -> None:
    """Replace each product that `rounded` names. The others stay in fp32."""
    graph = model.graph
    places = _first_token_places(graph, first_token.id) if first_token else None
    for number, group in enumerate(groups):
        quantised = None
        for index, product in enumerate(group):
            ops = Builder(f"int8_{number}_{index}")
            output = None
            if weights := rounded.get(product.name):
                # Read from the node: an earlier replacement may have changed what feeds it.
                source = product.matmul.inputs[0]
                quantised = quantised or _quantise(ops, graph, source, weights.transform)
                output = _multiply(ops, graph, *quantised, weights, product.bias)
            if first_token and product.name in first_token.outputs:
                # A product left in fp32 needs this too, since its input has drifted.
                output = output or _float_product(ops, product)
                exact = _weight(
                    graph, f"{ops.prefix}.first_token", first_token.outputs[product.name]
                )
                count = ops.Concat(ops.Shape(places, end=1), ops.constant([1]), axis=0)
                output = ops.ScatterND(output, places, ops.Expand(exact, count))
            if output:
                ops.replace(product.output, output)
    prune(model)


def _first_token_places(graph: ir.Graph, token_id: int) -> ir.Value:
    """[n, 2]: where rows open with that token. Rows that open otherwise are left alone."""
    inputs = {value.name: value for value in graph.inputs}
    ops = Builder("first_token")
    opens = ops.Equal(inputs["positions"], ops.constant(0))
    is_token = ops.Equal(inputs["input_ids"], ops.constant(token_id))
    places = ops.Transpose(ops.NonZero(ops.And(is_token, opens)))
    graph[0].prepend(ops.nodes)
    return places


def _quantise(
    ops: Builder, graph: ir.Graph, source: ir.Value | None, transform: InputTransform
) -> tuple[ir.Value, ir.Value]:
    """uint8 activations [..., in], and each token's step [..., 1].

    Every token has a scale of its own, so an answer does not depend on what it is packed with.
    """
    width, rotation = len(transform.gain), transform.rotation
    name = f"int8.rotation_{len(rotation)}"
    matrix = graph.initializers.get(name) or _weight(graph, name, rotation)
    centred = ops.Sub(source, _weight(graph, f"{ops.prefix}.mean", transform.mean))
    scaled = ops.Mul(centred, _weight(graph, f"{ops.prefix}.gain", transform.gain))
    blocks = ops.MatMul(ops.Reshape(scaled, ops.constant([-1, len(rotation)])), matrix)
    tokens = ops.Reshape(blocks, ops.constant([-1, width]))

    channels = ops.constant([1])
    highest = ops.ReduceMax(tokens, channels, keepdims=0)
    lowest = ops.ReduceMin(tokens, channels, keepdims=0)
    peak = ops.Max(highest, ops.Neg(lowest), ops.constant(1e-20, np.float32))
    step = ops.Mul(peak, ops.constant(1 / LARGEST, np.float32))
    zero_points = ops.Expand(ops.constant(_ZERO_POINT, np.uint8), ops.Shape(step))
    whole = ops.QuantizeLinear(tokens, step, zero_points, axis=0)

    leading = ops.Shape(source, end=-1)
    return (
        ops.Reshape(whole, ops.Concat(leading, ops.constant([width]), axis=0)),
        ops.Reshape(step, ops.Concat(leading, channels, axis=0)),
    )


def _multiply(
    ops: Builder,
    graph: ir.Graph,
    tokens: ir.Value,
    step: ir.Value,
    weights: Rounded,
    bias: ir.Value | None,
) -> ir.Value:
    shift = weights.shift.numpy()
    if bias is not None:
        assert bias.const_value is not None
        shift = shift + bias.const_value.numpy()
    product = ops.MatMulIntegerToFloat(
        tokens,
        _weight(graph, f"{ops.prefix}.weight", weights.weight),
        ops.constant(1, np.float32),
        _weight(graph, f"{ops.prefix}.scale", weights.scale),
        ops.constant(_ZERO_POINT, np.uint8),
        domain="com.microsoft",
    )
    return ops.Add(ops.Mul(product, step), _weight(graph, f"{ops.prefix}.shift", shift))


def _float_product(ops: Builder, product: Product) -> ir.Value:
    output = ops.MatMul(*product.matmul.inputs)
    return output if product.bias is None else ops.Add(output, product.bias)


def _weight(graph: ir.Graph, name: str, values: Tensor | np.ndarray) -> ir.Value:
    array = values.numpy() if isinstance(values, Tensor) else values
    return add_weight(graph, name, ir.tensor(array, name=name))
