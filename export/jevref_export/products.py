"""Finds the large weights of a graph: its matrix products, and its tables of embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir
from torch import nn
from transformers import PreTrainedModel

from jevref.network import Network
from jevref.torsos.ops import BLOCK_ATTENTION
from jevref_export.graphs import TRANSPOSED
from jevref_export.loops import operator
from jevref_verify.graphs import OUTPUT_SUFFIX, WEIGHT_PREFIX

MIN_WIDTH = 16  # the smallest block that ONNX Runtime's kernels take


@dataclass(frozen=True)
class Product:
    """A MatMul or Gemm with a constant weight, plus a bias if there is one."""

    name: str  # the weight's name in the torch network
    node: ir.Node
    weight: ir.TensorProtocol
    bias: ir.Value | None
    output: ir.Value  # after the bias

    @property
    def source(self) -> ir.Value | None:
        """Read from the node, since replacing another product may change what feeds this one."""
        return self.node.inputs[0]


def name_products(graph: ir.Graph) -> None:
    """Name each product's output after its weight, so that the gate can find the layer."""
    for product in _products(graph):
        if not product.output.is_graph_output():
            product.output.name = f"{WEIGHT_PREFIX}{product.name}{OUTPUT_SUFFIX}"


def find_products(graph: ir.Graph, network: Network) -> list[list[Product]]:
    """The products in the network's repeated layers, grouped by the input that they share.

    Those outside the layers are the head's: they are small, and their errors reach the answer
    undiluted.
    """
    layers = _prefixes(network, nn.ModuleList)
    groups: dict[ir.Value | None, list[Product]] = {}
    for product in _products(graph):
        inputs, outputs = product.weight.shape.numpy()
        if (
            product.node.op_type == "MatMul"
            and product.name.startswith(layers)
            and not is_exact(product.name, network)
            and inputs % MIN_WIDTH == 0
            and outputs >= MIN_WIDTH
        ):
            groups.setdefault(product.source, []).append(product)
    return list(groups.values())


def in_torso(name: str, network: Network) -> bool:
    return name.startswith(_prefixes(network, PreTrainedModel))


def is_exact(name: str, network: Network) -> bool:
    return name.startswith(tuple(f"{module}." for module in network.exact))


def find_tables(graph: ir.Graph, network: Network) -> dict[str, ir.Value]:
    """The tables of tokens, by name. Those of positions and types have far fewer rows."""
    parameters = dict(network.named_parameters(remove_duplicate=False))
    most = max(one.num_embeddings for one in network.modules() if isinstance(one, nn.Embedding))
    rows = {
        value: value.shape.numpy()[0]
        for name, value in graph.initializers.items()
        if value.dtype == ir.DataType.FLOAT
        and value.shape is not None
        and len(value.shape) == 2
        and value.shape.numpy()[1] % MIN_WIDTH == 0
        and name.removeprefix(WEIGHT_PREFIX) in parameters
        and not is_exact(name.removeprefix(WEIGHT_PREFIX), network)
        and all(
            (node.op_type, index, node.attributes.get_int("axis", 0)) == ("Gather", 0, 0)
            for node, index in value.uses()
        )
    }
    return {
        (table.name or "").removeprefix(WEIGHT_PREFIX): table
        for table, count in rows.items()
        if 2 * count >= most
    }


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


def _prefixes(network: Network, kind: type) -> tuple[str, ...]:
    return tuple(f"{name}." for name, one in network.named_modules() if isinstance(one, kind))


def _products(graph: ir.Graph) -> Iterator[Product]:
    """The first use of each weight: it can be calibrated for only one input."""
    used = set()
    for node in graph:
        weight = node.inputs[1] if node.op_type in ("MatMul", "Gemm") else None
        if weight is None or weight.const_value is None or weight in used:
            continue
        name = weight.name or ""
        if name.startswith(WEIGHT_PREFIX) and name.endswith(TRANSPOSED) == (node.op_type != "Gemm"):
            used.add(weight)
            name = name.removeprefix(WEIGHT_PREFIX).removesuffix(TRANSPOSED)
            yield Product(name, node, weight.const_value, *_with_bias(node, weight))


def _with_bias(node: ir.Node, weight: ir.Value) -> tuple[ir.Value | None, ir.Value]:
    [output] = node.outputs
    match output.consumers():
        case [user] if (node.op_type, user.op_type) == ("MatMul", "Add"):
            bias = user.inputs[1]
            own = (weight.name or "").removesuffix(f"weight{TRANSPOSED}") + "bias"
            if bias is not None and bias.is_initializer() and bias.name == own:
                return bias, user.outputs[0]
    return None, output
