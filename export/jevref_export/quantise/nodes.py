"""The nodes that compute with rounded weights."""

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from jevref_export.graphs import MICROSOFT, add_weight, cast, input_named
from jevref_export.quantise.rounding import LARGEST, Blocks, Columns
from jevref_export.quantise.transform import InputTransform, block_for
from jevref_verify.graphs import Builder

# MatMulNBits would otherwise be free to round its activations: 1 is fp32, and 2 is fp16.
ACCURACY_LEVELS = {ir.DataType.FLOAT: 1, ir.DataType.FLOAT16: 2}
_ZERO_POINT = 128


class RoundedOps(Builder):
    """A builder that can also add weights to a graph."""

    def __init__(self, graph: ir.Graph, prefix: str) -> None:
        super().__init__(prefix)
        self.graph = graph

    def weight(self, name: str, values: Tensor) -> ir.Value:
        return add_weight(self.graph, f"{self.prefix}.{name}", ir.tensor(values.numpy()))

    def rotated(self, tokens: ir.Value, transform: InputTransform) -> ir.Value:
        """[tokens, in], from [..., in]."""
        rotation = transform.rotation
        name = f"rotation_{len(rotation)}"
        if name not in self.graph.initializers:
            add_weight(self.graph, name, ir.tensor(rotation.numpy()))
        blocks = self.Reshape(tokens, self.constant([-1, len(rotation)]))
        rotated = self.MatMul(blocks, self.graph.initializers[name])
        return self.Reshape(rotated, self.constant([-1, len(transform.gain)]))

    def balanced(self, source: ir.Value | None, transform: InputTransform) -> ir.Value:
        """(source - mean) * gain. A norm that gives `source` does as much of that as it can."""
        gain = self.weight("gain", transform.gain)
        offset = self.weight("offset", -transform.mean * transform.gain)
        if (norm := _norm_behind(source)) is None:
            return self.Add(self.Mul(source, gain), offset)
        tokens, scale, bias = [*norm.inputs, None][:3]
        settings = {name: one.value for name, one in norm.attributes.items()}
        if norm.op_type == "RMSNormalization":
            return self.Add(
                self.RMSNormalization(tokens, self.Mul(scale, gain), **settings), offset
            )
        offset = offset if bias is None else self.Add(self.Mul(bias, gain), offset)
        return self.LayerNormalization(tokens, self.Mul(scale, gain), offset, **settings)

    def split_off(self, tokens: ir.Value, directions: Tensor) -> tuple[ir.Value, ir.Value]:
        """Each token's size along `directions` [in, few] with a 1 after it, and the rest of it."""
        matrix = self.weight("directions", functional.pad(directions, (0, 1)))
        last = self.weight(
            "last", functional.pad(torch.zeros(directions.shape[1]), (0, 1), value=1)
        )
        along = self.Gemm(tokens, matrix, last)
        return along, self.Gemm(along, matrix, tokens, alpha=-1.0, transB=1)

    def per_token(self, tokens: ir.Value, width: int) -> tuple[ir.Value, ir.Value]:
        """uint8 activations [tokens, in], and each token's step [tokens, 1].

        Every token has a scale of its own, so an answer does not depend on what it is packed with.
        """
        channels = self.constant([1])
        highest, lowest = self.ReduceMax(tokens, channels), self.ReduceMin(tokens, channels)
        peak = self.Max(highest, self.Neg(lowest), self.constant(1e-20, np.float32))
        step = self.Mul(peak, self.constant(1 / LARGEST, np.float32))
        zero_points = self.Expand(self.constant(_ZERO_POINT, np.uint8), self.Shape(step))
        # As one block for each token: ONNX Runtime runs its per-axis form on a single thread.
        return self.QuantizeLinear(tokens, step, zero_points, axis=1, block_size=width), step

    def times_columns(self, tokens: ir.Value, step: ir.Value, columns: Columns) -> ir.Value:
        product = self.MatMulIntegerToFloat(
            tokens,
            self.weight("weight", columns.whole),
            self.constant(1, np.float32),
            self.weight("scales", columns.scales),
            self.constant(_ZERO_POINT, np.uint8),
            domain=MICROSOFT,
        )
        return self.Mul(product, step)

    def times_blocks(self, tokens: ir.Value, blocks: Blocks, dtype: ir.DataType) -> ir.Value:
        """fp32 in and out, and `dtype` in between."""
        product = self.MatMulNBits(
            cast(self, tokens, dtype),
            self.weight("weight", blocks.packed.view(*blocks.scales.shape, -1)),
            cast(self, self.weight("scales", blocks.scales), dtype),
            K=blocks.width,
            N=len(blocks.packed),
            bits=blocks.bits,
            block_size=block_for(blocks.width),
            accuracy_level=ACCURACY_LEVELS[dtype],
            domain=MICROSOFT,
        )
        product.type = ir.TensorType(dtype)
        return cast(self, product, ir.DataType.FLOAT)

    def shaped_like(self, tokens: ir.Value, source: ir.Value | None, width: int) -> ir.Value:
        """[..., width], from [tokens, width]."""
        shape = self.Concat(self.Shape(source, end=-1), self.constant([width]), axis=0)
        return self.Reshape(tokens, shape)


def _norm_behind(value: ir.Value | None) -> ir.Node | None:
    """The norm over the last axis that gives `value`, if one does."""
    node = value and value.producer()
    while node and node.op_type in ("Cast", "Identity"):
        node = node.inputs[0] and node.inputs[0].producer()
    if node and node.op_type in ("LayerNormalization", "RMSNormalization"):
        return node if node.attributes.get_int("axis", -1) == -1 else None
    return None


def first_token_places(graph: ir.Graph, token_id: int) -> ir.Value:
    """[n, 2]: where rows open with that token. Rows that open otherwise are left alone."""
    ops = Builder("first_token")
    opens = ops.Equal(input_named(graph, "positions"), ops.constant(0))
    is_token = ops.Equal(input_named(graph, "input_ids"), ops.constant(token_id))
    places = ops.Transpose(ops.NonZero(ops.And(is_token, opens)))
    graph[0].prepend(ops.nodes)
    return places
