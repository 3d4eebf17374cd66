"""Measures how large a graph's fp16 values get.

A CPU runs fp16 operators in fp32, so it answers rightly where a GPU would overflow.
"""

import numpy as np
import onnx_ir as ir

from jevref.backends.onnx import Graph
from jevref.plan import Arrays
from jevref_verify.graphs import Builder, with_outputs

LARGEST_FP16 = 65_504
_PEAKS = "fp16_peaks"
_HALF = ir.DataType.FLOAT16


class RangeMeter:
    """A graph that runs the same nodes and weights, and notes the peak of each fp16 value."""

    def __init__(self, graph: Graph) -> None:
        self.path, self.runtime, self.inputs = graph.path, graph.runtime, graph.inputs
        model, ops = ir.load(graph.path), Builder("ranges")
        values = _half_values(model.graph)
        self._names = [value.name for value in values]
        peaks = [ops.constant([0], np.float32)]  # a graph may have none
        for value in values:
            # A cast is measured before it rounds, since the runtime may leave it out.
            node = value.producer()
            source = node.inputs[0] if node and node.op_type == "Cast" else value
            sizes = ops.Abs(ops.Cast(source, to=int(ir.DataType.FLOAT)))
            peaks.append(ops.Reshape(ops.ReduceMax(sizes, keepdims=0), ops.constant([1])))
        self._graph = with_outputs(graph, model, ops, {_PEAKS: ops.Concat(*peaks, axis=0)})
        self._peaks = np.zeros(len(values))

    def __call__(self, feeds: Arrays) -> Arrays:
        outputs = self._graph(feeds)
        self._peaks = np.fmax(self._peaks, outputs.pop(_PEAKS)[1:])
        return outputs

    @property
    def largest(self) -> float:
        return float(self._peaks.max(initial=0))

    @property
    def faults(self) -> list[str]:
        """The first overflow, which the others follow from."""
        return [
            f"{self._names[index]} reaches {self._peaks[index]:,.0f}, and fp16 ends at "
            f"{LARGEST_FP16:,}. It will overflow on a GPU, whatever a CPU answers."
            for index in np.flatnonzero(self._peaks > LARGEST_FP16)[:1]
        ]


def _half_values(graph: ir.Graph) -> list[ir.Value]:
    """In order. A value that states no type is taken to have that of its node's inputs."""
    half: dict[ir.Value, None] = {}
    for node in graph:
        if node.op_type == "Cast":
            inherits = node.attributes.get_int("to") == _HALF
        else:
            fed = any(one in half or one.dtype == _HALF for one in filter(None, node.inputs))
            inherits = fed and node.op_type not in ("Shape", "Size", "Loop", "CastLike")
        for value in node.outputs:
            is_half = inherits if value.type is None else value.type == ir.TensorType(_HALF)
            if is_half and value.name:
                half[value] = None
    return list(half)
