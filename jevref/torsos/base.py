"""What every torso offers."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from jevref.network import Tensors
from jevref.packing import Layout
from jevref.torsos.ops import Queries
from jevref.torsos.past import Past

# "causal": a decoder as it comes. "whole": an encoder as it comes, on rows of one segment.
# "segments": attention runs both ways within a segment, which also sees those before it.
Attention = Literal["causal", "whole", "segments"]


class Torso(nn.Module):
    """A transformers base model, with its own weights and names under `model`."""

    layout: Layout
    plain = False  # it runs transformers' own forward

    def __init__(self, model: Any, attention: Attention) -> None:
        super().__init__()
        self.model = model
        self.attention = attention

    def forward(self, inputs: Tensors, every_token: bool = False) -> Tensor:
        """Hidden states after the final norm: [reads, width].

        With `every_token` they are [rows, length, width], where a pack is one row.
        """
        raise NotImplementedError

    def taps(self, inputs: Tensors, layers: Sequence[int]) -> list[Tensor]:
        """The raw residual stream as it leaves each of `layers`: [reads, width] each."""
        raise NotImplementedError

    def text_ids(self, inputs: Tensors) -> Tensor:
        """Gemma looks an image's tokens up as padding, in its tables for each layer too."""
        if "image_slots" not in inputs:
            return inputs["input_ids"]
        return inputs["input_ids"].masked_fill(
            inputs["image_slots"] > 0, self.model.config.pad_token_id or 0
        )

    def embedded(self, inputs: Tensors) -> Tensor:
        """[rows, tokens, width], with any images in their places."""
        if "embedded" in inputs:  # from a signature that keeps the embedding apart
            return inputs["embedded"]
        text = self.model.embed_tokens(self.text_ids(inputs))
        if "image_slots" not in inputs:
            return text
        slots, features = (
            inputs[name].to(text.device) for name in ("image_slots", "image_features")
        )
        return torch.where(slots[..., None] > 0, features[slots].to(text.dtype), text)

    def keep_layers(self, count: int) -> None:
        """Drop the later layers and the final norm, for a head that reads only taps."""
        self.model.layers = self.model.layers[:count]
        self.model.norm = nn.Identity()


class PackedTorso(Torso):
    """Drives the submodules of `model` over a pack. An architecture writes the two methods."""

    def __init__(self, model: Any, attention: Attention) -> None:
        super().__init__(model, attention)
        self.layout = Layout(packed=True, causal=attention == "causal")

    @staticmethod
    def covers(config: Any) -> bool:
        """Whether this variant of the architecture is implemented."""
        return True

    def layer_outputs(self, inputs: Tensors, schedule: list[Queries]) -> Iterator[Tensor]:
        """The residual stream after each layer, [1, that layer's queries, width]."""
        raise NotImplementedError

    def final_norm(self, hidden: Tensor) -> Tensor:
        raise NotImplementedError

    def schedule(self, inputs: Tensors, every_token: bool) -> list[Queries]:
        """The tokens that each layer computes."""
        return Queries.per_layer(inputs, len(self.model.layers), every_token)

    def forward(self, inputs: Tensors, every_token: bool = False) -> Tensor:
        past = Past.of(inputs)
        inputs = past.to_compute(inputs)
        [last] = deque(self.layer_outputs(inputs, self.schedule(inputs, every_token)), maxlen=1)
        hidden = self.final_norm(last)
        return past.tokens(self, hidden) if every_token else past.reads(self, hidden[0])

    def taps(self, inputs: Tensors, layers: Sequence[int]) -> list[Tensor]:
        past = Past.of(inputs)
        inputs = past.to_compute(inputs)
        schedule = self.schedule(inputs, every_token=False)
        tapped = {}
        for index, hidden in enumerate(self.layer_outputs(inputs, schedule)):
            if index in layers:
                whole = schedule[index].indices is None
                read = torch.index_select(hidden[0], 0, inputs["reads"]) if whole else hidden[0]
                tapped[index] = past.reads(index, read)
        return [tapped[index] for index in layers]


def images_see_themselves(config: Any, inputs: Tensors) -> bool:
    """Whether, in this pass's sliding layers, an image's tokens see each other both ways."""
    return (
        "image_ahead" in inputs and getattr(config, "use_bidirectional_attention", None) == "vision"
    )
