"""The nodes that compute with rounded weights."""

import numpy as np
import onnx_ir as ir
from torch import Tensor

from jevref_export.graphs import MICROSOFT, add_weight, cast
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

    def transformed(self, source: ir.Value | None, transform: InputTransform) -> ir.Value:
        """[tokens, in], from [..., in]."""
        rotation = transform.rotation
        name = f"rotation_{len(rotation)}"
        if name not in self.graph.initializers:
            add_weight(self.graph, name, ir.tensor(rotation.numpy()))
        centred = self.Sub(source, self.weight("mean", transform.mean))
        scaled = self.Mul(centred, self.weight("gain", transform.gain))
        blocks = self.Reshape(scaled, self.constant([-1, len(rotation)]))
        rotated = self.MatMul(blocks, self.graph.initializers[name])
        return self.Reshape(rotated, self.constant([-1, len(transform.gain)]))

    def split_off(self, tokens: ir.Value, directions: Tensor) -> tuple[ir.Value, ir.Value]:
        """Each token's size along `directions` [in, few], and the rest of it."""
        matrix = self.weight("directions", directions)
        # A lone token is run twice: ONNX Runtime sums in another order for one row than for
        # several, and rounding would magnify that into answers that depend on their neighbours.
        count, zero = self.Shape(tokens, end=1), self.constant([0])
        rows = self.Concat(self.Max(count, self.constant([2])), self.constant([1]), axis=0)
        tokens = self.Expand(tokens, rows)
        along = self.MatMul(tokens, matrix)
        rest = self.Gemm(along, matrix, tokens, alpha=-1.0, transB=1)
        return self.Slice(along, zero, count), self.Slice(rest, zero, count)

    def per_token(self, tokens: ir.Value) -> tuple[ir.Value, ir.Value]:
        """uint8 activations [tokens, in], and each token's step [tokens, 1].

        Every token has a scale of its own, so an answer does not depend on what it is packed with.
        """
        channels = self.constant([1])
        highest = self.ReduceMax(tokens, channels, keepdims=0)
        lowest = self.ReduceMin(tokens, channels, keepdims=0)
        peak = self.Max(highest, self.Neg(lowest), self.constant(1e-20, np.float32))
        step = self.Mul(peak, self.constant(1 / LARGEST, np.float32))
        zero_points = self.Expand(self.constant(_ZERO_POINT, np.uint8), self.Shape(step))
        return self.QuantizeLinear(tokens, step, zero_points, axis=0), self.Unsqueeze(
            step, channels
        )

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


def first_token_places(graph: ir.Graph, token_id: int) -> ir.Value:
    """[n, 2]: where rows open with that token. Rows that open otherwise are left alone."""
    inputs = {value.name: value for value in graph.inputs}
    ops = Builder("first_token")
    opens = ops.Equal(inputs["positions"], ops.constant(0))
    is_token = ops.Equal(inputs["input_ids"], ops.constant(token_id))
    places = ops.Transpose(ops.NonZero(ops.And(is_token, opens)))
    graph[0].prepend(ops.nodes)
    return places
