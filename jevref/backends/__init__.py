"""What runs a network: torch for a checkpoint, ONNX Runtime for an export."""

from collections.abc import Sequence
from typing import Protocol

from jevref.packing import Layout, network_inputs, split_into_passes
from jevref.plan import Arrays, Row


class Backend(Protocol):
    layout: Layout

    def run(self, inputs: Arrays) -> Arrays:
        """One pass. May be called from several threads."""


def run_rows(backend: Backend, rows: Sequence[Row]) -> list[Arrays]:
    """Each row's line of the network's outputs, in the order of `rows`."""
    lines: dict[int, Arrays] = {}
    for members in split_into_passes(rows, backend.layout):
        outputs = backend.run(network_inputs([rows[index] for index in members], backend.layout))
        for line, index in enumerate(members):
            lines[index] = {name: output[line] for name, output in outputs.items()}
    return [lines[index] for index in range(len(rows))]
