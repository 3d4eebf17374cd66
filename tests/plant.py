"""Edits to an export. They renew its hashes, so that a fault must be found by its effects."""

import json
from contextlib import contextmanager

import numpy as np
import onnx_ir

from jevref.manifest import sha256_of
from jevref_verify.graphs import Builder


def edit_manifest(folder, edit=lambda manifest: None):
    manifest = json.loads((folder / "jevref.json").read_text())
    edit(manifest)
    manifest["sha256"] = {file: sha256_of(folder / file) for file in manifest["sha256"]}
    (folder / "jevref.json").write_text(json.dumps(manifest))


def edit_settings(folder, **changes):
    edit_manifest(folder, lambda manifest: manifest["settings"].update(changes))


@contextmanager
def editing(folder, precision="fp32"):
    path = folder / json.loads((folder / "jevref.json").read_text())["graphs"][precision]["file"]
    model = onnx_ir.load(path)
    onnx_ir.external_data.load_to_model(model)
    yield model.graph
    model.graph.sort()
    onnx_ir.save(model, path, external_data=f"{path.name}_data", size_threshold_bytes=1024)
    edit_manifest(folder)


def scale_weight(folder, name, factor):
    with editing(folder) as graph:
        [value] = [value for key, value in graph.initializers.items() if name in key]
        scaled = value.const_value.numpy() * np.float32(factor)
        value.const_value = onnx_ir.tensor(scaled, name=value.name)


def intercept(graph, value, change):
    """Give the users of `value` `change(ops, value)` instead."""
    uses, ops = list(value.uses()), Builder(f"planted_{len(graph)}")
    changed = change(ops, value)
    graph.extend(ops.nodes)
    for node, index in uses:
        node.replace_input_with(index, changed)


def graph_input(graph, name):
    return next(value for value in graph.inputs if value.name == name)
