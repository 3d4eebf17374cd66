"""Runs graphs that have a family's published signature, whoever made them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from jevref.backends.onnx import Graph, OnnxBackend
from jevref.errors import CheckpointError, first_line
from jevref.plan import Arrays, Row
from jevref.web import Published, WebLayout


class WebBackend(OnnxBackend):
    def __init__(
        self, graphs: Mapping[str, Graph], web: WebLayout, published: Published[Any]
    ) -> None:
        super().__init__(graphs, web.layout)
        self._web, self._published = web, published

    def run_rows(self, rows: Sequence[Row]) -> list[Arrays]:
        graphs = {part: partial(_run, graph) for part, graph in self.graphs.items()}
        try:
            return self._web.run(rows, graphs, self._published)
        except (KeyError, IndexError, ValueError) as error:
            files = ", ".join(graph.path.name for graph in self.graphs.values())
            raise CheckpointError(
                f"The outputs of {files} are not those of the published signature "
                f"({type(error).__name__}: {first_line(error)}). Export the model again."
            ) from error


def _run(graph: Graph, feeds: Arrays) -> Arrays:
    """Others' graphs may take or give fp16, and may want a cache, which starts as zeros."""
    feeds = dict(feeds)
    for name, (kind, shape) in graph.inputs.items():
        if name.startswith("past"):
            sizes = [one if isinstance(one, int) else int(one == "batch_size") for one in shape]
            feeds[name] = np.zeros(sizes, np.float32)
        if kind == "float16" and name in feeds:
            feeds[name] = feeds[name].astype(np.float16)
    outputs = graph(feeds).items()
    return {
        name: one.astype(np.float32) if one.dtype == np.float16 else one for name, one in outputs
    }
