"""Joins a signature's front to its body, and gives the result exactly the published inputs."""

from collections.abc import Collection, Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from jevref.plan import Arrays


def joined(front: ir.Model, body: ir.Model) -> ir.Model:
    """`body`, with its inputs worked out by `front`, whose outputs have their names."""
    own, graph = front.clone().graph, body.graph
    given, made = list(own.inputs), {value.name: value for value in own.outputs}
    nodes, constants = list(own), list(own.initializers.values())
    own.outputs.clear()
    own.inputs.clear()
    own.initializers.clear()
    own.remove(nodes)
    for value in [*constants, *(value for node in nodes for value in node.outputs)]:
        value.name = f"front/{value.name}"
    for node in nodes:
        node.name = f"front/{node.name}"
    for value in constants:
        graph.register_initializer(value)
    for value in graph.inputs:
        ir.convenience.replace_all_uses_with(value, made[value.name])
    graph.inputs.clear()
    graph.inputs.extend(given)
    graph[0].prepend(nodes)
    common.RemoveUnusedNodesPass()(body)
    common.NameFixPass()(body)
    return body


def with_inputs(model: ir.Model, examples: Sequence[Arrays], optional: Collection[str]) -> ir.Model:
    """Declare every input of the examples, in order: a runtime refuses a feed that it lacks."""
    graph, (small, large) = model.graph, examples
    used = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    for name, array in large.items():
        sizes = enumerate(zip(small[name].shape, array.shape, strict=True))
        shape = [size if size == other else f"{name}_{axis}" for axis, (size, other) in sizes]
        value = used.get(name) or ir.val(name, ir.DataType.from_numpy(array.dtype), shape)
        graph.inputs.append(value)
        if name in optional:
            value.const_value = ir.tensor(array, name=name)
            graph.register_initializer(value)
    return model
