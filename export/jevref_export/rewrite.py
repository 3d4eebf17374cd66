"""Turns a traced fp32 graph into one of another precision."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir
import torch

from jevref.network import Network
from jevref_export.graphs import TRANSPOSED, add_weight, cast, prune
from jevref_export.products import Product, find_products, find_tables, is_exact
from jevref_export.quantise.calibrate import FirstToken
from jevref_export.quantise.nodes import RoundedOps, first_token_places
from jevref_export.quantise.rounding import Columns, Rounded
from jevref_export.quantise.tables import Table
from jevref_verify.graphs import OUTPUT_SUFFIX, PART_MARK, WEIGHT_PREFIX, Builder
from jevref_verify.ranges import LARGEST_FP16

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_LARGE = 2**16  # weights in a matrix that is worth storing in fp16


@dataclass(frozen=True)
class Treatment:
    """What is done to each large weight, by name. Any other stays as it is."""

    rounded: Mapping[str, Rounded] = field(default_factory=dict)
    # Products that multiply in fp16, whether they are rounded or not.
    half: Collection[str] = ()
    # Tables of embeddings. None stores them in fp16.
    tables: Mapping[str, Table] | None = None
    first_token: FirstToken | None = None


def rewritten(traced: ir.Model, network: Network, treatment: Treatment) -> ir.Model:
    model = traced.clone()
    graph, first_token = model.graph, treatment.first_token
    groups, tables = find_products(graph, network), find_tables(graph, network)
    kept = {f"{WEIGHT_PREFIX}{one.name}{TRANSPOSED}" for group in groups for one in group}
    kept.update(f"{WEIGHT_PREFIX}{name}" for name in tables)
    places = first_token_places(graph, first_token.id) if first_token and groups else None
    for group in groups:
        shared = _SharedInput()
        for product in group:
            ops = RoundedOps(graph, f"{WEIGHT_PREFIX}{product.name}")
            dtype = _HALF if product.name in treatment.half else _FLOAT
            exact_first = first_token.outputs.get(product.name) if first_token else None
            if rounded := treatment.rounded.get(product.name):
                rounded = _with_bias(rounded, product)
                if exact_first is None and (parts := _parts_of(product.output)):
                    _replace_parts(graph, product, parts, rounded, dtype, shared)
                    continue
                output = _rounded_product(ops, product, rounded, dtype, shared)
            elif dtype == _HALF or exact_first is not None:
                output = _float_product(ops, product, dtype)
            else:
                continue
            if exact_first is not None:  # in an unrounded product too, whose input has drifted
                count = ops.Concat(ops.Shape(places, end=1), ops.constant([1]), axis=0)
                exact = ops.Expand(ops.weight("first_token", exact_first), count)
                output = ops.ScatterND(output, places, exact)
            ops.replace(product.output, output)

    for name, table in tables.items():
        if treatment.tables is None:
            _halve_table(graph, table)
        elif name in treatment.tables:
            treatment.tables[name].replace(graph, table)
    prune(model)
    if treatment.tables is not None:
        _store_the_rest_in_fp16(graph, network, kept)
        prune(model)
    return model


@dataclass
class _SharedInput:
    """The products of a group prepare their input once."""

    tokens: ir.Value | None = None  # [..., in]
    transformed: ir.Value | None = None  # [tokens, in]
    along: ir.Value | None = None  # [tokens, few + 1]: its size in the side path's directions
    per_token: tuple[ir.Value, ir.Value] | None = None


def _with_bias(rounded: Rounded, product: Product) -> Rounded:
    if product.bias is None:
        return rounded
    assert product.bias.const_value is not None
    return replace(
        rounded, shift=rounded.shift + torch.from_numpy(product.bias.const_value.numpy())
    )


def _parts_of(output: ir.Value) -> Sequence[ir.Value]:
    """The equal parts that an output is cut into, as ModernBERT's queries, keys and values are."""
    match output.consumers():
        case [split] if split.op_type == "Split" and split.attributes.get_int("axis") == -1:
            return split.outputs if len(split.inputs) == 1 else ()
    return ()


def _replace_parts(
    graph: ir.Graph,
    product: Product,
    parts: Sequence[ir.Value],
    rounded: Rounded,
    dtype: ir.DataType,
    shared: _SharedInput,
) -> None:
    """A product for each part, so that nothing is copied out of a whole one."""
    for number, (part, own) in enumerate(zip(parts, rounded.split(len(parts)), strict=True)):
        ops = RoundedOps(graph, f"{WEIGHT_PREFIX}{product.name}{PART_MARK}{number}")
        part.name = f"{ops.prefix}{OUTPUT_SUFFIX}"
        part.type, part.shape = product.output.type, None
        if product.output.shape is not None:
            part.shape = ir.Shape([*product.output.shape[:-1], len(own.shift)])
        ops.replace(part, _rounded_product(ops, product, own, dtype, shared))


def _rounded_product(
    ops: RoundedOps, product: Product, rounded: Rounded, dtype: ir.DataType, shared: _SharedInput
) -> ir.Value:
    side, width = rounded.side_path, len(rounded.transform.gain)
    if shared.transformed is None:
        shared.tokens = ops.balanced(product.source, rounded.transform)
        shared.transformed = ops.rotated(shared.tokens, rounded.transform)
        if side:
            shared.along, shared.transformed = ops.split_off(shared.transformed, side.directions)
    if isinstance(rounded.weight, Columns):
        shared.per_token = shared.per_token or ops.per_token(shared.transformed, width)
        output = ops.times_columns(*shared.per_token, rounded.weight)
    else:
        output = ops.times_blocks(shared.transformed, rounded.weight, dtype)
    if side:  # the shift is the weight of the 1 that ends `along`
        exact = torch.cat([side.weight, rounded.shift[None]])
        output = ops.Gemm(shared.along, ops.weight("side_path", exact), output)
    else:
        output = ops.Add(output, ops.weight("shift", rounded.shift))
    return ops.shaped_like(output, shared.tokens, len(rounded.shift))


def _float_product(ops: RoundedOps, product: Product, dtype: ir.DataType) -> ir.Value:
    weight = product.node.inputs[1]
    assert weight is not None
    if dtype == _HALF:
        weight = _in_fp16(ops.graph, weight)
    output = ops.MatMul(cast(ops, product.source, dtype), weight)
    output.type = ir.TensorType(dtype)
    output = cast(ops, output, _FLOAT)
    return output if product.bias is None else ops.Add(output, product.bias)


def _halve_table(graph: ir.Graph, table: ir.Value) -> None:
    if _fits_fp16(table):
        half = _in_fp16(graph, table)
        for number, gather in enumerate(table.consumers()):
            ops = Builder(f"{table.name}_{number}")
            rows = ops.Gather(half, gather.inputs[1])
            rows.type = half.type
            ops.replace(gather.outputs[0], cast(ops, rows, _FLOAT))


def _store_the_rest_in_fp16(graph: ir.Graph, network: Network, kept: Collection[str]) -> None:
    """A large head, or DeBERTa's positions, would be a good part of a rounded graph's size.

    ONNX Runtime widens them again as it loads the graph.
    """
    for name, value in list(graph.initializers.items()):
        tensor = value.const_value
        if (
            tensor is not None
            and tensor.dtype == _FLOAT
            and tensor.size >= _LARGE
            and name not in kept
            and not name.endswith((".directions", ".side_path"))
            and not is_exact(name.removeprefix(WEIGHT_PREFIX), network)
            and _fits_fp16(value)
        ):
            ops = Builder(name)
            widened = cast(ops, _in_fp16(graph, value), _FLOAT)
            graph[0].prepend(ops.nodes)
            ir.convenience.replace_all_uses_with(value, widened)


def _fits_fp16(weight: ir.Value) -> bool:
    assert weight.const_value is not None
    values = weight.const_value.numpy()
    return bool(max(values.max(), -values.min()) <= LARGEST_FP16)


def _in_fp16(graph: ir.Graph, weight: ir.Value) -> ir.Value:
    """Converted only as it is written."""
    tensor, name = weight.const_value, f"{weight.name}.fp16"
    assert tensor is not None

    def converted() -> ir.TensorProtocol:
        return ir.tensor(torch.from_numpy(np.asarray(tensor.numpy())).half().numpy(), name=name)

    return add_weight(
        graph, name, ir.LazyTensor(converted, _HALF, ir.Shape(tensor.shape.numpy()), name=name)
    )
