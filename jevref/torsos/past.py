"""What a causal torso keeps of a state from one pass, and how a later pass goes on from it.

A torso hands each value that later tokens depend on to its `Past`, under the module that made it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from jevref.network import Tensors
from jevref.packing import runs_of

PAST = "past"  # where a pass has one, it travels with the network's inputs
_PER_TOKEN = ("input_ids", "positions", "image_slots", "image_ahead", "rotary_positions")


@dataclass
class State:
    tensors: dict[Hashable, Tensor] = field(default_factory=dict)
    size: int = 0  # bytes

    def keep(self, name: Hashable, tensor: Tensor) -> None:
        self.tensors[name] = tensor
        self.size += tensor.nbytes


class Past:
    """No past: every token is computed, and nothing is kept."""

    @staticmethod
    def of(inputs: Tensors) -> "Past":
        return cast(Past, inputs.get(PAST, _NONE))

    def to_compute(self, inputs: Tensors) -> Tensors:
        """The inputs of the tokens that this pass computes. `paths` still counts all of them."""
        return inputs

    def tokens(self, name: Hashable, computed: Tensor) -> Tensor:
        """[1, all tokens, width], from a value for each token that was computed."""
        return computed

    def reads(self, name: Hashable, computed: Tensor) -> Tensor:
        """[all reads, width], from a value for each read that was computed."""
        return computed

    def window(self, name: Hashable, computed: Tensor, size: int) -> Tensor | None:
        """[size, width]: the values just before the computed tokens, if any lie there."""
        return None

    def first_state(self, name: Hashable) -> Tensor | None:
        """What a recurrence starts from, if not from nothing."""
        return None

    def after_run(self, name: Hashable, end: int, state: Tensor) -> None:
        """A recurrence has reached `state` after the token before `end`."""


_NONE = Past()


class Recording(Past):
    """Keeps a state for each of `paths`, unless together they pass `capacity` bytes."""

    def __init__(
        self, paths: Sequence[NDArray[np.int64]], reads: Sequence[Sequence[int]], capacity: int
    ) -> None:
        self._paths = list(map(torch.from_numpy, paths))
        self._read_positions, self._capacity = reads, capacity
        self.states = [State() for _ in paths]

    def to_compute(self, inputs: Tensors) -> Tensors:
        self._reads = [
            torch.searchsorted(inputs["reads"].cpu(), path[list(positions)])
            for path, positions in zip(self._paths, self._read_positions, strict=True)
        ]
        return {**inputs, "runs": _cut_runs(inputs, [int(path[-1]) + 1 for path in self._paths])}

    def tokens(self, name: Hashable, computed: Tensor) -> Tensor:
        self._keep(name, computed[0], self._paths)
        return computed

    def reads(self, name: Hashable, computed: Tensor) -> Tensor:
        self._keep(name, computed, self._reads)
        return computed

    def window(self, name: Hashable, computed: Tensor, size: int) -> None:
        self._keep(name, computed[0], [path[-size:] for path in self._paths])

    def after_run(self, name: Hashable, end: int, state: Tensor) -> None:
        for kept, path in zip(self.states, self._paths, strict=False):
            if path[-1] + 1 == end:
                kept.keep(name, state)

    def _keep(self, name: Hashable, lines: Tensor, indices: Sequence[Tensor]) -> None:
        more = sum(map(len, indices)) * lines.shape[1] * lines.itemsize
        if more + sum(state.size for state in self.states) > self._capacity:
            self.states = []
        for state, own in zip(self.states, indices, strict=False):
            state.keep(name, lines.index_select(0, own.to(lines.device)))


class Resuming(Past):
    """For a pack whose first `length` tokens are `state`, which all of its rows open with."""

    def __init__(self, state: State, length: int) -> None:
        self._kept, self._length = state.tensors, length

    def to_compute(self, inputs: Tensors) -> Tensors:
        skipped, reads = self._length, inputs["reads"]
        reads_skipped = int((reads < skipped).sum())
        runs = _cut_runs(inputs, [skipped])
        runs_skipped = int((runs[:, 0] < skipped).sum())
        per_token = {name: inputs[name][..., skipped:] for name in _PER_TOKEN if name in inputs}
        return (
            inputs
            | per_token
            | {
                "previous": inputs["previous"][skipped:] - skipped,
                "blocks": _later_blocks(inputs["blocks"], skipped),
                "reads": reads[reads_skipped:] - skipped,
                "read_blocks": _later_blocks(inputs["read_blocks"], reads_skipped),
                "runs": runs[runs_skipped:] - runs.new_tensor([skipped, skipped, runs_skipped]),
            }
        )

    def tokens(self, name: Hashable, computed: Tensor) -> Tensor:
        return torch.cat([self._kept[name][None], computed], dim=1)

    def reads(self, name: Hashable, computed: Tensor) -> Tensor:
        return torch.cat([self._kept[name], computed])

    def window(self, name: Hashable, computed: Tensor, size: int) -> Tensor:
        return self._kept[name]

    def first_state(self, name: Hashable) -> Tensor:
        return self._kept[name]


def _cut_runs(inputs: Tensors, ends: Sequence[int]) -> Tensor:
    runs = runs_of(inputs["previous"].cpu().numpy(), ends)
    return torch.from_numpy(runs).to(inputs["runs"].device)


def _later_blocks(blocks: Tensor, skipped: int) -> Tensor:
    blocks = torch.cat([(blocks[:, :2] - skipped).clamp(min=0), blocks[:, 2:]], dim=1)
    return blocks[blocks[:, 1] > 0]
