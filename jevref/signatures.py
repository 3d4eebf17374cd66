"""The networks behind a published signature: thin adapters around the network that answers.

A signature's `front` turns its inputs, such as padded rows, into those of `jevref.packing`. It has
no weights. Its `body` runs some or all of the network on them. Export traces both, and joins them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from jevref.network import Tensors
from jevref.packing import BLOCK_QUERIES


def whole_network(network: Any, inputs: Tensors) -> Tensors:
    return network(inputs)


@dataclass(frozen=True)
class Signature:
    front: Callable[[Tensors], Tensors] | None = None
    body: Callable[[Any, Tensors], Tensors] = whole_network
    # Inputs that a caller may leave out. They then have the value that the trace was given.
    optional: tuple[str, ...] = ()


def places(mask: Tensor) -> Tensor:
    """The flat indices at which `mask` is true."""
    return mask.flatten().nonzero()[:, 0]


def ranks(mask: Tensor) -> Tensor:
    """Where each true entry of `mask` is among its `places`. The others get a neighbour's."""
    return (mask.flatten().long().cumsum(0) - 1).clamp(min=0).view(mask.shape)


@dataclass(frozen=True)
class Forest:
    """Segments that lie one after another in a pack. Each is a root, or the child of a root."""

    segments: Tensor  # [tokens]: the one that each token is in
    lengths: Tensor  # [segments]
    parents: Tensor  # [segments]; -1 for a root
    longest: int  # no path has more tokens

    @classmethod
    def of_rows(cls, mask: Tensor) -> "Forest":
        """A root for each row of `mask` [rows, length], which may be padded on either side."""
        lengths = mask.long().sum(1)
        return cls(
            places(mask) // mask.shape[1], lengths, torch.full_like(lengths, -1), mask.shape[1]
        )

    @property
    def starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    def inputs(self, read: Tensor | None = None) -> tuple[Tensors, Tensor]:
        """What a packed torso takes beside the ids, and where each token is among the reads.

        `read` lists the tokens that are read, in any order. By default all are.
        """
        starts, parents = self.starts, self.parents.clamp(min=0)
        inherited = self.lengths[parents] * (self.parents >= 0)
        tokens = torch.ones_like(self.segments).cumsum(0) - 1
        offsets = tokens - starts[self.segments]
        positions = offsets + inherited[self.segments]
        at = torch.arange(self.longest)
        paths = at + torch.where(
            at < inherited[:, None], starts[parents][:, None], (starts - inherited)[:, None]
        )

        firsts = places((offsets == 0) | (positions % BLOCK_QUERIES == 0))
        owners = self.segments[firsts]
        full = firsts + BLOCK_QUERIES - positions[firsts] % BLOCK_QUERIES
        ends = torch.minimum(full, (starts + self.lengths)[owners])
        keys = [owners * self.longest, (inherited + self.lengths)[owners]]

        is_read = torch.ones_like(tokens)
        if read is not None:
            is_read = torch.zeros_like(tokens).scatter(0, read, torch.ones_like(read))
        before = functional.pad(is_read.cumsum(0), (1, 0))
        read_blocks = torch.stack([before[firsts], before[ends], *keys], dim=1)
        inputs = {
            "positions": positions,
            "token_rows": self.segments,
            "paths": paths.flatten(),
            "blocks": torch.stack([firsts, ends, *keys], dim=1),
            "reads": places(is_read > 0),
            "read_blocks": read_blocks[places(before[firsts] < before[ends])],
            # These two hold only for roots, which is all that a recurrent torso is given.
            "previous": torch.where(offsets == 0, -1, tokens - 1),
            "runs": torch.stack([starts, starts + self.lengths, torch.zeros_like(starts)], dim=1),
        }
        return inputs, before


def packed_rows(given: Tensors, **reads: Tensor) -> Tensors:
    """A pack of the rows that `attention_mask` marks, with no padding.

    Each of `reads` is positions [rows, some]; a negative one is padding. With none, every token
    is read, and `slots` [rows, length] lays the tokens out as rows again.
    """
    mask = given["attention_mask"] != 0
    slots = ranks(mask)
    tokens = {name: slots.gather(1, at.clamp(min=0)) for name, at in reads.items()}
    read = torch.cat([one.flatten() for one in tokens.values()]) if reads else None
    inputs, among_reads = Forest.of_rows(mask).inputs(read)
    if "input_ids" in given:
        inputs["input_ids"] = given["input_ids"].flatten()[places(mask)][None]
    return inputs | {name: among_reads[one] for name, one in tokens.items()} | {"slots": slots}


def packed_states(states: Tensor, given: Tensors) -> Tensor:
    """From [rows, length, width] to [1, tokens, width]."""
    return states.flatten(0, 1)[places(given["attention_mask"] != 0)][None]


def spans(name: str, members: Tensor, among_reads: Tensor) -> Tensors:
    """The inputs for one row's spans, from `members` [spans, length] and `among_reads` [length]."""
    sizes = members.long().sum(1)
    return {
        name: among_reads[members.nonzero()[:, 1]],
        f"{name}_bounds": functional.pad(sizes.cumsum(0), (1, 0)),
        f"{name}_mask": (sizes >= 0)[None],
    }


def _pointer_front(given: Tensors) -> Tensors:
    return packed_rows(given, question=given["answer_pos"][:, None], options=given["option_pos"])


POINTER = {"model": Signature(_pointer_front)}
