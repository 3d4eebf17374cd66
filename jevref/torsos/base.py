"""What every torso offers, and the plain path that serves any architecture."""

from typing import Any

from torch import Tensor, nn

from jevref.network import Tensors
from jevref.packing import Layout


class Torso(nn.Module):
    """A transformers base model, with its own weights and names under `model`."""

    def __init__(self, model: Any, causal: bool) -> None:
        super().__init__()
        self.model = model
        self.architecture: str = model.config.model_type
        self.layout = Layout(packed=True, causal=causal)

    def forward(self, inputs: Tensors, every_token: bool = False) -> Tensor:
        """Hidden states after the final norm: [reads, width].

        With `every_token` they are [rows, length, width], where a pack is one row.
        """
        raise NotImplementedError


class PlainTorso(Torso):
    """transformers' own forward, on whole rows padded on the right."""

    def __init__(self, model: Any, causal: bool) -> None:
        super().__init__(model, causal)
        model.config.use_cache = False
        self.layout = plain_layout(model.config, causal)

    def forward(self, inputs: Tensors, every_token: bool = False) -> Tensor:
        hidden = self.model(
            input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"]
        ).last_hidden_state
        return hidden if every_token else hidden.flatten(0, 1)[inputs["reads"]]


def plain_layout(config: Any, causal: bool) -> Layout:
    pad_id = getattr(config, "pad_token_id", None)
    if rotary_depends_on_length(config):
        return Layout(packed=False, causal=causal, pad_id=None)
    return Layout(packed=False, causal=causal, pad_id=max(pad_id or 0, 0))


def rotary_depends_on_length(config: Any) -> bool:
    """Whether the longest row in a pass sets the rotary frequencies of all its rows."""
    rotary = getattr(config, "rope_parameters", None) or {}
    per_layer_type = [value for value in rotary.values() if isinstance(value, dict)]
    return any(one.get("rope_type") in ("dynamic", "longrope") for one in [rotary, *per_layer_type])
