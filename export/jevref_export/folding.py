"""Works out at export the products that depend on weights alone, such as DeBERTa's positions."""

import onnx_ir as ir
import onnxruntime

from jevref_export.graphs import add_weight, prune


def fold_constant_products(model: ir.Model) -> None:
    """ONNX Runtime would do it on loading, but from weights that a rounded graph no longer has."""
    graph = model.graph
    constant = set(graph.initializers.values())
    for node in graph:
        if node.domain == "" and all(one is None or one in constant for one in node.inputs):
            constant.update(node.outputs)
    for number, node in enumerate([node for node in graph if node.op_type == "MatMul"]):
        [output] = node.outputs
        if output in constant:
            match output.consumers():
                case [bias] if bias.op_type == "Add" and bias.outputs[0] in constant:
                    [output] = bias.outputs
            folded = add_weight(graph, f"folded_{number}", _evaluate(model, output))
            ir.convenience.replace_all_uses_with(output, folded)
    prune(model)


def _evaluate(model: ir.Model, value: ir.Value) -> ir.TensorProtocol:
    part = ir.convenience.extract(model.graph, inputs=[], outputs=[value])
    part.opset_imports.clear()
    part.opset_imports[""] = model.opset_imports[""]
    serialised = ir.to_proto(ir.Model(part, ir_version=model.ir_version)).SerializeToString()
    [result] = onnxruntime.InferenceSession(serialised, providers=["CPUExecutionProvider"]).run(
        None, {}
    )
    return ir.tensor(result)
