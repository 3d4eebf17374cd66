"""What runs a network: torch for a checkpoint, ONNX Runtime for an export."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from jevref.packing import Layout, network_inputs, split_into_passes
from jevref.plan import Arrays, Row

# Some rows, by index, and the call that runs them and gives each one's line of the outputs.
Pass = tuple[list[int], Callable[[], list[Arrays]]]


class Backend:
    """May be called from several threads."""

    layout: Layout

    def passes(self, rows: Sequence[Row]) -> Iterator[Pass]:
        """Every row is in one pass. The caller may leave out a pass that nobody waits for."""
        for members in split_into_passes(rows, self.layout):
            yield members, partial(self.run_rows, [rows[index] for index in members])

    def encode_images(self, rows: Sequence[Row]) -> None:
        """Before the rows' pass. An image that an earlier pass had is not encoded again."""
        for row in rows:
            for _, image in row.images:
                if image.features is None:
                    image.features = self.run_tower(image.inputs)

    def run_tower(self, inputs: Arrays) -> NDArray[Any]:
        raise NotImplementedError

    def run_rows(self, rows: Sequence[Row]) -> list[Arrays]:
        return by_row(self.run(network_inputs(rows, self.layout)), len(rows))

    def run(self, inputs: Arrays) -> Arrays:
        """One pass, on the arrays of `network_inputs`."""
        raise NotImplementedError


def by_row(outputs: Arrays, count: int) -> list[Arrays]:
    return [{name: output[row] for name, output in outputs.items()} for row in range(count)]
