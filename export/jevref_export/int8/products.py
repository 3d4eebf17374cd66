"""Finds the matrix products of a graph that int8 can take over."""

from dataclasses import dataclass

import onnx_ir as ir
from torch import nn

from jevref.torsos.ops import BLOCK_ATTENTION
from jevref_export.loops import operator
from jevref_export.trace import TRANSPOSED, WEIGHT_PREFIX

MIN_WIDTH = 16


@dataclass(frozen=True)
class Product:
    """A MatMul with a constant weight, plus a bias if there is one."""

    name: str  # the weight's name in the torch network
    matmul: ir.Node
    bias: ir.Value | None
    output: ir.Value  # after the bias


def find_products(graph: ir.Graph, network: nn.Module) -> list[list[Product]]:
    """The products in the network's repeated layers, grouped by the input that they share.

    Those outside the layers are the head's: they are small, and their errors reach the answer
    undiluted.
    """
    layers = tuple(
        f"{name}." for name, module in network.named_modules() if isinstance(module, nn.ModuleList)
    )
    groups: dict[ir.Value | None, list[Product]] = {}
    # A weight is calibrated for one input. DeBERTa's second use is on its position embeddings.
    used = set()
    for node in graph:
        product = _product(node)
        if product and product.name.startswith(layers) and product.name not in used:
            used.add(product.name)
            groups.setdefault(node.inputs[0], []).append(product)
    return list(groups.values())


def _product(node: ir.Node) -> Product | None:
    if node.op_type != "MatMul":
        return None
    weight = node.inputs[1]
    assert weight is not None and weight.name is not None
    if not (weight.is_initializer() and weight.name.endswith(TRANSPOSED)):
        return None
    assert weight.const_value is not None
    inputs, outputs = weight.const_value.shape.numpy()
    if inputs % MIN_WIDTH or outputs < MIN_WIDTH:
        return None
    name = weight.name.removeprefix(WEIGHT_PREFIX).removesuffix(TRANSPOSED)
    [output] = node.outputs
    match output.consumers():
        case [user] if user.op_type == "Add":
            bias = user.inputs[1]
            if bias is not None and bias.is_initializer() and bias.shape == ir.Shape([outputs]):
                return Product(name, node, bias, user.outputs[0])
    return Product(name, node, None, output)


def feeding_keys_and_values(graph: ir.Graph, products: list[Product]) -> set[str]:
    """The names of the products that block attention takes its keys and values from."""
    names = {product.output: product.name for product in products}
    attention = [node for node in graph if operator(node) == BLOCK_ATTENTION]
    pending = [value for node in attention for value in node.inputs[1:3]]
    found = set()
    while pending:
        value = pending.pop()
        if value in names:
            found.add(names[value])
        elif value is not None and (node := value.producer()) and node.op_type != "MatMul":
            pending += node.inputs[:1]  # through rotary, norms and reshapes
    return found
